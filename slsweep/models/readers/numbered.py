"""Text formats whose header counts the sites: Gset, DIMACS and PACE, QUBO, METIS and Matrix Market."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from slsweep.errors import InputError
from slsweep.limits import check_dense, check_sparse
from slsweep.models.readers.edge_lists import read_edges
from slsweep.models.readers.graph_file import Reading
from slsweep.models.readers.matrices import take_matrix
from slsweep.models.readers.text import Rows

PROBLEMS = ("edge", "edges", "col", "clq", "sp", "tw", "td", "tdp", "tww", "cep", "ds", "vc", "cnf", "hs")
"""The words after `p` that mark a file of DIMACS or PACE. The last two are no graphs."""
_COUNT = r"[\s,;]+([0-9]{1,30})"


def read_gset(reading: Reading) -> None:
    rows = reading.rows()
    n, m = _header(rows, _COUNT * 2, "the counts 'n m'")
    _take(reading, rows[1:], n, fields_usual=True)
    _check_total(rows, m, len(rows.lines) - 1, len(rows.lines) - 1 - reading.graph.merged)


def read_dimacs(reading: Reading) -> None:
    """Read a DIMACS graph into `reading`: a line 'p edge n m', then the edges, and any vertex weights on lines 'n'."""
    rows = _without_c_lines(reading)
    n, m = _header(rows, r" p\s+(?!w?cnf|hs\b|qubo)\w+" + _COUNT * 2, "'p edge n m'")
    on_site = [line.lstrip()[0] in "nN" for line in rows.lines[1:]]
    edges, sites = rows[1:].where([not x for x in on_site]), rows[1:].where(on_site)
    _take(reading, replace(edges, lines=[line.lstrip().lstrip("eEa") or line for line in edges.lines]), n)
    distinct = len(edges.lines) - reading.graph.merged
    _check_total(rows, m, len(edges.lines), distinct, 2 * distinct)
    if sites.lines:
        _, numbers, weights = sites.checked_table([object, int, float], None)
        _take_site_weights(reading, _positions(sites, numbers[:, None], n, 1)[:, 0], weights)


def read_qubo(reading: Reading) -> None:
    """Read the format of qbsolv, which minimises its energy. Without its header, the file is an edge list."""
    reading.graph.variables = reading.graph.variables or "binary"
    reading.graph.sign = "energy"
    rows = _without_c_lines(reading)
    if not any(re.match(r"\s*p\s+qubo\b", line, re.IGNORECASE) for line in rows.lines):
        return read_edges(reading)
    n, diagonal, couplers = _header(rows, r" p\s+qubo\s+\S+" + _COUNT * 3, "'p qubo 0 sites diagonal couplers'")
    _check_total(rows, diagonal + couplers, len(rows.lines) - 1)
    return _take(reading, rows[1:], n, first=0, weighted=True, fields_usual=True)


def read_metis(reading: Reading) -> None:
    """Read lists of neighbours, a line for each site. The line of an isolated site is empty."""
    rows = reading.rows()
    optional = r"(?:\s+([01]{1,3})(?:\s+([0-9]{1,3}))?)?"
    n, m, layout, constraints = _header(rows, _COUNT * 2 + optional, "the counts 'n m'")
    # The three digits of the layout say whether a line has the site's size, its weights, and a weight for each edge.
    skipped = layout // 100
    weights_a_site = layout // 10 % 10 * (constraints or 1)
    step = 1 + layout % 10
    comments = np.setdiff1d(np.fromiter(rows.comments, np.int64), rows.numbers, assume_unique=True)
    sites = rows.numbers - np.searchsorted(comments, rows.numbers)
    sites = sites[1:] - sites[0]  # a site's number counts the lines below the header, empty ones too but no comments
    body, start = rows[1:], skipped + weights_a_site
    lengths = np.fromiter((len(line.split()) for line in body.lines), np.int64) - start
    for row in np.flatnonzero((sites > n) | (lengths < 0) | (lengths % step > 0))[:1]:
        body.refuse(row, f"this would be the line of site {sites[row]:,} of {n:,}, and it does not fit the first line")
    _check_total(rows, 2 * m, int(lengths.sum()) // step)

    def fields(part: slice, stride: int, counts: Any) -> Rows:
        """Put a part of each line's fields on lines of their own, which keep the line's number for errors."""
        words = [word for line in body.lines for word in line.split()[part][::stride]]
        return replace(body, lines=words, numbers=np.repeat(body.numbers, counts))

    degrees = lengths // step
    entries = fields(slice(start, None), step, degrees)
    ends = np.stack([np.repeat(sites, degrees), entries.checked_table([int], None)[0]], axis=1)
    weights = fields(slice(start + 1, None), 2, degrees).checked_table([float], None)[0] if step == 2 else None
    _take_numbers(reading, entries, ends, weights, n, mirrored=True)
    reading.graph.merged = max(reading.graph.merged - m, 0)
    if weights_a_site:
        (weights,) = fields(slice(skipped, start), 1, weights_a_site).checked_table([float], None)
        _take_site_weights(reading, np.repeat(sites, weights_a_site) - 1, weights)


def read_mtx(reading: Reading) -> None:
    """Read a real square matrix in the Matrix Market format into `reading`, from its entries or as a whole array."""
    text = reading.text
    if not (banner := re.match(r"\s*+%++MatrixMarket\s+matrix\s+(\S+)\s+(\S+)\s+(\S+)", text, re.IGNORECASE)):
        raise InputError(f"{reading.name}, line 1: the file begins with '%%MatrixMarket matrix' and three words")
    layout, kind, symmetry = (word.lower() for word in banner.groups())
    if layout not in ("coordinate", "array") or kind == "complex" or symmetry not in ("general", "symmetric"):
        raise InputError(f"{reading.name}, line 1: the matrix is {kind} {symmetry}, and must be real and symmetric")
    rows = reading.rows(text)
    if layout == "coordinate":
        n, m = _header(rows, _COUNT + r"\s+\1" + _COUNT, "the counts 'n n entries' of a square matrix")
        _check_total(rows, m, len(rows.lines) - 1)
        _take(reading, rows[1:], n, weighted=kind != "pattern", mirrored=symmetry == "general")
        if symmetry == "symmetric" and not reading.graph.merged and reading.adds_duplicates(found=True):
            reading.graph.network = reading.graph.network.scaled(2)  # each entry stands for its mirror image too
        return
    (n,) = _header(rows, _COUNT + r"\s+\1", "the counts 'n n' of a square matrix")
    check_dense(n, f"{rows.name}, {rows.place(0)}")
    listed = np.ones((n, n), bool) if symmetry == "general" else np.tri(n, dtype=bool).T
    _check_total(rows, int(listed.sum()), len(rows.lines) - 1)
    matrix = np.zeros((n, n))
    matrix[listed] = rows[1:].checked_table([float], None)[0]
    take_matrix(reading, np.where(listed.T, matrix.T, matrix), np.arange(1, n + 1))


def _without_c_lines(reading: Reading) -> Rows:
    rows = reading.rows()
    reading.heed(line.lstrip()[1:].strip() for line in rows.lines if line.lstrip()[0] in "cC")
    return rows.where([line.lstrip()[0] not in "cC" for line in rows.lines])


def _header(rows: Rows, pattern: str, form: str) -> list[int]:
    """Return the counts that `pattern` finds in the first row, the number of sites first. `form` describes that row."""
    if not rows.lines:
        raise InputError(f"{rows.name}: the file must begin with {form}")
    if not (found := re.fullmatch(pattern, " " + rows.lines[0].strip(), re.IGNORECASE)) or not int(found[1]):
        rows.refuse(0, f"the file must begin with {form}")
    counts = [int(count or 0) for count in found.groups()]
    check_sparse(counts[0], sum(counts[1:]), f"{rows.name}, {rows.place(0)}")
    return counts


def _check_total(rows: Rows, stated: int, *found: int) -> None:
    if stated not in found:
        rows.refuse(0, f"this promises {stated:,} entries and the file holds {found[0]:,}; it may be cut short")


def _positions(body: Rows, numbers: np.ndarray, n: int, first: int) -> np.ndarray:
    if (outside := ((numbers < first) | (numbers >= first + n)).any(axis=1)).any():
        body.refuse(int(outside.argmax()), f"the sites are numbered from {first} to {first + n - 1}")
    return numbers - first


def _take(reading: Reading, body: Rows, n: int, weighted: bool | None = None, **options: Any) -> None:
    """Read lines 'i j' or 'i j weight'. The first line shows which, unless `weighted` says so."""
    separator = "," if any("," in line and len(line.split()) == 1 for line in body.lines[:1]) else None
    weighted = any(len(line.split(separator)) > 2 for line in body.lines[:1]) if weighted is None else weighted
    columns = body.checked_table([int, int, float] if weighted else [int, int], separator)
    _take_numbers(reading, body, np.stack(columns[:2], axis=1), columns[2] if weighted else None, n, **options)


def _take_numbers(
    reading: Reading,
    body: Rows,
    ends: np.ndarray,
    weights: Any,
    n: int,
    first: int = 1,
    mirrored: bool = False,
    fields_usual: bool = False,
) -> None:
    """Take entries on sites that are numbered from `first`. If `mirrored`, they fill one triangle, or both alike."""
    ends = _positions(body, ends, n, first)
    reading.take_entries(np.arange(first, first + n), ends, weights, body.place, fields_usual)
    if not mirrored or "duplicates" in reading.keys:
        return
    tails, heads = ends.T
    stored = np.ones(tails.size, bool) if weights is None else weights != 0
    pairs = np.minimum(tails, heads) * n + np.maximum(tails, heads)
    upper, lower = np.sort(pairs[stored & (tails < heads)]), np.sort(pairs[stored & (tails > heads)])
    if upper.size and lower.size and not np.array_equal(upper, lower):
        for row in np.flatnonzero(stored & ~np.isin(heads * n + tails, tails * n + heads))[:1]:
            body.refuse(row, 'the matrix is not symmetric here; set duplicates = "merge" to accept that')


def _take_site_weights(reading: Reading, sites: np.ndarray, weights: np.ndarray) -> None:
    """Take a file's vertex weights as fields if the user asked for that. If they have not said, ask them."""
    graph = reading.graph
    if reading.site_field == "weight" and reading.weight in (None, False, "weight"):
        if np.unique(sites).size < sites.size or not np.isfinite(weights).all():
            raise InputError(f"{reading.name}: to be fields, the vertex weights must be one finite number a vertex")
        graph.fields[sites] += weights
        graph.weighted = reading.names_checked = True
        return
    graph.remarks.append("the vertex weights were skipped")
    if reading.site_field is None:
        graph.questions.append('the vertex weights could be fields; set site_field = "weight", or false to skip them')
