"""The scalar results as a flat table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from slsweep.analysis import layout

# Variables along these dimensions are whole curves, and are left out.
_CURVES = {"time", "waiting_time", "progress", "pinned", "order_bin", "distance"}
# Each value along these dimensions gets a column of its own.
_SPREAD = ("theorem", "pinned_fraction", "scheme", "vector_index")


def scalar_table(ds: xr.Dataset) -> pd.DataFrame:
    """Flatten the scalar results into a table, with a row for each model and dynamics.

    Statuses and other flags appear as words. A variable with a value for each theorem, or along another dimension of
    `_SPREAD`, gets columns such as `gap_lower[spectral]`.
    """
    ds = ds.drop_dims(_CURVES & set(ds.dims)).compute()
    columns: dict[str, xr.Variable] = {}
    for name, values in ds.items():
        columns.update(_spread(str(name), flag_words(values)))
    flat = ds.drop_dims([dim for dim in _SPREAD if dim in ds.dims]).assign(columns)
    dims = [dim for dim in (*layout.point_dims(ds), *layout.VARIANT_DIMS) if dim in flat.dims]
    other_coords = [name for name in flat.coords if name not in dims]
    # Broadcasting every variable to all the dimensions, in one order, makes their flattened entries line up as rows.
    sizes = {dim: flat.sizes[dim] for dim in dims}
    table = {name: flat[name].variable.set_dims(sizes).values.ravel() for name in (*dims, *other_coords, *columns)}
    return pd.DataFrame(table)


def flag_words(values: xr.DataArray) -> xr.DataArray:
    """Replace the codes of a flag, such as a status, by their words. Any other variable is returned as it is."""
    if "flag_meanings" not in values.attrs:
        return values
    words = np.array(values.attrs["flag_meanings"].split())
    return values.copy(data=words[values.values])


def _spread(name: str, values: xr.DataArray) -> Iterator[tuple[str, xr.Variable]]:
    """Yield the named columns of a variable: one, or one for each value of a `_SPREAD` dimension."""
    dim = next((dim for dim in _SPREAD if dim in values.dims), None)
    if dim is None:
        yield name, values.variable
    else:
        for k, key in enumerate(values[dim].values):
            yield f"{name}[{key}]", values.isel({dim: k}).variable
