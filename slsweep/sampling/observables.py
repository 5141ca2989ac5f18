"""The observables that are recorded along equilibrium chains. `schema/quantities.py` turns their means into results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, unpack
from slsweep.chains.statistics import Statistics, replica_products
from slsweep.errors import InputError

UserObservables = Mapping[str, Callable[[NDArray[np.int8]], Any]]
_ALWAYS = (
    *("energy", "energy2", "field_term", "magnetization", "magnetization2"),
    *("overlap", "overlap2", "order", "order2", "order4"),
)
_ONLY_STORED = ("link_overlap", "order2_k")
MONITORED = ("energy", "field_term", "magnetization", "overlap", "order")
"""The built-in observables on which convergence is judged.

The field's term Σ h_i s_i/n tells a phase from its opposite, however the spins are named.
"""
_UNPACKED_SITES = 1 << 24  # users' functions get at most about this many bytes of states at once


class Observables:
    """The built-in observables, per site, followed by the user's.

    `names` lists them in order, and `monitored` marks those on which convergence is judged. Without `stored`, those
    that only `[equilibrium]` needs are left out.
    """

    def __init__(self, statistics: Statistics, users: UserObservables, stored: bool) -> None:
        self.statistics = statistics
        self.users = users
        self.stored = stored
        self.built_in = (*_ALWAYS, *_ONLY_STORED) if stored else _ALWAYS
        self.names = (*self.built_in, *users)
        self.monitored = np.array([name in MONITORED for name in self.built_in] + [True] * len(users))

    def __call__(self, bits: Bits, correlated: int = 1) -> NDArray[np.float64]:
        """Evaluate them on states (time, site, limb), giving values (observable, time, lane).

        Where so many consecutive states are strongly `correlated`, one stands for them all in the dearer observables.
        """
        values = self._built_in(bits)
        if self.stored:
            for name, thinned in self._only_stored(bits[::correlated]).items():
                values[name] = thinned.repeat(correlated, axis=0)[: len(bits)]
        return np.array([values[name] for name in self.built_in] + [self._users(name, bits) for name in self.users])

    def over_ladder(self, bits: Bits) -> NDArray[np.float64]:
        """Average the monitored observables over the rungs of states (rung, site, limb), giving (observable, lane)."""
        values = self._built_in(bits)
        return np.array([values[name].mean(axis=0) for name in MONITORED])

    def _built_in(self, bits: Bits) -> dict[str, NDArray[np.float64]]:
        statistics = self.statistics
        model = statistics.model
        sums = statistics.class_sums(bits)
        energy = statistics.energy(bits) / model.n
        magnetization = sums.sum(axis=-1) / model.n
        overlap = _for_both_replicas(statistics.overlap_along(bits, 1)) / model.n
        order = np.abs(overlap) if model.order.kind == "overlap" else model.order.size(sums)
        order2 = order * order
        return {
            "energy": energy,
            "energy2": energy * energy,
            "field_term": statistics.field_term(bits) / model.n if model.spins_can_flip else np.zeros_like(energy),
            # Where a state is as likely as its opposite, the mean over the two is recorded.
            "magnetization": np.zeros_like(energy) if model.flip_symmetric else magnetization,
            "magnetization2": magnetization * magnetization,
            "overlap": np.abs(overlap) if model.flip_symmetric else overlap,
            "overlap2": overlap * overlap,
            "order": order,
            "order2": order2,
            "order4": order2 * order2,
        }

    def _only_stored(self, bits: Bits) -> dict[str, NDArray[np.float64]]:
        """Those that the model's family or graph lacks are recorded as 0."""
        statistics = self.statistics
        model = statistics.model
        values = dict.fromkeys(_ONLY_STORED, np.zeros((len(bits), 64 * bits.shape[2])))
        products = replica_products(bits)
        if model.spins_can_flip:
            values["link_overlap"] = _for_both_replicas(statistics.mean_link(products))
        if model.network.geometry and model.order.kind == "overlap":
            values["order2_k"] = _for_both_replicas(statistics.wave_square(products)) / model.n**2
        elif model.network.geometry:
            values["order2_k"] = statistics.wave_square(bits) / model.n**2
        return values

    def _users(self, name: str, bits: Bits) -> NDArray[np.float64]:
        model = self.statistics.model
        values = []
        for part in np.array_split(bits, min(len(bits), 1 + 64 * bits.size // _UNPACKED_SITES)):
            states = np.ascontiguousarray(unpack(part, model.values)).reshape(-1, model.n)
            values.append(observed(name, self.users[name], states))
        return np.concatenate(values).reshape(len(bits), -1)


def _for_both_replicas(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lanes 2k and 2k + 1 are two replicas. Give both the value (time, lane) that the first holds for the pair."""
    return values[:, ::2].repeat(2, axis=1)


def observed(name: str, function: Callable[[NDArray[np.int8]], Any], states: NDArray[np.int8]) -> NDArray[np.float64]:
    """Call a user's observable on states (state, site), and check what it returns."""
    values = np.asarray(function(states))
    if values.shape != (len(states),) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"the observable '{name}' must give one finite real number for each state (row)")
    return values.astype(np.float64)
