"""The chains that update one site at a time: Glauber dynamics, the Metropolis chain and the systematic scan.

All the chains of a batch update the same site at once, each with random numbers of its own. Each of them alone is
exactly the named chain. For chains that do not share their sites, see `slsweep.chains.independent`.
"""

import copy
import math
from functools import cached_property

import numpy as np

from slsweep import bounds, exact
from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.independent import OneChainAtATime
from slsweep.chains.rules import NOTHING, Given, Kind, Levels, Pairing, Rule, rule_for
from slsweep.chains.tabled import TabledHardcore
from slsweep.kernels.simd.random import draw_sites
from slsweep.limits import EXACT_NAMED_CURVE_SITES, EXACT_WORST_CURVE_SITES
from slsweep.models import SpinModel

# A kernel call makes about so many steps, so that their sites stay in the cache and Ctrl-C is heard.
_SLICE_STEPS = 1 << 16
# Up to so many chains are quicker one at a time than in a batch that is mostly empty.
_FEW_CHAINS = 4
_FEW_DENSE_CHAINS = 16


class _SingleSite(Dynamics):
    """Updates of uniformly random sites. With `levels`, batch k runs at the k-th β or fugacity.

    `given` names the part of a `Given` that the updates will be handed.
    """

    metropolis = False
    in_order = False

    def __init__(
        self, model: SpinModel, pairing: Pairing = None, levels: Levels | None = None, given: Kind = None
    ) -> None:
        self.model = model
        self._pairing = pairing
        self._given = given
        self._levels = np.array([model.level] if levels is None else levels, np.float64)
        self._rule_class = rule_for(model, pairing, given)
        self.widths = self._rule_class.widths

    @cached_property
    def rule(self) -> Rule:
        """The model, prepared for its kernel."""
        return self._rule_class(self.model, self._levels, self._pairing, self.metropolis)

    @property
    def steps_per_sweep(self) -> int:
        return 1 if self.in_order else self.model.n

    def sweep_seconds(self, lanes: int) -> float:
        return self.model.n * self._rule_class.step_seconds(self.model, lanes) * (1.6 if self._pairing else 1)

    def advance(self, chains: Chains, steps: int, given: Given = NOTHING) -> None:
        if self.in_order:
            self.scan(chains, steps, given)
            return
        if steps <= 0:
            return
        count = len(chains.bits)
        length = min(steps, max(_SLICE_STEPS, self.model.n))
        together = count if self._levels.size > 1 else min(count, max(1, _SLICE_STEPS // length))
        drawn = np.empty(together * length + 7, np.uint32)
        for first in range(0, count, together):
            batches = min(together, count - first)
            part = slice(first, first + batches)
            for done in range(0, steps, length):
                size = batches * min(length, steps - done)
                draw_sites(chains.random, self.model.n, drawn[: (size + 7) // 8 * 8])
                self.rule.update(chains, part, drawn[:size].reshape(batches, -1), given.of(part))

    @cached_property
    def _scanned_sites(self) -> np.ndarray:
        """The sites of as many whole scans as fit in one kernel call."""
        n = self.model.n
        return np.tile(np.arange(n, dtype=np.uint32), max(1, _SLICE_STEPS // n // self._levels.size))[None]

    def scan(self, chains: Chains, sweeps: int, given: Given = NOTHING) -> None:
        """Update the sites in order. That is another chain, which reaches the same equilibrium about twice as fast."""
        steps = sweeps * self.model.n
        for done in range(0, steps, self._scanned_sites.shape[1]):
            self.rule.update(chains, slice(None), self._scanned_sites[:, : steps - done], given)

    def is_batched(self, chains: int, may_share_sites: bool) -> bool:
        """Say whether to run so many chains in batches, and not one at a time."""
        return may_share_sites and chains > (_FEW_DENSE_CHAINS if self.model.network.is_dense else _FEW_CHAINS)

    def for_sample(self, chains: int, share_sites: bool) -> Dynamics:
        if self.is_batched(chains, share_sites or not self.shares_sites):
            return self
        return OneChainAtATime.single_site(self.model, self.metropolis, self.in_order)

    def coupled(self) -> Dynamics:
        return type(self)(self.model, "coupled")

    @property
    def transition_seconds(self) -> float:
        n = self.model.n
        if n > EXACT_NAMED_CURVE_SITES:
            return math.inf
        return 1.0 if n <= EXACT_WORST_CURVE_SITES else 1e-4 * 2**n


class Glauber(_SingleSite):
    """Glauber dynamics: pick a uniform site, with replacement, and resample it from its law given the others."""

    is_glauber = True
    _tabled: TabledHardcore | None = None

    def with_tabled_tosses(self) -> Dynamics:
        if not TabledHardcore.serves(self.model) or self._given or list(self._levels) != [self.model.level]:
            return self
        quicker = copy.copy(self)
        quicker._tabled = TabledHardcore(self.model, self._pairing)
        return quicker

    def sweep_seconds(self, lanes: int) -> float:
        return self.model.n * self._tabled.step_seconds(lanes) if self._tabled else super().sweep_seconds(lanes)

    def advance(self, chains: Chains, steps: int, given: Given = NOTHING) -> None:
        if self._tabled:
            self._tabled.glauber(chains, steps)
        else:
            super().advance(chains, steps, given)

    def transition(self) -> exact.Transition:
        return exact.GlauberTransition(self.model)

    def bounding(self) -> Dynamics:
        return Glauber(self.model, "bounding")

    def theorems(self) -> list[bounds.Bound]:
        return list(bounds.theorems(self.model).values())


class Metropolis(_SingleSite):
    """Pick a uniform site, with replacement, and flip it with the chance min(1, new weight / old weight).

    Where every flip is accepted, as at β = 0, the chain is periodic. It is not monotone, and has no bounding chain.
    """

    metropolis = True
    nonnegative_spectrum = False
    monotone = False

    def transition(self) -> exact.Transition:
        return exact.MetropolisTransition(self.model)


class Scan(_SingleSite):
    """The systematic scan: resample the sites 0, 1, ..., n - 1 in turn. One step is one whole sweep."""

    in_order = True
    shares_sites = False
    reversible = False
    nonnegative_spectrum = False

    def transition(self) -> exact.Transition:
        return exact.ScanTransition(self.model)

    def bounding(self) -> Dynamics:
        return Scan(self.model, "bounding")
