"""The best of several limits on the distance from equilibrium, as stored variables."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slsweep.bounds import Bound
from slsweep.measurements.mixing.clock import Clock, Reals
from slsweep.measurements.mixing.schema import UPPER_SOURCES


class Limit(NamedTuple):
    """A lower or an upper limit on the distance at any steps, and what it implies for the steps to reach ε."""

    source: str
    at: Callable[[Reals], Reals]
    mixed: float


def lower_from_looks(source: str, steps: ArrayLike, limits: ArrayLike, epsilon: float) -> Limit:
    """The distance never grows, so a lower limit holds at every earlier time."""
    looks, best = np.array(steps, np.float64), np.maximum.accumulate(np.append(limits, 0)[::-1])[::-1]
    above = looks[best[:-1] > epsilon]
    return Limit(source, lambda steps: best[np.searchsorted(looks, steps)], above[-1] + 1 if above.size else 0)


def upper_from_looks(source: str, steps: ArrayLike, limits: ArrayLike, epsilon: float) -> Limit:
    """An upper limit holds at every later time."""
    looks, best = np.array(steps, np.float64), np.minimum.accumulate(np.append(1, limits))
    below = looks[best[1:] <= epsilon]
    mixed = below[0] if below.size else math.inf
    return Limit(source, lambda steps: best[np.searchsorted(looks, steps, "right")], mixed)


def from_slow_mode(rate: float, epsilon: float, since: float = 0, height: float = 0.5) -> Limit:
    """A stationary autocorrelation of at least exp(-rate·steps) at `since` steps leaves the worst start half that.

    If it is that of an event, the factor is the `height` of the event's chance or its complement's, not a half.
    Autocorrelations are log-convex, so the limit goes on at that rate.
    """
    rate = max(rate, 1e-300)
    last = math.log(height / epsilon) / rate
    mixed = float(np.ceil(last)) if last > since else 0
    return Limit("slow_mode", lambda steps: height * np.exp(-rate * np.maximum(steps, since)), mixed)


def from_theorems(theorems: Iterable[Bound], epsilon: float) -> list[Limit]:
    def limit(bound: Bound) -> Limit:
        rate = bound.steps_per_sweep
        return Limit("theorem", lambda steps: bound.tv(steps / rate), float(np.round(bound.t_mix(epsilon) * rate)))

    return [limit(bound) for bound in theorems]


def bracket_values(lower: list[Limit], upper: list[Limit], clock: Clock, steps: Reals) -> dict[str, Any]:
    """The curves at `steps`, and the mixing time. Of equal limits, the one listed first is named as the source."""
    lower = [Limit("none", np.zeros_like, 0), *lower]
    upper = [Limit("none", np.ones_like, math.inf), *upper]
    slowest, soonest = max(lower, key=lambda limit: limit.mixed), min(upper, key=lambda limit: limit.mixed)
    uppers = np.array([limit.at(steps) for limit in upper])
    sources = np.array([UPPER_SOURCES.index(limit.source) for limit in upper], np.int8)
    return {
        "tv_lower": np.max([limit.at(steps) for limit in lower], axis=0),
        "tv_upper": uppers.min(axis=0),
        "tv_upper_source": sources[uppers.argmin(axis=0)],
        "t_mix_lower": slowest.mixed / clock.steps_per_sweep,
        "t_mix_upper": soonest.mixed / clock.steps_per_sweep,
        "t_mix_lower_source": slowest.source,
        "t_mix_upper_source": soonest.source,
    }


def decay_rate(log_gap: float, clock: Clock) -> float:
    """-log λ₂ of one step, from the logarithm of the gap per sweep."""
    return -math.log1p(-min(math.exp(log_gap) / clock.steps_per_sweep, 1 - 1e-16))


def exact_relaxation(log_gap: float, clock: Clock, steps: Reals) -> dict[str, Any]:
    """The variables that follow from an exact gap, or none if it is not known."""
    if math.isnan(log_gap):
        return {}
    return {
        "t_rel": math.exp(-log_gap) if log_gap > -709 else math.inf,
        "t_rel_err": 0.0,
        "log_t_rel": -log_gap,
        "autocorrelation": np.exp(-decay_rate(log_gap, clock) * steps),
        "autocorrelation_err": np.zeros_like(steps),
    }
