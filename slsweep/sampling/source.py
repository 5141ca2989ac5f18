"""Where every measurement gets its equilibrium samples: a sampler, run from opposed starts until it has converged.

Many chains at the model's own temperature are tried first, and `convergence.py` judges them. Where they are too slow,
a tempering ladder takes over, which has tests of its own. The points of one instance may share that ladder.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.aliases import Reals
from slsweep.chains import Glauber, Statistics
from slsweep.chains.packed import Bits, random_bits, width
from slsweep.errors import InputError
from slsweep.kernels.simd.lanes import flip_lanes
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.sampling import clusters
from slsweep.sampling.convergence import (
    CHAIN_ESS,
    SITE_AUTOCORRELATION_LIMIT,
    BlockMeans,
    SiteAutocorrelation,
    after_burn_in,
    blocks_from,
)
from slsweep.sampling.excitations import excitation_size
from slsweep.sampling.ladder.sampler import LadderPlace, Tempering
from slsweep.sampling.observables import Observables
from slsweep.sampling.samplers import SAMPLERS, BaseSampler, Sampler, SamplerState, samplers_to_try
from slsweep.sampling.starts import prove_mixing
from slsweep.sampling.tabulation import TableColumns, TalliedStage, add_stage
from slsweep.schema.observables import Requests
from slsweep.schema.section import Section

ROUND_SECONDS = 1.0
"""About how long one round of a measurement should take."""
ROUND_WORK = 1 << 28
"""The work of one round. Work counts the sites and couplings that a batch reads, which took 4 ns each when it was set.

Sample sizes depend on work and never on a forecast of seconds, so that a faster kernel changes no result.
"""
_DRAW_WORK = 5000  # what recording one state costs in Python
_ROUND_LIMBS = 1 << 21  # the most 64-bit words of states that a round holds
# Each block of the record has at least this many moves, and four blocks double the length of a run.
_FIRST_BLOCK = 16
_BLOCKS_TO_DOUBLE = 4
# `auto` gives its first sampler at least the first of these numbers of sweeps, and at most the second. Tempering
# multiplies the cost of a sweep by its 10 to 100 rungs and needs a thousand sweeps or more, so it pays no sooner.
# Both are divided by the number of points that would share the ladder.
_FEWEST_SWEEPS_TO_SWITCH = 1 << 14
_MOST_SWEEPS_TO_SWITCH = 1 << 17
# A dense glass of up to so many sites needs only the 16 rungs of one word. If its line uses half of them, the ladder is
# cheaper than a start and a burn-in at each level: for SK with 64 sites and 12 temperatures it takes 0.6 of the time.
_SMALL_GLASS_SITES = 128
_LEVELS_THAT_FILL_A_LADDER = 8
# Some of the starts hold excitations, and the checks saw the last of about 50 such chains lose its own within half the
# burn-in. The longest of 50 exponential lifetimes is four times their mean.
_LIFETIMES_IN_BURN_IN = 8


@dataclass
class Run:
    """One sampler's chains and their record. Times are counted in the sampler's moves.

    The record is a list of complete `blocks`, whose lengths grow geometrically, and the `pieces` of the next one.
    `kept` holds the means after the burn-in, while the chains pass every check. `chain_ess` is the number of effective
    samples in each chain, and `stride` is the number of moves between nearly independent states. `undecided` is
    the share of sites that the start was not proved to be without influence on: 0 if the chains provably mixed.
    `first_burn_in` is the burn-in with which the checks first passed; later ones are longer only because the run is.
    `stages` holds each block's samples for reweighting, if the observables' means are wanted.
    """

    sampler: str
    state: SamplerState | LadderPlace
    undecided: float = 1.0
    autocorrelation: SiteAutocorrelation | None = None
    moves: int = 0
    blocks: list[BlockMeans] = field(default_factory=list)
    pieces: list[BlockMeans] = field(default_factory=list)
    sites_decorrelate: bool = False
    kept: BlockMeans | None = None
    first_burn_in: int | None = None
    least_moves: int = 0
    chain_ess: float = 0.0
    stride: int = 1
    stages: list[TalliedStage] = field(default_factory=list)

    @property
    def converged(self) -> bool:
        """Whether the chains passed every check of convergence at the end of the latest block."""
        return self.kept is not None

    @property
    def guarantee(self) -> str:
        """Whether the chains are `proved` to have mixed, or only `checked` by the diagnostics."""
        return "checked" if self.undecided else "proved"

    @property
    def lanes(self) -> int:
        """The number of independent chains."""
        return self.state.lanes

    @property
    def recorded(self) -> int:
        """The moves that the complete blocks cover."""
        return self.blocks[-1].end if self.blocks else 0


class Source:
    """Starts and advances runs of `lanes` independent chains on one model, and draws states from them.

    A run is done when it has converged and holds `ess` effective samples, or has used its budget `max_sweeps`.
    The budget only cuts a run short: no choice depends on it. A caller that wants the observables' means gives its
    `requests`, even if they are empty.
    """

    def __init__(
        self,
        model: SpinModel,
        settings: Section,
        lanes: int = 128,
        ess: float = 0,
        requests: Requests | None = None,
    ) -> None:
        if settings.sampler == "cluster" and not clusters.serves(model):
            raise InputError(
                f'[{settings.name}]: sampler = "cluster" needs an Ising model, or a hardcore model on a '
                'periodic lattice; use "auto" or "tempering"'
            )
        self.model = model
        self.settings = settings
        self.lanes = lanes
        self.ess = ess
        self.statistics = Statistics(model)
        self.observables = Observables(self.statistics, requests)
        self._columns = None if requests is None else TableColumns.recorded_by(self.observables)
        self._tempering = Tempering([model], settings.max_sweeps)
        self._least_chain_ess = 0 if requests is None else CHAIN_ESS

    @cached_property
    def _order_of_samplers(self) -> tuple[str, ...]:
        """The names of the samplers to try, each taking over if the one before is too slow."""
        return samplers_to_try(self.model, self.settings.sampler)

    def share_ladder(self, tempering: Tempering) -> bool:
        """Use the ladder of a line in place of one of its own, and say whether this source may ever need it."""
        self._tempering = tempering
        return self._may_temper

    @property
    def pays_for_ladder(self) -> bool:
        """Whether a forecast should charge this point for the ladder, as the coldest of those that share it."""
        return len(self._tempering.served_with(self.model)) == 1

    @property
    def _may_temper(self) -> bool:
        """Whether parallel tempering is among the samplers that may be tried."""
        return Tempering.name in self._order_of_samplers

    @cached_property
    def _first_sampler(self) -> Sampler:
        """The sampler at the model's own temperature, which is tried before tempering."""
        return SAMPLERS[self._order_of_samplers[0]](self.statistics)

    def _sampler(self, run: Run) -> BaseSampler[Any]:
        """Return the sampler that moves this run's chains."""
        return self._tempering if run.sampler == Tempering.name else self._first_sampler

    @property
    def typical_seconds(self) -> float:
        """A rough forecast of a run whose chains decorrelate in some tens of sweeps."""
        return 0.02 + 30 * max(CHAIN_ESS, self.ess / self.lanes) * Glauber(self.model).sweep_seconds(self.lanes)

    @property
    def typical_memory(self) -> float:
        """A rough forecast of the bytes: one round's states and observables, the graph's tables, and the chains."""
        edges = 0 if isinstance(self.model.network, CompleteNetwork) else int(self.model.network.degrees.sum())
        return 64 * _ROUND_LIMBS + 64 * edges + self.model.n * self.lanes

    def sampler_of(self, runs: Iterable[Run]) -> str:
        """Return the latest sampler, in the order in which they are tried, that any of the runs needed."""
        return max((run.sampler for run in runs), key=self._order_of_samplers.index)

    @staticmethod
    def guarantee_of(runs: Iterable[Run]) -> str:
        """Return `proved` if all the runs provably mixed, and otherwise `checked`."""
        return max(runs, key=lambda run: run.undecided).guarantee

    def start(self, seed: SeedSequence) -> Run:
        """Start a run. It goes straight to the ladder if a hotter point of its line has needed that."""
        rng = np.random.default_rng(seed)
        name = self._order_of_samplers[0]
        if name == Tempering.name or self._tempering.serves(self.model):
            return Run(Tempering.name, self._tempering.start(self.model, self.lanes, rng))
        proof = prove_mixing(self.model, self.lanes, rng)
        if proof.undecided and self._ladder_is_cheaper():
            return Run(Tempering.name, self._tempering.start(self.model, self.lanes, rng))
        state = self._first_sampler.start(self.lanes, rng, proof.bits)
        return Run(name, state, proof.undecided, SiteAutocorrelation.since(state.bits))

    def _ladder_is_cheaper(self) -> bool:
        """Say whether the rest of this model's line costs less on one ladder, however fast its own chains may mix."""
        model = self.model
        small_glass = model.n <= _SMALL_GLASS_SITES and model.network.is_dense and model.order.kind == "overlap"
        return (
            self._may_temper and small_glass and len(self._tempering.served_with(model)) >= _LEVELS_THAT_FILL_A_LADDER
        )

    def sweeps(self, run: Run, moves: int) -> int:
        """Convert a number of the run's sampler's moves to sweeps, in which `max_sweeps` is counted."""
        return moves * self._sampler(run).sweeps_in_move(run.state)

    def burn_in(self, run: Run) -> int:
        """Return the sweeps that came before the `recent` part of a run."""
        return self._sampler(run).earlier_burn_in(run.state) + self.sweeps(run, self.recent(run).start)

    def site_updates(self, run: Run) -> float:
        """Return the updates of all the chains so far, with a cluster move counted as the sweeps that it costs."""
        sampler = self._sampler(run)
        sweeps = run.lanes * run.moves * sampler.sweep_equivalents(run.state)
        return self.model.n * (sweeps + sampler.earlier_sweeps(run.state))

    @cached_property
    def sweep_work(self) -> int:
        """The work of one sweep of one batch. Dense rows are read in vectors, and equal couplings not at all."""
        network = self.model.network
        if isinstance(network, CompleteNetwork) and self.model.spins_can_flip:
            return 5 * network.n
        return network.n + 2 * network.n_edges // (5 if network.is_dense else 1)

    def move_work(self, run: Run) -> float:
        """Return the work of one move of all the run's chains, in the units of `ROUND_WORK`."""
        return self._sampler(run).sweep_equivalents(run.state) * self.sweep_work

    @property
    def typical_work(self) -> float:
        """The work of a run whose chains decorrelate in some tens of sweeps."""
        return 30 * max(CHAIN_ESS, self.ess / self.lanes) * self.sweep_work

    def affords(self, run: Run, moves: int) -> bool:
        """Whether so many more moves stay within `max_sweeps`."""
        return self.sweeps(run, run.moves + moves) <= self.settings.max_sweeps

    def reached(self, run: Run) -> bool:
        """Whether the run has converged, and holds `ess` effective samples and its `least_moves`."""
        return run.converged and run.chain_ess * self.lanes >= self.ess and run.moves >= run.least_moves

    def done(self, run: Run) -> bool:
        """Whether the run has reached its goal, or cannot go on within its budget."""
        if not self._sampler(run).ready(run.state):
            return self._sampler(run).failed(run.state)
        if self.reached(run):
            return True
        samples, stride = self._next_block(run)
        end_of_next_block = run.recorded + samples * stride
        return not self.affords(run, end_of_next_block - run.moves)

    def round_draws(self, run: Run, stride: int) -> int:
        """The most draws, `stride` moves apart, that one round should take."""
        work = _DRAW_WORK + stride * self.move_work(run)
        limbs = max(self.model.n, 512) * self.lanes // 64  # a small model's observables outweigh its states
        most_moves = self._sampler(run).most_moves(run.state)
        return max(1, min(int(ROUND_WORK / work), _ROUND_LIMBS // limbs, most_moves // stride))

    def draw(self, run: Run, count: int, stride: int | None = None) -> Bits:
        """The next `count` states (time, site, limb), by default nearly independent. Lanes are fully independent."""
        stride = stride or run.stride
        states = self._sampler(run).record(run.state, count, stride)
        run.moves += count * stride
        if self.model.flip_symmetric:
            flip_lanes(states, width(states), random_bits(run.state.rng, (count, states.shape[2])))
        return states

    def _next_block(self, run: Run) -> tuple[int, int]:
        """Return the number of samples in the next block, and the moves between them."""
        growth = 2 ** (1 / _BLOCKS_TO_DOUBLE) - 1
        moves = max(_FIRST_BLOCK, int(growth * run.recorded))
        for_ess = self.ess / self.lanes / 2  # so that thinning never keeps a run from its effective samples
        one_in_each_round = moves * self.move_work(run) / ROUND_WORK
        samples = max(2 * _FIRST_BLOCK, for_ess, one_in_each_round)
        stride = max(1, int(moves / samples))
        return moves // stride, stride

    def advance(self, run: Run) -> None:
        """Run one round, which prepares the ladder or adds to the record. A complete block is followed by a check."""
        if not self._sampler(run).ready(run.state):
            self._sampler(run).prepare(run.state)
            return
        samples, stride = self._next_block(run)
        left = samples - sum(piece.count for piece in run.pieces)
        start = run.moves
        states = self.draw(run, min(left, self.round_draws(run, stride)), stride)
        correlated = max(1, run.stride // (2 * stride))  # `run.stride` is twice the autocorrelation time
        values = self.observables(states, correlated)
        if self._columns:  # the dearer observables belong to the energy of every `correlated`-th state only
            stage = TalliedStage(start, run.moves, self._columns.tally(values[:, ::correlated]))
            add_stage(run.stages, stage, continues=bool(run.pieces))
        run.pieces.append(BlockMeans.of(start, run.moves, values))
        if run.autocorrelation:
            run.autocorrelation.add(self.statistics, states)
        if len(states) == left:
            run.blocks.append(BlockMeans.joined(run.pieces))
            run.pieces = []
            if isinstance(run.state, LadderPlace):
                self._check_tempered(run, run.state)
            else:
                self._check(run, run.state)

    def means(self, runs: Sequence[Run]) -> dict[str, Reals]:
        """Return each observable's mean in every chain of the runs, over their `recent` parts."""
        parts = [self.recent(run).means for run in runs]
        return self.observables.by_name(np.concatenate(parts, axis=1))

    def lifetime(self, run: Run) -> float:
        """Return the moves that an excitation lasts, if it is too rare for the run to have measured that."""
        return max(1, (run.first_burn_in or self.recent(run).start) / _LIFETIMES_IN_BURN_IN)

    def independent_states(self, runs: Sequence[Run]) -> float:
        """Return the number of independent chances that a rare excitation had of being seen after the burn-in."""
        total = 0.0
        for run in runs:
            part = self.recent(run)
            total += run.lanes * min(part.count, (part.end - part.start) / self.lifetime(run))
        return total

    def excitation_size(self, runs: Sequence[Run], independent: float) -> float:
        """Return the most that an excitation, unseen in so many independent states, may change the order by."""
        means = {name: float(values.sum()) / values.size for name, values in self.means(runs).items()}
        times = [self.lifetime(run) / 2 if run.sampler == "glauber" else math.inf for run in runs]
        return excitation_size(self.model, means, independent, max(run.undecided for run in runs), max(times))

    def recent(self, run: Run) -> BlockMeans:
        """The part after burn-in or, if there is none, about the last half."""
        return run.kept or BlockMeans.joined(blocks_from(run.blocks, run.recorded / 2) or run.blocks[-1:])

    def _check(self, run: Run, state: SamplerState) -> None:
        """Test chains at one temperature for convergence, and replace them by a ladder if they are too slow."""
        if run.autocorrelation and len(run.blocks) % _BLOCKS_TO_DOUBLE == 0:
            run.sites_decorrelate = run.autocorrelation.largest < SITE_AUTOCORRELATION_LIMIT
            run.autocorrelation = SiteAutocorrelation.since(state.bits)
        run.kept = after_burn_in(run.blocks, self.observables.monitored) if run.sites_decorrelate else None
        if run.kept and run.first_burn_in is None:
            run.first_burn_in = run.kept.start
        self._count_samples(run, self.recent(run))
        if self._may_temper and self._should_switch(run):
            place = self._tempering.start(self.model, self.lanes, state.rng)
            vars(run).update(vars(Run(Tempering.name, place, run.undecided or 1.0)))  # resets every field in place

    def _check_tempered(self, run: Run, place: LadderPlace) -> None:
        """Keep the whole record of a ladder, which converged before the record began.

        Where the observables' means are wanted, each chain must also hold `CHAIN_ESS` samples of them, since the
        ladder's own tests do not see the user's observables. An excitation is taken to last one stride.
        """
        whole = BlockMeans.joined(run.blocks)
        self._count_samples(run, whole)
        run.stride = max(run.stride, place.stride)
        run.first_burn_in = _LIFETIMES_IN_BURN_IN * run.stride
        run.kept = whole if run.chain_ess >= self._least_chain_ess else None

    def _count_samples(self, run: Run, part: BlockMeans) -> None:
        """Set the run's effective samples and its stride, from the slowest monitored observable in this part."""
        run.chain_ess = float(part.chain_ess()[self.observables.monitored].min())
        run.stride = max(1, round((part.end - part.start) / run.chain_ess))

    def _should_switch(self, run: Run) -> bool:
        """Say whether `auto` should give up on chains at one temperature, and turn to tempering.

        That is so if the effective samples grow too slowly to suffice in time. It is also so if there are plenty of
        them and a check still fails, since the chains are then stuck in something that the observables do not show.
        """
        sweeps = self.sweeps(run, run.moves)
        sweeps *= len(self._tempering.served_with(self.model))
        if run.first_burn_in is not None or sweeps < _FEWEST_SWEEPS_TO_SWITCH:
            return False
        too_slow = run.chain_ess <= CHAIN_ESS * sweeps / _MOST_SWEEPS_TO_SWITCH
        stuck = run.chain_ess >= 3 * CHAIN_ESS
        return too_slow or stuck or sweeps > _MOST_SWEEPS_TO_SWITCH
