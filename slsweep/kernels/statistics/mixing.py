"""What `[mixing]` does at each look at its chains. Values are (batch, lane) or flat, and states are packed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.jit import hot_kernel, inlined, kernel, reordered_kernel
from slsweep.kernels.simd.vectors import popcount, total, view, where, zeros

Reals = NDArray[np.float64]
Singles = NDArray[np.float32]

BENDS, GROUP = 5, 32


@inlined
def _bends(lead: float, centre: float, scale: float) -> tuple[float, float, float, float, float]:
    u = (lead - centre) * (1 / scale)
    return lead, abs(u), u * u, u * u * u, u / math.sqrt(0.1 + u * u)


@hot_kernel
def bend(lead: Reals, centre: float, scale: float, rows: Reals) -> None:
    """Fill the rows with `lead` and four nonlinear functions of it."""
    for k in range(lead.size):
        rows[0, k], rows[1, k], rows[2, k], rows[3, k], rows[4, k] = _bends(lead[k], centre, scale)


@hot_kernel
def weigh_bends(lead: Reals, centre: float, scale: float, weights: Reals, offset: float, sums: Singles) -> None:
    """`offset` plus the weighted sum of the rows that `bend` would give."""
    v, w, x, y, z = weights[0], weights[1], weights[2], weights[3], weights[4]
    for k in range(lead.size):
        a, b, c, d, e = _bends(lead[k], centre, scale)
        sums[k] = offset + v * a + w * b + x * c + y * d + z * e


@reordered_kernel
def add_lagged(recent: Singles, newest: int, lags: NDArray[np.int64], sums: Reals) -> None:
    """For the pairs that a ring of samples (time, group, GROUP) holds at each lag from its `newest`, add to `sums`
    (sum, lag, group) their mean, its square and the square of half their difference.
    """
    for group in range(recent.shape[1]):
        for place in range(lags.size):
            then = (newest - lags[place]) % recent.shape[0]
            mean = common = change = np.float32(0)
            for lane in range(GROUP):
                a, b = recent[newest, group, lane], recent[then, group, lane]
                mean, common, change = mean + (a + b), common + (a + b) * (a + b), change + (a - b) * (a - b)
            sums[0, place, group] += mean / 2
            sums[1, place, group] += common / 4
            sums[2, place, group] += change / 4


@inlined
def _at_most(values: Any, cut: float) -> int:
    low, high = 0, values.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] <= cut else (low, middle)
    return low


@kernel
def best_cut(first: Any, second: Any, marks: int) -> tuple[float, float]:
    """Between so many quantiles of each of two sorted samples, the cut at which their distribution functions differ
    most, and the second's less the first's there. Of equal cuts, the middle one is taken.
    """
    cuts, gaps = np.empty(2 * marks), np.empty(2 * marks)
    i = j = count = 0
    below = min(first[0], second[0]) + 0.0
    while i < marks or j < marks:
        a = first[i * (first.size - 1) // (marks - 1)] if i < marks else np.inf
        b = second[j * (second.size - 1) // (marks - 1)] if j < marks else np.inf
        i, j, mark = (i + 1, j, a) if j == marks or (i < marks and a <= b) else (i, j + 1, b)
        if mark > below:
            cut = (below + mark) / 2
            gap = _at_most(second, cut) / second.size - _at_most(first, cut) / first.size
            if count and abs(gap) > abs(gaps[0]):
                count = 0
            if count == 0 or abs(gap) == abs(gaps[0]):
                cuts[count], gaps[count], count = cut, gap, count + 1
            below = mark
    return (cuts[count // 2], gaps[count // 2]) if count else (below, 0.0)


@reordered_kernel
def tally_above(values: Any, threshold: float) -> tuple[float, float, float, float]:
    """The share of values above the threshold and its variance between batches; then the variance of the values,
    and that of their batches' means.
    """
    batches, lanes = values.shape
    origin = np.float64(values[0, 0])
    count = count_squares = whole = whole_squares = squares = 0.0
    for batch in range(batches):
        above = summed = 0.0
        for lane in range(lanes):
            value = np.float64(values[batch, lane])
            above += 1.0 if value > threshold else 0.0
            summed, squares = summed + (value - origin), squares + (value - origin) * (value - origin)
        count, count_squares = count + above, count_squares + above * above
        whole, whole_squares = whole + summed, whole_squares + summed * summed
    size, scale = batches * lanes, batches * (batches - 1.0) * lanes * lanes
    spread, between_means = (squares - whole * whole / size) / size, (batches * whole_squares - whole * whole) / scale
    return count / size, (batches * count_squares - count * count) / scale, spread, between_means


@hot_kernel
def count_apart(pairs: Any, width: Any, counts: NDArray[np.int64]) -> None:
    """How many lanes of each batch differ between the first half of the sites and the second."""
    none, n = zeros(np.uint64, width), pairs.shape[1] // 2
    for batch in range(pairs.shape[0]):
        spins, apart = view(pairs, batch * 2 * n * pairs.shape[2], none), none
        for site in range(n):
            apart |= spins[site] ^ spins[n + site]
        counts[batch] = total(popcount(apart))


@reordered_kernel
def weigh_lanes(bits: Any, weights: Reals) -> Reals:
    """For each site, the sum of the weights (batch, lane) of the chains in which it is set."""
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
