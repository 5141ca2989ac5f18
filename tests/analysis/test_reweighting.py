"""Reweighting, against pymbar on the same samples and against exact values."""

import shutil
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.analysis import reweight
from slsweep.analysis.reweighting import multihistograms
from slsweep.sampling.multihistogram import MultiHistogram
from slsweep.sampling.tabulation import TableColumns, joined
from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import COARSE, FINE, Conditions, EnergyTable
from slsweep.store import energy_tables
from tests.calibration import assert_covers, assert_not_too_scattered

TORUS = {"family": "ising", "graph": "square", "size": 4}
GLASS = {"family": "sk", "size": 10, "field": 0.2}


def run(folder, model, name="store", instances=None, **keys):
    sweep = {"model": model, "equilibrium": keys} | ({"instances": instances} if instances else {})
    return slsweep.run(sweep, folder / f"{name}.zarr", workers=0, report=False)


def scores(found, exact, name):
    return ((found[name] - exact[name]) / found[f"{name}_err"]).values.ravel()


def table_from(beta, energies, single, paired, resolution=FINE):
    """The table of samples (time, lane), made in two parts and then taken through the store's form."""
    values = np.array([energies, single, paired])
    columns = TableColumns({"single": 1}, {"paired": 2})
    tally = joined([columns.tally(values[:, :5]), columns.tally(values[:, 5:])], resolution=resolution)
    conditions = Conditions(beta, 1, 0, 1, 0, energies.size, False, 1, 1, 1, 1)
    return energy_tables.unpack(*energy_tables.pack(EnergyTable("ising", conditions, tally)))


@pytest.mark.filterwarnings("ignore:Unknown solver options")  # pymbar gives scipy options that it no longer takes
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("resolution", "tolerance"), [(FINE, 2e-4), (COARSE, 5e-3)])
def test_the_nodes_give_what_pymbar_gets_from_all_the_samples(discrete, resolution, tolerance):
    import pymbar

    rng = np.random.default_rng(1)
    betas, wanted = np.array([1.0, 1.2, 1.45, 1.7]), np.array([1.0, 1.1, 1.37, 1.7])
    shapes = [(times, 64) for times in (16, 64, 32, 16)]
    draw = (
        (lambda b, s: rng.negative_binomial(30, 1 - np.exp(-b / 1.5), s) / 1.5)
        if discrete
        else (lambda b, s: rng.gamma(30, 1 / b, s))
    )
    energies = [draw(beta, shape) for beta, shape in zip(betas, shapes, strict=True)]
    singles = [np.sin(each / 5) + rng.normal(size=each.shape) for each in energies]
    pairs = [np.sqrt(each[:, ::2] * each[:, 1::2]).repeat(2, axis=1) for each in energies]
    runs = MultiHistogram([table_from(*each, resolution) for each in zip(betas, energies, singles, pairs, strict=True)])

    pooled, single, paired = (np.concatenate(each, axis=None) for each in (energies, singles, pairs))
    counts = np.array([each.size for each in energies])
    oracle = pymbar.MBAR(np.outer([*betas, *wanted], pooled), [*counts, 0, 0, 0, 0])
    means = runs.means(wanted)
    for name, values in {"energy": pooled, "energy2": pooled**2, "single": single}.items():
        np.testing.assert_allclose(means[name][:, 0], values @ oracle.weights()[:, 4:], atol=tolerance * values.std())
    np.testing.assert_allclose(runs.log_partition(wanted)[:, 0], -oracle.f_k[4:], atol=tolerance)
    np.testing.assert_allclose(runs.effective_samples(wanted), oracle.compute_effective_sample_number()[4:], rtol=1e-2)
    of_pairs = pymbar.MBAR(np.outer([*betas, *wanted], pooled[::2] + pooled[1::2]), [*counts // 2, 0, 0, 0, 0])
    # For pairs, pymbar solves for free energies of their own, which differ from the single replicas' by their noise.
    np.testing.assert_allclose(means["paired"][:, 0], paired[::2] @ of_pairs.weights()[:, 4:], atol=5e-3 * paired.std())

    # Leaving out one run's block at a time must give the errors of independent samples.
    apart = MultiHistogram(runs.tables, separately=True)
    errors = apart.error(apart.means(wanted)["single"])
    np.testing.assert_allclose(errors, oracle.compute_expectations(single)["sigma"][4:], rtol=0.45)


def test_two_peaks_show_in_the_density_and_separate_phases_do_not_overlap():
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(64, 64))
    both = np.round(noise * 2 + rng.choice([-10, 10], noise.shape)) * 0.3
    energies, density, error = MultiHistogram([table_from(1.0, both, both, both)]).energy_density(1.0)
    is_peak = (density[1:-1] > np.maximum(density[2:], density[:-2])) & (density[1:-1] > 5 * error[1:-1])
    np.testing.assert_allclose(energies[1:-1][is_peak], [-3, 3], atol=0.2)
    assert np.trapezoid(density, energies) == pytest.approx(1, abs=1e-3)

    stuck = MultiHistogram([table_from(beta, noise + level, noise, noise) for beta, level in ((1, 10), (1.01, -10))])
    assert stuck.covers([1, 1.005, 1.01]).tolist() == [True, False, True]


@pytest.fixture(scope="module")
def torus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torus")
    observables = {"corner": lambda x: x[:, 0] * x[:, 5], "two": lambda x, y: (x * y).mean(axis=1) ** 2}
    return run(folder, TORUS | {"beta": [0.3, 0.4, 0.5, 3.0]}, method="sampled", ess=40_000, observables=observables)


def test_chains_give_every_scalar_variable_between_their_runs_and_nothing_elsewhere(torus, tmp_path):
    found = reweight(torus.encoding["source"], beta=[0.29, 0.3, 0.34, 0.47, 2.0, 3.1])
    assert isinstance(found.binder.data, dask.array.Array)
    assert np.isfinite(found.energy.values).tolist() == [False, True, True, True, False, False]
    assert (found.equilibrium_status == Status.UNCONVERGED).values.tolist() == np.isnan(found.energy.values).tolist()
    found = found.sel(beta=[0.34, 0.47]).compute()
    exact = run(tmp_path, TORUS | {"beta": [0.34, 0.47]}, observables={"corner": lambda x: x[:, 0] * x[:, 5]})
    names = [
        name for name in exact if f"{name}_err" in exact and name not in ("log_partition", "entropy", "magnetization")
    ]
    assert {"xi", "binder", "specific_heat", "link_overlap", "corner"} <= set(names)
    for name in names:
        assert np.abs(scores(found, exact, name)).max() < 5, name
    assert np.isfinite(found.two).all()
    assert found.energy_err.max() < 0.004


def test_a_selection_a_mask_and_a_temperature_are_respected(torus):
    assert np.isnan(reweight(torus.sel(beta=[0.3, 0.4]), beta=0.45).energy)
    masked = torus.assign(order=torus.order.where(torus.beta != 0.4))
    assert multihistograms(masked).item().betas.tolist() == [0.3, 0.5, 3.0]
    assert multihistograms(torus.assign(order=2 * torus.order)).item() is None
    assert reweight(torus, temperature=2.5).energy == reweight(torus, beta=0.4).energy


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "one of beta"),
        ({"beta": 0.3, "temperature": 3}, "one of beta"),
        ({"fugacity": 1}, "has no fugacity"),
        ({"beta": "warm"}, "must be a number"),
        ({"beta": [-1]}, "negative"),
    ],
)
def test_bad_requests_are_named(torus, keys, message):
    with pytest.raises(slsweep.InputError, match=message):
        reweight(torus, **keys)


def test_values_without_their_store_are_refused(torus):
    with pytest.raises(slsweep.InputError, match="no tables"):
        reweight(xr.Dataset(torus.data_vars), beta=0.35)


def test_it_needs_neither_ray_nor_numba(torus):
    code = (
        f"import sys, slsweep; print(float(slsweep.analysis.reweight({torus.encoding['source']!r}, beta=0.35).energy));"
        "assert not {'ray', 'numba'} & sys.modules.keys()"
    )
    assert -1.4 < float(subprocess.check_output([sys.executable, "-c", code])) < -1


def test_ladders_of_many_instances_cover_and_keep_little(tmp_path):
    run(tmp_path, GLASS | {"beta": [0.5, 0.9, 1.3]}, instances=40, method="sampled", ess=500)
    found = reweight(tmp_path / "store.zarr", beta=[1.1]).compute()
    exact = run(tmp_path, GLASS | {"beta": [1.1]}, name="exact", instances=40)
    for name in ("energy", "magnetization", "order2", "link_overlap"):
        assert_covers(np.abs(scores(found, exact, name)) < 2, checks=4)
    assert sum(file.stat().st_size for file in tmp_path.glob("store.zarr/reweighting/*/*")) < 120 * 3500


def test_exact_and_eliminated_points_are_served_with_their_free_energy(tmp_path):
    ring = {"family": "hardcore", "graph": "cycle", "size": [12, 40]}
    stored = run(tmp_path, ring | {"fugacity": [1, 1.5, 2.2, 3]})
    found = reweight(stored, fugacity=[1.2, 1.5, 2.6, 4]).compute()
    exact = run(tmp_path, ring | {"fugacity": [1.2, 2.6]}, name="exact")
    assert np.isnan(found.density.sel(fugacity=4)).all()
    xr.testing.assert_equal(found.log_partition.sel(fugacity=1.5), stored.log_partition.sel(fugacity=1.5))
    for name in ("density", "compressibility", "order2", "log_partition", "entropy"):
        assert np.abs(scores(found, exact, name)).max() < 5, name
    assert found.density_err.sel(size=12).max() < 1e-6
    assert_not_too_scattered(scores(found.sel(size=40), exact.sel(size=40), "density"))


def test_tables_survive_an_extension_and_a_merge(tmp_path):
    run(tmp_path, TORUS | {"beta": [0.4]}, name="grown", method="sampled")
    grown = run(tmp_path, TORUS | {"beta": [0.3, 0.4], "size": [3, 4]}, name="grown", method="sampled")
    for size in (3, 4):
        run(tmp_path, TORUS | {"beta": [0.3, 0.4], "size": size}, name=size, method="sampled")
    slsweep.store.merge([tmp_path / "3.zarr", tmp_path / "4.zarr"], tmp_path / "merged.zarr")
    xr.testing.assert_equal(reweight(grown, beta=0.33).binder, reweight(tmp_path / "merged.zarr", beta=0.33).binder)
    assert sum(file.stat().st_size for file in tmp_path.glob("grown.zarr/reweighting/*/*")) < 4 * 20_000


def test_lost_and_discarded_tables_come_back_with_the_next_run(tmp_path):
    def binder():
        return reweight(tmp_path / "store.zarr", beta=0.33).binder.compute()

    model = TORUS | {"beta": [0.3, 0.4]}
    run(tmp_path, model, method="sampled")
    first = binder()
    assert np.isfinite(first)
    slsweep.store.redo(tmp_path / "store.zarr", {"beta": 0.4})
    assert np.isnan(binder())
    run(tmp_path, model, method="sampled")
    assert binder() == first
    next(file for file in tmp_path.glob("store.zarr/reweighting/body*/*") if file.name != "zarr.json").unlink()
    with pytest.raises(slsweep.InputError, match="missing"):
        binder()
    run(tmp_path, model, method="sampled")
    assert binder() == first


def test_the_exact_points_of_a_store_of_format_1_are_interpolated(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store" / "released.tar.gz", tmp_path, filter="data")
    released = slsweep.open(tmp_path / "finished.zarr")
    assert np.isfinite(reweight(released, beta=0.3).energy).all()


def growing_field(beta):
    return slsweep.Ising(slsweep.generate("cycle", 8), beta, field=beta / 3)


def other_units(beta):
    return slsweep.Ising(slsweep.generate("cycle", 8), 1.5 * beta, field=0.3)


def weighted_sites(fugacity):
    return slsweep.Hardcore(slsweep.generate("cycle", 12), fugacity * np.linspace(0, 2, 12))


@pytest.mark.parametrize(
    ("function", "key", "values", "wanted"),
    [(other_units, "beta", [0, 0.2, 0.4], [0.1, 0.3]), (weighted_sites, "fugacity", [0.5, 1, 3], [0.7, 2])],
)
def test_a_function_may_multiply_the_control_by_a_constant(function, key, values, wanted, tmp_path):
    stored = run(tmp_path, {"function": function, key: values}, method="sampled", free_energy=True)
    found = reweight(stored, **{key: wanted}).compute()
    exact = run(tmp_path, {"function": function, key: wanted}, name="exact")
    for name in ("order2", "entropy", *(("magnetization", "specific_heat") if key == "beta" else ("density",))):
        assert np.abs(scores(found, exact, name)).max() < 5, name


def test_a_function_that_changes_its_field_with_beta_is_not_reweighted_but_may_be_interpolated(tmp_path):
    model = {"function": growing_field, "beta": [0.3, 0.4, 0.5, 0.6]}
    found = reweight(run(tmp_path, model, method="sampled"), beta=[0.3, 0.33])
    assert np.isfinite(found.energy.values).tolist() == [True, False]
    found = reweight(run(tmp_path, model, name="exact"), beta=[0.33, 0.45]).compute()
    exact = run(tmp_path, model | {"beta": [0.33, 0.45]}, name="between")
    for name in ("energy", "specific_heat"):
        assert np.abs(scores(found, exact, name)).max() < 2, name


def test_points_on_nishimoris_line_have_different_hamiltonians_and_are_refused(tmp_path):
    stored = run(tmp_path, TORUS | {"negative_fraction": [0.05, 0.1], "temperature": "nishimori"}, method="sampled")
    assert multihistograms(stored).item() is None
    with pytest.raises(slsweep.InputError, match="numbers for the key"):
        reweight(stored, beta=1.2)
