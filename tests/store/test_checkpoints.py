import os
import pickle
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.measurements import SECTIONS, plan
from slsweep.measurements.protocol import Cost, complete
from slsweep.runner.actor import Actor
from slsweep.schema.variables import Status
from slsweep.store import checkpoints
from slsweep.store.census import census
from slsweep.store.checkpoints import Checkpoints, Saved, pack, unpack_untrusted
from slsweep.store.folder import Folder
from tests.fakes import Fake, contents, run_fake

FIRST_SECTIONS = ("equilibrium", "covariance", "mixing", "localization")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_state_comes_back_as_it_was():
    rng = np.random.default_rng(np.random.SeedSequence(1, spawn_key=(2,)))
    rng.random()
    array = np.arange(6000, dtype=np.uint64).reshape(20, 300).T
    state = [rng, array, np.float32(2), {"a": (Cost(1.5), Status.EXACT, {3}, 1j)}]
    copy = unpack_untrusted(pack(state))
    assert copy[0].random() == rng.random()
    np.testing.assert_array_equal(copy[1], array, strict=True)
    assert copy[1].flags.writeable
    assert copy[1].flags.f_contiguous
    assert copy[2:] == state[2:]


def test_a_checkpoint_cannot_call_a_function(tmp_path):
    for call in (Calls(os.mkdir, str(tmp_path / "made")), Calls(Folder, "a"), Calls(np.load, "a.npy")):
        with pytest.raises(pickle.UnpicklingError, match="cannot hold"):
            unpack_untrusted(pack(call))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["none", "budget", "version", "bit", "class"])
def test_only_a_sound_checkpoint_of_this_code_and_budget_is_used(tmp_path, monkeypatch, fault):
    saved = Saved.of(3, False, Calls(os.getpid) if fault == "class" else [1])
    Checkpoints(Folder(tmp_path)).save({("mixing-0-1", 2, 100): saved})
    (file,) = (tmp_path / "checkpoints").iterdir()
    if fault == "bit":
        file.write_bytes(bytes([file.read_bytes()[0] ^ 1]) + file.read_bytes()[1:])
    if fault == "version":
        monkeypatch.setattr(slsweep, "__version__", "9.9")
        monkeypatch.setattr(checkpoints, "code_digest", checkpoints.code_digest.__wrapped__)
    (kept := Checkpoints(Folder(tmp_path))).discard_foreign()
    found = kept.load("mixing-0-1", 200 if fault == "budget" else 100)
    assert [(shard, each.shards, each.done, each.state()) for shard, each in found.items()] == [(2, 3, False, [1])] * (
        fault == "none"
    )
    assert file.exists() == (fault == "none")


def test_a_store_that_release_0_1_0_left_half_finished_keeps_its_points_and_restarts_its_shards(
    tmp_path, monkeypatch, caplog
):
    """All four sections have their defaults there, are finished at size 4, and have a checkpoint at size 26."""
    shutil.unpack_archive(Path(__file__).with_name("unfinished.zip"), store := tmp_path / "a.zarr")
    (mine := store / "checkpoints" / "my_notes.txt").touch()
    model = {"family": "ising", "graph": "cycle", "size": [4, 26], "beta": 0.3}
    keys, before = {"seed": 4, "model": model} | {name: {} for name in FIRST_SECTIONS}, contents(store)[""]
    assert "begun" not in "".join(census(Folder(store)).advice)
    monkeypatch.setattr(slsweep, "__version__", "9.1")
    assert run_fake(keys, store, Fake(shards=1)).done == 4
    run_fake(keys, tmp_path / "straight.zarr", Fake(shards=1))
    names = [name for name in before if not name.endswith("_version")]
    after, straight = contents(store)[""], contents(tmp_path / "straight.zarr")[""]
    xr.testing.assert_equal(after[names].sel(size=4), before[names].sel(size=4))
    names = [name for name in straight if not name.endswith("_version")]
    xr.testing.assert_equal(*(ds[names].sel(size=26).reset_coords(drop=True) for ds in (after, straight)))
    assert "another version of slsweep began them: 4" in caplog.text
    assert list(mine.parent.iterdir()) == [mine]
    assert "[mixing] holds 1 from slsweep 0.1.0 and 1 from slsweep 9.1" in "".join(census(Folder(store)).advice)


def test_a_worker_with_other_code_takes_no_work():
    with pytest.raises(RuntimeError, match="not the driver's"):
        Actor().load(b"", "0123456789ab", None)


QUICK = {
    "equilibrium": {"method": "sampled", "ess": 200},
    "covariance": {"method": "sampled", "precision": 0.5},
    "mixing": {"method": "sampled", "precision": 0.3},
    "localization": {"method": "sampled", "paths": 2, "progress": [0.5]},
    "worst_case": {"progress": 0, "pinned_fraction": 0.9, "method": "sampled", "precision": 0.5},
    "quench": {"times": [1, 2], "chains": 64},
}


@pytest.mark.parametrize("section", QUICK)
def test_every_section_survives_a_checkpoint_after_every_round(section):
    model = slsweep.Ising(slsweep.generate("square", 3 if section == "worst_case" else 4), beta=0.2)
    settings = SECTIONS[section](**QUICK[section])
    measurement, seed = plan(model, settings), np.random.SeedSequence(3)

    def settled(state):
        while not plan(model, settings).done(state := unpack_untrusted(pack(state))):
            state = plan(model, settings).advance(state)
        return state

    shards = [settled(measurement.start(seed, shard)) for shard in range(measurement.shards)]
    cut = measurement.finish(settled(measurement.merge(shards)))
    np.testing.assert_equal(asdict(cut), asdict(complete(measurement, seed)))
