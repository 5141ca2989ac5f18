"""Independent sets to start hardcore chains from."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def greedy_set(starts: Any, neighbours: Any, order: Any) -> Any:
    """The maximal independent set that takes each site in `order` unless a neighbour is taken."""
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
