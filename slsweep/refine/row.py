"""What is known of one row of a refined sweep, and what further points there would cost.

`along` is the key whose critical value is sought, and x is its logarithm, so that a distance in x is a relative one. A
row is one combination of the other keys, apart from `size` and `instance`. A *sample* is an effective sample of a fixed
model, and a whole instance of a random one, since that is what each one's error falls with.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from slsweep.aliases import Reals
from slsweep.analysis import average_instances, layout, transitions
from slsweep.measurements.line_section import MANY_INSTANCES
from slsweep.schema.variables import Status
from slsweep.sweep import Sweep
from slsweep.sweep.refinement import Request

_NEAREST_VALUES = 3  # the cost of a sample is averaged over so many values, since one run's cost is noisy
# The cost of a sample grows at least as the number of sites n. Local dynamics at a critical point in two dimensions
# give about n^2.1, which is taken as the most, and as the guess where only one size has been sampled.
_COST_POWERS = (1.0, 2.1)


def least_instances(sweep: Sweep, size: int) -> int:
    """Return the instances with which a size begins: the file's, but enough for an error over the disorder."""
    return max(sweep.file_instances(size), MANY_INSTANCES) if "instance" in sweep.dims else 1


class Row:
    """The results of one row, as arrays over (size, x), and the requests that made them.

    `sizes` are those that the file lists, and `values` are the positive values of `along` that some size has. `counts`
    holds the number of requested instances, which is 0 or 1 for a fixed model. `samples` is infinite at an exact point.
    """

    def __init__(self, sweep: Sweep, ds: xr.Dataset, at: dict[str, Any]) -> None:
        self.sweep = sweep
        self.at = at
        self.along = along = sweep.along
        self.sizes = sweep.dims["size"]
        self.is_random = "instance" in sweep.dims
        self.requests = [request for request in sweep.requests if at.items() <= request.at.items()]
        ds = ds.sel({key: value for key, value in at.items() if key in ds.dims})
        status = ds["equilibrium_status"].compute()
        used = (status != Status.UNREQUESTED).any([dim for dim in status.dims if dim != along])
        self._ds = ds.isel({along: used.values & (ds[along].values > 0)})
        self.values = self._ds[along].values
        self.x = np.log(self.values)
        own = self._ds[["equilibrium_status", "site_updates", "ess"]].compute()
        status = own["equilibrium_status"]
        self.counts = self._table(status != Status.UNREQUESTED).astype(int)
        self.unconverged = int((status == Status.UNCONVERGED).sum())
        self.updates = self._table(own["site_updates"])
        ess = own["ess"].where(status != Status.UNCONVERGED).where(status != Status.EXACT, np.inf)
        self.samples = self.counts if self.is_random else self._table(ess)

    def _table(self, values: xr.DataArray) -> Reals:
        """Return a variable over (size, x), summed over the instances. A missing value counts as 0."""
        values = values.sum("instance") if self.is_random else values.fillna(0)
        return values.sel(size=list(self.sizes)).transpose("size", self.along).values

    @cached_property
    def sites(self) -> Reals:
        """The number of sites of each size, in its first instance."""
        point = {key: values[0] for key, values in self.sweep.file_dims.items()} | self.at
        return np.array([self.sweep.n_sites(point | {"size": size}) for size in self.sizes], float)

    @cached_property
    def found(self) -> xr.Dataset:
        """The result of `transitions`, from every size in the store."""
        return transitions(self._ds, self.along)

    @property
    def verdict(self) -> str:
        return self.found["verdict"].item()

    @property
    def centre(self) -> float:
        """The x of the critical point, or NaN if there is none."""
        return float(np.log(self.found["critical"]))

    @property
    def error(self) -> float:
        """The relative error of the critical point."""
        return float(self.found["critical_err"] / self.found["critical"])

    @cached_property
    def windows(self) -> Reals:
        """The half-width in x of each size's critical window. It is NaN unless the scaling fit has succeeded.

        The fit gives it as a power of the number of sites, which is continued to the sizes that have no results yet.
        """
        fitted = self.found["window"].sel(size=list(self.sizes)).values
        known = np.isfinite(fitted)
        if known.sum() < 2:
            return np.full(len(self.sizes), np.nan)
        power_law = np.polyfit(np.log(self.sites[known]), np.log(fitted[known]), deg=1)
        return np.exp(np.polyval(power_law, np.log(self.sites)))

    @property
    def is_fitted(self) -> bool:
        return self.verdict in ("found", "first_order") and bool(np.isfinite(self.windows).all())

    @property
    def surveyed(self) -> list[int]:
        """The positions in `sizes` of those that `[refine]` has reached."""
        reached = {request.at["size"] for request in self.requests}
        return [k for k, size in enumerate(self.sizes) if size in reached]

    def log_order(self) -> tuple[Reals, Reals]:
        """Return log⟨o²⟩ and its error over (size, x), where o is the order parameter. NaN stands for a missing value.

        In a spin glass in a field ⟨o²⟩ never vanishes, so the spin-glass susceptibility over the sites takes its place.
        """
        name = "chi_sg" if self.found["using"].item() == "chi_sg" else "order2"
        mean = average_instances(layout.with_uncertainties(self._ds, [name]).compute())
        mean = mean.sel(size=list(self.sizes)).transpose("size", self.along)
        values = mean[name].where(mean[name] > 0).values
        per_site = self.sites[:, None] if name == "chi_sg" else 1
        return np.log(values / per_site), mean[f"{name}_err"].values / values

    def request(self, size: int, values: Iterable[float], **keys: Any) -> Request:
        """Return a request for the `size`-th size of this row, in the sweep's next round.

        Unless `keys` say otherwise, it asks for the instances with which that size begins.
        """
        keys = {"instances": self.least_instances(size)} | keys
        number = 1 + max(request.round for request in self.sweep.requests)
        at = self.at | {"size": self.sizes[size]}
        return Request(at, self.along, tuple(sorted(map(float, values))), round=number, **keys)

    def least_instances(self, size: int) -> int:
        """Return the instances with which the `size`-th size begins."""
        return least_instances(self.sweep, self.sizes[size])

    def sample_cost(self, size: int, x: float) -> float:
        """Forecast the site updates that one more sample of the `size`-th size takes near x.

        A size without results continues the power law of the last two that ran chains. Exact points cost no updates.
        """
        present = np.flatnonzero(self.counts[size])
        if present.size:
            nearest = present[np.argsort(abs(self.x[present] - x), kind="stable")[:_NEAREST_VALUES]]
            return float(self.updates[size, nearest].sum() / max(self.samples[size, nearest].sum(), 1))
        costs = {k: cost for k in range(size) if self.counts[k].any() and (cost := self.sample_cost(k, x))}
        if not costs:
            return 0.0
        last_two = list(costs)[-2:]
        power = _COST_POWERS[1]
        if len(last_two) == 2:
            growth = np.diff(np.log([costs[k] for k in last_two])) / np.diff(np.log(self.sites[last_two]))
            power = float(np.clip(growth[0], *_COST_POWERS))
        return costs[last_two[-1]] * (self.sites[size] / self.sites[last_two[-1]]) ** power

    def missing_instances(self, request: Request) -> int:
        """Return the number of the request's points that the store does not have yet."""
        counts = dict(zip(self.values, self.counts[self.sizes.index(request.at["size"])], strict=True))
        return sum(max(request.instances - int(counts.get(value, 0)), 0) for value in request.values)

    def unmet(self, requests: Iterable[Request]) -> list[Request]:
        """Return those of the requests that would add a point to the store."""
        return [request for request in requests if self.missing_instances(request)]

    def cost(self, requests: Iterable[Request]) -> float:
        """Forecast the site updates of some requests."""
        total = 0.0
        for request in requests:
            samples = 1 if self.is_random else request.ess or self.file_ess
            each = self.sample_cost(self.sizes.index(request.at["size"]), float(np.log(request.values).mean()))
            total += self.missing_instances(request) * samples * each
        return total

    @property
    def file_ess(self) -> int:
        """The effective samples that the file asks of a point."""
        return self.sweep.sections["equilibrium"].model_dump(include={"ess"})["ess"]
