"""The course of one instance's tempering run: windows of doubling length, until one may be reported.

A *round* is a few sweeps of every rung, followed by one turn of swaps. A *window* is a range of rounds.

Every window is tested for convergence. Values come from the window *after* one that passed, so the decision to stop
is taken on other samples than those that are reported, and cannot bias them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains.layout import Integers
from slsweep.chains.packed import Bits, pack_lanes, unpack_lanes
from slsweep.kernels.ladder.rules import MOMENTS, RENEWED, REPLICAS, SWEEPS_PER_SWAP
from slsweep.sampling.ladder.tables import BLOCKS, RungTallies
from slsweep.schema.quantities import WINDOW_ENDS

REPLICA_ESS = 25
"""The effective samples that each replica must hold in a tested window. The next window is twice as long, so its
blocks last at least 12 autocorrelation times, and their errors are then at most 5% too small."""

AGREEING_ESS = 6
"""The replicas' means must also agree as well as means of so many samples would. Blocks hardly notice a small lasting
offset between the starts. Replicas that just hold REPLICA_ESS fail this by chance once in 170 times."""

UNRENEWED = 0.1
"""The largest share of a rung's chains that may have gone through a whole window without visiting a hot rung."""

_FIRST_BLOCK_ROUNDS = 8
_LEAST_MEASUREMENTS = 32
"""Long blocks are measured at least so many times, which is five times the samples that they must hold."""

_MARGIN = 1.3
"""A window is made this much longer than the forecast for `ess`, since that forecast is good to about a quarter."""

_GROWTH = 2.1
"""A further window doubles the length of a run, or a little more since its blocks are whole strides."""

_MOST_SLOTS = 1 << 11
"""The most slots of one call of a kernel, over all the parts of all the copies of a ladder. Each takes 5.6 kB."""

_WATCHED = {"energy": "energy2", "magnetization": "magnetization2", "overlap": "overlap2", "order": "order2"}
_MEANS = [MOMENTS.index(name) for name in _WATCHED]
_SQUARES = [MOMENTS.index(name) for name in _WATCHED.values()]


@dataclass
class Window:
    """The sums over the rounds from `start` on, as (moment, wanted rung, replica, block).

    The moments are the kernels' MOMENTS, followed by any that the user asked for.
    They cover the first `rounds_done` rounds so far. The chains are measured once in `stride` rounds. If the
    window is tabulated for reweighting, `tabulated_from` is the round from which it was last lengthened, or else 0.
    """

    start: int
    block_rounds: int
    stride: int
    sums: Reals
    rounds_done: int = 0
    tabulated_from: int | None = None

    @property
    def rounds(self) -> int:
        """The number of rounds that the window has once it is complete."""
        return BLOCKS * self.block_rounds

    @property
    def measurements(self) -> int:
        """The number of times that each block is measured."""
        return self.block_rounds // self.stride

    @property
    def means(self) -> Reals:
        """The sums divided by the number of measurements behind them."""
        return self.sums / self.measurements


@dataclass
class Series:
    """The whole run as sums (moment, wanted rung, window), in windows that end at the fixed times WINDOW_ENDS.

    These windows are the same for every instance, so that they can be averaged over the disorder. `rounds` counts the
    rounds that each has been given so far. Nothing here decides when a run ends.
    """

    sums: Reals
    rounds: Reals

    def add(self, window: Window) -> None:
        """Add each block of a complete window, at the time when it began. A lengthened window adds its new half."""
        starts = window.start + window.block_rounds * np.arange(BLOCKS)
        new = np.flatnonzero(starts >= self.rounds.sum())
        rounds = np.zeros((BLOCKS, WINDOW_ENDS.size))
        rounds[new, np.searchsorted(WINDOW_ENDS[:-1], SWEEPS_PER_SWAP * starts[new], "right")] = window.block_rounds
        self.sums += window.means[: len(MOMENTS)].mean(axis=2) @ rounds
        self.rounds += rounds.sum(axis=0)

    @property
    def means(self) -> dict[str, Reals]:
        """Each moment as (wanted rung, window). It is NaN in the windows that the run did not reach."""
        return dict(zip(MOMENTS, self.sums / np.where(self.rounds, self.rounds, np.nan), strict=True))


@dataclass
class LadderRun:
    """One instance on its ladder. Arrays over rungs have an entry for each of the `wanted` ones.

    `words` is (copy, part, word): each copy is an independent ladder with REPLICAS replicas. `passed` marks the rungs
    that passed the test of the window before the present one. When the run has `finished`, `converged` marks those
    whose values in `window` can be reported. `ess` counts the effective samples of all replicas in the last window
    that was tested. `replica_ess` counts those of one replica from the spread of its blocks, and `agreeing_ess` from
    the spread between the replicas. A run that is to be reweighted has `tallies`.
    """

    rungs: Reals
    hot_rungs: int
    wanted: Integers
    words: Bits
    generators: Bits
    window: Window
    series: Series
    passed: NDArray[np.bool_]
    converged: NDArray[np.bool_]
    ess: Reals
    replica_ess: Reals
    agreeing_ess: Reals
    finished: bool = False
    tallies: RungTallies | None = None

    @classmethod
    def begin(
        cls, rungs: Reals, hot_rungs: int, wanted: Integers, words: Bits, generators: Bits, moments: int = len(MOMENTS)
    ) -> "LadderRun":
        """Return a run at the packed states `words`, with an empty first window and no temperature converged."""
        sums = np.zeros((moments, wanted.size, REPLICAS * len(words), BLOCKS))
        window = Window(start=0, block_rounds=_FIRST_BLOCK_ROUNDS, stride=1, sums=sums)
        series = Series(np.zeros((len(MOMENTS), wanted.size, WINDOW_ENDS.size)), np.zeros(WINDOW_ENDS.size))
        none = np.zeros(wanted.size, np.bool_)
        ess, replica_ess, agreeing_ess = np.zeros((3, wanted.size))
        return cls(
            rungs, hot_rungs, wanted, words, generators, window, series, none, none, ess, replica_ess, agreeing_ess
        )

    @property
    def chain_sweeps(self) -> int:
        """The sweeps of the windows so far, summed over the rungs and the replicas."""
        rounds = self.window.start + self.window.rounds_done
        return SWEEPS_PER_SWAP * rounds * self.rungs.size * self.window.sums.shape[2]

    @property
    def hot_lanes(self) -> Bits:
        """For each part of the ladder, the lanes of the rungs at which a chain forgets its past."""
        return pack_lanes(np.arange(REPLICAS * self.rungs.size) < REPLICAS * self.hot_rungs)

    def schedule(self, most_rounds: int) -> "KernelSchedule":
        """Return the kernels' next rounds of this window, which are at most `most_rounds`."""
        window = self.window
        last = min(window.rounds_done + most_rounds, window.rounds)
        if window.tabulated_from is None:
            return KernelSchedule(window.rounds_done, last, window.stride, window.block_rounds)
        skipped = window.rounds_done - window.rounds_done % (2 * window.stride)  # even, since the swaps alternate
        most_slots = max(BLOCKS, _MOST_SLOTS // math.prod(self.words.shape[:2]))
        last = min(last - skipped, most_slots * window.stride)
        return KernelSchedule(window.rounds_done - skipped, last, window.stride, slot_rounds=window.stride)

    def add(self, sums: Reals, schedule: "KernelSchedule") -> None:
        """Take the sums (copy, slot, moment, lane) that the kernels made on this schedule."""
        window = self.window
        slots = np.arange(schedule.first // schedule.slot_rounds, min(schedule.slots, schedule.last // schedule.stride))
        if slots.size:
            sums = sums[:, slots[0] : slots[-1] + 1]
            starts = window.rounds_done - schedule.first + schedule.slot_rounds * slots
            in_block = starts // window.block_rounds == np.arange(BLOCKS)[:, None]
            by_block = in_block.astype(np.float64) @ sums.reshape(len(sums), slots.size, -1)
            by_block = by_block.reshape(len(sums), BLOCKS, len(window.sums), -1, REPLICAS)
            window.sums += by_block[:, :, :, self.wanted].transpose(2, 3, 0, 4, 1).reshape(window.sums.shape)
            if self.tallies and window.tabulated_from is not None:
                progress = (starts - window.tabulated_from) / (window.rounds - window.tabulated_from)
                self.tallies.add(sums, self.wanted.tolist(), progress)
        window.rounds_done += schedule.last - schedule.first


class KernelSchedule(NamedTuple):
    """The rounds from `first` to `last` of one call of a kernel, of which every `stride`-th is measured.

    The measurements of `slot_rounds` rounds are summed into one *slot*. That is a block of the window or, while the
    window is tabulated for reweighting, a single measurement. Rounds are then counted from a recent one.
    """

    first: int
    last: int
    stride: int
    slot_rounds: int

    @property
    def slots(self) -> int:
        """The number of separate sums that the kernel needs room for."""
        return math.ceil(self.last / self.slot_rounds)


@dataclass(frozen=True)
class Goal:
    """When a run may end. With `symmetric`, the magnetisation's sign means nothing and is not watched."""

    ess: float
    max_sweeps: int
    symmetric: bool
    order_is_overlap: bool


def close_window(run: LadderRun, goal: Goal) -> None:
    """Test a complete window. Then end the run, lengthen that window, or begin the next."""
    window = run.window
    run.series.add(window)
    replica_ess, agreeing_ess, run.ess = _effective_samples(window.means, window.measurements, goal)
    run.replica_ess, run.agreeing_ess = replica_ess, agreeing_ess

    # A slow mode may show only now. So a rung that passed the previous test still fails if this window, which is twice
    # as long, holds under half of the samples that the test asked for.
    run.converged = run.passed & np.logical_and.accumulate(replica_ess >= REPLICA_ESS / 2)
    if run.converged.all():
        following = None if run.ess.min() >= goal.ess else _doubled(window)
    else:
        passes = (replica_ess >= REPLICA_ESS) & (agreeing_ess >= AGREEING_ESS) & _renewed(run)
        run.passed = np.logical_and.accumulate(passes) & (window.start > 0)
        needed = _MARGIN * window.rounds * goal.ess / run.ess.min() if run.passed.all() else 0
        following = _next_window(window, needed)
        run.words[:, :, RENEWED] = 0

    if following is None or SWEEPS_PER_SWAP * (following.start + following.rounds) > goal.max_sweeps:
        run.finished = True
        return
    run.window = following
    if run.tallies:
        # Only a window that may be reported is tabulated: one after a pass, or the last that the budget allows.
        is_last = _GROWTH * SWEEPS_PER_SWAP * (following.start + following.rounds) > goal.max_sweeps
        following.tabulated_from = following.rounds_done if run.passed.all() or is_last else None
        if not following.rounds_done:
            run.tallies.by_rung = []


def _effective_samples(means: Reals, measurements: int, goal: Goal) -> tuple[Reals, Reals, Reals]:
    """Count the effective samples of each rung's slowest watched quantity, from `means` as in `Window.sums`.

    A mean of k independent samples has 1/k of the variance of one, so k is the ratio of the two variances. Return
    one replica's samples as judged from the spread of the blocks, the same as judged from the spread of the replicas,
    and the samples of all replicas together. An overlap takes two replicas, so it has half as many.
    """
    values, squares = means[_MEANS], means[_SQUARES].mean(axis=(2, 3))
    variance = squares - values.mean(axis=(2, 3)) ** 2
    varies = variance > 1e-13 * squares  # less than this is rounding
    varies[list(_WATCHED).index("magnetization")] &= not goal.symmetric

    def samples(spread: Reals, most: int) -> Reals:
        return np.where(varies, np.minimum(variance / np.maximum(spread, 1e-300), most), most)

    replica_ess = BLOCKS * samples(values.var(axis=(2, 3), ddof=1), measurements)
    agreeing_ess = samples(values.mean(axis=3).var(axis=2, ddof=1), BLOCKS * measurements)
    paired = np.array([name == "overlap" or (name == "order" and goal.order_is_overlap) for name in _WATCHED])
    whole = replica_ess * (values.shape[2] / (1 + paired))[:, None]
    return replica_ess.min(axis=0), agreeing_ess.min(axis=0), whole.min(axis=0)


def _renewed(run: LadderRun) -> NDArray[np.bool_]:
    """Say for each wanted rung whether enough of its chains have visited a hot rung in this window.

    At most the share UNRENEWED of the chains on it and on the hotter rungs may have failed to. Some chain on the rung
    itself must also have done so. Otherwise the starts of a metastable phase of low energy could sink to the coldest
    few rungs, stay there, and agree with each other.
    """
    renewed = unpack_lanes(run.words[:, :, RENEWED]).reshape(len(run.words), -1, REPLICAS).mean(axis=(0, 2))
    share_up_to = np.cumsum(renewed) / np.arange(1, renewed.size + 1)
    return ((share_up_to >= 1 - UNRENEWED) & (renewed > 0))[run.wanted]


def _next_window(window: Window, needed: float) -> Window:
    """Return a window that is at least as long as the whole run so far, and less than twice that.

    If more rounds are `needed`, its length is chosen so that doubling it reaches them. The budget may then end the
    run at any of those steps and still leave values.
    """
    start = window.start + window.rounds
    rounds = max(start, needed)
    while rounds >= 2 * start:
        rounds /= 2
    stride = max(1, int(rounds / BLOCKS / _LEAST_MEASUREMENTS))
    return Window(start, stride * math.ceil(rounds / BLOCKS / stride), stride, np.zeros_like(window.sums))


def _doubled(window: Window) -> Window:
    """A window of twice the length, whose first half is this one."""
    sums = np.zeros_like(window.sums)
    sums[..., : BLOCKS // 2] = window.sums[..., 0::2] + window.sums[..., 1::2]
    return Window(window.start, 2 * window.block_rounds, window.stride, sums, window.rounds)
