"""Where to look for slow modes: linear functions of the sites, chosen from the model and from equilibrium draws.

A linear mode is slow where its variance is large beside that of its sites given their neighbours, their freedom.
"""

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal

from slsweep.chains.packed import Bits, unpack_lanes
from slsweep.chains.statistics import local_variances, project
from slsweep.exact.lanczos import Lanczos
from slsweep.kernels.statistics.mixing import weigh_lanes
from slsweep.measurements.mixing.clock import Reals
from slsweep.models import CompleteNetwork, Hardcore, SpinModel
from slsweep.sampling.site_memory import site_counts

EVERY_SITE, COVARIANCE_SITES, DIRECTIONS = 24, 1024, 12
# Sites count as unlike once one is this many times as free as another. No site counts as stiffer than the floor.
UNLIKE, LEAST_FREEDOM = 1.5, 0.004
LANCZOS_STEPS = 24


def by_symmetry(model: SpinModel) -> Reals | None:
    """The directions of a monotone model whose sites are all alike, which need no draws."""
    signs = model.monotone_signs
    if signs is None or not (model.lattice is not None or isinstance(model.network, CompleteNetwork)):
        return None
    return np.array([signs, np.ones(model.n)] if (signs < 0).any() else [signs], np.float64)


def slow_directions(model: SpinModel, draws: Bits | None) -> Reals:
    """Rows that span the likely slow linear modes, the slowest first. A monotone model's first is its order."""
    if (known := by_symmetry(model)) is not None:
        return known
    if draws is None:
        found = list(_by_couplings(model))
    else:
        found = _from_covariance(model, draws) if model.n <= COVARIANCE_SITES else _without_covariance(model, draws)
    signs, classes = model.monotone_signs, np.eye(model.order.n_classes)[model.order.classes].T
    return np.vstack([*([] if signs is None else [signs]), *found, *(classes if len(found) < model.n else [])])


def _freedom(model: SpinModel, draws: Bits) -> Reals:
    total = sum(part.sum(axis=0) for bits in draws for part in local_variances(model, bits))
    return np.maximum(total / (64 * len(draws)), LEAST_FREEDOM)


def _from_covariance(model: SpinModel, draws: Bits) -> list[Reals]:
    """Its top modes, and those beside the freedom: a few strongly bound sites add little variance, yet turn slowly."""
    n = model.n
    sample = unpack_lanes(draws.transpose(1, 0, 2).reshape(n, -1)).astype(np.float32)
    sample -= sample.mean(axis=1, keepdims=True)
    covariance, first = (sample @ sample.T).astype(np.float64), 0 if n <= EVERY_SITE else n - DIRECTIONS

    def top_modes(scale: Reals) -> list[Reals]:
        return list(eigh(covariance * np.outer(scale, scale), subset_by_index=(first, n - 1))[1].T[::-1] * scale)

    freedom = _freedom(model, draws) if first else np.ones(n)
    return top_modes(np.ones(n)) + (top_modes(freedom**-0.5) if freedom.max() > UNLIKE * freedom.min() else [])


def _without_covariance(model: SpinModel, draws: Bits) -> list[Reals]:
    """Collective modes, from the draws or from the couplings, and then the stiffest single sites.

    Among so many sites a mode can stand out by chance, so the modes are ranked on draws that did not suggest them.
    """
    freedom, few = _freedom(model, draws[:4]), len(draws) // 8
    modes = [*_by_lanczos(draws[few:], freedom**-0.5), *_by_couplings(model)]
    modes.sort(key=lambda mode: -project(draws[:few], mode).var() / (freedom @ mode**2))
    ups = site_counts(draws) / (64 * draws[:, 0].size)
    stiffness = 4 * ups * (1 - ups) / freedom
    sites = np.argsort(-stiffness, kind="stable")[:DIRECTIONS]
    stiff = sites[stiffness[sites] > UNLIKE * np.median(stiffness)]
    return [*modes[: 2 * DIRECTIONS // 3], *(1.0 * (np.arange(model.n) == site) for site in stiff)]


def _by_lanczos(draws: Bits, scale: Reals) -> Reals:
    """The top modes of the covariance of the sites times `scale`, as functions of the sites themselves."""

    def covariance_times(vector: Reals) -> Reals:
        values = project(draws, scale * vector)
        return scale * weigh_lanes(draws, values - values.mean())

    lanczos = Lanczos(covariance_times, np.random.default_rng(0).standard_normal(scale.size))
    basis = np.empty((LANCZOS_STEPS, scale.size), np.float32)
    for row in basis:
        row[:] = lanczos.vector
        lanczos.extend()
    weights = eigh_tridiagonal(lanczos.alphas, lanczos.betas[:-1])[1].T[::-1][: DIRECTIONS // 2]
    modes = weights.astype(np.float32) @ basis * scale
    return modes[modes.any(axis=1)]


def _by_couplings(model: SpinModel) -> Reals:
    """The top of the couplings' spectrum, which is that of the covariance while correlations are weak."""
    network, sign = model.network, -1 if isinstance(model, Hardcore) else 1
    basis = np.random.default_rng(0).standard_normal((network.n, min(network.n, DIRECTIONS // 2)))
    for _ in range(8):
        for _ in range(8):
            moved = sign * network.times(basis)
            basis = moved / (np.linalg.norm(moved, axis=0).max() or 1) + basis / np.linalg.norm(basis, axis=0)
        basis = np.linalg.qr(basis)[0]
    return (basis @ np.linalg.eigh(sign * basis.T @ network.times(basis))[1]).T[::-1]
