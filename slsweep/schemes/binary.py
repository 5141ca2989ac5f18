"""Either family on sites z = 0 or 1, with the log-weight Σ single_i·z_i + Σ_edges pair·weight_ij·z_i·z_j."""

import numpy as np

from slsweep.kernels.enumeration.components import departure_moments
from slsweep.models import SpinModel
from slsweep.schemes.base import Posteriors, Reals

FAINT, _LARGEST_ODDS = 1e-140, 1e5


def solved(model: SpinModel, weights: Reals, singles: Reals) -> Posteriors:
    """Many small models of the `model`'s family and β, with `weights` (model, site, site) and `singles` (model, site).

    η is NaN where a departure is so rare, or a weight so large, that only `exact.moments` resolves the model.
    """
    pairs = model.pair_log_odds * weights
    modes, both = departure_moments(pairs, np.ascontiguousarray(singles))
    (lower, upper), departs = model.values, both.diagonal(axis1=1, axis2=2)
    steps = np.where(modes, lower - upper, upper - lower)
    covariance = (both - departs[:, :, None] * departs[:, None]) * (steps[:, :, None] * steps[:, None])
    scales = np.maximum(covariance.diagonal(axis1=1, axis2=2), FAINT) ** -0.5
    eta = np.maximum(np.linalg.eigvalsh(covariance * scales[:, :, None] * scales[:, None])[:, -1] - 1, 0)
    largest = np.abs(singles).max(axis=1) + (0 if model.excludes_neighbours else np.abs(pairs).max(axis=(1, 2)))
    if singles.shape[1] > 1:
        eta[(departs.min(axis=1) < FAINT) | (largest > _LARGEST_ODDS)] = np.nan
    return Posteriors(np.where(modes, upper, lower) + steps * departs, covariance, eta)
