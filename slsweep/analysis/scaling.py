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

from slsweep.analysis.crossings import SignChange, natural_correction
from slsweep.analysis.curves import Curves, Reals
from slsweep.analysis.regression import FitPoints, Regression, points_of, regress

# The constants below define the fit and its priors. They are choices, not derived values. What justifies them is that
# the errors cover known critical points, which benchmarks/verdicts.py measures.
WINDOW = 2.5  # the largest |z| that is fitted; one unit of z changes F by a factor of e at the crossing
_WIDEST_WINDOW = 0.8  # the largest |x - x_c| that is fitted, since the series for u holds only near x_c
_DELTAS = (0.5, 0.75, 1.0, 1.4, 2.0)  # Δ = ων, which is near 0.5 for the 3D Ising model and 2 for the 2D one
# Prior widths of the first correction at the smallest size, in units of n^(-1/3). That natural size is the correction
# of SK, and lies between those of the 3D Ising model and of mean-field ferromagnets.
_STRENGTHS = (0.1, 0.25, 0.6, 1.5)
# In the same units, the width for those corrections that could pass for other values of x_c, y or F(0), and the width
# in a second fit, which the errors must reach.
_DEGENERATE_WIDTH = 0.4
_GENEROUS_WIDTH = 2.5
_SERIES_SCALE = 4  # the prior width of F, whose values at a crossing are a few at most
_SERIES_WIDTHS = np.minimum(1, 2.0 ** (1 - np.arange(13)))  # an analytic function's coefficients fall geometrically
_TERMS = len(_SERIES_WIDTHS)
_STEP_WIDTHS = np.array([1, 0.5, 1, 0.3, 0.3])  # priors on the steps of x_c and y, and on three coefficients of u
_POWERS = (0.05, 2)  # y = 1/(νd) is 0.13 for the 3D spin glass and 1 at first order; a fit that leaves this has failed
_MOST_STEPS = 24
_CONVERGED = 0.05  # the iteration ends when its step is this share of the errors


@dataclass(frozen=True)
class ScalingVariable:
    """z = rate·u(x - centre)·(n/sites)^power, with the scaling field u(t) = (exp(curvature·t) - 1)/curvature."""

    centre: float
    power: float
    curvature: float
    rate: float
    sites: float

    def slope(self, sites: Reals) -> Reals:
        """Return dz/dx at the centre, for these numbers of sites."""
        return self.rate * (sites / self.sites) ** self.power

    def z(self, x: Reals, sites: Reals) -> Reals:
        return self.slope(sites) * (x - self.centre) * exprel(self.curvature * (x - self.centre))

    def argument(self, x: Reals, sites: Reals) -> Reals:
        """Return the argument of the Chebyshev series: asinh z, scaled so that the window is [-1, 1]."""
        return np.arcsinh(self.z(x, sites)) / np.arcsinh(WINDOW)

    def window(self, curves: Curves) -> NDArray[np.bool_]:
        """Return which points of the curves are near enough to the centre to be fitted."""
        near = (abs(self.z(curves.x, curves.sites[:, None])) <= WINDOW) & (
            abs(curves.x - self.centre) <= _WIDEST_WINDOW
        )
        return near & np.isfinite(curves.values)

    def gradient(self, points: FitPoints, series: Reals) -> Reals:
        """dF/dz at each point."""
        gradient = chebyshev.chebval(self.argument(points.x, points.sites), chebyshev.chebder(series))
        return gradient / (np.hypot(1, self.z(points.x, points.sites)) * np.arcsinh(WINDOW))

    def derivatives(self, points: FitPoints, series: Reals) -> Reals:
        """Return the derivatives of F at each point by the centre, the power, and three coefficients of u."""
        t, z, slope = points.x - self.centre, self.z(points.x, points.sites), self.slope(points.sites)
        moves = (
            -slope * np.exp(self.curvature * t),
            z * np.log(points.sites / self.sites),
            z * t / 2,
            z * t**2,
            z * t**3,
        )
        return (np.array(moves) * self.gradient(points, series)).T


@dataclass(frozen=True)
class ScalingFit:
    """A fitted scaling variable, and the `height` F(0) at which the curves cross.

    The first two coefficients of `regression` carry the errors of the centre and of the power.
    """

    scaling: ScalingVariable
    regression: Regression
    height: float

    @property
    def errors(self) -> Reals:
        return np.sqrt(np.diag(self.regression.covariance)[:2])

    def widened(self, errors: Reals) -> "ScalingFit":
        """Return the fit with these further errors, in quadrature, on the centre and the power."""
        further = np.diag(np.pad(errors**2, (0, len(self.regression.mean) - 2)))
        return replace(self, regression=replace(self.regression, systematic=self.regression.systematic + further))


def resolves(scaling: ScalingVariable, curves: Curves) -> bool:
    """Whether the grid is fine enough: two sizes have three points in the window, on both sides of the centre."""
    chosen, above = scaling.window(curves), curves.x > scaling.centre
    return bool(np.sum((chosen.sum(axis=1) >= 3) & (chosen & above).any(axis=1) & (chosen & ~above).any(axis=1)) >= 2)


def first_guess(curves: Curves, change: SignChange) -> ScalingVariable:
    """Guess the slope from the secants across the sign change, for a window that narrows as n^(-1/2)."""
    ends = np.searchsorted(curves.x, [change.low, change.high])
    secants = np.diff(np.log(np.maximum(curves.values[:, ends], 0.1)))[:, 0] / np.diff(curves.x[ends])
    sites = float(np.exp(np.log(curves.sites).mean()))
    rates = (secants * np.sqrt(sites / curves.sites))[np.isfinite(secants)]
    return ScalingVariable(change.guess, 0.5, 0.0, float(np.median(rates)) if rates.size else 0.0, sites)


def fit_crossing(curves: Curves, scaling: ScalingVariable) -> ScalingFit | None:
    """Collapse curves that cross at the transition, so that A = 0. Return None if the data do not allow it.

    The window depends on the result, so the fit is made three times, each on the window of the last.
    """
    fit, curves = None, curves.around(scaling.centre)
    for _ in range(3):
        if not scaling.rate or not resolves(scaling, curves):
            return None
        fit = _gauss_newton(points_of(curves, scaling.window(curves)), scaling)
        if fit is None:
            return None
        gradient = chebyshev.chebval(0, chebyshev.chebder(fit.regression.mean[-_TERMS:])) / np.arcsinh(WINDOW)
        scaling = replace(fit.scaling, rate=fit.scaling.rate * np.clip(gradient / max(fit.height, 0.2), 0.5, 2))
    return fit


def _gauss_newton(points: FitPoints, scaling: ScalingVariable) -> ScalingFit | None:
    """Fit the scaling variable by Gauss–Newton steps. All the other coefficients enter linearly.

    On very precise data the steps can oscillate for ever between two forms of the corrections. If the oscillation is
    small it is added to the errors, and otherwise the fit fails.
    """
    series, changes = np.zeros(_TERMS), []
    for step in range(_MOST_STEPS):
        moves = scaling.derivatives(points, series)
        values = points.values + scaling.curvature * moves[:, 2]
        solve = partial(_regress, points, values, scaling, series, moves, _STEP_WIDTHS)
        regression = solve()
        damping = 1 if step < 8 else 0.4
        change = regression.mean[:3] - [0, 0, scaling.curvature]
        series = series + damping * (regression.mean[-_TERMS:] - series)
        limits = np.array([0.5 / max(5, abs(scaling.rate)), 0.1, 0.5])
        taken = damping * change / max(1, *(abs(change) / limits))
        centre, power, curvature = np.array([scaling.centre, scaling.power, scaling.curvature]) + taken
        scaling = replace(scaling, centre=centre, power=power, curvature=curvature)
        fit = ScalingFit(scaling, regression, float(chebyshev.chebval(0, series)))
        if not _POWERS[0] < power < _POWERS[1]:
            return None
        if step and (abs(change[:2]) < _CONVERGED * fit.errors).all():
            return fit.widened(_undetected_drift(fit, solve(_GENEROUS_WIDTH), points.sites))
        changes.append(change[:2])
    oscillation = abs(np.array(changes[-8:])).max(axis=0)
    small = (oscillation < limits[:2] / 4).all()
    return (
        fit.widened(np.hypot(oscillation, _undetected_drift(fit, solve(_GENEROUS_WIDTH), points.sites)))
        if small
        else None
    )


def _undetected_drift(fit: ScalingFit, generous: Regression, sites: Reals) -> Reals:
    """Return what must be added to the errors of the centre and the power, so that they reach the `generous` fit.

    That fit allows large corrections unless the data rule them out. Two sizes cannot show any drift, so they get at
    least that of a correction of natural size.
    """
    moved = generous.mean[:2] - fit.regression.mean[:2]
    lacking = np.sqrt(np.maximum(np.diag(generous.covariance)[:2] + moved**2 - fit.errors**2, 0))
    if len(np.unique(sites)) > 2:
        return lacking
    scales = np.array([abs(fit.scaling.slope(sites)).max(), 2 * np.ptp(np.log(sites))])
    return np.maximum(lacking, natural_correction(sites.min()) / scales)


def _regress(
    points: FitPoints,
    values: Reals,
    scaling: ScalingVariable,
    last: Reals,
    own: Reals,
    own_widths: Reals,
    degenerate_width: float = _DEGENERATE_WIDTH,
) -> Regression:
    """Fit `values` by the columns `own`, the corrections and F, whose coefficients come in that order.

    `last` is the previous estimate of F. A correction that only shifts, stretches or lifts F looks like another
    critical point, exponent or crossing height, and the curves collapse just as well. A good collapse is therefore no
    evidence against these three. They keep the prior `degenerate_width`, however small the other corrections prove.
    """
    series = chebyshev.chebvander(scaling.argument(points.x, points.sites), _TERMS - 1)
    gradient = scaling.gradient(points, last)
    first = np.c_[gradient, gradient * scaling.z(points.x, points.sites), series[:, 0], series[:, :9]]
    smallest = points.sites.min()
    natural = natural_correction(smallest)
    decays = [(points.sites[:, None] / smallest) ** (-delta * scaling.power) for delta in _DELTAS]
    blocks = [own, *(np.c_[decay * first, decay**2 * series[:, :5]] for decay in decays), series]
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    own_columns, *correction_columns, shape = (np.arange(start, stop) for start, stop in pairwise(starts))
    picks = [np.r_[own_columns, correction, shape] for correction in correction_columns]
    corrections = (
        np.r_[[degenerate_width] * 3, size * _SERIES_WIDTHS[:9], natural * size * _SERIES_WIDTHS[:5]]
        for size in _STRENGTHS
    )
    widths = [np.r_[own_widths, natural * correction, _SERIES_SCALE * _SERIES_WIDTHS] for correction in corrections]
    return regress(points, values, np.hstack(blocks), np.repeat(picks, len(widths), 0), np.array(widths * len(picks)))


def fit_growth(logs: Curves, fit: ScalingFit) -> tuple[float, float]:
    """Return the exponent A with which a quantity grows with the sites at the transition, and its error.

    The error includes the effect of moving the fitted centre and power by their own errors.
    """
    scaling, logs = fit.scaling, logs.around(fit.scaling.centre)
    chosen = scaling.window(logs)
    close = chosen & (abs(scaling.z(logs.x, logs.sites[:, None])) < 1)
    if close.any(axis=1).sum() < 2:
        return np.nan, np.nan
    points = points_of(logs, chosen)
    t, size = points.x - scaling.centre, np.log(points.sites / scaling.sites)
    own, widths, values = np.c_[size, t, t**2], np.array([3, 2, 2.0]), points.values - points.values.mean()
    series = _regress(points, values, scaling, np.zeros(_TERMS), own, widths).mean[-_TERMS:]
    moves = scaling.derivatives(points, series)[:, :2] * fit.errors
    best, *moved = (_regress(points, values + move, scaling, series, own, widths) for move in (0, *moves.T))
    inherited = sum((other.mean[0] - best.mean[0]) ** 2 for other in moved)
    return float(best.mean[0]), float(np.sqrt(best.covariance[0, 0] + inherited))


def pair_crossings(curves: Curves, scaling: ScalingVariable) -> tuple[Reals, Reals]:
    """Return where each size's smoothed curve crosses that of the size below, and the bootstrap errors."""
    curves = curves.around(scaling.centre)
    chosen = scaling.window(curves)
    found = np.full((2, len(curves.sites)), np.nan)
    for k in range(1, len(curves.sites)):
        smaller, larger = curves.x[chosen[k - 1]], curves.x[chosen[k]]
        if min(len(smaller), len(larger)) < 2 or max(smaller[0], larger[0]) >= min(smaller[-1], larger[-1]):
            continue
        grid = np.linspace(max(smaller[0], larger[0]), min(smaller[-1], larger[-1]), 201)
        gaps = _smooth(curves, chosen, scaling, k, grid) - _smooth(curves, chosen, scaling, k - 1, grid)
        roots = _roots(grid, gaps, scaling.centre)
        if np.isfinite(roots[0]) and np.isfinite(roots).mean() > 0.8:
            found[:, k] = roots[0], np.nanstd(roots[1:])
    return found[0], found[1]


def _smooth(curves: Curves, chosen: NDArray[np.bool_], scaling: ScalingVariable, size: int, grid: Reals) -> Reals:
    """Return one size's smoothed curve on `grid`: that of the data in the first column, then the replicas."""
    points = points_of(curves, chosen & (np.arange(len(chosen)) == size)[:, None])
    design: Any = chebyshev.chebvander(scaling.argument(points.x, points.sites), _TERMS - 1)
    regression = regress(points, points.values, design, np.arange(_TERMS)[None], _SERIES_SCALE * _SERIES_WIDTHS[None])
    series = regression.mean[:, None] + np.c_[np.zeros(_TERMS), regression.noise]
    return chebyshev.chebvander(scaling.argument(grid, curves.sites[size]), _TERMS - 1) @ series


def _roots(grid: Reals, gaps: Reals, near: float) -> Reals:
    """Return the zero of each column of `gaps` that is nearest to `near`, or NaN where it has none."""
    changes = gaps[1:] * gaps[:-1] < 0
    at, column = np.argmin(np.where(changes, abs(grid[1:, None] - near), np.inf), axis=0), np.arange(gaps.shape[1])
    fall = np.where(changes.any(axis=0), gaps[at, column] - gaps[at + 1, column], np.nan)
    return grid[at] + (grid[1] - grid[0]) * gaps[at, column] / fall
