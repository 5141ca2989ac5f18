"""Kills, a full disk and a second writer."""

import errno
import os
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import pytest

import slsweep
from slsweep import InputError
from slsweep.schema.variables import Status
from slsweep.store.files import MANIFESTS, StoreError
from slsweep.store.folder import Folder
from slsweep.store.place import locate
from tests.fakes import HARD_SWEEPS, Fake, assert_same, contents, files_of, run_fake, sweep_of
from tests.store.killer import FAKE, LARGE, assert_no_wrong_number


def test_twenty_kills_lose_nothing_and_leave_no_wrong_number(tmp_path):
    command = [sys.executable, "-m", "tests.store.killer", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    run_fake(LARGE, tmp_path / "straight", Fake(FAKE.shards, FAKE.rounds))
    expected = contents(tmp_path / "straight")
    killed = sorted(tmp_path.glob("killed*"))
    assert len(killed) == 20
    finished = [assert_no_wrong_number(store, expected) for store in killed]
    assert len(set(finished)) > 3
    assert list(map(slsweep.store.verify, killed)) == [{}] * 20
    for store in tmp_path.glob("resumed*"):
        assert_same(store, expected)
        assert not (store / "checkpoints").exists()
        assert not [*store.rglob("*.part"), *store.glob(".lock*")]


@pytest.fixture
def fail_after(monkeypatch):
    """The disk fills after so many more writes, in the middle of one."""
    write_bytes = Path.write_bytes

    def arm(writes):
        written = count()

        def failing(path, data):
            if next(written) < writes:
                return write_bytes(path, data)
            write_bytes(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(Path, "write_bytes", failing)

    return arm


def test_a_retry_cut_off_at_any_write_never_mixes_two_results(tmp_path, fail_after):
    short, long = (sweep_of(4, 0.9, {"covariance": {"max_sweeps": budget}}) for budget in (10, HARD_SWEEPS))
    run_fake(long, tmp_path / "straight")
    expected = contents(tmp_path / "straight")
    run_fake(short, tmp_path / "a")
    earlier = contents(tmp_path / "a")
    for writes in count(5, 3):  # each attempt gets further, since equal chunks are not written again
        fail_after(writes)
        try:
            run_fake(long, tmp_path / "a")
            break
        except StoreError:
            is_earlier = (slsweep.open(tmp_path / "a").covariance_status == Status.PARTIAL).all()
            assert_no_wrong_number(tmp_path / "a", earlier if is_earlier else expected)
    assert writes > 8
    assert_same(tmp_path / "a", expected)


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("writes", [3, 75])
def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, fail_after, writes, existing):
    if existing:
        (tmp_path / "a").mkdir()
    fail_after(writes)
    with pytest.raises(StoreError, match=r"cannot write to .*a: No space left on device.*run again"):
        run_fake(sweep_of(), tmp_path / "a")
    assert not list(tmp_path.rglob("*.part"))
    fail_after(float("inf"))
    run_fake(sweep_of(), tmp_path / "a")
    run_fake(sweep_of(), tmp_path / "straight")
    assert_same(tmp_path / "a", tmp_path / "straight")


def test_values_are_synced_before_their_status(tmp_path, monkeypatch):
    run_fake(sweep_of(beta=0.2), tmp_path / "a")
    events, write = [], Folder.write

    def logged(place, key, data):
        events.append(("begin", key))
        write(place, key, data)
        events.append(("synced", key))

    monkeypatch.setattr(Folder, "write", logged)
    run_fake(sweep_of(), tmp_path / "a")
    after_values = events[events.index(("synced", "energy/c.0.0.0.0")) :]
    assert [key for event, key in after_values[-6:] if event == "begin"] == ["equilibrium_status/c.0.0.0.0", *MANIFESTS]


@pytest.mark.parametrize("existing", [False, True])
def test_a_second_writer_is_refused(tmp_path, monkeypatch, existing):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as it is between two machines on some file systems
    if existing:
        run_fake(sweep_of(beta=0.2), tmp_path / "a")
    with locate(tmp_path / "a").lock(), pytest.raises(InputError, match="another run is writing"):
        run_fake(sweep_of(), tmp_path / "a")
    assert run_fake(sweep_of(), tmp_path / "a").done
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.fixture
def other_machine(monkeypatch):
    """Each process seems to be on a machine of its own, so that only the lease can tell whether it is alive."""
    machines = count()
    monkeypatch.setattr("slsweep.store.folder._this_machine", lambda: f"machine{next(machines)}")
    monkeypatch.setattr("slsweep.store.files.LEASE_SECONDS", 1.5)


def test_a_writer_on_another_machine_keeps_the_lock_while_it_lives_and_stops_once_it_has_lost_it(
    tmp_path, other_machine
):
    run_fake(sweep_of(beta=0.2), tmp_path / "a")
    first = locate(tmp_path / "a")
    with first.lock():
        with pytest.raises(InputError, match="another run is writing"):
            run_fake(sweep_of(), tmp_path / "a")
        first._lock._released.set()  # as if its process were frozen
        assert run_fake(sweep_of(), tmp_path / "a").done == 2
        with pytest.raises(StoreError, match="no longer holds the lock"):
            first.write("energy/c.0.0.0.0", b"late")
    assert not slsweep.store.verify(tmp_path / "a")


def test_a_live_store_reads_and_refuses_writers(tmp_path, monkeypatch):
    monkeypatch.setattr("slsweep.runner.recorder.FLUSH_SECONDS", (0.0, 0.0))
    keys, store = sweep_of(beta=[k / 20 for k in range(1, 11)], sections={"covariance": {}}), tmp_path / "a"
    run_fake(keys, tmp_path / "straight")
    expected, seen = contents(tmp_path / "straight"), []
    enough, calls = threading.Event(), []

    def plan(model, settings):
        if len(calls) > 32:  # 20 are probes
            enough.wait(60)
        calls.append(model)
        return Fake()(model, settings)

    writer = threading.Thread(target=run_fake, args=(keys, store, plan))
    writer.start()
    try:
        while not any(seen):
            if store.exists():
                seen.append(assert_no_wrong_number(store, expected))
        with pytest.raises(InputError, match="another run is writing"):
            run_fake(keys, store)
    finally:
        enough.set()
        writer.join()
    assert 0 < seen[-1] < 20
    assert_same(store, expected)


@pytest.mark.parametrize("names", [[".lock", "checkpoints/model.pt"], ["notes.txt"]])
def test_another_programs_folder_is_left_alone(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="not a slsweep store"):
        run_fake(sweep_of(), tmp_path)
    assert sorted(files_of(tmp_path)) == names
