"""Lower curves: d(t) is at least the gap between an event's probability at time t and in equilibrium.

The event is a threshold on one statistic. At each observation it is chosen on some batches and tested on the others, so
that the choice cannot bias the gap upwards.

d(t) is the total variation from equilibrium after t steps. Chains come in independent batches, and the chains of one
batch, its "lanes", may be correlated. The "design effect" is the factor by which that inflates a variance. A "risk" is
the chance that a confidence limit is wrong. "Work" is a fixed price of computing, of about a second a unit.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Singles
from slsweep.kernels.statistics.mixing import best_cut, tally_above
from slsweep.measurements.mixing.simulation import (
    CURVE_WORK,
    Ensemble,
    States,
    affordable_batches,
    widest_lanes,
)
from slsweep.measurements.mixing.spins import SpinSetup, Start, Statistic
from slsweep.stats.proportions import design_effect, spent, upper_limit

FEWEST_BATCHES = 12
"""Two batches choose the event, which leaves ten to estimate the variance between batches."""
TYPICAL_OBSERVATIONS = 128
"""Half of a curve's risk is spent on so many observations, which cover eight doublings of the time."""
THRESHOLDS = 48
"""The quantiles of each sample that are tried as thresholds. The best misses the largest gap by at most 1/47."""
SMALL_GAP = 0.2
"""A curve may end only below this gap, because in the first sweeps the margin of error can swallow any gap."""
RARE_SHARE = 0.02
"""An event rarer than this, or as nearly sure, shows too little of how the lanes of a batch agree."""
NEGLIGIBLE_GAP = 1e-3
"""A lower limit below this counts as lost in the noise, whatever the estimate."""
NEAR_EPSILON = 1.6
"""A curve is observed at finer times while it lies between ε and this multiple of ε."""


class EventGap(NamedTuple):
    """The difference between an event's probabilities in two laws, its standard error and its lower limit."""

    estimate: float
    error: float
    limit: float


def choosing_batches(batches: int) -> int:
    """Return how many of the first batches choose the event."""
    return max(2, batches // 8)


def best_event(first: list[Singles], second: list[Singles]) -> tuple[int, float, float]:
    """Choose the event that favours the `first` sample the most, from sorted values of each statistic in each.

    Return the index of the statistic, the threshold, and the side of it: +1 for above and -1 for below.
    """
    cuts = [best_cut(a, b, THRESHOLDS) for a, b in zip(first, second, strict=True)]
    _, index, cut, gap = max((abs(gap), index, cut, gap) for index, (cut, gap) in enumerate(cuts))
    return index, cut, math.copysign(1, gap)


def tested_gap(first: NDArray, second: NDArray, threshold: float, side: float, risk: float) -> EventGap:
    """Estimate P(first is in the event) - P(second is in it), with its error and a lower confidence limit.

    `first` and `second` are independent samples (batch, lane) of one statistic. The event is that the statistic lies
    above the `threshold` if `side` is +1, and not above it if `side` is -1.

    The gap is 1 - P(first is outside the event) - P(second is inside it). Each of these two gets an upper confidence
    limit, and the two margins are added in quadrature (Newcombe).
    """
    shares, margins, variance = [], [], 0.0
    for values, counts_above in (first, side < 0), (second, side > 0):
        batches, lanes = values.shape
        above, batch_share_variance, value_variance, batch_mean_variance = tally_above(values, threshold)
        share = above if counts_above else 1 - above
        effect = design_effect(batch_share_variance, above * (1 - above), lanes)
        if min(share, 1 - share) < RARE_SHARE:  # the statistic itself then shows better how the lanes agree
            effect = max(effect, design_effect(batch_mean_variance, value_variance, lanes))
        shares.append(share)
        margins.append(upper_limit(share, batches, lanes, effect, risk) - share)
        variance += batch_share_variance / batches
    estimate = 1 - sum(shares)
    return EventGap(estimate, math.sqrt(variance), max(estimate - math.hypot(*margins), 0.0))


def evaluated(statistic: Statistic, states: States) -> Singles:
    """Evaluate in single precision, so that equal states fall on one side of a threshold whatever the rounding."""
    return statistic(states).astype(np.float32)


@dataclass
class EquilibriumValues:
    """Each statistic in equilibrium: sorted values to `choose` an event, and values (chain, draw) to `test` it."""

    choose: list[Singles]
    test: list[Singles]

    @classmethod
    def split(cls, values: Singles) -> "EquilibriumValues":
        """Split values (statistic, draw, chain) by chain, since the draws of one chain are not quite independent."""
        few = choosing_batches(values.shape[2])
        return cls([np.sort(v[:, :few], None) for v in values], [np.ascontiguousarray(v[:, few:].T) for v in values])


@dataclass
class LowerCurve:
    """The chains from one start, and the gap that they have shown at each of the `steps`.

    They are compared with `equilibrium` values. Where there are none, they are compared with the `opposed` chains from
    another start. By the triangle inequality, half of that gap is a lower bound for the worse of the two starts.
    `used` lists the indices of the measurement's statistics that are tried, and `last_step` ends the run.
    """

    ensemble: Ensemble
    equilibrium: EquilibriumValues | None
    opposed: Ensemble | None
    used: list[int]
    last_step: int
    risk: float
    steps: list[int] = field(default_factory=list)
    gaps: list[tuple[float, float, float]] = field(default_factory=list)
    """Each `EventGap` as a plain tuple, which a checkpoint can hold."""

    @property
    def arrived(self) -> bool:
        """Whether the chains can no longer be told from those that they are compared with.

        That is so once the margin of error has taken at least half of a small gap, at two observations in a row.
        """
        lost = (gap <= SMALL_GAP and limit <= max(gap / 2, NEGLIGIBLE_GAP) for gap, _, limit in self.gaps[-2:])
        return len(self.gaps) > 1 and all(lost)

    def may_have_mixed(self, epsilon: float) -> bool:
        return self.arrived or EventGap(*self.gaps[-1]).limit <= epsilon

    @property
    def done(self) -> bool:
        return self.arrived or (bool(self.steps) and self.steps[-1] >= self.last_step)

    @property
    def limits(self) -> list[float]:
        return [limit for _, _, limit in self.gaps]

    def advance(self, setup: SpinSetup, statistics: list[Statistic]) -> float:
        """Run for at most one round, observe the chains if that is due, and return the work done."""
        ensembles = [self.ensemble, self.opposed] if self.opposed else [self.ensemble]
        work = sum(ensemble.advance(setup) for ensemble in ensembles)
        now = self.ensemble.now
        if now < self.ensemble.due:
            return work
        gap = self._observe([statistics[index] for index in self.used])
        self.steps.append(now)
        self.gaps.append((gap.estimate, gap.error, gap.limit))

        # Observe seldom while the curve is still at its top, and often just before it reaches ε.
        # The top is 1, or ½ where the gap between two starts is halved.
        at_top = gap.estimate > (0.4999 if self.opposed else 0.9999)
        near_epsilon = setup.epsilon < gap.limit < NEAR_EPSILON * setup.epsilon
        due = setup.clock.next_observation(now, skip=4 if at_top else 1, fine=near_epsilon)
        # A curve that lasts much longer than expected goes on with a quarter of its chains.
        too_costly = self.ensemble.batches * now * setup.step_work(self.ensemble.lanes) > 2 * CURVE_WORK
        for ensemble in ensembles:
            ensemble.due = min(due, self.last_step)
            if too_costly and ensemble.batches > FEWEST_BATCHES:
                ensemble.keep(slice(max(ensemble.batches // 4, FEWEST_BATCHES)))
        return work

    def _observe(self, statistics: list[Statistic]) -> EventGap:
        """Measure the present gap: choose the best event on the first few batches, and test it on the others.

        Each observation spends its own part of the curve's risk, so that all the limits hold together. A gap from the
        `opposed` chains is halved, which makes it a bound on the distance from equilibrium.
        """

        def split(ensemble: Ensemble) -> tuple[list[Singles], States]:
            few = choosing_batches(ensemble.batches)
            choose = [np.sort(evaluated(statistic, ensemble.states[:few]), None) for statistic in statistics]
            return choose, ensemble.states[few:]

        risk = spent(self.risk, len(self.steps), TYPICAL_OBSERVATIONS)
        choose, test = split(self.ensemble)
        if self.equilibrium:
            index, threshold, side = best_event(choose, self.equilibrium.choose)
            return tested_gap(evaluated(statistics[index], test), self.equilibrium.test[index], threshold, side, risk)
        assert self.opposed
        opposed_choose, opposed_test = split(self.opposed)
        index, threshold, side = best_event(choose, opposed_choose)
        first = evaluated(statistics[index], test)
        second = evaluated(statistics[index], opposed_test)
        return EventGap(*(value / 2 for value in tested_gap(first, second, threshold, side, risk)))


def ensemble_from(setup: SpinSetup, start: Start, expected_steps: float, rng: np.random.Generator) -> Ensemble:
    """Start many narrow batches if the expected steps allow it, and otherwise a few wide ones."""
    batches = affordable_batches(setup, expected_steps, fewest=FEWEST_BATCHES)
    lanes = widest_lanes(setup.dynamics, batches) if batches < 4 * FEWEST_BATCHES else setup.dynamics.widths[0]
    return Ensemble.start(setup.space.initial_states(start, batches, lanes, rng), lanes, rng)
