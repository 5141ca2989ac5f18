"""Extreme eigenvalues of a symmetric matrix that is known only through its products with vectors.

`top_eigenpair` solves to a tolerance. `Lanczos` is for callers that need the recurrence's coefficients to bound their
own errors.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dsyevr
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh

from slsweep.aliases import Reals

DIRECT_SOLVER_SIZE = 96
"""Up to this many rows a direct solver is quicker than Lanczos iteration."""


def top_eigenpair(
    times: Callable[[Reals], NDArray[np.floating]], scale: Reals, tolerance: float, base: float = 0.0
) -> tuple[float, Reals]:
    """Return the top eigenvalue and eigenvector of the matrix with entries scale_i · A_ij · scale_j.

    Large matrices go to ARPACK's Lanczos iteration. Its value can only fall short, so it is raised by the tolerance.

    Parameters
    ----------
    times : callable
        Multiplies a vector, or the columns of a matrix, by the symmetric matrix A.
    scale : numpy.ndarray
        A factor for each row and column of A.
    tolerance : float
        The excess of the returned value over `base` is too high by at most this fraction.
    base : float, optional
        A number below the eigenvalue, from which the tolerance is counted.

    Returns
    -------
    value : float
        The largest eigenvalue.
    vector : numpy.ndarray
        Its eigenvector, of unit length.

    Examples
    --------
    >>> matrix = np.array([[2.0, 1.0], [1.0, 2.0]])
    >>> round(top_eigenpair(matrix.dot, np.ones(2), 1e-3)[0], 6)
    3.0
    """
    n = scale.size
    if n <= DIRECT_SOLVER_SIZE:
        matrix = scale[:, None] * times(np.diag(scale))
        values, vectors, found, _, failure = dsyevr(matrix, range="I", il=n, iu=n, lower=True)
        if found == 1 and not failure:  # LAPACK's search for one eigenvalue can miss it among many equal ones
            return float(values[0]), vectors[:, 0]
        values, vectors = np.linalg.eigh(matrix)
        return float(values[-1]), vectors[:, -1]
    shifted = LinearOperator((n, n), lambda x: scale * times(scale * x) - base * x, dtype=np.float64)
    values, vectors = eigsh(shifted, 1, which="LA", tol=tolerance, rng=0)
    return base + float(values[0]) * (1 + tolerance), vectors[:, 0]


def fiedler_order(weights: csr_array, tolerance: float) -> NDArray[np.intp]:
    """Sort the sites of a graph along Fiedler's vector, which varies as slowly as possible over its edges.

    The `weights` of the edges must not be negative, and `tolerance` is that of `top_eigenpair`.
    """
    strengths = weights.sum(axis=1)
    scale = 1 / np.sqrt(np.where(strengths > 0, strengths, 1))

    def without_constant(vectors: Reals) -> Reals:
        """Multiply by the weights with their trivial top mode removed, which leaves Fiedler's vector on top."""
        return weights @ vectors - np.multiply.outer(strengths, strengths @ vectors) / strengths.sum()

    return np.argsort(scale * top_eigenpair(without_constant, scale, tolerance)[1])


class Lanczos:
    """Builds an orthonormal basis of a Krylov space, one `vector` at a time, without reorthogonalisation.

    `apply` multiplies by a symmetric matrix A, and A·vₖ = betas[k-1]·vₖ₋₁ + alphas[k]·vₖ + betas[k]·vₖ₊₁.
    """

    def __init__(self, apply: Callable[[Reals], Reals], start: Reals) -> None:
        self.alphas: list[float] = []
        self.betas: list[float] = []
        self.vector = start / np.linalg.norm(start)
        self._apply = apply
        self._previous = self.vector

    def extend(self) -> None:
        """Replace `vector` by the next one, and append its coefficients."""
        following = self._apply(self.vector)
        if self.betas:
            following = daxpy(self._previous, following, a=-self.betas[-1])
        self.alphas.append(float(following @ self.vector))
        following = daxpy(self.vector, following, a=-self.alphas[-1])
        self.betas.append(math.sqrt(following @ following))
        following *= 1 / (self.betas[-1] or 1)
        self._previous, self.vector = self.vector, following

    def ritz(self, index: int) -> tuple[float, Reals]:
        """Return one eigenvalue of the tridiagonal matrix, counted as in a sorted list, with its eigenvector."""
        index %= len(self.alphas)
        values, vectors = eigh_tridiagonal(self.alphas, self.betas[:-1], select="i", select_range=(index, index))
        return float(values[0]), vectors[:, 0]
