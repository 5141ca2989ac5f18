"""Each chain's sums over its sites or edges, from packed states (batch, site, limb) to (batch, lane)."""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.neighbours import add_four
from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.random import batch_words
from slsweep.kernels.simd.vectors import after, convert, length, lowest_bit, scratch, view, where, zeros

_BYTE_TERMS = 4 * 252  # the terms are counted in fours, in bytes that must not overflow
u64 = np.uint64
# Dense couplings are summed in blocks of this shape.
_ROWS, _COLUMNS = 16, 32
_PARTS = _COLUMNS // 8
_TABLE = 4 * _ROWS * _PARTS
BYTE_SIGNS = 2.0 * (np.arange(256)[:, None] >> np.arange(8) & 1) - 1
"""For each byte, its eight bits as signs."""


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
    """Sum the `weights` with the signs of the spins `left` times those of `right`; or, with neither, of the sites.

    The `weights` and the `sums` are both in single precision, or both in double.
    """
    none, whole = zeros(weights.dtype.type, 64), 0.0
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


@inlined
def _transpose_to_bytes(bits: Any, site_bytes: Any) -> None:
    """Byte (word, k, lane) of the zeroed `site_bytes` holds that chain's sites 8k to 8k + 7."""
    like, limbs = zeros(np.uint8, 64), bits.shape[2]
    for word in range(site_bytes.shape[0]):
        own = view(site_bytes[word], 0, like)
        for site in range(bits.shape[1]):
            own[site >> 3] |= where(bits[word // limbs, site, word % limbs], 1 << (site & 7), like)


@inlined
def _fill_tables(couplings: Any, top: int, left: int, block: Any, tables: Any) -> None:
    """Tabulate the sum of each four rows of a block of J under all 16 choices of signs.

    A block on the diagonal holds each pair twice, so its couplings are halved.
    """
    n, weight = couplings.shape[0], 0.5 if top >= left else 1.0
    for row in range(block.shape[0]):
        for column in range(block.shape[1]):
            inside = top + row < n and left + column < n
            block[row, column] = weight * couplings[u64(top + row), u64(left + column)] if inside else 0.0
    rows = view(block, 0, tables[0])
    for four in range(0, block.shape[0], 4):
        for part in range(_PARTS):
            own, sums = after(rows, _PARTS * four + part), after(tables, 4 * _PARTS * four + part)
            sums[0] = (own[0] + own[_PARTS] + own[2 * _PARTS] + own[3 * _PARTS]) * -1
            for signs in range(1, 16):
                sums[_PARTS * signs] = (
                    sums[_PARTS * (signs & signs - 1)] + own[_PARTS * np.int64(lowest_bit(signs))] * 2
                )


def dense_bonds(bits: Any, couplings: Any, byte_signs: Any) -> Any:
    """Return Σ_{i<j} J_ij s_i s_j for a dense J, by tables of the signed sums of four rows (the "four Russians")."""
    batches, n, limbs = bits.shape
    site_bytes = np.zeros((batches * limbs, -(-n // _COLUMNS) * _PARTS, 64), np.uint8)
    partial = np.zeros((batches, 64 * limbs, 8))
    _sum_blocks(bits, couplings, byte_signs, site_bytes, np.empty((_ROWS, _COLUMNS)), partial)
    return partial @ np.ones(8)


@hot_kernel
def _sum_blocks(bits: Any, couplings: Any, byte_signs: Any, site_bytes: Any, block: Any, partial: Any) -> None:
    n, words, eight = bits.shape[1], site_bytes.shape[0], zeros(np.float64, 8)
    _transpose_to_bytes(bits, site_bytes)
    tables = scratch(_TABLE, eight)
    signs, sums = view(byte_signs, 0, eight), view(partial, 0, eight)
    for left in range(0, n, _COLUMNS):
        for top in range(0, min(left + _COLUMNS, n), _ROWS):
            _fill_tables(couplings, top, left, block, tables)
            for word in range(words):
                above, along = site_bytes[word, top // 8 :], site_bytes[word, left // 8 :]
                for lane in range(64):
                    low, high = above[0, lane], above[1, lane]
                    chosen = low & 15, 16 + (low >> 4), 32 + (high & 15), 48 + (high >> 4)
                    own = sums[64 * word + lane]
                    for part in range(_PARTS):
                        a, b = tables[_PARTS * chosen[0] + part], tables[_PARTS * chosen[1] + part]
                        c, d = tables[_PARTS * chosen[2] + part], tables[_PARTS * chosen[3] + part]
                        own += ((a + b) + (c + d)) * signs[along[part, lane]]
                    sums[64 * word + lane] = own
