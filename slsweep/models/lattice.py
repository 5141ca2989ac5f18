"""Where the sites of a lattice lie."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.checks import as_count


@dataclass(frozen=True)
class Lattice:
    """A box of unit cells, each with the same number of sites.

    Parameters
    ----------
    shape : tuple of int
        The number of cells along each axis.
    basis : int, default 1
        The number of sites in a cell.
    periodic : bool, default True
        Whether opposite faces of the box are joined.
    positions : ndarray of int, optional
        For each site of the model, its position in the array (*shape, basis) in C order. By default the sites
        fill the lattice in that order. A diluted lattice leaves some positions out.

    Examples
    --------
    >>> import slsweep
    >>> slsweep.generate("square", 3, couplings="bimodal", seed=1).geometry.cells()[:4].tolist()
    [[0, 0], [0, 1], [0, 2], [1, 0]]
    """

    shape: tuple[int, ...]
    basis: int = 1
    periodic: bool = True
    positions: NDArray[np.intp] | None = field(default=None, compare=False, repr=False)

    def site_positions(self) -> NDArray[np.intp]:
        """Return each site's position in the array (*shape, basis), in C order."""
        return np.arange(math.prod(self.shape) * self.basis) if self.positions is None else self.positions

    def cells(self) -> NDArray[np.intp]:
        """Return the coordinates of each site's cell, as (site, axis)."""
        return np.stack(np.unravel_index(self.site_positions() // self.basis, self.shape), axis=1)

    def coordinates(self, dim: str) -> dict[str, tuple[str, NDArray[np.intp]]]:
        """Return xarray coordinates along the sites' dimension `dim`: the cell's x, y, z, x4 and so on.

        Where a cell has several sites, `in_cell` numbers them.
        """
        names = ["x", "y", "z", *(f"x{axis + 1}" for axis in range(3, len(self.shape)))]
        columns = dict(zip(names, self.cells().T, strict=False))
        if self.basis > 1:
            columns["in_cell"] = self.site_positions() % self.basis
        return {name: (dim, column) for name, column in columns.items()}

    def wave_phases(self) -> NDArray[np.float64]:
        """Return each site's phase k·x for the smallest wave vectors, one along each longest axis, as (axis, site)."""
        side = max(self.shape)
        return 2 * np.pi / side * self.cells().T[np.equal(self.shape, side)].astype(np.float64)

    def pairs_at(self, distance: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the pairs of sites that a shift by so many cells along one axis takes onto each other.

        On a periodic lattice only the axes of at least twice that length count, since the other way round is shorter.
        """
        sites = np.full(math.prod(self.shape) * self.basis, -1)
        positions = self.site_positions()
        sites[positions] = np.arange(positions.size)
        sites = sites.reshape(*self.shape, self.basis)
        pairs = [np.empty((2, 0), np.intp)]
        for axis, side in enumerate(self.shape):
            count = side * (2 * distance <= side) if self.periodic else max(side - distance, 0)
            starts = np.arange(count)
            pairs.append(np.array([sites.take(x, axis).ravel() for x in (starts, (starts + distance) % side)]))
        first, second = np.concatenate(pairs, axis=1)
        present = (first >= 0) & (second >= 0)
        return first[present], second[present]

    def restricted(self, kept: NDArray[np.intp]) -> "Lattice":
        """Return the same lattice with only the sites `kept`."""
        return Lattice(self.shape, self.basis, self.periodic, self.site_positions()[kept])


def as_lattice(given: Any, labels: NDArray[Any]) -> Lattice:
    """Check the lattice that a user declares for sites with these labels: a `Lattice`, or just its shape.

    Sites that are labelled by tuples, as in networkx's grids, lie at those coordinates. Others fill it in order.
    """
    lattice = given if isinstance(given, Lattice) else Lattice(given)
    if not isinstance(lattice.shape, tuple | list) or not lattice.shape:
        raise InputError(f"lattice = {given!r}: give the number of cells along each axis, as in (8, 8), or a Lattice")
    shape = tuple(as_count("a side of the lattice", side, 1) for side in lattice.shape)
    basis = as_count("basis", lattice.basis, 1)
    box, positions = shape if basis == 1 else (*shape, basis), lattice.positions
    if positions is None and all(isinstance(label, tuple) for label in labels):
        try:
            positions = np.ravel_multi_index(tuple(np.array(labels.tolist()).T), box)
        except (TypeError, ValueError):
            raise InputError(f"the sites' labels are tuples, but not coordinates within the lattice {box}") from None
    if positions is None:
        if math.prod(box) != labels.size:
            raise InputError(f"the lattice {box} has {math.prod(box):,} sites, and the model has {labels.size:,}")
        if labels.dtype.kind == "i" and np.array_equal(np.sort(labels), np.arange(labels.size)):
            positions = labels  # a graph may list its nodes 0 to n-1 in any order
    if positions is not None:
        positions = np.array(positions)
        distinct = positions.dtype.kind in "iu" and positions.shape == np.unique(positions).shape == labels.shape
        if not distinct or positions.min() < 0 or positions.max() >= math.prod(box):
            raise InputError(
                f"positions must give each of the {labels.size:,} sites its own place in the lattice {box}"
            )
        positions = None if np.array_equal(positions, np.arange(math.prod(box))) else positions.astype(np.intp)
    return Lattice(shape, basis, bool(lattice.periodic), positions)
