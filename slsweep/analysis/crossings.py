"""Whether the curves of different sizes really cross, where, and whether that place settles as the size grows.

Nothing here fits a scaling form. The curves are stretched, so they tend to a constant without order, do not depend on
the size at a continuous transition, and rise as log n in an ordered phase.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from slsweep.analysis.curves import Curves, Mask, Reals, root_mean_square, unit_noise
from slsweep.analysis.power_laws import SPACING

_FALSE_ALARM = 0.005  # the chance that noise alone gives a trend anywhere along a curve
_SMALLEST_TREND = (
    0.01  # a hundredth of the trend in an ordered phase; exact values can resolve less, which means nothing
)
_CONTRADICTION = 1.5  # the two largest sizes veto a trend if they lean against it by so many errors
_TURNING = 0.7  # a rise weakens if it keeps less than this share of its slope, which tends to 1 in an ordered phase
SOME_ORDER = 0.2  # the lowest known crossing is that of SK, about 0.3 above the value without order

# ⟨o²⟩ falls as n^(-2β/νd) at a continuous transition. That exponent is 1/8 for the 2D Ising model, and no less for
# the other known classes of two-state models with short-range couplings.
_PLANAR_DECAY = 1 / 8
LEAST_CRITICAL_DECAY = 0.1  # that, with room for corrections to scaling
SATURATED_DECAY = 0.05  # half of that: at such a crossing both sizes are almost fully ordered

# A correction of natural size is n^(-1/3), as in the scaling fit. A crossing is said to move if its height changes by
# more than twice that, and by more than a quarter, for each factor of e in n. Where domain walls of bounded cost
# destroy the order, it changes by 1 or more.
_NATURAL_MOVES, _LEAST_MOVE = 2, 0.25
_SETTLING = 0.3  # the steps of a true crossing shrink as n^(-(1/ν + ω)/d), with an exponent of 0.45 or more
_INTERPOLATION_ERROR = 0.1  # a chord misses a curve by step²/8 times its second derivative, which is of order 1 here

Fate = Literal["settles", "first_order", "drifting", "unresolved"]


def natural_correction(sites: float) -> float:
    """Return the size of an ordinary correction to scaling on so many sites."""
    return sites ** (-1 / 3)


@dataclass(frozen=True)
class Trends:
    """At each x, `side` is 1 where order clearly grows with the size, -1 where it clearly fades, and otherwise 0.

    `slope` is the derivative of the curves by log n that decided it.
    """

    side: NDArray[np.int_]
    slope: Reals


def trends(curves: Curves, no_order: float) -> Trends:
    """Compare the sizes at each x, using as few of the largest as give a clear answer.

    Curves that rise from below towards their value without order, as in a dilute gas, count as fading. Any other rise
    counts only well above that value.
    """
    chance = _FALSE_ALARM / (2 * len(curves.x))  # each point is tried alone and with its neighbours
    clear = _clear_score(chance, curves.instances.min())
    subsets = ((curves.ranks > 0) & (curves.ranks <= count) for count in range(2, len(curves.sites) + 1))
    slopes, scores, joint_scores = np.array([_slope(curves, used) for used in subsets]).swapaxes(0, 1)
    decisive = (np.maximum(abs(scores), joint_scores) > clear) & (abs(slopes) > _SMALLEST_TREND)
    slope = slopes[decisive.argmax(axis=0), np.arange(len(curves.x))]
    decided = decisive.any(axis=0) & (np.sign(slope) * scores[0] > -_CONTRADICTION)
    excess = curves.largest() - no_order
    from_below = (slope > 0) & (excess < 0)
    rises = (slope > 0) & (excess > SOME_ORDER) & ~_turns_over(curves)
    side = np.select([~decided, rises, (slope < 0) | from_below], [0, 1, -1], 0)
    return Trends(side, slope)


def _turns_over(curves: Curves) -> Mask:
    """Return where a rise clearly weakens at the largest size, so that larger sizes may well reverse it."""
    if len(curves.sites) < 3:
        return np.zeros(len(curves.x), bool)
    slopes = curves.slopes()
    weakening = slopes.slopes()
    clear = weakening.largest() < -2 * weakening.largest_error()
    return clear & (slopes.largest() < _TURNING * np.minimum(slopes.largest(2), 1))


def _slope(curves: Curves, used: Mask) -> tuple[Reals, Reals, Reals]:
    """Return the weighted slope against log n at each x, and the same in units of its standard error.

    The third result is the significance of a point together with its two neighbours, where all three lean one way.
    """
    weights = np.where(used & (used.sum(axis=0) > 1), curves.errors**-2, 0)
    logs = np.log(curves.sites)[:, None]
    logs = logs - (weights * logs).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
    gains = weights * logs / np.maximum((weights * logs**2).sum(axis=0), 1e-300)
    slope = (gains * np.where(used, curves.values, 0)).sum(axis=0)
    noise = np.einsum("sx,sxr->xr", gains, np.where(used[..., None], curves.noise, 0))
    error = np.maximum(root_mean_square(noise), 1e-300)
    score = slope / error
    joint = np.zeros_like(score)
    if len(score) > 2:
        triples = sliding_window_view(score, 3)
        joint_error = root_mean_square(sliding_window_view(noise / error[:, None], 3, axis=0).sum(axis=-1))
        agree = (triples > 1).all(axis=1) | (triples < -1).all(axis=1)
        joint[1:-1] = agree * abs(triples.sum(axis=1)) / np.maximum(joint_error, 1)
    return slope, score, joint


def lasting_order(decay: Curves) -> Mask:
    """Return the points whose order falls more slowly than at any transition, if that fall clearly slows with size.

    Deep in an ordered phase the exponent `decay` is small, and its change with the size is lost in the noise at any
    one point. So these points are tested together. Each counts in proportion to its exponent, as the signal does.
    """
    if len(decay.sites) < 2:
        return np.zeros(len(decay.x), bool)
    level = decay.values[-2:].mean(axis=0)
    points = level < _PLANAR_DECAY
    slowing = (decay.replicas(-2) - decay.replicas(-1))[points]
    noise = slowing[:, 1:] - slowing[:, :1]
    weights = np.maximum(level[points], 0) / root_mean_square(noise) ** 2
    instances = decay.instances[-2:].min()
    slows = weights @ slowing[:, 0] > _clear_score(_FALSE_ALARM, instances) * root_mean_square(weights @ noise)
    return slows & (level < LEAST_CRITICAL_DECAY)


def _clear_score(chance: float, instances: int) -> float:
    """Return the score that noise exceeds with this chance, where two sizes' errors come from so many instances."""
    return -stdtrit(2 * instances - 2, chance) if instances > 1 else -ndtri(chance)


@dataclass(frozen=True)
class SignChange:
    """The nearest values of x that lie clearly on opposite sides, and a first guess between them.

    `direction` is 1 if the ordered side is at `high`, and -1 if it is at `low`.
    """

    low: float
    high: float
    guess: float
    direction: int


def sign_change(x: Reals, found: Trends) -> SignChange | None:
    """Return the change of side that the most points agree with."""
    decided = np.flatnonzero(found.side)
    changes = np.flatnonzero(np.diff(found.side[decided]))
    if not changes.size:
        return None
    runs = np.diff([-1, *changes, len(decided) - 1])
    best = changes[np.argmax(np.minimum(runs[:-1], runs[1:]))]
    left, right = decided[best], decided[best + 1]
    at_left, at_right = np.maximum(abs(found.slope[[left, right]]), _SMALLEST_TREND)
    share = at_left / (at_left + at_right)
    return SignChange(x[left], x[right], x[left] + share * (x[right] - x[left]), int(found.side[right]))


@dataclass(frozen=True)
class Crossing:
    """Where the curves of two sizes cross, and at what height.

    Each array holds the value for the data and then those for the replicas. `sites` is the sizes' geometric mean.
    """

    sites: float
    x: Reals
    height: Reals


def crossings_by_size(curves: Curves, change: SignChange, no_order: float) -> list[Crossing]:
    """Return the crossings of consecutive well-spaced sizes that cross inside the range, the largest last."""
    spaced: list[int] = []
    for size in np.flatnonzero(np.isfinite(curves.values).sum(axis=1) > 1)[::-1]:
        if not spaced or curves.sites[size] * SPACING <= curves.sites[spaced[0]]:
            spaced.insert(0, size)
    found = [_crossing(curves, small, large, change.direction, no_order) for small, large in pairwise(spaced)]
    return [crossing for crossing in found if crossing is not None]


def _crossing(curves: Curves, small: int, large: int, direction: int, no_order: float) -> Crossing | None:
    """Split the range where the signs of the difference agree best, and interpolate across the split."""
    shared = np.flatnonzero(np.isfinite(curves.values[[small, large]]).all(axis=0))[::direction]
    if len(shared) < 2:
        return None
    x, upper = curves.x[shared], curves.replicas(large)[shared]
    gaps = upper - curves.replicas(small)[shared]
    gaps = np.where(upper > no_order + SOME_ORDER, gaps, -abs(gaps))
    votes = np.clip(gaps / np.hypot(*curves.errors[[small, large]][:, shared])[:, None], -3, 3)
    before = np.cumsum(votes, axis=0)[:-1].argmin(axis=0)
    columns = np.arange(gaps.shape[1])
    below, above = gaps[before, columns], gaps[before + 1, columns]
    inside = (below < 0) & (above > 0)
    if not inside[0] or inside.mean() < 0.8:
        return None
    step = x[before + 1] - x[before]
    rise = upper[before + 1, columns] - upper[before, columns]
    # The chord's own error is drawn afresh for each replica, so that a coarse grid cannot show a drift.
    share = below / np.where(inside, below - above, np.nan)
    share[1:] += _INTERPOLATION_ERROR * rise[0] * unit_noise((), seed=10 + large)
    sites = float(np.sqrt(curves.sites[small] * curves.sites[large]))
    return Crossing(sites, x[before] + share * step, upper[before, columns] + share * rise)


def spread(replicas: Reals) -> float:
    """Return a standard error from the central 68% of the replicas, which a few wild ones do not inflate."""
    return float(np.ptp(np.nanquantile(replicas[1:], [0.16, 0.84])) / 2)


def fate(found: list[Crossing], change: SignChange, decay: Curves, dips: bool) -> Fate:
    """Judge what becomes of the crossing as the size grows. `decay` is the exponent with which ⟨o²⟩ falls with n.

    A continuous transition crosses at a fixed height, with an order parameter that falls as a power. Curves whose
    crossing moves by more, or lies where the order is complete, need a reason to believe that it comes to rest.
    One reason is a first-order transition, at which the Binder cumulant `dips` below its value without order.
    """
    saturated = _is_saturated(found, change, decay)
    if len(found) < 2:
        return "settles" if not saturated else "first_order" if dips else "unresolved"
    previous, last = found[-2:]
    span = np.log(last.sites / previous.sites)
    move = (last.height - previous.height) / span
    natural = max(_LEAST_MOVE, _NATURAL_MOVES * natural_correction(previous.sites))
    moving = abs(move[0]) - 2 * spread(move) > natural
    if not (moving or saturated):
        return "settles"
    if dips:
        return "first_order"
    if len(found) > 2 and _steps_shrink(*found[-3:]):
        return "unresolved" if saturated else "settles"
    return "drifting" if moving else "unresolved"


def _is_saturated(found: list[Crossing], change: SignChange, decay: Curves) -> bool:
    """Return whether the order is complete at the last crossing, or at any point before the curves clearly rise."""
    exponents = decay.largest() + 2 * decay.largest_error()
    known = np.isfinite(exponents)
    if not known.any():
        return False
    places = [*decay.x[(decay.x > change.low) & (decay.x < change.high)], *(last.x[0] for last in found[-1:])]
    return bool((np.interp(places, decay.x[known], exponents[known]) < SATURATED_DECAY).any())


def _steps_shrink(first: Crossing, second: Crossing, third: Crossing) -> bool:
    """Return whether the crossing clearly slows down as a power of n, so that its remaining steps have a finite sum."""
    earlier = abs(second.x - first.x) / np.log(second.sites / first.sites)
    later = abs(third.x - second.x) / np.log(third.sites / second.sites)
    margin = earlier * (first.sites / third.sites) ** (_SETTLING / 2) - later
    return bool(margin[0] > 2 * spread(margin))


def shortfall(found: list[Crossing], centre: float) -> float:
    """Return how far a fitted `centre` stays behind the crossing of the largest sizes, beyond that crossing's noise.

    The crossings move towards the critical point. A fit that stops short of the last has been held back by the
    smaller sizes, whose errors are often much smaller.
    """
    if len(found) < 2:
        return 0.0
    step = found[-1].x - found[-2].x
    if abs(step[0]) < 2 * spread(step):
        return 0.0
    return max(0.0, np.sign(step[0]) * (found[-1].x[0] - centre) - 2 * spread(found[-1].x))
