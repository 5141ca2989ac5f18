"""The other sections on many instances, whose temperatures take their equilibrium states from one ladder."""

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.measurements import lines
from slsweep.runner import schedule
from slsweep.schema.variables import SAMPLERS, Status
from tests.calibration import assert_covers

GLASS = {"family": "sk", "size": 9, "beta": [0.6, 1.2, 2.0]}
TEMPERED = {"method": "sampled", "sampler": "tempering"}


def run(tmp_path, name, model, workers=0, **sections):
    sweep = {"instances": 16, "model": model, **sections}
    return slsweep.run(sweep, out=tmp_path / f"{name}.zarr", workers=workers, report=False).load()


@pytest.fixture
def ladders_begun(monkeypatch):
    """The number of levels of each ladder that is begun."""
    from slsweep.sampling.ladder import sampler

    begun, begin_run = [], sampler.begin_run

    def counted(engine, index, wanted, rng):
        begun.append(len(wanted))
        return begin_run(engine, index, wanted, rng)

    monkeypatch.setattr(sampler, "begin_run", counted)
    return begun


@pytest.mark.parametrize(
    "model",
    [GLASS, {"family": "hardcore", "graph": "random_regular", "degree": 3, "size": 10, "fugacity": [0.5, 2, 6]}],
)
def test_brackets_from_one_ladder_for_each_instance_hold_the_exact_values(model, tmp_path, ladders_begun):
    found = run(tmp_path, "found", model, covariance=TEMPERED | {"precision": 0.2})
    truth = run(tmp_path, "truth", model, covariance={"method": "exact"})
    assert ladders_begun == [3] * 16
    assert (found.covariance_status == Status.CONVERGED).all()
    for name in "eta", "cov_norm":
        assert_covers((found[f"{name}_lower"] <= truth[name]) & (truth[name] <= found[f"{name}_upper"]), 0.95)


def test_only_the_points_that_are_too_slow_alone_go_to_the_ladder(tmp_path, ladders_begun):
    model = {"family": "sk", "size": 32, "beta": [0.3, 4.0, 5.0]}
    found = run(tmp_path, "found", model, covariance={"precision": 0.5})
    tempered = found.covariance_sampler == SAMPLERS.index("tempering")
    assert not tempered.sel(beta=0.3).any()
    assert tempered.sel(beta=5.0).sum() == len(ladders_begun) > 3
    assert (tempered.sel(beta=5.0) >= tempered.sel(beta=4.0)).all()


def test_a_long_line_of_a_small_dense_glass_goes_to_the_ladder_where_no_proof_serves(tmp_path, ladders_begun):
    model = {"family": "sk", "size": 32, "beta": [0.05, *np.linspace(0.6, 1.3, 8)]}
    run(tmp_path, "found", model, covariance={"precision": 0.5})
    assert ladders_begun == [8] * 16


def test_relaxation_times_from_a_shared_ladder_cover_the_exact_ones(tmp_path, ladders_begun):
    model = GLASS | {"size": 6, "beta": [0.4, 0.8]}
    found = run(tmp_path, "found", model, mixing=TEMPERED | {"precision": 0.3})
    truth = run(tmp_path, "truth", model, mixing={"method": "exact"})
    assert ladders_begun == [2] * 16
    assert_covers(abs(found.t_rel - truth.t_rel) < 2 * found.t_rel_err)


def test_planted_paths_from_a_shared_ladder_cover_the_exact_ones(tmp_path, ladders_begun):
    model, keys = GLASS | {"size": 6, "beta": [0.6, 1.5]}, {"progress": [0.3], "scheme": "coordinate"}
    found = run(tmp_path, "found", model, localization=keys | TEMPERED | {"paths": 8})
    truth = run(tmp_path, "truth", model, localization=keys | {"paths": 256})
    assert ladders_begun.count(2) == 16
    error = np.hypot(found.path_variance_err, truth.path_variance_err)
    assert_covers(abs(found.path_variance - truth.path_variance) < 2 * error)


def test_two_workers_and_a_line_cut_at_every_round_give_the_same_bits(tmp_path, monkeypatch):
    keys = TEMPERED | {"precision": 0.5}
    whole = run(tmp_path, "whole", GLASS, covariance=keys)
    assert whole.eta.notnull().all()
    xr.testing.assert_equal(run(tmp_path, "ray", GLASS, workers=2, covariance=keys), whole)
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 1e-9)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 1e-9)
    xr.testing.assert_equal(run(tmp_path, "cut", GLASS, covariance=keys), whole)


def test_a_line_too_large_for_memory_runs_point_by_point(tmp_path, monkeypatch, ladders_begun):
    monkeypatch.setattr(lines, "_MOST_WAITING_BYTES", 1)
    run(tmp_path, "found", GLASS | {"beta": [0.6, 1.2]}, covariance=TEMPERED | {"precision": 0.5})
    assert ladders_begun == [1] * 32
