"""Each chain's Σ_{i<j} J_ij s_i s_j for a dense J, by tables of the signed sums of four rows (the "four Russians")."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.simd.vectors import after, lowest_bit, scratch, view, where, zeros

_ROWS, _COLUMNS = 16, 32
_PARTS = _COLUMNS // 8
_TABLE = 4 * _ROWS * _PARTS
BYTE_SIGNS = 2.0 * (np.arange(256)[:, None] >> np.arange(8) & 1) - 1
"""For each byte, its eight bits as signs."""
u64 = np.uint64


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
    """Return the sum (batch, lane) for packed states (batch, site, limb)."""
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
