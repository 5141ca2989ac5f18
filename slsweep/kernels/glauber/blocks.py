"""Block updates of one chain after another, on states and thresholds as in `kernels.glauber.single`."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel

# A site's `place` is its position in the connected part that is being built, or one of these.
_OUTSIDE, _WAITING = -2, -1
u64 = np.uint64


@inlined
def _draw_jointly(state: Any, members: Any, size: int, log_odds: Any, links: Any, thresholds: Any, table: Any) -> None:
    """Enumerate the states of a connected part, and draw one member after another from its marginal."""
    table[0] = top = 0.0
    for member in range(size):
        half = 1 << member
        table[half] = log_odds[member]
        for earlier in range(member):
            for low in range(1 << earlier):
                table[half + (1 << earlier) + low] = table[half + low] + links[member, earlier]
        for low in range(half):
            table[half + low] += table[low]
            top = max(top, table[half + low])
    for number in range(1 << size):
        table[number] = np.exp(table[number] - top)
    first = 0
    for member in range(size - 1, -1, -1):
        half = 1 << member
        lower = upper = 0.0
        for low in range(first, first + half):
            lower += table[low]
            upper += table[half + low]
        risen = upper > lower * np.exp(thresholds[member])
        state[members[member]] = risen
        first += half * risen


@kernel
def block_steps(
    states: Any, blocks: Any, thresholds: Any, starts: Any, neighbours: Any, pairs: Any, alone: Any, everywhere: float
) -> None:
    """Resample `blocks` (chain, step, site) in turn. The connected parts of a block are drawn apart.

    A site's log-odds are `alone`, plus the `pairs` of its neighbours that are 1, plus `everywhere` for each other 1.
    """
    most = blocks.shape[2]
    place, members = np.full(states.shape[1], _OUTSIDE, np.int8), np.empty(most, np.uint64)
    log_odds, links, table = np.empty(most), np.empty((most, most)), np.empty(1 << most)
    for chain in range(len(states)):
        state, own_thresholds = states[chain], thresholds[chain]
        ones, used = state.sum() if everywhere else 0, 0
        for step in range(blocks.shape[1]):
            for k in range(most):
                place[blocks[chain, step, k]] = _WAITING
            for k in range(most):
                seed = blocks[chain, step, k]
                if place[seed] != _WAITING:
                    continue
                size = most if everywhere else 1
                for member in range(size):
                    members[member] = blocks[chain, step, k + member]
                    place[members[member]] = member
                    ones -= state[members[member]]
                member = 0
                while member < size:
                    site = members[member]
                    total = alone[site] + everywhere * ones
                    for earlier in range(member):
                        links[member, earlier] = everywhere
                    for edge in range(u64(starts[site]), u64(starts[site + u64(1)])):
                        other = neighbours[edge]
                        if place[other] == _OUTSIDE:
                            total += pairs[edge] * state[other]
                        elif place[other] == _WAITING:
                            place[other], members[size] = size, other
                            size += 1
                        else:
                            links[member, place[other]] = pairs[edge]
                    log_odds[member] = total
                    member += 1
                if size == 1:
                    state[seed] = log_odds[0] > own_thresholds[used]
                else:
                    _draw_jointly(state, members, size, log_odds, links, own_thresholds[used:], table)
                used += size
                for member in range(size if everywhere else 0):
                    ones += state[members[member]]
            for k in range(most):
                place[blocks[chain, step, k]] = _OUTSIDE
