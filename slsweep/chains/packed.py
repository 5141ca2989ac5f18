"""Packed states, which hold one bit for each spin (multispin coding).

They are uint64 arrays (batch, site, limb). The *limbs* of a site are 1, 2 or 8 numbers of 64 bits, and their k-th bit
is set if chain k of the batch has its upper value there. A chain's place in its batch is called its *lane*.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bits = NDArray[np.uint64]
ALL = np.uint64(2**64 - 1)
WIDTHS = (64, 128, 512)
"""The numbers of chains that a batch may have."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.uint64) -> NDArray[Any]:
    """Zeros that start on a cache line, where vectors load fastest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous, writable copy that starts on a cache line."""
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def width(bits: Bits) -> tuple[int, ...]:
    """Return a tuple with an item for each limb. numba compiles a kernel for each length of a tuple that it gets."""
    return (0,) * bits.shape[-1]


def pack_lanes(chosen: NDArray[np.bool_]) -> Bits:
    """Booleans (..., lane) as limbs (..., limb)."""
    return np.ascontiguousarray(np.packbits(chosen, axis=-1, bitorder="little")).view(np.uint64)


def unpack_lanes(limbs: Bits, count: int | None = None) -> NDArray[np.bool_]:
    """Limbs (..., limb) as booleans (..., lane), for all lanes or the first `count`."""
    return np.unpackbits(np.ascontiguousarray(limbs).view(np.uint8), -1, count, "little").view(np.bool_)


def pack(states: NDArray[Any]) -> Bits:
    """States (..., chain, site) in either coding, with a multiple of 64 chains."""
    return pack_lanes(np.swapaxes(states > 0, -1, -2))


def unpack(bits: Bits, values: tuple[int, int], count: int | None = None) -> NDArray[np.int8]:
    """The states (..., chain, site) in a model's `values`."""
    states = unpack_lanes(bits, count).view(np.int8)
    if values == (-1, 1):
        for part in np.array_split(states.reshape(-1), 1 + (states.size >> 18)):  # in cache for the second pass
            np.add(part, part, out=part)
            np.subtract(part, 1, out=part)
    return np.swapaxes(states, -1, -2)


def random_bits(rng: np.random.Generator, shape: tuple[int, ...]) -> Bits:
    return rng.bit_generator.random_raw(shape)


def rotated(bits: Bits, lanes: int) -> Bits:
    """Each chain's state in the place of the chain `lanes` before it, among the 64 of a limb."""
    return (bits >> np.uint64(lanes)) | (bits << np.uint64(64 - lanes))
