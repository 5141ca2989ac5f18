import io

import networkx as nx
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from slsweep import InputError, read_graph
from slsweep.models.readers import parse_graph

J = np.array([[0, 0.5, -2, 0], [0.5, 0, 1, 0], [-2, 1, 0, 0], [0, 0, 0, 0]])  # the last site is isolated
BANNER = "%%MatrixMarket matrix coordinate"


def written(save, *args, **keys):
    stream = io.BytesIO()
    save(stream, *args, **keys)
    return stream.getvalue()


def graphml(graph):
    return "\n".join(nx.generate_graphml(graph))


def read(name, content, format=None):
    return parse_graph(content.encode() if isinstance(content, str) else content, name, format)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.gset", "4 3 \r\n1 2 0.5 \r\n1 3 -2\r\n2 3 1\r\n"),
        ("g.mtx", f"\ufeff{BANNER} real symmetric\r\n% note\r\n4 4 3\r\n2 1 0.5\r\n3 1 -2\r\n3 2 1\r\n"),
        ("g.mtx", f"{BANNER} real symmetric\n4 4 4\n2 1 0.5\n1 2 0.5\n3 1 -2\n3 2 1\n"),
        *(("g.mtx", written(scipy.io.mmwrite, m, symmetry="general")) for m in (J, sparse.coo_array(J))),
        ("g.mtx", written(scipy.io.mmwrite, J, symmetry="symmetric")),
        ("g.mtx", written(scipy.io.mmwrite, sparse.triu(J))),
        *(("g.npy", written(np.save, m)) for m in (J, np.triu(J), np.tril(J).astype(">f4"))),
        *(("g.npz", written(sparse.save_npz, m)) for m in (sparse.csr_array(J), sparse.tril(J), sparse.csc_matrix(J))),
        ("g.npz", written(np.savez_compressed, couplings=J)),
        ("g.graphml", graphml(nx.from_numpy_array(J))),
        ("g.GraphML", graphml(nx.from_numpy_array(J, create_using=nx.DiGraph))),
    ],
)
def test_weighted_formats(name, content):
    graph = read(name, content)
    assert (graph.ising(1, sign="physics").network.dense == J).all()
    assert (graph.ising(1, sign="energy").network.dense == -J).all()
    assert graph.labels.tolist() == ([1, 2, 3, 4] if name.endswith(("gset", "mtx")) else [0, 1, 2, 3])
    assert graph.weighted


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.col", "c a triangle\nc\np edge 4 3\ne 1 2\ne 1 3\ne 2 3\n"),
        *(("g.clq", f"p col 4 {m}\ne 1 2\ne 2 1\ne 1 3\ne 3 1\nc mid\ne 2 3\ne 3 2\n") for m in (3, 6)),
        ("g.col", "p edge 4 6\ne 1 2\ne 1 3\ne 2 3\n"),
        ("g.mtx", f"{BANNER} pattern symmetric\n4 4 3\n2 1\n3 1\n3 2\n"),
        ("g.npy", written(np.save, J != 0)),
        ("g.graphml", graphml(nx.disjoint_union(nx.complete_graph(3), nx.empty_graph(1)))),
    ],
)
def test_unweighted_formats(name, content):
    graph = read(name, content)
    assert (graph.ising(1).network.dense == (J != 0)).all()
    assert (graph.hardcore(1).network.dense == (J != 0)).all()


def test_graphml_keeps_names_and_default_weights():
    graph = nx.Graph([("Zoé B", "al", {"weight": 2.0}), ("al", "bo", {})], edge_default={"weight": -1.0})
    found = read("g.graphml", graphml(graph))
    assert found.labels.tolist() == ["Zoé B", "al", "bo"]
    assert found.network.dense[1].tolist() == [2, 0, -1]


def npy_claiming(shape):
    return written(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": shape})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("g.gset", "4 3\n1 2 1\n2 3 1\n", "line 1 .*promises 3 entries and the file holds 2"),
        ("g.gset", "4 1\n0 2 1\n", "line 2 .*from 1 to 4"),
        ("g.gset", "4 1\n1 2 0,5\n", "line 2 .*decimals with a point"),
        ("g.gset", "1 2 1\n", "line 1 .*'n m'"),
        ("g.gset", "1000000000000 1\n1 2 1\n", "line 1: 1,000,000,000,000 sites, and the limit is"),
        ("g.col", "p edge 1000000000000 1\ne 1 2\n", "the limit is"),
        ("g.col", "p edge 3 1000000000000\ne 1 2\n", "the limit is"),
        ("g.col", "p edge 3 1\nn 4 5\ne 1 2\n", "line 2 .*from 1 to 3"),
        ("g.col", "p edge 3 2\ne 1 2\ne 2 x\n", "line 3 .*'x' is not a site"),
        ("g.col", "p edge 3 3\ne 1 2\n", "cut short"),
        ("g.mtx", f"{BANNER} pattern general\n1000000000000 1000000000000 1\n1 2\n", "the limit is"),
        ("g.mtx", "%%MatrixMarket matrix array real general\n1000000 1000000\n0\n", "the limit is"),
        ("g.mtx", f"{BANNER} real general\n2 3 1\n1 2 1\n", "square"),
        ("g.mtx", f"{BANNER} real general\n3 3 2\n1 2 1\n3 1 1\n", "line 3 .*not symmetric"),
        ("g.mtx", f"{BANNER} real general\n2 2 2\n1 2 1\n2 1 2\n", "line 3 and 2.0 at line 4"),
        ("g.mtx", f"{BANNER} real symmetric\n2 2 1\n1 1 3\n", "line 3: the diagonal"),
        ("g.mtx", f"{BANNER} real skew-symmetric\n2 2 1\n2 1 3\n", "real and symmetric"),
        ("g.mtx", "2 2 1\n2 1 3\n", "begins with"),
        ("g.npy", written(np.save, np.triu(J) + 2 * np.tril(J)), "not symmetric"),
        ("g.npy", written(np.save, J + np.eye(4)), "diagonal"),
        ("g.npy", written(np.save, J * np.nan), "is nan"),
        ("g.npy", written(np.save, J[:2]), "square"),
        ("g.npy", written(np.save, J.astype(object)), "pickled"),
        ("g.npy", npy_claiming((10**6, 10**6)), "too short"),
        ("g.npy", "1 2\n", "cannot be read as a numpy"),
        ("g.npz", written(np.savez, J.astype(object)), "pickled"),
        ("g.npz", written(np.savez, J, J), "2 arrays"),
        ("g.npz", written(sparse.save_npz, sparse.coo_array((10**12, 10**12))), "the limit is"),
        ("g.npz", written(sparse.save_npz, sparse.csr_array(J))[:-40], "cannot be read"),
        ("g.graphml", "<graphml><graph>", "cannot be read as GraphML.*line 1"),
        ("g.graphml", graphml(nx.DiGraph([(0, 1, {"weight": 1}), (1, 0, {"weight": 2})])), "weight 1.0 at edge 1"),
        ("g.graphml", graphml(nx.Graph([(0, 1, {"weight": "high"})])), "numbers for weights"),
        ("g.xlsx", "", "set format to one of"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_are_refused(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.txt.*No such file"):
        read_graph(tmp_path / "absent.txt")


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(2, 12), st.integers(0, 2**32))
def test_all_formats_agree_on_any_matrix(n, seed):
    rng = np.random.default_rng(seed)
    upper = sparse.coo_array(np.triu(rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.5), 1))
    matrix = (upper + upper.T).toarray()
    lines = [f"{i + 1} {j + 1} {w}\n" for i, j, w in zip(*upper.coords, upper.data, strict=True)]
    files = {
        "edges": "".join(lines + [f"{i + 1} {i + 1} 0\n" for i in range(n)]),
        "gset": "".join([f"{n} {len(lines)}\n", *lines]),
        "dimacs": "e ".join([f"p edge {n} {len(lines)}\n", *lines]),
        "mtx": written(scipy.io.mmwrite, sparse.coo_array(matrix)),
        "npy": written(np.save, matrix),
        "npz": written(sparse.save_npz, upper),
        "graphml": graphml(nx.from_numpy_array(matrix)),
    }
    for format, content in files.items():
        assert (read("g", content, format).network.dense == matrix).all(), format
