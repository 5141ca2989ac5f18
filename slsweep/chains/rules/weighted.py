"""Rules for real couplings."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Chains
from slsweep.chains.packed import aligned, aligned_zeros
from slsweep.chains.rules.base import NOTHING, Given, Levels, Pairing, Rule, Sites, paired
from slsweep.kernels.glauber import dense, single, weighted
from slsweep.kernels.simd.random import draw_uniforms
from slsweep.models import CompleteNetwork, Ising, SpinModel


class SparseIsing(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        matrix, self.copies = paired(model.network.csr, pairing), 2 if pairing else 1
        fields = np.tile(model.field, self.copies)
        edges = np.empty(matrix.nnz, [("neighbour", np.uint32), ("twice", np.float32)])
        edges["neighbour"], edges["twice"] = matrix.indices, 2 * matrix.data
        rounding = 2.0**-23 * (np.diff(matrix.indptr) + 4) * (abs(matrix).sum(axis=1) + abs(fields))
        site_terms = np.stack([fields - matrix.sum(axis=1), rounding], axis=1).astype(np.float32)
        self.arrays = levels, matrix.indptr.astype(np.int64), edges, site_terms, matrix.data, fields

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 1.3 * model.network.mean_degree) * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        weighted.sparse_steps(chains.bits[batches], sites, chains.random, self.copies, *self.arrays, *given)


def _each_chain(chains: Chains, batches: slice, sites: Sites) -> Iterator[tuple[int, np.uint64, Sites, Levels]]:
    """Each live chain's batch, lane and sites, and a logistic threshold for each step's log-odds."""
    uniforms, thresholds = np.empty((2, (sites.shape[1] + 7) // 8 * 8))
    for batch, own_sites in zip(range(len(chains.bits))[batches], cycle(sites)):
        for lane in np.arange(chains.live, dtype=np.uint64):
            draw_uniforms(chains.random, uniforms)
            np.divide(uniforms, np.subtract(1, uniforms, out=thresholds), out=thresholds)
            yield batch, lane, own_sites, np.log(thresholds, out=thresholds)


class FewWeighted(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        matrix, (beta,) = model.network.csr, levels
        lowest = 2 * beta * (model.field - matrix.sum(axis=1))
        self.arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), 4 * beta * matrix.data, lowest

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (5 + model.network.mean_degree) * chains

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        for batch, lane, own_sites, thresholds in _each_chain(chains, batches, sites):
            words = chains.bits[batch, :, 0]
            before = (words >> lane).astype(np.uint8) & 1
            spins = before.copy()
            single.weighted_steps(spins, own_sites, thresholds, *self.arrays)
            words ^= (spins ^ before).astype(np.uint64) << lane


class CompleteIsing(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        assert isinstance(model.network, CompleteNetwork)
        self.arguments = 2 if pairing else 1, levels, float(model.network.weight), np.array(model.field)

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 2e-8 * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        weighted.complete_steps(chains.bits[batches], sites, chains.random, *self.arguments, *given)


class DenseIsing(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        couplings, n = np.ascontiguousarray(model.network.dense), model.n
        padded = -(-n // dense.TILE) * dense.TILE + 16  # an odd number of cache lines, so rows do not collide
        self.rounded = aligned_zeros((n, padded), np.float32)
        fields = np.array(model.field)
        self.arrays = levels, *dense.round_to_grid(couplings, fields, self.rounded), couplings, fields
        self.room = tuple(map(aligned, dense.workspace()))

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (1.5 + model.n / 110) * chains

    def local_sums(self, chains: Chains) -> NDArray[np.float32]:
        """Each rounded row's sum over the sites at +1, as (batch, chain, padded site), kept with the chains."""
        cache, bits = chains.cache, chains.bits
        if cache.get("rule") is not self or cache["seen"].shape != bits.shape:
            local = aligned_zeros((len(bits), chains.live, self.rounded.shape[1]), np.float32)
            cache.update(rule=self, seen=np.zeros_like(bits), local=local)
        dense.catch_up(bits, cache["seen"], cache["local"], self.rounded, chains.live, self.room)
        return cache["local"]

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits, local = chains.bits[batches], self.local_sums(chains)[batches]
        fields = local, self.rounded, chains.live, self.room
        dense.dense_steps(bits, sites, chains.random, *fields, *self.arrays, *given)
        chains.cache["seen"][batches] = bits


class FewDense(DenseIsing):
    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        local, ((beta,), *arrays) = self.local_sums(chains), self.arrays
        for batch, lane, own_sites, thresholds in _each_chain(chains, batches, sites):
            own = chains.bits[batch], lane, own_sites, thresholds, local[batch, lane]
            dense.dense_chain_steps(*own, self.rounded, beta, *arrays)
        chains.cache["seen"][batches] = chains.bits[batches]
