"""Each chain's sums over its sites or edges, from packed states (batch, site, limb) to (batch, lane)."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.quads import add_four
from slsweep.kernels.random import batch_words
from slsweep.kernels.vectors import convert, length, scratch, view, where, zeros

_BYTE_TERMS = 4 * 252


@inlined
def _term(spins: Any, terms: Any, row: int) -> Any:
    at = np.uint64(row)
    return spins[terms[at, 0]] ^ (spins[terms[at, 1]] & terms[at, 2]) ^ terms[at, 3]


@hot_kernel
def count_terms(bits: Any, width: Any, terms: Any, counts: Any) -> None:
    """Add to `counts` the number of rows (i, j, keep, flip) of `terms` with bit i ^ (bit j & keep) ^ flip set.

    `keep` and `flip` are 0 or -1, and the rows come in fours.
    """
    none, no_bytes, no_counts = zeros(np.uint64, width), zeros(np.uint8, 64), zeros(np.uint32, 64)
    limbs, fours = length(none), scratch(8, no_bytes)
    for batch in range(bits.shape[0]):
        spins, own = batch_words(bits, batch, none), view(counts, batch * 64 * limbs, no_counts)
        ones, twos = none, none
        for first in range(0, terms.shape[0], _BYTE_TERMS):
            for limb in range(limbs):
                fours[limb] = no_bytes
            for row in range(first, min(first + _BYTE_TERMS, terms.shape[0]), 4):
                a, b = _term(spins, terms, row), _term(spins, terms, row + 1)
                c, d = _term(spins, terms, row + 2), _term(spins, terms, row + 3)
                ones, twos, carry = add_four(ones, twos, a, b, c, d)
                for limb in range(limbs):
                    fours[limb] += where(carry[limb], 1, no_bytes)
            for limb in range(limbs):
                own[limb] += convert(fours[limb], np.uint32) << 2
        for limb in range(limbs):
            own[limb] += where(ones[limb], 1, no_counts) + where(twos[limb], 2, no_counts)


@hot_kernel
def weigh_terms(bits: Any, left: Any, right: Any, weights: Any, sums: Any) -> None:
    """Sum the `weights` of the terms whose bit `left` differs from their bit `right`, or is set if that is None."""
    none = zeros(np.float64, 64)
    for batch in range(bits.shape[0]):
        for limb in range(bits.shape[2]):
            own = none
            for term in range(weights.size):
                mask = bits[batch, left[term], limb]
                if right is not None:
                    mask ^= bits[batch, right[term], limb]
                own = where(mask, own + weights[term], own)
            view(sums, 0, none)[batch * bits.shape[2] + limb] = own
