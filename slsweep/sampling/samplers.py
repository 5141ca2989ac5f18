"""What every sampler offers, and the samplers at one temperature: scans with symmetry moves, and cluster moves.

Tempering, which runs several temperatures together, is in `ladder/`.
"""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Chains
from slsweep.chains.glauber import Glauber
from slsweep.chains.packed import Bits, pack_lanes, random_bits, width
from slsweep.chains.statistics import Statistics, order_threshold
from slsweep.kernels.simd.lanes import flip_lanes, replace_lanes
from slsweep.models import SpinModel
from slsweep.sampling import clusters
from slsweep.sampling.starts import opposed_starts

_TEMPERING_SITES = 1 << 15  # a ladder needs about √n rungs, so it is no help to the largest models

State = TypeVar("State")


@dataclass
class SamplerState:
    """A sampler's chains, which are one batch of independent lanes."""

    chains: Chains
    rng: np.random.Generator

    @property
    def lanes(self) -> int:
        """The number of independent chains."""
        return self.chains.live

    @property
    def bits(self) -> Bits:
        """The states (site, limb)."""
        return self.chains.bits[0]


def sublattice_exchange(model: SpinModel) -> NDArray[np.intp] | None:
    """Return a symmetry that moves one sublattice onto another: a shift by one cell, or the honeycomb's inversion."""
    lattice = model.lattice
    if lattice is None or model.order.kind == "magnetization":
        return None
    sites = np.arange(model.n)
    return sites[::-1] if lattice.basis == 2 else np.roll(sites, model.n // lattice.shape[0])


class SymmetryMoves:
    """Exact moves between ordered phases that a symmetry of the couplings relates."""

    def __init__(self, statistics: Statistics) -> None:
        model = statistics.model
        self._statistics = statistics
        self._exchange = sublattice_exchange(model)
        self._flips = model.spins_can_flip and not model.flip_symmetric and model.order.kind != "overlap"

    def apply(self, bits: Bits, rng: np.random.Generator) -> None:
        """Try each move on a random half of the chains.

        Ordered states are flipped as a whole if the field accepts it. With no field, `Source.draw` does that instead.
        """
        model = self._statistics.model
        batches, n, limbs = bits.shape
        if self._exchange is not None:
            replace_lanes(bits, width(bits), bits.take(self._exchange, axis=1), random_bits(rng, (batches, limbs)))
        if self._flips:
            ordered = n * model.order.size(self._statistics.class_sums(bits)) > order_threshold(n)
            if ordered.any():
                tried = pack_lanes(ordered) & random_bits(rng, (batches, limbs))
                gain = -2 * self._statistics.field_term(bits)  # the fall in energy, to which only the field contributes
                flip_lanes(bits, width(bits), tried & pack_lanes(clusters.accepted(model.level * gain, rng)))


class BaseSampler(ABC, Generic[State]):
    """A way to move chains and record their states. It keeps no chains itself: each method is given their `State`.

    A sampler's moves keep the model's law. They need not be any dynamics whose mixing is being measured. Tempering has
    work to do before it can record states. The defaults below are for a sampler that has none.
    """

    name: ClassVar[str]

    @abstractmethod
    def sweeps_in_move(self, state: State, /) -> int:
        """Return the sweeps that one move counts for against `max_sweeps`."""

    @abstractmethod
    def sweep_equivalents(self, state: State, /) -> float:
        """Return the cost of one move, in sweeps of one batch."""

    @abstractmethod
    def record(self, state: State, count: int, stride: int, /) -> Bits:
        """Return the next `count` states (time, site, limb), `stride` moves apart."""

    def most_moves(self, state: State, /) -> int:
        """Return the most moves that one call of `record` should span."""
        return sys.maxsize

    def ready(self, state: State, /) -> bool:
        """Say whether states can be recorded."""
        return True

    def failed(self, state: State, /) -> bool:
        """Say whether the sampler has spent its budget without becoming `ready`."""
        return False

    def prepare(self, state: State, /) -> None:
        """Work for about a second towards being `ready`."""
        return

    def earlier_burn_in(self, state: State, /) -> int:
        """Return the sweeps of burn-in that each chain had before the sampler was `ready`."""
        return 0

    def earlier_sweeps(self, state: State, /) -> int:
        """Return the sweeps that were run before the sampler was `ready`, summed over the chains."""
        return 0


class Sampler(BaseSampler[SamplerState]):
    """Heat-bath scans of the sites in order, with symmetry moves. The cluster sampler extends it."""

    name: ClassVar[str] = "glauber"
    sweeps_per_move = 1

    def __init__(self, statistics: Statistics) -> None:
        self.model = statistics.model
        self.statistics = statistics
        self.glauber = Glauber(self.model)

    @cached_property
    def symmetries(self) -> SymmetryMoves:
        """The moves between ordered phases, which are tried once before each state is recorded."""
        return SymmetryMoves(self.statistics)

    def sweeps_in_move(self, state: SamplerState) -> int:
        return self.sweeps_per_move

    def sweep_equivalents(self, state: SamplerState) -> float:
        return self.sweeps_per_move

    def start(self, lanes: int, rng: np.random.Generator, bits: Bits | None = None) -> SamplerState:
        """Start from the states `bits`, if they are known to be in equilibrium, and otherwise from opposed states."""
        bits = opposed_starts(self.model, lanes, rng) if bits is None else bits
        return SamplerState(Chains.start(bits, rng), rng)

    def move(self, state: SamplerState, moves: int) -> None:
        """Scan all the sites of every chain so many times, in place."""
        self.glauber.scan(state.chains, moves)

    def record(self, state: SamplerState, count: int, stride: int) -> Bits:
        records = np.empty((count, *state.bits.shape), np.uint64)
        for record in records:
            self.move(state, stride)
            self.symmetries.apply(state.chains.bits, state.rng)
            record[...] = state.bits
        return records


class Cluster(Sampler):
    """The cluster moves of `clusters.py`, between scans."""

    name: ClassVar[str] = "cluster"
    sweeps_per_move = 3

    @cached_property
    def _clusters(self) -> clusters.BondClusters | clusters.GeometricClusters:
        """The cluster move that suits the model: by bonds for Ising spins, and geometric for hardcore particles."""
        return clusters.cluster_move(self.statistics)

    def sweep_equivalents(self, state: SamplerState) -> float:
        """Growing a cluster takes more passes over the sites the wider the system is."""
        return super().sweep_equivalents(state) * (2 + self.model.n**0.5 / 24)

    def move(self, state: SamplerState, moves: int) -> None:
        """Make so many moves in place. Each grows clusters from random sites, and then scans all the sites."""
        for seeds in state.rng.integers(self.model.n, size=(moves, clusters.SEEDS)):
            self._clusters.apply(state.chains, seeds, state.rng)
            self.glauber.scan(state.chains, self.sweeps_per_move)


SAMPLERS: dict[str, type[Sampler]] = {kind.name: kind for kind in (Sampler, Cluster)}


def automatic_samplers(model: SpinModel) -> tuple[str, ...]:
    """Return the names of the samplers that `auto` tries, in order."""
    first = "cluster" if clusters.helps(model) else "glauber"
    return (first, "tempering") if model.n <= _TEMPERING_SITES else (first,)


def samplers_to_try(model: SpinModel, sampler: str) -> tuple[str, ...]:
    """Return the names of the samplers for a section's key `sampler`, in the order in which they are tried."""
    return automatic_samplers(model) if sampler == "auto" else (sampler,)
