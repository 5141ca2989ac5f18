"""Bringing each size of a row to its transition, from the smallest size to the largest.

x is the logarithm of the refined key, n is the number of sites, and o is the order parameter. To *survey* a size is to
measure it at a few values across its critical region, with the effort that the file asks for. Only the two smallest
sizes are measured over the whole range, so that no large size spends time deep inside a phase.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from slsweep.aliases import Reals
from slsweep.refine.row import Row, least_instances
from slsweep.refine.values import first_values, spaced_values
from slsweep.sweep import Sweep
from slsweep.sweep.refinement import Request

SURVEYED_SHARE = 0.4
"""A survey spans this share of the fitted window on each side. Over it the curves change by a factor of e."""
SURVEY_VALUES = 5
"""They then lie close enough for the energies of neighbouring runs to overlap, which reweighting needs."""
_STEP = SURVEYED_SHARE / (SURVEY_VALUES // 2)  # between those values, as a share of the window
_MOST_SURVEY_VALUES = 9  # where the critical point is uncertain, a survey is widened up to so many values
_SIZES_FOR_SCALING_FUNCTION = 4  # the fewest on which a fit can tell that function from its corrections
_GAP = 0.75  # in steps of a survey. Above 1/2, so that a small move of the critical point does not call for new values
_SURVEY_GROWTH = 4  # a fit is trusted to place the windows of sizes with up to so many times the sites that it has seen
_BRACKET_VALUES = 7  # so many values inside a bracket narrow it fourfold or more

# ⟨o²⟩ falls as n^(-decay). The exponent is 1 in a disordered phase and 0 in an ordered one. At the known continuous
# transitions it lies between 1/8, in two dimensions, and 0.69, for the overlap. These limits leave room on both sides.
_DISORDERED_DECAY = 0.8
_ORDERED_DECAY = 0.04

SEARCHES = 3
"""So many further rounds are tried where all sizes are surveyed and the fit still fails."""
_SEARCH_GROWTH = 4  # each has so many times the samples of the one before, which halves the errors
_SEARCHED_SIZES = 3  # the largest sizes decide the verdict


def first_requests(sweep: Sweep, at: dict[str, Any]) -> list[Request]:
    """Return the requests with which the row `at` begins: the whole range, at the two smallest sizes."""
    values = first_values(sweep.file_dims[sweep.along])
    return [
        Request(at | {"size": size}, sweep.along, values, least_instances(sweep, size))
        for size in sweep.dims["size"][:2]
    ]


def survey(row: Row, waiting: list[int]) -> list[Request]:
    """Return the requests that survey the first of the `waiting` sizes, and perhaps those just above it.

    With a scaling fit, a size's values span the middle of its own critical window. Without one they divide the bracket,
    and the size below gets them too, so that the two can be compared there.
    """
    size = waiting[0]
    if row.is_fitted:
        most_sites = max(_SURVEY_GROWTH * row.sites[row.surveyed].max(), row.sites[size])
        return [_across_window(row, k) for k in waiting if row.sites[k] <= most_sites] + fill_windows(row)
    values = _inside_bracket(row, size, reuse=True)
    sizes = [size, *[k for k in row.surveyed if k < size][-1:]]
    return [row.request(k, values) for k in sizes]


def fill_windows(row: Row) -> list[Request]:
    """Return requests for the gaps that the surveyed sizes have in their critical windows, as these are now placed."""
    requests = (replace(_across_window(row, size), purpose="fill") for size in row.surveyed if _has_gap(row, size))
    return row.unmet(requests)


def _steps_a_side(row: Row) -> int:
    """Return the number of a survey's values on each side of the critical point.

    One is enough once several sizes have fixed the scaling function of a continuous transition, and the large sizes
    that remain are the costly ones. A random model keeps more, since the values of an instance share one ladder.
    """
    is_known = row.verdict == "found" and len(row.surveyed) >= _SIZES_FOR_SCALING_FUNCTION
    return 1 if is_known and not row.is_random else SURVEY_VALUES // 2


def _has_gap(row: Row, size: int) -> bool:
    """Say whether a place at which a survey would now measure this size is far from all the values that it has."""
    step, steps = _STEP * row.windows[size], _steps_a_side(row)
    places = row.centre + step * np.arange(-steps, steps + 1)
    distances = abs(places[:, None] - row.x[row.counts[size] > 0]).min(axis=1)
    return bool(distances.max() > _GAP * step)


def _across_window(row: Row, size: int) -> Request:
    """Return a request that covers the middle of a size's critical window, and two errors of the critical point."""
    step = _STEP * row.windows[size]
    reach = _steps_a_side(row) * step + 2 * row.error
    count = min(1 + 2 * round(reach / step), _MOST_SURVEY_VALUES)
    values = spaced_values(row, size, row.centre - reach, row.centre + reach, count, reuse=True)
    return row.request(size, values)


def search(row: Row, attempt: int) -> list[Request]:
    """Return requests that measure the bracket again at the largest sizes, with more samples at each `attempt` from 1.

    A finished point of a fixed model cannot gain samples, so its further samples go to new values.
    """
    growth = _SEARCH_GROWTH**attempt
    sizes = row.surveyed[-_SEARCHED_SIZES:]
    values = _inside_bracket(row, sizes[-1], reuse=row.is_random)
    if row.is_random:
        counts = {k: growth * row.least_instances(k) for k in sizes}
        return [row.request(k, values, instances=count, purpose="search") for k, count in counts.items()]
    new_values = {k: set(values) - set(row.values[row.counts[k] > 0]) for k in sizes}
    return [row.request(k, new, ess=growth * row.file_ess, purpose="search") for k, new in new_values.items() if new]


def _inside_bracket(row: Row, size: int, reuse: bool) -> list[float]:
    """Return values that divide the bracket evenly. Its ends are left out, unless they are those of the whole range."""
    low, high = bracket(row)
    first = np.log(first_values(row.sweep.file_dims[row.along]))
    step = (high - low) / (_BRACKET_VALUES + 1)
    low += step * (not math.isclose(low, first[0]))
    high -= step * (not math.isclose(high, first[-1]))
    return spaced_values(row, size, low, high, _BRACKET_VALUES, reuse)


def bracket(row: Row) -> tuple[float, float]:
    """Return the range of x in which a transition may lie, judged without any fit.

    Each value is ordered, disordered or undecided, by the exponent with which ⟨o²⟩ falls there. A value at which the
    chains did not converge counts as ordered, since larger sizes would only waste more time beyond it. The bracket
    spans every step whose two ends are not in the same phase. If all values are in one phase, it is the step at the
    end that is nearest to the other.
    """
    log_order, errors = row.log_order()
    x, decay, decay_errors = _decay(row, log_order, errors)
    is_disordered = decay - decay_errors > _DISORDERED_DECAY
    is_ordered = ~(decay + 2 * decay_errors > _ORDERED_DECAY)
    in_one_phase = (is_disordered[1:] & is_disordered[:-1]) | (is_ordered[1:] & is_ordered[:-1])
    if not in_one_phase.all():
        steps = np.flatnonzero(~in_one_phase)
        return x[steps[0]], x[steps[-1] + 1]
    smallest = log_order[row.surveyed[0], row.counts[row.surveyed[0]] > 0]
    order_rises = not smallest[-1] < smallest[0]
    return (x[-2], x[-1]) if order_rises == is_disordered[0] else (x[0], x[1])


def _decay(row: Row, log_order: Reals, errors: Reals) -> tuple[Reals, Reals, Reals]:
    """Return the values of x that two sizes span, and at each the exponent -d log⟨o²⟩/d log n and its error.

    It compares the largest size that was measured at x with the size below, whose curve is interpolated if need be.
    """
    decay = np.full(row.x.size, np.nan)
    decay_errors = np.full(row.x.size, np.nan)
    measured = np.zeros(row.x.size, bool)
    for smaller, larger in pairwise(np.flatnonzero(row.counts.any(axis=1))):
        here = row.counts[larger] > 0
        measured |= here
        if (known := np.isfinite(log_order[smaller])).any():
            span = np.log(row.sites[larger] / row.sites[smaller])
            below = np.interp(row.x, row.x[known], log_order[smaller, known])
            below_errors = np.interp(row.x, row.x[known], errors[smaller, known])
            decay[here] = (below - log_order[larger])[here] / span
            decay_errors[here] = np.hypot(below_errors, errors[larger])[here] / span
    return row.x[measured], decay[measured], decay_errors[measured]
