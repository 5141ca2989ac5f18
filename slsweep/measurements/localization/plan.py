"""`[localization]`: over planted paths, or by quadrature for a mixture whose centres lie on a line."""

import math

import numpy as np
from scipy.special import softmax

from slsweep.exact import mixtures
from slsweep.measurements.localization.planted import PlantedPaths
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture, SpinModel
from slsweep.models.continuous import Reals
from slsweep.schema.variables import Status
from slsweep.schemes import make_scheme
from slsweep.schemes.base import Scheme, isotropic_time

# The nodes reach this many standard deviations past the outer centres, where a Gaussian density is below 1e-17.
_REACH = 9
# With two nodes to a standard deviation, the trapezoidal rule's error on a Gaussian is about exp(-8π²).
_NODES_A_WIDTH = 2
# A quadrature of more terms than this costs more than planted paths do.
_MOST_TERMS = 1e6


def _nodes(model: Mixture, time: float) -> float:
    """The number of nodes that resolves the law of the observation c/t, and the switch between two centres."""
    if not model.span.size or time in (0, math.inf):
        return 1
    length, deviation = np.ptp(model.span), math.sqrt(model.variance + 1 / time)
    return _NODES_A_WIDTH * (length + 2 * _REACH * deviation) / deviation * max(1, length / deviation) + 2


def _integrated(model: Mixture, time: float) -> Reals:
    """The means of the variance per site, ‖Cov‖ and η over all paths, and the largest ‖Cov‖ at a node."""
    if time == math.inf:
        return np.zeros(4)
    odds = np.log(model.weights)[None]
    if (count := int(_nodes(model, time))) > 1:
        centres, variance = model.span[:, 0], model.variance + 1 / time
        nodes = np.linspace(centres.min() - _REACH * variance**0.5, centres.max() + _REACH * variance**0.5, count)
        odds = odds - (nodes[:, None] - centres) ** 2 / (2 * variance)
    rows = mixtures.summaries(model, odds, time)
    means = softmax(odds).sum(axis=1) @ rows
    return np.append(means, max(rows[:, 1].max(), means[1]))


def _by_quadrature(scheme: Scheme, progress: tuple[float, ...]) -> Result:
    variance, norm, eta, largest = np.array([_integrated(scheme.model, isotropic_time(p)) for p in progress]).T
    values = {"path_variance": variance, "path_variance_err": 0 * variance, "path_cov_norm_max": largest}
    for end in ("", "_lower", "_upper"):
        values |= {f"path_cov_norm{end}": norm, f"path_eta{end}": eta}
    return Result(Status.EXACT, values | {"path_cov_bound": np.array([scheme.cov_bound(p) for p in progress])})


def plan(model: SpinModel | Mixture, settings: Localization) -> Measurement:
    scheme = make_scheme(settings.scheme[0], model)
    if scheme is None:
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(1e-5))
    return PlantedPaths(scheme, settings)


def plan_mixture(model: Mixture, settings: Localization) -> Measurement:
    scheme, progress = make_scheme(settings.scheme[0], model), settings.coords()["progress"]
    if scheme is not None and settings.method != "sampled" and model.span.shape[1] <= 1:
        nodes = sum(_nodes(model, isotropic_time(share)) for share in progress)
        if nodes * max(len(model.centres), model.varying.sum() ** 2) <= _MOST_TERMS:
            return Immediate(lambda _: _by_quadrature(scheme, progress), Cost(5e-3 + 2e-6 * nodes, 1e8))
    return plan(model, settings)
