"""Spectral independence under pinnings: the worst of all, and the mean over typical ones."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact.enumeration import bits, log_probabilities, require_sites, with_bounded_fields
from slsweep.kernels.pinnings import eigenvalue_limits, pinned_correlations
from slsweep.limits import EXACT_PINNING_SITES
from slsweep.models import SpinModel

Places = NDArray[np.int64]


def eta_worst(model: SpinModel) -> Reals:
    """Find the largest spectral independence over all feasible pinnings of each size.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 12 sites.

    Returns
    -------
    ndarray
        The η_k of Anari, Liu and Oveis Gharan, for k = 0, …, n - 2 pinned sites.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> slsweep.exact.eta_worst(ring).round(3).tolist()
    [1.215, 0.899, 0.811, 0.667, 0.5]
    """
    table = _log_marginals(model)
    if np.isnan(table[-1]):
        return np.full(model.n - 1, np.nan)
    return np.array([_largest_eta(_correlations(table, model.n, k)[1]) for k in range(model.n - 1)])


def eta_pinned(model: SpinModel, fractions: Sequence[float]) -> Reals:
    """Average the spectral independence over random sets of sites, pinned to their values in an equilibrium state.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 12 sites.
    fractions : sequence of float
        The fractions of the sites to pin.

    Returns
    -------
    ndarray
        The mean η for each fraction.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> slsweep.exact.eta_pinned(ring, [0, 0.9]).round(3).tolist()
    [1.215, 0.0]
    """
    for fraction in fractions:
        if not 0 <= fraction <= 1:
            raise InputError(f"fractions must lie between 0 and 1, and one is {fraction:g}")
    table = _log_marginals(model)
    return np.array([_mean_eta(table, model.n, round(fraction * model.n)) for fraction in fractions])


def _log_marginals(model: SpinModel) -> Reals:
    """The log probability of every pinning. Ternary digit i is 0 or 1 where site i is pinned, and 2 where free."""
    require_sites(model, EXACT_PINNING_SITES, "η over all pinnings")
    table = log_probabilities(with_bounded_fields(model))
    for site in range(model.n):
        table = table.reshape(-1, 2, 3**site)
        with np.errstate(invalid="ignore"):
            table = np.concatenate([table, np.logaddexp(table[:, :1], table[:, 1:])], axis=1)
    return table.ravel()


@cache
def _pinnings(n: int, pinned: int) -> tuple[Places, Places]:
    """Locate the pinnings of so many sites in the table of `_log_marginals`.

    Returns their positions, as (set of sites, values), and the powers of 3 that belong to each set's free sites.
    """
    chosen = np.array([[site in sites for site in range(n)] for sites in combinations(range(n), pinned)])
    strides = np.broadcast_to(3 ** np.arange(n), chosen.shape)
    fixed, free = strides[chosen].reshape(len(chosen), pinned), strides[~chosen].reshape(len(chosen), n - pinned)
    return fixed @ bits(np.arange(1 << pinned), pinned).T + 2 * free.sum(axis=1, keepdims=True), free


def _correlations(table: Reals, n: int, pinned: int) -> tuple[Reals, Reals]:
    """The probability of each feasible pinning, and its correlation matrix less the identity."""
    return pinned_correlations(table, *_pinnings(n, pinned))


def _largest_eta(matrices: Reals) -> float:
    """The largest eigenvalue of any of the matrices. Those that the bound tr(M⁴)^¼ rules out are not diagonalised."""
    if len(matrices) > 16:
        limits = eigenvalue_limits(matrices)
        found = np.linalg.eigvalsh(matrices[np.argpartition(limits, -8)[-8:]]).max()
        matrices = matrices[limits >= min(found, limits.max())]
    return float(np.linalg.eigvalsh(matrices).max())


def _mean_eta(table: Reals, n: int, pinned: int) -> float:
    """Return the mean η over all pinnings of `pinned` sites, each weighted by its probability.

    One free site has η = 0.
    """
    if np.isnan(table[-1]):
        return np.nan
    if pinned >= n - 1:
        return 0.0
    weights, matrices = _correlations(table, n, pinned)
    return float(weights @ np.linalg.eigvalsh(matrices)[:, -1] / weights.sum())
