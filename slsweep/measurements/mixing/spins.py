"""What sampled `[mixing]` needs of a spin model: equilibrium draws, starts, and statistics of packed states.

Packed states are bits (batch, site, limb), where a limb is a 64-bit word that holds one site of 64 chains. The chains
of a batch are its "lanes". A statistic maps packed states to an array (batch, lane). A model's "level" is its β or its
fugacity.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains import Chains, Dynamics, Glauber, Statistics, starts
from slsweep.chains.packed import unpack, unpack_lanes, width
from slsweep.chains.statistics import SignedSum, project
from slsweep.kernels.statistics.mixing import count_apart
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.simulation import ROUND_WORK, EnsembleStates, Setup
from slsweep.sampling.source import Run, Source
from slsweep.sampling.starts import annealed_states

OneState = NDArray[np.int8]
Start = OneState | None
"""One state, or None for the `random` start, in which every chain has a state of its own."""
StateFunction = Callable[[EnsembleStates], Reals]

SOURCE_LANES = 128
"""The number of independent chains that give the equilibrium draws."""
SHARED_STATISTICS = 3
"""How many of `SpinSpace.statistics` serve every start."""
QUENCH_FACTOR, QUENCH_SWEEPS = 64, 8
"""A quench multiplies β or the fugacity by the first, and then scans the sites so many times."""
_CACHED_PROJECTIONS = 64  # more than the directions of one search


def _projection(vector_bytes: bytes) -> StateFunction:
    """Return the statistic Σ v_i s_i, for the vector v of doubles with these bytes.

    Where every weight is 0 or ±1 it counts bits, which is the quickest. Otherwise single precision serves, since the
    rounded sum is still a function of the state alone, and any such function gives valid limits.
    """
    vector = np.frombuffer(vector_bytes)
    sites = np.flatnonzero(vector)
    if (np.abs(vector[sites]) == 1).all():
        return SignedSum(sites, 0, vector[sites])
    return partial(project, vector=vector.astype(np.float32), dtype=np.float32)


class SpinSpace:
    """The `StateSpace` of an Ising or hardcore model. Statistics count the spins as ±1 in either family."""

    def __init__(self, dynamics: Dynamics, settings: Mixing) -> None:
        """Prepare the equilibrium sampler and the statistics."""
        self.model = model = dynamics.model
        self.source = Source(model, settings, lanes=SOURCE_LANES)
        self.opposites_mix_alike = model.flip_symmetric and dynamics.flip_equivariant
        self._statistics = Statistics(model)
        self._cached_projection = lru_cache(_CACHED_PROJECTIONS)(_projection)
        self._may_alternate = not dynamics.nonnegative_spectrum

    @property
    def nonlinear_features(self) -> list[StateFunction]:
        """The nonlinear functions that a slow mode may contain.

        A chain that nearly always flips a spin has an eigenvalue near -1, whose mode is the parity.
        """
        return [self.energy, self.parity] if self._may_alternate else [self.energy]

    def draws_a_round(self, run: Run) -> int:
        """Return how many nearly independent states of each chain the sampler can draw between two checkpoints."""
        return self.source.round_draws(run, run.stride)

    def draw(self, run: Run, missing: int) -> tuple[EnsembleStates, float]:
        """Return as many of the `missing` equilibrium draws as one round allows, and the work that they took."""
        count = min(missing, self.draws_a_round(run))
        return self.source.draw(run, count), ROUND_WORK * count / self.draws_a_round(run)

    def named(self, start: str) -> Start:
        """Return the state that a start such as "plus" names, or None for "random", where each chain has its own."""
        return None if start == "random" else starts.named_state(self.model, start)

    def extremes(self, direction: Reals) -> list[OneState]:
        """Return candidates for the worst start. The first two lie furthest along `direction` and against it."""
        model = self.model
        if model.excludes_neighbours:  # a greedy independent set among the sites at which the direction has one sign
            return [starts.greedy_state(model, side) * (side > 0) for side in (direction, -direction)]
        sides = [direction, -direction]
        if model.monotone_signs is None and not model.flip_symmetric:
            sides.append(-model.site_log_odds)  # against the field
        return [np.where(side >= 0, np.int8(1), np.int8(-1)) for side in sides]

    def deep_states(self, rng: np.random.Generator) -> list[OneState]:
        """Return the user's known states, and then the deepest state that simulated annealing finds."""
        return [*self.model.known_states, annealed_states(self.model, rng)[0]]

    def furthest_from(self, state: OneState, others: list[OneState]) -> OneState:
        """Return the opposite of a state where spins can flip, and otherwise the most different of the `others`."""
        return -state if self.model.spins_can_flip else max(others, key=lambda other: np.count_nonzero(other != state))

    def local_minima(self, count: int, rng: np.random.Generator) -> list[OneState]:
        """Return at most `count` different states in which a quench from a random start ends, as candidates for traps.

        The quench runs Glauber dynamics at `QUENCH_FACTOR` times the model's level, where a chain mostly falls into a
        nearby local minimum of the energy and stays there. A model so hot that even this does not freeze it gives
        nearly random states. Those are still valid starts, and the search for traps ranks each by how slowly it really
        decays.
        """
        model = self.model
        cold = Glauber(model.at_level(QUENCH_FACTOR * model.level))
        random_states = starts.start_bits(model, "random", batches=1, lanes=cold.widths[0], rng=rng)
        chains = Chains.start(random_states, rng)
        cold.scan(chains, QUENCH_SWEEPS)
        states = unpack(chains.bits[0], model.values)
        if model.flip_symmetric:
            states = states * states[:, :1]  # make the first spin +1, so that opposite states count as one
        distinct = {state.tobytes(): state.copy() for state in states}
        return list(distinct.values())[:count]

    def initial_states(self, start: Start, batches: int, lanes: int, rng: np.random.Generator) -> EnsembleStates:
        """Return packed states with every chain at `start`, or each at a random state if that is None."""
        if start is None:
            return starts.start_bits(self.model, "random", batches, lanes, rng)
        return starts.repeated(start, batches, lanes)

    def project(self, states: EnsembleStates, vector: Reals) -> Reals:
        """Return Σ vector_i s_i for each of the packed states, as (batch, chain)."""
        return self.projection(vector)(states)

    def projection(self, vector: NDArray[Any]) -> StateFunction:
        """Return the statistic Σ vector_i s_i. The same few vectors recur at every observation, so it is cached."""
        return self._cached_projection(np.asarray(vector, np.float64).tobytes())

    def energy(self, states: EnsembleStates) -> Reals:
        """Return the energy of each of the packed states, as (batch, chain)."""
        return self._statistics.energy(states)

    def parity(self, states: EnsembleStates) -> Reals:
        """Return 1 where an odd number of sites have their upper value, and 0 elsewhere."""
        return unpack_lanes(np.bitwise_xor.reduce(states, axis=1)).astype(np.float64)

    def statistics(self, direction: Reals, starts: list[OneState]) -> list[StateFunction]:
        """Return functions that may tell a chain from equilibrium.

        They are the size of the order parameter, the energy, the projection on `direction`, and then the overlap with
        each of the `starts`.
        """
        projection = self.projection(direction)

        def order(states: EnsembleStates) -> Reals:
            """Return the order parameter's size. A glass's would need two replicas, so the projection stands in."""
            if self.model.order.kind == "overlap":
                return np.abs(projection(states))
            return self.model.order.size(self._statistics.class_sums(states))

        overlaps = [self.projection(np.where(start > 0, 1.0, -1.0)) for start in starts]
        return [order, self.energy, projection, *overlaps]

    def bounding_start(self, batches: int, lanes: int) -> EnsembleStates:
        """Return the pairs from which a bounding chain starts."""
        return starts.bounding_pairs(self.model.n, batches, lanes)

    def count_apart(self, pairs: EnsembleStates) -> NDArray[np.int64]:
        """Return how many pairs of each batch have not met."""
        counts = np.empty(len(pairs), np.int64)
        count_apart(np.ascontiguousarray(pairs), width(pairs), counts)
        return counts


SpinSetup = Setup[Dynamics, SpinSpace]
