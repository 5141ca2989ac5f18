"""Heat-bath updates of one chain at a time, which beat a mostly empty word."""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.neighbours import ABSENT, NEGATED, entries, further_rows
from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import prefetch, scratch, view, zeros

_STRETCH, _CACHED_SITES = 256, 1 << 15
u64 = np.uint64
ONE = u64(1)


def compact(quads: Any, n: int) -> Any:
    """Neighbour lists as indices of bytes: two for each site, which hold its spin and the opposite, and then a zero."""
    indices = np.where(quads & ABSENT, 2 * n, quads >> 2 << 1 | quads & NEGATED)
    return indices.astype(np.uint16 if n < 1 << 15 else np.uint32)


@inlined
def _spread(spin: Any) -> Any:
    return np.uint16(256 - 255 * np.int64(spin))


@inlined
def _favourable(coded: Any, quads: Any, row: Any) -> Any:
    a, b, c, d = entries(quads, row)
    return u64(coded[a]) + u64(coded[b]) + u64(coded[c]) + u64(coded[d])


@kernel
def counted_steps(bits: Any, sites: Any, state: Any, live: int, quads: Any, more: Any, firsts: Any, cuts: Any) -> None:
    """Site i, with k favourable neighbours, rises if 63 random bits lie below `cuts[firsts[i] + k]`.

    `quads` are `compact`, and `firsts` is None if all are 0. Only the first `live` lanes advance.
    """
    like, n = zeros(np.uint64, 8), bits.shape[1]
    generator, uniforms, spins = scratch(4, like), np.empty(_STRETCH, np.uint64), np.zeros(n + 1, np.uint16)
    open_generator(generator, state)
    coded = spins.view(np.uint8)
    for chain in range(bits.shape[0] * live):
        words, own_sites, lane = bits[chain // live, :, 0], sites[chain // live % sites.shape[0]], u64(chain % live)
        for site in range(n):
            spins[site] = _spread(words[site] >> lane & ONE)
        for first in range(0, own_sites.size, _STRETCH):
            stretch = own_sites[first : first + _STRETCH]
            for k in range((stretch.size + 7) // 8):
                view(uniforms, 0, like)[k] = random_word(generator) >> 1
            if n > _CACHED_SITES:
                for coming in own_sites[first + _STRETCH : first + 2 * _STRETCH]:
                    prefetch(quads, 4 * coming)
            for step in range(stretch.size):
                chosen = u64(stretch[step])
                count = _favourable(coded, quads, chosen)
                if firsts is not None:
                    count += u64(firsts[chosen])
                begin, end = further_rows(more, chosen)
                for row in range(begin, end):
                    count += _favourable(coded, quads, row)
                spins[chosen] = _spread(uniforms[step] < cuts[count])
        for site in range(n):
            words[site] = words[site] & ~(ONE << lane) | u64(spins[site] & 1) << lane
    close_generator(generator, state)


@hot_kernel
def weighted_steps(
    spins: Any, sites: Any, thresholds: Any, starts: Any, neighbours: Any, tilts: Any, lowest: Any
) -> None:
    """On zeros and ones: a site rises if its log-odds, `lowest` plus its risen neighbours' `tilts`, pass."""
    for step in range(sites.size):
        site = u64(sites[step])
        log_odds = lowest[site]
        for edge in range(u64(starts[site]), u64(starts[site + ONE])):
            log_odds += tilts[edge] * spins[neighbours[edge]]
        spins[site] = log_odds > thresholds[step]
