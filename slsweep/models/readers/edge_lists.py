"""Edge lists, as people type them and as libraries write them.

Some lists parse, but probably not as their author meant. The checks at the end refuse those, and say how to mend
them.
"""

import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_sparse
from slsweep.models.given import IDENTIFIERS, Candidates, choose_attributes
from slsweep.models.readers.graph_file import Reading, number_labels, word_labels
from slsweep.models.readers.layout import SAMPLED_ROWS, Layout, find_layout, is_plain_header
from slsweep.models.readers.text import Rows, is_number, separator_of, split, to_number

# What networkx writes: a line that ends in a dict of attributes, one entry of that dict, and a tuple as a label.
_LINE_WITH_DICT = re.compile(r"^([^#%{\n][^{\n]*+)(\{(?:[^:\n]*+: .*)?\})$", re.MULTILINE)
_ATTRIBUTE = re.compile(r"""[{,] ?['"]?([^'":,{}]++)['"]?: (?:np\.\w++\(|')?([^\s,{}')]*+)""")
_TUPLE = re.compile(r"""(?<![^\s,;])\((?=[-\d(']|np\.)(?:[^()"\n]|\((?:[^()"\n]|\([^()"\n]*+\))*+\))*+\)(?![^\s,;])""")
_WEIGHT_ALONE = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?)?\}$", re.MULTILINE)  # all that 0.2 read
_LEADING_ZERO = re.compile(r'0\d(?<![^\s,;"]..)')  # as in the label 007; in this order, the search can skip to each 0
_ONLY_NUMBERS = re.compile(r"[-+\d.eE\s,;]+")
_SITES = r"(?:nodes|vertices|sites|spins|variables)"
_COUNT = r"(\d{1,18})"
_STATED_SITES = re.compile(  # as in "Nodes: 6", "n = 6" and "6 vertices"
    rf"(?:(?<![a-z]){_SITES}\s*+[:=]?|\bn\s*+[:=])\s*+{_COUNT}(?!\w|[.,]\d)|(?<![\w.,]){_COUNT} {_SITES}\b", re.I
)


def read_edges(reading: Reading) -> None:
    """Read an edge list into `reading`: find its layout, parse its rows, and refuse what is probably misread."""
    text = _plain_text(reading)
    rows = _with_one_separator(reading.rows(text))
    rows, count = _without_count(rows, reading) if reading.strict and rows.lines else (rows, None)
    layout = find_layout(rows, reading) if rows.lines else Layout(None, 0, 2)
    if layout.start == len(rows.lines):
        if layout.start > 1 and layout.width == 3:  # every row looked like a heading, so say what is wrong with one
            rows[-1:].checked_table(layout.kinds(object), layout.separator)
        raise InputError(f"{rows.name}: the file holds no edges, which are lines 'i j' or 'i j weight'")
    if (separator := layout.separator) and layout.kinds(int)[-1] is object:  # the last columns may be left empty
        rows.lines = [line + separator * (layout.width - len(split(line, separator))) for line in rows.lines]
    labels, ends, columns = _entries(rows, layout, numbered=_LEADING_ZERO.search(text) is None)
    weights = None if layout.weight is None else columns[layout.weight].copy()
    body, headings = rows[layout.start :], rows.lines[: layout.start]
    if reading.strict:
        if labels.dtype.kind == "U":
            _refuse_stray_labels(body, labels, ends, reading.guessed)
            _refuse_skipped_edges(rows, layout, labels)
            if reading.guessed:
                _refuse_lookalikes(body, labels, ends)
        elif reading.guessed and weights is not None and headings:
            _refuse_row_numbers(rows, layout, labels[ends[:, 0]], weights)
        reading.heed(headings)
        labels, ends = _with_isolated_sites(reading, labels, ends, count, [*rows.comments.values(), *headings])
    reading.graph.remarks[:0] = [f"{rows.place(row)} was read as a heading" for row in range(layout.start)]
    reading.take_entries(labels, ends, weights, body.place, fields_usual=True)
    if layout.field is not None:
        reading.graph.fields += _fields(replace(body, lines=columns[layout.field].tolist()), ends[:, 0], labels.size)


def _plain_text(reading: Reading) -> str:
    """Return the text with networkx's tuples in quotes, and each of its dicts replaced by the weight or by nothing."""
    text = unicodedata.normalize("NFC", reading.text)
    if not reading.strict:
        return _WEIGHT_ALONE.sub(r"\1", text)
    if "{" in text and _LINE_WITH_DICT.search(text):
        holds_numbers: dict[str, bool] = {}
        for line in _LINE_WITH_DICT.finditer(text):
            for name, value in _ATTRIBUTE.findall(line[2]):
                holds_numbers[name] = holds_numbers.get(name) or is_number(value)
        possible = [name for name in holds_numbers if holds_numbers[name] and name not in IDENTIFIERS]
        candidates = Candidates(holds_numbers, possible, [name for name in holds_numbers if name.lower() == "weight"])
        chosen = choose_attributes("attribute", candidates, Candidates(), reading.weight, reading.site_field)
        reading.accept(chosen, "attribute")
        text = _LINE_WITH_DICT.sub(lambda x: x[1] + dict(_ATTRIBUTE.findall(x[2])).get(chosen.weight, ""), text)
    return _TUPLE.sub(lambda found: f'"{found[0]}"' if "," in found[0] else found[0], text) if "(" in text else text


def _with_one_separator(rows: Rows) -> Rows:
    """Lines of bare numbers may each have their own separator, as in a file that was pasted together."""
    sample = rows.lines[:SAMPLED_ROWS] + rows.lines[-SAMPLED_ROWS:]
    if len({separator_of(line) for line in sample if _ONLY_NUMBERS.fullmatch(line)}) > 1:
        rows.lines = [" ".join(split(x, separator_of(x))) if _ONLY_NUMBERS.fullmatch(x) else x for x in rows.lines]
    return rows


def _without_count(rows: Rows, reading: Reading) -> tuple[Rows, int | None]:
    """Take off a line above the edges that holds only the number of sites, and return that number too."""
    numeric = [line.lstrip()[0].isdecimal() for line in rows.lines[:SAMPLED_ROWS]]
    first = numeric.index(True) if any(numeric) else 0
    above_edges = len(rows.lines) > 1 and (first == 0 or any(numeric[first + 1 : first + 2]))
    if above_edges and _is_count(rows.lines[first].strip()):
        return rows.where([k != first for k in range(len(rows.lines))]), int(rows.lines[first])
    _refuse_counts(rows[first:] if first else rows, reading.guessed)
    return rows, None


def _entries(rows: Rows, layout: Layout, numbered: bool) -> tuple[NDArray[Any], NDArray[np.int64], list[NDArray[Any]]]:
    """Return the labels, each row's two positions among them, and the columns. This may move the layout's start."""
    body = rows[layout.start :]
    if numbered and (columns := body.table(layout.kinds(int), layout.separator)):
        return *number_labels(np.stack([columns[k] for k in layout.ends], axis=1)), columns
    columns = body.checked_table(layout.kinds(object), layout.separator)
    names = np.stack([columns[k] for k in layout.ends], axis=1)
    labels, ends = word_labels(names, body.refuse)
    if layout.weight is None and labels.dtype.kind == "U" and (headings := _headings(body, labels, ends, layout.named)):
        layout.start += headings
        return *word_labels(names[headings:], body[headings:].refuse), [column[headings:] for column in columns]
    return labels, ends, columns


def _headings(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64], has_header: bool) -> int:
    """Count the headings of two words at the top. Each looks like an edge between sites that appear nowhere else."""
    number = np.fromiter(map(is_number, labels.tolist()), bool)
    lone = ((np.bincount(ends.ravel()) == 1) & ~number)[ends].all(axis=1)
    if (count := int(np.argmin(lone))) and number[ends[count:]].all():
        return count
    if not lone[0] or len(ends) == 1:
        return 0
    if is_plain_header(labels[ends[0]].tolist()):
        return 1
    if not has_header and not labels[ends[0, 0]].startswith("("):
        body.refuse(0, "this could be a header or an edge; start a header with #, or put 'source target' above an edge")
    return 0


def _fields(cells: Rows, sites: NDArray[np.int64], n: int) -> NDArray[np.float64]:
    """Read a column of fields. Each cell that is not empty belongs to its row's first site."""
    filled = [bool(cell.strip()) for cell in cells.lines]
    cells, sites = cells.where(filled), sites[filled]
    (values,) = cells.checked_table([float], ";")
    fields = np.zeros(n)
    fields[sites] = values
    for row in np.flatnonzero(fields[sites] != values)[:1]:
        cells.refuse(row, "a site's field must be one finite number, the same in every row that the site begins")
    return fields


def _with_isolated_sites(
    reading: Reading, labels: NDArray[Any], ends: NDArray[np.int64], count: int | None, comments: list[str]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Add the sites without an edge, where the key `sites`, a first line or a comment gives the number of sites."""
    stated = {int(before or after) for before, after in _STATED_SITES.findall("\n".join(comments))}
    stated = {n for n in stated if n >= labels.size}  # a smaller number in a comment counts something else
    stated |= set() if count is None else {count}
    stated = {reading.keys["sites"]} if "sites" in reading.keys else stated
    if stated <= {labels.size}:
        return labels, ends
    n = max(stated)
    check_sparse(n, len(ends), reading.name)
    first = int(labels[0] != 0) if labels.dtype.kind == "i" else 0
    could_count_edges = count == len(ends) and "sites" not in reading.keys
    if len(stated) > 1 or could_count_edges or labels.dtype.kind != "i" or labels[0] < 0 or labels[-1] >= first + n:
        raise InputError(
            f"{reading.name}: {' or '.join(map(str, sorted(stated)))} could be the number of sites, and the edges name "
            f"{labels.size:,}; set sites = {labels.size} if those are all, or number the sites in turn and give 'sites'"
        )
    return np.arange(first, first + n), labels[ends] - first


def _refuse_counts(rows: Rows, guessed: bool) -> None:
    """Refuse a first row that could be the counts of Gset or Matrix Market, or pandas' numbers of the columns.

    If the format was not `guessed` but given as edges, a row that can be an edge is one.
    """
    first, *sample = (re.split(r"[\s,;]+", line.strip()) for line in rows.lines[:SAMPLED_ROWS])
    if not sample or not all(map(_is_count, first)):
        return
    counts_the_rest = guessed and int(first[-1]) == len(rows.lines) - 1
    if len(first) == 2 and all(_is_count(x) and int(x) <= int(first[0]) for fields in sample for x in fields[:2]):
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


def _is_count(text: str) -> bool:
    return re.fullmatch("[0-9]{1,18}", text) is not None


def _refuse_row_numbers(rows: Rows, layout: Layout, tails: NDArray[Any], weights: NDArray[np.float64]) -> None:
    """Two names above three columns of whole numbers, of which the first counts 1, 2, ..., may be R's row names."""
    names = split(rows.lines[layout.start - 1], layout.separator) if layout.start and not layout.named else []
    counting = tails.size > 1 and np.array_equal(tails, np.arange(1, tails.size + 1))
    if len(names) == 2 and not any(map(is_number, names)) and counting and (weights == weights.round()).all():
        cure = "write 'id source target' here; otherwise start this line with #"
        rows.refuse(layout.start - 1, f"if the first column numbers the rows, {cure}")


def _refuse_stray_labels(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64], guessed: bool) -> None:
    """Among numbered sites, a few words are a slip or a footer, and a fraction is a weight in the wrong column."""

    def _refuse_first(suspect: NDArray[np.bool_], reason: str) -> None:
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
    _refuse_first(with_comma, "use one separator, and write decimals with a point")
    if guessed and word.mean() <= 0.5:
        numbers = np.array([0 if is_word else to_number(x) for x, is_word in zip(labels.tolist(), word, strict=True)])
        cure = 'set format = "matrix" for a matrix, or "edges" if it is a label'
        _refuse_first(
            np.isfinite(numbers) & (numbers != numbers.round()), f"a weight stands where a site should; {cure}"
        )


def _refuse_skipped_edges(rows: Rows, layout: Layout, labels: NDArray[Any]) -> None:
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


def _refuse_lookalikes(body: Rows, labels: NDArray[Any], ends: NDArray[np.int64]) -> None:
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
