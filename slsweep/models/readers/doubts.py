"""Edge lists that parse, but perhaps not as their author meant."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.readers.graph_file import Entries
from slsweep.models.readers.labels import are_numbers
from slsweep.models.readers.layout import Layout, is_plain_header
from slsweep.models.readers.rows import Rows, is_number, split


def refuse_other_formats(text: str, name: str) -> None:
    for form, pattern in {"mtx": r"^%%MatrixMarket", "dimacs": r"^p\s+(edges?|col)\s+\d+\s+\d+\s*$"}.items():
        if re.search(pattern, text[:100_000], re.MULTILINE | re.IGNORECASE):
            raise InputError(f'{name}: this is no plain edge list; set format = "{form}"')


def refuse_gset(rows: Rows, unweighted_too: bool) -> None:
    """A first line 'n m' above m lines, or above lines with weights."""
    counts = re.fullmatch(r"\s*(\d{1,30})\s+(\d{1,30})", rows.lines[0])
    if not counts or len(rows.lines) < 2:
        return
    if all(len(line.split()) == 3 for line in rows.lines[1:40]):
        rows.refuse(0, 'if this line counts the sites and edges, set format = "gset"; otherwise give it a weight')
    table = rows[1:].table([int, int], None) if unweighted_too and int(counts[2]) == len(rows.lines) - 1 else None
    if table is not None and max(table["f0"].max(), table["f1"].max()) <= int(counts[1]):
        rows.refuse(
            0, 'if this line counts the sites and edges, set format = "gset"; if it is an edge, format = "edges"'
        )


def refuse_matrix_counts(rows: Rows) -> None:
    """A first line 'n n m' above m lines, as in Matrix Market without its banner, would read as a field of m."""
    counts = re.fullmatch(r"\s*(\d{1,30})\s+\1\s+(\d{1,30})", rows.lines[0])
    if counts and int(counts[2]) == len(rows.lines) - 1 > 1:
        rows.refuse(
            0, 'if this line counts the rows, columns and entries, start it with #; if it is a field, format = "edges"'
        )


def refuse_stray_words(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64]) -> None:
    """A few words among numbered sites are a slip, a footer or a second header."""
    word = ~are_numbers(labels)
    worded = np.flatnonzero(word[ends].any(axis=1))
    if len(ends) > 2 and 0 < worded.size <= max(1, len(ends) // 10):
        rare = word & (np.bincount(ends.ravel()) == 1)
        for row in worded[rare[ends[worded]].any(axis=1) | word[ends[worded]].all(axis=1)][:1]:
            body.refuse(row, "the other sites are numbers; mend this line, or start it with # if it is no edge")
    pair = word & np.char.isdigit(np.char.replace(labels, ",", ""))
    if pair.any() and not word.all():
        body.refuse(int(pair[ends].any(axis=1).argmax()), "use one separator, and write decimals with a point")
    fraction = ~word & (np.char.find(labels, ".") >= 0)
    if fraction[ends[:, 1]].any() and not fraction[ends[:, 0]].any():
        body.refuse(int(fraction[ends[:, 1]].argmax()), "a weight stands where the second site should be")


def refuse_skipped_edges(rows: Rows, layout: Layout, labels: NDArray[Any]) -> None:
    """A heading that begins with the names of sites may be an edge that could not be read."""
    for row in range(layout.start if labels.dtype.kind == "U" else 0):
        names = split(rows.lines[row], layout.separator)
        sites = [name in labels for name in names[:2] if not is_number(name)]
        header = len(names) == 3 and is_plain_header(names) and not is_number(names[2])
        spaced = len(names) > layout.width == 3 and is_number(names[-1]) and any(name in labels for name in names[:-1])
        if spaced or (not header and any(sites) and (all(sites) or len(names) <= layout.width)):
            rows[row : row + 1].checked_table(layout.kinds(object), layout.separator)
            rows.refuse(row, "this could be a header or an edge; start it with # if it is a header, else move it down")


def refuse_lookalikes(name: str, entries: Entries) -> None:
    """Names such as Paris, PARIS and 'Paris.' are more often one site, typed unevenly, than several."""
    words = entries.labels.tolist() if entries.labels.dtype.kind == "U" else []
    first: dict[str, int] = {}
    for k, word in enumerate(words):
        other = first.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), k)
        if other != k and sum(map(str.isalpha, word)) >= 3:
            a, b = (entries.place(int((entries.ends == site).any(axis=1).argmax())) for site in (other, k))
            raise InputError(
                f"{name}: {words[other]!r} at {a} and {word!r} at {b} could be one site or two; "
                'spell them alike, or set format = "edges" to keep both'
            )
