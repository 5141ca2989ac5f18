"""Users' matrices, tables and networkx graphs as a Network, checked and copied."""

import math
from itertools import chain
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.errors import InputError
from slsweep.limits import check_dense, check_sparse
from slsweep.models.checks import real_array
from slsweep.models.network import Network
from slsweep.schema.values import is_number

Matrix: TypeAlias = sparse.csr_array | NDArray[np.float64]


def as_network(source: Any, weighted: bool = True) -> Network:
    """A networkx graph, a scipy sparse or dense matrix, or a labelled pandas table, checked and copied.

    Unless `weighted`, every edge and every entry other than 0 gets the weight 1.
    """
    if isinstance(source, Network):
        network = source
    elif hasattr(source, "is_multigraph"):
        network = _from_graph(source, weighted)
    else:
        name = "couplings" if weighted else "graph"
        matrix = square_matrix(source, name)
        refuse_diagonal(matrix, name)
        network = Network(symmetrized(matrix, name), _table_labels(source, name))
    return network if weighted else network.unweighted


def square_matrix(source: Any, name: str) -> Matrix:
    """A finite float64 copy. Dense stays dense."""
    given = source if sparse.issparse(source) else real_array(source, name)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
        raise InputError(f"{name} must be a square matrix with at least one site, and its shape is {given.shape}")
    if sparse.issparse(given):
        real_array(np.empty(0, given.dtype), name)
        check_sparse(given.shape[0], source.nnz // 2, name)
        matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    else:
        check_dense(given.shape[0], name)
        matrix = np.array(given, np.float64, order="C")
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        entries = sparse.coo_array(matrix)
        bad = np.argmin(np.isfinite(entries.data))
        raise InputError(f"{name}: the entry [{entries.row[bad]}, {entries.col[bad]}] is {entries.data[bad]}")
    return matrix


def refuse_diagonal(matrix: Matrix, name: str) -> None:
    if (sites := np.flatnonzero(matrix.diagonal())).size:
        i = sites[0]
        raise InputError(
            f"{name}: the diagonal must be zero, and the entry [{i}, {i}] is {matrix[i, i]:g}; "
            "a site is not its own neighbour, and fields are given separately"
        )


def symmetrized(matrix: Matrix, name: str) -> Matrix:
    """The matrix, if it is symmetric up to rounding in single precision."""
    if not (matrix != matrix.T).sum():
        return matrix
    excess = abs(matrix - matrix.T) - 1e-6 * abs(matrix + matrix.T)
    i, j = np.unravel_index(excess.argmax(), matrix.shape)
    if excess[i, j] > 1e-14 * abs(matrix).max():
        raise InputError(
            f"{name} is not symmetric: the entry [{i}, {j}] is {matrix[i, j]:.10g} and [{j}, {i}] is "
            f"{matrix[j, i]:.10g}; each edge's weight must stand in both places"
        )
    return square_matrix((matrix + matrix.T) / 2, name)


def _table_labels(source: Any, name: str) -> NDArray[Any] | None:
    if not hasattr(source, "columns"):
        return None
    if not source.index.equals(source.columns) or not source.index.is_unique:
        raise InputError(f"{name}: the table's rows and columns must have the same distinct labels, in one order")
    return _as_labels(source.index.tolist())


def _as_labels(names: list[Any]) -> NDArray[Any]:
    """Integers or strings where all are; otherwise the objects themselves."""
    kinds = set(map(type, names))
    if all(issubclass(kind, Integral) for kind in kinds) and -(2**63) <= int(min(names)) <= int(max(names)) < 2**63:
        return np.array(names, np.int64)
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(names, str)
    return np.fromiter(names, object, len(names))


def _from_graph(graph: Any, weighted: bool) -> Network:
    """networkx holds the rows of the matrix already, as each node's neighbours."""
    index = {node: position for position, node in enumerate(graph)}
    if not index:
        raise InputError("the graph has no nodes")
    rows = list(map(dict(graph.adjacency()).__getitem__, index))
    starts = np.cumulative_sum(np.fromiter(map(len, rows), np.int32), dtype=np.int32, include_initial=True)
    columns = np.fromiter(map(index.__getitem__, chain.from_iterable(rows)), np.int32)
    weights = _edge_weights(graph, rows) if weighted else np.ones(columns.size)
    for node, row in zip(index, rows, strict=True):
        if node in row:
            raise InputError(
                f"the graph has a self-loop at {node!r}; "
                "remove it with graph.remove_edges_from(nx.selfloop_edges(graph))"
            )
    matrix = sparse.csr_array((weights, columns, starts), shape=(len(index), len(index)))
    if graph.is_directed() and not weighted:
        matrix = matrix.maximum(matrix.T)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return Network(matrix, _as_labels(list(index)))


def _edge_weights(graph: Any, rows: list[Any]) -> NDArray[np.float64]:
    edges = list(chain.from_iterable(row.values() for row in rows))
    if graph.is_multigraph():
        if any(len(parallel) > 1 for parallel in edges):
            raise InputError(
                "the graph has parallel edges, whose couplings could add or count once; "
                "pass a networkx.Graph with one weight for each pair"
            )
        edges = [edge for parallel in edges for edge in parallel.values()]
    weights = [edge.get("weight", 1) for edge in edges]
    one_of_each_type = dict(zip(map(type, weights), weights, strict=True)).values()
    if not all(map(is_number, one_of_each_type)) or not all(map(math.isfinite, weights)):
        for u, v, weight in graph.edges(data="weight", default=1):
            if not is_number(weight) or not math.isfinite(weight):
                raise InputError(f"the weight of the edge ({u!r}, {v!r}) is {weight!r}, and must be a finite number")
    if graph.is_directed():
        _refuse_one_way(graph)
    return np.array(weights, np.float64)


def _refuse_one_way(graph: Any) -> None:
    weights = {(u, v): weight for u, v, weight in graph.edges(data="weight", default=1)}
    for (u, v), weight in weights.items():
        if (v, u) not in weights:
            raise InputError(
                f"the graph is directed, and the edge ({u!r}, {v!r}) has no reverse; "
                "couplings are symmetric, so pass graph.to_undirected()"
            )
        if weights[v, u] != weight:
            raise InputError(f"the edge ({u!r}, {v!r}) has two weights; give an undirected graph with one")
