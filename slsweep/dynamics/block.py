"""Exact draws of a few sites given the rest."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.chains.base import Chains
from slsweep.chains.packed import aligned_zeros
from slsweep.chains.rules import NOTHING, Given
from slsweep.kernels.localization.pinnings import resample_blocks
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.schemes.binary import pair_odds, single_odds


class Blocks:
    def __init__(self, model: SpinModel, size: int) -> None:
        self._model, self.size = model, size

    @cached_property
    def _terms(self) -> tuple[Any, ...]:
        model, network = self._model, self._model.network
        pair, singles = pair_odds(model), single_odds(model)
        complete = isinstance(network, CompleteNetwork)
        edges = sparse.csr_array((model.n, model.n)) if complete else network.csr
        everywhere = pair * network.weight if isinstance(network, CompleteNetwork) else 0.0
        graph = edges.indptr.astype(np.int64), edges.indices.astype(np.uint32), pair * edges.data
        return *graph, singles, everywhere, aligned_zeros((64 << self.size,), np.float64)

    @cached_property
    def seconds(self) -> float:
        """A rough forecast for one block of 64 lanes."""
        network, size = self._model.network, self.size
        degree = network.degrees.mean()
        joined = min(size, 1 + 3 * size * degree / network.n)
        return size * (4e-8 * 2**joined / joined + (0 if isinstance(network, CompleteNetwork) else 3e-9 * degree))

    def resample(self, chains: Chains, blocks: NDArray[np.uint32], given: Given = NOTHING) -> None:
        """`blocks` is (batch, step, site), with one batch for all or one for each."""
        resample_blocks(chains.bits, blocks, chains.random, *self._terms, *given)
