"""The loops with which `[mixing]` observes its chains. Values are (batch, lane) or flat, and states are packed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals, Singles
from slsweep.kernels.jit import hot_kernel, inlined, kernel, reordered_kernel
from slsweep.kernels.simd.vectors import popcount, total, view, where, zeros

TRANSFORMS = 5
"""The number of functions of the leading projection that the search for slow modes combines."""
GROUP = 32
"""The number of lanes whose lagged products are summed together."""


@inlined
def _transforms(lead: float, centre: float, scale: float) -> tuple[float, float, float, float, float]:
    """The projection itself and, once standardised, its size, its square, its cube and a smoothed sign."""
    u = (lead - centre) * (1 / scale)
    return lead, abs(u), u * u, u * u * u, u / math.sqrt(0.1 + u * u)


@hot_kernel
def transform(lead: Reals, centre: float, scale: float, rows: Reals) -> None:
    """Fill the first rows with the projection `lead` of each chain and four nonlinear functions of it."""
    for k in range(lead.size):
        rows[0, k], rows[1, k], rows[2, k], rows[3, k], rows[4, k] = _transforms(lead[k], centre, scale)


@hot_kernel
def weigh_transforms(lead: Reals, centre: float, scale: float, weights: Reals, offset: float, sums: Singles) -> None:
    """Write to `sums` the `offset` plus the weighted sum of the rows that `transform` would give."""
    v, w, x, y, z = weights[0], weights[1], weights[2], weights[3], weights[4]
    for k in range(lead.size):
        a, b, c, d, e = _transforms(lead[k], centre, scale)
        sums[k] = offset + v * a + w * b + x * c + y * d + z * e


@reordered_kernel
def add_lagged(recent: Singles, newest: int, lags: NDArray[np.int64], sums: Reals) -> None:
    """Pair the `newest` sample of the ring buffer `recent` (time, group, lane) with the one at each of the `lags`.

    Add to `sums` (sum, lag, group) the mean of each pair, the square of that mean and the square of half their
    difference. These give the autocorrelation without subtracting nearly equal numbers.
    """
    for group in range(recent.shape[1]):
        for place in range(lags.size):
            then = (newest - lags[place]) % recent.shape[0]
            mean = mean_square = change = np.float32(0)
            for lane in range(GROUP):
                a, b = recent[newest, group, lane], recent[then, group, lane]
                mean += a + b
                mean_square += (a + b) * (a + b)
                change += (a - b) * (a - b)
            sums[0, place, group] += mean / 2
            sums[1, place, group] += mean_square / 4
            sums[2, place, group] += change / 4


@inlined
def _at_most(values: Any, cut: float) -> int:
    """Count the sorted `values` that are at most `cut`, by bisection."""
    low, high = 0, values.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] <= cut else (low, middle)
    return low


@kernel
def best_cut(first: Any, second: Any, marks: int) -> tuple[float, float]:
    """Find the threshold at which the distribution functions of two sorted samples differ the most.

    The thresholds tried lie midway between the merged quantiles of both samples, of which each has `marks`. Of equally
    good ones, the middle one is taken. Return it, and the second distribution function less the first there.
    """
    cuts, gaps = np.empty(2 * marks), np.empty(2 * marks)
    i = j = count = 0
    below = min(first[0], second[0]) + 0.0
    while i < marks or j < marks:
        a = first[i * (first.size - 1) // (marks - 1)] if i < marks else np.inf
        b = second[j * (second.size - 1) // (marks - 1)] if j < marks else np.inf
        if j == marks or (i < marks and a <= b):
            mark = a
            i += 1
        else:
            mark = b
            j += 1
        if mark > below:
            cut = (below + mark) / 2
            gap = _at_most(second, cut) / second.size - _at_most(first, cut) / first.size
            if count and abs(gap) > abs(gaps[0]):
                count = 0
            if count == 0 or abs(gap) == abs(gaps[0]):
                cuts[count] = cut
                gaps[count] = gap
                count += 1
            below = mark
    return (cuts[count // 2], gaps[count // 2]) if count else (below, 0.0)


@reordered_kernel
def tally_above(values: Any, threshold: float) -> tuple[float, float, float, float]:
    """Summarise values (batch, lane) in one pass.

    Return the share of them above the threshold, the variance of that share between batches, the variance of the
    values, and the variance of the batches' means.
    """
    batches, lanes = values.shape
    origin = np.float64(values[0, 0])
    count = count_squares = whole = whole_squares = squares = 0.0
    for batch in range(batches):
        above = summed = 0.0
        for lane in range(lanes):
            value = np.float64(values[batch, lane])
            above += 1.0 if value > threshold else 0.0
            summed += value - origin
            squares += (value - origin) * (value - origin)
        count += above
        count_squares += above * above
        whole += summed
        whole_squares += summed * summed
    size = batches * lanes
    scale = batches * (batches - 1.0) * lanes * lanes
    spread = (squares - whole * whole / size) / size
    between_means = (batches * whole_squares - whole * whole) / scale
    return count / size, (batches * count_squares - count * count) / scale, spread, between_means


@hot_kernel
def count_apart(pairs: Any, width: Any, counts: NDArray[np.int64]) -> None:
    """Write to `counts` how many lanes of each batch differ between the first half of the sites and the second."""
    none, n = zeros(np.uint64, width), pairs.shape[1] // 2
    for batch in range(pairs.shape[0]):
        spins, apart = view(pairs, batch * 2 * n * pairs.shape[2], none), none
        for site in range(n):
            apart |= spins[site] ^ spins[n + site]
        counts[batch] = total(popcount(apart))


@reordered_kernel
def weigh_lanes(bits: Any, weights: Reals) -> Reals:
    """Return, for each site, the sum of the weights (batch, lane) of the chains in which it is set."""
    none, sums, parts = zeros(np.float64, 64), np.empty(bits.shape[1]), np.empty(64)
    words = view(weights, 0, none)
    for site in range(bits.shape[1]):
        own = none
        for batch in range(bits.shape[0]):
            for limb in range(bits.shape[2]):
                own = where(bits[batch, site, limb], own + words[batch * bits.shape[2] + limb], own)
        view(parts, 0, none)[0] = own
        sums[site] = parts.sum()
    return sums
