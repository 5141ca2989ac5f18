"""A model's sites and couplings, arranged for the kernels that give each rung a lane of its own.

A *rung* is one value of β, or of the logarithm of the fugacity. A state is an array of *words*, as
`kernels.ladder.rules` describes, and a *term* is a weighted product of one or two spins, as in `kernels.ladder.sums`.
`layout_for` chooses among the layouts.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits, aligned
from slsweep.chains.rules import site_kinds, sparse_site_terms
from slsweep.kernels.graphs import colouring, scan_stages
from slsweep.kernels.ladder.quartets import rounding_errors, tabulate
from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, PROPOSED, REPLICAS, ZERO, digit_words
from slsweep.kernels.ladder.sums import ENERGY_DIGITS, Hamiltonian, terms_of
from slsweep.kernels.ladder.sweeps import SITES_AT_ONCE, CountedRule, HardcoreRule
from slsweep.kernels.ladder.weighted import CompleteRule, DenseRule, SparseRule, Temperatures
from slsweep.models import CompleteNetwork, Hardcore, Ising, SpinModel

Integers = NDArray[np.int64]
Pairs = NDArray[np.uint32]
"""Pairs of words, as (pair, 2)."""

MOST_KINDS = 64
"""The most distinct pairs of a degree and a field for which tables of digits are made."""

_DENSE_SHARE = 1 / 3
"""Where more than this share of all pairs are coupled, whole rows are quicker than lists of neighbours."""

_SINGLE_PRECISION_BETAS = 1e-25, 1e25
"""Outside this range of β, a field that matters could overflow or underflow in single precision."""

_NO_PAIRS = np.zeros((0, 2), np.uint32)


class SiteLayout(ABC):
    """The `sites` of a model in the order of a sweep, with the tables that update them and find their energy."""

    def __init__(self, model: SpinModel) -> None:
        self.model = model
        self.sites: Integers = np.arange(model.n)

    @abstractmethod
    def rule(self, rungs: Reals) -> Any:
        """Return the tables that sweep a ladder of these rungs. Their type chooses the kernel."""

    @staticmethod
    @abstractmethod
    def sweep_seconds(model: SpinModel) -> float:
        """Forecast roughly how long one sweep of 16 rungs takes, with its share of the swaps."""

    @staticmethod
    def memory(model: SpinModel) -> float:
        """Forecast roughly the bytes of the tables, and of making them."""
        return model.n * (256 + 48 * model.network.mean_degree)

    @property
    @abstractmethod
    def hamiltonian(self) -> Hamiltonian: ...

    @property
    @abstractmethod
    def links(self) -> tuple[Pairs, bool]:
        """The edges, for the link overlap. If the flag is set, these are the pairs of sites that are *not* edges."""

    @cached_property
    def spins(self) -> Pairs:
        """Each site's word paired with the word ZERO, which makes a term of that spin alone."""
        own_words = FIRST_SITE + 2 * np.arange(self.model.n, dtype=np.uint32)
        return np.stack([own_words, np.full_like(own_words, ZERO)], axis=1)

    @cached_property
    def site_energies(self) -> tuple[Reals, float]:
        """The energy that is linear in the spins: a weight for each site, or none at all, and a constant.

        The energy of a hardcore model is minus its number of occupied sites, which is -Σ (s + 1)/2.
        """
        if isinstance(self.model, Ising):
            return -self.model.field[self.sites] if self.model.field.any() else np.zeros(0), 0.0
        return np.full(self.model.n, -0.5), -self.model.n / 2

    def _site_terms(self) -> tuple[Pairs, Reals]:
        weights, _ = self.site_energies
        return self.spins[: weights.size], weights

    def words_of(self, bits: Bits) -> Bits:
        """Turn packed states (state, site) into the kernels' (state, word)."""
        words = np.zeros((len(bits), FIRST_SITE + 2 * self.model.n), np.uint64)
        words[:, FIRST_SITE::2] = bits[:, self.sites]
        words[:, FIRST_SITE + 1 :: 2] = ~words[:, FIRST_SITE::2]
        return words


class GraphLayout(SiteLayout):
    """A layout with a list of neighbours for each site. `starts` marks its range of `neighbours` and `couplings`.

    A sweep takes the sites in *stages*. Neighbours never share a stage, so the sites of one may be updated all at once.
    By default the stages are the colours of a greedy colouring, and the rule is whichever relaxes fastest. With
    `as_scan`, a sweep is the very chain that resamples the sites 0, 1, ..., n - 1 by the heat bath: each site then
    comes in the stage after the last of its earlier neighbours. Within a stage the sites are sorted by their *kind*.
    """

    def __init__(self, model: SpinModel, as_scan: bool = False) -> None:
        super().__init__(model)
        self.as_scan = as_scan
        matrix = model.network.csr
        stages = (scan_stages if as_scan else colouring)(matrix.indptr, matrix.indices)
        self.kinds, kind = self._find_kinds()
        self.sites = np.lexsort((model.network.degrees, kind, stages))
        self.kind_of_site = kind[self.sites].astype(np.uint32)
        self.stage_starts = np.cumulative_sum(np.bincount(stages), include_initial=True)

        self.degrees = model.network.degrees[self.sites]
        self.starts = np.cumulative_sum(self.degrees, include_initial=True)
        entries = np.arange(matrix.nnz) + np.repeat(matrix.indptr[self.sites] - self.starts[:-1], self.degrees)
        word_of_site = np.empty(model.n, np.uint32)
        word_of_site[self.sites] = self.spins[:, 0]
        self.neighbours = word_of_site[matrix.indices[entries]]
        self.couplings = matrix.data[entries]

    def _find_kinds(self) -> tuple[Reals, Integers]:
        """Return a row of numbers for each kind of site, and each site's kind. Sites of one kind share their tables."""
        return np.zeros((1, 1)), np.zeros(self.model.n, np.int64)

    @cached_property
    def bonds(self) -> tuple[Pairs, Reals]:
        """The two words of each bond that has an energy, and its coupling. A hardcore model has none."""
        if not isinstance(self.model, Ising):
            return _NO_PAIRS, np.zeros(0)
        own = np.repeat(self.spins[:, 0], self.degrees)
        once = own < self.neighbours
        return np.stack([own[once], self.neighbours[once]], axis=1), self.couplings[once]

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        bond_pairs, couplings = self.bonds
        site_pairs, weights = self._site_terms()
        energy = np.concatenate([bond_pairs, site_pairs]), np.concatenate([couplings, weights])
        return Hamiltonian(terms_of([energy], constant=self.site_energies[1]), uniform=0.0, dense=None)

    @property
    def links(self) -> tuple[Pairs, bool]:
        return self.bonds[0], False

    @cached_property
    def _runs(self) -> Integers:
        """The start, the stop, the kind and the degree of each range of sites of one stage, kind and degree."""
        changes = np.flatnonzero(np.diff(self.kind_of_site) | np.diff(self.degrees)) + 1
        starts = np.union1d(self.stage_starts[:-1], changes)
        stops = np.append(starts[1:], self.model.n)
        return np.stack([starts, stops, self.kind_of_site[starts], self.degrees[starts]], axis=1)


class HardcoreLayout(GraphLayout):
    """A rung is the logarithm of the largest fugacity. A kind of site has its own logarithm less that."""

    model: Hardcore

    def _find_kinds(self) -> tuple[Reals, Integers]:
        log_odds = self.model.site_log_odds
        kinds, kind = np.unique(log_odds - log_odds.max(), return_inverse=True)
        return kinds[:, None], kind

    def rule(self, rungs: Reals) -> HardcoreRule:
        padding = np.full(SITES_AT_ONCE * self.model.network.max_degree, ZERO, np.uint32)
        digits = digit_words(self.kinds[:, :, None] + rungs)
        return HardcoreRule(self.starts, np.append(self.neighbours, padding), self._runs, digits)

    @staticmethod
    def sweep_seconds(model: SpinModel) -> float:
        return 1e-9 * model.n * (1.5 + 0.3 * model.network.mean_degree)


class CountedLayout(GraphLayout):
    """For couplings of one size, where a site's chance depends only on how many neighbours favour +1.

    A kind of site is a pair of a degree and a field.
    """

    model: Ising

    def _find_kinds(self) -> tuple[Reals, Integers]:
        degrees, fields, kind = site_kinds(self.model.network, self.model.field)
        return np.column_stack([degrees, fields]), kind

    @cached_property
    def _without_chances(self) -> CountedRule:
        """The part of the rule that is the same for all rungs.

        Without a field, and where the chain is free to be any, the rule is Metropolis's, which relaxes about twice as
        fast. It counts the neighbours that oppose a spin, and all counts from half the degree on have one chance.
        """
        metropolis = not self.as_scan and not self.kinds[:, 1].any()
        width = max(self.model.network.max_degree, 1)
        own_words = np.append(self.spins[:, 0], np.full(SITES_AT_ONCE, ZERO, np.uint32))
        padded = np.empty((own_words.size, width), np.uint32)
        padded[:] = own_words[:, None] if metropolis else ZERO  # these add nothing to a count
        padded[: self.model.n][np.arange(width) < self.degrees[:, None]] = self.neighbours + (self.couplings < 0)
        degrees = self._runs[:, 3]
        runs = np.column_stack([self._runs, (degrees + 1) // 2 + 1 if metropolis else degrees + 1])
        return CountedRule(padded.ravel(), (0,) * width, metropolis, own_words, runs, digits=None)

    def rule(self, rungs: Reals) -> CountedRule:
        rule = self._without_chances
        degrees, fields = self.kinds.T[:, :, None]
        counts = np.arange(len(rule.width) + 1)
        local_fields = float(self.model.network.unit or 1) * (2 * counts - degrees) + fields
        log_odds = 2 * local_fields[:, :, None] * rungs
        if rule.metropolis:
            log_chances = np.minimum(log_odds, 0) + np.log(PROPOSED)
            log_odds = log_chances - np.log1p(-np.exp(log_chances))
        return rule._replace(digits=digit_words(log_odds))

    @staticmethod
    def sweep_seconds(model: SpinModel) -> float:
        return 1e-9 * model.n * (2.0 + 0.4 * model.network.mean_degree)


class WeightedLayout(GraphLayout):
    """For any couplings and fields on a sparse graph."""

    model: Ising

    @cached_property
    def _tables(self) -> tuple[NDArray[Any], ...]:
        fields = self.model.field[self.sites]
        twice_rounded = (2 * self.couplings).astype(np.float32)
        site_terms = sparse_site_terms(self.starts, self.couplings, fields)
        return self.starts, self.neighbours, self.couplings, twice_rounded, fields, site_terms

    def rule(self, rungs: Reals) -> SparseRule:
        return SparseRule._make([*self._tables, _temperatures(rungs)])

    @staticmethod
    def sweep_seconds(model: SpinModel) -> float:
        return 1e-9 * model.n * (10 + 1.1 * model.network.mean_degree)


class DenseLayout(SiteLayout):
    """For any couplings and fields where a large share of all pairs are coupled, as in the SK model."""

    model: Ising

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        couplings = np.ascontiguousarray(self.model.network.dense)
        fields = np.array(self.model.field)
        tables = tabulate(couplings, digits=1)
        return tables, rounding_errors(tables.steps, fields), couplings, fields

    def rule(self, rungs: Reals) -> DenseRule:
        return DenseRule._make([*self._tables, _temperatures(rungs)])

    @staticmethod
    def sweep_seconds(model: SpinModel) -> float:
        return 1e-9 * model.n * (95 + model.n)

    @staticmethod
    def memory(model: SpinModel) -> float:
        return 20 * model.n**2

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        tables = tabulate(np.ascontiguousarray(self.model.network.dense), ENERGY_DIGITS, below_diagonal=True)
        return Hamiltonian(terms_of([self._site_terms()]), uniform=0.0, dense=tables)

    @property
    def links(self) -> tuple[Pairs, bool]:
        network = self.model.network
        if network.n_edges == network.n * (network.n - 1) // 2:
            return _NO_PAIRS, True
        return self.spins[np.argwhere(np.triu(network.dense == 0, 1)), 0], True


class CompleteLayout(SiteLayout):
    """For one coupling between all pairs, in any fields. Its time and memory grow only as the number of sites."""

    model: Ising

    @property
    def _coupling(self) -> float:
        assert isinstance(self.model.network, CompleteNetwork)
        return float(self.model.network.weight)

    def rule(self, rungs: Reals) -> CompleteRule:
        return CompleteRule(self._coupling, np.array(self.model.field), _temperatures(rungs))

    @staticmethod
    def sweep_seconds(model: SpinModel) -> float:
        return 2e-8 * model.n

    @staticmethod
    def memory(model: SpinModel) -> float:
        return 256 * model.n

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        terms = terms_of([self._site_terms(), (self.spins, np.ones(self.model.n))])
        return Hamiltonian(terms, uniform=self._coupling, dense=None)

    @property
    def links(self) -> tuple[Pairs, bool]:
        return _NO_PAIRS, True


def _temperatures(rungs: Reals) -> Temperatures:
    """Spread the rungs over their lanes, for the kernels of real couplings.

    An error δ in a field makes an error of 2βδ in the logarithm of a ratio of weights. Where single precision cannot be
    trusted, the factor 2β is raised, so that the lanes are decided in double precision.
    """
    least, most = _SINGLE_PRECISION_BETAS
    betas = np.repeat(rungs, REPLICAS).reshape(-1, 64)
    largest = betas.max(axis=1)
    log2_factors = aligned((-2 / np.log(2) * np.minimum(betas, most)).astype(np.float32))
    return Temperatures(
        betas, log2_factors, error_factors=np.where(largest > most, np.inf, 2 * largest.clip(least, most))
    )


def layout_for(model: SpinModel) -> type[SiteLayout]:
    """Return the fastest layout that serves a model."""
    if isinstance(model, Hardcore):
        return HardcoreLayout
    assert isinstance(model, Ising)
    network = model.network
    counted = network.max_degree <= LARGEST_DEGREE and network.unit is not None
    if counted and len(site_kinds(network, model.field)[0]) <= MOST_KINDS:
        return CountedLayout
    if isinstance(network, CompleteNetwork):
        return CompleteLayout
    return DenseLayout if network.mean_degree > _DENSE_SHARE * model.n else WeightedLayout
