"""Fortuin–Kasteleyn bonds and Wolff clusters, for all the chains of a word at once."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.random import COIN_ROOM, close_generator, open_coins, toss
from slsweep.kernels.simd.vectors import any_set, scratch, view, zeros

STRETCH = 64
u64 = np.uint64


@hot_kernel
def draw_bonds(bits: Any, state: Any, width: Any, edges: Any, masks: Any, bonds: Any) -> None:
    """Open each satisfied edge with its own probability. `bits` is (site, limb) and `bonds` is (edge, limb).

    A row of `edges` holds two sites, -1 if they attract and 0 if they repel, and the edge's row of `masks`.
    """
    none = zeros(np.uint64, width)
    coins, spins, opened = scratch(COIN_ROOM, none), view(bits, 0, none), view(bonds, 0, none)
    open_coins(coins, state)
    for edge in range(edges.shape[0]):
        satisfied = spins[edges[edge, 0]] ^ spins[edges[edge, 1]] ^ edges[edge, 2]
        opened[edge] = toss(coins, masks, edges[edge, 3], satisfied)
    close_generator(coins, state)


@inlined
def _spread(site: Any, member: Any, opened: Any, starts: Any, links: Any, waiting: Any) -> None:
    waiting[site], own = 0, member[site]
    link, last = u64(starts[site]), u64(starts[site + u64(1)])
    while link < last:
        other = links[link, 0]
        held = member[other]
        gained = own & opened[links[link, 1]] & ~held
        member[other] = held | gained
        waiting[other] |= any_set(gained)
        link += u64(1)


@hot_kernel
def flood(seeds: Any, width: Any, bonds: Any, starts: Any, links: Any, waiting: Any, cluster: Any) -> None:
    """Grow each lane's clusters of the `seeds` in the zeroed `cluster`. `links` lists each site's (neighbour, edge).

    Passes run up and down the sites, and there and back over each stretch, so a cluster grows along many bonds in
    one pass. They visit only the `waiting` sites, which have gained lanes since their last visit; that array is
    padded to whole stretches, and left all zero.
    """
    none = zeros(np.uint64, width)
    member, opened = view(cluster, 0, none), view(bonds, 0, none)
    stretches, count = view(waiting, 0, zeros(np.uint8, STRETCH)), waiting.size // STRETCH
    for seed in seeds:
        member[seed], waiting[seed] = ~none, 1
    upward, visited = True, True
    while visited:
        visited = False
        for done in range(count):
            stretch = done if upward else count - 1 - done
            for rising in (upward, not upward):
                if any_set(stretches[stretch]):
                    place, step = (STRETCH * stretch, 1) if rising else (STRETCH * stretch + STRETCH - 1, -1)
                    for k in range(STRETCH):
                        if waiting[u64(place + step * k)]:
                            _spread(u64(place + step * k), member, opened, starts, links, waiting)
                    visited = True
        upward = not upward
