"""The part of a sweep that one figure shows."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from slsweep.analysis import average_instances, layout
from slsweep.analysis.disorder import INGREDIENTS
from slsweep.analysis.reweighting import reweight
from slsweep.errors import InputError
from slsweep.schema.parsing import suggestion
from slsweep.schema.variables import Status

DEFAULTS = ("order", "binder", "eta", "t_rel", "path_cov_norm")
COST = "cost in Glauber sweeps"
_SMOOTH_POINTS = 240  # on a reweighted curve


def check_variable(ds: xr.Dataset, variable: str) -> None:
    layout.check_dataset(ds)
    if variable not in ds.data_vars:
        raise InputError(f"the store has no variable '{variable}'; {suggestion(variable, map(str, ds.data_vars))}")
    if "flag_meanings" in ds[variable].attrs:
        raise InputError(f"'{variable}' holds words, which cannot be drawn; `slsweep export` lists them")


def check_results(ds: xr.Dataset, variable: str, *others: str, hue: str | None = None) -> None:
    """Refuse a figure in which neither `variable`, nor its bracket, nor any of `others` has a value."""
    by_mean = ds.sizes.get("instance", 1) > 1 and hue != "instance"
    for name in (variable, f"{variable}_lower", f"{variable}_upper", *others):
        if name not in ds:
            continue
        known = ds[name].notnull()
        if by_mean:
            known = known.any("instance") & (known | ~layout.requested(ds, name)).all("instance")
        if known.any():
            return
    cause = f"there is nothing to draw: no point has a value of '{variable}'" + " for every instance" * by_mean
    if (section := ds[variable].attrs.get("section")) and f"{section}_status" in ds:
        counts = np.bincount(ds[f"{section}_status"].fillna(Status.PENDING).values.astype(int).ravel())
        found = ", ".join(f"{n:,} {Status(code).name.lower()}" for code, n in enumerate(counts) if n)
        cause += f". The points of [{section}] here are {found}; see `slsweep status`"
    raise InputError(cause)


def check_hue(ds: xr.Dataset, variable: str, hue: str | None) -> None:
    """Refuse a `hue` that is no dimension of `variable`. A scalar coordinate counts as one with a single value."""
    dims = [str(dim) for dim in ds[variable].dims]
    if hue is not None and hue not in dims and not (hue in ds.coords and ds[hue].size == 1):
        raise InputError(f"'{variable}' has no dimension '{hue}' to draw a curve for; {suggestion(hue, dims)}")


def chosen_variable(ds: xr.Dataset, variable: str | None) -> str:
    """Return the variable asked for, or else the first of `DEFAULTS` that was measured."""
    layout.check_dataset(ds)
    variable = variable or next((name for name in DEFAULTS if name in ds), DEFAULTS[0])
    check_variable(ds, variable)
    return variable


def check_axis(ds: xr.Dataset, name: str) -> None:
    numeric = [dim for dim in layout.point_dims(ds) if dim != "instance" and ds[dim].dtype.kind in "if"]
    if name not in numeric:
        raise InputError(f"'{name}' is not a swept parameter" + (f"; {suggestion(name, numeric)}" if numeric else ""))


def with_axis(ds: xr.Dataset, x: str | None) -> tuple[xr.Dataset, str]:
    """Choose the horizontal axis: the one asked for, a swept parameter, the size, or the only point's parameter."""
    if x is None:
        single = [name for name in layout.LEADING if name in ds.coords]
        choices = [*layout.swept_dims(ds), *(["size"] if ds.sizes.get("size", 1) > 1 else single)]
        if not choices:
            raise InputError("no parameter is swept, so there is nothing to plot against")
        x = choices[0]
        ds = ds if x in ds.dims else ds.expand_dims(x)
    check_axis(ds, x)
    return layout.ascending(ds, x), x


def fix(ds: xr.Dataset, variable: str, free: Collection[str | None]) -> xr.Dataset:
    """Fix each dimension of `variable` that is not `free` at one of the values that have results.

    It takes the largest size, the smallest field, the middle β, temperature or fugacity, and otherwise the first value.
    """
    dims = [str(dim) for dim in ds[variable].dims if dim not in free]
    present = ds[variable].notnull().compute() if dims else ds[variable]
    for dim in dims:
        filled = np.flatnonzero(present.any([other for other in present.dims if other != dim]))
        filled = filled if filled.size else np.arange(ds.sizes[dim])
        at = -1 if dim == "size" else len(filled) // 2 if dim in layout.LEADING else 0
        position = filled[np.argmin(abs(ds[dim].values[filled])) if dim == "field" else at]
        ds, present = ds.isel({dim: position}), present.isel({dim: position})
    return ds.assign_attrs(fixed=(*ds.attrs.get("fixed", ()), *dims))


def averaged(ds: xr.Dataset, *variables: str, hue: str | None = None) -> xr.Dataset:
    """Load these variables and their errors, and average over the instances unless they are the `hue`.

    A single instance keeps its sampling errors, which an average of one would turn into NaN.
    """
    stems = [variable.removesuffix("_err") for variable in variables]
    stems += [companion for stem in stems for companion in INGREDIENTS.get(stem, ())]
    ds = layout.with_uncertainties(ds, stems).compute()
    if "instance" not in ds.dims or hue == "instance":
        return ds
    return ds.squeeze("instance") if ds.sizes["instance"] == 1 else average_instances(ds)


def reweighted(ds: xr.Dataset, variable: str, x: str) -> xr.DataArray | None:
    """Return a variable of `[equilibrium]` on a fine grid between the values of `x`, or None if that cannot be had.

    Each step of the sweep's grid is divided evenly, so the fine grid is densest where the sweep is. A disorder average
    is not reweighted, since that would have to be done for every instance.
    """
    steps = ds.sizes[x] - 1
    is_scalar = ds[variable].attrs.get("section") == "equilibrium" and set(ds[variable].dims) <= {
        *layout.point_dims(ds)
    }
    if not (is_scalar and f"{variable}_err" in ds and "source" in ds.encoding and x in layout.CONTROLS):
        return None
    if ds.sizes.get("instance", 1) > 1 or not 0 < 2 * steps <= _SMOOTH_POINTS:
        return None
    positions = np.linspace(0, steps, _SMOOTH_POINTS // steps * steps + 1)
    grid = np.interp(positions, np.arange(steps + 1), np.sort(ds[x].values))
    needed = layout.with_uncertainties(ds, [variable, "order", "energy", "density"])
    try:
        smooth = reweight(needed, **{x: grid})[variable].compute()
    except InputError:  # the points have no tables, or the model has no energy
        return None
    return smooth.squeeze("instance") if "instance" in smooth.dims else smooth


def requested_part(ds: xr.Dataset, variable: str, x: str) -> xr.Dataset:
    """Drop the values of `x` that no sweep file asked for, so that one curve joins up and shows nothing missing."""
    asked = layout.requested(ds, variable)
    return ds.isel({x: asked.any([dim for dim in asked.dims if dim != x]).values}) if x in asked.dims else ds


def by_cost(ds: xr.Dataset, hue: str | None, cost: bool | None) -> bool:
    """Return whether to show times as costs. By default they are, where the curves are of different dynamics."""
    if cost is None:
        return "step_cost" in ds and hue in layout.VARIANT_DIMS and ds["step_cost"].sizes.get(hue, 1) > 1
    if cost:
        layout.require(ds, "step_cost", "mixing")
    return cost


def as_costs(ds: xr.Dataset) -> xr.Dataset:
    """Multiply the times of `[mixing]` by the cost of a step, counted in sweeps of n site updates."""
    factor = ds["step_cost"] / ds["n_sites"]
    costs = {}
    for name, values in ds.items():
        if values.attrs.get("section") == "mixing" and values.attrs.get("units") == "sweeps":
            costs[name] = (values * factor).assign_attrs(values.attrs | {"units": COST})
    return ds.assign(costs)
