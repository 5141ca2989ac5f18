"""The exact posteriors of many paths at once: of a small model by enumeration, and of Curie–Weiss by its count.

Sites are z = 0 or 1 here, with the log-weight that `SpinModel.site_log_odds` describes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from slsweep.aliases import Reals
from slsweep.exact.enumeration import LARGEST_LOG_WEIGHT
from slsweep.kernels.enumeration import departure_moments
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.schemes.base import Observation, Posteriors

# The product of two probabilities smaller than this would come near the least double, 1e-308.
_RAREST = 1e-140
# A log-weight's rounding error is 1e-16 of its size. Up to these sizes, of one term and of a sum over all the sites,
# that leaves a weight at least eight digits.
_LARGEST_LOG_ODDS = 1e5
_CACHED_NUMBERS = 1 << 15


def small_models(model: SpinModel, weights: Reals, site_log_odds: Reals) -> Posteriors:
    """Enumerate many small models that have the family and the β of `model`.

    `weights` is (model, site, site) and `site_log_odds` is (model, site). Moments are taken about each model's
    likeliest state, so that rare departures from it keep their digits. η is NaN where a departure is so rare, or a
    weight so large, that only `exact.moments` can resolve the model.
    """
    pairs = model.pair_log_odds * weights
    modes, both_depart = departure_moments(pairs, np.ascontiguousarray(site_log_odds))
    lower, upper = model.values
    departs = both_depart.diagonal(axis1=1, axis2=2)
    steps = np.where(modes, lower - upper, upper - lower)
    covariance = (both_depart - departs[:, :, None] * departs[:, None]) * (steps[:, :, None] * steps[:, None])
    scales = np.maximum(covariance.diagonal(axis1=1, axis2=2), _RAREST) ** -0.5
    eta = np.maximum(np.linalg.eigvalsh(covariance * scales[:, :, None] * scales[:, None])[:, -1] - 1, 0)
    largest = np.abs(site_log_odds).max(axis=1)
    if not model.excludes_neighbours:
        largest += np.abs(pairs).max(axis=(1, 2))
    if site_log_odds.shape[1] > 1:
        eta[(departs.min(axis=1) < _RAREST) | (largest > _LARGEST_LOG_ODDS)] = np.nan
    return Posteriors(np.where(modes, upper, lower) + steps * departs, covariance, eta)


def _conditioned(model: SpinModel, observation: Observation) -> tuple[Reals, NDArray[np.bool_]]:
    """Return the `site_log_odds` (path, site) of each posterior, and the sites that it leaves free.

    `model` is the scheme's remaining model.
    """
    log_odds = np.tile(model.site_log_odds, (len(observation.states), 1))
    if observation.tilt is not None:
        log_odds += 2 * observation.tilt
    if observation.pins is None:
        return log_odds, np.ones(log_odds.shape, bool)
    pinned_upper = observation.pins & (observation.states > 0)
    pulls = model.network.times(pinned_upper.T.astype(np.float64)).T
    free = ~observation.pins
    if model.excludes_neighbours:
        free &= pulls == 0
    return log_odds + model.pair_log_odds * pulls, free


def enumerated(model: SpinModel, observation: Observation) -> Posteriors:
    """Enumerate the free sites of each path. η is NaN for the paths that `small_models` cannot resolve."""
    log_odds, free = _conditioned(model, observation)
    count, n = free.shape
    sizes = free.sum(axis=1)
    found = Posteriors(observation.states.astype(np.float64), np.zeros((count, n, n)), np.zeros(count))
    for size in np.unique(sizes[sizes > 0]):
        paths = np.flatnonzero(sizes == size)
        sites = np.nonzero(free[paths])[1].reshape(-1, size)
        pairs: tuple[Any, ...] = sites[:, :, None], sites[:, None]
        part = small_models(model, model.network.dense[pairs], log_odds[paths[:, None], sites])
        found.mean[paths[:, None], sites] = part.mean
        found.covariance[(paths[:, None, None], *pairs)] = part.covariance
        found.eta[paths] = part.eta
    return found


def curie_weiss_summaries(model: SpinModel, observation: Observation) -> Reals:
    """Return the `Posteriors.summaries` where all the free sites are alike and attract each other.

    They follow from the law of the number of upper sites, since the top eigenvector of the covariance is constant.
    η is NaN for the paths that need a sum in log space.
    """
    assert isinstance(model.network, CompleteNetwork)
    n = model.n
    counts = np.arange(n + 1)
    log_factorials = np.append(gammaln(counts + 1), np.inf)  # the last serves every negative number
    shared = model.pair_log_odds * model.network.weight * counts * (counts - 1) / 2 - log_factorials[:-1]
    together = max(1, _CACHED_NUMBERS // n)
    rows = []
    for first in range(0, len(observation.states), together):
        site_log_odds, free = _conditioned(model, observation.of(slice(first, first + together)))
        log_odds = site_log_odds[np.arange(len(free)), free.argmax(axis=1), None]
        size = free.sum(axis=1)
        lower_counts = size[:, None] - counts
        log_weights = shared + log_odds * counts - log_factorials[np.maximum(lower_counts, -1)]
        law = softmax(log_weights, axis=1)
        from_mode = counts - log_weights.argmax(axis=1)[:, None]
        count_variance = np.vecdot(law * from_mode, from_mode) - np.vecdot(law, from_mode) ** 2
        sites = np.maximum(size, 1)
        site_variances = (law @ counts) * np.vecdot(law, lower_counts) / sites  # summed over the free sites
        eta = np.maximum(count_variance / np.maximum(site_variances, _RAREST) - 1, 0)
        eta[(size > 0) & (site_variances < _RAREST) | (np.abs(log_odds[:, 0]) * n > LARGEST_LOG_WEIGHT)] = np.nan
        rows.append(np.stack([4 * site_variances / n, 4 * count_variance / sites, eta], axis=1))
    return np.concatenate(rows)
