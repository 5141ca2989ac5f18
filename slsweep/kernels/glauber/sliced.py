"""Bit-sliced heat-bath updates: hardcore, and Ising couplings of one size. Bit k of a site's word is chain k.

In a pair, site i + n is updated with site i, from the same uniforms. The bits of `held`, which is shaped like the
states or is None, stay set.

An Ising site's counts of favourable neighbours fall in groups of four, and each group has a row in a table.
A `graph` is (quads, plain, rows, symmetric, used): `rows[i]` holds the first row of site i and its degree, or one
entry serves all sites; it is symmetric if there is no field; `used` comes from `used_subsets`.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.neighbours import (
    CACHED_LIMBS,
    CODES,
    PLANES,
    count,
    fetch_ahead,
    further_rows,
    named_words,
    open_codes,
)
from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.simd.random import (
    COIN_ROOM,
    DIGITS,
    FRESH,
    PASS,
    PASSES,
    at_head,
    batch_words,
    claim_pool,
    close_generator,
    compared,
    deal,
    draw_fresh,
    open_coins,
    spell,
    toss,
)
from slsweep.kernels.simd.vectors import after, any_set, at_eighths, blend, length, scratch, zeros

u64 = np.uint64
_SPELLING = u64(16)
MIRRORED_DEGREE = 7


@kernel
def ising_table(betas: Any, unit: float, degrees: Any, fields: Any, first_rows: Any) -> Any:
    """(β, pass, row, digit): bit 3 + r is that digit of P(+1) at the r-th count of the row, for each kind of site."""
    table = np.zeros((betas.size, PASSES, first_rows[-1], 16), np.uint8)
    digits = np.empty(DIGITS, np.uint8)
    for rung in range(betas.size):
        for kind in range(degrees.size):
            for ups in range(min(degrees[kind] + 1, 4 * (first_rows[kind + 1] - first_rows[kind]))):
                spell(2 * betas[rung] * (unit * (2 * ups - degrees[kind]) + fields[kind]), digits)
                for turn in range(PASSES):
                    for k in range(PASS):
                        table[rung, turn, first_rows[kind] + ups // 4, k] |= digits[turn * PASS + k] << 3 + ups % 4
    return table.reshape(betas.size, PASSES, -1)


def used_subsets(table: Any) -> int:
    """Bit s says whether a digit names the subset s of four counts, or its complement."""
    named = np.bincount(table.reshape(-1, 16)[:, :PASS].ravel() >> 3, minlength=16) > 0
    return int(np.packbits((named | named[::-1])[:8], bitorder="little")[0])


@inlined
def _with_held(word: Any, held: Any, batch: int, site: Any) -> Any:
    return word if held is None else word | batch_words(held, batch, word)[site]


@inlined
def _sort_lanes(ones: Any, twos: Any, flip: Any, used: int, subsets: Any) -> None:
    """Bit r of s says whether `subsets[s]` holds the lanes with count % 4 = r; in the lanes `flip`, the reverse."""
    r0, r1, r2, r3 = ~(ones | twos), ones & ~twos, twos & ~ones, ones & twos
    for s, lanes in enumerate((r0 ^ r0, r0, r1, ~twos, r2, ~ones, ones ^ twos, ~r3)):
        if used >> s & 1:
            subsets[s], subsets[15 - s] = lanes ^ flip, ~lanes ^ flip


@inlined
def _classify(spins: Any, codes: Any, graph: Any, more: Any, site: Any, own: Any, subsets: Any, fours: Any) -> Any:
    """Sort the lanes of `own`, a copy of `site`, by their counts. Its first row, its groups, and the bits in `fours`.

    With no field, the first row serves up to MIRRORED_DEGREE neighbours: a count beyond it has the opposite digits
    of degree - count.
    """
    quads, plain, rows, symmetric, used = graph
    kind = site * u64(rows.shape[0] > 1)
    row, degree = u64(rows[kind, 0]), rows[kind, 1]
    ones, twos, planes = count(spins, codes, quads, more, plain, own, fours)
    mirrored, groups = ones ^ ones, degree // 4 + 1
    if symmetric and degree <= MIRRORED_DEGREE:
        mirrored, groups = fours[0], 1
        if degree > 4:
            odd, second = -(degree & 1), -(degree >> 1 & 1)
            ones, twos = ones ^ (mirrored & odd), twos ^ (mirrored & ((ones & ~odd) ^ second))
    _sort_lanes(ones, twos, mirrored, used, subsets)
    return row, groups, planes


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
    digit = coins[0] ^ coins[0]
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


@hot_kernel
def ising_steps(bits: Any, sites: Any, state: Any, width: Any, graph: Any, more: Any, tables: Any, held: Any) -> None:
    none = zeros(np.uint64, width)
    coins, codes = scratch(COIN_ROOM, none), scratch(CODES, none)
    subsets, fours = scratch(16, none), scratch(PLANES, none)
    open_coins(coins, state)
    open_codes(codes, none)
    far = bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        spins, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        table = tables[batch % tables.shape[0]]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(spins, graph[0], more, graph[2], own_sites, step)
            site, left = u64(own_sites[step]), deal(coins, ~none)
            row, groups, planes = _classify(spins, codes, graph, more, site, site, subsets, fours)
            plus, turn = _toss_pass(coins, table[0], row, groups, subsets, fours, planes), 1
            while any_set(left) and turn < PASSES:
                lanes, left = left, deal(coins, left)
                plus |= lanes & _toss_pass(coins, table[turn], row, groups, subsets, fours, planes)
                turn += 1
            spins[site] = _with_held(plus, held, batch, site)
    close_generator(coins, state)


@inlined
def _compare_row(coins: Any, first: int, table: Any, row: Any, subsets: Any) -> Any:
    below = coins[0] ^ coins[0]
    tied = ~below
    for k in range(FRESH - 1, -1, -1):
        below, tied = compared(coins, first + k, _digit(table, row, first + k, subsets), below, tied)
    return below, tied


@inlined
def _compare_half(coins: Any, first: int, table: Any, kind: Any, subsets: Any, fours: Any, plus: Any, left: Any) -> Any:
    """Half a pass, from the `first` coin on: the lanes that have now risen, and those still `left`."""
    row, groups, planes = kind
    below, tied = _compare_row(coins, first, table, row, subsets)
    for group in range(1, groups):
        members = _members(group, fours, planes)
        if groups <= 4 or any_set(members):
            own_below, own_tied = _compare_row(coins, first, table, row + u64(group), subsets)
            below, tied = blend(members, own_below, below), blend(members, own_tied, tied)
    return plus | (left & below), left & tied


@hot_kernel
def ising_pair_steps(
    bits: Any, sites: Any, state: Any, width: Any, graph: Any, more: Any, tables: Any, held: Any
) -> None:
    none = zeros(np.uint64, width)
    coins, codes = scratch(COIN_ROOM, none), scratch(CODES, none)
    subsets, fours = scratch(16, none), scratch(PLANES, none)
    twin_subsets, twin_fours = scratch(16, none), scratch(PLANES, none)
    open_coins(coins, state)
    open_codes(codes, none)
    n, far = u64(bits.shape[1] // 2), bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        spins, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        passes = tables[batch % tables.shape[0]]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(spins, graph[0], more, graph[2], own_sites, step)
                fetch_ahead(after(spins, n), graph[0], more, None, own_sites, step)
            site = u64(own_sites[step])
            kind = _classify(spins, codes, graph, more, site, site, subsets, fours)
            _classify(spins, codes, graph, more, site, site + n, twin_subsets, twin_fours)
            plus, left, twin, twin_left = none, ~none, none, ~none
            for turn in range(PASSES):
                table = passes[turn]
                draw_fresh(coins)
                plus, left = _compare_half(coins, 0, table, kind, subsets, fours, plus, left)
                twin, twin_left = _compare_half(coins, 0, table, kind, twin_subsets, twin_fours, twin, twin_left)
                claim_pool(coins, left | twin_left)
                plus, left = _compare_half(coins, FRESH, table, kind, subsets, fours, plus, left)
                twin, twin_left = _compare_half(coins, FRESH, table, kind, twin_subsets, twin_fours, twin, twin_left)
                if not any_set(left | twin_left):
                    break
            spins[site], spins[site + n] = _with_held(plus, held, batch, site), _with_held(twin, held, batch, site + n)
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
