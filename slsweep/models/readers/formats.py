"""The table of formats."""

import os
from collections.abc import Callable
from pathlib import Path

from slsweep.errors import InputError
from slsweep.models.readers.containers import read_graphml, read_npy, read_npz
from slsweep.models.readers.edge_lists import read_edges, read_unnamed_edges
from slsweep.models.readers.graph_file import GraphFile
from slsweep.models.readers.numbered import read_dimacs, read_gset, read_mtx
from slsweep.models.readers.rows import file_bytes
from slsweep.schema.parsing import choice

Reader = Callable[[bytes, str], GraphFile]

FORMATS: dict[str, Reader] = {
    "edges": read_edges,
    "gset": read_gset,
    "dimacs": read_dimacs,
    "mtx": read_mtx,
    "npy": read_npy,
    "npz": read_npz,
    "graphml": read_graphml,
}
_BY_EXTENSION: dict[str, Reader] = {
    **FORMATS,
    **dict.fromkeys(("txt", "csv", "tsv", "edges", "edgelist"), read_unnamed_edges),
    **dict.fromkeys(("col", "clq"), read_dimacs),
}


def read_graph(path: str | os.PathLike[str], format: str | None = None) -> GraphFile:
    """Read a graph or coupling file, in the format that its extension or `format` names."""
    return parse_graph(file_bytes(Path(path).expanduser()), os.fspath(path), format)


def parse_graph(data: bytes, name: str, format: str | None = None) -> GraphFile:
    if format is not None:
        return FORMATS[choice("format", format, FORMATS)](data, name)
    if (reader := _BY_EXTENSION.get(Path(name).suffix.lower().lstrip("."))) is None:
        raise InputError(f"{name}: the extension names no format; set format to one of {', '.join(FORMATS)}")
    return reader(data, name)
