"""The largest eigenvalue of a symmetric matrix, with its eigenvector."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

Reals = NDArray[np.float64]
DIRECT_SOLVER_SIZE = 96
"""Up to this many rows a full diagonalisation is quicker than Lanczos iteration."""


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
        values, vectors = np.linalg.eigh(scale[:, None] * times(np.diag(scale)))
        return float(values[-1]), vectors[:, -1]
    shifted = LinearOperator((n, n), lambda x: scale * times(scale * x) - base * x, dtype=np.float64)
    values, vectors = eigsh(shifted, 1, which="LA", tol=tolerance, rng=0)
    return base + float(values[0]) * (1 + tolerance), vectors[:, 0]
