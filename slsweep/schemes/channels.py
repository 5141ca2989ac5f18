"""Gaussian channels: y = tKx + √t·Fg, with K = FFᵀ and g standard normal."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from slsweep.aliases import Reals, States
from slsweep.bounds import spectrum
from slsweep.chains.packed import Bits, aligned_zeros
from slsweep.kernels.localization.channels import LARGEST_SIGNAL, add_noise, observe_chains, observe_sums, spread_spins
from slsweep.limits import check_dense
from slsweep.models import CompleteNetwork, Network

Tilts = NDArray[np.float32]

# Lifts a singular K just enough to have a Cholesky factor. Any diagonal gives an exact chain.
LIFT = 1e-12


class Channel(ABC):
    """A Gaussian channel, which observes the packed states of many chains at once."""

    def __init__(self) -> None:
        self._room, self._tilts = aligned_zeros((64,), np.float32), np.zeros(0, np.float32)

    @property
    @abstractmethod
    def factor(self) -> Reals:
        """F, as a dense matrix."""

    @abstractmethod
    def _fill(self, tilts: Tilts, bits: Bits, random: NDArray[np.uint64], time: float) -> None: ...

    @abstractmethod
    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        """Return 2y for unpacked `states` (chain, site), which hold zeros and ones."""

    def observe(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Tilts:
        """Return y as (batch, limb, site, lane). The next call overwrites the array."""
        batches, n, limbs = bits.shape
        if self._tilts.size < 64 * bits.size:
            self._tilts = aligned_zeros((64 * bits.size,), np.float32)
        tilts = self._tilts[: 64 * bits.size].reshape(batches, limbs, n, 64)
        self._fill(tilts, bits, random, time)
        return tilts


class _SparseChannel(Channel):
    """Observes a few signed sums of spins. Each column of F is a row of `signs`, times the root of its weight."""

    def __init__(self, signs: sparse.csr_array, weights: Reals) -> None:
        super().__init__()
        self._signs, self._weights = signs, weights
        self._columns = signs.indptr.astype(np.int64), signs.indices.astype(np.uint32), signs.data.astype(np.float32)

    @property
    def factor(self) -> Reals:
        return self._signs.toarray().T * np.sqrt(self._weights)

    def _fill(self, tilts: Tilts, bits: Bits, random: NDArray[np.uint64], time: float) -> None:
        observe_sums(bits, random, time, *self._columns, self._weights, tilts, self._room)

    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        return observe_chains(states, random, time, *self._columns, self._weights)


class _CholeskyChannel(Channel):
    """F is the Cholesky factor, so an observation is two triangular matrix products."""

    def __init__(self, matrix: Reals) -> None:
        super().__init__()
        self._lower = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)

    @property
    def factor(self) -> Reals:
        return self._lower

    @cached_property
    def _single(self) -> NDArray[np.float32]:
        return np.asfortranarray(self._lower, np.float32)

    def multiply(self, lanes: Tilts, transposed: bool) -> None:
        """Replace `lanes` (site, lane) by F or Fᵀ times it."""
        linalg.blas.strmm(1.0, self._single, lanes.T, side=1, lower=1, trans_a=not transposed, overwrite_b=1)

    def _fill(self, tilts: Tilts, bits: Bits, random: NDArray[np.uint64], time: float) -> None:
        time = min(time, LARGEST_SIGNAL)
        spread_spins(bits, time, tilts)
        for lanes in tilts.reshape(-1, *tilts.shape[2:]):
            self.multiply(lanes, transposed=True)
            add_noise(lanes, random, time**0.5, self._room)
            self.multiply(lanes, transposed=False)

    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        time = min(time, LARGEST_SIGNAL)
        noise = np.zeros((-(-states.size // 64), 64), np.float32)
        add_noise(noise, random, time**0.5, self._room)
        seen = ((2 * states - 1) * np.float32(time)) @ self._single + noise.ravel()[: states.size].reshape(states.shape)
        return np.multiply(seen @ self._single.T, 2, dtype=np.float64)


def each_site(n: int) -> Channel:
    """Return the channel with K = I, which observes each spin."""
    return _SparseChannel(sparse.eye_array(n, format="csr"), np.ones(n))


def each_edge(network: Network) -> Channel:
    """Return the channel with K = J + diag(Σ_j |J_ij|), which observes x_i ± x_j along each edge."""
    tails, heads, weights = network.edge_list()
    signs = np.stack([np.ones(weights.size), np.sign(weights)], axis=1).ravel()
    ends, starts = np.stack([tails, heads], axis=1).ravel().astype(np.int32), np.arange(0, signs.size + 1, 2)
    return _SparseChannel(sparse.csr_array((signs, ends, starts), shape=(weights.size, network.n)), np.abs(weights))


def spectral(network: Network) -> Channel:
    """Return the channel with K = J - λ_min·I, which is the one that the theorems are about."""
    if isinstance(network, CompleteNetwork) and network.weight >= 0:
        return _SparseChannel(sparse.csr_array(np.ones((1, network.n))), np.array([float(network.weight)]))
    low, high = spectrum(network)
    if not network.is_dense and np.allclose(abs(network.csr).sum(axis=1), -low, rtol=LIFT, atol=0):
        return each_edge(network)
    check_dense(network.n, "the gaussian scheme")
    matrix = network.dense.copy()
    np.fill_diagonal(matrix, LIFT * (high - low) - low)
    return _CholeskyChannel(matrix)
