"""Each chain's sums over its sites or edges, from packed states (batch, site, limb) to (batch, lane)."""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.neighbours import add_four
from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.random import batch_words
from slsweep.kernels.simd.vectors import convert, length, scratch, view, where, zeros

_BYTE_TERMS = 4 * 252  # the terms are counted in fours, in bytes that must not overflow
u64 = np.uint64


@inlined
def _term(spins: Any, others: Any, shift: int, terms: Any, row: int) -> Any:
    at = u64(row)
    return (spins[terms[at, 0]] ^ others[terms[at, 1]] >> shift) & terms[at, 2] ^ terms[at, 3]


@hot_kernel
def count_terms(bits: Any, others: Any, shift: int, width: Any, terms: Any, size: int, sums: Any) -> None:
    """Sum the signs of the first `size` rows (i, j, -1, flip) of `terms`: + where bit i ^ other bit j ^ flip is set.

    The other bit is that of the lane `shift` further on in its limb, in `others`, which may be one batch for all.
    `flip` is 0 or -1. Rows of zeros fill `terms` up to a multiple of four.
    """
    none, no_bytes, no_counts = zeros(np.uint64, width), zeros(np.uint8, 64), zeros(np.uint32, 64)
    limbs, fours, counts = length(none), scratch(8, no_bytes), scratch(8, no_counts)
    for batch in range(bits.shape[0]):
        spins, beside = batch_words(bits, batch, none), batch_words(others, batch * (others.shape[0] > 1), none)
        ones, twos = none, none
        for limb in range(limbs):
            counts[limb] = no_counts
        for first in range(0, terms.shape[0], _BYTE_TERMS):
            for limb in range(limbs):
                fours[limb] = no_bytes
            for row in range(first, min(first + _BYTE_TERMS, terms.shape[0]), 4):
                a, b = _term(spins, beside, shift, terms, row), _term(spins, beside, shift, terms, row + 1)
                c, d = _term(spins, beside, shift, terms, row + 2), _term(spins, beside, shift, terms, row + 3)
                ones, twos, carry = add_four(ones, twos, a, b, c, d)
                for limb in range(limbs):
                    fours[limb] += where(carry[limb], 1, no_bytes)
            for limb in range(limbs):
                counts[limb] += convert(fours[limb], np.uint32) << 2
        for limb in range(limbs):
            count = counts[limb] + where(ones[limb], 1, no_counts) + where(twos[limb], 2, no_counts)
            view(sums, 0, zeros(np.float64, 64))[batch * limbs + limb] = convert(count, np.float64) * 2 - size


@hot_kernel
def weigh_terms(bits: Any, left: Any, right: Any, weights: Any, sums: Any) -> None:
    """Sum the `weights` with the signs of the spins `left` times those of `right`; or, with neither, of the sites."""
    none, whole = zeros(np.float64, 64), 0.0
    for weight in weights:
        whole += weight
    for batch in range(bits.shape[0]):
        for limb in range(bits.shape[2]):
            own = none
            for term in range(weights.size):
                mask = bits[batch, u64(term) if left is None else left[term], limb]
                if right is not None:
                    mask ^= ~bits[batch, right[term], limb]
                own = where(mask, own + weights[term], own)
            view(sums, 0, none)[batch * bits.shape[2] + limb] = own * 2 - whole


@hot_kernel
def weigh_segments(
    bits: Any, all_plus: Any, width: Any, terms: Any, bounds: Any, sizes: Any, weights: Any, room: Any, sums: Any
) -> None:
    """Add to `sums` (row, batch, lane) each segment's sum of spins, times its `weights` (segment, row).

    Segment k has `sizes[k]` terms, as for `count_terms`, in the rows from `bounds[k]` to `bounds[k + 1]`.
    Where many sites share their weights, this is several times quicker than weighing each site.
    """
    for batch in range(bits.shape[0]):
        for segment in range(sizes.size):
            own = terms[bounds[segment] : bounds[segment + 1]]
            count_terms(bits[batch : batch + 1], all_plus, 0, width, own, sizes[segment], room)
            for row in range(weights.shape[1]):
                weight, total = weights[segment, row], sums[row, batch]
                for lane in range(total.size):
                    total[lane] += weight * room[0, lane]
