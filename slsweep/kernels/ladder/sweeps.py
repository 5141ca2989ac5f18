"""Ordered sweeps of one state on the CPU, with a temperature for each lane. See `rules` for the layout.

A word holds only 64 chains, too few to fill a vector. The random choices do not depend on the state, however, so they
are drawn for eight sites at a time, once for each count of neighbours. A site then picks the choice for its count.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.heat_bath import GENERATOR_LIMBS, draw_cells, screen, settle
from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.ladder.rules import FIRST_SITE, by_count, count_neighbours, reference_word, set_site, unblocked
from slsweep.kernels.simd.random import (
    COIN_ROOM,
    DIGITS,
    PASS,
    at_head,
    close_generator,
    deal,
    open_coins,
    open_generator,
    random_word,
)
from slsweep.kernels.simd.vectors import any_set, lowest_bit, scratch, view, where, zeros

SITES_AT_ONCE = 8
u64 = np.uint64


@inlined
def _draw_choices(coins: Any, digits: Any, drawn: int, degree: int, choices: Any) -> None:
    """For each count below `drawn`, the lanes in which the choice comes out as 1, at each of eight sites.

    The counts from `drawn` on have the same chance as the last one drawn.
    """
    none = coins[0] ^ coins[0]
    undecided = ~none
    for first in range(0, DIGITS, PASS):
        left = deal(coins, undecided)
        for count in range(drawn):
            digit = none
            for k in range(PASS - 1, -1, -1):
                digit = at_head(coins, k, none | digits[u64(first + k), u64(count)], digit)
            choices[count] = choices[count] | (digit & undecided) if first else digit
        undecided = left
        if not any_set(undecided):
            break
    for count in range(drawn, degree + 1):
        choices[count] = choices[drawn - 1]


@hot_kernel
def counted_sweeps(words: Any, state: Any, sweeps: int, rule: Any, digits: Any, room: Any) -> None:
    """Sweep an Ising model whose couplings have one size.

    Each row of `runs` holds a range of sites of one kind, that kind, its degree, and how many counts must be drawn.
    The length of the tuple `width` is the largest degree, which the compiler thereby knows.
    """
    neighbours, width, metropolis, runs = rule
    none = zeros(np.uint64, SITES_AT_ONCE)
    coins = scratch(COIN_ROOM, none)
    open_coins(coins, state)
    for _ in range(sweeps):
        for run in range(runs.shape[0]):
            start, stop, kind, degree, drawn = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3], runs[run, 4]
            for first in range(start, stop, SITES_AT_ONCE):
                _draw_choices(coins, digits[kind], drawn, degree, view(room, 0, none))
                for k in range(min(SITES_AT_ONCE, stop - first)):
                    site = u64(first + k)
                    reference = reference_word(words, site, metropolis)
                    bits = count_neighbours(words, neighbours, site, len(width), reference)
                    set_site(words, site, reference ^ by_count(bits, room, u64(k), SITES_AT_ONCE, len(width)))
    close_generator(coins, state)


@hot_kernel
def hardcore_sweeps(words: Any, state: Any, sweeps: int, rule: Any, digits: Any, room: Any) -> None:
    starts, neighbours, runs = rule
    none = zeros(np.uint64, SITES_AT_ONCE)
    coins = scratch(COIN_ROOM, none)
    open_coins(coins, state)
    for _ in range(sweeps):
        for run in range(runs.shape[0]):
            start, stop, kind = runs[run, 0], runs[run, 1], runs[run, 2]
            for first in range(start, stop, SITES_AT_ONCE):
                _draw_choices(coins, digits[kind], 1, 0, view(room, 0, none))
                for k in range(min(SITES_AT_ONCE, stop - first)):
                    site = u64(first + k)
                    set_site(words, site, room[k] & unblocked(words, starts, neighbours, site))
    close_generator(coins, state)


@hot_kernel
def weighted_sweeps(words: Any, state: Any, sweeps: int, rule: Any, betas: Any, rounded_betas: Any) -> None:
    """Sweep an Ising model with real couplings. `betas` has a value for each lane, and `rounded_betas` is float32.

    `site_terms` holds each site's field among neighbours that are all -1, and a bound on the rounding of its sum.
    """
    starts, neighbours, twice_rounded, site_terms, couplings, fields = rule
    none = zeros(np.float32, 64)
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    key = random_word(generator)[0]
    lane_betas = view(rounded_betas, 0, none)[0]
    for _ in range(sweeps):
        for site in range(u64(fields.size)):
            cells = draw_cells(generator)
            key += u64(64)
            first, last = u64(starts[site]), u64(starts[site + u64(1)])
            local = none + site_terms[site, 0]
            for entry in range(first, last):
                local = where(words[neighbours[entry]], local + twice_rounded[entry], local)
            plus, unsure = screen(local * lane_betas, 1.0, 2 * betas[63] * site_terms[site, 1], cells)
            while unsure:
                lane = lowest_bit(unsure)
                exact = fields[site]
                for entry in range(first, last):
                    exact += couplings[entry] * (2.0 * (words[neighbours[entry]] >> lane & u64(1)) - 1)
                plus |= settle(betas[lane] * exact, cells[lane], key + lane) << lane
                unsure &= unsure - u64(1)
            words[u64(FIRST_SITE) + site + site] = plus
    close_generator(generator, state)
