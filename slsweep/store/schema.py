"""What a sweep needs of a store: its coordinates, arrays and attributes, added to what is there."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import slsweep
from slsweep.measurements import SECTIONS
from slsweep.measurements.covariance.schema import MATRICES
from slsweep.schema.section import Section
from slsweep.schema.variables import Variable, status_of
from slsweep.store import layout
from slsweep.store.grid import Grid
from slsweep.store.layout import DIAGNOSTICS, INPUTS, SITE_SET
from slsweep.store.tree import FORMAT_VERSION, Tree, in_parallel
from slsweep.sweep import Sweep, extend, grid_points

_AXES = {
    "dynamics": ("Markov chain", "1"),
    "scheme": ("localization scheme", "1"),
    "tau": ("localization time of one step of the Gaussian dynamics", "1"),
    "theta": ("tilt of the field dynamics", "1"),
    "block_size": ("sites in a block", "sites"),
    "step": ("step size of the restricted Gaussian dynamics", "1"),
    "inner_sweeps": ("sweeps inside one step (inf is exact)", "sweeps"),
    "time": ("time", "sweeps"),
    "theorem": ("theorem", "1"),
    "pinned": ("number of pinned sites", "sites"),
    "pinned_fraction": ("fraction of sites pinned", "1"),
    "progress": ("progress along the localization", "1"),
    "site_i": ("site", "1"),
    "site_j": ("site", "1"),
}


class Schema:
    """Making one checks the sweep against the store and writes nothing."""

    def __init__(self, tree: Tree, sweep: Sweep) -> None:
        self.tree, self.sweep = tree, sweep
        self.dims: tuple[str, ...] = tuple(tree.attrs.get("model_dims", " ".join(sweep.dims)).split())
        if tree.attrs:
            stored = {dim: tree[dim].read().tolist() for dim in self.dims}
            self._record = extend(json.loads(tree.attrs["settings"]), sweep, stored)
        else:
            self._record = sweep.record()
        self.grid = Grid(tree, sweep, self.dims)

    def declare(self) -> dict[str, NDArray[Any]]:
        """Add the sweep to the tree, and give what must be written before that is committed."""
        tree, sweep = self.tree, self.sweep
        site_sets = self._over_sites(SITE_SET, sweep.sites_key, object)
        self._shared = self._model_coordinates()
        tree.resize({name: len(values) for name, values in self.grid.axes.items()})
        contents = {SITE_SET: site_sets[1]}
        self._declare_whole(SITE_SET, *site_sets, ("group that holds the matrices of these sites", "1"))
        for group in dict.fromkeys(["", DIAGNOSTICS, *layout.matrix_groups(tree.nodes)]):
            contents |= self._declare_coordinates(group)
        contents |= self._declare_inputs()
        for section in sweep.sections.values():
            self._declare_section(section)
        self._describe()
        return contents

    def _describe(self) -> None:
        sweep, attrs = self.sweep, self.tree.attrs
        attrs |= {
            "format_version": FORMAT_VERSION,
            "slsweep_version": slsweep.__version__,
            "name": sweep.name,
            "sweep_file": sweep.text,
            "hamiltonian": sweep.hamiltonian,
            "input_hashes": json.dumps(json.loads(attrs.get("input_hashes", "{}")) | sweep.hashes),
            "sections": " ".join(name for name in SECTIONS if name in self._record["sections"]),
            "model_dims": " ".join(self.dims),
            "settings": json.dumps(self._record),
        }

    def _over_sites(self, path: str, find: Any, dtype: type) -> tuple[tuple[str, ...], NDArray[Any]]:
        """A property of the sites, for the sweep's points and as stored for the others."""
        dims = tuple(dim for dim in self.dims if dim in self.sweep.site_dims)
        whole = self.grid.padded(path, dims, dtype)
        found = [find(point) for point in grid_points({dim: self.sweep.dims[dim] for dim in dims})]
        cells = [self.grid.positions[dim] for dim in dims]
        whole[(*np.ix_(*cells), ...)] = np.array(found, dtype).reshape([len(along) for along in cells])
        return dims, whole

    def _model_coordinates(self) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
        sweep = self.sweep
        shared: dict[str, Any] = {dim: ((dim,), self.grid.axes[dim]) for dim in self.dims}
        shared |= {name: ((), np.array(word, object)) for name, word in sweep.words.items()}
        shared["n_sites"] = self._over_sites("n_sites", sweep.n_sites, np.int64)
        for name in sweep.recipe.structure(next(grid_points(sweep.dims))):
            shared[name] = self._over_sites(
                name, lambda point, name=name: sweep.recipe.structure(sweep.nearest_requested(point))[name], float
            )
        if sweep.instance_files:
            stored = list(self.tree["file"].read()) if "file" in self.tree.nodes else []
            files = [*sweep.instance_files, *stored[len(sweep.instance_files) :]]
            shared["file"] = (("instance",), np.array(files, object))
        return shared

    def _declare_coordinates(self, group: str) -> dict[str, NDArray[Any]]:
        """Every group repeats the coordinates, so that `sel` works in it."""
        prefix, contents = f"{group}/" if group else "", {}
        for name, (dims, values) in self._shared.items():
            contents[prefix + name] = values
            self._declare_whole(prefix + name, dims, values, self.sweep.describe(name))
        for name in self.grid.axes:
            if name not in self.dims and (not group or prefix + name in self.tree.nodes):
                contents[prefix + name] = self.grid.axes[name]
                self._declare_whole(prefix + name, (name,), self.grid.axes[name], _AXES[name])
        others = {"coordinates": " ".join(name for name in self._shared if name not in self.dims)}
        if group:
            self.tree.add_group(group, others)
        else:
            self.tree.attrs |= others
        return contents

    def _declare_whole(self, path: str, dims: Sequence[str], values: NDArray[Any], about: tuple[str, str]) -> None:
        if path not in self.tree.nodes:
            chunks = layout.chunk_shape(values.shape, [round(1024 ** (1 / len(dims))) for _ in dims], (), float)
            sizes = dict(zip(dims, values.shape, strict=True))
            self.tree.add_array(path, sizes, chunks, values.dtype, {"long_name": about[0], "units": about[1]})

    def _declare_inputs(self) -> dict[str, NDArray[Any]]:
        contents = {}
        for name, data in self.sweep.attachments().items():
            if (path := f"{INPUTS}/{name}") not in self.tree.nodes:
                self.tree.add_group(INPUTS, {})
                self.tree.add_array(path, {f"byte_{name}": len(data)}, [min(len(data), 2**24)], np.uint8, {})
                contents[path] = np.frombuffer(data, np.uint8)
        return contents

    def _declare_section(self, section: Section) -> None:
        for variable in (*section.variables(self.sweep.family), status_of(section.name)):
            self._declare(variable.name, section, variable, np.int8 if variable.flags else float)
        path = layout.version_path(section.name)
        versions = self.tree[path].attrs["flag_meanings"].split() if path in self.tree.nodes else ["none"]
        flags = tuple(dict.fromkeys([*versions, slsweep.__version__]))
        variable = Variable(path, f"version of slsweep that computed [{section.name}]", flags=flags)
        self._declare(path, section, variable, np.int16)

    def _declare(self, path: str, section: Section, variable: Variable, dtype: type, own: Sequence[int] = ()) -> None:
        attrs = variable.attrs | {"section": section.name}
        if path in self.tree.nodes:
            self.tree[path].attrs.update(attrs)
            return
        lead = {dim: len(self.grid.axes[dim]) for dim in (*self.dims, *section.axes())}
        own = own or [len(self.grid.axes[dim]) for dim in variable.dims]
        alone = "size" if variable in MATRICES else None  # the other sizes are in other groups
        lengths = [1 if dim == alone else length for dim, length in lead.items()]
        room = [1 if dim == alone else self._room(dim) for dim in lead]
        chunks = layout.chunk_shape(lengths, room, own, dtype)
        self.tree.add_array(path, lead | dict(zip(variable.dims, own, strict=True)), chunks, dtype, attrs)

    def _room(self, dim: str) -> int:
        """How many values a dimension is likely to reach. The last is the temperature or the fugacity."""
        if dim not in self.dims:
            return 1
        return 256 if dim == list(self.sweep.dims)[-1] else 32 if dim == "instance" else 4

    def add_diagnostic(self, path: str, section: Section) -> None:
        """Declare an array of the diagnostics group, which holds only those that were ever needed."""
        name = path.removeprefix(f"{DIAGNOSTICS}/")
        known = {variable.name: variable for variable in section.variables(self.sweep.family)}
        if path == layout.error_path(section.name):
            variable, dtype = Variable(name, f"why [{section.name}] failed"), object
        elif path == layout.budget_path(section.name):
            variable, dtype = Variable(name, f"budget with which [{section.name}] fell short", "sweeps"), float
        else:
            variable, dtype = known[name], np.int8 if known[name].flags else float
        for dim in (*section.axes(), *variable.dims):
            self._add_whole(f"{DIAGNOSTICS}/{dim}", dim, self.grid.axes[dim])
        self._declare(path, section, variable, dtype)

    def add_matrices(self, group: str, section: Section, labels: NDArray[Any]) -> None:
        contents = self._declare_coordinates(group)
        in_parallel(lambda path: self.tree[path].write(contents[path]), contents)
        for dim in ("site_i", "site_j"):
            self._add_whole(f"{group}/{dim}", dim, labels if labels.dtype.kind == "i" else labels.astype(object))
        for variable in MATRICES:
            self._declare(f"{group}/{variable.name}", section, variable, np.float32, [len(labels)] * len(variable.dims))

    def _add_whole(self, path: str, dim: str, values: NDArray[Any]) -> None:
        if path not in self.tree.nodes:
            self._declare_whole(path, (dim,), values, _AXES[dim])
            self.tree[path].write(values)
