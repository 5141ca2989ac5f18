"""Energies and other sums over the spins of each lane. See `rules` for the layout of a state.

Nearly all of them are sums of *terms*. A term is a weight times +1 where two words differ, and times -1 where they
agree. For the words of two sites that is -weight·s_i·s_j. For a site and the word ZERO it is weight·s_i. The terms of a
sum are sorted by weight and cut into *blocks*. Where a block has one weight, its terms are counted in bytes, which is
several times quicker than adding doubles.
"""

from typing import Any, NamedTuple

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.ladder.quartets import DIGIT_BASE, GROUP_OFFSET, TABLE_BYTES, groups_of, read_patterns, sum_tables
from slsweep.kernels.ladder.rules import FIRST_SITE
from slsweep.kernels.simd.vectors import convert, view, where, zeros

_LARGEST_BYTE = 255
_LEAST_COUNTED = 4
"""Turning 64 counts into doubles takes about as long as adding three terms one by one."""

ENERGY_DIGITS = 3
"""The energy of dense couplings is looked up to 48 bits, which is about as precise as adding them as doubles."""

u64 = np.uint64


class Terms(NamedTuple):
    """Several sums of terms, the *rows*. `terms_of` makes them."""

    row_starts: Any
    """Where each row's blocks begin."""
    block_starts: Any
    """Where each block's terms begin."""
    pairs: Any
    """The two words of each term."""
    steps: Any
    """Twice the weight of each term, which it adds when its words come to differ."""
    bases: Any
    """For each row, its value in a lane where the words of every term agree."""


class Hamiltonian(NamedTuple):
    """The energy: row 0 of `terms`, less Σ_{i<j} J_ij s_i s_j for the couplings in the other two fields."""

    terms: Terms
    uniform: float
    """One coupling between all pairs, or 0. If there is one, row 1 of `terms` is the sum of the spins."""
    dense: Any
    """The `QuartetTables` of a matrix of couplings, below its diagonal and to ENERGY_DIGITS, or None."""


@kernel
def _cut_into_blocks(steps: Any, row_ends: Any) -> Any:
    """Return the `row_starts` and the `block_starts` for terms that are sorted within each row.

    A range of equal `steps` that is worth counting gets blocks of its own, each as long as a byte can count.
    """
    row_starts = np.zeros(row_ends.size + 1, np.int64)
    block_starts = [0]
    start = 0
    for row, row_end in enumerate(row_ends):
        while start < row_end:
            stop = start + 1
            while stop < min(row_end, start + _LARGEST_BYTE) and steps[stop] == steps[start]:
                stop += 1
            worth_counting = stop - start >= _LEAST_COUNTED
            if worth_counting and block_starts[-1] < start:
                block_starts.append(start)
            if worth_counting or stop == row_end:
                block_starts.append(stop)
            start = stop
        row_starts[row + 1] = len(block_starts) - 1
    return row_starts, np.array(block_starts)


def terms_of(rows: list[tuple[Any, Any]], constant: float = 0.0) -> Terms:
    """Arrange rows that are given as their pairs of words (term, 2) and their weights. The first gains `constant`."""
    orders = [weights.argsort(kind="stable") for _, weights in rows]
    pairs = np.concatenate([pairs.take(order, axis=0) for (pairs, _), order in zip(rows, orders, strict=True)])
    steps = 2 * np.concatenate([weights[order] for (_, weights), order in zip(rows, orders, strict=True)])
    bases = np.array([-weights.sum() for _, weights in rows])
    bases[0] += constant
    row_starts, block_starts = _cut_into_blocks(steps, np.cumsum([order.size for order in orders]))
    return Terms(row_starts, block_starts, pairs, steps, bases)


@inlined
def sum_row(words: Any, terms: Terms, row: int) -> Any:
    """Return each lane's value of one row of `terms`, as a vector of 64 doubles."""
    row_starts, block_starts, pairs, steps, bases = terms
    total = zeros(np.float64, 64) + bases[row]
    for block in range(row_starts[row], row_starts[row + 1]):
        start = u64(block_starts[block])
        stop = u64(block_starts[block + 1])
        if steps[start] == steps[stop - u64(1)]:
            counts = zeros(np.uint8, 64)
            for term in range(start, stop):
                counts = where(words[pairs[term, 0]] ^ words[pairs[term, 1]], counts + 1, counts)
            total += convert(counts, np.float64) * steps[start]
        else:
            for term in range(start, stop):
                total = where(words[pairs[term, 0]] ^ words[pairs[term, 1]], total + steps[term], total)
    return total


@hot_kernel
def _add_dense_energy(words: Any, tables: Any, energies: Any) -> None:
    """Add -Σ_{i<j} J_ij s_i s_j to the 64 `energies` of one state, unless the `tables` of those couplings are None."""
    if tables is None:
        return
    entries, steps, patterns = tables
    read_patterns(words, patterns)
    energy = zeros(np.float64, 64)
    start = 0
    for site in range(steps.size):
        groups = groups_of(site)
        field = zeros(np.float64, 64) - GROUP_OFFSET * groups
        unit = 1.0
        for _ in range(ENERGY_DIGITS):
            field += convert(sum_tables(entries, start, groups, patterns), np.float64) * unit
            start += TABLE_BYTES * groups
            unit /= DIGIT_BASE
        field = field * steps[site]
        energy = where(words[FIRST_SITE + 2 * site], energy - field, energy + field)
    view(energies, 0, energy)[0] += energy


@hot_kernel
def find_energies(words: Any, hamiltonian: Hamiltonian, energies: Any) -> None:
    """Fill `energies` (part · lane) with the energies of the states `words` (part, word)."""
    n = (words.shape[1] - FIRST_SITE) // 2
    for part in range(words.shape[0]):
        energy = sum_row(words[part], hamiltonian.terms, 0)
        if hamiltonian.uniform:
            total = sum_row(words[part], hamiltonian.terms, 1)
            energy -= (total * total - n) * (hamiltonian.uniform / 2)
        view(energies, 0, energy)[part] = energy
        _add_dense_energy(words[part], hamiltonian.dense, energies[64 * part :])
