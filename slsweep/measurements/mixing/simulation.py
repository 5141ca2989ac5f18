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

States = NDArray[Any]
"""The states of an ensemble, with the batch as the first axis. Spins are packed as (batch, site, limb)."""

ROUND_WORK = 1.0
"""The work between two checkpoints, in the units of `spin_step_work`."""
CURVE_WORK = 2.0
"""The work that one curve may take before it must do with fewer chains."""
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

    def advance(self, chains: Chains, steps: int) -> None: ...


class StateSpace(Protocol):
    """The functions of the states from which slow modes are built. Each returns an array (batch, lane)."""

    def project(self, states: States, vector: Reals) -> Reals: ...

    @property
    def nonlinear_features(self) -> Sequence[Callable[[States], Reals]]: ...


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
        """Round to a lag at which autocorrelations may be compared, and of at least one step.

        Where eigenvalues may be negative, it is even. They then act as their absolute values would.
        """
        return max(1, round(steps)) if self.dynamics.nonnegative_spectrum else 2 * max(1, round(steps / 2))


def chain_share(precision: float) -> float:
    """Return the share of the usual chains that a coarse precision needs, since errors fall as their square root."""
    return (DEFAULT_PRECISION / float(np.clip(precision, DEFAULT_PRECISION, COARSEST_PRECISION))) ** 2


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
    """Return the most lanes a batch for which so many batches fit in `MOST_BITS`, or else the fewest."""
    fitting = [lanes for lanes in dynamics.widths if batches * lanes * dynamics.model.n <= MOST_BITS]
    return max(fitting, default=dynamics.widths[0])


def affordable_batches(setup: Setup[Dynamics, Any], steps: float, fewest: int) -> int:
    """Return how many batches of the narrowest width can take so many steps within `CURVE_WORK`.

    A coarse precision allows only its share of that work.
    The limits on the chains and on their memory also apply, but the answer is never below `fewest`.
    """
    lanes, n = setup.dynamics.widths[0], setup.dynamics.model.n
    # On a small model, observing the chains costs more than advancing them, so its batches are limited too.
    most = min(MOST_CHAINS // lanes, MOST_BITS // (lanes * n), max(256, 2 * n))
    return max(fewest, int(min(most, setup.chain_share * CURVE_WORK / (setup.step_work(lanes) * max(steps, 1)))))


@dataclass
class Ensemble:
    """Batches of chains that have had `now` steps, and are next observed when they have had `due`."""

    chains: Chains
    lanes: int
    now: int = 0
    due: int = 0

    @classmethod
    def start(cls, states: States, lanes: int, rng: np.random.Generator) -> "Ensemble":
        return cls(Chains.start(states, rng, lanes), lanes)

    @property
    def states(self) -> States:
        return self.chains.bits

    @property
    def batches(self) -> int:
        return len(self.chains.bits)

    def advance(self, setup: Setup, pair_rule: Stepper | None = None) -> float:
        """Advance towards `due` for at most one round. Return the work, in which an observation counts as a sweep.

        An ensemble of coupled pairs is advanced by their `pair_rule`.
        """
        step_work = self.batches * setup.step_work(self.lanes) * (2 if pair_rule else 1)
        steps = min(self.due - self.now, max(1, int(ROUND_WORK / step_work)))
        if steps:
            (pair_rule or setup.dynamics).advance(self.chains, steps)
        self.now += steps
        return step_work * (steps + setup.clock.steps_per_sweep) + 1e-3  # even the smallest call has a price

    def keep(self, batches: slice | np.ndarray) -> None:
        """Drop all the other batches."""
        self.chains = Chains(aligned(self.states[batches]), self.chains.random, self.chains.live)
