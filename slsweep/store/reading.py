"""A store as lazy xarray Datasets: sorted, squeezed and masked by status."""

import json
import math
import os
from collections import defaultdict
from functools import cached_property
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from zarr.storage import WrapperStore

from slsweep.errors import InputError
from slsweep.schema.variables import Status
from slsweep.store import layout
from slsweep.store.place import ROOT, locate
from slsweep.store.tree import Tree, root_file, verified

Store = str | os.PathLike[str]

_SETTINGS = ("tau", "theta", "block_size", "step", "inner_sweeps")
_VALUES_A_TASK = 2**22


class _Snapshot(WrapperStore):
    """Serves the metadata of one moment, however the store grows, and names the file that fails its checksum."""

    root: bytes
    name: str
    checked: set[str]

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if key == ROOT:
            return prototype.buffer.from_bytes(self.root)
        found = await super().get(key, prototype, byte_range)
        if found is not None and key.rpartition("/")[0] in self.checked:
            verified(found.to_bytes(), f"{self.name}/{key}")
        return found


class _Masked:
    """A stored variable for dask to slice, blank where `valid`, over its leading dimensions, is false."""

    def __init__(self, variable: xr.Variable, valid: NDArray[np.bool_]) -> None:
        self._variable, self._valid = variable, valid
        self.shape, self.ndim, self.dtype = variable.shape, variable.ndim, variable.dtype

    def __getitem__(self, key: Any) -> NDArray[Any]:
        valid = self._valid.reshape(self._valid.shape + (1,) * (self.ndim - self._valid.ndim))
        blank = np.nan if self.dtype.kind == "f" else self.dtype.type()
        return np.where(np.broadcast_to(valid, self.shape)[key], self._variable[key].values, blank)


class Reader:
    """One moment of a store. Statuses are read at once and values on demand, so no status is ahead of its values."""

    def __init__(self, store: Store) -> None:
        self.tree = tree = Tree.existing(locate(store))
        self._members: dict[str, dict[str, Any]] = defaultdict(dict)
        for path, meta in tree.nodes.items():
            self._members[path if meta["node_type"] == "group" else path.rpartition("/")[0]][path] = meta
        self._checked = set(tree.arrays())
        self._listed = json.loads(tree.attrs["settings"])["listed"]
        self._dims = tree.attrs["model_dims"].split()
        self._root = self._plain("")
        sections = (name for name in tree.attrs["sections"].split() if layout.status_path(name) in self._root)
        self._status = {name: self._root[layout.status_path(name)].variable.load() for name in sections}

    def _plain(self, group: str) -> xr.Dataset:
        """zarr parses all the metadata that it is shown, so it is shown this group's only."""
        store = _Snapshot(self.tree.place.zarr_store())
        store.root = root_file(self.tree.attrs, self._members[group])
        store.name, store.checked = self.tree.place.name, self._checked
        ds = xr.open_zarr(store, group=group or None, chunks=None, consolidated=True, zarr_format=3)
        ds = ds.drop_encoding().assign_coords({name: _in_memory(coord.variable) for name, coord in ds.coords.items()})
        orders = {dim: np.argsort(ds[dim].values) for dim in (*self._dims, *_SETTINGS) if dim in ds.dims}
        ds = ds.isel({dim: order for dim, order in orders.items() if (np.diff(order) < 0).any()})
        return ds.isel({dim: 0 for dim, order in orders.items() if order.size == 1 and dim not in self._listed})

    def results(self) -> xr.Dataset:
        return self._lazy(self._root, layout.MISSING)

    def diagnostics(self) -> xr.Dataset:
        ds = self._plain(layout.DIAGNOSTICS)
        return self._lazy(ds.drop_vars(layout.SITE_SET.rpartition("/")[2]), (Status.PENDING,))

    def matrices(self, group: str) -> xr.Dataset:
        """At the values whose sites these are."""
        ds = self._lazy(self._plain(group), (*layout.MISSING, Status.UNCONVERGED))
        here = self.site_sets == group
        return ds.isel({dim: here.any(set(here.dims) - {dim}).values for dim in here.dims})

    def grid(self) -> xr.DataArray:
        """Zeros over the model's dimensions, with their coordinates."""
        ds = self._root.drop_dims([dim for dim in self._root.dims if dim not in self._dims])
        dims = [dim for dim in self._dims if dim in ds.dims]
        return xr.DataArray(np.broadcast_to(0, [ds.sizes[dim] for dim in dims]), ds.coords, dims)

    @cached_property
    def site_sets(self) -> xr.DataArray:
        return self._plain(layout.DIAGNOSTICS)[layout.SITE_SET.rpartition("/")[2]].load()

    def _lazy(self, ds: xr.Dataset, hidden: tuple[Status, ...]) -> xr.Dataset:
        chunks = self._chunks(ds)
        valid = {name: ~np.isin(status.values, hidden) for name, status in self._status.items()}
        variables, declared = {}, {name: k for k, name in enumerate(self._members[""])}  # in the registry's order
        for name in sorted(ds.data_vars, key=lambda name: declared.get(str(name), 0)):
            variable, section = ds.variables[name], ds.variables[name].attrs.get("section", "")
            source: Any = variable.values if name == layout.status_path(section) else None
            if source is None:
                source = _Masked(variable, valid.get(section, np.array(True)))
            sizes = tuple(chunks.get(dim, n) for dim, n in variable.sizes.items())
            data = dask.array.from_array(
                source, sizes, name=False, fancy=False, meta=np.empty((0,) * variable.ndim, variable.dtype)
            )
            variables[name] = xr.Variable(variable.dims, data, variable.attrs)
        attrs = {key: value for key, value in self.tree.attrs.items() if key != "coordinates"}
        lazy = xr.Dataset(variables, ds.coords, attrs)
        lazy.encoding["source"] = self.tree.place.name
        return lazy

    def _chunks(self, ds: xr.Dataset) -> dict[Any, int]:
        """One chunking of the model's dimensions for all variables, small enough for the largest."""
        chunks = {dim: ds.sizes[dim] for dim in self._dims if dim in ds.dims}
        own = (math.prod(n for dim, n in v.sizes.items() if dim not in chunks) for v in ds.data_vars.values())
        points = max(1, _VALUES_A_TASK // max(own, default=1))
        while math.prod(chunks.values()) > points:
            longest = max(chunks, key=chunks.__getitem__)
            chunks[longest] = 1 << (chunks[longest] - 1).bit_length() - 1
        return chunks


def _in_memory(coordinate: xr.Variable) -> xr.Variable:
    values = coordinate.values
    values = np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
    return xr.Variable(coordinate.dims, values, coordinate.attrs)


def select(data: Any, selection: dict[str, Any]) -> Any:
    """`sel` with plain messages, which also takes the value of a squeezed dimension."""
    for key, value in selection.items():
        if key not in data.coords or data[key].dims not in ((), (key,)):
            raise InputError(f"the store has no dimension '{key}'; it has {', '.join(map(str, data.dims)) or 'none'}")
        stored = np.atleast_1d(data[key].values).tolist()
        if isinstance(value, slice):
            data = data.sel({key: value}) if key in data.dims else data
        elif not all(one in stored for one in np.atleast_1d(value).tolist()):
            shown = ", ".join(map(str, stored[:12])) + ", ..." * (len(stored) > 12)
            raise InputError(f"the store has no {key} = {value!r}; it has {shown}")
        elif key in data.dims:
            data = data.sel({key: value})
    return data


def open(store: Store) -> xr.Dataset:
    """The results at a path or URL. Values are read when they are used, and are NaN at pending and failed points."""
    return Reader(store).results()


def open_diagnostics(store: Store) -> xr.Dataset:
    """The last estimates of unconverged points, the budgets that fell short, and the errors of failed points."""
    return Reader(store).diagnostics()


def open_matrices(store: Store, **selection: Any) -> xr.Dataset:
    """`influence`, `covariance` and `site_mean` at the selected values, such as `size=32`, which share their sites."""
    reader = Reader(store)
    chosen = select(reader.grid(), selection)
    site_sets = reader.site_sets.sel({dim: chosen[dim].values for dim in reader.site_sets.dims})
    groups = sorted(set(np.ravel(site_sets.values).tolist()) - {""})
    if len(groups) > 1:
        keys = [str(dim) for dim in site_sets.dims if (site_sets != site_sets.isel({dim: 0})).any()]
        raise InputError(f"these points do not share their sites; select one {' and one '.join(keys)}")
    if not groups or groups[0] not in reader.tree.nodes:
        raise InputError(
            "these points have no stored matrices; they come from [covariance], as its key `matrices` says"
        )
    return select(reader.matrices(groups[0]), selection)


def open_all_matrices(store: Store) -> dict[str, xr.Dataset]:
    """The matrices of each set of sites, by the name of its group."""
    reader = Reader(store)
    return {group: reader.matrices(group) for group in layout.matrix_groups(reader.tree.nodes)}
