"""`[covariance]` of a Gaussian mixture, in closed form. Only η under typical pinnings is sampled.

η is the top eigenvalue of the correlation matrix, less 1. A typical pinning fixes a random set of coordinates to their
values in a draw from the mixture.
"""

from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy.spatial.distance import cdist

from slsweep.exact import mixtures
from slsweep.measurements.covariance.pinned import Ends, mean_bracket, reported
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture
from slsweep.schema.variables import Status
from slsweep.schemes.mixtures import IsotropicMixture

_PINNINGS = 256  # the number of random pinnings that are averaged for each fraction


def _pinned_eta(model: Mixture, fraction: float, rng: np.random.Generator) -> float:
    """Draw one typical pinning of a `fraction` of the coordinates, and return the exact η of the others.

    They follow a mixture with the same centres, each reweighted by its likelihood of the pinned values.
    """
    pins = rng.permutation(model.n) < round(fraction * model.n)
    squared_distances = cdist(model.draw(1, rng)[:, pins], model.centres[:, pins], "sqeuclidean")
    minus_log_likelihoods = (
        squared_distances / (2 * model.variance) if model.variance else np.where(squared_distances > 0, np.inf, 0)
    )
    return mixtures.eta(
        np.log(model.weights) - minus_log_likelihoods, model.centres[:, model.varying & ~pins], model.variance
    ).item()


def _pinned_bracket(model: Mixture, fraction: float, settings: Covariance, rng: np.random.Generator) -> Ends:
    """Bracket the mean η over typical pinnings, allowing for rare ones that have the largest possible η."""
    etas = [(_pinned_eta(model, fraction, rng),) * 3 for _ in range(_PINNINGS)]  # exact, so both limits are the value
    pinned = round(fraction * model.n)
    largest_eta = min(IsotropicMixture(model).eta_bound(progress=0), model.n - pinned - 1)
    return mean_bracket(etas, largest_eta, pinned / model.n, settings)


def _measured(model: Mixture, settings: Covariance, seed: SeedSequence) -> Result:
    """Compute the whole section. It is exact, unless pinned fractions are asked for."""
    values: dict[str, Any] = mixtures.covariance_values(model) | {"chi_sg_err": 0.0}
    values |= {f"{name}_{end}": values[name] for name in ("eta", "cov_norm") for end in ("lower", "upper")}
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
    seconds = (2e-4 + IsotropicMixture(model).seconds) * (1 + _PINNINGS * len(settings.pinned_fraction or ()))
    memory = 64 * model.centres.size + 32 * model.n**2 * settings.keeps_matrices(model.n)
    return Immediate(lambda seed: _measured(model, settings, seed), Cost(seconds, memory))
