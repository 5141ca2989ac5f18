"""Confidence limits for a mean over random posteriors, which a kind too rare to have been drawn may dominate.

A posterior is the model given an observation of one of its states, such as the values of some sites (pins). `progress`
p runs from 0, where nothing is observed, to 1, and corresponds to the localization time T = p/(1 - p). In an ordered
phase, the few posteriors that have not yet chosen a phase have a far larger covariance than the rest, and a run may
draw none of them. The allowances for them are reasoned and tested, but are not theorems: see
docs/methods/localization.md.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from slsweep.aliases import Reals
from slsweep.models import Ising, SpinModel
from slsweep.schemes.base import isotropic_time
from slsweep.stats import proportions

_FAR_WIDER = 5  # a bracket so many times wider than `precision` no longer has a single value


def without_field(model: SpinModel) -> SpinModel:
    """Return an Ising model with its field removed, and any other model unchanged.

    No tilt or pinning of a ferromagnet has a larger covariance than it has in zero field (Ding, Song and Sun).
    """
    if not model.spins_can_flip:
        return model
    return Ising.unchecked(model.network, model.level, np.zeros(model.n), model.known_states)


def too_wide(lower: float, upper: float, precision: float, unit: float = 1.0) -> bool:
    """Say whether a bracket is so much wider than `precision` that no single value should stand for it."""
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
        """Return the largest value that a posterior which was not drawn is taken to have.

        It is at least the largest value `seen`, and otherwise at most `unresolved`, the value of the model without any
        field. Two arguments limit how far it can exceed `seen`:

        - The observations settle the sign of an eigenvector sooner if its variance Λ is large. It stays undecided for a
          time T with a chance below about exp(-TΛ/4). That chance falls to `unseen` at Λ = 4·log(1/unseen)/T, so the
          excess is at most 1 plus this.
        - With `one_mode`, a posterior is either decided, and about as large as those seen, or has the whole value
          `unresolved`. The excess is then at most that value times its share among the unseen posteriors.

        `unit` is a free site's variance, in which Λ is measured. `freedom` is the share of it that the sites still
        have. It matters for a value such as η, which divides by their variance.
        """
        if not self.progress:
            return seen
        if not self.speed:
            return max(seen, unresolved)
        freedom = min(max(freedom, 1e-300), 1)  # the floor avoids log 0
        log_rarity = -math.log(self.unseen * freedom)
        largest_undecided = 4 * log_rarity / isotropic_time(self.progress) / self.speed
        most_excess = unit * (1 + largest_undecided)
        if self.one_mode:
            log_chance_undecided = -self.progress * unresolved / unit / 4
            share_of_unseen = math.exp(min(log_rarity + log_chance_undecided, 0))
            most_excess = min(most_excess, max(unit + seen, share_of_unseen * unresolved))
        return max(seen, min(unresolved, seen + most_excess))

    def floor(self, values: Reals) -> float:
        """Return the least value that an unseen posterior is taken to have: 0 if one observation can resolve it."""
        return 0.0 if self.jumps else float(values.min())

    def margin(self, values: Reals, extreme: float) -> float:
        """Return the distance from the mean of the `values` to its confidence limit on the side of `extreme`.

        It adds in quadrature Student's margin, and the shift of the mean if a share `unseen` of all posteriors had the
        `extreme` value.
        """
        error = np.std(values - values[0], ddof=1) / math.sqrt(self.size)  # equal values then give exactly 0
        student = stdtrit(self.size - 1, (1 + self.confidence) / 2) * error
        shift = self.unseen * (extreme - values.mean())
        return math.hypot(student, shift)

    def limits(self, lows: Reals, highs: Reals, ceiling: float) -> tuple[float, float]:
        """Return the confidence limits, from a low and a high estimate for each posterior."""
        lower = lows.mean() - self.margin(lows, self.floor(lows))
        upper = highs.mean() + self.margin(highs, ceiling)
        return max(float(lower), 0.0), float(upper)
