"""The heat-bath choice for 64 lanes with real-valued fields.

Sixteen random bits a lane and a single-precision probability settle nearly every lane. A lane that lies within
the known rounding error of its threshold is settled again, in double precision with 53 more random bits, so the
choice is exact to double precision and rare moves keep their rate.

A chain may run on a posterior of its own. `tilts` (batch, limb, site, lane) are added to β·field, and the bits of
`held` (batch, site, limb) stay at their upper value. Either may be None, which is compiled away.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined
from slsweep.kernels.simd.random import random_word
from slsweep.kernels.simd.vectors import clip, convert, floor, reinterpret, view, zeros

GENERATOR_LIMBS = 16
_CELLS = 65536
_SCREEN_ERROR = 2.5e-5
_LARGEST_BETA = 1e30  # beyond it, fields too small for single precision could matter
_TO_EXPONENT = -2 / np.log(2)
f32, u64 = np.float32, np.uint64


@inlined
def draw_cells(generator: Any) -> Any:
    """The first 16 bits of each lane's uniform."""
    return convert(reinterpret(random_word(generator), np.uint16), np.float32)


@inlined
def _exp2(x: Any) -> Any:
    """To a relative error of 8e-5, which moves a probability by a quarter of that."""
    whole = floor(x)
    r = x - whole
    series = ((r * 0.078024521 + 0.22606716) * r + 0.69583356) * r + 0.9999252
    return reinterpret(reinterpret(series, np.int32) + (convert(whole, np.int32) << 23), np.float32)


@inlined
def screen(fields: Any, beta: float, field_error: float, cells: Any) -> Any:
    """Masks of the lanes that surely become +1, and of those left to `settle`."""
    slack = f32(_CELLS * (_SCREEN_ERROR + beta * field_error / 2))
    inverse = _exp2(clip(fields * f32(beta * _TO_EXPONENT), 40)) + 1
    plus = (cells + (slack + f32(1))) * inverse < _CELLS
    minus = (cells - slack) * inverse > _CELLS
    return plus, ~(plus | minus)


@inlined
def site_tilts(tilts: Any, batch: int, limb: int, site: Any) -> Any:
    """The tilts of a site's 64 lanes."""
    if tilts is None:
        return None
    first = ((batch * tilts.shape[1] + limb) * tilts.shape[2] + np.int64(site)) * 64
    return view(tilts, first, zeros(np.float32, 64))[0]


@inlined
def screen_tilted(fields: Any, beta: float, field_error: float, cells: Any, tilt: Any) -> Any:
    if beta > _LARGEST_BETA:
        return u64(0), ~u64(0)
    if tilt is None:
        return screen(fields, beta, field_error, cells)
    return screen(fields * f32(beta) + tilt, 1.0, 2 * beta * field_error, cells)


@inlined
def lane_tilt(tilt: Any, lane: Any) -> float:
    return 0.0 if tilt is None else np.float64(tilt[lane])


@inlined
def held_lanes(held: Any, batch: int, limb: int, site: Any) -> Any:
    return u64(0) if held is None else held[batch, site, limb]


@inlined
def settle(tilt: float, cell: float, key: Any) -> Any:
    """1 if the lane becomes +1 under the exact β·field. The rest of its uniform is SplitMix64 of a `key` of its own."""
    z = key * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    rest = ((z ^ (z >> u64(31))) >> u64(11)) * 2.0**-53
    smaller = _CELLS / (1 + np.exp(2 * abs(tilt)))
    return u64(cell + rest < smaller if tilt < 0 else (_CELLS - 1 - cell) + (1 - rest) > smaller)
