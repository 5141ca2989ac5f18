"""The interface of every measurement: start, advance, merge and finish.

A section is one kind of measurement in a sweep file, and a point is one model of the sweep. A shard is an independent
part of the work, which may run in a process of its own. A round is one call of `advance`, after which the state can be
saved.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.random import SeedSequence

from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import EnergyTable

State = TypeVar("State")
Parts = dict[int, Any]
"""The states of some of the measurements, keyed by their positions. A shard holds one, and the merged state all."""


@dataclass
class Result:
    """One section of one point, as plain values under the registry's names. What is left out is NaN.

    A variable with flags is given as its word. `last` holds diagnostics, such as estimates that did not converge.
    A `final` result is one that no larger `max_sweeps` would change. `table` holds the samples in the form that
    reweighting needs.
    """

    status: Status
    values: dict[str, Any] = field(default_factory=dict)
    matrices: dict[str, Any] = field(default_factory=dict)
    last: dict[str, Any] = field(default_factory=dict)
    final: bool = False
    table: EnergyTable | None = None


@dataclass(frozen=True)
class Cost:
    """A rough forecast: core seconds over all shards, and the peak bytes of one."""

    seconds: float
    memory: float = 0


class Computation(ABC, Generic[State]):
    """Work that advances in rounds. Making one is cheap, and it keeps nothing that changes.

    Each of `shards` states is started and advanced until it is done. They are merged in their own order, the
    merged state is advanced until it is done too (usually at once), and that is finished.

    A state is made of this package's dataclasses, lists, dicts, numbers, words, numpy arrays and numpy generators,
    so any state is a checkpoint. Rounds are counted in sweeps, never in seconds, and take a few seconds at most.
    """

    shards: int = 1

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def start(self, seed: SeedSequence, shard: int) -> State:
        """`seed` is the same for every shard of a point, and is not changed: see `stream`."""

    @abstractmethod
    def advance(self, state: State) -> State:
        """Run one round. It may change `state` in place."""

    @abstractmethod
    def done(self, state: State) -> bool: ...

    def merge(self, states: Sequence[State]) -> State:
        (state,) = states
        return state

    @abstractmethod
    def results(self, state: State) -> list[Result]:
        """Finish the merged state, and return a result for each point."""


class Measurement(Computation[State]):
    """One section on one model."""

    @abstractmethod
    def finish(self, state: State) -> Result: ...

    def share_ladder(self, tempering: Any) -> bool:
        """Take any tempered states from this `Tempering`, which serves a line of points, and keep to one shard.

        Return False, and change nothing, if this measurement could never use it.
        """
        return False

    def results(self, state: State) -> list[Result]:
        return [self.finish(state)]


class Line(NamedTuple):
    """One instance at several values of β or the fugacity, and the seed of the run that they share.

    The computation of a group is made from its lines, and gives a result for each of their models in turn.
    """

    models: Sequence[Any]
    seed: SeedSequence


class Immediate(Measurement[SeedSequence]):
    """A measurement that is one call, such as an exact one. It has no budget of sweeps."""

    def __init__(self, compute: Callable[[SeedSequence], Result], cost: Cost) -> None:
        self._compute, self._cost = compute, cost

    @property
    def cost(self) -> Cost:
        return self._cost

    def start(self, seed: SeedSequence, shard: int) -> SeedSequence:
        return seed

    def advance(self, state: SeedSequence) -> SeedSequence:
        return state

    def done(self, state: SeedSequence) -> bool:
        return True

    def finish(self, state: SeedSequence) -> Result:
        return replace(self._compute(state), final=True)


def stream(seed: SeedSequence, *key: int) -> SeedSequence:
    """An independent child of `seed` for each key. Unlike `spawn`, it leaves `seed` as it was."""
    return SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def settle(measurement: Measurement[State], state: State) -> State:
    """Advance a state until it is done."""
    while not measurement.done(state):
        state = measurement.advance(state)
    return state


def complete(measurement: Measurement[State], seed: SeedSequence) -> Result:
    """Run a whole measurement in this process: each shard in turn, and then their merged state."""
    shards = [settle(measurement, measurement.start(seed, shard)) for shard in range(measurement.shards)]
    return measurement.finish(settle(measurement, measurement.merge(shards)))


class Together(Measurement[Parts]):
    """Runs the `parts` and joins their results. The status is the worst of theirs.

    `known` gives further values that need no sampling, such as theorems' bounds. They are stored whatever the status.
    """

    def __init__(self, parts: Sequence[Measurement], known: Callable[[], dict[str, Any]]) -> None:
        self._parts, self._known = parts, known
        # For each shard of the whole: the part that it belongs to, and its number among that part's shards.
        self._owners = [(k, shard) for k, part in enumerate(parts) for shard in range(part.shards)]
        self.shards = len(self._owners)

    @property
    def cost(self) -> Cost:
        costs = [part.cost for part in self._parts]
        return Cost(sum(cost.seconds for cost in costs), max(cost.memory for cost in costs))

    def share_ladder(self, tempering: Any) -> bool:
        """Only a single part can share, since the whole must keep to one shard."""
        if len(self._parts) > 1 or not self._parts[0].share_ladder(tempering):
            return False
        self._owners = [(0, 0)]
        self.shards = 1
        return True

    def start(self, seed: SeedSequence, shard: int) -> Parts:
        k, own = self._owners[shard]
        return {k: self._parts[k].start(stream(seed, k), own)}

    def advance(self, state: Parts) -> Parts:
        k = next(k for k in state if not self._parts[k].done(state[k]))
        return state | {k: self._parts[k].advance(state[k])}

    def done(self, state: Parts) -> bool:
        return all(self._parts[k].done(own) for k, own in state.items())

    def merge(self, states: Sequence[Parts]) -> Parts:
        return {k: part.merge([state[k] for state in states if k in state]) for k, part in enumerate(self._parts)}

    def finish(self, state: Parts) -> Result:
        """Join the parts' results under the largest status, which is the worst.

        The whole is final, so that a larger budget would not change it, if each part is final or met its target.
        """
        results = [part.finish(state[k]) for k, part in enumerate(self._parts)]
        whole = Result(max(result.status for result in results), self._known())
        whole.final = all(result.final or result.status <= Status.CONVERGED for result in results)
        for result in results:
            whole.values |= result.values
            whole.matrices |= result.matrices
            whole.last |= result.last
        return whole
