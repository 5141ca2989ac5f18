"""Curves of one quantity for several sizes, as plain arrays with their bootstrap replicas."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

REPLICAS = 500
_MOST_POINTS, _MOST_EXACT_POINTS = 160, 32
_SMALLEST_ERROR = 1e-4  # lets exact values be fitted
_MISFIT = 0.03  # over the sites
_LARGEST_ERROR = 0.3  # beyond this a logarithm's error is far from normal


@dataclass(frozen=True)
class Curves:
    """`values` and `errors` over (size, x), NaN where missing, with x the logarithm of the swept parameter.

    `pulls` (size, x, instance) are the instances' centred contributions to a disorder average.
    """

    x: Reals
    sites: Reals
    values: Reals
    errors: Reals
    pulls: Reals | None = None

    @property
    def instances(self) -> int:
        return 0 if self.pulls is None else self.pulls.shape[-1]

    @cached_property
    def ranks(self) -> NDArray[np.int_]:
        """At each x, 1 for the largest size that has a value, 2 for the next and so on; 0 where there is none."""
        known = np.isfinite(self.values)
        return known * np.cumsum(known[::-1], axis=0)[::-1]

    def largest(self, rank: int = 1) -> Reals:
        """At each x, the value of the size with this rank."""
        return np.fmax.reduce(np.where(self.ranks == rank, self.values, np.nan))

    @cached_property
    def noise(self) -> Reals:
        """Bootstrap deviations (size, x, replica). An instance is redrawn whole, so its points stay correlated."""
        rng = np.random.default_rng(0)
        redrawn = np.zeros((*self.values.shape, REPLICAS))
        if self.pulls is not None and (count := self.instances) > 1:
            draws = rng.multinomial(count, np.full(count, 1 / count), (len(self.sites), REPLICAS))
            redrawn = self.pulls @ draws.transpose(0, 2, 1) / np.sqrt(count * (count - 1))
        rest = np.sqrt(np.maximum(self.errors**2 - redrawn.var(axis=-1), 0))
        return redrawn + rest[..., None] * rng.standard_normal(redrawn.shape)

    def around(self, centre: float) -> "Curves":
        """The points to fit: of a very fine grid only some, which thin out away from `centre`.

        Exact values miss the fitted form by a smooth amount, which is largest on few sites, and which more points
        do not average away.
        """
        if (self.errors > _SMALLEST_ERROR).any():
            return self._thinned(centre, _MOST_POINTS)
        errors = np.maximum(self.errors, _MISFIT / self.sites[:, None])
        return replace(self, errors=errors)._thinned(centre, _MOST_EXACT_POINTS)

    def _thinned(self, centre: float, most: int) -> "Curves":
        if len(self.x) <= most:
            return self
        middle, reach = np.searchsorted(self.x, centre), _MOST_POINTS / 8
        ends = np.arcsinh(np.array([-middle, len(self.x) - 1 - middle]) / reach)
        kept = np.unique(middle + np.round(reach * np.sinh(np.linspace(ends[0], ends[1], most))).astype(int))
        pulls = None if self.pulls is None else self.pulls[:, kept]
        return Curves(self.x[kept], self.sites, self.values[:, kept], self.errors[:, kept], pulls)

    def log(self) -> "Curves":
        """The logarithm, where it is well determined."""
        known = (self.values > 1e-7) & (self.errors < _LARGEST_ERROR * self.values)
        values = np.where(known, self.values, np.nan)
        pulls = None if self.pulls is None else self.pulls / values[..., None]
        return Curves(self.x, self.sites, np.log(values), np.maximum(self.errors / values, _SMALLEST_ERROR), pulls)

    def scaled(self, factor: float | Reals, shift: float = 0) -> "Curves":
        factors = np.asarray(factor)
        pulls = None if self.pulls is None else self.pulls * factors[..., None]
        return replace(self, values=factors * self.values + shift, errors=abs(factors) * self.errors, pulls=pulls)

    def stretched(self) -> "Curves":
        """-log(1 - g), for a g that saturates at 1 in an ordered phase. That keeps the curves apart and gentle."""
        return self.scaled(-1, 1).log().scaled(-1)

    def growth(self) -> "Curves":
        """The exponent of growth with the sites, from each size to the next."""
        logs, steps = self.log(), np.diff(np.log(self.sites))[:, None]
        errors = np.hypot(logs.errors[1:], logs.errors[:-1]) / steps
        pulls = None if logs.pulls is None else np.diff(logs.pulls, axis=0) / steps[..., None]
        sites = np.sqrt(self.sites[1:] * self.sites[:-1])
        return Curves(self.x, sites, np.diff(logs.values, axis=0) / steps, errors, pulls)
