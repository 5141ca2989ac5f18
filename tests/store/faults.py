"""Deletes, truncates or puts back the older version of one file of a store, and checks what slsweep makes of it.

The tests do this for one file of each kind. `python -m tests.store.faults` does it for every file, in a few minutes.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np

import slsweep
from slsweep.store import open_all_matrices
from slsweep.store.census import census
from slsweep.store.place import locate
from tests.fakes import HARD_SWEEPS, files_of, run_fake, sweep_of

FAULTS = ("deleted", "truncated", "older")


def sweep(beta, budget):
    keys = {"equilibrium": {}, "covariance": {}, "mixing": {"times": [1, 2]}, "localization": {"progress": [0, 1]}}
    return sweep_of(4, beta, {name: own | {"max_sweeps": budget} for name, own in keys.items()})


def values_of(store):
    groups = {"": slsweep.open(store), "diagnostics": slsweep.open_diagnostics(store), **open_all_matrices(store)}
    groups = {name: ds.compute(scheduler="synchronous") for name, ds in groups.items()}
    return {(name, key): variable.values for name, ds in groups.items() for key, variable in ds.variables.items()}


class Victim:
    """A store that was extended, and whose partial points were then finished with a larger budget."""

    def __init__(self, folder):
        self.store = folder / "a.zarr"
        run_fake(sweep([0.2, 0.9], 10), self.store)
        self.older = files_of(self.store)
        self.keys = sweep([0.1, 0.2, 0.9], HARD_SWEEPS)
        run_fake(self.keys, self.store)
        self.files = files_of(self.store)
        self.values = values_of(self.store)

    def spoil(self, file, fault):
        """Returns False where the fault would change nothing."""
        if fault == "deleted":
            if file not in self.files:
                return False
            (self.store / file).unlink()
            return True
        data = self.files.get(file)
        spoiled = self.older.get(file, data) if fault == "older" else data and data[: len(data) // 2]
        if spoiled != data:
            (self.store / file).write_bytes(spoiled)
        return spoiled != data

    def check(self, file):
        """Returns how many runs the repair took."""
        try:
            np.testing.assert_equal(values_of(self.store), self.values)
            message = file
        except slsweep.InputError as error:
            message = str(error)
        assert file in message
        assert list(slsweep.store.verify(self.store)) == [file]
        assert list(census(locate(self.store)).faults) == [file]
        runs = run_fake(self.keys, self.store).total
        assert not slsweep.store.verify(self.store)
        found = files_of(self.store)
        for name in ("zarr.json", "manifest/text/c.0", "manifest/text/c.1"):  # these count the store's changes
            self.files[name] = found[name]
        assert found == self.files
        return runs


def main():
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        victim = Victim(Path(folder))
        for fault in FAULTS:
            files = sorted(victim.files | victim.older)
            runs = [victim.check(file) for file in files if victim.spoil(file, fault)]
            print(f"{fault}: {len(runs)} files named and restored, {np.count_nonzero(runs)} by computing again")


if __name__ == "__main__":
    main()
