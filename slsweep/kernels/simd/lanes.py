"""Single passes over packed states (batch, site, limb).

`lanes` (batch, limb) has a bit set for each chain that a pass applies to, and `width` comes from `chains.packed.width`.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, kernel
from slsweep.kernels.simd.random import batch_words
from slsweep.kernels.simd.vectors import blend, popcount, total, view, zeros


@hot_kernel
def flip_lanes(bits: Any, width: Any, lanes: Any) -> None:
    """Flip every spin of these chains."""
    none = zeros(np.uint64, width)
    for batch in range(bits.shape[0]):
        words, flipped = batch_words(bits, batch, none), view(lanes, 0, none)[batch]
        for site in range(bits.shape[1]):
            words[site] ^= flipped


@hot_kernel
def replace_lanes(bits: Any, width: Any, others: Any, lanes: Any) -> None:
    """Give these chains the states that they have in `others`."""
    none = zeros(np.uint64, width)
    for batch in range(bits.shape[0]):
        words, given = batch_words(bits, batch, none), batch_words(others, batch, none)
        for site in range(bits.shape[1]):
            words[site] = blend(view(lanes, 0, none)[batch], given[site], words[site])


@hot_kernel
def count_changes(bits: Any, width: Any, earlier: Any, lanes: Any, counts: Any) -> None:
    """Add to each site's count the bits that differ from one state `earlier`, once the `lanes` are flipped."""
    none = zeros(np.uint64, width)
    before, flipped, n = view(earlier, 0, none), view(lanes, 0, none), bits.shape[1]
    words = view(bits, 0, none)
    for first in range(0, bits.shape[0], 8):
        for site in range(n):
            changes = none
            for batch in range(first, min(first + 8, bits.shape[0])):
                changes += popcount(words[batch * n + site] ^ before[site] ^ flipped[batch])
            counts[site] += total(changes)


@kernel
def read_lanes(bits: Any, lower: int, upper: int, states: Any) -> None:
    """Unpack the first lanes of every batch into the rows of `states` (chain, site), with these two values."""
    live, column = len(states) // len(bits), np.empty(bits.shape[1], np.uint8)
    octets = bits.view(np.uint8)
    for batch in range(len(bits)):
        for lane in range(live):
            if lane % 8 == 0:
                for site in range(column.size):
                    column[site] = octets[batch, site, lane // 8]
            row, mask = states[batch * live + lane], np.uint8(1 << lane % 8)
            for site in range(column.size):
                row[site] = np.int8(upper) if column[site] & mask else np.int8(lower)


@kernel
def write_lanes(states: Any, lower: int, upper: int, bits: Any) -> bool:
    """Undo `read_lanes`, and leave the other lanes as they are. Return whether `states` held only the two values."""
    live, column = len(states) // len(bits), np.empty(bits.shape[1], np.uint8)
    octets, wrong = bits.view(np.uint8), False
    for batch in range(len(bits)):
        for first in range(0, live, 8):
            count = min(8, live - first)
            for site in range(column.size):
                column[site] = octets[batch, site, first // 8] >> count << count
            for lane in range(count):
                row, mask = states[batch * live + first + lane], np.uint8(1 << lane)
                for site in range(column.size):
                    column[site] |= mask if row[site] == np.int8(upper) else np.uint8(0)
                    wrong |= (row[site] != np.int8(upper)) & (row[site] != np.int8(lower))
            for site in range(column.size):
                octets[batch, site, first // 8] = column[site]
    return not wrong
