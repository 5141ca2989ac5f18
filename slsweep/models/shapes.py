"""The kinds of generated graph: which sizes each allows, how large it is, and its edges."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from slsweep.errors import InputError
from slsweep.models import random_graphs
from slsweep.models.checks import as_count, as_parameter
from slsweep.models.order import Lattice, Order, OrderKind
from slsweep.models.random_graphs import Ends


@dataclass
class Shape(ABC):
    """One graph before it is built. Making one checks its parameters and allocates nothing."""

    size: int
    degree: float = 0
    periodic: bool = False

    keys: ClassVar[tuple[str, ...]] = ()
    size_means: ClassVar[str] = "sites"
    degree_type: ClassVar[type] = int
    random: ClassVar[bool] = False
    repelled: ClassVar[OrderKind] = "overlap"
    """How the sites order when neighbours avoid each other."""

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

    @property
    def sublattices_fit(self) -> bool:
        return True

    def repelled_order(self) -> Order:
        return Order.plain(self.repelled, self.sites)


class LatticeShape(Shape):
    """Cells of `basis` sites. A bond (a, b, step) joins site a of each cell to site b of the cell `step` away."""

    keys: ClassVar[tuple[str, ...]] = ("boundary",)
    size_means = "cells along a side"
    repelled: ClassVar[OrderKind] = "two_sublattice"
    basis: ClassVar[int] = 1
    colours: ClassVar[int] = 2
    bonds: ClassVar[tuple[tuple[int, int, tuple[int, ...]], ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.periodic and self.size < 3:
            raise InputError(f"size = {self.size}: a periodic side must be 3 or more, or two sites are joined twice")

    @property
    def cells(self) -> tuple[int, ...]:
        return (self.size,) * len(self.bonds[0][2])

    @property
    def sites(self) -> int:
        return self.basis * self.size ** len(self.cells)

    @property
    def edges(self) -> int:
        return self.sites // self.basis * len(self.bonds)

    def ends(self, rng: Generator) -> Ends:
        site = np.arange(self.sites).reshape(*self.cells, self.basis)
        ends = []
        for a, b, step in self.bonds:
            heads = np.roll(site[..., b], np.negative(step), axis=tuple(range(len(step))))
            inside = tuple(slice(None if self.periodic else self.size - along) for along in step)
            ends.append(np.stack([site[..., a][inside].ravel(), heads[inside].ravel()]))
        return np.concatenate(ends, axis=1)

    @property
    def geometry(self) -> Lattice | None:
        return Lattice(self.cells, self.basis, self.periodic)

    @property
    def sublattices_fit(self) -> bool:
        return not self.periodic or self.basis > 1 or self.size % self.colours == 0

    def repelled_order(self) -> Order:
        rank = np.arange(self.sites) if self.basis > 1 else sum(np.indices(self.cells, sparse=True))
        return Order(self.repelled, (np.ravel(rank) % self.colours).astype(np.int8))


class OpenChain(LatticeShape):
    keys = ()
    size_means = "sites"
    bonds = ((0, 0, (1,)),)


class Cycle(OpenChain):
    def __post_init__(self) -> None:
        self.periodic = True
        super().__post_init__()


class SquareLattice(LatticeShape):
    bonds = ((0, 0, (1, 0)), (0, 0, (0, 1)))


class TriangularLattice(LatticeShape):
    repelled = "three_sublattice"
    colours = 3
    bonds = ((0, 0, (1, 0)), (0, 0, (0, 1)), (0, 0, (1, 1)))


class HoneycombLattice(LatticeShape):
    basis = 2
    bonds = ((0, 1, (0, 0)), (1, 0, (1, 0)), (1, 0, (0, 1)))


class CubicLattice(LatticeShape):
    bonds = ((0, 0, (1, 0, 0)), (0, 0, (0, 1, 0)), (0, 0, (0, 0, 1)))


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
    repelled = "two_sublattice"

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

    def repelled_order(self) -> Order:
        levels = np.arange(self.size + 1)
        widths = np.r_[1, int(self.degree) * (int(self.degree) - 1) ** levels[:-1]]
        return Order(self.repelled, np.repeat(levels % 2, widths).astype(np.int8))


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
    repelled = "two_sublattice"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degree = as_count("degree", self.degree, 1)
        if self.size % 2:
            raise InputError(f"size = {self.size}: it counts the sites of two equal sides, so it must be even")
        self._refuse_degree_above(self.size // 2)

    def ends(self, rng: Generator) -> Ends:
        return random_graphs.regular(self.size, int(self.degree), rng, bipartite=True)

    def repelled_order(self) -> Order:
        return Order(self.repelled, np.repeat(np.array([0, 1], np.int8), self.size // 2))


SHAPES: dict[str, type[Shape]] = {
    "cycle": Cycle,
    "path": OpenChain,
    "complete": Complete,
    "square": SquareLattice,
    "triangular": TriangularLattice,
    "honeycomb": HoneycombLattice,
    "cubic": CubicLattice,
    "random_regular": RandomRegular,
    "random_bipartite": RandomBipartite,
    "erdos_renyi": ErdosRenyi,
    "tree": RegularTree,
}
