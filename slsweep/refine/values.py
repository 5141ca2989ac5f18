"""Choosing values of the refined key. x is its logarithm.

A new value is a short decimal, so that a user can type it. Where one that another size has will do, that one is taken,
because sizes are best compared at equal values, and since the store's grid then stays small.
"""

import math
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from slsweep.refine.row import Row

_FIRST_STEPS = 8  # the listed range is divided into at least so many steps
_FROM_ZERO = 16  # a range that starts at 0 is searched down to its top divided by this
_MOST_DIGITS = 11  # a store takes values that agree to 12 digits for the same
_SLACK = 0.25  # a new value may lie this share of a step from its ideal place


def short_decimal(x: float, tolerance: float, taken: Collection[float] = ()) -> float | None:
    """Return the value with the fewest digits whose logarithm is within `tolerance` of x, and that is not `taken`."""
    for digits in range(1, _MOST_DIGITS + 1):
        value = float(f"{math.exp(x):.{digits}g}")
        if abs(math.log(value) - x) <= tolerance and value not in taken:
            return value
    return None


def first_values(listed: tuple[float, ...]) -> tuple[float, ...]:
    """Return the positive listed values, with further ones in the gaps that are wider than an eighth of the range."""
    values = [value for value in listed if value > 0]
    if listed[0] == 0 and values[0] > values[-1] / _FROM_ZERO:
        values.insert(0, float(f"{values[-1] / _FROM_ZERO:.2g}"))
    widest = math.log(values[-1] / values[0]) / _FIRST_STEPS
    added = []
    for low, high in pairwise(np.log(values)):
        x, step = np.linspace(low, high, max(1, round((high - low) / widest)) + 1, retstep=True)
        added += [short_decimal(inner, _SLACK * step) for inner in x[1:-1]]
    return tuple(sorted({*values, *filter(None, added)}))


def spaced_values(row: Row, size: int, low: float, high: float, count: int, reuse: bool) -> list[float]:
    """Return about `count` evenly spaced values from x = `low` to `high`, for the `size`-th size of a row.

    A single one lies in the middle, and none leaves the range that the file lists. With `reuse`, a value that the size
    has already stands in for any place within half a step of it. Without, every value is new to the size.
    """
    first = first_values(row.sweep.file_dims[row.along])
    ends = np.log([first[0], first[-1]])
    half = (high - low) / 2  # an interval whose middle lies beyond the range still gets this much of it
    low, high = np.clip([min(low, ends[1] - half), max(high, ends[0] + half)], *ends)
    places = np.linspace(low, high, count) if count > 1 else [(low + high) / 2]
    step = (high - low) / max(count - 1, 1)
    own = row.counts[size] > 0
    chosen = set()
    for x in places:
        distances = abs(row.x - x)
        usable = np.where(own, reuse & (distances <= step / 2), distances <= _SLACK * step)
        if usable.any():
            # The value with the most instances comes first, since it leaves the least to compute.
            chosen.add(float(row.values[np.lexsort((distances, -row.counts[size], ~usable))[0]]))
        elif value := short_decimal(x, _SLACK * step, taken=set(row.values[own])):
            chosen.add(value)
    return sorted(value for value in chosen if first[0] <= value <= first[-1])
