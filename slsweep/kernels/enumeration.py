"""Loops over every state of a small model, or over every magnetization of a Curie–Weiss model.

Bit i of a state's number is set where site i has its upper value.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.kernels.jit import hot_kernel, inlined, kernel, reordered_kernel
from slsweep.kernels.localization.pinnings import exp_below_one
from slsweep.kernels.simd.vectors import view, zeros

# Smaller probabilities at the two ends of a birth-and-death chain's law are dropped, once in every STRETCH steps.
NEGLIGIBLE = 1e-25
STRETCH = 16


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
def relative_log_weights(sums: Reals, slopes: Reals) -> tuple[Reals, NDArray[np.int64]]:
    """For each slope, return slope·sums less its largest value, and the state where it is largest.

    A state whose sum is NaN is forbidden, and gets -inf. State 0 is never forbidden.
    """
    lowest = highest = 0
    for s in range(sums.size):
        lowest = s if sums[s] < sums[lowest] else lowest
        highest = s if sums[s] > sums[highest] else highest
    logs, modes = np.empty((slopes.size, sums.size)), np.empty(slopes.size, np.int64)
    for row in range(slopes.size):
        slope, own = slopes[row], logs[row]
        modes[row] = highest if slope > 0 else lowest
        best = sums[modes[row]]
        for s in range(sums.size):
            excess = sums[s] - best
            own[s] = slope * excess if excess == excess else -np.inf
    return logs, modes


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


@inlined
def _add(first: Any, second: Any, sums: Any) -> None:
    for state in range(sums.size):
        sums[state] = first[state] + second[state]


@inlined
def _fill_logs(pairs: Any, singles: Any, logs: Any, local_fields: Any) -> None:
    """Write the log weight of every state into `logs`. `local_fields` is scratch space of half that size."""
    logs[0] = 0.0
    for site in range(singles.size):
        local_fields[0] = singles[site]
        for earlier in range(site):
            more, pair = local_fields[1 << earlier : 2 << earlier], pairs[site, earlier]
            for state in range(more.size):
                more[state] = local_fields[state] + pair
        _add(logs, local_fields, logs[1 << site : 2 << site])


@inlined
def _sum_out(weights: Reals, site: int) -> None:
    """Sum the weights of the states of the sites 0 to `site` over the last of them, in place."""
    upper = weights[1 << site :]
    for s in range(1 << site):
        weights[s] += upper[s]


@inlined
def _departing(site: int, mode: int) -> int:
    """Among the states of the sites 0 to `site`, return where those begin in which that site differs from the mode."""
    return 0 if mode >> site & 1 else 1 << site


@inlined
def pair_departures(weights: Reals, mode: int, given: Reals, both: Reals) -> None:
    """Put in both[i, j], for j ≤ i, the weight of the states in which the sites i and j both differ from the `mode`.

    The sites are summed out from the last to the first, in `weights` itself for i and in the scratch array `given` for
    j. Each step halves the table, so all the pairs together cost about three additions a state. The total weight is
    left in `weights[0]`.
    """
    for i in range(both.shape[0] - 1, -1, -1):
        departed = weights[_departing(i, mode) :]
        for s in range(1 << i):
            given[s] = departed[s]
        for j in range(i - 1, -1, -1):
            both[i, j] = _total(given[_departing(j, mode) :][: 1 << j])
            _sum_out(given, j)
        both[i, i] = given[0]
        _sum_out(weights, i)


@inlined
def _total(values: Reals) -> float:
    """Add up an array whose length is a power of two, in four sums that the processor can run side by side."""
    if values.size < 4:
        return values[0] if values.size == 1 else values[0] + values[1]
    a = b = c = d = 0.0
    for s in range(values.size // 4):
        a += values[4 * s]
        b += values[4 * s + 1]
        c += values[4 * s + 2]
        d += values[4 * s + 3]
    return (a + b) + (c + d)


@kernel
def departure_moments(pairs: Any, singles: Any) -> Any:
    """Each model's likeliest state, and the probability that sites i and j both differ from it.

    The log weight is Σ singles_i z_i + Σ_{j<i} pairs_ij z_i z_j, for z in {0, 1}ⁿ. The first axis runs over models.
    """
    count, n = singles.shape
    weights, away = np.zeros(max(1 << n, 64)), np.empty(1 << n >> 1)
    modes, both = np.empty((count, n), np.bool_), np.empty((count, n, n))
    wide = view(weights, 0, zeros(np.float64, 64))
    for model in range(count):
        _fill_logs(pairs[model], singles[model], weights, away)
        mode, top = 0, 0.0
        for state in range(1 << n):
            if weights[state] > top:
                mode, top = state, weights[state]
        for word in range(weights.size // 64):
            wide[word] = exp_below_one(wide[word] - top)
        pair_departures(weights, mode, away, both[model])
        for site in range(n):
            modes[model, site] = mode >> site & 1
            for other in range(site + 1):
                both[model, site, other] = both[model, other, site] = both[model, site, other] / weights[0]
    return modes, both


@kernel
def root_form(roots: Any, tails: Any, heads: Any, forward: Any, backward: Any) -> Any:
    """Return the Dirichlet form E(√f, √f) of a reversible chain, and its gradient in the `roots`.

    The `roots` are the square roots of the law ν = f·μ. Edge k joins the states `tails[k]` and `heads[k]`, and the
    chain crosses it at the rates `forward[k]` and `backward[k]`.
    """
    total, gradient = 0.0, np.zeros(roots.size)
    for k in range(tails.size):
        x, y, out, back = tails[k], heads[k], np.sqrt(forward[k]), np.sqrt(backward[k])
        difference = roots[x] * out - roots[y] * back
        total += difference * difference
        gradient[x] += 2 * difference * out
        gradient[y] -= 2 * difference * back
    return total, gradient


@kernel
def entropy_form(roots: Any, log_f: Any, tails: Any, heads: Any, forward: Any, backward: Any) -> Any:
    """Return the Dirichlet form E(f, log f), and its gradient in the `roots`. The arguments are as for `root_form`."""
    total, rises, flows = 0.0, np.zeros(roots.size), np.zeros(roots.size)
    for k in range(tails.size):
        x, y = tails[k], heads[k]
        flow, rise = roots[x] ** 2 * forward[k] - roots[y] ** 2 * backward[k], log_f[x] - log_f[y]
        total += abs(flow * rise)  # the two have one sign, unless rounding decides it
        rises[x] += forward[k] * rise
        rises[y] -= backward[k] * rise
        flows[x] += flow
        flows[y] -= flow
    return total, 2 * (roots * rises + flows / roots)


@inlined
def _birth_death_step(law: Reals, up: Reals, down: Reals, following: Reals) -> None:
    """One step. The same rounded flow leaves one place and enters the next, so that the total mass does not drift."""
    for k in range(law.size - 2):
        arriving = up[k] * law[k] - down[k + 1] * law[k + 1]
        leaving = up[k + 1] * law[k + 1] - down[k + 2] * law[k + 2]
        following[k + 1] = law[k + 1] + (arriving - leaving)


@kernel
def advance_law(law: Reals, up: Reals, down: Reals, steps: int) -> Reals:
    """Return the law of a birth-and-death chain after so many steps. Only places that hold any mass are visited."""
    padded = np.zeros((4, law.size + 2))
    now, following, ups, downs = padded[0], padded[1], padded[2], padded[3]
    for k in range(law.size):
        now[k + 1], ups[k + 1], downs[k + 1] = law[k], up[k], down[k]
    low, high = 0, law.size + 2
    for done in range(0, steps, STRETCH):
        while now[low] < NEGLIGIBLE:
            now[low] = following[low] = 0.0
            low += 1
        while now[high - 1] < NEGLIGIBLE:
            now[high - 1] = following[high - 1] = 0.0
            high -= 1
        low, high = max(low - STRETCH - 1, 0), min(high + STRETCH + 1, law.size + 2)
        for _ in range(min(STRETCH, steps - done)):
            _birth_death_step(now[low:high], ups[low:high], downs[low:high], following[low:high])
            now, following = following, now
    return now[1:-1]
