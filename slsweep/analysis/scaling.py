"""The finite-size-scaling fit.

Near a transition a quantity on n sites is A·log n + F(z) + corrections, with z = u(x - x_c)·n^y. F is a Chebyshev
series in asinh z, and u is the scaling field, which is linear only at first. The corrections are functions of z times
n^(-Δy) and n^(-2Δy). Neither Δ nor their size is known, so the fit is averaged over both, and what the sizes at hand
cannot settle ends up in the error. No value of any model enters.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.special import exprel

from slsweep.analysis.crossings import Bracket
from slsweep.analysis.curves import Curves, Reals
from slsweep.analysis.regression import Estimate, Sample, regress, sample_of

WINDOW = 2.5  # of |z|, in units that change F by a factor of e at the crossing
_REACH = 0.8  # of |x - x_c|
_DELTAS = (0.5, 0.75, 1.0, 1.4, 2.0)
_STRENGTHS = (0.1, 0.25, 0.6, 1.5)  # of the first correction, in units of n^(-1/3) at the smallest size
_MOST_STEPS = 24
_MIMIC, _LARGE_MIMIC = 0.4, 2.5
_HEIGHT = 4
_SERIES = np.minimum(1, 2.0 ** (1 - np.arange(13)))  # an analytic function's coefficients fall geometrically
_TERMS = len(_SERIES)


@dataclass(frozen=True)
class Scaling:
    """The scaling variable: z = rate·u(x - centre)·(n/sites)^power, with u(t) = (exp(bend·t) - 1)/bend."""

    centre: float
    power: float
    bend: float
    rate: float
    sites: float

    def slope(self, sites: Reals) -> Reals:
        return self.rate * (sites / self.sites) ** self.power

    def z(self, x: Reals, sites: Reals) -> Reals:
        return self.slope(sites) * (x - self.centre) * exprel(self.bend * (x - self.centre))

    def argument(self, x: Reals, sites: Reals) -> Reals:
        """z, mapped so that the window is [-1, 1]."""
        return np.arcsinh(self.z(x, sites)) / np.arcsinh(WINDOW)

    def window(self, curves: Curves) -> NDArray[np.bool_]:
        near = (abs(self.z(curves.x, curves.sites[:, None])) <= WINDOW) & (abs(curves.x - self.centre) <= _REACH)
        return near & np.isfinite(curves.values)

    def rise(self, sample: Sample, series: Reals) -> Reals:
        """dF/dz at each point."""
        rise = chebyshev.chebval(self.argument(sample.x, sample.sites), chebyshev.chebder(series))
        return rise / (np.hypot(1, self.z(sample.x, sample.sites)) * np.arcsinh(WINDOW))

    def derivatives(self, sample: Sample, series: Reals) -> Reals:
        """How F moves at each point with the centre, the power, the bend and two further terms of u."""
        t, z, slope = sample.x - self.centre, self.z(sample.x, sample.sites), self.slope(sample.sites)
        moves = -slope * np.exp(self.bend * t), z * np.log(sample.sites / self.sites), z * t / 2, z * t**2, z * t**3
        return (np.array(moves) * self.rise(sample, series)).T


@dataclass(frozen=True)
class Fit:
    """The first three coefficients of `estimate` carry the errors of the centre, the power and the bend."""

    scaling: Scaling
    estimate: Estimate
    height: float

    @property
    def errors(self) -> Reals:
        return np.sqrt(np.diag(self.estimate.covariance)[:2])


def resolves(scaling: Scaling, curves: Curves) -> bool:
    """Whether the grid is fine enough: two sizes have three points in the window, on both sides of the centre."""
    chosen, above = scaling.window(curves), curves.x > scaling.centre
    return bool(np.sum((chosen.sum(axis=1) >= 3) & (chosen & above).any(axis=1) & (chosen & ~above).any(axis=1)) >= 2)


def first_guess(curves: Curves, bracket: Bracket) -> Scaling:
    """From the secants over the bracket, and a window that narrows as the square root of the sites."""
    ends = [bracket.left, bracket.right]
    secants = np.diff(np.log(np.maximum(curves.values[:, ends], 0.1)))[:, 0] / np.diff(curves.x[ends])
    sites = float(np.exp(np.log(curves.sites).mean()))
    rates = (secants * np.sqrt(sites / curves.sites))[np.isfinite(secants)]
    return Scaling(bracket.guess, 0.5, 0.0, float(np.median(rates)) if rates.size else 0.0, sites)


def fit_crossing(curves: Curves, scaling: Scaling) -> Fit | None:
    """Collapse curves that cross at the transition (A = 0). The window is set again from each result."""
    fit, curves = None, curves.around(scaling.centre)
    for _ in range(3):
        if not resolves(scaling, curves):
            return None
        fit = _descend(sample_of(curves, scaling.window(curves)), scaling)
        if fit is None:
            return None
        rise = chebyshev.chebval(0, chebyshev.chebder(fit.estimate.mean[-_TERMS:])) / np.arcsinh(WINDOW)
        scaling = replace(fit.scaling, rate=fit.scaling.rate * np.clip(rise / max(fit.height, 0.2), 0.5, 2))
    return fit


def _descend(sample: Sample, scaling: Scaling) -> Fit | None:
    """Gauss–Newton steps on the scaling variable; everything else is linear.

    On very precise data, rival corrections can pull the fit back and forth for ever. A small swing joins the errors.
    """
    series, changes = np.zeros(_TERMS), []
    for step in range(_MOST_STEPS):
        moves = scaling.derivatives(sample, series)
        values = sample.values + scaling.bend * moves[:, 2]
        solve = partial(_regress, sample, values, scaling, series, moves, np.array([1, 0.5, 1, 0.3, 0.3]))
        estimate = solve()
        pace, change = 1 if step < 8 else 0.4, estimate.mean[:3] - [0, 0, scaling.bend]
        series = series + pace * (estimate.mean[-_TERMS:] - series)
        limits = np.array([0.5 / max(5, abs(scaling.rate)), 0.1, 0.5])
        taken = pace * change / max(1, *(abs(change) / limits))
        centre, power, bend = np.array([scaling.centre, scaling.power, scaling.bend]) + taken
        scaling = replace(scaling, centre=centre, power=power, bend=bend)
        fit = Fit(scaling, estimate, float(chebyshev.chebval(0, series)))
        if not 0.05 < power < 2:
            return None
        if step and (abs(change[:2]) < 0.05 * fit.errors).all():
            return _widened(fit, _unseen_drift(fit, solve(_LARGE_MIMIC), sample.sites))
        changes.append(change[:2])
    swing = abs(np.array(changes[-8:])).max(axis=0)
    small = (swing < limits[:2] / 4).all()
    return _widened(fit, np.hypot(swing, _unseen_drift(fit, solve(_LARGE_MIMIC), sample.sites))) if small else None


def _unseen_drift(fit: Fit, doubtful: Estimate, sites: Reals) -> Reals:
    """What the errors lack of reaching a `doubtful` fit, which allows large corrections unless the data rule them out.

    Two sizes cannot show a drift, so they get at least that of a correction of natural size.
    """
    moved = doubtful.mean[:2] - fit.estimate.mean[:2]
    lacking = np.sqrt(np.maximum(np.diag(doubtful.covariance)[:2] + moved**2 - fit.errors**2, 0))
    if len(np.unique(sites)) > 2:
        return lacking
    scales = np.array([abs(fit.scaling.slope(sites)).max(), 2 * np.ptp(np.log(sites))])
    return np.maximum(lacking, sites.min() ** (-1 / 3) / scales)


def _widened(fit: Fit, errors: Reals) -> Fit:
    """With these further errors on the centre and the power."""
    doubt = fit.estimate.doubt + np.diag(np.pad(errors**2, (0, len(fit.estimate.mean) - 2)))
    return replace(fit, estimate=replace(fit.estimate, doubt=doubt))


def _regress(
    sample: Sample, values: Reals, scaling: Scaling, last: Reals, own: Reals, own_widths: Reals, mimic: float = _MIMIC
) -> Estimate:
    """The coefficients are those of the columns `own`, then of the corrections, then of F, which `last` approximates.

    A correction that only shifts, stretches or lifts F mimics other values of the answers while the curves still
    collapse well. So these three keep their natural size, however small the rest of the correction turns out.
    """
    series = chebyshev.chebvander(scaling.argument(sample.x, sample.sites), _TERMS - 1)
    rise = scaling.rise(sample, last)
    first = np.c_[rise, rise * scaling.z(sample.x, sample.sites), series[:, 0], series[:, :9]]
    smallest = sample.sites.min()
    natural = smallest ** (-1 / 3)
    fadings = [(sample.sites[:, None] / smallest) ** (-delta * scaling.power) for delta in _DELTAS]
    blocks = [own, *(np.c_[fading * first, fading**2 * series[:, :5]] for fading in fadings), series]
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    mine, *faded, shape = (np.arange(start, stop) for start, stop in pairwise(starts))
    picks = [np.r_[mine, correction, shape] for correction in faded]
    corrections = (np.r_[[mimic] * 3, size * _SERIES[:9], natural * size * _SERIES[:5]] for size in _STRENGTHS)
    widths = [np.r_[own_widths, natural * correction, _HEIGHT * _SERIES] for correction in corrections]
    return regress(sample, values, np.hstack(blocks), np.repeat(picks, len(widths), 0), np.array(widths * len(picks)))


def fit_growth(logs: Curves, fit: Fit) -> tuple[float, float]:
    """The exponent A with which a quantity grows with the sites at the transition, and its error."""
    scaling, logs = fit.scaling, logs.around(fit.scaling.centre)
    chosen = scaling.window(logs)
    close = chosen & (abs(scaling.z(logs.x, logs.sites[:, None])) < 1)
    if close.any(axis=1).sum() < 2:
        return np.nan, np.nan
    sample = sample_of(logs, chosen)
    t, size = sample.x - scaling.centre, np.log(sample.sites / scaling.sites)
    own, widths, values = np.c_[size, t, t**2], np.array([3, 2, 2.0]), sample.values - sample.values.mean()
    series = _regress(sample, values, scaling, np.zeros(_TERMS), own, widths).mean[-_TERMS:]
    moves = scaling.derivatives(sample, series)[:, :2] * fit.errors
    best, *moved = (_regress(sample, values + move, scaling, series, own, widths) for move in (0, *moves.T))
    inherited = sum((other.mean[0] - best.mean[0]) ** 2 for other in moved)
    return float(best.mean[0]), float(np.sqrt(best.covariance[0, 0] + inherited))


def pair_crossings(curves: Curves, scaling: Scaling) -> tuple[Reals, Reals]:
    """Where each size's own smooth curve crosses that of the size below, and the bootstrap error; NaN at the first."""
    curves = curves.around(scaling.centre)
    chosen = scaling.window(curves)
    found = np.full((2, len(curves.sites)), np.nan)
    for k in range(1, len(curves.sites)):
        shared = curves.x[chosen[k - 1] & chosen[k]]
        if len(shared) < 2:
            continue
        grid = np.linspace(shared[0], shared[-1], 201)
        gaps = _smooth(curves, chosen, scaling, k, grid) - _smooth(curves, chosen, scaling, k - 1, grid)
        roots = _roots(grid, gaps, scaling.centre)
        if np.isfinite(roots[0]) and np.isfinite(roots).mean() > 0.8:
            found[:, k] = roots[0], np.nanstd(roots[1:])
    return found[0], found[1]


def _smooth(curves: Curves, chosen: NDArray[np.bool_], scaling: Scaling, size: int, grid: Reals) -> Reals:
    """One size's curve on `grid`: the best in the first column, and the replicas after it."""
    sample = sample_of(curves, chosen & (np.arange(len(chosen)) == size)[:, None])
    design: Any = chebyshev.chebvander(scaling.argument(sample.x, sample.sites), _TERMS - 1)
    estimate = regress(sample, sample.values, design, np.arange(_TERMS)[None], _HEIGHT * _SERIES[None])
    series = estimate.mean[:, None] + np.c_[np.zeros(_TERMS), estimate.noise]
    return chebyshev.chebvander(scaling.argument(grid, curves.sites[size]), _TERMS - 1) @ series


def _roots(grid: Reals, gaps: Reals, near: float) -> Reals:
    changes = gaps[1:] * gaps[:-1] < 0
    at, column = np.argmin(np.where(changes, abs(grid[1:, None] - near), np.inf), axis=0), np.arange(gaps.shape[1])
    fall = np.where(changes.any(axis=0), gaps[at, column] - gaps[at + 1, column], np.nan)
    return grid[at] + (grid[1] - grid[0]) * gaps[at, column] / fall
