"""Files of centres: one point a row, as text or as a numpy array."""

import io
import re

import numpy as np

from slsweep.errors import InputError
from slsweep.models.continuous import Mixture
from slsweep.models.given import is_numbering
from slsweep.models.readers.matrices import load_array
from slsweep.models.readers.text import Rows, decoded, is_number, refusing_faults, separator_of, split, unzipped

_WEIGHT = re.compile(r"weights?|prob|probability|mass")
_UNREAD = ("", "id", "index", "label", "name", "unnamed: 0")


def parse_centres(data: bytes, name: str) -> Mixture:
    """The point cloud in a file. A header may name a column `weight`, and others that are no coordinates."""
    data = unzipped(data, name)
    with refusing_faults(name, "an array of numbers"):
        is_array = name.lower().endswith(".npy")
        centres, weights = (load_array(io.BytesIO(data), len(data), name), None) if is_array else _table(data, name)
    try:
        return Mixture(centres, 0, weights)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _table(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Read a text table of centres, and return their coordinates and their weights, or None if no column holds any."""
    rows = Rows.of(decoded(data, name), name)
    if not rows.lines:
        raise InputError(f"{name}: the file holds no centres")
    separator = separator_of(rows.lines[-1])
    names, rows = _header(rows, separator)
    table = rows.checked_table([object if word in _UNREAD else float for word in names], separator)
    columns = {k: table[k] for k, word in enumerate(names) if word not in _UNREAD}
    for k, values in columns.items():
        if not np.isfinite(values).all():
            rows.refuse(int(np.argmin(np.isfinite(values))), f"column {k + 1} is not a finite number")
    weights = [columns.pop(k) for k, word in enumerate(names) if _WEIGHT.fullmatch(word)]
    if len(weights) > 1 or not columns:
        raise InputError(f"{name}: give at least one column of coordinates, and at most one of weights")
    return np.stack(list(columns.values()), axis=1), weights[0] if weights else None


def _header(rows: Rows, separator: str | None) -> tuple[list[str], Rows]:
    """The columns' names, from the first row or from a comment just above it, and the rows of centres."""
    first = [word.lower() for word in split(rows.lines[0], separator)]
    counting = [str(k) for k in range(len(first))]
    if not any(is_number(word, comma=True) for word in first) or first == ["", *counting[:-1]]:
        if len(rows.lines) == 1:
            rows.refuse(0, "there are no centres below this header")
        return first, rows[1:]
    if first == counting and len(rows.lines) > 1 and all("." in word for word in split(rows.lines[1], separator)):
        rows.refuse(0, "this could be a header or a centre; name the columns, or write the numbers with a point")
    if len(first) > 1 and all("." in word for word in first[1:]) and _counts_rows(rows, separator):
        rows.refuse(0, "the first column could number the rows or be a coordinate; name the columns in a header")
    comment = [word.lower() for word in rows.words_above(0)]
    named = len(comment) == len(first) and any(map(_WEIGHT.fullmatch, comment))
    return comment if named else ["x"] * len(first), rows


def _counts_rows(rows: Rows, separator: str | None) -> bool:
    return len(rows.lines) > 1 and is_numbering([split(line, separator)[0] for line in rows.lines])
