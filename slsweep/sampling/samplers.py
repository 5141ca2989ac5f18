"""Samplers of the equilibrium law: heat-bath scans with symmetry moves, Wolff's cluster move, and tempering."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Chains
from slsweep.chains.bonds import Bonds
from slsweep.chains.glauber import Glauber
from slsweep.chains.packed import ALL, Bits, aligned_zeros, pack_lanes, random_bits, unpack_lanes, width
from slsweep.chains.statistics import Statistics, order_threshold
from slsweep.kernels.cluster.wolff import STRETCH, flood
from slsweep.kernels.simd.lanes import flip_lanes, replace_lanes, swap_lanes
from slsweep.models import Ising, SpinModel
from slsweep.sampling.convergence import SiteAutocorrelation
from slsweep.sampling.starts import opposed_starts

_CLUSTER_SEEDS = 3  # one seed misses the largest cluster too often, and many seeds flip all the large ones together
_CLUSTER_BRANCHING = 0.9  # correlations die out quickly on a tree where this number is below 1; see `Cluster.helps`
# The pilot run at each rung takes this many samples, this many sweeps apart, after a burn-in of the same length.
_PILOT_SAMPLES, _PILOT_STRIDE = 16, 2
# A rung counts as hot if no site's autocorrelation, averaged over the pilot run, exceeds this. An exponential decay
# with a time of 12 sweeps has this average.
_HOT_AUTOCORRELATION = 0.35
_TEMPERING_SITES = 1 << 15  # a ladder needs about √n rungs, so it is no help to the largest models


@dataclass
class SamplerState:
    """A sampler's chains. Their last batch is at the model's own temperature, and its lanes are independent."""

    chains: Chains
    rng: np.random.Generator

    @property
    def bits(self) -> Bits:
        """The states (site, limb) at the model's own temperature."""
        return self.chains.bits[-1]


def accepted(log_ratio: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Accept each proposal with the chance min(1, exp(log_ratio)), which is Metropolis's rule."""
    return rng.standard_exponential(log_ratio.shape) >= -log_ratio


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
                gain = -2 * self._statistics.field_term(bits)
                flip_lanes(bits, width(bits), tried & pack_lanes(accepted(model.level * gain, rng)))


class Sampler:
    """Heat-bath scans of the sites in order, with symmetry moves. The other samplers extend it.

    A sampler's moves keep the model's law. They need not be any dynamics whose mixing is being measured.
    """

    name: ClassVar[str] = "glauber"
    sweeps_per_move = 1

    def __init__(self, statistics: Statistics) -> None:
        self.model = statistics.model
        self.statistics = statistics
        self.glauber = Glauber(self.model)

    @cached_property
    def symmetries(self) -> SymmetryMoves:
        return SymmetryMoves(self.statistics)

    def sweep_equivalents(self, state: SamplerState) -> float:
        """Return the cost of one move, in sweeps of one batch."""
        return self.sweeps_per_move * len(state.chains.bits)

    def start(self, lanes: int, rng: np.random.Generator, bits: Bits | None = None) -> SamplerState:
        """Start from the states `bits`, if they are known to be in equilibrium, and otherwise from opposed states."""
        bits = opposed_starts(self.model, 1, lanes, rng) if bits is None else bits
        return SamplerState(Chains.start(bits, rng), rng)

    def move(self, state: SamplerState, moves: int) -> None:
        self.glauber.scan(state.chains, moves)

    def share_never_heated(self, state: SamplerState) -> float:
        """Return the share of chains that tempering has not yet taken to its highest temperature."""
        return 0.0

    def record(
        self, state: SamplerState, count: int, stride: int, observe: Callable[[Bits], object] | None = None
    ) -> Bits:
        """Return the next `count` states (time, site, limb), `stride` moves apart. `observe` sees all the batches."""
        records = np.empty((count, *state.bits.shape), np.uint64)
        for record in records:
            self.move(state, stride)
            self.symmetries.apply(state.chains.bits[-1:], state.rng)
            record[...] = state.bits
            if observe:
                observe(state.chains.bits)
        return records


class Cluster(Sampler):
    """Wolff's move on the clusters of a few random sites, between scans. A field accepts or refuses the whole flip."""

    name: ClassVar[str] = "cluster"
    sweeps_per_move = 3

    @staticmethod
    def helps(model: SpinModel) -> bool:
        """Say whether the model is a sparse, unfrustrated Ising model in which correlations can spread far.

        The last is judged by the mean over edges of tanh(β|J|) times the number of edges that lead on from there.
        """
        if not model.spins_can_flip or model.network.is_dense or model.monotone_signs is None:
            return False
        matrix = model.network.csr
        branching = np.tanh(model.level * np.abs(matrix.data)) * (model.network.degrees[matrix.indices] - 1)
        return bool(branching.sum() > _CLUSTER_BRANCHING * matrix.nnz)

    @cached_property
    def _bonds(self) -> Bonds:
        assert isinstance(self.model, Ising)
        return Bonds(self.model)

    def sweep_equivalents(self, state: SamplerState) -> float:
        """Growing a cluster takes more passes over the sites the wider the system is."""
        return super().sweep_equivalents(state) * (2 + self.model.n**0.5 / 24)

    def move(self, state: SamplerState, moves: int) -> None:
        bits = state.chains.bits
        cluster = aligned_zeros(bits.shape)
        waiting = np.zeros(-(-self.model.n // STRETCH) * STRETCH, np.uint8)
        for seeds in state.rng.integers(self.model.n, size=(moves, _CLUSTER_SEEDS)):
            cluster.fill(0)
            bonds = self._bonds.draw(state.bits, state.chains.random)
            flood(seeds, width(bits), bonds, *self._bonds.links, waiting, cluster)
            self._flip(bits, cluster, state.rng)
            self.glauber.scan(state.chains, self.sweeps_per_move)

    def _flip(self, bits: Bits, cluster: Bits, rng: np.random.Generator) -> None:
        """Flip each chain's cluster, if the field accepts it."""
        if not self.model.flip_symmetric:
            gain = self.statistics.field_term(bits ^ cluster) - self.statistics.field_term(bits)
            cluster = cluster & pack_lanes(accepted(self.model.level * gain, rng))[:, None]
        bits ^= cluster


@dataclass
class TemperingState(SamplerState):
    """`rungs` are the values of β or log λ, rising to the model's.

    `heated` (rung, limb) marks the replicas that have been on the hottest rung. `parity` says whether the even or the
    odd rungs are the next to swap with their colder neighbours.
    """

    rungs: NDArray[np.float64]
    heated: Bits
    parity: int = 0


class Tempering(Sampler):
    """Parallel tempering (Hukushima and Nemoto): a few scans on every rung, then swaps between neighbouring rungs.

    Each lane has a ladder of its own, and each rung is one batch.
    """

    name: ClassVar[str] = "tempering"

    def __init__(self, statistics: Statistics) -> None:
        super().__init__(statistics)
        self.sweeps_per_move = 4 if self.model.network.is_dense else 2  # the energy of a dense model is dearer

    def _glauber_at(self, rungs: NDArray[np.float64]) -> Glauber:
        return Glauber(self.model, levels=self.model.level_at(rungs))

    def _pilot(self, chains: Chains, rung: float) -> tuple[float, bool]:
        """Return the standard deviation of the energy at a rung, and whether local moves decorrelate quickly there."""
        glauber = self._glauber_at(np.array([rung]))
        glauber.scan(chains, _PILOT_SAMPLES * _PILOT_STRIDE)
        autocorrelation = SiteAutocorrelation.since(chains.bits[0])
        samples = np.empty((_PILOT_SAMPLES, *chains.bits.shape[1:]), np.uint64)
        for sample in samples:
            glauber.scan(chains, _PILOT_STRIDE)
            sample[...] = chains.bits[0]
        autocorrelation.add(self.statistics, samples)
        return float(self.statistics.energy(samples).std()), autocorrelation.largest < _HOT_AUTOCORRELATION

    def _find_rungs(self, starts: Bits, rng: np.random.Generator) -> NDArray[np.float64]:
        """Cool in steps of one over the energy's standard deviation, so that about half the swaps are accepted.

        The ladder starts at the last rung where local moves quickly forget the opposed `starts`. Chains that were only
        cooled would not do for that test, since they may all lie in one valley and so agree.
        """
        model = self.model
        target = model.inverse_temperature(model.level)
        rungs = [min(target, model.hot_inverse_temperature)]
        chains = Chains.start(starts, rng)
        step = np.inf
        all_hot = True
        while rungs[-1] < target:
            if all_hot:
                chains.bits[...] = starts
            spread, hot = self._pilot(chains, rungs[-1])
            all_hot &= hot
            if all_hot:
                del rungs[:-1]
            step = min(2 * step, 1 / spread if spread else np.inf)
            rungs.append(min(target, rungs[-1] + step))
        return np.array(rungs)

    def start(self, lanes: int, rng: np.random.Generator, bits: Bits | None = None) -> TemperingState:
        """Every rung begins with opposed starts, since states in equilibrium would serve only the coldest."""
        rungs = self._find_rungs(opposed_starts(self.model, 1, self.glauber.widths[0], rng), rng)
        chains = Chains.start(opposed_starts(self.model, rungs.size, lanes, rng), rng)
        return TemperingState(chains, rng, rungs, np.zeros((rungs.size, lanes // 64), np.uint64))

    def move(self, state: SamplerState, moves: int) -> None:
        assert isinstance(state, TemperingState)
        if "ladder" not in state.chains.cache:
            state.chains.cache["ladder"] = self._glauber_at(state.rungs)
        for _ in range(moves):
            state.chains.cache["ladder"].scan(state.chains, self.sweeps_per_move)
            state.heated[0] = ALL
            self._swap(state)

    def _swap(self, state: TemperingState) -> None:
        hot = slice(state.parity, -1, 2)
        cold = slice(state.parity + 1, None, 2)
        energy = self.statistics.energy(state.chains.bits)
        log_ratio = (state.rungs[cold] - state.rungs[hot])[:, None] * (energy[cold] - energy[hot])
        swaps = pack_lanes(accepted(log_ratio, state.rng))
        for words in state.chains.bits, state.heated[:, None]:
            swap_lanes(words[state.parity :], width(words), swaps)
        state.parity ^= 1

    def share_never_heated(self, state: SamplerState) -> float:
        assert isinstance(state, TemperingState)
        return float(1 - unpack_lanes(state.heated[-1]).mean())


SAMPLERS: dict[str, type[Sampler]] = {kind.name: kind for kind in (Sampler, Cluster, Tempering)}


def automatic_samplers(model: SpinModel) -> tuple[str, ...]:
    """Return the names of the samplers that `auto` tries, in order."""
    first = "cluster" if Cluster.helps(model) else "glauber"
    return (first, "tempering") if model.n <= _TEMPERING_SITES else (first,)
