"""Glauber dynamics and the field dynamics of a hardcore model, with random tosses that are read from a table.

An update occupies a site if no neighbour is occupied and the chain wins a *toss*, whose chance p = λ/(1 + λ) depends on
nothing else. Drawing an independent toss for each chain of a batch costs several times as much as the update itself.

Here one random number serves the whole batch. A *ring* is 64 words of 512 bits, and a word is made of eight 64-bit
*limbs*. Of the `RING` bits that lie in any one limb of all its words, exactly k are set, chosen at random. A step reads
a random word of the ring and rotates its limbs by a random number of bits, which gives a bit for each chain. Every
chain then wins with the chance k/RING, independently of all other steps. A table has two rings, with k = ⌊p·RING⌋ and
k + 1, and the second is read often enough to make the chance p.

So each chain alone is exactly the named chain, and different batches are independent. Two chains of one batch have
tosses whose correlation is about ±1/√RING, so errors must be taken over batches.

The two chains of a coupled pair lie side by side in one vector of twice the width, so that one update serves both.

The lengths of the tuples `width`, `joint_width` and `degree` are known to the compiler, which unrolls the loops over
them. It also removes every branch on an argument that is None.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.random import batch_words, close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import at_eighths, convert, rotated, scratch, swap_halves, tiled, view, zeros

RING = 64 * 64
"""The ways to read a ring, which is also its size in bytes. Two rings leave most of the fastest cache to the states."""
_FRACTION_BITS = 48  # so many bits of a random word choose the site and the ring, and others the place in that ring
_CHUNK = 256  # the sites and the places in the table are drawn for so many steps together
u64 = np.uint64


def toss_table(chance: float) -> tuple[Any, int]:
    """Return the bytes of both rings for tosses with this `chance`, and the chance of the second ring in units of 2⁻⁴⁸.

    The order within the rings is the same in every run, since the law of a chain does not depend on it.
    """
    wins = min(int(chance * RING), RING - 1)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(RING), (8, 1)), axis=1)
    by_word = ranks.reshape(8, 64, 64).transpose(1, 0, 2)  # (word, limb, bit)
    rings = np.packbits([by_word < wins, by_word <= wins], bitorder="little")
    return rings, round((chance * RING - wins) * 2**_FRACTION_BITS)


@hot_kernel
def _draw(state: Any, n: int, second_ring: int, room: Any, count: int) -> None:
    """Fill the two rows of `room` with at least `count` of the `n` sites, and with as many places in a table.

    For a uniform U, the whole part of nU is the site. Its fractional part is again uniform, and chooses the second ring
    with the chance `second_ring`·2⁻⁴⁸. With at most 2¹⁶ sites, that gives a toss its chance to within 2⁻⁴⁴.
    """
    like = zeros(np.uint64, 8)
    generator = scratch(4, like)
    sites, places = view(room[0], 0, zeros(np.uint32, 8)), view(room[1], 0, zeros(np.uint32, 8))
    open_generator(generator, state)
    for group in range((count + 7) // 8):
        word = random_word(generator)
        scaled = (word >> (64 - _FRACTION_BITS)) * n
        fraction = scaled & ((1 << _FRACTION_BITS) - 1)
        is_second = (fraction - second_ring) >> 63  # the difference wraps around if it is negative
        sites[group] = convert(scaled >> _FRACTION_BITS, np.uint32)
        places[group] = convert((word & (RING - 1)) + is_second * RING, np.uint32)
    close_generator(generator, state)


@inlined
def _tosses(rings: Any, place: Any, one_chain: Any) -> Any:
    """Return the chains that win at a `place` in the table, whose last six bits give the rotation of its word."""
    return rotated(view(rings, place & ~63, one_chain)[0], place)


@inlined
def _hold(occupied: Any, held: Any, n: int, state: Any, table: Any, room: Any, one_chain: Any) -> None:
    """Fill `held` with the occupied sites that win a toss. Both chains of a pair get the same tosses."""
    rings, second_ring = table
    places = room[1]
    for first in range(0, n, _CHUNK):
        size = min(_CHUNK, n - first)
        _draw(state, 1, second_ring, room, size)  # the sites are taken in order, so only the places are used
        for k in range(size):
            won = _tosses(rings, places[u64(k)], one_chain)
            held[first + k] = occupied[first + k] & tiled(won, occupied[0])


def workspace() -> Any:
    """Return room for the sites and the places in the table of one chunk of steps, and for reading ahead."""
    return np.zeros((2, _CHUNK + 16), np.uint32)


@inlined
def _any_neighbour(occupied: Any, neighbours: Any, site: Any, degree: Any, none: Any) -> Any:
    """Return the chains in which some neighbour of the `site` is occupied."""
    first = site * u64(len(degree))
    for k in range(len(degree)):
        none |= at_eighths(occupied, neighbours[first + u64(k)])
    return none


@hot_kernel
def tabled_steps(
    bits: Any,
    rounds: int,
    steps: int,
    state: Any,
    width: Any,
    joint_width: Any,
    pairs: Any,
    reads_across: Any,
    degree: Any,
    neighbours: Any,
    has_lone_sites: Any,
    table: Any,
    room: Any,
    held: Any,
    held_table: Any,
) -> None:
    """Make so many `rounds` of so many heat-bath `steps` at random sites.

    For single chains, `pairs` is None and `joint_width` is `width`. For pairs, `bits` holds the sites of the first
    chain and then those of the second, `pairs` is room for one batch, and `joint_width` is twice as long. Unless
    `reads_across` is None, each chain of a pair is blocked by the occupied neighbours in the other.

    `neighbours` lists `len(degree)` neighbours for each site in turn, and a site with fewer repeats one. Each entry is
    8 times the neighbour's number, as `at_eighths` wants it. An isolated site lists itself, so unless `has_lone_sites`
    is None, a site is vacated before its neighbours are read. `table` comes from `toss_table`, and `room` from
    `workspace`.

    `held` is None for Glauber dynamics. For the field dynamics it is room for one batch. Each round then begins with a
    toss from `held_table` for every occupied site, and the sites that win stay occupied throughout the round.
    """
    one_chain, none = zeros(np.uint64, width), zeros(np.uint64, joint_width)
    sites, places = room[0], room[1]
    rings, second_ring = table
    n = neighbours.size // len(degree)
    for batch in range(bits.shape[0]):
        stored = batch_words(bits, batch, one_chain)
        occupied = view(bits[batch], 0, none)
        if pairs is not None:
            occupied, halves = view(pairs, 0, none), view(pairs, 0, one_chain)
            for k in range(n):
                halves[2 * k], halves[2 * k + 1] = stored[k], stored[n + k]
        for _ in range(rounds):
            if held is not None:
                _hold(occupied, view(held, 0, none), n, state, held_table, room, one_chain)
            for done in range(0, steps, _CHUNK):
                size = min(_CHUNK, steps - done)
                _draw(state, n, second_ring, room, size)
                # Sites are read two steps ahead, so that the processor knows early where each step will write.
                upcoming, later = u64(sites[0]), u64(sites[1])
                for step in range(size):
                    site, upcoming, later = upcoming, later, u64(sites[u64(step + 2)])
                    won = tiled(_tosses(rings, places[u64(step)], one_chain), none)
                    if has_lone_sites is not None:
                        occupied[site] = none
                    blocked = _any_neighbour(occupied, neighbours, site, degree, none)
                    if reads_across is not None:
                        blocked = swap_halves(blocked)
                    new = won & ~blocked
                    if held is not None:
                        new |= view(held, 0, none)[site]
                    occupied[site] = new
        if pairs is not None:
            for k in range(n):
                stored[k], stored[n + k] = halves[2 * k], halves[2 * k + 1]
