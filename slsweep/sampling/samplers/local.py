"""The plain equilibrium sampler, which the others extend: ordered heat-bath scans and symmetry moves."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Chains
from slsweep.chains.glauber import Glauber
from slsweep.chains.packed import Bits, pack_lanes
from slsweep.chains.starts import named_state, ordered_state, repeated, start_bits
from slsweep.chains.statistics import Statistics
from slsweep.models import Hardcore, SpinModel
from slsweep.sampling.samplers.symmetry import Symmetries

START_GROUPS = 4


def start_group(lanes: int) -> NDArray[np.intp]:
    """Which of the opposed starts each chain has. The two chains of a pair have the same one."""
    return np.arange(lanes) // 2 % START_GROUPS


def opposed_starts(model: SpinModel, batches: int, lanes: int, rng: np.random.Generator) -> Bits:
    """Two opposite ordered states, a random state, and a third sublattice or another random state."""
    first, classes = ordered_state(model, 0), model.order.n_classes
    states = [first, ordered_state(model, 1) if classes > 1 else named_state(model, "minus")]
    if classes == 3:
        states.append(ordered_state(model, 2))
    elif isinstance(model, Hardcore) and classes == 2:
        states.append(named_state(model, "minus"))
    bits = start_bits(model, "random", batches, lanes, rng)
    for group, state in enumerate(states):
        bits ^= (bits ^ repeated(state, batches, lanes)) & pack_lanes(start_group(lanes) == group)
    return bits


@dataclass
class Walk:
    """A sampler's state. Its last batch is at the model's own level, and its lanes are independent chains."""

    chains: Chains
    rng: np.random.Generator

    @property
    def bits(self) -> Bits:
        return self.chains.bits[-1]


class Sampler:
    """Moves that keep the model's law, and need not be any named dynamics."""

    name: ClassVar[str] = "glauber"
    sweeps_per_move = 1

    def __init__(self, statistics: Statistics) -> None:
        self.model, self.statistics = statistics.model, statistics
        self.glauber = Glauber(self.model)

    @cached_property
    def symmetries(self) -> Symmetries:
        return Symmetries(self.statistics)

    def move_seconds(self, walk: Walk) -> float:
        """A rough forecast."""
        return self.sweeps_per_move * len(walk.chains.bits) * self.glauber.sweep_seconds(walk.chains.live)

    def start(self, lanes: int, rng: np.random.Generator) -> Walk:
        return Walk(Chains.start(opposed_starts(self.model, 1, lanes, rng), rng), rng)

    def move(self, walk: Walk, moves: int) -> None:
        self.glauber.scan(walk.chains, moves)

    def unrenewed(self, walk: Walk) -> float:
        """The share of chains known to depend on their start still."""
        return 0.0

    def record(self, walk: Walk, count: int, stride: int) -> Bits:
        """`count` states (time, site, limb), `stride` moves apart."""
        states = np.empty((count, *walk.bits.shape), np.uint64)
        for state in states:
            self.move(walk, stride)
            self.symmetries.apply(walk.chains.bits[-1:], walk.rng)
            state[...] = walk.bits
        return states
