"""What is measured of each posterior, and how the paths at one progress are averaged into the stored variables.

Each path observes a random state of the model, and its posterior is the model given that observation. ‖Cov‖ is the top
eigenvalue of the posterior's covariance, and η is that of its correlation matrix, less 1. A bracket is a pair of
confidence limits. An "unseen" path is one of a kind too rare to have been drawn. An `Average` turns the paths' values
into confidence limits on their mean, which allow for unseen paths between its `floor` and its `ceiling`.

docs/methods/localization.md gives the reasoning behind the brackets and the allowance for rare paths.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slsweep.aliases import Reals
from slsweep.measurements.posterior_means import Average, too_wide
from slsweep.schema.variables import Status
from slsweep.stats.estimators import TWO_SIGMA_COVERAGE


class _Summary(NamedTuple):
    """The stored variables at one progress."""

    path_variance: float
    path_variance_err: float
    path_cov_norm_max: float
    path_cov_norm: float
    path_cov_norm_lower: float
    path_cov_norm_upper: float
    path_eta: float
    path_eta_lower: float
    path_eta_upper: float


class PosteriorValues(NamedTuple):
    """The variance, ‖Cov‖ and η of a posterior: numbers for one posterior, or arrays for many.

    The top eigenvalue of a sample matrix is biased up, and is the estimate `above`. Its eigenvector's score on other
    samples is biased down, and is the estimate `below`. `most` is `above` plus an allowance for events too rare to
    have been seen. `lower` and `upper` are confidence limits for this posterior alone.
    """

    variance: Any
    norm_lower: Any
    norm_upper: Any
    norm_below: Any
    norm_above: Any
    norm_most: Any
    eta_below: Any
    eta_above: Any
    eta_most: Any

    @classmethod
    def exactly(cls, variance: Any, norm: Any, eta: Any) -> "PosteriorValues":
        """Return the values of a posterior that was solved exactly, so that all estimates and limits agree."""
        return cls(variance, norm, norm, norm, norm, norm, eta, eta, eta)

    @property
    def norm(self) -> Any:
        """The estimate of ‖Cov‖, halfway between those from below and from above."""
        return (self.norm_below + self.norm_above) / 2

    @property
    def eta(self) -> Any:
        """The estimate of η, halfway between those from below and from above."""
        return (self.eta_below + self.eta_above) / 2


@dataclass(frozen=True)
class PosteriorEstimate:
    """What any of the methods returns for one posterior. The variance in `values` is a sum over the sites."""

    values: PosteriorValues
    mean: Reals | None = None
    covariance: Reals | None = None
    status: Status = Status.EXACT
    sampler: str = "none"
    guarantee: str = "proved"


NO_ESTIMATE = PosteriorEstimate(PosteriorValues.exactly(math.nan, math.nan, math.nan), status=Status.UNCONVERGED)


class PosteriorLimits(NamedTuple):
    """How large ‖Cov‖ and η could be on a path that was not seen.

    `cov_bound` and `eta_bound` are proved for every posterior, or are NaN. The `zero_field` values are those of the
    model that the scheme leaves, with no tilt, pins or field: a posterior that has not yet chosen a phase. `unit` is
    the variance of a free site. Only a mixture has a `component_variance`, by which its η is scaled.
    """

    cov_bound: float
    eta_bound: float
    zero_field_norm: float
    zero_field_eta: float
    unit: float
    n: int
    component_variance: float | None = None

    def norm_ceiling(self, norms: Reals, average: Average) -> float:
        """Return the largest ‖Cov‖ that an unseen path is taken to have, given the `norms` of those drawn."""
        unresolved = np.fmin(self.zero_field_norm, self.cov_bound)
        return average.ceiling(seen=norms.max(), unresolved=unresolved, unit=self.unit)


def path_spread(table: Reals, limits: PosteriorLimits, average: Average) -> float:
    """Forecast, from the paths so far, the relative width that their spread will give the bracket of ‖Cov‖.

    `table` has a row of `PosteriorValues` for each of those paths. The width is inf if every ‖Cov‖ is 0.
    """
    norms = PosteriorValues(*table.T).norm
    if not np.any(norms):
        return math.inf
    downward = average.margin(norms, extreme=average.floor(norms))
    upward = average.margin(norms, extreme=limits.norm_ceiling(norms, average))
    return (downward + upward) / float(norms.mean())


def _bracket(
    estimates: Sequence[Reals], ceiling: float, bound: float, average: Average, precision: float, unit: float = 1.0
) -> tuple[float, float, float]:
    """Return the mean of a top eigenvalue over the random posteriors, and its lower and upper confidence limits.

    `estimates` holds three arrays over the posteriors: one biased down, one biased up, and the latter plus an allowance
    for unseen flips. The mean is halfway between the first two. It is NaN where the scatter of the posteriors alone
    leaves the limits far wider than `precision`. `ceiling` is the most that a posterior too rare to be drawn is taken
    to have, and `bound` is a proved upper bound, or NaN.
    """
    below, above, most = estimates
    lower, upper = average.limits(lows=below, highs=most, ceiling=max(ceiling, most.max()))
    middles = (below + above) / 2
    mean = _capped(float(middles.mean()), bound, at_least=lower)
    upper = _capped(upper, bound, at_least=mean)
    limits_from_spread = average.limits(lows=middles, highs=middles, ceiling=ceiling)
    if too_wide(*limits_from_spread, precision, unit):
        mean = math.nan
    return mean, lower, upper


def _capped(estimate: float, bound: float, at_least: float) -> float:
    """Lower an estimate that noise carried past a proved `bound` to that bound, but never below `at_least`."""
    return max(float(np.fmin(estimate, bound)), at_least)


def _variance_error(paths: PosteriorValues, limits: PosteriorLimits, average: Average) -> float:
    """Return the standard error of the mean variance per site, with an allowance for unseen paths.

    The error is chosen so that two errors reach the farther of the two confidence limits at 95.45%.

    The total variance is the sum of the covariance's eigenvalues. An unseen posterior is taken to differ from the most
    extreme one seen in its top eigenvalue only, which changes the variance per site by that difference over n.
    """
    average = average._replace(confidence=TWO_SIGMA_COVERAGE)
    variances = paths.variance
    norms = paths.norm_above
    norm_could_rise = limits.norm_ceiling(norms, average) - norms.max()
    norm_could_fall = norms.min() - average.floor(norms)
    highest = variances.max() + norm_could_rise / limits.n
    lowest = max(variances.min() - norm_could_fall / limits.n, 0)
    return max(average.margin(variances, extreme=highest), average.margin(variances, extreme=lowest)) / 2


def _mean_eta(
    paths: PosteriorValues, limits: PosteriorLimits, average: Average, precision: float
) -> tuple[float, float, float]:
    """Return the mean η over the posteriors of the `paths`, and its lower and upper confidence limits.

    A posterior too rare to have been drawn is allowed the η of the model in zero field, or a proved bound if smaller.
    """
    if limits.component_variance is not None:
        # A mixture's η measures a direction against one component's variance, which rescales the localization time.
        average = average._replace(jumps=True, speed=limits.component_variance)
    unresolved = np.fmin(limits.zero_field_eta, limits.eta_bound)
    variance_left = float(paths.variance.mean()) / limits.unit
    ceiling = average.ceiling(paths.eta_above.max(), unresolved, unit=1, freedom=variance_left)
    return _bracket((paths.eta_below, paths.eta_above, paths.eta_most), ceiling, limits.eta_bound, average, precision)


def _largest_norm(paths: PosteriorValues, mean_norm: float, proved_bound: float) -> float:
    """Return the largest ‖Cov‖ among the posteriors of the `paths`, less the typical upward bias of its estimate.

    It is kept below the `proved_bound`, and above both the mean and every posterior's lower confidence limit.
    """
    typical_bias = np.mean(paths.norm_above - paths.norm_below) / 2
    largest = float(paths.norm_above.max() - typical_bias)
    return _capped(largest, proved_bound, at_least=float(np.fmax(paths.norm_lower.max(), mean_norm)))


def summary(table: Reals, limits: PosteriorLimits, average: Average, precision: float) -> dict[str, float]:
    """Average the posteriors at one progress, and return the stored variables by name.

    `table` has a row of `PosteriorValues` for each random path. The variables are the mean variance with its error, the
    largest ‖Cov‖ seen, and the means of ‖Cov‖ and η with their confidence limits. All are NaN if there are no rows.
    """
    if not len(table):
        return dict.fromkeys(_Summary._fields, math.nan)
    paths = PosteriorValues(*table.T)
    norm_estimates = paths.norm_below, paths.norm_above, paths.norm_most
    norm_ceiling = limits.norm_ceiling(paths.norm_above, average)
    norm, norm_lower, norm_upper = _bracket(
        norm_estimates, norm_ceiling, limits.cov_bound, average, precision, limits.unit
    )
    eta, eta_lower, eta_upper = _mean_eta(paths, limits, average, precision)
    return _Summary(
        path_variance=float(paths.variance.mean()),
        path_variance_err=_variance_error(paths, limits, average),
        path_cov_norm_max=_largest_norm(paths, norm, limits.cov_bound),
        path_cov_norm=norm,
        path_cov_norm_lower=norm_lower,
        path_cov_norm_upper=norm_upper,
        path_eta=eta,
        path_eta_lower=eta_lower,
        path_eta_upper=eta_upper,
    )._asdict()
