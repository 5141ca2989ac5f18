"""A sweep's place among a store's coordinates, which only ever grow at their ends."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.schema.dynamics import coordinate
from slsweep.schema.section import Section
from slsweep.store import layout
from slsweep.store.arrays import Index
from slsweep.store.tree import Tree

if TYPE_CHECKING:  # `slsweep status` needs no models
    from slsweep.sweep import Sweep


def labels_of(name: str, values: Sequence[Any]) -> NDArray[Any]:
    """A key's values as the coordinate that a store holds for them."""
    labels = coordinate(name, values)
    if isinstance(labels[0], int) and (largest := max(map(abs, labels))) >= 2**63:
        raise InputError(f"{name} = {largest}: a store holds whole numbers below 2^63")
    return np.array(labels, object if isinstance(labels[0], str) else None)


def values_of(labels: NDArray[Any]) -> list[Any]:
    """The inverse of `labels_of`, for a section's axis."""
    return ["exact" if value == np.inf else value for value in labels.tolist()]


def extended(stored: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """A coordinate with the labels that it lacks added at its end."""
    known = set(stored.tolist())
    return np.concatenate([stored, np.array([label for label in labels.tolist() if label not in known], stored.dtype)])


def positions_in(coordinate: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    position = {label: k for k, label in enumerate(coordinate.tolist())}
    return np.array([position[label] for label in labels.tolist()], np.intp)


def variant_cells(section: Section, axes: Mapping[str, NDArray[Any]]) -> dict[tuple, list[tuple[int, ...]]]:
    """Group the positions on a section's axes by the run that fills them. Each is keyed by that run's `identity`."""
    cells = defaultdict(list)
    for pairs in product(*(enumerate(values_of(labels)) for labels in axes.values())):
        variant = section.variant(**{axis: value for axis, (_, value) in zip(axes, pairs, strict=True)})
        cells[tuple(variant.identity().items())].append(tuple(position for position, _ in pairs))
    return cells


def stored_variant_cells(tree: Tree, section: Section) -> dict[tuple, list[tuple[int, ...]]]:
    """Return `variant_cells` for the axes that the section has in a store."""
    return variant_cells(section, {axis: tree[axis].read() for axis in tree.section_axes(section.name)})


def label_on_new_axis(tree: Tree, section: Section, axis: str, labels: NDArray[Any]) -> NDArray[Any]:
    """Return the label that a section's stored cells get on an axis that the section gains, with these `labels`.

    Runs that depend on the key had its default. If none does, the first label serves, and no other need be added.
    """
    if any(axis in dict(identity) for identity in stored_variant_cells(tree, section)):
        return labels_of(axis, type(section).model_fields[axis].default[:1])
    return labels[:1]


class Grid:
    """The coordinates and the dimensions that a store will have once a sweep is added to it.

    `dims` are the model's dimensions, in the store's order. `axes` has the labels along every dimension that the sweep
    uses. `section_dims` are the dimensions of each section's cells: the model's, and then the section's own axes.
    """

    def __init__(self, tree: Tree, sweep: "Sweep") -> None:
        self._tree = tree
        self._sweep = sweep
        self.dims = tree.model_dims if tree.attrs else tuple(sweep.dims)
        self.axes: dict[str, NDArray[Any]] = {}
        self.positions = {name: self._add(name, labels_of(name, values)) for name, values in sweep.dims.items()}
        self.section_dims: dict[str, tuple[str, ...]] = {}
        self.own_positions: dict[str, dict[str, NDArray[np.intp]]] = {}
        """For each section, where the values of its `coords` lie."""
        self.placed: dict[str, dict[str, int]] = defaultdict(dict)
        """For each section and each axis that it gains, where its stored cells lie."""
        for section in sweep.sections.values():
            self._add_section(section)

    def _add(self, name: str, labels: NDArray[Any]) -> NDArray[np.intp]:
        if name not in self.axes:
            self.axes[name] = self._tree[name].read() if name in self._tree.nodes else labels
        self.axes[name] = extended(self.axes[name], labels)
        return positions_in(self.axes[name], labels)

    def _add_section(self, section: Section) -> None:
        """Join a section's axes and coordinates with those that the store has, and note the dimensions of its cells.

        Where the sweep brings a new axis, the stored cells are placed at the value with which they were computed.
        """
        tree = self._tree
        path = layout.status_path(section.name)
        stored = tree.section_axes(section.name)
        asked = {axis: labels_of(axis, values) for axis, values in section.axes().items()}
        for axis in stored:
            self._add(axis, tree[axis].read())
        for axis, labels in asked.items():
            self._add(axis, labels)
            if path in tree.nodes and axis not in stored:
                label = label_on_new_axis(tree, section, axis, labels)
                self.placed[section.name][axis] = int(self._add(axis, label)[0])
        axes = stored if asked.keys() <= set(stored) else dict.fromkeys([*asked, *stored])
        self.section_dims[section.name] = (*self.dims, *axes)
        coords = section.coords().items()
        self.own_positions[section.name] = {name: self._add(name, labels_of(name, values)) for name, values in coords}

    def section_axes(self, section: str) -> tuple[str, ...]:
        """The dimensions of a section's cells after those of the model."""
        return self.section_dims[section][len(self.dims) :]

    def sizes(self, dims: Sequence[str]) -> dict[str, int]:
        return {dim: len(self.axes[dim]) for dim in dims}

    def index(self, points: NDArray[np.intp], cell: tuple[int, ...] = ()) -> Index:
        """Where the sweep's points lie in the store, at one position on each of a section's axes."""
        steps = layout.steps(self._sweep.dims, points)
        along = [*(self.positions[dim][steps[dim]] for dim in self.dims), *(np.full(len(points), k) for k in cell)]
        return np.array(along, np.intp).reshape(len(along), len(points))

    def read(self, section: str, path: str, cell: tuple[int, ...]) -> NDArray[Any]:
        """Read one value for each of the sweep's points, at one position on each of a section's axes.

        The values are blank where the store does not reach yet, and 0 if it has no such array.
        """
        if path not in self._tree.nodes:
            return np.zeros(self._sweep.n_points, np.int8)
        return self.gather(section, path, self.positions, cell).ravel()

    def gather(
        self, section: str, path: str, positions: dict[str, NDArray[np.intp]], cell: tuple[int, ...]
    ) -> NDArray[Any]:
        """Read an array at some positions along each of the model's dimensions, and one on each of a section's axes."""
        chosen = {axis: np.array([k]) for axis, k in zip(self.section_axes(section), cell, strict=True)}
        values = self._tree[path].gather(positions | chosen, self.placed[section])
        return values.reshape(values.shape[: len(positions)])

    def point_at(self, position: Sequence[int]) -> int | None:
        """The sweep's point that lies at this position in the store, if any."""
        along = dict(zip(self.dims, position, strict=False))
        point = 0
        for dim, positions in self.positions.items():
            found = np.flatnonzero(positions == along.get(dim))
            if not found.size:
                return None
            point = point * positions.size + int(found[0])
        return point
