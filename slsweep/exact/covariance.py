"""The exact moments of the sites: by enumeration, by the magnetisation of Curie–Weiss, or by variable elimination.

`influence.py` explains the departures in which they are expressed.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import expit

from slsweep.aliases import Reals
from slsweep.exact import curie_weiss
from slsweep.exact.elimination import Elimination
from slsweep.exact.enumeration import bits, relative_logs, with_bounded_fields
from slsweep.exact.influence import RARE, ExchangeableMoments, Moments
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.kernels.enumeration import flip_flows
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.models import Ising, SpinModel

_QUICK_ENUMERATION_SITES = 16


def moments(model: SpinModel) -> Moments:
    """Compute the means and covariances of the sites exactly.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, one that `Elimination` solves, or a Curie–Weiss ferromagnet.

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
    model = with_bounded_fields(model)
    if curie_weiss.applies(model) and model.n > 1:
        return _exchangeable(model)
    if model.n > EXACT_MOMENT_SITES:
        return eliminated_moments(Elimination(model))
    logs, mode = relative_logs(model)
    n, law = model.n, np.exp(logs)
    law /= law.sum()
    both = joint_departures(law, mode, n)
    departs = both.diagonal().copy()
    floored = np.maximum(departs, RARE)
    given, returns = both / floored[:, None], flip_flows(law, n) / floored
    for site in np.flatnonzero(departs < RARE):
        given[site], returns[site] = _given_departure(logs, mode, n, int(site))
    return Moments(model, np.where(bits(mode, n), -1.0, 1.0), departs, given, returns)


def quick_eta(model: SpinModel) -> float:
    """η of a pinned model, by elimination wherever that is quicker than enumeration."""
    if model.n <= _QUICK_ENUMERATION_SITES or curie_weiss.applies(model):
        return moments(model).eta if model.n > 1 else 0.0
    tree = elimination_tree(model, 2.0 ** (model.n - 3) if model.n <= EXACT_MOMENT_SITES else math.inf)
    return (eliminated_moments(Elimination(model, tree)) if tree else moments(model)).eta


def covariance_values(model: SpinModel) -> dict[str, float]:
    """Compute the numbers of `[covariance]` exactly.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, one that `Elimination` solves, or a Curie–Weiss ferromagnet.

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
        A model of up to 24 sites, one that `Elimination` solves, or a Curie–Weiss ferromagnet.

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
