"""The lightest cuts that a sweep over the sites of a graph meets."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def sweep_cuts(starts: Any, neighbours: Any, weights: Any, order: Any, lightest: Any) -> None:
    """Add the sites in `order`, and lower `lightest[k]` to the cut around each connected piece of k added sites.

    The graph is a CSR matrix of positive weights. The pieces are kept by union and find, with path halving.
    """
    parent = np.full(order.size, -1)
    size = np.ones(order.size, np.int64)
    cut = np.zeros(order.size)
    for site in order:
        parent[site] = root = site
        for edge in range(starts[site], starts[site + 1]):
            other = neighbours[edge]
            if parent[other] < 0:
                cut[root] += weights[edge]
                continue
            while parent[other] != other:
                parent[other] = parent[parent[other]]
                other = parent[other]
            if other != root:
                if size[other] > size[root]:
                    root, other = other, root
                parent[other] = root
                size[root] += size[other]
                cut[root] += cut[other]
            cut[root] -= weights[edge]
        lightest[size[root]] = min(lightest[size[root]], cut[root])
