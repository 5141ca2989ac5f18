"""Hops of hardcore particles and the steps of the geometric cluster move, for all the chains of one batch at once.

`bits` holds the packed states. `image` gives each site's image under a symmetry of the graph that is its own inverse.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel
from slsweep.kernels.simd.vectors import view, zeros


@hot_kernel
def bond_disagreements(bits: Any, width: Any, image: Any, edges: Any, bonds: Any) -> None:
    """Fill `bonds` (edge, limb), giving a bond to each edge whose two ends both differ from their images."""
    none = zeros(np.uint64, width)
    spins, opened = view(bits, 0, none), view(bonds, 0, none)
    for edge in range(edges.shape[0]):
        first, second = edges[edge, 0], edges[edge, 1]
        opened[edge] = (spins[first] ^ spins[image[first]]) & (spins[second] ^ spins[image[second]])


@hot_kernel
def swap_with_image(bits: Any, width: Any, image: Any, cluster: Any) -> None:
    """Exchange the values of each site and its image, in the chains in which either belongs to the `cluster`."""
    none = zeros(np.uint64, width)
    spins, member = view(bits, 0, none), view(cluster, 0, none)
    for site in range(image.size):
        other = image[site]
        if site < other:
            change = (spins[site] ^ spins[other]) & (member[site] | member[other])
            spins[site] ^= change
            spins[other] ^= change


@hot_kernel
def hop(bits: Any, width: Any, table: Any, passes: int) -> None:
    """Exchange the values at the two ends of each edge in turn, in the chains where no other neighbour is occupied.

    A row of `table` holds an edge's two sites and then their other neighbours. Each exchange is its own inverse and
    keeps the state's weight, so it keeps the law without any random number.
    """
    none = zeros(np.uint64, width)
    occupied = view(bits, 0, none)
    for _ in range(passes):
        for row in range(table.shape[0]):
            blocked = none
            for column in range(2, table.shape[1]):
                blocked |= occupied[table[row, column]]
            first, second = table[row, 0], table[row, 1]
            change = (occupied[first] ^ occupied[second]) & ~blocked
            occupied[first] ^= change
            occupied[second] ^= change
