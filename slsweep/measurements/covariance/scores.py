"""Rayleigh quotients of test vectors, scored on samples that had no part in choosing them.

Whatever the vectors, such a score has a mean no higher than the top eigenvalue, and independent lanes give its error.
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


@dataclass
class Probe:
    """The test vectors for the norm and for η, chosen from `behind` samples whose mean was `mean`.

    They are scaled so that the denominators of their quotients are near 1. One vector alone serves both where
    the mean is known to be 0.
    """

    vectors: Numbers
    mean: Numbers
    behind: float


@dataclass
class Score:
    """Each lane's sums for one probe: of its projections y and y², and of the sites' own variances under η's vector.

    `local` is one look in 64 lanes at Σ u_i² Var(s_i | rest), that vector's Dirichlet form: at most `most_local`.
    """

    behind: float
    looks: int
    first: Numbers
    second: Numbers
    own: Numbers
    local: Numbers
    most_local: float

    @classmethod
    def opened(cls, probe: Probe, model: SpinModel, bits: Bits) -> "Score":
        weights, lanes = probe.vectors[-1] ** 2, 64 * bits.shape[1]
        local = np.concatenate([part @ weights for part in local_variances(model, bits)])
        first, second = np.zeros((2, len(probe.vectors), lanes))
        return cls(probe.behind, 0, first.copy(), second.copy(), np.zeros(lanes), local, float(weights.sum()))

    def add(self, probe: Probe, states: Bits) -> None:
        self.looks += len(states)
        for k, vector in enumerate(probe.vectors):
            projected = project(states, vector) - vector @ probe.mean
            self.first[k] += projected.sum(axis=0)
            self.second[k] += (projected**2).sum(axis=0)
        weights = probe.vectors[-1] ** 2
        self.own += len(states) * (weights @ (1 + probe.mean**2))
        if probe.mean.any():
            self.own -= 2 * project(states, weights * probe.mean).sum(axis=0)

    def spread(self, which: int) -> Numbers:
        """Each lane's sum of squared distances from the mean of all."""
        if len(self.first) == 1:
            return self.second[0]
        centre = self.first[which].mean() / self.looks
        return self.second[which] - centre * (2 * self.first[which] - centre * self.looks)


def _error(units: Numbers) -> float:
    return float(units.std(ddof=1) / np.sqrt(units.size))


def _ratio(top: Numbers, bottom: Numbers) -> tuple[float, float]:
    if bottom.mean() <= 0:
        return 0.0, 0.0
    ratio = top.mean() / bottom.mean()
    return float(ratio), float(_error(top - ratio * bottom) / bottom.mean())


def quotient(scores: Sequence[Score], which: int) -> tuple[float, float]:
    """The pooled estimate of ‖Cov‖ or of 1 + η from below, and its standard error."""
    spread = np.sum([score.spread(which) for score in scores], axis=0)
    if which == ETA:
        return _ratio(spread, np.sum([score.own for score in scores], axis=0))
    return _ratio(spread, np.full(spread.size, sum(score.looks for score in scores)))


def gap_limit(scores: Sequence[Score], sigmas: float) -> float:
    """An upper confidence limit on the gap a sweep, which allows for local states too rare to have been seen."""
    spread = np.sum([score.spread(ETA) for score in scores], axis=0)
    local = np.sum([score.looks * score.local for score in scores], axis=0)
    unseen = sigmas**2 / 2 * max(score.looks * score.most_local for score in scores) / local.size
    most = local.mean() + sigmas * _error(local) + unseen
    least = spread.mean() - sigmas * _error(spread)
    return float(most / least) if least > most else 1.0
