"""What every sampled part of `[mixing]` shares: ensembles of chains, and the rule that sets their sizes.

An ensemble is made of batches. The chains of a batch, its lanes, may share their sequence of sites, so only batches
are independent of each other, and every error is taken over batches.
"""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Chains, Dynamics
from slsweep.chains.packed import aligned
from slsweep.exact.enumeration import Reals
from slsweep.measurements.mixing.curves import Clock

States = NDArray[Any]
"""The states of an ensemble, with the batch as the first axis. Spins are packed as (batch, site, limb)."""

ROUND_WORK = 1.0
"""The work between two checkpoints, in the units of `step_work`."""
CURVE_WORK = 2.0
"""The work that one curve may take before it must do with fewer chains."""
MOST_CHAINS = 1 << 16
"""So many chains give a probability a standard error of at most 0.002, which is finer than any plot shows."""
MOST_BITS = 1 << 31
"""The memory for the states of one ensemble: 256 MB."""


class Stepper(Protocol):
    """The part of a dynamics that an ensemble needs. Spin chains and the chains of mixtures both have it."""

    @property
    def steps_per_sweep(self) -> float: ...

    def sweep_seconds(self, lanes: int) -> float: ...

    def advance(self, chains: Chains, steps: int) -> None: ...


class StateSpace(Protocol):
    """The functions of the states from which slow modes are built. Each returns an array (batch, lane)."""

    def project(self, states: States, vector: Reals) -> Reals: ...

    def energy(self, states: States) -> Reals: ...


_Stepper = TypeVar("_Stepper", bound=Stepper, covariant=True)
_Space = TypeVar("_Space", bound=StateSpace, covariant=True)


@dataclass(frozen=True)
class Setup(Generic[_Stepper, _Space]):
    """What stays fixed during one measurement. `budget` is the most steps that any chain may take."""

    dynamics: _Stepper
    space: _Space
    clock: Clock
    budget: int
    epsilon: float


def step_work(dynamics: Stepper, lanes: int) -> float:
    """Return the work of one step of one batch. It depends on the model alone, and never on a clock."""
    return dynamics.sweep_seconds(lanes) / dynamics.steps_per_sweep


def widest_lanes(dynamics: Dynamics, batches: int) -> int:
    """Return the most lanes a batch for which so many batches fit in `MOST_BITS`, or else the fewest."""
    fitting = [lanes for lanes in dynamics.widths if batches * lanes * dynamics.model.n <= MOST_BITS]
    return max(fitting, default=dynamics.widths[0])


def affordable_batches(dynamics: Dynamics, steps: float, fewest: int) -> int:
    """Return how many batches of the narrowest width can take so many steps within `CURVE_WORK`."""
    lanes, n = dynamics.widths[0], dynamics.model.n
    # On a small model, observing the chains costs more than advancing them, so its batches are limited too.
    most = min(MOST_CHAINS // lanes, MOST_BITS // (lanes * n), max(256, 2 * n))
    return max(fewest, int(min(most, CURVE_WORK / (step_work(dynamics, lanes) * max(steps, 1)))))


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

    def advance(self, dynamics: Stepper) -> float:
        """Advance towards `due` for at most one round. Return the work, in which an observation counts as a sweep."""
        work = self.batches * step_work(dynamics, self.lanes)
        steps = min(self.due - self.now, max(1, int(ROUND_WORK / work)))
        if steps:
            dynamics.advance(self.chains, steps)
        self.now += steps
        return work * (steps + dynamics.steps_per_sweep) + 1e-3

    def keep(self, batches: slice | np.ndarray) -> None:
        """Drop all the other batches."""
        self.chains = Chains(aligned(self.states[batches]), self.chains.random, self.chains.live)
