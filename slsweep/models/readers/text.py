"""Files as bytes, and text as numbered rows of fields."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_count, check_memory

_BYTES_A_BYTE, _BYTES_A_LINE = 12, 100  # memory at the peak of reading
UNZIPPED_BYTES = 500_000_000  # the limit on what a gzip file expands to
_MARKS = (",", ";", "\x1a")
_PADDING = "".join((*_MARKS, *filter(str.isspace, map(chr, range(0x3001)))))
# Possessive repeats (++ and *+) never backtrack, which keeps the time linear on any line.
_NUMBER = re.compile(r"[+\-−]?((\d++\.?\d*+|\.\d+)([ed][+\-−]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_SPELLINGS = str.maketrans("−dD", "-ee")
_COMMENT = re.compile(r'^[\s"]*+[#%].*|\s[#%](\s.*|$)')
_COMMENT_AFTER_NUMBERS = re.compile(r"^([-+\d.eE]*+(?:[\s,;]++[-+\d.eE]++)++\s*+)[#%](?<=[\s#][#%]|\d#).*")
DECIMAL_COMMAS = "; write decimals with a point, not a comma"


def file_bytes(path: Path) -> bytes:
    """Return a file's contents, or raise InputError if it cannot be read or is too large to parse in memory."""
    try:
        check_memory(_BYTES_A_BYTE * path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file {str(path)!r}: {error.strerror}") from None


@contextmanager
def refusing_faults(name: str, form: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be read as {form}: {error}") from None


def unzipped(data: bytes, name: str) -> bytes:
    """Undo gzip, if the data has it. A first pass measures the size and keeps nothing."""
    if not data.startswith(b"\x1f\x8b"):
        return data
    with refusing_faults(name, "gzip"):
        stream = gzip.GzipFile(fileobj=io.BytesIO(data))
        while stream.read(1 << 20):
            check_count(stream.tell(), UNZIPPED_BYTES, "bytes or more once unzipped", name)
            check_memory(_BYTES_A_BYTE * stream.tell(), f"{name}, once unzipped")
        stream.seek(0)
        return stream.read()


def decoded(data: bytes, name: str) -> str:
    """Return the text, with every line ending as a newline."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name}: this is not UTF-8 text; save the file as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    check_memory(_BYTES_A_LINE * text.count("\n"), name)
    return text


def is_number(text: str, comma: bool = False) -> bool:
    """Whether the text spells a number. With `comma`, a decimal comma counts too."""
    return _NUMBER.fullmatch(text.replace(",", ".") if comma else text) is not None


def to_number(text: str) -> float:
    """Read a number, also in Fortran's spelling or with a typeset minus sign."""
    if not is_number(text := text.strip(' \t\xa0"')):
        raise ValueError(f"{text!r} is not a number")
    return float(text.translate(_SPELLINGS))


def split(line: str, separator: str | None) -> list[str]:
    """Split a line at the separator, or at spaces if that is None. Quotation marks protect a field, and are removed."""
    if '"' in line and line.count('"') % 2 == 0:
        fields = np.loadtxt([line], object, None, separator, quotechar='"', ndmin=1).tolist()
    else:
        fields = line.split(separator)
    return [field.strip().strip('"') for field in fields]


def separator_of(*lines: str) -> str | None:
    """Return the separator that most of the lines have. None stands for any run of spaces and tabs."""
    separators = Counter(map(_separator, reversed(lines)))
    if "\t" in separators and len({line.count("\t") for line in lines}) == 1:
        return "\t"
    return separators.most_common(1)[0][0]


def _separator(line: str) -> str | None:
    """Return the separator of one line, or None for spaces. A comma that looks like a decimal mark is no separator."""
    line = re.sub(r'"[^"]*"', "q", line).strip(" ")
    words = line.split()
    if ";" in line:
        return ";"
    if len(words) > 1 and all(is_number(word, comma=True) and word == word.strip(",") for word in words):
        return None
    if "\t" in line.strip() and not re.search(r",\s*\t", line):
        return None if "\t\t" in line else "\t"
    return "," if "," in line and not re.fullmatch(r"[^\s,]++\s++[^\s,]++\s++[-+]?\d+,\d+", line) else None


@dataclass
class Rows:
    """The `lines` of a file that are neither blank nor comments, their `numbers` in it, and its `comments` by line."""

    name: str
    lines: list[str]
    numbers: NDArray[np.int64]
    comments: dict[int, str]

    @classmethod
    def of(cls, text: str, name: str) -> "Rows":
        """Split a text into the lines that hold anything, and keep their line numbers and their comments apart."""
        lines, comments = text.split("\n"), {}
        for k, line in enumerate(lines if "#" in text or "%" in text else ()):
            if "#" in line or "%" in line:
                lines[k] = _COMMENT_AFTER_NUMBERS.sub(r"\1", _COMMENT.sub("", line))
                comments[k + 1] = line[len(lines[k]) :].strip(' \t"#%')
        padding = _PADDING if any(mark in text for mark in _MARKS) else None
        lines = [line.rstrip(padding) for line in lines]
        numbers = np.flatnonzero(np.fromiter(map(bool, lines), bool, len(lines))) + 1
        return cls(name, list(filter(None, lines)), numbers, comments)

    def __getitem__(self, part: slice) -> "Rows":
        return replace(self, lines=self.lines[part], numbers=self.numbers[part])

    def where(self, kept: list[bool]) -> "Rows":
        lines = [line for line, keep in zip(self.lines, kept, strict=True) if keep]
        return replace(self, lines=lines, numbers=self.numbers[np.array(kept, bool)])

    def words_above(self, row: int) -> list[str]:
        """Return the words of a comment on the line above a row, where numpy writes the names of the columns."""
        return re.findall(r'[^\s,;#%"]+', self.comments.get(self.numbers[row] - 1, ""))

    def place(self, row: int) -> str:
        return f"line {self.numbers[row]}"

    def refuse(self, row: int, reason: str) -> NoReturn:
        raise InputError(f"{self.name}, {self.place(row)} ({self.lines[row].strip()[:80]!r}): {reason}")

    def table(self, kinds: list[Any], separator: str | None) -> list[NDArray[Any]] | None:
        """Return the columns, which are of these types, or None if some row is not of that form."""
        dtype = np.dtype([("", kind) for kind in kinds])
        if not self.lines:
            return [np.empty(0, kind) for kind in kinds]
        spelled: dict[Any, Any] = {column: to_number for column, kind in enumerate(kinds) if kind is float}
        for converters in (None, spelled) if spelled else (None,):
            try:
                table = np.loadtxt(self.lines, dtype, None, separator, converters, quotechar='"', ndmin=1)
            except ValueError:
                continue
            return [table[name] for name in dtype.names or ()] if table.size == len(self.lines) else None
        return None

    def checked_table(self, kinds: list[Any], separator: str | None) -> list[NDArray[Any]]:
        """Return the same, or refuse the first row that is not of that form."""
        if (table := self.table(kinds, separator)) is not None:
            return table
        for row, line in enumerate(self.lines):
            if fault := _fault(line, kinds, separator):
                # A decimal comma is blamed only where a point in its place would mend the line.
                mended = re.sub(r'(?<=\d),(?=\d++("|$))' if separator == "," else r"(?<=\d),(?=\d)", ".", line)
                commas = float in kinds and "." not in line and not _fault(mended, kinds, separator)
                self.refuse(row, fault + (DECIMAL_COMMAS if commas else ""))
        raise InputError(f"{self.name}: the lines cannot be read as {len(kinds)} columns")


def _fault(line: str, kinds: list[Any], separator: str | None) -> str | None:
    """Say what keeps a line from being fields of these `kinds`, or return None if nothing does."""
    if line.count('"') % 2:
        return "a quotation mark is not closed"
    fields = split(line, separator)
    if len(fields) != len(kinds):
        return f"it has {len(fields)} fields where {len(kinds)} are expected"
    for field, kind in zip(fields, kinds, strict=True):
        if kind is float and not is_number(field):
            return f"{field[:40]!r} is not a number" if field else "a number is missing"
        if kind is int and not re.fullmatch(r"[+-]?[0-9]{1,18}", field):
            return f"{field[:40]!r} is not a site's number"
    return None
