"""The exact kernel of Swendsen–Wang dynamics on a small model."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel


@inlined
def _sum_partitions(sums: Any, parts: Any, inner: Any, first: int, last: int) -> None:
    """For each set of the sites from `first` to `last`, sum over its partitions into clusters.

    A partition counts with the product of its clusters' `parts`, times the chance that no bond joins two of them.
    """
    sums[0] = 1.0
    for whole in range(1 << first, 1 << last, 1 << first):
        lowest = whole & -whole
        total, rest = 0.0, whole ^ lowest
        while True:
            part = whole ^ rest
            if parts[part] and sums[rest]:
                total += parts[part] * sums[rest] * np.exp(inner[part] + inner[rest] - inner[whole])
            if not rest:
                break
            rest = (rest - 1) & (whole ^ lowest)
        sums[whole] = total


@kernel
def cluster_matrix(couplings: Any, fields: Any) -> Any:
    """Swendsen–Wang's transition matrix, by sums over subsets of sites that subtract nothing. β is folded in.

    `inner[S]` is the sum of 2|J| over the satisfied edges inside a set S. So no bond joins two sets A and B with the
    chance exp(inner[A] + inner[B] - inner[A | B]). `connected[S]` is the chance that the bonds inside S connect it,
    which they do if every cluster of its other sites has a bond to its lowest site.
    """
    n, size = fields.size, 1 << fields.size
    matrix, inner, tilt = np.empty((size, size)), np.zeros(size), np.zeros(size)
    connected, parts, sums, flipping = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    for state in range(size):
        for site in range(n - 1, -1, -1):
            spin = 2 * (state >> site & 1) - 1
            for rest in range(0, size, 2 << site):
                pull = 0.0
                for other in range(site + 1, n):
                    if rest >> other & 1:
                        pull += max(2 * couplings[site, other] * spin * (2 * (state >> other & 1) - 1), 0.0)
                inner[rest | 1 << site], tilt[rest | 1 << site] = inner[rest] + pull, tilt[rest] + fields[site] * spin
                parts[rest] = connected[rest] * -np.expm1(-pull)
            _sum_partitions(sums, parts, inner, site + 1, n)
            for rest in range(0, size, 2 << site):
                connected[rest | 1 << site] = sums[rest]
        for sign, result in ((1, flipping), (-1, sums)):
            for part in range(size):
                parts[part] = connected[part] / (1 + np.exp(2 * sign * tilt[part]))
            _sum_partitions(result, parts, inner, 0, n)
        for flipped in range(size):
            kept = (size - 1) ^ flipped
            apart = np.exp(inner[flipped] + inner[kept] - inner[size - 1])
            matrix[state, state ^ flipped] = apart * flipping[flipped] * sums[kept]
    return matrix
