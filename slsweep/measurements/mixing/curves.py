"""The times at which d(t) is observed and stored, bounds on it, and the best of several bounds as stored variables.

d(t) is the total variation from equilibrium after t steps, and the mixing time is the first t at which d(t) ≤ ε. The
relaxation time is 1/(1 - |λ|), where λ is the eigenvalue of one step with the second largest modulus, and its "rate" is
-log |λ|. A "bracket" is a lower and an upper bound together. The "lattice" is a fixed geometric grid of times.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slsweep import bounds
from slsweep.aliases import Reals
from slsweep.bounds import Bound
from slsweep.chains.base import whole_steps
from slsweep.measurements.mixing.schema import TIME_LATTICE, UPPER_SOURCES
from slsweep.models import SpinModel

_LATTICE = np.array(TIME_LATTICE)
FINE_RATIO = 2 ** (1 / 48)
"""The ratio of successive times near the mixing time. Three span one interval of the lattice, and resolve 1.5%."""
CUTOFF_DISTANCES = (0.25, 0.75)
"""The cutoff ratio is the mixing time to the first of these distances over that to the second."""
_LARGEST_LOG = 709  # exp overflows beyond this
_SMALLEST_RATE = 1e-300  # a smaller rate counts as 0, so that its reciprocal cannot overflow


@dataclass(frozen=True)
class Clock:
    """Converts sweeps to steps: a chain at time t has had ⌊t · steps_per_sweep⌋ steps.

    Curves are stored at the `times` that the user listed or, where that is None, on the geometric `TIME_LATTICE`.
    """

    steps_per_sweep: float
    times: tuple[float, ...] | None = None

    def steps(self, sweeps: ArrayLike) -> Reals:
        return whole_steps(sweeps, self.steps_per_sweep)

    @cached_property
    def stored(self) -> Reals:
        """The steps at each stored time."""
        return self.steps(_LATTICE if self.times is None else sorted(self.times))

    def stored_until(self, last: float) -> Reals:
        """Return the steps to store: all listed times, or the lattice as far as its first time at or after `last`."""
        stored = self.stored
        return stored if self.times else stored[: np.searchsorted(stored, last) + 1]

    @cached_property
    def _lattice(self) -> list[float]:
        return self.steps(_LATTICE).tolist()

    def next_observation(self, now: int, skip: int = 1, fine: bool = False) -> int:
        """Return the step at which to observe the chains next.

        That is `skip` lattice times after `now`, unless a listed time comes sooner. With `fine` it is at most
        `FINE_RATIO` times `now`.
        """
        place = bisect_right(self._lattice, now) + skip - 1
        candidates = [self._lattice[place] if place < len(self._lattice) else 2 * now]
        if fine and now * 1.02 < candidates[0]:  # a lattice time within 2% is fine enough
            candidates.append(math.ceil(now * FINE_RATIO))
        if self.times:
            candidates.extend(self.stored[self.stored > now][:1])
        return max(int(min(candidates)), now + 1)


class CurveBound(NamedTuple):
    """A lower or an upper bound on d(t), with the name of the method that gave it.

    `at` maps steps to the bound there. `mixing_time` maps ε to the bound, on the same side, on the first step at which
    d(t) ≤ ε.
    """

    source: str
    at: Callable[[Reals], Reals]
    mixing_time: Callable[[float], float]


def lower_from_observations(source: str, steps: ArrayLike, limits: ArrayLike) -> CurveBound:
    """Extend lower limits at some steps to all steps. d(t) never grows, so each holds at every earlier step."""
    observed = np.array(steps, np.float64)
    # The largest limit at each observation or after it. The appended 0 serves the steps beyond the last.
    best = np.maximum.accumulate(np.append(limits, 0)[::-1])[::-1]

    def mixing_time(epsilon: float) -> float:
        above = observed[best[:-1] > epsilon]
        return above[-1] + 1 if above.size else 0

    return CurveBound(source, lambda steps: best[np.searchsorted(observed, steps)], mixing_time)


def upper_from_observations(source: str, steps: ArrayLike, limits: ArrayLike) -> CurveBound:
    """Extend upper limits at some steps to all steps. d(t) never grows, so each holds at every later step."""
    observed = np.array(steps, np.float64)
    # The smallest limit so far. The leading 1 serves the steps before the first observation.
    best = np.minimum.accumulate(np.append(1, limits))

    def mixing_time(epsilon: float) -> float:
        below = observed[best[1:] <= epsilon]
        return below[0] if below.size else math.inf

    return CurveBound(source, lambda steps: best[np.searchsorted(observed, steps, "right")], mixing_time)


def from_slow_mode(rate: float, since: float = 0, height: float = 0.5) -> CurveBound:
    """Return the lower bound d(t) ≥ height · exp(-rate · max(t, since)) for the worst start.

    An eigenvalue of modulus exp(-rate) gives it with a height of ½ (Levin and Peres, chapter 12). So does an event
    whose stationary autocorrelation is at least exp(-rate · since) at the lag `since`, if the chain is reversible and
    has no negative eigenvalue, since autocorrelations are then log-convex. The height is then the larger of the
    probabilities of the event and of its complement.
    """
    rate = max(rate, _SMALLEST_RATE)

    def mixing_time(epsilon: float) -> float:
        last = math.log(height / epsilon) / rate
        return float(np.ceil(last)) if last > since else 0

    return CurveBound("slow_mode", lambda steps: height * np.exp(-rate * np.maximum(steps, since)), mixing_time)


def from_few_crossings(rate: float, since: float, height: float) -> CurveBound:
    """Return a lower bound on d(t) for the worst start of any chain, from an event that it seldom enters or leaves.

    The event's stationary autocorrelation at a lag of `since` steps is at least exp(-rate · since). Call one minus that
    the loss. A chain that enters or leaves the event over k lags does so in one of them, so the loss over k lags is at
    most k times as large. Hence d(t) ≥ height · (1 - loss · ⌈t / since⌉), with the `height` of `from_slow_mode`.
    """
    loss = max(-math.expm1(-rate * since), _SMALLEST_RATE)

    def at(steps: Reals) -> Reals:
        return height * np.maximum(1 - loss * np.ceil(steps / since), 0)

    def mixing_time(epsilon: float) -> float:
        lags = float(np.ceil((1 - epsilon / height) / loss)) - 1
        return lags * since + 1 if lags > 0 else 0

    return CurveBound("slow_mode", at, mixing_time)


def from_theorem(bound: Bound) -> CurveBound:
    """Restate a proved upper bound, whose times are in sweeps, in steps."""
    per_sweep = bound.steps_per_sweep
    return CurveBound(
        "theorem",
        lambda steps: bound.tv(steps / per_sweep),
        lambda epsilon: float(np.round(bound.t_mix(epsilon) * per_sweep)),
    )


def bracket_values(
    lower: Iterable[CurveBound], upper: Iterable[CurveBound], clock: Clock, steps: Reals, epsilon: float
) -> dict[str, Any]:
    """Return the stored curves at `steps` and the mixing time. Of equal bounds, the first is named as the source."""
    lower = [CurveBound("none", np.zeros_like, lambda _: 0), *lower]
    upper = [CurveBound("none", np.ones_like, lambda _: math.inf), *upper]
    best_lower = max(lower, key=lambda bound: bound.mixing_time(epsilon))
    best_upper = min(upper, key=lambda bound: bound.mixing_time(epsilon))
    upper_curves = np.array([bound.at(steps) for bound in upper])
    upper_sources = np.array([UPPER_SOURCES.index(bound.source) for bound in upper], np.int8)
    return {
        "tv_lower": np.max([bound.at(steps) for bound in lower], axis=0),
        "tv_upper": upper_curves.min(axis=0),
        "tv_upper_source": upper_sources[upper_curves.argmin(axis=0)],
        "t_mix_lower": best_lower.mixing_time(epsilon) / clock.steps_per_sweep,
        "t_mix_upper": best_upper.mixing_time(epsilon) / clock.steps_per_sweep,
        "t_mix_lower_source": best_lower.source,
        "t_mix_upper_source": best_upper.source,
    } | _cutoff_ratio(lower, upper)


def _cutoff_ratio(lower: list[CurveBound], upper: list[CurveBound]) -> dict[str, float]:
    """Bracket t_mix(¼) / t_mix(¾), which tends to 1 with the size if the chain has a cutoff.

    "Late" is the mixing time to ¼, and "early" that to ¾. Nothing is returned where the start is already known to lie
    within ¾ of equilibrium, since the ratio would then divide by 0.
    """
    late_lower, early_lower = (max(bound.mixing_time(distance) for bound in lower) for distance in CUTOFF_DISTANCES)
    late_upper, early_upper = (min(bound.mixing_time(distance) for bound in upper) for distance in CUTOFF_DISTANCES)
    if early_upper == 0:
        return {}
    return {
        "cutoff_ratio_lower": max(late_lower / early_upper, 1) if early_upper < math.inf else 1,
        "cutoff_ratio_upper": late_upper / early_lower if early_lower else math.inf,
    }


def as_exact(values: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of a bracket whose upper end is known to be the exact curve."""
    return values | {
        "tv_lower": values["tv_upper"],
        "tv_upper_source": np.full_like(values["tv_upper_source"], UPPER_SOURCES.index("exact")),
        "t_mix_lower": values["t_mix_upper"],
        "t_mix_lower_source": "exact",
        "t_mix_upper_source": "exact",
    }


def ends_cross(values: dict[str, Any]) -> bool:
    """Whether a lower end lies above its upper end, which shows that one of the two is wrong."""
    return any(np.any(values[f"{name}_lower"] > values[f"{name}_upper"]) for name in ("tv", "t_mix", "t_rel"))


def time_of_rate(rate: float) -> float:
    """Return the relaxation time 1/(1 - λ), in steps, of the eigenvalue λ = exp(-rate)."""
    return -1 / math.expm1(-rate) if rate > _SMALLEST_RATE else math.inf


def relaxation_from_lower_curve(model: SpinModel, steps: ArrayLike, limits: ArrayLike) -> float:
    """Return a lower limit on the relaxation time of a reversible chain, in steps, from lower limits on d(t).

    Every start has d(t) ≤ C·|λ|ᵗ, where C = 1/(2√μ_min) and μ_min is the least probability of a state (Levin and Peres,
    chapter 12). So a lower limit d > 0 at the step t > 0 shows that -log |λ| ≤ (log C - log d)/t. The smallest of these
    rates gives the longest time.
    """
    log_c = bounds.from_gap(model, gap=1, steps_per_sweep=1).log_start  # C does not depend on these two arguments
    rates = [(log_c - math.log(d)) / t for t, d in zip(np.ravel(steps), np.ravel(limits), strict=True) if t * d > 0]
    # The rate is kept above `_SMALLEST_RATE`, because a lower limit must stay finite.
    return time_of_rate(max(min(rates, default=math.inf), 1e-299))


def relaxation_bracket(lower: Iterable[float], upper: Iterable[float], clock: Clock) -> dict[str, float]:
    """Return the stored limits on the relaxation time, from limits in steps. No chain relaxes within one step."""
    return {
        "t_rel_lower": max([1, *lower]) / clock.steps_per_sweep,
        "t_rel_upper": max(1, min(upper, default=math.inf)) / clock.steps_per_sweep,
    }


def relaxation_from_theorems(theorems: Iterable[Bound]) -> list[float]:
    """Return the upper limits on the relaxation time, in steps, that these proved gaps give."""
    return [bound.steps_per_sweep / bound.gap for bound in theorems if bound.gap > 1e-280]  # else it may overflow


def decay_rate(log_gap: float, clock: Clock) -> float:
    """Return -log |λ| for one step, from the logarithm of the absolute gap per sweep."""
    return -math.log1p(-min(math.exp(log_gap) / clock.steps_per_sweep, 1 - 1e-16))


def exact_relaxation(log_gap: float, clock: Clock, steps: Reals) -> dict[str, Any]:
    """Return the variables that follow from an exact gap, or none if `log_gap` is NaN.

    `log_gap` is the logarithm of the absolute spectral gap per sweep. Where the time overflows, its lower limit and its
    logarithm stay finite. The autocorrelation is that of the slowest mode, |λ|ᵗ.
    """
    if math.isnan(log_gap):
        return {}
    t_rel = math.exp(-log_gap) if -log_gap < _LARGEST_LOG else math.inf
    return {
        "t_rel": t_rel,
        "t_rel_lower": min(t_rel, math.exp(_LARGEST_LOG)),
        "t_rel_upper": t_rel,
        "t_rel_err": 0.0,
        "log_t_rel": -log_gap,
        "autocorrelation": np.exp(-decay_rate(log_gap, clock) * steps),
        "autocorrelation_err": np.zeros_like(steps),
    }
