"""Glauber dynamics: pick a uniform site, with replacement, and resample it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.rules import NOTHING, Given, Kind, Levels, Pairing, Rule, rule_for
from slsweep.kernels.simd.random import draw_sites
from slsweep.models import Hardcore, Ising, SpinModel

if TYPE_CHECKING:
    from slsweep.bounds import Bound

_SLICE_STEPS = 1 << 16


def level_of(model: SpinModel) -> float:
    """The parameter that tempering varies: β or the fugacity."""
    assert isinstance(model, Ising | Hardcore)
    return model.beta if isinstance(model, Ising) else model.fugacity


class Glauber(Dynamics):
    """With `levels`, batch k runs at the k-th β or fugacity. `chains` is the number of live chains to expect.

    `given` names the part of a `Given` that the updates will be handed.
    """

    is_glauber = True

    def __init__(
        self,
        model: SpinModel,
        pairing: Pairing = None,
        levels: Levels | None = None,
        chains: int = 64,
        given: Kind = None,
    ) -> None:
        self.model, self._pairing = model, pairing
        self._levels = np.array([level_of(model)] if levels is None else levels, np.float64)
        self._kind = rule_for(model, pairing, chains, given)
        self.widths = self._kind.widths

    @cached_property
    def rule(self) -> Rule:
        return self._kind(self.model, self._levels, self._pairing)

    @property
    def steps_per_sweep(self) -> int:
        return self.model.n

    def sweep_seconds(self, lanes: int) -> float:
        return self.model.n * self._kind.step_seconds(self.model, lanes) * (1.6 if self._pairing else 1)

    def advance(self, chains: Chains, steps: int, given: Given = NOTHING) -> None:
        """Works in slices, so that the sites stay in cache and an interrupt is heard."""
        if steps <= 0:
            return
        count, length = len(chains.bits), min(steps, max(_SLICE_STEPS, self.model.n))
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
    def _in_order(self) -> np.ndarray:
        """As many whole scans as fit a slice."""
        n = self.model.n
        return np.tile(np.arange(n, dtype=np.uint32), max(1, _SLICE_STEPS // n // self._levels.size))[None]

    def scan(self, chains: Chains, sweeps: int, given: Given = NOTHING) -> None:
        """Resample the sites in order: the same equilibrium, reached about twice as fast, but another chain."""
        steps, length = sweeps * self.model.n, self._in_order.shape[1]
        for done in range(0, steps, length):
            self.rule.update(chains, slice(None), self._in_order[:, : steps - done], given)

    def coupled(self) -> "Glauber":
        return Glauber(self.model, "coupled")

    def bounding(self) -> "Glauber":
        return Glauber(self.model, "bounding")

    def theorems(self) -> "list[Bound]":
        from slsweep import bounds

        return list(bounds.theorems(self.model).values())


class Scan(Dynamics):
    """The systematic scan: resample the sites 0, 1, ..., n - 1 in turn. One step is one whole sweep."""

    reversible = False
    nonnegative_spectrum = False

    def __init__(self, model: SpinModel, pairing: Pairing = None) -> None:
        self.model = model
        self._glauber = Glauber(model, pairing)
        self.widths = self._glauber.widths

    def sweep_seconds(self, lanes: int) -> float:
        return self._glauber.sweep_seconds(lanes)

    def advance(self, chains: Chains, steps: int) -> None:
        self._glauber.scan(chains, steps)

    def coupled(self) -> "Scan":
        return Scan(self.model, "coupled")

    def bounding(self) -> "Scan":
        return Scan(self.model, "bounding")
