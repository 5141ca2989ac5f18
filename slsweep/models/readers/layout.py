"""The layout of an edge list: its separator, the rows above the edges, and what each column holds."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from slsweep.errors import InputError
from slsweep.models.given import IDENTIFIERS, Attributes, Candidates, choose_attributes
from slsweep.models.readers.graph_file import Reading
from slsweep.models.readers.text import DECIMAL_COMMAS, Rows, is_number, separator_of, split

SAMPLED_ROWS = 40
_TAILS = re.compile(r"(source|src|from)(node|id|site|vertex)*")
_HEADS = re.compile(r"(target|dst|dest|destination|to)(node|id|site|vertex)*")
_PLAIN_HEADER = re.compile(r"i j|u v|(node|site|spin|vertex|id|index|qubit)([1ai]) \1[2bj]")
_PAIRED_NAMES = re.compile(r"i j|u v|row col(umn)?|(\w{1,20})[1ai] \2[2bj]")
_WEIGHTS = re.compile(r"weights?|w|j|jij|value|val|couplings?|strength")
_UNNAMED_WEIGHTS = ("2", "v3", "x3", "var3")  # the third column, as pandas, R and MATLAB call it by default
_FIELDS = re.compile(r"^h(?:[ijuv12]?$|[\W_])|[\W_]h$|field|bias|linear", re.IGNORECASE)


@dataclass
class Layout:
    separator: str | None
    start: int
    """The first row that has the form of an edge. It may yet prove to be a header."""
    width: int
    ends: tuple[int, int] = (0, 1)
    weight: int | None = None
    field: int | None = None
    named: bool = False
    """Whether a header names the columns."""

    def kinds(self, site: type) -> list[type]:
        kinds = {self.weight: float} | dict.fromkeys(self.ends, site)
        return [kinds.get(column, object) for column in range(self.width)]


def find_layout(rows: Rows, reading: Reading) -> Layout:
    """Find an edge list's separator, its first row of edges, and the meaning of its columns.

    A header that names the two ends decides, whether it is a row or the comment just above the edges. Without one, the
    rows must be 'i j' or 'i j weight'. The first third of the sampled rows may be titles, so it has no say in the
    separator or the width.
    """
    sample = rows.lines[:SAMPLED_ROWS]
    separator = separator_of(*sample[len(sample) // 3 :])
    fields = [split(line, separator) for line in sample]
    width = Counter(len(row) for row in reversed(fields[len(sample) // 3 :])).most_common(1)[0][0]
    for row, names in enumerate(fields):
        below = fields[row + 1 :] or [names]
        # R's write.table gives no name to its column of quoted row numbers.
        numbered = all(re.match(r'"\d+"', line) for line in sample[row + 1 :]) and not any(map(is_number, names))
        if (
            reading.strict
            and numbered
            and len(names) + 1 == len(below[0]) > 2
            and len({r[0] for r in below}) == len(below)
        ):
            names = ["", *names]
        if ends := named_ends(names, len(below[0]), reading.strict):
            if len(names) < len(below[0]):
                commas = DECIMAL_COMMAS if separator == "," and "." not in "".join(sample[row + 1 :]) else ""
                found = f"this header names {len(names)} columns and {rows.place(row + 1)} has {len(below[0])}"
                rows.refuse(row, f"{found}; name every column, with 'id' for row names{commas}")
            return _by_name(Layout(separator, row + 1, len(names), ends), names, below, reading)
        if names[0] and is_number(names[0]):
            break
    start = next((row for row, names in enumerate(fields) if not _is_heading(names, width)), len(fields))
    if reading.strict and start < len(fields):
        names = rows.words_above(start)
        if len(names) == width and (ends := named_ends(names, width)):
            return _by_name(Layout(separator, start, width, ends), names, fields[start:], reading)
        names = fields[start - 1] if start and rows.numbers[start - 1] + 1 == rows.numbers[start] else []
        if len(names) == width == 3 and not any(map(is_number, names)):
            layout = _by_name(Layout(separator, start, width), names, fields[start:], reading)
            if reading.graph.questions and separator is None:
                reading.graph.questions[-1] += f"; if {rows.place(start - 1)} is a title, start it with #"
            return layout
    if width not in (2, 3):
        split_decimals = separator == "," and width == 4 and all(names[-1].isdigit() for names in fields[start:])
        rows.refuse(
            [len(names) for names in fields].index(width),
            f"it has {width} fields, but an edge is 'i j' or 'i j weight' and a matrix is square. Name more columns in "
            "a header with 'source' and 'target', and quote labels that hold spaces"
            + (DECIMAL_COMMAS if split_decimals and "." not in "".join(sample[start:]) else ""),
        )
    return Layout(separator, start, width, weight=2 if width == 3 else None)


def is_plain_header(names: list[str]) -> bool:
    """Whether these are words that headers use, and that could also be the labels of two sites."""
    return _PLAIN_HEADER.fullmatch(" ".join(map(_bare, names[:2]))) is not None


def named_ends(names: list[str], width: int, strict: bool = True) -> tuple[int, int] | None:
    """Return the columns of an edge's two sites, if `names` is a header that tells them."""
    words, numbers = list(map(_bare, names)), any(map(is_number, names))
    tails = [column for column, word in enumerate(words) if _TAILS.fullmatch(word)]
    heads = [column for column, word in enumerate(words) if _HEADS.fullmatch(word)]
    if tails and heads and not numbers and (len(names) == width or heads[0] == tails[0] + 1):
        return tails[0], heads[0]
    pairs = [k for k in range(len(names) - 1) if _PAIRED_NAMES.fullmatch(f"{words[k]} {words[k + 1]}")]
    if len(names) == 2 < width and (is_plain_header(names) or (strict and pairs)):
        return 0, 1
    if len(names) != width or width < 3:
        return None
    if strict and width > 3 + (not names[0]) and not any(map(_WEIGHTS.fullmatch, words)):
        stems = {word.rstrip("0123456789") for word in words[1:]}
        if len(stems) == 1 or not pairs:  # the header of a matrix, or of a table that does not say where the sites are
            return None
    if strict and pairs and not any(is_number(name, comma=True) for name in names[2:]):
        return pairs[0], pairs[0] + 1
    after_index = not names[0] and all(names[1:]) and (names[1] == "0" or not is_number(names[1]))
    return (1, 2) if after_index or (_WEIGHTS.fullmatch(words[0]) and is_plain_header(names[1:])) else None


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_heading(names: list[str], width: int) -> bool:
    return not is_number(names[0]) and (len(names) != width or (width == 3 and not is_number(names[2], comma=True)))


def _by_name(layout: Layout, names: list[str], below: list[list[str]], reading: Reading) -> Layout:
    """Choose the columns of the couplings and of the fields by their names. `below` are the first rows of edges."""
    others: dict[str, int] = {}
    for k, name in enumerate(names):
        if name and k not in layout.ends:
            others.setdefault(name, k)
    numeric = [name for name, k in others.items() if any(is_number(x, comma=True) for r in below for x in r[k : k + 1])]
    numeric = [name for name in numeric if _bare(name) not in IDENTIFIERS]
    if reading.strict:
        usual = [name for name in others if _WEIGHTS.fullmatch(_bare(re.split(r"[(\[]", name)[0]))]  # without its unit
        usual += names[-1:] if names[-1].lower() in _UNNAMED_WEIGHTS and names[-1] in numeric else []
        fields = [name for name in numeric if _FIELDS.search(name) and name != reading.weight]
        candidates = Candidates(others, numeric, usual), Candidates(others, fields)
        chosen = choose_attributes("column", *candidates, reading.weight, reading.site_field)
        if chosen.weight and chosen.weight == chosen.site_field:
            raise InputError(f"{reading.name}: the column {chosen.weight!r} cannot hold both couplings and fields")
    else:  # version 0.2 took any numeric column where none had a usual name
        usual = [name for name in others if _WEIGHTS.fullmatch(_bare(name))]
        usual += [name for name in numeric if _bare(name) not in ("type", "label")]
        chosen = Attributes(usual[0] if usual else None, None, [], [])
    reading.accept(chosen._replace(skipped=[name for name in others if name not in chosen[:2]]), "column")
    return replace(
        layout, weight=others.get(chosen.weight or ""), field=others.get(chosen.site_field or ""), named=True
    )
