"""The linear response of a posterior, in the notation of `measurements/localization/response.py`.

A matrix is the `starts`, `columns` and `values` of CSR. `words` (site, word) holds 64 samples a word, and `terms` is
the matrix P followed by the single log-odds.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, reordered_kernel
from slsweep.kernels.localization.pinnings import exp_below_one
from slsweep.kernels.simd.vectors import clip, view, where, zeros

# Larger log-odds are lowered to this, since single precision is slow near underflow.
LARGEST_ODDS = 30
_MOST_ITERATIONS = 300
u64 = np.uint64


@reordered_kernel
def _centre(row: Any) -> float:
    """Subtract the mean in place, and return it."""
    mean = 0.0
    for k in range(row.size):
        mean += row[k]
    mean /= row.size
    for k in range(row.size):
        row[k] -= mean
    return mean


@inlined
def _fill_rows(words: Any, site: int, terms: Any, rows: Any) -> float:
    """Fill the four `rows` with each sample's z - t, Pz, t and d at one site, and return the mean of t.

    Pz and t have their means subtracted.

    Where 1 is the usual value, z and t are first lowered by 1, so that a frozen site loses no precision.
    """
    (starts, columns, pairs, singles), none, count = terms, zeros(np.float64, 64), words.shape[1]
    noises, pulls = view(rows[0], 0, none), view(rows[1], 0, none)
    chances, spreads = view(rows[2], 0, none), view(rows[3], 0, none)
    for word in range(count):
        pull = none
        for entry in range(u64(starts[site]), u64(starts[site + 1])):
            pull = where(words[columns[entry], word], pull + pairs[entry], pull)
        pulls[word] = pull
    typical = singles[site] + _centre(rows[1])
    usual = 1.0 if typical > 0 else 0.0
    for word in range(count):
        odds = clip(pulls[word] + typical, LARGEST_ODDS)
        upper = odds > 0
        ratio = exp_below_one(where(upper, none - odds, odds))
        likelier = (none + 1) / (ratio + 1)
        rarer = ratio * likelier
        chance = none - where(upper, rarer, likelier) if usual else where(upper, likelier, rarer)
        noises[word] = where(words[site, word], 1.0 - usual, none - usual) - chance
        chances[word], spreads[word] = chance, rarer * likelier
    return usual + _centre(rows[2])


@reordered_kernel
def remainders(words: Any, terms: Any) -> Any:
    """u and z - t as (site, sample), over √(a·(samples - 1)); and each site's mean, E d, variance and √a."""
    n, count = words.shape[0], 64 * words.shape[1]
    rows, sites = np.empty((4, count)), np.empty((4, n))
    rests, noises = np.empty((n, count), np.float32), np.empty((n, count), np.float32)
    for site in range(n):
        mean, spread, own, shared, pulled = _fill_rows(words, site, terms, rows), 0.0, 0.0, 0.0, 0.0
        for k in range(count):
            pull, chance = rows[1, k], rows[2, k]
            spread, own = spread + rows[3, k], own + chance * chance
            shared, pulled = shared + chance * pull, pulled + pull * pull
        variance = spread / count + own / (count - 1)
        # Where no neighbour has flipped, the slope is the variance.
        slope = min(max((shared + 1e-9 * variance) / (pulled + 1e-9), variance / 4), 4 * variance)
        sites[0, site], sites[1, site], sites[2, site], sites[3, site] = mean, spread / count, variance, np.sqrt(slope)
        scale = 1 / np.sqrt(slope * (count - 1))
        for k in range(count):
            rests[site, k], noises[site, k] = scale * (rows[2, k] - slope * rows[1, k]), scale * rows[0, k]
    return rests, noises, sites


@reordered_kernel
def flip_responses(words: Any, terms: Any, roots: Any, frozen: Any) -> Any:
    """For each entry of a `frozen` row j and a column i: Cov(z_j - t_j, u_i) over √(a_i·a_j), and |E Δt_i|.

    Δ is the change as z_j goes from 0 to 1. The covariance is E d_j·Δu_i, which needs no sample in which j flips.
    """
    (starts, columns, pairs, _), n, count, one = terms, words.shape[0], 64 * words.shape[1], np.float32(1)
    rows, values, found = np.empty((4, count)), np.empty(count, np.float32), np.zeros((2, pairs.size))
    chances, spreads = np.empty((n, count), np.float32), np.empty((n, count), np.float32)
    for site in range(n):
        mean = _fill_rows(words, site, terms, rows)
        for k in range(count):
            chances[site, k], spreads[site, k] = mean + rows[2, k], rows[3, k]
    for site in range(n):
        if not frozen[site]:
            continue
        own, spread = spreads[site], 0.0
        for k in range(count):
            values[k], spread = (words[site, k >> 6] >> u64(k & 63)) & u64(1), spread + own[k]
        for entry in range(starts[site], starts[site + 1]):
            other, total = columns[entry], np.float32(0)
            gain, chance, variance = np.expm1(pairs[entry]), chances[other], spreads[other]
            rise, fall = np.float32(gain), np.float32(gain / (1 + gain))
            for k in range(count):
                step, shift = (fall, -fall) if values[k] > 0 else (rise, rise)
                total += own[k] * variance[k] * step / (one + chance[k] * shift)
            rest = total - spread * roots[other] ** 2 * pairs[entry]
            found[0, entry], found[1, entry] = rest / (count * roots[site] * roots[other]), abs(total) / spread
    return found


@reordered_kernel
def score_terms(words: Any, terms: Any, slopes: Any, frozen: Any, tests: Any, duals: Any) -> Any:
    """For each test w, its dual y and each sample: w·z and y·u up to constants, Σ y_i·w_i·d_i and Σ w_i²·Cov_ii.

    In w·z, a `frozen` site has t for z.
    """
    count = 64 * words.shape[1]
    rows, sums = np.empty((4, count)), np.zeros((4, len(tests), count))
    for site in range(words.shape[0]):
        _fill_rows(words, site, terms, rows)
        if frozen[site]:
            rows[0] = 0
        for which in range(len(tests)):
            test, dual, slope, excess = tests[which, site], duals[which, site], slopes[site], count / (count - 1)
            seen, rests, local, own = sums[0, which], sums[1, which], sums[2, which], sums[3, which]
            for k in range(count):
                seen[k] += test * (rows[0, k] + rows[2, k])
                rests[k] += dual * (rows[2, k] - slope * rows[1, k])
            for k in range(count):
                local[k] += dual * test * rows[3, k]
                own[k] += test * test * (rows[3, k] + excess * rows[2, k] * rows[2, k])
    return sums


@reordered_kernel
def edge_products(starts: Any, columns: Any, left: Any, right: Any, products: Any) -> None:
    """The entries of left·rightᵀ + right·leftᵀ that the matrix has."""
    for row in range(starts.size - 1):
        own_left, own_right = left[row], right[row]
        for entry in range(starts[row], starts[row + 1]):
            other_left, other_right, total = left[columns[entry]], right[columns[entry]], np.float32(0)
            for k in range(own_left.size):
                total += own_left[k] * other_right[k] + own_right[k] * other_left[k]
            products[entry] = total


@reordered_kernel
def solve_unit(starts: Any, columns: Any, values: Any, given: Any, found: Any, room: Any) -> bool:
    """Solve (I - matrix)·found = given by conjugate gradients. False unless that is safely positive definite."""
    rest, direction, image, n, size = room[0], room[1], room[2], given.size, 0.0
    for k in range(n):
        found[k], rest[k], direction[k] = 0.0, given[k], given[k]
        size += given[k] * given[k]
    enough = 1e-11 * size
    for _ in range(_MOST_ITERATIONS):
        if size <= enough:
            return True
        curvature = 0.0
        for row in range(n):
            total, entry, last = direction[row], u64(starts[row]), u64(starts[row + 1])
            while entry < last:
                total -= values[entry] * direction[u64(columns[entry])]
                entry += u64(1)
            image[row] = total
            curvature += total * direction[row]
        if not curvature > 0:
            break
        step, before, size = size / curvature, size, 0.0
        for k in range(n):
            found[k] += step * direction[k]
            rest[k] -= step * image[k]
            size += rest[k] * rest[k]
        for k in range(n):
            direction[k] = rest[k] + size / before * direction[k]
    return False
