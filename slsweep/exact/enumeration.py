"""All the states of a small model, and their probabilities.

A law is a vector over the whole cube. Bit i of a state's number is set where site i has its upper value.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.errors import InputError
from slsweep.kernels.enumeration.cube import ising_energies, occupied_counts, relative_log_weights
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.models import Hardcore, Ising, SpinModel

Reals = NDArray[np.float64]

# Beyond this size, the rounding of a log weight would show in the seventh digit of the weight.
LARGEST_LOG_WEIGHT = 1e8
# Fugacity 0 is taken as a limit: occupied states have probability 0, and a chain can still start from them.
LOG_OF_ZERO = -2000.0


def require_sites(model: SpinModel, limit: int, what: str) -> None:
    if model.n > limit:
        raise InputError(f"the exact method gives {what} for up to {limit} sites, and this model has {model.n}")


def bits(numbers: ArrayLike, n: int) -> NDArray[np.int8]:
    """The n lowest binary digits of each number, on a new last axis."""
    return (np.asarray(numbers)[..., None] >> np.arange(n) & 1).astype(np.int8)


def states(model: SpinModel, numbers: ArrayLike | None = None) -> NDArray[np.int8]:
    """The states with these numbers, by default all, as (state, site)."""
    require_sites(model, EXACT_MOMENT_SITES, "the states")
    return np.array(model.values, np.int8)[bits(np.arange(1 << model.n) if numbers is None else numbers, model.n)]


def state_numbers(states: ArrayLike) -> NDArray[np.int64]:
    upper = np.asarray(states) > 0
    return upper @ (1 << np.arange(upper.shape[-1]))


def point_law(state: ArrayLike) -> Reals:
    law = np.zeros(1 << np.size(state))
    law[state_numbers(state)] = 1
    return law


class Weights(NamedTuple):
    """A state's weight is exp(slope·level): its level is its energy, or its number of occupied sites.

    `logs` are relative to the likeliest state, `mode`. They are NaN where rounding would decide them.
    """

    levels: Reals
    slope: float
    logs: Reals
    mode: int

    @property
    def log_scale(self) -> float:
        """The log weight of the mode."""
        return self.slope * float(self.levels[self.mode])


def weights_of(model: SpinModel) -> Weights:
    require_sites(model, EXACT_MOMENT_SITES, "equilibrium values")
    if isinstance(model, Hardcore):
        levels = occupied_counts(np.ascontiguousarray(model.network.dense))
        slope = math.log(model.fugacity) if model.fugacity else LOG_OF_ZERO
        return Weights(levels, slope, *relative_log_weights(levels, slope))
    assert isinstance(model, Ising)
    levels = ising_energies(np.ascontiguousarray(model.network.dense), model.field)
    weights = Weights(levels, -model.beta, *relative_log_weights(levels, -model.beta))
    if weights.log_scale > LARGEST_LOG_WEIGHT:
        weights.logs[:] = np.nan
    return weights


def log_probabilities(model: SpinModel) -> Reals:
    logs = weights_of(model).logs
    return logs - np.log(np.exp(logs).sum())


def probabilities(model: SpinModel) -> Reals:
    weights = np.exp(weights_of(model).logs)
    return weights / weights.sum()
