"""A sweep's place among a store's coordinates, which only ever grow at their ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.schema.dynamics import coordinate
from slsweep.store import layout
from slsweep.store.tree import Index, Tree
from slsweep.sweep import Sweep, refuse_change


def _encoded(name: str, values: Sequence[Any]) -> NDArray[Any]:
    labels = coordinate(name, values)
    if isinstance(labels[0], int) and (largest := max(map(abs, labels))) >= 2**63:
        raise InputError(f"{name} = {largest}: a store holds whole numbers below 2^63")
    return np.array(labels, object if isinstance(labels[0], str) else None)


class Grid:
    """`dims` are the model's, in the store's order. `axes` are all coordinates, with the sweep's new values added."""

    def __init__(self, tree: Tree, sweep: Sweep, dims: tuple[str, ...]) -> None:
        self._tree, self._sweep, self.dims = tree, sweep, dims
        wanted = dict(sweep.dims)
        for section in sweep.sections.values():
            wanted |= section.axes() | section.coords()
            for name, values in section.coords().items():  # a result fills these by position
                if name in tree.nodes and (stored := tree[name].read().tolist()) != list(values):
                    refuse_change(f"[{section.name}] {name}", f"the store holds {stored}, in that order")
        self.axes = {name: self._grown(name, _encoded(name, values)) for name, values in wanted.items()}
        self.positions = {name: self._find(name, values) for name, values in sweep.dims.items()}

    def _grown(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        if name not in self._tree.nodes:
            return values
        stored = self._tree[name].read()
        known = set(stored.tolist())
        new = [value for value in values.tolist() if value not in known]
        return np.concatenate([stored, np.array(new, stored.dtype)])

    def _find(self, name: str, values: Sequence[Any]) -> NDArray[np.intp]:
        place = {value: k for k, value in enumerate(self.axes[name].tolist())}
        return np.array([place[value] for value in values])

    def values(self, name: str) -> list[Any]:
        """A section's axis, as a sweep file would spell it."""
        return ["exact" if value == np.inf else value for value in self.axes[name].tolist()]

    def index(self, points: NDArray[np.intp], cell: tuple[int, ...] = ()) -> Index:
        """Where the sweep's points lie in the store, at one cell of a section's axes."""
        steps = layout.steps(self._sweep.dims, points)
        along = [*(self.positions[dim][steps[dim]] for dim in self.dims), *(np.full(len(points), k) for k in cell)]
        return np.array(along, np.intp).reshape(len(along), len(points))

    def padded(self, path: str, dims: Sequence[str], dtype: type) -> Any:
        """A stored array on the grown axes, blank where it does not reach yet."""
        whole: Any = np.full([len(self.axes[dim]) for dim in dims], layout.blank(dtype), dtype)
        if path in self._tree.nodes:
            stored = self._tree[path].read()
            whole[(*map(slice, stored.shape), ...)] = stored
        return whole

    def at_points(self, whole: NDArray[Any]) -> NDArray[Any]:
        """From an array over the store's model dimensions, the sweep's points in their own order."""
        ordered = whole.transpose([self.dims.index(dim) for dim in self.positions])
        return ordered[np.ix_(*self.positions.values())].ravel()

    def point_at(self, position: Sequence[int]) -> int | None:
        """The sweep's point that lies at this position in the store, if any."""
        point, along = 0, dict(zip(self.dims, position, strict=False))
        for dim, positions in self.positions.items():
            found = np.flatnonzero(positions == along.get(dim))
            if not found.size:
                return None
            point = point * positions.size + int(found[0])
        return point
