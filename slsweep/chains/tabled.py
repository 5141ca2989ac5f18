"""A hardcore model, prepared for the kernel that reads its random tosses from a table.

`kernels.glauber.tabled` explains the method. Each chain alone is still exactly the named one.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from slsweep.chains.base import Chains
from slsweep.chains.packed import aligned, aligned_zeros, width
from slsweep.chains.rules import Pairing
from slsweep.kernels.glauber.tabled import tabled_steps, toss_table, workspace
from slsweep.models import Hardcore, SpinModel

MOST_SITES = 1 << 16
"""On more sites, the updates wait for memory and not for random bits, and the usual kernel is better at that."""
LARGEST_DEGREE = 12
"""The kernel is compiled for each largest degree, and pads every site's list of neighbours to that length."""
LARGEST_FUGACITY = 1e8
"""The chance 1/(1 + λ) of vacating a site is rounded by about 10⁻¹⁶, which up to here is at most 10⁻⁸ of it."""
_READS = {None: (0,), "coupled": (0, 1), "bounding": (1, 0)}
"""The chain of a pair in which each chain looks for occupied neighbours. A bounding pair reads across (Huber)."""


class TabledHardcore:
    """Runs Glauber dynamics or the field dynamics on one model, or on pairs of its chains."""

    def __init__(self, model: SpinModel, pairing: Pairing) -> None:
        self._model = model
        self._pairing = pairing

    @staticmethod
    def serves(model: SpinModel) -> bool:
        """Say whether the kernel applies to the model, and is quicker than the usual one."""
        if not (isinstance(model, Hardcore) and model.has_one_fugacity):
            return False
        is_small = model.n <= MOST_SITES and 0 < model.network.max_degree <= LARGEST_DEGREE
        return is_small and 1 / LARGEST_FUGACITY <= model.level <= LARGEST_FUGACITY

    def step_seconds(self, lanes: int) -> float:
        """Forecast roughly how long one step of a batch takes."""
        return 1e-9 * (1.3 + self._model.network.max_degree / 4) * (1 if lanes > 128 else 0.65)

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        """The kernel's arguments from `reads` to `room`."""
        model, network = self._model, self._model.network
        is_lone = network.degrees[:, None] == 0
        place_in_row = np.minimum(np.arange(network.max_degree), network.degrees[:, None].astype(np.int64) - 1)
        listed = network.csr.indices[network.csr.indptr[:-1, None] + place_in_row]
        eighths = 8 * np.where(is_lone, np.arange(model.n)[:, None], listed).ravel()
        neighbours = eighths.astype(np.uint16 if 8 * model.n <= 1 << 16 else np.uint32)
        graph = (0,) * network.max_degree, neighbours, bool(is_lone.any()) or None
        return _READS[self._pairing], *graph, toss_table(model.level / (1 + model.level)), aligned(workspace())

    def glauber(self, chains: Chains, steps: int) -> None:
        """Make so many steps of Glauber dynamics, in place."""
        tabled_steps(chains.bits, 1, steps, chains.random, width(chains.bits), *self._arguments, None, None)

    def field(self, chains: Chains, steps: int, inner_steps: int, time: float) -> None:
        """Make steps of the field dynamics with θ = exp(-time), in place. The model's fugacity must already be θλ."""
        bits = chains.bits
        holding = aligned_zeros((bits[0].size,)), toss_table(-math.expm1(-time))
        tabled_steps(bits, steps, inner_steps, chains.random, width(bits), *self._arguments, *holding)
