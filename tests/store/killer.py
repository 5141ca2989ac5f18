"""Kills drivers at random moments, and keeps a copy of the store as each kill left it.

Run as a program with a folder. It forks its drivers, which saves each the time of importing.
"""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np

import slsweep
from slsweep.runner import recorder, schedule
from tests.fakes import Fake, contents, run_fake, sweep_of

FAKE = Fake(shards=2, rounds=3, nap=0.002)
SMALL = sweep_of(6, [0.2, 0.4], {"covariance": {}})
LARGE = sweep_of([4, 6], [0.1, 0.2, 0.4], {"equilibrium": {}, "covariance": {}}, instances=2)


def one_moment(store):
    """The results and the matrices are opened in turn, so a live store is read again if it moved on in between."""
    while not (found := contents(store))[""].equals(slsweep.open(store).compute(scheduler="synchronous")):
        pass
    return found


def assert_no_wrong_number(store, expected):
    """Each point is as in the unbroken run, or pending and NaN. Returns how many are finished."""
    found = one_moment(store)
    status = {
        section: found[""][f"{section}_status"]
        for section in ("equilibrium", "covariance")
        if f"{section}_status" in found[""]
    }
    for group, ds in found.items():
        dims = [dim for dim in ("size", "instance", "beta") if dim in expected[group].dims]
        right = expected[group].sel({dim: ds[dim].values for dim in dims})
        sizes = {"size": ds["size"].values} if "size" in ds.dims else {}
        finished = {section: (codes > 0).sel(sizes).variable for section, codes in status.items()}
        for name, variable in ds.data_vars.variables.items():
            if variable.dtype.kind == "f":
                wanted = right.variables[name].where(finished[variable.attrs["section"]])
                assert np.array_equal(variable, wanted, equal_nan=True), name  # all are NaN if no point has finished
    return sum(int((codes > 0).sum()) for codes in status.values())


def start(store):
    if pid := os.fork():
        return pid
    run_fake(SMALL, store, FAKE)
    run_fake(LARGE, store, FAKE)
    return os._exit(0)


def main(folder):
    # A run imports these on first use. Left to each driver, that would take the half of its time in which it is killed.
    import scipy.linalg  # noqa: F401

    import slsweep.runner.exact_lines  # noqa: F401

    recorder.FLUSH_SECONDS = (0.0, 0.0)
    schedule.BATCH_SECONDS = schedule.PAUSE_SECONDS = schedule.CHECKPOINT_SECONDS = 0.005
    rng, kills, started = random.Random(1), 0, time.monotonic()
    os.waitpid(start(folder / "resumed"), 0)
    whole, store = time.monotonic() - started, folder / "resumed0"
    while kills < 20:
        pid = start(store)
        time.sleep(rng.uniform(0, whole / 2))
        os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        if code and store.exists():
            shutil.copytree(store, folder / f"killed{kills}")
            kills += 1
        if not code or kills % 4 == 0:
            assert not os.waitpid(start(store), 0)[1]
            store = folder / f"resumed{rng.getrandbits(32)}"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
