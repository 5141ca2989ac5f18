"""Compare every two rows of bits by XOR and population count, for second moments and for Hamming distances."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, kernel
from slsweep.kernels.simd.vectors import popcount, scratch, total, view, zeros

TILE = 4  # the sums of a TILE × TILE square of pairs stay in registers
LIMBS = 8  # in one vector
_SUMS = TILE * TILE
# So many rows are copied into the upper triangle together. If their length is a power of two, more would push each
# other out of the fastest cache.
_MIRRORED_ROWS = 8
_BAND = 128  # rows that stay in cache together


@hot_kernel
def count_disagreements(rows: Any, counts: Any) -> None:
    """Add to the lower triangle of `counts` the number of bits in which each two rows differ.

    The rows come in whole tiles, and each is a whole number of LIMBS long.
    """
    none = zeros(np.uint64, LIMBS)
    words, length, sums = view(rows, 0, none), rows.shape[1] // LIMBS, scratch(_SUMS, none)
    for band in range(0, rows.shape[0], _BAND):
        for i in range(band, rows.shape[0], TILE):
            for j in range(band, min(band + _BAND, i + 1), TILE):
                for cell in range(_SUMS):
                    sums[cell] = none
                for k in range(length):
                    for a in range(TILE):
                        for b in range(TILE):
                            sums[a * TILE + b] += popcount(words[(i + a) * length + k] ^ words[(j + b) * length + k])
                for a in range(TILE):
                    for b in range(TILE):
                        counts[np.uint64(i + a), np.uint64(j + b)] += total(sums[a * TILE + b])


@hot_kernel
def fill_covariance(counts: Any, samples: int, mean: Any, covariance: Any) -> None:
    """The covariance of ±1 spins, with the subtraction done in double precision."""
    scale = 2 / samples
    for top in range(0, mean.size, _MIRRORED_ROWS):
        bottom = min(top + _MIRRORED_ROWS, mean.size)
        for i in range(top, bottom):
            for j in range(i + 1):
                covariance[i, j] = 1 - scale * counts[i, j] - mean[i] * mean[j]
        for j in range(bottom):
            for i in range(max(top, j + 1), bottom):
                covariance[j, i] = covariance[i, j]


@kernel
def pairs_by_distance(rows: Any, reach: Any) -> Any:
    """Count the pairs of rows at each Hamming distance. Each row is a state, padded to a whole number of LIMBS.

    A pair counts only if its distance is below the `reach` of both rows.
    """
    vectors = view(rows, 0, zeros(np.uint64, LIMBS))
    length = rows.shape[1] // LIMBS
    counts = np.zeros(64 * rows.shape[1] + 1, np.int64)
    for i in range(len(rows)):
        for j in range(i):
            differing = zeros(np.uint64, LIMBS)
            for k in range(length):
                differing = differing + popcount(vectors[i * length + k] ^ vectors[j * length + k])
            distance = total(differing)
            counts[distance] += distance < min(reach[i], reach[j])
    return counts
