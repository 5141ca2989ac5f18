"""The interface of every Markov chain. Importing it loads no numba, so the kernels are imported where they are used."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.chains.packed import WIDTHS, Bits, aligned, aligned_zeros, random_bits, unpack
from slsweep.limits import check_memory
from slsweep.models import SpinModel

if TYPE_CHECKING:
    from slsweep.bounds import Bound
    from slsweep.exact import Transition


def whole_steps(sweeps: ArrayLike, steps_per_sweep: float) -> NDArray[np.float64]:
    """Return the steps that a chain has made by these times. A rounding error of the product does not lose one."""
    return np.floor(np.asarray(sweeps) * steps_per_sweep * (1 + 1e-14) + 1e-9)


@dataclass
class Chains:
    """The states of some batches of chains, and their random generator.

    The chains of a batch may share their sequence of sites. They share no other random numbers, except under
    `Dynamics.with_tabled_tosses`.

    Attributes
    ----------
    bits
        The packed states (batch, site, limb). They may be changed or replaced between two calls of `advance`.
    random
        The state of the kernels' random generator.
    live
        The number of chains in each batch that matter. A dynamics need not advance the others.
    cache
        Whatever a dynamics derives from the states and wants to keep. It is not saved in a checkpoint.
    """

    bits: Bits
    random: NDArray[np.uint64]
    live: int
    cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def start(cls, bits: Bits, rng: np.random.Generator, live: int | None = None) -> "Chains":
        """Return chains on a copy of `bits`, with a generator that is seeded from `rng`."""
        from slsweep.kernels.simd.random import STATE_SIZE

        return cls(aligned(bits), random_bits(rng, (STATE_SIZE,)), live or 64 * bits.shape[2])

    def part(self, bits: Bits, key: int) -> "Chains":
        """Return chains on some of these states, with the same generator and a cache of their own."""
        return Chains(bits, self.random, self.live, self.cache.setdefault(f"part {key}", {}))

    def __getstate__(self) -> dict[str, Any]:
        return {"bits": self.bits, "random": self.random, "live": self.live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.bits = aligned(state["bits"])
        self.random = state["random"].copy()
        self.live = state["live"]
        self.cache = {}


class MarkovChain(ABC):
    """The transition rule of a chain on one model, on spins or on R^d. It holds no state of any chain."""

    name = ""
    """The name under which the chain was asked for. It is for messages, and nothing may be decided by it."""

    def for_sample(self, chains: int, share_sites: bool) -> "MarkovChain":
        """Return this chain in the form that runs so many fastest. Without `share_sites`, they must be independent."""
        return self

    @abstractmethod
    def run(self, start: Any, chains: int, sweeps: float, rng: np.random.Generator) -> tuple[Any, NDArray[np.int64]]:
        """Run chains from a named start or from given states.

        Return their last states (chain, site) and the batch of each chain. Different batches are independent.
        """


class Dynamics(MarkovChain):
    """A Markov chain on spins. A subclass needs only `advance` and `sweep_seconds`.

    The attributes below say what the measurements may assume. Their defaults are true of every chain that resamples
    from a conditional law, so any other chain must override them.
    """

    model: SpinModel
    widths: tuple[int, ...] = WIDTHS
    """The numbers of chains in a batch that are worth using, from the quickest sweep to the most updates a second."""
    shares_sites = True
    """Whether the chains of a batch share any random choice, such as their sites, and so are not independent."""
    known_stationary = True
    """Whether the chain keeps the model's measure by construction. If not, a measurement must test that it does."""
    reversible = True
    """Whether a step satisfies detailed balance."""
    nonnegative_spectrum = True
    """Whether every eigenvalue of a step is real and at least 0."""
    flip_equivariant = True
    """Whether the chain treats x and -x alike wherever the model does."""
    is_glauber = False
    """Whether the exact curves and closed forms of Glauber dynamics are about this chain."""

    @property
    def monotone(self) -> bool:
        """Whether `bounding` is a monotone coupling, so that its halves meet soon after the chain has mixed."""
        return self.model.monotone_signs is not None

    @property
    def steps_per_sweep(self) -> float:
        """The number of steps in one unit of time."""
        return 1

    @property
    def step_cost(self) -> float:
        """The cost of a sweep in site updates."""
        return self.model.n

    @abstractmethod
    def sweep_seconds(self, lanes: int) -> float:
        """Forecast roughly how long a sweep of one batch takes. The forecast must depend on the model alone."""

    @abstractmethod
    def advance(self, chains: Chains, steps: int) -> None:
        """Run every chain for `steps` steps, in place."""

    def with_tabled_tosses(self) -> "Dynamics":
        """Return this chain in a quicker form, if it has one, that reads its random tosses from a table.

        Each chain alone is still exact, and batches stay independent. But the chains of a batch are slightly
        correlated, even in equilibrium, so this form serves only callers that take their errors over batches.
        """
        return self

    def coupled(self) -> "Dynamics | None":
        """Return a chain on 2n sites whose halves are each this chain, and stay equal once they meet."""
        return None

    def bounding(self) -> "Dynamics | None":
        """Return a chain on 2n sites whose halves, started all lower and all upper, enclose this one from any start."""
        return None

    @property
    def transition_seconds(self) -> float:
        """A rough forecast of the time that `transition` takes, or inf where it cannot be computed."""
        return math.inf

    def transition(self) -> "Transition":
        """Compute the exact transition matrix of one step."""
        raise NotImplementedError

    def theorems(self) -> "list[Bound]":
        """Return the proved bounds on the mixing of this very chain."""
        return []

    def for_sample(self, chains: int, share_sites: bool) -> "Dynamics":
        return _OneChainABatch(self) if self.shares_sites and not share_sites else self

    def run(self, start: Any, chains: int, sweeps: float, rng: np.random.Generator) -> tuple[Any, NDArray[np.int64]]:
        from slsweep.chains.starts import checked_states, padded, start_bits

        model = self.model
        check_memory(1.25 * model.n * chains, f"{chains:,} chains")
        given = None if isinstance(start, str) else checked_states(model, start, chains)
        ends = np.empty((model.n, -(-chains // 64)), np.uint64)
        done = 0  # limbs of `ends`
        for batches, lanes, live in _batches(chains, self.widths):
            if given is None:
                bits = start_bits(model, start, batches, lanes, rng)
            else:
                bits = padded(given[64 * done :][: batches * live], batches, lanes)
            running = Chains.start(bits, rng, live)
            self.advance(running, round(sweeps * self.steps_per_sweep))
            limbs = running.bits.transpose(1, 0, 2).reshape(model.n, -1)[:, : ends.shape[1] - done]
            ends[:, done : done + limbs.shape[1]] = limbs
            done += limbs.shape[1]
            del bits, running, limbs  # so that they are not held beside the unpacked states
        return unpack(ends, model.values, chains), np.arange(chains) // (self.widths[-1] if self.shares_sites else 1)


def _batches(chains: int, widths: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """Split the chains into full batches of the largest width, and one batch, as narrow as can be, for the rest.

    Yield the number of batches, their width, and the number of live chains in each.
    """
    full, rest = divmod(chains, widths[-1])
    if full:
        yield full, widths[-1], widths[-1]
    if rest:
        yield 1, min(lanes for lanes in widths if lanes >= rest), rest


class _OneChainABatch(Dynamics):
    """Makes the chains of any dynamics independent, by running each in a batch of its own."""

    widths = (64,)
    shares_sites = False

    def __init__(self, shared: Dynamics) -> None:
        self.model = shared.model
        self._shared = shared

    @property
    def steps_per_sweep(self) -> float:
        return self._shared.steps_per_sweep

    def sweep_seconds(self, lanes: int) -> float:
        return lanes * self._shared.sweep_seconds(self._shared.widths[0])

    def advance(self, chains: Chains, steps: int) -> None:
        lanes = np.arange(chains.live, dtype=np.uint64)[:, None]
        for bits in chains.bits:
            apart = aligned_zeros((chains.live, self.model.n, self._shared.widths[0] // 64))
            apart[:, :, 0] = bits[:, 0] >> lanes & 1
            self._shared.advance(Chains(apart, chains.random, live=1), steps)
            bits[:, 0] = np.bitwise_or.reduce((apart[:, :, 0] & 1) << lanes)


class CommonRandomNumbers(Dynamics):
    """Two copies of a dynamics that share all their random numbers, as a chain on 2n sites.

    The dynamics must use its random numbers in a way that does not depend on the states.

    With `signs` that make each step monotone, the halves hold the lower and the upper bound of each site. The two
    copies that are run are then those halves with the sites of negative sign exchanged.
    """

    def __init__(self, single: Dynamics, signs: np.ndarray | None = None) -> None:
        self.model = single.model
        self.widths = single.widths
        self._single = single
        n = self.model.n
        first = np.arange(n) + (0 if signs is None else n * (signs < 0))
        self._copies = first, (first + n) % (2 * n)

    @property
    def steps_per_sweep(self) -> float:
        return self._single.steps_per_sweep

    @property
    def step_cost(self) -> float:
        return self._single.step_cost

    def sweep_seconds(self, lanes: int) -> float:
        return 2 * self._single.sweep_seconds(lanes)

    def advance(self, chains: Chains, steps: int) -> None:
        start = chains.random.copy()
        for copy, sites in enumerate(self._copies):
            chains.random[:] = start
            bits = np.ascontiguousarray(chains.bits[:, sites])
            self._single.advance(chains.part(bits, copy), steps)
            chains.bits[:, sites] = bits
