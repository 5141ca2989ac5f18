"""The order parameters, which are defined on the sublattices of a graph."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from slsweep.models.lattice import Lattice

OrderKind = Literal["magnetization", "overlap", "two_sublattice", "three_sublattice", "stripe"]
ORDER_KINDS: tuple[OrderKind, ...] = get_args(OrderKind)

# Each component of an order parameter is a weighted sum over the sublattices: (component, sublattice).
# The three sublattices have the weights 1.5·exp(2πik/3), split into their real and imaginary parts.
# The four sublattices of stripes are the sites with (x, y) = (0, 0), (0, 1), (1, 0) and (1, 1), modulo 2.
_COMPONENTS = {
    "magnetization": np.array([[1.0]]),
    "overlap": np.array([[1.0]]),
    "two_sublattice": np.array([[1.0, -1.0]]),
    "three_sublattice": 1.5 * np.array([[1, -0.5, -0.5], [0, math.sqrt(0.75), -math.sqrt(0.75)]]),
    "stripe": np.array([[1.0, 1.0, -1.0, -1.0], [1.0, -1.0, 1.0, -1.0]]),
}
# The sublattices that point up in each perfectly ordered state, where that is not one sublattice a state.
_STRIPES = ((0, 1), (2, 3), (0, 2), (1, 3))


@dataclass(frozen=True, eq=False)
class Order:
    """An order parameter, on spins s = ±1 (an occupied site is +1). `classes` gives each site's sublattice.

    It is the length of the vector `patterns` @ s / n, which is 1 in perfect order. For an overlap, s is the
    product of two replicas' spins.
    """

    kind: OrderKind
    classes: NDArray[np.int8]

    @classmethod
    def plain(cls, kind: OrderKind, n: int) -> "Order":
        """Return an order without sublattices."""
        return cls(kind, np.zeros(n, np.int8))

    @property
    def n_classes(self) -> int:
        return _COMPONENTS[self.kind].shape[1]

    @property
    def patterns(self) -> NDArray[np.float64]:
        """The weight of each site in each component of the order parameter, as (component, site)."""
        return _COMPONENTS[self.kind][:, self.classes]

    def restricted(self, kept: NDArray[np.intp]) -> "Order":
        return Order(self.kind, self.classes[kept])

    def wave_patterns(self, lattice: Lattice) -> NDArray[np.float64]:
        """Return the `patterns` times the cosine and the sine of each of the smallest waves, as (axis, row, site).

        The squares of all their products with s/n add up to the squared size of the order parameter at the smallest
        wave vector, averaged over the axes.
        """
        phases = lattice.wave_phases()[:, None]
        waves = np.concatenate([np.cos(phases) * self.patterns, np.sin(phases) * self.patterns], axis=1)
        return waves / math.sqrt(len(phases))

    def up_sites(self, state: int) -> NDArray[np.bool_]:
        """Return the sites that point up in one of the `n_classes` perfectly ordered states."""
        return np.isin(self.classes, _STRIPES[state]) if self.kind == "stripe" else self.classes == state

    def size(self, sums: NDArray[Any]) -> NDArray[np.float64]:
        """Return the order parameter's length, given the sum of s over each sublattice (the last axis)."""
        n = self.classes.size
        if self.kind == "three_sublattice":
            return 1.5 * np.abs(sums @ np.exp(2j * np.pi * np.arange(3) / 3)) / n
        if self.kind == "stripe":
            return np.linalg.norm(sums @ _COMPONENTS["stripe"].T, axis=-1) / n
        return np.abs(sums[..., 0] - sums[..., 1] if self.kind == "two_sublattice" else sums[..., 0]) / n
