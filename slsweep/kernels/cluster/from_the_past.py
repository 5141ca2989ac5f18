"""Coupling from the past for the random-cluster model with q = 2 (Propp and Wilson).

The heat-bath chain on single bonds is monotone, so the chains from no bonds and from all bonds enclose every other.
Bit 0 of an edge's entry in `bonds` belongs to the lower chain, and bit 1 to the upper. The last site is the ghost,
whose edges stand for the field. `links[starts[site]:starts[site + 1]]` lists a site's (neighbour, edge).
Each update takes its uniform number from a fixed place of one stream, so that the past can be replayed.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.simd.random import uniform_at

u64 = np.uint64
LOWER, UPPER, BOTH = 1, 2, 3


@inlined
def _connected(a: int, b: int, chain: int, starts: Any, links: Any, bonds: Any, marks: Any, queues: Any) -> bool:
    """Search from both sites in turn, so that the cost is that of the smaller cluster or of the shortest loop.

    The last entry of `marks` counts the searches, which spares clearing the others.
    """
    marks[-1] += 2
    own, other = marks[-1], marks[-1] + 1
    ghost = starts.size - 2
    marks[a], marks[b] = own, other
    # The two queues swap roles after each site. Each lies in one half of `queues`.
    head, other_head = 0, queues.size // 2
    tail, other_tail = head + 1, other_head + 1
    queues[head], queues[other_head] = a, b
    while head < tail:
        site = queues[u64(head)]
        # The ghost has too many edges to search from. The other side will reach it if the two are connected.
        if site != ghost:
            head += 1
            for link in range(starts[site], starts[site + 1]):
                neighbour = links[u64(link), 0]
                mark = marks[neighbour]
                is_open = bonds[links[u64(link), 1]] & chain != 0
                if is_open & (mark == other):
                    return True
                is_new = is_open & (mark != own)
                marks[neighbour] = own if is_new else mark
                queues[u64(tail)] = neighbour
                tail += is_new
            if head == tail:
                return False
        own, other = other, own
        head, other_head = other_head, head
        tail, other_tail = other_tail, tail
    return False


@kernel
def run_from_the_past(key: Any, sweeps: int, ends: Any, chances: Any, starts: Any, links: Any, spins: Any) -> int:
    """Run both chains from the time -`sweeps` to 0. If they meet, write a perfect sample of ±1 into `spins`.

    `chances[edge]` holds the probabilities of a bond where its `ends` are not, and are, connected without it.
    Returns the number of sweeps that they took to meet, or 0 if they did not.
    """
    edges, sites = len(ends), starts.size - 1
    bonds = np.full(edges, UPPER, np.uint8)
    marks = np.zeros(sites + 1, np.int64)
    queues = np.empty(2 * sites + 2, np.uint32)
    differing = edges
    met = 0
    for past in range(sweeps, 0, -1):
        for edge in range(edges):
            uniform = uniform_at(key, sites + (past - 1) * edges + edge)
            differing -= bonds[edge] == UPPER
            bonds[edge] = BOTH * (uniform < chances[edge, 0])
            if chances[edge, 0] <= uniform < chances[edge, 1]:
                a, b = ends[edge, 0], ends[edge, 1]
                if _connected(a, b, LOWER, starts, links, bonds, marks, queues):
                    bonds[edge] = BOTH
                elif differing and _connected(a, b, UPPER, starts, links, bonds, marks, queues):
                    bonds[edge] = UPPER
                    differing += 1
        if not (differing or met):
            met = sweeps - past + 1
    if met:
        # Edwards and Sokal: the ghost's cluster is plus, and every other cluster gets a fair sign.
        spins[:] = 0
        for seed in range(sites - 1, -1, -1):
            if spins[seed] == 0:
                spins[seed] = 1 if seed == sites - 1 or uniform_at(key, seed) < 0.5 else -1
                queues[0] = seed
                waiting = 1
                while waiting:
                    waiting -= 1
                    site = queues[waiting]
                    for link in range(starts[site], starts[site + 1]):
                        if bonds[links[link, 1]] and spins[links[link, 0]] == 0:
                            spins[links[link, 0]] = spins[seed]
                            queues[waiting] = links[link, 0]
                            waiting += 1
    return met
