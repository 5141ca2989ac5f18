"""Sums over packed samples that give the covariance of the spins s = ±1, and its top eigenpairs ("modes").

Packed states have the axes (time, site, limb), where a limb is a 64-bit word with one bit for each of 64 chains. The
sums are plain arrays, so those of separate runs can be added.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits, aligned_zeros, unpack
from slsweep.kernels.statistics.pairs import LIMBS, TILE, count_disagreements, fill_covariance
from slsweep.models import Lattice
from slsweep.stats.eigenpairs import DIRECT_SOLVER_SIZE, top_eigenpair

Mode = tuple[float, Reals]
_ROW_LIMBS = 256  # the 64-bit words of each site's samples that are counted at once
_TRANSFORMED_SITES = 1 << 18  # the spins that are Fourier-transformed at once
_PAIRED_SITES = 2048  # up to this size, counting every pair is quicker than transforming each sample


class SecondMoments(ABC):
    """A way to accumulate ⟨s_i s_j⟩ from samples. The caller keeps the sums, which `zeros` begins."""

    work: float
    """The work of adding one sample, in the units of `sampling.source.ROUND_WORK`."""
    memory: float

    @abstractmethod
    def zeros(self) -> NDArray[Any]:
        """Return the sums before any sample has been added."""

    @abstractmethod
    def add(self, sums: NDArray[Any], states: Bits) -> None:
        """Add the states (time, site, limb) to the sums."""

    @abstractmethod
    def covariance(self, sums: NDArray[Any], samples: int, mean: Reals) -> NDArray[np.float32]:
        """Return the n × n sample covariance, from the `sums` over so many `samples` and from the mean spins."""

    @abstractmethod
    def top_modes(
        self, sums: NDArray[Any], samples: int, mean: Reals, scales: list[Reals], tolerance: float
    ) -> list[Mode]:
        """For each scale a, return the top eigenvalue of a_i·Cov_ij·a_j and its unit eigenvector.

        The eigenvalue may be too high by up to `tolerance`.
        """


def count_differing_spins(states: Bits, counts: NDArray[np.uint32]) -> None:
    """Add to `counts[i, j]`, for i > j, the number of the packed `states` in which the spins i and j differ.

    `counts` is square, and padded to a multiple of `TILE`. The kernel wants all the samples of a site in one row of
    bits, so the states are rearranged a part at a time.
    """
    times, n, words_a_time = states.shape
    for part in np.array_split(states, math.ceil(times * words_a_time / _ROW_LIMBS)):
        by_site = part.transpose(1, 0, 2).reshape(n, -1)
        words = by_site.shape[1]
        # The kernel reads LIMBS words at once. An odd number of such vectors keeps rows apart in the cache.
        vectors = math.ceil(words / LIMBS) | 1
        rows = aligned_zeros((len(counts), vectors * LIMBS))
        rows[:n, :words] = by_site
        count_disagreements(rows, counts)


class PairCounts(SecondMoments):
    """For each pair of sites, the number of samples in which they disagree. It fills the lower triangle."""

    def __init__(self, n: int) -> None:
        """Set the padded size of the counts, and rough figures for a sample's work and for the bytes needed."""
        self.n = n
        self._rows = math.ceil(n / TILE) * TILE  # the kernel counts square tiles of pairs
        self.work = n * n / 4000 + n / 200
        self.memory = 12.0 * n * n

    def zeros(self) -> NDArray[np.uint32]:
        """Return a square of zero counts, padded to the size that the counting kernel needs."""
        return np.zeros((self._rows, self._rows), np.uint32)

    def add(self, sums: NDArray[np.uint32], states: Bits) -> None:
        """Count, for each pair of sites, the packed `states` in which they differ, and add that to `sums`."""
        count_differing_spins(states, sums)

    def covariance(self, sums: NDArray[np.uint32], samples: int, mean: Reals) -> NDArray[np.float32]:
        """Return the covariance, by ⟨s_i s_j⟩ = 1 - 2·(the share of the samples in which the two spins differ)."""
        matrix = np.empty((self.n, self.n), np.float32)
        fill_covariance(sums, samples, mean, matrix)
        return matrix

    def top_modes(
        self, sums: NDArray[np.uint32], samples: int, mean: Reals, scales: list[Reals], tolerance: float
    ) -> list[Mode]:
        """Form the covariance matrix once, and find its top eigenpair under each scale."""
        matrix = self.covariance(sums, samples, mean)
        return [top_mode(matrix, scale, tolerance) for scale in scales]


def top_mode(matrix: NDArray[np.float32], scale: Reals, tolerance: float) -> Mode:
    """Return the top eigenpair of scale_i · matrix_ij · scale_j. Large matrices are multiplied in single precision."""
    n = scale.size
    if n <= DIRECT_SOLVER_SIZE:
        return top_eigenpair(matrix.dot, scale, tolerance)
    if not (scale * matrix.diagonal()).any():  # Lanczos iteration cannot start on a matrix of zeros
        return 0.0, np.full(n, n**-0.5)
    return top_eigenpair(lambda vector: matrix @ vector.astype(np.float32), scale, tolerance)


class StructureFactor(SecondMoments):
    """The second moments on a periodic lattice, kept as the structure factor.

    By translation symmetry the covariance depends only on the offset between two cells, so a Fourier transform splits
    it into a basis × basis matrix for each wave vector. `basis` is the number of sites in a cell.
    """

    def __init__(self, lattice: Lattice) -> None:
        """Choose between counting pairs and transforming each sample, and note the work and memory of that choice."""
        self.shape = lattice.shape
        self.basis = lattice.basis
        self.cells = int(np.prod(lattice.shape))
        self.n = self.cells * self.basis
        self._zero_wave: tuple[Any, ...] = (..., *[0] * len(self.shape))  # the index of the wave vector 0
        self._pairs = PairCounts(self.n) if self.n <= _PAIRED_SITES else None
        self.work = self._pairs.work if self._pairs else 2 * self.n
        self.memory = 2 * self._pairs.memory if self._pairs else 2000.0 * self.n

    @cached_property
    def _offsets(self) -> NDArray[np.intp]:
        """An n × n array that gives the same number to all pairs of sites that a translation maps onto each other.

        The number is the flat index of (place of i in its cell, place of j in its cell, *offset between their cells).
        """
        *cell_coordinates, place_in_cell = np.indices((*self.shape, self.basis)).reshape(-1, self.n)
        index = place_in_cell[:, None] * self.basis + place_in_cell
        for coordinate, side in zip(cell_coordinates, self.shape, strict=True):
            offset_from_each_position = (np.arange(side)[:, None] - coordinate) % side
            index *= side
            index += offset_from_each_position[coordinate]
        return index

    def zeros(self) -> NDArray[np.complex128]:
        """Return zeros as (basis, basis, *wave vector). The spins are real, so half of the last axis is enough."""
        return np.zeros((self.basis, self.basis, *self.shape[:-1], self.shape[-1] // 2 + 1), np.complex128)

    def add(self, sums: NDArray[np.complex128], states: Bits) -> None:
        """Add the packed states' structure factor to `sums`, in whichever of two equal ways is quicker at this size."""
        if self._pairs:
            self._add_counted(sums, states, self._pairs)
        else:
            self._add_transformed(sums, states)

    def _add_counted(self, sums: NDArray[np.complex128], states: Bits, pairs: PairCounts) -> None:
        """Add the Fourier transform of the samples' products s_i·s_j to `sums`, with one transform for all samples.

        Write s_i·s_j = 1 - 2·d_ij, where d_ij is 1 if the spins differ and 0 otherwise. The counts of d_ij are summed
        over the pairs that have one offset, and transformed. They cover only i > j, so the conjugate transpose supplies
        i < j. The transform of the constant 1 is cells² for each sample at the wave vector 0, and zero elsewhere.
        """
        counts = pairs.zeros()
        pairs.add(counts, states)
        disagreements = np.tril(counts[: self.n, : self.n])
        by_offset = np.bincount(self._offsets.ravel(), weights=disagreements.ravel())
        waves = fft.rfftn(by_offset.reshape(self.basis, self.basis, *self.shape), axes=range(2, sums.ndim))
        sums -= 2 * (waves + waves.swapaxes(0, 1).conj())
        samples = 64 * states[:, 0].size
        sums[self._zero_wave] += samples * self.cells**2

    def _add_transformed(self, sums: NDArray[np.complex128], states: Bits) -> None:
        """Add the outer product of each sample's Fourier transform with itself.

        The transforms are in single precision. The wave vector 0 is added apart in double precision, because the
        squared mean is later subtracted from it.
        """
        words = states.transpose(0, 2, 1).reshape(-1, self.n)  # each row holds 64 samples, a word for each site
        parts = min(len(words), 1 + 64 * words.size // _TRANSFORMED_SITES)
        lattice_axes = range(len(self.shape))
        at_zero_wave: tuple[Any, ...] = (slice(None), *[0] * len(self.shape))
        for part in np.array_split(words, parts):
            spins = unpack(np.ascontiguousarray(part.T), (-1, 1))  # (sample, site)
            on_lattice = spins.T.reshape(*self.shape, self.basis, -1).astype(np.float32)
            waves = np.moveaxis(fft.rfftn(on_lattice, axes=lattice_axes), -2, 0)  # (basis, *wave vector, sample)
            magnetizations = waves[at_zero_wave].real.astype(np.float64)  # (basis, sample)
            waves[at_zero_wave] = 0
            sums += np.vecdot(waves[None], waves[:, None])  # sums over the samples, for each two places in the cell
            sums[self._zero_wave] += magnetizations @ magnetizations.T

    def _spectrum(self, sums: NDArray[np.complex128], samples: int, mean: Reals) -> NDArray[np.complex128]:
        """Return the Fourier transform of the covariance. Subtracting the mean changes only the wave vector 0."""
        spectrum = sums / (samples * self.cells)
        mean_in_cell = mean[: self.basis]
        spectrum[self._zero_wave] -= self.cells * np.outer(mean_in_cell, mean_in_cell)
        return spectrum

    def covariance(self, sums: NDArray[np.complex128], samples: int, mean: Reals) -> NDArray[np.float32]:
        """Return the n × n covariance: transform back to a value for each offset, and give it to every such pair."""
        by_offset = fft.irfftn(self._spectrum(sums, samples, mean), self.shape).astype(np.float32)
        return by_offset.ravel()[self._offsets]

    def top_modes(
        self, sums: NDArray[np.complex128], samples: int, mean: Reals, scales: list[Reals], tolerance: float
    ) -> list[Mode]:
        """Find the top eigenpair over all wave vectors for each scale, which must be the same in every cell."""
        blocks = np.moveaxis(self._spectrum(sums, samples, mean), (0, 1), (-2, -1))
        return [self._top_wave(blocks * np.outer(scale[: self.basis], scale[: self.basis])) for scale in scales]

    def _top_wave(self, blocks: NDArray[np.complex128]) -> Mode:
        """Return the largest eigenvalue of the `blocks`, one for each wave vector, and a real unit eigenvector.

        The real and the imaginary part of the complex plane wave are both eigenvectors. One may vanish, so the longer
        is taken.
        """
        values, vectors = np.linalg.eigh(blocks)  # in rising order, so the last of each block is its largest
        wave_vector = np.unravel_index(values[..., -1].argmax(), blocks.shape[:-2])
        within_cell = vectors[wave_vector][:, -1]
        turns = np.tensordot(np.divide(wave_vector, self.shape), np.indices(self.shape), 1)  # k·x/2π for each cell x
        wave = (np.exp(2j * np.pi * turns)[..., None] * within_cell).ravel()
        longer_part = max(wave.real, wave.imag, key=lambda part: part @ part)
        return float(values[wave_vector][-1]), longer_part / np.linalg.norm(longer_part)
