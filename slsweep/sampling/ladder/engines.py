"""What carries tempering runs forward: one core, or a GPU. Both follow the same rules and fill the same sums."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains.gpu import GpuLayout, flat_rule, gpu_layout, launch, to_card
from slsweep.chains.layout import Pairs, SiteLayout, layout_for
from slsweep.chains.packed import Bits, random_bits, width
from slsweep.chains.statistics import Statistics
from slsweep.kernels.ladder.rules import MOMENTS, REPLICAS, SWEEPS_PER_SWAP
from slsweep.kernels.ladder.sums import terms_of
from slsweep.kernels.ladder.tempering import Observed, pack_rungs, temper
from slsweep.kernels.simd.lanes import flip_lanes
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.models import SpinModel
from slsweep.sampling.ladder.run import KernelSchedule, LadderRun
from slsweep.sampling.observables import Observables
from slsweep.schema.observables import Requests

_NO_SUMS = np.empty((0, 0, 0))
_LADDERS_IN_LIMB = 64 // REPLICAS
_SLOTS_ON_A_CARD = 1 << 18
"""The most slots of one launch, over all the parts of all its ladders. They take 1.5 GB of the card's memory."""
_KEPT_WORDS = 1 << 16
"""One call keeps at most so many words of states, which then stay in the cache until they are read."""


def _projection_weights(layout: SiteLayout) -> Reals:
    """Return the weights (row, site) of the magnetisation, the overlap, the order parameter and its Fourier modes."""
    model = layout.model
    lattice = model.network.geometry
    waves = model.order.wave_patterns(lattice) if lattice else np.empty((0, 0, model.n))
    return np.vstack([np.ones((2, model.n)), model.order.patterns, *waves]).take(layout.sites, axis=1) / model.n


def _order_flags(model: SpinModel) -> tuple[int, bool, bool]:
    """Return the last three fields of `Observed`, which describe the order parameter."""
    return len(model.order.patterns), model.order.kind == "overlap", bool(model.flip_symmetric)


def observed(layout: SiteLayout) -> Observed:
    """Return what the CPU's kernel needs to measure a model.

    A term of two sites is minus their product. So each edge has the weight -1/edges in the link overlap, and each
    pair that is to be taken out of the sum over all pairs has +1/edges.
    """
    pairs, are_missing = layout.links
    share = 1 / max(layout.model.network.n_edges, 1)
    rows = [(layout.spins, weights) for weights in _projection_weights(layout)]
    rows.append((pairs, np.full(len(pairs), share if are_missing else -share)))
    return Observed(terms_of(rows), share if are_missing else 0.0, *_order_flags(layout.model))


def _bonds_for_gpu(layout: GpuLayout) -> tuple[Pairs, Reals]:
    """Return the two words of each bond, which differ when it is broken, and two numbers for the energy.

    Those are the cost of breaking a bond, and the constant. A negative bond reads the negation of its second site.
    """
    pairs, couplings = layout.bonds
    unit = np.abs(couplings).max(initial=0)
    negated = np.outer(couplings < 0, np.array([0, 1], np.uint32))
    return pairs + negated, np.array([2 * unit, layout.site_energies[1] - unit * couplings.size])


class Engine(ABC):
    """It serves run k with `models[k]`, and keeps the tables that it makes for them."""

    generator_shape: tuple[int, ...]
    """The random state of one copy of a ladder."""

    def __init__(self, models: Sequence[SpinModel]) -> None:
        self.models = models

    @abstractmethod
    def layout(self, index: int) -> SiteLayout:
        """Return the arrangement of the sites and couplings of run `index` in the form that its kernel reads."""

    @property
    def moments(self) -> int:
        """The number of rows in a run's sums."""
        return len(MOMENTS)

    @abstractmethod
    def advance(self, runs: Sequence[LadderRun]) -> None:
        """Carry every unfinished run on for up to about a second in all, and none beyond the end of its window."""


class CpuEngine(Engine):
    """One core. Unlike a GPU, it also measures the user's `requests`, and hands out states."""

    generator_shape = (STATE_SIZE,)
    _SECONDS_A_CALL = 0.3

    def __init__(self, models: Sequence[SpinModel], requests: Requests | None = None) -> None:
        super().__init__(models)
        self._requests = requests or Requests()
        self._layouts: dict[int, SiteLayout] = {}
        self._tables: dict[int, tuple[Any, ...]] = {}
        self._tabulated_rungs: dict[int, Reals] = {}
        self._observables: dict[int, Observables] = {}

    def layout(self, index: int) -> SiteLayout:
        if index not in self._layouts:
            model = self.models[index]
            self._layouts[index] = layout_for(model)(model)
        return self._layouts[index]

    @property
    def moments(self) -> int:
        """The number of means that are summed at each temperature: the built-in ones and the user's."""
        return len(MOMENTS) + self._requests.rows

    def rounds_a_call(self, index: int, run: LadderRun) -> int:
        """Return the rounds that one copy of a ladder should run in one call of its kernel."""
        layout = self.layout(index)
        seconds = SWEEPS_PER_SWAP * run.words.shape[1] * layout.sweep_seconds(layout.model)
        return max(1, int(self._SECONDS_A_CALL / seconds))

    def advance(self, runs: Sequence[LadderRun]) -> None:
        """Run each unfinished ladder for one call of its kernel, and add what it measured to the run's sums.

        The kernel measures only the built-in means. For the user's observables it keeps the measured states, which are
        then evaluated here.
        """
        for index, run in enumerate(runs):
            if run.finished:
                continue
            copies, parts, _ = run.words.shape
            rounds = max(1, self.rounds_a_call(index, run) // copies)
            if self._requests.rows:
                rounds = min(rounds, run.window.stride * max(1, _KEPT_WORDS // (parts * self.models[index].n)))
            schedule = run.schedule(rounds)
            first, last, stride, _ = schedule
            measured_rounds = np.arange(first + (-first - 1) % stride, last, stride) if self._requests.rows else ()
            sums = np.zeros((copies, schedule.slots, self.moments, 64 * parts))
            for copy in range(copies):
                built_in = np.zeros((schedule.slots, len(MOMENTS), 64 * parts)) if self._requests.rows else sums[copy]
                kept = np.empty((len(measured_rounds), parts, self.models[index].n), np.uint64)
                self._temper(index, run, run.words[copy], run.generators[copy], tuple(schedule), built_in, kept)
                if kept.size:
                    sums[copy, :, : len(MOMENTS)] = built_in
                    values = self._requested_values(index, run, kept, np.random.default_rng(run.generators[copy]))
                    by_rung = sums[copy, :, len(MOMENTS) :].reshape(schedule.slots, len(values), -1, REPLICAS)
                    slots, firsts = np.unique(np.asarray(measured_rounds) // schedule.slot_rounds, return_index=True)
                    by_slot = np.add.reduceat(values.swapaxes(0, 1), firsts)
                    by_rung[np.ix_(slots, np.arange(len(values)), run.wanted)] = by_slot
            run.add(sums, schedule)

    def _requested_values(self, index: int, run: LadderRun, kept: Bits, rng: np.random.Generator) -> Reals:
        """Evaluate the requests on the states (time, part, site) of one copy, as (row, time, wanted rung, replica).

        Observables want 64 lanes, so the replicas of 16 times fill one word. Where flipping every spin is a symmetry,
        each state is flipped at random, as in `Source.draw`.
        """
        model = self.models[index]
        if index not in self._observables:
            self._observables[index] = Observables(Statistics(model), self._requests)
        words_a_site = -(-len(kept) // _LADDERS_IN_LIMB)
        padded = np.resize(kept, (_LADDERS_IN_LIMB, words_a_site, *kept.shape[1:]))
        packed = np.empty((words_a_site, run.wanted.size, model.n), np.uint64)
        pack_rungs(padded, run.wanted, self.layout(index).sites, packed)
        bits = packed.reshape(-1, model.n, 1)
        if model.flip_symmetric:
            flip_lanes(bits, width(bits), random_bits(rng, (len(bits), 1)))
        values = self._observables[index](bits)[-self._requests.rows :]
        values = values.reshape(len(values), words_a_site, run.wanted.size, _LADDERS_IN_LIMB, REPLICAS)
        return values.transpose(0, 3, 1, 2, 4).reshape(len(values), -1, run.wanted.size, REPLICAS)[:, : len(kept)]

    def run_unmeasured(self, index: int, run: LadderRun, words: Bits, generator: Bits, rounds: int) -> None:
        """Run one copy of a ladder, which has these `words` and this `generator`, for so many rounds."""
        no_states = np.empty((0, 0, 0), np.uint64)
        self._temper(index, run, words, generator, (0, rounds, 1, 1), _NO_SUMS, no_states)

    def record(self, index: int, run: LadderRun, first: int, count: int, stride: int, sweeps: int) -> Bits:
        """Run every copy on from the round `first`, and return `count` states, `stride` rounds apart.

        Each round has so many `sweeps`. The states are packed as (time, wanted rung, site, limb), with a lane for each
        replica of each copy.
        """
        layout = self.layout(index)
        copies, parts, _ = run.words.shape
        n = layout.model.n
        states = np.empty((copies // _LADDERS_IN_LIMB, count, run.wanted.size, n), np.uint64)
        at_once = max(1, _KEPT_WORDS // (parts * n))
        for start in range(0, count, at_once):
            stop = min(start + at_once, count)
            schedule = first + start * stride, first + stop * stride, stride, 1
            kept = np.empty((_LADDERS_IN_LIMB, stop - start, parts, n), np.uint64)
            for limb, packed in enumerate(states):
                for k, copy in enumerate(range(limb * _LADDERS_IN_LIMB, (limb + 1) * _LADDERS_IN_LIMB)):
                    self._temper(index, run, run.words[copy], run.generators[copy], schedule, _NO_SUMS, kept[k], sweeps)
                pack_rungs(kept, run.wanted, layout.sites, packed[start:stop])
        return np.moveaxis(states, 0, -1)

    def _temper(
        self,
        index: int,
        run: LadderRun,
        words: Bits,
        generator: Bits,
        schedule: tuple,
        sums: Reals,
        kept: Bits,
        sweeps: int = SWEEPS_PER_SWAP,
    ) -> None:
        """Call the kernel on one copy. Its tables are made again only when the engine is given another ladder."""
        if self._tabulated_rungs.get(index) is not run.rungs:
            layout = self.layout(index)
            ladder = run.rungs, run.hot_lanes
            self._tables[index] = layout.rule(run.rungs), *ladder, layout.hamiltonian, observed(layout)
            self._tabulated_rungs[index] = run.rungs
        temper(words, generator, schedule, sweeps, *self._tables[index], sums, kept)


@dataclass
class _Launch:
    """The runs that one compiled kernel can serve together, with the arguments on the card that never change."""

    runs: list[int]
    arguments: tuple[Any, ...]
    rows: int


class GpuEngine(Engine):
    """Every copy of every ladder is a block of threads. Only the states and the sums cross to the host, once a call."""

    _WORDS_A_CALL, _BUSY_BLOCKS = 6e10, 128

    def __init__(self, models: Sequence[SpinModel]) -> None:
        from slsweep.kernels.gpu.updates import THREADS

        super().__init__(models)
        self.generator_shape = (THREADS, 4)
        self._launches: list[_Launch] | None = None

    def layout(self, index: int) -> GpuLayout:
        model = self.models[index]
        return gpu_layout(model)(model)

    def advance(self, runs: Sequence[LadderRun]) -> None:
        """Run all the unfinished ladders on the card, with one launch for each group that can share a kernel."""
        if self._launches is None:
            self._launches = self._prepare(runs)
        for prepared in self._launches:
            active = {row: runs[index] for row, index in enumerate(prepared.runs) if not runs[index].finished}
            if active:
                self._advance_together(prepared, active)

    def _advance_together(self, prepared: _Launch, active: dict[int, LadderRun]) -> None:
        """Carry on the runs that one kernel serves, in as many launches as the card's memory needs for their sums."""
        ladders = sum(len(run.words) for run in active.values())
        words_a_ladder = max(run.words[0].size for run in active.values())
        work = SWEEPS_PER_SWAP * words_a_ladder / 2 * max(ladders, self._BUSY_BLOCKS)
        schedules = {row: run.schedule(max(1, int(self._WORDS_A_CALL / work))) for row, run in active.items()}
        most_parts = max(math.prod(run.words.shape[:2]) for run in active.values())
        at_once = max(1, _SLOTS_ON_A_CARD // (most_parts * max(schedule.slots for schedule in schedules.values())))
        rows = sorted(active, key=lambda row: schedules[row].last - schedules[row].first)  # a launch awaits its longest
        for first in range(0, len(rows), at_once):
            self._temper(prepared, {row: active[row] for row in rows[first : first + at_once]}, schedules)

    def _prepare(self, runs: Sequence[LadderRun]) -> list[_Launch]:
        """Group the unfinished runs by the kernel that they need, and copy each group's fixed tables to the card."""
        members: dict[tuple, list[tuple[int, list[NDArray[Any]]]]] = defaultdict(list)
        weight_sets: dict[tuple, dict[bytes, int]] = defaultdict(dict)
        for index, run in enumerate(runs):
            if run.finished:
                continue
            layout = self.layout(index)
            (starts, neighbours, width, metropolis, kinds), digits = flat_rule(layout, run.rungs)
            bonds, costs = _bonds_for_gpu(layout)
            site_energies, _ = layout.site_energies
            weights = _projection_weights(layout)
            key = width, metropolis, len(weights), *_order_flags(layout.model)
            weight_set = weight_sets[key].setdefault(weights.tobytes(), len(weight_sets[key]))
            sizes = np.array([layout.model.n, len(digits), len(bonds), site_energies.size, weight_set])
            tables = [sizes, layout.stage_starts, starts.astype(np.uint32), neighbours, kinds, digits, run.rungs]
            tables += [run.hot_lanes, bonds, costs, site_energies]
            members[key].append((index, tables))

        launches = []
        for key, chosen in members.items():
            width, metropolis, rows, *flags = key
            tables = [_stacked([own[k] for _, own in chosen]) for k in range(len(chosen[0][1]))]
            tables[1] = np.maximum.accumulate(tables[1], axis=1)  # the stages that an instance lacks are empty
            weights = _stacked([np.frombuffer(data).reshape(rows, -1) for data in weight_sets[key]])
            arguments = to_card((tuple(tables), width, (metropolis, weights, *flags)))
            launches.append(_Launch([index for index, _ in chosen], arguments, rows))
        return launches

    def _temper(self, prepared: _Launch, active: dict[int, LadderRun], schedules: dict[int, KernelSchedule]) -> None:
        """Launch the kernel once for the `active` runs, and copy back their states, generators and sums."""
        from numba import cuda

        from slsweep.kernels.gpu.tempering import temper

        words = _stacked([copy for run in active.values() for copy in run.words])
        ladders, parts, _ = words.shape
        rows = np.array([(row, *schedules[row]) for row, run in active.items() for _ in run.words])
        generators = np.concatenate([run.generators for run in active.values()])
        slots = max(schedules[row].slots for row in active)
        changing = to_card((words, generators, np.zeros((ladders, slots, len(MOMENTS), 64 * parts))))
        room = cuda.device_array((ladders, 64 * (parts + prepared.rows)))
        launch(temper, ladders, to_card(rows), *changing[:2], *prepared.arguments, room, changing[2])

        words, generators = (array.copy_to_host() for array in changing[:2])
        first = 0
        for row, run in active.items():
            own = slice(first, first + len(run.words))
            run.words[...] = words[own, : run.words.shape[1], : run.words.shape[2]]
            run.generators[...] = generators[own]
            sums = changing[2][own].copy_to_host()  # a line at a time, since all together may fill the host's memory
            run.add(sums[:, : schedules[row].slots, :, : REPLICAS * run.rungs.size], schedules[row])
            first = own.stop


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """The arrays along a new first axis, padded with zeros to one shape in which no axis is empty."""
    shape = np.maximum(np.max([array.shape for array in arrays], axis=0), 1)
    stack = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stack
