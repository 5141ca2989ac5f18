"""Closed forms for a Gaussian mixture. Each of many posteriors is a row of log weights of the centres."""

import math
from typing import Any

import numpy as np
from scipy.special import erfc, log_softmax, softmax

from slsweep.aliases import Reals
from slsweep.models import Mixture

_NUMBERS_AT_ONCE = 1 << 21
_MOST_NEWTON_STEPS = 1000


def order_moments(model: Mixture) -> Reals:
    """The first, second and fourth moments of |x₁|, and its variance, computed directly to avoid cancellation."""
    at, variance, weights = np.abs(model.centres[:, 0]), model.variance, model.weights
    folding = np.zeros_like(at)
    if variance:
        scaled = at / math.sqrt(2 * variance)
        folding = math.sqrt(2 * variance / math.pi) * np.exp(-(scaled**2)) - at * erfc(scaled)
    means = at + folding
    spread = variance - folding * (at + means) + (means - weights @ means) ** 2
    return np.array([means, at**2 + variance, at**4 + 6 * at**2 * variance + 3 * variance**2, spread]) @ weights


def _departures(odds: Reals, centres: Reals) -> Reals:
    """The centres less the likeliest one, as (row, centre, site), so that rare centres lose nothing to rounding."""
    return centres - centres[odds.argmax(axis=1), None]


def _centred(roots: Reals, weighted: Reals) -> Reals:
    """Subtract the mean from vectors that are given, and returned, multiplied by the `roots` of their weights."""
    return weighted - roots[..., None] * (roots[:, None] @ weighted)


def between(odds: Reals, centres: Reals) -> Reals:
    """The covariance matrix of the centres, for each row of log weights."""
    roots = np.sqrt(softmax(odds, axis=1))
    centred = _centred(roots, roots[..., None] * _departures(odds, centres))
    return centred.mT @ centred


def eta(odds: Reals, centres: Reals, variance: float) -> Reals:
    """η for each row of log weights. Coordinates are scaled in log space, since their variances may underflow."""
    if centres.shape[1] < 2:
        return np.zeros(len(odds))
    log_roots, departures = log_softmax(odds, axis=1) / 2, _departures(odds, centres)
    with np.errstate(divide="ignore"):
        sizes, log_deviation = log_roots[..., None] + np.log(np.abs(departures)), np.log(variance) / 2
    scales = np.maximum(sizes.max(axis=1), max(log_deviation, -1e300))
    loadings = _centred(np.exp(log_roots), np.sign(departures) * np.exp(sizes - scales[:, None]))
    variances = (loadings**2).sum(axis=1) + np.exp(2 * (log_deviation - scales))
    loadings /= np.sqrt(np.maximum(variances, 1e-300))[:, None]
    if 4 * centres.shape[0] < centres.shape[1]:
        return _top_of_few_factors(loadings)
    return np.maximum(np.linalg.eigvalsh(loadings.mT @ loadings * (1 - np.eye(centres.shape[1])))[:, -1], 0)


def _top_of_few_factors(loadings: Reals) -> Reals:
    """The top eigenvalue η of BᵀB - D, where B is (row, factor, site) with few factors and D is the diagonal of BᵀB.

    η is the number at which the small matrix B(η + D)⁻¹Bᵀ has the norm 1. The reciprocal of that norm is concave in
    η, so Newton's method rises to it from 0.
    """
    diagonal, root = (loadings**2).sum(axis=1) + 1e-150, np.zeros(len(loadings))
    for _ in range(_MOST_NEWTON_STEPS):
        scaled = loadings / (root[:, None] + diagonal)[:, None]
        values, vectors = np.linalg.eigh(scaled @ loadings.mT)
        norm, slope = values[:, -1], ((vectors[:, None, :, -1] @ scaled) ** 2).sum(axis=(1, 2))
        root += np.maximum(norm - 1, 0) * norm / np.maximum(slope, 1e-300)
        if (norm < 1 + 1e-12).all():
            break
    return root


def summaries(model: Mixture, odds: Reals, time: float) -> Reals:
    """The variance per site, ‖Cov‖ and η of the posteriors that have these odds at `time`, as (row, 3)."""
    shrinkage, centres = model.shrinkage(time), model.centres[:, model.varying]
    within, rows = model.variance * shrinkage, []
    for part in np.array_split(odds, min(len(odds), 1 + 4 * len(odds) * centres.size // _NUMBERS_AT_ONCE)):
        spectra = shrinkage**2 * np.linalg.eigvalsh(between(part, model.span))
        variance, norm = within + spectra.sum(axis=1) / model.n, within + spectra.max(axis=1, initial=0)
        rows.append(np.stack([variance, norm, eta(part, centres, model.variance / shrinkage)], axis=1))
    return np.concatenate(rows)


def covariance_values(model: Mixture) -> dict[str, float]:
    """Return η, ‖Cov‖ and χ_SG = Σ Cov_ij²/n of a mixture.

    Its covariance is that between the centres, plus the variance of one component times the identity.
    """
    odds = np.log(model.weights)[None]
    _, norm, influence = summaries(model, odds, 0.0)[0]
    spectrum = np.linalg.eigvalsh(between(odds, model.span)[0])
    chi = model.variance**2 + float(spectrum @ (spectrum + 2 * model.variance)) / model.n
    return {"eta": influence, "cov_norm": norm, "chi_sg": chi}


def covariance_matrices(model: Mixture) -> dict[str, Any]:
    """The matrices of `[covariance]`. A coordinate that is constant has no influence on the others."""
    covariance = between(np.log(model.weights)[None], model.centres)[0] + model.variance * np.eye(model.n)
    variances = covariance.diagonal()[:, None]
    influence = covariance / np.where(variances > 0, variances, 1) * (1 - np.eye(model.n))
    return {"influence": influence, "covariance": covariance, "site_mean": model.mean}
