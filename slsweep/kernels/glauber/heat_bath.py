"""The choice of a new spin in 64 lanes with real-valued fields, by the heat bath or the Metropolis rule.

The first 16 bits of a lane's uniform U, its *cell*, and a single-precision probability decide nearly every lane. That
is the *screen*. A lane whose U lies within the known rounding error of its probability is *settled* apart, in double
precision and with 53 more random bits. So the choice is exact to double precision, and rare moves keep their rate.

A chain may run on a posterior of its own. `tilts` (batch, limb, site, lane) are added to β·field, and the bits of
`held` (batch, site, limb) stay at their upper value. `metropolis` is True for that rule. Each of the three may be None,
and the compiler then removes its code.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined
from slsweep.kernels.simd.random import random_word, uniform_at
from slsweep.kernels.simd.vectors import clip, convert, floor, reinterpret, view, where, zeros

GENERATOR_LIMBS = 16
_CELLS = 65536
_SCREEN_ERROR = 2.5e-5  # a quarter of the relative error of `_exp2`, and single precision's rounding
_LARGEST_BETA = 1e30  # beyond it, fields too small for single precision could matter
_TO_EXPONENT = -2 / np.log(2)
f32, u64 = np.float32, np.uint64


@inlined
def draw_cells(generator: Any) -> Any:
    """The first 16 bits of each lane's uniform."""
    return convert(reinterpret(random_word(generator), np.uint16), np.float32)


@inlined
def _exp2(x: Any) -> Any:
    """Return 2^x to a relative error of 8e-5, which moves a heat-bath probability by at most a quarter of that."""
    whole = floor(x)
    r = x - whole
    series = ((r * 0.078024521 + 0.22606716) * r + 0.69583356) * r + 0.9999252
    return reinterpret(reinterpret(series, np.int32) + (convert(whole, np.int32) << 23), np.float32)


@inlined
def screen(fields: Any, beta: float, field_error: float, cells: Any) -> Any:
    """Return masks of the lanes that the heat bath surely makes +1, and of those that are left to `settle`."""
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
def _screen_flips(fields: Any, beta: float, field_error: float, cells: Any, own: Any) -> Any:
    """The same as `screen` for the Metropolis rule, where `own` holds the present spins.

    A lane at +1 compares 1 - U with its chance of a flip, so that in every lane a small U leads to +1. Two chains that
    share U then agree as often as they can.
    """
    error = 2 * beta * field_error
    if error > 1:
        return u64(0), ~u64(0)
    slack = f32(_CELLS * (4 * _SCREEN_ERROR + error * (1 + error)))  # e^x - 1 ≤ x + x² for x ≤ 1
    none = zeros(np.float32, 64)
    inverse = _exp2(clip(where(own, none - fields, fields) * f32(beta * _TO_EXPONENT), 40))
    cells = where(own, (none + (_CELLS - 1)) - cells, cells)
    flips = (cells + (slack + f32(1))) * inverse < _CELLS
    stays = (cells - slack) * inverse > _CELLS
    return (flips & ~own) | (stays & own), ~(flips | stays)


@inlined
def screen_lanes(fields: Any, beta: float, field_error: float, cells: Any, tilt: Any, own: Any, metropolis: Any) -> Any:
    """Screen with either rule. Only the heat bath takes a `tilt`."""
    if beta > _LARGEST_BETA:
        return u64(0), ~u64(0)
    if metropolis is not None:
        return _screen_flips(fields, beta, field_error, cells, own)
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
def rest_of_uniform(key: Any) -> float:
    """Return a lane's position inside its cell, from SplitMix64 of a `key` that no other update uses."""
    return uniform_at(u64(0), key)


@inlined
def settle(tilt: float, cell: float, key: Any) -> Any:
    """Return 1 if the heat bath makes a lane +1, where `tilt` is its exact β·field."""
    rest = rest_of_uniform(key)
    smaller = _CELLS / (1 + np.exp(2 * abs(tilt)))
    return u64(cell + rest < smaller if tilt < 0 else (_CELLS - 1 - cell) + (1 - rest) > smaller)


@inlined
def settle_lane(tilt: float, cells: Any, key: Any, lane: Any, own: Any, metropolis: Any) -> Any:
    """Settle one lane with either rule, and return a mask that holds its new spin."""
    if metropolis is None:
        return settle(tilt, cells[lane], key + lane) << lane
    rest = rest_of_uniform(key + lane)
    if own >> lane & u64(1):
        return u64((_CELLS - 1 - cells[lane]) + (1 - rest) > _CELLS * np.exp(-2 * tilt)) << lane
    return u64(cells[lane] + rest < _CELLS * np.exp(2 * tilt)) << lane
