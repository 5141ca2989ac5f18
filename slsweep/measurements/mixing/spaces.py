"""What sampled `[mixing]` needs of spins: equilibrium draws, starts and statistics, all on packed states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Statistics, starts
from slsweep.chains.packed import ALL, width
from slsweep.chains.statistics import project
from slsweep.kernels.statistics.mixing import count_apart
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.schema import Mixing
from slsweep.models import Hardcore, Ising, SpinModel
from slsweep.sampling.source import Source

States = NDArray[Any]
Start = NDArray[Any] | None
"""One state, or None for the `random` start."""
Statistic = Callable[[States], Reals]

SOURCE_LANES, SHARED_STATISTICS = 128, 3


class Space:
    """`symmetric` says that x and -x are equally likely. Slow modes need only `project` and `energy`."""

    def __init__(self, model: SpinModel, settings: Mixing) -> None:
        self.model, self.source = model, Source(model, settings, lanes=SOURCE_LANES)
        self.symmetric = model.flip_symmetric
        self._statistics = Statistics(model)

    def named(self, start: str) -> Start:
        return None if start == "random" else starts.named_state(self.model, start)

    def extremes(self, direction: Reals) -> list[NDArray[Any]]:
        """Candidates for the worst start. The first two are opposed."""
        model = self.model
        found = [self._along(direction), self._along(-direction)]
        if model.monotone_signs is None and isinstance(model, Ising) and not self.symmetric:
            found.append(self._along(-model.field))
        return found

    def _along(self, direction: Reals) -> NDArray[np.int8]:
        """A state that goes as far as it can, or nearly, in this direction."""
        if isinstance(self.model, Hardcore):
            return starts.greedy_state(self.model, direction) * (direction > 0)
        return np.where(direction >= 0, np.int8(1), np.int8(-1))

    def launch(self, start: Start, batches: int, lanes: int, rng: np.random.Generator) -> States:
        if start is None:
            return starts.start_bits(self.model, "random", batches, lanes, rng)
        return starts.repeated(start, batches, lanes)

    def project(self, states: States, vector: Reals) -> Reals:
        return self.along(vector)(states)

    def along(self, vector: NDArray[Any]) -> Statistic:
        """The projection on a vector, which for signs is a count."""
        if (vector == 1).all():
            return self._statistics.total
        if not (np.abs(vector) == 1).all():
            return lambda states: project(states, vector)
        words = np.where(vector > 0, ALL, np.uint64(0))[:, None]
        return lambda states: self._statistics.overlap(states, words)

    def energy(self, states: States) -> Reals:
        return self._statistics.energy(states)

    def statistics(self, direction: Reals, starts: list[NDArray[Any]]) -> list[Statistic]:
        """Functions that may tell a chain from equilibrium. After those shared come its overlaps with the starts."""
        along = self.along(direction)

        def order(states: States) -> Reals:
            if self.model.order.kind == "overlap":
                return np.abs(along(states))
            return self.model.order.size(self._statistics.class_sums(states))

        return [order, self.energy, along, *(self.along(np.where(start > 0, 1.0, -1.0)) for start in starts)]

    def envelope(self, batches: int, lanes: int) -> States:
        """The start of a bounding pair."""
        return starts.repeated(np.repeat(np.arange(2, dtype=np.int8), self.model.n), batches, lanes)

    def apart(self, pairs: States) -> NDArray[np.int64]:
        """How many pairs of each batch have not met."""
        counts = np.empty(len(pairs), np.int64)
        count_apart(np.ascontiguousarray(pairs), width(pairs), counts)
        return counts
