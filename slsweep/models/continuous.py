"""Probability laws on R^d, and the mixtures of Gaussians among them.

Stochastic localization multiplies a law by exp(tilt·x - ½Σ_i time_i·x_i²). The result is called the posterior here.
Methods take many tilts at once, as an array (tilt, coordinate).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.limits import LARGEST_COORDINATE, SITES, check_count, check_memory
from slsweep.models.checks import as_count, as_parameter, real_array

Time = float | Reals
"""One time, or one for each coordinate."""

_WEIGHTS_AT_ONCE = 1 << 20  # bounds the memory of an array (centre, tilt)
# Up to these sizes, the distances between all pairs of centres are computed. Past them, a looser bound stands in.
_PAIRED_TERMS = 2e8
_PAIRED_CENTRES = 4096
# Smaller log weights are raised to this, since arithmetic near underflow is slow.
_LEAST_LOG = -500
# A sampled normalising constant with a larger relative error is withheld. It rests on fewer than about 16 proposals,
# and the error of its logarithm is no longer linear in its own.
LARGEST_MASS_ERROR = 0.25


class PosteriorValue(NamedTuple):
    """A quantity of each posterior, with its standard error. The error is None where the value is exact."""

    value: Reals
    error: Reals | None = None


class Target(ABC):
    """A probability law on R^n. Its coordinates take the place of a spin model's sites."""

    family: ClassVar[str]
    n: int
    convexity: float
    """α such that the potential's Hessian is at least αI everywhere, or NaN if none above 0 is known."""
    finest: float
    """Roughly the variance of its narrowest feature, or 0 for a point cloud."""

    @property
    def labels(self) -> NDArray[Any]:
        return np.arange(self.n)

    @abstractmethod
    def log_density(self, points: Reals) -> Reals: ...

    @abstractmethod
    def cov_bound(self, time: float = 0) -> float:
        """A proved bound on ‖Cov‖ of the posterior, whatever the tilt."""

    @abstractmethod
    def rotated(self, basis: Reals) -> "Target":
        """The same law in the coordinates along these orthonormal columns."""

    @abstractmethod
    def posterior_draws(self, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        """One exact draw for each tilt."""

    @abstractmethod
    def posterior_mean(self, tilt: Reals, time: Time, rng: np.random.Generator) -> PosteriorValue: ...

    @abstractmethod
    def log_mass(self, tilt: Reals, time: float, rng: np.random.Generator) -> PosteriorValue:
        """The logarithm of the posterior's normalising constant."""

    def draw(self, count: int, rng: np.random.Generator) -> Reals:
        """Exact independent states (state, site)."""
        return self.posterior_draws(np.zeros((count, self.n)), 0.0, rng)


def as_points(name: str, given: ArrayLike, sites: int | None = None) -> Reals:
    """Return a checked copy as (point, coordinate). If `sites`, the dimension, is given, one vector is accepted."""
    points = real_array(given, name).astype(np.float64)
    points = points[None] if sites and points.shape == (sites,) else points
    if points.ndim != 2 or not points.size or points.shape[1] != (sites or points.shape[1]):
        columns = f"{sites} columns" if sites else "one column a coordinate, as in [[-2], [2]] or [[-2, 0], [2, 0]]"
        raise InputError(f"{name} must have one row a point and {columns}; its shape is {points.shape}")
    if not (fine := np.abs(points) <= LARGEST_COORDINATE).all():
        row, column = np.argwhere(~fine)[0]
        raise InputError(
            f"{name}: the entry [{row}, {column}] is {points[row, column]:.15g}, "
            f"and must be a number within ±{LARGEST_COORDINATE:g}"
        )
    return points


def as_variance(name: str, given: Any, zero: bool = False) -> float:
    """Check a variance. Its range keeps every product of coordinates and times finite; `zero` also allows 0."""
    variance = as_parameter(name, given)
    least, most = LARGEST_COORDINATE**-2, LARGEST_COORDINATE**2
    if not (least <= variance <= most or (zero and not variance)):
        allowed = "be 0, or lie" if zero else "lie"
        raise InputError(f"{name} = {variance:.15g}: it must {allowed} between {least:g} and {most:g}")
    return variance


def choose(weights: Reals, uniforms: Reals) -> NDArray[np.intp]:
    """Draw a row of each column with probability proportional to `weights`, using one uniform number a column."""
    totals = np.cumsum(weights, axis=0)
    return (totals[:-1] <= uniforms * totals[-1]).sum(axis=0)


class Mixture(Target):
    """A mixture of Gaussians on R^d: Σ_k weights[k]·N(centres[k], variance·I).

    Parameters
    ----------
    centres : array_like
        The centres, as (centre, coordinate).
    variance : float, default 1
        The variance of every component in every direction. At 0 the mixture is a point cloud.
    weights : array_like, optional
        One number for each centre, equal by default. They are normalised, and a centre of weight 0 is dropped.

    Examples
    --------
    >>> import slsweep
    >>> slsweep.Mixture([[-2, 0], [2, 0]], variance=0.5, weights=[1, 3]).mean.tolist()
    [1.0, 0.0]
    """

    family = "mixture"

    def __init__(self, centres: ArrayLike, variance: float = 1.0, weights: ArrayLike | None = None) -> None:
        centres = as_points("centres", centres)
        self.variance = as_variance("variance", variance, zero=True)
        weights = _as_weights(weights, len(centres))
        self.centres = centres[weights > 0]
        self.weights = weights[weights > 0]
        self.n = centres.shape[1]
        self.mean: Reals = self.weights @ self.centres
        self.finest = self.variance
        self._offsets = self.centres - self.mean
        self.centres.flags.writeable = self.weights.flags.writeable = False

    @classmethod
    def two_modes(cls, dimension: int, separation: float, variance: float = 1.0) -> "Mixture":
        """Return the two Gaussians N(±separation·e₁, variance·I), with equal weights.

        Parameters
        ----------
        dimension : int
            The number of coordinates.
        separation : float
            The distance of each centre from the origin.
        variance : float, default 1
            The variance of each component in every direction.

        Returns
        -------
        Mixture
            The mixture of the two.

        Examples
        --------
        >>> import slsweep
        >>> slsweep.Mixture.two_modes(2, 3.0).centres.tolist()
        [[3.0, 0.0], [-3.0, 0.0]]
        """
        dimension, separation = as_count("dimension", dimension, 1), as_parameter("separation", separation)
        check_count(dimension, SITES, "coordinates", "dimension")
        check_memory(100 * dimension, "dimension")
        if separation > LARGEST_COORDINATE:
            raise InputError(f"separation = {separation:.15g}: it must be {LARGEST_COORDINATE:g} or less")
        centres = np.zeros((2, dimension))
        centres[:, 0] = separation, -separation
        return cls(centres, variance)

    def __repr__(self) -> str:
        return f"Mixture({len(self.centres)} centres in {self.n} dimensions, variance={self.variance:g})"

    @cached_property
    def varying(self) -> NDArray[np.bool_]:
        """The coordinates in which the centres differ."""
        return np.ptp(self.centres, axis=0) > 0

    @cached_property
    def span(self) -> Reals:
        """The centres, less their mean, along the principal axes of the affine subspace that they span."""
        differences = (self.centres - self.centres[0])[:, self.varying]
        left, sizes, _ = np.linalg.svd(differences - self.weights @ differences, full_matrices=False)
        return (left * sizes)[:, sizes > 1e-13 * sizes.max(initial=0)]

    @cached_property
    def spread(self) -> float:
        """An upper bound on the variance of the centres in any direction and under any weights: diameter²/4."""
        centres = self.centres[:, self.varying]
        if len(centres) * centres.size <= _PAIRED_TERMS and len(centres) <= _PAIRED_CENTRES:
            return float(pdist(centres, "sqeuclidean").max(initial=0)) / 4
        return float(((centres - (centres.min(axis=0) + centres.max(axis=0)) / 2) ** 2).sum(axis=1).max())

    @property
    def convexity(self) -> float:  # type: ignore[override]
        return (1 - self.spread / self.variance) / self.variance if self.spread < self.variance else math.nan

    def log_density(self, points: Reals) -> Reals:
        if not self.variance:
            raise InputError("a point cloud has no density; give the mixture a variance above 0")
        logs = np.log(self.weights) - cdist(points, self.centres, "sqeuclidean") / (2 * self.variance)
        return logsumexp(logs, axis=1) - self.n / 2 * math.log(2 * math.pi * self.variance)

    def shrinkage(self, time: Any) -> Any:
        """Return the factor s by which a posterior contracts.

        The posterior is again a mixture, with the centres s·(centre + variance·tilt) and the variance s·variance.
        """
        return 1 / (1 + self.variance * time)

    def cov_bound(self, time: float = 0) -> float:
        if time == math.inf:
            return 0.0
        return (self.variance + self.spread * self.shrinkage(time)) * self.shrinkage(time)

    def rotated(self, basis: Reals) -> "Mixture":
        return Mixture(self.centres @ basis, self.variance, self.weights)

    @cached_property
    def _terms(self) -> tuple[Reals, Reals]:
        """The parts of `log_odds` that no tilt changes: the log weights, and (centre² - mean²)/2 by coordinate."""
        return np.log(self.weights), self._offsets * (self._offsets / 2 + self.mean)

    def log_odds(self, tilt: Reals, time: Time) -> Reals:
        """Return the posterior's log weights as (centre, tilt), up to a constant for each tilt."""
        (priors, squares), shrinkage = self._terms, self.shrinkage(time)
        odds = (self._offsets * shrinkage) @ tilt.T
        odds += (priors - squares @ np.full(self.n, time * shrinkage))[:, None]
        return odds

    def posterior_weights(self, tilt: Reals, time: Time) -> Reals:
        """Return the posterior's normalised weights, as (centre, tilt)."""
        weights = self.log_odds(tilt, time)
        weights -= weights.max(axis=0)
        np.exp(np.maximum(weights, _LEAST_LOG, out=weights), out=weights)
        weights /= weights.sum(axis=0)
        return weights

    def _parts(self, tilt: Reals) -> Iterator[Reals]:
        rows = max(16, _WEIGHTS_AT_ONCE // len(self.centres))
        return (tilt[first : first + rows] for first in range(0, len(tilt), rows))

    def posterior_draws(self, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        chosen = [choose(self.posterior_weights(part, time), rng.random(len(part))) for part in self._parts(tilt)]
        shrinkage, noise = self.shrinkage(time), rng.standard_normal(tilt.shape)
        means = (self.centres[np.concatenate(chosen)] + self.variance * tilt) * shrinkage
        return means + np.sqrt(self.variance * shrinkage) * noise

    def posterior_mean(self, tilt: Reals, time: Time, rng: np.random.Generator | None = None) -> PosteriorValue:
        shrinkage = self.shrinkage(time)
        parts = [self.posterior_weights(part, time).T @ (self.centres * shrinkage) for part in self._parts(tilt)]
        mean = parts[0] if len(parts) == 1 else np.concatenate(parts)
        mean += tilt * (self.variance * shrinkage)
        return PosteriorValue(mean)

    def log_mass(self, tilt: Reals, time: float, rng: np.random.Generator | None = None) -> PosteriorValue:
        shrinkage = self.shrinkage(time)
        odds = np.concatenate([_log_sums(self.log_odds(part, time)) for part in self._parts(tilt)])
        common = tilt @ self.mean + (self.variance * np.vecdot(tilt, tilt) - time * self.mean @ self.mean) / 2
        return PosteriorValue(odds + common * shrinkage + self.n / 2 * math.log(shrinkage))

    def starts(self, name: str) -> Reals:
        """Return the probability that a chain starts at each centre.

        `plus` and `minus` are the centres with the largest and the smallest first coordinate. `random` follows the
        weights.
        """
        if name == "random":
            return self.weights
        return np.eye(1, len(self.centres), (np.argmax if name == "plus" else np.argmin)(self.centres[:, 0]).item())[0]


def _log_sums(logs: Reals) -> Reals:
    top = logs.max(axis=0)
    return top + np.log(np.exp(np.maximum(logs - top, _LEAST_LOG)).sum(axis=0))


def _as_weights(given: ArrayLike | None, count: int) -> Reals:
    """Check a mixture's weights, and scale them to sum to 1. Dividing by the largest first keeps the sum finite."""
    weights = np.ones(count) if given is None else real_array(given, "weights").astype(np.float64)
    if weights.shape != (count,):
        raise InputError(f"weights has shape {weights.shape}; give one for each of the {count} centres")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError("weights must be finite numbers, none negative and not all 0")
    weights /= weights.max()
    return weights / weights.sum()
