"""Graph and coupling files. A number that could be part of the model is used, or refused with the key to set."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from slsweep.errors import InputError
from slsweep.models.checks import as_count
from slsweep.models.given import as_name
from slsweep.models.readers import edge_lists, matrices, numbered
from slsweep.models.readers.graph_file import SIGNS, GraphFile, Reading
from slsweep.models.readers.markup import read_gml, read_graphml
from slsweep.models.readers.text import decoded, file_bytes, unzipped
from slsweep.schema.parsing import choice

__all__ = ["FILE_KEYS", "FORMATS", "SIGNS", "GraphFile", "decoded", "file_bytes", "parse_graph", "read_graph"]

FORMATS: dict[str, Callable[[Reading], None]] = {
    "edges": edge_lists.read_edges,
    "matrix": matrices.read_matrix,
    "gset": numbered.read_gset,
    "dimacs": numbered.read_dimacs,
    "qubo": numbered.read_qubo,
    "metis": numbered.read_metis,
    "mtx": numbered.read_mtx,
    "npy": matrices.read_npy,
    "npz": matrices.read_npz,
    "graphml": read_graphml,
    "gml": read_gml,
}
FILE_KEYS: dict[str, Callable[[str, Any], Any]] = {
    "format": lambda key, value: choice(key, value, FORMATS),
    "weight": as_name,
    "site_field": as_name,
    "variables": lambda key, value: choice(key, value, ("spin", "binary")),
    "duplicates": lambda key, value: choice(key, value, ("merge", "add")),
    "sites": lambda key, value: as_count(key, int(value) if str(value).isdecimal() else value, 1),
}
"""The keys that say how a file is read, each with its check."""
_EXTENSIONS = {"col": "dimacs", "clq": "dimacs", "gr": "dimacs", "graph": "metis", "edges": None}
_EXTENSIONS |= dict.fromkeys(("txt", "csv", "tsv", "dat", "coo", "edgelist"))  # None: the content decides
_BANNERS = {"mtx": r"%%MatrixMarket", "qubo": r"p qubo\b", "dimacs": r"p [a-z]+[ \t]+\d+[ \t]+\d+[ \t]*\r?$"}


def read_graph(
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    weight: str | bool | None = None,
    site_field: str | bool | None = None,
    variables: str | None = None,
    duplicates: str | None = None,
    sites: int | None = None,
) -> GraphFile:
    """Read a graph or coupling file. Where it could mean two things, an error names the key that settles it.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed with gzip.
    format : str, optional
        One of edges, matrix, gset, dimacs, qubo, metis, mtx, npy, npz, graphml and gml. By default the extension
        decides, and for plain text the content.
    weight, site_field : str or False, optional
        The column or attribute that holds the couplings, and the one that holds the fields; False for none.
    variables : {"spin", "binary"}, optional
        Whether the file's energy is in ±1 or in 0/1 variables. The default is ±1, unless the file says otherwise.
    duplicates : {"merge", "add"}, optional
        Whether a pair that is given twice counts once, which is the default for spins, or twice.
    sites : int, optional
        The number of sites of an edge list, where some have no edge.

    Returns
    -------
    GraphFile
        Its methods `ising` and `hardcore` make a model, and its `summary` says what was read.

    Examples
    --------
    >>> import slsweep, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "pair.txt")
    >>> _ = path.write_text("a b 0.5")
    >>> slsweep.read_graph(path).ising(beta=1.0, sign="physics").labels.tolist()
    ['a', 'b']
    """
    keys: dict[str, Any] = {"weight": weight, "site_field": site_field, "variables": variables, "sites": sites}
    return parse_graph(file_bytes(Path(path).expanduser()), os.fspath(path), format, duplicates=duplicates, **keys)


def parse_graph(data: bytes, name: str, format: str | None = None, strict: bool = True, **keys: Any) -> GraphFile:
    """Read the bytes of a file. `keys` are those of `read_graph`, and `Reading` explains `strict`."""
    keys = {key: FILE_KEYS[key](key, value) for key, value in (keys | {"format": format}).items() if value is not None}
    reading = Reading(unzipped(data, name), name, keys, strict)
    _reader_for(reading)(reading)
    graph = reading.graph
    for key in ("weight", "site_field"):
        if not reading.names_checked and keys.get(key) not in (
            None,
            False,
            "weight" if key == "weight" else "diagonal",
        ):
            raise InputError(f"{name}: {key} = {keys[key]!r}, but the file names no columns or attributes")
    if keys.get("sites", graph.network.n) != graph.network.n:
        raise InputError(f"{name}: sites = {keys['sites']}, but the file holds {graph.network.n:,}")
    if reading.hint and graph.weighted and not graph.variables:
        graph.questions.append(f'the file says {reading.hint!r}; set variables = "binary" (0/1) or "spin" (±1)')
    return graph


def _reader_for(reading: Reading) -> Callable[[Reading], None]:
    """Choose a file's reader by the key `format`, else by its extension, else by a banner at its start.

    A file with none of these is a matrix or an edge list. One that is called an edge list but has a banner is refused.
    """
    extension = Path(reading.name.lower().removesuffix(".gz")).suffix.lstrip(".")
    form = reading.keys.get("format") or _EXTENSIONS.get(extension, extension)
    if form in (None, "edges") and reading.strict:
        start = reading.text[:100_000]
        for stated, banner in _BANNERS.items():
            found = re.search(rf"\A(?:[c#].*\n|[ \t]*\n)*+[ \t]*{banner}", start, re.IGNORECASE | re.MULTILINE)
            if found and (stated != "dimacs" or found[0].split()[-3].lower() in numbered.PROBLEMS):
                if form:
                    raise InputError(f'{reading.name}: this is no plain edge list; set format = "{stated}"')
                return FORMATS[stated]
    if form is None:
        return matrices.read_matrix_or_edges if reading.strict else edge_lists.read_edges
    if form not in FORMATS:
        raise InputError(f"{reading.name}: the extension names no format; set format to one of {', '.join(FORMATS)}")
    return FORMATS[form]
