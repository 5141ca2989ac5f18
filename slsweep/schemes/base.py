"""A localization scheme: a growing noisy observation of a state, and the posterior that it leaves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals


@dataclass
class Observation:
    """What each path has seen, by some `progress`, of the state that was planted in it. Arrays are (path, site).

    The posterior gains the weight exp(tilt·x), and agrees with `states` on the `pins`.
    """

    progress: float
    states: Any
    tilt: Reals | None = None
    pins: NDArray[np.bool_] | None = None

    def of(self, paths: slice) -> "Observation":
        """Return the observations of some of the paths."""
        arrays: list[Any] = [self.states, self.tilt, self.pins]
        return Observation(self.progress, *(None if array is None else array[paths] for array in arrays))


class Posteriors(NamedTuple):
    """The mean, the covariance and η of each path's posterior, with the paths along the first axis."""

    mean: Reals
    covariance: Reals
    eta: Reals

    @property
    def summaries(self) -> Reals:
        """The variance per site, ‖Cov‖ and η, as (path, 3)."""
        variance = self.covariance.diagonal(axis1=1, axis2=2).mean(axis=1)
        norm = np.linalg.eigvalsh(np.where(np.isfinite(self.covariance), self.covariance, 0))[:, -1]
        return np.stack([variance, np.where(np.isnan(variance), np.nan, norm), self.eta], axis=1)


class Scheme(ABC):
    """A localization scheme on one model. Nothing is computed until a method needs it."""

    model: Any
    solvable: bool
    """Whether `draw` and `posteriors` are cheap."""
    seconds: float
    """A rough forecast for one exact posterior."""
    terms: float
    """The size of one exact posterior, counted in enumerated states. It sets the default number of paths."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Any:
        """Draw exact independent states (path, site) from the model."""

    @abstractmethod
    def observe(self, states: Any, progress: Sequence[float], rng: np.random.Generator) -> Iterator[Observation]:
        """Follow one path from each state through the ascending `progress`. Each observation extends the one before."""

    @abstractmethod
    def posteriors(self, observation: Observation) -> Posteriors:
        """Compute each path's posterior exactly."""

    def summaries(self, observation: Observation) -> Reals:
        """Compute the `summaries` of the posteriors. A subclass may do so without forming their covariances."""
        return self.posteriors(observation).summaries

    def common_tilt(self, progress: float) -> float:
        """Return the tilt that every site of every posterior has, in addition to the observation's own."""
        return 0.0

    def cov_bound(self, progress: float) -> float:
        """Return a proved bound on ‖Cov‖ that holds for every posterior, or NaN if there is none."""
        return math.nan

    def eta_bound(self, progress: float) -> float:
        """Return such a bound on η."""
        return math.nan


def isotropic_time(progress: float) -> float:
    """Return the time T at which the isotropic scheme has this progress. It has then seen Tx + √T·g."""
    return progress / (1 - progress) if progress < 1 else math.inf
