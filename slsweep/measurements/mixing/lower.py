"""Lower curves: the distance is at least the gap between an event's probability at time t and in equilibrium.

At each look the event, a threshold on one statistic, is chosen on some batches and tested on the others.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.statistics.mixing import best_cut, tally_above
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.runs import ALLOWANCE, Bench, Run, affordable, step_seconds
from slsweep.measurements.mixing.spaces import Start, Statistic
from slsweep.stats.proportions import design_effect, spent, upper_limit

FEWEST_BATCHES, TYPICAL_LOOKS, THRESHOLDS = 12, 128, 48
SMALL_GAP = 0.2


class Gap(NamedTuple):
    estimate: float
    error: float
    limit: float


def choosing(batches: int) -> int:
    """How many of the first batches choose the event."""
    return max(2, batches // 8)


def best_event(first: list[Reals], second: list[Reals]) -> tuple[int, float, float]:
    """From sorted samples of each statistic: the statistic, threshold and side that favour `first` the most."""
    cuts = [best_cut(a, b, THRESHOLDS) for a, b in zip(first, second, strict=True)]
    _, index, cut, gap = max((abs(gap), index, cut, gap) for index, (cut, gap) in enumerate(cuts))
    return index, cut, math.copysign(1, gap)


def tested_gap(first: NDArray, second: NDArray, threshold: float, side: float, risk: float) -> Gap:
    """The event's gap between two independent samples (batch, lane) of its statistic, with Newcombe's limit."""
    shares, margins, variance = [], [], 0.0
    for values, missing in (first, True), (second, False):
        (batches, lanes), (above, between, spread, between_means) = values.shape, tally_above(values, threshold)
        share, effect = (
            above if (side > 0) != missing else 1 - above,
            design_effect(between, above * (1 - above), lanes),
        )
        # An event that is nearly sure, or nearly impossible, shows too little of how the lanes of a batch agree.
        if min(share, 1 - share) < 0.02:
            effect = max(effect, design_effect(between_means, spread, lanes))
        shares.append(share)
        margins.append(upper_limit(share, batches, lanes, effect, risk) - share)
        variance += between / batches
    estimate = 1 - sum(shares)
    return Gap(estimate, math.sqrt(variance), max(estimate - math.hypot(*margins), 0.0))


@dataclass
class Reference:
    """Equilibrium values of each statistic: sorted ones to choose an event, and (chain, draw) to test it."""

    choose: list[Reals]
    test: list[NDArray[np.float32]]

    @classmethod
    def of(cls, values: NDArray[np.float32]) -> "Reference":
        """From (statistic, draw, chain)."""
        few = choosing(values.shape[2])
        return cls([np.sort(v[:, :few], None) for v in values], [np.ascontiguousarray(v[:, few:].T) for v in values])


def evaluated(statistic: Statistic, states: NDArray) -> NDArray[np.float32]:
    """In single precision, so that equal states fall on one side of a threshold whatever the rounding."""
    return statistic(states).astype(np.float32)


@dataclass
class Descent:
    """The chains from one start. Without a `reference` they are compared with `rival` chains from another start,
    and half their distance is a lower limit for the worse of the two.
    """

    run: Run
    reference: Reference | None
    rival: Run | None
    places: list[int]
    """Which of the measurement's statistics it looks at."""
    horizon: int
    risk: float
    steps: list[int] = field(default_factory=list)
    gaps: list[tuple[float, float, float]] = field(default_factory=list)
    """The estimate, its standard error and its lower limit, at each look."""

    @property
    def arrived(self) -> bool:
        """Whether the gap has sunk into its margin of error. In the first sweeps a margin can swallow any gap."""
        sunk = (estimate <= SMALL_GAP and limit <= max(estimate / 2, 1e-3) for estimate, _, limit in self.gaps[-2:])
        return len(self.gaps) > 1 and all(sunk)

    def below(self, epsilon: float) -> bool:
        """Whether the chains may have mixed."""
        return self.arrived or self.gaps[-1][2] <= epsilon

    @property
    def done(self) -> bool:
        return self.arrived or (bool(self.steps) and self.steps[-1] >= self.horizon)

    def work(self, bench: Bench, statistics: list[Statistic]) -> float:
        runs = [self.run, self.rival] if self.rival else [self.run]
        seconds = sum(run.approach(bench.dynamics) for run in runs)
        now = self.run.now
        if now < self.run.due:
            return seconds
        gap = self._look([statistics[place] for place in self.places])
        self.steps.append(now)
        self.gaps.append((gap.estimate, gap.error, gap.limit))
        pace = 4 if gap.estimate > (0.4999 if self.rival else 0.9999) else 1
        due = bench.clock.next_look(now, pace, fine=bench.epsilon < gap.limit < 1.6 * bench.epsilon)
        overspent = self.run.batches * now * step_seconds(bench.dynamics, self.run.lanes) > 2 * ALLOWANCE
        for run in runs:
            run.due = min(due, self.horizon)
            if overspent and run.batches > FEWEST_BATCHES:
                run.keep(slice(max(run.batches // 4, FEWEST_BATCHES)))
        return seconds

    def _look(self, statistics: list[Statistic]) -> Gap:
        def split(run: Run) -> tuple[list[Reals], NDArray]:
            few = choosing(run.batches)
            return [np.sort(evaluated(statistic, run.states[:few]), None) for statistic in statistics], run.states[few:]

        risk, (choose, test) = spent(self.risk, len(self.steps), TYPICAL_LOOKS), split(self.run)
        if self.reference:
            index, threshold, side = best_event(choose, self.reference.choose)
            return tested_gap(evaluated(statistics[index], test), self.reference.test[index], threshold, side, risk)
        assert self.rival
        other_choose, other_test = split(self.rival)
        index, threshold, side = best_event(choose, other_choose)
        first, second = evaluated(statistics[index], test), evaluated(statistics[index], other_test)
        gap = tested_gap(first, second, threshold, side, risk)
        return Gap(*(value / 2 for value in gap))

    def tail_time(self) -> tuple[float, float]:
        """The steps in which the end of the curve falls by e, and their standard error; NaN if it is too short."""
        estimate, error, _ = np.array(self.gaps).T
        (tail,) = np.nonzero((estimate <= 0.3) & (estimate >= np.maximum(6 * error, 0.03)))
        if tail.size < 2 or estimate[tail[-1]] > 0.7 * estimate[tail[0]]:
            return math.nan, math.nan
        ends = tail[[0, -1]]
        fall = math.log(estimate[ends[0]] / estimate[ends[1]])
        time = (self.steps[ends[1]] - self.steps[ends[0]]) / fall
        return time, time * math.hypot(*(error[ends] / estimate[ends])) / fall


def launch(bench: Bench, start: Start, expected: float, rng: np.random.Generator) -> Run:
    """Many narrow batches if the `expected` steps allow, and otherwise a few wide ones."""
    batches, lanes = affordable(bench.dynamics, expected, FEWEST_BATCHES), bench.dynamics.widths[0]
    if batches < 4 * FEWEST_BATCHES:
        lanes = bench.widest(batches)
    return Run.start(bench.space.launch(start, batches, lanes, rng), lanes, rng)
