"""The Markov chain of a scheme: observe the state, then draw a new one from the posterior."""

import copy
import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep import bounds, exact
from slsweep.bounds.glauber import from_entropy_rate
from slsweep.chains.base import Chains, CommonRandomNumbers, Dynamics
from slsweep.chains.glauber import Glauber
from slsweep.chains.independent import OneChainAtATime
from slsweep.chains.packed import aligned_zeros
from slsweep.chains.rules import NOTHING, Given, Pairing
from slsweep.chains.tabled import TabledHardcore
from slsweep.errors import InputError
from slsweep.kernels.localization.pinnings import draw_blocks, resample_blocks
from slsweep.limits import BLOCK_SITES
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.schemes import enumerated
from slsweep.schemes.pinning import Coordinate, NegativeFields
from slsweep.schemes.spins import SpinScheme, StepScheme

# The observations of so many sites, summed over batches, fit in the cache.
_CACHED_SITES = 1 << 11
# A kernel call enumerates at most about so many states of blocks for each chain, so that Ctrl-C is heard.
_CALL_STATES = 1 << 21
# Up to so many chains are quicker one at a time than in a batch that is mostly empty.
_FEW_CHAINS = 4


class _BlockSampler:
    """Draws blocks of `size` sites from their exact law given the other sites, by enumerating their states."""

    def __init__(self, model: SpinModel, size: int) -> None:
        self._model = model
        self.size = size

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """The model as the kernels of blocks take it."""
        model, network = self._model, self._model.network
        pair = model.pair_log_odds
        if isinstance(network, CompleteNetwork):
            edges, everywhere = sparse.csr_array((model.n, model.n)), pair * network.weight
        else:
            edges, everywhere = network.csr, 0.0
        graph = edges.indptr.astype(np.int64), edges.indices.astype(np.uint32), pair * edges.data
        return *graph, model.site_log_odds, everywhere

    @cached_property
    def _weights(self) -> NDArray[np.float64]:
        """Room for the weight of each state of a block, in 64 chains."""
        return aligned_zeros((64 << self.size,), np.float64)

    @cached_property
    def seconds(self) -> float:
        """A rough forecast for one block of 64 chains. Only the connected parts of a block are enumerated."""
        network, size = self._model.network, self.size
        degree = network.degrees.mean()
        joined = min(size, 1 + 3 * size * degree / network.n)
        return size * (4e-8 * 2**joined / joined + (0 if isinstance(network, CompleteNetwork) else 3e-9 * degree))

    def resample(self, chains: Chains, blocks: NDArray[np.uint32], given: Given = NOTHING) -> None:
        """Resample `blocks` (batch, step, site) in turn. One batch of blocks may serve all the batches of chains."""
        resample_blocks(chains.bits, blocks, chains.random, *self.arrays, self._weights, *given)


class _ObserveAndResample(Dynamics):
    """What the theory says of a scheme's chain. `inner_steps` Glauber steps stand in for the draw, unless None."""

    widths: tuple[int, ...] = (64,)

    def __init__(self, scheme: SpinScheme, time: float, inner_steps: int | None) -> None:
        self.model = scheme.model
        self.scheme = scheme
        self.time = time
        self.inner_steps = inner_steps
        self.flip_equivariant = scheme.flip_equivariant

    def coupled(self) -> Dynamics:
        return CommonRandomNumbers(self)

    def bounding(self) -> Dynamics | None:
        signs = self.model.monotone_signs
        return None if signs is None else CommonRandomNumbers(self, signs)

    @cached_property
    def transition_seconds(self) -> float:
        return enumerated.kernel_seconds(self.scheme, self.time, self.inner_steps)

    def transition(self) -> exact.Transition:
        return enumerated.kernel(self.scheme, self.time, self.inner_steps, self.steps_per_sweep)

    def theorems(self) -> list[bounds.Bound]:
        """A step with exact draws contracts variance and entropy by the shares of them that the scheme keeps.

        No theorem holds where Glauber steps stand in for the draw.
        """
        gap = math.nan if self.inner_steps else self.scheme.kept_variance(self.time)
        if not gap > 0:
            return []
        bound = bounds.from_gap(self.model, gap * self.steps_per_sweep, self.steps_per_sweep)
        entropy = self.scheme.kept_entropy(self.time) * self.steps_per_sweep
        if not entropy > 0:
            return [bound]
        by_entropy = from_entropy_rate(self.model, entropy)._replace(
            gap=bound.gap, steps_per_sweep=self.steps_per_sweep
        )
        return [min(by_entropy, bound, key=lambda found: found.t_mix())]


class SchemeDynamics(_ObserveAndResample):
    """Observe the state for a `time`, and then run `inner_sweeps` sweeps of Glauber dynamics for the posterior.

    The current state is itself a draw from the posterior, so Glauber steps that start from it keep μ exactly. With
    `inner_sweeps = "exact"` the posterior is enumerated. A product posterior is always drawn directly.
    """

    scheme: StepScheme
    _tabled: TabledHardcore | None = None

    def __init__(self, scheme: StepScheme, time: float, inner_sweeps: int | str, pairing: Pairing = None) -> None:
        remaining, n = scheme.remaining(time), scheme.model.n
        product = scheme.leaves_product(time)
        inner_steps = None if product or inner_sweeps == "exact" else int(inner_sweeps) * n
        super().__init__(scheme, time, inner_steps)
        self._inner_sweeps = inner_sweeps
        self._pairing = pairing
        self._inner = Glauber(remaining, pairing, given=scheme.gives)
        self._blocks = None if product or inner_steps else _BlockSampler(remaining, n)
        if self._blocks and n > BLOCK_SITES:
            raise InputError(
                f'inner_sweeps = "exact" enumerates each posterior, for up to {BLOCK_SITES} sites, and this model '
                f"has {n}; give a number of sweeps"
            )
        self.widths = (64,) if self._blocks else self._inner.widths
        self.shares_sites = inner_steps is not None

    def for_sample(self, chains: int, share_sites: bool) -> Dynamics:
        """Each chain is observed with noise of its own, so only the inner Glauber steps can share anything."""
        if self._blocks or self._inner.is_batched(chains, share_sites or not self.shares_sites):
            return self
        observe = partial(self.scheme.log_odds_shifts, time=self.time)
        sweeps = int(self._inner_sweeps) if self.inner_steps else None
        return OneChainAtATime.observed(self.model, observe, self._inner.model, sweeps)

    def with_tabled_tosses(self) -> Dynamics:
        posterior = self._inner.model
        if not (isinstance(self.scheme, NegativeFields) and self.time and self.inner_steps):
            return self
        if not TabledHardcore.serves(posterior):
            return self
        quicker = copy.copy(self)
        quicker._tabled = TabledHardcore(posterior, self._pairing)
        return quicker

    @property
    def step_cost(self) -> float:
        return self.inner_steps or self.model.n

    def sweep_seconds(self, lanes: int) -> float:
        if self._tabled:
            return self.step_cost * self._tabled.step_seconds(lanes)
        if self._blocks:
            return self.scheme.reveal_seconds(lanes) + self._blocks.seconds * lanes / 64
        return self.scheme.reveal_seconds(lanes) + self._inner.sweep_seconds(lanes) * self.step_cost / self.model.n

    def advance(self, chains: Chains, steps: int) -> None:
        """Take a few batches at a time, so that their observations stay in the cache."""
        if self._tabled and self.inner_steps:
            self._tabled.field(chains, steps, self.inner_steps, self.time)
            return
        together = max(1, _CACHED_SITES // self.model.n)
        for first in range(0, len(chains.bits), together):
            group = chains.part(chains.bits[first : first + together], first)
            for _ in range(steps):
                self._draw(group, self.scheme.reveal(group.bits, group.random, self.time))

    def _draw(self, chains: Chains, given: Given) -> None:
        if self._blocks:
            self._blocks.resample(chains, np.arange(self.model.n, dtype=np.uint32)[None, None], given)
        elif self.inner_steps:
            self._inner.advance(chains, self.inner_steps, given)
        else:
            self._inner.scan(chains, 1, given)

    def _paired(self, pairing: Pairing) -> Dynamics | None:
        """Use Glauber's own paired kernels where the observation pins sites. They bound non-monotone chains too."""
        if self.scheme.gives == "held" and self.inner_steps:
            return SchemeDynamics(self.scheme, self.time, self._inner_sweeps, pairing)
        return None

    def coupled(self) -> Dynamics:
        return self._paired("coupled") or super().coupled()

    def bounding(self) -> Dynamics | None:
        return self._paired("bounding") or super().bounding()


class BlockDynamics(_ObserveAndResample):
    """Resample a uniform set of `size` sites, which the chains of a batch share. A sweep is n/size steps."""

    def __init__(self, model: SpinModel, size: int) -> None:
        self._size = min(size, model.n)
        if self._size > BLOCK_SITES:
            raise InputError(f"block_size = {size}: each block is enumerated, for up to {BLOCK_SITES} sites")
        self._blocks = _BlockSampler(model, self._size)
        super().__init__(Coordinate(model), model.n - self._size, None)

    @property
    def steps_per_sweep(self) -> float:
        return self.model.n / self._size

    def sweep_seconds(self, lanes: int) -> float:
        return self.steps_per_sweep * self._blocks.seconds * lanes / 64

    def for_sample(self, chains: int, share_sites: bool) -> Dynamics:
        if share_sites and chains > _FEW_CHAINS:
            return self
        return OneChainAtATime.blocks(self.model, self._size, self._blocks.arrays)

    def advance(self, chains: Chains, steps: int) -> None:
        most = _CALL_STATES >> self._size
        together = max(1, most // max(steps, 1))
        for first in range(0, len(chains.bits), together):
            group = chains.part(chains.bits[first : first + together], first)
            for done in range(0, steps, most):
                blocks = np.empty((len(group.bits), min(most, steps - done), self._size), np.uint32)
                draw_blocks(chains.random, self.model.n, blocks.reshape(-1, self._size))
                self._blocks.resample(group, blocks)
