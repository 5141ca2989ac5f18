"""The finite-size-scaling fit.

x is the logarithm of the swept parameter, and x_c its critical value. Near x_c a quantity on n sites is A·log n + F(z)
+ corrections, with the scaling variable z = u(x - x_c)·n^y up to a constant factor. In the code x_c is the `centre`,
and y = 1/(νd) is the `power`.

- A is 0 for a dimensionless quantity, whose curves cross at the `height` F(0). For the logarithm of a quantity that
  diverges, A is its exponent.
- The scaling function F is a Chebyshev series in asinh z, whose coefficients are called `series`. It is fitted only in
  a window of small |z|.
- The scaling field u is linear only near 0.
- The corrections to scaling are functions of z times n^(-θ) and n^(-2θ), where θ = ω/d. On a lattice the later
  exponents lie closer to the first, and there is also a term in n^(-2). Neither θ nor the size of the corrections is
  known, so the fit is averaged over both, and what the sizes at hand cannot settle ends up in the error.

Several dimensionless quantities can be fitted together. They share z and θ, and each has its own F and its own
corrections. Their noise is strongly correlated, so a difference of two shows the corrections far more clearly than
either does alone, and that narrows down θ.

The fit uses no known critical point of any model. A replica is one bootstrap copy of the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.special import exprel

from slsweep.aliases import Reals
from slsweep.analysis.crossings import LEAST_CROSSING_REPLICAS, SignChange, natural_correction
from slsweep.analysis.curves import Curves, root_mean_square
from slsweep.analysis.regression import FitPoints, Regression, points_of, regress

# The constants below define the fit and its priors. They are choices, not derived values. What justifies them is that
# the errors cover known critical points, which benchmarks/verdicts.py measures.
WINDOW = 2.5  # the largest |z| that is fitted; one unit of z changes F by a factor of e at the crossing
_WIDEST_WINDOW = 0.8  # the largest |x - x_c| that is fitted, since the series for u holds only near x_c
# θ is near 0.28 for the 3D Ising model, 1/3 for SK, 1/2 for mean-field ferromagnets and near 1 for the 2D Ising model.
_THETAS = (0.25, 0.325, 0.4, 0.5, 0.675, 0.85, 1.0)
# On a lattice each further correction has an exponent that is larger by this step.
_THETA_STEP = 0.35
# At small sizes the second and third corrections to the crossing height can exceed the first, and nearly cancel it, as
# they do for hard squares and hard hexagons. A single power then fits well, but extrapolates wrongly. So these two keep
# the following prior widths, in units of n^(-1/3), however small the other corrections prove.
_LATER_HEIGHT_WIDTHS = (1.0, 2.0)
# A lattice a few sites wide has further corrections, which die out fast. One term in n^(-2) stands for them.
# Without it the smallest sizes, whose values are often exact, would decide θ before the leading correction has taken
# over, and that biases the critical point by more than its error.
_FAST_EXPONENT = 2
# The prior width of that term is `_FAST_WIDTH`·n^(-2/3) times that of the first correction. They are equal at n = 27.
_FAST_WIDTH = 9
# Prior widths of the first correction at the smallest size, in units of n^(-1/3). That natural size is the correction
# of SK, and lies between those of the 3D Ising model and of mean-field ferromagnets.
_STRENGTHS = (0.1, 0.25, 0.6, 1.5)
# In the same units, `_DEGENERATE_WIDTH` is the prior width of the corrections that mimic a change of x_c, y or F(0).
# A second fit uses `_GENEROUS_WIDTH` instead, and the errors are enlarged to cover its result.
_DEGENERATE_WIDTH = 0.4
_GENEROUS_WIDTH = 2.5
# Quantities that are fitted together describe one distribution, so a correction tends to shift and stretch them alike.
# This share of the prior variance is common to them all, and so their agreement does not make the drift seem small.
_COMMON_SHARE = 0.75
_SERIES_SCALE = 4  # the prior width of F, whose values at a crossing are a few at most
_SMOOTH_SCALE = 12  # the same for one size's curve, whose few points must not be held back by the prior
_SERIES_WIDTHS = np.minimum(1, 2.0 ** (1 - np.arange(13)))  # an analytic function's coefficients fall geometrically
_TERMS = len(_SERIES_WIDTHS)
_FIRST_CORRECTION_TERMS = 9  # Chebyshev terms in the correction that falls as n^(-θ)
_LATER_CORRECTION_TERMS = 5  # Chebyshev terms in each of the two corrections that fall faster
_GROWTH_WIDTHS = np.array([3, 2, 2.0])  # priors on A, and on a smooth background's terms in x - x_c and its square
_STEP_WIDTHS = np.array([1, 0.5, 1, 0.3, 0.3])  # priors on the steps of x_c and y, and on three coefficients of u
_UNSTABLE = 1.5  # a fit without the smallest size disagrees if it differs by this many of its standard errors
_POWERS = (0.05, 2)  # y = 1/(νd) is 0.13 for the 3D spin glass and 1 at first order; a fit outside this range fails

# These constants steer the iteration.
_WINDOW_ROUNDS = 3
_MOST_STEPS = 24
_UNDAMPED_STEPS = 8
_DAMPING = 0.4  # the share of each later step that is taken
_OSCILLATING_STEPS = 8  # the size of an oscillation is measured over this many final steps
_GRID_POINTS = 201  # the points of the grid on which the crossing of two smoothed curves is sought
_CONVERGED = 0.05  # the iteration ends when its step is this share of the errors


@dataclass(frozen=True)
class ScalingVariable:
    """The scaling variable z = rate·u(x - centre)·(n/sites)^power.

    The scaling field is u(t) = (exp(curvature·t) - 1)/curvature, and `sites` is a fixed reference size.
    """

    centre: float
    power: float
    curvature: float
    rate: float
    sites: float

    def slope(self, sites: Reals) -> Reals:
        """Return dz/dx at the centre, for these numbers of sites."""
        return self.rate * (sites / self.sites) ** self.power

    def z(self, x: Reals, sites: Reals) -> Reals:
        """Return the scaling variable at these values of x and numbers of sites."""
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
        """Return dF/dz at each point, for the F whose Chebyshev coefficients are `series` (quantity, term)."""
        derivatives = chebyshev.chebder(series.T)[:, points.quantity]
        gradient = chebyshev.chebval(self.argument(points.x, points.sites), derivatives, tensor=False)
        return gradient / (np.hypot(1, self.z(points.x, points.sites)) * np.arcsinh(WINDOW))

    def derivatives(self, points: FitPoints, series: Reals) -> Reals:
        """Return the derivatives of F by the five parameters of z, as an array (point, parameter).

        The parameters are the centre, the power, and a, b and c in a factor 1 + a·t/2 + b·t² + c·t³ on the scaling
        field, where t = x - centre. To first order a is a change of the curvature.
        """
        t = points.x - self.centre
        z = self.z(points.x, points.sites)
        slope = self.slope(points.sites)
        z_derivatives = (
            -slope * np.exp(self.curvature * t),
            z * np.log(points.sites / self.sites),
            z * t / 2,
            z * t**2,
            z * t**3,
        )
        return (np.array(z_derivatives) * self.gradient(points, series)).T


@dataclass(frozen=True)
class ScalingFit:
    """A fitted scaling variable, and the `heights` F(0) at which the curves of each quantity cross.

    The first two coefficients of `regression` carry the errors of the centre and of the power. `points` are those that
    were fitted.
    """

    scaling: ScalingVariable
    regression: Regression
    heights: Reals
    points: FitPoints

    def noise_by_size(self, sites: Reals) -> Reals:
        """Return each size's contribution to the standard error of the centre. `sites` lists the sizes."""
        gains = self.regression.gain[0] * (self.points.sites == sites[:, None])
        return root_mean_square(gains @ self.points.noise)

    @property
    def errors(self) -> Reals:
        """The standard errors of the centre and of the power."""
        return np.sqrt(np.diag(self.regression.covariance)[:2])

    def widened(self, errors: Reals) -> "ScalingFit":
        """Return the fit with these two `errors` added in quadrature to those of the centre and the power."""
        further = np.diag(np.pad(errors**2, (0, len(self.regression.mean) - 2)))
        return replace(self, regression=replace(self.regression, systematic=self.regression.systematic + further))

    def with_drift_of(self, other: "ScalingFit") -> "ScalingFit":
        """Return the fit with systematic errors that are at least those of `other`.

        A joint fit of disorder averages needs this. Their few, noisy sizes cannot tell the corrections of the
        quantities apart, so a smaller drift than one quantity gives would come from the priors alone.
        """
        lacking = np.diag(other.regression.systematic)[:2] - np.diag(self.regression.systematic)[:2]
        return self.widened(np.sqrt(np.maximum(lacking, 0)))


def resolves(scaling: ScalingVariable, curves: Curves) -> bool:
    """Return whether the grid is fine enough to fit.

    Two sizes must each have three points in the window, with some on each side of the centre.
    """
    chosen, above = scaling.window(curves), curves.x > scaling.centre
    return bool(np.sum((chosen.sum(axis=1) >= 3) & (chosen & above).any(axis=1) & (chosen & ~above).any(axis=1)) >= 2)


def first_guess(curves: Curves, change: SignChange) -> ScalingVariable:
    """Return a scaling variable from which to start the fit, with the mean-field power 1/2.

    z is scaled so that d(log F)/dz = 1 at the crossing. So each size's secant of log F, between the two points of
    `change` that bracket the crossing, estimates dz/dx. The rate is the median of these after scaling to the reference
    size, or 0 if there is none.
    """
    ends = np.searchsorted(curves.x, [change.low, change.high])
    least_value = 0.1  # without order the curves are near 0, and their logarithm would be wild
    secants = np.diff(np.log(np.maximum(curves.values[:, ends], least_value)))[:, 0] / np.diff(curves.x[ends])
    sites = float(np.exp(np.log(curves.sites).mean()))
    rates = (secants * np.sqrt(sites / curves.sites))[np.isfinite(secants)]
    rate = float(np.median(rates)) if rates.size else 0.0
    return ScalingVariable(centre=change.guess, power=0.5, curvature=0.0, rate=rate, sites=sites)


def fit_crossing(
    quantities: Sequence[Curves], scaling: ScalingVariable, mean_field: bool, rounds: int = _WINDOW_ROUNDS
) -> ScalingFit | None:
    """Fit the scaling form with A = 0 to the curves of one or more quantities, starting from the guess `scaling`.

    The first quantity sets the unit of z. The window depends on the result, so the fit is made in `rounds`, each on
    the window of the last. Return None if the grid is too coarse or a fit fails.

    The further corrections of a lattice are left out for a graph that is known to be of `mean_field` type. They are
    also left out for a disorder average, whose small sizes are never so precise that they would decide θ.
    """
    lattice = not mean_field and not quantities[0].instances.any()
    quantities = [curves.around(scaling.centre, k) for k, curves in enumerate(quantities)]
    fit = None
    for _ in range(rounds):
        if not scaling.rate or not all(resolves(scaling, curves) for curves in quantities):
            return None
        fit = _gauss_newton(points_of(quantities, [scaling.window(curves) for curves in quantities]), scaling, lattice)
        if fit is None:
            return None
        # Rescale z towards dF/dz = F at the crossing. A low crossing counts as 0.2, and z changes at most twofold.
        series = _series(fit.regression, fit.points)[0]
        gradient = chebyshev.chebval(0, chebyshev.chebder(series)) / np.arcsinh(WINDOW)
        scaling = replace(fit.scaling, rate=fit.scaling.rate * np.clip(gradient / max(fit.heights[0], 0.2), 0.5, 2))
    return fit and fit.widened(_pull_of_smallest_size(fit, lattice))


def _pull_of_smallest_size(fit: ScalingFit, lattice: bool) -> Reals:
    """Return the shifts of the centre and the power when the smallest size is dropped, or 0 if insignificant.

    Near a tricritical point the crossings can pause, or turn round. Precise data then seem to have converged, but the
    fit of the larger sizes alone disagrees. This test needs four sizes, since three are needed to see a drift.
    """
    if len(np.unique(fit.points.sites)) < 4:
        return np.zeros(2)
    refit = _gauss_newton(fit.points.without_smallest_size(), fit.scaling, lattice)
    if refit is None:
        return np.zeros(2)
    shifts = np.array([refit.scaling.centre - fit.scaling.centre, refit.scaling.power - fit.scaling.power])
    return shifts * (abs(shifts[0]) > _UNSTABLE * refit.errors[0])


def _series(regression: Regression, points: FitPoints) -> Reals:
    """Return the Chebyshev coefficients (quantity, term) of F, which are the last of a result of `_regress`."""
    return regression.mean[-points.quantities * _TERMS :].reshape(-1, _TERMS)


def _gauss_newton(points: FitPoints, scaling: ScalingVariable, lattice: bool) -> ScalingFit | None:
    """Fit the centre, power and curvature of z by Gauss–Newton steps, or return None if that fails.

    Each step linearises F(z) in these parameters. F and the corrections enter linearly, so one regression finds them
    together with the step.

    On very precise data the steps can oscillate for ever between two forms of the corrections. If the oscillation is
    small it is added to the errors, and otherwise the fit fails.
    """
    series, changes = np.zeros((points.quantities, _TERMS)), []
    for step in range(_MOST_STEPS):
        derivatives = scaling.derivatives(points, series)
        # With this term the regression finds the curvature itself and not its step, so its prior is centred on 0.
        values = points.values + scaling.curvature * derivatives[:, 2]
        solve = partial(_regress, points, values, scaling, series, derivatives, _STEP_WIDTHS, lattice=lattice)
        regression = solve()
        damping = 1 if step < _UNDAMPED_STEPS else _DAMPING
        change = regression.mean[:3] - [0, 0, scaling.curvature]
        series = series + damping * (_series(regression, points) - series)
        # These limit the steps of the centre, the power and the curvature. The first is half a unit of z, up to 0.1.
        largest_steps = np.array([0.5 / max(5, abs(scaling.rate)), 0.1, 0.5])
        taken = damping * change / max(1, *(abs(change) / largest_steps))
        centre, power, curvature = np.array([scaling.centre, scaling.power, scaling.curvature]) + taken
        scaling = replace(scaling, centre=centre, power=power, curvature=curvature)
        fit = ScalingFit(scaling, regression, np.asarray(chebyshev.chebval(0, series.T)), points)
        if not _POWERS[0] < power < _POWERS[1]:
            return None
        if step and (abs(change[:2]) < _CONVERGED * fit.errors).all():
            return fit.widened(_undetected_drift(fit, solve(_GENEROUS_WIDTH), points.sites))
        changes.append(change[:2])
    oscillation = abs(np.array(changes[-_OSCILLATING_STEPS:])).max(axis=0)
    if not (oscillation < largest_steps[:2] / 4).all():
        return None
    return fit.widened(np.hypot(oscillation, _undetected_drift(fit, solve(_GENEROUS_WIDTH), points.sites)))


def _undetected_drift(fit: ScalingFit, generous: Regression, sites: Reals) -> Reals:
    """Return further errors on the centre and the power, for corrections to scaling that the fit may have missed.

    The `generous` fit allows large corrections unless the data rule them out. Added in quadrature, the result makes
    each error cover both that fit's error and its distance from `fit`.

    Two sizes cannot show any drift, so their errors must at least allow for a correction to scaling of n^(-1/3). That
    correction is divided by the largest dz/dx for the centre, and by twice the range of log n for the power.
    """
    shifts = generous.mean[:2] - fit.regression.mean[:2]
    added_errors = np.sqrt(np.maximum(np.diag(generous.covariance)[:2] + shifts**2 - fit.errors**2, 0))
    if len(np.unique(sites)) > 2:
        return added_errors
    scales = np.array([abs(fit.scaling.slope(sites)).max(), 2 * np.ptp(np.log(sites))])
    return np.maximum(added_errors, natural_correction(sites.min()) / scales)


def _regress(
    points: FitPoints,
    values: Reals,
    scaling: ScalingVariable,
    last_series: Reals,
    leading: Reals,
    leading_widths: Reals,
    degenerate_width: float = _DEGENERATE_WIDTH,
    lattice: bool = False,
) -> Regression:
    """Fit `values` by the caller's `leading` columns, the corrections to scaling and F, with z held fixed.

    The coefficients come in that order, and `leading_widths` are the prior widths of the first group. The result is
    averaged over one model for each pair of an exponent in `_THETAS` and a strength in `_STRENGTHS`. `last_series` is
    the previous estimate of F. `lattice` allows the further corrections of a lattice.

    A correction that only shifts, stretches or lifts F looks like another critical point, exponent or crossing height,
    and the curves collapse just as well. A good collapse is therefore no evidence against these three corrections. They
    keep the prior `degenerate_width`, however small the other corrections prove.
    """
    polynomials: Any = chebyshev.chebvander(scaling.argument(points.x, points.sites), _TERMS - 1)
    gradient = scaling.gradient(points, last_series)
    shift_stretch = np.c_[gradient, gradient * scaling.z(points.x, points.sites)]
    first_terms = np.c_[shift_stretch, polynomials[:, 0], polynomials[:, :_FIRST_CORRECTION_TERMS]]
    later_terms = polynomials[:, :_LATER_CORRECTION_TERMS]
    size_ratio = points.sites[:, None] / points.sites.min()
    natural = natural_correction(points.sites.min())

    def correction_columns(theta: float) -> Reals:
        """Return the shift and the stretch that all quantities have in common, and then each quantity's own terms."""
        own = np.c_[
            size_ratio**-theta * first_terms,
            size_ratio ** -(theta + _THETA_STEP if lattice else 2 * theta) * later_terms,
            size_ratio**-_FAST_EXPONENT * later_terms,
            size_ratio ** -(theta + _THETA_STEP * np.array([1, 2])),
        ]
        return np.c_[size_ratio**-theta * shift_stretch, points.for_each_quantity(own)]

    def correction_widths(strength: float) -> Reals:
        """Return the prior widths of those columns."""
        later_widths = strength * _SERIES_WIDTHS[:_LATER_CORRECTION_TERMS]
        own = np.r_[
            degenerate_width * np.sqrt([1 - _COMMON_SHARE, 1 - _COMMON_SHARE, 1]),
            strength * _SERIES_WIDTHS[:_FIRST_CORRECTION_TERMS],
            later_widths * (1 if lattice else natural),
            later_widths * (_FAST_WIDTH * natural**2 if lattice else 0),
            _LATER_HEIGHT_WIDTHS if lattice else (0, 0),
        ]
        return natural * np.r_[[degenerate_width * np.sqrt(_COMMON_SHARE)] * 2, np.tile(own, points.quantities)]

    blocks = [leading, *map(correction_columns, _THETAS), points.for_each_quantity(polynomials)]
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    leading_columns, *corrections, series_columns = (np.arange(start, stop) for start, stop in pairwise(starts))
    picks = [np.r_[leading_columns, correction, series_columns] for correction in corrections]
    series_widths = np.tile(_SERIES_SCALE * _SERIES_WIDTHS, points.quantities)
    widths = [np.r_[leading_widths, correction_widths(strength), series_widths] for strength in _STRENGTHS]
    # `picks` has a row for each exponent and `widths` one for each strength, so these are all the pairs.
    model_picks = np.repeat(picks, len(widths), axis=0)
    model_widths = np.array(widths * len(picks))
    return regress(points, values, np.hstack(blocks), model_picks, model_widths)


def fit_growth(logs: Curves, fit: ScalingFit) -> tuple[float, float]:
    """Return the exponent A with which a quantity grows as n^A at the transition, and its error.

    `logs` holds the logarithm of the quantity, which is fitted by the scaling form with the z of `fit`. The error
    includes the effect of moving that fit's centre and power by their own errors. Both results are NaN unless two sizes
    have a point with |z| < 1.
    """
    scaling, logs = fit.scaling, logs.around(fit.scaling.centre)
    chosen = scaling.window(logs)
    close = chosen & (abs(scaling.z(logs.x, logs.sites[:, None])) < 1)
    if close.any(axis=1).sum() < 2:
        return np.nan, np.nan
    points = points_of([logs], [chosen])
    t = points.x - scaling.centre
    leading = np.c_[np.log(points.sites / scaling.sites), t, t**2]
    values = points.values - points.values.mean()
    # A first fit gives F, whose derivative is needed both for the corrections and for moving the centre and the power.
    series = _series(_regress(points, values, scaling, np.zeros((1, _TERMS)), leading, _GROWTH_WIDTHS), points)
    moves = scaling.derivatives(points, series)[:, :2] * fit.errors
    best, *moved = (_regress(points, values + move, scaling, series, leading, _GROWTH_WIDTHS) for move in (0, *moves.T))
    propagated_variance = sum((other.mean[0] - best.mean[0]) ** 2 for other in moved)
    return float(best.mean[0]), float(np.sqrt(best.covariance[0, 0] + propagated_variance))


def pair_crossings(curves: Curves, scaling: ScalingVariable) -> tuple[Reals, Reals]:
    """Return the x at which each size's smoothed curve crosses that of the size below, and its bootstrap error.

    Both are NaN for the smallest size, and where the data or too many replicas have no crossing inside the window.
    """
    curves = curves.around(scaling.centre)
    chosen = scaling.window(curves)
    found = np.full((2, len(curves.sites)), np.nan)
    for k in range(1, len(curves.sites)):
        smaller, larger = curves.x[chosen[k - 1]], curves.x[chosen[k]]
        if min(len(smaller), len(larger)) < 2 or max(smaller[0], larger[0]) >= min(smaller[-1], larger[-1]):
            continue
        grid = np.linspace(max(smaller[0], larger[0]), min(smaller[-1], larger[-1]), _GRID_POINTS)
        differences = _smooth(curves, chosen, scaling, k, grid) - _smooth(curves, chosen, scaling, k - 1, grid)
        roots = _roots(grid, differences, scaling.centre)
        if np.isfinite(roots[0]) and np.isfinite(roots).mean() > LEAST_CROSSING_REPLICAS:
            found[:, k] = roots[0], np.nanstd(roots[1:])
    return found[0], found[1]


def _smooth(curves: Curves, chosen: NDArray[np.bool_], scaling: ScalingVariable, size_index: int, grid: Reals) -> Reals:
    """Fit a Chebyshev series to the `chosen` points of one size, and evaluate it at the values of x in `grid`.

    The result has the curve of the data in its first column, and then one column for each replica.
    """
    points = points_of([curves], [chosen & (np.arange(len(chosen)) == size_index)[:, None]])
    design: Any = chebyshev.chebvander(scaling.argument(points.x, points.sites), _TERMS - 1)
    regression = regress(points, points.values, design, np.arange(_TERMS)[None], _SMOOTH_SCALE * _SERIES_WIDTHS[None])
    series = regression.mean[:, None] + np.c_[np.zeros(_TERMS), regression.noise]
    return chebyshev.chebvander(scaling.argument(grid, curves.sites[size_index]), _TERMS - 1) @ series


def _roots(grid: Reals, differences: Reals, near: float) -> Reals:
    """Return the zero of each column of `differences` that is nearest to `near`, or NaN where it has none.

    The rows are values on the evenly spaced `grid`, and a zero is interpolated linearly between two of them.
    """
    changes_sign = differences[1:] * differences[:-1] < 0
    before = np.argmin(np.where(changes_sign, abs(grid[1:, None] - near), np.inf), axis=0)
    column = np.arange(differences.shape[1])
    fall = np.where(changes_sign.any(axis=0), differences[before, column] - differences[before + 1, column], np.nan)
    return grid[before] + (grid[1] - grid[0]) * differences[before, column] / fall
