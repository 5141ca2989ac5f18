"""Results in columns, which is how they travel from a worker to the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.section import Section
from slsweep.schema.variables import Status, guarantee_of, with_guarantee
from slsweep.store import layout
from slsweep.store.energy_tables import Packed, pack

if TYPE_CHECKING:
    from slsweep.measurements.protocol import Result


@dataclass
class Block:
    """One variant of a section at some points.

    `columns` has a row for each point, under the path of each array. `matrices` has the values of the section's
    `site_variables`, by point and by name. `tables` has the tables for reweighting, by row.
    """

    points: NDArray[np.intp]
    columns: dict[str, NDArray[Any]]
    matrices: dict[int, dict[str, NDArray[Any]]] = field(default_factory=dict)
    tables: dict[int, Packed] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        arrays = (*self.columns.values(), *(array for named in self.matrices.values() for array in named.values()))
        return sum(array.nbytes for array in arrays) + sum(table.body.nbytes for table in self.tables.values())


class BlockBuilder:
    """Collects up to `capacity` results into a Block."""

    def __init__(self, settings: Section, family: str, capacity: int) -> None:
        self._settings = settings
        self._capacity = capacity
        self._site_variables = settings.site_variables()
        variables = (*settings.variables(family), *settings.diagnostic_variables())
        self._variables = {variable.name: variable for variable in variables}
        self._has_guarantee = guarantee_of(settings.name).name in self._variables
        self._status = np.zeros(capacity, np.int8)
        self._points: list[int] = []
        self._columns: dict[str, NDArray[Any]] = {layout.status_path(settings.name): self._status}
        self._matrices: dict[int, dict[str, NDArray[Any]]] = {}
        self._tables: dict[int, Packed] = {}

    def add(self, point: int, result: "Result", instance_hash: int = 0) -> None:
        """Add a point's result, with the `slsweep.sweep.instance_hash` of the model that it was computed on.

        Raises, and adds no row, if the result does not fit the section's variables.
        """
        row = len(self._points)
        try:
            values = with_guarantee(self._settings.name, result.status, result.values)
            self._fill(row, "", values if self._has_guarantee else result.values)
            self._fill(row, f"{layout.DIAGNOSTICS}/", result.last)
            if result.matrices:
                self._matrices[point] = {
                    variable.name: np.asarray(result.matrices[variable.name], variable.dtype)
                    for variable in self._site_variables
                    if variable.name in result.matrices
                }
        except Exception:
            for column in self._columns.values():
                column[row] = layout.blank(column.dtype)
            raise
        if result.table:
            self._tables[row] = pack(result.table)
        if result.status in layout.SHORT:
            budget = np.inf if result.final else self._settings.max_sweeps
            self._column(layout.budget_path(self._settings.name), float)[row] = budget
        self._column(layout.INSTANCE_HASH, np.uint32)[row] = instance_hash
        self._status[row] = result.status
        self._points.append(point)

    def fail(self, point: int, error: str) -> None:
        row = len(self._points)
        self._column(layout.error_path(self._settings.name), object)[row] = error
        self._status[row] = Status.FAILED
        self._points.append(point)

    def block(self) -> Block:
        columns = {path: column[: len(self._points)] for path, column in self._columns.items()}
        return Block(np.array(self._points, np.intp), columns, self._matrices, self._tables)

    def _fill(self, row: int, prefix: str, values: dict[str, Any]) -> None:
        """Enter one result's values in a row, making each column when it is first needed. A word becomes its number."""
        for name, value in values.items():
            variable, column = self._variables[name], self._columns.get(prefix + name)
            if column is None:
                coords = self._settings.coords() if variable.dims else {}
                own = [len(coords[dim]) if dim in coords else len(value) for dim in variable.dims]
                column = self._column(prefix + name, np.int8 if variable.flags else float, own)
            if variable.dims:
                column[row][tuple(map(slice, np.shape(value)))] = value
            else:
                column[row] = variable.flags.index(value) if variable.flags else value

    def _column(self, path: str, dtype: type, own: Sequence[int] = ()) -> NDArray[Any]:
        if path not in self._columns:
            self._columns[path] = np.full((self._capacity, *own), layout.blank(dtype), dtype)
        return self._columns[path]
