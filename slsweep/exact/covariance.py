"""Exact covariance and influence matrices.

A site is said to depart where it differs from its value in the likeliest state. Departures can be very rare. Working
with their probabilities, and with probabilities conditional on them, avoids differences of numbers close to 1, and so
keeps every correlation accurate however nearly a site is frozen.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import expit

from slsweep.exact import curie_weiss
from slsweep.exact.enumeration import Reals, bits, weights_of
from slsweep.kernels.enumeration.cube import flip_flows
from slsweep.models import Ising, SpinModel

# A departure that is rarer than this is conditioned on in log space, so that no product of probabilities underflows.
RARE = 1e-100


@dataclass(frozen=True)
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

    model: SpinModel
    signs: Reals
    departs: Reals
    given: Reals
    returns: Reals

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


def moments(model: SpinModel) -> Moments:
    """Compute the means and covariances of the sites exactly.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, or a Curie–Weiss ferromagnet of any size.

    Returns
    -------
    Moments
        The mean, the covariance and influence matrices, η and ‖Cov‖.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> round(slsweep.exact.moments(ring).eta, 6)
    1.215385
    """
    if curie_weiss.applies(model) and model.n > 1:
        return _exchangeable(model)
    _, _, logs, mode = weights_of(model)
    n, law = model.n, np.exp(logs)
    law /= law.sum()
    both = joint_departures(law, mode, n)
    departs = both.diagonal().copy()
    floored = np.maximum(departs, RARE)
    given, returns = both / floored[:, None], flip_flows(law, n) / floored
    for site in np.flatnonzero(departs < RARE):
        given[site], returns[site] = _given_departure(logs, mode, n, int(site))
    return Moments(model, np.where(bits(mode, n), -1.0, 1.0), departs, given, returns)


def covariance_values(model: SpinModel) -> dict[str, float]:
    """Compute the numbers of `[covariance]` exactly.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, or a Curie–Weiss ferromagnet of any size.

    Returns
    -------
    dict of str to float
        `eta`, `cov_norm`, `chi_sg` and `gap_upper`.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> round(slsweep.exact.covariance_values(ring)["gap_upper"], 4)
    0.3125
    """
    return moments(model).values


def covariance_matrices(model: SpinModel) -> dict[str, Any]:
    """Compute the matrices of `[covariance]` exactly.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, or a Curie–Weiss ferromagnet of any size.

    Returns
    -------
    dict of str to ndarray
        `influence`, `covariance` and `site_mean`.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> round(float(slsweep.exact.covariance_matrices(ring)["site_mean"][0]), 4)
    0.2778
    """
    return moments(model).matrices


@lru_cache(maxsize=64)
def _departures(reference: int, n: int) -> Reals:
    """For each state of n sites, 1 at the sites where it differs from the state `reference`, as (state, site)."""
    return bits(np.arange(1 << n) ^ reference, n).astype(np.float64)


def joint_departures(law: Reals, reference: int, n: int) -> Reals:
    """The probability that sites i and j both differ from the state `reference`, for the laws along the last axis.

    The sites are split in two halves, so that the sums over states are products of matrices of about √(2ⁿ) rows.
    """
    half = n if n <= 6 else n // 2
    low, high = _departures(reference % (1 << half), half), _departures(reference >> half, n - half)
    table = law.reshape(*law.shape[:-1], len(high), len(low))
    both = np.empty((*law.shape[:-1], n, n))
    both[..., :half, :half] = low.T @ (table.sum(axis=-2)[..., None] * low)
    if half < n:
        both[..., half:, half:] = high.T @ (table.sum(axis=-1)[..., None] * high)
        both[..., half:, :half] = high.T @ (table @ low)
        both[..., :half, half:] = both[..., half:, :half].swapaxes(-1, -2)
    return both


def _given_departure(logs: Reals, mode: int, n: int, site: int) -> tuple[Reals, float]:
    """One row of `given`, and one entry of `returns`, for a departure whose own probability underflows."""
    pairs, home = logs.reshape(-1, 2, 1 << site), mode >> site & 1
    away, law = pairs[:, 1 - home], np.zeros_like(pairs)
    law[:, 1 - home] = np.exp(away - away.max())
    law /= law.sum()
    back = expit(pairs[:, home] - np.maximum(away, -1e300))
    return joint_departures(law.ravel(), mode, n)[site], float((law[:, 1 - home] * back).sum())


def _exchangeable(model: Ising) -> ExchangeableMoments:
    """The moments of a Curie–Weiss ferromagnet, from the law of the number of sites that oppose the field."""
    chain, n = curie_weiss.Magnetization(model), model.n
    sign = -1 if model.field[0] > 0 else 1
    log_law, log_back = (chain.log_law[::-1], chain.log_up[::-1]) if sign < 0 else (chain.log_law, chain.log_down)
    count = chain.plus[1:]
    biased = log_law[1:] + np.log(count / n)
    log_departs = curie_weiss.log_sum(biased)
    law = np.exp(biased - log_departs)
    law /= law.sum()
    other, returns = law @ (count - 1) / (n - 1), law @ (np.exp(log_back[1:]) * n / count)
    departs = 0.5 if model.flip_symmetric else math.exp(log_departs)
    one = np.ones(1)
    return ExchangeableMoments(model, sign * one, departs * one, np.array([[1, other]]), returns * one)
