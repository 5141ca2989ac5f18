"""The exact covariance of a posterior whose graph is narrow, or has fallen into narrow pieces.

A posterior is the model given an observation of one of its states. Pinned sites drop out of it, so its graph often
splits into connected pieces. These are independent, so their variances add. The top eigenvalue ‖Cov‖ of the covariance
is the largest of any piece, and so is η, the top eigenvalue of the correlation matrix less 1.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from slsweep import exact
from slsweep.aliases import Mask, Reals
from slsweep.exact.costs import covariance_work, tree_for_moments
from slsweep.exact.orders import EliminationTree, required_tree
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.kernels.pinnings import piece_couplings
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.response import weakly_coupled
from slsweep.measurements.localization.summary import NO_ESTIMATE, PosteriorEstimate, PosteriorValues
from slsweep.models import SpinModel
from slsweep.schemes.base import Posteriors
from slsweep.schemes.solved import small_models
from slsweep.schemes.spins import QUICK_SITES

# The costs of sampling one posterior, in rows of variable elimination. Its own chains need about this share of the work
# of `[covariance]`, since only their bias matters. The linear response has a fixed cost, and one for each site.
_SAMPLING_SHARE = 0.25
_RESPONSE_ROWS = 200_000
_RESPONSE_ROWS_A_SITE = 2000


def by_pieces(model: SpinModel, settings: Covariance) -> PosteriorEstimate | None:
    """Solve each connected piece exactly: large ones by variable elimination, and small ones by enumeration.

    Returns None if some piece is better sampled.
    """
    most_enumerated = 1 if settings.method == "sampled" else QUICK_SITES
    # With more edges than this, the graph cannot consist of small pieces, and is too dense to be worth eliminating.
    if settings.method != "exact" and model.network.n_edges > model.n * (most_enumerated - 1) / 2:
        return None
    _, piece_of_site = connected_components(model.network.csr, directed=False)
    sizes = np.bincount(piece_of_site)

    eliminations = []
    largest_first = np.argsort(-sizes, kind="stable")  # the largest piece is the likeliest to be too wide
    for piece in largest_first[sizes[largest_first] > most_enumerated]:
        members = piece_of_site == piece
        part = _cut_out(model, members)
        tree = _cheap_tree(part, settings)
        if tree is None:
            return None
        eliminations.append((np.flatnonzero(members), exact.Elimination(part, tree)))

    whole = _Totals(model, with_matrix=bool(settings.matrices))
    while eliminations:  # each is dropped once it is solved, which frees its tables
        sites, elimination = eliminations.pop()
        moments = eliminated_moments(elimination, matrices=bool(settings.matrices))
        if math.isnan(moments.eta):
            return NO_ESTIMATE
        whole.add_large_piece(sites, moments)

    sites_by_piece = np.argsort(piece_of_site, kind="stable")
    size_of_their_piece = sizes[piece_of_site[sites_by_piece]]
    for size in np.unique(sizes[sizes <= most_enumerated]):
        sites = sites_by_piece[size_of_their_piece == size].reshape(-1, size)
        whole.add_small_pieces(sites, _enumerated(model, sites))
    return whole.estimate()


def _cut_out(model: SpinModel, members: Mask) -> SpinModel:
    """Return one connected piece as a model of its own. The other sites are pinned, which does not affect it."""
    if members.all():
        return model
    piece, _ = model.pinned(~members, np.zeros(model.n, np.int8))
    return piece


def _cheap_tree(model: SpinModel, settings: Covariance) -> EliminationTree | None:
    """Return an order in which variable elimination solves a piece more cheaply than sampling, or None.

    With `method = "exact"` any feasible order is taken. If the user chose sampling or a sampler, none is.
    """
    if settings.method == "exact":
        return required_tree(model)
    if not settings.is_automatic:
        return None
    sampling_work = _SAMPLING_SHARE * covariance_work(model, settings.precision)
    if weakly_coupled(model):
        sampling_work = min(sampling_work, _RESPONSE_ROWS + _RESPONSE_ROWS_A_SITE * model.n)
    return tree_for_moments(model, sampling_work, bool(settings.matrices))


def _enumerated(model: SpinModel, sites: NDArray[np.intp]) -> Posteriors:
    """Solve many small pieces of one size together, by enumeration. Each row of `sites` lists the sites of one."""
    matrix = model.network.csr
    couplings = piece_couplings(matrix.indptr, matrix.indices, matrix.data, sites)
    solved = small_models(model, couplings, model.site_log_odds[sites])

    for piece in np.flatnonzero(np.isnan(solved.eta)):  # its weights span so much that they need a sum in log space
        moments = exact.moments(_cut_out(model, np.isin(np.arange(model.n), sites[piece])))
        solved.mean[piece] = moments.mean
        solved.covariance[piece] = moments.covariance
        solved.eta[piece] = moments.eta
    return solved


class _Totals:
    """The moments of a model, put together from those of its independent pieces."""

    def __init__(self, model: SpinModel, with_matrix: bool) -> None:
        """Start with no piece. The covariance matrix is kept only `with_matrix`."""
        lower, upper = model.values
        self._squared_gap = (upper - lower) ** 2
        self._variance = self._norm = self._eta = 0.0
        self._mean = np.empty(model.n)
        self._covariance: Reals | None = np.zeros((model.n, model.n)) if with_matrix else None

    def add_large_piece(self, sites: NDArray[np.intp], moments: exact.Moments) -> None:
        """Add one piece. `moments.departs` is each site's chance not to have its usual value."""
        self._variance += self._squared_gap * float(moments.departs @ (1 - moments.departs))
        self._norm = max(self._norm, moments.cov_norm)
        self._eta = max(self._eta, moments.eta)
        self._mean[sites] = moments.mean
        if self._covariance is not None:
            self._covariance[np.ix_(sites, sites)] = moments.covariance

    def add_small_pieces(self, sites: NDArray[np.intp], solved: Posteriors) -> None:
        """Add pieces of one size, whose sites are the rows of `sites`."""
        variances_per_site, norms, etas = solved.summaries.T
        self._variance += sites.shape[1] * variances_per_site.sum()
        self._norm = norms.max(initial=self._norm)
        self._eta = etas.max(initial=self._eta)
        self._mean[sites] = solved.mean
        if self._covariance is not None:
            self._covariance[sites[:, :, None], sites[:, None, :]] = solved.covariance

    def estimate(self) -> PosteriorEstimate:
        """Return the exact variance, ‖Cov‖, η, means and any covariance matrix of the pieces added so far."""
        values = PosteriorValues.exactly(self._variance, self._norm, self._eta)
        return PosteriorEstimate(values, self._mean, self._covariance)
