"""The schemes that reveal some sites outright."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep import exact
from slsweep.aliases import Reals, States
from slsweep.bounds.glauber import variance_shares
from slsweep.chains.packed import Bits, width
from slsweep.chains.rules import Given
from slsweep.kernels.localization.pinnings import hold_upper_sites, toss_all
from slsweep.kernels.simd.random import digit_masks
from slsweep.limits import EXACT_PINNING_SITES
from slsweep.models import SpinModel
from slsweep.schemes.base import Observation
from slsweep.schemes.spins import Outcomes, SpinScheme, StepScheme, reweighted

_LOWERED = {
    "beta": lambda model, time: reweighted(model, 1.0, -time / 2) if time else model,
    "fugacity": lambda model, time: model.at_level(model.level * math.exp(-time)),
}
"""For each kind of level, the model in which every upper site has its weight multiplied by exp(-time)."""


class _Pinning(SpinScheme):
    """A scheme whose observations are the values of some sites."""

    def free_share(self, progress: float) -> float:
        return 1 - progress

    @cached_property
    def _support(self) -> NDArray[np.intp]:
        return np.flatnonzero(exact.log_probabilities(self.model) != -np.inf)


class NegativeFields(_Pinning, StepScheme):
    """Localization by negative fields. Each upper site is seen with probability 1 - θ, where θ = exp(-time).

    The posterior holds those sites at their upper value, and multiplies the weight of every other upper site by θ.
    """

    gives = "held"
    flip_equivariant = False

    def time(self, progress: float) -> float:
        return -math.log1p(-progress) if progress < 1 else math.inf

    def remaining(self, time: float) -> SpinModel:
        return _LOWERED[self.model.level_name](self.model, time)

    def free_share(self, progress: float) -> float:
        return 1 - progress / (2 if self.model.spins_can_flip else 1)

    def common_tilt(self, progress: float) -> float:
        return -self.time(progress) / (self.model.values[1] - self.model.values[0])

    def reveal(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Given:
        """`bits` may hold pairs of chains on 2n sites, and both halves then see the same sites."""
        batches, sites, limbs = bits.shape
        coins = np.empty((batches, 1, self.model.n, limbs), np.uint64)
        toss_all(coins, random, width(bits), digit_masks(np.array([_log_seen(time) + time])))
        return Given(held=(bits.reshape(batches, sites // self.model.n, -1, limbs) & coins).reshape(bits.shape))

    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        return hold_upper_sites(states, random, math.exp(-time))

    def reveal_seconds(self, lanes: int) -> float:
        return 1e-5 + 2e-8 * self.model.n

    def outcome_rows(self, time: float) -> float:
        return 1.5**self.model.n

    def outcomes(self, time: float) -> Iterator[Outcomes]:
        for seen in self._support if time else [0]:
            states = self._support[self._support & seen == seen]
            unseen = np.bitwise_count(states ^ seen)
            yield Outcomes(states[None], (int(seen).bit_count() * _log_seen(time) if seen else 0) - time * unseen[None])


class Coordinate(_Pinning):
    """The state is seen on a uniform set of sites, whose size is the time."""

    def time(self, progress: float) -> float:
        return round(progress * self.model.n)

    def reveals_all(self, progress: float) -> bool:
        return self.time(progress) == self.model.n

    def observe(self, states: Any, progress: Sequence[float], rng: np.random.Generator) -> Iterator[Observation]:
        turns = rng.permuted(np.tile(np.arange(self.model.n), (len(states), 1)), axis=1)
        return (Observation(share, states, pins=turns < self.time(share)) for share in progress)

    def outcome_rows(self, time: float) -> float:
        return math.comb(self.model.n, int(time))

    def outcomes(self, time: float) -> Iterator[Outcomes]:
        n, free = self.model.n, self.model.n - int(time)
        support, log_chance = self._support, -math.log(math.comb(n, free))
        for sites in combinations(range(n), free):
            block = sum(1 << site for site in sites)
            states = support[support & block == 0, None] | support[support & ~block == 0]
            yield Outcomes(states, np.full(states.shape, log_chance))

    @cached_property
    def _factors(self) -> Reals:
        return variance_shares(exact.eta_worst(self.model), self.model.n)

    def kept_variance(self, time: float) -> float:
        """Apply the theorem of Anari, Liu and Oveis Gharan. It needs the worst η of all pinnings, so a small model."""
        n, pinned = self.model.n, int(time)
        if pinned in (0, n):
            return float(pinned == 0)
        return (n - pinned) / n * float(self._factors[:pinned].prod()) if n <= EXACT_PINNING_SITES else math.nan


def _log_seen(time: float) -> float:
    """Return log(1 - θ), the log of the chance that an upper site is seen."""
    return math.log(-math.expm1(-time)) if time else -math.inf
