"""The one interface over every Markov chain on spins."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import WIDTHS, Bits, aligned, random_bits
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.models import SpinModel

if TYPE_CHECKING:
    from slsweep.bounds import Bound
    from slsweep.exact import Transition


@dataclass
class Chains:
    """Batches of chains, with their generator. `bits` may be changed or replaced between two calls of `advance`.

    The chains of a batch may share their sequence of sites, but never their uniforms. Only the first `live` of
    each batch need to be advanced. `cache` holds what a dynamics derives from the states, and is not saved.
    """

    bits: Bits
    random: NDArray[np.uint64]
    live: int
    cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def start(cls, bits: Bits, rng: np.random.Generator, live: int | None = None) -> "Chains":
        return cls(aligned(bits), random_bits(rng, (STATE_SIZE,)), live or 64 * bits.shape[2])

    def part(self, bits: Bits, key: int) -> "Chains":
        """Chains on some of these states, with the same generator and a cache of their own."""
        return Chains(bits, self.random, self.live, self.cache.setdefault(f"part {key}", {}))

    def __getstate__(self) -> dict[str, Any]:
        return {"bits": self.bits, "random": self.random, "live": self.live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.bits, self.random, self.live = aligned(state["bits"]), state["random"].copy(), state["live"]
        self.cache = {}


class Dynamics(ABC):
    """A chain's rule on one model. It holds no state of any chain."""

    model: SpinModel
    widths: tuple[int, ...] = WIDTHS
    """The batch widths worth using, from the quickest sweep to the most updates a second."""

    @property
    def steps_per_sweep(self) -> float:
        return 1

    @property
    def step_cost(self) -> float:
        """The cost of a sweep in site updates."""
        return self.model.n

    @abstractmethod
    def sweep_seconds(self, lanes: int) -> float:
        """A rough forecast for one batch. It depends on the model alone, so rounds may be sized by it."""

    @abstractmethod
    def advance(self, chains: Chains, steps: int) -> None:
        """Run every chain for `steps` steps, in place."""

    def coupled(self) -> "Dynamics | None":
        """A rule on 2n sites whose halves are each this chain, and stay equal once they meet."""
        return None

    def bounding(self) -> "Dynamics | None":
        """A rule on 2n sites whose halves, started all lower and all upper, enclose this chain from every start."""
        return None

    @property
    def transition_seconds(self) -> float:
        """A rough forecast for `transition`; inf where the kernel cannot be computed."""
        return math.inf

    def transition(self) -> "Transition":
        """One step, exactly."""
        raise NotImplementedError

    def theorem(self) -> "Bound | None":
        """A proved bound for this very chain."""
        return None
