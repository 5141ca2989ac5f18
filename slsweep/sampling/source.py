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
from slsweep.models import CompleteNetwork, Ising, SpinModel
from slsweep.sampling.convergence import CHAIN_ESS, Block, after, settled_part
from slsweep.sampling.quantities import Observables, Quantities
from slsweep.sampling.samplers import SAMPLERS, Sampler, Walk, automatic_samplers
from slsweep.sampling.site_memory import Memory
from slsweep.schema.section import Section

ROUND_SECONDS = 1.0
_ROUND_LIMBS = 1 << 21
_FIRST_BLOCK, _GROWTH = 16, 2**0.25 - 1
_MEMORY_BLOCKS, _MEMORY_LIMIT = 4, 0.3
_FIRST_PATIENCE, _LAST_PATIENCE = 1 << 14, 1 << 17


@dataclass
class Run:
    """One sampler's chains and their record. Times are in the sampler's moves.

    `blocks` are complete, and grow geometrically; `pieces` are of the next one. `settled` is the part after burn-in,
    while the chains pass every check. `stride` is the number of moves between nearly independent states.
    """

    sampler: str
    walk: Walk
    memory: Memory
    moves: int = 0
    blocks: list[Block] = field(default_factory=list)
    pieces: list[Block] = field(default_factory=list)
    forgets: bool = False
    settled: Block | None = None
    ever_settled: bool = False
    chain_ess: float = 0.0
    stride: int = 1

    @property
    def converged(self) -> bool:
        return self.settled is not None

    @property
    def lanes(self) -> int:
        return self.walk.chains.live

    @property
    def recorded(self) -> int:
        return self.blocks[-1].end if self.blocks else 0


class Source:
    """A run is done when it has converged and holds `ess` effective samples, or has used its budget.

    The budget only cuts a run short: no choice depends on it.
    """

    def __init__(
        self,
        model: SpinModel,
        settings: Section,
        lanes: int = 128,
        ess: float = 0,
        observables: Observables | None = None,
    ) -> None:
        if settings.sampler == "cluster" and not isinstance(model, Ising):
            raise InputError(f'[{settings.name}]: sampler = "cluster" needs an Ising model; use "auto" or "tempering"')
        self.model, self.settings, self.lanes, self.ess = model, settings, lanes, ess
        self.statistics = Statistics(model)
        self.quantities = Quantities(self.statistics, observables or {})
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
        """The last resort that any of the runs came to."""
        return max((run.sampler for run in runs), key=self._order_of_samplers.index)

    def _begin(self, name: str, rng: np.random.Generator) -> Run:
        walk = self._sampler(name).start(self.lanes, rng)
        return Run(name, walk, Memory.of(walk.bits))

    def start(self, seed: SeedSequence) -> Run:
        return self._begin(self._order_of_samplers[0], np.random.default_rng(seed))

    def sweeps(self, run: Run, moves: int) -> int:
        return moves * self._sampler(run.sampler).sweeps_per_move

    def move_seconds(self, run: Run) -> float:
        return self._sampler(run.sampler).move_seconds(run.walk)

    def affords(self, run: Run, moves: int) -> bool:
        """Whether so many more moves stay within `max_sweeps`."""
        return self.sweeps(run, run.moves + moves) <= self.settings.max_sweeps

    def reached(self, run: Run) -> bool:
        return run.converged and run.chain_ess * self.lanes >= self.ess

    def done(self, run: Run) -> bool:
        return self.reached(run) or not self.affords(run, run.recorded + math.prod(self._next_block(run)) - run.moves)

    def round_draws(self, run: Run, stride: int) -> int:
        """The most draws, `stride` moves apart, that one round should take."""
        seconds = 2e-5 + stride * self.move_seconds(run)
        return max(1, min(int(ROUND_SECONDS / seconds), _ROUND_LIMBS // max(run.walk.bits.size, 64 * self.lanes // 8)))

    def draw(self, run: Run, count: int, stride: int | None = None) -> Bits:
        """The next `count` states (time, site, limb), by default nearly independent. Lanes are fully independent."""
        stride = stride or run.stride
        states = self._sampler(run.sampler).record(run.walk, count, stride)
        run.moves += count * stride
        if self.quantities.symmetric:
            flip_lanes(states, width(states), random_bits(run.walk.rng, (count, states.shape[2])))
        return states

    def _next_block(self, run: Run) -> tuple[int, int]:
        """Its number of looks, and the moves between them."""
        moves = max(_FIRST_BLOCK, int(_GROWTH * run.recorded))
        seconds = moves * self.move_seconds(run)
        looks = max(2 * _FIRST_BLOCK, self.ess / self.lanes / 2, seconds / ROUND_SECONDS)
        stride = max(1, int(moves / looks))
        return moves // stride, stride

    def advance(self, run: Run) -> None:
        looks, stride = self._next_block(run)
        left, start = looks - sum(piece.count for piece in run.pieces), run.moves
        states = self.draw(run, min(left, self.round_draws(run, stride)), stride)
        unrenewed = self._sampler(run.sampler).unrenewed(run.walk)
        run.pieces.append(Block.of(start, run.moves, self.quantities(states), unrenewed))
        run.memory.add(self.statistics, states)
        if len(states) == left:
            run.blocks.append(Block.joined(run.pieces))
            run.pieces = []
            self._judge(run)

    def recent(self, run: Run) -> Block:
        """The part after burn-in or, if there is none, about the last half."""
        return run.settled or Block.joined(after(run.blocks, run.recorded / 2) or run.blocks[-1:])

    def _judge(self, run: Run) -> None:
        if len(run.blocks) % _MEMORY_BLOCKS == 0:
            run.forgets, run.memory = run.memory.strongest < _MEMORY_LIMIT, Memory.of(run.walk.bits)
        run.settled = settled_part(run.blocks, self.quantities.watched) if run.forgets else None
        run.ever_settled |= run.converged
        recent = self.recent(run)
        run.chain_ess = float(recent.chain_ess()[self.quantities.watched].min())
        run.stride = max(1, round((recent.end - recent.start) / run.chain_ess))
        if run.sampler != self._order_of_samplers[-1] and self._hopeless(run):
            successor = self._order_of_samplers[self._order_of_samplers.index(run.sampler) + 1]
            vars(run).update(vars(self._begin(successor, run.walk.rng)))

    def _hopeless(self, run: Run) -> bool:
        """Too slow to converge by the last patience; or quick in what is watched, yet stuck in something else."""
        sweeps = self.sweeps(run, run.moves)
        if run.ever_settled or sweeps < _FIRST_PATIENCE:
            return False
        return not CHAIN_ESS * sweeps / _LAST_PATIENCE < run.chain_ess < 3 * CHAIN_ESS or sweeps > _LAST_PATIENCE
