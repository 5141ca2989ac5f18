"""The quantities that are recorded along equilibrium chains."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Statistics
from slsweep.chains.packed import Bits, unpack
from slsweep.errors import InputError

Observables = Mapping[str, Callable[[NDArray[np.int8]], Any]]
BUILT_IN = ("energy", "energy2", "magnetization", "overlap", "order", "order2", "order4")
_UNPACKED_SITES = 1 << 24


class Quantities:
    """The built-in quantities, per site, and then the user's. Convergence is judged on those `watched`."""

    def __init__(self, statistics: Statistics, observables: Observables) -> None:
        model = statistics.model
        self.statistics, self.observables = statistics, observables
        self.symmetric = model.flip_symmetric
        self.names = (*BUILT_IN, *observables)
        ignored = {"energy2", "order2", "order4", *(["magnetization"] if self.symmetric else [])}
        self.watched = np.array([k >= len(BUILT_IN) or name not in ignored for k, name in enumerate(self.names)])

    def __call__(self, bits: Bits) -> NDArray[np.float64]:
        """From states (time, site, limb) to values (quantity, time, lane)."""
        statistics, model = self.statistics, self.statistics.model
        sums = statistics.class_sums(bits)
        energy = statistics.energy(bits) / model.n
        overlap = statistics.overlap_along(bits, 1)[:, ::2].repeat(2, axis=1) / model.n
        order = np.abs(overlap) if model.order.kind == "overlap" else model.order.size(sums)
        square = order * order
        signed = sums.sum(axis=-1) / model.n, np.abs(overlap) if self.symmetric else overlap
        own = [self._observe(name, bits) for name in self.observables]
        return np.array([energy, energy * energy, *signed, order, square, square * square, *own])

    def _observe(self, name: str, bits: Bits) -> NDArray[np.float64]:
        model, values = self.statistics.model, []
        for part in np.array_split(bits, min(len(bits), 1 + 64 * bits.size // _UNPACKED_SITES)):
            states = np.ascontiguousarray(unpack(part, model.values)).reshape(-1, model.n)
            values.append(observed(name, self.observables[name], states))
        return np.concatenate(values).reshape(len(bits), -1)


def observed(name: str, function: Callable[[NDArray[np.int8]], Any], states: NDArray[np.int8]) -> NDArray[np.float64]:
    values = np.asarray(function(states))
    if values.shape != (len(states),) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"the observable '{name}' must give one finite real number for each state (row)")
    return values.astype(np.float64)
