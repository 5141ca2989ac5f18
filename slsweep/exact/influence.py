"""The covariance and influence matrices, and the numbers that follow from them.

A site is said to depart where it differs from its value in the likeliest state. Departures can be very rare. Working
with their probabilities, and with probabilities conditional on them, avoids differences of numbers close to 1, and so
keeps every correlation accurate however nearly a site is frozen.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from slsweep.aliases import Reals
from slsweep.models import SpinModel

# A departure that is rarer than this is conditioned on in log space, so that no product of probabilities underflows.
RARE = 1e-100


class Moments:
    """The exact first and second moments of a model, as `moments` returns them.

    Attributes
    ----------
    model : Ising or Hardcore
        The model.
    signs : ndarray
        +1 where a site has its lower value in the likeliest state, and -1 where it has its upper value.
    departs : ndarray
        The probability that each site departs, that is, differs from its value in the likeliest state.
    given : ndarray
        `given[i, j]` is the probability that site j departs, given that site i does.
    returns : ndarray
        Given that a site departs, the probability that one Glauber update of that site restores it.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> slsweep.exact.moments(ring).covariance.shape
    (6, 6)
    """

    def __init__(self, model: SpinModel, signs: Reals, departs: Reals, given: Reals, returns: Reals) -> None:
        self.model = model
        self.signs = signs
        self.departs = departs
        self.given = given
        self.returns = returns

    @cached_property
    def _responses(self) -> Reals:
        """Cov_ij / Cov_ii."""
        return np.outer(self.signs, self.signs) * (self.given - self.departs) / (1 - self.departs)[:, None]

    @property
    def _step(self) -> int:
        """The difference between the two values of a site."""
        return self.model.values[1] - self.model.values[0]

    @property
    def mean(self) -> Reals:
        """The mean of each site."""
        if self.model.flip_symmetric:
            return np.zeros(self.model.n)
        return np.where(self.signs > 0, *self.model.values) + self._step * self.signs * self.departs

    @cached_property
    def covariance(self) -> Reals:
        """The covariance matrix."""
        rows = (self._step**2 * self.departs * (1 - self.departs))[:, None] * self._responses
        return (rows + rows.T) / 2

    @property
    def influence(self) -> Reals:
        """The influence matrix Ψ_ij = Cov_ij/Cov_ii, with a zero diagonal."""
        return self._responses * (1 - np.eye(self.model.n))

    @cached_property
    def correlation(self) -> Reals:
        """The correlation matrix."""
        responses = self._responses
        return np.sign(responses + responses.T) * np.sqrt(np.maximum(responses * responses.T, 0))

    @property
    def eta(self) -> float:
        """The spectral independence η, which is the top eigenvalue of the influence matrix."""
        return max(top_eigenvalue(self.correlation) - 1, 0.0)

    @property
    def cov_norm(self) -> float:
        """The operator norm of the covariance."""
        return top_eigenvalue(self.covariance)

    @property
    def chi_sg(self) -> float:
        """The spin-glass susceptibility tr(Cov²)/n."""
        return float((self.covariance**2).sum() / self.model.n)

    @property
    def gap_upper(self) -> float:
        """An upper bound on Glauber's gap per sweep: the least Rayleigh quotient of a linear function."""
        scale = np.sqrt((1 - self.departs) / np.maximum(self.returns, 1e-280))
        return 1 / top_eigenvalue(scale[:, None] * self.correlation * scale)

    @property
    def values(self) -> dict[str, float]:
        """The four numbers above, by name."""
        return {name: getattr(self, name) for name in ("eta", "cov_norm", "chi_sg", "gap_upper")}

    @property
    def matrices(self) -> dict[str, Any]:
        """The arrays that `[covariance]` stores, by name."""
        return {"influence": self.influence, "covariance": self.covariance, "site_mean": self.mean}


class ExchangeableMoments(Moments):
    """The moments of a Curie–Weiss ferromagnet. The arrays describe one pair of sites, which stands for all."""

    @property
    def mean(self) -> Reals:
        return np.full(self.model.n, super().mean[0])

    @property
    def _pair(self) -> tuple[float, float]:
        """The variance of a site, and the correlation of two."""
        departs = float(self.departs[0])
        return 4 * departs * (1 - departs), max((float(self.given[0, 1]) - departs) / (1 - departs), 0.0)

    @cached_property
    def _responses(self) -> Reals:
        return np.where(np.eye(self.model.n, dtype=bool), 1, self._pair[1])

    @cached_property
    def covariance(self) -> Reals:
        return self._pair[0] * self._responses

    @property
    def eta(self) -> float:
        return (self.model.n - 1) * self._pair[1]

    @property
    def cov_norm(self) -> float:
        return self._pair[0] * (1 + self.eta)

    @property
    def chi_sg(self) -> float:
        return self._pair[0] ** 2 * (1 + self.eta * self._pair[1])

    @property
    def gap_upper(self) -> float:
        return max(float(self.returns[0]), 1e-280) / (1 - float(self.departs[0])) / (1 + self.eta)


def top_eigenvalue(matrix: Reals) -> float:
    return math.nan if np.isnan(matrix).any() else float(np.linalg.eigvalsh(matrix)[-1])
