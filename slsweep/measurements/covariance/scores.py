"""Rayleigh quotients of trial vectors, estimated ("scored") on samples that had no part in choosing the vectors.

For any vector u, Var(u·s)/|u|² is at most ‖Cov‖, and Var(u·s)/Σ u_i²·Var s_i is at most 1 + η, the top eigenvalue of
the correlation matrix. So a score estimates each from below. Its error comes from the spread between lanes, which are
the independent chains that run side by side. A limb is a word that holds one site of 64 lanes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits
from slsweep.chains.statistics import local_variances, project
from slsweep.models import SpinModel

NORM, ETA = 0, 1
"""The places of ‖Cov‖ and of η wherever the two are listed together."""


@dataclass
class TrialVectors:
    """The trial vectors for ‖Cov‖ and for η, chosen from `chosen_from` samples whose mean state was `mean`.

    They are scaled so that the denominators of their quotients are near 1. One vector alone serves both where
    the mean is known to be 0.
    """

    vectors: Reals
    mean: Reals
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
    first: Reals
    second: Reals
    site_variances: Reals
    dirichlet: Reals
    most_dirichlet: float

    @classmethod
    def begin(cls, trial: TrialVectors, model: SpinModel, bits: Bits) -> "Score":
        """Return empty sums for the Rayleigh quotients of new `trial` vectors.

        The Dirichlet form of η's vector is costly, so it is taken only once, from the packed states `bits`.
        """
        squared_weights = trial.vectors[-1] ** 2  # the last vector is η's
        lanes = 64 * bits.shape[1]
        return cls(
            chosen_from=trial.chosen_from,
            draws=0,
            first=np.zeros((len(trial.vectors), lanes)),
            second=np.zeros((len(trial.vectors), lanes)),
            site_variances=np.zeros(lanes),
            dirichlet=np.concatenate([variances @ squared_weights for variances in local_variances(model, bits)]),
            most_dirichlet=float(squared_weights.sum()),  # no spin ±1 has a variance above 1
        )

    def add(self, trial: TrialVectors, states: Bits) -> None:
        """Add the packed `states` (time, site, limb) to each chain's sums for the quotients of the `trial` vectors.

        The numerator of a quotient is the variance of the projection u·s on the vector u. For η, the denominator is
        Σ u_i²·Var s_i.
        """
        self.draws += len(states)
        for k, vector in enumerate(trial.vectors):
            centred_projection = project(states, vector) - vector @ trial.mean  # (time, chain)
            self.first[k] += centred_projection.sum(axis=0)
            self.second[k] += (centred_projection**2).sum(axis=0)
        squared_weights = trial.vectors[-1] ** 2  # the last vector is η's
        # Since s² = 1, (s - mean)² = 1 + mean² - 2·mean·s.
        self.site_variances += len(states) * (squared_weights @ (1 + trial.mean**2))
        if trial.mean.any():
            self.site_variances -= 2 * project(states, squared_weights * trial.mean).sum(axis=0)

    def spread(self, which: int) -> Reals:
        """Return each chain's Σ(x - mean)² over its draws, where x is the projection on the trial vector `which`.

        `which` is `NORM` or `ETA`, and the mean is that over all the chains.
        """
        if len(self.first) == 1:  # one vector serves both only under spin-flip symmetry, where the mean is 0
            return self.second[0]
        sums = self.first[which]
        mean = sums.mean() / self.draws
        return self.second[which] - mean * (2 * sums - mean * self.draws)  # Σx² - 2·mean·Σx + draws·mean²


def _standard_error(values: Reals) -> float:
    """Return the standard error of the mean of independent values."""
    deviations = values - values.sum() / values.size
    return math.sqrt(deviations @ deviations / (values.size * (values.size - 1)))


def _ratio(numerators: Reals, denominators: Reals) -> tuple[float, float]:
    """Return the ratio of two means over independent chains, and its standard error by the delta method."""
    total = float(denominators.sum())
    if total <= 0:  # no site has varied
        return 0.0, 0.0
    ratio = float(numerators.sum()) / total
    return ratio, _standard_error(numerators - ratio * denominators) * denominators.size / total


def quotient(scores: Sequence[Score], which: int) -> tuple[float, float]:
    """Return a Rayleigh quotient, pooled over the trial vectors u of the `scores`, and its standard error.

    For `NORM` it is Var(u·s) of a unit vector, which is at most ‖Cov‖. For `ETA` it is Var(u·s)/Σ u_i²·Var s_i, which
    is at most 1 + η.
    """
    squared_deviations = np.sum([score.spread(which) for score in scores], axis=0)
    if which == ETA:
        return _ratio(squared_deviations, np.sum([score.site_variances for score in scores], axis=0))
    draws = sum(score.draws for score in scores)
    return _ratio(squared_deviations, np.full(squared_deviations.size, draws))


def gap_limit(scores: Sequence[Score], sigmas: float) -> float:
    """Return an upper confidence limit on the spectral gap of Glauber dynamics, per sweep.

    The gap is at most the Dirichlet form of any function over its variance, and the function here is the projection on
    η's trial vector. The form is raised, and the variance lowered, by `sigmas` standard errors. The form also allows
    for sigmas²/2 unseen states that give the most that a state can. No gap exceeds 1, so neither does the limit.
    """
    # Both are sums over the draws, with an entry for each chain, so the number of draws cancels in their ratio.
    spread = np.sum([score.spread(ETA) for score in scores], axis=0)
    dirichlet = np.sum([score.draws * score.dirichlet for score in scores], axis=0)
    largest_dirichlet = max(score.draws * score.most_dirichlet for score in scores)
    unseen = sigmas**2 / 2 * largest_dirichlet / dirichlet.size
    form_upper = dirichlet.mean() + sigmas * _standard_error(dirichlet) + unseen
    variance_lower = spread.mean() - sigmas * _standard_error(spread)
    return float(form_upper / variance_lower) if variance_lower > form_upper else 1.0
