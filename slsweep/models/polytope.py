"""The uniform law on a convex polytope, whose posteriors are truncated Gaussians."""

import copy
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.models.checks import real_array
from slsweep.models.continuous import LARGEST_MASS_ERROR, PosteriorValue, Target, Time, as_points

# A posterior's mean comes from so many exact draws, and its mass from so many proposals.
_MEAN_DRAWS = 64
_MASS_PROPOSALS = 1024
# Rejection gives up after so many proposals for one draw, which is some seconds of work.
_MOST_PROPOSALS = 1 << 24
_NUMBERS_AT_ONCE = 1 << 20
# Any multipliers give exact draws. A few rounds of their fit only make the proposals better.
_FITTING_ROUNDS = 6


class _Proposals(NamedTuple):
    """For each posterior, a Gaussian with the given `centre` that lies above it on the polytope.

    It is the posterior's weight times two factors that are at least 1 inside: the exponentials of Σ_j multipliers_j
    times the distance to facet j, and of ½Σ_i squeeze_i times (the box's half-width² - the distance to its middle²).
    """

    centre: Reals
    multipliers: Reals
    squeeze: Reals
    precision: Reals


class Polytope(Target):
    """The uniform law on the bounded convex set of all x with normals·x ≤ offsets.

    It serves the views in `slsweep.localization`, `slsweep.sample` and `slsweep.measure.equilibrium`. Draws are exact,
    by rejection, whose cost grows exponentially with the dimension.

    Parameters
    ----------
    normals : array_like
        The outward normal of each facet, one to a row. Their lengths do not matter.
    offsets : array_like
        The right side of each inequality.

    Examples
    --------
    >>> import slsweep
    >>> triangle = slsweep.Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
    >>> slsweep.localization.planted_observation(triangle, paths=2, times=[1, 10], seed=1).tilt.shape
    (2, 3, 2)
    """

    family = "polytope"
    convexity = math.nan

    def __init__(self, normals: ArrayLike, offsets: ArrayLike) -> None:
        normals, offsets = as_points("normals", normals), real_array(offsets, "offsets").astype(np.float64)
        if offsets.shape != (len(normals),) or not np.isfinite(offsets).all():
            raise InputError(f"offsets must hold one finite number for each of the {len(normals)} normals")
        lengths = np.linalg.norm(normals, axis=1)
        if not lengths.all():
            raise InputError(f"normals: row {lengths.argmin()} is all 0")
        self.normals, self.offsets = normals / lengths[:, None], offsets / lengths
        self.n = normals.shape[1]
        self.vertices = self._find_vertices()
        self._fit_box()

    @classmethod
    def from_vertices(cls, points: ArrayLike) -> "Polytope":
        """Make the convex hull of some points, in two or more dimensions.

        Parameters
        ----------
        points : array_like
            One point to a row.

        Returns
        -------
        Polytope
            The uniform law on their hull.

        Examples
        --------
        >>> import slsweep
        >>> slsweep.Polytope.from_vertices([[0, 0], [1, 0], [0, 1], [0.2, 0.2]])
        Polytope(3 facets in 2 dimensions)
        """
        from scipy.spatial import ConvexHull, QhullError

        points = as_points("points", points)
        try:
            facets = np.unique(ConvexHull(points).equations, axis=0)
        except (QhullError, ValueError):
            raise InputError("points must span a body of full dimension, which must be 2 or more") from None
        return cls(facets[:, :-1], -facets[:, -1])

    def __repr__(self) -> str:
        return f"Polytope({len(self.normals)} facets in {self.n} dimensions)"

    def _find_vertices(self) -> Reals:
        """They come from Qhull, which starts from the centre of the largest ball inside."""
        from scipy.optimize import linprog
        from scipy.spatial import HalfspaceIntersection

        ones = np.ones(len(self.normals))
        # The set is bounded just if the normals span the space and some positive combination of them is 0.
        balance = linprog(ones, A_eq=self.normals.T, b_eq=np.zeros(self.n), bounds=(1, None))
        if not balance.success or np.linalg.matrix_rank(self.normals) < self.n:
            raise InputError("the inequalities leave a direction unbounded, so there is no uniform law")
        scale = np.abs(self.offsets).max() or 1.0
        ball = linprog(-np.eye(self.n + 1)[-1], np.c_[self.normals, ones], self.offsets / scale, bounds=(None, None))
        if not ball.success or ball.x[-1] <= 1e-7:
            raise InputError("the inequalities leave no interior, or one too thin to resolve at its distance from 0")
        centre, radius = scale * ball.x[:-1], scale * ball.x[-1]
        self.finest = radius**2 / (self.n + 2)
        if self.n == 1:
            return np.array([centre - radius, centre + radius])
        return HalfspaceIntersection(np.c_[self.normals, -self.offsets], centre).intersections

    def _fit_box(self) -> None:
        low, high = self.vertices.min(axis=0), self.vertices.max(axis=0)
        self._middle, self._halves = (low + high) / 2, (high - low) / 2

    def log_density(self, points: Reals) -> Reals:
        """Up to a constant: 0 inside, and -inf outside."""
        return np.where((points @ self.normals.T <= self.offsets).all(axis=1), 0.0, -np.inf)

    def cov_bound(self, time: float = 0) -> float:
        """The squared radius of a ball about the body, or 1/time by the inequality of Brascamp and Lieb."""
        radius2 = float(((self.vertices - self._middle) ** 2).sum(axis=1).max())
        return min(radius2, 1 / time) if time else radius2

    def rotated(self, basis: Reals) -> "Polytope":
        turned = copy.copy(self)
        turned.normals, turned.vertices = self.normals @ basis, self.vertices @ basis
        turned._fit_box()
        return turned

    def _proposals(self, tilt: Reals, time: Time) -> _Proposals:
        """Where a Gaussian's centre lies outside, Hildreth's iteration raises multipliers until it is on the body."""
        squeeze = np.maximum(self._halves**-2 - time, 0)
        precision = time + squeeze
        centre = (tilt + squeeze * self._middle) / precision
        multipliers = np.zeros((len(tilt), len(self.normals)))
        for _ in range(_FITTING_ROUNDS):
            for facet in np.flatnonzero((centre @ self.normals.T > self.offsets).any(axis=0) | multipliers.any(axis=0)):
                normal = self.normals[facet]
                change = (centre @ normal - self.offsets[facet]) / (normal @ (normal / precision))
                change = np.maximum(change, -multipliers[:, facet])
                multipliers[:, facet] += change
                centre -= change[:, None] * (normal / precision)
        return _Proposals(centre, multipliers, squeeze, precision)

    def _propose(
        self, proposals: _Proposals, rows: NDArray[np.intp], count: int, rng: np.random.Generator
    ) -> tuple[Reals, Reals]:
        """So many points (row, count, site) for each row, and the chance of accepting each."""
        noise = rng.standard_normal((rows.size, count, self.n))
        points = proposals.centre[rows, None] + noise / np.sqrt(proposals.precision)
        slack = self.offsets - points @ self.normals.T
        excess = np.vecdot(slack, proposals.multipliers[rows, None])
        excess += (self._halves**2 - (points - self._middle) ** 2) @ proposals.squeeze / 2
        return points, np.exp(-np.where(slack.min(axis=2) >= 0, excess, np.inf))

    def _draws(self, tilt: Reals, time: Time, each: int, rng: np.random.Generator) -> Reals:
        """So many exact draws (row, draw, site) for each tilt."""
        proposals = self._proposals(tilt, time)
        draws, waiting = np.full((len(tilt) * each, self.n), np.nan), np.arange(len(tilt) * each)
        room, tried = _NUMBERS_AT_ONCE // len(self.normals), 0
        while waiting.size:
            if tried > _MOST_PROPOSALS:
                raise InputError(
                    f"the polytope fills too little of its bounding box in {self.n} dimensions to draw from"
                )
            count = min(max(tried, 2), room)
            for part in np.array_split(waiting, math.ceil(waiting.size * count / room)):
                points, chances = self._propose(proposals, part // each, count, rng)
                accepted = rng.random(chances.shape) < chances
                draws[part] = points[np.arange(part.size), accepted.argmax(axis=1)]
                draws[part[~accepted.any(axis=1)]] = np.nan
                if count == room and not accepted.any():  # settle one hopeless draw before all are tried
                    break
            waiting = waiting[np.isnan(draws[waiting, 0])]
            tried += count
        return draws.reshape(len(tilt), each, self.n)

    def posterior_draws(self, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        return self._draws(tilt, time, 1, rng)[:, 0]

    def posterior_mean(self, tilt: Reals, time: Time, rng: np.random.Generator) -> PosteriorValue:
        draws = self._draws(tilt, time, _MEAN_DRAWS, rng)
        return PosteriorValue(draws.mean(axis=1), draws.std(axis=1, ddof=1) / math.sqrt(_MEAN_DRAWS))

    def log_mass(self, tilt: Reals, time: float, rng: np.random.Generator) -> PosteriorValue:
        """The mass of the Gaussian above the posterior, times the mean chance of acceptance, over the volume."""
        from scipy.spatial import ConvexHull

        proposals = self._proposals(tilt, time)
        centre, multipliers, squeeze, precision = proposals
        parts = np.array_split(np.arange(len(tilt)), math.ceil(multipliers.size * _MASS_PROPOSALS / _NUMBERS_AT_ONCE))
        chances = np.concatenate([self._propose(proposals, rows, _MASS_PROPOSALS, rng)[1] for rows in parts])
        share = np.where(chances.any(axis=1), chances.mean(axis=1), np.nan)
        error = chances.std(axis=1, ddof=1) / share / math.sqrt(_MASS_PROPOSALS)
        error[error > LARGEST_MASS_ERROR] = np.nan
        peak = multipliers @ self.offsets + (centre**2 @ precision + squeeze @ (self._halves**2 - self._middle**2)) / 2
        volume = ConvexHull(self.vertices).volume if self.n > 1 else 2 * self._halves[0]
        return PosteriorValue(
            peak + np.log(2 * math.pi / precision).sum() / 2 + np.log(share / volume) + 0 * error, error
        )
