"""Gaussian observations of packed states, in single precision, for 64 lanes at a time, or of one unpacked chain."""

from typing import Any

import numpy as np

from slsweep.kernels.glauber.heat_bath import GENERATOR_LIMBS
from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import convert, reinterpret, scratch, square_root, view, where, zeros

# The bits of √½ and of 1 in single precision.
_ROOT_HALF, _ONE = 0x3F3504F3, 0x3F800000
_LOG_2 = np.log(2)
# A stronger signal already fixes every spin, and sums of such signals could overflow single precision.
LARGEST_SIGNAL = 1e25
u64 = np.uint64


@inlined
def _log(x: Any) -> Any:
    """The logarithm of positive numbers: the exponent's bits, plus a series for a mantissa between √½ and √2."""
    shifted = reinterpret(x, np.uint32) + (_ONE - _ROOT_HALF)
    mantissa = reinterpret((shifted & 0x7FFFFF) + _ROOT_HALF, np.float32)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = (((z * (2 / 9) + 2 / 7) * z + 2 / 5) * z + 2 / 3) * z + 2
    return (convert(shifted >> 23, np.float32) - 127) * _LOG_2 + s * series


@inlined
def _fill_normals(generator: Any, room: Any) -> None:
    """64 standard normals by Box and Muller. The radius has 40 random bits, and so reaches 7.5."""
    coarse, rest = reinterpret(random_word(generator), np.uint32), reinterpret(random_word(generator), np.uint32)
    uniform = convert(coarse, np.float32) * 2.0**-32 + (convert(rest & 0xFF, np.float32) + 0.5) * 2.0**-40
    radius = square_root(_log(uniform) * -2)
    radius = reinterpret(reinterpret(radius, np.uint32) ^ ((rest >> 8) << 31), np.float32)
    angle = (convert(rest >> 9, np.float32) - (2**22 - 0.5)) * (np.pi / 2**23)
    z = angle * angle
    sine = ((((z * (-1 / 39916800) + 1 / 362880) * z - 1 / 5040) * z + 1 / 120) * z - 1 / 6) * z + 1
    cosine = (((((z * (1 / 479001600) - 1 / 3628800) * z + 1 / 40320) * z - 1 / 720) * z + 1 / 24) * z - 0.5) * z + 1
    halves = view(room, 0, radius)
    halves[0], halves[1] = radius * angle * sine, radius * cosine


@hot_kernel
def add_noise(values: Any, state: Any, size: float, room: Any) -> None:
    """Add `size` times a standard normal to each of the `values` (row, 64)."""
    none, generator = zeros(np.float32, 64), scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    rows = view(values, 0, none)
    open_generator(generator, state)
    for row in range(values.shape[0]):
        _fill_normals(generator, room)
        rows[row] += view(room, 0, none)[0] * size
    close_generator(generator, state)


@hot_kernel
def spread_spins(bits: Any, size: float, spins: Any) -> None:
    """Unpack the `bits` into `spins` (batch, limb, site, lane), as +`size` for a set bit and -`size` otherwise."""
    lower = zeros(np.float32, 64) - size
    rows, row = view(spins, 0, lower), 0
    for batch in range(bits.shape[0]):
        for limb in range(bits.shape[2]):
            for site in range(bits.shape[1]):
                rows[row] = where(bits[batch, site, limb], size, lower)
                row += 1


@hot_kernel
def observe_sums(
    bits: Any, state: Any, time: float, starts: Any, sites: Any, signs: Any, weights: Any, tilts: Any, room: Any
) -> None:
    """Fill `tilts` (batch, limb, site, lane) with F(time·Fᵀx + √time·g).

    Column k of F is √weights[k] times its `signs` on its `sites`, which run from starts[k] to starts[k + 1].
    """
    none, generator = zeros(np.float32, 64), scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    n, limbs = bits.shape[1], bits.shape[2]
    for batch in range(bits.shape[0]):
        for limb in range(limbs):
            own = view(tilts, (batch * limbs + limb) * n * 64, none)
            for site in range(n):
                own[site] = none
            for column in range(weights.size):
                first, last, total = u64(starts[column]), u64(starts[column + 1]), none
                for entry in range(first, last):
                    total = where(bits[batch, sites[entry], limb], total + signs[entry], total - signs[entry])
                _fill_normals(generator, room)
                signal = min(time * weights[column], LARGEST_SIGNAL)
                seen = total * signal + view(room, 0, none)[0] * np.sqrt(signal)
                for entry in range(first, last):
                    own[sites[entry]] += seen * signs[entry]
    close_generator(generator, state)


@kernel
def observe_chains(states: Any, state: Any, time: float, starts: Any, sites: Any, signs: Any, weights: Any) -> Any:
    """Return twice the same tilts for unpacked `states` (chain, site), which hold zeros and ones."""
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    shifts, normals, used = np.zeros(states.shape), np.empty(64, np.float32), u64(64)
    for chain in range(len(states)):
        spins, own = states[chain], shifts[chain]
        for column in range(weights.size):
            if used == 64:
                _fill_normals(generator, normals)
                used = u64(0)
            first, last, total = u64(starts[column]), u64(starts[column + 1]), 0.0
            entry = first
            while entry < last:
                total += signs[entry] * (2 * spins[sites[entry]] - 1)
                entry += u64(1)
            signal = min(time * weights[column], LARGEST_SIGNAL)
            seen = 2 * (total * signal + normals[used] * np.sqrt(signal))
            used += u64(1)
            while first < last:
                own[sites[first]] += seen * signs[first]
                first += u64(1)
    close_generator(generator, state)
    return shifts
