import itertools
import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, generate
from slsweep.models import random_graphs
from slsweep.models.generated import shape_of

GRAPHS = [
    ("cycle", 7, {}),
    ("path", 5, {}),
    ("complete", 5, {}),
    *(
        (name, 3, {"boundary": b})
        for name in ("square", "triangular", "honeycomb", "cubic")
        for b in ("periodic", "open")
    ),
    ("random_regular", 30, {"degree": 12}),
    ("random_bipartite", 30, {"degree": 4}),
    ("erdos_renyi", 30, {"degree": 2.5}),
    ("tree", 3, {"degree": 4}),
]


def as_graph(network):
    return nx.from_scipy_sparse_array(network.csr)


@pytest.mark.parametrize(("name", "size", "keys"), GRAPHS)
def test_every_graph_is_simple_canonical_and_of_its_stated_size(name, size, keys):
    network = generate(name, size, **keys, seed=1)
    matrix = network.csr
    assert network.n == shape_of(name, size, **keys).sites
    assert (matrix != matrix.T).nnz == 0
    assert not matrix.diagonal().any()
    assert matrix.has_canonical_format
    assert matrix.indices.dtype == np.int32
    assert (matrix.data == (1 / size if name == "complete" else 1)).all()
    assert (pickle.loads(pickle.dumps(network)).csr != matrix).nnz == 0


@pytest.mark.parametrize(
    ("network", "reference"),
    [
        (generate("cycle", 5), nx.cycle_graph(5)),
        (generate("path", 2), nx.path_graph(2)),
        (generate("square", 5), nx.grid_2d_graph(5, 5, periodic=True)),
        (generate("square", 2, boundary="open"), nx.cycle_graph(4)),
        (generate("cubic", 3), nx.grid_graph((3, 3, 3), periodic=True)),
        (generate("cubic", 3, boundary="open"), nx.grid_graph((3, 3, 3))),
        (generate("honeycomb", 3), nx.pappus_graph()),
        (generate("triangular", 3), nx.complete_multipartite_graph(3, 3, 3)),
        (generate("triangular", 2, boundary="open"), nx.diamond_graph()),
        (generate("tree", 1, degree=5), nx.star_graph(5)),
        (generate("tree", 3, degree=2), nx.path_graph(7)),
    ],
)
def test_graphs_are_the_known_ones(network, reference):
    assert nx.vf2pp_is_isomorphic(as_graph(network), reference)


def test_a_tree_has_the_full_degree_inside_and_its_depth():
    network = generate("tree", 4, degree=3)
    assert nx.is_tree(as_graph(network))
    assert np.bincount(network.degrees).tolist() == [0, 24, 0, 22]
    assert nx.eccentricity(as_graph(network), 0) == 4


@pytest.mark.parametrize("name", ["cycle", "square", "triangular", "honeycomb", "cubic"])
def test_lattice_translations_preserve_the_couplings(name):
    network = generate(name, 5, couplings="antiferro")
    sites = np.arange(network.n).reshape(*network.lattice.shape, network.lattice.basis)
    for axis in range(sites.ndim - 1):
        moved = np.roll(sites, 1, axis).ravel()
        assert (network.dense[np.ix_(moved, moved)] == network.dense).all()


def test_only_periodic_uniform_graphs_claim_translations():
    assert generate("square", 4, boundary="open").lattice is None
    assert generate("square", 4, couplings="bimodal", seed=1).lattice is None
    assert generate("path", 4).lattice is None
    assert Ising(generate("cycle", 4), 1, [0, 1, 0, 0]).lattice is None


@pytest.mark.parametrize(
    ("name", "size", "keys", "kind"),
    [
        *((name, 4, {}, "two_sublattice") for name in ("cycle", "path", "square", "cubic")),
        ("honeycomb", 3, {}, "two_sublattice"),
        ("tree", 3, {"degree": 3}, "two_sublattice"),
        ("random_bipartite", 12, {"degree": 3}, "two_sublattice"),
        ("triangular", 6, {}, "three_sublattice"),
    ],
)
def test_sublattices_hold_no_edge(name, size, keys, kind):
    repelled = Ising(generate(name, size, **keys, couplings="antiferro", seed=1), 1)
    for model in (repelled, Hardcore(generate(name, size, **keys, seed=1), 1)):
        tails, heads = model.network.csr.nonzero()
        assert model.order.kind == kind
        assert (model.order.classes[tails] != model.order.classes[heads]).all()


def test_the_order_does_not_depend_on_the_luck_of_an_instance():
    assert {Ising(generate("path", 4, couplings="bimodal", seed=s), 1).order.kind for s in range(20)} == {"overlap"}
    assert {Hardcore(generate("erdos_renyi", 6, degree=1.5, seed=s), 1).order.kind for s in range(20)} == {"overlap"}
    assert Ising(generate("square", 3), 1).order.kind == "magnetization"


def test_each_edge_counts_once_in_the_energy():
    for side in (3, 4):
        model = Ising(generate("square", side), beta=1)
        assert model.energy(np.ones((1, side**2), np.int8)) == -2 * side**2
    pair, states = Ising(generate("path", 2), beta=0.7), np.array(list(itertools.product([-1, 1], repeat=2)), np.int8)
    weights = np.exp(-pair.beta * pair.energy(states))
    assert weights @ states.prod(axis=1) / weights.sum() == pytest.approx(np.tanh(0.7))


@pytest.mark.parametrize("name", ["cycle", "square", "triangular", "honeycomb", "cubic"])
def test_periodic_sides_below_3_are_refused(name):
    with pytest.raises(InputError, match="size = 2: a periodic side must be 3"):
        generate(name, 2)


def test_a_seed_gives_one_graph_under_any_couplings():
    plain, mixed = (generate("random_regular", 40, degree=3, couplings=c, seed=5) for c in ("ferro", "bimodal"))
    assert (abs(mixed.csr) != plain.csr).nnz == 0
    assert set(mixed.csr.data) == {-1, 1}
    assert (generate("random_regular", 40, degree=3, seed=6).csr != plain.csr).nnz


@pytest.mark.parametrize("couplings", ["gaussian", "bimodal"])
def test_sk_couplings_have_variance_one_over_n(couplings):
    model = SherringtonKirkpatrick(300, 0.8, couplings=couplings, seed=1)
    upper = model.couplings[np.triu_indices(300, 1)] * np.sqrt(300)
    assert (model.couplings == model.couplings.T).all()
    assert not model.couplings.diagonal().any()
    assert abs(upper.mean()) < 5 / np.sqrt(upper.size)
    assert abs(upper.var() - 1) < 5 * np.sqrt(2 / upper.size)
    assert (SherringtonKirkpatrick(300, 2, couplings=couplings, seed=1).couplings == model.couplings).all()
    assert model.family == "sk"


def test_curie_weiss_needs_no_matrix():
    model = CurieWeiss(10**6, beta=0.5, field=0.25)
    assert model.is_curie_weiss
    assert model.energy(np.ones((1, model.n), np.int8)) == pytest.approx(-(model.n - 1) / 2 - model.n / 4)
    with pytest.raises(InputError, match="dense matrix"):
        _ = model.couplings


def edge_set(ends):
    return frozenset(map(frozenset, ends.T.tolist()))


@pytest.mark.parametrize("pairings", [2000, 0], ids=["by rejection", "by switches"])
@pytest.mark.parametrize(("n", "degree", "bipartite", "graphs"), [(6, 3, False, 70), (8, 2, True, 90)])
def test_every_labelled_regular_graph_is_equally_likely(monkeypatch, pairings, n, degree, bipartite, graphs):
    monkeypatch.setattr(random_graphs, "_MOST_PAIRINGS", pairings)
    monkeypatch.setattr(random_graphs, "_SWITCHES_AN_EDGE", 1)
    rng = np.random.default_rng(1)
    draws = [edge_set(random_graphs.regular(n, degree, rng, bipartite)) for _ in range(1000)]
    counts = [draws.count(graph) for graph in set(draws)]
    assert len(counts) == graphs
    assert stats.chisquare(counts).pvalue > 1e-3


def test_switches_carry_one_graph_to_the_uniform_law():
    """Of the 70 graphs of degree 2 on six sites, 10 are two triangles."""
    rng, ends = np.random.default_rng(2), np.array([[0, 1, 2, 3, 4, 5], [1, 2, 0, 4, 5, 3]])
    split = []
    for _ in range(1500):
        for _ in range(16):
            random_graphs._switch_at_random(ends, 6, rng, False)
        split.append(not nx.is_connected(nx.Graph(ends.T.tolist())))
    batches = np.reshape(split, (30, -1)).mean(axis=1)
    assert abs(batches.mean() - 1 / 7) < 4 * stats.sem(batches) < 0.06


def test_degree_12_has_the_triangles_of_the_uniform_law():
    """Their number tends to a Poisson law of mean (d-1)³/6."""
    graphs = (generate("random_regular", 5000, degree=12, seed=seed).csr for seed in range(12))
    triangles = [(graph @ graph * graph).sum() / 6 for graph in graphs]
    assert abs(np.mean(triangles) - 11**3 / 6) < 4 * np.sqrt(11**3 / 6 / 12)


def test_every_feasible_degree_gives_a_regular_graph():
    for n, degree in itertools.product((2, 5, 12, 26), range(1, 26)):
        if degree < n and n * degree % 2 == 0:
            network = generate("random_regular", n, degree=degree, seed=n)
            assert (network.degrees == degree).all()
            assert network.unit == 1
        if n % 2 == 0 and 2 * degree <= n:
            network = generate("random_bipartite", n, degree=degree, seed=n)
            assert (network.degrees == degree).all()
            assert network.dense[: n // 2, n // 2 :].sum() == n * degree / 2


@pytest.mark.parametrize("n", [5, 6])
def test_erdos_renyi_gives_every_pair_one_chance(n):
    rates = np.mean([generate("erdos_renyi", n, degree=1.5, seed=seed).dense for seed in range(1000)], axis=0)
    p = 1.5 / (n - 1)
    assert np.abs(rates - p * (1 - np.eye(n))).max() < 4.5 * np.sqrt(p * (1 - p) / 1000)
    assert generate("erdos_renyi", n, degree=n - 1).n_edges == n * (n - 1) // 2
    assert generate("erdos_renyi", n, degree=0).n_edges == 0
