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
    WIDE_BATCH_SITES,
    Ensemble,
    EnsembleStates,
    affordable_batches,
    widest_lanes,
)
from slsweep.measurements.mixing.spins import SpinSetup, Start, StateFunction
from slsweep.stats.proportions import design_effect, spent, upper_limit

FEWEST_BATCHES = 12
"""Two batches choose the event, which leaves ten to estimate the variance between batches."""
MOST_WIDE_BATCHES = 64
"""So many batches of 512 chains leave a margin of about 0.01. More would hardly raise `t_mix_lower`."""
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
USUAL_MARGIN = 0.03
"""With the fewest batches, the limit on a gap near ½ lies at least about so far below its estimate."""
NEAR_EPSILON = 1.6
"""A curve is observed at finer times while it lies between ε and this multiple of ε."""


class EventGap(NamedTuple):
    """The difference between an event's probabilities in two laws, its standard error and its lower limit."""

    estimate: float
    error: float
    limit: float


def choosing_batches(batches: int) -> int:
    """Return how many batches of chains choose the event to test: an eighth, and at least two. The rest test it."""
    return max(2, batches // 8)


def best_event(first: list[Singles], second: list[Singles]) -> tuple[int, float, float]:
    """Choose the event, a statistic on one side of a threshold, whose frequency in `first` most exceeds `second`.

    Each sample holds the sorted values of every statistic. Returns the index of the statistic, the threshold, and the
    side: +1 for above and -1 for below.
    """
    candidates = []
    for index, (in_first, in_second) in enumerate(zip(first, second, strict=True)):
        threshold, difference = best_cut(in_first, in_second, THRESHOLDS)
        candidates.append((abs(difference), index, threshold, math.copysign(1, difference)))
    _, index, threshold, side = max(candidates)
    return index, threshold, side


def tested_gap(first: NDArray, second: NDArray, threshold: float, side: float, risk: float) -> EventGap:
    """Estimate P(first is in the event) - P(second is in it), with its error and a lower confidence limit.

    `first` and `second` are independent samples (batch, lane) of one statistic. The event is that the statistic lies
    above the `threshold` if `side` is +1, and not above it if `side` is -1.

    The gap is 1 - P(first is outside the event) - P(second is inside it). Each of these two gets an upper confidence
    limit, and the two margins are added in quadrature (Newcombe).
    """
    outside, outside_margin, outside_variance = _share_of_side(first, threshold, -side, risk)
    inside, inside_margin, inside_variance = _share_of_side(second, threshold, side, risk)
    estimate = 1 - (outside + inside)
    limit = max(estimate - math.hypot(outside_margin, inside_margin), 0.0)
    return EventGap(estimate, math.sqrt(outside_variance + inside_variance), limit)


def _share_of_side(values: NDArray, threshold: float, side: float, risk: float) -> tuple[float, float, float]:
    """Return the share of the `values` (batch, chain) above the threshold if `side` is +1, and else of the rest.

    Also returns the distance to its upper confidence limit, and its variance. Both allow for correlation between the
    chains of a batch.
    """
    batches, lanes = values.shape
    above, batch_share_variance, value_variance, batch_mean_variance = tally_above(values, threshold)
    share = above if side > 0 else 1 - above
    effect = design_effect(batch_share_variance, above * (1 - above), lanes)
    if min(share, 1 - share) < RARE_SHARE:  # the statistic itself then shows better how the chains agree
        effect = max(effect, design_effect(batch_mean_variance, value_variance, lanes))
    margin = upper_limit(share, batches, lanes, effect, risk) - share
    return share, margin, batch_share_variance / batches


def evaluated(statistic: StateFunction, states: EnsembleStates) -> Singles:
    """Return a statistic of each state in single precision, so that rounding cannot separate equal values."""
    return statistic(states).astype(np.float32)


@dataclass
class EquilibriumValues:
    """Each statistic in equilibrium: sorted values to `choose` an event, and values (chain, draw) to `test` it."""

    choose: list[Singles]
    test: list[Singles]

    @classmethod
    def split(cls, values: Singles) -> "EquilibriumValues":
        """Divide values (statistic, draw, chain) into a few chains that choose an event, and the rest that test it.

        Whole chains go to one side, since the draws of one chain are not quite independent.
        """
        choosing, testing = np.split(values, [choosing_batches(values.shape[2])], axis=2)
        return cls(
            choose=[np.sort(of_statistic, axis=None) for of_statistic in choosing],
            test=[np.ascontiguousarray(of_statistic.T) for of_statistic in testing],
        )


@dataclass
class LowerCurve:
    """The chains from one start, and the gap that they have shown at each of the `steps`.

    They are compared with `equilibrium` values. Where there are none, they are compared with the `opposed` chains from
    another start. By the triangle inequality, half of that gap is a lower bound for the worse of the two starts.
    `used` lists the indices of the measurement's statistics that are tried, and `last_step` ends the run. The run also
    ends where the curve has sunk to the `known_limit`, at which a slow mode takes over.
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
    known_limit: float = 0

    @property
    def arrived(self) -> bool:
        """Whether the chains can no longer be told from those that they are compared with.

        That is so once the margin of error has taken at least half of a small gap, at two observations in a row.
        """
        last_two = [EventGap(*gap) for gap in self.gaps[-2:]]
        return len(last_two) == 2 and all(
            gap.estimate <= SMALL_GAP and gap.limit <= max(gap.estimate / 2, NEGLIGIBLE_GAP) for gap in last_two
        )

    def may_have_mixed(self, epsilon: float) -> bool:
        """Say whether the latest observation is compatible with a distance from equilibrium of at most ε."""
        return self.arrived or EventGap(*self.gaps[-1]).limit <= epsilon

    @property
    def done(self) -> bool:
        """Whether the chains can no longer be told from equilibrium, add nothing more, or may take no more steps."""
        return self.arrived or self._adds_nothing or (bool(self.steps) and self.steps[-1] >= self.last_step)

    @property
    def _adds_nothing(self) -> bool:
        """Whether the last two limits were below the `known_limit`, and not only because of a wide margin of error."""
        last_two = [EventGap(*gap) for gap in self.gaps[-2:]]
        return len(last_two) == 2 and all(
            gap.limit < self.known_limit and gap.estimate < self.known_limit + USUAL_MARGIN for gap in last_two
        )

    @property
    def limits(self) -> list[float]:
        """The lower confidence limit on the distance from equilibrium at each of the `steps`."""
        return [limit for _, _, limit in self.gaps]

    def advance(self, setup: SpinSetup, statistics: list[StateFunction]) -> float:
        """Run the chains towards their next observation, record a limit on d(t) there, and return the work done.

        d(t) is their total variation from equilibrium, and the limit comes from the best of the `statistics`.
        """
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
        at_top = gap.estimate > (0.4999 if self.opposed else 0.9999)  # all but one in 10,000 chains are told apart
        near_epsilon = setup.epsilon < gap.limit < NEAR_EPSILON * setup.epsilon
        due = setup.clock.next_observation(now, skip=4 if at_top else 1, fine=near_epsilon)
        # A curve that lasts much longer than expected goes on with a quarter of its chains.
        too_costly = self.ensemble.batches * now * setup.step_work(self.ensemble.lanes) > 2 * CURVE_WORK
        for ensemble in ensembles:
            ensemble.due = min(due, self.last_step)
            if too_costly and ensemble.batches > FEWEST_BATCHES:
                ensemble.keep(slice(max(ensemble.batches // 4, FEWEST_BATCHES)))
        return work

    def _observe(self, statistics: list[StateFunction]) -> EventGap:
        """Measure the present gap: choose the best event on the first few batches, and test it on the others.

        Each observation spends its own part of the curve's risk, so that all the limits hold together. A gap from the
        `opposed` chains is halved, which makes it a bound on the distance from equilibrium.
        """

        def split(ensemble: Ensemble) -> tuple[list[Singles], EnsembleStates]:
            """Return the sorted statistics of the batches that choose the event, and the states of the others."""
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


def ensemble_shape(setup: SpinSetup, expected_steps: float) -> tuple[int, int]:
    """Return the number of batches that can afford to run for the `expected_steps`, and the number of lanes in each.

    A chain costs much less in a wide batch, but only batches are independent. So the small batches that the work pays
    for are pooled into wide ones, unless the model is so small that their lanes would agree. Where few batches can be
    afforded, they are widened without being pooled, which costs little more.
    """
    batches = affordable_batches(setup, expected_steps, fewest=FEWEST_BATCHES)
    narrow, wide = setup.dynamics.widths[0], widest_lanes(setup.dynamics, min(batches, MOST_WIDE_BATCHES))
    if wide == narrow or (setup.dynamics.model.n < WIDE_BATCH_SITES and batches >= 4 * FEWEST_BATCHES):
        return batches, narrow
    pooled = min(batches * narrow // wide, MOST_WIDE_BATCHES)
    return max(pooled, min(batches, 2 * FEWEST_BATCHES)), wide


def ensemble_from(setup: SpinSetup, start: Start, expected_steps: float, rng: np.random.Generator) -> Ensemble:
    """Return as many chains at `start` as can afford to run for the `expected_steps`."""
    batches, lanes = ensemble_shape(setup, expected_steps)
    return Ensemble.start(setup.space.initial_states(start, batches, lanes, rng), lanes, rng)
