"""The observables that are recorded along equilibrium chains. `schema/quantities.py` turns their means into results."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, unpack
from slsweep.chains.statistics import SignedSum, Statistics, replica_products
from slsweep.schema.observables import Requests, observed, replicas_of

_ALWAYS = (
    *("energy", "energy2", "field_term", "magnetization", "magnetization2"),
    *("staggered", "overlap", "overlap2", "order", "order2", "order4"),
)
_ONLY_STORED = ("link_overlap", "order2_k")
MONITORED = ("energy", "field_term", "magnetization", "staggered", "overlap", "order")
"""The built-in observables on which convergence is judged.

The field's term Σ h_i s_i/n tells a phase from its opposite, however the spins are named. Renaming spins turns a
ferromagnet's magnetisation into the staggered one, so both are watched, or the renamed model would have an easier test.
"""
_UNPACKED_SITES = 1 << 24  # users' functions get at most about this many bytes of states at once


class Observables:
    """The built-in observables, per site, followed by those of the `requests`.

    Their values are the rows of one array, with a row for each component of a vector. `monitored` marks the rows on
    which convergence is judged. Without `requests`, what only `[equilibrium]` needs is left out.
    """

    def __init__(self, statistics: Statistics, requests: Requests | None = None) -> None:
        self.statistics = statistics
        self._stored = requests is not None
        self.requests = requests or Requests()
        built_in = (*_ALWAYS, *_ONLY_STORED) if self._stored else _ALWAYS
        self._shapes = dict.fromkeys(built_in, ()) | self.requests.shapes
        monitored = [name in MONITORED or name in self.requests.observables for name in self._shapes]
        self.monitored = np.repeat(monitored, [math.prod(shape) for shape in self._shapes.values()])

    def __call__(self, bits: Bits, correlated: int = 1) -> NDArray[np.float64]:
        """Evaluate them on states (time, site, limb), giving values (row, time, lane).

        Where so many consecutive states are strongly `correlated`, one stands for them all in the dearer observables.
        """
        values = self._built_in(bits)
        if self._stored:
            for name, thinned in self._only_stored(bits[::correlated]).items():
                values[name] = thinned.repeat(correlated, axis=-2)[..., : len(bits), :]
        if self.requests.order_bins:
            values["order_histogram"] = np.equal.outer(
                range(self.requests.order_bins), self.requests.bin_of(values["order"])
            )
        values |= {name: self._users(name, bits) for name in self.requests.observables}
        return np.concatenate([values[name].reshape(-1, *values["order"].shape) for name in self._shapes])

    def by_name(self, rows: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Split an array (row, ...) into the observables. The component of a vector is its first axis."""
        built_in = len(self._shapes) - len(self.requests.shapes)
        return dict(zip(self._shapes, rows[:built_in], strict=False)) | self.requests.by_name(rows[built_in:])

    def _built_in(self, bits: Bits) -> dict[str, NDArray[np.float64]]:
        """Return the energy, magnetization, overlap and order parameter per site, and their powers, as (time, lane)."""
        statistics = self.statistics
        model = statistics.model
        sums = statistics.class_sums(bits)
        energy = statistics.energy(bits) / model.n
        magnetization = sums.sum(axis=-1) / model.n
        overlap = _for_both_replicas(statistics.overlap_along(bits, 1)) / model.n
        order = np.abs(overlap) if model.order.kind == "overlap" else model.order.size(sums)
        order2 = order * order
        is_staggered = model.order.kind == "two_sublattice" and model.spins_can_flip and not model.has_no_field
        return {
            "energy": energy,
            "energy2": energy * energy,
            "field_term": statistics.field_term(bits) / model.n if model.spins_can_flip else np.zeros_like(energy),
            # Where a state has the energy of its opposite, the mean over the two is recorded.
            "magnetization": np.zeros_like(energy) if model.has_no_field else magnetization,
            "magnetization2": magnetization * magnetization,
            "staggered": (sums[..., 0] - sums[..., 1]) / model.n if is_staggered else np.zeros_like(energy),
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
        if self.requests.distances and model.order.kind == "overlap":
            values["correlation"] = _for_both_replicas(self._correlations(products))
        elif self.requests.distances:
            values["correlation"] = self._correlations(bits)
        return values

    @cached_property
    def _pairs(self) -> list[SignedSum]:
        """For each requested distance, the function that sums s_i·s_j over the pairs of sites so far apart."""
        lattice = self.statistics.model.network.geometry
        assert lattice is not None
        return [SignedSum(*lattice.pairs_at(distance)) for distance in self.requests.distances]

    def _correlations(self, bits: Bits) -> NDArray[np.float64]:
        """The mean of s_i s_j at each distance, which is NaN where the lattice has no such pair."""
        return np.array([pairs(bits, bits) / (pairs.size or math.nan) for pairs in self._pairs])

    def _users(self, name: str, bits: Bits) -> NDArray[np.float64]:
        """Return one of the user's observables as (component, time, lane)."""
        model = self.statistics.model
        function, length = self.requests.observables[name], self.requests.lengths.get(name)
        replicas = replicas_of(function)
        values = []
        for part in np.array_split(bits, min(len(bits), 1 + 64 * bits.size // _UNPACKED_SITES)):
            states = unpack(part, model.values).reshape(-1, model.n)
            arguments = (np.ascontiguousarray(states[replica::replicas]) for replica in range(replicas))
            values.append(observed(name, function, *arguments, length=length).repeat(replicas, axis=0))
        return np.concatenate(values).T.reshape(length or 1, len(bits), -1)


def _for_both_replicas(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lanes 2k and 2k + 1 are two replicas. Give both the value (..., lane) that the first holds for the pair."""
    return values[..., ::2].repeat(2, axis=-1)
