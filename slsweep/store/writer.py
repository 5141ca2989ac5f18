"""The one writer of a store: what is left to do, and results in an order that survives a kill."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

import slsweep
from slsweep.schema.section import Section
from slsweep.schema.variables import Status
from slsweep.store import layout
from slsweep.store.columns import Block
from slsweep.store.schema import Schema
from slsweep.store.tree import Tree, in_parallel
from slsweep.sweep import Sweep


@dataclass(frozen=True, eq=False)
class Variant:
    """Settings that need one run a point, and the cells on the section's axes that the run fills."""

    settings: Section
    cells: tuple[tuple[int, ...], ...]


class Writer:
    """Making one refuses a sweep that does not fit the store. Writing needs the place's lock, and `prepare` first."""

    def __init__(self, tree: Tree, sweep: Sweep) -> None:
        self.tree, self.sweep = tree, sweep
        self.schema = Schema(tree, sweep)
        self.grid = self.schema.grid
        self.variants = [variant for section in sweep.sections.values() for variant in self._variants(section)]

    def _variants(self, section: Section) -> list[Variant]:
        def choose(values: Sequence[Any]) -> Section:
            return section.variant(**dict(zip(section.axes(), values, strict=True)))

        def key(settings: Section) -> tuple:
            return tuple(settings.axes().values())

        asked = {key(settings): settings for settings in map(choose, product(*section.axes().values()))}
        cells = defaultdict(list)
        for pairs in product(*(enumerate(self.grid.values(axis)) for axis in section.axes())):
            cells[key(choose([value for _, value in pairs]))].append(tuple(position for position, _ in pairs))
        return [Variant(settings, tuple(cells[name])) for name, settings in asked.items()]

    def _stored(self, path: str, variant: Variant, dtype: type) -> NDArray[Any]:
        """An array's values at (cell, point), and blank where the store does not reach yet."""
        whole = self.grid.padded(path, (*self.grid.dims, *variant.settings.axes()), dtype)
        return np.array([self.grid.at_points(whole[(..., *cell)]) for cell in variant.cells])

    def _finished(self, variant: Variant) -> NDArray[np.bool_]:
        name = variant.settings.name
        status = self._stored(layout.status_path(name), variant, np.int8)
        finished, short = ~np.isin(status, layout.MISSING), np.isin(status, layout.SHORT)
        if short.any():
            finished &= ~short | (self._stored(layout.budget_path(name), variant, float) >= variant.settings.max_sweeps)
        return finished

    def remaining(self, variant: Variant) -> NDArray[np.intp]:
        """The points that are pending, failed, or fell short on a smaller budget."""
        return np.flatnonzero(~self._finished(variant).any(axis=0) & self.sweep.requested())

    def unit_name(self, variant: Variant, point: int) -> str:
        """A name for one variant at one point, which no extension of the store changes."""
        index = self.grid.index(np.array([point]), variant.cells[0])
        return "-".join([variant.settings.name, *map(str, index[:, 0])])

    def point_of(self, variant: Variant, unit_name: str) -> int | None:
        """The inverse, or None where the name is not of this variant and this sweep."""
        point = self.grid.point_at([int(part) for part in unit_name.split("-")[1:] if part.isdigit()])
        return point if point is not None and self.unit_name(variant, point) == unit_name else None

    def prepare(self) -> None:
        """Create or extend the store, and copy each finished run to the new cells that share it."""
        contents = self.schema.declare()
        in_parallel(lambda path: self.tree[path].write(contents[path]), contents)
        self.tree.commit()
        for variant, wanted in product(self.variants, (True, False)):
            status = self.tree[layout.status_path(variant.settings.name)]
            old, new = (Status.UNREQUESTED, Status.PENDING) if wanted else (Status.PENDING, Status.UNREQUESTED)
            for cell in variant.cells:
                index = self.grid.index(np.flatnonzero(self.sweep.requested() == wanted), cell)
                codes = status.read_cells(index)
                status.write_cells(index, np.where(codes == old, np.int8(new), codes))
        for variant in (variant for variant in self.variants if len(variant.cells) > 1):
            finished = self._finished(variant)
            incomplete = np.flatnonzero(finished.any(axis=0) & ~finished.all(axis=0))
            sources, paths = finished.argmax(axis=0)[incomplete], self._paths(variant.settings.name)
            for source in np.unique(sources):
                chosen = incomplete[sources == source]
                for points in np.array_split(chosen, 1 + chosen.size // 4096):
                    index = self.grid.index(points, variant.cells[source])
                    columns = {path: self.tree[path].read_cells(index) for path in paths}
                    for cell, done in zip(variant.cells, finished[:, points], strict=True):
                        lacking = Block(points[~done], {path: column[~done] for path, column in columns.items()})
                        self.write([(Variant(variant.settings, (cell,)), lacking)])

    def _paths(self, section: str) -> list[str]:
        """The arrays that hold a section, apart from the matrices."""
        paths = (path for path in self.tree.arrays() if path.rpartition("/")[0] in ("", layout.DIAGNOSTICS))
        return [path for path in paths if self.tree[path].attrs.get("section") == section]

    def write(self, results: Sequence[tuple[Variant, Block]]) -> None:
        """Values go first and the status last, so a status never vouches for values that a kill cut off."""
        results = [(variant, block) for variant, block in results if block.points.size]
        for variant, block in results:
            self._declare(variant.settings, block)
        self.tree.commit()
        for section in dict.fromkeys(variant.settings.name for variant, _ in results):
            self._write_section(section, [pair for pair in results if pair[0].settings.name == section])

    def _declare(self, settings: Section, block: Block) -> None:
        for path in sorted(block.columns.keys() - self.tree.nodes.keys()):
            self.schema.add_diagnostic(path, settings)
        for point in layout.points_at(self.sweep.dims, list(block.matrices)):
            if (group := self.sweep.sites_key(point)) not in self.tree.nodes:
                self.schema.add_matrices(group, settings, self.sweep.labels(point))

    def _write_section(self, section: str, results: list[tuple[Variant, Block]]) -> None:
        parts = [(block, cell) for variant, block in results for cell in variant.cells]
        index = np.hstack([self.grid.index(block.points, cell) for block, cell in parts])

        def column(path: str) -> NDArray[Any]:
            array = self.tree[path]
            fill = array.fill
            if path == layout.version_path(section):
                fill = array.attrs["flag_meanings"].split().index(slsweep.__version__)
            blank = np.full(array.shape[len(index) :], fill, array.dtype)
            shaped = (
                block.columns.get(path, np.broadcast_to(blank, (block.points.size, *blank.shape))) for block, _ in parts
            )
            return np.concatenate(list(shaped))

        def write(path: str, values: NDArray[Any], rows: Any) -> None:
            self.tree[path].write_cells(index[:, rows], values[rows])

        status_path = layout.status_path(section)
        old, new = self.tree[status_path].read_cells(index), column(status_path)
        held = ~np.isin(old, layout.MISSING)
        rows = ~(held & (new == Status.FAILED))  # a retry that fails leaves the result that it meant to improve
        write(status_path, np.zeros_like(new), held & rows)
        paths = [path for path in self._paths(section) if path != status_path]
        in_parallel(
            lambda path: write(path, column(path), slice(None) if path == layout.error_path(section) else rows), paths
        )
        self._write_matrices([block for _, block in results])
        write(status_path, new, rows)

    def _write_matrices(self, blocks: list[Block]) -> None:
        matrices: dict[str, dict[int, NDArray[np.float32]]] = defaultdict(dict)
        for block in blocks:
            groups = map(self.sweep.sites_key, layout.points_at(self.sweep.dims, list(block.matrices)))
            for group, (point, named) in zip(groups, block.matrices.items(), strict=True):
                for name, matrix in named.items():
                    matrices[f"{group}/{name}"][point] = matrix

        def write(path: str) -> None:
            index = self.grid.index(np.array(list(matrices[path])))
            self.tree[path].write_cells(index, np.stack(list(matrices[path].values())))

        in_parallel(write, matrices)
