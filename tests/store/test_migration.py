"""Stores of format 1, as version 0.2.0 wrote them. `expected.npz` has the values and couplings that it read back."""

import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.schema.variables import Status
from slsweep.store import merge, verify
from slsweep.store.folder import Folder
from tests.fakes import contents, files_of, run_fake


def ring(size, beta, seed):
    couplings = np.diag(np.random.default_rng(seed).normal(size=size - 1), 1)
    return slsweep.Ising(couplings + couplings.T, beta)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released.tar.gz"), folder, filter="data")
    return folder


@pytest.fixture
def unpack(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in (*released.glob("*.toml"), released / "edges.txt"):
        shutil.copy(file, tmp_path)
    return lambda name: shutil.copytree(released / f"{name}.zarr", tmp_path / f"{name}.zarr", dirs_exist_ok=True)


def assert_as_released(released, name, store, **selection):
    found = contents(store)
    with np.load(released / "expected.npz") as expected:
        keys = [key for key in expected if key.startswith(f"{name}:")]
        assert len(keys) > 25
        values = {}
        for key in keys:
            _, group, variable = key.split(":")
            values[key] = found[group].sel(selection)[variable].values
            assert (values[key].shape, values[key].dtype) == (expected[key].shape, expected[key].dtype), key
        np.testing.assert_equal(values, {key: expected[key] for key in keys})


@pytest.mark.parametrize("name", ["finished", "unfinished", "file", "function"])
def test_it_opens_whole_and_reading_changes_nothing(released, name):
    store = released / f"{name}.zarr"
    before = files_of(store)
    assert_as_released(released, name, store)
    assert not verify(store)
    assert files_of(store) == before


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("finished", {"size": 6, "instance": 1, "beta": 0.2}),
        ("unfinished", {"size": 4, "instance": 2, "beta": 0.3}),
        ("file", {}),
    ],
)
def test_it_gives_the_same_models(released, name, point):
    with np.load(released / "expected.npz") as expected:
        model = slsweep.model_at(released / f"{name}.zarr", **point)
        np.testing.assert_array_equal(model.network.dense, expected[f"couplings:{name}"])


@pytest.mark.parametrize(("name", "old"), [("finished", [0.2, 0.4]), ("function", [0.3]), ("file", [0.3])])
def test_it_extends_and_keeps_its_values(released, unpack, name, old):
    store = unpack(name)
    if name == "function":
        model = {"function": ring, "size": [4], "beta": [0.1, 0.3]}
        sweep = {"instances": 2, "model": model, "equilibrium": {"observables": {"first": lambda x: x[:, 0] * x[:, 1]}}}
    else:
        sweep = Path(f"{name}.toml")
        sweep.write_text(sweep.read_text().replace("beta = [", "beta = [0.1, "))
    ds = slsweep.run(sweep, store, workers=0, report=False)
    assert (ds.attrs["format_version"], bool(ds.energy.notnull().all())) == (2, True)
    assert_as_released(released, name, store, beta=old)
    assert not verify(store)


def test_it_resumes_and_cells_that_no_file_listed_become_unrequested(unpack):
    store = unpack("unfinished")
    assert run_fake("unfinished.toml", store).total == 4
    status = slsweep.open(store).equilibrium_status.sel(beta=0.3).values.tolist()
    assert status == [[Status.EXACT] * 3, [Status.CONVERGED, Status.CONVERGED, Status.UNREQUESTED]]


def test_a_migration_that_is_cut_off_at_any_write_loses_nothing(unpack, monkeypatch):
    class Killed(BaseException):
        pass

    before, write = contents(unpack("unfinished"))[""].energy, Folder.write
    for limit in count(0, 2):
        shutil.rmtree("unfinished.zarr")
        store, written = unpack("unfinished"), count()

        def dying(place, key, data, limit=limit, written=written):
            if next(written) >= limit:
                raise Killed
            write(place, key, data)

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "write", dying)
            with pytest.raises(Killed):
                run_fake("unfinished.toml", store)
        xr.testing.assert_equal(slsweep.open(store).energy, before)
        assert not verify(store)
        migrated = b'"format_version": 2' in (store / "zarr.json").read_bytes()
        assert run_fake("unfinished.toml", store).total == 4
        xr.testing.assert_equal(slsweep.open(store).energy.sel(size=4), before.sel(size=4))
        assert not verify(store)
        if migrated:
            break
    assert limit > 4


def test_lost_files_are_noticed_and_restored_where_format_1_allows(unpack):
    store = unpack("unfinished")
    before = slsweep.open(store).energy.load()
    for file in ("energy/c.0.0.0.0", "size/c.0"):
        (store / file).unlink()
    assert verify(store) == {"energy/c.0.0.0.0": "is missing", "size/c.0": "is missing"}
    with pytest.raises(InputError, match=r"energy/c\.0\.0\.0\.0 is missing"):
        slsweep.open(store).energy.load()
    ds = slsweep.run("unfinished.toml", store, workers=0, report=False)
    np.testing.assert_allclose(ds.energy.sel(size=4, instance=[0, 1]), before.sel(size=4, instance=[0, 1]), 1e-12)
    assert (ds.equilibrium_status.sel(size=4, instance=2) == Status.PENDING).all()


def test_it_merges_with_a_new_store_and_stays_as_it_is(released, unpack):
    before = files_of(store := unpack("finished"))
    Path("new.toml").write_text(Path("finished.toml").read_text().replace("[0.2, 0.4]", "0.1"))
    run_fake("new.toml", "new.zarr")
    merge([store, "new.zarr"], "both.zarr")
    assert_as_released(released, "finished", "both.zarr", beta=[0.2, 0.4])
    assert files_of(store) == before
