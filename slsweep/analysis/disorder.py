"""Averages over the instances of a random model."""

from typing import Any

import numpy as np
import xarray as xr

from slsweep.analysis.layout import check_dataset, point_dims
from slsweep.schema.variables import Status

_USABLE = (Status.EXACT, Status.CONVERGED, Status.PARTIAL)
_BEST_TO_WORST = np.array([*_USABLE, Status.NOT_APPLICABLE, Status.PENDING, Status.UNCONVERGED, Status.FAILED])
_LARGEST = ("rhat", "burn_in", "uniqueness_ratio", "path_cov_norm_max")
_SMALLEST = ("ess",)


def average_instances(ds: xr.Dataset) -> xr.Dataset:
    """Means over `instance`, lazily. A mean is NaN unless every instance has a value.

    `X_err` becomes the standard error of the mean over all instances that could be drawn, which one instance cannot
    give. Bracketed quantities gain such an error, and their brackets hold the mean over the instances drawn.
    The Binder cumulant is that of the averaged moments. A status is that of the worst instance.
    `n_converged` counts the instances that every section finished, and `<section>_n_converged` those that one did.
    """
    check_dataset(ds)
    if "instance" not in ds.dims:
        return ds.assign(_counts(ds))
    varying = [str(name) for name, values in ds.items() if "instance" in values.dims]
    averaged = {}
    for name in varying:
        values = ds[name]
        if name.endswith("_status"):
            averaged[name] = _worst(values)
        elif not name.endswith("_err") and "flag_meanings" not in values.attrs:
            reduce = values.max if name in _LARGEST else values.min if name in _SMALLEST else values.mean
            averaged[name] = reduce("instance", skipna=False, keep_attrs=True)
        if f"{name}_err" in ds or (f"{name}_lower" in ds and f"{name}_upper" in ds):
            averaged[f"{name}_err"] = _error(values, ds.get(f"{name}_err", xr.zeros_like(values)))
    if {"binder", "binder_err", "order2", "order4"} <= set(varying):
        second, fourth = averaged["order2"], averaged["order4"]
        averaged["binder"] = (1 - fourth / (3 * second.where(second > 0) ** 2)).assign_attrs(ds["binder"].attrs)
        averaged["binder_err"] = _error(binder_influence(ds).assign_attrs(ds["binder"].attrs), ds["binder_err"])
    coords: dict[str, Any] = {"n_instances": ds.sizes["instance"]}
    if "n_sites" in ds.coords and "instance" in ds["n_sites"].dims:
        coords["n_sites"] = ds["n_sites"].variable.mean("instance", keep_attrs=True)
    return ds.drop_dims("instance").assign(averaged | _counts(ds)).assign_coords(coords)


def binder_influence(ds: xr.Dataset) -> xr.DataArray:
    """Each instance's pull on the Binder cumulant of the averaged moments, which moves by the mean of these."""
    second, fourth = (ds[name].mean("instance", skipna=False) for name in ("order2", "order4"))
    second = second.where(second > 0)
    return (2 * fourth * (ds["order2"] / second - 1) - (ds["order4"] - fourth)) / (3 * second**2)


def _error(values: xr.DataArray, errors: xr.DataArray) -> xr.DataArray:
    """The scatter of the instances holds their sampling noise too, so that noise only sets a floor."""
    count = values.sizes["instance"]
    values = values.where(np.isfinite(values))
    squares = ((values - values.mean("instance", skipna=False)) ** 2).sum("instance", skipna=False)
    scatter = squares / (count - 1 or np.nan)
    error: Any = (np.maximum(scatter, (errors**2).mean("instance", skipna=False)) / count) ** 0.5
    error.attrs = {
        "long_name": f"standard error of {values.attrs.get('long_name', 'the mean')}, over instances",
        "units": values.attrs.get("units", "1"),
    }
    return error


def _worst(status: xr.DataArray) -> xr.DataArray:
    rank = sum(k * (status == code) for k, code in enumerate(_BEST_TO_WORST))
    worst = xr.DataArray(rank).max("instance")
    codes = xr.DataArray(sum(code * (worst == k) for k, code in enumerate(_BEST_TO_WORST)))
    return codes.astype(status.dtype).assign_attrs(status.attrs)


def _counts(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    def count(done: xr.DataArray, what: str) -> xr.DataArray:
        total = done.sum("instance") if "instance" in done.dims else done.astype(int)
        return total.drop_attrs(deep=False).assign_attrs(long_name=f"instances with a result for {what}", units="1")

    if "n_converged" in ds and "instance" not in ds.dims:
        return {}
    counts, everywhere = {}, xr.DataArray(True)
    for name, status in ds.items():
        section, _, suffix = str(name).rpartition("_")
        if suffix == "status":
            counts[f"{section}_n_converged"] = count(status.isin(_USABLE), f"[{section}]")
            variants = [dim for dim in status.dims if dim not in point_dims(ds)]
            everywhere = everywhere & status.isin([*_USABLE, Status.NOT_APPLICABLE]).all(variants)
    return counts | {"n_converged": count(everywhere, "every section")}
