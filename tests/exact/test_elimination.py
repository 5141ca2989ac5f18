import math

import networkx as nx
import numpy as np
import pytest

from slsweep import InputError, exact
from slsweep.exact.elimination import Elimination
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import EliminatedMoments, ForestMoments, eliminated_moments
from slsweep.models import Hardcore, Ising, SherringtonKirkpatrick, generate


def random_model(seed, forest=False, strength=1.0):
    """Graphs of any density, often in several pieces."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 12))
    if forest:
        edges = np.zeros((n, n))
        edges[np.arange(1, n), rng.integers(np.arange(1, n))] = rng.random(n - 1) < 0.9
    else:
        edges = np.tril(rng.random((n, n)) < rng.uniform(0.1, 0.8), -1)
    if seed % 2:
        return Hardcore(edges + edges.T, rng.lognormal(size=n if seed % 4 == 1 else None) ** strength)
    couplings = edges * rng.standard_normal((n, n))
    return Ising(couplings + couplings.T, strength * rng.random(), rng.standard_normal(n) * (seed % 3 > 0))


@pytest.mark.parametrize(
    ("size", "boundary", "count"),
    [(6, "open", 5598861), (8, "open", 660647962955), (6, "periodic", 2406862), (8, "periodic", 213256442503)],
)
def test_independent_sets_of_grids(size, boundary, count):
    model = Hardcore(generate("square", size, boundary=boundary), 1)
    assert Elimination(model).log_partition == pytest.approx(math.log(count), rel=1e-14)


@pytest.mark.parametrize(("size", "count"), [(6, 2989126727), (8, 179788343101980135)])
def test_matchings_of_grids(size, count):
    model = Hardcore(nx.line_graph(nx.grid_2d_graph(size, size)), 1)
    assert Elimination(model).log_partition == pytest.approx(math.log(count), rel=1e-14)


@pytest.mark.parametrize("forest", [False, True])
@pytest.mark.parametrize("strength", [1, 30, 200])
def test_agreement_with_enumeration(forest, strength):
    for seed in range(40):
        model = random_model(seed, forest, strength)
        solved, truth = Elimination(model), exact.moments(model)
        law, states = exact.probabilities(model), exact.states(model)
        assert solved.log_partition == pytest.approx(model.n * exact.equilibrium_values(model)["log_partition"])
        weights = np.arange(model.n) - 2.0
        sums = (
            (model.energy(states), solved.energy_moments()),
            ((2 * (states > 0) - 1) @ weights, solved.linear_moments(weights)),
        )
        for values, found in sums:
            assert found == pytest.approx((law @ values, law @ (values - law @ values) ** 2), abs=1e-9)
        found = eliminated_moments(solved)
        assert isinstance(found, ForestMoments) or not forest
        expected = truth.values | ({} if found.has_exact_gap_upper else {"gap_upper": 1 / (1 + truth.eta)})
        assert found.values == pytest.approx(expected, rel=1e-8, abs=1e-11), seed
        for name, matrix in truth.matrices.items():
            assert found.matrices[name] == pytest.approx(matrix, abs=1e-10), (seed, name)


def test_the_lanczos_route_agrees_with_the_matrix():
    strip = nx.grid_2d_graph(3, 30)
    glass = generate("triangular", 7, boundary="open", couplings="gaussian", seed=1)
    for model in Hardcore(strip, 3), Ising(strip, 0.6, 0.1), Ising(glass, 2, 0.3), Hardcore(glass, 1e-12):
        by_matrix, by_lanczos = (EliminatedMoments(Elimination(model), route) for route in (True, False))
        for name in "eta", "cov_norm", "gap_upper":
            assert getattr(by_lanczos, name) == pytest.approx(getattr(by_matrix, name), rel=1e-8, abs=1e-9)


def test_a_long_path_has_the_norm_of_the_infinite_chain():
    assert exact.moments(Ising(generate("path", 20_000), 0.5)).cov_norm == pytest.approx(math.e, rel=1e-6)


def test_agreement_with_dwave():
    dimod = pytest.importorskip("dimod")
    samplers = pytest.importorskip("dwave.samplers")
    network = generate("square", 8, boundary="open", couplings="gaussian", seed=3)
    field = np.random.default_rng(3).standard_normal(network.n)
    tails, heads, weights = network.edge_list()
    couplings = {(int(i), int(j)): -weight for i, j, weight in zip(tails, heads, weights, strict=True)}
    bqm = dimod.BQM.from_ising(dict(enumerate(-field)), couplings)
    info = samplers.TreeDecompositionSampler().sample(bqm, beta=1.3, marginals=True, seed=1).info
    solved = Elimination(Ising(network, 1.3, field))
    assert solved.log_partition == pytest.approx(info["log_partition_function"], rel=1e-12)
    assert solved.marginals[:, 1] == pytest.approx([info["variable_marginals"][i] for i in range(network.n)], abs=1e-10)


def test_weights_beyond_double_precision_give_nan():
    for network in generate("path", 30), generate("cycle", 30):
        found = exact.moments(Ising(network, 1e12, 0.1))
        assert np.isnan([found.eta, found.cov_norm, found.elimination.log_partition]).all()


def test_shuffled_lattices_are_as_narrow_as_ordered_ones():
    matrix = generate("square", 14, boundary="open").csr
    shuffle = np.random.default_rng(0).permutation(196)
    assert elimination_tree(Ising(matrix[shuffle][:, shuffle], 1)).width == 14
    assert elimination_tree(Hardcore(generate("square", 14, boundary="open"), 1)).width < 11


def test_a_chimera_graph_gets_a_cheap_order():
    """Cells of two shores of four, in a 4×4 grid. One shore is joined along the rows, and one along the columns."""
    site = np.arange(128).reshape(4, 4, 2, 4)
    graph = nx.empty_graph(128)
    graph.add_edges_from((a, b) for cell in site.reshape(16, 2, 4) for a in cell[0] for b in cell[1])
    graph.add_edges_from(zip(site[:-1, :, 0].flat, site[1:, :, 0].flat, strict=True))
    graph.add_edges_from(zip(site[:, :-1, 1].flat, site[:, 1:, 1].flat, strict=True))
    assert elimination_tree(Ising(graph, 1)).work < 1e7  # a sweep or minimum fill alone needs 6e7


def test_instances_on_one_graph_share_their_order():
    first, second = (Ising(generate("square", 6, couplings="gaussian", seed=seed), 1) for seed in (1, 2))
    assert elimination_tree(first) is elimination_tree(second) is not None
    assert elimination_tree(first, most_work=1000) is None


@pytest.mark.parametrize(
    ("model", "width"),
    [(Ising(generate("square", 200, boundary="open"), 1), 200), (SherringtonKirkpatrick(40, 1, seed=1), 39)],
)
def test_a_wide_graph_is_refused_with_its_width(model, width):
    with pytest.raises(InputError, match=f"has width {width}, .* The limits are width 24"):
        Elimination(model)
