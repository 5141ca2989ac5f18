"""Every family and section, exact and sampled, gives one store however it is computed."""

import pytest
import xarray as xr

import slsweep
from slsweep.runner import connection, schedule
from slsweep.schema.variables import Status
from tests.fakes import assert_same

MODELS = {
    "ising": {"graph": "square", "size": [3, 5], "beta": 0.2},
    "sk": {"size": [6, 26], "beta": 0.2},
    "hardcore": {"graph": "random_regular", "degree": 3, "size": [8, 26], "fugacity": 0.5},
}
SECTIONS = {"equilibrium": {}, "covariance": {}, "mixing": {"precision": 0.05}}


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    with connection.private_ray(2):
        yield


@pytest.mark.parametrize("family", MODELS)
def test_a_sweep_is_equal_on_no_one_and_two_workers_and_plain_xarray_reads_it(family, tmp_path):
    keys = {"seed": 1, "model": {"family": family, **MODELS[family]}, **SECTIONS}
    for workers in 0, 1, 2:
        slsweep.run(keys, tmp_path / f"{workers}.zarr", workers=workers, report=False)
        assert_same(tmp_path / f"{workers}.zarr", tmp_path / "0.zarr")
    plain = xr.open_zarr(tmp_path / "2.zarr").squeeze()
    for section in SECTIONS:
        assert plain[f"{section}_status"].values.tolist() == [Status.EXACT, Status.CONVERGED]
    assert plain[["order", "eta", "t_mix_lower", "t_mix_upper"]].to_array().notnull().all()


def test_the_shards_of_one_point_spread_over_the_workers_and_merge(tmp_path, monkeypatch):
    model = {"family": "ising", "graph": "cycle", "size": 1000, "beta": 0.2}
    keys = {"model": model, "equilibrium": {"method": "sampled", "ess": 3 * 10**7}}
    pieces, take = [], schedule.Schedule.take

    def watched(*arguments):
        pieces.append(task := take(*arguments))
        return task

    slsweep.run(keys, tmp_path / "0.zarr", workers=0, report=False)
    monkeypatch.setattr(schedule.Schedule, "take", watched)
    ds = slsweep.run(keys, tmp_path / "2.zarr", workers=2, report=False)
    assert {0, 1} <= {getattr(task, "shard", None) for task in pieces}
    assert ds.ess >= 3 * 10**7
    assert_same(tmp_path / "2.zarr", tmp_path / "0.zarr")
