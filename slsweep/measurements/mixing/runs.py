"""Batches of chains on their way to their next look, within a budget of steps and a rough allowance of work."""

from dataclasses import dataclass

import numpy as np

from slsweep.chains import Chains, Dynamics
from slsweep.chains.packed import aligned
from slsweep.measurements.mixing.clock import Clock
from slsweep.measurements.mixing.spaces import Space, States

# These are forecast seconds, which depend on the model alone: one round, and what one curve should take.
ROUND, ALLOWANCE = 1.0, 2.0
MOST_CHAINS = 1 << 16
MOST_BITS = 1 << 31


@dataclass(frozen=True)
class Bench:
    """All that the parts of one measurement share. `budget` is the most steps that a chain may take."""

    dynamics: Dynamics
    space: Space
    clock: Clock
    budget: int
    epsilon: float

    @property
    def n(self) -> int:
        return self.dynamics.model.n

    def widest(self, batches: int) -> int:
        """The most lanes a batch that memory allows."""
        widths = self.dynamics.widths
        return max(lanes for lanes in widths if lanes == widths[0] or batches * lanes * self.n <= MOST_BITS)


def step_seconds(dynamics: Dynamics, lanes: int) -> float:
    return dynamics.sweep_seconds(lanes) / dynamics.steps_per_sweep


def affordable(dynamics: Dynamics, steps: float, fewest: int) -> int:
    """How many narrow batches to run for so many steps."""
    lanes, n = dynamics.widths[0], dynamics.model.n
    most = min(MOST_CHAINS // lanes, MOST_BITS // (lanes * n), max(256, 2 * n))
    return max(fewest, int(min(most, ALLOWANCE / (step_seconds(dynamics, lanes) * max(steps, 1)))))


@dataclass
class Run:
    """Chains that have had `now` steps, and are to be looked at after `due`."""

    chains: Chains
    lanes: int
    now: int = 0
    due: int = 0

    @classmethod
    def start(cls, states: States, lanes: int, rng: np.random.Generator) -> "Run":
        return cls(Chains.start(states, rng, lanes), lanes)

    @property
    def states(self) -> States:
        return self.chains.bits

    @property
    def batches(self) -> int:
        return len(self.chains.bits)

    def approach(self, dynamics: Dynamics) -> float:
        """Go towards `due` for at most a round. Returns the forecast seconds, with a few sweeps for a look."""
        seconds = self.batches * step_seconds(dynamics, self.lanes)
        steps = min(self.due - self.now, max(1, int(ROUND / seconds)))
        if steps:
            dynamics.advance(self.chains, steps)
        self.now += steps
        return seconds * (steps + dynamics.steps_per_sweep) + 1e-3

    def keep(self, batches: slice | np.ndarray) -> None:
        self.chains = Chains(aligned(self.states[batches]), self.chains.random, self.chains.live)
