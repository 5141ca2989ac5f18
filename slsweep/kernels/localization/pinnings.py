"""Random pinnings, and exact draws of a few sites given the rest, for 64 lanes at a time.

With σ = 0 or 1 at each site, a state's log-weight is Σ singles_i σ_i + Σ_edges pairs_ij σ_i σ_j, and `everywhere`
more for each pair of upper sites. `tilts` and `held` are as in the heat bath.
"""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.heat_bath import held_lanes
from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.simd.random import COIN_ROOM, close_generator, draw_uniforms, open_coins, toss
from slsweep.kernels.simd.vectors import convert, floor, length, reinterpret, scratch, view, where, zeros

# A site's place in its connected part of the block, unless it is outside the block or has not been reached yet.
_OUTSIDE, _WAITING = -2, -1
# The log-weight of a state that a pin forbids.
_NEVER = -1e300
_LOG_2 = np.log(2)
u64 = np.uint64


@hot_kernel
def toss_all(coins_out: Any, state: Any, width: Any, masks: Any) -> None:
    """Set each bit independently, with the probability in the one row of `masks`."""
    none = zeros(np.uint64, width)
    coins, words = scratch(COIN_ROOM, none), view(coins_out, 0, none)
    open_coins(coins, state)
    for word in range(coins_out.size // length(none)):
        words[word] = toss(coins, masks, 0, ~none)
    close_generator(coins, state)


@kernel
def hold_upper_sites(states: Any, state: Any, unseen: float) -> Any:
    """Return infinity for each 1 of the unpacked `states`, except with the chance `unseen`, and otherwise 0."""
    shifts, upper = np.empty((states.size + 7) // 8 * 8), states.ravel()
    draw_uniforms(state, shifts)
    for k in range(upper.size):
        shifts[k] = np.inf if (upper[k] != 0) & (shifts[k] > unseen) else 0.0
    return shifts[: upper.size].reshape(states.shape)


@kernel
def draw_blocks(state: Any, n: int, blocks: Any) -> None:
    """Fill each row with a uniform set of distinct sites, by Floyd's algorithm."""
    count, size = blocks.shape
    uniforms = np.empty((count * size + 7) // 8 * 8)
    draw_uniforms(state, uniforms)
    for row in range(count):
        for k in range(size):
            top = n - size + k
            site = min(int(uniforms[row * size + k] * (top + 1)), top)
            for earlier in range(k):
                if blocks[row, earlier] == site:
                    site = top
            blocks[row, k] = site


@inlined
def exp_below_one(x: Any) -> Any:
    """exp(x) for x ≤ 0, to double precision. It is 0 below -700."""
    none = zeros(np.float64, 64)
    kept = x > -700
    x = where(kept, x, none)
    whole = floor(x * (1 / _LOG_2) + 0.5)
    r = x - whole * _LOG_2
    series = none + 1 / 479001600
    for factorial in (39916800, 3628800, 362880, 40320, 5040, 720, 120, 24, 6, 2, 1, 1):
        series = series * r + 1 / factorial
    return where(kept, reinterpret(reinterpret(series, np.int64) + (convert(whole, np.int64) << 52), np.float64), none)


@inlined
def _add_tilt(odds: Any, tilts: Any, batch: int, limb: int, site: int, room: Any) -> Any:
    if tilts is None:
        return odds
    for lane in range(64):
        room[lane] = 2 * tilts[batch, limb, site, lane]
    return odds + view(room, 0, odds)[0]


@inlined
def _extend(table: Any, k: int, odds: Any, held: Any, links: Any, sums: Any) -> None:
    """Extend the `table` of log-weights from the states of k sites to those of one more, coupled to them by `links`."""
    sums[0] = 0.0
    for earlier in range(k):
        for low in range(1 << earlier):
            sums[low + (1 << earlier)] = sums[low] + links[earlier]
    for low in range(1 << k):
        table[low + (1 << k)] = table[low] + odds + sums[low]
        table[low] = where(held, _NEVER, table[low])


@inlined
def _draw_members(table: Any, members: Any, size: int, spins: Any, limb: int, state: Any, room: Any) -> None:
    """Draw each site given those before it, with a uniform of its own, which keeps the draw monotone."""
    none, top = zeros(np.float64, 64), table[0]
    for k in range(1, 1 << size):
        top = where(table[k] > top, table[k], top)
    for k in range(1 << size):
        table[k] = exp_below_one(table[k] - top)
    for member in range(size - 1, -1, -1):
        lower, upper, half = none, none, 1 << member
        for k in range(half):
            lower, upper = lower + table[k], upper + table[half + k]
        draw_uniforms(state, room)
        risen = view(room, 0, none)[0] * (lower + upper) < upper
        spins[members[member], limb] = risen
        for k in range(half):
            table[k] = where(risen, table[half + k], table[k])


@inlined
def _count_upper(spins: Any, limb: int, sites: Any, counts: Any, sign: float) -> Any:
    """Add `sign` to each lane's count for every one of the `sites` that has its upper value."""
    for site in sites:
        counts = where(spins[site, limb], counts + sign, counts)
    return counts


@kernel
def resample_blocks(
    bits: Any,
    blocks: Any,
    state: Any,
    starts: Any,
    neighbours: Any,
    pairs: Any,
    singles: Any,
    everywhere: float,
    weights: Any,
    tilts: Any,
    held: Any,
) -> None:
    """Resample `blocks` (one batch or each, step, site) in turn. A block's connected parts are enumerated apart.

    `weights` has room for 64 lanes of each state of a block.
    """
    none, n, most = zeros(np.float64, 64), bits.shape[1], blocks.shape[2]
    room, links, sums = np.empty(64), np.empty(most), np.empty(1 << most)
    table, place, members = view(weights, 0, none), np.full(n, _OUTSIDE, np.int8), np.empty(most, np.int64)
    all_sites = np.arange(n if everywhere else 0)
    for batch in range(bits.shape[0]):
        spins = bits[batch]
        for limb in range(bits.shape[2]):
            uppers = _count_upper(spins, limb, all_sites, none, 1.0)
            for block in blocks[batch % blocks.shape[0]]:
                for site in block:
                    place[site] = _WAITING
                for seed in block:
                    if place[seed] != _WAITING:
                        continue
                    place[seed], members[0], size, k = 0, seed, 1, 0
                    if everywhere:
                        size = most
                        for member in range(most):
                            place[block[member]], members[member] = member, block[member]
                        uppers = _count_upper(spins, limb, block, uppers, -1.0)
                    table[0] = none
                    while k < size:
                        site = members[k]
                        odds = _add_tilt(uppers * everywhere + singles[site], tilts, batch, limb, site, room)
                        for earlier in range(k):
                            links[earlier] = everywhere
                        for edge in range(u64(starts[site]), u64(starts[site + 1])):
                            other = neighbours[edge]
                            if place[other] == _OUTSIDE:
                                odds = where(spins[other, limb], odds + pairs[edge], odds)
                            elif place[other] == _WAITING:
                                place[other], members[size] = size, other
                                size += 1
                            else:
                                links[place[other]] = pairs[edge]
                        _extend(table, k, odds, held_lanes(held, batch, limb, site), links, sums)
                        k += 1
                    _draw_members(table, members, size, spins, limb, state, room)
                    if everywhere:
                        uppers = _count_upper(spins, limb, block, uppers, 1.0)
                for site in block:
                    place[site] = _OUTSIDE
