"""The rules that the CPU and the GPU share. They work on 64-bit words, which hold one chain to a bit.

A state is an array of words. Word ZERO is all zeros, and stands for a neighbour that a site lacks. Site i has the word
FIRST_SITE + 2i, and the next word is its negation, which a neighbour reads across a negative coupling.

On a tempering ladder, lane 4r + k holds replica k at rung r. One word holds 16 rungs, so a longer ladder has several
states, its *parts*. Word RENEWED then marks the chains that have visited a rung hot enough to forget their past.
"""

import math
from typing import Any

import numpy as np

from slsweep.kernels.glauber.neighbours import add_four
from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.simd.random import DIGITS, spell

ZERO, RENEWED, FIRST_SITE = 0, 1, 2
REPLICAS, RUNGS_IN_PART = 4, 16
LARGEST_DEGREE = 31
"""A count of neighbours has five bits."""

SWEEPS_PER_SWAP = 4
"""Finding the energies and swapping cost about half a sweep."""

PROPOSED = 15 / 16
"""The chance that Metropolis's rule proposes a flip. With 1, an ordered sweep can cycle through a few states."""

MOMENTS = (
    "energy",
    "energy2",
    "magnetization",
    "magnetization2",
    "overlap",
    "overlap2",
    "order",
    "order2",
    "order4",
    "order2_k",
    "link_overlap",
)
"""What `record` sums for each chain. All are per site, or per edge."""

u64 = np.uint64
_EVEN_LANES = u64(0x5555555555555555)
_BELOW_LAST_RUNG = u64(2**60 - 1)


@kernel
def digit_words(log_odds: Any) -> Any:
    """The binary digits of each lane's chance of a random choice, as words (part, kind, digit, count).

    `log_odds` is (kind, count, rung). Sites are of one kind if they have the same degree and field.
    """
    kinds, counts, rungs = log_odds.shape
    words = np.zeros((rungs // RUNGS_IN_PART, kinds, DIGITS, counts), np.uint64)
    digits = np.empty(DIGITS, np.uint64)
    for kind in range(kinds):
        for count in range(counts):
            for rung in range(rungs):
                spell(log_odds[kind, count, rung], digits)
                lanes = u64(2**REPLICAS - 1) << u64(REPLICAS * (rung % RUNGS_IN_PART))
                for k in range(DIGITS):
                    words[rung // RUNGS_IN_PART, kind, k, count] |= digits[k] * lanes
    return words


@inlined
def count_ones(words: Any, degree: int) -> Any:
    """The five bits of each lane's number of ones among the first `degree` of the `words`.

    For the heat bath these are the neighbours that favour +1, and the random choice is the new spin. For Metropolis's
    rule they are the neighbours that oppose the present spin, and the choice is whether to flip it.
    """
    none = words[0] ^ words[0]
    ones = twos = fours = eights = sixteens = none
    for k in range(0, degree, 4):
        a = words[k]
        b = words[k + 1] if k + 1 < degree else none
        c = words[k + 2] if k + 2 < degree else none
        d = words[k + 3] if k + 3 < degree else none
        ones, twos, carry = add_four(ones, twos, a, b, c, d)
        sixteens |= eights & fours & carry
        eights ^= fours & carry
        fours ^= carry
    return ones, twos, fours, eights, sixteens


@inlined
def _choose(mask: Any, chosen: Any, otherwise: Any) -> Any:
    return ((chosen ^ otherwise) & mask) ^ otherwise


@inlined
def _among_two(bits: Any, table: Any, first: Any, least: int, degree: int) -> Any:
    low = table[first + u64(least)]
    return low if degree < least + 1 else _choose(bits[0], table[first + u64(least + 1)], low)


@inlined
def _among_four(bits: Any, table: Any, first: Any, least: int, degree: int) -> Any:
    low = _among_two(bits, table, first, least, degree)
    if degree < least + 2:
        return low
    return _choose(bits[1], _among_two(bits, table, first, least + 2, degree), low)


@inlined
def _among_eight(bits: Any, table: Any, first: Any, least: int, degree: int) -> Any:
    low = _among_four(bits, table, first, least, degree)
    if degree < least + 4:
        return low
    return _choose(bits[2], _among_four(bits, table, first, least + 4, degree), low)


@inlined
def by_count(bits: Any, table: Any, first: Any, degree: int) -> Any:
    """Give each lane its own bit of `table[first + count]`, where `bits` are the bits of its count."""
    word = _among_eight(bits, table, first, 0, degree)
    for least in range(8, degree + 1, 8):
        lanes = (bits[3] if least & 8 else ~bits[3]) & (bits[4] if least & 16 else ~bits[4])
        word = _choose(lanes, _among_eight(bits, table, first, least, degree), word)
    return word


@inlined
def unblocked(words: Any, starts: Any, neighbours: Any, site: Any) -> Any:
    """The lanes in which no neighbour of a hardcore site is occupied."""
    blocked = u64(0)
    for entry in range(starts[site], starts[site + u64(1)]):
        blocked |= words[neighbours[u64(entry)]]
    return ~blocked


@inlined
def set_site(words: Any, site: Any, word: Any) -> None:
    words[u64(FIRST_SITE) + site + site] = word
    words[u64(FIRST_SITE + 1) + site + site] = ~word


@inlined
def agreeing(word: Any) -> Any:
    """The lanes that agree with their partner. Replicas 0 and 1 are partners, and so are 2 and 3."""
    differ = (word ^ (word >> u64(1))) & _EVEN_LANES
    return ~(differ | (differ << u64(1)))


@inlined
def swap_accepted(inverse_temperatures: Any, energies: Any, lane: int, lanes: int, turn: int, uniform: float) -> bool:
    """Metropolis's rule for exchanging a chain with the same replica on the next colder rung.

    Even and odd rungs take turns, so that chains keep their direction along the ladder (Okabe and others).
    """
    rung = lane // REPLICAS
    if (rung + turn) & 1 or lane + REPLICAS >= lanes:
        return False
    step = inverse_temperatures[rung + 1] - inverse_temperatures[rung]
    gain = step * (energies[lane + REPLICAS] - energies[lane])
    return gain >= 0 or uniform < math.exp(gain)


@inlined
def swapped_within(word: Any, accepted: Any) -> Any:
    """Exchange the `accepted` lanes with those on the next rung, where that rung lies in the same word."""
    change = (word ^ (word >> u64(REPLICAS))) & accepted & _BELOW_LAST_RUNG
    return word ^ change ^ (change << u64(REPLICAS))


@inlined
def swapped_across(hotter: Any, colder: Any, accepted: Any) -> Any:
    """Exchange the `accepted` lanes of one part's last rung with the first rung of the next part."""
    shift = u64(64 - REPLICAS)
    change = ((hotter >> shift) ^ colder) & (accepted >> shift)
    return hotter ^ (change << shift), colder ^ change


@inlined
def is_paired(row: int, order_is_overlap: bool) -> bool:
    """Whether a row of the projections weighs the products of partners' spins, and not one chain's spins.

    Row 0 gives the magnetisation and row 1 the overlap. The order parameter's components follow, and then their
    Fourier modes.
    """
    return row == 1 or (row > 1 and order_is_overlap)


@inlined
def record(
    sums: Any, lane: int, energy: float, projections: Any, components: int, link: float, symmetric: bool
) -> None:
    """Add one chain's MOMENTS to `sums` (moment, lane). `projections` has that chain's value for each row."""
    order2 = wave2 = 0.0
    for row in range(2, 2 + components):
        order2 += projections[row] ** 2
    for row in range(2 + components, projections.size):
        wave2 += projections[row] ** 2
    magnetization = projections[0]
    overlap = abs(projections[1]) if symmetric else projections[1]
    sums[0, lane] += energy
    sums[1, lane] += energy * energy
    sums[2, lane] += magnetization
    sums[3, lane] += magnetization * magnetization
    sums[4, lane] += overlap
    sums[5, lane] += overlap * overlap
    sums[6, lane] += math.sqrt(order2)
    sums[7, lane] += order2
    sums[8, lane] += order2 * order2
    sums[9, lane] += wave2
    sums[10, lane] += link
