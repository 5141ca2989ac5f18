"""Single-site updates of one chain after another. `states` (chain, site) holds zeros and ones.

Each chain has its own row of `sites` to update, and a row of `thresholds` made of uniforms U. For the heat bath a
threshold is log(U/(1 - U)), and a site becomes 1 if its log-odds exceed that. For the Metropolis rule it is log U, and
a site flips if the log of the ratio of the weights exceeds that. `metropolis` is True, or None for the heat bath.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.dense import TILE
from slsweep.kernels.glauber.neighbours import ABSENT, NEGATED, entries, further_rows
from slsweep.kernels.jit import hot_kernel, inlined, kernel, reordered_kernel
from slsweep.kernels.simd.random import draw_sites, draw_uniforms
from slsweep.kernels.simd.vectors import prefetch, view, zeros

# The neighbour lists of more sites than this do not fit in the cache, and are fetched before they are needed.
_CACHED_SITES = 1 << 15
_STRETCH = 256
u64 = np.uint64
ONE = u64(1)


def byte_indices(quads: Any, n: int) -> Any:
    """Turn neighbour lists into indices of an array that holds each site's spin and its opposite, and then a zero.

    The sum of the bytes that a site's list names is then its count of neighbours that favour a 1.
    """
    indices = np.where(quads & ABSENT, 2 * n, quads >> 2 << 1 | quads & NEGATED)
    return indices.astype(np.uint16 if n < 1 << 15 else np.uint32)


@inlined
def _with_opposite(spin: Any) -> Any:
    """Return two bytes: the spin, and then its opposite."""
    return np.uint16(256 - 255 * np.int64(spin))


@inlined
def _count_row(octets: Any, quads: Any, row: Any) -> Any:
    a, b, c, d = entries(quads, row)
    return u64(octets[a]) + u64(octets[b]) + u64(octets[c]) + u64(octets[d])


@hot_kernel
def _counted_stretch(
    spins: Any,
    octets: Any,
    sites: Any,
    uniforms: Any,
    quads: Any,
    more: Any,
    firsts: Any,
    chances: Any,
    metropolis: Any,
) -> None:
    for step in range(sites.size):
        site = u64(sites[step])
        count = _count_row(octets, quads, site)
        if firsts is not None:
            count += u64(firsts[site])
        row, end = further_rows(more, site)
        while row < end:
            count += _count_row(octets, quads, row)
            row += ONE
        if metropolis is not None:
            count += u64(octets[site + site]) * u64(chances.size >> 1)
        spins[site] = _with_opposite(uniforms[step] < chances[count])


@kernel
def counted_steps(
    states: Any,
    steps: int,
    in_order: bool,
    random: Any,
    quads: Any,
    more: Any,
    firsts: Any,
    chances: Any,
    metropolis: Any,
) -> None:
    """Site i, with k neighbours that favour a 1, becomes 1 with the chance `chances[firsts[i] + k]`.

    `quads` are `byte_indices`, and `firsts` is None if all are 0. For the Metropolis rule, the second half of `chances`
    is for the sites that are now 1. This kernel is so quick that it draws its own sites and uniforms, a stretch at a
    time, so that they never leave the first cache.
    """
    n = states.shape[1]
    spins, sites, uniforms = np.zeros(n + 1, np.uint16), np.empty(_STRETCH, np.uint32), np.empty(_STRETCH)
    octets = spins.view(np.uint8)
    for chain in range(len(states)):
        state, scanned = states[chain], 0
        for site in range(n):
            spins[site] = _with_opposite(state[site])
        for done in range(0, steps, _STRETCH):
            size = min(_STRETCH, steps - done)
            draw_uniforms(random, uniforms[: (size + 7) // 8 * 8])
            if in_order:
                for step in range(size):
                    sites[step] = scanned
                    scanned = scanned + 1 if scanned + 1 < n else 0
            else:
                draw_sites(random, n, sites[: (size + 7) // 8 * 8])
            if n > _CACHED_SITES:
                for step in range(size):
                    prefetch(quads, 4 * np.int64(sites[step]))
            _counted_stretch(spins, octets, sites[:size], uniforms, quads, more, firsts, chances, metropolis)
        for site in range(n):
            state[site] = spins[site] & 1


@inlined
def _signed(threshold: float, spin: Any, metropolis: Any) -> float:
    """Return what the log-odds must exceed for a site that now holds `spin` to become 1."""
    return threshold if metropolis is None else threshold * (1 - 2 * spin)


@hot_kernel
def sparse_steps(
    states: Any, sites: Any, thresholds: Any, alone: Any, starts: Any, neighbours: Any, pairs: Any, metropolis: Any
) -> None:
    """A site's log-odds are `alone` (one row, or one for each chain), plus the `pairs` of its neighbours that are 1.

    `starts`, `neighbours` and `pairs` are the arrays of a CSR matrix.
    """
    for chain in range(len(states)):
        state, own_alone = states[chain], alone[chain % len(alone)]
        for step in range(sites.shape[1]):
            site = u64(sites[chain, step])
            log_odds = own_alone[site]
            for edge in range(u64(starts[site]), u64(starts[site + ONE])):
                log_odds += pairs[edge] * state[neighbours[edge]]
            state[site] = log_odds > _signed(thresholds[chain, step], state[site], metropolis)


@hot_kernel
def complete_steps(states: Any, sites: Any, thresholds: Any, alone: Any, pair: float, metropolis: Any) -> None:
    """The same with one `pair` term between all sites, so that only the number of ones matters."""
    for chain in range(len(states)):
        state, own_alone = states[chain], alone[chain % len(alone)]
        ones = 0
        for other in range(state.size):
            ones += state[other]
        for step in range(sites.shape[1]):
            site = u64(sites[chain, step])
            ones -= state[site]
            risen = own_alone[site] + pair * ones > _signed(thresholds[chain, step], state[site], metropolis)
            state[site] = risen
            ones += risen


@reordered_kernel
def _exact_field(row: Any, state: Any) -> float:
    field = 0.0
    for other in range(state.size):
        field += row[other] if state[other] else -row[other]
    return field


@hot_kernel
def dense_steps(
    states: Any,
    sites: Any,
    thresholds: Any,
    local: Any,
    rounded: Any,
    beta: float,
    twice_unit: float,
    site_terms: Any,
    couplings: Any,
    fields: Any,
    metropolis: Any,
) -> None:
    """Updates for dense couplings, with the arrays that `kernels.glauber.dense` describes. `local` is (chain, site)."""
    like = zeros(np.float32, TILE)
    for chain in range(len(states)):
        state, sums = states[chain], view(local, chain * local.shape[1], like)
        for step in range(sites.shape[1]):
            site = u64(sites[chain, step])
            threshold = _signed(thresholds[chain, step], state[site], metropolis)
            margin = 2 * beta * (local[chain, site] * twice_unit + site_terms[site, 0]) - threshold
            if abs(margin) <= 2 * beta * site_terms[site, 1]:
                margin = 2 * beta * (fields[site] + _exact_field(couplings[site], state)) - threshold
            change = int(margin > 0) - state[site]
            if change:
                state[site] += change
                row = view(rounded, np.int64(site) * rounded.shape[1], like)
                for tile in range(local.shape[1] // TILE):
                    sums[tile] += row[tile] * change
