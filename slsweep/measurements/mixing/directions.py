"""Where to search for slow modes: linear functions of the sites, chosen from the model and from equilibrium draws.

By the variational principle, a linear function Σ v_i s_i relaxes slowly under Glauber dynamics where its variance is
large beside Σ v_i² E Var(s_i | the other sites). That mean conditional variance is called a site's mobility here.

The constants only choose candidates. The search then weighs each by how slowly it really decays.

A "direction" is such a vector v. `draws` are equilibrium states as bits (batch, site, limb), where a limb is a 64-bit
word that holds one site of 64 chains. A model is "monotone" if its `monotone_signs` order the states so that Glauber
dynamics keeps the order.
"""

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits
from slsweep.chains.statistics import local_variances, project, site_counts
from slsweep.kernels.statistics.mixing import weigh_lanes
from slsweep.measurements.covariance.moments import PairCounts
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.stats.eigenpairs import Lanczos

DIRECTIONS = 12
"""The most directions that one method proposes. The cost of the search grows as the square of their number."""
ALL_DIRECTIONS_SITES = 2 * DIRECTIONS
"""Up to this many sites, every linear function is searched."""
COVARIANCE_SITES = 1024
"""Up to this many sites, the covariance matrix is formed and diagonalised."""
COSTLY_COVARIANCE_SITES = 512
"""From this many sites on, diagonalising the covariance takes about as long as a brief search."""
UNEQUAL_MOBILITY = 1.5
"""Sites are weighted by their mobility once one has this many times the mobility of another."""
LEAST_MOBILITY = 0.004
"""A site that is hardly ever free in the draws is given this mobility, so that its weight stays finite."""
LANCZOS_STEPS = 24
"""The products with the covariance that are spent on finding its top modes, where the matrix is not formed."""
_MOBILITY_BATCHES = 4
"""A large model's mobilities come from 64 chains of so many batches. They only weight the sites, so that is enough."""
_SUBSPACE_ROUNDS = 8
"""Subspace iteration orthogonalises its vectors so many times, each after so many products with the couplings."""


def by_symmetry(model: SpinModel) -> Reals | None:
    """Return the site weights of the slowest linear modes, one mode to a row, where symmetry gives them. Else None.

    That is so on a periodic lattice or the complete graph, if reversing some spins makes the model a ferromagnet. The
    first row has the signs of that reversal, and so gives the plain or the staggered magnetization. In the second case
    a further row gives the plain one.
    """
    signs = model.monotone_signs
    sites_are_alike = model.lattice is not None or isinstance(model.network, CompleteNetwork)
    if signs is None or not sites_are_alike:
        return None
    rows = [signs, np.ones(model.n)] if (signs < 0).any() else [signs]
    return np.array(rows, np.float64)


def slow_directions(model: SpinModel, draws: Bits | None) -> Reals:
    """Return weights v, one to a row, for which Σ v_i s_i is likely to relax slowly. The likeliest comes first.

    They come from symmetry if it gives them, else from the equilibrium states `draws` unless those show two clear
    phases, and without draws from the couplings. The magnetizations of the sublattices are added. If reversing some
    spins makes the model a ferromagnet, the signs of that reversal come first.
    """
    if (known := by_symmetry(model)) is not None:
        return known
    if draws is None:
        found = list(_from_couplings(model))
    elif _has_two_phases(model, draws):
        found = []
    elif model.n <= COVARIANCE_SITES:
        found = _from_covariance(model, draws)
    else:
        found = _without_covariance(model, draws)
    if len(found) < model.n:
        sublattices = np.eye(model.order.n_classes)[model.order.classes].T
        found.extend(sublattices)
    if model.monotone_signs is not None:
        found.insert(0, model.monotone_signs.astype(np.float64))
    return np.vstack(found)


def _has_two_phases(model: SpinModel, draws: Bits) -> bool:
    """Say whether the model is monotone and large, and all the `draws` lie in two well separated phases.

    The sum of the spins along the monotone order then tells the phases apart, so other directions would add nothing to
    that mode. Any mode that is slower still shows in the pairs of chains from the two extreme states. Those are not
    run for a model that is symmetric under a flip of all spins, so such a model always gets the other directions.
    """
    if model.monotone_signs is None or model.flip_symmetric or model.n < COSTLY_COVARIANCE_SITES:
        return False
    order = project(draws, model.monotone_signs.astype(np.float64), np.float32)
    return bool(np.abs(order - order.mean()).min() > order.std() / 2)


def _mobility(model: SpinModel, draws: Bits) -> Reals:
    """Estimate E Var(s_i | the other sites) for each site, which says how freely Glauber dynamics changes it.

    It is averaged over the first 64 chains of each batch of the equilibrium `draws`.
    """
    total = sum(variances.sum(axis=0) for batch in draws for variances in local_variances(model, batch))
    return np.maximum(total / (64 * len(draws)), LEAST_MOBILITY)


def _from_covariance(model: SpinModel, draws: Bits) -> list[Reals]:
    """Return the top eigenvectors of the covariance of the equilibrium `draws`, as candidates for slow modes.

    A few strongly bound sites add little variance, yet turn slowly. So if the sites' mean conditional variances
    (mobilities) differ, the top modes of the sites divided by √mobility are returned too.
    """
    n = model.n
    moments, samples = PairCounts(n), 64 * draws[:, 0].size
    counts = moments.zeros()
    moments.add(counts, draws)
    covariance = moments.covariance(counts, samples, mean=2 * site_counts(draws) / samples - 1)
    first = 0 if n <= ALL_DIRECTIONS_SITES else n - DIRECTIONS  # `eigh` orders the eigenvalues upwards

    def top_modes(scale: Reals) -> list[Reals]:
        """Return the top modes of the covariance of scale_i · s_i, largest first, as weights on the sites."""
        scaled = covariance * np.outer(scale, scale).astype(np.float32)  # rounding is far below the sampling noise
        _, as_columns = eigh(scaled, subset_by_index=(first, n - 1))
        return list(as_columns.T[::-1] * scale)

    modes = top_modes(np.ones(n))
    if n > ALL_DIRECTIONS_SITES:
        mobility = _mobility(model, draws)
        if mobility.max() > UNEQUAL_MOBILITY * mobility.min():
            modes += top_modes(mobility**-0.5)
    return modes


def _without_covariance(model: SpinModel, draws: Bits) -> list[Reals]:
    """Return collective modes, from the draws or from the couplings, and then the slowest single sites.

    This serves models that are too large for the covariance matrix. A mode v is ranked by the ratio of Var(Σ v_i s_i)
    to Σ v_i² · mobility_i, which bounds the relaxation time of Glauber dynamics from below. Among so many sites a mode
    can stand out by chance, so the ratio is taken on draws that did not suggest it. A site is ranked by the same ratio,
    and is kept only if it is clearly slower than the median site.
    """
    mobility = _mobility(model, draws[:_MOBILITY_BATCHES])
    held_out, training = np.split(draws, [len(draws) // 8])
    modes = [*_by_lanczos(training, mobility**-0.5), *_from_couplings(model)]
    modes.sort(key=lambda mode: project(held_out, mode).var() / (mobility @ mode**2), reverse=True)
    slowest_modes = modes[: 2 * DIRECTIONS // 3]  # eight of the twelve, so that the search can afford the sites too

    share_up = site_counts(draws) / (64 * draws[:, 0].size)
    spin_variances = 4 * share_up * (1 - share_up)
    site_times = spin_variances / mobility
    slowest_sites = np.argsort(-site_times, kind="stable")[:DIRECTIONS]
    stand_out = site_times[slowest_sites] > UNEQUAL_MOBILITY * np.median(site_times)
    unit_vectors = [np.where(np.arange(model.n) == site, 1.0, 0.0) for site in slowest_sites[stand_out]]
    return slowest_modes + unit_vectors


def _by_lanczos(draws: Bits, scale: Reals) -> Reals:
    """Return the top modes of the covariance of scale_i · s_i, as weights on the sites themselves.

    Lanczos's method needs only products of the covariance with a vector, and each is two passes over the draws. The
    eigenvectors of its small tridiagonal matrix say how to combine its `basis` into the modes.
    """

    def covariance_times(vector: Reals) -> Reals:
        """Multiply a vector by the covariance of the scaled sites, up to a factor, without forming that matrix."""
        projections = project(draws, scale * vector)
        return scale * weigh_lanes(draws, projections - projections.mean())

    lanczos = Lanczos(covariance_times, np.random.default_rng(0).standard_normal(scale.size))
    basis = np.empty((LANCZOS_STEPS, scale.size), np.float32)
    for row in basis:
        row[:] = lanczos.vector
        lanczos.extend()
    _, rising_columns = eigh_tridiagonal(lanczos.alphas, lanczos.betas[:-1])
    top_combinations = rising_columns.T[::-1][: DIRECTIONS // 2]
    modes = top_combinations.astype(np.float32) @ basis * scale
    return modes[modes.any(axis=1)]  # a covariance of low rank leaves vectors of zeros


def _from_couplings(model: SpinModel) -> Reals:
    """Return the top few eigenvectors of the coupling matrix as rows, the largest first, by subspace iteration.

    While correlations are weak, they are also those of the covariance.
    """
    network = model.network
    sign = -1 if model.excludes_neighbours else 1  # exclusion acts as an antiferromagnetic coupling
    basis = np.random.default_rng(0).standard_normal((network.n, min(network.n, DIRECTIONS // 2)))
    for _ in range(_SUBSPACE_ROUNDS):
        for _ in range(_SUBSPACE_ROUNDS):
            product = sign * network.times(basis)
            longest = np.linalg.norm(product, axis=0).max() or 1
            # Adding the basis itself shifts the spectrum up, so that the most negative eigenvalues do not win.
            basis = product / longest + basis / np.linalg.norm(basis, axis=0)
        basis, _ = np.linalg.qr(basis)
    _, combinations = np.linalg.eigh(sign * basis.T @ network.times(basis))  # the Rayleigh–Ritz step
    return (basis @ combinations).T[::-1]
