"""The loops that condense many samples of the energy into a few numbers. `stats/energy_tables.py` defines the terms."""

import math
from typing import Any

import numpy as np

from slsweep.kernels.jit import reordered_kernel

_ROUNDING = 1e-13
"""Energies that differ by less than this share of their size are one energy, summed in different orders."""
_CELLS = 1024
"""Over a range of 8 standard deviations, cells so fine hide 5·10⁻⁶ of the variance, and none of it if they part the
levels of the energy."""
_EXHAUSTED = 1e-6
"""A new polynomial with a smaller norm vanishes on every sample. One sample in 10¹¹ on a further level exceeds it."""


@reordered_kernel
def _inner(weights: Any, first: Any, second: Any) -> float:
    total = 0.0
    for sample in range(weights.size):
        total += weights[sample] * first[sample] * second[sample]
    return total


@reordered_kernel
def _orthonormal_polynomials(points: Any, weights: Any, most: int) -> Any:
    """Return the values (degree, sample) of the polynomials that are orthonormal under `weights`, which sum to 1.

    Also return their Jacobi matrix, which is multiplication by x in that basis. There are fewer than `most` if the
    points take fewer values. Each is made orthogonal to all the earlier ones, since the three-term recurrence alone
    loses orthogonality where one point lies far from the rest.
    """
    values = np.empty((most + 1, points.size))
    values[0] = 1
    jacobi = np.zeros((most, most))
    count = 0
    while True:
        latest = values[count]
        new = values[count + 1]
        for sample in range(points.size):
            new[sample] = points[sample] * latest[sample]
        for degree in range(count, -1, -1):
            earlier = values[degree]
            component = _inner(weights, new, earlier)
            for sample in range(points.size):
                new[sample] -= component * earlier[sample]
            if degree == count:
                jacobi[count, count] = component
        count += 1
        norm = math.sqrt(max(_inner(weights, new, new), 0.0))
        if count == most or norm < _EXHAUSTED:
            return values[:count], jacobi[:count, :count].copy()
        jacobi[count, count - 1] = jacobi[count - 1, count] = norm
        for sample in range(points.size):
            new[sample] *= 1 / norm


@reordered_kernel
def _gathered(energies: Any, sums: Any, block_of: Any, blocks: int) -> Any:
    """Add up the samples in each of `_CELLS` equal parts of their range, which leaves far fewer to condense.

    Return the mean energy and the weight of each cell that is not empty, and the sums (row, block, cell).
    """
    rows, times, lanes = sums.shape
    least, most = energies.min(), energies.max()
    scale = (_CELLS - 1) / max(most - least, _CELLS * _ROUNDING * abs(most), 1e-300)
    numbers = np.full(_CELLS, -1)
    cells = np.empty((times, lanes), np.uint32)
    weights, moments = np.zeros((2, _CELLS))
    count = 0
    for time in range(times):
        for lane in range(lanes):
            place = int((energies[time, lane] - least) * scale + 0.5)
            if numbers[place] < 0:
                numbers[place] = count
                count += 1
            cell = cells[time, lane] = numbers[place]
            weights[cell] += sums[0, time, lane]
            moments[cell] += sums[0, time, lane] * (energies[time, lane] - least)
    gathered = np.zeros((rows, blocks, count))
    for row in range(rows):
        own = gathered[row]
        for time in range(times):
            for lane in range(lanes):
                own[block_of[time, lane], cells[time, lane]] += sums[row, time, lane]
    return least + moments[:count] / np.maximum(weights[:count], 1e-300), weights[:count], gathered


@reordered_kernel
def condense(energies: Any, sums: Any, block_of: Any, blocks: int, most: int) -> Any:
    """Move `sums` (row, time, lane) from the samples' `energies` (time, lane) to at most `most` nodes.

    Row 0 holds the samples' weights, and `block_of` their blocks' numbers. The nodes are those of the Gauss
    quadrature of the weighted samples: the eigenvalues of the Jacobi matrix (Golub and Welsch). A sample gives each
    node the share that the node's Lagrange polynomial has at its energy. Return the nodes and sums (row, block, node).
    """
    levels, weights, gathered = _gathered(energies, sums, block_of, blocks)
    weights = np.maximum(weights, 0) / weights.sum()
    mean = (weights * levels).sum()
    spread = math.sqrt(_inner(weights, levels - mean, levels - mean)) + 1e-300
    polynomials, jacobi = _orthonormal_polynomials((levels - mean) / spread, weights, min(most, levels.size))
    roots, vectors = np.linalg.eigh(jacobi)
    lagrange = polynomials.T @ (vectors * vectors[0])
    condensed = gathered.reshape(-1, levels.size) @ lagrange
    return mean + spread * roots, condensed.reshape(len(sums), blocks, roots.size)


@reordered_kernel
def share_among_bins(energies: Any, weights: Any, bins: int) -> Any:
    """Share each weight between the two nearest of `bins` evenly spaced energies, in proportion to their nearness.

    Return the first of those energies, their spacing and their weights. They are multiples of a power of 2, so a
    histogram that is binned again is the same as one that was made from the samples.
    """
    least, most = math.inf, -math.inf
    for sample in range(energies.size):
        if weights[sample] > 0:
            least = min(least, energies[sample])
            most = max(most, energies[sample])
    extent = max(most - least, _ROUNDING * bins * abs(most), 1e-300)
    spacing = 2.0 ** math.ceil(math.log2(extent / (bins - 3)))
    first = spacing * math.floor(least / spacing)
    binned = np.zeros(bins)
    for sample in range(energies.size):
        if weights[sample] > 0:
            place = (energies[sample] - first) / spacing
            below = int(place)
            binned[below] += weights[sample] * (below + 1 - place)
            binned[below + 1] += weights[sample] * (place - below)
    return first, spacing, binned


@reordered_kernel
def samples_of(values: Any, rows: Any, replicas: int) -> Any:
    """Take some `rows` of `values` (row, time, copy, lane), whose row 0 is the energy, in the form `condense` needs.

    A sample is one lane or two consecutive ones, whose energies add. The row -1 stands for a row of zeros.
    """
    _, times, copies, lanes = values.shape
    samples = lanes // replicas
    energies = np.zeros((times, copies * samples))
    sums = np.zeros((1 + rows.size, times, copies * samples))
    sums[0] = 1
    for time in range(times):
        for copy in range(copies):
            for lane in range(lanes):
                energies[time, copy * samples + (lane >> (replicas - 1))] += values[0, time, copy, lane]
            for k in range(rows.size):
                for sample in range(samples if rows[k] >= 0 else 0):
                    sums[1 + k, time, copy * samples + sample] = values[rows[k], time, copy, replicas * sample]
    return energies, sums
