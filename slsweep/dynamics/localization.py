"""The dynamics of three localization schemes. A step observes the state, and draws a new one from the posterior."""

import math
from typing import Annotated, Literal

from pydantic import Field

from slsweep.chains.base import Dynamics
from slsweep.models import CompleteNetwork, Ising, SpinModel
from slsweep.schema.dynamics import Definition, Setting
from slsweep.schema.section import ISING_FAMILIES, SPIN_FAMILIES
from slsweep.schema.values import Count, Number, Word

_UP_TO_ONE = Annotated[Number, Field(gt=0, le=1)]
_POSITIVE_COUNT = Annotated[Count, Field(ge=1)]
_COUNT_OR_EXACT = _POSITIVE_COUNT | Word[Literal["exact"]]

TAU = Setting("tau", _UP_TO_ONE, 1.0, "localization time of one step of the Gaussian dynamics")
THETA = Setting("theta", _UP_TO_ONE, 0.5, "tilt of the field dynamics")
BLOCK_SIZE = Setting("block_size", _POSITIVE_COUNT, 4, "sites in a block of the block dynamics", "sites")
INNER_SWEEPS = Setting(
    "inner_sweeps",
    _COUNT_OR_EXACT,
    4,
    'Glauber sweeps that stand in for a draw from the posterior ("exact" is stored as inf)',
    "sweeps",
)


def _gaussian(model: Ising, tau: float, inner_sweeps: int | str) -> Dynamics:
    """Eldan's stochastic localization. On a sparse graph each edge is observed apart, which costs no dense matrix."""
    from slsweep.schemes.dynamics import SchemeDynamics
    from slsweep.schemes.linear import Gaussian

    network = model.network
    dense = isinstance(network, CompleteNetwork) or network.is_dense or 2 * network.n_edges == model.n * (model.n - 1)
    return SchemeDynamics(Gaussian(model, by_edge=not dense), tau, inner_sweeps)


def _field(model: SpinModel, theta: float, inner_sweeps: int | str) -> Dynamics:
    """The field dynamics of Chen, Feng, Yin and Zhang, which is localization by negative fields."""
    from slsweep.schemes.dynamics import SchemeDynamics
    from slsweep.schemes.pinning import NegativeFields

    return SchemeDynamics(NegativeFields(model), -math.log(theta), inner_sweeps)


def _block(model: SpinModel, block_size: int) -> Dynamics:
    from slsweep.schemes.dynamics import BlockDynamics

    return BlockDynamics(model, block_size)


GAUSSIAN = Definition("gaussian", _gaussian, ISING_FAMILIES, (TAU, INNER_SWEEPS))
FIELD = Definition("field", _field, SPIN_FAMILIES, (THETA, INNER_SWEEPS))
BLOCK = Definition("block", _block, SPIN_FAMILIES, (BLOCK_SIZE,))
