"""The Lanczos recurrence, for callers that need its coefficients to bound their own errors."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.blas import daxpy

Reals = NDArray[np.float64]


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
