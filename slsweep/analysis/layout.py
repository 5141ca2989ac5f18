"""What the dimensions and coordinates of a sweep's Dataset mean.

A key is an entry of the sweep file, such as `beta` or `graph`. It is stored as a coordinate, and as a dimension if it
was swept. A point is one model, so its dimensions are the swept keys, `size` and `instance`. A section is one kind of
measurement, such as `[mixing]`. Its variants are its dynamics and their settings, which add dimensions to its
variables. The inner dimensions are those within one result, such as time or the sites.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.measurements import REGISTRY, SECTIONS
from slsweep.schema.parsing import suggestion
from slsweep.schema.section import LEVEL_KEYS
from slsweep.schema.variables import Status

CONTROLS = LEVEL_KEYS  # the keys that drive a spin model from disorder to order
LEADING = (*CONTROLS, "separation")  # the keys that come first among the swept ones
LATTICE_DIMENSIONS = {"square": 2, "triangular": 2, "honeycomb": 2, "kagome": 2, "cubic": 3}
_SAME_LENGTH = 1.1  # removed sites change the ratio of `size` to n^(1/d) by a few percent from one size to another
VARIANT_DIMS = tuple(dim for section in SECTIONS.values() for dim in section().axis_keys())
_INNER_DIMS = {"site_i", "site_j", "vector_index"} | {
    dim for stored in REGISTRY.values() for variable in stored for dim in variable.dims
}


def word(ds: xr.Dataset, name: str) -> str:
    """Return a key of the model whose value is a word, or "" if there is none or joined stores differ in it."""
    words = np.unique(ds[name].values) if name in ds.coords else np.zeros(0)
    return str(words[0]) if len(words) == 1 else ""


def key(ds: xr.Dataset, name: str, absent: Any = 0) -> xr.DataArray:
    """Return a coordinate without the others attached, or `absent` if the sweep does not have it."""
    return ds[name].reset_coords(drop=True) if name in ds.coords else xr.DataArray(absent)


def lattice_dimension(ds: xr.Dataset) -> int | None:
    """Return the dimension of the lattice whose side is `size`, or None if there is no single one."""
    graph = word(ds, "graph")
    stored = key(ds, "dimension" if graph == "hypercubic" else "lattice_dimension").values
    dimensions = np.unique(stored[stored > 0])  # 0 stands for a graph that is no lattice
    return round(dimensions[0]) if len(dimensions) == 1 else LATTICE_DIMENSIONS.get(graph)


def most_sites(ds: xr.Dataset) -> xr.DataArray:
    """Return, for each size, the largest number of sites that any of its points has."""
    sites = key(ds, "n_sites").broadcast_like(ds["size"]).fillna(0)
    return sites.max([dim for dim in sites.dims if dim != "size"])


def is_mean_field(ds: xr.Dataset) -> bool:
    """Return whether the graph is a built-in one without a side: the complete graph, or a random graph."""
    graph = "" if from_function(ds) else word(ds, "graph")
    return word(ds, "family") == "sk" or graph in ("complete", "erdos_renyi") or graph.startswith("random")


def side(ds: xr.Dataset) -> xr.DataArray:
    """Return the side of the lattice at each size.

    On a built-in lattice that is `size`. Where a user's Python function builds the models, `size` may mean something
    else, such as the number of sites n. It is then kept only if it is nearly proportional to n^(1/d) in d dimensions,
    and otherwise n^(1/d) is returned. Here n is the most sites that any point of that size has. With a single size, or
    an unknown d, `size` is returned unchecked.
    """
    size = key(ds, "size")
    dimension = lattice_dimension(ds)
    if not (dimension and from_function(ds) and size.ndim):
        return size
    length = most_sites(ds) ** (1 / dimension)
    length = length.where(length > 0)
    ratio = length / size
    return size if ratio.max() < _SAME_LENGTH * ratio.min() else length


def _status_name(ds: xr.Dataset, name: str) -> str:
    """Return the name of the status variable of the section that measures `name`."""
    return name if name.endswith("_status") else f"{ds[name].attrs.get('section')}_status"


def status_of(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Return the status of a variable's section, with the variable's dimensions. It is pending if `ds` lacks it.

    Along a dimension that the variable does not have, the least status code is taken. `UNREQUESTED` is the largest, so
    a cell is unrequested only if it is so all along that dimension.
    """
    values = ds[name]
    status = ds.variables.get(_status_name(ds, name), xr.Variable((), Status.PENDING.value))
    if further := [dim for dim in status.dims if dim not in values.dims]:
        status = status.min(further)
    broadcast = status.set_dims(dict(values.sizes))
    return xr.DataArray(broadcast, coords={dim: ds[dim].variable for dim in values.indexes})


def requested(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Return the cells of a variable that some sweep file asked for, with the variable's dimensions.

    A cell that `where` has masked counts as requested and missing. To leave it out of a mean could bias that mean.
    """
    return status_of(ds, name) != Status.UNREQUESTED


def point_dims(ds: xr.Dataset) -> list[str]:
    """Return the dimensions that tell one model from another."""
    return [str(dim) for dim in ds.dims if dim not in (*VARIANT_DIMS, *_INNER_DIMS)]


def parameter_dims(ds: xr.Dataset) -> list[str]:
    """Return the dimensions of a phase diagram: those of a point, without `size` and `instance`."""
    return [dim for dim in point_dims(ds) if dim not in ("size", "instance")]


def swept_dims(ds: xr.Dataset) -> list[str]:
    """Return the numeric parameters that have several values, with those of `LEADING` first."""
    swept = [dim for dim in parameter_dims(ds) if ds.sizes[dim] > 1 and ds[dim].dtype.kind in "if"]
    return sorted(swept, key=lambda dim: dim not in LEADING)


def control(ds: xr.Dataset, along: str | None = None) -> str:
    """Return the dimension along which to look for a transition: `along` if it is swept, or by default the first."""
    swept = swept_dims(ds)
    if not swept:
        raise InputError("no parameter is swept: list several values of beta, temperature or fugacity")
    if along is not None and along not in swept:
        raise InputError(f"'{along}' is not a swept parameter; {suggestion(along, swept)}")
    return along or swept[0]


def ascending(ds: xr.Dataset, dim: str) -> xr.Dataset:
    """Return `ds` sorted along `dim`, without copying it if it already is."""
    return ds if (np.diff(ds[dim].values) > 0).all() else ds.sortby(dim)


def with_size(ds: xr.Dataset) -> xr.Dataset:
    """Return `ds` with an ascending dimension `size`, even where there is only one size."""
    return ascending(ds, "size") if "size" in ds.dims else ds.expand_dims("size")


def _settings(ds: xr.Dataset) -> dict[str, Any]:
    """Return the record of the sweep file that a store keeps among its attributes."""
    return json.loads(ds.attrs.get("settings", "{}"))


def mixing_key(ds: xr.Dataset, name: str) -> Any:
    """Return the value that a key of `[mixing]`, such as `start`, had in the sweep."""
    given = _settings(ds).get("sections", {}).get("mixing", {})
    return given.get(name, SECTIONS["mixing"].model_fields[name].default)


def from_function(ds: xr.Dataset) -> bool:
    """Return whether a user's function made the models, so that the names of its keys say nothing about them."""
    return "function" in _settings(ds)


def check_dataset(ds: object) -> None:
    """Raise an InputError unless `ds` is a Dataset that holds at least one point."""
    if not isinstance(ds, xr.Dataset):
        raise InputError(f"give the Dataset from slsweep.open(store), not a {type(ds).__name__}")
    if empty := [dim for dim in point_dims(ds) if not ds.sizes[dim]]:
        raise InputError(f"the selection has left no value of '{empty[0]}'")


def with_uncertainties(ds: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Select those of `names` that `ds` has, with their errors, brackets and statuses.

    `gap_lower` is a bound for each theorem and not the end of a bracket, so it is left out unless it is named.
    """
    selected = []
    for name in names:
        if name in ds:
            companions = [name + ending for ending in ("_err", "_lower", "_upper") if name + ending in ds]
            selected += [name, *(each for each in companions if "theorem" not in ds[each].dims)]
    statuses = [_status_name(ds, name) for name in selected]
    return ds[[name for name in dict.fromkeys(selected + statuses) if name in ds]]


def require(ds: xr.Dataset, variable: str, section: str) -> None:
    """Raise an InputError that names the `section` to add, unless `ds` has the variable."""
    check_dataset(ds)
    if variable not in ds:
        raise InputError(f"the store has no '{variable}': add [{section}] to the sweep file and run it again")


def rows(ds: xr.Dataset | xr.DataArray, dims: list[str]) -> Iterator[dict[str, int]]:
    """Yield every combination of positions along `dims`, in C order, as an argument for `isel`."""
    for index in np.ndindex(*(ds.sizes[dim] for dim in dims)):
        yield dict(zip(dims, index, strict=True))


def thinned(ds: xr.Dataset, dims: list[str], most: int) -> xr.Dataset:
    """Keep evenly spread values of `dims`, so that they have at most `most` combinations.

    The longest dimension is shortened first. A field of zero replaces the nearest kept value, since most transitions
    exist only there.
    """
    counts = {dim: ds.sizes[dim] for dim in dims}
    while math.prod(counts.values()) > most:
        longest = max(counts, key=lambda dim: counts[dim])
        counts[longest] -= 1
    kept = {dim: np.linspace(0, ds.sizes[dim] - 1, count).round().astype(int) for dim, count in counts.items()}
    if "field" in dims:
        for position_of_zero in np.flatnonzero(ds["field"].values == 0):
            nearest = np.argmin(abs(kept["field"] - position_of_zero))
            kept["field"][nearest] = position_of_zero
    return ds.isel({dim: positions for dim, positions in kept.items() if len(positions) < ds.sizes[dim]})


def describe(ds: xr.Dataset | xr.DataArray, dims: list[str]) -> str:
    """Return the values at which `dims` are fixed as text, such as "degree = 3, field = 0.1"."""
    values = {dim: ds[dim].item() for dim in dims if dim in ds.coords and ds[dim].size == 1}
    return ", ".join(f"{dim} = {v:g}" if isinstance(v, float) else f"{dim} = {v}" for dim, v in values.items())
