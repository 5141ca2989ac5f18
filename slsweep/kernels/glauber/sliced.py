"""Multispin-coded updates, for the hardcore model and for Ising couplings of one size.

Bit k of a site's word is chain k, which is also called lane k. In a pair, site i + n is updated with site i, from the
same uniforms. The bits of `held`, which is shaped like the states or is None, stay set.

A lane becomes +1 with a chance p that depends on its count of favourable neighbours, which are those that favour +1.
It tosses fair coins until the first head, and takes that binary digit of p (see `kernels.simd.random`). So the kernel
needs, for each digit, the word of the lanes whose p has a 1 there. The counts fall in groups of four, and within a
group that word is one of 16 unions of the lanes with each count, the `subsets`. A table has a row for each group,
which names the subset for each digit.

A `graph` is (quads, plain, rows, symmetric, used). The first two are as in `kernels.glauber.neighbours`. `rows[i]`
holds the first table row of site i and its degree, or one entry serves all sites. A graph is `symmetric` if it has no
field, and `used` comes from `used_subsets`.

`metropolis` is True, or None for the heat bath. Under the Metropolis rule a spin that is the less likely of its two
values always flips, and only one that is the likelier needs a toss. The tables then hold the chance that this toss
gives +1, and one further entry that says which value is the likelier.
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
from slsweep.kernels.simd.vectors import after, any_set, at_eighths, blend, length, scratch, view, where, zeros

u64 = np.uint64
_ROW_LENGTH = u64(16)
_LIKELIER = PASS  # the entry of a table's row that follows its digits
MIRRORED_DEGREE = 7


@inlined
def _tossed_log_odds(log_odds: float, metropolis: bool) -> float:
    """Return the log-odds of +1 in the toss, for a site whose two values have these log-odds.

    Under the Metropolis rule the likelier value flips with the chance exp(-|log_odds|).
    """
    if not metropolis:
        return log_odds
    staying = np.log(np.expm1(abs(log_odds)))
    return staying if log_odds >= 0 else -staying


@kernel
def hardcore_table(log_fugacities: Any, metropolis: bool) -> Any:
    """Return a row of digits for each fugacity, as `digit_masks` does, and a last mask that says whether λ ≥ 1."""
    masks = np.empty((log_fugacities.size, DIGITS + 1), np.int64)
    for row in range(log_fugacities.size):
        spell(_tossed_log_odds(log_fugacities[row], metropolis), masks[row])
        masks[row, DIGITS] = log_fugacities[row] >= 0
    return -masks


@kernel
def ising_table(betas: Any, unit: float, degrees: Any, fields: Any, first_rows: Any, metropolis: bool) -> Any:
    """Return the table (β, pass, 16·row + digit), in which the rows of the k-th kind of site begin at `first_rows[k]`.

    Bit 3 + r of an entry is that digit of the chance of +1 at the r-th count of the row. So an entry is 8 times the
    number of a subset, which is how `at_eighths` takes it.
    """
    table = np.zeros((betas.size, PASSES, first_rows[-1], 16), np.uint8)
    digits, like = np.zeros(DIGITS + 16 - PASS, np.uint8), zeros(np.uint8, 16)
    rows, only_digits = view(table, 0, like), where(np.uint16((1 << PASS) - 1), 1, like)
    for rung in range(betas.size):
        for kind in range(degrees.size):
            for ups in range(min(degrees[kind] + 1, 4 * (first_rows[kind + 1] - first_rows[kind]))):
                log_odds = 2 * betas[rung] * (unit * (2 * ups - degrees[kind]) + fields[kind])
                spell(_tossed_log_odds(log_odds, metropolis), digits)
                row, bit = first_rows[kind] + ups // 4, 3 + ups % 4
                table[rung, 0, row, _LIKELIER] |= int(metropolis and log_odds >= 0) << bit
                for turn in range(PASSES):
                    own_digits = view(digits, turn * PASS, like)[0] & only_digits
                    rows[(rung * PASSES + turn) * first_rows[-1] + row] |= own_digits << bit
    return table.reshape(betas.size, PASSES, -1)


def used_subsets(table: Any) -> int:
    """Return a mask whose bit s says whether the table names subset s or its complement. No other need be formed."""
    named = np.bincount(table.reshape(-1, 16)[:, : _LIKELIER + 1].ravel() >> 3, minlength=16) > 0
    return int(np.packbits((named | named[::-1])[:8], bitorder="little")[0])


@inlined
def _with_held(word: Any, held: Any, batch: int, site: Any) -> Any:
    return word if held is None else word | batch_words(held, batch, word)[site]


@inlined
def _sort_lanes(ones: Any, twos: Any, flip: Any, used: int, subsets: Any) -> None:
    """Fill `subsets` from the two low bits of each lane's count.

    Subset s holds the lanes with count % 4 = r if bit r of s is set. In the lanes `flip`, every subset is inverted.
    """
    r0, r1, r2, r3 = ~(ones | twos), ones & ~twos, twos & ~ones, ones & twos
    for s, lanes in enumerate((r0 ^ r0, r0, r1, ~twos, r2, ~ones, ones ^ twos, ~r3)):
        if used >> s & 1:
            subsets[s], subsets[15 - s] = lanes ^ flip, ~lanes ^ flip


@inlined
def _classify(spins: Any, codes: Any, graph: Any, more: Any, site: Any, own: Any, subsets: Any, fours: Any) -> Any:
    """Count the favourable neighbours of `own`, which is `site` or its copy in a pair, and fill `subsets` and `fours`.

    Return the site's first table row, its number of groups, and the number of words in `fours`.

    With no field, one row serves up to MIRRORED_DEGREE neighbours. A count of 4 or more has the chance 1 - p, where p
    is that of degree - count, and the digits of 1 - p are the opposites of those of p.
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
    return at_eighths(subsets, table[_ROW_LENGTH * row + u64(k)])


@inlined
def _members(group: int, fours: Any, planes: int) -> Any:
    """The lanes whose count is in a group."""
    members = fours[0] ^ ((group & 1) - 1)
    for plane in range(1, planes):
        members &= fours[plane] ^ ((group >> plane & 1) - 1)
    return members


@inlined
def _new_spins(won: Any, own: Any, table: Any, kind: Any, subsets: Any, fours: Any, metropolis: Any) -> Any:
    """Return the new spins of a site, from the lanes that `won` their toss and the present spins `own`."""
    if metropolis is None:
        return won
    row, groups, planes = kind
    likelier = _digit(table, row, _LIKELIER, subsets)
    for group in range(1, groups):
        likelier = blend(_members(group, fours, planes), _digit(table, row + u64(group), _LIKELIER, subsets), likelier)
    return blend(own ^ likelier, likelier, won)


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
def ising_steps(
    bits: Any, sites: Any, state: Any, width: Any, graph: Any, more: Any, tables: Any, metropolis: Any, held: Any
) -> None:
    """Update `sites` in order. `sites` and `tables` each have one row for all batches, or a row for each."""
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
            plus = _new_spins(plus, spins[site], table[0], (row, groups, planes), subsets, fours, metropolis)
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
    """Compare half a pass of coins, from the `first` on. Return the lanes that are now +1, and those still `left`."""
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
    bits: Any, sites: Any, state: Any, width: Any, graph: Any, more: Any, tables: Any, metropolis: Any, held: Any
) -> None:
    """The same for a pair. Both halves compare one uniform with their chance, which makes the heat bath monotone."""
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
            plus = _new_spins(plus, spins[site], passes[0], kind, subsets, fours, metropolis)
            twin = _new_spins(twin, spins[site + n], passes[0], kind, twin_subsets, twin_fours, metropolis)
            spins[site] = _with_held(plus, held, batch, site)
            spins[site + n] = _with_held(twin, held, batch, site + n)
    close_generator(coins, state)


@inlined
def _any_of_quad(occupied: Any, quads: Any, row: Any) -> Any:
    a, b, c, d = named_words(occupied, quads, row)
    return a | b | c | d


@hot_kernel
def hardcore_steps(
    bits: Any,
    sites: Any,
    state: Any,
    width: Any,
    copies: Any,
    quads: Any,
    more: Any,
    masks: Any,
    kinds: Any,
    metropolis: Any,
    held: Any,
) -> None:
    """Update `sites` in order. `copies` has two items for a pair.

    `masks` is (rung, kind of site, digit), from `hardcore_table`. `kinds` is None if all sites have one fugacity.
    The site is vacated first, so that ABSENT entries, which name the site itself, block nothing.
    """
    none = zeros(np.uint64, width)
    coins, free, own = scratch(COIN_ROOM, none), scratch(2, none), scratch(2, none)
    open_coins(coins, state)
    n, far = u64(bits.shape[1] // len(copies)), bits.shape[1] * length(none) > CACHED_LIMBS
    for batch in range(bits.shape[0]):
        occupied, own_sites = batch_words(bits, batch, none), sites[batch % sites.shape[0]]
        table = masks[batch % masks.shape[0]]
        for step in range(own_sites.size):
            if far:
                fetch_ahead(occupied, quads, more, None, own_sites, step)
            for copy in range(len(copies)):
                site = u64(own_sites[step]) + n * u64(copy)
                own[copy] = occupied[site]
                occupied[site] = none
                blocked = _any_of_quad(occupied, quads, site)
                first, last = further_rows(more, site)
                for row in range(first, last):
                    blocked |= _any_of_quad(occupied, quads, row)
                free[copy] = ~blocked
            kind = 0 if kinds is None else kinds[own_sites[step]]
            # A pair tosses for every lane. Its random numbers then do not depend on its states, which coupling from
            # the past requires.
            won = toss(coins, table, kind, free[0] if len(copies) == 1 else ~none)
            for copy in range(len(copies)):
                site = u64(own_sites[step]) + n * u64(copy)
                chosen = won
                if metropolis is not None:
                    likelier = none | table[kind, DIGITS]
                    chosen = blend(own[copy] ^ likelier, likelier, won)
                occupied[site] = _with_held(chosen & free[copy], held, batch, site)
    close_generator(coins, state)
