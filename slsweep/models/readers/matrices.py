"""Matrices: as text, with or without names, and as numpy and scipy save them. Nothing is unpickled."""

import io
import math
import re
import unicodedata
import zipfile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy import sparse

from slsweep.errors import InputError
from slsweep.limits import check_dense, check_memory
from slsweep.models.given import is_numbering, match_labels, split_diagonal, square_matrix, symmetrized
from slsweep.models.network import Network
from slsweep.models.readers.edge_lists import read_edges
from slsweep.models.readers.graph_file import Reading, word_labels
from slsweep.models.readers.layout import SAMPLED_ROWS, named_ends
from slsweep.models.readers.text import Rows, is_number, refusing_faults, separator_of, split


class MatrixText(NamedTuple):
    """The rows of a square table of numbers, and the names of its rows and columns where it has them."""

    body: Rows
    separator: str | None
    row_names: list[str] | None
    column_names: list[str] | None

    @classmethod
    def find(cls, rows: Rows) -> "MatrixText | None":
        """Find the table below any titles, or return None if it is not square."""
        if not rows.lines:
            return None
        separator = separator_of(*rows.lines[-3:])
        width = len(split(rows.lines[-1], separator))
        top = [split(line, separator) for line in rows.lines[: min(SAMPLED_ROWS, len(rows.lines) - width + 3)]]
        numeric = [len(r) == width and r[0] != "" and any(is_number(x, comma=True) for x in r[1:]) for r in top]
        if True not in numeric:
            return None
        start = numeric.index(True)
        # Columns that are named by numbers look like a row: 0, 1, 2 as one row too many, or after a word in the corner.
        spare = len(rows.lines) - start - width
        if (spare == 1 and is_numbering(top[start])) or (spare == 0 and not is_number(top[start][0], comma=True)):
            start += 1
        n = len(rows.lines) - start
        above = top[start - 1] if start else []
        header = above[-n:] if len(above) in (n, width) else None
        if n == width:
            has_row_names = len(above) == width - 1 and rows.lines[-1].startswith('"')  # as R writes a table of edges
            return None if has_row_names else cls(rows[start:], separator, None, header)
        names = [split(line[:1000], separator)[0] for line in rows.lines[start:]] if n == width - 1 else []
        if names and (header or is_numbering(names) or not any(is_number(name, comma=True) for name in names)):
            return cls(rows[start:], separator, names, header)
        return None

    def is_matrix(self) -> bool:
        """Whether the table is a matrix rather than a list of edges. It is refused if it could well be either."""
        n, names = len(self.body.lines), self.row_names or []
        header = self.column_names or self.body.words_above(0)
        alike = bool(names) and sorted(map(str.casefold, names)) == sorted(map(str.casefold, header))
        if n < 2 or (n == 2 and names and not alike):
            return False
        names_two_sites = named_ends(header, n) is not None
        if (alike and not all(map(is_number, names))) or (n > 3 and not names_two_sites):
            return True
        # What is left has the width or the header of an edge list, so its numbers must decide.
        try:
            values = self.values()
        except InputError:
            return False
        if not (np.allclose(values, values.T) or _is_triangular(values)):
            return False
        if n > 3 or (values[:, :2] != values[:, :2].round()).any():  # fractions cannot number sites
            return True
        two_plain_edges = n == 2 and values.min() >= 0 and (values.diagonal().any() or values.max() == 1)
        if two_plain_edges or (names_two_sites and not is_numbering(header)):
            return False
        return self.body.refuse(0, 'this could be a matrix or a list of edges; set format = "matrix" or "edges"')

    def values(self) -> NDArray[np.float64]:
        n = len(self.body.lines)
        check_dense(n, self.body.name)
        columns = self.body.checked_table([object] * bool(self.row_names) + [float] * n, self.separator)
        return np.stack(columns[-n:], axis=1)


def read_matrix(reading: Reading) -> None:
    """Read a file that must be a square matrix into `reading`."""
    rows = reading.rows()
    if (table := MatrixText.find(rows)) is None:
        width = len(split(rows.lines[-1], separator_of(*rows.lines[-3:]))) if rows.lines else 0
        raise InputError(
            f"{reading.name}: {len(rows.lines):,} rows, the last with {width:,} fields, are no square matrix"
        )
    _take_table(reading, rows, table)


def read_matrix_or_edges(reading: Reading) -> None:
    """Read plain text as a matrix if it can only be one, and otherwise as an edge list."""
    lines = reading.text.count("\n")
    could_be_square = lines < 200 or lines**2 < 8 * len(reading.text)  # this saves splitting a long edge list twice
    rows = Rows.of(reading.text, reading.name) if could_be_square else None
    if rows is None or (table := MatrixText.find(rows)) is None or not table.is_matrix():
        return read_edges(reading)
    reading.heed(rows.comments.values())
    return _take_table(reading, rows, table)


def _take_table(reading: Reading, rows: Rows, table: MatrixText) -> None:
    """Enter a matrix that was found in text into `reading`, with its columns matched to its rows by their names.

    Lines above it count as titles. A line is refused where it could be either a heading or a row of couplings.
    """
    values = table.values()
    n = len(values)
    counts_sites = n > 3 and is_numbering([f"{value:g}" for value in values[0, 1:]])
    if reading.guessed and counts_sites and not (table.row_names or table.column_names):
        table.body.refuse(0, 'if this row numbers the sites, empty its first cell; otherwise set format = "matrix"')
    titles = range(len(rows.lines) - n - bool(table.column_names))
    reading.heed(rows.lines[row] for row in titles)
    for row in titles:
        words = split(rows.lines[row], table.separator)
        if all(map(is_number, words)) and words not in ([str(n)], [str(n), str(n)]):
            rows.refuse(row, f"this is neither a row of the matrix below nor its size, {n}")
        reading.graph.remarks.append(f"{rows.place(row)} was read as a heading")
    labels = np.arange(n)
    if names := table.row_names or table.column_names:
        if table.column_names and any(is_number(x) and not re.fullmatch(r"\d+(\.0*)?", x) for x in table.column_names):
            rows.refuse(len(titles), "as a header this holds couplings, and as a row of the matrix it lacks a number")
        sides = [[unicodedata.normalize("NFC", x) for x in side] for side in (names, table.column_names or names)]
        names, columns = match_labels(sides[0], sides[1], reading.name)
        labels, positions = word_labels(np.array(names, object)[:, None], table.body.refuse)
        if labels.size < len(names):
            raise InputError(f"{reading.name}: two rows or columns name one site")
        order = np.argsort(positions.ravel())
        values = values[np.ix_(order, columns[order])]
    take_matrix(reading, values, labels, fields_usual=True)


def take_matrix(reading: Reading, source: Any, labels: NDArray[Any] | None = None, fields_usual: bool = False) -> None:
    """Fill the graph from one triangle of a matrix, or from both."""
    graph, name = reading.graph, reading.name
    graph.weighted = source.dtype != bool and reading.weight is not False
    matrix, diagonal, where = split_diagonal(square_matrix(source, name), labels)
    if reading.weight is False:
        matrix = (abs(matrix) + abs(matrix.T) != 0).astype(np.float64)
    elif _is_triangular(matrix) or reading.adds_duplicates(found=True):
        matrix = matrix + matrix.T
    else:
        matrix = symmetrized(matrix, name, labels, 'or set duplicates = "add" to sum the two, or weight = false')
    keeps = reading.keeps_diagonal(where, fields_usual or not graph.weighted)
    graph.fields = diagonal * (keeps and graph.weighted)
    graph.remarks += ["self-loops dropped"] if graph.loop and not graph.weighted else []
    graph.network = Network(square_matrix(matrix, name), labels)


def _is_triangular(matrix: Any) -> bool:
    library = sparse if sparse.issparse(matrix) else np
    return not (abs(library.triu(matrix, 1)).sum() and abs(library.tril(matrix, -1)).sum())


def read_npy(reading: Reading) -> None:
    with refusing_faults(reading.name, "a numpy .npy file"):
        take_matrix(reading, load_array(io.BytesIO(reading.data), len(reading.data), reading.name))


def read_npz(reading: Reading) -> None:
    """Read what scipy.sparse.save_npz writes, or numpy.savez of one matrix."""
    with refusing_faults(reading.name, "an .npz file"), zipfile.ZipFile(io.BytesIO(reading.data)) as archive:
        members = archive.infolist()
        check_memory(3 * sum(member.file_size for member in members), reading.name)
        arrays = [load_array(archive.open(member), member.file_size, reading.name) for member in members]
        if len(arrays) != 1 and "format.npy" not in archive.namelist():
            raise InputError(
                f"{reading.name} holds {len(arrays)} arrays; save one matrix, or use scipy.sparse.save_npz"
            )
        matrix = arrays[0] if len(arrays) == 1 else sparse.load_npz(io.BytesIO(reading.data))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        take_matrix(reading, matrix)


def load_array(stream: IO[bytes], size: int, name: str) -> NDArray[Any]:
    """Read an array in numpy's format, unless its header claims more than the `size` bytes that are there."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save a matrix of numbers")
    if math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"{name}: the header claims the shape {shape}, and the file is too short for that")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
