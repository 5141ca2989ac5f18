"""The covariance of a weakly coupled posterior from few samples, with its linear response taken out exactly.

Sites are z = 0 or 1. Given the rest, site i is 1 with a chance t_i that depends on (Pz)_i, and has the variance d_i.
For any slopes a, write t = a·Pz + u and B = I - diag(a)·P. Since z_i - t_i is uncorrelated with all other sites,

    B·Cov·Bᵀ = diag(E d)·Bᵀ + Cov(u, z - t) + Cov(u, u),

and the middle term is 0 off the edges. Only the small remainder u carries the noise of a sample matrix. The estimate
is unbiased, so its top eigenvalue is still biased up, and its eigenvector's score on other samples down.

For a frozen site j, which the samples seldom or never flip, the middle term is summed over both values of z_j.

Here P is the matrix of the pairs' log odds, which is 4βJ. ‖Cov‖ is the top eigenvalue of the covariance, and η is that
of the correlation matrix, less 1. Results are given for spins ±1, whose covariance is 4 times that of z.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import sparse
from scipy.linalg import lapack
from scipy.special import stdtrit

from slsweep.aliases import Reals, Singles
from slsweep.chains.packed import Bits
from slsweep.kernels.localization.responses import (
    LARGEST_ODDS,
    edge_products,
    flip_responses,
    remainders,
    score_terms,
    solve_unit,
)
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.summary import PosteriorEstimate, PosteriorValues
from slsweep.models import Ising, Network, SpinModel
from slsweep.schema.variables import Status
from slsweep.stats.eigenpairs import top_eigenpair

# Up to this many sites, dense matrices are quicker than sparse ones and iterative solves.
_DENSE_SITES = 200
# Cov(u, u) is the dearest term to apply. While its trace is below this it is small, so fewer samples serve for it.
_LARGE_REMAINDER = 10
# A site is frozen if it is expected to leave its usual value in fewer samples than this.
_FEWEST_FLIPS = 30
# Beyond this mean degree, a share of the samples serves for the edges of frozen sites.
_FULL_DEGREE = 8
# Allowances for single precision and the iterative solves: relative for ‖Cov‖, and absolute for η.
_NORM_ROUNDING = 1e-4
_ETA_ROUNDING = 4e-6
# The eigenvalue solver may use up one part in this many of `precision`.
_SOLVER_PARTS = 20
_UNSTABLE = "the linear response is not stable"


def weakly_coupled(model: SpinModel, share: float = 1.0) -> bool:
    """Say whether the model, with its couplings multiplied by `share`, is so hot that few samples miss nothing.

    A colder one could have, in some field, a second phase or a cluster of spins that flips as one. The linear
    response is derived for finite couplings, so it serves Ising models only.
    """
    return isinstance(model, Ising) and _paramagnetic(model.network, share * model.beta)


@lru_cache(maxsize=1)
def _paramagnetic(network: Network, beta: float) -> bool:
    """Say whether the couplings are too weak to order the spins, in any field.

    That holds if Σ_j |βJ_ij| < 1 at every site (Dobrushin's condition). It is also taken to hold if Σ_j (βJ_ij)² ≤ 1 at
    every site and the Bethe Hessian diag(1 + Σ_j sinh²βJ_ij) - ½·sinh 2βJ is positive definite. The Hessian is so if
    its off-diagonal part, scaled by the diagonal, has a top eigenvalue below 1.
    """
    couplings = beta * (network.dense if network.n <= _DENSE_SITES else network.weights)
    if abs(couplings).sum(axis=1).max() < 1:
        return True
    if not (couplings * couplings).sum(axis=1).max() <= 1:
        return False
    off_diagonal, sinh_couplings = np.sinh(2 * couplings) / 2, np.sinh(couplings)
    scale = (1 + (sinh_couplings * sinh_couplings).sum(axis=1)) ** -0.5
    return top_eigenpair(lambda x: off_diagonal @ x, scale, tolerance=0.001)[0] < 1


class Response:
    """The covariance as estimated from `states` (time, site, limb). Raises LinAlgError if the response is unstable.

    Let s = diag(√a), and write the right side of the module's identity as sMs. Then K = I - sPs is symmetric, and
    Cov = s·K⁻¹·M·K⁻¹·s. `_solve` applies K⁻¹ to a vector, and `_times` applies K⁻¹·M·K⁻¹. In the names here, `roots`
    are √a, `rests` are the remainders u, `noises` are z - t, and `spreads` are E d.
    """

    def __init__(self, model: Ising, states: Bits) -> None:
        """Fit the slopes a to the samples, and prepare the products with K⁻¹ and with K⁻¹·M·K⁻¹.

        The sampled noise of a frozen site is set to 0, because `_flip_responses` gives its term exactly.
        """
        self.model, network = model, model.network
        matrix = network.csr
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        self._terms = starts, columns, model.pair_log_odds * matrix.data, model.site_log_odds
        rests, noises, (self._mean, spreads, self._variances, self._roots) = remainders(_words(states), self._terms)
        self._count = rests.shape[1]
        self._frozen = self._variances * self._count < _FEWEST_FLIPS
        noises[self._frozen] = 0
        self._flips, self._steps = self._flip_responses(states)
        build = self._explicit if network.is_dense or model.n <= _DENSE_SITES else self._implicit
        self._solve, self._times = build(spreads / self._roots**2, rests, noises)

    def _flip_responses(self, states: Bits) -> list[sparse.csr_array]:
        """Return two sparse matrices for the frozen sites j: Cov(z_j - t_j, u_i), and how far a flip of j moves t_i."""
        (starts, columns, *_), n = self._terms, self.model.n
        if not self._frozen.any():
            return [sparse.csr_array((n, n))] * 2
        kept = math.ceil(len(states) / max(columns.size / (n * _FULL_DEGREE), 1))
        found = flip_responses(_words(states[:kept]), self._terms, self._roots, self._frozen)
        return [sparse.csr_array((values, columns, starts), (n, n)) for values in found]

    def _explicit(self, ratios: Reals, rests: Singles, noises: Singles) -> tuple[Any, Any]:
        """Build `_solve` and `_times` from dense matrices. `ratios` are E d/a.

        K is inverted through its Cholesky factor, which exists only if the response is stable. The first term of M is
        diag(ratios)·K, so it enters K⁻¹·M·K⁻¹ as K⁻¹·diag(ratios). The estimate is made symmetric at the end.
        """
        roots = self._roots.astype(np.float32)
        k_matrix = (
            np.multiply(self.model.network.dense, -self.model.pair_log_odds, dtype=np.float32) * roots[:, None] * roots
        )
        np.fill_diagonal(k_matrix, 1)
        factor, failed = lapack.spotrf(k_matrix.T, lower=1, overwrite_a=1)
        if failed:
            raise LinAlgError(_UNSTABLE)
        inverse = lapack.spotri(factor, lower=1, overwrite_c=1)[0]
        inverse += np.tril(inverse, -1).T
        noises += rests
        product = rests @ noises.T
        product += self._flips.T.toarray()
        product = product @ inverse
        product[np.diag_indices_from(product)] += ratios
        product = inverse @ product
        symmetric = (product + product.T) / 2
        return lambda given: inverse @ given.astype(np.float32), lambda given: symmetric @ given.astype(np.float32)

    def _implicit(self, ratios: Reals, rests: Singles, noises: Singles) -> tuple[Any, Any]:
        """Build `_solve` and `_times` for a large sparse graph, with conjugate gradients in place of K⁻¹.

        M is applied in three parts: its diagonal `ratios`, which are E d/a, the terms that live on the edges, and
        Cov(u, u) as a product with the samples of u. While that last part is small, as few as a sixteenth of the
        samples serve for it.
        """
        (starts, columns, pairs, _), n = self._terms, self.model.n
        rows, workspace = np.repeat(np.arange(n), np.diff(starts)), np.empty((3, n))
        scaled_couplings, products = self._roots[rows] * pairs * self._roots[columns], np.empty(pairs.size)
        edge_products(starts, columns, rests, noises, products)
        products -= (ratios[rows] + ratios[columns]) * scaled_couplings
        on_edges = sparse.csr_array((products / 2, columns, starts), (n, n)) + (self._flips + self._flips.T) / 2
        count = rests.shape[1]
        kept = math.ceil(count * np.clip(np.vdot(rests, rests) / _LARGE_REMAINDER, 1 / 16, 1))
        rests = rests[:, :kept] * math.sqrt(count / kept)

        def solve(given: Reals) -> Reals:
            if not solve_unit(starts, columns, scaled_couplings, given, found := np.empty(n), workspace):
                raise LinAlgError(_UNSTABLE)
            return found

        def times(vector: Reals) -> Reals:
            inner = solve(vector)
            return solve(ratios * inner + on_edges @ inner + rests @ (inner.astype(np.float32) @ rests))

        return solve, times

    def estimate(self, states: Bits, settings: Covariance) -> tuple[PosteriorEstimate, float]:
        """Return the posterior's estimate, and the standard error of its ‖Cov‖.

        The top eigenvalues of the fitted covariance and correlation matrices are the estimates from above. Their
        eigenvectors, scored on the later `states`, give those from below. Both are moved outwards to allow for
        rounding, and for flips that no sample showed.
        """
        model, roots, tolerance = self.model, self._roots, settings.precision / _SOLVER_PARTS
        norm, vector = top_eigenpair(self._times, roots, tolerance)
        for_norm = roots * vector
        # The correlation matrix has the top eigenvalue 1 + η, so the tolerance is counted from just below 1.
        standardizing = roots / np.sqrt(self._variances)
        eta, vector = top_eigenpair(self._times, standardizing, tolerance, base=0.999)
        for_eta = standardizing * vector
        tests = np.array([for_norm, for_eta])
        duals = np.array([self._solve(test) for test in tests])
        # The rows are each chain's score for ‖Cov‖, and the numerator and the denominator of its score for 1 + η.
        chain_scores = self._scores(states, tests / roots, duals / roots)
        chain_scores[:2] += (tests.T * (self._flip_responses(states)[0] @ duals.T)).sum(axis=0)[:, None]
        score, error = chain_scores[0].mean(), chain_scores[0].std(ddof=1) / math.sqrt(chain_scores.shape[1])
        margin = error * stdtrit(chain_scores.shape[1] - 1, (1 + settings.confidence) / 2)
        slack = self._unseen(for_norm / roots, 1) + min(_NORM_ROUNDING, tolerance) * norm
        # Log odds are capped at LARGEST_ODDS, which leaves even a fixed site a tiny variance.
        below = max(score - slack - 2 * math.exp(-LARGEST_ODDS), 0)
        norm = norm + slack
        norms = 4 * np.array([max(below - margin, 0), max(norm + margin, below), below, norm, norm])
        variance, mean = 4 * self._variances.sum(), 2 * self._mean - 1
        if model.flip_symmetric:
            variance, mean = model.n, 0 * mean
        etas = np.array([chain_scores[1].mean() / chain_scores[2].mean(), eta, eta]) - 1
        etas += np.array([-1, 1, 1]) * (self._unseen(for_eta / roots, eta - 1) + _ETA_ROUNDING)
        values = PosteriorValues(variance, *norms, *etas)
        covariance = None
        if settings.matrices:
            covariance = 4 * np.array([roots * self._times(column) for column in np.diag(roots)])
        return PosteriorEstimate(values, mean, covariance, Status.CONVERGED), 4 * float(error)

    def _unseen(self, test: Reals, share: float) -> float:
        """Return how far flips that no sample shows can move wᵀ·Cov·w, for the `test` vector w.

        A flip moves the t of all its neighbours together, and changes their variances, of which a `share` counts. Each
        site's effect is weighted by exp(-variance·samples), the chance that it never flipped. The allowance is at most
        the effect of one flip in all the samples, since commoner flips show on some of the paths.
        """
        effects = (self._steps @ abs(test)) ** 2 + abs(share) * (self._steps @ test**2)
        effects *= np.exp(-self._variances * self._count)
        return float(min(2 * effects @ self._variances, effects.max() / self._count))

    def _scores(self, states: Bits, tests: Reals, duals: Reals) -> Reals:
        """Return each chain's estimates of wᵀ·Cov·w for the two `tests` w, and of Σ w_i²·Cov_ii for the second.

        With Bᵀy = w for the `duals` y, the first is E Σ y_i·w_i·d_i + Cov(y·u, w·z), less the flips of frozen sites.
        """
        projections, rests, variance_terms, diagonal_terms = score_terms(
            _words(states), self._terms, self._roots**2, self._frozen, tests, duals
        )
        variance_terms += (
            rests * (projections - projections.mean(axis=1, keepdims=True)) / (1 - 1 / projections.shape[1])
        )
        return np.vstack([variance_terms, diagonal_terms[1]]).reshape(3, len(states), -1).mean(axis=1)


def _words(states: Bits) -> Bits:
    """Packed states (time, site, limb) as (site, word), with 64 samples to a word."""
    return np.ascontiguousarray(states.swapaxes(0, 1)).reshape(states.shape[1], -1)
