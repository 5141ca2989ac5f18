"""The points of one instance as one computation, so that those which need tempering share a ladder.

A *line* is one Hamiltonian at several *levels*, which are values of β or the fugacity. Its points are measured from the
hottest to the coldest, each with its own chains. Once one of them needs tempering, it and all the colder ones take
their equilibrium states from one ladder. They then advance side by side, and share its samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.random import SeedSequence

from slsweep.errors import InputError
from slsweep.measurements import plan
from slsweep.measurements.protocol import Computation, Cost, Line, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.ladder.lines import of_one_hamiltonian
from slsweep.sampling.ladder.sampler import Ladder, Tempering
from slsweep.schema.section import Section

_BYTES_A_PAIR = 4
"""A point that waits for its turn may hold so much for each pair of sites, as the counts of `[covariance]` do."""

_MOST_WAITING_BYTES = 6e8
"""Points run alone if a line's waiting points could hold more than this, which keeps a worker under 2 GB."""


def can_share_ladder(model: SpinModel, settings: Section, levels: int) -> bool:
    """Say whether to measure one Hamiltonian at its `levels` temperatures together, with one parallel tempering run.

    That needs a measurement that may use tempering on `model`, the coldest of them, and memory for all to be under way.
    """
    if _BYTES_A_PAIR * levels * model.n**2 > _MOST_WAITING_BYTES:
        return False
    try:
        return plan(model, settings).share_ladder(Tempering([model], settings.max_sweeps))
    except InputError:  # run alone, each point that cannot be measured fails with this message
        return False


@dataclass
class LineState:
    """A ladder for each Hamiltonian, and by their positions the points that are `running` and those `finished`."""

    seed: SeedSequence
    ladders: list[Ladder]
    running: dict[int, Any] = field(default_factory=dict)
    finished: dict[int, Result] = field(default_factory=dict)


class SharedLadder(Computation[LineState]):
    """Any section on the points of one instance. A user's function may change the Hamiltonian along the way."""

    def __init__(self, lines: Sequence[Line], settings: Section) -> None:
        """Plan each model's measurement, and offer those of one Hamiltonian a common parallel tempering run.

        `_tempering_of` gives each model's run, and `_order` lists the models' positions from hottest to coldest.
        """
        (line,) = lines
        self._seed = line.seed
        self._models: list[SpinModel] = []
        self._temperings: list[Tempering] = []
        self._tempering_of: list[Tempering] = []
        self._order: list[int] = []
        for models in of_one_hamiltonian(line.models):
            positions = range(len(self._models), len(self._models) + len(models))
            self._models += models
            self._temperings.append(Tempering(models, settings.max_sweeps))
            self._tempering_of += [self._temperings[-1]] * len(models)
            self._order += sorted(positions, key=lambda position: self._models[position].level)
        self._points: list[Measurement] = [plan(model, settings) for model in self._models]
        for point, tempering in zip(self._points, self._tempering_of, strict=True):
            point.share_ladder(tempering)

    @property
    def cost(self) -> Cost:
        """The sum of the points' seconds, and the memory of the largest plus that of all which wait their turn."""
        costs = [point.cost for point in self._points]
        waiting = sum(_BYTES_A_PAIR * model.n**2 for model in self._models)
        return Cost(sum(cost.seconds for cost in costs), max(cost.memory for cost in costs) + waiting)

    def start(self, seed: SeedSequence, shard: int) -> LineState:
        """Begin with no point started. The instance's own seed is used, and the `seed` of the group is ignored."""
        return LineState(self._seed, [Ladder() for _ in self._temperings])

    def advance(self, state: LineState) -> LineState:
        """Run one round of the point whose turn it is, and finish that point if it is then done."""
        for tempering, ladder in zip(self._temperings, state.ladders, strict=True):
            tempering.ladder = ladder
        position = self._next_point(state)
        point = self._points[position]
        if position not in state.running:
            state.running[position] = point.start(stream(state.seed, position), shard=0)
        if not point.done(state.running[position]):
            state.running[position] = point.advance(state.running[position])
        if point.done(state.running[position]):
            state.finished[position] = point.finish(point.merge([state.running.pop(position)]))
        return state

    def _next_point(self, state: LineState) -> int:
        """Return the hottest unfinished point, passing over any that is so far along the ladder that it should wait.

        So a point that needs few states finishes before the next begins, and few are held in memory at once.
        """
        unfinished = [position for position in self._order if position not in state.finished]
        tempering = self._tempering_of[unfinished[0]]
        if not tempering.serves(self._models[unfinished[0]]):
            return unfinished[0]
        sharing = [position for position in unfinished if self._tempering_of[position] is tempering]
        return sharing[tempering.first_to_read([self._models[position] for position in sharing])]

    def done(self, state: LineState) -> bool:
        """Say whether every temperature has its result."""
        return len(state.finished) == len(self._points)

    def results(self, state: LineState) -> list[Result]:
        """Return each model's result, in the order in which the models were given."""
        return [state.finished[position] for position in range(len(self._points))]
