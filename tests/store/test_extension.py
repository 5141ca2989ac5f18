import json
import tomllib

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.measurements import plan
from slsweep.measurements.protocol import Cost, Immediate, Result
from slsweep.runner.stopping import Stop
from slsweep.schema.variables import Status
from slsweep.store.layout import chunk_shape
from tests.fakes import HARD_SWEEPS, Fake, assert_same, files_of, run_fake, sweep_of


def units(fake):
    """The (section, sites, beta) of each unit that ran."""
    return sorted(line[:3] for line in fake.rounds_run() if line[3] == "merged")


def test_only_what_is_new_is_computed(tmp_path):
    small = sweep_of(size=6, beta=[0.2, 0.4], sections={"covariance": {}})
    large = sweep_of(size=[4, 6], beta=[0.1, 0.2, 0.4], sections={"equilibrium": {}, "covariance": {}}, instances=2)
    fake = Fake(log=tmp_path / "log")
    assert run_fake(small, tmp_path / "grown", fake).total == 2
    assert run_fake(large, tmp_path / "grown", fake).total == 22
    assert len(units(fake)) == 24
    run_fake(large, tmp_path / "straight")
    assert_same(tmp_path / "grown", tmp_path / "straight")
    assert xr.open_zarr(tmp_path / "grown").beta.values.tolist() == [0.2, 0.4, 0.1]
    assert slsweep.open(tmp_path / "grown").sel(beta=slice(0.1, 0.2)).beta.size == 2

    before = files_of(tmp_path / "grown")
    assert run_fake(large, tmp_path / "grown").total == 0
    assert files_of(tmp_path / "grown") == before


def test_dropped_values_and_sections_stay(tmp_path):
    run_fake(sweep_of(sections={"covariance": {}}), tmp_path / "a")
    before = slsweep.open(tmp_path / "a").load()
    assert run_fake(sweep_of(size=8, beta=0.3), tmp_path / "a").total == 1
    after = slsweep.open(tmp_path / "a")
    xr.testing.assert_equal(after.eta.sel(size=[4, 6], beta=[0.2, 0.4]), before.eta)
    assert after.n_sites.values.tolist() == [4, 6, 8]
    assert np.isfinite(slsweep.open_matrices(tmp_path / "a", size=4, beta=0.2).influence).all()
    assert int(after.energy.count()) == 1


def test_a_dynamics_that_ignores_a_setting_runs_once(tmp_path):
    def sweep(tau):
        return sweep_of(4, [0.2, 0.9], {"mixing": {"dynamics": ["glauber", "gaussian"], "max_sweeps": 9, **tau}})

    first, more = {"tau": [0.5, 1]}, {"tau": [0.25, 0.5, 1], "inner_sweeps": [4, "exact"]}
    assert run_fake(sweep(first), tmp_path / "grown").total == 2 * (1 + 2)
    assert run_fake(sweep(more), tmp_path / "grown").total == 2 * (6 - 2)
    assert run_fake(sweep(more), tmp_path / "grown").total == 0
    run_fake(sweep(more), tmp_path / "straight")
    assert_same(tmp_path / "grown", tmp_path / "straight")
    t_rel = slsweep.open(tmp_path / "grown").t_rel.sel(beta=0.2)
    assert t_rel.inner_sweeps.values.tolist() == [4, np.inf]
    assert [np.unique(t_rel.sel(dynamics=name)).size for name in ("glauber", "gaussian")] == [1, 6]


def test_a_larger_budget_retries_only_what_fell_short(tmp_path):
    def sweep(budget):
        return sweep_of(4, [0.2, 0.9, 2], {"covariance": {"max_sweeps": budget}})

    run_fake(sweep(10), tmp_path / "a")
    status = slsweep.open(tmp_path / "a").covariance_status.values.ravel().tolist()
    assert status == [Status.CONVERGED, Status.PARTIAL, Status.UNCONVERGED]
    assert run_fake(sweep(10), tmp_path / "a").total == 0
    fake = Fake(log=tmp_path / "log")
    run_fake(sweep(HARD_SWEEPS), tmp_path / "a", fake)
    assert units(fake) == [("covariance", "4", "0.9"), ("covariance", "4", "2.0")]
    run_fake(sweep(HARD_SWEEPS), tmp_path / "straight")
    assert_same(tmp_path / "a", tmp_path / "straight")
    assert slsweep.open_diagnostics(tmp_path / "a").eta.isnull().all()


def test_a_retry_that_fails_keeps_the_partial_result(tmp_path):
    run_fake(sweep_of(4, 0.9, {"covariance": {"max_sweeps": 10}}), tmp_path / "a")
    before = slsweep.open(tmp_path / "a").load()
    retry = sweep_of(4, 0.9, {"covariance": {"max_sweeps": 20}})
    assert run_fake(retry, tmp_path / "a", Fake(raises_at=0.9)).failed == 1
    xr.testing.assert_equal(slsweep.open(tmp_path / "a"), before)
    assert run_fake(retry, tmp_path / "a").total == 1


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"seed": 8}, "seed"),
        ({"equilibrium": {"max_sweeps": 5}}, "max_sweeps"),
        ({"model": {**sweep_of()["model"], "couplings": "bimodal"}}, "couplings"),
        ({"model": {**sweep_of()["model"], "beta": [0.2000000000003]}}, "beta"),
    ],
)
def test_any_other_change_is_refused_with_the_store_untouched(tmp_path, change, key):
    run_fake(sweep_of(), tmp_path / "a")
    before = files_of(tmp_path)
    with pytest.raises(InputError, match=key):
        run_fake(sweep_of() | change, tmp_path / "a")
    assert files_of(tmp_path) == before


def test_one_and_one_point_zero_are_one_point(tmp_path):
    run_fake(sweep_of(4, 1), tmp_path / "a")
    assert run_fake(sweep_of(4.0, [1.0]), tmp_path / "a").total == 0


def test_ten_thousand_points_make_few_files(tmp_path):
    run_fake(sweep_of(4, 0.5), tmp_path / "a")
    keys = sweep_of(4, {"start": 0.001, "stop": 0.5, "num": 2500}, instances=4)
    assert run_fake(keys, tmp_path / "a", Fake(shards=1, rounds=1)).total == 9999
    assert len(files_of(tmp_path / "a")) < 1000
    assert np.unique(slsweep.open(tmp_path / "a").energy).size == 10_000  # no two points share a stream


@pytest.mark.parametrize("grid", [(1, 1, 1, 10**4), (1, 10**4, 1, 1), (1, 1, 100, 100), (10, 10, 10, 10)])
def test_a_first_grid_of_any_shape_lies_in_few_chunks(grid):
    assert np.prod(np.ceil(np.divide(grid, chunk_shape(grid, (4, 32, 4, 256), (), float)))) <= 2


def test_pinned_fractions_in_another_order_are_stored_under_their_own_labels(tmp_path):
    def echo(model, settings):
        return Immediate(lambda _: Result(Status.EXACT, {"eta_pinned": settings.pinned_fraction}), Cost(0))

    run_fake(sweep_of(4, 0.2, {"covariance": {"pinned_fraction": [0.5, 0.25]}}), tmp_path / "a", echo)
    run_fake(sweep_of(4, 0.4, {"covariance": {"pinned_fraction": [0.25, 0.5]}}), tmp_path / "a", echo)
    eta = slsweep.open(tmp_path / "a").eta_pinned
    assert eta.count() == 4
    assert (eta == eta.pinned_fraction).all()


def test_a_grown_pilot_has_few_files_and_its_dataset_keeps_its_values(tmp_path, monkeypatch):
    monkeypatch.setattr("slsweep.store.layout._CHUNK_POINTS", 64)  # so that a small sweep outgrows its chunks
    monkeypatch.setattr("slsweep.store.reading._HELD_BYTES", 0)
    pilot, full = (sweep_of(4, [0.2, 0.3], instances=count) for count in (1, 100))
    run_fake(pilot, tmp_path / "grown")
    opened, values = slsweep.open(tmp_path / "grown"), slsweep.open(tmp_path / "grown").load()
    for name in ("grown", "fresh"):
        run_fake(full, tmp_path / name, Fake())
    assert len(files_of(tmp_path / "grown")) < 1.2 * len(files_of(tmp_path / "fresh"))
    assert_same(tmp_path / "grown", tmp_path / "fresh")
    assert not slsweep.store.verify(tmp_path / "grown")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "grown").energy, xr.open_zarr(tmp_path / "fresh").energy)
    xr.testing.assert_identical(opened, values)


def test_a_section_gains_the_axis_of_a_dynamics_that_is_added(tmp_path):
    def sweep(**keys):
        return sweep_of(4, [0.2, 0.9], {"mixing": {"times": [1, 2], "max_sweeps": 9, **keys}})

    run_fake(sweep(), tmp_path / "grown")
    assert xr.open_zarr(tmp_path / "grown").t_rel.dims[-1] == "dynamics"
    more = sweep(dynamics=["glauber", "field"], theta=[0.25, 0.75])
    assert run_fake(more, tmp_path / "grown").total == 2 * 2
    run_fake(more, tmp_path / "straight")
    assert_same(tmp_path / "grown", tmp_path / "straight")
    assert not slsweep.store.verify(tmp_path / "grown")
    assert run_fake(sweep(), tmp_path / "grown").total == 0
    assert slsweep.store.redo(tmp_path / "grown", {"theta": 0.25, "beta": 0.2}) == {"mixing": 3}
    assert run_fake(more, tmp_path / "grown").total == 2


def test_a_tighter_target_refines_sampled_points_in_place(tmp_path):
    def sweep(ess):
        return sweep_of([30], 0.2, {"equilibrium": {"method": "sampled", "ess": ess}})

    first = slsweep.run(sweep(100), tmp_path / "a", workers=0, report=False)
    assert run_fake(sweep(20_000), tmp_path / "a", plan, stop=Stop("0.001s")).total == 1
    xr.testing.assert_equal(slsweep.open(tmp_path / "a"), first)
    refined = slsweep.run(sweep(20_000), tmp_path / "a", workers=0, report=False)
    assert refined.energy_err.sel(size=30) < first.energy_err.sel(size=30) / 2
    slsweep.run(sweep(20_000), tmp_path / "straight", workers=0, report=False)
    assert_same(tmp_path / "a", tmp_path / "straight")
    assert run_fake(sweep(20_000), tmp_path / "a").total == 0


@pytest.mark.parametrize(
    ("section", "loose", "tight"),
    [("covariance", {"precision": 0.2}, {"precision": 0.1}), ("localization", {"paths": 4}, {"paths": 8})],
)
def test_a_point_that_used_up_its_budget_is_not_refined(tmp_path, section, loose, tight):
    def sweep(target):
        return sweep_of(4, [0.2, 0.9], {section: {"max_sweeps": 10, **target}})

    run_fake(sweep(loose), tmp_path / "a")
    fake = Fake(log=tmp_path / "log")
    run_fake(sweep(tight), tmp_path / "a", fake)
    assert units(fake) == [(section, "4", "0.2")]
    with pytest.raises(InputError, match=f"{next(iter(loose))}: it can only"):
        run_fake(sweep(loose), tmp_path / "a")


def test_every_sweep_file_is_kept(tmp_path):
    for beta in (0.25, 0.5, 0.25):
        run_fake(sweep_of(4, beta), tmp_path / "a")
    files = json.loads(slsweep.open(tmp_path / "a").attrs["sweep_files"])
    assert [tomllib.loads(file["text"])["model"]["beta"] for file in files] == [0.25, 0.5]


def test_an_ess_that_is_given_refines_the_points_whose_share_of_the_default_was_smaller(tmp_path):
    def reaching(model, settings):
        return Immediate(lambda _: Result(Status.CONVERGED, {"ess": 2000 * model.beta}), Cost(0))

    keys = sweep_of(4, [0.25, 0.75], instances=64)
    run_fake(keys, tmp_path / "a", reaching)
    assert run_fake(keys | {"equilibrium": {"ess": 1000}}, tmp_path / "a").total == 64
    assert run_fake(keys | {"equilibrium": {"ess": 1000}}, tmp_path / "a").total == 0
    assert run_fake(keys, tmp_path / "a").total == 0


def test_a_tighter_target_leaves_exact_points_alone(tmp_path):
    slsweep.run(sweep_of(4, sections={"equilibrium": {"ess": 100}}), tmp_path / "a", workers=0, report=False)
    assert run_fake(sweep_of(4, sections={"equilibrium": {"ess": 200}}), tmp_path / "a").total == 0
