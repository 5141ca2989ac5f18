"""Every family and section, exact and sampled, gives one store however it is computed."""

from unittest.mock import patch

import pytest
import xarray as xr

import slsweep
from slsweep import measurements
from slsweep.runner import schedule
from slsweep.schema.variables import Status
from tests.fakes import assert_same, run_fake
from tests.rays import callers_ray

MODELS = {
    "ising": {"graph": "square", "size": [3, 5], "beta": 0.2},
    "sk": {"size": [6, 26], "beta": 0.2},
    "hardcore": {"graph": "random_regular", "degree": 3, "size": [8, 26], "fugacity": 0.5},
}
SECTIONS = {"equilibrium": {}, "covariance": {}, "mixing": {"precision": 0.05}}


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    with callers_ray(2):
        yield


@pytest.mark.parametrize("family", MODELS)
def test_a_sweep_is_equal_on_no_one_and_two_workers_and_plain_xarray_reads_it(family, tmp_path):
    keys = {"seed": 1, "model": {"family": family, **MODELS[family]}, **SECTIONS}
    if family == "hardcore":  # unless a sampler is named, variable elimination solves the larger graph too
        keys |= {section: {"sampler": "glauber"} for section in ("equilibrium", "covariance")}
    for workers in 0, 1, 2:
        slsweep.run(keys, tmp_path / f"{workers}.zarr", workers=workers, report=False)
        assert_same(tmp_path / f"{workers}.zarr", tmp_path / "0.zarr")
    plain = xr.open_zarr(tmp_path / "2.zarr").squeeze()
    for section in SECTIONS:
        assert plain[f"{section}_status"].values.tolist() == [Status.EXACT, Status.CONVERGED]
    assert plain[["order", "eta", "t_mix_lower", "t_mix_upper"]].to_array().notnull().all()


def test_the_shards_of_one_point_spread_over_the_workers_and_merge(tmp_path, monkeypatch):
    model = {"family": "ising", "graph": "cycle", "size": 200, "beta": 0.2}
    keys = {"model": model, "equilibrium": {"method": "sampled", "ess": 10**6}}
    pieces, take = [], schedule.Schedule.take

    def watched(*arguments):
        pieces.append(task := take(*arguments))
        return task

    def plan(model, settings):
        """Only a long measurement is split, so the length from which it is has to be lowered in each worker."""
        with patch("slsweep.measurements.equilibrium.sampled._SHARD_WORK", 10**7):
            return measurements.plan(model, settings)

    run_fake(keys, tmp_path / "0.zarr", plan)
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 0.0)
    monkeypatch.setattr(schedule.Schedule, "take", watched)
    run_fake(keys, tmp_path / "2.zarr", plan, workers=2)
    assert {0, 1} <= {getattr(task, "shard", None) for task in pieces}
    assert slsweep.open(tmp_path / "2.zarr").ess >= 10**6
    assert_same(tmp_path / "2.zarr", tmp_path / "0.zarr")
