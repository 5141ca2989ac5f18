"""Parallel tempering on the CPU: sweeps, energies, measurements and swaps. See `rules` for the layout."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.ladder.rules import (
    FIRST_SITE,
    LARGEST_DEGREE,
    RENEWED,
    REPLICAS,
    RUNGS_IN_PART,
    SWEEPS_PER_SWAP,
    agreeing,
    is_paired,
    record,
    swap_accepted,
    swapped_across,
    swapped_within,
)
from slsweep.kernels.ladder.sweeps import SITES_AT_ONCE, counted_sweeps, hardcore_sweeps, weighted_sweeps
from slsweep.kernels.simd.random import draw_uniforms
from slsweep.kernels.simd.vectors import convert, view, where, zeros

_ROOM = SITES_AT_ONCE * (LARGEST_DEGREE + 1)
_BYTE_COUNT = 255
u64 = np.uint64


@kernel
def colouring(starts: Any, neighbours: Any) -> Any:
    """Give each site in turn the least colour that none of its earlier neighbours has."""
    colours = np.zeros(starts.size - 1, np.int64)
    seen_by = np.full(starts.size, -1)
    for site in range(colours.size):
        for entry in range(starts[site], starts[site + 1]):
            if neighbours[entry] < site:
                seen_by[colours[neighbours[entry]]] = site
        while seen_by[colours[site]] == site:
            colours[site] += 1
    return colours


@kernel
def scan_stages(starts: Any, neighbours: Any) -> Any:
    """Give each site the stage after the last one among its earlier neighbours."""
    stages = np.zeros(starts.size - 1, np.int64)
    for site in range(stages.size):
        for entry in range(starts[site], starts[site + 1]):
            if neighbours[entry] < site:
                stages[site] = max(stages[site], stages[neighbours[entry]] + 1)
    return stages


@kernel
def sweep_parts(words: Any, state: Any, sweeps: int, counted: Any, hardcore: Any, weighted: Any) -> None:
    """Sweep each part of `words` (part, word) by the one rule that is not None, which comes with its tables."""
    room = np.zeros(_ROOM, np.uint64)
    for part in range(words.shape[0]):
        if counted is not None:
            counted_sweeps(words[part], state, sweeps, counted[0], counted[1][part], room)
        if hardcore is not None:
            hardcore_sweeps(words[part], state, sweeps, hardcore[0], hardcore[1][part], room)
        if weighted is not None:
            weighted_sweeps(words[part], state, sweeps, weighted[0], weighted[1][part], weighted[2][part])


@inlined
def _count_bonds(words: Any, bonds: Any, paired: bool) -> Any:
    """Each lane's number of broken bonds or, if `paired`, of bonds that are in the same state as its partner's."""
    no_bytes = zeros(np.uint8, 64)
    total = zeros(np.uint32, 64)
    for first in range(0, bonds.shape[0], _BYTE_COUNT):
        counts = no_bytes
        for bond in range(u64(first), u64(min(first + _BYTE_COUNT, bonds.shape[0]))):
            broken = words[bonds[bond, 0]] ^ words[bonds[bond, 1]]
            counts = where(agreeing(broken) if paired else broken, counts + 1, counts)
        total += convert(counts, np.uint32)
    return convert(total, np.float64)


@inlined
def _project(words: Any, weights: Any, paired: bool) -> Any:
    """Each lane's Σ weights_i s_i or, if `paired`, Σ weights_i s_i s'_i with its partner s'."""
    upper = zeros(np.float64, 64)
    whole = 0.0
    for site in range(u64(weights.size)):
        word = words[u64(FIRST_SITE) + site + site]
        upper = where(agreeing(word) if paired else word, upper + weights[site], upper)
        whole += weights[site]
    return upper * 2 - whole


@kernel
def find_energies(words: Any, hamiltonian: Any, energies: Any) -> None:
    """Fill `energies` (part · lane). `bond_costs` is what breaking each bond adds, or one number for all."""
    bonds, bond_costs, site_energies, constant = hamiltonian
    none = zeros(np.float64, 64)
    for part in range(words.shape[0]):
        own = words[part]
        energy = none + constant
        if bond_costs.size == 1:
            energy += _count_bonds(own, bonds, False) * bond_costs[0]
        else:
            for bond in range(u64(bond_costs.size)):
                energy = where(own[bonds[bond, 0]] ^ own[bonds[bond, 1]], energy + bond_costs[bond], energy)
        if site_energies.size:
            energy += _project(own, site_energies, False)
        view(energies, 0, none)[part] = energy


@kernel
def _measure(words: Any, energies: Any, bonds: Any, observed: Any, projections: Any, sums: Any) -> None:
    weights, components, order_is_overlap, symmetric = observed
    none = zeros(np.float64, 64)
    for part in range(words.shape[0]):
        for row in range(weights.shape[0]):
            view(projections, 0, none)[row] = _project(words[part], weights[row], is_paired(row, order_is_overlap))
        links = _count_bonds(words[part], bonds, True) * (2 / max(bonds.shape[0], 1)) - 1
        for lane in range(64):
            energy = energies[64 * part + lane] / weights.shape[1]
            record(sums, 64 * part + lane, energy, projections[:, lane], components, links[lane], symmetric)


@kernel
def _swap(words: Any, inverse_temperatures: Any, energies: Any, turn: int, uniforms: Any) -> None:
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
    counted: Any,
    hardcore: Any,
    weighted: Any,
    inverse_temperatures: Any,
    hot_lanes: Any,
    hamiltonian: Any,
    observed: Any,
    sums: Any,
    kept: Any,
) -> None:
    """Run the rounds from `first` to `last` of a window. A round is SWEEPS_PER_SWAP sweeps and one turn of swaps.

    Every `stride`-th round is measured, into the block of `sums` (block, moment, lane) that it lies in, and its states
    go to the next row of `kept` (time, part, site). Either of those arrays may be empty, and is then not filled.
    """
    first, last, stride, block_rounds = schedule
    energies = np.empty(64 * words.shape[0])
    uniforms = np.empty(energies.size)
    projections = np.empty((observed[0].shape[0], 64))
    for turn in range(first, last):
        sweep_parts(words, state, SWEEPS_PER_SWAP, counted, hardcore, weighted)
        find_energies(words, hamiltonian, energies)
        if sums.size and (turn + 1) % stride == 0:
            _measure(words, energies, hamiltonian[0], observed, projections, sums[turn // block_rounds])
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
