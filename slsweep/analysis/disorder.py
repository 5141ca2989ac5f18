"""Averages over the instances of a random model, which are its independent draws of the graph, couplings or fields.

`wanted` marks the instances that a sweep file asked for, at each size and value of the parameters. Only these enter an
average. A section is one kind of measurement, such as `[mixing]`, and has a status for each instance.
"""

from typing import Any

import numpy as np
import xarray as xr

from slsweep.analysis.layout import check_dataset, point_dims, requested
from slsweep.schema.variables import Status
from slsweep.stats.estimators import binder_cumulant

_USABLE = (Status.EXACT, Status.CONVERGED, Status.PARTIAL)
_BEST_TO_WORST = np.array(
    [Status.UNREQUESTED, *_USABLE, Status.NOT_APPLICABLE, Status.PENDING, Status.UNCONVERGED, Status.FAILED]
)
# These diagnostics and bounds are reported for the worst instance, and not as a mean.
_LARGEST = ("rhat", "burn_in", "uniqueness_ratio", "path_cov_norm_max")
_SMALLEST = ("ess", "covariance_ess")

INGREDIENTS = {
    "binder": ("order4", "order2"),
    "order_ratio": ("order4", "order2"),
    "xi": ("structure_factor", "structure_factor_k"),
}
"""The quantities whose disorder average is a function of two averaged variables, and not their own mean."""


def average_instances(ds: xr.Dataset) -> xr.Dataset:
    """Average over the instances of a random model.

    A mean is NaN unless every requested instance has a value, because the instances that fail are the hard ones.
    Instances that no sweep file asked for are left out, so the sizes may have different numbers of them.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep. Keep the `<section>_status` variables in it, since they say what was requested.

    Returns
    -------
    xarray.Dataset
        The means, computed lazily. `X_err` becomes the standard error of the mean over all instances that could be
        drawn, which is NaN for one instance. Quantities with lower and upper bounds gain such an error, and their
        bounds enclose the mean over the instances drawn. `binder`, `order_ratio` and `xi` are formed from averaged
        moments. A status is that of the worst instance. `n_instances` counts the requested instances, `n_converged`
        those that every section finished, and `<section>_n_converged` those that one section did.

    Examples
    --------
    >>> import slsweep
    >>> sweep = {"model": {"family": "sk", "size": 8, "beta": 0.5}, "instances": 10}
    >>> ds = slsweep.run(sweep, "small_sk.zarr", workers=0, report=False)
    >>> int(slsweep.analysis.average_instances(ds).n_converged.squeeze())
    10
    """
    check_dataset(ds)
    if "instance" not in ds.dims:
        return ds.assign(_counts(ds))
    averaged: dict[str, xr.DataArray] = {}
    for name, values in ds.items():
        if "instance" in values.dims:
            averaged |= _averaged(ds, str(name))
    return ds.drop_dims("instance").assign(averaged | _counts(ds)).assign_coords(_averaged_coords(ds))


def _averaged(ds: xr.Dataset, name: str) -> dict[str, xr.DataArray]:
    """Return the disorder average of the variable `name`, and its error if it has one, keyed by their names.

    - A status becomes that of the worst instance, and a guarantee of equilibration becomes the weakest.
    - A variable whose name ends in `_err` is skipped, because it is recomputed with the variable that it belongs to.
    - Any other categorical variable, such as the name of the sampler, has no average and is dropped.
    - A number with an error bar, or with lower and upper bounds, gets the standard error over the instances. Ratios
      such as the Binder cumulant are formed from averaged moments.
    - Any other number is reduced by `_reduced`, and gets no error.
    """
    values = ds[name]
    wanted = requested(ds, name)
    if name.endswith("_status"):
        return {name: _worst(values)}
    if name.endswith("_guarantee"):
        return {name: _weakest(values, wanted)}
    if name.endswith("_err") or "flag_meanings" in values.attrs:
        return {}
    has_bounds = f"{name}_lower" in ds and f"{name}_upper" in ds
    if f"{name}_err" not in ds and not has_bounds:
        return {name: _reduced(name, values, wanted).assign_attrs(values.attrs)}

    sampling_errors = ds.get(f"{name}_err", xr.zeros_like(values))
    if _is_ratio(ds, name):
        average, _ = _ratio(ds, name)
        sampling_errors = sampling_errors * _weights_in_ratio(ds, name)
    else:
        average = _reduced(name, values, wanted)
    error = _error(deviations(ds, name), sampling_errors, wanted, values.attrs)
    return {name: average.assign_attrs(values.attrs), f"{name}_err": error}


def _averaged_coords(ds: xr.Dataset) -> dict[Any, xr.Variable]:
    """Average the numeric coordinates that differ between instances, such as `n_sites`, over the instances built."""
    was_built = ds["n_sites"] > 0 if "n_sites" in ds.coords else xr.DataArray(True)
    coords = {}
    for name, coord in ds.coords.items():
        if name != "instance" and "instance" in coord.dims and coord.dtype.kind in "if":
            coords[name] = _mean(coord, was_built.broadcast_like(coord)).variable
            coords[name].attrs = coord.attrs
    return coords


def _mean(values: xr.DataArray, wanted: xr.DataArray) -> xr.DataArray:
    """Return the mean over the wanted instances. It is NaN if there is none, or if one lacks its value."""
    count = wanted.sum("instance")
    return values.where(wanted, 0).sum("instance", skipna=False) / count.where(count > 0)


def _reduced(name: str, values: xr.DataArray, wanted: xr.DataArray) -> xr.DataArray:
    """Return the mean over the wanted instances, or the worst value for a variable in `_LARGEST` or `_SMALLEST`."""
    if name in _LARGEST:
        return values.where(wanted, -np.inf).max("instance", skipna=False).where(wanted.any("instance"))
    if name in _SMALLEST:
        return values.where(wanted, np.inf).min("instance", skipna=False).where(wanted.any("instance"))
    return _mean(values, wanted)


def _is_ratio(ds: xr.Dataset, name: str) -> bool:
    """Return whether `name` is formed from two averaged variables, and `ds` has both."""
    return name in INGREDIENTS and all(part in ds for part in INGREDIENTS[name])


def _ratio(ds: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Return a function of two averaged variables, and each instance's effect on it to first order.

    With a and b the averages of the two `INGREDIENTS`, `binder` is 1 - a/(3b²), `order_ratio` is a/b, and `xi` is
    proportional to √(a/b - 1). An instance's effect is the differential of that function, at the instance's relative
    deviations δa/a and δb/b.
    """
    wanted = requested(ds, name)
    numerators, denominators = (ds[part] for part in INGREDIENTS[name])
    a = _mean(numerators, wanted).where(lambda mean: mean > 0)
    b = _mean(denominators, wanted).where(lambda mean: mean > 0)
    relative_a = numerators / a - 1
    relative_b = denominators / b - 1
    if name == "binder":
        binder = binder_cumulant(order2=b, order4=a)
        return binder, (binder - 1) * (relative_a - 2 * relative_b)
    if name == "order_ratio":
        return a / b, a / b * (relative_a - relative_b)
    excess = (a / b - 1).where(a > b)
    xi = _length_unit(ds) * excess**0.5
    return xi, xi * a / (2 * excess * b) * (relative_a - relative_b)


def _weights_in_ratio(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Return the factor by which an error in one instance's own ratio enters the ratio of the averages.

    An instance with a tiny denominator can have a huge error that hardly moves the averages. The Binder cumulant has
    the square of its denominator. The error of ξ is far from linear in those of the structure factors, and is left out.
    """
    denominators = ds[INGREDIENTS[name][1]]
    if name == "xi":
        return xr.zeros_like(denominators)
    shares = denominators / _mean(denominators, requested(ds, name)).where(lambda mean: mean > 0)
    return shares**2 if name == "binder" else shares


def _length_unit(ds: xr.Dataset) -> xr.DataArray:
    """Recover the factor 1/(2 sin(k/2)) in the correlation length ξ = √(S(0)/S(k) - 1)/(2 sin(k/2)).

    S is the structure factor, and k is a wave number of the lattice. The factor is the same for all instances, so it
    follows from the stored ξ and S of those that have a length.
    """
    excess = ds["structure_factor"] / ds["structure_factor_k"].where(ds["structure_factor_k"] > 0) - 1
    known = (excess > 0) & (ds["xi"] > 0)
    return (_mean(ds["xi"] ** 2, known) / _mean(excess, known)) ** 0.5


def deviations(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Return each instance's deviation from the disorder average. Their scatter gives the error of that average.

    For a ratio of averaged moments this is the instance's effect to first order, as in the delta method.
    """
    if _is_ratio(ds, name):
        return _ratio(ds, name)[1]
    values = ds[name].where(np.isfinite(ds[name]))
    return values - _mean(values, requested(ds, name))


def _error(deviation: xr.DataArray, errors: xr.DataArray, wanted: xr.DataArray, attrs: dict[str, Any]) -> xr.DataArray:
    """Return the standard error of a disorder average, from each instance's `deviation` and own sampling error.

    The scatter of the instances already includes their sampling noise, so `errors` are not added to it. They only set a
    floor, in case a few instances agree by chance. One instance gives NaN. `attrs` are those of the averaged variable.
    """
    count = wanted.sum("instance")
    count = count.where(count > 1)
    scatter = _mean(deviation**2, wanted) * count / (count - 1)
    sampling_variance = _mean(errors.fillna(0) ** 2, wanted)
    error: Any = (np.maximum(scatter, sampling_variance) / count) ** 0.5
    error.attrs = {"section": attrs["section"]} if "section" in attrs else {}
    error.attrs["long_name"] = f"standard error of {attrs.get('long_name', 'the mean')}, over instances"
    error.attrs["units"] = attrs.get("units", "1")
    return error


def _worst(status: xr.DataArray) -> xr.DataArray:
    """Return the worst status of any instance, in the order of `_BEST_TO_WORST`. A missing one is pending."""
    # Sums of comparisons translate the codes to ranks and back. Unlike indexing, they keep a lazy array lazy.
    codes = status.fillna(Status.PENDING)
    ranks = xr.DataArray(sum(rank * (codes == code) for rank, code in enumerate(_BEST_TO_WORST)))
    worst_rank = ranks.max("instance")
    worst_code = xr.DataArray(sum(code * (worst_rank == rank) for rank, code in enumerate(_BEST_TO_WORST)))
    return worst_code.astype(status.dtype).assign_attrs(status.attrs)


def _weakest(guarantee: xr.DataArray, wanted: xr.DataArray) -> xr.DataArray:
    """Return the weakest guarantee that the chains of any wanted instance reached equilibrium.

    A mean is "proved" if every instance is. It is "checked", by diagnostics only, if every instance is at least that.
    Otherwise it gets the code 0, for no guarantee.
    """
    meanings = guarantee.attrs["flag_meanings"].split()
    proved = meanings.index("proved")
    checked = meanings.index("checked")
    all_proved = ((guarantee == proved) | ~wanted).all("instance")
    all_guaranteed = (guarantee.isin([proved, checked]) | ~wanted).all("instance")
    codes = xr.where(all_proved, proved, checked).where(all_guaranteed & wanted.any("instance"), 0)
    return codes.astype(guarantee.dtype).assign_attrs(guarantee.attrs)


def _counts(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    """Count the instances that were requested, that each section finished, and that all sections finished.

    For the last count, a section that was not requested or does not apply counts as finished, and one with several
    dynamics must have finished them all. Results that are already averaged keep their counts, so nothing is returned
    for them.
    """

    def count(done: xr.DataArray, what: str) -> xr.DataArray:
        """Return the number of instances for which `done` is true, labelled as the instances `what`."""
        total = done.sum("instance") if "instance" in done.dims else done.astype(int)
        return total.drop_attrs(deep=False).assign_attrs(long_name=f"instances {what}", units="1")

    if "n_converged" in ds and "instance" not in ds.dims:
        return {}
    counts = {}
    sections = [str(name).removesuffix("_status") for name in ds if str(name).endswith("_status")]
    finished = xr.DataArray(True)
    asked = xr.DataArray(not sections)  # without any status, every instance counts as requested
    for section in sections:
        status = ds[f"{section}_status"]
        wanted = requested(ds, f"{section}_status")
        counts[f"{section}_n_converged"] = count(status.isin(_USABLE), f"with a result for [{section}]")
        own_dims = [dim for dim in status.dims if dim not in point_dims(ds)]  # such as `dynamics`
        nothing_missing = status.isin([*_USABLE, Status.NOT_APPLICABLE]) | ~wanted
        finished = finished & nothing_missing.all(own_dims)
        asked = asked | wanted.any(own_dims)
    if "instance" in ds.dims:
        counts["n_instances"] = count(asked & xr.ones_like(ds["instance"], bool), "that were requested")
    return counts | {"n_converged": count(finished & asked, "with a result for every section")}
