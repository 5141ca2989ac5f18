"""The covariance of a weakly coupled posterior from few samples, with its linear response taken out exactly.

Sites are z = 0 or 1. Given the rest, site i is 1 with a chance t_i that depends on (Pz)_i, and has the variance d_i.
For any slopes a, write t = a·Pz + u and B = I - diag(a)·P. Since z_i - t_i is uncorrelated with all other sites,

    B·Cov·Bᵀ = diag(E d)·Bᵀ + Cov(u, z - t) + Cov(u, u),

and the middle term is 0 off the edges. Only the small remainder u carries the noise of a sample matrix. The estimate
is unbiased, so its top eigenvalue is still biased up, and its eigenvector's score on other samples down.

For a frozen site j, which the samples seldom or never flip, the middle term is summed over both values of z_j.

Here P is the matrix of the pairs' log odds, which is 4βJ. ‖Cov‖ is the top eigenvalue of the covariance, and η is that
of the correlation matrix, less 1. Results are given for spins ±1, whose covariance is 4 times that of z.

States are packed as (time, site, limb). A limb is a 64-bit word, and each of its bits belongs to another chain.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray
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
# The top eigenvalue 1 + η of a correlation matrix is at least 1, so its tolerance is counted from just below that.
_BELOW_ONE = 0.999
# The covariance of spins ±1 is this many times that of sites z = 0 or 1.
_SPIN_SCALE = 4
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
    sinh_couplings = np.sinh(couplings)
    diagonal = 1 + (sinh_couplings * sinh_couplings).sum(axis=1)
    off_diagonal = np.sinh(2 * couplings) / 2
    top, _ = top_eigenpair(lambda vector: off_diagonal @ vector, scale=diagonal**-0.5, tolerance=0.001)
    return top < 1


class _LogOdds(NamedTuple):
    """The log odds of site i are `singles[i]` + (Pz)_i. The other fields hold P as a CSR matrix, for the kernels."""

    starts: NDArray[np.int64]
    columns: NDArray[np.uint32]
    pairs: Reals
    singles: Reals


class Response:
    """The covariance as estimated from `states` (time, site, limb). Raises LinAlgError if the response is unstable.

    Let s = diag(√a), and write the right side of the module's identity as sMs. Then K = I - sPs is symmetric, and
    Cov = s·K⁻¹·M·K⁻¹·s. `_solve` applies K⁻¹ to a vector, and `_times` applies K⁻¹·M·K⁻¹. In the names here, `roots`
    are √a, `remainder_samples` are u, and `noises` are z - t. The last two are arrays (site, sample), scaled so that
    the product of two rows is their covariance's part in M.
    """

    def __init__(self, model: Ising, states: Bits) -> None:
        """Fit the slopes a to the samples, and prepare the products with K⁻¹ and with K⁻¹·M·K⁻¹.

        The sampled noise of a frozen site is set to 0, because `_flip_responses` gives its term exactly.
        """
        self.model = model
        couplings = model.network.csr
        self._log_odds = _LogOdds(
            starts=couplings.indptr.astype(np.int64),
            columns=couplings.indices.astype(np.uint32),
            pairs=model.pair_log_odds * couplings.data,
            singles=model.site_log_odds,
        )
        remainder_samples, noises, site_moments = remainders(_words(states), tuple(self._log_odds))
        self._mean, conditional_variances, self._variances, self._roots = site_moments
        self._count = remainder_samples.shape[1]
        self._frozen = self._variances * self._count < _FEWEST_FLIPS
        noises[self._frozen] = 0
        self._flip_covariances, self._flip_effects = self._flip_responses(states)
        build = self._dense_products if model.network.is_dense or model.n <= _DENSE_SITES else self._sparse_products
        self._solve, self._times = build(conditional_variances / self._roots**2, remainder_samples, noises)

    def _flip_responses(self, states: Bits) -> list[sparse.csr_array]:
        """Return two sparse matrices for the frozen sites j: Cov(z_j - t_j, u_i), and how far a flip of j moves t_i.

        The work grows with the degree, so on a denser graph only the first few of the `states` are used.
        """
        starts, columns, _, _ = self._log_odds
        n = self.model.n
        if not self._frozen.any():
            return [sparse.csr_array((n, n))] * 2
        thinning = max(columns.size / (n * _FULL_DEGREE), 1)
        kept = math.ceil(len(states) / thinning)
        found = flip_responses(_words(states[:kept]), tuple(self._log_odds), self._roots, self._frozen)
        return [sparse.csr_array((values, columns, starts), (n, n)) for values in found]

    def _dense_products(self, ratios: Reals, remainder_samples: Singles, noises: Singles) -> tuple[Any, Any]:
        """Build `_solve` and `_times` from dense matrices. `ratios` are E d/a.

        K is inverted through its Cholesky factor, which exists only if the response is stable. The first term of M is
        diag(ratios)·K, so it enters K⁻¹·M·K⁻¹ as K⁻¹·diag(ratios). The estimate is made symmetric at the end.
        """
        roots = self._roots.astype(np.float32)
        k_matrix = np.multiply(self.model.network.dense, -self.model.pair_log_odds, dtype=np.float32)
        k_matrix *= roots[:, None]
        k_matrix *= roots
        np.fill_diagonal(k_matrix, 1)
        factor, failed = lapack.spotrf(k_matrix.T, lower=1, overwrite_a=1)
        if failed:
            raise LinAlgError(_UNSTABLE)
        inverse, _ = lapack.spotri(factor, lower=1, overwrite_c=1)
        inverse += np.tril(inverse, -1).T  # LAPACK fills only the lower triangle

        # One array is reused to save memory. It holds M's sampled terms, then M·K⁻¹, and then K⁻¹·M·K⁻¹.
        noises += remainder_samples
        product = remainder_samples @ noises.T  # Cov(u, z - t) + Cov(u, u)
        product += self._flip_covariances.T.toarray()
        product = product @ inverse
        product[np.diag_indices_from(product)] += ratios
        product = inverse @ product
        symmetric = (product + product.T) / 2
        return lambda given: inverse @ given.astype(np.float32), lambda given: symmetric @ given.astype(np.float32)

    def _sparse_products(self, ratios: Reals, remainder_samples: Singles, noises: Singles) -> tuple[Any, Any]:
        """Build `_solve` and `_times` for a large sparse graph, with conjugate gradients in place of K⁻¹.

        M is applied in three parts: its diagonal `ratios`, which are E d/a, the terms that live on the edges, and
        Cov(u, u) as a product with the samples of u. While that last part is small, as few as a sixteenth of the
        samples serve for it.
        """
        starts, columns, pairs, _ = self._log_odds
        n = self.model.n
        rows = np.repeat(np.arange(n), np.diff(starts))
        scaled_couplings = self._roots[rows] * pairs * self._roots[columns]  # the entries of sPs

        # Each edge gets the sum of M's two entries, from Cov(u, z - t) and from diag(ratios)·K. Half makes M symmetric.
        edge_sums = np.empty(pairs.size)
        edge_products(starts, columns, remainder_samples, noises, edge_sums)
        edge_sums -= (ratios[rows] + ratios[columns]) * scaled_couplings
        on_edges = sparse.csr_array((edge_sums / 2, columns, starts), (n, n))
        on_edges = on_edges + (self._flip_covariances + self._flip_covariances.T) / 2

        remainder_trace = np.vdot(remainder_samples, remainder_samples)
        kept = math.ceil(self._count * np.clip(remainder_trace / _LARGE_REMAINDER, 1 / 16, 1))
        remainder_samples = remainder_samples[:, :kept] * math.sqrt(self._count / kept)
        workspace = np.empty((3, n))

        def solve(given: Reals) -> Reals:
            """Return K⁻¹·given by conjugate gradients, which fail if K is not positive definite."""
            found = np.empty(n)
            if not solve_unit(starts, columns, scaled_couplings, given, found, workspace):
                raise LinAlgError(_UNSTABLE)
            return found

        def times(vector: Reals) -> Reals:
            """Return K⁻¹·M·K⁻¹·vector, with M as the sum of its diagonal, its edge terms and Cov(u, u)."""
            inner = solve(vector)
            from_remainders = remainder_samples @ (inner.astype(np.float32) @ remainder_samples)
            return solve(ratios * inner + on_edges @ inner + from_remainders)

        return solve, times

    def estimate(self, states: Bits, settings: Covariance) -> tuple[PosteriorEstimate, float]:
        """Return the posterior's estimate, and the standard error of its ‖Cov‖.

        The top eigenvalues of the fitted covariance and correlation matrices are the estimates from above. Their
        eigenvectors, scored on the later `states`, give those from below. Both are moved outwards to allow for
        rounding, and for flips that no sample showed.
        """
        roots = self._roots
        tolerance = settings.precision / _SOLVER_PARTS
        top_norm, norm_vector = top_eigenpair(self._times, scale=roots, tolerance=tolerance)
        standardizing = roots / np.sqrt(self._variances)
        top_correlation, eta_vector = top_eigenpair(self._times, standardizing, tolerance, base=_BELOW_ONE)
        norm_test = roots * norm_vector  # s·w, for the test vector w
        eta_test = standardizing * eta_vector
        norm_scores, eta_numerators, eta_denominators = self._scores(states, np.array([norm_test, eta_test]))

        chains = norm_scores.size
        error = norm_scores.std(ddof=1) / math.sqrt(chains)
        margin = error * stdtrit(chains - 1, (1 + settings.confidence) / 2)
        norm_slack = self._unseen(norm_test / roots, share=1) + min(_NORM_ROUNDING, tolerance) * top_norm
        # Log odds are capped at LARGEST_ODDS, which leaves even a fixed site a tiny variance.
        below = max(norm_scores.mean() - norm_slack - 2 * math.exp(-LARGEST_ODDS), 0)
        above = top_norm + norm_slack

        eta_slack = self._unseen(eta_test / roots, share=top_correlation - 1) + _ETA_ROUNDING
        eta_above = top_correlation - 1 + eta_slack
        symmetric = self.model.flip_symmetric  # then every spin has the mean 0 and the variance 1
        values = PosteriorValues(
            variance=self.model.n if symmetric else _SPIN_SCALE * self._variances.sum(),
            norm_lower=_SPIN_SCALE * max(below - margin, 0),
            norm_upper=_SPIN_SCALE * max(above + margin, below),
            norm_below=_SPIN_SCALE * below,
            norm_above=_SPIN_SCALE * above,
            norm_most=_SPIN_SCALE * above,
            eta_below=eta_numerators.mean() / eta_denominators.mean() - 1 - eta_slack,
            eta_above=eta_above,
            eta_most=eta_above,
        )
        mean = np.zeros(self.model.n) if symmetric else 2 * self._mean - 1
        covariance = None
        if settings.matrices:
            covariance = _SPIN_SCALE * np.array([roots * self._times(column) for column in np.diag(roots)])
        return PosteriorEstimate(values, mean, covariance, Status.CONVERGED), _SPIN_SCALE * float(error)

    def _unseen(self, test: Reals, share: float) -> float:
        """Return how far flips that no sample shows can move wᵀ·Cov·w, for the `test` vector w.

        A flip moves the t of all its neighbours together, and changes their variances, of which a `share` counts. Each
        site's effect is weighted by exp(-variance·samples), the chance that it never flipped. The allowance is at most
        the effect of one flip in all the samples, since commoner flips show on some of the paths.
        """
        through_means = (self._flip_effects @ abs(test)) ** 2
        through_variances = abs(share) * (self._flip_effects @ test**2)
        never_flipped = np.exp(-self._variances * self._count)
        effects = (through_means + through_variances) * never_flipped
        twice_expected = 2 * effects @ self._variances  # a frozen site's variance is about its chance to flip
        of_one_flip = effects.max() / self._count
        return float(min(twice_expected, of_one_flip))

    def _scores(self, states: Bits, scaled_tests: Reals) -> Reals:
        """Score two test vectors w on new `states`. The rows of `scaled_tests` are s·w.

        Returns three rows, with an entry for each chain: its estimate of wᵀ·Cov·w for each of the two vectors, and of
        Σ w_i²·Cov_ii for the second, which is the denominator of 1 + η.

        Let the dual vector y solve Bᵀy = w. Then wᵀ·Cov·w = E Σ y_i·w_i·d_i + Cov(y·u, w·z), in which only the small
        remainder u is noisy. The part of it that comes from flips of frozen sites is added exactly.
        """
        roots = self._roots
        scaled_duals = np.array([self._solve(test) for test in scaled_tests])
        # Each of these is an array (test, sample).
        along_test, remainder_along_dual, scores, diagonal_terms = score_terms(
            _words(states), tuple(self._log_odds), roots**2, self._frozen, scaled_tests / roots, scaled_duals / roots
        )
        centred = along_test - along_test.mean(axis=1, keepdims=True)
        scores += remainder_along_dual * centred / (1 - 1 / centred.shape[1])  # the divisor is Bessel's correction
        by_chain = np.vstack([scores, diagonal_terms[1]]).reshape(3, len(states), -1).mean(axis=1)
        flip_covariances, _ = self._flip_responses(states)
        from_flips = (scaled_tests.T * (flip_covariances @ scaled_duals.T)).sum(axis=0)
        by_chain[:2] += from_flips[:, None]
        return by_chain


def _words(states: Bits) -> Bits:
    """Rearrange packed states (time, site, limb) as (site, word), with 64 samples to a word."""
    return np.ascontiguousarray(states.swapaxes(0, 1)).reshape(states.shape[1], -1)
