"""Parallel tempering on the card. A block runs one ladder, with its energies, swaps and overlaps, for many rounds."""

from typing import Any

import numpy as np
from numba import cuda

from slsweep.kernels.gpu.updates import THREADS, copy_generator, device_function, sweep
from slsweep.kernels.ladder.rules import (
    FIRST_SITE,
    RENEWED,
    SWEEPS_PER_SWAP,
    agreeing,
    is_paired,
    record,
    swap_accepted,
    swapped_across,
    swapped_within,
)
from slsweep.kernels.simd.random import random_word

u64 = np.uint64
_LOW_BIT_OF_BYTES = u64(0x0101010101010101)
_REGISTERS = 80
"""Left alone, the compiler takes all 255 registers, and a multiprocessor then holds only one block."""

_GROUPS = THREADS // 64
"""Sums for each lane are found by this many groups of 64 threads, a thread for each lane."""


@device_function
def _lane_total(own: float, partial: Any) -> float:
    """The sum of `own` over the threads that serve this thread's lane."""
    partial[cuda.threadIdx.x] = own
    cuda.syncthreads()
    total = 0.0
    for group in range(_GROUPS):
        total += partial[64 * group + (cuda.threadIdx.x & 63)]
    cuda.syncthreads()
    return total


@device_function
def _count_bonds(words: Any, bonds: Any, paired: bool, byte_counts: Any, partial: Any) -> float:
    """This thread's lane's number of broken bonds or, if `paired`, of those in the same state as its partner's.

    Each thread counts up to 255 bonds for all lanes, in the bytes of eight words. The lanes' threads then add these up.
    """
    thread = cuda.threadIdx.x
    counts = cuda.local.array(8, np.uint64)
    total = u64(0)
    for first in range(0, bonds.shape[0], 255 * THREADS):
        for k in range(8):
            counts[k] = 0
        for bond in range(first + thread, min(first + 255 * THREADS, bonds.shape[0]), THREADS):
            broken = words[bonds[u64(bond), 0]] ^ words[bonds[u64(bond), 1]]
            counted = agreeing(broken) if paired else broken
            for k in range(8):
                counts[k] += (counted >> u64(k)) & _LOW_BIT_OF_BYTES
        for k in range(8):
            byte_counts[thread, k] = counts[k]
        cuda.syncthreads()
        for other in range(thread >> 6, min(THREADS, bonds.shape[0]), _GROUPS):
            total += (byte_counts[other, thread & 7] >> u64(thread & 56)) & u64(255)
        cuda.syncthreads()
    return _lane_total(float(total), partial)


@device_function
def _project(words: Any, weights: Any, paired: bool, partial: Any) -> float:
    """This thread's lane's Σ weights_i s_i or, if `paired`, Σ weights_i s_i s'_i with its partner s'."""
    lane = u64(1) << u64(cuda.threadIdx.x & 63)
    compared = lane | (u64(1) << u64((cuda.threadIdx.x & 63) ^ 1)) if paired else lane
    total = 0.0
    for site in range(cuda.threadIdx.x >> 6, weights.size, _GROUPS):
        word = words[u64(FIRST_SITE + 2 * site)] & compared
        weight = weights[u64(site)]
        total += weight if word == compared or (paired and word == 0) else -weight
    return _lane_total(total, partial)


@device_function
def _swap(words: Any, part: int, parts: int, accepted: Any) -> None:
    own = words[part]
    for k in range(cuda.threadIdx.x, own.size, THREADS):
        word = swapped_within(own[k], accepted)
        if part + 1 < parts:
            word, words[part + 1, k] = swapped_across(word, words[part + 1, k], accepted)
        own[k] = word


@cuda.jit(max_registers=_REGISTERS)
def temper(runs: Any, words: Any, generators: Any, tables: Any, width: Any, shared: Any, room: Any, sums: Any) -> None:
    """The counterpart of `kernels.ladder.tempering.temper`, for the ladder in each row of `words`.

    A row of `runs` holds the ladder's instance and its schedule. `tables` have a row for each instance, padded to one
    length, and `sizes` says how much of each row is used. `room` is (ladder, lane + rows · 64), for energies and
    projections.
    """
    sizes, stage_starts, starts, neighbours, kinds, digits, rungs, hot_lanes, bonds, costs, site_energies = tables
    metropolis, weight_sets, components, order_is_overlap, symmetric = shared
    ladder, thread = cuda.blockIdx.x, cuda.threadIdx.x
    instance, stride, block_rounds = runs[ladder, 0], runs[ladder, 3], runs[ladder, 4]
    n, parts, own_words = sizes[instance, 0], sizes[instance, 1], words[ladder]
    own_bonds = bonds[instance, : sizes[instance, 2]]
    own_site_energies = site_energies[instance, : sizes[instance, 3]]
    weights = weight_sets[sizes[instance, 4]]
    rule = starts[instance], neighbours[instance], width, metropolis, kinds[instance]
    energies = room[ladder, : 64 * parts]
    first_projection = 64 * parts + weights.shape[0] * (thread & 63)
    projections = room[ladder, first_projection : first_projection + weights.shape[0]]

    byte_counts = cuda.shared.array((THREADS, 9), np.uint64)  # the spare column spreads the rows over the banks
    partial = cuda.shared.array(THREADS, np.float64)
    accepted = cuda.shared.array(1, np.uint64)
    generator = cuda.local.array(4, np.uint64)
    copy_generator(generators[ladder, thread], generator)

    for turn in range(runs[ladder, 1], runs[ladder, 2]):
        for _ in range(SWEEPS_PER_SWAP):
            sweep(own_words, parts, generator, stage_starts[instance], rule, digits[instance])

        for part in range(parts):
            own = own_words[part]
            energy = costs[instance, 1] + costs[instance, 0] * _count_bonds(own, own_bonds, False, byte_counts, partial)
            if own_site_energies.size:
                energy += _project(own, own_site_energies, False, partial)
            if thread < 64:
                energies[64 * part + thread] = energy
            if (turn + 1) % stride == 0:
                for row in range(weights.shape[0]):
                    projection = _project(own, weights[row, :n], is_paired(row, order_is_overlap), partial)
                    if thread < 64:
                        projections[row] = projection
                link = _count_bonds(own, own_bonds, True, byte_counts, partial) * (2 / max(len(own_bonds), 1)) - 1
                if thread < 64:
                    block = sums[ladder, turn // block_rounds]
                    record(block, 64 * part + thread, energy / n, projections, components, link, symmetric)
            if thread == 0:
                own[RENEWED] |= hot_lanes[instance, part]

        for part in range(parts):
            if thread == 0:
                accepted[0] = 0
            cuda.syncthreads()
            if thread < 64:
                uniform = (random_word(generator) >> u64(11)) * 2.0**-53
                if swap_accepted(rungs[instance], energies, 64 * part + thread, 64 * parts, turn, uniform):
                    cuda.atomic.or_(accepted, 0, u64(1) << u64(thread))
            cuda.syncthreads()
            _swap(own_words, part, parts, accepted[0])
            cuda.syncthreads()
    copy_generator(generator, generators[ladder, thread])
