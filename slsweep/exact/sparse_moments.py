"""The moments of a model that variable elimination solves, each by the cheapest route that is exact.

A forest has recursions of its own. Otherwise one pass of elimination multiplies the covariance by a few vectors, which
gives the whole matrix of a small model, and drives the Lanczos iteration for a large one.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import expit

from slsweep.aliases import Reals
from slsweep.exact.elimination import Elimination
from slsweep.exact.influence import RARE, Moments, top_eigenvalue
from slsweep.kernels.elimination import forests
from slsweep.limits import COVARIANCE_SITES, check_count, check_memory
from slsweep.models.hardcore import LOG_OF_ZERO
from slsweep.stats.eigenpairs import Lanczos

# Up to about this size the whole matrix costs no more than the Lanczos iterations that would replace it.
MATRIX_SITES = 1024
# The same, where some site is too nearly frozen for the Lanczos iteration and each row needs its own elimination.
_FROZEN_MATRIX_SITES = 4096
# The iteration stops when the residual, which bounds the error of the eigenvalue, is this fraction of it.
LANCZOS_TOLERANCE = 1e-9


def eliminated_moments(elimination: Elimination, matrices: bool = False) -> "EliminatedMoments":
    """`matrices` says that the whole covariance will be wanted anyway."""
    if elimination.tree.is_forest and elimination.is_resolved:
        return ForestMoments(elimination)
    return EliminatedMoments(elimination, matrices or elimination.model.n <= MATRIX_SITES)


class EliminatedMoments(Moments):
    """Nothing is computed until it is needed. A site departs where it has its less probable value."""

    def __init__(self, elimination: Elimination, by_matrix: bool) -> None:
        self.model = elimination.model
        self.elimination = elimination
        self._rarer_is_upper = elimination.marginals[:, 1] <= elimination.marginals[:, 0]
        self.signs = np.where(self._rarer_is_upper, 1.0, -1.0)
        self.departs = elimination.marginals.min(axis=1)
        self.variances = self.departs * (1 - self.departs)
        """Those of the sites' indicators z."""
        # A site of fugacity 0 is correlated with nothing, so its tiny variance does no harm.
        never = self.model.excludes_neighbours & (elimination.log_weight.singles == LOG_OF_ZERO)
        self._is_frozen = bool(((self.departs < RARE) & ~never).any())
        self.by_matrix = by_matrix or (self._is_frozen and self.model.n <= _FROZEN_MATRIX_SITES)

    @cached_property
    def given(self) -> Reals:  # type: ignore[override]
        """The chance that site j has its rarer value given that site i has, as a matrix (i, j).

        It is the joint chance divided by that of i. Where that is too small to divide by, site i is pinned instead.
        """
        n = self.model.n
        check_count(n, COVARIANCE_SITES, "sites", "the covariance matrix")
        check_memory(40.0 * n * n, "the covariance matrix")
        given = self.elimination.marked_products(self._rarer_is_upper, np.eye(n))
        given /= np.maximum(self.departs, RARE)[:, None]
        for site in np.flatnonzero(self.departs < RARE):
            marginals = self.elimination.marginals_given(int(site), bool(self._rarer_is_upper[site]))
            given[site] = np.where(self._rarer_is_upper, marginals[:, 1], marginals[:, 0])
        return given

    @property
    def has_exact_gap_upper(self) -> bool:
        """Whether `gap_upper` uses each site's variance given the others. If not, it is the weaker 1/(1 + η)."""
        return self.model.excludes_neighbours

    def _variance_ratios(self) -> Reals:
        """E Var(z_i | the other sites)/Var(z_i). In the hardcore model the numerator is P(z_i = 1)/(1 + λ_i)."""
        return expit(-self.elimination.log_weight.singles) / self.elimination.marginals[:, 0]

    def correlation_times(self, vectors: Reals) -> Reals:
        """The correlation matrix times a vector, or times the columns of a matrix."""
        if self.by_matrix:
            return self.correlation @ vectors
        resolved = self.departs >= RARE
        scale = (self.signs * resolved / np.sqrt(np.maximum(self.variances, RARE)))[:, None]
        scaled = scale * vectors.reshape(self.model.n, -1)
        products = self.elimination.marked_products(self._rarer_is_upper, scaled)
        products = scale * (products - np.outer(self.departs, self.departs @ scaled))
        products[~resolved] = vectors.reshape(self.model.n, -1)[~resolved]
        return products.reshape(vectors.shape)

    def _top(self, weights: Reals) -> float:
        """The top eigenvalue of the matrix √w_i·Cor_ij·√w_j."""
        roots = np.sqrt(weights)
        if self.by_matrix:
            return top_eigenvalue(roots[:, None] * self.correlation * roots)
        if not self.elimination.is_resolved:
            return math.nan
        # For a monotone measure the top eigenvector has the signs of the order (Perron and Frobenius).
        signs = self.model.monotone_signs
        start = np.random.default_rng(0).standard_normal(self.model.n) if signs is None else signs.astype(np.float64)
        lanczos = Lanczos(lambda vector: roots * self.correlation_times(roots * vector), start)
        next_check = 0
        for step in range(1, 4 * self.model.n + 100):
            lanczos.extend()
            if step >= next_check:  # a check costs more the longer the iteration has run
                next_check = step + step // 32
                value, vector = lanczos.ritz(-1)
                if lanczos.betas[-1] * abs(vector[-1]) <= LANCZOS_TOLERANCE * value:
                    return value
        return math.nan

    @cached_property
    def eta(self) -> float:
        if self._is_frozen and not self.by_matrix:
            return math.nan
        return float(np.maximum(self._top(np.ones(self.model.n)) - 1, 0))

    @cached_property
    def cov_norm(self) -> float:
        largest = float(self.variances.max())
        return self._step**2 * largest * self._top(self.variances / largest) if largest else 0.0

    @property
    def gap_upper(self) -> float:
        if not self.has_exact_gap_upper or math.isnan(self.eta):
            return 1 / (1 + self.eta)
        weights = 1 / np.maximum(self._variance_ratios(), 1e-280)
        return float(1 / weights.max() / self._top(weights / weights.max()))

    @property
    def has_cheap_chi_sg(self) -> bool:
        """Whether `chi_sg` costs no more than η. If not, it needs the whole matrix."""
        return self.by_matrix


class ForestMoments(EliminatedMoments):
    """Messages along the edges give every number in time proportional to the size."""

    has_exact_gap_upper = True
    has_cheap_chi_sg = True

    def __init__(self, elimination: Elimination) -> None:
        super().__init__(elimination, by_matrix=False)
        self._is_frozen = False  # the messages are log odds, which do not underflow
        self._order = elimination.tree.order
        self._parents = elimination.tree.parents
        self._pairs = np.zeros(self.model.n)
        self._pairs[self._parents >= 0] = elimination.on_separators(elimination.log_weight.pair)
        singles = elimination.log_weight.singles[self._order]
        messages = forests.propagate(self._parents, singles, self._pairs)
        self._log_odds, self._upward, self._downward, self._squares = messages

    def _top(self, weights: Reals) -> float:
        return forests.top_weighted_eigenvalue(self._parents, self._squares, weights[self._order])

    @property
    def chi_sg(self) -> float:
        variances = self._step**2 * self.variances[self._order]
        return forests.squared_covariances(self._parents, self._squares, variances) / self.model.n

    def _variance_ratios(self) -> Reals:
        if self.model.excludes_neighbours:
            return super()._variance_ratios()
        children = np.flatnonzero(self._parents >= 0)
        sites = np.concatenate([children, self._parents[children]])
        cavities = np.concatenate([self._downward[children], self._upward[children]])
        by_site = np.lexsort((-np.tile(self._squares[children], 2), sites))
        starts = np.searchsorted(sites[by_site], np.arange(self.model.n + 1))
        pairs = np.tile(self._pairs[children], 2)[by_site]
        ratios = np.empty(self.model.n)
        ratios[self._order] = forests.variance_ratios(starts, cavities[by_site], pairs, self._log_odds)
        return ratios
