"""A sweep: a grid of models, and what to measure on each."""

from collections.abc import Iterator
from math import prod
from typing import Any

from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep.schema.section import Section
from slsweep.schema.values import spelling
from slsweep.sweep.functions import FunctionRecipe
from slsweep.sweep.observables import fingerprints
from slsweep.sweep.recipe import Recipe, keyed_seed
from slsweep.sweep.table import ModelTable, Point, grid_points


class Sweep:
    """What `load` makes of a sweep file. A point is a mapping with one value for each of `dims`.

    `dims` holds every numeric key, sorted, in an order in which neighbouring points share their couplings.
    `listed` are those written as a list or a range. `words` are the keys whose values are words.
    A pickled sweep carries the graphs of its files, and the user's functions, but not its `attachments`.
    """

    def __init__(self, name: str, text: str, table: ModelTable, recipe: Recipe, sections: dict[str, Section]) -> None:
        self.name = name
        self.text = text
        self.seed = table.seed
        self.dims = table.dims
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
        self._attachments = {file.sha256: file.data for file in table.inputs}
        defining = sorted(self.words.keys() - {"format", "order_parameter"})
        self._identity = " ".join(f"{key}={self.words[key]}" for key in defining)
        self._sorted_dims = sorted(self.dims)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_attachments": {}}

    @property
    def n_points(self) -> int:
        return prod(map(len, self.dims.values()))

    def points(self) -> Iterator[dict[str, Any]]:
        return grid_points(self.dims)

    def model(self, point: Point) -> Any:
        return self.recipe.model(point)

    def seed_of(self, point: Point, variant: Section) -> SeedSequence:
        """Return the seed of one run: of a section at a point, with one value on each of the section's axes.

        It depends on the values of the keys, and never on their positions in a list or on a budget, so that
        extending a sweep changes no seed.
        """
        values = " ".join([f"{key}={point[key] + 0.0:.12g}" for key in self._sorted_dims])
        axes = [v if isinstance(v, str) else spelling(v) for chosen in variant.identity().values() for v in chosen]
        return keyed_seed(self.seed, f"{self._identity} {values} {variant.name} {axes}")

    def n_sites(self, point: Point) -> int:
        return self.recipe.n_sites(point)

    def labels(self, point: Point) -> NDArray[Any]:
        return self.recipe.labels(point)

    def sites_key(self, point: Point) -> str:
        """A short name that two points share exactly where they have the same sites."""
        return self.recipe.sites_key(point)

    def describe(self, key: str) -> tuple[str, str]:
        """The long name and the units of a coordinate."""
        return self.recipe.describe(key)

    def site_points(self) -> list[dict[str, Any]]:
        """One point for each set of sites, from the fewest sites to the most, with the last of the other values."""
        corner = {key: values if key in self.site_dims else values[-1:] for key, values in self.dims.items()}
        distinct = {self.sites_key(point): point for point in grid_points(corner)}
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
            "inputs": [{"name": name, "sha256": self.hashes[name]} for name in self.instance_files],
            "sections": {name: s.model_dump(mode="json", exclude={"observables"}) for name, s in self.sections.items()},
        }
        if isinstance(self.recipe, FunctionRecipe):
            record["function"] = self.recipe.record(self.dims)
        if self.observables:
            record["observables"] = self.try_observables()
        return record

    def try_observables(self) -> dict[str, Any]:
        """The fingerprints of the user's observables, on the fewest sites and on the most."""
        points = self.site_points()
        return fingerprints(self.observables, self.family, {self.n_sites(points[0]), self.n_sites(points[-1])})

    @property
    def observables(self) -> dict[str, Any]:
        return getattr(self.sections.get("equilibrium"), "observables", {})
