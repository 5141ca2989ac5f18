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
_FINE_ENOUGH = 1.02  # a grid time within 2% of the present is about as close as `FINE_RATIO` would come
_LARGEST_LOG = 709  # exp overflows beyond this
_SMALLEST_RATE = 1e-300  # a smaller rate counts as 0, so that its reciprocal cannot overflow
_SMALLEST_PROVED_GAP = 1e-280  # the same for a gap per sweep, whose reciprocal is then multiplied by the sites


@dataclass(frozen=True)
class Clock:
    """Converts sweeps to steps: a chain at time t has had ⌊t · steps_per_sweep⌋ steps.

    Curves are stored at the `times` that the user listed or, where that is None, on the geometric `TIME_LATTICE`.
    """

    steps_per_sweep: float
    times: tuple[float, ...] | None = None

    def steps(self, sweeps: ArrayLike) -> Reals:
        """Return the whole number of steps that a chain has had after so many `sweeps`."""
        return whole_steps(sweeps, self.steps_per_sweep)

    @cached_property
    def stored(self) -> Reals:
        """The steps at each stored time."""
        return self.steps(_LATTICE if self.times is None else sorted(self.times))

    def stored_until(self, last: float) -> Reals:
        """Return the steps at which to store a curve that was followed up to the step `last`.

        Times that the user listed are all stored. The default grid is cut after its first time at or beyond `last`.
        """
        if self.times:
            return self.stored
        return self.stored[: np.searchsorted(self.stored, last) + 1]

    @cached_property
    def _lattice(self) -> list[float]:
        """The default geometric grid of times, in steps."""
        return self.steps(_LATTICE).tolist()

    def next_observation(self, now: int, skip: int = 1, fine: bool = False) -> int:
        """Return the step, later than `now`, at which to observe the chains next.

        It lies `skip` places on in the geometric grid of times, and beyond the grid's end the time doubles. A time that
        the user listed is never passed over. With `fine`, which serves to locate the mixing time closely, the step is
        at most about `FINE_RATIO` times `now`.
        """
        place = bisect_right(self._lattice, now) + skip - 1
        on_grid = self._lattice[place] if place < len(self._lattice) else 2 * now
        candidates = [on_grid]
        if fine and now * _FINE_ENOUGH < on_grid:
            candidates.append(math.ceil(now * FINE_RATIO))
        if self.times:
            later_listed_times = self.stored[self.stored > now]
            candidates.extend(later_listed_times[:1])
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
    """Turn lower `limits` on the total variation d(t) at some ascending `steps` into a lower bound at all steps.

    d(t) never grows, so a limit also holds at every earlier step. `source` names the method that gave the limits.
    """
    observed = np.array(steps, np.float64)
    with_final_zero = np.append(limits, 0)  # nothing is known beyond the last observation
    best_from_here_on = np.maximum.accumulate(with_final_zero[::-1])[::-1]

    def at(steps: Reals) -> Reals:
        """Return the largest limit that was observed at each of these steps or later."""
        return best_from_here_on[np.searchsorted(observed, steps)]

    def mixing_time(epsilon: float) -> float:
        """Return the step after the last at which d(t) is known to exceed ε, or 0 if there is none."""
        unmixed = observed[best_from_here_on[:-1] > epsilon]
        return unmixed[-1] + 1 if unmixed.size else 0

    return CurveBound(source, at, mixing_time)


def upper_from_observations(source: str, steps: ArrayLike, limits: ArrayLike) -> CurveBound:
    """Turn upper `limits` on the total variation d(t) at some ascending `steps` into an upper bound at all steps.

    d(t) never grows, so a limit also holds at every later step. `source` names the method that gave the limits.
    """
    observed = np.array(steps, np.float64)
    best_so_far = np.minimum.accumulate(np.append(1, limits))  # before the first observation the limit is 1

    def at(steps: Reals) -> Reals:
        """Return the smallest limit that was observed at each of these steps or earlier."""
        return best_so_far[np.searchsorted(observed, steps, "right")]

    def mixing_time(epsilon: float) -> float:
        """Return the first step at which d(t) is known to be at most ε, or inf if there is none."""
        mixed = observed[best_so_far[1:] <= epsilon]
        return mixed[0] if mixed.size else math.inf

    return CurveBound(source, at, mixing_time)


def from_slow_mode(rate: float, since: float = 0, height: float = 0.5) -> CurveBound:
    """Return the lower bound d(t) ≥ height · exp(-rate · max(t, since)) for the worst start.

    An eigenvalue of modulus exp(-rate) gives it with a height of ½ (Levin and Peres, chapter 12). So does an event
    whose stationary autocorrelation is at least exp(-rate · since) at the lag `since`, if the chain is reversible and
    has no negative eigenvalue, since autocorrelations are then log-convex. The height is then the larger of the
    probabilities of the event and of its complement.
    """
    rate = max(rate, _SMALLEST_RATE)

    def mixing_time(epsilon: float) -> float:
        """Return the step at which the exponential has fallen to ε, or 0 if the bound is never above ε."""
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
        """Return height · (1 - loss · ⌈steps / since⌉), or 0 where that is negative."""
        return height * np.maximum(1 - loss * np.ceil(steps / since), 0)

    def mixing_time(epsilon: float) -> float:
        """Return the step after the last whole lag at which the bound exceeds ε, or 0 if there is none."""
        lags = float(np.ceil((1 - epsilon / height) / loss)) - 1
        return lags * since + 1 if lags > 0 else 0

    return CurveBound("slow_mode", at, mixing_time)


def from_theorem(bound: Bound) -> CurveBound:
    """Restate a theorem's upper bound on the total variation d(t), whose times are in sweeps, in steps."""
    per_sweep = bound.steps_per_sweep
    return CurveBound(
        "theorem",
        lambda steps: bound.tv(steps / per_sweep),
        lambda epsilon: float(np.round(bound.t_mix(epsilon) * per_sweep)),
    )


def bracket_values(
    lower: Iterable[CurveBound], upper: Iterable[CurveBound], clock: Clock, steps: Reals, epsilon: float
) -> dict[str, Any]:
    """Return the tightest of several `lower` and `upper` bounds on the total variation d(t), as stored variables.

    They are the two curves at `steps`, the two limits in sweeps on the time to reach the distance `epsilon`, the
    methods that gave them, and the limits on the cutoff ratio. The trivial bounds 0 and 1 have the method "none". Of
    equal bounds, the first is named.
    """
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
    near, far = CUTOFF_DISTANCES
    late_lower = max(bound.mixing_time(near) for bound in lower)
    late_upper = min(bound.mixing_time(near) for bound in upper)
    early_lower = max(bound.mixing_time(far) for bound in lower)
    early_upper = min(bound.mixing_time(far) for bound in upper)
    if early_upper == 0:
        return {}
    return {
        "cutoff_ratio_lower": max(late_lower / early_upper, 1) if early_upper < math.inf else 1,
        "cutoff_ratio_upper": late_upper / early_lower if early_lower else math.inf,
    }


def as_exact(values: dict[str, Any]) -> dict[str, Any]:
    """Return the stored variables with each lower bound set to its upper bound, which is known to be exact."""
    return values | {
        "tv_lower": values["tv_upper"],
        "tv_upper_source": np.full_like(values["tv_upper_source"], UPPER_SOURCES.index("exact")),
        "t_mix_lower": values["t_mix_upper"],
        "t_mix_lower_source": "exact",
        "t_mix_upper_source": "exact",
    }


def ends_cross(values: dict[str, Any]) -> bool:
    """Say whether the lower limit of d(t), t_mix or t_rel exceeds its upper limit, so that one of them is wrong."""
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
    slowest_rate = math.inf
    for step, distance in zip(np.ravel(steps), np.ravel(limits), strict=True):
        if step * distance > 0:
            slowest_rate = min(slowest_rate, (log_c - math.log(distance)) / step)
    return time_of_rate(max(slowest_rate, 10 * _SMALLEST_RATE))  # a lower limit must stay finite


def relaxation_bracket(lower: Iterable[float], upper: Iterable[float], clock: Clock) -> dict[str, float]:
    """Return the tightest of some `lower` and `upper` limits on the relaxation time, converted from steps to sweeps.

    Neither is below one step, which is the relaxation time of a chain that draws independent states.
    """
    return {
        "t_rel_lower": max([1, *lower]) / clock.steps_per_sweep,
        "t_rel_upper": max(1, min(upper, default=math.inf)) / clock.steps_per_sweep,
    }


def relaxation_from_theorems(theorems: Iterable[Bound]) -> list[float]:
    """Return an upper limit on the relaxation time in steps from each theorem's lower bound on the spectral gap."""
    return [bound.steps_per_sweep / bound.gap for bound in theorems if bound.gap > _SMALLEST_PROVED_GAP]


def decay_rate(log_gap: float, clock: Clock) -> float:
    """Return the rate -log |λ| at which the slowest mode decays in one step.

    `log_gap` is the logarithm of the absolute spectral gap per sweep, which is (1 - |λ|) times the steps in a sweep.
    """
    gap_per_step = math.exp(log_gap) / clock.steps_per_sweep
    return -math.log1p(-min(gap_per_step, 1 - 1e-16))  # a gap of exactly 1 would give an infinite rate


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
