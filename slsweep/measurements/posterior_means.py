"""Confidence limits for a mean over random posteriors, which a kind too rare to have been seen may dominate."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from slsweep.models import Ising, SpinModel
from slsweep.schemes.base import Reals, isotropic_time
from slsweep.stats import proportions

_FAR_WIDER = 5  # a bracket so many times wider than `precision` no longer has a single value


def without_field(model: SpinModel) -> SpinModel:
    """The model without its field. No tilt or pinning of a ferromagnet has a larger covariance."""
    if not model.spins_can_flip:
        return model
    return Ising.unchecked(model.network, model.level, np.zeros(model.n), model.known_states)


def too_wide(lower: float, upper: float, precision: float, unit: float = 1.0) -> bool:
    """Whether a bracket is so far from `precision` that no single value should stand for it."""
    return upper - lower > _FAR_WIDER * precision * (unit + lower)


class Average(NamedTuple):
    """Confidence limits for the mean of some value over `size` independent posteriors at one `progress`.

    `jumps` says that one rare observation, such as a pin, can resolve a whole posterior. `one_mode` says that the
    model has one ordering mode, so that it is resolved all at once. `speed` multiplies the localization time T.
    """

    size: int
    confidence: float
    progress: float
    jumps: bool = True
    one_mode: bool = False
    speed: float = 1.0

    @property
    def unseen(self) -> float:
        """The largest chance of a kind of posterior that none of those drawn belongs to. Progress 0 has one kind."""
        return proportions.unseen(self.size, (1 - self.confidence) / 2) if self.progress else 0.0

    def ceiling(self, seen: float, unresolved: float, unit: float = 1.0, freedom: float = 1.0) -> float:
        """Return the value that an unseen posterior is taken to have.

        It lies between the largest value `seen` and `unresolved`, the value of the model without any field.
        A mode of variance Λ survives a time T with a chance below about exp(-TΛ/4), so a large one counts for less.
        `unit` is a free site's variance, and `freedom` the share of it that the value is measured against.
        """
        if not self.progress:
            return seen
        if not self.speed:
            return max(seen, unresolved)
        rarity = -math.log(self.unseen * min(max(freedom, 1e-300), 1))
        reach = unit * (1 + 4 * rarity / isotropic_time(self.progress) / self.speed)
        if self.one_mode:
            survives = math.exp(min(rarity - self.progress * unresolved / unit / 4, 0))
            reach = min(reach, max(unit + seen, survives * unresolved))
        return max(seen, min(unresolved, seen + reach))

    def floor(self, values: Reals) -> float:
        """Return the least value that an unseen posterior is taken to have."""
        return 0.0 if self.jumps else float(values.min())

    def margin(self, values: Reals, extreme: float) -> float:
        """Student's margin and, in quadrature, what unseen posteriors of the `extreme` value would move the mean by."""
        error = np.std(values - values[0], ddof=1) / math.sqrt(self.size)
        student = stdtrit(self.size - 1, (1 + self.confidence) / 2) * error
        return math.hypot(student, self.unseen * (extreme - values.mean()))

    def limits(self, lows: Reals, highs: Reals, ceiling: float) -> tuple[float, float]:
        """Return the confidence limits, from a low and a high estimate for each posterior."""
        lower = lows.mean() - self.margin(lows, self.floor(lows))
        return max(float(lower), 0.0), float(highs.mean() + self.margin(highs, ceiling))
