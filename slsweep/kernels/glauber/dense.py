"""Single-site updates for dense couplings. Each chain keeps its local fields, and adds a row of couplings on a flip.

`rounded` holds the couplings as whole multiples of a unit. The unit is so coarse that every sum of them is exact in
single precision, so the local fields never drift. Its rows are padded to whole tiles of TILE numbers. A lane whose
choice the rounding could change is decided with the true `couplings`.

`local` (batch, lane, site) is the sum of each row over the sites at +1. It belongs to the states `seen`, and
`catch_up` brings both up to date. Flips are noted for a block of BLOCK steps and then applied together, so that a row
is read once for all the lanes.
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
from slsweep.kernels.jit import hot_kernel, inlined, reordered_kernel
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import lowest_bit, prefetch, scratch, view, where, zeros

BLOCK, TILE = 32, 128
_CACHED_ENTRIES = 1 << 20
u64 = np.uint64
ONE = u64(1)


@reordered_kernel
def round_to_grid(couplings: Any, fields: Any, rounded: Any) -> Any:
    """Fill `rounded`, and return twice its unit and `site_terms`.

    Row i of `site_terms` holds the local field of site i when all spins are -1, and a bound on that field's error.
    """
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
    """Return the `room` in which the steps of a block are noted.

    It holds a mask of the steps that flipped in each lane, the offset of each step's row in `rounded`, the change
    (step, lane) of each step's spin, and the local sums (step, lane) of each step's site when the block began.
    """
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
def exact_field(couplings: Any, spins: Any, site: Any, limb: int, lane: Any) -> float:
    """Return Σ_j J_ij s_j at one site of one chain, in double precision. `spins` is (site, limb)."""
    field = 0.0
    for other in range(spins.shape[0]):
        coupling = couplings[site, other]
        field += coupling if spins[other, limb] >> lane & ONE else -coupling
    return field


@hot_kernel
def catch_up(bits: Any, seen: Any, local: Any, rounded: Any, chains: int, room: Any) -> None:
    """Apply to `local` every flip by which the first `chains` lanes of `bits` differ from `seen`, and update `seen`."""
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
    metropolis: Any,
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
                    own = spins[site, limb]
                    plus, unsure = screen_lanes(field, beta, site_terms[site, 1], cells, tilt, own, metropolis)
                    unsure &= live
                    while unsure:
                        lane = lowest_bit(unsure)
                        exact = beta * (fields[site] + exact_field(couplings, spins, site, limb, lane))
                        plus |= settle_lane(exact + lane_tilt(tilt, lane), cells, key, lane, own, metropolis)
                        unsure &= unsure - ONE
                    plus |= held_lanes(held, batch, limb, site)
                    flipped = (plus ^ own) & live
                    spins[site, limb] ^= flipped
                    _note_flips(room, k, site * rounded.shape[1], flipped, plus)
                _add_rows(room, block.size, own_local, rounded, lanes)
    close_generator(generator, state)
