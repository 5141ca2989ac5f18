"""Edge lists that parse, but probably not as their author meant. Each check refuses with the line and the cure."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.readers.layout import SAMPLED_ROWS, Layout, is_plain_header
from slsweep.models.readers.text import Rows, is_number, split, to_number


def refuse_counts(rows: Rows, guessed: bool) -> None:
    """Refuse a first row that could be the counts of Gset or Matrix Market, or pandas' numbers of the columns.

    If the format was not `guessed` but given as edges, a row that can be an edge is one.
    """
    first, *sample = (re.split(r"[\s,;]+", line.strip()) for line in rows.lines[:SAMPLED_ROWS])
    if not sample or not all(map(is_count, first)):
        return
    counts_the_rest = guessed and int(first[-1]) == len(rows.lines) - 1
    if len(first) == 2 and all(is_count(x) and int(x) <= int(first[0]) for fields in sample for x in fields[:2]):
        cure = f'if it counts the sites and edges, set format = "gset", or start it with # and set sites = {first[0]}'
        if all(len(fields) == 3 for fields in sample):
            rows.refuse(0, f"{cure}; otherwise give it a weight")
        if counts_the_rest:
            rows.refuse(0, f'{cure}; if it is an edge, set format = "edges"')
    cure = 'start it with #; otherwise set format = "edges"'
    if len(first) == 3 and first[0] == first[1] and counts_the_rest and len(sample) > 1:
        rows.refuse(0, f"if this line counts the rows, columns and entries, {cure}")
    if guessed and rows.lines[0] == "0,1,2" and all("." in fields[-1] for fields in sample):
        rows.refuse(0, f"if pandas numbered the columns in this line, {cure}")


def is_count(text: str) -> bool:
    return re.fullmatch("[0-9]{1,18}", text) is not None


def refuse_row_numbers(rows: Rows, layout: Layout, tails: NDArray[Any], weights: NDArray[np.float64]) -> None:
    """Two names above three columns of whole numbers, of which the first counts 1, 2, ..., may be R's row names."""
    names = split(rows.lines[layout.start - 1], layout.separator) if layout.start and not layout.named else []
    counting = tails.size > 1 and np.array_equal(tails, np.arange(1, tails.size + 1))
    if len(names) == 2 and not any(map(is_number, names)) and counting and (weights == weights.round()).all():
        cure = "write 'id source target' here; otherwise start this line with #"
        rows.refuse(layout.start - 1, f"if the first column numbers the rows, {cure}")


def refuse_stray_labels(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64], guessed: bool) -> None:
    """Among numbered sites, a few words are a slip or a footer, and a fraction is a weight in the wrong column."""

    def refuse_first(suspect: NDArray[np.bool_], reason: str) -> None:
        if suspect.any():
            body.refuse(int(suspect[ends].any(axis=1).argmax()), reason)

    word = ~np.fromiter(map(is_number, labels.tolist()), bool)
    if word.all():
        return
    worded = np.flatnonzero(word[ends].any(axis=1))
    used_once = word & (np.bincount(ends.ravel()) == 1)
    stray = worded[used_once[ends[worded]].any(axis=1) | word[ends[worded]].all(axis=1)]
    if len(ends) > 2 and stray.size and worded.size <= max(1, len(ends) // 10):
        body.refuse(stray[0], "the other sites are numbers; mend this line, or start it with # if it is no edge")
    with_comma = word & np.char.isdigit(np.char.replace(np.char.lstrip(labels, "-"), ",", ""))
    refuse_first(with_comma, "use one separator, and write decimals with a point")
    if guessed and word.mean() <= 0.5:
        numbers = np.array([0 if is_word else to_number(x) for x, is_word in zip(labels.tolist(), word, strict=True)])
        cure = 'set format = "matrix" for a matrix, or "edges" if it is a label'
        refuse_first(
            np.isfinite(numbers) & (numbers != numbers.round()), f"a weight stands where a site should; {cure}"
        )


def refuse_skipped_edges(rows: Rows, layout: Layout, labels: NDArray[Any]) -> None:
    """A heading that begins with the names of sites may be an edge that has a fault."""
    for row in range(layout.start):
        names = split(rows.lines[row], layout.separator)
        are_sites = [name in labels for name in names[:2] if not is_number(name)]
        is_header = len(names) == 3 and is_plain_header(names) and not is_number(names[2])
        like_an_edge = any(are_sites) and (all(are_sites) or len(names) <= layout.width) and not is_header
        label_with_space = len(names) > layout.width == 3 and is_number(names[-1]) and np.isin(names[:-1], labels).any()
        if like_an_edge or label_with_space:
            rows[row : row + 1].checked_table([object, object, float][: layout.width], layout.separator)
            rows.refuse(row, "this could be a header or an edge; start it with # if it is a header, else move it down")


def refuse_lookalikes(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64]) -> None:
    """Names such as Paris, PARIS and 'Paris.' are more often one site, typed unevenly, than several."""

    def folded(label: str) -> str:
        return unicodedata.normalize("NFKC", label).casefold().rstrip(".")

    # Sorting hashes finds the few suspects. A dict of a million labels would miss the cache at each one.
    hashes = np.fromiter((hash(folded(label)) for label in labels.tolist()), np.int64)
    ordered = np.sort(hashes)
    first: dict[str, int] = {}
    for k in np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])).tolist():
        other = first.setdefault(folded(labels[k]), k)
        if other != k and sum(map(str.isalpha, labels[k])) >= 3:
            a, b = (f"{str(labels[i])!r} at {body.place(int((ends == i).any(axis=1).argmax()))}" for i in (other, k))
            cure = 'spell them alike, or set format = "edges" to keep both'
            raise InputError(f"{body.name}: {a} and {b} could be one site or two; {cure}")
