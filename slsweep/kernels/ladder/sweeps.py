"""Ordered sweeps by multispin coding, with a temperature for each lane. See `rules` for the layout of a state.

They serve the hardcore model, and Ising couplings of one size. A word holds only 64 chains, too few to fill a vector,
so eight sites are updated at a time. They come from one *run*: a range of sites that are not neighbours, and that have
the same degree and the same *kind*, which is their row in the table of chances. Their random choices are drawn once
for each count of neighbours, and each lane then picks the choice for its own count.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, by_count, count_ones, set_site
from slsweep.kernels.simd.random import COIN_ROOM, DIGITS, FRESH, PASS, at_head, close_generator, deal, open_coins
from slsweep.kernels.simd.vectors import Vector, any_set, scratch, view, zeros

SITES_AT_ONCE = 8
_TWICE = 2 * SITES_AT_ONCE
_MOST_COUNTS = LARGEST_DEGREE + 1
_POOLED_ROOM = _MOST_COUNTS + 1
u64 = np.uint64


class CountedRule(NamedTuple):
    """The tables for an Ising model whose couplings have one size, so that a count of neighbours gives the chance."""

    neighbours: Any
    """The words that each site reads, `len(width)` for every site. They go on for SITES_AT_ONCE sites past the last."""
    width: tuple[int, ...]
    """A tuple whose length is the largest degree, which the compiler thereby knows."""
    metropolis: bool
    """Whether the rule is Metropolis's, and not the heat bath."""
    own_words: Any
    """Each site's own word. These too go on past the last site."""
    runs: Any
    """A row for each run: its start, its stop, its kind, its degree, and how many counts have chances of their own."""
    digits: Any
    """The chances, from `rules.digit_words`."""


class HardcoreRule(NamedTuple):
    """The tables for a hardcore model."""

    starts: Any
    """Where each site's range of `neighbours` begins."""
    neighbours: Any
    """The words of the neighbours. They go on past the last site, as if SITES_AT_ONCE more of its degree followed."""
    runs: Any
    """A row for each run: its start, its stop, its kind and its degree."""
    digits: Any
    """The chances, from `rules.digit_words`."""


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
def _digit_at_head(coins: Any, start: int, stop: int, digits: Any, first: int, count: int, later: Any) -> Any:
    """Give each lane the digit of its first head among the coins from `start` to `stop`, or `later` if it has none.

    The pass of coins begins at the digit `first`.
    """
    none = coins[0] ^ coins[0]
    for k in range(stop - 1, start - 1, -1):
        later = at_head(coins, k, none | digits[u64(first + k), u64(count)], later)
    return later


@inlined
def _draw_choices(coins: Any, digits: Any, drawn: int, degree: int, choices: Any, pooled: Any, is_new: bool) -> None:
    """For each count below `drawn`, the lanes in which the choice comes out as 1, at each of eight sites.

    The counts from `drawn` on have the same chance as the last one drawn. `pooled` keeps the choices that the pool of
    coins gives for each count, and lastly one coin of that pool. They are found again only when the pool has been drawn
    again, or when the table of `digits` `is_new`.
    """
    none = coins[0] ^ coins[0]
    undecided = deal(coins, ~none)
    if is_new or any_set(pooled[_MOST_COUNTS] ^ coins[COIN_ROOM - 1]):
        pooled[_MOST_COUNTS] = coins[COIN_ROOM - 1]
        for count in range(drawn):
            pooled[count] = _digit_at_head(coins, FRESH, PASS, digits, 0, count, none)
    for count in range(drawn):
        choices[count] = _digit_at_head(coins, 0, FRESH, digits, 0, count, pooled[count])
    for first in range(PASS, DIGITS, PASS):
        if not any_set(undecided):
            break
        left = deal(coins, undecided)
        for count in range(drawn):
            choices[count] |= _digit_at_head(coins, 0, PASS, digits, first, count, none) & undecided
        undecided = left
    for count in range(drawn, degree + 1):
        choices[count] = choices[drawn - 1]


@inlined
def _store(words: Any, first: int, stop: int, updated: Any) -> None:
    """Write the new words of the sites from `first` on, with their negations, but none from `stop` on."""
    if first + SITES_AT_ONCE <= stop:
        view(words, FIRST_SITE + 2 * first, zeros(np.uint64, _TWICE))[0] = _with_negations(updated)
    else:
        for k in range(stop - first):
            set_site(words, u64(first + k), updated[k])


@hot_kernel
def counted_sweeps(words: Any, state: Any, sweeps: int, rule: CountedRule, part: int) -> None:
    """Sweep one part of a ladder of an Ising model whose couplings have one size."""
    neighbours, width, metropolis, own_words, runs, digits = rule
    none = zeros(np.uint64, SITES_AT_ONCE)
    around = scratch(LARGEST_DEGREE, none)
    choices = scratch(_MOST_COUNTS, none)
    coins = scratch(COIN_ROOM, none)
    pooled = scratch(_POOLED_ROOM, none)
    open_coins(coins, state)
    for _ in range(sweeps):
        for run in range(runs.shape[0]):
            start, stop, kind, degree, drawn = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3], runs[run, 4]
            for first in range(start, stop, SITES_AT_ONCE):
                _draw_choices(coins, digits[part, kind], drawn, degree, choices, pooled, first == start)
                reference = _gather(words, own_words, first, 1) if metropolis else none
                for k in range(len(width)):
                    around[k] = _gather(words, neighbours, first * len(width) + k, len(width)) ^ reference
                updated = reference ^ by_count(count_ones(around, len(width)), choices, u64(0), len(width))
                _store(words, first, stop, updated)
    close_generator(coins, state)


@hot_kernel
def hardcore_sweeps(words: Any, state: Any, sweeps: int, rule: HardcoreRule, part: int) -> None:
    """Sweep one part of a ladder of a hardcore model by the heat bath.

    A site tries to be occupied with the chance λ/(1 + λ), and succeeds unless a neighbour is occupied.
    """
    starts, neighbours, runs, digits = rule
    none = zeros(np.uint64, SITES_AT_ONCE)
    tries = scratch(1, none)
    coins = scratch(COIN_ROOM, none)
    pooled = scratch(_POOLED_ROOM, none)
    open_coins(coins, state)
    for _ in range(sweeps):
        for run in range(runs.shape[0]):
            start, stop, kind, degree = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            for first in range(start, stop, SITES_AT_ONCE):
                _draw_choices(coins, digits[part, kind], 1, 0, tries, pooled, first == start)
                blocked = none
                for k in range(degree):
                    blocked |= _gather(words, neighbours, starts[first] + k, degree)
                _store(words, first, stop, tries[0] & ~blocked)
    close_generator(coins, state)
