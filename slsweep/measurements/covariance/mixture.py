"""`[covariance]` of a Gaussian mixture, in closed form. Only η under typical pinnings is sampled.

η is the top eigenvalue of the correlation matrix, less 1. A typical pinning fixes a random set of coordinates to their
values in a draw from the mixture.
"""

from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy.spatial.distance import cdist

from slsweep.exact import mixtures
from slsweep.measurements.covariance.pinned import Bracket, mean_bracket, reported
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result, with_exact_limits
from slsweep.models import Mixture
from slsweep.schema.variables import Status
from slsweep.schemes.mixtures import IsotropicMixture

_PINNINGS = 256  # the number of random pinnings that are averaged for each fraction


def _pinned_eta(model: Mixture, fraction: float, rng: np.random.Generator) -> float:
    """Draw one typical pinning of a `fraction` of the coordinates, and return the exact η of the others.

    They follow a mixture with the same centres, each reweighted by its likelihood of the pinned values.
    """
    is_pinned = rng.permutation(model.n) < round(fraction * model.n)
    pinned_values = model.draw(1, rng)[:, is_pinned]
    squared_distances = cdist(pinned_values, model.centres[:, is_pinned], "sqeuclidean")
    if model.variance:
        minus_log_likelihoods = squared_distances / (2 * model.variance)
    else:  # the components are points, and only those that match the pinned values remain
        minus_log_likelihoods = np.where(squared_distances > 0, np.inf, 0)
    log_weights = np.log(model.weights) - minus_log_likelihoods
    free_centres = model.centres[:, model.varying & ~is_pinned]
    return mixtures.eta(log_weights, free_centres, model.variance).item()


def _pinned_bracket(model: Mixture, fraction: float, settings: Covariance, rng: np.random.Generator) -> Bracket:
    """Return the mean η over random pinnings of a `fraction` of the coordinates, with its confidence limits.

    The upper limit allows for rare pinnings that have the largest possible η. That is the lesser of a theorem's bound
    and the number of free coordinates less 1.
    """
    etas = [Bracket.exact(_pinned_eta(model, fraction, rng)) for _ in range(_PINNINGS)]
    pinned = round(fraction * model.n)
    largest_eta = min(IsotropicMixture(model).eta_bound(progress=0), model.n - pinned - 1)
    return mean_bracket(etas, largest_eta, pinned / model.n, settings)


def _measured(model: Mixture, settings: Covariance, seed: SeedSequence) -> Result:
    """Return the exact η, ‖Cov‖, χ_SG and matrices of a mixture, and the sampled η at any pinned fractions."""
    values: dict[str, Any] = mixtures.covariance_values(model) | {"chi_sg_err": 0.0}
    values |= with_exact_limits(eta=values["eta"], cov_norm=values["cov_norm"])
    status = Status.EXACT
    if fractions := settings.coords().get("pinned_fraction"):
        rng = np.random.default_rng(seed)
        pinned = reported([_pinned_bracket(model, fraction, settings, rng) for fraction in fractions])
        values |= pinned.values | {"covariance_sampler": "direct"}  # "direct" means exact draws, with no chain
        status = pinned.status
    matrices = mixtures.covariance_matrices(model) if settings.keeps_matrices(model.n) else {}
    return Result(status, values, matrices)


def plan(model: Mixture, settings: Covariance) -> Measurement:
    """Return the measurement for a mixture, with a rough forecast of its seconds and bytes."""
    one_eta_seconds = 2e-4 + IsotropicMixture(model).seconds  # the first term is Python's overhead
    pinnings = _PINNINGS * len(settings.pinned_fraction or ())
    matrix_bytes = 32 * model.n**2 if settings.keeps_matrices(model.n) else 0
    cost = Cost(seconds=one_eta_seconds * (1 + pinnings), memory=64 * model.centres.size + matrix_bytes)
    return Immediate(lambda seed: _measured(model, settings, seed), cost)
