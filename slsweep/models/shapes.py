"""The kinds of generated graph: which sizes each allows, how large it is, and its edges."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from slsweep.errors import InputError
from slsweep.limits import SITES, check_count
from slsweep.models import random_graphs
from slsweep.models.checks import as_count, as_parameter
from slsweep.models.lattice import Lattice
from slsweep.models.order import Order, OrderKind
from slsweep.models.random_graphs import Ends

CellBonds = tuple[tuple[int, int, tuple[int, ...]], ...]
"""A bond (a, b, step) joins site a of each cell to site b of the cell that is `step` away."""

_MOST_AXES = 26  # with more, even a side of 2 is past the limit on sites


@dataclass
class Shape(ABC):
    """One graph before it is built. The constructor checks its parameters and allocates nothing."""

    size: int
    degree: float = 0
    periodic: bool = False
    dimension: int = 0
    aspect: float = 1
    next_coupling: float = 0

    keys: ClassVar[tuple[str, ...]] = ()
    """The keys beside `size` that this kind of graph takes."""
    size_means: ClassVar[str] = "sites"
    degree_type: ClassVar[type] = int
    random: ClassVar[bool] = False
    antiferro_kind: ClassVar[OrderKind] = "overlap"
    """How an antiferromagnet or the hardcore model orders on this graph."""

    def __post_init__(self) -> None:
        self.size = as_count("size", self.size, 2)

    @property
    def sites(self) -> int:
        return self.size

    @property
    @abstractmethod
    def edges(self) -> int:
        """Their number: at most this on an open lattice, and on average where it is random."""

    @abstractmethod
    def ends(self, rng: Generator) -> Ends: ...

    @property
    def geometry(self) -> Lattice | None:
        return None

    def has_seam(self, kind: str) -> bool:
        """Whether the sublattices of this kind of order fail to fit round a periodic side."""
        return False

    def antiferro_order(self) -> Order:
        return Order.plain(self.antiferro_kind, self.sites)


class LatticeShape(Shape):
    """A box of cells of `basis` sites. `bonds` join nearest neighbours, and `next_bonds` next-nearest ones."""

    keys: ClassVar[tuple[str, ...]] = ("boundary", "aspect", "next_coupling")
    size_means = "cells along a side"
    antiferro_kind: ClassVar[OrderKind] = "two_sublattice"
    basis: ClassVar[int] = 1
    colours: ClassVar[int] = 2
    """The number of sublattices of `antiferro_kind`."""
    bonds: CellBonds
    next_bonds: CellBonds

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.size, SITES, "sites or more", f"size = {self.size}")
        last = min(as_parameter("aspect", self.aspect), SITES) * self.size
        sides = f"size = {self.size}" + (f" with aspect = {self.aspect:g}" if self.aspect != 1 else "")
        if last < 1 - 1e-9 or not math.isclose(last, round(last), rel_tol=1e-9):
            raise InputError(f"{sides}: the last side would be {last:g}, and it must be a whole number, 1 or more")
        self.cells = (self.size,) * (len(self.bonds[0][2]) - 1) + (round(last),)
        if self.periodic and min(self.cells) < 3:
            raise InputError(f"{sides}: a periodic side must be 3 or more, or two sites are joined twice")
        if self.periodic and self.next_coupling and self._has_double_bonds():
            raise InputError(
                f"{sides}: with next_coupling, this periodic side is so short that two sites are joined twice"
            )

    def _has_double_bonds(self) -> bool:
        bonds = self.bonds + self.next_bonds
        directed = [*bonds, *((b, a, tuple(-along for along in step)) for a, b, step in bonds)]
        return len({(a, b, *np.mod(step, self.cells)) for a, b, step in directed}) < len(directed)

    @property
    def sites(self) -> int:
        return self.basis * math.prod(self.cells)

    @property
    def edges(self) -> int:
        return math.prod(self.cells) * (len(self.bonds) + len(self.next_bonds) * bool(self.next_coupling))

    def ends(self, rng: Generator) -> Ends:
        return self.ends_of(self.bonds)

    def ends_of(self, bonds: CellBonds) -> Ends:
        """Return the two ends of every edge, given the `bonds` of one unit cell.

        A bond (a, b, step) joins site a of each cell to site b of the cell `step` away. With open boundaries, the bonds
        that would wrap round are left out.
        """
        site = np.arange(self.sites).reshape(*self.cells, self.basis)
        ends = []
        for a, b, step in bonds:
            heads = np.roll(site[..., b], np.negative(step), axis=tuple(range(len(step))))
            inside = tuple(
                slice(None) if self.periodic else slice(max(-along, 0), max(side - along, 0))
                for side, along in zip(self.cells, step, strict=True)
            )
            ends.append(np.stack([site[..., a][inside].ravel(), heads[inside].ravel()]))
        return np.concatenate(ends, axis=1)

    @property
    def geometry(self) -> Lattice:
        return Lattice(self.cells, self.basis, self.periodic)

    def has_seam(self, kind: str) -> bool:
        period = {"two_sublattice": 2, "stripe": 2, "three_sublattice": 3}.get(kind, 1)
        return self.periodic and self.basis == 1 and any(side % period for side in self.cells)

    def antiferro_order(self) -> Order:
        rank = np.arange(self.sites) if self.basis > 1 else sum(np.indices(self.cells, sparse=True))
        return Order(self.antiferro_kind, (np.ravel(rank) % self.colours).astype(np.int8))


class OpenChain(LatticeShape):
    keys = ("next_coupling",)
    size_means = "sites"
    bonds = ((0, 0, (1,)),)
    next_bonds = ((0, 0, (2,)),)


class Cycle(OpenChain):
    def __post_init__(self) -> None:
        self.periodic = True
        super().__post_init__()


class HypercubicLattice(LatticeShape):
    """The next-nearest neighbours lie across the diagonals of the square faces."""

    keys: ClassVar[tuple[str, ...]] = ("dimension", *LatticeShape.keys)

    def __post_init__(self) -> None:
        self.dimension = as_count("dimension", self.dimension, 1)
        check_count(self.dimension, _MOST_AXES, "axes", "dimension")
        axes = np.eye(self.dimension, dtype=int)
        diagonals = [one + sign * other for one, other in combinations(axes, 2) for sign in (1, -1)]
        self.bonds = tuple((0, 0, tuple(step.tolist())) for step in axes)
        self.next_bonds = tuple((0, 0, tuple(step.tolist())) for step in diagonals or 2 * axes)
        super().__post_init__()


class SquareLattice(HypercubicLattice):
    keys = LatticeShape.keys

    def __post_init__(self) -> None:
        self.dimension = 2
        super().__post_init__()


class CubicLattice(HypercubicLattice):
    keys = LatticeShape.keys

    def __post_init__(self) -> None:
        self.dimension = 3
        super().__post_init__()


class TriangularLattice(LatticeShape):
    """The axes meet at 120°."""

    antiferro_kind = "three_sublattice"
    colours = 3
    bonds = ((0, 0, (1, 0)), (0, 0, (0, 1)), (0, 0, (1, 1)))
    next_bonds = ((0, 0, (1, -1)), (0, 0, (2, 1)), (0, 0, (1, 2)))


class HoneycombLattice(LatticeShape):
    """The axes meet at 60°, and a cell's second site lies a third of the way along their sum."""

    basis = 2
    bonds = ((0, 1, (0, 0)), (1, 0, (1, 0)), (1, 0, (0, 1)))
    next_bonds = tuple((a, a, step) for a in (0, 1) for step in ((1, 0), (0, 1), (1, -1)))


class KagomeLattice(LatticeShape):
    """The axes meet at 60°. A cell has a site at its corner, and one halfway along each axis.

    Its antiferromagnet is frustrated and picks no sublattice.
    """

    antiferro_kind = "overlap"
    basis = 3
    colours = 1
    bonds = ((0, 1, (0, 0)), (0, 2, (0, 0)), (1, 2, (0, 0)), (1, 0, (1, 0)), (2, 0, (0, 1)), (1, 2, (1, -1)))
    next_bonds = ((0, 2, (1, -1)), (0, 2, (-1, 0)), (0, 1, (-1, 1)), (0, 1, (0, -1)), (1, 2, (1, 0)), (1, 2, (0, -1)))


class Complete(Shape):
    """Its edges are never listed: see `CompleteNetwork`."""

    @property
    def edges(self) -> int:
        return 0

    def ends(self, rng: Generator) -> Ends:
        return np.empty((2, 0), np.int64)


class RegularTree(Shape):
    """Every site but the leaves has `degree` neighbours. Sites are numbered level by level from the root."""

    keys = ("degree",)
    size_means = "depth"
    antiferro_kind = "two_sublattice"

    def __post_init__(self) -> None:
        self.size, self.degree = as_count("size", self.size, 1), as_count("degree", self.degree, 2)

    @property
    def sites(self) -> int:
        degree = int(self.degree)
        if degree == 2:
            return 1 + 2 * self.size
        depth = min(self.size, 64)  # far past every limit already, and the power stays computable
        return 1 + degree * ((degree - 1) ** depth - 1) // (degree - 2)

    @property
    def edges(self) -> int:
        return self.sites - 1

    def ends(self, rng: Generator) -> Ends:
        child = np.arange(1, self.sites)
        return np.stack([np.maximum(child - 2, 0) // (int(self.degree) - 1), child])

    def antiferro_order(self) -> Order:
        levels = np.arange(self.size + 1)
        widths = np.r_[1, int(self.degree) * (int(self.degree) - 1) ** levels[:-1]]
        return Order(self.antiferro_kind, np.repeat(levels % 2, widths).astype(np.int8))


class RandomShape(Shape):
    keys = ("degree",)
    random = True

    @property
    def edges(self) -> int:
        return int(self.size * self.degree) // 2

    def _refuse_degree_above(self, partners: int) -> None:
        if self.degree > partners:
            raise InputError(f"degree = {self.degree:g} with size = {self.size}: the degree can be at most {partners}")


class ErdosRenyi(RandomShape):
    degree_type = float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degree = as_parameter("degree", self.degree)
        self._refuse_degree_above(self.size - 1)

    def ends(self, rng: Generator) -> Ends:
        return random_graphs.erdos_renyi(self.size, self.degree, rng)


class RandomRegular(RandomShape):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.degree = as_count("degree", self.degree, 1)
        self._refuse_degree_above(self.size - 1)
        if self.size * self.degree % 2:
            raise InputError(f"size = {self.size} with degree = {self.degree}: an odd degree needs an even size")

    def ends(self, rng: Generator) -> Ends:
        return random_graphs.regular(self.size, int(self.degree), rng)


class RandomBipartite(RandomShape):
    antiferro_kind = "two_sublattice"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degree = as_count("degree", self.degree, 1)
        if self.size % 2:
            raise InputError(f"size = {self.size}: it counts the sites of two equal sides, so it must be even")
        self._refuse_degree_above(self.size // 2)

    def ends(self, rng: Generator) -> Ends:
        return random_graphs.regular(self.size, int(self.degree), rng, bipartite=True)

    def antiferro_order(self) -> Order:
        return Order(self.antiferro_kind, np.repeat(np.array([0, 1], np.int8), self.size // 2))


SHAPES: dict[str, type[Shape]] = {
    "cycle": Cycle,
    "path": OpenChain,
    "complete": Complete,
    "square": SquareLattice,
    "triangular": TriangularLattice,
    "honeycomb": HoneycombLattice,
    "kagome": KagomeLattice,
    "cubic": CubicLattice,
    "hypercubic": HypercubicLattice,
    "random_regular": RandomRegular,
    "random_bipartite": RandomBipartite,
    "erdos_renyi": ErdosRenyi,
    "tree": RegularTree,
}
