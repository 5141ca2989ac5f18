"""Rayleigh quotients of trial vectors, estimated ("scored") on samples that had no part in choosing the vectors.

For any vector u, Var(u·s)/|u|² is at most ‖Cov‖, and Var(u·s)/Σ u_i²·Var s_i is at most 1 + η, the top eigenvalue of
the correlation matrix. So a score estimates each from below. Its error comes from the spread between lanes, which are
the independent chains that run side by side. A limb is a word that holds one site of 64 lanes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits
from slsweep.chains.statistics import local_variances, project
from slsweep.models import SpinModel

Numbers = NDArray[np.float64]
NORM, ETA = 0, 1
"""The places of ‖Cov‖ and of η wherever the two are listed together."""


@dataclass
class TrialVectors:
    """The trial vectors for ‖Cov‖ and for η, chosen from `chosen_from` samples whose mean state was `mean`.

    They are scaled so that the denominators of their quotients are near 1. One vector alone serves both where
    the mean is known to be 0.
    """

    vectors: Numbers
    mean: Numbers
    chosen_from: float


@dataclass
class Score:
    """Each lane's sums over `draws` states, for one choice of trial vectors.

    `first` and `second` (vector, lane) sum the projection of the centred state on each vector, and its square.
    `site_variances` sums Σ u_i² (s_i - mean_i)² for η's vector u, which is the denominator of its quotient.
    `dirichlet` is that vector's Dirichlet form Σ u_i² Var(s_i | the rest), from one state in each of 64 lanes. No state
    can give more than `most_dirichlet`.
    """

    chosen_from: float
    draws: int
    first: Numbers
    second: Numbers
    site_variances: Numbers
    dirichlet: Numbers
    most_dirichlet: float

    @classmethod
    def begin(cls, trial: TrialVectors, model: SpinModel, bits: Bits) -> "Score":
        """Begin with empty sums, and take the Dirichlet form from the states `bits` (site, limb)."""
        weights = trial.vectors[-1] ** 2
        lanes = 64 * bits.shape[1]
        dirichlet = np.concatenate([part @ weights for part in local_variances(model, bits)])
        first, second = np.zeros((2, len(trial.vectors), lanes))
        return cls(trial.chosen_from, 0, first.copy(), second.copy(), np.zeros(lanes), dirichlet, float(weights.sum()))

    def add(self, trial: TrialVectors, states: Bits) -> None:
        """Add the `states` (time, site, limb) to each lane's sums."""
        self.draws += len(states)
        for k, vector in enumerate(trial.vectors):
            projected = project(states, vector) - vector @ trial.mean
            self.first[k] += projected.sum(axis=0)
            self.second[k] += (projected**2).sum(axis=0)
        weights = trial.vectors[-1] ** 2
        # Since s² = 1, (s - mean)² = 1 + mean² - 2·mean·s.
        self.site_variances += len(states) * (weights @ (1 + trial.mean**2))
        if trial.mean.any():
            self.site_variances -= 2 * project(states, weights * trial.mean).sum(axis=0)

    def spread(self, which: int) -> Numbers:
        """Return each lane's sum of squared deviations of the projection on the vector `which`.

        Deviations are from the mean over all lanes. If there is a single vector, the true mean is known to be 0.
        """
        if len(self.first) == 1:
            return self.second[0]
        centre = self.first[which].mean() / self.draws
        return self.second[which] - centre * (2 * self.first[which] - centre * self.draws)


def _standard_error(units: Numbers) -> float:
    return float(units.std(ddof=1) / np.sqrt(units.size))


def _ratio(top: Numbers, bottom: Numbers) -> tuple[float, float]:
    """Return the ratio of two means over the lanes, and its standard error to first order."""
    if bottom.mean() <= 0:
        return 0.0, 0.0
    ratio = top.mean() / bottom.mean()
    return float(ratio), float(_standard_error(top - ratio * bottom) / bottom.mean())


def quotient(scores: Sequence[Score], which: int) -> tuple[float, float]:
    """Return the Rayleigh quotient for ‖Cov‖ or for 1 + η, pooled over the `scores`, and its standard error."""
    spread = np.sum([score.spread(which) for score in scores], axis=0)
    if which == ETA:
        return _ratio(spread, np.sum([score.site_variances for score in scores], axis=0))
    return _ratio(spread, np.full(spread.size, sum(score.draws for score in scores)))


def gap_limit(scores: Sequence[Score], sigmas: float) -> float:
    """Return an upper confidence limit on the spectral gap of Glauber dynamics, per sweep.

    The gap is at most the Dirichlet form of any function over its variance, and the function here is the projection on
    η's trial vector. The form is raised, and the variance lowered, by `sigmas` standard errors. The form also allows
    for sigmas²/2 unseen states that give the most that a state can. No gap exceeds 1, so neither does the limit.
    """
    spread = np.sum([score.spread(ETA) for score in scores], axis=0)
    dirichlet = np.sum([score.draws * score.dirichlet for score in scores], axis=0)
    unseen = sigmas**2 / 2 * max(score.draws * score.most_dirichlet for score in scores) / dirichlet.size
    form_upper = dirichlet.mean() + sigmas * _standard_error(dirichlet) + unseen
    variance_lower = spread.mean() - sigmas * _standard_error(spread)
    return float(form_upper / variance_lower) if variance_lower > form_upper else 1.0
