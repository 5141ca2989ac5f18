"""The comparison of sizes along one swept parameter, with every other parameter of the model fixed.

Such a slice of a sweep is called a line, and x is the logarithm of its parameter. n is the number of sites, and o is
the order parameter. The moment is ⟨o²⟩, which is stored as `order2`. For a spin glass in a field it is the spin-glass
susceptibility `chi_sg` instead, which takes the place of n⟨o²⟩.

`using` names the dimensionless quantity whose curves are compared: the Binder cumulant "binder", the correlation length
"xi", "order_ratio" for ⟨o⁴⟩/⟨o²⟩, "susceptibility" for ⟨o²⟩ over the variance of |o|, or "chi_sg". See
`ParameterScan.dimensionless`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from slsweep.aliases import Mask, Reals
from slsweep.analysis import layout
from slsweep.analysis.crossings import (
    LEAST_CRITICAL_DECAY,
    SOME_ORDER,
    Crossing,
    Fate,
    SignChange,
    Trends,
    crossings_by_size,
    fate,
    lasting_order,
    natural_correction,
    sign_change,
    trends,
)
from slsweep.analysis.curves import MOST_POINTS, Curves, bootstrap_noise, thinned
from slsweep.analysis.disorder import deviations
from slsweep.schema.variables import Status

# Without order ⟨o²⟩ falls as 1/n. At the transitions of SK and of the 3D Ising model's overlap the exponent is 2/3 and
# 0.69, so a point where it is clearly above this value needs no further test.
_DISORDERED_DECAY = 0.8
_DEVELOPED_ORDER = 1.0  # where -log(1 - 3U/2) is 1, the Binder cumulant U has reached 63% of its ordered value 2/3
# Without order, a real order parameter has the Binder cumulant 0. One with two components has U = 1/3, at which
# -log(1 - 3U/2) is log 2.
_TWO_COMPONENTS = ("three_sublattice", "stripe")


@dataclass(frozen=True)
class Comparison:
    """How the curves of one dimensionless quantity change with the size, and where they cross, before any fit.

    `no_order` is the value of the curves in a disordered phase. `change` brackets the place where order stops fading
    with the size and starts to grow, and is None if the curves do not cross. `fate` says whether the `crossings` of
    successive sizes settle.
    """

    curves: Curves
    no_order: float
    trends: Trends
    change: SignChange | None
    crossings: list[Crossing]
    fate: Fate

    def exceeds_corrections(self, point: int) -> bool:
        """Return whether the trend at the `point`-th value of x is too strong to be a correction to scaling.

        Small sizes can cross outside a range that holds the transition, so a weaker trend does not tell the phase. The
        correction is taken as n^(-1/3) at the second largest size, times that curve's height above `no_order`, with
        that height capped at 1.
        """
        second = self.curves.ranks[:, point] == 2
        if not second.any():
            return True
        height = np.clip(self.curves.values[second, point][0] - self.no_order, 0, 1)
        return bool(abs(self.trends.slope[point]) >= height * natural_correction(self.curves.sites[second][0]))

    def fades_from_some_order(self) -> bool:
        """Return whether the curves fall with the size anywhere well above `no_order`, as just before a transition."""
        return bool(((self.trends.side < 0) & (self.curves.largest(2) > self.no_order + SOME_ORDER)).any())


def _is_one_step(curves: Curves, change: SignChange, no_order: float) -> bool:
    """Return whether the two ends of `change` are neighbours on the grid, and one has well-developed order."""
    between = (curves.x >= change.low) & (curves.x <= change.high)
    return bool(between.sum() == 2 and (curves.largest()[between] > no_order + _DEVELOPED_ORDER).any())


class ParameterScan:
    """The results at all sizes along one parameter."""

    def __init__(self, ds: xr.Dataset, mean: xr.Dataset, along: str, moment: str, centre: float | None = None) -> None:
        """Select the sizes and the values of the parameter `along` at which `moment` was requested.

        A sweep need not cover every value at every size. `mean` is `ds` averaged over the instances. The analysis works
        in x, the logarithm of the parameter, so the caller must have dropped the values that are not positive.

        To keep the fits fast, only some points of a very fine grid are kept. They are evenly spread, or densest at
        x = `centre` if that is given. `x` holds those, and `every_x` the whole grid. `_sizes` is a mask over the
        sweep's sizes, and is true for those that are kept. `replaced` holds any curves that reweighting has put in the
        place of the stored ones, and that have their own values of x.
        """
        self.along = along
        self.moment = moment
        self._whole = ds, mean
        self.every_x = np.log(ds[along].values.astype(float))
        asked = layout.requested(mean, moment).transpose("size", along).values
        kept = {"size": asked.any(axis=1), along: thinned(self.every_x, asked, MOST_POINTS, centre).any(axis=0)}
        self.ds = ds.isel(kept)
        self.mean = mean.isel(kept)
        self.x = self.every_x[kept[along]]
        self.replaced: dict[str, Curves] = {}
        self._sizes = np.asarray(kept["size"])

    def near(self, centre: float) -> "ParameterScan":
        """Return the line with the points that are best for a fit around `centre`."""
        return (
            self if len(self.x) == len(self.every_x) else ParameterScan(*self._whole, self.along, self.moment, centre)
        )

    def at_every_size(self, values: Reals) -> Reals:
        """Spread one value for each of this line's sizes over those of the sweep, with NaN for the others."""
        spread = np.full(len(self._sizes), np.nan)
        spread[self._sizes] = values
        return spread

    def table(self, values: xr.DataArray) -> Reals:
        """Return a variable as a plain array whose first two axes are (size, x)."""
        return values.transpose("size", self.along, ...).values

    @cached_property
    def sites(self) -> Reals:
        """The number of sites of each size, which is the largest along the line if it varies."""
        return layout.most_sites(self.mean).values.astype(float)

    @cached_property
    def status(self) -> Reals:
        """The status of the moment over (size, x), which is that of the worst instance."""
        return self.table(layout.status_of(self.mean, self.moment))

    @cached_property
    def is_noisy(self) -> Mask:
        """The points (size, x) that have errors. Variable elimination gives ⟨o²⟩ exactly, but not the cumulant."""
        return self.table(self.mean["binder_err" if self.moment == "order2" else f"{self.moment}_err"]) > 0

    @cached_property
    def is_exact(self) -> Mask:
        """The sizes whose values have no noise, neither from sampling nor from the draw of the instances."""
        return np.count_nonzero(self.is_noisy, axis=1) == 0

    @cached_property
    def untried(self) -> Mask:
        """The points that were never computed. A curve may be interpolated there, but not across a failure."""
        return ~np.isin(
            self.status, [Status.EXACT, Status.CONVERGED, Status.PARTIAL, Status.UNCONVERGED, Status.FAILED]
        )

    def curves(self, name: str, **variant: int) -> Curves:
        """Return the curves of the variable `name`, averaged over the instances, with bootstrap noise.

        `variant` gives the position along each further dimension of the variable, such as `dynamics`. A value without a
        finite error counts as missing.
        """
        if name in self.replaced:
            return self.replaced[name]
        values, errors = (self.table(self.mean[key][variant]) for key in (name, f"{name}_err"))
        values = np.where(np.isfinite(errors), values, np.nan)
        if "instance" not in self.ds.dims:
            noise = bootstrap_noise(errors, shares=None)
            return Curves(self.x, self.sites, values, noise, instances=np.zeros(len(self.sites), int))
        wanted = self.table(layout.requested(self.ds, name)[variant])
        counts = wanted.sum(axis=-1)
        # An instance's share in the error of a mean is its deviation over the number of instances.
        shares = np.where(wanted, self.table(deviations(self.ds, name)[variant]), 0) / np.maximum(counts, 1)[..., None]
        fewest = np.where(counts > 1, counts, wanted.shape[-1]).min(axis=1)
        return Curves(self.x, self.sites, values, bootstrap_noise(errors, shares), instances=fewest)

    @property
    def heat_name(self) -> str:
        """The variable that measures the variance of the energy, or "" if the line has none."""
        return next((name for name in ("specific_heat", "compressibility") if name in self.ds), "")

    @property
    def susceptibility(self) -> Curves:
        """The logarithm of n⟨o²⟩, or of `chi_sg` where the overlap has no symmetry."""
        return self.curves(self.moment).scaled(self.sites[:, None] if self.moment == "order2" else 1).log()

    def decay(self, name: str) -> Curves:
        """Return the exponent with which ⟨o²⟩, `chi_sg`/n or `order_ratio` falls with n: 1 without order, 0 with it.

        It is 1 minus the exponent with which n times that quantity grows, from each size to the next.
        """
        logs = self.susceptibility if name == self.moment else self.curves(name).scaled(self.sites[:, None]).log()
        return logs.interpolated(self.untried).slopes().scaled(-1, shift=1)

    def dimensionless(self, using: str) -> Curves:
        """Return the curves of the quantity `using`, transformed so that different sizes cross at a transition.

        The transformed curves do not depend on the size at a continuous transition, and grow as log n in an ordered
        phase. So the sizes stay apart there, whereas the Binder cumulants themselves all approach 2/3.

        - For "binder" they are -log(1 - 3U/2), where U is the Binder cumulant. This grows as log n only if there are
          two ordered states. The other choices do so for any number.
        - For "xi" they are log(1 + (2πξ/L)²), where ξ is the correlation length on a lattice of side L. This is the
          logarithm of the ratio S(0)/S(k) of structure factors, without the lattice's corrections.
        - For "susceptibility" they are log(n⟨o²⟩/χ), where the stored susceptibility χ is n times the variance of |o|.
        - For "order_ratio" and "chi_sg" they are -log of the exponent that `decay` gives.
        """
        if using == "binder":
            return self.curves("binder").scaled(1.5).stretched()  # `stretched` maps g to -log(1 - g)
        if using == "xi":
            wave_number = 2 * np.pi / layout.side(self.ds).values[:, None]
            return self.curves("xi").scaled(wave_number).squared().scaled(1, shift=1).log()
        if using == "susceptibility":
            return self.curves("order2").scaled(self.sites[:, None]).over(self.curves("susceptibility")).log()
        return self.decay(using).log().scaled(-1)

    def compare(self, using: str) -> Comparison:
        """Decide at each x whether order grows or fades with the size, and find where the curves of `using` cross.

        The trends of the curves are checked against the exponent with which the order parameter falls with n. An
        exponent near 0 overrules a falling Binder cumulant, and can show order where the curves of ⟨o⁴⟩/⟨o²⟩ have no
        clear trend. An exponent that is clearly near 1 always means that there is no order.
        """
        curves = self.dimensionless(using)
        if using in ("binder", "xi"):
            curves = curves.interpolated(self.untried)
        two_components = using == "binder" and layout.word(self.ds, "order_parameter") in _TWO_COMPONENTS
        no_order = np.log(2) if two_components else 0.0
        trend = trends(curves, no_order)
        decay = self.decay("order_ratio" if using == "order_ratio" else self.moment)
        exponent, error = decay.largest(), decay.largest_error()
        side = trend.side  # 1 where order grows with the size, -1 where it fades, and 0 where that is unclear
        if using == "binder":  # with more than two ordered states the cumulant can fall in an ordered phase
            side = np.where((side < 0) & (exponent < np.maximum(LEAST_CRITICAL_DECAY, 2 * error)), 0, side)
        elif using == "order_ratio":
            side = np.where((side == 0) & lasting_order(decay), 1, side)
        falls = ((side < 0) & (trend.slope < 0)).any()
        vanishing = exponent - 3 * error > _DISORDERED_DECAY
        trend = Trends(np.where(vanishing, -1, side), np.where(vanishing, -1.0, trend.slope))
        change = sign_change(self.x, trend)
        # Curves that are never seen to fall may only be shifting with the size, unless the grid stepped over the fall.
        if change is None or not (falls or _is_one_step(curves, change, no_order)):
            return Comparison(curves, no_order, trend, change=None, crossings=[], fate="settles")
        crossings = crossings_by_size(curves, change, no_order)
        return Comparison(curves, no_order, trend, change, crossings, fate(crossings, change, decay, self.dips()))

    def dips(self) -> bool:
        """Return whether the Binder cumulant has a negative minimum that deepens with the size, as at first order.

        At some x the largest size must lie three errors below both -`SOME_ORDER` and the minimum of the next size.
        """
        if self.moment != "order2":
            return False
        binder = self.curves("binder")
        ceiling = binder.largest() + 3 * binder.largest_error()
        return bool(((ceiling < -SOME_ORDER) & (ceiling < np.fmin.reduce(binder.largest(2)))).any())

    def extreme_points(self, most_ordered: bool) -> list[int]:
        """Return the indices of x at which the order is strongest, or weakest if `most_ordered` is false.

        The first is the extreme of the susceptibility, at the size that has the most values. Along β, the temperature
        or the fugacity, the cold or hot end of the range follows. Only points at which two or more sizes have a value
        or were requested count, and without any the result is [0].
        """
        susceptibility = self.susceptibility.interpolated(self.untried)
        points = np.flatnonzero(
            (np.isfinite(susceptibility.values) | (self.status != Status.UNREQUESTED)).sum(axis=0) > 1
        )
        if not points.size:
            return [0]
        order = susceptibility.values[np.isfinite(susceptibility.values[:, points]).sum(axis=1).argmax(), points]
        found = [points[np.argmax(np.nan_to_num(order if most_ordered else -order, nan=-np.inf))]]
        if self.along in layout.CONTROLS:
            found.append(points[-1] if most_ordered != (self.along == "temperature") else points[0])
        return found
