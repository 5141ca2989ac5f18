"""Facts about a model that depend neither on the order of its sites nor on which value of a spin is called plus.

A sweep over a user's function stores them, since its keys do not tell the analysis what kind of model it made.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.models.network import CompleteNetwork, Network
from slsweep.models.spins import SpinModel


class Structure(NamedTuple):
    """What decides whether a model can order, and whether one phase can hide behind another.

    `field_rms` is the root mean square of the sites' fields, so it is 0 exactly where there is no field.
    `ordering_field` is |Σ g_i h_i|/n, for the signs g that satisfy every coupling. It is NaN for frustrated couplings.
    `cutwidth` is an upper bound on the weighted cutwidth of the graph.
    `neighbour_strength` is the mean total coupling of the site at the end of a bond.
    """

    field_rms: float
    ordering_field: float
    cutwidth: float
    neighbour_strength: float


def structure_of(model: SpinModel) -> Structure:
    """Compute the facts that `Structure` describes."""
    fields = model.site_fields
    signs = model.monotone_signs
    ordering_field = math.nan if signs is None else abs(float(signs @ fields)) / model.n
    return Structure(
        field_rms=float(np.linalg.norm(fields)) / math.sqrt(model.n),
        ordering_field=ordering_field,
        cutwidth=cutwidth(model.network),
        neighbour_strength=neighbour_strength(model.network, frustrated=signs is None),
    )


def neighbour_strength(network: Network, frustrated: bool) -> float:
    """Return Σ s_i² / Σ s_i, where s_i = Σ_j |J_ij| is the strength of site i.

    For unit couplings this is ⟨k²⟩/⟨k⟩ over the degrees k. In mean-field theory the critical temperature is
    proportional to it, so a family of graphs on which it diverges is ordered at every temperature in the end. The
    signs of `frustrated` couplings largely cancel, and a glass orders by the squares of its couplings. So s_i is then
    Σ_j J_ij².
    """
    power = 2 if frustrated else 1
    if isinstance(network, CompleteNetwork):
        return abs(network.weight) ** power * (network.n - 1)
    strengths = (abs(network.weights) ** power).sum(axis=1)
    return float(strengths @ strengths / strengths.sum()) if strengths.any() else 0.0


def cutwidth(network: Network) -> float:
    """Put the sites in a line, and return the largest total |coupling| between those before and after any one place.

    Spins can be turned over one by one along the line at no more than this cost. So where it stays bounded as the
    size grows, there is no phase transition, and Glauber dynamics relaxes in polynomial time (Berger, Kenyon, Mossel
    and Peres). The best line is hard to find, and any line gives an upper bound. That of Cuthill and McKee suits
    strips, and a depth-first search suits trees.
    """
    from scipy.sparse.csgraph import depth_first_order, reverse_cuthill_mckee

    n = network.n
    if isinstance(network, CompleteNetwork):
        return abs(network.weight) * (n // 2) * (n - n // 2)
    if network.is_dense:
        sizes = np.abs(network.dense)
        line = reverse_cuthill_mckee(_strongest_couplings(sizes))
        sizes = sizes[np.ix_(line, line)]
        return float(np.cumsum(sizes.sum(axis=1) - 2 * np.tril(sizes).sum(axis=1)).max())
    lines = [reverse_cuthill_mckee(network.csr, symmetric_mode=True)]
    if network.n_edges == n - 1:
        lines.append(depth_first_order(network.csr, _centre(network, lines[0][0]), return_predecessors=False))
    return min(_widest_cut(network, line) for line in lines if len(line) == n)


def _centre(tree: Network, end: int) -> int:
    """Return the middle of the longest path from `end`. From there a depth-first search is never deep."""
    from scipy.sparse.csgraph import breadth_first_order

    order, parents = breadth_first_order(tree.csr, end)
    path = [order[-1]]
    while path[-1] != end:
        path.append(parents[path[-1]])
    return int(path[len(path) // 2])


def _strongest_couplings(sizes: NDArray[np.float64]) -> sparse.csr_array:
    """The graph of each site's two strongest couplings, which recovers a chain whose couplings fall with distance."""
    n = len(sizes)
    partners = np.argpartition(sizes, -2, axis=1)[:, -2:]
    return sparse.csr_array((np.ones(2 * n), partners.ravel(), np.arange(0, 2 * n + 1, 2)), shape=(n, n))


def _widest_cut(network: Network, line: NDArray[np.int32]) -> float:
    """Put the sites in the order of `line`, and return the largest total |J| that crosses any one place in it."""
    place = np.argsort(line)
    tails, heads, weights = network.edge_list()
    opened = np.bincount(np.minimum(place[tails], place[heads]), np.abs(weights), network.n)
    closed = np.bincount(np.maximum(place[tails], place[heads]), np.abs(weights), network.n)
    return float(np.cumsum(opened - closed).max())
