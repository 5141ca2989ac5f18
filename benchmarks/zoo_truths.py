"""Exact equilibrium values that use none of slsweep's own methods: enumeration, transfer matrices and counting.

Each function returns the variables of `[equilibrium]` that it can, and where it can `eta`, `cov_norm`, `chi_sg`
and the two spectra.
Spins are s = ±1 throughout, and an occupied site is +1.
"""

import itertools

import numpy as np
from scipy.linalg import hadamard
from scipy.special import gammaln, softmax


def _beta(model):
    return np.log(model.fugacity) if model.family == "hardcore" else model.beta


def _energy_values(model, mean, variance):
    if model.family == "hardcore":
        return {"density": -mean / model.n, "compressibility": variance / model.n}
    return {"energy": mean / model.n, "specific_heat": model.beta**2 * variance / model.n}


def _order_values(model, law, sizes):
    mean, second, fourth = (law @ sizes**power for power in (1, 2, 4))
    susceptibility = model.n * law @ (sizes - mean) ** 2
    return {"order": mean, "order2": second, "susceptibility": susceptibility, "binder": 1 - fourth / (3 * second**2)}


def _site_values(model, means, covariance):
    scale = 0.25 if model.family == "hardcore" else 1
    spreads = np.sqrt(covariance.diagonal())
    values = {"site_means": means, "chi_sg": scale**2 * (covariance**2).sum() / model.n}
    values["covariance_spectrum"] = scale * np.linalg.eigvalsh(covariance)[::-1]
    values["cov_norm"] = values["covariance_spectrum"][0]
    if spreads.min() > 1e-5:  # below that, rounding would decide the correlations
        values["influence_spectrum"] = np.linalg.eigvalsh(covariance / np.outer(spreads, spreads))[::-1] - 1
        values["eta"] = values["influence_spectrum"][0]
    return values


def _signs(model):
    """The sign of each site in the order parameter, or None for an overlap."""
    return None if model.order.kind == "overlap" else 1 - 2 * model.order.classes.astype(int)


def by_enumeration(model):
    """Sum over all the states of an even number of sites, up to 20."""
    n, couplings = model.n, model.network.dense
    spins = 2.0 * (np.arange(2**n)[:, None] >> np.arange(n) & 1) - 1
    if model.family == "hardcore":
        occupied = (spins + 1) / 2
        energy = -occupied.sum(axis=1)
        possible = np.vecdot(occupied @ couplings, occupied) == 0
    else:
        energy = -np.vecdot(spins @ couplings, spins) / 2 - spins @ model.field
        possible = True
    law = softmax(np.where(possible, -_beta(model) * energy, -np.inf))
    mean, means = law @ energy, law @ spins
    values = _energy_values(model, mean, law @ (energy - mean) ** 2)
    values |= _site_values(model, means, (spins - means).T @ ((spins - means) * law[:, None]))
    if _signs(model) is not None:
        return values | _order_values(model, law, np.abs(spins @ _signs(model)) / n)
    # The product of two replicas has the law of a convolution on the cube, which Hadamard's transform diagonalises.
    half = hadamard(2 ** (n // 2), float)
    power = (half @ law.reshape(len(half), -1) @ half) ** 2
    return values | _order_values(model, (half @ power @ half).ravel() / 2**n, np.abs(spins.sum(axis=1)) / n)


def _transfer(model, start, include):
    """Add the sites in order, keeping an array for each state of the sites that still have a later neighbour.

    `include(arrays, site, spin, energy)` updates the arrays (state, ...) for a new spin and the energy that it adds.
    """
    matrix = model.network.csr
    last = [max([site, *matrix[[site]].indices]) for site in range(model.n)]
    boundary, arrays = [], start[None]
    for site in range(model.n):
        states = np.array(list(itertools.product((-1, 1), repeat=len(boundary))), float)
        row, parts = matrix[[site]].toarray()[0, boundary], []
        for spin in (-1, 1):
            if model.family == "hardcore":
                energy = np.full(len(states), -(spin + 1) / 2)
                weights = np.exp(-_beta(model) * energy) * ((spin < 0) | ((states + 1) @ row == 0))
            else:
                energy = -spin * (states @ row + model.field[site])
                weights = np.exp(-model.beta * energy)
            parts.append((include(arrays, site, spin, energy).T * weights).T)
        boundary.append(site)
        done = tuple(place for place, other in enumerate(boundary) if last[other] <= site)
        arrays = np.stack(parts, axis=1).reshape((2,) * len(boundary) + start.shape).sum(axis=done)
        arrays = arrays.reshape(-1, *start.shape) / np.abs(arrays).max()
        boundary = [other for other in boundary if last[other] > site]
    return arrays[0]


def by_transfer_matrix(model):
    """For any size, if few sites at once have a neighbour later in the order. The covariance needs up to 130 sites."""
    n, signs = model.n, _signs(model)

    def energy_moments(arrays, site, spin, energy):
        weight, first, second = arrays.T
        return np.stack([weight, first + energy * weight, second + 2 * energy * first + energy**2 * weight], axis=1)

    def order_counts(arrays, site, spin, energy):
        return np.roll(arrays, int(spin * signs[site] > 0), axis=1)

    def products(arrays, site, spin, energy):
        """The sums of x·xᵀ, where x lists a 1 and then the spins so far."""
        arrays = arrays.copy()
        arrays[:, site + 1] = spin * arrays[:, 0]
        arrays[:, :, site + 1] = spin * arrays[:, :, 0]
        return arrays

    weight, first, second = _transfer(model, np.eye(3)[0], energy_moments)
    values = _energy_values(model, first / weight, second / weight - (first / weight) ** 2)
    if signs is not None:
        counts = _transfer(model, np.eye(1, n + 1)[0], order_counts)
        values |= _order_values(model, counts / counts.sum(), np.abs(2 * np.arange(n + 1) - n) / n)
    if n <= 130:
        sums = _transfer(model, np.diag(np.eye(1, n + 1)[0]), products)
        means = sums[0, 1:] / sums[0, 0]
        values |= _site_values(model, means, sums[1:, 1:] / sums[0, 0] - np.outer(means, means))
    return values


def by_counting(model, groups):
    """For an Ising model whose sites are exchangeable within each of a few consecutive `groups` of these sizes."""
    groups, couplings = np.array(groups), model.network.dense
    firsts, group_of = np.cumsum(groups) - groups, np.repeat(np.arange(groups.size), groups)
    between = couplings[np.ix_(firsts, firsts + groups - 1)]
    ups = np.indices(groups + 1).reshape(groups.size, -1).T
    sums = 2.0 * ups - groups
    energy = -(np.vecdot(sums @ between, sums) - between.diagonal() @ groups) / 2 - sums @ model.field[firsts]
    law = softmax(-model.beta * energy - (gammaln(ups + 1) + gammaln(groups - ups + 1)).sum(axis=1))
    mean, means = law @ energy, law @ sums / groups
    values = _energy_values(model, mean, law @ (energy - mean) ** 2)
    values |= _order_values(model, law, np.abs(sums @ _signs(model)[firsts]) / model.n)
    deviations = sums - law @ sums
    variances = 1 - means**2
    totals = deviations.T @ (deviations * law[:, None]) - np.diag(groups * variances)
    pairs = totals / np.maximum(np.outer(groups, groups) - np.diag(groups), 1)
    covariance = pairs[np.ix_(group_of, group_of)]
    np.fill_diagonal(covariance, variances[group_of])
    return values | _site_values(model, means[group_of], covariance)
