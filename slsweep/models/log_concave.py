"""A user's smooth, strongly log-concave target, whose posteriors are drawn by rejection."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.models.checks import as_count, as_parameter, real_array
from slsweep.models.continuous import LARGEST_MASS_ERROR, PosteriorValue, Target, Time

MEAN_DRAWS = 64  # the draws behind each posterior mean
MASS_PROPOSALS = 256  # the proposals behind each normalising constant
MOST_PROPOSALS = 2048  # after so many rejections, an inner chain makes the draw
MOST_INNER_STEPS = 100_000
# An inner chain runs until its KL divergence from the posterior is proved to be below this.
NEGLIGIBLE_KL = 1e-20
_NUMBERS = 1 << 18  # bounds the memory of one batch of proposals


class _Envelopes(NamedTuple):
    """For each tilt, a Gaussian that lies above the posterior's density and touches it at `anchor`.

    `height` and `slope` are the potential and its gradient at the anchor, and `centre` is the Gaussian's mean.
    """

    anchor: Reals
    height: Reals
    slope: Reals
    centre: Reals

    def of(self, rows: Any) -> "_Envelopes":
        return _Envelopes(*(array[rows] for array in self))


class LogConcave(Target):
    """A smooth, strongly log-concave law on R^d, with a density proportional to exp(-potential).

    Parameters
    ----------
    potential : callable
        Maps an array (point, coordinate) to one number for each point.
    gradient : callable
        Maps the same array to the potential's gradient at each point, in the same shape.
    dimension : int
        The number of coordinates.
    convexity : float
        An α above 0 such that the potential's Hessian is at least αI everywhere. A value that is too small only
        costs time. One that is too large is refused wherever a draw shows it.

    References
    ----------
    Lee, Shen and Tian, for drawing the posteriors by rejection from a Gaussian.

    Examples
    --------
    >>> import slsweep
    >>> quartic = slsweep.LogConcave(lambda x: (x**2 / 2 + x**4).sum(axis=1), lambda x: x + 4 * x**3, 2, convexity=1)
    >>> quartic.cov_bound()
    1.0
    """

    family = "log_concave"

    def __init__(
        self, potential: Callable[[Reals], Any], gradient: Callable[[Reals], Any], dimension: int, convexity: float
    ) -> None:
        self._functions = {"potential": potential, "gradient": gradient}
        self.n, self.convexity = as_count("dimension", dimension, 1), as_parameter("convexity", convexity)
        if not self.convexity:
            raise InputError("convexity must be above 0: it is a lower bound on the Hessian of the potential")
        self.finest = 1 / self._checked_curvature()

    def __repr__(self) -> str:
        return f"LogConcave({self.n} dimensions, convexity={self.convexity:g})"

    def _call(self, name: str, points: Reals, shape: tuple[int, ...]) -> Reals:
        """Call one of the user's functions on a copy of the points, and check its result's shape and values."""
        where = f"{name}, given points of shape (point, site) = {points.shape},"
        try:
            with np.errstate(over="ignore"):
                values = real_array(self._functions[name](points.copy()), f"the result of {name}")
        except Exception as error:
            raise InputError(f"{where} raised {type(error).__name__}: {error}") from error
        if values.shape != shape:
            raise InputError(f"{where} must return shape {shape}, not {values.shape}")
        if not (values > -np.inf if name == "potential" else np.isfinite(values)).all():
            raise InputError(f"{where} gave NaN or an infinite value; it must be smooth on all of R^{self.n}")
        return values.astype(np.float64, copy=False)

    def potential(self, points: Reals) -> Reals:
        return self._call("potential", points, points.shape[:1])

    def gradient(self, points: Reals) -> Reals:
        return self._call("gradient", points, points.shape)

    def _checked_curvature(self) -> float:
        """Check the user's functions near the mode, and return the typical curvature of the potential there.

        The gradient must match finite differences, and the convexity must hold. The number of trial points differs
        from the dimension, so that a function that mixes up its two axes returns a wrong shape.
        """
        rng, count = np.random.default_rng(0), 7 if self.n != 7 else 8
        envelopes = self._envelopes(np.zeros((count, self.n)), 0.0)
        moves = rng.standard_normal((count, self.n)) / math.sqrt(self.convexity)
        for _ in range(100):
            if (self.potential(envelopes.anchor + moves) < envelopes.height + 10 * self.n).all():
                break
            moves /= 2
        points, nudges = envelopes.anchor + moves, 1e-4 * np.roll(moves, 1, axis=0)
        rises = (self.potential(points + nudges) - self.potential(points - nudges)) / 2
        if np.abs(rises - np.vecdot(self.gradient(points), nudges)).max() > 1e-3 * np.abs(rises).max():
            raise InputError("gradient is not the gradient of potential: finite differences of the potential disagree")
        self._proposals(envelopes, 0.0, 64, rng)
        return float(np.linalg.norm(self.gradient(points) - envelopes.slope) / np.linalg.norm(moves))

    def log_density(self, points: Reals) -> Reals:
        """Up to the constant that the potential leaves out."""
        return -self.potential(points)

    def cov_bound(self, time: float = 0) -> float:
        return 1 / (self.convexity + time)

    def rotated(self, basis: Reals) -> "LogConcave":
        return LogConcave(
            lambda x: self.potential(x @ basis.T), lambda x: self.gradient(x @ basis.T) @ basis, self.n, self.convexity
        )

    def _envelopes(self, tilt: Reals, time: Time) -> _Envelopes:
        """Gradient descent towards each posterior's mode. Any anchor is valid, and a nearer one rejects less."""
        precision, rates = self.convexity + time, np.ones(len(tilt))
        anchor = tilt / precision
        height = self.potential(anchor)
        if not np.isfinite(height).all():
            raise InputError("potential overflows between the origin and the mode; centre and scale the coordinates")
        slope, rows = self.gradient(anchor).copy(), np.arange(len(tilt))
        height = height.copy()
        for _ in range(2000):
            pull = time * anchor[rows] - tilt[rows]
            gains = ((slope[rows] + pull) ** 2 / precision).sum(axis=1)
            rows, pull, gains = (array[gains > 0.02] for array in (rows, pull, gains))
            if not rows.size:
                break
            moves = -rates[rows, None] * (slope[rows] + pull) / precision
            reached = self.potential(anchor[rows] + moves)
            better = reached - height[rows] + np.vecdot(pull + time * moves / 2, moves) <= -0.3 * rates[rows] * gains
            rates[rows] = np.minimum(rates[rows] * np.where(better, 1.5, 0.4), 1)
            if (moved := rows[better]).size:
                anchor[moved] += moves[better]
                height[moved], slope[moved] = reached[better], self.gradient(anchor[moved])
        return _Envelopes(anchor, height, slope, anchor - (slope + time * anchor - tilt) / precision)

    def _proposals(self, envelopes: _Envelopes, time: Time, each: int, rng: np.random.Generator) -> tuple[Reals, Reals]:
        """Draws (row, each, site) from the envelopes, and minus the logarithm of their chance of acceptance."""
        anchor, height, slope, centre = (array[:, None] for array in envelopes)
        points = centre + rng.standard_normal((len(centre), each, self.n)) / np.sqrt(self.convexity + time)
        moves = points - anchor
        floor = height + np.vecdot(slope + self.convexity / 2 * moves, moves)
        excess = self.potential(points.reshape(-1, self.n)).reshape(floor.shape) - floor
        if (excess < -1e-6 - 1e-12 * np.abs(floor)).any():
            raise InputError(
                f"the potential falls below its tangent parabola of curvature {self.convexity:g}: convexity is too "
                "large, the potential is not strongly convex, or the gradient is wrong"
            )
        return points, excess

    def posterior_draws(self, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        return self._draws(self._envelopes(tilt, time), tilt, time, rng)

    def _draws(self, envelopes: _Envelopes, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        """Draw one point from the posterior of each tilt, by rejection from its Gaussian envelope.

        The number of proposals grows in each round. Posteriors that accept none of `MOST_PROPOSALS` get an inner Markov
        chain.
        """
        draws, rows, tried = np.empty_like(tilt), np.arange(len(tilt)), 0
        while rows.size and tried < MOST_PROPOSALS:
            each = max(1, min(max(tried, 256 // rows.size), _NUMBERS // (rows.size * self.n)))
            points, excess = self._proposals(envelopes.of(rows), time, each, rng)
            accepted = rng.standard_exponential(excess.shape) > excess
            found = accepted.any(axis=1)
            draws[rows[found]] = points[found, accepted[found].argmax(axis=1)]
            rows, tried = rows[~found], tried + each
        if rows.size:
            draws[rows] = self._by_inner_chain(envelopes.of(rows), tilt[rows], time, rng)
        return draws

    def _by_inner_chain(self, envelopes: _Envelopes, tilt: Reals, time: Time, rng: np.random.Generator) -> Reals:
        """Draw where rejection almost never accepts, by running restricted Gaussian dynamics on the posterior.

        Its step is made so small that each step can itself be drawn by rejection.
        """
        points, least = envelopes.anchor, self.convexity + float(np.min(time))
        extra, pilot = least, envelopes._replace(centre=points).of(slice(16))
        while np.median(self._proposals(pilot, time + extra, 16, rng)[1]) > 1 and extra < MOST_INNER_STEPS * least:
            extra *= 1.5
        distance = np.linalg.norm((points - envelopes.centre) * (self.convexity + time), axis=1).max() / least
        start_kl = extra * (distance**2 + self.n / least)
        steps = 1 + math.ceil(math.log(start_kl / NEGLIGIBLE_KL) / (2 * math.log1p(least / extra)))
        if steps > MOST_INNER_STEPS:
            raise InputError(
                f"the potential is so much more curved than convexity = {self.convexity:g} that one exact draw needs "
                f"{steps:,} inner steps; rescale the coordinates, raise convexity, or give the dynamics a smaller step"
            )
        for _ in range(steps):
            seen = extra * points + math.sqrt(extra) * rng.standard_normal(points.shape)
            points = self.posterior_draws(tilt + seen, time + extra, rng)
        return points

    def posterior_mean(self, tilt: Reals, time: Time, rng: np.random.Generator) -> PosteriorValue:
        """Average exact draws. The gradient of the posterior's potential has mean 0, and is the control variate."""
        rows = np.repeat(np.arange(len(tilt)), MEAN_DRAWS)
        draws = self._draws(self._envelopes(tilt, time).of(rows), tilt[rows], time, rng)
        forces = self.gradient(draws) + time * draws - tilt[rows]
        draws, forces = (array.reshape(len(tilt), MEAN_DRAWS, self.n) for array in (draws, forces))
        centred = forces - forces.mean(axis=1, keepdims=True)
        slopes = (centred * draws).sum(axis=1) / (centred**2).sum(axis=1)
        corrected = draws - slopes[:, None] * forces
        return PosteriorValue(corrected.mean(axis=1), corrected.std(axis=1, ddof=2) / math.sqrt(MEAN_DRAWS))

    def log_mass(self, tilt: Reals, time: float, rng: np.random.Generator) -> PosteriorValue:
        """The envelope's mass times the chance of acceptance. NaN where too few proposals carry the estimate."""
        envelopes, precision = self._envelopes(tilt, time), self.convexity + time
        anchor, shift = envelopes.anchor, envelopes.centre - envelopes.anchor
        peak = np.vecdot(tilt - time / 2 * anchor, anchor) - envelopes.height + precision / 2 * np.vecdot(shift, shift)
        chances = np.exp(-np.minimum(self._proposals(envelopes, time, MASS_PROPOSALS, rng)[1], 200))
        share = chances.mean(axis=1)
        error = chances.std(axis=1, ddof=1) / share / math.sqrt(MASS_PROPOSALS)
        error[(error > LARGEST_MASS_ERROR) | (share * MASS_PROPOSALS < 1)] = np.nan
        return PosteriorValue(peak + self.n / 2 * math.log(2 * math.pi / precision) + np.log(share) + 0 * error, error)
