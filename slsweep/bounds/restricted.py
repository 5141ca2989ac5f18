"""Proved bounds for restricted Gaussian dynamics on R^d. A sweep is one step."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from slsweep.aliases import Reals
from slsweep.bounds.glauber import MARGIN, Bound
from slsweep.errors import InputError
from slsweep.models import Mixture, Target
from slsweep.models.continuous import as_variance


class Contraction(NamedTuple):
    """How fast one step of restricted Gaussian dynamics contracts the KL divergence from the target.

    Attributes
    ----------
    kl : float
        A step multiplies the divergence by at most this. It is NaN unless the target is strongly log-concave.
    log_sobolev : float
        A step multiplies the divergence by at most 1 minus this. It is also a lower bound on the gap.
    """

    kl: float
    log_sobolev: float


def restricted_gaussian(model: Target, step: float = 1.0) -> Contraction:
    """Bound the convergence of restricted Gaussian dynamics (Chen and Eldan).

    Parameters
    ----------
    model : Mixture or LogConcave
        The target.
    step : float
        The variance of the noise that one step adds.

    Returns
    -------
    Contraction
        `kl` is r², where r = 1/(1 + convexity·step). `log_sobolev` is exp(-∫ sup‖Cov‖), with the integral over the
        localization times from 0 to 1/step.

    Examples
    --------
    >>> import slsweep
    >>> gaussian = slsweep.Mixture([[0.0]], variance=1)
    >>> round(slsweep.bounds.restricted_gaussian(gaussian, step=1).kl, 6)
    0.25
    """
    if not isinstance(model, Target):
        raise InputError(f"these bounds need a slsweep.Mixture or a slsweep.LogConcave, not {type(model).__name__}")
    step = as_variance("step", step)
    r = 1 / (1 + model.convexity * step)
    if isinstance(model, Mixture):
        constant = step / (model.variance + step) * math.exp(-model.spread / (model.variance + step))
    else:
        constant = model.convexity * step * r
    return Contraction(r * r * (1 + MARGIN), constant * (1 - MARGIN))


def from_centres(model: Mixture, step: float, chances: Reals | None) -> Bound:
    """Bound the distance of a chain that starts at a centre drawn with these `chances`, or at the worst for None.

    After one step, the KL divergence from the target is at most the sum of two terms: the divergence from the
    centre's own Gaussian component, and that of the label from the weights. Pinsker's inequality does the rest.
    """
    kl, constant = restricted_gaussian(model, step)
    rate = float(np.fmax(-math.log(kl), -math.log1p(-constant)))
    surprises, ratio = -np.log(model.weights), model.variance / step
    label = surprises.max() if chances is None else chances @ (surprises + np.log(np.where(chances > 0, chances, 1)))
    first = max(label, 0) + model.n / 2 * max(math.log1p(ratio) - ratio / (1 + ratio), 0) + MARGIN
    return Bound(constant, model.cov_bound(), max((math.log(first / 2) + rate) / 2, 0), rate / 2, 1)


def escape(model: Mixture, step: float, labels: np.ndarray) -> float:
    """Bound the probability per step that a chain started at one of the centres `labels` first draws another label.

    Until that happens, each observation is a point in the convex hull of these centres plus Gaussian noise. Given
    it, the probability of another label is at most half the square root of its odds against the nearest of them.
    """
    inside, others = model.span[labels], np.delete(np.arange(len(model.centres)), labels)
    nearest = labels[cdist(model.span[others], inside).argmin(axis=1)]
    gaps = model.span[others] - model.span[nearest]
    reach = (gaps @ inside.T).max(axis=1) - np.vecdot(gaps, model.span[nearest])
    logs = (reach - np.vecdot(gaps, gaps) / 4) / (model.variance + step) + np.log(model.weights[others])
    return max(float(np.exp(np.minimum(logs - np.log(model.weights[nearest]), 2) / 2).sum()) / 2, 1e-280)
