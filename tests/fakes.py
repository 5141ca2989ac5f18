"""A measurement of every section that costs nothing, for testing all that lies around the physics."""

import os
import time
from dataclasses import dataclass

import numpy as np
import xarray as xr

import slsweep
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.runner.driver import drive
from slsweep.runner.stopping import Stop
from slsweep.schema.variables import Status
from slsweep.store import open_all_matrices
from slsweep.store.place import locate
from slsweep.sweep import load

HARD_BETA, HARD_SWEEPS = 0.8, 1000
"""From this beta on, a point needs this budget; with less it is partial, or above beta = 1 unconverged."""


@dataclass(frozen=True)
class Fake:
    """Stands in for `plan`. `log` gets a line for each round: section, sites, beta, shard, round and process."""

    shards: int = 2
    rounds: int = 2
    nap: float = 0.0
    log: os.PathLike | None = None
    raises_at: float | None = None
    dies_at: float | None = None
    memory: float = 0.0

    def __call__(self, model, settings):
        return Walk(self, model, settings)

    def logged(self):
        if not os.path.exists(self.log):
            return []
        with open(self.log) as lines:
            return [tuple(line.split()) for line in lines]

    def rounds_run(self):
        return [line[:-1] for line in self.logged()]


class Walk(Measurement):
    def __init__(self, fake, model, settings):
        self.fake, self.model, self.settings, self.shards = fake, model, settings, fake.shards

    @property
    def cost(self):
        return Cost(self.shards * self.fake.rounds * self.fake.nap + 1e-5 * self.model.n, self.fake.memory)

    def start(self, seed, shard):
        return {"rng": np.random.default_rng(stream(seed, shard)), "sum": np.zeros(3), "round": 0, "shard": shard}

    def advance(self, state):
        fake, beta = self.fake, self.model.beta
        if fake.log:
            with open(fake.log, "a") as log:
                log.write(
                    f"{self.settings.name} {self.model.n} {beta} {state['shard']} {state['round']} {os.getpid()}\n"
                )
        if beta == fake.raises_at:
            raise ZeroDivisionError("[bold]no luck")
        if beta == fake.dies_at:
            os._exit(1)
        if fake.nap:
            time.sleep(fake.nap)
        state["sum"] = state["sum"] / 3 + state["rng"].random(3)
        state["round"] += 1
        return state

    def done(self, state):
        return state["round"] >= self.fake.rounds

    def merge(self, states):
        weighted = sum((k + 1) * state["sum"] for k, state in enumerate(states))
        return {**states[0], "sum": weighted, "shard": "merged", "round": self.fake.rounds - 1}

    def finish(self, state):
        settings, n = self.settings, self.model.n
        short = self.model.beta >= HARD_BETA and settings.max_sweeps < HARD_SWEEPS
        base = state["sum"] + short
        values = {
            v.name: base[:2] + k if v.dims else base[2] + k
            for k, v in enumerate(settings.variables("ising"))
            if not v.flags
        }
        if short and self.model.beta > 1:
            return Result(Status.UNCONVERGED, last=values)
        matrices = {}
        if settings.name == "covariance":
            matrices = {"influence": np.eye(n) * base[0], "covariance": np.eye(n) * base[1], "site_mean": np.zeros(n)}
        return Result(Status.PARTIAL if short else Status.CONVERGED, values, matrices)


def sweep_of(size=(4, 6), beta=(0.2, 0.4), sections=None, **top):
    model = {"family": "ising", "graph": "cycle", "couplings": "gaussian", "size": size, "beta": beta}
    return {"seed": 7, "model": model, **(sections or {"equilibrium": {}}), **top}


def run_fake(keys, out, fake=None, workers=0, stop=None, **options):
    return drive(load(keys), locate(out), stop or Stop(), workers, plan=fake or Fake(), **options)


def contents(store):
    """Every value that a store holds, by group."""
    groups = {"": slsweep.open(store), **open_all_matrices(store)}
    return {name: ds.compute(scheduler="synchronous") for name, ds in groups.items()}


def assert_same(store, expected):
    found, expected = contents(store), expected if isinstance(expected, dict) else contents(expected)
    assert found.keys() == expected.keys()
    for name in expected:
        xr.testing.assert_identical(found[name].drop_attrs(deep=False), expected[name].drop_attrs(deep=False))


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
