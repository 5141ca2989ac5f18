"""The thermal means of a small model at several temperatures, from the weights of all its 2ⁿ states.

Bit i of a state's number is set where site i has the spin +1. The *mode* is the likeliest state, and a site *departs*
where it differs from the mode. Covariances are found from the chances of departures, so that they keep their relative
accuracy in a frozen model. A *cell* is a set of states that share their magnetization and the size of their order.
"""

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.kernels.enumeration import pair_departures, tally, walsh_power, weighted_moments
from slsweep.kernels.jit import inlined, kernel

MEANS = (
    "log_total",
    "energy",
    "energy_variance",
    "magnetization",
    "magnetization_variance",
    "order",
    "order_variance",
    "order2",
    "order4",
    "order2_k",
    "link_overlap",
)
"""The columns that `thermal_means` fills. `log_total` is the logarithm of the sum of the weights."""


@inlined
def _spin_moments(both: Reals, total: float, mode: int, site_means: Reals, covariance: Reals) -> None:
    """Turn the weights of joint departures into the means and covariances of the spins.

    A spin is m(1 - 2d), where m is its value in the mode and d is 1 if it departs.
    """
    for i in range(site_means.size):
        sign, chance = 2 * (mode >> i & 1) - 1, both[i, i] / total
        site_means[i] = sign * (1 - 2 * chance)
        for j in range(i + 1):
            signs = sign * (2 * (mode >> j & 1) - 1)
            covariance[i, j] = covariance[j, i] = 4 * signs * (both[i, j] / total - chance * (both[j, j] / total))


@inlined
def _link_overlap(couplings: Reals, products: Reals) -> float:
    """Return the mean over the edges of ⟨s_i s_j⟩², given the matrix of those products."""
    total, edges = 0.0, 0
    for i in range(products.shape[0]):
        for j in range(i):
            if couplings[i, j] != 0:
                total += products[i, j] ** 2
                edges += 1
    return total / max(edges, 1)


@inlined
def _wave_square(waves: Reals, site_means: Reals, covariance: Reals, of_overlap: bool) -> float:
    """Return Σ E (wave·x)² over the rows of `waves`, where x is the spins or the product of two replicas' spins.

    That product has the means m_i² and the covariances C_ij (C_ij + 2 m_i m_j).
    """
    total = 0.0
    for row in range(waves.shape[0]):
        mean = 0.0
        for i in range(site_means.size):
            mean += waves[row, i] * (site_means[i] ** 2 if of_overlap else site_means[i])
            for j in range(site_means.size):
                factor = covariance[i, j] + 2 * site_means[i] * site_means[j] if of_overlap else 1.0
                total += waves[row, i] * waves[row, j] * covariance[i, j] * factor
        total += mean * mean
    return total


@kernel
def order_moments(weights: Reals, sizes: Reals) -> tuple[float, float, float, float]:
    """Return the mean, the variance, and the second and fourth moments of an order that has these weighted sizes."""
    origin = sizes[weights.argmax()]
    _, order, variance = weighted_moments(weights, sizes, origin)
    _, second, spread = weighted_moments(weights, sizes * sizes, origin * origin)
    return order, variance, second, spread + second * second


@kernel
def thermal_means(
    weights: Reals,
    modes: NDArray[np.int64],
    energies: Reals,
    couplings: Reals,
    waves: Reals,
    strides: NDArray[np.int64],
    sizes: Reals,
    magnetizations: Reals,
    krawtchouk: Reals,
) -> tuple[Reals, Reals, Reals]:
    """For each row of `weights`, return the `MEANS`, the weights of the order's `sizes` and the matrix of ⟨s_i s_j⟩.

    The weights are overwritten. `strides` numbers the cells as for `tally`, and `sizes` and `magnetizations` give each
    cell's values. If the order is the overlap of two replicas, `krawtchouk` turns the squared Walsh–Hadamard
    coefficients of a law into the law of the replicas' Hamming distance; for any other order it is empty.

    No row affects another, so a temperature gets the same bits whichever others come with it.
    """
    rows, n, of_overlap = weights.shape[0], strides.size, krawtchouk.size > 0
    means, order_laws, products = np.empty((rows, len(MEANS))), np.empty((rows, sizes.size)), np.empty((rows, n, n))
    summed, given = np.empty(1 << n), np.empty(1 << n >> 1)
    both, covariance, site_means = np.empty((n, n)), np.empty((n, n)), np.empty(n)
    for row in range(rows):
        own, mode, mean = weights[row], modes[row], means[row]
        total, energy, energy_variance = weighted_moments(own, energies, energies[mode])
        mean[0], mean[1], mean[2] = np.log(total), energy / n, energy_variance / n**2
        cells = tally(own, strides, sizes.size)
        _, mean[3], mean[4] = weighted_moments(cells, magnetizations, magnetizations[cells.argmax()])
        for state in range(own.size):
            summed[state] = own[state]
        pair_departures(summed, mode, given, both)
        _spin_moments(both, total, mode, site_means, covariance)
        for i in range(n):
            for j in range(n):
                products[row, i, j] = covariance[i, j] + site_means[i] * site_means[j]
        if of_overlap:
            walsh_power(own)
            powers = tally(own, strides, n + 1)
            for distance in range(n + 1):
                chance = 0.0
                for degree in range(n + 1):
                    chance += krawtchouk[distance, degree] * powers[degree]
                cells[distance] = max(chance, 0.0)
        for cell in range(sizes.size):
            order_laws[row, cell] = cells[cell]
        mean[5], mean[6], mean[7], mean[8] = order_moments(cells, sizes)
        mean[9] = _wave_square(waves, site_means, covariance, of_overlap)
        mean[10] = _link_overlap(couplings, products[row])
    return means, order_laws, products
