"""All the states of a small model, and their probabilities.

A law is a vector over the whole cube. Bit i of a state's number is set where site i has its upper value.
"""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.kernels.enumeration import ising_energies, occupied_sums, relative_log_weights
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.models import Hardcore, Ising, SpinModel

# Beyond this size, the rounding of a log weight would show in the seventh digit of the weight.
LARGEST_LOG_WEIGHT = 1e8


def require_sites(model: SpinModel, limit: int, what: str) -> None:
    if model.n > limit:
        raise InputError(f"the exact method gives {what} for up to {limit} sites, and this model has {model.n}")


def bits(numbers: ArrayLike, n: int) -> NDArray[np.int8]:
    """The n lowest binary digits of each number, on a new last axis."""
    return (np.asarray(numbers)[..., None] >> np.arange(n) & 1).astype(np.int8)


def states(model: SpinModel, numbers: ArrayLike | None = None) -> NDArray[np.int8]:
    """List the states of a small model.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites.
    numbers : array_like, optional
        The numbers of the states. Bit i of a number is set where site i is +1 or occupied. The default is all 2ⁿ.

    Returns
    -------
    ndarray
        The states, as int8 (state, site). For hardcore they include the sets that are not independent.

    Examples
    --------
    >>> import slsweep
    >>> edge = slsweep.Hardcore([[0, 1], [1, 0]], fugacity=2)
    >>> slsweep.exact.states(edge).tolist()
    [[0, 0], [1, 0], [0, 1], [1, 1]]
    """
    require_sites(model, EXACT_MOMENT_SITES, "the states")
    return np.array(model.values, np.int8)[bits(np.arange(1 << model.n) if numbers is None else numbers, model.n)]


def state_numbers(states: ArrayLike) -> NDArray[np.int64]:
    """Number states, as the inverse of `states`.

    Parameters
    ----------
    states : array_like
        States in ±1 or in 0 and 1, with the sites on the last axis.

    Returns
    -------
    ndarray
        The position of each state in a law.

    Examples
    --------
    >>> from slsweep import exact
    >>> exact.state_numbers([[1, -1, -1], [-1, 1, 1]]).tolist()
    [1, 6]
    """
    upper = np.asarray(states) > 0
    return upper @ (1 << np.arange(upper.shape[-1]))


def point_law(state: ArrayLike) -> Reals:
    """Make the law that puts all its probability on one state.

    Parameters
    ----------
    state : array_like
        One value for each site, in ±1 or in 0 and 1.

    Returns
    -------
    ndarray
        The probability of each of the 2ⁿ states.

    Examples
    --------
    >>> from slsweep import exact
    >>> exact.point_law([1, -1]).tolist()
    [0.0, 1.0, 0.0, 0.0]
    """
    law = np.zeros(1 << np.size(state))
    law[state_numbers(state)] = 1
    return law


class Weights(NamedTuple):
    """The weights of all states. `levels` holds the energy of each or, for hardcore, its number of occupied sites.

    `logs` are the log weights less `log_scale`, which is that of the likeliest state, whose number is `mode`. They
    are NaN where they are so large that rounding would decide them.
    """

    levels: Reals
    logs: Reals
    mode: int
    log_scale: float


def weights_of(model: SpinModel) -> Weights:
    require_sites(model, EXACT_MOMENT_SITES, "equilibrium values")
    return _weights(model)


@singledispatch
def _weights(model: SpinModel) -> Weights:
    raise InputError(f"enumeration needs an Ising or a hardcore model, not {type(model).__name__}")


@_weights.register
def _(model: Hardcore) -> Weights:
    adjacency = np.ascontiguousarray(model.network.dense)
    counts = occupied_sums(adjacency, np.ones(model.n))
    if model.has_one_fugacity:
        return _scaled(counts, counts, float(model.site_log_odds[0]))
    return _scaled(counts, occupied_sums(adjacency, model.site_log_odds), 1.0)


@_weights.register
def _(model: Ising) -> Weights:
    energies = ising_energies(np.ascontiguousarray(model.network.dense), model.field)
    weights = _scaled(energies, energies, -model.beta)
    if weights.log_scale > LARGEST_LOG_WEIGHT:
        weights.logs[:] = np.nan
    return weights


def _scaled(levels: Reals, sums: Reals, slope: float) -> Weights:
    """For the log weights slope·sums."""
    logs, mode = relative_log_weights(sums, slope)
    return Weights(levels, logs, mode, slope * float(sums[mode]))


def log_probabilities(model: SpinModel) -> Reals:
    """Compute the log probability of every state, which stays accurate where the probability underflows.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites.

    Returns
    -------
    ndarray
        An entry for each row of `states`. It is -inf for a set that is not independent.

    Examples
    --------
    >>> import slsweep
    >>> edge = slsweep.Hardcore([[0, 1], [1, 0]], fugacity=2)
    >>> slsweep.exact.log_probabilities(edge).round(3).tolist()
    [-1.609, -0.916, -0.916, -inf]
    """
    logs = weights_of(model).logs
    return logs - np.log(np.exp(logs).sum())


def probabilities(model: SpinModel) -> Reals:
    """Compute the probability of every state.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites.

    Returns
    -------
    ndarray
        An entry for each row of `states`.

    Examples
    --------
    >>> import slsweep
    >>> edge = slsweep.Hardcore([[0, 1], [1, 0]], fugacity=2)
    >>> slsweep.exact.probabilities(edge).round(3).tolist()
    [0.2, 0.4, 0.4, 0.0]
    """
    weights = np.exp(weights_of(model).logs)
    return weights / weights.sum()
