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
from slsweep.chains.packed import Bits, unpack_lanes
from slsweep.chains.statistics import local_variances, project, site_counts
from slsweep.kernels.statistics.mixing import weigh_lanes
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.stats.eigenpairs import Lanczos

DIRECTIONS = 12
"""The most directions that one method proposes. The cost of the search grows as the square of their number."""
ALL_DIRECTIONS_SITES = 2 * DIRECTIONS
"""Up to this many sites, every linear function is searched."""
COVARIANCE_SITES = 1024
"""Up to this many sites, the covariance matrix is formed and diagonalised."""
UNEQUAL_MOBILITY = 1.5
"""Sites are weighted by their mobility once one has this many times the mobility of another."""
LEAST_MOBILITY = 0.004
"""A site that is hardly ever free in the draws is given this mobility, so that its weight stays finite."""
LANCZOS_STEPS = 24
"""The products with the covariance that are spent on finding its top modes, where the matrix is not formed."""


def by_symmetry(model: SpinModel) -> Reals | None:
    """Return the directions of a monotone model whose sites are all alike, or None for any other model.

    They are the signs of the monotone order and, if some of those are negative, the uniform direction too.
    """
    signs = model.monotone_signs
    if signs is None or not (model.lattice is not None or isinstance(model.network, CompleteNetwork)):
        return None
    return np.array([signs, np.ones(model.n)] if (signs < 0).any() else [signs], np.float64)


def slow_directions(model: SpinModel, draws: Bits | None) -> Reals:
    """Return rows that span the likely slow linear modes, the slowest first.

    For a monotone model the first is the direction in which its states are ordered. `draws` are equilibrium states,
    where there are any.
    """
    if (known := by_symmetry(model)) is not None:
        return known
    if draws is None:
        found = list(_from_couplings(model))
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


def _mobility(model: SpinModel, draws: Bits) -> Reals:
    """Estimate each site's mobility, E Var(s_i | the other sites), from the first 64 chains of each batch."""
    total = sum(part.sum(axis=0) for bits in draws for part in local_variances(model, bits))
    return np.maximum(total / (64 * len(draws)), LEAST_MOBILITY)


def _from_covariance(model: SpinModel, draws: Bits) -> list[Reals]:
    """Return the top modes of the covariance, and the top modes relative to the mobility.

    The second kind is needed because a few strongly bound sites add little variance, yet turn slowly.
    """
    n = model.n
    sample = unpack_lanes(draws.transpose(1, 0, 2).reshape(n, -1)).astype(np.float32)
    sample -= sample.mean(axis=1, keepdims=True)
    covariance = (sample @ sample.T).astype(np.float64)
    first = 0 if n <= ALL_DIRECTIONS_SITES else n - DIRECTIONS  # `eigh` orders the eigenvalues upwards

    def top_modes(scale: Reals) -> list[Reals]:
        """Return the top modes of the covariance of scale_i · s_i, largest first, as weights on the sites."""
        vectors = eigh(covariance * np.outer(scale, scale), subset_by_index=(first, n - 1))[1]
        return list(vectors.T[::-1] * scale)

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
    mobility = _mobility(model, draws[:4])
    held_out = len(draws) // 8
    modes = [*_by_lanczos(draws[held_out:], mobility**-0.5), *_from_couplings(model)]
    modes.sort(key=lambda mode: -project(draws[:held_out], mode).var() / (mobility @ mode**2))
    share_up = site_counts(draws) / (64 * draws[:, 0].size)
    slowness = 4 * share_up * (1 - share_up) / mobility  # the numerator is the variance of a spin of ±1
    sites = np.argsort(-slowness, kind="stable")[:DIRECTIONS]
    slow_sites = sites[slowness[sites] > UNEQUAL_MOBILITY * np.median(slowness)]
    return [*modes[: 2 * DIRECTIONS // 3], *(1.0 * (np.arange(model.n) == site) for site in slow_sites)]


def _by_lanczos(draws: Bits, scale: Reals) -> Reals:
    """Return the top modes of the covariance of scale_i · s_i, as weights on the sites themselves.

    Lanczos's method needs only products of the covariance with a vector, and each is two passes over the draws. The
    eigenvectors of its small tridiagonal matrix say how to combine its `basis` into the modes.
    """

    def covariance_times(vector: Reals) -> Reals:
        projections = project(draws, scale * vector)
        return scale * weigh_lanes(draws, projections - projections.mean())

    lanczos = Lanczos(covariance_times, np.random.default_rng(0).standard_normal(scale.size))
    basis = np.empty((LANCZOS_STEPS, scale.size), np.float32)
    for row in basis:
        row[:] = lanczos.vector
        lanczos.extend()
    weights = eigh_tridiagonal(lanczos.alphas, lanczos.betas[:-1])[1].T[::-1][: DIRECTIONS // 2]
    modes = weights.astype(np.float32) @ basis * scale
    return modes[modes.any(axis=1)]


def _from_couplings(model: SpinModel) -> Reals:
    """Return the top eigenvectors of the couplings, which are those of the covariance while correlations are weak.

    They come from 64 steps of subspace iteration. Adding the basis itself at each step shifts the spectrum, so that
    the most negative eigenvalues do not win.
    """
    network = model.network
    sign = -1 if model.excludes_neighbours else 1  # exclusion acts as an antiferromagnetic coupling
    basis = np.random.default_rng(0).standard_normal((network.n, min(network.n, DIRECTIONS // 2)))
    for _ in range(8):
        for _ in range(8):
            moved = sign * network.times(basis)
            basis = moved / (np.linalg.norm(moved, axis=0).max() or 1) + basis / np.linalg.norm(basis, axis=0)
        basis = np.linalg.qr(basis)[0]
    return (basis @ np.linalg.eigh(sign * basis.T @ network.times(basis))[1]).T[::-1]
