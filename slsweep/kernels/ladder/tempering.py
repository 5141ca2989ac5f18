"""Parallel tempering on the CPU: sweeps, energies, measurements and swaps. See `rules` for the layout of a state.

A `rule` holds the tables for the sweeps of one model on one ladder. `state` is that of the random generator.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from slsweep.kernels.jit import hot_kernel, kernel
from slsweep.kernels.ladder.rules import (
    FIRST_SITE,
    RENEWED,
    REPLICAS,
    RUNGS_IN_PART,
    ZERO,
    agreeing,
    is_paired,
    record,
    swap_accepted,
    swapped_across,
    swapped_within,
)
from slsweep.kernels.ladder.sums import Hamiltonian, Terms, find_energies, sum_row
from slsweep.kernels.ladder.sweeps import CountedRule, HardcoreRule, counted_sweeps, hardcore_sweeps
from slsweep.kernels.ladder.weighted import (
    CompleteRule,
    DenseRule,
    SparseRule,
    complete_sweeps,
    dense_sweeps,
    sparse_sweeps,
)
from slsweep.kernels.simd.random import draw_uniforms
from slsweep.kernels.simd.vectors import view, zeros

u64 = np.uint64
_KERNELS = {
    CountedRule: counted_sweeps,
    HardcoreRule: hardcore_sweeps,
    SparseRule: sparse_sweeps,
    DenseRule: dense_sweeps,
    CompleteRule: complete_sweeps,
}


class Observed(NamedTuple):
    """What is measured besides the energy.

    The rows of `terms` are the magnetisation, the overlap, the order parameter's components, their Fourier modes, and
    the link overlap. Where `rules.is_paired` says so, the products s·s' of two partners' spins stand in for the spins.
    """

    terms: Terms
    all_pairs: float
    """The weight of Σ_{i<j} s_i s'_i s_j s'_j in the link overlap. On a dense graph, the last row takes out the pairs
    that are not edges. On a sparse one this is 0, and that row sums over the edges."""
    components: int
    """The number of the order parameter's components."""
    order_is_overlap: bool
    symmetric: bool
    """Whether flipping every spin is a symmetry."""


def _sweep_part(words: Any, state: Any, sweeps: int, rule: Any, part: int) -> None:
    """Call the kernel that belongs to the class of `rule`."""
    _KERNELS[type(rule)](words, state, sweeps, rule, part)


@overload(_sweep_part, strict=False, jit_options={"_nrt": False})
def _compile_sweep_part(words: Any, state: Any, sweeps: Any, rule: Any, part: Any) -> Any:
    """Make that choice while the caller is compiled, so that only one kernel is."""
    chosen = _KERNELS[rule.instance_class]
    return lambda words, state, sweeps, rule, part: chosen(words, state, sweeps, rule, part)


@hot_kernel
def sweep_parts(words: Any, state: Any, sweeps: int, rule: Any) -> None:
    """Sweep each part of `words` (part, word) so many times, without swaps."""
    for part in range(words.shape[0]):
        _sweep_part(words[part], state, sweeps, rule, part)


@hot_kernel
def _measure(words: Any, energies: Any, observed: Observed, sums: Any, projections: Any, products: Any) -> None:
    """Add the moments of every chain of `words` (part, word) to `sums` (moment, lane).

    `projections` (row, lane) and `products` (word) are room for one part's values.
    """
    terms, all_pairs, components, order_is_overlap, symmetric = observed
    n = (words.shape[1] - FIRST_SITE) // 2
    link_row = terms.bases.size - 1
    none = zeros(np.float64, 64)
    for part in range(words.shape[0]):
        own = words[part]
        for k in range(own.size):
            products[k] = agreeing(own[k])
        products[ZERO] = 0
        for row in range(link_row):
            view(projections, 0, none)[row] = sum_row(products if is_paired(row, order_is_overlap) else own, terms, row)
        overlaps = view(projections, 0, none)[1] * n
        links = sum_row(products, terms, link_row) + (overlaps * overlaps - n) * (all_pairs / 2)
        for lane in range(64):
            energy = energies[64 * part + lane] / n
            record(sums, 64 * part + lane, energy, projections[:, lane], components, links[lane], symmetric)


@hot_kernel
def _swap(words: Any, inverse_temperatures: Any, energies: Any, turn: int, uniforms: Any) -> None:
    """Let every second rung try to exchange its chains with those of the next. Each lane has one of the `uniforms`."""
    for part in range(words.shape[0]):
        accepted = u64(0)
        for bit in range(64):
            lane = 64 * part + bit
            if swap_accepted(inverse_temperatures, energies, lane, energies.size, turn, uniforms[lane]):
                accepted |= u64(1) << u64(bit)
        own = words[part]
        for k in range(own.size):
            own[k] = swapped_within(own[k], accepted)
        if part + 1 < words.shape[0]:
            colder = words[part + 1]
            for k in range(own.size):
                own[k], colder[k] = swapped_across(own[k], colder[k], accepted)


@kernel
def temper(
    words: Any,
    state: Any,
    schedule: Any,
    sweeps: int,
    rule: Any,
    inverse_temperatures: Any,
    hot_lanes: Any,
    hamiltonian: Hamiltonian,
    observed: Observed,
    sums: Any,
    kept: Any,
) -> None:
    """Run the rounds from `first` to `last` of a window. A round is so many `sweeps` and one turn of swaps.

    Every `stride`-th round is measured, into the block of `sums` (block, moment, lane) that it lies in, and its states
    go to the next row of `kept` (time, part, site). Either of those arrays may be empty, and is then not filled.
    """
    first, last, stride, block_rounds = schedule
    energies = np.empty(64 * words.shape[0])
    uniforms = np.empty(energies.size)
    projections = np.empty((observed.terms.bases.size - 1, 64))
    products = np.empty(words.shape[1], np.uint64)
    for turn in range(first, last):
        sweep_parts(words, state, sweeps, rule)
        find_energies(words, hamiltonian, energies)
        if sums.size and (turn + 1) % stride == 0:
            _measure(words, energies, observed, sums[turn // block_rounds], projections, products)
        if kept.size and (turn + 1) % stride == 0:
            for part in range(words.shape[0]):
                row = kept[turn // stride - first // stride, part]
                for site in range(row.size):
                    row[site] = words[part, FIRST_SITE + 2 * site]
        for part in range(words.shape[0]):
            words[part, RENEWED] |= hot_lanes[part]
        draw_uniforms(state, uniforms)
        _swap(words, inverse_temperatures, energies, turn, uniforms)


@kernel
def pack_rungs(kept: Any, rungs: Any, sites: Any, packed: Any) -> None:
    """Gather the replicas of 16 ladders into one word, for each of the `rungs`, in the model's order of the `sites`.

    `kept` is (ladder, time, part, site), and `packed` is (time, rung, site).
    """
    row = np.empty(sites.size, np.uint64)
    for time in range(kept.shape[1]):
        for k in range(rungs.size):
            part, shift = rungs[k] // RUNGS_IN_PART, u64(REPLICAS * (rungs[k] % RUNGS_IN_PART))
            row[:] = 0
            for ladder in range(kept.shape[0]):
                words = kept[ladder, time, part]
                for site in range(sites.size):
                    row[site] |= (words[site] >> shift & u64(2**REPLICAS - 1)) << u64(REPLICAS * ladder)
            for site in range(sites.size):
                packed[time, k, sites[site]] = row[site]
