"""Where each theorem stops applying, in the units of the sweep file. A threshold that is never met is inf.

`low` and `high` are the ends of the spectrum of the couplings, or of the adjacency matrix, without β.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]

# No trickle-down bound reaches this width: it ends soonest for δ = 0, at 1, and latest for δ = 1, at 1.402.
TRICKLE_DOWN_REACH = 1.41

# The true transitions of ferromagnets and of SK without a field, and of hard particles, to draw beside the theorems.
CRITICAL_BETA = {
    "square": math.log(1 + math.sqrt(2)) / 2,
    "triangular": math.log(3) / 4,
    "honeycomb": math.log(2 + math.sqrt(3)) / 2,
    "cubic": 0.221654626,
    "complete": 1.0,
    "sk": 1.0,
}
CRITICAL_FUGACITY = {"square": 3.796255, "triangular": (11 + 5 * math.sqrt(5)) / 2}


def spectral_beta(low: float, high: float) -> float:
    """The width of the spectrum of βJ is 1 (Eldan, Koehler and Zeitouni)."""
    return 1 / (high - low) if high > low else math.inf


def trickle_down_beta(low: float, high: float) -> float:
    """The covariance bound of Anari, Koehler and Vuong blows up."""
    return trickle_down(-low / (high - low)).end / (high - low) if high > low else math.inf


def dobrushin_beta(radius: float) -> float:
    """For couplings ±1 on a graph whose top eigenvalue is `radius`, which is its degree if it is regular (Hayes)."""
    return math.atanh(1 / radius) if radius > 1 else math.inf


def dobrushin_fugacity(radius: float) -> float:
    return 1 / (radius - 1) if radius > 1 else math.inf


def hardcore_spectral_fugacity(low: float) -> float:
    return dobrushin_fugacity(-low)


def tree_beta(degree: float) -> float:
    """Uniqueness for couplings ±1 on the regular tree, in every field."""
    return dobrushin_beta(degree - 1)


def tree_fugacity(degree: float) -> float:
    d = degree - 1
    return (d / (d - 1)) ** d / (d - 1) if d > 1 else math.inf


def tree_field(degree: float, beta: float, antiferro: bool = False) -> float:
    """The size of uniform field above which uniqueness returns on the regular tree; 0 where it never ends."""
    d, theta = degree - 1, math.tanh(beta)
    if d <= 1 or d * theta <= 1:
        return 0.0
    s = math.sqrt((d * theta - 1) / (theta * (d - theta)))
    log_cosh = beta + math.log1p(math.exp(-2 * beta)) - math.log(2)
    # These are atanh(θs) and atanh(s), in forms that survive θ = 1.
    inner = math.log1p(theta * s) + log_cosh - math.log(d / (d - theta)) / 2
    outer = math.log1p(s) + log_cosh + math.log(theta * (d - theta)) / 2
    return max(0.0, d * inner + (outer if antiferro else -outer)) / beta


def almeida_thouless_field(beta: float) -> float:
    """The field below which the replica-symmetric solution of the SK model is unstable; 0 for β ≤ 1."""
    from scipy.optimize import brentq

    if beta <= 1:
        return 0.0

    def overlap(h: float) -> float:
        return brentq(lambda q: 1 - _mean_sech(2, h, beta * math.sqrt(q)) - q, 1e-14, 1, xtol=1e-15)

    def instability(h: float) -> float:
        return beta**2 * _mean_sech(4, h, beta * math.sqrt(overlap(h))) - 1

    weakest = 1e-6
    if instability(weakest) <= 0:
        return math.sqrt(4 / 3 * (1 - 1 / beta) ** 3)
    return brentq(instability, weakest, beta * (2 + math.sqrt(2 * math.log(beta))), xtol=1e-13) / beta


def mmse(snr: ArrayLike) -> Any:
    """The least mean square error in a uniform sign x, given snr·x + √snr·Z."""
    return _mean_sech(2, snr, np.sqrt(snr))


@cache
def _grid() -> Reals:
    return np.linspace(-1, 1, 401)


def _mean_sech(power: int, mean: ArrayLike, deviation: ArrayLike) -> Any:
    """E sech^power(mean + deviation·Z), by the trapezoid rule over the narrower of the two factors."""
    mean, deviation = np.asarray(mean)[..., None], np.asarray(deviation)[..., None]
    wide = np.maximum(deviation, 2)
    z = np.where(deviation > 2, (20 * _grid() - mean) / wide, 10 * _grid())
    decay = np.exp(-np.abs(mean + deviation * z))
    terms = (2 * decay / (1 + decay**2)) ** power * np.exp(-(z**2) / 2)
    return terms.sum(axis=-1) * (z[..., 1] - z[..., 0]) / math.sqrt(2 * math.pi)


@cache
def _collocation() -> tuple[NDArray[Any], ...]:
    """Chebyshev points z, and the matrices from values there to the integral from 0: as a series, and at z."""
    points = chebyshev.chebpts1(64)
    series = chebyshev.chebint(np.linalg.inv(chebyshev.chebvander(points, 63)), lbnd=-1, scl=TRICKLE_DOWN_REACH / 2)
    return (points + 1) * TRICKLE_DOWN_REACH / 2, series, chebyshev.chebvander(points, 64) @ series


class TrickleDown:
    """q(z) = mmse(δz) + ∫₀ᶻq², which is finite for z below `end`.

    With u = exp(-∫q), the fall v = -u' = qu solves the linear equation v = mmse·(1 - ∫v) + ∫mmse·v, and q blows up
    where u crosses zero.
    """

    def __init__(self, delta: float) -> None:
        z, series, integral = _collocation()
        error = mmse(delta * z)
        fall = np.linalg.solve(np.eye(z.size) + (error[:, None] - error) * integral, error)
        self._decay = 1 - chebyshev.Chebyshev(series @ fall, (0, TRICKLE_DOWN_REACH))
        self._fall, self.end = -self._decay.deriv(), 1.0
        for _ in range(6):  # Newton's method
            self.end += self.decay(self.end) / float(self._fall(self.end))

    def decay(self, z: float) -> float:
        """exp(-∫₀ᶻq)."""
        return float(self._decay(z))

    def q(self, z: float) -> float:
        return float(self._fall(z)) / self.decay(z)


trickle_down = lru_cache(maxsize=256)(TrickleDown)
