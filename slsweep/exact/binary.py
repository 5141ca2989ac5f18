"""Both families of models in one form: sites z in {0, 1}, with a term for each site and a term for each edge."""

import math
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from slsweep.errors import InputError
from slsweep.exact.enumeration import Reals
from slsweep.models import Hardcore, Ising, SpinModel


class Quadratic(NamedTuple):
    """The function constant + Σ singles_i·z_i + pair·Σ_edges w_ij·z_i·z_j, where w are the network's weights."""

    constant: float
    singles: Reals
    pair: float


@singledispatch
def energy(model: SpinModel) -> Quadratic:
    """The model's `energy`: the Hamiltonian, or minus the number of occupied sites."""
    raise InputError(f"this needs an Ising or a hardcore model, not {type(model).__name__}")


@energy.register
def _(model: Ising) -> Quadratic:
    row_sums = model.network.times(np.ones(model.n))
    constant = model.offset + float(model.field.sum() - row_sums.sum() / 2)
    return Quadratic(constant, -2 * (model.field - row_sums), -4.0)


@energy.register
def _(model: Hardcore) -> Quadratic:
    return Quadratic(0.0, np.full(model.n, -1.0), 0.0)


def log_weight(model: SpinModel) -> Quadratic:
    """The log weight. Its `pair` is -inf where neighbours exclude each other."""
    if model.excludes_neighbours:
        return Quadratic(0.0, model.site_log_odds, -math.inf)
    return Quadratic(-model.level * energy(model).constant, model.site_log_odds, model.pair_log_odds)
