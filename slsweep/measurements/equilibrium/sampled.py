"""Sampled `[equilibrium]`: time averages after burn-in, with jackknife errors over independent pairs of chains."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Glauber
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import Ising, SpinModel
from slsweep.sampling.convergence import CHAIN_ESS, Numbers, pair_means
from slsweep.sampling.observables import BUILT_IN
from slsweep.sampling.source import Run, Source
from slsweep.schema.quantities import ThermalMeans
from slsweep.schema.variables import Status
from slsweep.stats.estimators import jackknife_error, leave_one_out, student_widening

_SHARD_SECONDS, _MOST_SHARDS = 10, 64


class SampledAverages(Measurement[list[Run]]):
    """Each shard is a run with its share of `ess`, and passes the checks of convergence by itself."""

    def __init__(self, model: SpinModel, settings: Equilibrium) -> None:
        self.model, self.settings = model, settings
        widths = Glauber(model).widths
        lanes = widths[-1] if settings.ess >= 0.6 * CHAIN_ESS * widths[-1] else widths[0]
        seconds = Source(model, settings, lanes, settings.ess).typical_seconds
        worth_a_burn_in = settings.ess // (4 * CHAIN_ESS * lanes)
        self.shards = max(1, min(math.ceil(seconds / _SHARD_SECONDS), worth_a_burn_in, _MOST_SHARDS))
        self.source = Source(model, settings, lanes, settings.ess / self.shards, settings.observables)

    @property
    def cost(self) -> Cost:
        return Cost(self.shards * self.source.typical_seconds, self.source.typical_memory)

    def start(self, seed: SeedSequence, shard: int) -> list[Run]:
        return [self.source.start(stream(seed, shard))]

    def advance(self, state: list[Run]) -> list[Run]:
        self.source.advance(state[0])
        return state

    def done(self, state: list[Run]) -> bool:
        return all(self.source.done(run) for run in state)

    def merge(self, states: Sequence[list[Run]]) -> list[Run]:
        return [run for state in states for run in state]

    def finish(self, state: list[Run]) -> Result:
        source = self.source
        checks: dict = {"equilibrium_sampler": source.sampler_of(state)}
        if not all(run.blocks for run in state):
            return Result(Status.UNCONVERGED, checks)
        parts = [source.recent(run) for run in state]
        slowest = min(run.chain_ess for run in state)
        checks["ess"] = sum(run.chain_ess * run.lanes for run in state)
        checks["rhat"] = math.sqrt(slowest / (slowest - 1)) if slowest > 1 else math.inf
        checks["burn_in"] = max(source.sweeps(run, part.start) for run, part in zip(state, parts, strict=True))
        units = pair_means(np.concatenate([part.means for part in parts], axis=1))
        values = self._with_errors(units, sum(part.count for part in parts) * source.lanes)
        if not all(run.converged for run in state):
            return Result(Status.UNCONVERGED, checks, last=values)
        return Result(Status.CONVERGED if all(map(source.reached, state)) else Status.PARTIAL, values | checks)

    def _derived(self, means: Numbers) -> dict[str, Numbers]:
        """The stored values, from means (quantity, ...)."""
        model = self.model
        mean = dict(zip(BUILT_IN, means, strict=False))
        values = ThermalMeans.of(model, mean).quantities()
        return values | dict(zip(self.settings.observables, means[len(BUILT_IN) :], strict=True))

    def _excited(self, mean: Numbers) -> Numbers:
        """The quantities of a typical state after √n sites flip, at the energy of one. A user's counts as a mean."""
        model, step = self.model, 2 / math.sqrt(self.model.n)
        now = dict(zip(BUILT_IN, mean, strict=False))
        energy = now["energy"] + (4 * abs(now["energy"]) if isinstance(model, Ising) else 1) / model.n
        order = abs(now["order"] - step)
        own = mean[len(BUILT_IN) :] + np.maximum(np.abs(mean[len(BUILT_IN) :]), 1) * step
        return np.array(
            [
                energy,
                energy**2,
                now["magnetization"] + step * (not model.flip_symmetric),
                0,
                order,
                order**2,
                order**4,
                *own,
            ]
        )

    def _with_errors(self, units: Numbers, samples: int) -> dict[str, float]:
        """An excitation too rare to have been seen would leave an error of 0, so one is added in quadrature."""
        count, mean = units.shape[1], units.mean(axis=1, keepdims=True)
        excited = mean + (self._excited(mean[:, 0])[:, None] - mean) / samples
        derived = self._derived(np.hstack([mean, excited, leave_one_out(units)]))
        table = np.array(list(derived.values()))
        variances = jackknife_error(table[:, 2:]) ** 2 + (table[:, 1] - table[:, 0]) ** 2
        errors = student_widening(count) * np.sqrt(variances)
        values = dict(zip(derived, table[:, 0].tolist(), strict=True))
        return values | {f"{name}_err": error for name, error in zip(derived, errors.tolist(), strict=True)}
