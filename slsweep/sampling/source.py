"""Where every measurement gets its equilibrium samples: a sampler, run from opposed starts until it has converged."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Glauber, Statistics
from slsweep.chains.packed import Bits, random_bits, width
from slsweep.errors import InputError
from slsweep.kernels.simd.lanes import flip_lanes
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.sampling.convergence import (
    CHAIN_ESS,
    SITE_AUTOCORRELATION_LIMIT,
    BlockMeans,
    SiteAutocorrelation,
    after_burn_in,
    blocks_from,
)
from slsweep.sampling.observables import Observables, UserObservables
from slsweep.sampling.samplers import SAMPLERS, Sampler, SamplerState, automatic_samplers
from slsweep.schema.section import Section

ROUND_SECONDS = 1.0
"""About how long one round of a measurement should take."""
_ROUND_LIMBS = 1 << 21  # the most 64-bit words of states that a round holds
# Each block of the record has at least this many moves, and four blocks double the length of a run.
_FIRST_BLOCK, _BLOCKS_TO_DOUBLE = 16, 4
# `auto` gives its first sampler at least the first of these numbers of sweeps, and at most the second. Tempering
# multiplies the cost of a sweep by its 10 to 100 rungs and needs a thousand sweeps or more, so it pays no sooner.
_FEWEST_SWEEPS_TO_SWITCH, _MOST_SWEEPS_TO_SWITCH = 1 << 14, 1 << 17


@dataclass
class Run:
    """One sampler's chains and their record. Times are counted in the sampler's moves.

    The record is a list of complete `blocks`, whose lengths grow geometrically, and the `pieces` of the next one.
    `kept` holds the means after the burn-in, while the chains pass every check. `chain_ess` is the number of effective
    samples in each chain, and `stride` is the number of moves between nearly independent states.
    """

    sampler: str
    state: SamplerState
    autocorrelation: SiteAutocorrelation
    moves: int = 0
    blocks: list[BlockMeans] = field(default_factory=list)
    pieces: list[BlockMeans] = field(default_factory=list)
    sites_decorrelate: bool = False
    kept: BlockMeans | None = None
    ever_converged: bool = False
    chain_ess: float = 0.0
    stride: int = 1

    @property
    def converged(self) -> bool:
        return self.kept is not None

    @property
    def lanes(self) -> int:
        return self.state.chains.live

    @property
    def recorded(self) -> int:
        """The moves that the complete blocks cover."""
        return self.blocks[-1].end if self.blocks else 0


class Source:
    """Starts and advances runs of `lanes` independent chains on one model, and draws states from them.

    A run is done when it has converged and holds `ess` effective samples, or has used its budget `max_sweeps`.
    The budget only cuts a run short: no choice depends on it.
    """

    def __init__(
        self,
        model: SpinModel,
        settings: Section,
        lanes: int = 128,
        ess: float = 0,
        observables: UserObservables | None = None,
    ) -> None:
        if settings.sampler == "cluster" and not model.spins_can_flip:
            raise InputError(f'[{settings.name}]: sampler = "cluster" needs an Ising model; use "auto" or "tempering"')
        self.model = model
        self.settings = settings
        self.lanes = lanes
        self.ess = ess
        self.statistics = Statistics(model)
        self.observables = Observables(self.statistics, observables or {})
        self._samplers: dict[str, Sampler] = {}

    @cached_property
    def _order_of_samplers(self) -> tuple[str, ...]:
        return automatic_samplers(self.model) if self.settings.sampler == "auto" else (self.settings.sampler,)

    def _sampler(self, name: str) -> Sampler:
        if name not in self._samplers:
            self._samplers[name] = SAMPLERS[name](self.statistics)
        return self._samplers[name]

    @property
    def typical_seconds(self) -> float:
        """A rough forecast of a run whose chains decorrelate in some tens of sweeps."""
        return 0.02 + 30 * max(CHAIN_ESS, self.ess / self.lanes) * Glauber(self.model).sweep_seconds(self.lanes)

    @property
    def typical_memory(self) -> float:
        edges = 0 if isinstance(self.model.network, CompleteNetwork) else int(self.model.network.degrees.sum())
        return 64 * _ROUND_LIMBS + 64 * edges + self.model.n * self.lanes

    def sampler_of(self, runs: Iterable[Run]) -> str:
        """Return the latest sampler, in the order in which they are tried, that any of the runs needed."""
        return max((run.sampler for run in runs), key=self._order_of_samplers.index)

    def _begin(self, name: str, rng: np.random.Generator) -> Run:
        state = self._sampler(name).start(self.lanes, rng)
        return Run(name, state, SiteAutocorrelation.since(state.bits))

    def start(self, seed: SeedSequence) -> Run:
        return self._begin(self._order_of_samplers[0], np.random.default_rng(seed))

    def sweeps(self, run: Run, moves: int) -> int:
        return moves * self._sampler(run.sampler).sweeps_per_move

    def move_seconds(self, run: Run) -> float:
        """A rough forecast."""
        sampler = self._sampler(run.sampler)
        return sampler.sweep_equivalents(run.state) * sampler.glauber.sweep_seconds(run.lanes)

    def affords(self, run: Run, moves: int) -> bool:
        """Whether so many more moves stay within `max_sweeps`."""
        return self.sweeps(run, run.moves + moves) <= self.settings.max_sweeps

    def reached(self, run: Run) -> bool:
        """Whether the run has converged and holds `ess` effective samples."""
        return run.converged and run.chain_ess * self.lanes >= self.ess

    def done(self, run: Run) -> bool:
        return self.reached(run) or not self.affords(run, run.recorded + math.prod(self._next_block(run)) - run.moves)

    def round_draws(self, run: Run, stride: int) -> int:
        """The most draws, `stride` moves apart, that one round should take."""
        seconds = 2e-5 + stride * self.move_seconds(run)
        return max(1, min(int(ROUND_SECONDS / seconds), _ROUND_LIMBS // max(run.state.bits.size, 64 * self.lanes // 8)))

    def draw(self, run: Run, count: int, stride: int | None = None) -> Bits:
        """The next `count` states (time, site, limb), by default nearly independent. Lanes are fully independent."""
        stride = stride or run.stride
        states = self._sampler(run.sampler).record(run.state, count, stride)
        run.moves += count * stride
        if self.model.flip_symmetric:
            flip_lanes(states, width(states), random_bits(run.state.rng, (count, states.shape[2])))
        return states

    def _next_block(self, run: Run) -> tuple[int, int]:
        """Return the number of samples in the next block, and the moves between them."""
        moves = max(_FIRST_BLOCK, int((2 ** (1 / _BLOCKS_TO_DOUBLE) - 1) * run.recorded))
        seconds = moves * self.move_seconds(run)
        samples = max(2 * _FIRST_BLOCK, self.ess / self.lanes / 2, seconds / ROUND_SECONDS)
        stride = max(1, int(moves / samples))
        return moves // stride, stride

    def advance(self, run: Run) -> None:
        """Record one round, and check for convergence if that completes a block."""
        samples, stride = self._next_block(run)
        left = samples - sum(piece.count for piece in run.pieces)
        start = run.moves
        states = self.draw(run, min(left, self.round_draws(run, stride)), stride)
        never_heated = self._sampler(run.sampler).share_never_heated(run.state)
        run.pieces.append(BlockMeans.of(start, run.moves, self.observables(states), never_heated))
        run.autocorrelation.add(self.statistics, states)
        if len(states) == left:
            run.blocks.append(BlockMeans.joined(run.pieces))
            run.pieces = []
            self._check(run)

    def recent(self, run: Run) -> BlockMeans:
        """The part after burn-in or, if there is none, about the last half."""
        return run.kept or BlockMeans.joined(blocks_from(run.blocks, run.recorded / 2) or run.blocks[-1:])

    def _check(self, run: Run) -> None:
        if len(run.blocks) % _BLOCKS_TO_DOUBLE == 0:
            run.sites_decorrelate = run.autocorrelation.largest < SITE_AUTOCORRELATION_LIMIT
            run.autocorrelation = SiteAutocorrelation.since(run.state.bits)
        run.kept = after_burn_in(run.blocks, self.observables.monitored) if run.sites_decorrelate else None
        run.ever_converged |= run.converged
        recent = self.recent(run)
        run.chain_ess = float(recent.chain_ess()[self.observables.monitored].min())
        run.stride = max(1, round((recent.end - recent.start) / run.chain_ess))
        if run.sampler != self._order_of_samplers[-1] and self._should_switch(run):
            successor = self._order_of_samplers[self._order_of_samplers.index(run.sampler) + 1]
            vars(run).update(vars(self._begin(successor, run.state.rng)))

    def _should_switch(self, run: Run) -> bool:
        """Say whether `auto` should give up on this sampler and start the next one.

        That is so if the effective samples grow too slowly to suffice in time. It is also so if there are plenty of
        them and a check still fails, since the chains are then stuck in something that the observables do not show.
        """
        sweeps = self.sweeps(run, run.moves)
        if run.ever_converged or sweeps < _FEWEST_SWEEPS_TO_SWITCH:
            return False
        too_slow = run.chain_ess <= CHAIN_ESS * sweeps / _MOST_SWEEPS_TO_SWITCH
        stuck = run.chain_ess >= 3 * CHAIN_ESS
        return too_slow or stuck or sweeps > _MOST_SWEEPS_TO_SWITCH
