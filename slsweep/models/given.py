"""Users' matrices, tables and networkx graphs as a Network, checked and copied.

A number that could be a coupling or a field is used, or refused with the key that settles it. The readers of files
share that rule, and the functions that apply it.
"""

import math
import re
from collections.abc import Collection, Sequence
from itertools import chain
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.errors import InputError
from slsweep.limits import check_dense, check_sparse
from slsweep.models.checks import as_field, real_array
from slsweep.models.network import Network
from slsweep.schema.parsing import suggestion
from slsweep.schema.values import is_number

Matrix: TypeAlias = sparse.csr_array | NDArray[np.float64]


IDENTIFIERS = {"id", "index", "key", "unnamed0"}
"""Columns and attributes that number the edges or the rows, and so are no couplings."""
# Attributes of nodes that are no fields: names, what drawing programs write, and the parts of networkx's generators.
_DRAWING = {"label", "name", "x", "y", "z", "r", "g", "b", "size", "pos"}
_NO_FIELDS = IDENTIFIERS | _DRAWING | {"bipartite", "block", "subset"}


def as_network(source: Any, weighted: bool = True) -> Network:
    """Check and copy a networkx graph, a scipy sparse or dense matrix, or a labelled pandas table.

    Unless `weighted`, every edge and every entry other than 0 gets the weight 1.
    """
    if not weighted and hasattr(source, "is_multigraph"):
        return _from_graph(source, None, weighted=False).unweighted
    return network_and_fields(source, None if weighted else False, None, "couplings" if weighted else "graph")[0]


def network_and_fields(
    source: Any, weight: str | bool | None, site_field: str | bool | None, name: str = "couplings"
) -> tuple[Network, NDArray[np.float64] | None]:
    """Return the couplings in `source`, and the fields that it holds, if any. The keys are those of `Ising`."""
    weight, site_field = as_name("weight", weight), as_name("site_field", site_field)
    if hasattr(source, "is_multigraph"):
        return _from_attributes(source, weight, site_field)
    if hasattr(source, "quadratic"):
        raise InputError("this is a model of dimod; use slsweep.Ising.from_dimod(model, beta)")
    if weight not in (None, False, "weight") or site_field not in (None, False, "diagonal"):
        raise InputError('only a graph has attributes to name; for a matrix, site_field can be "diagonal" or False')
    if isinstance(source, Network):
        fields = None if site_field is False else source.own_fields
        network = source if source.own_fields is None else source.without_fields
    else:
        source, labels = _from_table(source, name) if hasattr(source, "columns") else (source, None)
        matrix, diagonal, where = split_diagonal(square_matrix(source, name), labels)
        if where and name == "graph":
            raise InputError(f"graph, {where}: the diagonal must be zero, because a site is not its own neighbour")
        fields = diagonal if diagonal_as_fields(site_field, where and f"{name}, {where}") else None
        network = Network(symmetrized(matrix, name, labels), labels)
    return network.unweighted if weight is False else network, fields


def as_name(key: str, value: Any) -> Any:
    """Check for the name of a column or attribute, or False for none. A store holds False as the word "false"."""
    if value is not None and value is not False and not (isinstance(value, str) and value):
        raise InputError(f"{key} = {value!r}: give the name of a column or attribute in quotes, or false for none")
    return False if str(value).lower() == "false" else value


class Attributes(NamedTuple):
    """The columns or attributes that hold the couplings and the fields, those skipped, and what a key must settle."""

    weight: str | None
    site_field: str | None
    skipped: list[str]
    questions: list[str]


class Candidates(NamedTuple):
    """The `names` of columns or attributes, the `possible` holders of a quantity, and those with its `usual` name."""

    names: Collection[str] = ()
    possible: Sequence[str] = ()
    usual: Sequence[str] = ()


def choose_attributes(what: str, edges: Candidates, sites: Candidates, weight: Any, site_field: Any) -> Attributes:
    """Take the name that a key gives, or else the one usual name. Without either, other numbers raise a question."""
    chosen: list[str | None] = []
    questions = []
    for key, given, candidates in (("weight", weight, edges), ("site_field", site_field, sites)):
        if given and given != "diagonal" and given not in candidates.names:
            advice = suggestion(given, candidates.names) if candidates.names else "there are none"
            raise InputError(f"{key} = {given!r}: no {what} has that name; {advice}")
        usual = [name for name in candidates.usual if name == "weight"] or candidates.usual
        name = usual[0] if given is None and len(usual) == 1 else given if given in candidates.names else None
        open_names = [name for name in usual or candidates.possible if name != site_field and name not in chosen]
        if given is None and name is None and open_names:
            quantity = "couplings" if key == "weight" else "fields"
            questions.append(
                f"the {what} {' or '.join(map(repr, open_names))} could hold the {quantity}; "
                f'set {key} = "{open_names[0]}", or {key} = false for none'
            )
        chosen.append(name)
    skipped = [
        *(name for name in edges.names if name != chosen[0]),
        *(name for name in sites.names if name != chosen[1]),
    ]
    return Attributes(chosen[0], chosen[1], list(dict.fromkeys(skipped)), questions)


def choose_graph_attributes(edges: list[Any], nodes: list[Any], weight: Any, site_field: Any) -> Attributes:
    """Choose among the attributes of a graph, given the dict of each edge and of each node."""

    def candidates(dicts: list[Any], usual: str, excluded: Collection[str]) -> Candidates:
        names = sorted(set(chain.from_iterable(dicts)) - {"id"}, key=str)
        named = [name for name in names if str(name).lower() == usual]
        others = [] if named else [name for name in names if str(name).lower() not in excluded]
        return Candidates(names, [k for k in others if any(_could_be_number(d.get(k)) for d in dicts)], named)

    on_edges = candidates(edges, "weight", IDENTIFIERS)
    chosen = choose_attributes("attribute", on_edges, candidates(nodes, "field", _NO_FIELDS), weight, site_field)
    if chosen.weight and chosen.weight.lower() != "weight" and not all(chosen.weight in edge for edge in edges):
        raise InputError(f"weight = {chosen.weight!r}: some edges lack that attribute; give every edge its coupling")
    return chosen


def _could_be_number(value: Any) -> bool:
    """Say whether an attribute's value is a number, or text that someone may have meant as one, such as "1,5"."""
    if isinstance(value, str):
        return (
            re.fullmatch(r"\s*+[-+−]?(0x|[.,]?\d)[\da-fp.,+-]*+\s*+", value.lower()) is not None
            and value.count(",") < 2
        )
    return (isinstance(value, Number) or getattr(value, "shape", None) == ()) and not isinstance(value, bool | np.bool_)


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


def split_diagonal(matrix: Matrix, labels: NDArray[Any] | None) -> tuple[Matrix, NDArray[np.float64], str | None]:
    """Return the matrix without its diagonal, the diagonal, and the place of its first entry other than 0."""
    diagonal = matrix.diagonal().copy()
    if not diagonal.any():
        return matrix, diagonal, None
    site = int(np.flatnonzero(diagonal)[0])
    rest = matrix - (sparse.diags_array(diagonal) if sparse.issparse(matrix) else np.diag(diagonal))
    return square_matrix(rest, "the matrix"), diagonal, f"the entry {_entry(site, site, labels)} is {diagonal[site]:g}"


def diagonal_as_fields(site_field: Any, unexpected: Any) -> bool:
    """Whether the diagonal holds the fields. `unexpected` is the place of an entry that needs a key to say so."""
    if unexpected and site_field not in (False, "diagonal"):
        raise InputError(
            f'{unexpected}: the diagonal must be zero; set site_field = "diagonal" if it holds the fields, '
            "or site_field = false to drop it"
        )
    return site_field is not False


def symmetrized(matrix: Matrix, name: str, labels: NDArray[Any] | None = None, cure: str = "") -> Matrix:
    """Return the matrix, if it is symmetric up to rounding in single precision."""
    if not (matrix != matrix.T).sum():
        return matrix
    excess = abs(matrix - matrix.T) - 1e-6 * abs(matrix + matrix.T)
    i, j = np.unravel_index(excess.argmax(), matrix.shape)
    if excess[i, j] > 1e-14 * abs(matrix).max():
        raise InputError(
            f"{name} is not symmetric: the entry {_entry(i, j, labels)} is {matrix[i, j]:.10g} and "
            f"{_entry(j, i, labels)} is {matrix[j, i]:.10g}; put each edge's weight in both places {cure}".rstrip()
        )
    return square_matrix((matrix + matrix.T) / 2, name)


def _entry(i: Any, j: Any, labels: NDArray[Any] | None) -> str:
    return f"[{i}, {j}]" if labels is None else f"[{labels[i]}, {labels[j]}]"


def is_numbering(names: Sequence[Any]) -> bool:
    """Whether the names only count from 0 or 1, perhaps with the prefix that R or MATLAB adds, as in V1, V2, ..."""
    numbers = [re.sub(r"^(V|X|Var)(?=\d)", "", str(name)) for name in names]
    return any(numbers == [str(first + k) for k in range(len(names))] for first in (0, 1))


def match_labels(rows: list[Any], columns: list[Any], name: str) -> tuple[list[Any], NDArray[np.intp]]:
    """Return the sites of a table, and the column of each. A side that only counts is matched by position.

    Labels are also compared as text, because pandas reads those of the rows as numbers and those of the columns not.
    R makes a column's name from a label by putting X before a digit, and a dot in place of each other sign.
    """
    spellings = (
        lambda x: x,
        str,
        lambda x: str(x).casefold(),
        lambda x: re.sub(r"\W", ".", re.sub(r"^(?=\d)", "X", str(x))),
    )
    for spelled in spellings:
        position = {spelled(label): k for k, label in enumerate(columns)}
        if len(position) == len(rows) and position.keys() == set(map(spelled, rows)):
            return rows, np.array([position[spelled(label)] for label in rows])
    sites = columns if is_numbering(rows) else rows
    unrelated = set(map(str, rows)).isdisjoint(map(str, columns))
    if unrelated and (is_numbering(rows) or is_numbering(columns)) and len(set(sites)) == len(sites):
        return rows if is_numbering(columns) else sites, np.arange(len(rows))
    odd = sorted(set(map(str, rows)) ^ set(map(str, columns)))
    found = f"{odd[0]!r} is on one side only" if odd else "one is repeated"
    raise InputError(f"{name}: the table's rows and columns must have the same distinct labels, and {found}")


def _from_table(table: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a square DataFrame as a matrix with its columns in the order of its rows, and the sites' labels."""
    if table.shape[0] != table.shape[1] or not table.size:
        raise InputError(
            f"{name} must be a square matrix, and its shape is {table.shape}; read row names with index_col=0, "
            "or turn a table of edges into a graph with networkx.from_pandas_edgelist"
        )
    sites, columns = match_labels(table.index.tolist(), table.columns.tolist(), name)
    numeric = all(dtype.kind in "biuf" for dtype in table.dtypes)
    return real_array(table.to_numpy(np.float64) if numeric else table, name)[:, columns], _as_labels(sites)


def from_quadratic_model(model: Any) -> tuple[Network, NDArray[np.float64]]:
    """Return the quadratic and the linear biases of a binary quadratic model of dimod, as they stand there."""
    if getattr(getattr(model, "vartype", None), "name", None) not in ("SPIN", "BINARY") or not hasattr(model, "linear"):
        raise InputError(f"from_dimod needs a BinaryQuadraticModel of dimod, not {type(model).__name__}")
    index = {site: position for position, site in enumerate(model.linear)}
    terms = [(index[u], index[v], bias) for (u, v), bias in model.quadratic.items()]
    tails, heads, biases = np.array(terms, np.float64).reshape(-1, 3).T
    upper = sparse.coo_array((biases, (tails.astype(int), heads.astype(int))), shape=(len(index),) * 2)
    matrix = square_matrix(upper + upper.T, "the quadratic biases")
    return Network(matrix, _as_labels(list(index))), np.fromiter(model.linear.values(), np.float64)


def _as_labels(names: list[Any]) -> NDArray[Any]:
    """Integers or strings where all are; otherwise the objects themselves."""
    kinds = set(map(type, names))
    if all(issubclass(kind, Integral) for kind in kinds) and -(2**63) <= int(min(names)) <= int(max(names)) < 2**63:
        return np.array(names, np.int64)
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(names, str)
    return np.fromiter(names, object, len(names))


def _from_attributes(graph: Any, weight: Any, site_field: Any) -> tuple[Network, NDArray[np.float64] | None]:
    """Return a networkx graph's network and fields, taken from the attributes of its edges and nodes.

    A graph whose attributes could be read in more than one way is refused, with the argument that would settle it.
    """
    nodes = [values for _, values in graph.nodes(data=True)]
    kinds = (
        getattr(graph, "vartype", ""),
        graph.graph.get("vartype", ""),
        *(node.get("vartype") for node in nodes[:1]),
    )
    of_dimod = (
        "use slsweep.Ising.from_dimod on the model itself, which also has the opposite sign, H = +Σ J x x + Σ h x"
    )
    if "BINARY" in str(kinds).upper() or getattr(graph, "offset", 0) != 0:
        raise InputError(f"the graph has 0/1 variables or an offset beside each 'bias', as dimod writes it; {of_dimod}")
    edges = [values for _, _, values in graph.edges(data=True)]
    chosen = choose_graph_attributes(
        edges, nodes, None if weight == "weight" and not any(edges) else weight, site_field
    )
    if questions := ". Also, ".join(chosen.questions).replace("= false", "= False"):
        raise InputError(questions + (f". For a graph from dimod, {of_dimod}" if "'bias'" in questions else ""))
    network = _from_graph(graph, chosen.weight, weighted=True)
    if chosen.site_field is None:
        return network, None
    fields = real_array([node.get(chosen.site_field, 0) for node in nodes], f"the attribute {chosen.site_field!r}")
    return network, as_field(dict(zip(graph, fields.tolist(), strict=True)), network.labels)


def _from_graph(graph: Any, weight: str | None, weighted: bool) -> Network:
    """networkx holds the rows of the matrix already, as each node's neighbours."""
    index = {node: position for position, node in enumerate(graph)}
    if not index:
        raise InputError("the graph has no nodes")
    rows = list(map(dict(graph.adjacency()).__getitem__, index))
    starts = np.cumulative_sum(np.fromiter(map(len, rows), np.int32), dtype=np.int32, include_initial=True)
    columns = np.fromiter(map(index.__getitem__, chain.from_iterable(rows)), np.int32)
    weights = _edge_weights(graph, rows, weight) if weighted else np.ones(columns.size)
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


def _edge_weights(graph: Any, rows: list[Any], key: str | None) -> NDArray[np.float64]:
    """Return the weight of each entry of the adjacency `rows`, which is 1 for an edge without the attribute `key`.

    Parallel edges, weights that are not finite numbers, and directed edges without an equal reverse are refused.
    """
    edges = list(chain.from_iterable(row.values() for row in rows))
    if graph.is_multigraph():
        if any(len(parallel) > 1 for parallel in edges):
            raise InputError(
                "the graph has parallel edges, whose couplings could add or count once; "
                "pass a networkx.Graph with one weight for each pair"
            )
        edges = [edge for parallel in edges for edge in parallel.values()]
    weights = [edge.get(key, 1) for edge in edges]
    one_of_each_type = dict(zip(map(type, weights), weights, strict=True)).values()
    if not all(map(is_number, one_of_each_type)) or not all(map(math.isfinite, weights)):
        for u, v, weight in graph.edges(data=key, default=1):
            if not is_number(weight) or not math.isfinite(weight):
                raise InputError(f"the weight of the edge ({u!r}, {v!r}) is {weight!r}, and must be a finite number")
    if graph.is_directed():
        _refuse_one_way(graph, key)
    return np.array(weights, np.float64)


def _refuse_one_way(graph: Any, key: str | None) -> None:
    """Refuse a directed graph unless every edge has a reverse of the same weight."""
    weights = {(u, v): values.get(key, 1) for u, v, values in graph.edges(data=True)}
    for (u, v), weight in weights.items():
        if (v, u) not in weights:
            raise InputError(
                f"the graph is directed, and the edge ({u!r}, {v!r}) has no reverse; "
                "couplings are symmetric, so pass graph.to_undirected()"
            )
        if weights[v, u] != weight:
            raise InputError(f"the edge ({u!r}, {v!r}) has two weights; give an undirected graph with one")
