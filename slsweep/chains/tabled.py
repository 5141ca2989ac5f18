"""A hardcore model, prepared for the kernel that reads its random tosses from a table.

`kernels.glauber.tabled` explains the method. Each chain alone is still exactly the named one.
"""

import math
from functools import cached_property, lru_cache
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
LARGEST_FUGACITY = 1e6
"""The chance 1/(1 + λ) of vacating a site is rounded by less than 10⁻¹³, which up to here is at most 10⁻⁷ of it."""


@lru_cache(maxsize=16)
def _table(chance: float) -> tuple[Any, int]:
    """Return the `toss_table` for this chance, with each of its words in one cache line."""
    rings, second_ring = toss_table(chance)
    return aligned(rings), second_ring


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
        """The kernel's arguments from `degree` to `room`."""
        model, network = self._model, self._model.network
        is_lone = network.degrees[:, None] == 0
        place_in_row = np.minimum(np.arange(network.max_degree), network.degrees[:, None].astype(np.int64) - 1)
        listed = network.csr.indices[network.csr.indptr[:-1, None] + place_in_row]
        eighths = 8 * np.where(is_lone, np.arange(model.n)[:, None], listed).ravel()
        neighbours = eighths.astype(np.uint16 if 8 * model.n <= 1 << 16 else np.uint32)
        graph = (0,) * network.max_degree, neighbours, bool(is_lone.any()) or None
        return *graph, _table(model.level / (1 + model.level)), aligned(workspace())

    def glauber(self, chains: Chains, steps: int) -> None:
        """Make so many steps of Glauber dynamics, in place."""
        self._run(chains, 1, steps, (None, None))

    def field(self, chains: Chains, steps: int, inner_steps: int, time: float) -> None:
        """Make steps of the field dynamics with θ = exp(-time), in place. The model's fugacity must already be θλ."""
        holding = aligned_zeros((chains.bits[0].size,)), _table(-math.expm1(-time))
        self._run(chains, steps, inner_steps, holding)

    def _run(self, chains: Chains, rounds: int, steps: int, holding: tuple[Any, Any]) -> None:
        """Call the kernel. Each chain of a bounding pair looks for occupied neighbours in the other chain (Huber)."""
        bits, one_chain = chains.bits, width(chains.bits)
        joint = (2 * one_chain, aligned_zeros((bits[0].size,))) if self._pairing else (one_chain, None)
        across = self._pairing == "bounding" or None
        tabled_steps(bits, rounds, steps, chains.random, one_chain, *joint, across, *self._arguments, *holding)
