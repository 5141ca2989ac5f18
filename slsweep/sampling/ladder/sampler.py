"""Parallel tempering (Hukushima and Nemoto) as a source of equilibrium states, for one point or for a line of them.

A *line* is one Hamiltonian at several *levels*, which are values of β or the fugacity. The ladder first runs with four
replicas until it has converged, so that few chains pay for the burn-in. It is then copied, at times far enough apart
for the copies to be nearly independent, until there is a replica for every lane that is to be drawn. From then on each
copy has random numbers of its own.

A *round* is a few sweeps and one turn of swaps. A *move* is the fixed number of rounds after which the states at all
the levels are recorded. A *stride* is the time between nearly independent states.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits, random_bits
from slsweep.kernels.ladder.rules import REPLICAS, SWEEPS_PER_SWAP
from slsweep.models import SpinModel
from slsweep.sampling.ladder.engines import CpuEngine
from slsweep.sampling.ladder.lines import advance_runs, begin_run, coldest, inverse_temperatures
from slsweep.sampling.ladder.run import LadderRun
from slsweep.sampling.samplers import BaseSampler

_STRIDES_BETWEEN_COPIES = 2
"""A stride is about twice the autocorrelation time, so successive copies begin with a correlation near exp(-4)."""

_MOVES_IN_A_STRIDE = 8
"""The slowest level's stride is about so many moves, which lets the faster levels be sampled more often."""

_SWEEPS_IN_SHORT_ROUND = 2
"""If a move would be shorter than a round, the copies swap after so many sweeps. For SK with 64 sites between T = 0.5
and 1.6, a state then tells nearly as much about the covariance as one after four sweeps, at two thirds of the cost."""

_HISTORY_WORDS = 1 << 22
"""The recorded states that a line keeps for its other levels take at most so many 64-bit words."""


@dataclass
class Ladder:
    """The ladder of a line, which has no `run` until some point needs it. It then serves that level and the colder.

    `history` holds the states (wanted rung, site, limb) after each of the latest moves, of which there have been
    `moves` in all. Each level reads them at its own pace, so one run of the ladder gives samples to them all.
    `moves_read` gives the last move that each level has read. One draw spans at most `longest_draw` moves, which is
    half the history.
    """

    run: LadderRun | None = None
    sweeps_a_round: int = SWEEPS_PER_SWAP
    rounds_a_move: int = 1
    longest_draw: int = 1
    moves: int = 0
    history: list[Bits] = field(default_factory=list)
    moves_read: dict[float, int] = field(default_factory=dict)

    @property
    def sweeps_a_move(self) -> int:
        """The sweeps of each replica between two successive recorded states."""
        return self.sweeps_a_round * self.rounds_a_move


@dataclass
class LadderPlace:
    """One point's place on a ladder. `rung` is the number of its `level` among the wanted rungs."""

    ladder: Ladder
    run: LadderRun
    level: float
    rung: int
    lanes: int
    rng: np.random.Generator

    @property
    def stride(self) -> int:
        """The moves between nearly independent states at this rung."""
        return max(1, round(SWEEPS_PER_SWAP * _strides(self.run)[self.rung] / self.ladder.sweeps_a_move))


def _strides(run: LadderRun) -> Reals:
    """Return the rounds that one replica took for an effective sample, at each wanted rung of a finished run."""
    return run.window.rounds / run.replica_ess


class Tempering(BaseSampler[LadderPlace]):
    """Starts and runs the ladder of the `models`, which are the levels of one line.

    If they are to share it, `ladder` must be set to the one in the state of their computation. Otherwise each call of
    `start` begins a new ladder.
    """

    name: ClassVar[str] = "tempering"

    def __init__(self, models: Sequence[SpinModel], max_sweeps: int) -> None:
        self.ladder: Ladder | None = None
        self._models = models
        self._max_sweeps = max_sweeps
        self._engine = CpuEngine([coldest(models)])

    def served_with(self, model: SpinModel) -> list[SpinModel]:
        """Return the models that a ladder begun for this one would serve: itself and the colder ones."""
        return [other for other in self._models if other.level >= model.level]

    def serves(self, model: SpinModel) -> bool:
        """Say whether the line's ladder has been begun, and has a rung for this model."""
        return self.ladder is not None and model.level in self.ladder.moves_read

    def first_to_read(self, models: Sequence[SpinModel]) -> int:
        """Return the position of the first model whose next draw would push no other's unread states out of memory."""
        assert self.ladder is not None
        read = [self.ladder.moves_read[model.level] for model in models]
        return next(k for k, moves in enumerate(read) if moves - min(read) <= self.ladder.longest_draw)

    def start(self, model: SpinModel, lanes: int, rng: np.random.Generator) -> LadderPlace:
        """Return the place of one of the line's models, beginning the ladder if need be."""
        ladder = self.ladder or Ladder()
        if ladder.run is None:
            served = self.served_with(model)
            ladder.run = begin_run(self._engine, 0, inverse_temperatures(served), rng)
            ladder.moves_read = {other.level: 0 for other in served}
        wanted = ladder.run.rungs[ladder.run.wanted]
        rung = int(np.abs(wanted - inverse_temperatures([model])).argmin())
        return LadderPlace(ladder, ladder.run, model.level, rung, lanes, rng)

    def failed(self, place: LadderPlace) -> bool:
        """Say whether the ladder spent its budget before this rung converged."""
        return place.run.finished and not place.run.converged[place.rung]

    def ready(self, place: LadderPlace) -> bool:
        """Say whether this rung has converged, and the ladder has a replica for every lane."""
        return place.run.finished and not self.failed(place) and REPLICAS * len(place.run.words) >= place.lanes

    def earlier_burn_in(self, place: LadderPlace) -> int:
        """Return the sweeps that the ladder ran before the window in which it converged."""
        return SWEEPS_PER_SWAP * place.run.window.start

    def earlier_sweeps(self, place: LadderPlace) -> int:
        """Return the sweeps of the ladder's windows, summed over its rungs and replicas."""
        return place.run.chain_sweeps

    def prepare(self, place: LadderPlace) -> None:
        """Work for about a second towards being `ready`: on the burn-in, or else on copying the ladder."""
        run = place.run
        if not run.finished:
            advance_runs(self._engine, [run], ess=0, max_sweeps=self._max_sweeps)
            return
        slowest = _strides(run)[run.converged].max()
        rounds_a_move = round(slowest / _MOVES_IN_A_STRIDE)
        place.ladder.sweeps_a_round = SWEEPS_PER_SWAP if rounds_a_move else _SWEEPS_IN_SHORT_ROUND
        place.ladder.rounds_a_move = max(1, rounds_a_move)
        words_a_move = run.wanted.size * self._models[0].n * place.lanes // 64
        place.ladder.longest_draw = max(1, _HISTORY_WORDS // (2 * words_a_move))
        rounds = 2 * math.ceil(_STRIDES_BETWEEN_COPIES * slowest / 2)  # even, since even and odd rungs swap in turn
        missing = place.lanes // REPLICAS - len(run.words)
        count = min(missing, max(1, self._engine.rounds_a_call(0, run) // rounds))
        words = list(run.words)
        generators = random_bits(place.rng, (count, *self._engine.generator_shape))
        for generator in generators:
            words.append(words[-1].copy())
            self._engine.run_unmeasured(0, run, words[-1], generator, rounds)
        run.words = np.array(words)
        run.generators = np.concatenate([run.generators, generators])

    def sweeps_in_move(self, place: LadderPlace) -> int:
        """Return the sweeps of each replica between two successive states that the ladder hands out."""
        return place.ladder.sweeps_a_move

    def sweep_equivalents(self, place: LadderPlace) -> float:
        """Return the cost of one move, in sweeps of one batch."""
        return self.sweeps_in_move(place) * place.run.rungs.size

    def most_moves(self, place: LadderPlace) -> int:
        """Return the most moves that one draw should span, at a place that is ready."""
        return place.ladder.longest_draw

    def record(self, place: LadderPlace, count: int, stride: int) -> Bits:
        """Return the next `count` states (time, site, limb) at a place that is ready, `stride` moves apart."""
        ladder = place.ladder
        start = max(ladder.moves_read[place.level], ladder.moves - len(ladder.history))
        last = start + count * stride
        states = []
        for time in range(start + stride, last + 1, stride):
            while ladder.moves < time:
                self._move(place, min(last - ladder.moves, self.most_moves(place)))
            states.append(ladder.history[time - ladder.moves - 1][place.rung])
        ladder.moves_read[place.level] = last
        if place.run.wanted.size == 1:
            ladder.history.clear()
        return np.array(states, order="C")

    def _move(self, place: LadderPlace, moves: int) -> None:
        """Run every copy of the ladder on, and add its states after each move to the history."""
        ladder = place.ladder
        first_round = ladder.moves * ladder.rounds_a_move
        states = self._engine.record(0, place.run, first_round, moves, ladder.rounds_a_move, ladder.sweeps_a_round)
        ladder.history.extend(states)
        del ladder.history[: -2 * ladder.longest_draw]
        ladder.moves += moves
