"""Cluster moves, which turn over a whole critical region at once and so remove most of the critical slowing down.

Each move acts on one batch of packed chains. A cluster is a set of sites that bonds connect, and the seeds are a few
random sites, the same in all the chains, whose clusters are the ones that change.
"""

import numpy as np
from numpy.typing import NDArray

from slsweep import thresholds
from slsweep.chains.base import Chains
from slsweep.chains.bonds import Edges
from slsweep.chains.packed import Bits, aligned_zeros, pack_lanes, width
from slsweep.chains.statistics import Statistics
from slsweep.dynamics.swendsen_wang import SwendsenWang
from slsweep.kernels.cluster.geometric import bond_disagreements, hop, swap_with_image
from slsweep.kernels.cluster.wolff import STRETCH, flood
from slsweep.models import Ising, Network, SpinModel

SEEDS = 3
"""One seed misses the largest cluster too often, and many seeds flip all the large ones together."""
_LEAST_BRANCHING = 0.9  # correlations die out quickly on a tree where this number is below 1; see `helps`
# Growing the seeds' clusters takes more passes over the sites the wider the lattice is, while labelling all clusters
# costs the same for each site and chain. They break even where the side is about this many times the number of chains.
_SIDE_FOR_LABELLING = 2
_HOP_PASSES = 3  # over all the edges, in each move; from three to six did equally well at the critical points
_SHUFFLED_EDGES = 4096  # hops visit the edges in a shuffled order, within stretches whose sites fit in the cache


def accepted(log_ratio: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Accept each proposal with the chance min(1, exp(log_ratio)), which is Metropolis's rule."""
    return rng.standard_exponential(log_ratio.shape) >= -log_ratio


def serves(model: SpinModel) -> bool:
    """Say whether there is a cluster move for the model: Ising, or hardcore on a periodic lattice."""
    return model.spins_can_flip or model.lattice is not None


def helps(model: SpinModel) -> bool:
    """Say whether the model is sparse, has ordered states that are known, and lets correlations spread far.

    An Ising model must be unfrustrated. Its correlations are judged by the mean over edges of tanh(β|J|) times the
    number of edges that lead on from there. For hardcore the fugacity must exceed the threshold of uniqueness on a tree
    of the same degree.
    """
    network = model.network
    if not serves(model) or network.is_dense:
        return False
    if not model.spins_can_flip:
        return model.order.kind != "overlap" and model.level > thresholds.tree_fugacity(network.max_degree)
    if model.monotone_signs is None:
        return False
    branching = np.tanh(model.level * np.abs(network.csr.data)) * (network.degrees[network.csr.indices] - 1)
    return bool(branching.sum() > _LEAST_BRANCHING * network.csr.nnz)


def _clusters_of(seeds: NDArray[np.int64], edges: Edges, bonds: Bits, like: Bits) -> Bits:
    """Return the sites that the `bonds` (edge, limb) connect to a seed, packed like the states `like`."""
    cluster = aligned_zeros(like.shape)
    waiting = np.zeros(-(-like.shape[1] // STRETCH) * STRETCH, np.uint8)
    flood(seeds, width(like), bonds, *edges.links, waiting, cluster)
    return cluster


class BondClusters:
    """Wolff's move on Fortuin–Kasteleyn clusters, for Ising models. A field accepts or refuses the whole flip.

    On a very wide lattice without a field it is Swendsen and Wang's step instead, which is cheaper there.
    """

    def __init__(self, statistics: Statistics) -> None:
        model = statistics.model
        assert isinstance(model, Ising)
        self._statistics = statistics
        self._model = model
        self._swendsen_wang = SwendsenWang(model)
        self._side = max(model.network.geometry.shape) if model.network.geometry else 0

    def apply(self, chains: Chains, seeds: NDArray[np.int64], rng: np.random.Generator) -> None:
        """Draw each chain's bonds, and flip the clusters of the `seeds`."""
        model, bits = self._model, chains.bits
        if model.flip_symmetric and self._side >= _SIDE_FOR_LABELLING * chains.live:
            self._swendsen_wang.advance(chains, 1)
            return
        bonds = self._swendsen_wang.bonds
        cluster = _clusters_of(seeds, bonds, bonds.draw(bits[0], chains.random), like=bits)
        if not model.flip_symmetric:
            gain = self._statistics.field_term(bits ^ cluster) - self._statistics.field_term(bits)
            cluster &= pack_lanes(accepted(model.beta * gain, rng))[:, None]
        bits ^= cluster


class GeometricClusters:
    """Moves of the hardcore model on a periodic lattice that shift particles and keep their number.

    The smallest is the hop of one particle along an edge. At a high fugacity a particle is seldom removed, so hops
    move a domain wall many times faster than the heat bath does.

    A bipartite lattice also gets Heringa and Blöte's geometric cluster move. A state is compared with its image under a
    random inversion of the lattice that exchanges the two sublattices. Neighbouring sites at which the two differ form
    a cluster. Every site next to a cluster is empty in both, so the cluster can trade its particles with its image.
    With three sublattices such clusters fill the lattice before it orders, and the move is of no use.
    """

    def __init__(self, statistics: Statistics) -> None:
        model = statistics.model
        assert model.lattice is not None
        self._hops = _hop_table(model.network)
        self._edges = Edges(model.network)
        self._shape = model.lattice.shape
        self._sublattices = model.monotone_signs
        # To reverse the order of the sites inverts the lattice. A translation after that gives any other inversion.
        self._inverted = np.arange(model.n)[::-1].reshape(*self._shape, -1)

    def random_inversion(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Return the image of each site under a random inversion that exchanges the sublattices."""
        assert self._sublattices is not None
        shift = np.unravel_index(rng.integers(self._inverted[..., 0].size), self._shape)
        image = np.roll(self._inverted, shift, axis=tuple(range(len(shift))))
        if self._sublattices[image.flat[0]] == self._sublattices[0]:
            image = np.roll(image, 1, axis=0)
        return image.ravel()

    def apply(self, chains: Chains, seeds: NDArray[np.int64], rng: np.random.Generator) -> None:
        """Let the particles hop, and then exchange the clusters of the `seeds` with their images."""
        bits = chains.bits
        hop(bits, width(bits), self._hops, _HOP_PASSES)
        if self._sublattices is None:
            return
        image = self.random_inversion(rng)
        bonds = self._edges.room(bits.shape[-1])
        bond_disagreements(bits, width(bits), image, self._edges.edges, bonds)
        swap_with_image(bits, width(bits), image, _clusters_of(seeds, self._edges, bonds, like=bits))


def _hop_table(network: Network) -> NDArray[np.uint32]:
    """Return a row for each edge of a regular graph: its two sites, and then the other neighbours of both.

    The rows come in a fixed but shuffled order, in which hops decorrelate twice as fast as in the order of the sites.
    """
    tails, heads, _ = network.edge_list()
    neighbours = network.csr.indices.reshape(network.n, network.max_degree)
    others = [
        neighbours[site][neighbours[site] != partner[:, None]].reshape(len(site), network.max_degree - 1)
        for site, partner in ((tails, heads), (heads, tails))
    ]
    order = np.argsort(np.arange(len(tails)) // _SHUFFLED_EDGES + np.random.default_rng(0).random(len(tails)))
    return np.column_stack([tails, heads, *others])[order].astype(np.uint32)


def cluster_move(statistics: Statistics) -> BondClusters | GeometricClusters:
    """Return the cluster move of a model that `serves` accepts."""
    return BondClusters(statistics) if statistics.model.spins_can_flip else GeometricClusters(statistics)
