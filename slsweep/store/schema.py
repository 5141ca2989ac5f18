"""What a sweep needs of a store: its coordinates, arrays and attributes, added to what is there."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import slsweep
from slsweep.dynamics import SETTINGS
from slsweep.measurements import SECTIONS
from slsweep.schema.section import Section
from slsweep.schema.targets import target_word
from slsweep.schema.variables import Variable
from slsweep.store import instances, layout, provenance, structure
from slsweep.store.arrays import outer
from slsweep.store.grid import Grid
from slsweep.store.layout import DIAGNOSTICS, INPUTS, SITE_DIMS, SITE_SET
from slsweep.store.structure import put_array
from slsweep.store.tree import FORMAT_VERSION, Tree
from slsweep.sweep import Point, Sweep, extend, grid_points

_DIMENSIONS = {
    "dynamics": ("Markov chain", "1"),
    "scheme": ("localization scheme", "1"),
    "time": ("time", "sweeps"),
    "waiting_time": ("waiting time", "sweeps"),
    "window_end": ("end of the time window", "sweeps"),
    "pinned": ("number of pinned sites", "sites"),
    "pinned_fraction": ("fraction of sites pinned", "1"),
    "order_bin": ("size of the order parameter, at the middle of the bin", "1"),
    "distance": ("distance along an axis", "cells"),
    "progress": ("progress along the localization", "1"),
    **dict.fromkeys(SITE_DIMS, ("site", "1")),
    **{name: (setting.description, setting.units) for name, setting in SETTINGS.items()},
}
"""The long names and units of the sections' dimensions. One that is not here goes by its own name."""


class Schema:
    """Making one checks the sweep against the store. Nothing here writes a file."""

    def __init__(self, tree: Tree, sweep: Sweep) -> None:
        self.tree = tree
        self.sweep = sweep
        if tree.attrs:
            self.record = extend(tree.settings, sweep, {dim: tree[dim].read().tolist() for dim in tree.model_dims})
            instances.check_sweep(tree, sweep)
        else:
            self.record = sweep.record()
        self.grid = Grid(tree, sweep)
        self.marks: dict[tuple[str, int | None], dict[str, Any]] = {}
        """For each section and each of its `efforts`, what this run writes at a cell: its version and its target."""

    def restarted_sections(self) -> list[str]:
        """The sections whose checkpoints this sweep cannot use, because their target or their dimensions change."""
        stored = self.tree.settings["sections"] if self.tree.attrs else {}
        return [
            name
            for name in self.sweep.sections.keys() & stored.keys()
            if self.grid.placed[name] or target_word(stored[name]) != target_word(self.record["sections"][name])
        ]

    def declare(self) -> list[Callable[[], None]]:
        """Add the sweep to the tree. Returns the jobs that write chunks of values, to be run before the commit."""
        tree, grid = self.tree, self.grid
        for name in self.sweep.sections.keys() & tree.sections:  # while the tree still has the earlier settings
            provenance.target_codes(tree, name, [target_word(self.record["sections"][name])])
        jobs = structure.grow(tree, grid.sizes(list(grid.axes)), grid.section_dims, grid.placed)
        self._describe()
        self._declare_coordinates()
        instances.declare(tree)
        for section in self.sweep.sections.values():
            self._declare_section(section)
        structure.repeat_coordinates(tree)
        for name, data in self.sweep.attachments().items():
            if (path := f"{INPUTS}/{name}") not in tree.nodes:
                structure.add_array(tree, path, {f"byte_{name}": len(data)}, np.uint8, {})
                jobs.append(partial(tree[path].write, np.frombuffer(data, np.uint8)))
        return jobs

    def _describe(self) -> None:
        """Record this sweep in the store's attributes, beside the files and input hashes of the earlier ones."""
        sweep, attrs = self.sweep, self.tree.attrs
        files = provenance.sweep_files(attrs)
        file = {"name": sweep.name, "text": sweep.text, "slsweep_version": slsweep.__version__}
        attrs |= {
            "format_version": FORMAT_VERSION,
            "slsweep_version": slsweep.__version__,
            "name": sweep.name,
            "sweep_file": sweep.text,
            "sweep_files": json.dumps(files if file in files else [*files, file]),
            "hamiltonian": sweep.hamiltonian,
            "input_hashes": json.dumps(json.loads(attrs.get("input_hashes", "{}")) | sweep.hashes),
            "sections": " ".join(
                name for name in SECTIONS | self.record["sections"] if name in self.record["sections"]
            ),
            "model_dims": " ".join(self.grid.dims),
            "settings": json.dumps(self.record),
        }
        if sweep.outcomes is not None:
            attrs["refine"] = json.dumps(sweep.outcomes)

    def _declare_coordinates(self) -> None:
        """Write the labels of every dimension, the model's fixed keys, and what is known of each graph."""
        tree, sweep, grid = self.tree, self.sweep, self.grid
        for dim in grid.dims:
            put_array(tree, dim, (dim,), grid.axes[dim], _attrs(*sweep.describe(dim)))
        for name, word in sweep.words.items():
            put_array(tree, name, (), np.array(word, object), _attrs(*sweep.describe(name)))
        self._put_over_sites("n_sites", sweep.n_sites, np.int64, sweep.describe("n_sites"))
        for name in sweep.recipe.structure(next(sweep.points())):
            find = partial(lambda name, point: sweep.recipe.structure(point)[name], name)
            self._put_over_sites(name, find, float, sweep.describe(name))
        self._put_over_sites(SITE_SET, sweep.sites_key, object, ("group that holds the matrices of these sites", "1"))
        if sweep.instance_files:
            stored = list(tree["file"].read()) if "file" in tree.nodes else []
            files = np.array([*sweep.instance_files, *stored[len(sweep.instance_files) :]], object)
            put_array(tree, "file", ("instance",), files, _attrs(*sweep.describe("file")))
        for dim in (dim for dim in grid.axes if dim not in grid.dims):
            put_array(tree, dim, (dim,), grid.axes[dim], _dimension_attrs(dim))

    def _put_over_sites(self, path: str, find: Callable[[Point], Any], dtype: type, about: tuple[str, str]) -> None:
        """Store a property of each point's sites. A point that no file has asked for gets its nearest neighbour's."""
        tree, sweep = self.tree, self.sweep
        dims = tree[path].dims if path in tree.nodes else [dim for dim in self.grid.dims if dim in sweep.site_dims]
        if path not in tree.nodes:
            structure.add_array(tree, path, self.grid.sizes(dims), dtype, _attrs(*about))
        points = list(grid_points({dim: sweep.dims[dim] for dim in dims}))
        nearest = [sweep.nearest_requested(point) for point in points]
        whole = tree[path].read()
        cells = outer([self.grid.positions[dim] for dim in dims])
        stored = whole[cells]
        requested = np.reshape([point is other for point, other in zip(points, nearest, strict=True)], stored.shape)
        found: NDArray[Any] = np.array([find(point) for point in nearest], dtype).reshape(stored.shape)
        whole[cells] = np.where(requested | layout.is_blank(stored), found, stored)
        tree[path].write(whole)

    def _declare_section(self, section: Section) -> None:
        """Add a section's status and any arrays that the store lacks, and find the codes that mark this run's cells.

        The codes say which version of slsweep computed a cell, and with which targets.
        """
        tree, name = self.tree, section.name
        structure.add_section(tree, name, self.grid.sizes(self.grid.section_dims[name]))
        variables = section.variables(self.sweep.family)
        for variable in variables:
            attrs = variable.attrs | {"section": name}
            if variable.name in tree.nodes:
                tree[variable.name].attrs.update(long_name=variable.long_name, units=variable.units)
            else:
                provenance.add_result(tree, variable.name, self._sizes(name, variable), _dtype(variable), attrs)
        version = provenance.version_code(tree, name, slsweep.__version__, {variable.name for variable in variables})
        efforts = list(self.sweep.efforts(name))
        words = [target_word(self.record["sections"][name] | ({"ess": ess} if ess else {})) for ess in efforts]
        for ess, code in zip(efforts, provenance.target_codes(tree, name, words), strict=True):
            self.marks[name, ess] = {layout.version_path(name): np.int16(version)}
            if layout.target_path(name) in tree.nodes:
                self.marks[name, ess][layout.target_path(name)] = code

    def _sizes(self, section: str, variable: Variable, shape: tuple[int, ...] = ()) -> dict[str, int]:
        """The sizes of a variable's array. A dimension that is not among the section's `coords` takes `shape`."""
        known = self.grid.own_positions[section]
        own = {dim: len(self.grid.axes[dim]) if dim in known else shape[k] for k, dim in enumerate(variable.dims)}
        return self.grid.sizes(self.grid.section_dims[section]) | own

    def column(self, section: Section, path: str, values: NDArray[Any]) -> NDArray[Any]:
        """Return a column of results as its array holds them. An array of diagnostics is declared when first needed."""
        name = path.removeprefix(f"{DIAGNOSTICS}/")
        if path == layout.error_path(section.name):
            variable = Variable(name, f"why [{section.name}] failed")
        elif path == layout.budget_path(section.name):
            variable = Variable(name, f"budget with which [{section.name}] fell short", "sweeps")
        else:
            variables = (*section.variables(self.sweep.family), *section.diagnostic_variables())
            variable = next(variable for variable in variables if variable.name == name)
        if path not in self.tree.nodes:
            self._add_to_group(section, path, variable, values.dtype, values.shape[1:])
            for dim, labels in section.diagnostic_coords().items():
                if dim in variable.dims:
                    put_array(self.tree, f"{DIAGNOSTICS}/{dim}", (dim,), labels, _dimension_attrs(dim))
        if variable.flags:
            values = structure.flag_codes(self.tree[path], variable.flags)[values]
        return self._placed(section, path, variable, values)

    def site_column(self, section: Section, point: Point, name: str, values: NDArray[Any]) -> tuple[str, NDArray[Any]]:
        """Return the path of the array for one point's value of a site variable, and the value as a row of it."""
        tree = self.tree
        group = self.sweep.sites_key(point)
        variable = next(variable for variable in section.site_variables() if variable.name == name)
        if (path := f"{group}/{name}") not in tree.nodes:
            labels = self.sweep.labels(point)
            labels = labels if labels.dtype.kind == "i" else labels.astype(object)
            for dim in (dim for dim in SITE_DIMS if dim in variable.dims or dim == SITE_DIMS[0]):
                put_array(tree, f"{group}/{dim}", (dim,), labels, _dimension_attrs(dim))
            self._add_to_group(section, path, variable, values.dtype, values.shape)
        return path, self._placed(section, path, variable, values[None])

    def _add_to_group(
        self, section: Section, path: str, variable: Variable, dtype: DTypeLike, shape: tuple[int, ...] = ()
    ) -> None:
        attrs = variable.attrs | {"section": section.name}
        structure.add_array(self.tree, path, self._sizes(section.name, variable, shape), dtype, attrs)
        structure.add_coordinates(self.tree, layout.group_of(path), self.tree.nodes[path]["dimension_names"])

    def _placed(self, section: Section, path: str, variable: Variable, rows: NDArray[Any]) -> NDArray[Any]:
        """Move values to where their labels lie along the variable's own dimensions, which may have more in store."""
        known = self.grid.own_positions[section.name]
        lengths = rows.shape[1:]
        positions = [
            known[dim][:n] if dim in known else np.arange(n) for dim, n in zip(variable.dims, lengths, strict=True)
        ]
        shape = tuple(self.tree.nodes[path]["shape"][len(self.grid.section_dims[section.name]) :])
        if shape == lengths and all((along == np.arange(along.size)).all() for along in positions):
            return rows
        placed = np.full((len(rows), *shape), layout.blank(rows.dtype), rows.dtype)
        placed[outer([np.arange(len(rows)), *positions])] = rows
        return placed


def _dtype(variable: Variable) -> type:
    return np.int8 if variable.flags else float


def _attrs(long_name: str, units: str) -> dict[str, str]:
    return {"long_name": long_name, "units": units}


def _dimension_attrs(dim: str) -> dict[str, str]:
    return _attrs(*_DIMENSIONS.get(dim, (dim.replace("_", " "), "1")))
