"""Intervals that contain the whole spectrum of a symmetric matrix, with numerical errors allowed for."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from slsweep.models import CompleteNetwork, Ising, Lattice, Network
from slsweep.stats.eigenpairs import Lanczos

# A generous allowance for the relative error of one operation on doubles, which is 1.1e-16.
ROUNDING = 1e-14
# Up to so many sites, a sparse or a dense matrix is diagonalised in full.
DIRECT_SITES, DIRECT_DENSE_SITES = 400, 1500
# The Lanczos bounds fail only if the random unit start vector has a smaller component than this along an extreme
# eigenvector. The probability of that is below this number times √n.
SMALLEST_COMPONENT = 1e-12

_computed: WeakKeyDictionary[Network, tuple[float, float]] = WeakKeyDictionary()


def spectrum(network: Network) -> tuple[float, float]:
    """Enclose the spectrum of a network's weights.

    Parameters
    ----------
    network : Network
        The couplings, without β, or the adjacency matrix. A model has it as `model.network`.

    Returns
    -------
    low : float
        A number that is at most the lowest eigenvalue.
    high : float
        A number that is at least the highest.

    Examples
    --------
    >>> import slsweep
    >>> low, high = slsweep.bounds.spectrum(slsweep.generate("square", 100))
    >>> round(low, 6), round(high, 6)
    (-4.0, 4.0)
    """
    if network not in _computed:
        if isinstance(network, CompleteNetwork):
            ends = sorted([-network.weight, (network.n - 1) * network.weight])
            _computed[network] = ends[0] * (1 + 100 * ROUNDING), ends[1] * (1 + 100 * ROUNDING)
        else:
            _computed[network] = enclosing_interval(network.weights, network.lattice)
    return _computed[network]


def spectral_width(model: Ising) -> float:
    """An upper bound on w, the width of the spectrum of βJ."""
    low, high = spectrum(model.network)
    return model.beta * (high - low)


def enclosing_interval(matrix: Any, lattice: Lattice | None = None) -> tuple[float, float]:
    """An interval that contains the spectrum. `lattice` gives the translations that leave the matrix unchanged."""
    n, is_sparse = matrix.shape[0], sparse.issparse(matrix)
    direct = n <= (DIRECT_SITES if is_sparse else DIRECT_DENSE_SITES)
    if direct and is_sparse:
        matrix = matrix.toarray()
    radius = float(abs(matrix).sum(axis=1).max())
    if radius == 0:
        return 0.0, 0.0
    if direct or lattice:
        values = np.linalg.eigvalsh(matrix if direct or not lattice else _fourier_blocks(matrix, lattice))
        low, high = values.min(), values.max()
    else:
        low, high = _lanczos_ends(matrix, radius)
    margin = ROUNDING * radius * min(n, DIRECT_DENSE_SITES)
    return max(float(low) - margin, -radius * (1 + ROUNDING)), min(float(high) + margin, radius * (1 + ROUNDING))


def _fourier_blocks(matrix: Any, lattice: Lattice) -> np.ndarray:
    """One small Hermitian matrix for each wave vector. Together they have the matrix's eigenvalues."""
    rows = sparse.csr_array(matrix[: lattice.basis]).toarray().reshape(lattice.basis, *lattice.shape, lattice.basis)
    return np.moveaxis(np.fft.rfftn(rows, axes=range(1, rows.ndim - 1)), 0, -2)


def _lanczos_ends(matrix: Any, radius: float) -> tuple[float, float]:
    """Bounds that lie outside the spectrum. Ritz values would not do, since they lie inside it.

    At every eigenvalue λ, the Lanczos polynomial p satisfies |p(λ)|·|c| ≤ 1, where c is the component of the start
    vector along that eigenvector. Beyond its last root |p| only grows, so no eigenvalue lies past a point where
    |p| exceeds 1/|c| (van Dorsselaer, Hochstenbach and van der Vorst). `radius` is the largest absolute row sum.
    """
    n = matrix.shape[0]
    lanczos = Lanczos(lambda vector: matrix @ vector, np.random.default_rng(0).standard_normal(n))
    for count in range(1, max(128, min(1024, 10**8 // matrix.size)) + 1):
        lanczos.extend()
        if count % 32 == 0 or lanczos.betas[-1] < 1e-9 * radius:
            low, high = lanczos.ritz(0)[0], lanczos.ritz(-1)[0]
            ends = _outer_end(lanczos, low, -radius), _outer_end(lanczos, high, radius)
            if ends[1] - ends[0] < (high - low) * (1 + 1e-6) or lanczos.betas[-1] < 1e-9 * radius:
                break
    return ends


def _outer_end(lanczos: Lanczos, inner: float, outer: float) -> float:
    """Walk from the Ritz value `inner` to the sure bound `outer`, until the polynomial rules out an eigenvalue."""
    points = inner + (outer - inner) * np.geomspace(1e-9, 1, 256)
    ratio, log_size, previous = np.ones_like(points), np.zeros_like(points), 0.0
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for alpha, beta in zip(lanczos.alphas, lanczos.betas, strict=True):
            ratio, previous = (points - alpha - previous / ratio) / beta, beta
            log_size += np.log(np.abs(ratio))
    beyond = points[log_size > -math.log(SMALLEST_COMPONENT)]
    return float(beyond[0]) if beyond.size else outer
