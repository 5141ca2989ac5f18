"""Heat-bath updates for dense couplings: each chain keeps its local fields, and adds a row only on a flip.

`rounded` holds the couplings as whole numbers of a unit, so coarse that every sum of them is exact in single
precision and nothing drifts; its rows are padded to whole tiles. Lanes near their threshold use the true `couplings`.
`local` (batch, lane, site) sums each row over the sites at +1 in the states `seen`, which `catch_up` makes `bits`.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.heat_bath import (
    GENERATOR_LIMBS,
    draw_cells,
    held_lanes,
    lane_tilt,
    screen_tilted,
    settle,
    site_tilts,
)
from slsweep.kernels.jit import hot_kernel, inlined, reordered_kernel
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import lowest_bit, prefetch, scratch, view, where, zeros

BLOCK, TILE = 32, 128
_CACHED_ENTRIES = 1 << 20
f32, u64 = np.float32, np.uint64
ONE = u64(1)


@reordered_kernel
def round_to_grid(couplings: Any, fields: Any, rounded: Any) -> Any:
    """Fill `rounded`. Twice its unit; and each site's field where all are -1, and a bound on any field's error."""
    n, widest = couplings.shape[0], 0.0
    for site in range(n):
        size = whole = 0.0
        for other in range(n):
            size += abs(couplings[site, other])
            whole += couplings[site, other]
        widest = max(widest, (size + abs(whole)) / 2)
    unit, site_terms = max(widest / (2**24 - n), 1e-300), np.empty((n, 2))
    for site in range(n):
        error, whole = 2.0**-21 * (2 * widest + abs(fields[site])), 0.0
        for other in range(n):
            units = np.rint(couplings[site, other] * (1 / unit))
            rounded[site, other] = units
            error += abs(couplings[site, other] - units * unit)
            whole += units
        site_terms[site, 0], site_terms[site, 1] = fields[site] - unit * whole, error
    return 2 * unit, site_terms


def workspace() -> tuple[Any, ...]:
    """For a block: each lane's mask of its flips; the sites and their changes (place, lane); the sites' fields."""
    return np.zeros(64, np.uint32), np.empty(BLOCK, np.int64), *np.zeros((2, BLOCK, 64), np.float32)


@inlined
def _note_flips(room: Any, place: int, row: int, flipped: Any, plus: Any) -> None:
    masks, rows, changes, _ = room
    none, noted = zeros(np.float32, 64), view(masks, 0, zeros(np.uint32, 64))
    noted[0] = where(flipped, noted[0] | 1 << place, noted[0])
    rows[place], view(changes, 0, none)[place] = row, where(flipped, where(plus, 1, none - 1), none)


@inlined
def _add_rows(room: Any, noted: int, local: Any, rounded: Any, lanes: int) -> None:
    """Apply the noted flips a tile at a time, which stays in registers while the block's rows stay in cache."""
    masks, rows, changes, _ = room
    like = zeros(np.float32, TILE)
    for first in range(0, rounded.shape[1] - TILE + 1, TILE):
        for lane in range(lanes):
            if rounded.size > _CACHED_ENTRIES:
                for line in range(first, first + TILE, 16):
                    prefetch(local, (lane + 2) * local.shape[1] + line)
                    if lane < noted:
                        prefetch(rounded, rows[lane] + TILE + line)
            waiting = u64(masks[lane])
            if waiting:
                tile = view(local, lane * local.shape[1] + first, like)
                sums = tile[0]
                while waiting:
                    place = lowest_bit(waiting)
                    sums += view(rounded, rows[place] + first, like)[0] * changes[place, u64(lane)]
                    waiting &= waiting - ONE
                tile[0] = sums
    view(masks, 0, zeros(np.uint32, 64))[0] = zeros(np.uint32, 64)


@inlined
def _gather(local: Any, block: Any, lanes: int, gathered: Any) -> None:
    for lane in range(lanes):
        own = local[lane]
        for k in range(block.size):
            gathered[u64(k), u64(lane)] = own[u64(block[k])]


@reordered_kernel
def _exact_field(couplings: Any, spins: Any, site: Any, limb: int, lane: Any) -> float:
    field = 0.0
    for other in range(spins.shape[0]):
        coupling = couplings[site, other]
        field += coupling if spins[other, limb] >> lane & ONE else -coupling
    return field


@hot_kernel
def catch_up(bits: Any, seen: Any, local: Any, rounded: Any, chains: int, room: Any) -> None:
    for batch in range(bits.shape[0]):
        for limb in range(bits.shape[2]):
            lanes = min(64, chains - 64 * limb)
            live, waiting = ~u64(0) >> u64(64 - lanes), 0
            for site in range(bits.shape[1]):
                flipped = (bits[batch, site, limb] ^ seen[batch, site, limb]) & live
                seen[batch, site, limb] = bits[batch, site, limb]
                if flipped:
                    _note_flips(room, waiting, site * rounded.shape[1], flipped, bits[batch, site, limb])
                    waiting += 1
                if waiting == BLOCK or (waiting and site == bits.shape[1] - 1):
                    _add_rows(room, waiting, local[batch, 64 * limb :], rounded, lanes)
                    waiting = 0


@hot_kernel
def dense_steps(
    bits: Any,
    sites: Any,
    state: Any,
    local: Any,
    rounded: Any,
    chains: int,
    room: Any,
    betas: Any,
    twice_unit: float,
    site_terms: Any,
    couplings: Any,
    fields: Any,
    tilts: Any,
    held: Any,
) -> None:
    """Advance the first `chains` lanes of each batch."""
    none = zeros(np.float32, 64)
    generator, changes = scratch(4, zeros(np.uint64, GENERATOR_LIMBS)), view(room[2], 0, none)
    open_generator(generator, state)
    key, gathered = random_word(generator)[0], room[3]
    for batch in range(bits.shape[0]):
        spins, own_sites, beta = bits[batch], sites[batch % sites.shape[0]], betas[batch % betas.size]
        for limb in range(bits.shape[2]):
            lanes, own_local = min(64, chains - 64 * limb), local[batch, 64 * limb :]
            live = ~u64(0) >> u64(64 - lanes)
            length = min(BLOCK, 4 * lanes)  # few lanes gain little from sharing rows, and pay for the corrections
            for first in range(0, own_sites.size, length):
                block = own_sites[first : first + length]
                _gather(own_local, block, lanes, gathered)
                for k in range(block.size):
                    site, current = block[k], view(gathered, 0, none)[k]
                    for earlier in range(k):
                        current += changes[earlier] * rounded[site, block[u64(earlier)]]
                    cells = draw_cells(generator)
                    key += u64(64)
                    tilt = site_tilts(tilts, batch, limb, site)
                    field = current * twice_unit + site_terms[site, 0]
                    plus, unsure = screen_tilted(field, beta, site_terms[site, 1], cells, tilt)
                    unsure &= live
                    while unsure:
                        lane = lowest_bit(unsure)
                        exact = fields[site] + _exact_field(couplings, spins, site, limb, lane)
                        plus |= settle(beta * exact + lane_tilt(tilt, lane), cells[lane], key + lane) << lane
                        unsure &= unsure - ONE
                    plus |= held_lanes(held, batch, limb, site)
                    flipped = (plus ^ spins[site, limb]) & live
                    spins[site, limb] ^= flipped
                    _note_flips(room, k, site * rounded.shape[1], flipped, plus)
                _add_rows(room, block.size, own_local, rounded, lanes)
    close_generator(generator, state)


@hot_kernel
def dense_chain_steps(
    spins: Any,
    lane: Any,
    sites: Any,
    thresholds: Any,
    local: Any,
    rounded: Any,
    beta: float,
    twice_unit: float,
    site_terms: Any,
    couplings: Any,
    fields: Any,
) -> None:
    """One lane of a batch's first limb: a site rises if its log-odds pass the step's threshold."""
    like = zeros(np.float32, TILE)
    sums = view(local, 0, like)
    for step in range(sites.size):
        site = u64(sites[step])
        margin = 2 * beta * (local[site] * twice_unit + site_terms[site, 0]) - thresholds[step]
        if abs(margin) <= 2 * beta * site_terms[site, 1]:
            margin = 2 * beta * (fields[site] + _exact_field(couplings, spins, site, 0, lane)) - thresholds[step]
        if u64(margin > 0) != spins[site, 0] >> lane & ONE:
            spins[site, 0] ^= ONE << lane
            row, change = view(rounded, sites[step] * rounded.shape[1], like), 1 if margin > 0 else -1
            for tile in range(local.size // TILE):
                sums[tile] += row[tile] * change
