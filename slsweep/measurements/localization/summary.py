"""From the posteriors of independent paths at one progress, a `Row` each, to the stored variables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slsweep.measurements.localization.found import Row
from slsweep.measurements.posterior_means import TWO_ERRORS, Average, too_wide
from slsweep.schemes.base import Reals

_ENDS = ("", "_lower", "_upper")
_NAMES = (
    "path_variance",
    "path_variance_err",
    "path_cov_norm_max",
    *(name + end for name in ("path_cov_norm", "path_eta") for end in _ENDS),
)


class Known(NamedTuple):
    """Proved bounds on every posterior, or NaN; ‖Cov‖ and η with nothing resolved; and a free site's variance.

    `within` is the variance of a mixture's components, against which its η measures a mode.
    """

    cov_bound: float
    eta_bound: float
    torn_norm: float
    torn_eta: float
    unit: float
    n: int
    within: float | None = None

    def norm_ceiling(self, norms: Reals, average: Average) -> float:
        return average.ceiling(norms.max(), np.fmin(self.torn_norm, self.cov_bound), self.unit)


def path_spread(table: Reals, known: Known, average: Average) -> float:
    """The relative width that the spread of the rows so far will give the bracket of ‖Cov‖, once all are in."""
    rows = Row(*table.T)
    norms = (rows.norm_below + rows.norm_above) / 2
    if not np.any(norms):
        return math.inf
    extremes = average.floor(norms), known.norm_ceiling(norms, average)
    return sum(average.margin(norms, extreme) for extreme in extremes) / float(norms.mean())


def _bracket(
    estimates: Sequence[Reals], ceiling: float, bound: float, average: Average, precision: float, unit: float = 1.0
) -> tuple[float, float, float]:
    """The value and its limits, from each path's estimates below, above and at most.

    There is no value where the paths alone leave the bracket far wider than `precision`.
    """
    below, above, most = estimates
    lower, upper = average.limits(below, most, max(ceiling, most.max()))
    middles = (below + above) / 2
    value = _within(float(middles.mean()), lower, bound)
    wide = too_wide(*average.limits(middles, middles, ceiling), precision, unit)
    return math.nan if wide else value, lower, _within(upper, value, bound)


def _within(estimate: float, lower: float, bound: float) -> float:
    """Noise does not carry an estimate past a proved bound. Only a confidence limit can contradict that."""
    return max(float(np.fmin(estimate, bound)), lower)


def _variance_error(rows: Row, known: Known, average: Average) -> float:
    """Half the larger margin at two errors. An unseen posterior differs from the extreme one seen by one mode."""
    average, variances, norms = average._replace(confidence=TWO_ERRORS), rows.variance, rows.norm_above
    top = variances.max() + (known.norm_ceiling(norms, average) - norms.max()) / known.n
    bottom = max(variances.min() - (norms.min() - average.floor(norms)) / known.n, 0)
    return max(average.margin(variances, top), average.margin(variances, bottom)) / 2


def summary(table: Reals, known: Known, average: Average, precision: float) -> dict[str, float]:
    """All NaN for an empty table."""
    if not len(table):
        return dict.fromkeys(_NAMES, math.nan)
    rows = Row(*table.T)
    variance = float(rows.variance.mean())
    norms, etas = (rows.norm_below, rows.norm_above, rows.norm_most), (rows.eta_below, rows.eta_above, rows.eta_most)
    norm_top = known.norm_ceiling(rows.norm_above, average)
    of_eta = average if known.within is None else average._replace(jumps=True, speed=known.within)
    eta_top = of_eta.ceiling(rows.eta_above.max(), np.fmin(known.torn_eta, known.eta_bound), 1, variance / known.unit)
    norm = _bracket(norms, norm_top, known.cov_bound, average, precision, known.unit)
    eta = _bracket(etas, eta_top, known.eta_bound, of_eta, precision)
    largest = float(rows.norm_above.max() - np.mean(rows.norm_above - rows.norm_below) / 2)
    largest = _within(largest, float(np.fmax(rows.norm_lower.max(), norm[0])), known.cov_bound)
    return dict(zip(_NAMES, (variance, _variance_error(rows, known, average), largest, *norm, *eta), strict=True))
