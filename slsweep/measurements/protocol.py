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
    def cost(self) -> Cost:
        """A rough forecast of the seconds and bytes, for scheduling. No result may depend on it."""

    @abstractmethod
    def start(self, seed: SeedSequence, shard: int) -> State:
        """Return the first state of the independent part of the work that has the number `shard`.

        Every shard gets the same `seed`, and must not change it. `stream` derives independent seeds from it.
        """

    @abstractmethod
    def advance(self, state: State) -> State:
        """Do a few seconds of work at most, and return the new state. It may change `state` in place."""

    @abstractmethod
    def done(self, state: State) -> bool:
        """Say whether the state needs no more calls of `advance`, because it met its target or used up its budget."""

    def merge(self, states: Sequence[State]) -> State:
        """Combine the finished states of all the shards into one. This default serves a computation with one shard."""
        (state,) = states
        return state

    @abstractmethod
    def results(self, state: State) -> list[Result]:
        """Finish the merged state, and return a result for each point."""


class Measurement(Computation[State]):
    """One section on one model."""

    @abstractmethod
    def finish(self, state: State) -> Result:
        """Turn the merged state, once it is done, into the values to store and their status."""

    def share_ladder(self, tempering: Any) -> bool:
        """Offer a parallel tempering run that serves this model and the same Hamiltonian at other temperatures.

        A measurement that may need tempered states takes them from there, keeps to one shard, and returns True. Any
        other returns False and changes nothing, as this default does.
        """
        return False

    def results(self, state: State) -> list[Result]:
        """Return a list of this model's one result, as the runner expects of any computation."""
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
        """Take the function that computes the result from a seed, and the forecast of its cost."""
        self._compute = compute
        self._cost = cost

    @property
    def cost(self) -> Cost:
        """The forecast that was given for the one call."""
        return self._cost

    def start(self, seed: SeedSequence, shard: int) -> SeedSequence:
        """Return the seed as the whole state, since nothing is computed until `finish`."""
        return seed

    def advance(self, state: SeedSequence) -> SeedSequence:
        """Return the state unchanged, since all the work is in `finish`."""
        return state

    def done(self, state: SeedSequence) -> bool:
        """Return True, since there are no rounds to run before `finish`."""
        return True

    def finish(self, state: SeedSequence) -> Result:
        """Make the one call, with the seed. Its result is final, since no larger `max_sweeps` could change it."""
        return replace(self._compute(state), final=True)


def with_exact_limits(**values: Any) -> dict[str, Any]:
    """Return the exact `values`, and each again as its own limits, under the names NAME_lower and NAME_upper."""
    return {name + ending: value for name, value in values.items() for ending in ("", "_lower", "_upper")}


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
        """Number the shards of all the parts one after another, as the shards of the whole."""
        self._parts = parts
        self._known = known
        # For each shard of the whole: the part that it belongs to, and its number among that part's shards.
        self._owners = [(k, shard) for k, part in enumerate(parts) for shard in range(part.shards)]
        self.shards = len(self._owners)

    @property
    def cost(self) -> Cost:
        """The sum of the parts' seconds, and the largest of their memories, since a process runs one part at a time."""
        costs = [part.cost for part in self._parts]
        return Cost(sum(cost.seconds for cost in costs), max(cost.memory for cost in costs))

    def share_ladder(self, tempering: Any) -> bool:
        """Pass on the offer of a shared tempering run, and say whether it was taken.

        Sharing needs the whole measurement in one shard, so it is refused if there are several parts.
        """
        if len(self._parts) > 1 or not self._parts[0].share_ladder(tempering):
            return False
        self._owners = [(0, 0)]
        self.shards = 1
        return True

    def start(self, seed: SeedSequence, shard: int) -> Parts:
        """Start the one part that this shard belongs to, on a random stream of that part's own."""
        part, shard_of_part = self._owners[shard]
        return {part: self._parts[part].start(stream(seed, part), shard_of_part)}

    def advance(self, state: Parts) -> Parts:
        """Run one round of the first part in the state that is not done."""
        part = next(part for part, own_state in state.items() if not self._parts[part].done(own_state))
        return state | {part: self._parts[part].advance(state[part])}

    def done(self, state: Parts) -> bool:
        """Say whether every part that the state holds is done."""
        return all(self._parts[part].done(own_state) for part, own_state in state.items())

    def merge(self, states: Sequence[Parts]) -> Parts:
        """Let each part merge its own shards, and return the merged states by the parts' positions."""
        merged = {}
        for position, part in enumerate(self._parts):
            merged[position] = part.merge([state[position] for state in states if position in state])
        return merged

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
