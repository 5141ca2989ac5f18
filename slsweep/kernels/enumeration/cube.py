"""Loops over all 2ⁿ states. Bit i of a state's number is set where site i has its upper value."""

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.jit import hot_kernel, inlined, kernel, reordered_kernel

Reals = NDArray[np.float64]


@kernel
def ising_energies(couplings: Reals, field: Reals) -> Reals:
    """The energy of every state. Adding a site doubles the table, by ± the local field from the earlier sites."""
    n = field.size
    energy = np.empty(1 << n)
    energy[0] = 0.0
    for i in range(n):
        lower, upper = energy[: 1 << i], energy[1 << i : 2 << i]
        upper[0] = field[i]
        for j in range(i):
            source, target, coupling = upper[: 1 << j], upper[1 << j : 2 << j], couplings[i, j]
            for s in range(source.size):
                target[s] = source[s] + coupling
                source[s] -= coupling
        for s in range(lower.size):
            rest, local = lower[s], upper[s]
            lower[s], upper[s] = rest + local, rest - local
    return energy


@kernel
def occupied_sums(adjacency: Reals, terms: Reals) -> Reals:
    """The sum of the sites' `terms` over every independent set, and NaN for the other states."""
    n = adjacency.shape[0]
    sums = np.empty(1 << n)
    sums[0] = 0.0
    for i in range(n):
        neighbours = 0
        for j in range(i):
            if adjacency[i, j] != 0:
                neighbours |= 1 << j
        for s in range(1 << i):
            sums[s + (1 << i)] = np.nan if s & neighbours else sums[s] + terms[i]
    return sums


@kernel
def relative_log_weights(levels: Reals, slope: float) -> tuple[Reals, int]:
    """slope·level less its largest value, and the state where it is largest. A state with a NaN level gets -inf."""
    mode, best = 0, levels[0]
    for s in range(levels.size):
        if levels[s] > best if slope > 0 else levels[s] < best:
            mode, best = s, levels[s]
    logs = np.empty(levels.size)
    for s in range(levels.size):
        excess = levels[s] - best
        logs[s] = slope * excess if excess == excess else -np.inf
    return logs, mode


@inlined
def _subset_sums(terms: NDArray[np.int64], sums: NDArray[np.int64]) -> None:
    sums[0] = 0
    for i in range(terms.size):
        for s in range(1 << i):
            sums[s + (1 << i)] = sums[s] + terms[i]


@kernel
def tally(weights: Reals, strides: NDArray[np.int64], cells: int) -> Reals:
    """The weight in each cell, where a state's cell is the sum of the strides of its set bits."""
    half = (strides.size + 1) // 2
    low, high = np.empty(1 << half, np.int64), np.empty(1 << (strides.size - half), np.int64)
    _subset_sums(strides[:half], low)
    _subset_sums(strides[half:], high)
    totals = np.zeros(cells)
    for h in range(high.size):
        row, cell = weights[h << half :], totals[high[h] :]
        for s in range(low.size):
            cell[low[s]] += row[s]
    return totals


@reordered_kernel
def weighted_moments(weights: Reals, values: Reals, origin: float) -> tuple[float, float, float]:
    """The total weight, and the mean and variance of the values. Sums are taken about `origin`, a typical value."""
    total = first = second = 0.0
    for s in range(weights.size):
        total += weights[s]
        first += weights[s] * (values[s] - origin) if weights[s] > 0 else 0.0
    mean = origin + first / total
    for s in range(weights.size):
        second += weights[s] * (values[s] - mean) ** 2 if weights[s] > 0 else 0.0
    return total, mean, second / total


@inlined
def _butterflies(values: Reals, first: int) -> None:
    """The stages of the fast Walsh–Hadamard transform that combine entries at least `first` apart."""
    span = first
    while span < values.size:
        for start in range(0, values.size, 2 * span):
            lower, upper = values[start : start + span], values[start + span : start + 2 * span]
            for s in range(span):
                lower[s], upper[s] = lower[s] + upper[s], lower[s] - upper[s]
        span *= 2


@hot_kernel
def walsh_power(values: Reals) -> None:
    """Replace the values by the squares of their Walsh–Hadamard transform."""
    block = min(values.size, 1 << 15)
    for start in range(0, values.size, block):
        _butterflies(values[start : start + block], 1)
    _butterflies(values, block)
    for s in range(values.size):
        values[s] *= values[s]


@inlined
def _harmonic(a: float, b: float) -> float:
    """ab/(a + b), which is the heat-bath flow between two states of probabilities a and b."""
    return a * (b / (a + b + 1e-300))


@reordered_kernel
def flip_flows(law: Reals, n: int) -> Reals:
    """For each site, the probability that it has its upper value and that one heat-bath update of it changes that."""
    flows = np.zeros(n)
    for i in range(n):
        span, flow = 1 << i, 0.0
        for start in range(0, law.size, 2 * span):
            lower, upper = law[start : start + span], law[start + span : start + 2 * span]
            for s in range(span):
                flow += _harmonic(lower[s], upper[s])
        flows[i] = flow
    return flows


@reordered_kernel
def along_edges(vector: Reals, diagonal: Reals, rates: Reals) -> Reals:
    """diagonal[s]·vector[s] + Σ_i rates[i, s]·vector[s with bit i flipped], for every s."""
    result = np.empty(vector.size)
    block = min(vector.size, 1 << 10)
    for base in range(0, vector.size, block):
        out, here, stay = result[base : base + block], vector[base : base + block], diagonal[base : base + block]
        for s in range(block):
            out[s] = stay[s] * here[s]
        for i in range(rates.shape[0]):
            span, rate = 1 << i, rates[i, base : base + block]
            if span >= block:
                there = vector[base ^ span :]
                for s in range(block):
                    out[s] += rate[s] * there[s]
            else:
                for s in range(block):
                    out[s] += rate[s] * here[np.uint64(s ^ span)]
    return result
