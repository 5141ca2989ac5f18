"""Edge lists, as people type them and as libraries write them."""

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

_ATTRIBUTE = re.compile(r"""[{,] ?['"]?([^'":,{}]++)['"]?: (?:np\.\w++\(|')?([^\s,{}')]*+)""")
_WEIGHT_ALONE = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?)?\}$", re.MULTILINE)  # all that 0.2 read
_TUPLE = re.compile(r"""(?<![^\s,;])\((?=[-\d(']|np\.)(?:[^()"\n]|\((?:[^()"\n]|\([^()"\n]*+\))*+\))*+\)(?![^\s,;])""")
_LEADING_ZERO = re.compile(r'0\d(?<![^\s,;"]..)')  # in this order, the search can skip to each 0
_ONLY_NUMBERS = re.compile(r"[-+\d.eE\s,;]+")
_SITES = r"(?:nodes|vertices|sites|spins|variables)"
_COUNT = r"(\d{1,18})"
_STATED_SITES = re.compile(  # as in "Nodes: 6", "n = 6" and "6 vertices"
    rf"(?:(?<![a-z]){_SITES}\s*+[:=]?|\bn\s*+[:=])\s*+{_COUNT}(?!\w|[.,]\d)|(?<![\w.,]){_COUNT} {_SITES}\b", re.I
)


def read_edges(reading: Reading) -> None:
    text = unicodedata.normalize("NFC", reading.text)
    if "{" in text:
        text = _without_dicts(text, reading) if reading.strict else _WEIGHT_ALONE.sub(r"\1", text)
    if "(" in text and reading.strict:
        text = _TUPLE.sub(lambda found: f'"{found[0]}"' if "," in found[0] else found[0], text)
    rows = reading.rows(text)
    sample = [line for line in rows.lines[:40] + rows.lines[40:][-40:] if _ONLY_NUMBERS.fullmatch(line)]
    if len(set(map(separator_of, sample))) > 1:  # lines of bare numbers may each have their own separator
        rows.lines = [" ".join(split(x, separator_of(x))) if _ONLY_NUMBERS.fullmatch(x) else x for x in rows.lines]
    rows, count = _without_count(rows, reading) if reading.strict else (rows, None)
    layout = find_layout(rows, reading) if rows.lines else Layout(None, 0, 2)
    if layout.start == len(rows.lines) > 1 and layout.width == 3:
        rows[-1:].checked_table(layout.kinds(object), layout.separator)
    if layout.start == len(rows.lines):
        raise InputError(f"{rows.name}: the file holds no edges, which are lines 'i j' or 'i j weight'")
    if (separator := layout.separator) and layout.named and layout.kinds(int)[-1] is object:
        rows.lines = [line + separator * (layout.width - len(split(line, separator))) for line in rows.lines]
    labels, ends, columns = _entries(rows, layout, numbered=_LEADING_ZERO.search(text) is None)
    body, headings = rows[layout.start :], rows.lines[: layout.start]
    weights = None if layout.weight is None else columns[layout.weight].copy()
    if reading.strict:
        _refuse_slips(rows, layout, labels, ends, weights, guessed="format" not in reading.keys)
        reading.heed(headings)
        labels, ends = _with_isolated_sites(reading, labels, ends, count, [*rows.comments.values(), *headings])
    reading.graph.remarks[:0] = [f"{rows.place(row)} was read as a heading" for row in range(layout.start)]
    reading.take_entries(labels, ends, weights, body.place, fields_usual=True)
    if layout.field is not None:  # a row's field belongs to its first site
        given = columns[layout.field] != ""
        sites, filled = ends[given, 0], replace(body, lines=columns[layout.field].tolist()).where(given.tolist())
        (values,) = filled.checked_table([float], ";")
        fields = np.zeros(labels.size)
        fields[sites] = values
        for row in np.flatnonzero(fields[sites] != values)[:1]:
            filled.refuse(row, f"this is the field of the site {labels[sites[row]]}, which has another further down")
        reading.graph.fields += fields


def _without_dicts(text: str, reading: Reading) -> str:
    """Replace the dict of attributes that networkx writes after an edge by its weight, or by nothing."""
    lines = text.split("\n")
    found = {k: dict(_ATTRIBUTE.findall(x)) for k, x in enumerate(lines) if x.endswith("}") and x[0] not in "#%"}
    found = {k: values for k, values in found.items() if (values and "{" in lines[k]) or lines[k].endswith("{}")}
    names = sorted({name for values in found.values() for name in values})
    numeric = sorted({name for values in found.values() for name in values if is_number(values[name])} - IDENTIFIERS)
    usual = [name for name in names if name.lower() == "weight"]
    chosen = choose_attributes(
        "attribute", Candidates(names, numeric, usual), Candidates(), reading.weight if found else None, None
    )
    reading.names_checked = bool(found) and reading.site_field in (None, False)
    reading.graph.questions += chosen.questions
    reading.graph.remarks += [f"the attribute {name!r} was not read" for name in names if name != chosen.weight]
    for k, values in found.items():
        lines[k] = lines[k][: lines[k].rindex("{") if not values else lines[k].index("{")] + values.get(
            chosen.weight, ""
        )
    return "\n".join(lines)


def _without_count(rows: Rows, reading: Reading) -> tuple[Rows, int | None]:
    """Take off a first line that counts the sites. Refuse one that could be either counts or an edge."""
    first = next((k for k, line in enumerate(rows.lines[:SAMPLED_ROWS]) if line.lstrip()[0].isdecimal()), 0)
    counts, below = re.split(r"[\s,;]+", "".join(rows.lines[first : first + 1]).strip()), rows.lines[first + 1 :]
    if not below or not all(re.fullmatch("[0-9]{1,18}", count) for count in counts):
        return rows, None
    if len(counts) == 1 and (not first or below[0].lstrip()[0].isdecimal()):
        return rows.where([k != first for k in range(len(rows.lines))]), int(counts[0])
    sample = [re.split(r"[\s,;]+", line.strip()) for line in below[:SAMPLED_ROWS]]
    guessed = "format" not in reading.keys
    counted = guessed and int(counts[-1]) == len(below)
    cure = f'set format = "gset", or start it with # and set sites = {counts[0]}'
    within = all(re.fullmatch("[0-9]{1,18}", x) and int(x) <= int(counts[0]) for fields in sample for x in fields[:2])
    if len(counts) == 2 and within and all(len(fields) == 3 for fields in sample):
        rows.refuse(first, f"if this line counts the sites and edges, {cure}; otherwise give it a weight")
    if len(counts) == 2 and within and counted:
        rows.refuse(first, f'if this line counts the sites and edges, {cure}; if it is an edge, set format = "edges"')
    if len(counts) == 3 and counted and counts[0] == counts[1] and len(below) > 1:
        rows.refuse(
            first, 'if this line counts the rows, columns and entries, start it with #; else set format = "edges"'
        )
    if guessed and rows.lines[0] == "0,1,2" and all("." in fields[-1] for fields in sample):
        rows.refuse(
            0, 'if pandas numbered the columns here, start the line with #; if it is an edge, set format = "edges"'
        )
    return rows, None


def _entries(rows: Rows, layout: Layout, numbered: bool) -> tuple[NDArray[Any], NDArray[np.int64], list[NDArray[Any]]]:
    """Return the labels, each row's two positions among them, and the columns. This may move the layout's start."""
    body = rows[layout.start :]
    if numbered and (columns := body.table(layout.kinds(int), layout.separator)):
        return *number_labels(np.stack([columns[k] for k in layout.ends], axis=1)), columns
    columns = body.checked_table(layout.kinds(object), layout.separator)
    names = np.stack([columns[k] for k in layout.ends], axis=1)
    labels, ends = word_labels(names, body.refuse)
    if layout.weight is not None or labels.dtype.kind != "U":
        return labels, ends, columns
    # A heading of two words looks like an edge between two sites that appear nowhere else.
    number = np.fromiter(map(is_number, labels.tolist()), bool)
    lone = ((np.bincount(ends.ravel()) == 1) & ~number)[ends].all(axis=1)
    headings = int(np.argmin(lone))
    if not (headings and number[ends[headings:]].all()):
        headings = int(lone[0] and len(ends) > 1 and is_plain_header(labels[ends[0]].tolist()))
        if lone[0] and len(ends) > 1 and not headings and not layout.named and "(" not in labels[ends[0, 0]]:
            body.refuse(
                0, "this could be a header or an edge; start a header with #, or put 'source target' above an edge"
            )
    layout.start += headings
    return *word_labels(names[headings:], body[headings:].refuse), [column[headings:] for column in columns]


def _refuse_slips(
    rows: Rows, layout: Layout, labels: NDArray[Any], ends: NDArray[np.int64], weights: Any, guessed: bool
) -> None:
    """Refuse a list that parses, but probably not as its author meant. Some checks apply only to a `guessed` format."""
    body = rows[layout.start :]
    if labels.dtype.kind == "i":
        above = split(rows.lines[layout.start - 1], layout.separator) if layout.start and not layout.named else []
        counting = len(ends) > 1 and np.array_equal(labels[ends[:, 0]], np.arange(1, len(ends) + 1))
        if (
            guessed
            and counting
            and len(above) == 2
            and not any(map(is_number, above))
            and layout.width == 3
            and (weights == weights.round()).all()
        ):
            rows.refuse(
                layout.start - 1,
                "if the first column numbers the rows, write 'id source target'; else start this line with #",
            )
        return
    word = ~np.fromiter(map(is_number, labels.tolist()), bool)
    worded = np.flatnonzero(word[ends].any(axis=1))
    rare = word & (np.bincount(ends.ravel()) == 1)
    stray = worded[rare[ends[worded]].any(axis=1) | word[ends[worded]].all(axis=1)]
    if len(ends) > 2 and stray.size and worded.size <= max(1, len(ends) // 10):
        body.refuse(stray[0], "the other sites are numbers; mend this line, or start it with # if it is no edge")
    pair = word & np.char.isdigit(np.char.replace(np.char.lstrip(labels, "-"), ",", ""))
    if pair.any() and not word.all():
        body.refuse(int(pair[ends].any(axis=1).argmax()), "use one separator, and write decimals with a point")
    fraction = np.array(
        [
            not w and not to_number(x).is_integer() and x.lower() != "nan"
            for x, w in zip(labels.tolist(), word, strict=True)
        ]
    )
    if guessed and fraction.any() and 2 * word.sum() <= word.size:
        body.refuse(
            int(fraction[ends].any(axis=1).argmax()),
            'a weight stands where a site should be; set format = "matrix" for a matrix, or "edges" if it is a label',
        )
    sites = set(labels.tolist())
    for row in range(layout.start):  # a heading that begins with the names of sites may be an edge with a fault
        names = split(rows.lines[row], layout.separator)
        known = [name in sites for name in names[:2] if not is_number(name)]
        header = len(names) == 3 and is_plain_header(names) and not is_number(names[2])
        spaced = len(names) > layout.width == 3 and is_number(names[-1]) and not sites.isdisjoint(names[:-1])
        if spaced or (not header and any(known) and (all(known) or len(names) <= layout.width)):
            rows[row : row + 1].checked_table([object, object, float][: max(layout.width, 2)], layout.separator)
            rows.refuse(row, "this could be a header or an edge; start it with # if it is a header, else move it down")
    first: dict[str, int] = {}
    for k, label in enumerate(labels.tolist() if guessed else ()):
        other = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), k)
        if other != k and sum(map(str.isalpha, label)) >= 3:
            a, b = (f"{str(labels[i])!r} at {body.place(int((ends == i).any(axis=1).argmax()))}" for i in (other, k))
            raise InputError(
                f'{rows.name}: {a} and {b} could be one site or two; spell them alike, or set format = "edges"'
            )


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
