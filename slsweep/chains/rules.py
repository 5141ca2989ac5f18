"""Heat-bath rules: each prepares a model for one kernel, and updates the sites that it is given.

`levels` are the model's β or fugacity: one for all batches, or one a batch. A `pairing` makes a rule on 2n sites,
whose halves share their uniforms; in a bounding pair a repelling neighbour is read from the other half.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.chains.dynamics import Chains
from slsweep.chains.packed import Bits, aligned, aligned_zeros, width
from slsweep.kernels import dense, lanes, sliced
from slsweep.kernels.quads import in_fours
from slsweep.kernels.random import digit_masks, draw_uniforms
from slsweep.models import CompleteNetwork, Hardcore, Ising, SpinModel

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


def _mean_degree(model: SpinModel) -> float:
    return model.network.degrees.sum() / model.n


def _paired(matrix: sparse.csr_array, pairing: Pairing) -> sparse.csr_array:
    if pairing is None:
        return matrix
    across = matrix.minimum(0) * (pairing == "bounding")
    within = matrix - across
    paired = sparse.block_array([[within, across], [across, within]], format="csr")
    paired.eliminate_zeros()
    return paired


class _Sliced(Rule):
    widths = (128, 512)

    def __init__(self, matrix: sparse.csr_array, pairing: Pairing) -> None:
        matrix = _paired(matrix, pairing)
        self.copies = (0, 0) if pairing else (0,)
        self.quads, more = in_fours(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
        self.more = more if len(self.quads) > 4 * matrix.shape[0] else None


class SlicedIsing(_Sliced):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        super().__init__(model.network.csr, pairing)
        values, field_kind = np.unique(model.field, return_inverse=True)
        kinds, kind = np.unique(model.network.degrees * values.size + field_kind, return_inverse=True)
        degrees, fields = kinds // values.size, values[kinds % values.size]
        first_rows = np.concatenate([[0], np.cumsum(degrees // 4 + 1)])
        rows = np.stack([first_rows[:-1], degrees], axis=1).astype(np.int32)
        tables = sliced.ising_table(levels, model.network.unit, degrees, fields, first_rows)
        self.arrays = self.quads, self.more, not (self.quads & 3).any(), rows[kind] if kinds.size > 1 else rows, tables
        self.symmetric = not fields.any()

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 2 * _mean_degree(model)) * (1 if chains > 128 else 0.7)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        arguments = bits, sites, chains.random, width(bits), *self.arrays, given.held
        if len(self.copies) == 2:
            sliced.ising_pair_steps(*arguments)
        else:
            sliced.ising_steps(*arguments, self.symmetric)


class SlicedHardcore(_Sliced):
    def __init__(self, model: Hardcore, levels: Levels, pairing: Pairing) -> None:
        super().__init__(-model.network.csr, pairing)
        with np.errstate(divide="ignore"):
            self.masks = digit_masks(np.log(levels))

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (13 + _mean_degree(model) / 2) * (1 if chains > 128 else 0.6)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        graph = self.copies, self.quads, self.more
        sliced.hardcore_steps(bits, sites, chains.random, width(bits), *graph, self.masks, given.held)


class SparseIsing(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        matrix, self.copies = _paired(model.network.csr, pairing), 2 if pairing else 1
        fields = np.tile(model.field, self.copies)
        edges = np.empty(matrix.nnz, [("neighbour", np.uint32), ("twice", np.float32)])
        edges["neighbour"], edges["twice"] = matrix.indices, 2 * matrix.data
        rounding = 2.0**-23 * (np.diff(matrix.indptr) + 4) * (abs(matrix).sum(axis=1) + abs(fields))
        site_terms = np.stack([fields - matrix.sum(axis=1), rounding], axis=1).astype(np.float32)
        self.arrays = levels, matrix.indptr.astype(np.int64), edges, site_terms, matrix.data, fields

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 1.3 * _mean_degree(model)) * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        lanes.sparse_steps(chains.bits[batches], sites, chains.random, self.copies, *self.arrays, *given)


class FewIsing(Rule):
    """One chain at a time, which beats a mostly empty word."""

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        matrix, (beta,) = model.network.csr, levels
        lowest = 2 * beta * (model.field - matrix.sum(axis=1))
        self.arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), 4 * beta * matrix.data, lowest

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (5 + _mean_degree(model)) * chains

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        uniforms, thresholds = np.empty((2, (sites.shape[1] + 7) // 8 * 8))
        for batch, words in enumerate(chains.bits[batches, :, 0]):
            for lane in np.arange(chains.live, dtype=np.uint64):
                draw_uniforms(chains.random, uniforms)
                np.divide(uniforms, np.subtract(1, uniforms, out=thresholds), out=thresholds)
                before = (words >> lane).astype(np.uint8) & 1
                spins = before.copy()
                lanes.single_steps(spins, sites[batch % len(sites)], np.log(thresholds, out=thresholds), *self.arrays)
                words ^= (spins ^ before).astype(np.uint64) << lane


class CompleteIsing(Rule):
    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        assert isinstance(model.network, CompleteNetwork)
        self.arguments = 2 if pairing else 1, levels, float(model.network.weight), np.array(model.field)

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 2e-8 * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        lanes.complete_steps(chains.bits[batches], sites, chains.random, *self.arguments, *given)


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


def rule_for(model: SpinModel, pairing: Pairing = None, chains: int = 64, given: Kind = None) -> type[Rule]:
    """The fastest rule that serves the model, for batches of so many chains, and for that part of a `Given`."""
    network = model.network
    if isinstance(model, Hardcore):
        return SlicedHardcore
    if isinstance(network, CompleteNetwork) and (pairing != "bounding" or network.weight > 0):
        return CompleteIsing
    real = given == "tilts" or network.unit is None
    if network.is_dense and pairing is None and (real or chains < 64):
        return DenseIsing
    if chains <= 2 and pairing is None and given is None:
        return FewIsing
    return SparseIsing if real else SlicedIsing
