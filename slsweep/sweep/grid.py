"""A sweep: a grid of models, and what to measure on each."""

import copy
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import POINTS, check_count
from slsweep.schema.section import Section, Study
from slsweep.schema.targets import TARGETS
from slsweep.schema.values import spelling
from slsweep.sweep.chains import chain_fingerprints, own_chains, trial_points
from slsweep.sweep.functions import FunctionRecipe
from slsweep.sweep.observables import fingerprints
from slsweep.sweep.recipe import Recipe, keyed_seed
from slsweep.sweep.refinement import Refine, Request, refined_key
from slsweep.sweep.table import FILE_RULES, ModelTable, Point, grid_points

_UNREQUESTED, _AS_IN_FILE = -1, 0  # these stand beside real values of `ess` in `Sweep.efforts`


class Sweep:
    """What `load` makes of a sweep file. A point is a mapping with one value for each of `dims`.

    `dims` holds every numeric key, sorted, in an order in which neighbouring points share their couplings.
    `listed` are those written as a list or a range. `words` are the keys whose values are words.
    Where each size has its own number of instances, `dims` spans the largest, and only some points are `requested`.
    A pickled sweep carries the graphs of its files, and the user's functions, but not its `attachments`.

    `refine` holds the keys of `[refine]`, if the file has that section. Its points are then those of the `requests`
    that `with_requests` is given, and `file_dims` keeps the values that the file itself lists. `outcomes` say why
    it stopped in each row, and replace those of the store unless they are None.
    """

    def __init__(
        self,
        name: str,
        text: str,
        table: ModelTable,
        recipe: Recipe,
        sections: dict[str, Section],
        device: str,
        refine: Refine | None = None,
    ) -> None:
        self.device = device
        self.name = name
        self.text = text
        self.seed = table.seed
        self.dims = self.file_dims = table.dims
        self._rectangles = table.rectangles()
        self._counts = self._file_counts = table.counts if "instance" in table.dims else {}
        self.refine = refine
        self.requests: tuple[Request, ...] = ()
        self.outcomes: list[dict[str, Any]] | None = None
        self._counts_by_point: dict[tuple, int] = {}
        self.listed = frozenset(table.listed)
        self.words = table.words
        self.notes = tuple(table.notes)
        self.sections = sections
        self.recipe = recipe
        self.family = recipe.family
        self.hamiltonian = recipe.hamiltonian
        self.site_dims = recipe.site_dims
        self.hashes = {file.name: file.sha256 for file in table.inputs}
        self.instance_files = tuple(file.name for file in table.inputs)
        self._inputs = [
            {"name": file.name, "sha256": file.sha256}
            | ({} if file.sha256 in table.released_files else {"rules": FILE_RULES})
            for file in table.inputs
        ]
        self._attachments = {file.sha256: file.data for file in table.inputs}
        defining = sorted(self.words.keys() - {"format", "order_parameter"})
        self._identity = " ".join(f"{key}={self.words[key]}" for key in defining)
        self._sorted_dims = sorted(self.dims)
        if self.observables:
            self.sections = sections | {"equilibrium": self._with_vector_lengths(sections["equilibrium"])}

    def _with_vector_lengths(self, section: Section) -> Section:
        """Find which of the user's observables return vectors. They add a dimension to the store."""
        self.try_observables()
        points = self.site_points()
        smallest, largest = (section.for_sites(self.family, self.n_sites(point)) for point in (points[0], points[-1]))
        if smallest != largest:
            raise InputError("[equilibrium] observables: a vector must have the same length at every size")
        if clashes := largest.coords().keys() & {*self.dims, *self.observables}:
            raise InputError(f"[equilibrium] observables: the name '{clashes.pop()}' is taken by a vector's dimension")
        return largest

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_attachments": {}}

    @property
    def n_points(self) -> int:
        """The number of points in the whole grid, requested or not."""
        return prod(map(len, self.dims.values()))

    @property
    def n_instances(self) -> int:
        """The largest number of instances at any size. It is 1 if the model has no dimension `instance`."""
        return len(self.dims.get("instance", (0,)))

    @property
    def along(self) -> str:
        """The key along which `[refine]` searches."""
        return refined_key(self.file_dims, self.family)

    def file_instances(self, size: int) -> int:
        """Return the number of instances that the file asks for at this size."""
        return self._file_counts.get(size, len(self.file_dims.get("instance", (0,))))

    def with_requests(self, requests: Iterable[Request], outcomes: list[dict[str, Any]] | None = None) -> "Sweep":
        """Return this sweep with the points of the requests in place of those that its file lists.

        Requests at a size or a row that the file no longer lists are left out, as dropped values are in any sweep. The
        grid keeps every listed value, requested or not.
        """
        along = self.along
        sweep = copy.copy(self)
        sweep._attachments = self._attachments  # a copy is made as a pickle is, and so lacks them
        sweep.outcomes = outcomes
        sweep.requests = tuple(
            request
            for request in requests
            if request.at.keys() == self.dims.keys() - {along, "instance"}
            and all(value in self.file_dims[key] for key, value in request.at.items())
        )
        added = {value for request in sweep.requests for value in request.values}
        sweep.dims = self.file_dims | {along: tuple(sorted(added.union(self.file_dims[along])))}
        if "instance" in self.dims:
            sweep._counts = {size: self.file_instances(size) for size in self.dims["size"]}
            for request in sweep.requests:
                sweep._counts[request.at["size"]] = max(sweep._counts[request.at["size"]], request.instances)
            sweep.dims["instance"] = tuple(range(max(sweep._counts.values())))
        check_count(sweep.n_points, POINTS, "points", "[refine]: the values and instances that it has added")
        sweep._rectangles = [request.grid(sweep.dims) for request in sweep.requests]
        sweep._counts_by_point = {}
        for request in sorted(sweep.requests, key=lambda request: request.instances):
            for value in request.values:
                sweep._counts_by_point[self._without_instance({**request.at, along: value})] = request.instances
        return sweep

    def _without_instance(self, point: Point) -> tuple:
        return tuple(point[key] for key in self.dims if key != "instance")

    def efforts(self, section: str) -> dict[int | None, NDArray[np.bool_]]:
        """Return the points at which a section is asked for, as one mask over `points` for each value of `ess`.

        The key None stands for the file's own settings. Only `[refine]` asks for more, and only of `[equilibrium]`.
        """
        if not self.requests:
            return {None: self.requested()}
        positions = {key: {value: k for k, value in enumerate(values)} for key, values in self.dims.items()}
        effort = np.full([len(values) for values in self.dims.values()], _UNREQUESTED)
        for request, grid in zip(self.requests, self._rectangles, strict=True):
            if request.ess is None or section == "equilibrium":
                cells = np.ix_(*([positions[key][value] for value in values] for key, values in grid.items()))
                is_more = request.ess is not None and request.ess > getattr(self.sections[section], "ess", 0)
                effort[cells] = np.maximum(effort[cells], (is_more and request.ess) or _AS_IN_FILE)
        larger = np.unique(effort[effort > _AS_IN_FILE]).tolist()
        return {None: effort.ravel() == _AS_IN_FILE} | {ess: effort.ravel() == ess for ess in larger}

    def requested(self) -> NDArray[np.bool_]:
        """For each point, in the order of `points`, whether the file or its `[refine]` asks for it."""
        if self.requests:
            return np.logical_or.reduce(list(self.efforts("equilibrium").values()))
        if not self._counts:
            return np.ones(self.n_points, bool)
        along = dict(zip(self.dims, np.ix_(*map(np.arange, map(len, self.dims.values()))), strict=True))
        counts = np.array([self._counts[size] for size in self.dims["size"]])
        asked = along["instance"] < counts[along["size"]]
        return np.broadcast_to(asked, [len(values) for values in self.dims.values()]).ravel()

    def nearest_requested(self, point: Point) -> Point:
        """The point itself if it is requested, and otherwise the last requested instance of its size.

        A user's function is never called at a point that is not requested, where it may have no model to give. Under
        `[refine]` the first listed value and instance stand in, since the function has been called there already.
        """
        if self.requests and isinstance(self.recipe, FunctionRecipe):
            if point.get("instance", 0) < self._counts_by_point.get(self._without_instance(point), 0):
                return point
            along = self.requests[0].along
            return {**point, along: self.file_dims[along][0]} | ({"instance": 0} if "instance" in point else {})
        if self._counts and point.get("instance", 0) >= self._counts[point["size"]]:
            return {**point, "instance": self._counts[point["size"]] - 1}
        return point

    def points(self) -> Iterator[dict[str, Any]]:
        return grid_points(self.dims)

    def model(self, point: Point) -> Any:
        return self.recipe.model(point)

    def seed_of(self, point: Point, variant: Section) -> SeedSequence:
        """Return the seed of one run: of a section at a point, with one value on each of the section's axes.

        It depends on the values of the keys, and never on their positions in a list or on a budget, so that
        extending a sweep changes no seed.
        """
        values = " ".join([f"{key}={spelling(point[key])}" for key in self._sorted_dims])
        axes = [v if isinstance(v, str) else spelling(v) for chosen in variant.identity().values() for v in chosen]
        return keyed_seed(self.seed, f"{self._identity} {values} {variant.name} {axes}")

    def n_sites(self, point: Point) -> int:
        return self.recipe.n_sites(self.nearest_requested(point))

    def labels(self, point: Point) -> NDArray[Any]:
        return self.recipe.labels(point)

    def sites_key(self, point: Point) -> str:
        """A short name that two points share exactly where they have the same sites."""
        return self.recipe.sites_key(self.nearest_requested(point))

    def describe(self, key: str) -> tuple[str, str]:
        """The long name and the units of a coordinate."""
        return self.recipe.describe(key)

    def site_points(self) -> list[dict[str, Any]]:
        """One point for each set of sites, from the fewest sites to the most, with the last of the other values."""
        corner = {key: values if key in self.site_dims else values[-1:] for key, values in self.dims.items()}
        distinct = {self.sites_key(point): dict(self.nearest_requested(point)) for point in grid_points(corner)}
        return sorted(distinct.values(), key=self.n_sites)

    def attachments(self) -> dict[str, bytes]:
        """The input files, under their hashes."""
        return self._attachments

    def record(self) -> dict[str, Any]:
        """What a store keeps, as JSON, to rebuild a point's model and to judge a later run."""
        record: dict[str, Any] = {
            "seed": self.seed,
            "words": dict(self.words),
            "dims": {key: type(values[0]).__name__ for key, values in self.dims.items()},
            "listed": sorted(self.listed),
            "inputs": [dict(file) for file in self._inputs],
            "sections": {name: self._recorded_keys(section) for name, section in self.sections.items()},
        }
        if isinstance(self.recipe, FunctionRecipe):
            record["function"] = self.recipe.record(self._rectangles)
        if self.requests:
            record["requests"] = [request.record() for request in self.requests]
        if self.observables:
            record["observables"] = self.try_observables()
        if chains := own_chains(self.sections):
            points = trial_points(self)
            record["chains"] = {name: chain_fingerprints(chain, points, self.model) for name, chain in chains.items()}
        return record

    def _recorded_keys(self, section: Section) -> dict[str, Any]:
        """A section's settings. A target that was not given is None where many instances share its default."""
        keys = section.model_dump(mode="json", exclude={"observables"})
        if section.may_group(Study(self.n_instances, 1, "cpu")):
            shared = {key for key, target in TARGETS.items() if target.instances_share_default}
            keys |= dict.fromkeys((shared & keys.keys()) - section.model_fields_set)
        return keys

    def try_observables(self) -> dict[str, Any]:
        """The fingerprints of the user's observables, on the fewest sites and on the most."""
        points = self.site_points()
        return fingerprints(self.observables, self.family, {self.n_sites(points[0]), self.n_sites(points[-1])})

    @property
    def observables(self) -> dict[str, Any]:
        return getattr(self.sections.get("equilibrium"), "observables", {})
