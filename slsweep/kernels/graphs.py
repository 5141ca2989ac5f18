"""Single passes over a graph: independent sets to start hardcore chains from, light cuts, and colourings.

The neighbours of site i are `neighbours[starts[i]:starts[i + 1]]`, as in a CSR matrix.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def greedy_set(starts: Any, neighbours: Any, order: Any) -> Any:
    """Return the maximal independent set that takes each site in `order` unless a neighbour is taken."""
    taken = np.zeros(order.size, np.int8)
    for site in order:
        taken[site] = 1
        for edge in range(starts[site], starts[site + 1]):
            if taken[neighbours[edge]]:
                taken[site] = 0
    return taken


@kernel
def isolated_sites(proposed: Any, starts: Any, neighbours: Any) -> Any:
    """Packed states without the sites that have a proposed neighbour."""
    kept = proposed.copy()
    for batch in range(proposed.shape[0]):
        for site in range(proposed.shape[1]):
            for edge in range(starts[site], starts[site + 1]):
                for limb in range(proposed.shape[2]):
                    kept[batch, site, limb] &= ~proposed[batch, neighbours[edge], limb]
    return kept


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


@kernel
def colouring(starts: Any, neighbours: Any) -> Any:
    """Give each site in turn the least colour that none of its earlier neighbours has."""
    colours = np.zeros(starts.size - 1, np.int64)
    seen_by = np.full(starts.size, -1)
    for site in range(colours.size):
        for entry in range(starts[site], starts[site + 1]):
            if neighbours[entry] < site:
                seen_by[colours[neighbours[entry]]] = site
        while seen_by[colours[site]] == site:
            colours[site] += 1
    return colours


@kernel
def scan_stages(starts: Any, neighbours: Any) -> Any:
    """Give each site the stage after the last one among its earlier neighbours."""
    stages = np.zeros(starts.size - 1, np.int64)
    for site in range(stages.size):
        for entry in range(starts[site], starts[site + 1]):
            if neighbours[entry] < site:
                stages[site] = max(stages[site], stages[neighbours[entry]] + 1)
    return stages
