"""The exact posteriors of many paths at once: of a small model by enumeration, and of Curie–Weiss by its count."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from slsweep.models import CompleteNetwork, SpinModel
from slsweep.schemes import binary
from slsweep.schemes.base import Observation, Posteriors, Reals

_CACHED_NUMBERS = 1 << 15


def _odds(model: SpinModel, observation: Observation) -> tuple[Reals, NDArray[np.bool_]]:
    """Each posterior's single log-odds (path, site), and its free sites. `model` is what the scheme leaves."""
    singles = np.tile(model.site_log_odds, (len(observation.states), 1))
    if observation.tilt is not None:
        singles += 2 * observation.tilt
    if observation.pins is None:
        return singles, np.ones(singles.shape, bool)
    pulls = model.network.times((observation.pins & (observation.states > 0)).T.astype(np.float64)).T
    return singles + model.pair_log_odds * pulls, ~observation.pins & ((not model.excludes_neighbours) | (pulls == 0))


def enumerated(model: SpinModel, observation: Observation) -> Posteriors:
    """η is NaN for the paths that `binary.solved` leaves."""
    singles, free = _odds(model, observation)
    (count, n), sizes = free.shape, free.sum(axis=1)
    mean, covariance, eta = observation.states.astype(np.float64), np.zeros((count, n, n)), np.zeros(count)
    for size in np.unique(sizes[sizes > 0]):
        paths = np.flatnonzero(sizes == size)
        sites = np.nonzero(free[paths])[1].reshape(-1, size)
        pairs: tuple[Any, ...] = sites[:, :, None], sites[:, None]
        found = binary.solved(model, model.network.dense[pairs], singles[paths[:, None], sites])
        mean[paths[:, None], sites], covariance[(paths[:, None, None], *pairs)], eta[paths] = found
    return Posteriors(mean, covariance, eta)


def counted(model: SpinModel, observation: Observation) -> Reals:
    """The `summaries` where all free sites are alike and attract. NaN where a log-space sum is needed."""
    assert isinstance(model.network, CompleteNetwork)
    n, counts, rows = model.n, np.arange(model.n + 1), []
    factorials = np.append(gammaln(counts + 1), np.inf)
    shared = model.pair_log_odds * model.network.weight * counts * (counts - 1) / 2 - factorials[:-1]
    together = max(1, _CACHED_NUMBERS // n)
    for first in range(0, len(observation.states), together):
        singles, free = _odds(model, observation.of(slice(first, first + together)))
        single, size = singles[np.arange(len(free)), free.argmax(axis=1), None], free.sum(axis=1)
        others = size[:, None] - counts
        logs = shared + single * counts - factorials[np.maximum(others, -1)]
        law, shifts = softmax(logs, axis=1), counts - logs.argmax(axis=1)[:, None]
        spread = np.vecdot(law * shifts, shifts) - np.vecdot(law, shifts) ** 2
        sites = np.maximum(size, 1)
        own = (law @ counts) * np.vecdot(law, others) / sites
        eta = np.maximum(spread / np.maximum(own, binary.FAINT) - 1, 0)
        eta[(size > 0) & (own < binary.FAINT) | (np.abs(single[:, 0]) * n > 1e8)] = np.nan
        rows.append(np.stack([4 * own / n, 4 * spread / sites, eta], axis=1))
    return np.concatenate(rows)
