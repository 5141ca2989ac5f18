"""Edge lists, as people save and type them."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.readers import doubts
from slsweep.models.readers.graph_file import Entries, GraphFile
from slsweep.models.readers.labels import are_numbers, number_labels, word_labels
from slsweep.models.readers.layout import Layout, find_layout, is_plain_header, separator_of
from slsweep.models.readers.rows import Rows, decoded, split

_NETWORKX_DATA = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?)?\}$", re.MULTILINE)
_LEADING_ZERO = re.compile(r'0\d(?<![^\s,;"]..)')  # in this order, the search can skip to each 0
_ONLY_NUMBERS = re.compile(r"[-+\d.eE\s,;]+")


def read_edges(data: bytes, name: str, by_extension: bool = False) -> GraphFile:
    entries, remarks = _parsed(data, name, by_extension)
    return entries.graph(name, remarks)


def _parsed(data: bytes, name: str, by_extension: bool) -> tuple[Entries, list[str]]:
    """The entries, and remarks on what was skipped. The text is freed before the graph is built."""
    text = unicodedata.normalize("NFC", decoded(data, name))
    doubts.refuse_other_formats(text, name)
    rows = Rows.of(_NETWORKX_DATA.sub(r"\1", text) if "{" in text else text, name)
    _refuse_empty(rows)
    rows = _with_one_separator(rows)
    doubts.refuse_gset(rows, by_extension)
    if by_extension:
        doubts.refuse_matrix_counts(rows)
    layout = find_layout(rows)
    if layout.start == len(rows.lines) > 1 and layout.width == 3:
        rows[-1:].checked_table(layout.kinds(object), layout.separator)
    _refuse_empty(rows[layout.start : layout.start + 1])
    if layout.unread and layout.separator:
        rows = rows.padded(layout.width, layout.separator)
    plain = _LEADING_ZERO.search(text) is None
    entries = _numbered_entries(rows[layout.start :], layout) if plain else None
    if entries is None:
        entries = _labelled_entries(rows, layout)
    doubts.refuse_skipped_edges(rows, layout, entries.labels)
    if by_extension:
        doubts.refuse_lookalikes(name, entries)
    remarks = [f"{rows.place(row)} was read as a heading" for row in range(layout.start)]
    return entries, remarks + [f"the column {column!r} was not read" for column in layout.unread]


def read_unnamed_edges(data: bytes, name: str) -> GraphFile:
    """For a file that only its extension calls an edge list."""
    return read_edges(data, name, by_extension=True)


def _refuse_empty(rows: Rows) -> None:
    if not rows.lines:
        raise InputError(f"{rows.name}: the file holds no edges, which are lines 'i j' or 'i j weight'")


def _with_one_separator(rows: Rows) -> Rows:
    """Lines of bare numbers may each have their own separator."""
    sample = [line for line in rows.lines[:40] + rows.lines[40:][-40:] if _ONLY_NUMBERS.fullmatch(line)]
    if len(set(map(separator_of, sample))) < 2:
        return rows
    lines = [
        " ".join(split(line, separator_of(line))) if _ONLY_NUMBERS.fullmatch(line) else line for line in rows.lines
    ]
    return Rows(rows.name, lines, rows.numbers)


def _columns(table: NDArray[Any], layout: Layout) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
    tails, heads, *weights = (table[f"f{column}"] for column in layout.columns)
    return np.stack([tails, heads], axis=1), weights[0].copy() if weights else None


def _numbered_entries(body: Rows, layout: Layout) -> Entries | None:
    if (table := body.table(layout.kinds(int), layout.separator)) is None:
        return None
    names, weights = _columns(table, layout)
    return Entries(*number_labels(names), weights, body.place)


def _labelled_entries(rows: Rows, layout: Layout) -> Entries:
    """Labels of any kind. Moves the layout's start past rows that prove to be headings."""
    body = rows[layout.start :]
    names, weights = _columns(body.checked_table(layout.kinds(object), layout.separator), layout)
    labels, ends = word_labels(names, body.refuse)
    if headings := _count_headings(body, labels, ends, weights is not None, layout.named):
        layout.start += headings
        body, weights = body[headings:], None if weights is None else weights[headings:]
        labels, ends = word_labels(names[headings:], body.refuse)
    if labels.dtype.kind == "U":
        doubts.refuse_stray_words(body, labels, ends)
    return Entries(labels, ends, weights, body.place)


def _count_headings(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64], weighted: bool, headed: bool) -> int:
    """Rows of two words at the top, which look like edges between sites that appear nowhere else."""
    if weighted or labels.dtype.kind != "U":
        return 0
    lone_word = (np.bincount(ends.ravel()) == 1) & ~are_numbers(labels)
    lone = int(np.argmin(lone_word[ends].all(axis=1)))
    if lone and are_numbers(labels)[ends[lone:]].all():
        return lone
    if not lone_word[ends[0]].all() or len(ends) == 1:
        return 0
    if is_plain_header(labels[ends[0]].tolist()):
        return 1
    if not headed:
        body.refuse(
            0, "this could be a header or an edge; start it with # if it is a header, else put 'source target' above it"
        )
    return 0
