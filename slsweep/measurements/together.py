"""Several measurements as one, each with its own shards and random streams."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.random import SeedSequence

from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.schema.variables import Status

Parts = dict[int, Any]
"""The states of some of the measurements, keyed by their positions. A shard holds one, and the merged state all."""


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
