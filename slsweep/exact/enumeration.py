"""All the states of a small model, and their probabilities.

A law is a vector over the whole cube. Bit i of a state's number is set where site i has its upper value.
A *level* is a value of β or of the fugacity.
"""

import copy
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.kernels.enumeration import ising_energies, occupied_sums, relative_log_weights
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.models import CompleteNetwork, Hardcore, Ising, SpinModel
from slsweep.models.hardcore import LOG_OF_ZERO

Model = TypeVar("Model", bound=SpinModel)

# Beyond this size, the rounding of a log weight would show in the seventh digit of the weight.
LARGEST_LOG_WEIGHT = 1e8
# Up to this size, ordinary sums give every weight to nine digits. Beyond it, enumeration sums the energies exactly.
_LARGEST_ROUNDED_LOG_WEIGHT = 1e6
# A double has 53 binary digits, and a difference of two sums of the 300 terms of 24 sites needs 10 more than a term.
_DIGITS_IN_PART = 40
# Exact sums are rounded only once, so the ratio of two unlikely states keeps its seventh digit up to this size.
LARGEST_LOG_RATIO = 4e9
# A chance of exp(-2000) is 0 in double precision, and so is its square root.
_FREEZING_LOG_ODDS = 2000.0
_WEIGHTS_AT_ONCE = 1 << 15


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
    numbers = np.arange(1 << model.n) if numbers is None else np.asarray(numbers)
    if ((numbers < 0) | (numbers >= 1 << model.n)).any():
        raise InputError(f"the states of {model.n} sites have the numbers 0 to {(1 << model.n) - 1}")
    return np.array(model.values, np.int8)[bits(numbers, model.n)]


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
    """The weights of all the states of one Hamiltonian, at several levels.

    A state's energy is `base` plus its entry in `energies`; for hardcore, that is minus its number of occupied sites.
    `modes` has the number of the likeliest state at each level, and `log_scales` has its log weight. `logs` are the
    log weights less that, as (level, state).
    """

    energies: Reals
    base: float
    logs: Reals
    modes: NDArray[np.int64]
    log_scales: Reals


def weights_along(model: SpinModel, levels: Reals) -> Iterator[Weights]:
    """Enumerate a model's energies, and yield its weights at these levels in turn, a few levels at a time.

    The fugacities of a hardcore model whose sites have their own are taken as they are, so it must have one level.
    """
    require_sites(model, EXACT_MOMENT_SITES, "equilibrium values")
    couplings = np.ascontiguousarray(model.network.dense)
    if isinstance(model, Ising):
        largest_energy = float(np.abs(couplings).sum() / 2 + np.abs(model.field).sum())
        runs = groupby(levels.tolist(), key=lambda beta: beta * largest_energy > _LARGEST_ROUNDED_LOG_WEIGHT)
        for needs_exact_sums, run in runs:
            if needs_exact_sums:
                energies, base = _excitation_energies(couplings, model.field)
            else:
                energies, base = ising_energies(couplings, model.field), 0.0
            yield from _in_chunks(energies, base, energies, slopes=-np.array(list(run)))
    elif isinstance(model, Hardcore):
        energies = occupied_sums(couplings, np.full(model.n, -1.0))
        if model.has_one_fugacity:
            log_fugacities = np.maximum(model.inverse_temperature(levels), LOG_OF_ZERO)
            yield from _in_chunks(energies, 0.0, energies, slopes=-log_fugacities)
        else:
            yield from _in_chunks(energies, 0.0, occupied_sums(couplings, model.site_log_odds), slopes=np.ones(1))
    else:
        raise InputError(f"enumeration needs an Ising or a hardcore model, not {type(model).__name__}")


def _in_chunks(energies: Reals, base: float, sums: Reals, slopes: Reals) -> Iterator[Weights]:
    """Yield the weights whose logarithms are slope·(base + sums), for as many slopes at a time as fit the cache."""
    count = max(1, _WEIGHTS_AT_ONCE // sums.size)
    for start in range(0, slopes.size, count):
        chosen = slopes[start : start + count]
        logs, modes = relative_log_weights(sums, chosen)
        yield Weights(energies, base, logs, modes, chosen * (base + sums[modes]))


def _excitation_energies(couplings: Reals, field: Reals) -> tuple[Reals, float]:
    """Return each state's energy above the ground state, to full relative accuracy, and the ground state's energy.

    An ordinary sum rounds each energy in proportion to its largest terms. With a huge β or field, that error would
    decide the weights of states that tie or nearly tie. So the terms are split into parts, from the leading binary
    digits to the last, each with so few digits that its sums are exact. The lowest energy so far is subtracted after
    each part, which keeps the energies of the likely states small enough for the next part to be added exactly.
    """
    terms = np.vstack([couplings, field])
    excess, ground = np.zeros(1 << field.size), 0.0
    while terms.any():
        _, exponent = np.frexp(np.abs(terms).max())
        part = np.ldexp(np.trunc(np.ldexp(terms, _DIGITS_IN_PART - exponent)), exponent - _DIGITS_IN_PART)
        terms -= part
        excess += ising_energies(part[:-1], part[-1])
        lowest = float(excess.min())
        excess -= lowest
        ground += lowest
    return excess, ground


def relative_logs(model: SpinModel) -> tuple[Reals, int]:
    """Return the log weight of every state less that of the likeliest, and the number of the likeliest.

    They serve to compare unlikely states with each other. Where they are too large for that, they are all NaN.
    """
    (weights,) = weights_along(model, np.array([model.level]))
    logs = weights.logs[0]
    if isinstance(model, Ising) and logs.min() < -LARGEST_LOG_RATIO:
        logs[:] = np.nan
    return logs, int(weights.modes[0])


def with_bounded_fields(model: Model) -> Model:
    """Weaken each field that is far stronger than it need be to freeze its site whatever the other sites do.

    That changes no probability, conditional or not, that a double can hold, but it keeps the log weights small.
    """
    if not isinstance(model, Ising) or model.beta * float(np.abs(model.field).max()) <= _LARGEST_ROUNDED_LOG_WEIGHT:
        return model
    network = model.network
    if isinstance(network, CompleteNetwork):  # its matrix may be too large to build
        strongest = np.full(model.n, abs(network.weight) * (model.n - 1))
    else:
        strongest = abs(network.weights).sum(axis=1)
    # The couplings count twice, so that rounding cannot take the margin away.
    limit = 2 * strongest + _FREEZING_LOG_ODDS / model.beta
    bounded = copy.copy(model)
    bounded.field = np.clip(model.field, -limit, limit)
    return bounded


def log_probabilities(model: SpinModel) -> Reals:
    """Compute the log probability of every state, which stays accurate where the probability underflows.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites.

    Returns
    -------
    ndarray
        An entry for each row of `states`. It is -inf for a set that is not independent. All are NaN if some
        state's is below -4·10⁹, since their differences would then lose the seventh digit.

    Examples
    --------
    >>> import slsweep
    >>> edge = slsweep.Hardcore([[0, 1], [1, 0]], fugacity=2)
    >>> slsweep.exact.log_probabilities(edge).round(3).tolist()
    [-1.609, -0.916, -0.916, -inf]
    """
    logs, _ = relative_logs(model)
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
    (weights,) = weights_along(model, np.array([model.level]))
    relative = np.exp(weights.logs[0])
    return relative / relative.sum()
