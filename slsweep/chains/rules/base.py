"""A heat-bath rule prepares a model for one kernel, and updates the sites that it is given.

`levels` are the model's β or fugacity: one for all batches, or one a batch. A `pairing` makes a rule on 2n sites,
whose halves share their uniforms; in a bounding pair a repelling neighbour is read from the other half.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.chains.base import Chains
from slsweep.chains.packed import Bits
from slsweep.models import SpinModel

Pairing = Literal["coupled", "bounding"] | None
Kind = Literal["tilts", "held"] | None
Levels = NDArray[np.float64]
Sites = NDArray[np.uint32]


class Given(NamedTuple):
    """A posterior for each chain: the weight exp(tilt·x), and sites that are held at their upper value.

    `tilts` is (batch, limb, site, lane), and `held` is packed like the states.
    """

    tilts: NDArray[np.float32] | None = None
    held: Bits | None = None

    def of(self, batches: slice) -> "Given":
        tilts, held = self
        return Given(None if tilts is None else tilts[batches], None if held is None else held[batches])


NOTHING = Given()


class Rule(ABC):
    widths: tuple[int, ...] = (64,)

    @abstractmethod
    def __init__(self, model: Any, levels: Levels, pairing: Pairing) -> None: ...

    @staticmethod
    @abstractmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        """A rough forecast of one step of a batch."""

    @abstractmethod
    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        """Resample `sites` (one row, or a row a batch) in order. `batches` is all of them if the levels differ.

        `given` covers just those batches.
        """


def paired(matrix: sparse.csr_array, pairing: Pairing) -> sparse.csr_array:
    if pairing is None:
        return matrix
    across = matrix.minimum(0) * (pairing == "bounding")
    within = matrix - across
    both = sparse.block_array([[within, across], [across, within]], format="csr")
    both.eliminate_zeros()
    return both
