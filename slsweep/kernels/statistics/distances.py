"""Hamming distances between states, which are rows of bits, padded to whole vectors of eight 64-bit words."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel
from slsweep.kernels.simd.vectors import popcount, total, view, zeros

WORDS = 8


@kernel
def pairs_by_distance(rows: Any, reach: Any) -> Any:
    """Count the pairs of rows at each distance. A pair counts only if its distance is below the `reach` of both."""
    vectors = view(rows, 0, zeros(np.uint64, WORDS))
    length = rows.shape[1] // WORDS
    counts = np.zeros(64 * rows.shape[1] + 1, np.int64)
    for i in range(len(rows)):
        for j in range(i):
            differing = zeros(np.uint64, WORDS)
            for k in range(length):
                differing = differing + popcount(vectors[i * length + k] ^ vectors[j * length + k])
            distance = total(differing)
            counts[distance] += distance < min(reach[i], reach[j])
    return counts
