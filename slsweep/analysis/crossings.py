"""Whether the curves of different sizes really cross, where, and whether that place settles as the size grows.

x is the logarithm of the swept parameter, n is the number of sites, and o is the order parameter. The curves show a
dimensionless quantity, such as -log(1 - 3U/2) for the Binder cumulant U. They tend to the constant `no_order` in a
disordered phase, do not depend on the size at a continuous transition, and rise as log n in an ordered phase.

`decay` is the exponent with which ⟨o²⟩ falls with n, which is 1 without order and 0 with it. A score is an estimate
over its standard error, and a replica is one bootstrap copy of the data. Nothing here fits a scaling form.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from slsweep.aliases import Mask, Reals
from slsweep.analysis.curves import TINY, Curves, root_mean_square, unit_noise
from slsweep.analysis.power_laws import SPACING

_FALSE_ALARM = 0.005  # the chance that noise alone gives a trend anywhere along a curve
# This is a hundredth of the trend in an ordered phase. Exact values can resolve less, but that means nothing.
_SMALLEST_TREND = 0.01
_CONTRADICTION = 1.5  # the two largest sizes veto a trend if they lean against it by so many errors
_TURNING = 0.7  # a rise weakens if it keeps less than this share of its slope, which tends to 1 in an ordered phase
SOME_ORDER = 0.2  # the lowest known crossing is that of SK, about 0.3 above the value without order

# ⟨o²⟩ falls as n^(-2β/νd) at a continuous transition. That exponent is 1/8 for the 2D Ising model, and no less for
# the other known classes of two-state models with short-range couplings.
_PLANAR_DECAY = 1 / 8
LEAST_CRITICAL_DECAY = 0.1  # 1/8, with room for corrections to scaling
SATURATED_DECAY = 0.05  # half of that: at such a crossing both sizes are almost fully ordered

# A correction of natural size is n^(-1/3), as in the scaling fit. A crossing is said to move if its height changes by
# more than twice that, and by more than a quarter, for each factor of e in n. Where domain walls of bounded cost
# destroy the order, it changes by 1 or more.
_NATURAL_MOVES = 2
_LEAST_MOVE = 0.25
_SETTLING = 0.3  # the steps of a true crossing shrink as n^(-(1/ν + ω)/d), with an exponent of 0.45 or more
_INTERPOLATION_ERROR = 0.1  # a chord misses a curve by step²/8 times its second derivative, which is of order 1 here
_LARGEST_VOTE = 3  # in standard errors; the cap keeps one very precise point from deciding where two curves cross
LEAST_CROSSING_REPLICAS = 0.8  # the share of the replicas that must cross too, for a crossing of the data to count

Fate = Literal["settles", "first_order", "drifting", "unresolved"]


def natural_correction(sites: float) -> float:
    """Return n^(-1/3), the size that is taken as ordinary for a correction to scaling on n sites."""
    return sites ** (-1 / 3)


@dataclass(frozen=True)
class Trends:
    """At each x, `side` is 1 where order clearly grows with the size, -1 where it clearly fades, and otherwise 0.

    `slope` is the derivative of the curves by log n that decided it.
    """

    side: NDArray[np.int_]
    slope: Reals


def trends(curves: Curves, no_order: float) -> Trends:
    """Decide at each x whether order grows or fades with the size, from the slope of the curves against log n.

    The slope is fitted to the two largest sizes, then to the three largest and so on, and the first clear one is taken.
    It is dropped if the two largest sizes lean against it.

    A falling curve means that order fades. So does one that rises from below towards `no_order`, as in a dilute gas.
    Any other rise means growing order only if it is well above that value and does not weaken at the largest size.
    """
    chance = _FALSE_ALARM / (2 * len(curves.x))  # each point is tried alone and with its neighbours
    clear_score = _clear_score(chance, curves.instances.min())
    # At each x, the largest size that has a value has the rank 1, and a size without one has the rank 0.
    subsets = ((curves.ranks > 0) & (curves.ranks <= count) for count in range(2, len(curves.sites) + 1))
    slopes, scores, joint_scores = np.array([_slope(curves, sizes) for sizes in subsets]).swapaxes(0, 1)  # (fit, x)
    decisive = (np.maximum(abs(scores), joint_scores) > clear_score) & (abs(slopes) > _SMALLEST_TREND)
    first_decisive = decisive.argmax(axis=0)
    slope = slopes[first_decisive, np.arange(len(curves.x))]
    contradicted = ~(np.sign(slope) * scores[0] > -_CONTRADICTION)  # by the fit to the two largest sizes
    decided = decisive.any(axis=0) & ~contradicted
    excess = curves.largest() - no_order
    from_below = (slope > 0) & (excess < 0)
    rises = (slope > 0) & (excess > SOME_ORDER) & ~_turns_over(curves)
    side = np.select([~decided, rises, (slope < 0) | from_below], [0, 1, -1], default=0)
    return Trends(side, slope)


def _turns_over(curves: Curves) -> Mask:
    """Return where a rise clearly weakens at the largest size, so that larger sizes may well reverse it.

    The last slope against log n must be two errors below the one before. It must also be less than the share `_TURNING`
    of that earlier slope, and of the slope 1 of an ordered phase.
    """
    if len(curves.sites) < 3:
        return np.zeros(len(curves.x), bool)
    slopes = curves.slopes()
    weakening = slopes.slopes()
    clear = weakening.largest() < -2 * weakening.largest_error()
    return clear & (slopes.largest() < _TURNING * np.minimum(slopes.largest(2), 1))


def _slope(curves: Curves, used: Mask) -> tuple[Reals, Reals, Reals]:
    """Fit a straight line against log n at each x, to the sizes that are marked in `used` (size, x).

    Return the slope, its score, and a joint score. That is the absolute score of the sum of the scores at x and at its
    two neighbours, and it finds a trend that is too weak at any one of them. It is 0 unless all three lean the same way
    by more than one error. Where fewer than two sizes are used, the slope and its score are 0.
    """
    weights = np.where(used & (used.sum(axis=0) > 1), curves.errors**-2, 0)
    log_sites = np.log(curves.sites)[:, None]
    log_sites = log_sites - (weights * log_sites).sum(axis=0) / np.maximum(weights.sum(axis=0), TINY)
    # The least-squares slope is a linear combination of the values, so the same combination gives its noise.
    coefficients = weights * log_sites / np.maximum((weights * log_sites**2).sum(axis=0), TINY)
    slope = (coefficients * np.where(used, curves.values, 0)).sum(axis=0)
    noise = np.einsum("sx,sxr->xr", coefficients, np.where(used[..., None], curves.noise, 0))
    error = np.maximum(root_mean_square(noise), TINY)
    score = slope / error
    joint = np.zeros_like(score)
    if len(score) > 2:
        triples = sliding_window_view(score, 3)
        joint_error = root_mean_square(sliding_window_view(noise / error[:, None], 3, axis=0).sum(axis=-1))
        agree = (triples > 1).all(axis=1) | (triples < -1).all(axis=1)
        joint[1:-1] = agree * abs(triples.sum(axis=1)) / np.maximum(joint_error, 1)
    return slope, score, joint


def lasting_order(decay: Curves) -> Mask:
    """Return the values of x at which the order will outlast any growth of the size, judged by the exponent `decay`.

    The exponent must be smaller than at any continuous transition, and must clearly shrink from the last pair of sizes
    but one to the last. Deep in an ordered phase that change is lost in the noise at any one x. So all the points with
    a small exponent are tested together, in one weighted sum, and pass or fail together. Each counts in proportion to
    its exponent, as the expected change does, and inversely to its variance.
    """
    if len(decay.sites) < 2:
        return np.zeros(len(decay.x), bool)
    exponent = decay.values[-2:].mean(axis=0)
    points = exponent < _PLANAR_DECAY
    slowing = (decay.replicas(-2) - decay.replicas(-1))[points]
    noise = slowing[:, 1:] - slowing[:, :1]
    weights = np.maximum(exponent[points], 0) / root_mean_square(noise) ** 2
    instances = decay.instances[-2:].min()
    slows = weights @ slowing[:, 0] > _clear_score(_FALSE_ALARM, instances) * root_mean_square(weights @ noise)
    return slows & (exponent < LEAST_CRITICAL_DECAY)


def _clear_score(chance: float, instances: int) -> float:
    """Return the score that noise alone exceeds with probability `chance`, in a comparison of two sizes.

    Errors that come from so many `instances` of each size follow Student's law. Without disorder the law is normal.
    """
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
    """Find where the trend changes between fading and growing order, or return None if it never does.

    Undecided points are skipped. Of several changes, it takes the one whose shorter run of like points, before or after
    it, is longest. The guess is where the slope against log n vanishes, by linear interpolation.
    """
    decided = np.flatnonzero(found.side)
    changes = np.flatnonzero(np.diff(found.side[decided]))
    if not changes.size:
        return None
    runs = np.diff([-1, *changes, len(decided) - 1])  # the lengths of the stretches of points on one side
    best = changes[np.argmax(np.minimum(runs[:-1], runs[1:]))]
    left, right = decided[best], decided[best + 1]
    at_left, at_right = np.maximum(abs(found.slope[[left, right]]), _SMALLEST_TREND)
    share = at_left / (at_left + at_right)
    return SignChange(x[left], x[right], x[left] + share * (x[right] - x[left]), int(found.side[right]))


@dataclass(frozen=True)
class Crossing:
    """Where the curves of two sizes cross, and at what height.

    Each array holds the value for the data and then those for the replicas. `sizes` are the indices of the two
    sizes, and `sites` is their geometric mean.
    """

    sizes: tuple[int, int]
    sites: float
    x: Reals
    height: Reals


def crossings_by_size(curves: Curves, change: SignChange, no_order: float) -> list[Crossing]:
    """Return the crossings of consecutive sizes inside the range of x, the largest sizes last.

    Curves of similar sizes are nearly parallel, and their crossing is mostly noise. So, going down from the largest, a
    size is kept only if it has fewer sites than the last by the factor `SPACING`.
    """
    spaced: list[int] = []
    for index in np.flatnonzero(np.isfinite(curves.values).sum(axis=1) > 1)[::-1]:
        if not spaced or curves.sites[index] * SPACING <= curves.sites[spaced[0]]:
            spaced.insert(0, index)
    found = [_crossing(curves, small, large, change.direction, no_order) for small, large in pairwise(spaced)]
    return [crossing for crossing in found if crossing is not None]


def _crossing(curves: Curves, small: int, large: int, direction: int, no_order: float) -> Crossing | None:
    """Locate the crossing of the sizes with the indices `small` and `large`, in the data and in each replica.

    The points are read from the disordered side to the ordered one, as `direction` says, so the larger size should lie
    first below the smaller and then above it. Noise can make the curves cross several times. So each point votes with
    its difference in units of its error, and the crossing follows the point at which the running sum of the votes is
    least. It is interpolated along the chord to the next point.

    Return None if the difference does not change sign there, in the data or in too many replicas.
    """
    shared = np.flatnonzero(np.isfinite(curves.values[[small, large]]).all(axis=0))[::direction]
    if len(shared) < 2:
        return None
    x = curves.x[shared]
    larger = curves.replicas(large)[shared]  # (x, replica), with the data first
    differences = larger - curves.replicas(small)[shared]
    # A curve that is near its value without order never counts as lying above the other.
    differences = np.where(larger > no_order + SOME_ORDER, differences, -abs(differences))
    errors = np.hypot(*curves.errors[[small, large]][:, shared])
    votes = np.clip(differences / errors[:, None], -_LARGEST_VOTE, _LARGEST_VOTE)
    before = np.cumsum(votes, axis=0)[:-1].argmin(axis=0)
    columns = np.arange(differences.shape[1])
    below = differences[before, columns]
    above = differences[before + 1, columns]
    inside = (below < 0) & (above > 0)
    if not inside[0] or inside.mean() < LEAST_CROSSING_REPLICAS:
        return None
    step = x[before + 1] - x[before]
    rise = larger[before + 1, columns] - larger[before, columns]
    share = below / np.where(inside, below - above, np.nan)
    # The chord's own error is drawn afresh for each replica, so that a coarse grid cannot show a drift.
    # The seed differs between sizes, and from the small seeds of the noise that the curves already carry.
    share[1:] += _INTERPOLATION_ERROR * rise[0] * unit_noise((), seed=10 + large)
    sites = float(np.sqrt(curves.sites[small] * curves.sites[large]))
    return Crossing((small, large), sites, x[before] + share * step, larger[before, columns] + share * rise)


def spread(replicas: Reals) -> float:
    """Return a standard error from the central 68% of the replicas, which a few wild ones do not inflate.

    The first entry is the value for the data, and is left out.
    """
    return float(np.ptp(np.nanquantile(replicas[1:], [0.16, 0.84])) / 2)


def fate(found: list[Crossing], change: SignChange, decay: Curves, dips: bool) -> Fate:
    """Judge what becomes of the crossings `found` as the size grows.

    A continuous transition crosses at a fixed height, with an order parameter that falls as a power of n. So the
    crossing "settles" unless its height moves by more than a correction to scaling explains, or it is saturated, which
    means that the order is already complete there. Otherwise the first of these that applies is returned:

    - "first_order", if the Binder cumulant `dips` below its value without order.
    - "settles", if the crossing is not saturated and its steps in x shrink fast enough to have a limit.
    - "drifting", if its height moves and its steps are not seen to shrink so.
    - "unresolved".
    """
    saturated = _is_saturated(found, change, decay)
    if len(found) < 2:
        if not saturated:
            return "settles"
        return "first_order" if dips else "unresolved"
    previous, last = found[-2:]
    span = np.log(last.sites / previous.sites)
    height_slope = (last.height - previous.height) / span
    ordinary_slope = max(_LEAST_MOVE, _NATURAL_MOVES * natural_correction(previous.sites))
    moving = abs(height_slope[0]) - 2 * spread(height_slope) > ordinary_slope
    if not (moving or saturated):
        return "settles"
    if dips:
        return "first_order"
    if len(found) > 2 and _steps_shrink(*found[-3:]):
        return "unresolved" if saturated else "settles"
    return "drifting" if moving else "unresolved"


def _is_saturated(found: list[Crossing], change: SignChange, decay: Curves) -> bool:
    """Return whether the order is complete at the last crossing, or at a grid point strictly inside `change`.

    It is complete where ⟨o²⟩ hardly falls with n: the largest sizes' `decay`, plus two errors, is below
    `SATURATED_DECAY`.
    """
    exponents = decay.largest() + 2 * decay.largest_error()
    known = np.isfinite(exponents)
    if not known.any():
        return False
    places = list(decay.x[(decay.x > change.low) & (decay.x < change.high)])
    if found:
        places.append(found[-1].x[0])
    return bool((np.interp(places, decay.x[known], exponents[known]) < SATURATED_DECAY).any())


def _steps_shrink(first: Crossing, second: Crossing, third: Crossing) -> bool:
    """Return whether the crossing clearly slows down as a power of n, so that its remaining steps have a finite sum.

    Its speed |dx/d log n| must fall faster than n^(-_SETTLING), by two errors. The two speeds belong to the middles of
    their steps, whose sites differ by the square root of the ratio of `third` to `first`.
    """
    earlier = abs(second.x - first.x) / np.log(second.sites / first.sites)
    later = abs(third.x - second.x) / np.log(third.sites / second.sites)
    margin = earlier * (first.sites / third.sites) ** (_SETTLING / 2) - later
    return bool(margin[0] > 2 * spread(margin))


def shortfall(found: list[Crossing], centre: float) -> float:
    """Return how far the fitted critical point `centre` stays behind the last crossing, less two of its errors.

    The crossings move towards the critical point. A fit that stops short of the last has been held back by the smaller
    sizes, whose errors are often much smaller. The result is 0 unless the last two crossings clearly differ, since only
    then is the direction of their movement known.
    """
    if len(found) < 2:
        return 0.0
    step = found[-1].x - found[-2].x
    if abs(step[0]) < 2 * spread(step):
        return 0.0
    return max(0.0, np.sign(step[0]) * (found[-1].x[0] - centre) - 2 * spread(found[-1].x))
