"""A model's sites and couplings, arranged for the kernels that give each rung a lane of its own."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits, aligned
from slsweep.chains.rules import site_kinds, sparse_site_terms
from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, REPLICAS, ZERO, digit_words
from slsweep.kernels.ladder.sweeps import SITES_AT_ONCE
from slsweep.kernels.ladder.tempering import colouring, scan_stages
from slsweep.models import Hardcore, Ising, SpinModel

Integers = NDArray[np.int64]

MOST_KINDS = 64
"""The most distinct pairs of a degree and a field for which tables of digits are made."""

_PROPOSED = 15 / 16
"""The chance that Metropolis's rule proposes a flip. With 1, an ordered sweep can cycle through a few states."""


class SiteLayout(ABC):
    """The sites of a model in the order of a sweep, with the tables that update them and find their energy.

    A sweep takes the sites in *stages*. Neighbours never share a stage, so the sites of one may be updated all at once.
    By default the stages are the colours of a greedy colouring, and the rule is whichever relaxes fastest. With
    `as_scan`, a sweep is the very chain that resamples the sites 0, 1, ..., n - 1 by the heat bath: each site then
    comes in the stage after the last of its earlier neighbours.
    """

    def __init__(self, model: SpinModel, as_scan: bool = False) -> None:
        self.model = model
        self.as_scan = as_scan
        matrix = model.network.csr
        stages = (scan_stages if as_scan else colouring)(matrix.indptr, matrix.indices)
        self.kinds, kind = self._find_kinds()
        self.sites = np.lexsort((kind, stages))
        self.kind_of_site = kind[self.sites].astype(np.uint32)
        self.stage_starts = np.cumulative_sum(np.bincount(stages), include_initial=True)

        self.degrees = model.network.degrees[self.sites]
        self.starts = np.cumulative_sum(self.degrees, include_initial=True)
        entries = np.arange(matrix.nnz) + np.repeat(matrix.indptr[self.sites] - self.starts[:-1], self.degrees)
        self.word_of_site = np.empty(model.n, np.uint32)
        self.word_of_site[self.sites] = FIRST_SITE + 2 * np.arange(model.n)
        self.neighbours = self.word_of_site[matrix.indices[entries]]
        self.couplings = matrix.data[entries]

    @abstractmethod
    def _find_kinds(self) -> tuple[Reals, Integers]:
        """A row of numbers for each kind of site, and each site's kind. Sites of one kind share their tables."""

    @abstractmethod
    def rules(self, inverse_temperatures: Reals) -> tuple[Any, Any, Any]:
        """The arguments `counted`, `hardcore` and `weighted` of the kernels for these rungs. All but one are None."""

    @property
    @abstractmethod
    def hamiltonian(self) -> tuple[NDArray[np.uint32], Reals, Reals, float]:
        """The two words of each bond, the cost of breaking it, each site's energy at +1, and a constant."""

    def words_of(self, bits: Bits) -> Bits:
        """Turn packed states (state, site) into the kernels' (state, word)."""
        words = np.zeros((len(bits), FIRST_SITE + 2 * self.model.n), np.uint64)
        words[:, FIRST_SITE::2] = bits[:, self.sites]
        words[:, FIRST_SITE + 1 :: 2] = ~words[:, FIRST_SITE::2]
        return words

    def _runs(self) -> Integers:
        """The start, the stop and the kind of each range of sites of one stage and one kind."""
        starts = np.union1d(self.stage_starts[:-1], np.flatnonzero(np.diff(self.kind_of_site)) + 1)
        return np.stack([starts, np.append(starts[1:], self.model.n), self.kind_of_site[starts]], axis=1)


class HardcoreLayout(SiteLayout):
    """A rung is the logarithm of the largest fugacity. A kind of site has its own logarithm less that."""

    model: Hardcore

    def _find_kinds(self) -> tuple[Reals, Integers]:
        log_odds = self.model.site_log_odds
        kinds, kind = np.unique(log_odds - log_odds.max(), return_inverse=True)
        return kinds[:, None], kind

    def rules(self, inverse_temperatures: Reals) -> tuple[Any, Any, Any]:
        digits = digit_words(self.kinds[:, :, None] + inverse_temperatures)
        return None, ((self.starts, self.neighbours, self._runs()), digits), None

    @cached_property
    def hamiltonian(self) -> tuple[NDArray[np.uint32], Reals, Reals, float]:
        n = self.model.n
        return np.zeros((0, 2), np.uint32), np.zeros(1), np.full(n, -0.5), -n / 2


class IsingLayout(SiteLayout):
    model: Ising

    @cached_property
    def hamiltonian(self) -> tuple[NDArray[np.uint32], Reals, Reals, float]:
        own = np.repeat(self.word_of_site[self.sites], self.degrees)
        once = own < self.neighbours
        others, costs, constant = self._bonds(self.neighbours[once], self.couplings[once])
        field = self.model.field[self.sites]
        return np.stack([own[once], others], axis=1), costs, -field if field.any() else np.zeros(0), constant

    @abstractmethod
    def _bonds(self, others: NDArray[np.uint32], couplings: Reals) -> tuple[NDArray[np.uint32], Reals, float]:
        """The second word of each bond, what it costs if that differs from the first, and the energy if none does."""


class CountedLayout(IsingLayout):
    """For couplings of one size, where a site's chance depends only on how many neighbours favour +1."""

    def _find_kinds(self) -> tuple[Reals, Integers]:
        degrees, fields, kind = site_kinds(self.model.network, self.model.field)
        return np.column_stack([degrees, fields]), kind

    def _bonds(self, others: NDArray[np.uint32], couplings: Reals) -> tuple[NDArray[np.uint32], Reals, float]:
        return others + (couplings < 0), np.array([2 * self._unit]), -self._unit * couplings.size

    @property
    def _unit(self) -> float:
        return float(self.model.network.unit or 1)

    @property
    def _metropolis(self) -> bool:
        """Without a field, and where the chain is free to be any, Metropolis's rule relaxes about twice as fast."""
        return not self.as_scan and not self.kinds[:, 1].any()

    @cached_property
    def _rule(self) -> tuple[NDArray[np.uint32], tuple[int, ...], bool, NDArray[np.uint32], Integers]:
        width = max(self.model.network.max_degree, 1)
        own_words = np.append(self.word_of_site[self.sites], np.full(SITES_AT_ONCE, ZERO, np.uint32))
        padded = np.empty((own_words.size, width), np.uint32)
        padded[:] = own_words[:, None] if self._metropolis else ZERO  # these add nothing to a count
        padded[: self.model.n][np.arange(width) < self.degrees[:, None]] = self.neighbours + (self.couplings < 0)
        runs = self._runs()
        degrees = self.kinds[runs[:, 2], 0].astype(np.int64)
        drawn = (degrees + 1) // 2 + 1 if self._metropolis else degrees + 1
        return padded.ravel(), (0,) * width, self._metropolis, own_words, np.column_stack([runs, degrees, drawn])

    def rules(self, inverse_temperatures: Reals) -> tuple[Any, Any, Any]:
        degrees, fields = self.kinds.T[:, :, None]
        local_fields = self._unit * (2 * np.arange(len(self._rule[1]) + 1) - degrees) + fields
        log_odds = 2 * local_fields[:, :, None] * inverse_temperatures
        if self._metropolis:
            log_chances = np.minimum(log_odds, 0) + np.log(_PROPOSED)
            log_odds = log_chances - np.log1p(-np.exp(log_chances))
        return (self._rule, digit_words(log_odds)), None, None


class WeightedLayout(IsingLayout):
    """For any couplings and fields."""

    def _find_kinds(self) -> tuple[Reals, Integers]:
        return np.zeros((1, 1)), np.zeros(self.model.n, np.int64)

    def _bonds(self, others: NDArray[np.uint32], couplings: Reals) -> tuple[NDArray[np.uint32], Reals, float]:
        return others, 2 * couplings, -float(couplings.sum())

    @cached_property
    def _rule(self) -> tuple[NDArray[Any], ...]:
        fields = self.model.field[self.sites]
        site_terms = sparse_site_terms(self.starts, self.couplings, fields)
        twice = (2 * self.couplings).astype(np.float32)
        return self.starts, self.neighbours, twice, site_terms, self.couplings, fields

    def rules(self, inverse_temperatures: Reals) -> tuple[Any, Any, Any]:
        betas = np.repeat(inverse_temperatures, REPLICAS).reshape(-1, 64)
        return None, None, (self._rule, betas, aligned(betas.astype(np.float32)))


def layout_for(model: SpinModel) -> type[SiteLayout]:
    """The fastest layout that serves a model."""
    if isinstance(model, Hardcore):
        return HardcoreLayout
    assert isinstance(model, Ising)
    network = model.network
    counted = network.max_degree <= LARGEST_DEGREE and network.unit is not None
    return CountedLayout if counted and len(site_kinds(network, model.field)[0]) <= MOST_KINDS else WeightedLayout
