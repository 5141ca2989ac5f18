"""Sweeps, steps, and the times at which chains are looked at."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.measurements.mixing.schema import TIME_LATTICE

Reals = NDArray[np.float64]

_LATTICE = np.array(TIME_LATTICE)
# Three fine looks span one interval of the lattice, and each resolves a time to 1.5%.
_FINE = 2 ** (1 / 48)


@dataclass(frozen=True)
class Clock:
    """`times` are those that the user listed, or None for the lattice. A chain at time t has had ⌊t·rate⌋ steps."""

    steps_per_sweep: float
    times: tuple[float, ...] | None = None

    def steps(self, sweeps: ArrayLike) -> Reals:
        return np.floor(np.asarray(sweeps) * self.steps_per_sweep * (1 + 1e-14) + 1e-9)

    @cached_property
    def stored(self) -> Reals:
        """The steps at each stored time."""
        return self.steps(_LATTICE if self.times is None else sorted(self.times))

    def filled(self, horizon: float) -> Reals:
        """The stored steps that a point fills if it needs those up to `horizon`."""
        stored = self.stored
        return stored if self.times else stored[: np.searchsorted(stored, horizon) + 1]

    @cached_property
    def _lattice(self) -> list[float]:
        return self.steps(_LATTICE).tolist()

    def next_look(self, now: int, pace: int = 1, fine: bool = False) -> int:
        """The step count `pace` lattice times after `now`, or a fine look or a listed time if that comes sooner."""
        place = bisect_right(self._lattice, now) + pace - 1
        ahead = [self._lattice[place] if place < len(self._lattice) else 2 * now]
        if fine and now * 1.02 < ahead[0]:
            ahead.append(math.ceil(now * _FINE))
        if self.times:
            ahead.extend(self.stored[self.stored > now][:1])
        return max(int(min(ahead)), now + 1)
