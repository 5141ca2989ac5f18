"""Each chain's statistics, computed on packed states. Spins count as s = ±1, and results are (batch, lane)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slsweep.aliases import Reals
from slsweep.chains.packed import ALL, Bits, aligned, unpack, width
from slsweep.kernels.simd.lanes import count_changes
from slsweep.kernels.statistics.sums import BYTE_SIGNS, count_terms, dense_bonds, weigh_segments, weigh_terms
from slsweep.models import CompleteNetwork, Ising, SpinModel

_CONDITIONED_SITES = 1 << 22  # the most conditional probabilities that are held at once
_ALL_PLUS = np.full((1, 1, 8), ALL)
_BYTE_SIGNS = aligned(BYTE_SIGNS)


class SignedSum:
    """Σ_k signs_k · s_left[k] · s'_right[k], by bit-sliced counting."""

    def __init__(self, left: NDArray, right: NDArray | int, signs: NDArray | int = 1) -> None:
        self.size = left.size
        self.terms = np.zeros((-(-left.size // 4) * 4, 4), np.int64)
        used = self.terms[: left.size]
        used[:, 0] = left
        used[:, 1] = right
        used[:, 2] = -1  # all bits set: the row counts, unlike the rows of zeros that pad the table
        used[:, 3] = np.where(np.asarray(signs) > 0, -1, 0)

    def __call__(self, bits: Bits, others: Bits = _ALL_PLUS, shift: int = 0) -> Reals:
        """s' is the chain `shift` lanes further on in `others`; by default it is +1 at site 0."""
        sums = np.empty((len(bits), 64 * bits.shape[2]))
        states = np.ascontiguousarray(bits), np.ascontiguousarray(others)
        count_terms(*states, shift, width(bits), self.terms, self.size, sums)
        return sums


class _SegmentedSums:
    """Σ_i weights[row, i] · s_i for each row, where the sites with the same `key` have the same weights."""

    def __init__(self, weights: Reals, key: NDArray[np.intp]) -> None:
        _, firsts, segment, self.sizes = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
        self.weights = np.ascontiguousarray(weights[:, firsts].T)
        self.bounds = np.cumulative_sum(-(-self.sizes // 4) * 4, include_initial=True)
        sites = np.argsort(segment, kind="stable")
        padding = self.bounds[:-1] - (np.cumsum(self.sizes) - self.sizes)
        self.terms = np.zeros((self.bounds[-1], 4), np.int64)
        self.terms[np.arange(key.size) + padding[segment[sites]]] = SignedSum(sites, 0).terms[: key.size]

    def __call__(self, bits: Bits) -> Reals:
        """Return the sums (row, batch, lane)."""
        lanes = 64 * bits.shape[2]
        sums = np.zeros((self.weights.shape[1], len(bits), lanes))
        segments = self.terms, self.bounds, self.sizes, self.weights
        weigh_segments(np.ascontiguousarray(bits), _ALL_PLUS, width(bits), *segments, np.empty((1, lanes)), sums)
        return sums


def replica_products(bits: Bits) -> Bits:
    """Return states whose even lanes hold the product of each spin with that of the next lane."""
    products = bits >> np.uint64(1)
    products ^= bits
    return np.invert(products, out=products)


def _weigh(
    bits: Bits,
    left: NDArray[np.uint32] | None,
    right: NDArray[np.uint32] | None,
    weights: Reals,
    dtype: DTypeLike = np.float64,
) -> Reals:
    sums = np.empty((len(bits), 64 * bits.shape[2]), dtype)
    weigh_terms(np.ascontiguousarray(bits), left, right, np.require(weights, dtype, ["C", "W"]), sums)
    return sums


def project(bits: Bits, vector: Reals, dtype: DTypeLike = np.float64) -> Reals:
    """Σ_i vector_i s_i. It is summed in the precision of `dtype`, and single precision takes half the time."""
    return _weigh(bits, None, None, vector, dtype)


def local_variances(model: SpinModel, bits: Bits) -> Iterator[Reals]:
    """Var(s_i | the other sites) in the first 64 chains of one batch (site, limb), a few chains at a time."""
    states = unpack(bits[:, :1], model.values)
    for part in np.array_split(states, min(64, 1 + states.size // _CONDITIONED_SITES)):
        chance = model.conditional(part)
        yield 4 * chance * (1 - chance)


def site_counts(bits: Bits) -> NDArray[np.int64]:
    """Count the chains in which each site has its upper value, over all batches and lanes."""
    batches, n, limbs = bits.shape
    counts = np.zeros(n, np.int64)
    all_lower = np.zeros((max(batches, n), limbs), np.uint64)
    count_changes(np.ascontiguousarray(bits), width(bits), all_lower, all_lower, counts)
    return counts


def order_threshold(n: int) -> float:
    """Return a size of Σ s_i or Σ s_i s'_i that disordered states seldom reach: four standard deviations at β = 0."""
    return min(4 * n**0.5, n / 2)


class Statistics:
    """Sums over the sites and edges of one model. Each takes packed states (batch, site, limb)."""

    def __init__(self, model: SpinModel) -> None:
        self.model = model

    @cached_property
    def total(self) -> SignedSum:
        """Σ s_i."""
        return SignedSum(np.arange(self.model.n), 0)

    @cached_property
    def _site_by_site(self) -> SignedSum:
        return SignedSum(np.arange(self.model.n), np.arange(self.model.n))

    def overlap(self, first: Bits, second: Bits) -> Reals:
        """Σ s_i s'_i. `second` may be one state (site, limb) for all batches, and one limb for all."""
        if second.shape[-1] != first.shape[-1]:
            second = second.repeat(first.shape[-1], axis=-1)
        others = second.reshape(-1, *first.shape[1:])
        assert len(others) in (1, len(first))
        return self._site_by_site(first, others)

    def overlap_along(self, bits: Bits, lanes: int) -> Reals:
        """Each chain's overlap with the one so many `lanes` further on. The last of each limb have none."""
        return self._site_by_site(bits, bits, lanes)

    @cached_property
    def _classes(self) -> list[SignedSum]:
        order = self.model.order
        if order.n_classes == 1:
            return [self.total]
        return [SignedSum(np.flatnonzero(order.classes == k), 0) for k in range(order.n_classes)]

    def class_sums(self, bits: Bits) -> Reals:
        """Σ s_i over each class of the order parameter, as (batch, lane, class)."""
        return np.array([count(bits) for count in self._classes]).transpose(1, 2, 0)

    @cached_property
    def _waves(self) -> list[_SegmentedSums]:
        lattice, order = self.model.network.geometry, self.model.order
        assert lattice is not None
        planes = np.rint(lattice.wave_phases() * (max(lattice.shape) / (2 * np.pi))).astype(np.intp)
        keys = planes * order.n_classes + order.classes
        return [_SegmentedSums(rows, key) for rows, key in zip(order.wave_patterns(lattice), keys, strict=True)]

    def wave_square(self, bits: Bits) -> Reals:
        """The squared size of the order parameter's sum at the smallest wave vector. It needs a lattice."""
        return np.sum([np.square(wave(bits)).sum(axis=0) for wave in self._waves], axis=0)

    @cached_property
    def _unsigned_bonds(self) -> SignedSum:
        return SignedSum(*self._edges[:2])

    def mean_link(self, bits: Bits) -> Reals:
        """The mean of s_i s_j over the edges, whatever their couplings, and 0 if there are none."""
        n, edges = self.model.n, self.model.network.n_edges
        if edges == n * (n - 1) // 2:
            return (self.total(bits) ** 2 - n) / max(2 * edges, 1)
        return self._unsigned_bonds(bits, bits) / max(edges, 1)

    @cached_property
    def _edges(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Reals]:
        return self.model.network.edge_list()

    @cached_property
    def _signed_bonds(self) -> SignedSum:
        return SignedSum(*self._edges)

    def bonds(self, bits: Bits) -> Reals:
        """Σ_edges J_ij s_i s_j."""
        network = self.model.network
        if isinstance(network, CompleteNetwork):
            return network.weight * (self.total(bits) ** 2 - network.n) / 2
        if network.unit is not None:
            return network.unit * self._signed_bonds(bits, bits)
        if network.is_dense:
            return dense_bonds(np.ascontiguousarray(bits), np.ascontiguousarray(network.dense), _BYTE_SIGNS)
        return _weigh(bits, *self._edges)

    @cached_property
    def _uniform_field(self) -> bool:
        assert isinstance(self.model, Ising)
        return bool((self.model.field == self.model.field[0]).all())

    def field_term(self, bits: Bits) -> Reals:
        """Σ field_i s_i of an Ising model."""
        assert isinstance(self.model, Ising)
        field = self.model.field
        if not self._uniform_field:
            return project(bits, field)
        return field[0] * self.total(bits) if field[0] else np.zeros((len(bits), 64 * bits.shape[2]))

    def energy(self, bits: Bits) -> Reals:
        """The Hamiltonian H without its constant, or minus the number of occupied sites."""
        return _ENERGIES[self.model.level_name](self, bits)


_ENERGIES = {
    "beta": lambda statistics, bits: -statistics.bonds(bits) - statistics.field_term(bits),
    "fugacity": lambda statistics, bits: -(statistics.total(bits) + statistics.model.n) / 2,
}
"""The energy that each kind of level multiplies."""
