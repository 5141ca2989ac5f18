import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from slsweep import Hardcore, InputError, Ising, SherringtonKirkpatrick, exact

PAIR = np.array([[0, 1.0], [1, 0]])


def test_rows_carry_the_users_labels_in_any_order_of_insertion():
    edges = [("b", ("x", 1), 0.9), (("x", 1), 7, -0.3), (7, "é", 0.1)]
    for order in (edges, edges[::-1]):
        graph = nx.Graph()
        graph.add_weighted_edges_from(order)
        model = Ising(graph, beta=1)
        row = {label: k for k, label in enumerate(model.labels)}
        covariance = exact.covariance_matrices(model)["covariance"]
        for u, v, weight in edges:
            assert covariance[row[u], row[v]] == pytest.approx(np.tanh(weight))


def test_labels_keep_their_kind():
    assert Ising(nx.grid_2d_graph(2, 2), 1).labels.tolist() == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert Ising(nx.Graph([(1, "1")]), 1).labels.tolist() == [1, "1"]
    assert Ising(pd.DataFrame(PAIR, index=["u", "v"], columns=["u", "v"]), 1).labels.tolist() == ["u", "v"]


def test_fields_by_label():
    graph = nx.Graph([(2, 0), (0, 1)])
    assert Ising(graph, 1, {0: 0.5, 2: -1}).field.tolist() == [-1, 0.5, 0]
    assert Ising(graph, 1, pd.Series([0.5, 0, -1])).field.tolist() == [-1, 0.5, 0]
    with pytest.raises(InputError, match="ambiguous"):
        Ising(graph, 1, [0.5, 0, -1])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.csr_matrix, sparse.coo_array])
def test_a_later_change_to_the_callers_arrays_does_not_reach_the_model(form):
    couplings, field = form(PAIR.copy()), np.array([0.1, 0.2])
    model = Ising(couplings, 1, field)
    (couplings.data if sparse.issparse(couplings) else couplings)[:] = 9
    field[:] = 9
    assert (model.network.dense == PAIR).all()
    assert model.field.tolist() == [0.1, 0.2]


def test_a_sparse_matrix_becomes_canonical_and_the_callers_stays_as_it_was():
    indices, pointers = np.array([2, 1, 1, 0, 0], np.int64), np.array([0, 3, 4, 5], np.int64)
    given = sparse.csr_array(([0, 0.5, 0.5, 1, 0], indices, pointers), shape=(3, 3))
    matrix = Ising(given, 1).network.csr
    assert (matrix.indices.tolist(), matrix.data.tolist(), matrix.indices.dtype) == ([1, 0], [1, 1], np.int32)
    assert given.nnz == 5


def test_a_dense_matrix_stays_dense_and_rounding_is_forgiven():
    given = SherringtonKirkpatrick(40, 1, seed=1).couplings.T
    given[0, 1] = np.nextafter(given[0, 1], 1)
    couplings = Ising(given, 1).couplings
    assert isinstance(couplings, np.ndarray)
    assert couplings.flags.c_contiguous
    assert (couplings == couplings.T).all()
    assert np.allclose(couplings, given, rtol=1e-15, atol=0)


def test_hardcore_sees_edges_only():
    graph = nx.MultiDiGraph([(0, 1, {"weight": 0}), (0, 1, {"weight": "heavy"}), (2, 1, {})])
    path = nx.to_numpy_array(nx.path_graph(3))
    assert (Hardcore(graph, 1).network.dense == path).all()
    assert (Hardcore(-2.5 * path, 1).network.dense == path).all()


def test_a_directed_graph_with_both_directions_is_one_coupling_an_edge():
    assert (Ising(nx.DiGraph([(0, 1), (1, 0)]), 1).network.dense == PAIR).all()


@pytest.mark.parametrize(
    ("couplings", "cause"),
    [
        (np.triu(PAIR), r"not symmetric: the entry \[0, 1\] is 1 and \[1, 0\] is 0"),
        (sparse.csr_array(np.triu(PAIR)), "not symmetric"),
        (1e-20 * np.triu(PAIR), "not symmetric"),
        (PAIR + np.eye(2), r"\[0, 0\] is 1: the diagonal must be zero; set site_field"),
        ([[0, np.nan], [np.nan, 0]], r"\[0, 1\] is nan"),
        (sparse.csr_array([[0, np.inf], [np.inf, 0]]), r"\[0, 1\] is inf"),
        (PAIR * 1j, "real numbers"),
        (sparse.csr_array(PAIR * 1j), "real numbers"),
        ("graph.txt", "real numbers, not str"),
        ([[0, 1], [1]], "unequal lengths"),
        (np.zeros((2, 3)), "square"),
        (np.zeros((0, 0)), "at least one site"),
        (sparse.coo_array((10**12, 10**12)), "the limit is"),
        (pd.DataFrame(PAIR, index=["u", "v"], columns=["v", "w"]), "rows and columns"),
        (nx.Graph(), "no nodes"),
        (nx.Graph([("a", "a")]), "self-loop at 'a'"),
        (nx.Graph([(0, 1, {"weight": np.nan})]), r"edge \(0, 1\) is nan"),
        (nx.Graph([(0, 1, {"weight": "2"})]), "must be a finite number"),
        (nx.DiGraph([(0, 1)]), "directed"),
        (nx.DiGraph([(0, 1, {"weight": 1}), (1, 0, {"weight": 2})]), "two weights"),
        (nx.MultiGraph([(0, 1), (0, 1)]), "parallel edges"),
    ],
)
def test_bad_couplings_are_refused(couplings, cause):
    with pytest.raises(InputError, match=cause):
        Ising(couplings, 1)


@pytest.mark.parametrize("value", [-0.1, np.nan, np.inf, "1", None, True, [1, 2, 3], np.array([1.0, -2.0])])
def test_bad_parameters_are_refused(value):
    with pytest.raises(InputError, match="beta"):
        Ising(PAIR, value)
    with pytest.raises(InputError, match="fugacity"):
        Hardcore(PAIR, value)


@pytest.mark.parametrize("field", [[1], [1, 2, 3], [[1, 2]], np.nan, [0, np.inf], "up", None, {"c": 1}])
def test_bad_fields_are_refused(field):
    with pytest.raises(InputError, match="field"):
        Ising(PAIR, 1, field)


@pytest.mark.parametrize(("n", "edges"), [(12, 0), (12, 8), (12, 30), (1500, 700), (1500, 9000)])
def test_signs_are_found_piece_by_piece_and_one_wrong_edge_frustrates_them(n, edges):
    graph, hidden = nx.gnm_random_graph(n, edges, seed=1), np.random.default_rng(1).choice([-1, 1], n)
    nx.set_edge_attributes(graph, {(u, v): 0.5 * hidden[u] * hidden[v] for u, v in graph.edges}, "weight")
    first = {site: min(piece) for piece in nx.connected_components(graph) for site in piece}
    assert Ising(graph, 1).network.gauge.tolist() == [hidden[site] * hidden[first[site]] for site in range(n)]
    assert (Hardcore(graph, 1).network.sides is not None) == nx.is_bipartite(graph)
    nx.add_cycle(graph, [n, n + 1, n + 2], weight=-1)
    assert Ising(graph, 1).network.gauge is None
