"""Choose how to compute `[localization]`: over random paths, or by quadrature for a mixture on a line.

A path draws a state x from the model and observes more and more of it, and the posterior is the model given that
observation. For a mixture, the observation at time t is c = t·x + √t·g with g standard normal. If the centres lie on a
line, the posterior's covariance depends only on the part of c along it, so the mean over paths is an integral in one
dimension. `model.span` holds the centres' coordinates in the subspace that they span.
"""

import math

import numpy as np
from scipy.special import softmax

from slsweep.aliases import Reals
from slsweep.exact import mixtures
from slsweep.measurements.localization.planted import PlantedPaths
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture, SpinModel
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
    """Return the number of quadrature nodes that resolves the law of c/t, and the switch between two centres.

    Given its centre, c/t has the standard deviation `deviation`. The posterior passes from one centre to another
    `length` away within about deviation²/length, so the nodes are closer where that is the smaller scale.
    """
    if not model.span.size or time in (0, math.inf):
        return 1
    length, deviation = np.ptp(model.span), math.sqrt(model.variance + 1 / time)
    return _NODES_A_WIDTH * (length + 2 * _REACH * deviation) / deviation * max(1, length / deviation) + 2


def _integrated(model: Mixture, time: float) -> Reals:
    """Return the means over all paths of the variance per site, ‖Cov‖ and η, and the largest ‖Cov‖ at a node.

    `log_weights` (node, centre) is the joint log density of the observation and the centre, up to a constant. Each row
    gives one posterior, and the row's total weight is the chance of that posterior.
    """
    if time == math.inf:
        return np.zeros(4)
    log_weights = np.log(model.weights)[None]
    if (count := int(_nodes(model, time))) > 1:
        centres, variance = model.span[:, 0], model.variance + 1 / time
        nodes = np.linspace(centres.min() - _REACH * variance**0.5, centres.max() + _REACH * variance**0.5, count)
        log_weights = log_weights - (nodes[:, None] - centres) ** 2 / (2 * variance)
    at_nodes = mixtures.summaries(model, log_weights, time)
    means = softmax(log_weights).sum(axis=1) @ at_nodes
    return np.append(means, max(at_nodes[:, 1].max(), means[1]))


def _by_quadrature(scheme: Scheme, progress: tuple[float, ...]) -> Result:
    """Compute the section at each progress by quadrature. Each value is exact, and so is its own two limits."""
    variance, norm, eta, largest = np.array([_integrated(scheme.model, isotropic_time(p)) for p in progress]).T
    values = {"path_variance": variance, "path_variance_err": 0 * variance, "path_cov_norm_max": largest}
    for end in ("", "_lower", "_upper"):
        values |= {f"path_cov_norm{end}": norm, f"path_eta{end}": eta}
    return Result(Status.EXACT, values | {"path_cov_bound": np.array([scheme.cov_bound(p) for p in progress])})


def plan(model: SpinModel | Mixture, settings: Localization) -> Measurement:
    """Return the measurement over random paths, or the status `not_applicable` if the scheme cannot serve the model."""
    scheme = make_scheme(settings.scheme[0], model)
    if scheme is None:
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(1e-5))
    return PlantedPaths(scheme, settings)


def plan_mixture(model: Mixture, settings: Localization) -> Measurement:
    """Return the quadrature if the centres lie on a line and it is cheap, and otherwise the random paths."""
    scheme, progress = make_scheme(settings.scheme[0], model), settings.coords()["progress"]
    if scheme is not None and settings.method != "sampled" and model.span.shape[1] <= 1:
        nodes = sum(_nodes(model, isotropic_time(share)) for share in progress)
        if nodes * max(len(model.centres), model.varying.sum() ** 2) <= _MOST_TERMS:
            return Immediate(lambda _: _by_quadrature(scheme, progress), Cost(5e-3 + 2e-6 * nodes, 1e8))
    return plan(model, settings)
