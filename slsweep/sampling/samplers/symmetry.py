"""Exact moves between phases that a symmetry relates."""

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, pack_lanes, random_bits, width
from slsweep.chains.statistics import Statistics
from slsweep.kernels.simd.lanes import flip_lanes, replace_lanes
from slsweep.models import Ising, SpinModel
from slsweep.sampling.site_memory import order_threshold


def accepted(log_ratio: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Metropolis's rule."""
    return rng.standard_exponential(log_ratio.shape) >= -log_ratio


def flip_within(statistics: Statistics, bits: Bits, sites: Bits, rng: np.random.Generator) -> None:
    """Flip each chain's `sites`, which must leave the weight of its edges as it is, if the field accepts."""
    model = statistics.model
    assert isinstance(model, Ising)
    if not model.flip_symmetric:
        gain = statistics.field_term(bits ^ sites) - statistics.field_term(bits)
        sites = sites & pack_lanes(accepted(model.beta * gain, rng))[:, None]
    bits ^= sites


def _sublattice_exchange(model: SpinModel) -> NDArray[np.intp] | None:
    """A symmetry that moves one sublattice onto another: a shift by one cell, or the honeycomb's inversion."""
    lattice, sites = model.lattice, np.arange(model.n)
    if lattice is None or model.order.kind == "magnetization":
        return None
    return sites[::-1] if lattice.basis == 2 else np.roll(sites, model.n // lattice.shape[0])


class Symmetries:
    def __init__(self, statistics: Statistics) -> None:
        model = statistics.model
        self._statistics, self._exchange = statistics, _sublattice_exchange(model)
        self._beta = model.beta if isinstance(model, Ising) else 0.0
        self._flips = isinstance(model, Ising) and not model.flip_symmetric and model.order.kind != "overlap"

    def apply(self, bits: Bits, rng: np.random.Generator) -> None:
        """Try each move on a random half of the chains. With no field the global sign needs no move."""
        batches, n, limbs = bits.shape
        if self._exchange is not None:
            replace_lanes(bits, width(bits), bits.take(self._exchange, axis=1), random_bits(rng, (batches, limbs)))
        if self._flips:
            order = self._statistics.model.order.size(self._statistics.class_sums(bits))
            ordered = n * order > order_threshold(n)
            if ordered.any():
                tried = pack_lanes(ordered) & random_bits(rng, (batches, limbs))
                gain = -2 * self._statistics.field_term(bits)
                flip_lanes(bits, width(bits), tried & pack_lanes(accepted(self._beta * gain, rng)))
