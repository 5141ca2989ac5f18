"""The one writer of a store: what is left to do, and results in an order that survives a kill."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.section import Section
from slsweep.schema.targets import TARGETS, is_tighter, read_target_word
from slsweep.schema.variables import Status, Variable
from slsweep.store import cells, energy_tables, instances, layout, provenance, structure, user_arrays
from slsweep.store.arrays import Index
from slsweep.store.checkpoints import checkpoints_of, unit_prefix
from slsweep.store.columns import Block
from slsweep.store.files import in_parallel
from slsweep.store.grid import variant_cells
from slsweep.store.layout import has_status
from slsweep.store.repair import Repair
from slsweep.store.schema import Schema
from slsweep.store.tree import Tree
from slsweep.sweep import Sweep, grid_points
from slsweep.sweep.refinement import with_ess

log = logging.getLogger("slsweep")


@dataclass(frozen=True, eq=False)
class Variant:
    """Settings that need one run at each point, and the positions on the section's axes that the run fills.

    There are several where the section has an axis that these settings ignore, such as another dynamics' setting.
    `requested` marks the sweep's points at which the run is wanted. `ess` is set where `[refine]` has raised it.
    """

    settings: Section
    cells: tuple[tuple[int, ...], ...]
    requested: NDArray[np.bool_]
    ess: int | None = None


class Writer:
    """Making one checks the store's files, and refuses a sweep that does not fit the store. It writes nothing.

    Writing needs the place's lock, and `prepare` first.
    """

    def __init__(self, tree: Tree, sweep: Sweep) -> None:
        self.tree = tree
        self.sweep = sweep
        self._repair = Repair(tree)
        self.schema = Schema(tree, sweep)
        self.grid = self.schema.grid
        self.variants = [variant for section in sweep.sections.values() for variant in self._variants(section)]

    def _variants(self, section: Section) -> list[Variant]:
        filled = variant_cells(section, {axis: self.grid.axes[axis] for axis in self.grid.section_axes(section.name)})
        asked = (section.variant(**chosen) for chosen in grid_points(section.axes()))
        distinct = {tuple(settings.identity().items()): settings for settings in asked}
        return [
            Variant(with_ess(settings, ess), tuple(filled[identity]), points, ess)
            for ess, points in self.sweep.efforts(section.name).items()
            for identity, settings in distinct.items()
        ]

    def _stored(self, path: str, variant: Variant) -> NDArray[Any]:
        """An array's values at each of a variant's cells and each of the sweep's points."""
        return np.array([self.grid.read(variant.settings.name, path, cell) for cell in variant.cells])

    def _finished(self, variant: Variant) -> NDArray[np.bool_]:
        settings = variant.settings
        status = self._stored(layout.status_path(settings.name), variant)
        finished = ~has_status(status, layout.MISSING)
        if not finished.any():
            return finished
        short = has_status(status, layout.SHORT)
        budget = self._stored(layout.budget_path(settings.name), variant) if short.any() else np.zeros(1)
        finished &= ~short | (budget >= settings.max_sweeps)
        # A point that used up the budget gains nothing from a tighter target. An infinite budget says it did not.
        refinable = has_status(status, [Status.CONVERGED]) | (short & np.isinf(budget))
        recorded = self.schema.record["sections"][settings.name]
        for code, word in enumerate(provenance.target_words(self.tree, settings.name)):
            earlier = read_target_word(word)
            for key, target in TARGETS.items():
                if is_tighter(key, wanted := recorded.get(key), earlier.get(key)):
                    due = self._stored(layout.target_path(settings.name), variant) == code
                    is_exact = has_status(status, [Status.EXACT])
                    due &= refinable | (target.refines_exact_points & is_exact) | (target.refines_short_points & short)
                    if key not in earlier and target.achieved:
                        due &= ~(self._stored(target.achieved, variant) >= wanted)
                    finished &= ~due
        return finished

    def remaining(self, variant: Variant) -> NDArray[np.intp]:
        """The requested points that are pending, failed or lost, or were computed with a lesser budget or target."""
        return np.flatnonzero(~self._finished(variant).any(axis=0) & variant.requested)

    def unit_name(self, variant: Variant, point: int) -> str:
        """A name for one variant at one point, which stays the same as the store gains values."""
        index = self.grid.index(np.array([point]), variant.cells[0])
        return "-".join([unit_prefix(variant.settings.name), *map(str, index[:, 0])])

    def point_of(self, variant: Variant, unit_name: str) -> int | None:
        """The inverse of `unit_name`, or None where the name is not of this variant and this sweep."""
        point = self.grid.point_at([int(part) for part in unit_name.split("-")[1:] if part.isdigit()])
        if point is None or not variant.requested[point]:
            return None
        return point if self.unit_name(variant, point) == unit_name else None

    def group_numbers(self, variant: Variant) -> NDArray[np.int64]:
        """For each of the sweep's points, the number of the group that it ran in, or 0 if it ran alone or not yet."""
        numbers = self._stored(layout.group_path(variant.settings.name), variant).astype(np.int64)
        return numbers[(numbers != 0).argmax(axis=0), np.arange(numbers.shape[1])]

    def group_members(self, variant: Variant, numbers: Iterable[int]) -> dict[int, list[dict[str, Any]]]:
        """The parameter values of every point that holds each number, whether or not the sweep lists the point."""
        members: dict[int, list[dict[str, Any]]] = {int(number): [] for number in numbers}
        name, grid = variant.settings.name, self.grid
        if (path := layout.group_path(name)) not in self.tree.nodes:
            return members
        positions = {dim: np.arange(len(grid.axes[dim])) for dim in grid.dims}
        held: dict[tuple[int, ...], int] = {}
        for cell in reversed(variant.cells):
            stored = grid.gather(name, path, positions, cell)
            wanted = np.isin(stored, list(members))
            held.update(zip(map(tuple, np.argwhere(wanted).tolist()), stored[wanted].tolist(), strict=True))
        labels = {dim: grid.axes[dim].tolist() for dim in grid.dims}
        for position, number in sorted(held.items()):
            members[number].append({dim: labels[dim][k] for dim, k in zip(grid.dims, position, strict=True)})
        return members

    def record_groups(self, groups: Sequence[tuple[Variant, NDArray[np.intp], NDArray[np.int64]]]) -> None:
        """Record, for each (variant, points, numbers), the group in which each point is about to run."""
        for variant, points, numbers in groups:
            self._set_groups(variant, points, numbers)
        if self.tree.has_changes():
            self.tree.commit()

    def _set_groups(self, variant: Variant, points: NDArray[np.intp], numbers: NDArray[np.int64]) -> None:
        name = variant.settings.name
        if np.any(numbers) or layout.group_path(name) in self.tree.nodes:
            variable = Variable("", "group of points that shared a run (0 for none)")
            array = structure.add_record(self.tree, name, layout.group_path(name), np.int64, variable)
            for cell in variant.cells:
                array.write_cells(self.grid.index(points, cell), np.broadcast_to(numbers, points.shape))

    def prepare(self) -> None:
        """Repair the store, create or extend it, and copy each finished run to the new cells that share it."""
        tree = self.tree
        self._repair.write(self.sweep.attachments())
        for section in self.schema.restarted_sections():
            in_parallel(tree.place.delete, checkpoints_of(tree.place, section))
        jobs = self.schema.declare()
        for section in tree.sections:
            self._request(section)
        user_arrays.grow(tree)
        if tree.has_changes():
            tree.begin()
            in_parallel(lambda job: job(), jobs)
            tree.commit()
        for variant in (variant for variant in self.variants if len(variant.cells) > 1):
            self._share_runs(variant)

    def _request(self, section: str) -> None:
        """Make pending the cells that this sweep is the first to ask for."""
        array = self.tree[layout.status_path(section)]
        listed = np.zeros(array.shape, bool)
        for variant in (variant for variant in self.variants if variant.settings.name == section):
            index = tuple(self.grid.index(np.flatnonzero(variant.requested)))
            for cell in variant.cells:
                listed[(*index, *cell)] = True
        status = array.read()
        status[listed & (status == Status.UNREQUESTED)] = Status.PENDING
        array.write(status)
        provenance.note_listed(self.tree, section, listed)
        lost = self._repair.lost.get(section, np.zeros(0, bool))
        if lost.any() and (left := np.count_nonzero(~listed & (status == Status.PENDING))):
            log.warning(
                "[%s] has %d pending results that this sweep does not list, so it cannot compute them. "
                "Run the files that listed them; the store's attribute sweep_files has their text",
                section,
                left,
            )

    def _share_runs(self, variant: Variant) -> None:
        tree, name = self.tree, variant.settings.name
        finished = self._finished(variant)
        incomplete = np.flatnonzero(finished.any(axis=0) & ~finished.all(axis=0))
        if not incomplete.size:
            return
        self._set_groups(variant, incomplete, self.group_numbers(variant)[incomplete])
        cell_of, point_of = np.nonzero(~finished[:, incomplete])
        points = incomplete[point_of]
        positions = np.array(variant.cells).T
        sources = np.vstack([self.grid.index(points), positions[:, finished.argmax(axis=0)[points]]])
        targets = np.vstack([self.grid.index(points), positions[:, cell_of]])
        paths = [array.path for array in tree.value_arrays(name) if array.path != layout.checksum_path(name)]
        for rows in cells.batches(sources, [tree[path] for path in paths]):
            columns = {path: (np.arange(rows.size), tree[path].read_cells(sources[:, rows])) for path in paths}
            status = tree[layout.status_path(name)].read_cells(sources[:, rows])
            cells.write_cells(tree, name, targets[:, rows], status, columns)
            tree.commit()

    def write(self, results: Sequence[tuple[Variant, Block]]) -> None:
        """Write results, as one change that a kill leaves either undone or complete. Group numbers stay as they are."""
        results = [(variant, block) for variant, block in results if block.points.size]
        hashed = [block for _, block in results if layout.INSTANCE_HASH in block.columns]
        if hashed:
            index = self.grid.index(np.concatenate([block.points for block in hashed]))
            instances.record(self.tree, index, np.concatenate([b.columns[layout.INSTANCE_HASH] for b in hashed]))
        for section in dict.fromkeys(variant.settings.name for variant, _ in results):
            self._write_section(section, [pair for pair in results if pair[0].settings.name == section])
        if results:
            self.tree.commit()

    def _write_section(self, section: str, results: list[tuple[Variant, Block]]) -> None:
        tree = self.tree
        index, status, columns = self._columns(section, results)
        # A retry that fails leaves the result that it meant to improve, and only adds its error.
        has_result = ~has_status(tree[layout.status_path(section)].read_cells(index), layout.MISSING)
        replaced = ~(has_result & (status == Status.FAILED))
        errors = columns.pop(layout.error_path(section), None)
        if not replaced.all():
            new_rows = np.cumsum(replaced) - 1
            columns = {
                path: (new_rows[rows[replaced[rows]]], values[replaced[rows]])
                for path, (rows, values) in columns.items()
            }
        cells.write_cells(tree, section, index[:, replaced], status[replaced], columns)
        if errors:
            tree[layout.error_path(section)].write_cells(index[:, errors[0]], errors[1])

    def _columns(
        self, section: str, results: list[tuple[Variant, Block]]
    ) -> tuple[Index, NDArray[Any], dict[str, cells.Column]]:
        """Join blocks into the index of their cells, their statuses, and a column for each array."""
        settings = self.sweep.sections[section]
        indices, statuses = [], []
        parts: dict[str, list[cells.Column]] = defaultdict(list)
        site_parts: dict[str, list[cells.Column]] = defaultdict(list)
        marks: dict[str, list[cells.Column]] = defaultdict(list)
        count = 0
        for variant, block in results:
            site_rows = list(self._site_rows(settings, block))
            for cell in variant.cells:
                rows = count + np.arange(block.points.size)
                count += block.points.size
                indices.append(self.grid.index(block.points, cell))
                statuses.append(block.columns[layout.status_path(section)])
                for path in block.columns.keys() - {layout.status_path(section), layout.INSTANCE_HASH}:
                    parts[path].append((rows, block.columns[path]))
                for path, mark in self.schema.marks[section, variant.ess].items():
                    marks[path].append((rows, np.full(rows.size, mark)))
                for row, path, values in site_rows:
                    site_parts[path].append((rows[row : row + 1], values))
        columns = {path: _joined(site_parts[path]) for path in site_parts}
        for path in sorted(parts):
            rows, values = _joined(parts[path])
            columns[path] = rows, self.schema.column(settings, path, values)
        columns |= {path: _joined(marks[path]) for path in marks}
        return np.hstack(indices), np.concatenate(statuses), columns

    def _site_rows(self, settings: Section, block: Block) -> Iterable[tuple[int, str, NDArray[Any]]]:
        """Yield the row in the block, the array's path and the stored form of each site variable and each table."""
        for row, table in block.tables.items():
            for path, values in energy_tables.rows_of(self.tree, table):
                yield row, path, values
        rows = {point: row for row, point in enumerate(block.points.tolist())} if block.matrices else {}
        points = layout.points_at(self.sweep.dims, list(block.matrices))
        for point, (number, named) in zip(points, block.matrices.items(), strict=True):
            for name, values in named.items():
                yield rows[number], *self.schema.site_column(settings, point, name, values)


def _joined(parts: list[cells.Column]) -> cells.Column:
    return np.concatenate([rows for rows, _ in parts]), np.concatenate([values for _, values in parts])
