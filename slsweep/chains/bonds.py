"""The edges of an Ising model, ready for cluster moves."""

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, aligned_zeros, width
from slsweep.kernels.cluster import draw_bonds
from slsweep.kernels.random import digit_masks
from slsweep.models import Ising, Network


def edge_list(network: Network) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.float64]]:
    """The two sites and the weight of each edge, in the order of the upper triangle's rows."""
    if network.is_dense:
        tails, heads = np.triu(network.dense != 0).nonzero()
        return tails.astype(np.uint32), heads.astype(np.uint32), network.dense[tails, heads]
    matrix, tails = network.csr, np.repeat(np.arange(network.n, dtype=np.uint32), network.degrees)
    upper = matrix.indices > tails
    return tails[upper], matrix.indices[upper].astype(np.uint32), matrix.data[upper]


class Bonds:
    """`edges[:, :2]` are the two sites of each edge."""

    def __init__(self, model: Ising) -> None:
        tails, heads, weights = edge_list(model.network)
        sizes, row = np.unique(np.abs(weights), return_inverse=True)
        self.edges = np.stack([tails, heads, np.where(weights > 0, -1, 0), row], axis=1).astype(np.int32)
        with np.errstate(divide="ignore"):
            log_odds = 2 * model.beta * sizes + np.log(-np.expm1(-2 * model.beta * sizes))
        parts = np.array_split(log_odds, 1 + sizes.size // 4096)
        self._masks = np.concatenate([digit_masks(part).astype(np.int8) for part in parts])
        self._room: dict[int, Bits] = {}

    def draw(self, bits: Bits, random: NDArray[np.uint64]) -> Bits:
        """For one batch (site, limb), each satisfied edge with probability 1 - exp(-2β|J|), until the next draw."""
        limbs = bits.shape[1]
        if limbs not in self._room:
            self._room[limbs] = aligned_zeros((len(self.edges), limbs))
        draw_bonds(bits, random, width(bits), self.edges, self._masks, self._room[limbs])
        return self._room[limbs]
