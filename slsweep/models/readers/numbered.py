"""Text formats whose header counts the sites: Gset, DIMACS and PACE, QUBO, METIS and Matrix Market."""

import re
from dataclasses import replace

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
    skipped, weights_a_site, step = layout // 100, layout // 10 % 10 * (constraints or 1), 1 + layout % 10
    comments = np.setdiff1d(list(rows.comments), rows.numbers)
    sites = rows.numbers - np.searchsorted(comments, rows.numbers)
    pairs, counts, site_weights = [], [], []
    for row, (line, site) in enumerate(zip(rows.lines[1:], (sites[1:] - sites[0]).tolist(), strict=True), 1):
        words = line.split()
        neighbours = words[skipped + weights_a_site :]
        if site > n or len(neighbours) % step or len(words) < skipped + weights_a_site:
            rows.refuse(row, f"this would be the line of site {site:,} of {n:,}, and it does not fit the first line")
        pairs += [f"{site} {' '.join(neighbours[k : k + step])}" for k in range(0, len(neighbours), step)]
        counts.append(len(neighbours) // step)
        site_weights += [f"{site} {word}" for word in words[skipped : skipped + weights_a_site]]
    _check_total(rows, 2 * m, len(pairs))
    entries = replace(rows, lines=pairs, numbers=np.repeat(rows.numbers[1:], np.array(counts, int)))
    _take(reading, entries, n, weighted=step == 2, mirrored=True)
    reading.graph.merged = max(reading.graph.merged - m, 0)
    if site_weights:
        lines = replace(rows, lines=site_weights, numbers=np.repeat(rows.numbers[1:], weights_a_site))
        numbers, weights = lines.checked_table([int, float], None)
        _take_site_weights(reading, numbers - 1, weights)


def read_mtx(reading: Reading) -> None:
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


def _take(
    reading: Reading,
    body: Rows,
    n: int,
    first: int = 1,
    weighted: bool | None = None,
    mirrored: bool = False,
    fields_usual: bool = False,
) -> None:
    """Read lines 'i j' or 'i j weight'. If `mirrored`, they hold one triangle of the matrix, or both alike."""
    separator = "," if any("," in line and len(line.split()) == 1 for line in body.lines[:1]) else None
    weighted = any(len(line.split(separator)) > 2 for line in body.lines[:1]) if weighted is None else weighted
    tails, heads, *weights = body.checked_table([int, int, float] if weighted else [int, int], separator)
    ends = _positions(body, np.stack([tails, heads], axis=1), n, first)
    reading.take_entries(np.arange(first, first + n), ends, weights[0] if weighted else None, body.place, fields_usual)
    stored = weights[0] != 0 if weighted else np.ones(tails.size, bool)
    if mirrored and (stored & (tails < heads)).any() and (stored & (tails > heads)).any():
        pairs = np.minimum(tails, heads) * (n + 1) + np.maximum(tails, heads)
        if np.array_equal(np.sort(pairs[stored & (tails < heads)]), np.sort(pairs[stored & (tails > heads)])):
            return
        one_way = stored & ~np.isin(heads * (n + 1) + tails, tails * (n + 1) + heads)
        if one_way.any() and "duplicates" not in reading.keys:
            body.refuse(
                int(one_way.argmax()), 'the matrix is not symmetric here; set duplicates = "merge" to accept that'
            )


def _take_site_weights(reading: Reading, sites: np.ndarray, weights: np.ndarray) -> None:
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
