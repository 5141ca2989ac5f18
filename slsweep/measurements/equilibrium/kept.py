"""The key `samples` of `[equilibrium]`: states that are drawn once the averages are finished, and kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence

from slsweep.measurements.equilibrium.schema import POINTS, SPINS
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel, Target
from slsweep.schema.variables import Status

_OWN_STREAM = 1 << 30  # no shard has this number

Draw = Callable[[Any, Generator], np.ndarray]
"""From a measurement's finished state and a generator, the states to keep, as (sample, site)."""


@dataclass
class Seeded:
    """The `inner` measurement's state, and the point's seed, from which the kept states get their own stream."""

    seed: SeedSequence
    inner: Any


class KeepingStates(Measurement[Seeded]):
    """Runs another measurement unchanged, so that keeping states alters none of its values."""

    def __init__(self, inner: Measurement, model: SpinModel | Target, count: int, draw: Draw) -> None:
        """Wrap the measurement `inner`. Once it has finished, `draw` gives the `count` states of `model` to keep."""
        self._inner = inner
        self._model = model
        self._site_values = count * model.n
        self._draw = draw
        self.shards = inner.shards

    @property
    def cost(self) -> Cost:
        """The inner measurement's forecast, plus 10 nanoseconds and 12 bytes for each site of each kept state."""
        cost = self._inner.cost
        return Cost(cost.seconds + 1e-8 * self._site_values, cost.memory + 12 * self._site_values)

    def start(self, seed: SeedSequence, shard: int) -> Seeded:
        """Start the inner measurement, and remember the seed for drawing the states at the end."""
        return Seeded(seed, self._inner.start(seed, shard))

    def advance(self, state: Seeded) -> Seeded:
        """Run one round of the inner measurement."""
        return Seeded(state.seed, self._inner.advance(state.inner))

    def done(self, state: Seeded) -> bool:
        """Say whether the inner measurement is done. The states are drawn only in `finish`."""
        return self._inner.done(state.inner)

    def merge(self, states: Sequence[Seeded]) -> Seeded:
        """Merge the inner measurement's shards. They all remember the same seed."""
        return Seeded(states[0].seed, self._inner.merge([state.inner for state in states]))

    def finish(self, state: Seeded) -> Result:
        """Finish the inner measurement and, if it converged, draw the states and add them to its result."""
        result = self._inner.finish(state.inner)
        if result.status in (Status.EXACT, Status.CONVERGED, Status.PARTIAL):
            states = self._draw(state.inner, np.random.default_rng(stream(state.seed, _OWN_STREAM)))
            if isinstance(self._model, SpinModel):
                result.matrices[SPINS.name] = np.where(states > 0, np.int8(1), np.int8(-1))
            else:
                result.matrices[POINTS.name] = states
        return result
