"""The rules that update one site in all the chains of a batch at once. Each prepares a model for one kernel.

`levels` are the model's β or fugacity: one for all batches, or one for each batch. A `pairing` makes a rule on 2n
sites, whose halves share their uniform random numbers. In a bounding pair, a neighbour that repels is read from the
other half. A rule is the heat bath, or with `metropolis` it flips a site with the chance min(1, ratio of weights).
"""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.chains.base import Chains
from slsweep.chains.packed import Bits, aligned, aligned_zeros, width
from slsweep.kernels.glauber import dense, sliced, weighted
from slsweep.kernels.glauber.neighbours import in_fours
from slsweep.models import CompleteNetwork, Hardcore, Ising, Network, SpinModel

Pairing = Literal["coupled", "bounding"] | None
Kind = Literal["tilts", "held"] | None
"""A part of a `Given`."""
Levels = NDArray[np.float64]
Sites = NDArray[np.uint32]


class Given(NamedTuple):
    """What makes each chain run on a posterior of its own: a weight exp(tilt·x), and sites held at their upper value.

    `tilts` is (batch, limb, site, lane), and `held` is packed like the states.
    """

    tilts: NDArray[np.float32] | None = None
    held: Bits | None = None

    def of(self, batches: slice) -> "Given":
        """Return the part that belongs to some batches."""
        tilts, held = self
        return Given(None if tilts is None else tilts[batches], None if held is None else held[batches])


NOTHING = Given()


class Rule(ABC):
    """A model, prepared for the kernel that updates a site in all the chains of a batch."""

    widths: tuple[int, ...] = (64,)

    @abstractmethod
    def __init__(self, model: Any, levels: Levels, pairing: Pairing, metropolis: bool) -> None: ...

    @staticmethod
    @abstractmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        """Forecast roughly how long one step of a batch takes."""

    @abstractmethod
    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        """Update `sites` in order. They are one row for all these batches, or a row for each.

        If the levels differ, `batches` must be all of them. `given` covers just these batches.
        """


def paired_couplings(matrix: sparse.csr_array, pairing: Pairing) -> sparse.csr_array:
    """Return the couplings of a pair of chains, as one matrix on 2n sites."""
    if pairing is None:
        return matrix
    across = matrix.minimum(0) * (pairing == "bounding")
    within = matrix - across
    both = sparse.block_array([[within, across], [across, within]], format="csr")
    both.eliminate_zeros()
    return both


def neighbour_lists(model: SpinModel, pairing: Pairing = None) -> tuple[Sites, Sites | None]:
    """Return the arrays `quads` and `more` that `kernels.glauber.neighbours` describes."""
    signs: sparse.csr_array = -model.network.csr if model.pair_log_odds < 0 else model.network.csr
    matrix = paired_couplings(signs, pairing)
    quads, more = in_fours(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    return quads, more if len(quads) > 4 * matrix.shape[0] else None


def site_kinds(network: Network, values: NDArray[np.float64]) -> tuple[Any, Any, NDArray[np.intp]]:
    """Group the sites that have the same degree and the same value, so that they can share a table of chances.

    Return the degree and the value of each kind, and the kind of each site.
    """
    degrees = network.degrees
    if (values == values[0]).all():
        present = np.bincount(degrees) > 0
        return np.flatnonzero(present), np.full(present.sum(), values[0]), (present.cumsum() - 1)[degrees]
    distinct, value_kind = np.unique(values, return_inverse=True)
    kinds, kind = np.unique(degrees * distinct.size + value_kind, return_inverse=True)
    return kinds // distinct.size, distinct[kinds % distinct.size], kind


def sparse_site_terms(
    starts: NDArray[np.int64], couplings: NDArray[np.float64], fields: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return each site's local field when all its neighbours are -1, and a bound on that field's rounding error.

    `starts` marks each site's range of `couplings`. The kernels add twice the coupling of each neighbour at +1, in
    single precision. No partial sum exceeds Σ|J| + |field|, and each addition errs by at most 2⁻²⁴ of that. The bound
    allows twice as much, and four more operations, for the rounding of the terms themselves and of the product with β.
    """
    degrees = np.diff(starts)
    owners = np.repeat(np.arange(fields.size), degrees)
    totals = np.bincount(owners, couplings, fields.size)
    sizes = np.bincount(owners, np.abs(couplings), fields.size)
    rounding = 2.0**-23 * (degrees + 4) * (sizes + np.abs(fields))
    return np.stack([fields - totals, rounding], axis=1).astype(np.float32)


class SlicedIsing(Rule):
    """Multispin coding, for Ising couplings that all have the same size."""

    widths = (128, 512)

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing, metropolis: bool) -> None:
        quads, more = neighbour_lists(model, pairing)
        degrees, fields, kind = site_kinds(model.network, model.field)
        symmetric = not fields.any()
        groups = np.where(symmetric & (degrees <= sliced.MIRRORED_DEGREE), 1, degrees // 4 + 1)
        first_rows = np.concatenate([[0], np.cumsum(groups)])
        rows = np.stack([first_rows[:-1], degrees], axis=1).astype(np.int32)
        tables = sliced.ising_table(levels, model.network.unit, degrees, fields, first_rows, metropolis)
        used = sliced.used_subsets(tables) if symmetric else 0xFF
        graph = quads, not (quads & 3).any(), rows[kind] if len(rows) > 1 else rows, symmetric, used
        self._kernel = sliced.ising_pair_steps if pairing else sliced.ising_steps
        self._arguments = graph, more, tables, metropolis or None

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 2 * model.network.mean_degree) * (1 if chains > 128 else 0.7)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        self._kernel(bits, sites, chains.random, width(bits), *self._arguments, given.held)


class SlicedHardcore(Rule):
    """Multispin coding for the hardcore model."""

    widths = SlicedIsing.widths

    def __init__(self, model: Hardcore, levels: Levels, pairing: Pairing, metropolis: bool) -> None:
        copies = (0, 0) if pairing else (0,)  # a tuple's length is known when the kernel is compiled
        if model.has_one_fugacity:
            kinds = None
            masks = sliced.hardcore_table(model.inverse_temperature(levels), metropolis)[:, None]
        else:
            ratios, kinds = np.unique(model.site_fields, return_inverse=True)
            # A byte holds a mask, and is widened when it is read. There may be a row for every site.
            logs = model.inverse_temperature(np.outer(levels, ratios)).ravel()
            parts = np.array_split(logs, 1 + logs.size // 4096)
            masks = np.concatenate([sliced.hardcore_table(part, metropolis).astype(np.int8) for part in parts])
            masks = masks.reshape(levels.size, ratios.size, -1)
        self._arguments = copies, *neighbour_lists(model, pairing), masks, kinds, metropolis or None

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (13 + model.network.mean_degree / 2) * (1 if chains > 128 else 0.6)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        sliced.hardcore_steps(bits, sites, chains.random, width(bits), *self._arguments, given.held)


class SparseIsing(Rule):
    """Real couplings on a sparse graph. Each update sums the site's local field afresh."""

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing, metropolis: bool) -> None:
        matrix = paired_couplings(model.network.csr, pairing)
        copies = 2 if pairing else 1
        fields = np.tile(model.field, copies)
        edges = np.empty(matrix.nnz, [("neighbour", np.uint32), ("twice", np.float32)])
        edges["neighbour"] = matrix.indices
        edges["twice"] = 2 * matrix.data
        starts = matrix.indptr.astype(np.int64)
        site_terms = sparse_site_terms(starts, matrix.data, fields)
        self._arguments = copies, levels, starts, edges, site_terms, matrix.data, fields, metropolis or None

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 1.3 * model.network.mean_degree) * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        weighted.sparse_steps(chains.bits[batches], sites, chains.random, *self._arguments, *given)


class CompleteIsing(Rule):
    """One coupling between all pairs of sites, for which each chain's magnetisation gives every local field."""

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing, metropolis: bool) -> None:
        assert isinstance(model.network, CompleteNetwork)
        copies = 2 if pairing else 1
        self._arguments = copies, levels, float(model.network.weight), np.array(model.field), metropolis or None

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 2e-8 * chains / 64

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        weighted.complete_steps(chains.bits[batches], sites, chains.random, *self._arguments, *given)


def rounded_couplings(model: Ising) -> tuple[NDArray[np.float32], tuple[Any, ...]]:
    """Return the dense kernels' `rounded`, and their `twice_unit`, `site_terms`, `couplings` and `fields`."""
    couplings, fields = np.ascontiguousarray(model.network.dense), np.array(model.field)
    padded = -(-model.n // dense.TILE) * dense.TILE + 16  # an odd number of cache lines, so that rows do not collide
    rounded = aligned_zeros((model.n, padded), np.float32)
    return rounded, (*dense.round_to_grid(couplings, fields, rounded), couplings, fields)


class DenseIsing(Rule):
    """Dense real couplings. Each chain keeps its local fields, and changes them when a site flips."""

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing, metropolis: bool) -> None:
        self.rounded, arrays = rounded_couplings(model)
        self._arguments = levels, *arrays, metropolis or None
        self._workspace = tuple(map(aligned, dense.workspace()))

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (1.5 + model.n / 110) * chains

    def local_sums(self, chains: Chains) -> NDArray[np.float32]:
        """Return each rounded row's sum over the sites at +1, as (batch, chain, padded site).

        The sums are kept in the chains' cache, and are brought up to date if the states were changed from outside.
        """
        cache, bits = chains.cache, chains.bits
        if cache.get("rule") is not self or cache["seen"].shape != bits.shape:
            local = aligned_zeros((len(bits), chains.live, self.rounded.shape[1]), np.float32)
            cache.update(rule=self, seen=np.zeros_like(bits), local=local)
        dense.catch_up(bits, cache["seen"], cache["local"], self.rounded, chains.live, self._workspace)
        return cache["local"]

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        fields = self.local_sums(chains)[batches], self.rounded, chains.live, self._workspace
        dense.dense_steps(bits, sites, chains.random, *fields, *self._arguments, *given)
        chains.cache["seen"][batches] = bits


def _ising_rule(network: Network, pairing: Pairing, given: Kind) -> type[Rule]:
    if isinstance(network, CompleteNetwork) and (pairing != "bounding" or network.weight > 0):
        return CompleteIsing
    if given != "tilts" and network.unit is not None:
        return SlicedIsing
    return DenseIsing if network.is_dense and pairing is None else SparseIsing


_CHOICES = {"ising": _ising_rule, "sk": _ising_rule, "hardcore": lambda *_: SlicedHardcore}


def rule_for(model: SpinModel, pairing: Pairing = None, given: Kind = None) -> type[Rule]:
    """Return the fastest rule that serves the model, with this pairing and this part of a `Given`."""
    choose: Any = _CHOICES[model.family]
    return choose(model.network, pairing, given)
