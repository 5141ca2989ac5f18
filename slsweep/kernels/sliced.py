"""Bit-sliced heat-bath updates: hardcore, and Ising couplings of one size. Bit k of a site's word is chain k.

In a pair, site i + n is updated with site i, from the same uniforms. The bits of `held`, which is shaped like the
states or is None, stay set.

An Ising site's counts of favourable neighbours fall in groups of four, and each group has a row in a table.
`rows[i]` holds the first row of site i and its degree; one entry alone serves all sites.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.quads import (
    CACHED_LIMBS,
    CODES,
    PLANES,
    count,
    fetch_ahead,
    further_rows,
    named_words,
    open_codes,
)
from slsweep.kernels.random import (
    COIN_ROOM,
    DIGITS,
    PASS,
    PASSES,
    at_head,
    batch_words,
    close_generator,
    compare_pass,
    deal,
    open_coins,
    spell,
    toss,
)
from slsweep.kernels.vectors import after, any_set, at_eighths, blend, length, scratch, zeros

_PAIR_PLANES, _PAIR_DIGITS = 2 * PLANES, 2 * PASS
u64 = np.uint64
_SPELLING = u64(16)


@kernel
def ising_table(betas: Any, unit: float, degrees: Any, fields: Any, first_rows: Any) -> Any:
    """(β, pass, row, digit): bit 3 + r is that digit of P(+1) at the r-th count of the row, for each kind of site."""
    table = np.zeros((betas.size, PASSES, first_rows[-1], 16), np.uint8)
    digits = np.empty(DIGITS, np.uint8)
    for rung in range(betas.size):
        for kind in range(degrees.size):
            for ups in range(degrees[kind] + 1):
                spell(2 * betas[rung] * (unit * (2 * ups - degrees[kind]) + fields[kind]), digits)
                for turn in range(PASSES):
                    for k in range(PASS):
                        table[rung, turn, first_rows[kind] + ups // 4, k] |= digits[turn * PASS + k] << 3 + ups % 4
    return table.reshape(betas.size, PASSES, -1)


@inlined
def _with_held(word: Any, held: Any, batch: int, site: Any) -> Any:
    return word if held is None else word | batch_words(held, batch, word)[site]


@inlined
def _sort_lanes(ones: Any, twos: Any, subsets: Any) -> None:
    """Bit r of s says whether `subsets[s]` holds the lanes with count % 4 = r. The first and last never change."""
    r0, r1, r2, r3 = ~(ones | twos), ones & ~twos, twos & ~ones, ones & twos
    subsets[1], subsets[2], subsets[3], subsets[4], subsets[5] = r0, r1, ~twos, r2, ~ones
    subsets[6], subsets[7], subsets[8], subsets[9], subsets[10] = ones ^ twos, ~r3, r3, ~(ones ^ twos), ones
    subsets[11], subsets[12], subsets[13], subsets[14] = ~r2, twos, ~r1, ~r0


@inlined
def _own_rows(rows: Any, site: Any) -> Any:
    entry = site * u64(rows.shape[0] > 1)
    return u64(rows[entry, 0]), rows[entry, 1]


@inlined
def _digit(table: Any, row: Any, k: int, subsets: Any) -> Any:
    return at_eighths(subsets, table[_SPELLING * row + u64(k)])


@inlined
def _members(group: int, fours: Any, planes: int) -> Any:
    """The lanes whose count is in a group."""
    members = fours[0] ^ ((group & 1) - 1)
    for plane in range(1, planes):
        members &= fours[plane] ^ ((group >> plane & 1) - 1)
    return members


@inlined
def _digit_at_head(coins: Any, table: Any, row: Any, subsets: Any) -> Any:
    digit = subsets[0] ^ subsets[0]
    for k in range(PASS - 1, -1, -1):
        digit = at_head(coins, k, _digit(table, row, k, subsets), digit)
    return digit


@inlined
def _toss_pass(coins: Any, table: Any, row: Any, groups: Any, subsets: Any, fours: Any, planes: int) -> Any:
    """The lanes that win with the coins just dealt."""
    won = _digit_at_head(coins, table, row, subsets)
    for group in range(1, groups):
        members = _members(group, fours, planes)
        if groups <= 4 or any_set(members):
            won = blend(members, _digit_at_head(coins, table, row + u64(group), subsets), won)
    return won


@inlined
def _mirrored(ones: Any, twos: Any, lanes: Any, degree: int) -> Any:
    """The two low bits of the counts, with degree - count in `lanes`."""
    odd, second = -(degree & 1), -(degree >> 1 & 1)
    return ones ^ (lanes & odd), twos ^ (lanes & ((ones & ~odd) ^ second))


@hot_kernel
def ising_steps(
    bits: Any,
    sites: Any,
    state: Any,
    width: Any,
    quads: Any,
    more: Any,
    plain: bool,
    rows: Any,
    tables: Any,
    held: Any,
    symmetric: bool,
) -> None:
    """With no field (`symmetric`), the first row serves up to seven neighbours: larger counts go by their opposite."""
    none = zeros(np.uint64, width)
    coins, codes = scratch(COIN_ROOM, none), scratch(CODES, none)
    subsets, fours = scratch(16, none), scratch(PLANES, none)
    open_coins(coins, state)
    open_codes(codes, none)
    subsets[0], subsets[15] = none, ~none
    far = bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        spins, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        table = tables[batch % tables.shape[0]]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(spins, quads, more, rows, own_sites, step)
            site, left = u64(own_sites[step]), deal(coins, ~none)
            row, degree = _own_rows(rows, site)
            ones, twos, planes = count(spins, codes, quads, more, plain, site, fours)
            plus, groups = none, degree // 4 + 1
            if symmetric and degree < 8:
                plus, groups = fours[0], 1
                if degree > 4:
                    ones, twos = _mirrored(ones, twos, plus, degree)
            _sort_lanes(ones, twos, subsets)
            plus ^= _toss_pass(coins, table[0], row, groups, subsets, fours, planes)
            turn = 1
            while any_set(left) and turn < PASSES:
                lanes, left = left, deal(coins, left)
                plus ^= lanes & _toss_pass(coins, table[turn], row, groups, subsets, fours, planes)
                turn += 1
            spins[site] = _with_held(plus, held, batch, site)
    close_generator(coins, state)


@inlined
def _look_up(table: Any, row: Any, groups: Any, subsets: Any, fours: Any, planes: int, digits: Any) -> None:
    for k in range(PASS):
        digits[k] = _digit(table, row, k, subsets)
    for group in range(1, groups):
        members = _members(group, fours, planes)
        if groups <= 4 or any_set(members):
            for k in range(PASS):
                digits[k] = blend(members, _digit(table, row + u64(group), k, subsets), digits[k])


@hot_kernel
def ising_pair_steps(
    bits: Any, sites: Any, state: Any, width: Any, quads: Any, more: Any, plain: bool, rows: Any, tables: Any, held: Any
) -> None:
    none = zeros(np.uint64, width)
    coins, codes = scratch(COIN_ROOM, none), scratch(CODES, none)
    subsets, fours, planes = scratch(32, none), scratch(_PAIR_PLANES, none), 1
    digits, below, tied = scratch(_PAIR_DIGITS, none), scratch(2, none), scratch(2, none)
    open_coins(coins, state)
    open_codes(codes, none)
    subsets[0], subsets[15], subsets[16], subsets[31] = none, ~none, none, ~none
    n, far = u64(bits.shape[1] // 2), bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        spins, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        table = tables[batch % tables.shape[0]]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(spins, quads, more, rows, own_sites, step)
            site = u64(own_sites[step])
            row, degree = _own_rows(rows, site)
            for copy in range(2):
                upper = after(fours, PLANES * copy)
                ones, twos, planes = count(spins, codes, quads, more, plain, site + n * u64(copy), upper)
                _sort_lanes(ones, twos, after(subsets, 16 * copy))
                below[copy], tied[copy] = none, ~none
            for turn in range(PASSES):
                for copy in range(2):
                    lanes, upper = after(subsets, 16 * copy), after(fours, PLANES * copy)
                    _look_up(table[turn], row, degree // 4 + 1, lanes, upper, planes, after(digits, PASS * copy))
                if compare_pass(coins, digits, below, tied):
                    break
            for copy in range(2):
                spins[site + n * u64(copy)] = _with_held(below[copy], held, batch, site + n * u64(copy))
    close_generator(coins, state)


@inlined
def _any_of_quad(occupied: Any, quads: Any, row: Any) -> Any:
    a, b, c, d = named_words(occupied, quads, row)
    return a | b | c | d


@hot_kernel
def hardcore_steps(
    bits: Any, sites: Any, state: Any, width: Any, copies: Any, quads: Any, more: Any, masks: Any, held: Any
) -> None:
    """The site is vacated first, so that ABSENT entries block nothing. `masks` has a row for each fugacity."""
    none = zeros(np.uint64, width)
    coins, free = scratch(COIN_ROOM, none), scratch(2, none)
    open_coins(coins, state)
    n, far = u64(bits.shape[1] // len(copies)), bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        occupied, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        rung = batch % masks.shape[0]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(occupied, quads, more, None, own_sites, step)
            for copy in range(len(copies)):
                site = u64(own_sites[step]) + n * u64(copy)
                occupied[site] = none
                blocked = _any_of_quad(occupied, quads, site)
                first, last = further_rows(more, site)
                for row in range(first, last):
                    blocked |= _any_of_quad(occupied, quads, row)
                free[copy] = ~blocked
            won = toss(coins, masks, rung, free[0] | free[len(copies) - 1])
            for copy in range(len(copies)):
                site = u64(own_sites[step]) + n * u64(copy)
                occupied[site] = _with_held(won & free[copy], held, batch, site)
    close_generator(coins, state)
