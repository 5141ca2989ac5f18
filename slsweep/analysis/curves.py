"""Curves of one quantity for several sizes, as plain arrays that carry their bootstrap replicas.

A curve is the quantity at one size as a function of x, the logarithm of the swept parameter. n is the number of sites.
A replica is one bootstrap copy of all the curves, and its `noise` is its difference from the data. Each transformation
of the values is applied to the noise to first order, so that errors and correlations carry through.

All noise is drawn from fixed seeds, so the same data always give the same result. Each source of noise has a seed of
its own, which keeps the sources independent.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Mask, Reals

REPLICAS = 500  # this many determine a standard error to a relative precision of 1/√(2·500) = 3%
TINY = 1e-300  # replaces a denominator of zero, so that the quotient stays finite
MOST_POINTS = 160  # the limit for each size; more points would slow the fit and hardly improve it
_MOST_EXACT_POINTS = 32  # the limit for each size if the values are exact; see `Curves.around`
_MOST_BLOCKS = 500  # more instances than this are resampled in blocks, which changes no variance
_SMALLEST_ERROR = 1e-4  # exact logarithms get this error, so that they can be weighted in a fit
_EXACT_MISFIT = 0.03  # exact values on n sites are expected to miss the scaling form by this number over n
_SMALLEST_VALUE = 1e-7  # a smaller difference of numbers near 1 is mostly rounding
_CLOSE_SHARE = 0.2  # of an interval; a slope over a shorter distance would carry five times its noise into it
_LARGEST_RELATIVE_ERROR = 0.3  # beyond this, the error of a logarithm is far from normal


@dataclass(frozen=True)
class Curves:
    """One curve for each size, in ascending order of the number of `sites`.

    `values` is an array over (size, x), with NaN where a value is missing. `noise` (size, x, replica) holds the
    bootstrap deviations of the values, with all their correlations. `instances` is the least number of instances behind
    the values of each size, and 0 for a model without disorder. For curves from histogram reweighting, `blocks` is the
    effective number of independent jackknife blocks behind the noise of each size. It is 0 for a size that was not
    reweighted, and None if none was.
    """

    x: Reals
    sites: Reals
    values: Reals
    noise: Reals
    instances: NDArray[np.int_]
    blocks: Reals | None = None

    @cached_property
    def errors(self) -> Reals:
        """The standard errors of the values."""
        return np.where(np.isfinite(self.values), root_mean_square(self.noise), np.nan)

    @cached_property
    def ranks(self) -> NDArray[np.int_]:
        """At each x, 1 for the largest size that has a value, 2 for the next and so on; 0 where there is none."""
        known = np.isfinite(self.values)
        return known * np.cumsum(known[::-1], axis=0)[::-1]

    def largest(self, rank: int = 1) -> Reals:
        """Return the value of the largest size that has one at each x, or of the second largest for `rank` = 2."""
        return np.fmax.reduce(np.where(self.ranks == rank, self.values, np.nan))

    def largest_error(self) -> Reals:
        """Return the error of the largest size that has a value at each x."""
        return np.fmax.reduce(np.where(self.ranks == 1, self.errors, np.nan))

    def replicas(self, size: int) -> Reals:
        """Return one size's curve over (x, column): the data in the first column, and then the replicas."""
        return self.values[size, :, None] + np.pad(self.noise[size], ((0, 0), (1, 0)))

    def around(self, centre: float, quantity: int = 0) -> "Curves":
        """Prepare the curves for a scaling fit near x = `centre`, by giving exact values a realistic error.

        Exact values miss the fitted form by a smooth amount, which is largest on few sites, and more points do not
        average it away. So if all the values are exact, only a few are kept, densest at `centre`, and they get an error
        that stands for this misfit. Exact values among reweighted ones get that error too. `quantity` is the position
        of these curves in a joint fit, and seeds their noise so that it is independent of the others'.
        """
        is_sampled = self.errors > 1.01 * _SMALLEST_ERROR  # `log` gave exact values that error, up to rounding
        misfit = _EXACT_MISFIT / self.sites[:, None]
        if not is_sampled.any():
            kept = thinned(self.x, np.isfinite(self.values), _MOST_EXACT_POINTS, centre)
            return replace(self, values=np.where(kept, self.values, np.nan))._with_errors_of_at_least(misfit, seed=1)
        if self.blocks is None:
            return self
        noise = np.maximum(misfit, _SMALLEST_ERROR)[..., None] * unit_noise(self.values.shape, seed=100 + quantity)
        return replace(self, noise=np.where(is_sampled[..., None], self.noise, noise))

    def _with_errors_of_at_least(self, least: float | Reals, seed: int) -> "Curves":
        """Add independent noise to the values whose error is below `least`, so that it reaches that size."""
        added_error = np.sqrt(np.maximum(np.square(least) - self.errors**2, 0))
        if not (added_error > 0).any():
            return self
        return replace(self, noise=self.noise + added_error[..., None] * unit_noise(self.values.shape, seed))

    def log(self) -> "Curves":
        """Return the logarithm, with NaN where a value is tiny or too noisy. Every error of the result is positive."""
        known = (self.values > _SMALLEST_VALUE) & (self.errors < _LARGEST_RELATIVE_ERROR * self.values)
        values = np.where(known, self.values, np.nan)
        logs = replace(self, values=np.log(values), noise=self.noise / values[..., None])
        return logs._with_errors_of_at_least(_SMALLEST_ERROR, seed=2)

    def scaled(self, factor: float | Reals, shift: float = 0) -> "Curves":
        """Return factor · values + shift."""
        factors = np.asarray(factor)
        return replace(self, values=factors * self.values + shift, noise=self.noise * factors[..., None])

    def over(self, other: "Curves") -> "Curves":
        """Return the quotient by `other`. The replicas of both must reflect the correlation between them."""
        divisor = np.where(other.values > 0, other.values, np.nan)
        values = self.values / divisor
        return replace(self, values=values, noise=(self.noise - values[..., None] * other.noise) / divisor[..., None])

    def squared(self) -> "Curves":
        """Return the square, with NaN where a value does not exceed its error."""
        values = np.where(self.errors < self.values, self.values, np.nan)
        return replace(self, values=values**2, noise=2 * values[..., None] * self.noise)

    def stretched(self) -> "Curves":
        """Return -log(1 - g), where the values g run from 0 in a disordered phase to 1 in an ordered one.

        In an ordered phase 1 - g falls as 1/n. So the curves of g for different sizes crowd together, but those of
        -log(1 - g) grow as log n and stay apart.
        """
        return self.scaled(-1, shift=1).log().scaled(-1)

    def slopes(self) -> "Curves":
        """Return the derivative by log n from each size to the next. For logarithms it is the exponent of growth.

        The result has one size fewer, and its sites are the geometric means of neighbouring sizes.
        """
        steps = np.diff(np.log(self.sites))[:, None]
        return Curves(
            self.x,
            np.sqrt(self.sites[1:] * self.sites[:-1]),
            np.diff(self.values, axis=0) / steps,
            np.diff(self.noise, axis=0) / steps[..., None],
            np.minimum(self.instances[1:], self.instances[:-1]),
        )

    def comparable(self) -> "Curves":
        """Fill in each size's curve between its own points, so that all sizes have values at the same x."""
        return self.interpolated(np.isnan(self.values) & np.isfinite(self.values).any(axis=0))

    def interpolated(self, wanted: Mask) -> "Curves":
        """Fill in the `wanted` points that lie between a size's own values, so that sizes can be compared there.

        The value is that of a monotone cubic. Its distance from the straight line is added to the error.
        """
        if not wanted.any():
            return self
        from scipy.interpolate import make_interp_spline

        values, noise = self.values.copy(), self.noise.copy()
        interpolation_noise = unit_noise(self.values.shape, seed=3)
        for size, known in enumerate(np.isfinite(self.values)):
            x = self.x[known]
            if len(x) < 3:
                continue
            gaps = wanted[size] & ~known & (self.x > x[0]) & (self.x < x[-1])
            values[size, gaps] = _monotone_cubic(x, values[size, known], self.x[gaps])
            straight = np.interp(self.x[gaps], x, values[size, known])
            noise[size, gaps] = make_interp_spline(x, noise[size, known], k=1)(self.x[gaps])
            noise[size, gaps] += (values[size, gaps] - straight)[:, None] * interpolation_noise[size, gaps]
        return replace(self, values=values, noise=noise)


def _monotone_cubic(x: Reals, y: Reals, wanted: Reals) -> Reals:
    """Interpolate the points (x, y) at the `wanted` values of x, by Fritsch and Butland's monotone cubic.

    The slopes at the ends of an interval come from the points next to it. The difference between two very close points
    is mostly noise, so a point that is very close to an interval is passed over for the next.
    """
    from scipy.interpolate import PchipInterpolator

    found = PchipInterpolator(x, y)(wanted)
    intervals = np.searchsorted(x, wanted) - 1
    for k in np.unique(intervals):
        distances = np.maximum(x[k] - x, x - x[k + 1])  # from the interval, and 0 for its two ends
        used = (distances == 0) | (distances >= _CLOSE_SHARE * (x[k + 1] - x[k]))
        if 3 <= used.sum() < len(x):
            found[intervals == k] = PchipInterpolator(x[used], y[used])(wanted[intervals == k])
    return found


def root_mean_square(noise: Reals) -> Reals:
    """Return the standard error that the deviations along the last axis stand for."""
    return np.sqrt(np.vecdot(noise, noise) / noise.shape[-1])


def unit_noise(shape: tuple[int, ...], seed: int) -> Reals:
    """Return independent normal deviations of unit size, with a last axis for the replicas."""
    noise = np.random.default_rng(seed).standard_normal((*shape, REPLICAS))
    return noise / root_mean_square(noise)[..., None]


def bootstrap_noise(errors: Reals, shares: Reals | None) -> Reals:
    """Draw bootstrap deviations (size, x, replica) for values that have these standard `errors` (size, x).

    `shares` (size, x, instance) are the instances' deviations from a disorder average, divided by their number. They
    are None for a model without disorder. They sum to zero, and are zero for instances that were not requested. An
    instance is resampled whole, so its values at different x stay as correlated as they are, whether through the
    couplings or through a shared tempering run. The part of an error that the scatter of the instances does not explain
    is drawn as independent noise.
    """
    resampled = np.zeros((*errors.shape, REPLICAS))
    rng = np.random.default_rng(4)
    for size, of_size in enumerate(() if shares is None else np.nan_to_num(shares)):
        of_size = of_size[:, of_size.any(axis=0)]
        count = of_size.shape[1]
        if count < 2:
            continue
        blocks = np.add.reduceat(of_size, np.unique(np.arange(_MOST_BLOCKS) * count // _MOST_BLOCKS), axis=1)
        times_drawn = rng.multinomial(blocks.shape[1], np.full(blocks.shape[1], 1 / blocks.shape[1]), REPLICAS)
        deviations = blocks @ times_drawn.T.astype(float)
        # Rescale the deviations, so that their size is exactly the usual standard error of a mean.
        error_of_mean = np.sqrt(np.vecdot(of_size, of_size) * count / (count - 1))
        resampled[size] = deviations * (error_of_mean / np.maximum(root_mean_square(deviations), TINY))[:, None]
    unexplained = np.sqrt(np.maximum(errors**2 - root_mean_square(resampled) ** 2, 0))
    return resampled + unexplained[..., None] * unit_noise(errors.shape, seed=0)


def thinned(x: Reals, known: Mask, most: int, centre: float | None = None) -> Mask:
    """Choose at most `most` of each size's `known` points, and return them as a mask over (size, x).

    They are evenly spread in their order along x. If `centre` is given their positions are the sinh of an even grid
    instead, so that they are dense near the centre and ever sparser away from it.
    """
    kept = known.copy()
    for size in np.flatnonzero(known.sum(axis=1) > most):
        available = np.flatnonzero(known[size])
        positions = np.linspace(0, len(available) - 1, most)
        if centre is not None:
            middle = np.searchsorted(x[available], centre)
            reach = MOST_POINTS / 8  # the spacing is even within about this many points of the centre
            ends = np.arcsinh(np.array([-middle, len(available) - 1 - middle]) / reach)
            positions = middle + reach * np.sinh(np.linspace(ends[0], ends[1], most))
        kept[size] = False
        kept[size, available[np.round(positions).astype(int)]] = True
    return kept
