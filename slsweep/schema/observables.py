"""Users' observables: how many replicas they take, what they return, and what else `[equilibrium]` is asked for."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError

VECTOR_DIM = "vector_index"
"""The dimension along the observables that return vectors. The shorter ones are padded with NaN."""


def replicas_of(function: Callable[..., Any]) -> int:
    """Return 2 for a function that needs two positional arguments, and otherwise 1."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return 1
    needed = [each for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]
    return 2 if len(needed) == 2 else 1


def length_of(function: Callable[..., Any], states: NDArray[np.int8]) -> int | None:
    """Return the length of the vector that an observable gives for each of these states, or None if it gives none."""
    with np.errstate(all="ignore"):
        shape = np.shape(function(*(states.copy() for _ in range(replicas_of(function)))))
    return shape[1] if len(shape) == 2 and shape[0] == len(states) and shape[1] else None


def observed(name: str, function: Callable[..., Any], *states: Any, length: int | None = None) -> NDArray[np.float64]:
    """Call an observable on each replica's states (state, site). It must give a number a state, or `length` numbers."""
    if replicas_of(function) != len(states):
        raise InputError(f"the observable '{name}' takes two replicas, and only one is available here")
    values = np.asarray(function(*states))
    shape = (len(states[0]),) if length is None else (len(states[0]), length)
    if values.shape != shape or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        wanted = "one finite real number" if length is None else f"{length} finite real numbers"
        raise InputError(f"the observable '{name}' must give {wanted} for each state (row)")
    return values.astype(np.float64)


class Requests(NamedTuple):
    """What `[equilibrium]` is asked to measure beyond the built-in quantities.

    `lengths` gives the length of each of the `observables` that returns a vector. `order_bins` is the number of bins
    of the order parameter's histogram, or 0 for none, and `distances` are those of the correlation function.
    """

    observables: Mapping[str, Callable[..., Any]] = {}
    lengths: Mapping[str, int] = {}
    order_bins: int = 0
    distances: tuple[int, ...] = ()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each requested mean, beginning with the user's observables."""
        shapes = {name: (self.lengths[name],) if name in self.lengths else () for name in self.observables}
        built_in = {"order_histogram": self.order_bins, "correlation": len(self.distances)}
        return shapes | {name: (length,) for name, length in built_in.items() if length}

    @property
    def rows(self) -> int:
        """The number of requested means, with each component of a vector counted."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    def by_name(self, rows: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Split an array (row, ...) into the requested means. The component of a vector is its first axis."""
        named = {}
        for name, shape in self.shapes.items():
            named[name] = rows[: shape[0]] if shape else rows[0]
            rows = rows[math.prod(shape) :]
        return named

    @property
    def needs_two_replicas(self) -> bool:
        return any(replicas_of(function) == 2 for function in self.observables.values())

    def bin_of(self, sizes: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the bin of each size of the order. A size on an edge, up to rounding, belongs to the upper bin."""
        return np.minimum((sizes * self.order_bins + 1e-9).astype(np.intp), self.order_bins - 1)
