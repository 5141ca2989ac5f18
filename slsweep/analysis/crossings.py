"""Whether curves of different sizes really change their order, and between which values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from slsweep.analysis.curves import Curves, Reals

_FALSE_ALARM = 0.005  # for a whole curve
_SMALLEST_TREND = 0.01
_SOME_ORDER = 0.2  # of the stretched curves, which cross at 0.4 or more above their value without order


@dataclass(frozen=True)
class SignChange:
    """Neighbouring positions on the grid that lie clearly on opposite sides, and a first guess between them."""

    left: int
    right: int
    guess: float


def sides(curves: Curves, no_order: float) -> tuple[NDArray[np.int_], Reals]:
    """At each x: 1 where order clearly grows with size, -1 where it clearly fades, else 0; and that trend.

    Small sizes can cross early, so the trend is also tried without them. The two largest must not contradict it.
    Curves that gradient only as far as their value with `no_order`, as in a dilute gas, show none.
    """
    chance = _FALSE_ALARM / len(curves.x)
    clear = -stdtrit(2 * curves.instances - 2, chance) if curves.instances > 1 else -ndtri(chance)
    largest = ((curves.ranks > 0) & (curves.ranks <= count) for count in range(2, len(curves.sites) + 1))
    trends, scores = np.array([_trend(curves, used) for used in largest]).swapaxes(0, 1)
    best = np.argmax(abs(scores), axis=0), np.arange(len(curves.x))
    side = np.sign(scores[best]).astype(int)
    decided = (abs(scores[best]) > clear) & (abs(trends[best]) > _SMALLEST_TREND) & (side * scores[0] > -1.5)
    turned = np.where((side > 0) & ~(curves.largest() > no_order + _SOME_ORDER), -1, 1)
    return turned * side * decided, turned * trends[best]


def fades_from_some_order(curves: Curves, side: NDArray[np.int_], no_order: float) -> bool:
    """Whether order fades anywhere from well above none, as it does just before a transition and not under a bias."""
    return bool(((side < 0) & (curves.largest(2) > no_order + _SOME_ORDER)).any())


def _trend(curves: Curves, used: NDArray[np.bool_]) -> tuple[Reals, Reals]:
    """The weighted slope against the logarithm of the sites, and the same in standard errors."""
    weights = np.where(used & (used.sum(axis=0) > 1), curves.errors**-2, 0)
    logs = np.log(curves.sites)[:, None]
    logs = logs - (weights * logs).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
    precision = np.maximum((weights * logs**2).sum(axis=0), 1e-300)
    slope = (weights * logs * np.where(used, curves.values, 0)).sum(axis=0) / precision
    return slope, slope * np.sqrt(precision)


def bracket(x: Reals, side: NDArray[np.int_], trend: Reals) -> SignChange | None:
    """The change of side that the most points agree with."""
    decided = np.flatnonzero(side)
    changes = np.flatnonzero(np.diff(side[decided]))
    if not changes.size:
        return None
    runs = np.diff([-1, *changes, len(decided) - 1])
    best = changes[np.argmax(np.minimum(runs[:-1], runs[1:]))]
    left, right = decided[best], decided[best + 1]
    share = trend[left] / (trend[left] - trend[right])
    return SignChange(int(left), int(right), float(x[left] + share * (x[right] - x[left])))
