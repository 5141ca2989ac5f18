"""Choose how to compute `[localization]`: over random paths, or by quadrature for a mixture on a line.

A path draws a state x from the model and observes more and more of it, and the posterior is the model given that
observation. For a mixture, the observation at time t is c = t·x + √t·g with g standard normal. If the centres lie on a
line, the posterior's covariance depends only on the part of c along it, so the mean over paths is an integral in one
dimension. `model.span` holds the centres' coordinates in the subspace that they span.

‖Cov‖ is the top eigenvalue of a posterior's covariance, and η is that of its correlation matrix, less 1. The progress p
of a path corresponds to the time t = p/(1 - p).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from slsweep.exact import mixtures
from slsweep.measurements.localization.planted import PlantedPaths
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result, with_exact_limits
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


def _node_count(model: Mixture, time: float) -> float:
    """Return the number of evenly spaced quadrature nodes that an integral over c/t needs at this time.

    Given its centre, c/t is Gaussian, and the nodes must resolve its standard deviation σ. They must also resolve the
    posterior's switch between two centres a distance L apart, which takes place within about σ²/L. One node is enough
    where every path has the same posterior covariance.
    """
    if not model.span.size or time in (0, math.inf):
        return 1
    length = np.ptp(model.span)
    deviation = math.sqrt(model.variance + 1 / time)
    covered = length + 2 * _REACH * deviation
    refinement = max(1, length / deviation)
    return _NODES_A_WIDTH * covered / deviation * refinement + 2


class _PathMeans(NamedTuple):
    """Means over all paths of the posterior's variance per site, ‖Cov‖ and η, and the largest ‖Cov‖ of any path."""

    variance: float
    norm: float
    eta: float
    largest_norm: float


def _integrated(model: Mixture, time: float) -> _PathMeans:
    """Average the posterior over all paths at one time, by the trapezoidal rule in c/t.

    `log_weights` (node, centre) is the joint log density of the observation and the centre, up to a constant. Each row
    gives one posterior, and the row's total weight is the chance of that posterior.
    """
    if time == math.inf:  # the state is known, so nothing varies
        return _PathMeans(0.0, 0.0, 0.0, 0.0)
    log_weights = np.log(model.weights)[None]
    count = int(_node_count(model, time))
    if count > 1:
        centres = model.span[:, 0]
        noise_variance = model.variance + 1 / time
        reach = _REACH * noise_variance**0.5
        nodes = np.linspace(centres.min() - reach, centres.max() + reach, count)
        log_weights = log_weights - (nodes[:, None] - centres) ** 2 / (2 * noise_variance)
    at_nodes = mixtures.summaries(model, log_weights, time)  # the columns are the variance, ‖Cov‖ and η
    chances = softmax(log_weights).sum(axis=1)
    variance, norm, eta = chances @ at_nodes
    return _PathMeans(variance, norm, eta, largest_norm=max(at_nodes[:, 1].max(), norm))


def _by_quadrature(scheme: Scheme, progress: tuple[float, ...]) -> Result:
    """Compute the section at each progress by quadrature. The values are exact, so both limits of each equal it."""
    rows = [_integrated(scheme.model, isotropic_time(share)) for share in progress]
    means = _PathMeans(*np.transpose(rows))
    values = {
        "path_variance": means.variance,
        "path_variance_err": np.zeros(len(progress)),
        "path_cov_norm_max": means.largest_norm,
        "path_cov_bound": np.array([scheme.cov_bound(share) for share in progress]),
    }
    return Result(Status.EXACT, values | with_exact_limits(path_cov_norm=means.norm, path_eta=means.eta))


def plan(model: SpinModel | Mixture, settings: Localization) -> Measurement:
    """Return the measurement over random paths, or the status `not_applicable` if the scheme cannot serve the model."""
    scheme = make_scheme(settings.scheme[0], model)
    if scheme is None:
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(seconds=1e-5))
    return PlantedPaths(scheme, settings)


def plan_mixture(model: Mixture, settings: Localization) -> Measurement:
    """Return the quadrature if the centres lie on a line and it is cheap, and otherwise the random paths."""
    scheme = make_scheme(settings.scheme[0], model)
    lie_on_a_line = model.span.shape[1] <= 1
    if scheme is None or settings.method == "sampled" or not lie_on_a_line:
        return plan(model, settings)
    progress = settings.coords()["progress"]
    nodes = sum(_node_count(model, isotropic_time(share)) for share in progress)
    # A node weighs every centre, and η needs a matrix over the coordinates in which the centres differ.
    terms_a_node = max(len(model.centres), model.varying.sum() ** 2)
    if nodes * terms_a_node > _MOST_TERMS:
        return plan(model, settings)
    return Immediate(lambda _: _by_quadrature(scheme, progress), Cost(seconds=5e-3 + 2e-6 * nodes, memory=1e8))
