"""Single-site updates for real couplings, 64 lanes at a time, on the same packed states as the bit-sliced ones.

With two `copies`, site i + n is updated with site i, from the same uniforms.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.heat_bath import (
    GENERATOR_LIMBS,
    draw_cells,
    held_lanes,
    lane_tilt,
    screen_lanes,
    settle_lane,
    site_tilts,
)
from slsweep.kernels.jit import hot_kernel
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import lowest_bit, prefetch, scratch, where, zeros

_CACHED_ENTRIES, _AHEAD = 1 << 16, 4
u64 = np.uint64
ONE = u64(1)


@hot_kernel
def sparse_steps(
    bits: Any,
    sites: Any,
    state: Any,
    copies: int,
    betas: Any,
    starts: Any,
    edges: Any,
    site_terms: Any,
    couplings: Any,
    fields: Any,
    metropolis: Any,
    tilts: Any,
    held: Any,
) -> None:
    """`edges` holds each `neighbour` and `twice` its coupling, in the rows of a CSR matrix that `starts` marks.

    Row i of `site_terms` holds the local field of site i when its neighbours are all -1, and a bound on the rounding
    error of that field in any state. `couplings` and `fields` are the exact values, for the lanes that are unsure.
    """
    none = zeros(np.float32, 64)
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    key, n, limbs = random_word(generator)[0], bits.shape[1] // copies, bits.shape[2]
    for batch in range(bits.shape[0]):
        spins, own_sites, beta = bits[batch], sites[batch % sites.shape[0]], betas[batch % betas.size]
        for step in range(own_sites.size):
            if edges.size > _CACHED_ENTRIES and step + 3 * _AHEAD < own_sites.size:
                prefetch(starts, own_sites[step + 3 * _AHEAD])
                prefetch(site_terms, 2 * own_sites[step + 3 * _AHEAD])
                prefetch(edges, starts[own_sites[step + 2 * _AHEAD]])
                coming = own_sites[step + _AHEAD]
                for edge in range(starts[coming], starts[coming + 1]):
                    prefetch(spins, edges[u64(edge)].neighbour * limbs)
            for limb in range(limbs):
                cells = draw_cells(generator)
                key += u64(64)
                for copy in range(copies):
                    site = u64(own_sites[step] + copy * n)
                    first, last = u64(starts[site]), u64(starts[site + ONE])
                    local = none + site_terms[site, 0]
                    for edge in range(first, last):
                        local = where(spins[edges[edge].neighbour, limb], local + edges[edge].twice, local)
                    tilt = site_tilts(tilts, batch, limb, site)
                    own = spins[site, limb]
                    plus, unsure = screen_lanes(local, beta, site_terms[site, 1], cells, tilt, own, metropolis)
                    while unsure:
                        lane, exact = lowest_bit(unsure), fields[site]
                        for edge in range(first, last):
                            exact += couplings[edge] * (2.0 * (spins[edges[edge].neighbour, limb] >> lane & ONE) - 1)
                        plus |= settle_lane(beta * exact + lane_tilt(tilt, lane), cells, key, lane, own, metropolis)
                        unsure &= unsure - ONE
                    spins[site, limb] = plus | held_lanes(held, batch, limb, site)
    close_generator(generator, state)


@hot_kernel
def complete_steps(
    bits: Any,
    sites: Any,
    state: Any,
    copies: int,
    betas: Any,
    coupling: float,
    fields: Any,
    metropolis: Any,
    tilts: Any,
    held: Any,
) -> None:
    """One `coupling` between all pairs: a step needs only each lane's magnetisation, a whole number below 2²⁴."""
    none = zeros(np.float32, 64)
    generator, magnetizations = scratch(4, zeros(np.uint64, GENERATOR_LIMBS)), scratch(2, none)
    open_generator(generator, state)
    key, n = random_word(generator)[0], bits.shape[1] // copies
    for batch in range(bits.shape[0]):
        spins, own_sites, beta = bits[batch], sites[batch % sites.shape[0]], betas[batch % betas.size]
        for limb in range(bits.shape[2]):
            for copy in range(copies):
                lowest = none - (n - 1)
                for row in range(copy * n, copy * n + n):
                    lowest = where(spins[row, limb], lowest + 2, lowest)
                magnetizations[copy] = lowest
            for step in range(own_sites.size):
                cells, field = draw_cells(generator), fields[own_sites[step]]
                key += u64(64)
                for copy in range(copies):
                    site = u64(own_sites[step] + copy * n)
                    own = spins[site, limb]
                    others = where(own, magnetizations[copy] - 2, magnetizations[copy])
                    error = 2.0**-21 * (n * abs(coupling) + abs(field))
                    tilt = site_tilts(tilts, batch, limb, site)
                    plus, unsure = screen_lanes(others * coupling + field, beta, error, cells, tilt, own, metropolis)
                    while unsure:
                        lane = lowest_bit(unsure)
                        exact = beta * (coupling * others[lane] + field) + lane_tilt(tilt, lane)
                        plus |= settle_lane(exact, cells, key, lane, own, metropolis)
                        unsure &= unsure - ONE
                    plus |= held_lanes(held, batch, limb, site)
                    spins[site, limb], magnetizations[copy] = plus, where(plus, others + 2, others)
    close_generator(generator, state)
