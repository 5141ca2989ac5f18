"""Ordered sweeps of one state on the CPU, with a temperature for each lane. See `rules` for the layout.

A word holds only 64 chains, too few to fill a vector, so eight sites of one stage are updated at a time. Their random
choices are drawn once for each count of neighbours, and each lane then picks the choice for its own count.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from slsweep.kernels.glauber.heat_bath import GENERATOR_LIMBS, draw_cells, screen, settle
from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, by_count, count_ones, set_site, unblocked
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
from slsweep.kernels.simd.vectors import Vector, any_set, lowest_bit, scratch, view, where, zeros

SITES_AT_ONCE = 8
_TWICE = 2 * SITES_AT_ONCE
u64 = np.uint64


@intrinsic
def _gather(_: Any, words: Any, indices: Any, first: Any, stride: Any) -> Any:
    """The vector of `words[indices[first + k * stride]]`. Single loads beat the processors' own gather instructions."""
    vector = Vector(types.uint64, SITES_AT_ONCE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(words)(context, builder, args[0]).data
        places = context.make_array(indices)(context, builder, args[1]).data
        gathered = vector.llvm(None)
        for k in map(args[2].type, range(SITES_AT_ONCE)):
            place = builder.load(builder.gep(places, [builder.add(args[2], builder.mul(args[3], k))]))
            word = builder.load(builder.gep(data, [builder.zext(place, k.type)]))
            gathered = builder.insert_element(gathered, word, k)
        return gathered

    return vector(words, indices, types.intp, types.intp), emit


@intrinsic
def _with_negations(_: Any, words: Any) -> Any:
    """A vector of twice the length, in which each word is followed by its negation."""
    order = ir.VectorType(ir.IntType(32), _TWICE)([k // 2 + k % 2 * SITES_AT_ONCE for k in range(_TWICE)])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.shuffle_vector(args[0], builder.not_(args[0]), order)

    return Vector(types.uint64, _TWICE)(words), emit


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

    A row of `runs` holds a range of sites of one stage and kind, that kind, its degree, and how many counts to draw.
    The length of the tuple `width` is the largest degree, which the compiler thereby knows. `neighbours` and
    `own_words` go on for SITES_AT_ONCE sites beyond the last.
    """
    neighbours, width, metropolis, own_words, runs = rule
    none = zeros(np.uint64, SITES_AT_ONCE)
    around, choices = scratch(LARGEST_DEGREE, none), view(room, 0, none)
    coins = scratch(COIN_ROOM, none)
    open_coins(coins, state)
    for _ in range(sweeps):
        for run in range(runs.shape[0]):
            start, stop, kind, degree, drawn = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3], runs[run, 4]
            for first in range(start, stop, SITES_AT_ONCE):
                _draw_choices(coins, digits[kind], drawn, degree, choices)
                reference = _gather(words, own_words, first, 1) if metropolis else none
                for k in range(len(width)):
                    around[k] = _gather(words, neighbours, first * len(width) + k, len(width)) ^ reference
                updated = reference ^ by_count(count_ones(around, len(width)), choices, u64(0), len(width))
                if first + SITES_AT_ONCE <= stop:
                    view(words, FIRST_SITE + 2 * first, zeros(np.uint64, _TWICE))[0] = _with_negations(updated)
                else:
                    for k in range(stop - first):
                        set_site(words, u64(first + k), updated[k])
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
