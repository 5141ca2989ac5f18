"""Where each theorem stops applying, in the units of the sweep file. A threshold that is never met is inf."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals

__all__ = [
    "almeida_thouless_field",
    "dobrushin_beta",
    "dobrushin_fugacity",
    "hardcore_spectral_fugacity",
    "spectral_beta",
    "tree_beta",
    "tree_field",
    "tree_fugacity",
    "trickle_down_beta",
]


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
    """Find where the spectral condition of Eldan, Koehler and Zeitouni ends.

    Parameters
    ----------
    low, high : float
        The lowest and the highest eigenvalue of the couplings, without β.

    Returns
    -------
    float
        The β at which the spectrum of βJ has the width 1.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.spectral_beta(-4, 4), 4)
    0.125
    """
    return 1 / (high - low) if high > low else math.inf


def trickle_down_beta(low: float, high: float) -> float:
    """Find where the trickle-down bound of Anari, Koehler and Vuong ends.

    Parameters
    ----------
    low, high : float
        The lowest and the highest eigenvalue of the couplings, without β.

    Returns
    -------
    float
        The β at which their bound on the covariance becomes infinite.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.trickle_down_beta(-4, 4), 4)
    0.1475
    """
    return trickle_down(-low / (high - low)).end / (high - low) if high > low else math.inf


def dobrushin_beta(radius: float) -> float:
    """Find where Dobrushin's condition, in the spectral form of Hayes, ends for couplings ±1.

    Parameters
    ----------
    radius : float
        The top eigenvalue of the adjacency matrix, which is the degree of a regular graph.

    Returns
    -------
    float
        The β at which radius·tanh β = 1.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.dobrushin_beta(4), 4)
    0.2554
    """
    return math.atanh(1 / radius) if radius > 1 else math.inf


def dobrushin_fugacity(radius: float) -> float:
    """Find where Dobrushin's condition, in the spectral form of Hayes, ends for the hardcore model.

    Parameters
    ----------
    radius : float
        The top eigenvalue of the adjacency matrix, which is the degree of a regular graph.

    Returns
    -------
    float
        The fugacity λ at which radius·λ/(1 + λ) = 1.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.dobrushin_fugacity(3), 4)
    0.5
    """
    return 1 / (radius - 1) if radius > 1 else math.inf


def hardcore_spectral_fugacity(low: float) -> float:
    """Find where the theorem `hardcore_spectral` ends.

    Parameters
    ----------
    low : float
        The lowest eigenvalue of the adjacency matrix.

    Returns
    -------
    float
        The fugacity λ at which -low·λ/(1 + λ) = 1.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.hardcore_spectral_fugacity(-2), 4)
    1.0
    """
    return dobrushin_fugacity(-low)


def tree_beta(degree: float) -> float:
    """Find the uniqueness threshold of the Ising model with couplings ±1 on a regular tree.

    Parameters
    ----------
    degree : float
        The degree Δ of the tree.

    Returns
    -------
    float
        The β at which (Δ - 1)·tanh β = 1. Below it the Gibbs measure is unique in every field.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.tree_beta(4), 4)
    0.3466
    """
    return dobrushin_beta(degree - 1)


def tree_fugacity(degree: float) -> float:
    """Find the uniqueness threshold of the hardcore model on a regular tree.

    Parameters
    ----------
    degree : float
        The degree Δ of the tree.

    Returns
    -------
    float
        The fugacity (Δ - 1)^(Δ - 1)/(Δ - 2)^Δ.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.tree_fugacity(4), 4)
    1.6875
    """
    d = degree - 1
    return (d / (d - 1)) ** d / (d - 1) if d > 1 else math.inf


def tree_field(degree: float, beta: float, antiferro: bool = False) -> float:
    """Find the uniform field above which the Ising model on a regular tree has a unique Gibbs measure.

    Parameters
    ----------
    degree : float
        The degree Δ of the tree.
    beta : float
        The inverse temperature.
    antiferro : bool
        Whether the couplings are -1 instead of +1.

    Returns
    -------
    float
        The size of that field, without β. It is 0 where the measure is unique in every field.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.tree_field(4, 0.3), 4)
    0.0
    """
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
    """Find the line of de Almeida and Thouless for the Sherrington–Kirkpatrick model.

    Parameters
    ----------
    beta : float
        The inverse temperature.

    Returns
    -------
    float
        The field, without β, below which the replica-symmetric solution is unstable. It is 0 for β ≤ 1.

    Examples
    --------
    >>> from slsweep import thresholds
    >>> round(thresholds.almeida_thouless_field(2), 4)
    0.5699
    """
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
    """The least mean square error in estimating a uniform sign x from snr·x + √snr·Z, with Z standard normal."""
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
    """Chebyshev points z, and two matrices that integrate from 0 a function given by its values at those points.

    The first gives the integral as a Chebyshev series, and the second gives its values at z.
    """
    points = chebyshev.chebpts1(64)
    series = chebyshev.chebint(np.linalg.inv(chebyshev.chebvander(points, 63)), lbnd=-1, scl=TRICKLE_DOWN_REACH / 2)
    return (points + 1) * TRICKLE_DOWN_REACH / 2, series, chebyshev.chebvander(points, 64) @ series


class TrickleDown:
    """The solution of q(z) = mmse(δz) + ∫₀ᶻq², which is finite for z below `end`.

    The equation is of Riccati's type. With u = exp(-∫q), the slope v = -u' = qu solves the linear equation
    v = mmse·(1 - ∫v) + ∫mmse·v, which is solved by collocation. q becomes infinite where u crosses zero.
    """

    def __init__(self, delta: float) -> None:
        z, series, integral = _collocation()
        error = mmse(delta * z)
        slope = np.linalg.solve(np.eye(z.size) + (error[:, None] - error) * integral, error)
        self._decay = 1 - chebyshev.Chebyshev(series @ slope, (0, TRICKLE_DOWN_REACH))
        self._slope = -self._decay.deriv()
        self.end = 1.0
        for _ in range(6):  # Newton's method
            self.end += self.decay(self.end) / float(self._slope(self.end))

    def decay(self, z: float) -> float:
        """exp(-∫₀ᶻq)."""
        return float(self._decay(z))

    def q(self, z: float) -> float:
        return float(self._slope(z)) / self.decay(z)


trickle_down = lru_cache(maxsize=256)(TrickleDown)
