"""Awkward models with exact values, drawn at random from families that trouble samplers.

`specimen(k)` is the same model in every run. Each family below takes a generator, and returns a model and the
function that solves it. Temperatures reach down to where the excitations that carry the variance are very rare.
"""

from functools import cache, partial

import networkx as nx
import numpy as np
from scipy import sparse

from benchmarks.zoo_truths import by_counting, by_enumeration, by_transfer_matrix
from slsweep import Hardcore, Ising


def _matrix(graph, order=None):
    return nx.to_scipy_sparse_array(graph, order or sorted(graph), dtype=float)


def _with_weights(matrix, draw):
    upper = sparse.triu(matrix, format="csr")
    upper.data = draw(upper.data.size)
    return upper + upper.T


def _tree(rng, n):
    """Half are random and half are binary. The sites are listed depth first, which suits the transfer matrix."""
    tree = nx.random_labeled_tree(n // 2, seed=rng) if rng.random() < 0.5 else nx.full_rary_tree(2, n)
    return _matrix(tree, list(nx.dfs_preorder_nodes(tree, 0)))


def cold_ring(rng):
    """A pair of domain walls has a chance between 10⁻⁵ and 0.1."""
    n = int(2 ** rng.uniform(5, 10))
    return Ising(_matrix(nx.cycle_graph(n)), np.log(n**2 / 2 / 10 ** rng.uniform(-5, -1)) / 4), by_transfer_matrix


def strip(rng):
    """A domain wall has a chance between 10⁻⁵ and 1."""
    length, width = rng.integers(12, 100), rng.integers(2, 6)
    beta = np.log(length / 10 ** rng.uniform(-5, 0)) / (2 * width)
    return Ising(_matrix(nx.grid_2d_graph(length, width)), beta), by_transfer_matrix


def tree(rng):
    return Ising(_tree(rng, rng.integers(40, 250)), rng.uniform(0.5, 5), rng.choice([0, 0.01])), by_transfer_matrix


def star(rng):
    n = rng.integers(20, 120)
    field = np.r_[rng.normal() * 2, np.full(n - 1, rng.normal() * 2 / n)]
    return Ising(_matrix(nx.star_graph(n - 1)), rng.uniform(0.2, 2.5), field), by_transfer_matrix


def barbell(rng):
    """Two magnets and one bridge, which breaks with a chance between 10⁻⁶ and 0.1."""
    m = rng.integers(8, 50)
    couplings = np.kron(np.eye(2), 1 - np.eye(m)) * rng.uniform(1.5, 4) / m
    couplings[m - 1, m] = couplings[m, m - 1] = rng.uniform(1.2, 7)
    return Ising(couplings, 1.0), partial(by_counting, groups=[m - 1, 1, 1, m - 1])


def communities(rng):
    """Two magnets in opposed fields, with weak links between them."""
    sizes = rng.integers(10, 40, 2)
    side = np.repeat([0, 1], sizes)
    blocks = np.where(np.eye(2), rng.uniform(1.3, 2.5) / sizes, rng.uniform(0.5, 6) / sizes.prod())
    couplings = blocks[np.ix_(side, side)] * (1 - np.eye(side.size))
    return Ising(couplings, 1.0, (rng.uniform(1, 9, 2) * [1, -1] / sizes)[side]), partial(by_counting, groups=sizes)


def metastable_magnet(rng):
    n = rng.integers(30, 150)
    return Ising((1 - np.eye(n)) / n, rng.uniform(1.1, 2), rng.uniform(0.5, 5) / n), partial(by_counting, groups=[n])


def random_field_grid(rng):
    length, width = rng.integers(6, 11), rng.integers(4, 7)
    field = rng.normal(size=length * width) * rng.uniform(0.7, 2)
    return Ising(_matrix(nx.grid_2d_graph(length, width)), rng.uniform(0.6, 1.8), field), by_transfer_matrix


def random_chain(rng):
    n = rng.integers(40, 130)
    couplings = _with_weights(_matrix(nx.path_graph(n)), lambda size: rng.choice([-1, 1], size) * rng.gamma(4, 1, size))
    return Ising(couplings, rng.uniform(0.3, 1.5), rng.normal(size=n) * 0.3), by_transfer_matrix


def mean_field_glass(rng):
    couplings = _with_weights(1 - np.eye(16), rng.standard_normal) / 4
    return Ising(couplings, rng.uniform(0.8, 6), rng.choice([0, 0.3])), by_enumeration


def glassy_strip(rng):
    graph = nx.grid_2d_graph(rng.integers(8, 25), 4)
    draw = rng.standard_normal if rng.random() < 0.5 else partial(rng.choice, [-1.0, 1.0])
    return Ising(_with_weights(_matrix(graph), draw), rng.uniform(0.5, 2.5), rng.choice([0, 0.2])), by_transfer_matrix


def planted_independent_set(rng):
    graph = nx.gnp_random_graph(18, rng.uniform(0.4, 0.7), seed=rng)
    graph.remove_edges_from(nx.complete_graph(int(rng.integers(6, 10))).edges)
    return Hardcore(_matrix(graph), 10 ** rng.uniform(0, 2)), by_enumeration


def hardcore_strip(rng):
    graph = nx.grid_2d_graph(rng.integers(6, 20), rng.integers(1, 6))
    return Hardcore(_matrix(graph), 10 ** rng.uniform(0, 2)), by_transfer_matrix


def hardcore_tree(rng):
    return Hardcore(_tree(rng, rng.integers(30, 120)), 10 ** rng.uniform(-0.5, 1.5)), by_transfer_matrix


FAMILIES = (
    *(cold_ring, strip, tree, star, barbell, communities, metastable_magnet, random_field_grid, random_chain),
    *(mean_field_glass, glassy_strip, planted_independent_set, hardcore_strip, hardcore_tree),
)


@cache
def specimen(number):
    """Return the name of a model of the zoo, the model, and its exact values."""
    family = FAMILIES[number % len(FAMILIES)]
    model, solve = family(np.random.default_rng(number))
    return f"{family.__name__} {number}", model, solve(model)


def relabelled(model, truth, rng):
    """Permute the sites and, for an Ising model, rename the spins at random. Only the magnetisation changes."""
    order = rng.permutation(model.n)
    if model.family == "hardcore":
        return Hardcore(model.network.csr[order][:, order], model.fugacity), truth
    signs = rng.choice([-1.0, 1.0], model.n)
    couplings = sparse.csr_array(model.network.csr * np.outer(signs, signs))[order][:, order]
    if "site_means" in truth:
        truth = truth | {"site_means": (signs * truth["site_means"])[order]}
    return Ising(couplings, model.beta, (signs * model.field)[order]), truth
