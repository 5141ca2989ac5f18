"""What every sampled part of `[mixing]` shares: ensembles of chains, and the rule that sets their sizes.

An ensemble is made of batches. The chains of a batch, its lanes, may share their sequence of sites, so only batches are
independent of each other, and every error is taken over batches.

A "limb" is a 64-bit word that holds one site of 64 lanes, and a dynamics' `widths` are the numbers of lanes that it can
run in a batch, in increasing order. "Work" is a fixed price of computing, of about a second a unit. A "round" is the
work between two checkpoints.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains import Chains, Dynamics
from slsweep.chains.packed import aligned
from slsweep.measurements.mixing.curves import Clock
from slsweep.models import CompleteNetwork

EnsembleStates = NDArray[Any]
"""The states of an ensemble, with the batch as the first axis. Spins are packed as (batch, site, limb)."""

ROUND_WORK = 1.0
"""The work between two checkpoints, in the units of `spin_step_work`."""
CURVE_WORK = 2.0
"""The work that one curve may take before it must do with fewer chains."""
CALL_WORK = 1e-3
"""The work that even the smallest run of the chains is charged, for the time that Python takes around it."""
MOST_CHAINS = 1 << 16
"""So many chains give a probability a standard error of at most 0.002, which is finer than any plot shows."""
DEFAULT_PRECISION, COARSEST_PRECISION = 0.01, 0.04
"""A precision coarser than the first runs fewer chains, down to a sixteenth of them at the second. With fewer still,
the decay from a slow start of a small model is hardly clear."""
WIDE_BATCH_SITES = 64
"""From so many sites on, the lanes of a batch are nearly independent after a few sweeps, so batches may be wide."""
MOST_BITS = 1 << 31
"""The memory for the states of one ensemble: 256 MB."""


class Stepper(Protocol):
    """The part of a dynamics that an ensemble needs. Spin chains and the chains of mixtures both have it."""

    reversible: bool
    nonnegative_spectrum: bool

    def advance(self, chains: Chains, steps: int) -> None:
        """Move every chain on by so many steps, in place."""


class StateSpace(Protocol):
    """The functions of the states from which slow modes are built. Each returns an array (batch, lane)."""

    def project(self, states: EnsembleStates, vector: Reals) -> Reals:
        """Return the linear function Σ vector_i·x_i of each chain's state x."""

    @property
    def nonlinear_features(self) -> Sequence[Callable[[EnsembleStates], Reals]]:
        """The further functions of a state, such as its energy, that a slow mode may contain."""


_Stepper = TypeVar("_Stepper", bound=Stepper, covariant=True)
_Space = TypeVar("_Space", bound=StateSpace, covariant=True)


@dataclass(frozen=True)
class Setup(Generic[_Stepper, _Space]):
    """What stays fixed during one measurement.

    `budget` is the most steps that any chain may take. `step_work` gives the work of one step of a batch with so many
    lanes. `chain_share` is the share of the usual number of chains that the precision asked for needs.
    """

    dynamics: _Stepper
    space: _Space
    clock: Clock
    budget: int
    epsilon: float
    step_work: Callable[[int], float]
    chain_share: float = 1

    def lag(self, steps: float) -> int:
        """Round `steps` to a whole lag of at least one step, at which to measure an autocorrelation.

        If the chain may have negative eigenvalues λ, the lag is even, so that λ^lag equals |λ|^lag.
        """
        if self.dynamics.nonnegative_spectrum:
            return max(1, round(steps))
        return 2 * max(1, round(steps / 2))


def count_by_batch(bits: EnsembleStates) -> NDArray[np.float32]:
    """Return for each batch and site the number of chains whose bit is set, from packed bits (batch, site, limb)."""
    return np.bitwise_count(bits).sum(axis=2, dtype=np.float32)


def chain_share(precision: float) -> float:
    """Return the share of the default number of chains that gives this relative `precision`, between 1/16 and 1.

    Errors fall as one over the square root of the number of chains.
    """
    precision = float(np.clip(precision, DEFAULT_PRECISION, COARSEST_PRECISION))
    return (DEFAULT_PRECISION / precision) ** 2


def spin_step_work(dynamics: Dynamics, lanes: int) -> float:
    """Return the work of one step of one batch of spin chains.

    Work decides how many chains run, and so it is part of the method. One unit was about a second of one core when
    these prices were set. They follow no kernel's forecast, so that a faster kernel changes no result.
    """
    # The price is in nanoseconds for one update of one site in one chain.
    network = dynamics.model.network
    # On the complete graph an update needs only the total spin, so it is priced as on a sparse graph.
    degree = 4 if isinstance(network, CompleteNetwork) else network.mean_degree
    if dynamics.widths[-1] >= 512:  # all the lanes of a batch are updated at once, as the bits of a vector
        price = (14 + 2 * degree) * (1 if lanes > 128 else 0.7) / lanes
    else:
        price = min(0.25 + degree / 50, 1.5 + degree / 110)
        price += 3 if dynamics.steps_per_sweep < network.n else 0  # a step is more than a heat-bath update
    price += 0 if dynamics.known_stationary else 17  # a user's function
    return 1e-9 * price * lanes * dynamics.step_cost / dynamics.steps_per_sweep


def widest_lanes(dynamics: Dynamics, batches: int) -> int:
    """Return the largest number of chains per batch that the kernel offers and for which the `batches` fit in memory.

    If none fits in `MOST_BITS`, it returns the smallest on offer.
    """
    fitting = [lanes for lanes in dynamics.widths if batches * lanes * dynamics.model.n <= MOST_BITS]
    return max(fitting, default=dynamics.widths[0])


def affordable_batches(setup: Setup[Dynamics, Any], steps: float, fewest: int) -> int:
    """Return how many of the smallest batches of chains to run for so many `steps`, and at least `fewest`.

    It is the most that the limits on the work, on the number of chains and on the memory all allow.
    """
    lanes = setup.dynamics.widths[0]
    n = setup.dynamics.model.n
    by_work = setup.chain_share * CURVE_WORK / (setup.step_work(lanes) * max(steps, 1))
    by_chains = MOST_CHAINS // lanes
    by_memory = MOST_BITS // (lanes * n)
    by_observing = max(256, 2 * n)  # on a small model, observing the chains costs more than advancing them
    return max(fewest, int(min(by_work, by_chains, by_memory, by_observing)))


@dataclass
class Ensemble:
    """Batches of chains that have had `now` steps, and are next observed when they have had `due`."""

    chains: Chains
    lanes: int
    now: int = 0
    due: int = 0

    @classmethod
    def start(cls, states: EnsembleStates, lanes: int, rng: np.random.Generator) -> "Ensemble":
        """Return chains at these `states`, `lanes` to a batch, which have had no steps and are seeded from `rng`."""
        return cls(Chains.start(states, rng, lanes), lanes)

    @property
    def states(self) -> EnsembleStates:
        """The chains' present states, with the batch as the first axis."""
        return self.chains.bits

    @property
    def batches(self) -> int:
        """The number of independent batches of chains."""
        return len(self.chains.bits)

    def advance(self, setup: Setup, pair_rule: Stepper | None = None) -> float:
        """Run the chains towards the step `due`, stopping early for a checkpoint, and return the work that it took.

        Coupled pairs are run by their `pair_rule`, at twice the work. One more sweep is charged for observing them.
        """
        step_work = self.batches * setup.step_work(self.lanes) * (2 if pair_rule else 1)
        steps_until_checkpoint = max(1, int(ROUND_WORK / step_work))
        steps = min(self.due - self.now, steps_until_checkpoint)
        if steps:
            rule = pair_rule or setup.dynamics
            rule.advance(self.chains, steps)
        self.now += steps
        return step_work * (steps + setup.clock.steps_per_sweep) + CALL_WORK

    def keep(self, batches: slice | np.ndarray) -> None:
        """Keep only the batches of chains that this slice, mask or list of indices selects."""
        self.chains = Chains(aligned(self.states[batches]), self.chains.random, self.chains.live)
