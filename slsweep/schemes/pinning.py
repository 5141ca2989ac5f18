"""The schemes that reveal some sites outright."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep import exact
from slsweep.chains.packed import Bits, width
from slsweep.chains.rules import Given
from slsweep.kernels.localization.pinnings import toss_all
from slsweep.kernels.simd.random import digit_masks
from slsweep.limits import EXACT_PINNING_SITES
from slsweep.models import Hardcore, Ising, SpinModel
from slsweep.schemes.base import Observation, Reals
from slsweep.schemes.spins import Outcomes, SpinScheme, StepScheme, reweighted


class _Pinning(SpinScheme):
    def free_share(self, progress: float) -> float:
        return 1 - progress

    @cached_property
    def _support(self) -> NDArray[np.intp]:
        return np.flatnonzero(exact.log_probabilities(self.model) != -np.inf)


class NegativeFields(_Pinning, StepScheme):
    """Each upper site is seen with probability 1 - θ, where θ = exp(-time). Those not seen lose a weight θ each."""

    gives = "held"
    flip_equivariant = False

    def time(self, progress: float) -> float:
        return -math.log1p(-progress) if progress < 1 else math.inf

    def remaining(self, time: float) -> SpinModel:
        if isinstance(self.model, Hardcore):
            return self.model.at_level(self.model.level * math.exp(-time))
        assert isinstance(self.model, Ising)
        return reweighted(self.model, 1.0, -time / 2) if time else self.model

    def free_share(self, progress: float) -> float:
        return 1 - progress / (2 if isinstance(self.model, Ising) else 1)

    def common_tilt(self, progress: float) -> float:
        return -self.time(progress) / (self.model.values[1] - self.model.values[0])

    def reveal(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Given:
        """The halves of a pair share their coins."""
        batches, sites, limbs = bits.shape
        coins = np.empty((batches, 1, self.model.n, limbs), np.uint64)
        toss_all(coins, random, width(bits), digit_masks(np.array([_log_seen(time) + time])))
        return Given(held=(bits.reshape(batches, sites // self.model.n, -1, limbs) & coins).reshape(bits.shape))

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
        n = self.model.n
        return np.maximum(1 - (exact.eta_worst(self.model) + 1e-11) / np.arange(n - 1, 0, -1), 0)

    def kept_variance(self, time: float) -> float:
        """Anari, Liu and Oveis Gharan: it needs the largest η over all pinnings, and so a small model."""
        n, pinned = self.model.n, int(time)
        if pinned in (0, n):
            return float(pinned == 0)
        return (n - pinned) / n * float(self._factors[:pinned].prod()) if n <= EXACT_PINNING_SITES else math.nan


def _log_seen(time: float) -> float:
    return math.log(-math.expm1(-time)) if time else -math.inf
