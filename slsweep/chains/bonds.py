"""The edges of a model, ready for cluster moves."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, aligned_zeros, width
from slsweep.kernels.cluster.wolff import draw_bonds
from slsweep.kernels.simd.random import digit_masks
from slsweep.models import Ising, Network

Links = tuple[NDArray[np.int64], NDArray[np.uint32]]


class Edges:
    """A network's edges. A row of `edges` holds the two sites, -1 if they attract or else 0, and a kind of coupling.

    The kind is the position of the coupling's size in `sizes`. That is the form in which `draw_bonds` takes them.
    """

    def __init__(self, network: Network) -> None:
        tails, heads, weights = network.edge_list()
        self.sizes, kinds = np.unique(np.abs(weights), return_inverse=True)
        self.edges = np.stack([tails, heads, np.where(weights > 0, -1, 0), kinds], axis=1).astype(np.int32)
        self._n = network.n
        self._room: dict[int, Bits] = {}

    def _by_site(self, sites: NDArray[np.int32], others: NDArray[np.int32]) -> Links:
        order = np.argsort(sites, kind="stable")
        starts = np.searchsorted(sites[order], np.arange(self._n + 1))
        return starts, np.stack([others[order], order % len(self.edges)], axis=1).astype(np.uint32)

    @cached_property
    def links(self) -> Links:
        """The neighbour lists: where each site's rows start, and a row (neighbour, edge) for each of its edges."""
        return self._by_site(self.edges[:, [1, 0]].T.ravel(), self.edges[:, :2].T.ravel())

    @cached_property
    def earlier_links(self) -> Links:
        """The same lists with only the neighbours that have a smaller number than the site."""
        return self._by_site(self.edges[:, 1], self.edges[:, 0])

    def room(self, limbs: int) -> Bits:
        """Return an array (edge, limb) for the bonds of one batch. Each call returns the same one."""
        if limbs not in self._room:
            self._room[limbs] = aligned_zeros((len(self.edges), limbs))
        return self._room[limbs]


class Bonds(Edges):
    """Draws the Fortuin–Kasteleyn bonds of an Ising model."""

    def __init__(self, model: Ising) -> None:
        super().__init__(model.network)
        with np.errstate(divide="ignore"):
            log_odds = 2 * model.beta * self.sizes + np.log(-np.expm1(-2 * model.beta * self.sizes))
        parts = np.array_split(log_odds, 1 + self.sizes.size // 4096)
        self._masks = np.concatenate([digit_masks(part).astype(np.int8) for part in parts])

    def draw(self, bits: Bits, random: NDArray[np.uint64]) -> Bits:
        """Give each satisfied edge a bond with probability 1 - exp(-2β|J|), in one batch (site, limb).

        Return the bonds as (edge, limb). The next draw overwrites that array.
        """
        bonds = self.room(bits.shape[1])
        draw_bonds(bits, random, width(bits), self.edges, self._masks, bonds)
        return bonds
