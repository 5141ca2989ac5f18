"""Swendsen–Wang steps, for 16 lanes at a time or for one chain alone.

`spins` and `bonds` are one batch viewed as uint16, of which `part` picks a column. The clusters are a forest,
`parents` (site, lane). `fields` has β folded in, and is empty where there are none. `sums` holds a number for each
entry of `parents` if there are fields, and `flips` a bit; both are padded to a multiple of 512 entries.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.localization.pinnings import exp_below_one
from slsweep.kernels.simd.random import close_generator, draw_uniforms, open_generator, random_word
from slsweep.kernels.simd.vectors import least, lowest_bit, scratch, unequal, view, where, zeros

LANES, _EDGES = 16, 512
u16, u32, u64 = np.uint16, np.uint32, np.uint64
_ONE = u64(1)


@inlined
def _unite(parents: Any, lane: Any, a: Any, b: Any) -> None:
    """Join two sites' clusters by Rem's union-find, with splicing. No parent has a larger number than its child."""
    above_a, above_b = parents[a, lane], parents[b, lane]
    while above_a != above_b:
        child = a if above_a > above_b else b
        b = b if above_a > above_b else a
        a, above_b = max(above_a, above_b), min(above_a, above_b)
        parents[child, lane] = above_b
        if a == child:
            break
        above_a = parents[a, lane]


@inlined
def _link_bonds(parents: Any, bonds: Any, part: int, starts: Any, links: Any) -> None:
    """Build the forest of the clusters, in 16 lanes at once.

    A site takes the least label of the earlier neighbours that it is bonded to. Only the lanes in which two of those
    labels differ need a union.

    `links` lists each site's (earlier neighbour, edge).
    """
    none = zeros(np.uint32, LANES)
    labels = view(parents, 0, none)
    for site in range(parents.shape[0]):
        own, joined = none + site, u16(0)
        for link in range(u64(starts[site]), u64(starts[site + 1])):
            opened, theirs = bonds[links[link, 1], part], labels[links[link, 0]]
            clashes = u64(opened & joined & unequal(own, theirs))
            while clashes:
                lane = lowest_bit(clashes)
                _unite(parents, lane, own[lane], theirs[lane])
                clashes &= clashes - _ONE
            own, joined = where(opened, least(own, theirs), own), u16(joined | opened)
        labels[site] = own


@inlined
def _link_complete(parents: Any, spins: Any, part: int, lanes: int, state: Any, coupling: float, uniforms: Any) -> None:
    """Build the forest where all pairs have one `coupling`.

    Geometric jumps through the list of pairs visit only those that get a bond if they are satisfied.
    """
    n, used, none = parents.shape[0], uniforms.size, zeros(np.uint32, LANES)
    for site in range(n):
        view(parents, 0, none)[site] = none + site
    for lane in range(lanes):
        later, earlier = 1, -1
        while later < n:
            if used == uniforms.size:
                draw_uniforms(state, uniforms)
                used = 0
            earlier += 1 + int(min(-np.log(uniforms[used]) / abs(2 * coupling), n * n))
            used += 1
            while later <= min(earlier, n - 1):
                earlier, later = earlier - later, later + 1
            if later < n and (spins[earlier, part] ^ spins[later, part]) >> lane & 1 == (coupling < 0):
                _unite(parents, lane, u32(earlier), u32(later))


@inlined
def _draw_flips(flips: Any, state: Any, parents: Any, sums: Any) -> None:
    """Set the bit of each cluster's root in `flips` with the probability (1 - tanh Σ h_i x_i)/2.

    The sum runs over the cluster. On entry, `sums` holds each site's own h_i x_i.
    """
    if not sums.size:
        like = zeros(np.uint64, 8)
        generator = scratch(4, like)
        open_generator(generator, state)
        for word in range(flips.size // 32):
            view(flips, 0, like)[word] = random_word(generator)
        close_generator(generator, state)
        return
    none, lanes = zeros(np.float64, 64), parents.shape[1]
    for site in range(parents.shape[0] - 1, -1, -1):
        for lane in range(lanes):
            above = parents[u64(site), lane]
            sums[u64(above * lanes + lane)] += sums[u64(site * lanes + lane)] * (above != site)
    for word in range(-(-parents.size // 64)):
        total = view(sums, 0, none)[word]
        against = total < 0
        odds = exp_below_one(where(against, total, none - total) * 2)
        draw_uniforms(state, sums[64 * word : 64 * word + 64])
        rarer = view(sums, 0, none)[word] * (odds + 1) < odds
        view(flips, 0, zeros(np.uint64, 1))[word] = zeros(np.uint64, 1) | (rarer ^ against)


@inlined
def _apply(flips: Any, parents: Any, spins: Any, part: int) -> None:
    """Flip every site whose root flips. This uses up `parents`, whose entries become those flips."""
    none = zeros(np.uint32, LANES)
    labels = view(parents, 0, none)
    for site in range(parents.shape[0]):
        above = labels[site]
        labels[site] = where(flips[site], 1, none)
        for lane in range(LANES):
            parents[site, lane] = parents[above[lane], lane]
    for site in range(parents.shape[0]):
        spins[site, part] ^= unequal(labels[site], none)


@inlined
def _flip_clusters(spins: Any, part: int, state: Any, parents: Any, fields: Any, flips: Any, sums: Any) -> None:
    none = zeros(np.float64, LANES)
    for site in range(fields.size):
        view(sums, 0, none)[site] = where(spins[site, part], fields[site], none - fields[site])
    _draw_flips(flips, state, parents, sums)
    _apply(flips, parents, spins, part)


@hot_kernel
def bonded_step(
    spins: Any,
    live: int,
    state: Any,
    bonds: Any,
    starts: Any,
    links: Any,
    parents: Any,
    fields: Any,
    flips: Any,
    sums: Any,
) -> None:
    """One step of the first `live` lanes, whose `bonds` are drawn."""
    for part in range(-(-live // LANES)):
        _link_bonds(parents, bonds, part, starts, links)
        _flip_clusters(spins, part, state, parents, fields, flips, sums)


@kernel
def complete_steps(
    spins: Any, live: int, state: Any, steps: int, coupling: float, parents: Any, fields: Any, flips: Any, sums: Any
) -> None:
    """Make so many steps of the first `live` lanes, on the complete graph."""
    uniforms = np.empty(64)
    for _ in range(steps):
        for part in range(-(-live // LANES)):
            _link_complete(parents, spins, part, min(LANES, live - LANES * part), state, coupling, uniforms)
            _flip_clusters(spins, part, state, parents, fields, flips, sums)


@inlined
def _link_alone(parents: Any, spins: Any, edges: Any, closed: Any, uniforms: Any, bonds: Any) -> None:
    """Draw the bonds of one chain on some edges, and add them to the forest.

    A site's first bond gives it that neighbour's label. The few bonds that join two labels get a union afterwards.

    The first two loops do not branch on anything random.
    """
    count = u64(0)
    for edge in range(edges.shape[0]):
        earlier, later = edges[edge, 0], edges[edge, 1]
        bonds[count, 0], bonds[count, 1] = earlier, later
        count += u64((spins[earlier] ^ spins[later] ^ edges[edge, 2]) & (uniforms[edge] > closed[edge]))
    clashes = u64(0)
    for bond in range(count):
        later = bonds[bond, 1]
        theirs, own = parents[bonds[bond, 0], 0], parents[later, 0]
        parents[later, 0] = min(own, theirs)
        bonds[clashes, 0], bonds[clashes, 1] = own, theirs
        clashes += u64((own != later) & (own != theirs))
    for clash in range(clashes):
        _unite(parents, 0, bonds[clash, 0], bonds[clash, 1])


@kernel
def single_steps(
    spins: Any, state: Any, steps: int, edges: Any, closed: Any, parents: Any, fields: Any, flips: Any, sums: Any
) -> None:
    """Make so many steps of one chain of zeros and ones. A satisfied edge has no bond with the chance `closed`.

    A row of `edges` holds the earlier and the later site, and 1 if they attract. The later sites ascend.
    """
    uniforms, bonds, flipped = np.empty(_EDGES), np.empty((_EDGES + 1, 2), u32), np.empty_like(spins)
    for _ in range(steps):
        for site in range(spins.size):
            parents[site, 0] = site
        for first in range(0, closed.size, _EDGES):
            draw_uniforms(state, uniforms[: (closed.size - first + 7) // 8 * 8])
            _link_alone(parents, spins, edges[first : first + _EDGES], closed[first:], uniforms, bonds)
        for site in range(fields.size):
            sums[site] = fields[site] * (2.0 * spins[site] - 1)
        _draw_flips(flips, state, parents, sums)
        for site in range(spins.size):
            flipped[site] = flips[site >> 4] >> (site & 15) & 1
        for site in range(spins.size):
            flipped[site] = flipped[parents[site, 0]]
        for site in range(spins.size):
            spins[site] ^= flipped[site]
