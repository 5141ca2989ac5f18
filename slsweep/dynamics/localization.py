"""The dynamics of a scheme: observe the state, then draw a new one from the posterior."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from slsweep import bounds, exact
from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.glauber import Glauber
from slsweep.chains.rules import Given, Pairing
from slsweep.dynamics.block import Blocks
from slsweep.dynamics.couplings import SharedNoise, monotone_pair
from slsweep.errors import InputError
from slsweep.kernels.localization.pinnings import draw_blocks
from slsweep.limits import BLOCK_SITES
from slsweep.models import CompleteNetwork, Ising, SpinModel
from slsweep.schema.dynamics import DynamicsSettings
from slsweep.schemes import enumerated
from slsweep.schemes.linear import Gaussian, Isotropic
from slsweep.schemes.pinning import Coordinate, NegativeFields
from slsweep.schemes.spins import SpinScheme, StepScheme

_CACHED_SITES = 1 << 11
_SLICE_SECONDS = 0.05


class _OfScheme(Dynamics):
    """`inner_steps` of Glauber dynamics stand in for the draw, unless that is None."""

    def __init__(self, scheme: SpinScheme, time: float, inner_steps: int | None) -> None:
        self.model, self.scheme, self.time, self.inner_steps = scheme.model, scheme, time, inner_steps
        self.widths = (64,)

    def coupled(self) -> Dynamics:
        return SharedNoise(self)

    def bounding(self) -> Dynamics | None:
        return monotone_pair(self)

    @cached_property
    def transition_seconds(self) -> float:
        return enumerated.kernel_seconds(self.scheme, self.time, self.inner_steps)

    def transition(self) -> exact.Transition:
        return enumerated.kernel(self.scheme, self.time, self.inner_steps, self.steps_per_sweep)

    def theorem(self) -> bounds.Bound | None:
        """What a scheme keeps of the variance and the entropy is what its exact draws contract them by."""
        gap = math.nan if self.inner_steps else self.scheme.kept_variance(self.time)
        if not gap > 0:
            return None
        bound = bounds.from_gap(self.model, gap * self.steps_per_sweep, self.steps_per_sweep)
        entropy = self.scheme.kept_entropy(self.time) * self.steps_per_sweep
        if not entropy > 0:
            return bound
        by_entropy = bound._replace(log_start=math.log(bounds.glauber.log_rarest(self.model) / 2) / 2, rate=entropy / 2)
        return min(by_entropy, bound, key=lambda found: found.t_mix())


class Localized(_OfScheme):
    """Inner Glauber steps start from the current state, which is a draw from the posterior, and so keep μ exactly.

    Sites that the posterior leaves independent are drawn directly, whatever `inner_sweeps` is.
    """

    scheme: StepScheme

    def __init__(
        self, scheme: StepScheme, time: float, inner_sweeps: int | str, chains: int, pairing: Pairing = None
    ) -> None:
        remaining, n = scheme.remaining(time), scheme.model.n
        self._direct = isinstance(scheme, Gaussian) and time == 1
        inner_steps = None if self._direct or inner_sweeps == "exact" else int(inner_sweeps) * n
        super().__init__(scheme, time, inner_steps)
        self._inner_sweeps, self._inner = inner_sweeps, Glauber(remaining, pairing, chains=chains, given=scheme.gives)
        self._blocks = None if self._direct or inner_steps else Blocks(remaining, n)
        if self._blocks and n > BLOCK_SITES:
            raise InputError(
                f'inner_sweeps = "exact" enumerates each posterior, for up to {BLOCK_SITES} sites, and this model '
                f"has {n}; give a number of sweeps"
            )
        self.widths = (64,) if self._blocks else self._inner.widths

    @property
    def step_cost(self) -> float:
        return self.inner_steps or self.model.n

    def sweep_seconds(self, lanes: int) -> float:
        if self._blocks:
            return self.scheme.reveal_seconds(lanes) + self._blocks.seconds * lanes / 64
        return self.scheme.reveal_seconds(lanes) + self._inner.sweep_seconds(lanes) * self.step_cost / self.model.n

    def advance(self, chains: Chains, steps: int) -> None:
        """A few batches at a time, so that their observations stay in cache."""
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
        """Held sites pair up inside Glauber's own kernels, which also bound chains that are not monotone."""
        if self.scheme.gives == "held" and self.inner_steps:
            return Localized(self.scheme, self.time, self._inner_sweeps, 64, pairing)
        return None

    def coupled(self) -> Dynamics:
        return self._paired("coupled") or super().coupled()

    def bounding(self) -> Dynamics | None:
        return self._paired("bounding") or super().bounding()


class Block(_OfScheme):
    """Resample a uniform set of sites, which the chains of a batch share. A sweep is n/size steps."""

    def __init__(self, model: SpinModel, size: int) -> None:
        self._size = min(size, model.n)
        self._blocks = Blocks(model, self._size)
        if self._size > BLOCK_SITES:
            raise InputError(f"block_size = {size}: each block is enumerated, for up to {BLOCK_SITES} sites")
        super().__init__(Coordinate(model), model.n - self._size, None)

    @property
    def steps_per_sweep(self) -> float:
        return self.model.n / self._size

    def sweep_seconds(self, lanes: int) -> float:
        return self.steps_per_sweep * self._blocks.seconds * lanes / 64

    def advance(self, chains: Chains, steps: int) -> None:
        most = max(1, int(_SLICE_SECONDS / self._blocks.seconds))
        together = max(1, most // max(steps, 1))
        for first in range(0, len(chains.bits), together):
            group = chains.part(chains.bits[first : first + together], first)
            for done in range(0, steps, most):
                blocks = np.empty((len(group.bits), min(most, steps - done), self._size), np.uint32)
                draw_blocks(chains.random, self.model.n, blocks.reshape(-1, self._size))
                self._blocks.resample(group, blocks)


def gaussian(model: Any, settings: DynamicsSettings, chains: int) -> Dynamics | None:
    if not isinstance(model, Ising):
        return None
    network = model.network
    whole = isinstance(network, CompleteNetwork) or network.is_dense or 2 * network.n_edges == model.n * (model.n - 1)
    return Localized(Gaussian(model, by_edge=not whole), settings.tau[0], settings.inner_sweeps[0], chains)


def restricted_gaussian(model: Any, settings: DynamicsSettings, chains: int) -> Dynamics | None:
    if not isinstance(model, Ising):
        return None
    return Localized(Isotropic(model), 1 / settings.step[0], settings.inner_sweeps[0], chains)


def field(model: Any, settings: DynamicsSettings, chains: int) -> Dynamics | None:
    if not isinstance(model, SpinModel):
        return None
    return Localized(NegativeFields(model), -math.log(settings.theta[0]), settings.inner_sweeps[0], chains)


def block(model: Any, settings: DynamicsSettings, chains: int) -> Dynamics | None:
    return Block(model, settings.block_size[0]) if isinstance(model, SpinModel) else None
