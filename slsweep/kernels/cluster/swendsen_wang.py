"""Swendsen–Wang steps, for 16 lanes at a time or for one chain alone.

`spins` and `bonds` are one batch viewed as uint16, of which `part` picks a column. The clusters are a forest,
`parents`, in which site i of lane k is the node i·lanes + k. No parent has a larger number than its child. `fields` has
β folded in, and is empty where there are none. `sums` holds a number for each node if there are fields, and `flips` a
bit; both are padded to a multiple of 512 entries.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.localization.pinnings import exp_below_one
from slsweep.kernels.simd.random import close_generator, draw_uniforms, open_generator, random_word
from slsweep.kernels.simd.vectors import least, lowest_bit, scratch, unequal, view, where, zeros

LANES = 16
_EDGES = 512  # that are drawn before their clusters are joined
_NOTED = 128  # edges, with 16 lanes each, that are noted before their clusters are joined
u16, u32, u64 = np.uint16, np.uint32, np.uint64
_ONE = u64(1)


@inlined
def _splice(parents: Any, a: Any, b: Any, pairs: Any, count: Any) -> Any:
    """Make one step of Rem's union-find towards joining the nodes a and b.

    The node with the larger parent is moved under the other parent. Unless it was a root, or the parents were equal,
    the two parents must still be joined, and are appended to the first `count` `pairs`. Return the new count.
    """
    above_a, above_b = parents[a], parents[b]
    child = a if above_a > above_b else b
    larger, smaller = max(above_a, above_b), min(above_a, above_b)
    parents[child] = smaller
    pairs[count, 0], pairs[count, 1] = larger, smaller
    return count + u64((larger != smaller) & (larger != child))


@inlined
def _unite(parents: Any, pairs: Any, count: Any) -> None:
    """Join the clusters of each of the first `count` `pairs` of nodes.

    A union takes a random number of steps, so a loop for each would end in a mispredicted branch. Here all the pairs
    take their steps by turns. That is safe, since a step never changes what the forest and the pairs together connect.
    """
    while count:
        left = u64(0)
        for pair in range(count):
            left = _splice(parents, pairs[pair, 0], pairs[pair, 1], pairs, left)
        count = left


@inlined
def _unite_noted(parents: Any, noted: Any, masks: Any, pairs: Any) -> None:
    """Join the nodes `noted[0, k]` and `noted[1, k]` for each set bit k of the `masks`, and clear the masks."""
    words, count = view(masks, 0, zeros(np.uint64, 1)), u64(0)
    for word in range(_NOTED // 4):
        waiting = words[word][0]
        words[word] = zeros(np.uint64, 1)
        while waiting:
            k = u64(64 * word) + lowest_bit(waiting)
            count = _splice(parents, noted[0, k], noted[1, k], pairs, count)
            waiting &= waiting - _ONE
    _unite(parents, pairs, count)


@kernel
def _link_bonds(parents: Any, bonds: Any, part: int, starts: Any, links: Any) -> None:
    """Build the forest of the clusters, in 16 lanes at once.

    A site takes the least label of the earlier neighbours that it is bonded to. Only the lanes in which two of those
    labels differ need a union, and they are noted for later.

    `links` lists each site's (earlier neighbour, edge).
    """
    none, pairs = zeros(np.uint32, LANES), np.empty((_NOTED * LANES, 2), u32)
    noted, masks, count = np.empty((2, _NOTED * LANES), u32), np.zeros(_NOTED, u16), u64(0)
    labels, own_noted, their_noted = view(parents, 0, none), view(noted, 0, none), view(noted, _NOTED * LANES, none)
    for lane in range(LANES):
        parents[lane] = lane
    first_nodes = labels[0]
    for site in range(starts.size - 1):
        own, joined = first_nodes + LANES * site, u16(0)
        for link in range(u64(starts[site]), u64(starts[site + 1])):
            opened, theirs = bonds[links[link, 1], part], labels[links[link, 0]]
            clashes = opened & joined & unequal(own, theirs)
            own_noted[count], their_noted[count], masks[count] = own, theirs, clashes
            count += u64(clashes != 0)
            if count == _NOTED:
                _unite_noted(parents, noted, masks, pairs)
                count = u64(0)
            own, joined = where(opened, least(own, theirs), own), u16(joined | opened)
        labels[site] = own
    _unite_noted(parents, noted, masks, pairs)


@inlined
def _link_complete(
    parents: Any, spins: Any, part: int, lanes: int, state: Any, coupling: float, uniforms: Any, bonds: Any
) -> None:
    """Build the forest where all pairs have one `coupling`.

    Geometric jumps through the list of pairs visit only those that get a bond if they are satisfied.
    """
    n, used, count = len(spins), uniforms.size, u64(0)
    for node in range(parents.size):
        parents[node] = node
    for lane in range(lanes):
        later, earlier = 1, -1
        while later < n:
            if used == uniforms.size:
                _unite(parents, bonds, count)
                draw_uniforms(state, uniforms)
                used, count = 0, u64(0)
            earlier += 1 + int(min(-np.log(uniforms[used]) / abs(2 * coupling), n * n))
            used += 1
            while later <= min(earlier, n - 1):
                earlier, later = earlier - later, later + 1
            if later < n:
                bonds[count, 0], bonds[count, 1] = LANES * earlier + lane, LANES * later + lane
                count += u64((spins[earlier, part] ^ spins[later, part]) >> lane & 1 == (coupling < 0))
    _unite(parents, bonds, count)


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
    none = zeros(np.float64, 64)
    for node in range(parents.size - 1, -1, -1):
        above = parents[u64(node)]
        sums[above] += sums[u64(node)] * (above != node)
    for word in range(-(-parents.size // 64)):
        total = view(sums, 0, none)[word]
        against = total < 0
        odds = exp_below_one(where(against, total, none - total) * 2)
        draw_uniforms(state, sums[64 * word : 64 * word + 64])
        rarer = view(sums, 0, none)[word] * (odds + 1) < odds
        view(flips, 0, zeros(np.uint64, 1))[word] = zeros(np.uint64, 1) | (rarer ^ against)


@inlined
def _apply(flips: Any, parents: Any, spins: Any, part: int) -> None:
    """Flip every site whose root flips. Each node takes its parent's bit of `flips`, which is final by then."""
    for site in range(len(spins)):
        flipped = 0
        for lane in range(LANES):
            flipped |= flips[parents[u64(LANES * site + lane)] >> u32(4)] & (1 << lane)
        flips[site] = flipped
        spins[site, part] ^= flipped


@inlined
def _flip_clusters(spins: Any, part: int, state: Any, parents: Any, fields: Any, flips: Any, sums: Any) -> None:
    none = zeros(np.float64, LANES)
    for site in range(fields.size):
        view(sums, 0, none)[site] = where(spins[site, part], fields[site], none - fields[site])
    _draw_flips(flips, state, parents, sums)
    _apply(flips, parents, spins, part)


@kernel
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
    uniforms, bonds = np.empty(64), np.empty((64, 2), u32)
    for _ in range(steps):
        for part in range(-(-live // LANES)):
            _link_complete(parents, spins, part, min(LANES, live - LANES * part), state, coupling, uniforms, bonds)
            _flip_clusters(spins, part, state, parents, fields, flips, sums)


@inlined
def _link_alone(parents: Any, spins: Any, edges: Any, closed: Any, uniforms: Any, bonds: Any) -> None:
    """Draw the bonds of one chain on some edges, and add them to the forest.

    A site's first bond gives it that neighbour's label. The few bonds that join two labels get a union afterwards.
    """
    count = u64(0)
    for edge in range(edges.shape[0]):
        earlier, later = edges[edge, 0], edges[edge, 1]
        bonds[count, 0], bonds[count, 1] = earlier, later
        count += u64((spins[earlier] ^ spins[later] ^ edges[edge, 2]) & (uniforms[edge] > closed[edge]))
    clashes = u64(0)
    for bond in range(count):
        later = bonds[bond, 1]
        theirs, own = parents[bonds[bond, 0]], parents[later]
        parents[later] = min(own, theirs)
        bonds[clashes, 0], bonds[clashes, 1] = own, theirs
        clashes += u64((own != later) & (own != theirs))
    _unite(parents, bonds, clashes)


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
            parents[site] = site
        for first in range(0, closed.size, _EDGES):
            draw_uniforms(state, uniforms[: (closed.size - first + 7) // 8 * 8])
            _link_alone(parents, spins, edges[first : first + _EDGES], closed[first:], uniforms, bonds)
        for site in range(fields.size):
            sums[site] = fields[site] * (2.0 * spins[site] - 1)
        _draw_flips(flips, state, parents, sums)
        for site in range(spins.size):
            flipped[site] = flips[site >> 4] >> (site & 15) & 1
        for site in range(spins.size):
            flipped[site] = flipped[parents[site]]
        for site in range(spins.size):
            spins[site] ^= flipped[site]
