"""`reweight`: the equilibrium variables between the temperatures that were run.

The *control* is the key that sets the inverse temperature: `beta`, `temperature` or `fugacity`. A *line* is the points
that differ only in the control. Each sampled point has a *table* of its samples, which `stats/energy_tables.py`
defines. The tables are too large for the Dataset of `slsweep.open`, and are read from the store when they are needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals
from slsweep.analysis.between_runs import estimate_line
from slsweep.analysis.layout import CONTROLS, check_dataset, from_function, require
from slsweep.errors import InputError
from slsweep.sampling.multihistogram import MultiHistogram
from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import EnergyTable
from slsweep.store import energy_tables
from slsweep.store.place import Store
from slsweep.store.reading import Reader

_STATUS = "equilibrium_status"
_LINES_A_TASK = 256  # about half a second of work


def inverse_temperatures(control: str, values: ArrayLike) -> Reals:
    """Return β, 1/T or log λ for values of the key `beta`, `temperature` or `fugacity`."""
    numbers = np.asarray(values, np.float64)
    with np.errstate(divide="ignore"):
        if control == "fugacity":
            return np.log(numbers)
        return 1 / numbers if control == "temperature" else numbers


def _control(ds: xr.Dataset) -> str | None:
    """Return which of `beta`, `temperature` and `fugacity` the sweep sets, preferring one that has several values.

    It is None unless that is an independent numeric parameter. On Nishimori's line it is not, since β follows the
    disorder.
    """
    found = [name for name in CONTROLS if name in ds.coords]
    if any(ds[name].dtype.kind not in "if" or ds[name].dims not in ((), (name,)) for name in found):
        return None
    return next((name for name in found if name in ds.dims), found[0] if found else None)


def _along(data: Any, control: str) -> Any:
    """Return the array with `control` as a dimension, of length 1 if the sweep has only one temperature."""
    return data if control in data.dims else data.expand_dims(control)


def _scalar_names(ds: xr.Dataset) -> list[str]:
    """Return the variables of `[equilibrium]` that have one value at each point, each followed by its error."""
    names = [str(name) for name in ds.data_vars if ds[name].attrs.get("section") == "equilibrium"]
    dims = set(ds[_STATUS].dims) if _STATUS in ds else set()
    scalars = [name for name in names if f"{name}_err" in names and set(ds[name].dims) <= dims]
    return [name + end for name in scalars for end in ("", "_err")]


def _stored_tables(ds: xr.Dataset) -> tuple[list[energy_tables.TableForm], list[xr.DataArray]]:
    """Open the tables at the points of `ds`. Return their forms, and the lazy header and body of each form in turn.

    A point gets no table if its value in `ds` is not the store's. So a point that was masked stays out, and a Dataset
    whose numbers have been changed is never mixed with the store's samples.
    """
    compared = next((name for name in ("order", "order2", "binder", "energy", "density") if name in ds), None)
    if compared is None or "source" not in ds.encoding:
        return [], []
    try:
        reader = Reader(ds.encoding["source"])
        stored = reader.group(energy_tables.GROUP)
        if not stored.data_vars:
            return [], []
        stored[compared] = reader.results()[compared]
        stored = stored.sel({dim: ds[dim].variable for dim in stored[compared].dims})
    except (InputError, KeyError):  # the store is gone, or these are not its points
        return [], []
    same = stored[compared].variable == ds[compared].variable
    headers = [str(name) for name in stored.data_vars if str(name).startswith("header")]
    forms = [energy_tables.read_form(stored[name].attrs["form"]) for name in headers]
    arrays = [(stored[name].where(same), stored[name.replace("header", "body")]) for name in headers]
    return forms, [array.reset_coords(drop=True) for pair in arrays for array in pair]


def _tables(forms: Sequence[energy_tables.TableForm], rows: Sequence[NDArray[Any]]) -> dict[int, EnergyTable]:
    """Unpack one line's tables from the headers and bodies `rows` (point, entry), by the numbers of their points."""
    return {
        int(point): energy_tables.unpack(form, headers[point], bodies[point])
        for form, headers, bodies in zip(forms, rows[0::2], rows[1::2], strict=True)
        for point in np.flatnonzero(np.isfinite(headers[:, 0]))
    }


def _matching(tables: dict[int, EnergyTable], known: Reals) -> list[EnergyTable]:
    """Keep the tables whose β is the point's `known` one. A user's function may give the control another meaning."""
    return [
        replace(table, conditions=replace(table.conditions, beta=known[point]))
        for point, table in tables.items()
        if np.isclose(table.conditions.beta, known[point], rtol=1e-12, atol=1e-12 * (table.family == "hardcore"))
    ]


def _in_units_of_model(control: str, tables: dict[int, EnergyTable], known: Reals, betas: Reals) -> Reals:
    """Convert inverse temperatures `betas` from those that the control's values stand for to the models' own.

    They differ where a user's function multiplies the control by a constant, such as the largest of the sites' weights.
    The coldest table shows that constant.
    """
    if not tables:
        return betas
    point = max(tables, key=known.__getitem__)
    own = tables[point].conditions.beta
    if control == "fugacity":
        return betas + (own - known[point]) if np.isfinite(known[point]) else betas
    return betas * (own / known[point]) if own and known[point] else betas


def multihistograms(ds: xr.Dataset, reach: float = 0.0, separately: bool = False) -> xr.DataArray:
    """Return each line's `MultiHistogram`, made with these options, or None for a line without tables.

    The result has the dimensions of the points, without the control. It has none if `ds` has no tables at all.
    """
    control = _control(ds)
    forms, arrays = _stored_tables(ds) if control else ([], [])
    if not (control and forms):
        return xr.DataArray(np.array(None, object))
    known = inverse_temperatures(control, np.atleast_1d(ds[control].values))

    def of_line(*rows: NDArray[Any]) -> MultiHistogram | None:
        """Combine the stored samples of one Hamiltonian at all its temperatures, or return None if it has none."""
        tables = _matching(_tables(forms, rows), known)
        return MultiHistogram(tables, reach, separately) if tables else None

    arrays = [_along(array, control).compute() for array in arrays]
    core = [[control, array.dims[-1]] for array in arrays]
    return xr.apply_ufunc(of_line, *arrays, input_core_dims=core, vectorize=True, output_dtypes=[object])


def reweight(
    store: Store | xr.Dataset,
    *,
    beta: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    fugacity: ArrayLike | None = None,
) -> xr.Dataset:
    """Estimate the equilibrium variables at other temperatures, from all the runs of each model at once.

    This is the multiple-histogram method of Ferrenberg and Swendsen. It never extrapolates: a value is NaN unless it
    lies at a run, or between two runs whose energies overlap. Between exact points it interpolates, with an error.

    Parameters
    ----------
    store : str, path or xarray.Dataset
        A store with `[equilibrium]`, or a selection from the Dataset that `slsweep.open` gives for one.
    beta, temperature, fugacity : float or array_like, optional
        The values that are wanted. Give one of the three. A sweep in β can be asked for temperatures, and the reverse.

    Returns
    -------
    xarray.Dataset
        Each scalar variable of `[equilibrium]` with its `_err`, for each size, instance and other key. It is computed
        when it is used. `equilibrium_status` is `unconverged` where the runs do not support a value. Errors at
        different temperatures are strongly correlated.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> model = {"family": "ising", "graph": "cycle", "size": 64, "beta": [0.3, 0.5]}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run({"model": model, "equilibrium": {}}, store, workers=0, report=False)
    ...     slsweep.analysis.reweight(store, beta=[0.4, 0.6]).energy.values.round(2)
    array([-0.38,   nan])
    """
    ds = store if isinstance(store, xr.Dataset) else Reader(store).results()
    check_dataset(ds)
    require(ds, _STATUS, "equilibrium")
    require(ds, "density" if "density" in ds else "energy", "equilibrium")
    key, wanted = _wanted(ds, {"beta": beta, "temperature": temperature, "fugacity": fugacity})
    control = str(_control(ds))
    names = _scalar_names(ds)
    forms, arrays = _stored_tables(ds)
    if not forms and ds[_STATUS].isin([Status.CONVERGED, Status.PARTIAL]).any():
        raise InputError(
            "the sampled points have no tables for reweighting. Give the store, or a selection from slsweep.open. "
            "If an earlier version computed them, `slsweep redo STORE --section equilibrium` and a new run add them"
        )
    status = ds[_STATUS].reset_coords(drop=True)
    estimates = ds[names].reset_coords(drop=True).to_dataarray("stored")
    sites = ds["n_sites"].reset_coords(drop=True).broadcast_like(status)
    inputs = [_along(array, control) for array in (status, sites, estimates.transpose(..., "stored"), *arrays)]
    line_dims = [dim for dim in inputs[0].dims if dim != control]
    chunks = {dim: _LINES_A_TASK if dim == "instance" else 1 for dim in line_dims}
    core = [[dim for dim in array.dims if dim not in line_dims] for array in inputs]
    known = inverse_temperatures(control, np.atleast_1d(ds[control].values))
    betas = inverse_temperatures(key, wanted.ravel())
    is_built_in = not from_function(ds)

    def of_line(statuses: NDArray[Any], n: Reals, stored: Reals, *rows: NDArray[Any]) -> Reals:
        """Estimate the variables of one Hamiltonian at the wanted temperatures, from its stored points.

        Returns an array (variable, temperature), with the status as a last row. `rows` holds its packed samples.
        """
        columns = dict(zip(names, stored.T, strict=True))
        tables = _tables(forms, rows)
        at_points = _in_units_of_model(control, tables, known, known)
        at_wanted = _in_units_of_model(control, tables, known, betas)
        is_exact = statuses == Status.EXACT
        values = estimate_line(
            _matching(tables, at_points), columns, is_exact, n.max(), at_points, at_wanted, is_built_in
        )
        table = np.array([values[name] for name in names])
        withheld = Status.UNREQUESTED if (statuses == Status.UNREQUESTED).all() else Status.UNCONVERGED
        return np.vstack([table, np.where(np.isfinite(table).any(axis=0), Status.CONVERGED, withheld)])

    found = xr.apply_ufunc(
        of_line,
        *(array.chunk(chunks | dict.fromkeys(dims, -1)) for array, dims in zip(inputs, core, strict=True)),
        input_core_dims=core,
        output_core_dims=[["result", "wanted"]],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": {"result": len(names) + 1, "wanted": wanted.size}},
    ).rename(wanted=key)

    results = xr.Dataset(attrs=ds.attrs)
    for number, name in enumerate(names):
        results[name] = found.isel(result=number).assign_attrs(ds[name].attrs)
    results[_STATUS] = found.isel(result=-1).astype(np.int8).assign_attrs(ds[_STATUS].attrs)
    others = {name: coord.variable for name, coord in ds.coords.items() if set(coord.dims) <= set(line_dims)}
    others.pop(control, None)
    others[key] = xr.Variable(key, wanted.ravel(), ds[control].attrs if key == control else {})
    results = results.assign_coords(others)
    return results if wanted.ndim else results.squeeze(key)


def _wanted(ds: xr.Dataset, given: dict[str, ArrayLike | None]) -> tuple[str, Reals]:
    """Return the one key that was given and its values, or raise InputError if they do not suit the sweep."""
    keys = [key for key, values in given.items() if values is not None]
    if len(keys) != 1:
        raise InputError("give the values that you want as one of beta, temperature and fugacity")
    (key,) = keys
    control = _control(ds)
    if control is None:
        raise InputError("only a sweep with numbers for the key beta, temperature or fugacity can be reweighted")
    if (key == "fugacity") != (control == "fugacity"):
        raise InputError(f"this sweep has no {key}; give {control} instead")
    try:
        values = np.asarray(given[key], np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{key} must be a number or a list of numbers") from None
    if values.ndim > 1 or not values.size or not (values >= 0).all():
        raise InputError(f"{key} must be a number or a list of numbers, and none may be negative or NaN")
    return key, values
