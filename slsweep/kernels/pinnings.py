"""Loops over the many small models that are left when some sites are pinned."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def pinned_correlations(table: Any, places: Any, strides: Any) -> Any:
    """Return the probability of each feasible pinning, and its correlation matrix less the identity.

    `table` holds the log probability of every pinning, and `places` (set of sites, values) are positions in it. To pin
    a free site as well, subtract its entry of `strides` (set of sites, free site) once for 1, and twice for 0.
    """
    free, count = strides.shape[1], 0
    chances, matrices, halves = np.empty(places.size), np.zeros((places.size, free, free)), np.empty(free)
    for row in range(len(places)):
        for place in places[row]:
            if table[place] == -np.inf:
                continue
            for i in range(free):
                first = strides[row, i]
                halves[i] = (table[place - first] + table[place - 2 * first]) / 2  # the log of a standard deviation
                for j in range(i):
                    second, scale = strides[row, j], halves[i] + halves[j]
                    if scale > -np.inf:  # a frozen site is correlated with nothing
                        both = place - first - second
                        alike = np.exp(table[both] + table[both - first - second] - scale)
                        unlike = np.exp(table[both - first] + table[both - second] - scale)
                        matrices[count, i, j] = matrices[count, j, i] = alike - unlike
            chances[count] = np.exp(table[place])
            count += 1
    return chances[:count], matrices[:count]


@kernel
def eigenvalue_limits(matrices: Any) -> Any:
    """Return tr(M⁴)^¼ for each symmetric matrix M. No eigenvalue exceeds it."""
    limits, size = np.empty(len(matrices)), matrices.shape[1]
    for k in range(len(matrices)):
        trace = 0.0
        for i in range(size):
            for j in range(i + 1):
                entry = 0.0  # of M²
                for m in range(size):
                    entry += matrices[k, i, m] * matrices[k, j, m]
                trace += entry * entry * (1 if i == j else 2)
        limits[k] = np.sqrt(np.sqrt(trace))
    return limits


@kernel
def piece_couplings(starts: Any, columns: Any, values: Any, sites: Any) -> Any:
    """Return the dense couplings of each connected piece of a CSR matrix. A row of `sites` lists the sites of one."""
    pieces, size = sites.shape
    couplings, place = np.zeros((pieces, size, size)), np.empty(starts.size - 1, np.int64)
    for piece in range(pieces):
        for k in range(size):
            place[sites[piece, k]] = k
        for k in range(size):
            for entry in range(starts[sites[piece, k]], starts[sites[piece, k] + 1]):
                couplings[piece, k, place[columns[entry]]] = values[entry]
    return couplings
