"""How a quantity Q grows with the number of sites n.

The exponent is the slope of log Q against log n, and the bend is the second derivative, which is zero for a power law.
A point is one combination of the swept parameters, such as β and the field. Each point has a value of Q at each size,
and all points are fitted at once, as the rows of arrays over (point, size).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from slsweep.aliases import Mask, Reals
from slsweep.analysis import layout
from slsweep.analysis.disorder import INGREDIENTS, average_instances
from slsweep.errors import InputError
from slsweep.schema.parsing import suggestion
from slsweep.stats.estimators import student_widening

SPACING = 1.7  # sizes closer than this in their sites say little about a slope; it admits sides of 12 and 16
_FEWEST_SITES = 64  # below this, an ordinary correction to scaling of n^(-1/3) exceeds a quarter
_SMALLEST_ERROR = 1e-7  # the relative error that exact values get, so that they can be weighted
_CLEAR_BEND = 3  # in standard errors
_SMALLEST_BEND = 0.01  # a smaller change of the exponent over the whole range is not flagged, even in exact values
_WIDEST_BRACKET = 2  # the ratio of the bounds on a mixing time, beyond which they give no estimate of it
_ADDED_VARIANCE_DECADES = (-20.0, 6.0)  # powers of ten that bracket the variance which is added to log Q
_BISECTIONS = 16  # these narrow that bracket to 0.1% of the variance
_CHI2_ROUNDING = 1e-6  # a line through two points has a χ² of zero, apart from rounding
_LEAST_ERROR_RATIO = 1e-3  # no size then has more than 10⁶ times the weight of another, which keeps rounding small


@dataclass(frozen=True)
class Measured:
    """Values with standard errors. `low` and `high` lie two errors away."""

    value: Reals
    error: Reals

    @property
    def low(self) -> Reals:
        """The value less two standard errors."""
        return self.value - 2 * self.error

    @property
    def high(self) -> Reals:
        """The value plus two standard errors."""
        return self.value + 2 * self.error


@dataclass(frozen=True)
class PowerLaw:
    """A fit of log Q against log n at each point.

    `exponent` is the slope of a straight line, and `bend` is the second derivative of a parabola. A power law has no
    bend, exp(n^p) has p times its exponent, and a quantity that levels off has a negative one. `bends` is true where
    the bend is clearly not zero.
    """

    exponent: Measured
    bend: Measured
    bends: Mask


class _Parabola:
    """A weighted least-squares fit of log Q = a + b·P₁ + c·P₂ at each point.

    P₁ and P₂ are polynomials in log n of degrees 1 and 2, with leading coefficient 1. They are orthogonal to each other
    and to a constant, under the weights of the point's sizes. So b and c have independent errors, and b is also the
    slope of the best straight line. `slope` is b, `quadratic` is c, and `line_chi2` is the χ² of that straight line.
    """

    def __init__(self, log_sites: Reals, log_values: Reals, weights: Reals) -> None:
        """Build P₁ and P₂ by Gram–Schmidt, and project `log_values` on them.

        The arrays are (point, size). A weight is an inverse variance, and is zero for a size that is left out.
        """
        self.weights = weights
        self.count = np.count_nonzero(weights, axis=1)
        self.mean_log_sites = self._mean(log_sites)
        linear = log_sites - self.mean_log_sites[:, None]  # P₁
        self.linear_part_of_square = self._coefficient(linear**2, linear).value
        square = linear**2 - self.linear_part_of_square[:, None] * linear
        square = square - self._mean(square)[:, None]  # P₂
        log_values = log_values - self._mean(log_values)[:, None]
        self.slope = self._coefficient(log_values, linear, fewest_sizes=2)
        self.quadratic = self._coefficient(log_values, square, fewest_sizes=3)
        line_residuals = log_values - self.slope.value[:, None] * linear
        self.line_chi2 = (weights * line_residuals**2).sum(axis=1)

    def _mean(self, values: Reals) -> Reals:
        """Return the weighted mean over the sizes at each point."""
        return self._coefficient(values, basis=np.ones_like(values)).value

    def _coefficient(self, values: Reals, basis: Reals, fewest_sizes: int = 1) -> Measured:
        """Return the least-squares coefficient of `basis` in `values`, or NaN at a point with too few sizes."""
        norm = (self.weights * basis**2).sum(axis=1)
        norm = np.where((self.count >= fewest_sizes) & (norm > 0), norm, np.nan)
        return Measured(value=(self.weights * basis * values).sum(axis=1) / norm, error=norm**-0.5)

    @property
    def bend(self) -> Measured:
        """The second derivative of the parabola."""
        return Measured(2 * self.quadratic.value, 2 * self.quadratic.error)

    def slope_at(self, log_sites: Reals) -> Measured:
        """Return the slope of each point's parabola at one value of log n, which is b + c·P₂′."""
        square_slope = 2 * (log_sites - self.mean_log_sites) - self.linear_part_of_square
        value = self.slope.value + square_slope * self.quadratic.value
        return Measured(value, np.hypot(self.slope.error, square_slope * self.quadratic.error))


def _logarithms(sites: Reals, values: Reals, errors: Reals) -> tuple[Mask, Reals, Reals, Reals]:
    """Return which sizes are usable, log n, log Q and the errors of log Q. Unusable sizes hold harmless numbers."""
    usable = np.isfinite(values) & (values > 0) & np.isfinite(errors) & (sites > 0)
    values = np.where(usable, values, 1)
    errors = np.where(usable, errors, 1)
    sites = np.where(usable, sites, 1)
    return usable, np.log(sites), np.log(values), np.maximum(errors / values, _SMALLEST_ERROR)


def _largest(values: Reals, among: Mask) -> Reals:
    """Return each point's largest value among some of its sizes, or -inf if there is none."""
    return np.where(among, values, -np.inf).max(axis=1)


def _smallest(values: Reals, among: Mask) -> Reals:
    """Return each point's smallest value among some of its sizes, or inf if there is none."""
    return np.where(among, values, np.inf).min(axis=1)


def power_law(sites: Reals, values: Reals, errors: Reals) -> PowerLaw:
    """Fit a power of n to each point's values at all its sizes, and test whether they bend away from it.

    The arrays are (point, size). The exponent needs two sizes and the bend three, and each is NaN with fewer.

    Each size is weighted by the inverse variance of its logarithm. Exact values mostly come from the smallest sizes and
    would decide the fit alone, so they are given the smallest relative error among the sampled values. The exponent
    also allows for scatter beyond these errors. The bend does not, since that would hide it.
    """
    usable, log_sites, log_values, log_errors = _logarithms(sites, values, errors)
    is_sampled = usable & (log_errors > _SMALLEST_ERROR)
    error_floor = np.where(is_sampled.any(axis=1), _smallest(log_errors, is_sampled), 0)
    variances = np.maximum(log_errors, error_floor[:, None]) ** 2

    bend = _Parabola(log_sites, log_values, weights=usable / variances).bend
    log_range = log_sites.max(axis=1) - _smallest(log_sites, usable)
    is_clear = abs(bend.value) > _CLEAR_BEND * bend.error
    changes_the_exponent = abs(bend.value) * log_range > _SMALLEST_BEND
    exponent = _slope_with_scatter(log_sites, log_values, variances, usable)
    return PowerLaw(exponent, bend, bends=is_clear & changes_the_exponent)


def _slope_with_scatter(log_sites: Reals, log_values: Reals, variances: Reals, usable: Mask) -> Measured:
    """Fit a straight line at each point, with an error that allows for values which scatter too much about it.

    If χ² exceeds the degrees of freedom, a further variance is added at all sizes, until the two are equal (Paule and
    Mandel). Bisection finds its logarithm. Otherwise the bisection ends at a variance too small to matter.
    """

    def fit(log10_added: Reals) -> _Parabola:
        """Fit each point with the variance 10^`log10_added` added to that of every size."""
        return _Parabola(log_sites, log_values, weights=usable / (variances + 10 ** log10_added[:, None]))

    degrees_of_freedom = usable.sum(axis=1) - 2
    least, most = _ADDED_VARIANCE_DECADES
    low = np.full(len(log_sites), least)
    high = np.full(len(log_sites), most)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_little = fit(middle).line_chi2 > degrees_of_freedom + _CHI2_ROUNDING
        low = np.where(too_little, middle, low)
        high = np.where(too_little, high, middle)
    return fit(high).slope


@dataclass(frozen=True)
class FinalGrowth:
    """The `exponent` and `bend` at the largest sizes. `complete` says that the largest requested size is among them."""

    exponent: Measured
    bend: Measured
    complete: Mask


def final_growth(sites: Reals, values: Reals, errors: Reals, requested: Mask) -> FinalGrowth:
    """Estimate the exponent and the bend at the largest sizes, where small sizes cannot outvote them.

    Going down from the largest usable size, it picks three that are each a factor `SPACING` or more apart. It fits a
    parabola to all the sizes from the smallest of these upward, and takes the slope midway between the two largest.

    The arrays are (point, size), with the sizes ascending, and `requested` marks the sizes that the sweep asked for. A
    point gets NaN if it lacks three such sizes, or if the largest has fewer than `_FEWEST_SITES` sites.
    """
    usable, log_sites, log_values, log_errors = _logarithms(sites, values, errors)
    # These are log n of the three sizes, and -inf where there is none.
    first = _largest(log_sites, among=usable & (sites >= _FEWEST_SITES))
    second = _largest(log_sites, among=usable & (log_sites + np.log(SPACING) <= first[:, None]))
    third = _largest(log_sites, among=usable & (log_sites + np.log(SPACING) <= second[:, None]))
    has_three = np.isfinite(third)
    used = usable & (log_sites >= third[:, None]) & has_three[:, None]
    log_errors = np.maximum(log_errors, _LEAST_ERROR_RATIO * _largest(log_errors, among=used)[:, None])
    parabola = _Parabola(log_sites, log_values, weights=used / log_errors**2)
    midway = np.where(has_three, (first + second) / 2, np.nan)

    last_requested = requested.shape[1] - 1 - requested[:, ::-1].argmax(axis=1)  # the index of each row's last True
    complete = usable[np.arange(len(usable)), last_requested]
    return FinalGrowth(parabola.slope_at(midway), parabola.bend, complete)


def estimate_of(mean: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Return a quantity and its standard error, from results that are already averaged over the instances.

    Where the quantity has a confidence bracket, from `X_lower` to `X_upper`, the error is at least that which would
    make the bracket a normal 95% interval. The mixing time has only bounds. Where they are close, it is taken as their
    geometric mean with an error that reaches both, and elsewhere it is NaN.
    """
    if name == "t_mix":
        lower, upper = mean["t_mix_lower"], mean["t_mix_upper"]
        upper = upper.where(upper <= _WIDEST_BRACKET * lower)
        value = (lower * upper) ** 0.5
        return value, ((upper - value) ** 2 + mean.get("t_mix_err", 0) ** 2) ** 0.5
    value = mean[name]
    error: Any = mean.get(f"{name}_err", xr.zeros_like(value))
    bracket = layout.with_uncertainties(mean, [name])
    if name != "t_rel" and f"{name}_lower" in bracket and f"{name}_upper" in bracket:  # t_rel has its own error
        width = mean[f"{name}_upper"] - mean[f"{name}_lower"]
        error = np.maximum(error, width / (2 * ndtri(0.975)))
    return value, error


def with_mixing_time(ds: xr.Dataset) -> xr.Dataset:
    """Add `t_mix`, the middle of the mixing time's bounds, so that an average over instances gives it an error."""
    if "t_mix_lower" not in ds or "t_mix_upper" not in ds:
        return ds
    middle = (ds["t_mix_lower"] + ds["t_mix_upper"]) / 2
    return ds.assign(t_mix=middle.assign_attrs(ds["t_mix_lower"].attrs))


def growth(ds: xr.Dataset, variable: str) -> xr.Dataset:
    """Fit a power of the number of sites to a variable, over all the sizes.

    Instances are averaged first, and the fit is weighted by the errors of the averages. If the points scatter about
    the power law by more than their errors, the error of the exponent grows until they fit.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep with at least two sizes. Select sizes with `ds.sel` to leave the smallest out.
    variable : str
        A stored variable, such as "t_rel" or "cov_norm", or "t_mix". A bound is refused, since its growth says
        little about that of the quantity.

    Returns
    -------
    xarray.Dataset
        `exponent` and `exponent_err` give d log(variable) / d log n for each value of the other dimensions. On a
        lattice, multiply by the dimension for the exponent in the side. `bend` and `bend_err` give the second
        derivative, and `bends` is true where it is clearly not zero, so that the exponent is only a mean slope.
        `n_sizes` counts the sizes that had a value.

    References
    ----------
    Paule and Mandel, for the variance that is added to points which scatter too much.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "complete", "size": [256, 1024, 4096], "beta": 1.0}
    >>> ds = slsweep.run({"model": model}, "critical.zarr", workers=0, report=False)
    >>> round(slsweep.analysis.growth(ds, "order2").exponent.item(), 1)
    -0.5
    """
    layout.check_dataset(ds)
    ds = with_mixing_time(ds)
    names = [str(name) for name, values in ds.items() if values.dtype.kind == "f"]
    if variable not in names:
        raise InputError(f"the store has no numeric variable '{variable}'; {suggestion(variable, names)}")
    if variable.endswith(("_lower", "_upper", "_bound")):
        raise InputError(f"'{variable}' is a bound, and a bound's growth is no estimate; ask for the quantity itself")
    if ds.sizes.get("size", 1) < 2:
        raise InputError("an exponent of growth needs at least two values of size")
    ds = layout.with_uncertainties(ds, [variable, *INGREDIENTS.get(variable, ())]).compute()
    mean = average_instances(ds)
    value, error = estimate_of(mean, variable)
    if "instance" in ds.dims:
        count = layout.requested(ds, variable).sum("instance")
        error = error * student_widening(count.where(count > 1))
    value = value.transpose(..., "size")

    def as_rows(array: xr.DataArray) -> Reals:
        """Return an array as (point, size), with all the other dimensions flattened into the first."""
        return array.broadcast_like(value).transpose(*value.dims).values.reshape(-1, ds.sizes["size"]).astype(float)

    sites, values, errors = map(as_rows, (mean["n_sites"], value, error))
    law = power_law(sites, values, errors)
    usable, *_ = _logarithms(sites, values, errors)
    columns = {
        "exponent": (law.exponent.value, f"exponent of {variable} in the number of sites"),
        "exponent_err": (law.exponent.error, "standard error of the exponent"),
        "bend": (law.bend.value, "derivative of the exponent by log n"),
        "bend_err": (law.bend.error, "standard error of the bend"),
        "bends": (law.bends, "whether the curve clearly departs from a power law"),
        "n_sizes": (usable.sum(axis=1), "sizes that had a value"),
    }
    dims, shape = value.dims[:-1], value.shape[:-1]
    result = xr.Dataset(
        {key: (dims, column.reshape(shape), {"long_name": text}) for key, (column, text) in columns.items()}
    )
    return result.assign_coords({name: coord for name, coord in ds.coords.items() if set(coord.dims) <= set(dims)})
