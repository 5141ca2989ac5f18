"""Glauber dynamics and the field dynamics of a hardcore model, with random tosses that are read from a table.

An update occupies a site if no neighbour is occupied and the chain wins a *toss*, whose chance p = λ/(1 + λ) depends on
nothing else. Drawing an independent toss for each chain of a batch costs several times as much as the update itself.

Here one random number serves the whole batch. A *ring* is a circular array of `RING` bytes, in which each of the eight
bit positions is set in exactly k bytes, chosen at random. A step reads consecutive bytes from a uniformly random place
in the ring, and so gets a bit for each chain. Every chain then wins with the chance k/RING, independently of all other
steps. A table has two rings, with k = ⌊p·RING⌋ and k + 1, and the second is read often enough to make the chance p.

So each chain alone is exactly the named chain, and different batches are independent. Two chains of one batch have
tosses whose correlation is about ±1/√RING, so errors must be taken over batches.

The lengths of the tuples `width`, `reads` and `degree` are known to the compiler, which unrolls the loops over them.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.random import batch_words, close_generator, draw_sites, open_generator, random_word
from slsweep.kernels.simd.vectors import after, at_eighths, convert, scratch, view, zeros

_RING_BITS = 12
RING = 1 << _RING_BITS
"""The bytes of a ring. Two rings leave most of the fastest cache to the states."""
_ROW = RING + 64  # a ring is followed by a copy of its first bytes, so that a read never wraps around
_CHOICE_BITS = 64 - _RING_BITS
_CHUNK = 256  # the sites and the places in the table are drawn for so many steps together
u64 = np.uint64


@lru_cache(maxsize=16)
def toss_table(chance: float) -> tuple[Any, int]:
    """Return the bytes of both rings for tosses with this `chance`, and the chance of the second ring in units of 2⁻⁵².

    The order within the rings is the same in every run, since the law of a chain does not depend on it.
    """
    wins = min(int(chance * RING), RING - 1)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(RING), (8, 1)), axis=1)
    rings = np.packbits([ranks < wins, ranks <= wins], axis=1, bitorder="little")[:, 0]
    return rings[:, np.arange(_ROW) % RING].ravel(), round((chance * RING - wins) * 2**_CHOICE_BITS)


@hot_kernel
def _draw_places(state: Any, second_ring: int, places: Any, count: int) -> None:
    """Draw at least `count` places in a table whose second ring has the chance `second_ring`·2⁻⁵²."""
    like = zeros(np.uint64, 8)
    generator, groups = scratch(4, like), view(places, 0, zeros(np.uint32, 8))
    open_generator(generator, state)
    for group in range((count + 7) // 8):
        word = random_word(generator)
        is_second = ((word >> _RING_BITS) - second_ring) >> 63  # the difference wraps around if it is negative
        groups[group] = convert((word & (RING - 1)) + ((like - is_second) & _ROW), np.uint32)
    close_generator(generator, state)


@inlined
def _hold(occupied: Any, held: Any, n: int, reads: Any, state: Any, table: Any, places: Any, none: Any) -> None:
    """Fill `held` with the occupied sites that win a toss. Both chains of a pair get the same tosses."""
    rings, second_ring = table
    for first in range(0, n, _CHUNK):
        size = min(_CHUNK, n - first)
        _draw_places(state, second_ring, places, size)
        for k in range(size):
            won = view(rings, places[u64(k)], none)[0]
            for copy in range(len(reads)):
                site = first + k + n * copy
                view(held, 0, none)[site] = occupied[site] & won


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
    reads: Any,
    degree: Any,
    neighbours: Any,
    has_lone_sites: Any,
    table: Any,
    room: Any,
    held: Any,
    held_table: Any,
) -> None:
    """Make so many `rounds` of so many heat-bath `steps` at random sites.

    `reads` has one item for a single chain, and two for a pair. Chain k is blocked by the occupied neighbours in chain
    `reads[k]`. `table` comes from `toss_table`, and `room` from `workspace`.

    `neighbours` lists `len(degree)` neighbours for each site in turn, and a site with fewer repeats one. Each entry is
    8 times the neighbour's number, as `at_eighths` wants it. An isolated site lists itself, so unless `has_lone_sites`
    is None, a site is vacated before its neighbours are read.

    `held` is None for Glauber dynamics. For the field dynamics it is room for one batch. Each round then begins with a
    toss from `held_table` for every occupied site, and the sites that win stay occupied throughout the round.
    """
    none = zeros(np.uint64, width)
    sites, places = room[0], room[1]
    rings, second_ring = table
    n = bits.shape[1] // len(reads)
    new = scratch(2, none)
    for batch in range(bits.shape[0]):
        occupied = batch_words(bits, batch, none)
        for _ in range(rounds):
            if held is not None:
                _hold(occupied, held, n, reads, state, held_table, places, none)
            for done in range(0, steps, _CHUNK):
                size = min(_CHUNK, steps - done)
                draw_sites(state, n, sites[: (size + 7) // 8 * 8])
                _draw_places(state, second_ring, places, size)
                # Sites are read two steps ahead, so that the processor knows early where each step will write.
                upcoming, later = u64(sites[0]), u64(sites[1])
                for step in range(size):
                    site, upcoming, later = upcoming, later, u64(sites[u64(step + 2)])
                    won = view(rings, places[u64(step)], none)[0]
                    if has_lone_sites is not None:
                        for copy in range(len(reads)):
                            occupied[site + u64(n * copy)] = none
                    for copy in range(len(reads)):
                        seen = after(occupied, n * reads[copy])
                        new[copy] = won & ~_any_neighbour(seen, neighbours, site, degree, none)
                    for copy in range(len(reads)):
                        if held is not None:
                            new[copy] |= view(held, 0, none)[site + u64(n * copy)]
                        occupied[site + u64(n * copy)] = new[copy]
