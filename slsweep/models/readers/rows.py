"""Text files as numbered rows of fields."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_memory

_BYTES_A_BYTE = 12  # memory at the peak of reading
_MARKS = (",", ";", "\x1a")
_PADDING = "".join((*_MARKS, *filter(str.isspace, map(chr, range(0x3001)))))
_NUMBER = re.compile(r"[+\-−]?((\d+\.?\d*|\.\d+)([ed][+\-−]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_SPELLINGS = str.maketrans("−dD", "-ee")
_COMMENT = re.compile(r'^[\s"]*[#%].*|\s[#%](\s.*|$)')
_DECIMAL_COMMA = re.compile(r"(^|[\s;\"])[+\-−]?\d+,\d+([eE][+-]?\d+)?($|[\s;\"])")
_COMMENT_AFTER_NUMBERS = re.compile(r"^([-+\d.eE\s,;]*[\s,;][-+\d.eE]+\s*)[#%](?<=[\s#][#%]|\d#).*")


def file_bytes(path: Path) -> bytes:
    try:
        check_memory(_BYTES_A_BYTE * path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file {str(path)!r}: {error.strerror}") from None


def decoded(data: bytes, name: str) -> str:
    """The text, with every line ending as a newline."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name}: this is not UTF-8 text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def to_number(text: str) -> float:
    """Also in Fortran's spelling, or with a typeset minus sign."""
    if not is_number(text := text.strip(' \t\xa0"')):
        raise ValueError(text)
    return float(text.translate(_SPELLINGS))


def split(line: str, separator: str | None) -> list[str]:
    quoted = '"' in line and line.count('"') % 2 == 0
    fields = (
        np.loadtxt([line], str, None, separator, quotechar='"', ndmin=1).tolist() if quoted else line.split(separator)
    )
    return [field.strip().strip('"') for field in fields]


@dataclass
class Rows:
    """The lines of a file that are neither blank nor comments, and their numbers in the file."""

    name: str
    lines: list[str]
    numbers: NDArray[np.int64]

    @classmethod
    def of(cls, text: str, name: str) -> "Rows":
        lines = text.split("\n")
        if "#" in text or "%" in text:
            lines = [_uncommented(line) if "#" in line or "%" in line else line for line in lines]
        lines = list(map(str.rstrip, lines))
        if any(mark in text for mark in _MARKS) and any(map(methodcaller("endswith", _MARKS), lines)):
            lines = [line.rstrip(_PADDING) for line in lines]
        numbers = np.flatnonzero(np.fromiter(map(bool, lines), bool, len(lines))) + 1
        return cls(name, list(filter(None, lines)), numbers)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.name, self.lines[part], self.numbers[part])

    def where(self, kept: list[bool]) -> "Rows":
        return Rows(self.name, [line for line, keep in zip(self.lines, kept, strict=True) if keep], self.numbers[kept])

    def padded(self, width: int, separator: str) -> "Rows":
        """With the empty fields at the ends of lines put back."""
        lines = [line + separator * (width - len(split(line, separator))) for line in self.lines]
        return Rows(self.name, lines, self.numbers)

    @property
    def place(self) -> Callable[[int], str]:
        """Where a row stands. Keeping this does not keep the lines in memory."""
        numbers = self.numbers
        return lambda row: f"line {numbers[row]}"

    def refuse(self, row: int, reason: str) -> NoReturn:
        raise InputError(f"{self.name}, {self.place(row)} ({self.lines[row].strip()[:80]!r}): {reason}")

    def table(self, kinds: list[Any], separator: str | None) -> NDArray[Any] | None:
        """One record a row, with fields f0, f1, ... of these kinds; None if some row is not of that form."""
        dtype = np.dtype([("", kind) for kind in kinds])
        if not self.lines:
            return np.empty(0, dtype)
        spelled: dict[Any, Any] = {column: to_number for column, kind in enumerate(kinds) if kind is float}
        for converters in (None, spelled) if spelled else (None,):
            try:
                table = np.loadtxt(self.lines, dtype, None, separator, converters, quotechar='"', ndmin=1)
            except ValueError:
                continue
            return table if table.size == len(self.lines) else None
        return None

    def checked_table(self, kinds: list[Any], separator: str | None) -> NDArray[Any]:
        """The same, or an error on the first row that is not of that form."""
        if (table := self.table(kinds, separator)) is not None:
            return table
        for row, line in enumerate(self.lines):
            if fault := _fault(line, kinds, separator):
                commas = _DECIMAL_COMMA.search(line) if separator != "," else line.count(",") == 3 or '"' in line
                self.refuse(row, fault + ("; write decimals with a point, not a comma" if commas else ""))
        raise InputError(f"{self.name}: the lines cannot be read as {len(kinds)} columns")


def _uncommented(line: str) -> str:
    return _COMMENT_AFTER_NUMBERS.sub(r"\1", _COMMENT.sub("", line))


def _fault(line: str, kinds: list[Any], separator: str | None) -> str | None:
    if line.count('"') % 2:
        return "a quotation mark is not closed"
    fields = split(line, separator)
    if len(fields) != len(kinds):
        return f"it has {len(fields)} fields where {len(kinds)} are expected"
    for field, kind in zip(fields, kinds, strict=True):
        if kind is float and not is_number(field):
            return f"{field!r} is not a number"
        if kind is int and not re.fullmatch(r"[+-]?[0-9]{1,18}", field):
            return f"{field!r} is not a site's number"
    return None
