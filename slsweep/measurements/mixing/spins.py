"""What sampled `[mixing]` needs of a spin model: equilibrium draws, starts, and statistics of packed states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Dynamics, Statistics, starts
from slsweep.chains.packed import ALL, width
from slsweep.chains.statistics import project
from slsweep.exact.enumeration import Reals
from slsweep.kernels.statistics.mixing import count_apart
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.simulation import Setup, States
from slsweep.models import Hardcore, Ising, SpinModel
from slsweep.sampling.source import Source

OneState = NDArray[np.int8]
Start = OneState | None
"""One state, or None for the `random` start, in which every chain has a state of its own."""
Statistic = Callable[[States], Reals]

SOURCE_LANES = 128
"""The number of independent chains that give the equilibrium draws."""
SHARED_STATISTICS = 3
"""How many of `SpinSpace.statistics` serve every start."""


def _signs(vector: Reals) -> OneState:
    return np.where(vector >= 0, np.int8(1), np.int8(-1))


def _ising_extremes(model: Ising, direction: Reals) -> list[OneState]:
    """A frustrated model in a field also gets the state that opposes the field."""
    found = [_signs(direction), _signs(-direction)]
    if model.monotone_signs is None and not model.flip_symmetric:
        found.append(_signs(-model.field))
    return found


def _hardcore_extremes(model: Hardcore, direction: Reals) -> list[OneState]:
    """Each is a greedy independent set among the sites at which the direction has one sign."""
    return [starts.greedy_state(model, side) * (side > 0) for side in (direction, -direction)]


_EXTREMES: dict[str, Callable[[Any, Reals], list[OneState]]] = {
    "ising": _ising_extremes,
    "sk": _ising_extremes,
    "hardcore": _hardcore_extremes,
}


class SpinSpace:
    """The `StateSpace` of an Ising or hardcore model. Statistics count the spins as ±1 in either family."""

    def __init__(self, model: SpinModel, settings: Mixing) -> None:
        self.model = model
        self.source = Source(model, settings, lanes=SOURCE_LANES)
        self._statistics = Statistics(model)

    def named(self, start: str) -> Start:
        return None if start == "random" else starts.named_state(self.model, start)

    def extremes(self, direction: Reals) -> list[OneState]:
        """Return candidates for the worst start. The first two lie furthest along `direction` and against it."""
        return _EXTREMES[self.model.family](self.model, direction)

    def initial_states(self, start: Start, batches: int, lanes: int, rng: np.random.Generator) -> States:
        if start is None:
            return starts.start_bits(self.model, "random", batches, lanes, rng)
        return starts.repeated(start, batches, lanes)

    def project(self, states: States, vector: Reals) -> Reals:
        return self.projection(vector)(states)

    def projection(self, vector: NDArray[Any]) -> Statistic:
        """Return the statistic Σ vector_i s_i. For a vector of signs it counts bits, which is much quicker."""
        if (vector == 1).all():
            return self._statistics.total
        if not (np.abs(vector) == 1).all():
            return lambda states: project(states, vector)
        words = np.where(vector > 0, ALL, np.uint64(0))[:, None]
        return lambda states: self._statistics.overlap(states, words)

    def energy(self, states: States) -> Reals:
        return self._statistics.energy(states)

    def statistics(self, direction: Reals, starts: list[OneState]) -> list[Statistic]:
        """Return functions that may tell a chain from equilibrium.

        They are the size of the order parameter, the energy, the projection on `direction`, and then the overlap with
        each of the `starts`.
        """
        projection = self.projection(direction)

        def order(states: States) -> Reals:
            if self.model.order.kind == "overlap":
                return np.abs(projection(states))
            return self.model.order.size(self._statistics.class_sums(states))

        overlaps = [self.projection(np.where(start > 0, 1.0, -1.0)) for start in starts]
        return [order, self.energy, projection, *overlaps]

    def bounding_start(self, batches: int, lanes: int) -> States:
        """Return pairs on 2n sites, whose first half has every site low and whose second has every site high."""
        return starts.repeated(np.repeat(np.arange(2, dtype=np.int8), self.model.n), batches, lanes)

    def count_apart(self, pairs: States) -> NDArray[np.int64]:
        """Return how many pairs of each batch have not met."""
        counts = np.empty(len(pairs), np.int64)
        count_apart(np.ascontiguousarray(pairs), width(pairs), counts)
        return counts


SpinSetup = Setup[Dynamics, SpinSpace]
