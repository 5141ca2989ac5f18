"""Results in columns, which is how they travel from a worker to the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slsweep.measurements.covariance.schema import MATRICES
from slsweep.schema.section import Section
from slsweep.schema.variables import Status
from slsweep.store import layout

if TYPE_CHECKING:
    from slsweep.measurements.protocol import Result


@dataclass
class Block:
    """One variant of a section at some points. `columns` has a row a point, under the path of each array."""

    points: NDArray[np.intp]
    columns: dict[str, NDArray[Any]]
    matrices: dict[int, dict[str, NDArray[np.float32]]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        arrays = (*self.columns.values(), *(array for named in self.matrices.values() for array in named.values()))
        return sum(array.nbytes for array in arrays)


class Rows:
    """Collects up to `capacity` results into a Block."""

    def __init__(self, settings: Section, family: str, capacity: int) -> None:
        self._settings, self._capacity = settings, capacity
        self._variables = {variable.name: variable for variable in settings.variables(family)}
        self._status = np.zeros(capacity, np.int8)
        self._points: list[int] = []
        self._columns: dict[str, NDArray[Any]] = {layout.status_path(settings.name): self._status}
        self._matrices: dict[int, dict[str, NDArray[np.float32]]] = {}

    def add(self, point: int, result: "Result") -> None:
        """Raises, and adds no row, if the result does not fit the section's variables."""
        row = len(self._points)
        try:
            self._fill(row, "", result.values)
            self._fill(row, f"{layout.DIAGNOSTICS}/", result.last)
            if result.matrices:
                self._matrices[point] = {v.name: np.asarray(result.matrices[v.name], np.float32) for v in MATRICES}
        except Exception:
            for column in self._columns.values():
                column[row] = layout.blank(column.dtype)
            raise
        if result.status in layout.SHORT:
            budget = np.inf if result.final else self._settings.max_sweeps
            self._column(layout.budget_path(self._settings.name), float)[row] = budget
        self._status[row] = result.status
        self._points.append(point)

    def fail(self, point: int, error: str) -> None:
        row = len(self._points)
        self._column(layout.error_path(self._settings.name), object)[row] = error
        self._status[row] = Status.FAILED
        self._points.append(point)

    def block(self) -> Block:
        columns = {path: column[: len(self._points)] for path, column in self._columns.items()}
        return Block(np.array(self._points, np.intp), columns, self._matrices)

    def _fill(self, row: int, prefix: str, values: dict[str, Any]) -> None:
        for name, value in values.items():
            variable, column = self._variables[name], self._columns.get(prefix + name)
            if column is None:
                own = [len(self._settings.coords()[dim]) for dim in variable.dims]
                column = self._column(prefix + name, np.int8 if variable.flags else float, own)
            if variable.dims:
                column[row][tuple(map(slice, np.shape(value)))] = value
            else:
                column[row] = variable.flags.index(value) if variable.flags else value

    def _column(self, path: str, dtype: type, own: Sequence[int] = ()) -> NDArray[Any]:
        if path not in self._columns:
            self._columns[path] = np.full((self._capacity, *own), layout.blank(dtype), dtype)
        return self._columns[path]
