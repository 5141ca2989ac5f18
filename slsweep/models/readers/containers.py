"""Formats that other libraries write: numpy's, scipy's and GraphML. Nothing is unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NoReturn

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.models.given import refuse_diagonal, square_matrix, symmetrized
from slsweep.models.network import Network
from slsweep.models.readers.graph_file import Entries, GraphFile
from slsweep.models.readers.labels import word_labels
from slsweep.models.readers.rows import to_number

_FAULTS = (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)


def read_npy(data: bytes, name: str) -> GraphFile:
    with _reading(name, "a numpy .npy file"):
        _check_array_header(io.BytesIO(data), len(data), name)
        return matrix_graph(np.load(io.BytesIO(data), allow_pickle=False), name)


def read_npz(data: bytes, name: str) -> GraphFile:
    """What scipy.sparse.save_npz writes, or numpy.savez of one matrix."""
    with _reading(name, "an .npz file"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        check_memory(3 * sum(member.file_size for member in members), name)
        for member in members:
            with archive.open(member) as stream:
                _check_array_header(stream, member.file_size, name)
        if len(members) == 1:
            return read_npy(archive.read(members[0]), name)
        if "format.npy" not in archive.namelist():
            raise InputError(f"{name} holds {len(members)} arrays; save one matrix, or use scipy.sparse.save_npz")
        matrix = sparse.load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return matrix_graph(matrix, name)


def matrix_graph(source: Any, name: str, first: int = 0) -> GraphFile:
    """One triangle of a matrix, or both. Its sites are numbered from `first`."""
    matrix = square_matrix(source, name)
    refuse_diagonal(matrix, name)
    triangles = (
        (sparse.triu(matrix), sparse.tril(matrix)) if sparse.issparse(matrix) else (np.triu(matrix), np.tril(matrix))
    )
    both = all(abs(triangle).sum() for triangle in triangles)
    matrix = symmetrized(matrix, name) if both else square_matrix(matrix + matrix.T, name)
    n = matrix.shape[0]
    return GraphFile(name, Network(matrix, np.arange(first, first + n)), np.zeros(n), weighted=source.dtype != bool)


def read_graphml(data: bytes, name: str) -> GraphFile:
    import networkx

    with _reading(name, "GraphML", networkx.NetworkXError, SyntaxError):
        graph = networkx.read_graphml(io.BytesIO(data), force_multigraph=True)
    if not len(graph):
        raise InputError(f"{name}: the graph has no nodes")

    def refuse(row: int, reason: str) -> NoReturn:
        raise InputError(f"{name}, node {row + 1}: {reason}")

    labels, positions = word_labels(np.array(list(graph), object)[:, None], refuse)
    position = dict(zip(graph, positions.ravel(), strict=True))
    edges = [(u, v, graph.graph.get("edge_default", {}) | keys) for u, v, keys in graph.edges(data=True)]
    ends = np.array([(position[u], position[v]) for u, v, _ in edges], np.int64).reshape(-1, 2)

    def place(edge: int) -> str:
        return f"edge {edge + 1}, from {edges[edge][0]!r} to {edges[edge][1]!r}"

    names = {key for _, _, keys in edges for key in keys} - {"id"}
    key = next((key for key in sorted(names, reverse=True) if key.lower() == "weight"), None)
    with _reading(name, "GraphML with numbers for weights"):
        weights = np.array([to_number(str(keys.get(key, 1))) for _, _, keys in edges]) if key else None
    unused = [f"only 'weight' is read, not {', '.join(sorted(names))}"] if names and not key else []
    return Entries(labels, ends, weights, place).graph(name, unused, fields_allowed=False)


def _check_array_header(stream: IO[bytes], size: int, name: str) -> None:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save a matrix of numbers")
    if math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"{name}: the header claims the shape {shape}, and the file is too short for that")


@contextmanager
def _reading(name: str, form: str, *also: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = (*_FAULTS, *also)
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise InputError(f"{name} cannot be read as {form}: {error}") from None
