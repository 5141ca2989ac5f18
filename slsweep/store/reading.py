"""A store as lazy xarray Datasets: sorted, squeezed, masked by status, and checked against the manifest."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.schema.variables import SAMPLE_DIM, Status
from slsweep.store import layout, repair, user_arrays
from slsweep.store.arrays import Array, Chunk, FaultyFileError, digest_of, outer
from slsweep.store.files import ROOT
from slsweep.store.place import Store, locate
from slsweep.store.tree import Tree, root_file

_VALUES_A_TASK = 2**22
_HELD_BYTES = 2**22
"""A Dataset whose files are smaller than this holds their bytes, and so outlives any change to the store."""

log = logging.getLogger("slsweep")


class _OpenedArray(Array):
    """An array as it was when the store was opened. It gives the values of that moment, or raises."""

    held: Mapping[str, bytes | None] = {}

    def read_file(self, key: str) -> bytes | None:
        return self.held.get(key) or super().read_file(key)

    def load(self, chunk: Chunk) -> NDArray[Any] | None:
        try:
            return super().load(chunk)
        except FaultyFileError:
            now = Tree(self.tree.place)
            if (now.generation, now.entries.get(self.path)) == (self.tree.generation, self.entries):
                raise
        if self.path in now.nodes and set(self.dims) <= set(now[self.path].dims):  # it may have been cut anew
            positions = self.positions(chunk)
            gained = {dim: np.zeros(1, np.intp) for dim in now[self.path].dims if dim not in positions}
            values = now[self.path].gather(positions | gained, {})
            block = self.masked(chunk, self.padded(values.reshape(values.shape[: len(positions)])))
            if digest_of(block) == self.entries[self.key(chunk)].digest:
                return block
        raise FaultyFileError(
            f"{self.tree.place.name}/{self.key(chunk)} no longer holds the values that it held when this Dataset was "
            "opened, because the store was moved, replaced or refined. Open the store again"
        )


class _PlainArray:
    """An array that slsweep did not write, as xarray reads it. `orders` put it in the order of the store."""

    def __init__(self, variable: xr.Variable, orders: Mapping[Any, NDArray[np.intp]]) -> None:
        self._variable = variable.isel(orders)
        self.dims = variable.dims
        self.shape = self._variable.shape
        self.dtype = variable.dtype
        self.attrs = variable.attrs

    def take(self, positions: Sequence[NDArray[np.intp]]) -> NDArray[Any]:
        return self._variable[tuple(positions)].values

    def read(self) -> NDArray[Any]:
        return self._variable.values


ArraySource = _OpenedArray | _PlainArray
Selection = Mapping[Any, NDArray[np.intp] | int]
"""The positions that a Dataset shows along some dimensions. A dimension with a plain integer is squeezed."""


class _Selected:
    """A selection from a stored array, for dask to slice. It is blank where `status` is one of the `hidden`."""

    def __init__(
        self,
        source: ArraySource,
        selection: Selection,
        status: NDArray[Any] | None = None,
        hidden: Sequence[Status] = (),
    ) -> None:
        self._source = source
        self._status = status
        self._hidden = hidden
        self._positions = [selection.get(dim, np.arange(n)) for dim, n in zip(source.dims, source.shape, strict=True)]
        self.dims = tuple(dim for dim, along in zip(source.dims, self._positions, strict=True) if np.ndim(along))
        self.shape = tuple(np.size(along) for along in self._positions if np.ndim(along))
        self.ndim = len(self.shape)
        self.dtype = source.dtype

    def __getitem__(self, key: Any) -> NDArray[Any]:
        """Read a slice of the selection, with the cells of a hidden status made blank."""
        keys = iter(key if isinstance(key, tuple) else (key,))
        chosen = [along if isinstance(along, int) else along[next(keys, slice(None))] for along in self._positions]
        positions = [np.atleast_1d(along) for along in chosen]
        values = self._source.take(positions)
        if self._status is not None:
            hidden = layout.has_status(self._status[outer(positions[: self._status.ndim])], self._hidden)
            if hidden.any():
                values = values.copy()
                values[hidden] = layout.blank(self.dtype)
        return values.reshape([np.size(along) for along in chosen if np.ndim(along)])


class Reader:
    """One moment of a store. Statuses are read at once and values on demand, so no status is ahead of its values."""

    def __init__(self, store: Store) -> None:
        self.tree = tree = Tree.existing(locate(store))
        self._dims = tree.model_dims
        if tree.nodes:
            findings = repair.check_derived(tree, [ROOT, *(key for key in tree.copies if key.count("/") == 1)])
            if faults := repair.confirm(tree, findings)[1].faults:
                log.warning(
                    "in %s, %s. slsweep does not need these files, but other programs may. A run restores them",
                    tree.place.name,
                    repair.described(faults),
                )
        self._paths: dict[str, list[str]] = {}
        for path in tree.arrays():
            self._paths.setdefault(layout.group_of(path), []).append(path)
        self._coords, self._sources = self._members("")
        paths = {name: layout.status_path(name) for name in tree.sections}
        statuses = {name: self._sources[path] for name, path in paths.items() if path in self._sources}
        self._status = {name: source.read() for name, source in statuses.items()}
        self._selection = self._sort_and_squeeze({dim for source in statuses.values() for dim in source.dims})

    def _members(self, group: str) -> tuple[dict[Any, ArraySource], dict[Any, ArraySource]]:
        """Return a group's coordinates and its variables. The root also has the arrays that users added."""
        tree = self.tree
        own = {path: _OpenedArray(tree, path) for path in self._paths.get(group, ())}
        coords: dict[Any, ArraySource] = {}
        sources: dict[Any, ArraySource] = {}
        for path, array in own.items():
            is_coordinate = array.section is None and path != layout.SITE_SET
            (coords if is_coordinate else sources)[path.rpartition("/")[2]] = array
        unsettled = {key.partition("/")[0] for key in user_arrays.being_reordered(tree)}
        names = [name for name in ([] if group else tree.place.names()) if name not in unsettled]
        nodes = {path: meta for path, meta in user_arrays.find(tree, names).items() if meta["node_type"] == "array"}
        if nodes:
            ds = _open_with_xarray(tree, nodes)
            for name, variable in ds.variables.items():
                plain = _PlainArray(variable, user_arrays.reordering(tree, str(name), nodes[str(name)]))
                (coords if name in ds.coords else sources)[name] = plain
        return coords, sources

    def _sort_and_squeeze(self, cell_dims: set[Any]) -> Selection:
        """Sort the numeric dimensions of the cells, and squeeze those that have one value which was not a list."""
        listed = self.tree.settings["listed"]
        selection: dict[Any, Any] = {}
        for dim in cell_dims | set(self._dims):
            if dim in self._coords and self._coords[dim].dims and self._coords[dim].dtype.kind in "if":
                order = np.argsort(self._coords[dim].read())
                selection[dim] = 0 if order.size == 1 and dim not in listed else order
        return selection

    def results(self) -> xr.Dataset:
        ds = self._dataset(self._coords, self._sources, self._selection, layout.MISSING)
        return ds.drop_vars(SAMPLE_DIM, errors="ignore")  # only the arrays along the sites have that dimension

    def diagnostics(self) -> xr.Dataset:
        coords, sources = self._members(layout.DIAGNOSTICS)
        sources.pop(layout.SITE_SET.rpartition("/")[2], None)
        return self._dataset(coords, sources, self._selection, layout.EMPTY).drop_vars(SAMPLE_DIM, errors="ignore")

    def group(self, name: str) -> xr.Dataset:
        """The arrays of a group that has no coordinates of its own, with those of the model."""
        coords = {dim: self._coords[dim] for dim in self._dims}
        return self._dataset(coords, self._members(name)[1], self._selection, layout.MISSING)

    def site_arrays(self, group: str, section: str | None = None) -> xr.Dataset:
        """What one section, or all, stored for one set of sites, at the values that have these sites."""
        coords, sources = self._members(group)
        sources = {name: source for name, source in sources.items() if section in (None, source.attrs["section"])}
        used = {layout.SITE_DIMS[0], *(dim for source in sources.values() for dim in source.dims)}
        coords = {name: source for name, source in coords.items() if used.issuperset(source.dims)}
        here = self.site_sets == group
        selection = dict(self._selection)
        for dim in here.dims:
            selection[dim] = np.asarray(selection[dim])[here.any(set(here.dims) - {dim}).values]
        return self._dataset(coords, sources, selection, (*layout.MISSING, Status.UNCONVERGED))

    def grid(self) -> xr.DataArray:
        """Zeros over the model's dimensions, with their coordinates."""
        coords = {name: source for name, source in self._coords.items() if set(source.dims) <= set(self._dims)}
        variables = {name: _in_memory(source, self._selection) for name, source in coords.items()}
        dims = [dim for dim in self._dims if variables[dim].ndim]
        return xr.DataArray(np.broadcast_to(0, [variables[dim].size for dim in dims]), variables, dims)

    @cached_property
    def site_sets(self) -> xr.DataArray:
        """The name of the group that holds the arrays along each point's sites."""
        self.tree.require_own()
        names = _in_memory(_OpenedArray(self.tree, layout.SITE_SET), self._selection)
        return xr.DataArray(names, {dim: _in_memory(self._coords[dim], self._selection) for dim in names.dims})

    def _dataset(
        self,
        coords: dict[Any, ArraySource],
        sources: dict[Any, ArraySource],
        selection: Selection,
        hidden: Sequence[Status],
    ) -> xr.Dataset:
        """Wrap the sources as a lazy Dataset of the selection, which is blank where a section's status is `hidden`."""
        self._hold_if_small([source for source in sources.values() if isinstance(source, _OpenedArray)])
        selected = {}
        for name in sorted(sources, key=lambda name: self._rank(name, sources[name])):
            source, section = sources[name], self._section_of(sources[name])
            status = None if name == layout.status_path(section) else self._status.get(section)
            selected[name] = _Selected(source, selection, status, hidden)
        chunks = self._chunks(list(selected.values()))
        variables = {}
        for name, part in selected.items():
            sizes = tuple(chunks.get(dim, n) for dim, n in zip(part.dims, part.shape, strict=True))
            meta = np.empty((0,) * part.ndim, part.dtype)
            data = dask.array.from_array(part, sizes, name=False, fancy=False, meta=meta)
            variables[name] = xr.Variable(part.dims, data, sources[name].attrs)
        attrs = {
            key: value for key, value in (self.tree.user_attrs() | self.tree.attrs).items() if key != "coordinates"
        }
        ds = xr.Dataset(variables, {name: _in_memory(source, selection) for name, source in coords.items()}, attrs)
        ds.encoding["source"] = self.tree.place.name
        return ds

    def _section_of(self, source: ArraySource) -> str:
        """A user's array belongs to no section, even if it was derived from a variable and has its attributes."""
        return "" if isinstance(source, _PlainArray) and self.tree.nodes else source.attrs.get("section", "")

    def _rank(self, name: str, source: ArraySource) -> tuple[int, bool]:
        """Variables come by section, each section's status and version last, and then those of the user."""
        section, sections = self._section_of(source), self.tree.sections
        is_record = name in (layout.status_path(section), layout.version_path(section))
        return sections.index(section) if section in sections else len(sections), is_record

    def _hold_if_small(self, arrays: list[_OpenedArray]) -> None:
        """Read the arrays' files now if they are small, so that later changes to the store cannot affect them."""
        entries = {key: entry for array in arrays for key, entry in array.entries.items()}
        if sum(entry.signature[0] for entry in entries.values() if entry.signature) <= _HELD_BYTES:
            held = dict(zip(entries, self.tree.place.each(self.tree.place.read, entries), strict=True))
            for array in arrays:
                array.held = held

    def _chunks(self, parts: list[_Selected]) -> dict[Any, int]:
        """One chunking of the model's dimensions for all variables, small enough for the largest."""
        sizes = [dict(zip(part.dims, part.shape, strict=True)) for part in parts]
        chunks = {dim: n for size in sizes for dim, n in size.items() if dim in self._dims}
        own = (math.prod(n for dim, n in size.items() if dim not in chunks) for size in sizes)
        points = max(1, _VALUES_A_TASK // max(1, *own, 1))
        while math.prod(chunks.values()) > points:
            longest = max(chunks, key=chunks.__getitem__)
            chunks[longest] = 1 << (chunks[longest] - 1).bit_length() - 1  # the next lower power of 2
        return chunks


def _open_with_xarray(tree: Tree, nodes: Mapping[str, Any]) -> xr.Dataset:
    """Open just these arrays, with just this metadata, whatever the root's file says now or later."""
    from zarr.storage import WrapperStore

    root = root_file({} if tree.nodes else tree.attrs, nodes)

    class WithRoot(WrapperStore):
        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            return prototype.buffer.from_bytes(root) if key == ROOT else await super().get(key, prototype, byte_range)

    return xr.open_zarr(WithRoot(tree.place.zarr_store()), chunks=None, consolidated=True, zarr_format=3)


def _in_memory(source: ArraySource, selection: Selection) -> xr.Variable:
    selected = _Selected(source, selection)
    values = selected[()]
    values = np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
    return xr.Variable(selected.dims, values, source.attrs)


def select(data: Any, selection: Mapping[str, Any]) -> Any:
    """Like `sel`, with plain messages. It also takes the value of a squeezed dimension."""
    for key, value in selection.items():
        if key not in data.coords or data[key].dims not in ((), (key,)):
            raise InputError(f"the store has no dimension '{key}'; it has {', '.join(map(str, data.dims)) or 'none'}")
        stored = np.atleast_1d(data[key].values).tolist()
        if isinstance(value, slice):
            data = data.sel({key: value}) if key in data.dims else data
        elif not all(one in stored for one in np.atleast_1d(value).tolist()):
            raise layout.no_such_value(key, repr(value), stored)
        elif key in data.dims:
            data = data.sel({key: value})
    return data


def open(store: Store) -> xr.Dataset:
    """Open a sweep's results. It changes nothing, is safe during a run, and needs neither Ray nor numba.

    Parameters
    ----------
    store : str or path
        The store's path or URL.

    Returns
    -------
    xarray.Dataset
        The results as they are now, with sorted coordinates. Values are read when they are used, and are NaN where
        the section's status is pending, failed or unrequested. Using a value raises `slsweep.InputError` if its file
        is missing, damaged or stale, or if the store no longer holds it.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 4, "beta": [0.2, 0.3]}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.open(store).energy.dims
    ('beta',)
    """
    return Reader(store).results()


def open_diagnostics(store: Store) -> xr.Dataset:
    """Open what explains the results: how the chains settled, and why a point fell short or has no result.

    Parameters
    ----------
    store : str or path
        The store's path or URL.

    Returns
    -------
    xarray.Dataset
        The last estimates of unconverged points, the budgets that fell short (`<section>_max_sweeps`), and the errors
        of failed points (`<section>_error`). A disorder study also has its means over time windows, such as
        `window_energy`. There are only the variables that some point needed.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 4, "beta": 0.3}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     list(slsweep.open_diagnostics(store))
    []
    """
    return Reader(store).diagnostics()


def open_matrices(store: Store, **selection: Any) -> xr.Dataset:
    """Open the matrices that `[covariance]` kept, at points that share their sites.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    **selection
        A value, a list or a slice for some dimensions, such as `size=32`.

    Returns
    -------
    xarray.Dataset
        `influence`, `covariance` and `site_mean`, read when they are used. They are NaN where a point kept none.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": [4, 6], "beta": 0.3}, "covariance": {}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.open_matrices(store, size=6).influence.shape
    (6, 6)
    """
    missing = "these points have no stored matrices; they come from [covariance], as its key `matrices` says"
    return open_site_arrays(store, "covariance", selection, missing)


def open_witnesses(store: Store, **selection: Any) -> xr.Dataset:
    """Open the tilts, pinnings and test functions that `[worst_case]` found, at points that share their sites.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    **selection
        A value, a list or a slice for some dimensions, such as `size=32`.

    Returns
    -------
    xarray.Dataset
        A variable that ends in `_witness` for each bracket. `slsweep.localization.tilted` makes a model of a tilt.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "sk", "size": 4, "beta": 0.3}, "worst_case": {"progress": 0}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.open_witnesses(store).tilted_eta_witness.size
    4
    """
    missing = "these points have no stored witnesses; they come from [worst_case]"
    return open_site_arrays(store, "worst_case", selection, missing)


def open_site_arrays(store: Store, section: str, selection: Mapping[str, Any], missing: str) -> xr.Dataset:
    """Open a section's `site_variables` at points that share their sites. `missing` is the error if there are none."""
    reader = Reader(store)
    axes = reader.tree.section_axes(section)
    chosen = select(reader.grid(), {key: value for key, value in selection.items() if key not in axes})
    site_sets = reader.site_sets.sel({dim: chosen[dim].values for dim in reader.site_sets.dims})
    groups = sorted(set(np.ravel(site_sets.values).tolist()) - {""})
    if len(groups) > 1:
        keys = [str(dim) for dim in site_sets.dims if (site_sets != site_sets.isel({dim: 0})).any()]
        raise InputError(f"these points do not share their sites; select one {' and one '.join(keys)}")
    if not groups or groups[0] not in map(layout.group_of, reader.tree.arrays(section)):
        raise InputError(missing)
    return select(reader.site_arrays(groups[0], section), selection)


def open_all_matrices(store: Store) -> dict[str, xr.Dataset]:
    """Open the matrices and the other arrays along the sites, for each set of sites, by the name of its group."""
    reader = Reader(store)
    return {group: reader.site_arrays(group) for group in layout.site_groups(reader.tree.nodes)}
