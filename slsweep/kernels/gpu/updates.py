"""Single-site updates on the card. A thread updates one word of 64 chains, each from random bits of its own.

A `rule` is (starts, neighbours, width, metropolis, kinds): `kinds` has each site's kind. The hardcore model has an
empty tuple for `width`, and only it uses `starts`. `digits` is the flattened table (kind, digit, count).
"""

from typing import Any

import numpy as np
from numba import cuda

from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, by_count, count_ones, set_site, unblocked
from slsweep.kernels.simd.random import DIGITS, random_word

THREADS = 256
"""The threads of a block."""

_WORD_COINS = 7
"""After so many coins, half a lane of 64 is still without a head, and it is quicker to take such lanes one by one."""

u64 = np.uint64
_ALL = u64(2**64 - 1)

device_function = cuda.jit(device=True)


@device_function
def copy_generator(source: Any, target: Any) -> None:
    for k in range(4):
        target[k] = source[k]


@device_function
def _choice(generator: Any, bits: Any, digits: Any, kind: Any, degree: int, lanes: Any, word_coins: int) -> Any:
    """An exact random choice for each of `lanes`, with the chance that `digits` gives for its count.

    A lane's first head is its k-th coin with chance 2⁻ᵏ, so the k-th binary digit of p is then 1 with chance p.
    """
    row = u64(degree + 1)
    first = kind * u64(DIGITS) * row
    won = u64(0)
    for _ in range(word_coins):
        heads = random_word(generator) & lanes
        won |= heads & by_count(bits, digits, first, degree)
        lanes ^= heads
        first += row
    while lanes:
        others = lanes & (lanes - u64(1))
        tails = u64(cuda.ffs(random_word(generator) | u64(2**62)) - 1)
        won |= (lanes ^ others) & by_count(bits, digits, first + tails * row, degree)
        lanes = others
    return won


@device_function
def _updated(words: Any, generator: Any, rule: Any, digits: Any, site: Any, lanes: Any, word_coins: int) -> Any:
    """A site's new word. Only its `lanes` are meaningful."""
    starts, neighbours, width, metropolis, kinds = rule
    kind = u64(kinds[site])
    if len(width) == 0:
        free = lanes & unblocked(words, starts, neighbours, site)
        return _choice(generator, (free, free, free, free, free), digits, kind, 0, free, word_coins)
    reference = words[u64(FIRST_SITE) + site + site] if metropolis else u64(0)
    around = cuda.local.array(LARGEST_DEGREE, np.uint64)
    for k in range(len(width)):
        around[k] = words[neighbours[site * u64(len(width)) + u64(k)]] ^ reference
    return reference ^ _choice(generator, count_ones(around, len(width)), digits, kind, len(width), lanes, word_coins)


@device_function
def sweep(words: Any, parts: int, generator: Any, stage_starts: Any, rule: Any, digits: Any) -> None:
    """One ordered sweep of `words` (part, word) by a whole block, which shares out the sites of each stage."""
    for stage in range(stage_starts.size - 1):
        start = np.uint32(stage_starts[stage])
        size = np.uint32(stage_starts[stage + 1] - start)
        for task in range(cuda.threadIdx.x, parts * size, THREADS):
            part = np.uint32(np.uint32(task) // size) if parts > 1 else np.uint32(0)
            site = u64(start) + u64(task) - u64(part) * u64(size)
            own = words[part]
            set_site(own, site, _updated(own, generator, rule, digits[part], site, _ALL, _WORD_COINS))
        cuda.syncthreads()


@cuda.jit
def scan_sweeps(words: Any, generators: Any, sweeps: int, stage_starts: Any, rule: Any, digits: Any) -> None:
    """Ordered sweeps of `words` (limb, 1, word), with a block for each limb."""
    generator = cuda.local.array(4, np.uint64)
    copy_generator(generators[cuda.grid(1)], generator)
    for _ in range(sweeps):
        sweep(words[cuda.blockIdx.x], 1, generator, stage_starts, rule, digits)
    copy_generator(generator, generators[cuda.grid(1)])


@cuda.jit
def random_steps(words: Any, generators: Any, site_generators: Any, steps: int, rule: Any, digits: Any) -> None:
    """Glauber steps of `words` (limb, word). There is a pair of generators for each limb, or for each chain.

    Threads with equal `site_generators` visit the same sites. With a thread for each chain, the threads of a limb
    change their own bits of the same words, and so must write atomically.
    """
    thread = cuda.grid(1)
    if thread >= generators.shape[0]:
        return
    alone = generators.shape[0] > words.shape[0]
    own = words[thread >> 6 if alone else thread]
    n = u64(rule[4].size)
    generator, site_generator = cuda.local.array(4, np.uint64), cuda.local.array(4, np.uint64)
    copy_generator(generators[thread], generator)
    copy_generator(site_generators[thread], site_generator)
    for _ in range(steps):
        uniform = random_word(site_generator)
        site = ((uniform >> u64(32)) * n + (((uniform & u64(0xFFFFFFFF)) * n) >> u64(32))) >> u64(32)
        if alone:
            lane, word = u64(1) << u64(thread & 63), u64(FIRST_SITE) + site + site
            if (_updated(own, generator, rule, digits, site, lane, 0) ^ own[word]) & lane:
                cuda.atomic.xor(own, word, lane)
                cuda.atomic.xor(own, word + u64(1), lane)
        else:
            set_site(own, site, _updated(own, generator, rule, digits, site, _ALL, _WORD_COINS))
    copy_generator(generator, generators[thread])
    copy_generator(site_generator, site_generators[thread])


@cuda.jit
def exchange_states(bits: Any, sites: Any, words: Any, load: bool) -> None:
    """Copy packed states (site, limb) into `words` (limb, word), whose order is that of `sites`, or back."""
    for task in range(cuda.grid(1), bits.size, cuda.gridsize(1)):
        place, limb = task // bits.shape[1], task % bits.shape[1]
        if load:
            set_site(words[limb], u64(place), bits[sites[place], limb])
            words[limb, 0] = 0
        else:
            bits[sites[place], limb] = words[limb, FIRST_SITE + 2 * place]
