"""`slsweep merge`: one store from several that hold parts of one experiment."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import slsweep
from slsweep.errors import InputError
from slsweep.measurements import SECTIONS
from slsweep.schema.values import refuse_collisions
from slsweep.schema.variables import Status
from slsweep.store import instances, layout, provenance, structure, user_arrays
from slsweep.store.arrays import Array, Index, outer
from slsweep.store.cells import batches, cells_of, is_vouched, write_checksums
from slsweep.store.grid import extended, label_on_new_axis, positions_in
from slsweep.store.layout import has_status, is_blank
from slsweep.store.place import Store, locate
from slsweep.store.tree import FORMAT_VERSION, Tree
from slsweep.sweep import ConflictError, merge_records

_MOST_STANDARD_ERRORS = 10
"""Two estimates that differ by more are not of one quantity. A merge may compare 10⁷ pairs, whose errors are themselves
estimated from few batches. Student's t with 30 degrees of freedom exceeds 10 with a chance of 5·10⁻¹¹."""
_ROUNDING = 1e-6
"""Exact values from two machines or two methods may differ by this much, relative to their size or to 1."""

_WORST_TO_BEST = (
    (Status.UNREQUESTED,),
    (Status.PENDING,),
    (Status.FAILED,),
    (Status.NOT_APPLICABLE,),
    (Status.UNCONVERGED,),
    (Status.PARTIAL, Status.CONVERGED),  # partial under a tight target can be the more precise
    (Status.EXACT,),
)
_RANK = np.array([next(k for k, alike in enumerate(_WORST_TO_BEST) if status in alike) for status in Status])

log = logging.getLogger("slsweep")


def merge(stores: Sequence[Store], out: Store) -> None:
    """Make a new store that holds the points of several others. It resumes and extends like any store.

    Values are copied bit for bit. Of a point that several stores hold, the result with the smaller errors is kept.
    The stores may differ in their values, instances, sections, dynamics, budgets and targets, and are not changed.

    Parameters
    ----------
    stores : list of str or path
        The paths or URLs of two or more stores.
    out : str or path
        Where to make the new store.

    Raises
    ------
    slsweep.InputError
        If the stores differ in their seed, their models or any other setting, or if values that they share disagree
        far beyond their errors.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for size in (4, 6):
    ...         sweep = {"model": {"family": "ising", "graph": "cycle", "size": size, "beta": 0.3}}
    ...         results = slsweep.run(sweep, f"{folder}/{size}.zarr", workers=0, report=False)
    ...     slsweep.store.merge([f"{folder}/4.zarr", f"{folder}/6.zarr"], f"{folder}/both.zarr")
    ...     slsweep.open(f"{folder}/both.zarr")["size"].values.tolist()
    [4, 6]
    """
    if isinstance(stores, str) or not isinstance(stores, Sequence) or len(stores) < 2:
        raise InputError("give two or more stores to merge")
    sources = [Tree.existing(locate(store)) for store in stores]
    place = locate(out)
    taken = InputError(f"there is a store at {place.name} already; merge into a new path")
    if Tree(place).attrs:
        raise taken
    with place.lock():
        if (tree := Tree(place)).attrs:
            raise taken
        Merge(tree, sources).write()
    for source in sources:
        if names := list(user_arrays.find(source, source.place.names())):
            log.warning("left out of the merge, as slsweep did not write them: %s in %s", names, source.place.name)


class Merge:
    """Making one compares the sources and declares the new store in memory. `write` then copies the values."""

    def __init__(self, tree: Tree, sources: list[Tree]) -> None:
        self._tree = tree
        self._sources = sources
        self._describe()
        self._labels: dict[str, NDArray[Any]] = {}
        self._placed: list[dict[str, dict[str, NDArray[Any]]]] = [{} for _ in sources]
        """For each source and section, the label of its cells on each axis that only other sources have."""
        self._section_dims = self._join_coordinates()
        for number in range(len(sources)):
            self._copy_coordinates(number)
        self._owners = {section: self._choose(section) for section in tree.sections}
        """For each cell of each section, the number of the source whose result is kept."""

    def _refuse(self, number: int, reason: str) -> InputError:
        earlier = " and ".join(source.place.name for source in self._sources[:number])
        return InputError(f"cannot merge {self._sources[number].place.name} with {earlier}: {reason}")

    def _describe(self) -> None:
        """Join the sources' settings, sweep files and hashes into the new store's attributes, or refuse them."""
        first = self._sources[0]
        record = first.settings
        files: list[dict[str, str]] = []
        hashes: dict[str, str] = {}
        for number, source in enumerate(self._sources):
            source.require_own()
            if unknown := set(source.sections) - SECTIONS.keys():
                raise InputError(f"{source.place.name} has the section [{min(unknown)}]; upgrade slsweep to merge it")
            try:
                record = merge_records(record, source.settings)
            except ConflictError as conflict:
                raise self._refuse(number, conflict.between_stores) from None
            files += [file for file in provenance.sweep_files(source.attrs) if file not in files]
            hashes |= json.loads(source.attrs["input_hashes"])
        self._tree.attrs = {key: first.attrs[key] for key in ("name", "sweep_file", "hamiltonian", "model_dims")} | {
            "format_version": FORMAT_VERSION,
            "slsweep_version": slsweep.__version__,
            "sweep_files": json.dumps(files),
            "input_hashes": json.dumps(hashes),
            "sections": " ".join(name for name in SECTIONS if name in record["sections"]),
            "settings": json.dumps(record),
        }

    def _join_coordinates(self) -> dict[str, tuple[str, ...]]:
        """Find the labels along every dimension, and return the dimensions of each section's cells."""
        tree = self._tree
        for source in self._sources:
            for dim in (path for path in source.arrays() if source[path].dims == (path,)):
                self._add_labels(dim, source[dim].read())
        for dim in tree.model_dims:
            self._labels[dim].sort()
            refuse_collisions(f"cannot merge the values of {dim}", self._labels[dim].tolist())
        section_dims = {}
        for section in tree.sections:
            path = layout.status_path(section)
            holders = {number: source for number, source in enumerate(self._sources) if path in source.nodes}
            dims = dict.fromkeys([*tree.model_dims, *(dim for source in holders.values() for dim in source[path].dims)])
            section_dims[section] = tuple(dims)
            for number, source in holders.items():
                placed = self._placed[number][section] = {}
                for axis in (axis for axis in dims if axis not in source[path].dims):
                    settings = SECTIONS[section].model_construct()
                    placed[axis] = label_on_new_axis(source, settings, axis, self._labels[axis])
                    self._add_labels(axis, placed[axis])
        for dim, labels in self._labels.items():
            attrs = next(source[dim].attrs for source in self._sources if dim in source.nodes)
            structure.put_array(tree, dim, (dim,), labels, attrs)
        return section_dims

    def _add_labels(self, dim: str, labels: NDArray[Any]) -> None:
        self._labels[dim] = extended(self._labels.get(dim, labels), labels)

    def _positions(self, number: int, array: Array) -> dict[str, NDArray[np.intp]]:
        """Where a source's array lies along each dimension of the new store's."""
        source = self._sources[number]
        positions = {dim: np.arange(length) for dim, length in array.sizes.items()}
        labels = {dim: source[dim].read() for dim in array.dims if dim in self._labels}
        labels |= self._placed[number].get(array.section or "", {})
        return positions | {dim: positions_in(self._labels[dim], along) for dim, along in labels.items()}

    def _declare_like(self, array: Array) -> Array:
        """Return the new store's array for one of a source, after declaring it if it is the first of its name."""
        tree = self._tree
        if array.path not in tree.nodes:
            if array.section:
                lead = array.tree[layout.status_path(array.section)].dims
                dims = [*self._section_dims[array.section], *array.dims[len(lead) :]]
            else:
                dims = [dim for dim in tree.model_dims if dim in array.dims] or list(array.dims)
            sizes = {dim: len(self._labels[dim]) if dim in self._labels else array.sizes[dim] for dim in dims}
            add = provenance.add_result if array.section and "/" not in array.path else structure.add_array
            add(tree, array.path, sizes, array.dtype, array.attrs)
        return tree[array.path]

    def _copy_coordinates(self, number: int) -> None:
        """Copy what describes the models: their words, sites and hashes."""
        source = self._sources[number]
        asked = np.zeros([source[dim].shape[0] for dim in source.model_dims], bool)
        for section in source.sections:
            status = source.statuses(section)
            asked |= (status != Status.UNREQUESTED).any(axis=tuple(range(asked.ndim, status.ndim)))
        for array in map(source.__getitem__, source.arrays()):
            group, _, name = array.path.rpartition("/")
            is_repeated = group and name in source.nodes
            if array.section or not array.is_copied or is_repeated or array.path in self._labels:
                continue
            target = self._declare_like(array)
            order = [array.dims.index(dim) for dim in target.dims]
            positions = self._positions(number, array)
            cells = outer([positions[dim] for dim in target.dims])
            whole, values = target.read(), array.read().transpose(order)
            stored = whole[cells]
            if (
                array.path == layout.INSTANCE_HASH
                and (clash := (stored != values) & (stored != 0) & (values != 0)).any()
            ):
                where = layout.point_text(source.labels_at(target.dims, np.argwhere(clash)[0]))
                raise self._refuse(number, f"their models differ, at {where or 'their one point'}")
            # Where no file asked for a point, a store may hold the number of sites of a neighbour.
            trusted = np.array(True)
            if set(array.dims) <= set(source.model_dims):
                others = tuple(k for k, dim in enumerate(source.model_dims) if dim not in array.dims)
                trusted = np.asarray(asked.any(axis=others)).transpose(order)
            whole[cells] = np.where(~is_blank(values) & (trusted | is_blank(stored)), values, stored)
            target.write(whole)

    def _moved(self, number: int, section: str, index: Index) -> Index:
        """Where cells of a source lie in the new store."""
        status = self._sources[number][layout.status_path(section)]
        positions = self._positions(number, status)
        along = dict(zip(status.dims, index, strict=True))
        zeros = np.zeros(index.shape[1], np.intp)
        moved = [positions[dim][along.get(dim, zeros)] for dim in self._section_dims[section]]
        return np.array(moved, np.intp).reshape(len(moved), index.shape[1])

    def _choose(self, section: str) -> NDArray[np.intp]:
        """Declare a section with its statuses, and return the number of the source to keep at each cell, or -1."""
        sizes = {dim: len(self._labels[dim]) for dim in self._section_dims[section]}
        structure.add_section(self._tree, section, sizes)
        shape = tuple(sizes.values())
        status = np.full(shape, Status.UNREQUESTED, np.int8).ravel()
        owner = np.full(status.size, -1)
        cell_in_owner = np.zeros(status.size, np.intp)
        for number, source in enumerate(self._sources):
            if section not in source.sections:
                continue
            codes = source.statuses(section)
            index = cells_of(codes != Status.UNREQUESTED)
            cells = _flat(index, codes.shape)
            targets = _flat(self._moved(number, section, index), shape)
            new = codes.ravel()[cells]
            wins = _RANK[new] > _RANK[status[targets]]
            for other in range(number):
                shared = np.flatnonzero((owner[targets] == other) & ~has_status(new, layout.MISSING))
                shared = shared[~has_status(status[targets[shared]], layout.MISSING)]
                if shared.size:
                    votes = self._compare(section, other, cell_in_owner[targets[shared]], number, cells[shared])
                    wins[shared] |= (votes > 0) & (_RANK[new[shared]] == _RANK[status[targets[shared]]])
            status[targets[wins]] = new[wins]
            owner[targets[wins]] = number
            cell_in_owner[targets[wins]] = cells[wins]
        self._tree[layout.status_path(section)].write(status.reshape(shape))
        return owner

    def _compare(
        self, section: str, first: int, first_cells: NDArray[np.intp], second: int, second_cells: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """Refuse shared results that disagree. Return, for each, by how many variables the second is more precise."""
        pair = self._sources[first], self._sources[second]
        shapes = [source[layout.status_path(section)].shape for source in pair]
        indices = [_unflat(cells, shape) for cells, shape in zip((first_cells, second_cells), shapes, strict=True)]
        names = set.intersection(*(set(provenance.results_of(source, section)) for source in pair))
        names = {
            name for name in names if len({s[name].shape[len(n) :] for s, n in zip(pair, shapes, strict=True)}) == 1
        }
        votes = np.zeros(first_cells.size)

        def read(path: str, rows: NDArray[np.intp]) -> NDArray[np.float64]:
            """The values as (store, cell, any own dimensions together)."""
            both = [source[path].read_cells(index[:, rows]) for source, index in zip(pair, indices, strict=True)]
            return np.array(both).reshape(2, rows.size, -1)

        estimates = [(name, f"{name}_err") for name in sorted(names) if f"{name}_err" in names]
        brackets = [(name, name[:-5] + "upper") for name in sorted(names) if name.endswith("_lower")]
        for one, two in (paths for paths in estimates + brackets if paths[1] in names):
            for rows in batches(indices[0], [pair[0][one]] * 8):
                is_estimate = two.endswith("_err")
                widths, apart = (_compare_estimates if is_estimate else _compare_brackets)(
                    read(one, rows), read(two, rows)
                )
                # A curve with errors may follow whichever mode its run found, so only single values must agree.
                if apart.any() and not (is_estimate and apart.shape[1] > 1):
                    dims = pair[1][layout.status_path(section)].dims
                    cell = indices[1][:, rows[apart.any(axis=1).argmax()]]
                    where = layout.point_text(pair[1].labels_at(dims, cell)) or "their one point"
                    name = one.removesuffix("_lower")
                    raise self._refuse(second, f"their values of {name} disagree far beyond their errors, at {where}")
                widths = np.where(np.isnan(widths), np.inf, widths)
                votes[rows] += (widths[1] < widths[0]).mean(axis=1) - (widths[1] > widths[0]).mean(axis=1)
        if all(layout.budget_path(section) in source.nodes for source in pair):
            budgets = read(layout.budget_path(section), np.arange(votes.size))[..., 0]
            votes[(votes == 0) & (budgets[1] > budgets[0])] = 1
        return votes

    def write(self) -> None:
        """Copy the input files and the chosen results into the new store, add their checksums, and commit it."""
        tree = self._tree
        tree.begin()
        for number, source in enumerate(self._sources):
            for path in source.arrays():
                if layout.group_of(path) == layout.INPUTS and path not in tree.nodes:
                    self._declare_like(source[path]).write(source[path].read())
            for section in source.sections:
                self._copy_section(number, section)
        for section in tree.sections:
            write_checksums(tree, section)
        instances.declare(tree)
        structure.repeat_coordinates(tree)
        tree.commit()

    def _copy_section(self, number: int, section: str) -> None:
        """Copy the cells of a section at which this source's result is the one to keep.

        Each store numbers the versions and the targets of its cells in its own way, so those codes are translated. The
        statuses were written when the results were chosen, and the checksums are computed afterwards.
        """
        tree, source = self._tree, self._sources[number]
        shape = tree[layout.status_path(section)].shape
        index = cells_of(source.statuses(section) != Status.UNREQUESTED)
        moved = self._moved(number, section, index)
        kept = self._owners[section][_flat(moved, shape)] == number
        index, moved = index[:, kept], moved[:, kept]
        records = [
            layout.status_path,
            layout.version_path,
            layout.target_path,
            layout.checksum_path,
            layout.unlisted_path,
        ]
        for path in source.arrays(section):
            if path not in [record(section) for record in records]:
                self._copy_cells(number, source[path], index, moved)

        vouched = is_vouched(source, section, index)
        index, moved = index[:, vouched], moved[:, vouched]
        versions = source[layout.version_path(section)]
        codes = [0] + [
            provenance.version_code(
                tree, section, word.partition("+")[0], provenance.computed_by(source, section, word)
            )
            for word in versions.flags[1:]
        ]
        tree[versions.path].write_cells(moved, np.array(codes, np.int16)[versions.read_cells(index)])
        targets = provenance.target_codes(tree, section, provenance.target_words(source, section))
        if (path := layout.target_path(section)) in tree.nodes:
            stored = source[path].read_cells(index) if path in source.nodes else np.zeros(index.shape[1], np.intp)
            tree[path].write_cells(moved, targets[stored])

    def _copy_cells(self, number: int, array: Array, index: Index, moved: Index) -> None:
        """Copy some cells of a source's array to where they lie in the new store, a chunk at a time."""
        target = self._declare_like(array)
        positions = self._positions(number, array)
        own = [positions[dim] for dim in array.dims[len(index) :]]
        codes = structure.flag_codes(target, array.flags) if array.flags else None
        for chunk, rows, inner in array.grouped(index):
            if (block := array.load(chunk)) is not None:
                values = np.full((rows.size, *target.shape[len(moved) :]), target.fill, target.dtype)
                values[outer([np.arange(rows.size), *own])] = block[None][inner]
                target.write_cells(moved[:, rows], values if codes is None else codes[values])


def _compare_estimates(values: NDArray[Any], errors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return each store's errors, and where the two values are too far apart."""
    with np.errstate(invalid="ignore"):
        allowed = _MOST_STANDARD_ERRORS * np.hypot(*errors) + _ROUNDING * np.maximum(np.abs(values).min(axis=0), 1)
        return np.where(np.isnan(values), np.nan, errors), np.abs(values[0] - values[1]) > allowed


def _compare_brackets(lower: NDArray[Any], upper: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return each store's widths, and where the gap between the two brackets is wider than both together."""
    with np.errstate(invalid="ignore"):
        widths = upper - lower
        allowed = np.abs(widths).sum(axis=0) + _ROUNDING * np.maximum(np.abs(upper).min(axis=0), 1)
        return widths, lower.max(axis=0) - upper.min(axis=0) > allowed


def _flat(index: Index, shape: Sequence[int]) -> NDArray[np.intp]:
    """The numbers of cells in C order. The extra axis serves a section without dimensions."""
    return np.ravel_multi_index((np.zeros(index.shape[1], np.intp), *index), (1, *shape))


def _unflat(cells: NDArray[np.intp], shape: Sequence[int]) -> Index:
    return np.array(np.unravel_index(cells, (1, *shape)))[1:]
