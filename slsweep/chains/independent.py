"""Chains that run one after another, each on its own random sites, so that they are independent.

A state is a row of bytes z = 0 or 1. The log-odds of z_i = 1 given the other sites is the model's `site_log_odds[i]`
plus its `pair_log_odds` times Σ_j weight_ij·z_j.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from slsweep.aliases import Reals, States
from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.packed import aligned_zeros
from slsweep.chains.rules import Sites, neighbour_lists, rounded_couplings, site_kinds
from slsweep.kernels.glauber import single
from slsweep.kernels.glauber.blocks import block_steps
from slsweep.kernels.localization.pinnings import draw_blocks
from slsweep.kernels.simd.lanes import read_lanes, write_lanes
from slsweep.kernels.simd.random import draw_sites, draw_uniforms
from slsweep.models import CompleteNetwork, SpinModel

Random = NDArray[np.uint64]
Observe = Callable[[States, Random], Reals]
"""Observes each chain's state, and returns what that adds to the log-odds of each (chain, site) in its posterior."""

# A kernel call makes about so many steps. With thresholds it is fewer, so that they stay in the cache.
_CALL_STEPS = 1 << 22
_THRESHOLD_STEPS = 1 << 15
# About so many spins are unpacked at once, unless a single batch has more.
_UNPACKED_SPINS = 1 << 18


def _slices(count: int, steps: int, most: int, unit: int) -> Iterator[tuple[slice, int]]:
    """Cut the work into calls of about `most` steps. Yield the chains of each call, and the steps that each makes.

    A long run is cut only after a multiple of `unit` steps. Short runs are joined.
    """
    length = min(steps, unit * max(1, most // unit))
    together = max(1, most // length)
    for first in range(0, count, together):
        for done in range(0, steps, length):
            yield slice(first, min(first + together, count)), min(length, steps - done)


class _SingleChainRule(ABC):
    """A model, prepared for one of the kernels of `kernels.glauber.single`."""

    sites_per_step = 1
    updates_per_site = 1

    def __init__(self, model: Any, metropolis: bool = False, in_order: bool = False) -> None:
        self.model = model
        self.metropolis = metropolis or None  # None is known when a kernel is compiled, and False is not
        self.in_order = in_order
        if in_order:
            self.sites_per_step = model.n
        self._sites = np.empty(0, np.uint32)  # room for `_draws`

    @abstractmethod
    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        """Make so many single-site updates of each chain. `shifts` (chain, site) are added to the log-odds."""

    def _draws(self, states: States, steps: int, random: Random) -> Iterator[tuple[slice, Sites, Reals]]:
        """Yield the chains of each kernel call, and their sites and thresholds (chain, step)."""
        n = self.model.n
        unit = n - n % self.sites_per_step  # whole steps, and about a sweep
        room = min(len(states) * steps, max(n, _THRESHOLD_STEPS)) + 7
        if self._sites.size < room:
            self._sites = np.arange(room, dtype=np.uint32) % np.uint32(n)
            self._uniforms, self._complements = aligned_zeros((2, room), np.float64)
        sites, uniforms, complements = self._sites, self._uniforms, self._complements
        for part, length in _slices(len(states), steps, _THRESHOLD_STEPS, unit):
            size = (part.stop - part.start) * length
            padded = (size + 7) // 8 * 8
            if not self.in_order:
                draw_sites(random, n, sites[:padded])
            draw_uniforms(random, uniforms[:padded])
            thresholds = uniforms[:size]
            if not self.metropolis:
                thresholds /= np.subtract(1, thresholds, out=complements[:size])
            np.log(thresholds, out=thresholds)
            yield part, sites[:size].reshape(-1, length), thresholds.reshape(-1, length)


class _Counted(_SingleChainRule):
    """Couplings of one size, for which a table gives a site's chance from a count of its neighbours."""

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        """Return the neighbour lists, and a table of the chance of a 1 for each number of neighbours that favour it.

        Sites of one degree and one field share a stretch of the table, which starts at their entry of `firsts`. For the
        Metropolis rule the table has a half for the sites that are 0 and a half for those that are 1.
        """
        model, network = self.model, self.model.network
        gap = abs(model.pair_log_odds) * network.unit
        # With every neighbour in the state that favours it, a site has these log-odds. Each other one takes `gap` off.
        attracting = network.csr.maximum(0).sum(axis=1) if model.pair_log_odds > 0 else 0
        degrees, highest, kind = site_kinds(network, model.site_log_odds + model.pair_log_odds * attracting)
        firsts = np.cumsum(degrees + 1) - (degrees + 1)
        owner = np.repeat(np.arange(degrees.size), degrees + 1)
        against = degrees[owner] - (np.arange(owner.size) - firsts[owner])
        log_odds = highest[owner] - gap * against
        if self.metropolis:
            chances = np.concatenate([np.exp(np.minimum(log_odds, 0)), -np.expm1(-np.maximum(log_odds, 0))])
        else:
            chances = expit(log_odds)
        quads, more = neighbour_lists(model)
        own_firsts = firsts.astype(np.uint32)[kind] if firsts.size > 1 else None
        return single.byte_indices(quads, model.n), more, own_firsts, chances

    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        assert shifts is None
        for part, length in _slices(len(states), steps, _CALL_STEPS, self.model.n):
            single.counted_steps(states[part], length, self.in_order, random, *self._arrays, self.metropolis)


class _Summed(_SingleChainRule):
    """Any couplings, summed over lists of neighbours. For one coupling between all pairs, a count does instead."""

    @cached_property
    def _prepared(self) -> tuple[Any, Reals, tuple[Any, ...]]:
        """Return the kernel, each site's log odds with all its neighbours at 0, and the couplings in its form."""
        network, pair = self.model.network, self.model.pair_log_odds
        alone = self.model.site_log_odds[None]
        if isinstance(network, CompleteNetwork):
            return single.complete_steps, alone, (pair * network.weight,)
        matrix = network.csr
        arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), pair * matrix.data
        return single.sparse_steps, alone, arrays

    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        kernel, alone, arrays = self._prepared
        for part, sites, thresholds in self._draws(states, steps, random):
            shifted = alone if shifts is None else alone + shifts[part]
            kernel(states[part], sites, thresholds, shifted, *arrays, self.metropolis)


class _Dense(_SingleChainRule):
    """Dense Ising couplings. Each chain keeps its local fields, and changes them when a site flips."""

    @cached_property
    def _prepared(self) -> tuple[Any, tuple[Any, ...]]:
        return rounded_couplings(self.model)

    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        rounded, arrays = self._prepared
        local = aligned_zeros((len(states), rounded.shape[1]), np.float32)
        np.matmul(states.astype(np.float32), rounded, out=local)
        arguments = rounded, self.model.beta, *arrays, self.metropolis
        for part, sites, thresholds in self._draws(states, steps, random):
            if shifts is not None:  # only the heat bath gets them
                thresholds -= np.take_along_axis(shifts[part], sites, axis=1)
            single.dense_steps(states[part], sites, thresholds, local[part], *arguments)


class _Blocks(_SingleChainRule):
    """Uniform sets of sites, each drawn from its law given the others. `arrays` are those that `block_steps` takes."""

    def __init__(self, model: SpinModel, size: int, arrays: tuple[Any, ...]) -> None:
        super().__init__(model)
        self.sites_per_step = size
        self._arrays = arrays

    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        size = self.sites_per_step
        for part, sites, thresholds in self._draws(states, steps, random):
            draw_blocks(random, self.model.n, sites.reshape(-1, size))  # the sites of a block must differ
            block_steps(states[part], sites.reshape(len(sites), -1, size), thresholds, *self._arrays)


class _Observed(_SingleChainRule):
    """The chain of a localization scheme. A step observes the state, and makes `sweeps` sweeps for the posterior."""

    def __init__(self, model: SpinModel, observe: Observe, inner: _SingleChainRule, sweeps: int) -> None:
        super().__init__(model)
        self.sites_per_step = model.n
        self.updates_per_site = sweeps
        self._observe = observe
        self._inner = inner

    def update(self, states: States, steps: int, random: Random, shifts: Reals | None) -> None:
        n = self.model.n
        together = max(1, _THRESHOLD_STEPS // n)
        for first in range(0, len(states), together):
            part = states[first : first + together]
            for _ in range(steps // n):
                self._inner.update(part, self.updates_per_site * n, random, self._observe(part, random))


def _rule_class(model: SpinModel, shifted: bool) -> type[_SingleChainRule]:
    """Choose the kernel for a model: by dense local fields, by summing weighted neighbours, or by counting them.

    Counting is quickest. It needs couplings of one size, and log-odds that are not `shifted` for each chain.
    """
    network = model.network
    if isinstance(network, CompleteNetwork):
        return _Summed
    if network.is_dense and not model.excludes_neighbours:
        return _Dense
    return _Summed if shifted or network.unit is None else _Counted


class OneChainAtATime(Dynamics):
    """A dynamics whose chains are unpacked, and advanced one after another."""

    widths = (64,)
    shares_sites = False

    def __init__(self, rule: _SingleChainRule) -> None:
        self.model = rule.model
        self._rule = rule

    @classmethod
    def single_site(cls, model: SpinModel, metropolis: bool, in_order: bool) -> Self:
        """Return Glauber dynamics, or with `metropolis` the Metropolis chain, or `in_order` the systematic scan."""
        return cls(_rule_class(model, shifted=False)(model, metropolis, in_order))

    @classmethod
    def observed(cls, model: SpinModel, observe: Observe, remaining: SpinModel, sweeps: int | None) -> Self:
        """Return the chain of a localization scheme, whose posteriors are the `remaining` model with shifted log-odds.

        A step makes so many Glauber `sweeps`. With None it makes one scan, which draws a product posterior exactly.
        """
        inner = _rule_class(remaining, shifted=True)(remaining, in_order=sweeps is None)
        return cls(_Observed(model, observe, inner, sweeps or 1))

    @classmethod
    def blocks(cls, model: SpinModel, size: int, arrays: tuple[Any, ...]) -> Self:
        """Return the block dynamics. `arrays` hold the model as `block_steps` takes it."""
        return cls(_Blocks(model, size, arrays))

    @property
    def steps_per_sweep(self) -> float:
        return self.model.n / self._rule.sites_per_step

    @property
    def step_cost(self) -> float:
        return self.model.n * self._rule.updates_per_site

    def sweep_seconds(self, lanes: int) -> float:
        return 5e-9 * self.step_cost * lanes

    def advance(self, chains: Chains, steps: int) -> None:
        if steps <= 0:
            return
        n = self.model.n
        updates = steps * self._rule.sites_per_step
        together = max(1, _UNPACKED_SPINS // (n * chains.live))
        for first in range(0, len(chains.bits), together):
            bits = chains.bits[first : first + together]
            states = np.empty((len(bits) * chains.live, n), np.int8)
            read_lanes(bits, 0, 1, states)
            self._rule.update(states, updates, chains.random, None)
            write_lanes(states, 0, 1, bits)
