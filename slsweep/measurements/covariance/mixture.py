"""`[covariance]` of a mixture, in closed form. Only η under typical pinnings is sampled."""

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

_PINNINGS = 256


def _pinned_eta(model: Mixture, fraction: float, rng: np.random.Generator) -> float:
    """Pinning coordinates to those of a draw reweights the centres."""
    pins = rng.permutation(model.n) < round(fraction * model.n)
    squares = cdist(model.draw(1, rng)[:, pins], model.centres[:, pins], "sqeuclidean")
    costs = squares / (2 * model.variance) if model.variance else np.where(squares > 0, np.inf, 0)
    return mixtures.eta(np.log(model.weights) - costs, model.centres[:, model.varying & ~pins], model.variance).item()


def _pinned_bracket(model: Mixture, fraction: float, settings: Covariance, rng: np.random.Generator) -> Ends:
    etas, pinned = [(_pinned_eta(model, fraction, rng),) * 3 for _ in range(_PINNINGS)], round(fraction * model.n)
    largest_eta = min(IsotropicMixture(model).eta_bound(0), model.n - pinned - 1)
    return mean_bracket(etas, largest_eta, pinned / model.n, settings)


def _measured(model: Mixture, settings: Covariance, seed: SeedSequence) -> Result:
    values: dict[str, Any] = mixtures.covariance_values(model) | {"chi_sg_err": 0.0}
    values |= {f"{name}_{end}": values[name] for name in ("eta", "cov_norm") for end in ("lower", "upper")}
    status = Status.EXACT
    if fractions := settings.coords().get("pinned_fraction"):
        rng = np.random.default_rng(seed)
        pinned = reported([_pinned_bracket(model, fraction, settings, rng) for fraction in fractions])
        values, status = values | pinned.values | {"covariance_sampler": "direct"}, pinned.status
    matrices = mixtures.covariance_matrices(model) if settings.keeps_matrices(model.n) else {}
    return Result(status, values, matrices)


def plan(model: Mixture, settings: Covariance) -> Measurement:
    seconds = (2e-4 + IsotropicMixture(model).seconds) * (1 + _PINNINGS * len(settings.pinned_fraction or ()))
    memory = 64 * model.centres.size + 32 * model.n**2 * settings.keeps_matrices(model.n)
    return Immediate(lambda seed: _measured(model, settings, seed), Cost(seconds, memory))
