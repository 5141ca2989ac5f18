"""The TOML of a sweep file, read and written."""

import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from slsweep.errors import InputError
from slsweep.portable import name_of
from slsweep.schema.values import is_listed, items_of

_DECIMAL_COMMAS = "write decimals with a point (0.4, not 0,4)"
_LIST_WITH_DECIMAL_COMMAS = re.compile(
    r"^\s*(?!size|degree|block_size|inner_sweeps)\w+\s*=\s*\[\s*(-?\d+,\d+,\s+)+-?\d+,\d+\s*\]"
)
_HINTS = (
    (r"^```", "remove the ``` lines around the text"),
    (r"[\xa0\u2000-\u200b\u202f\u3000]", "it holds a non-breaking or other special space; type a plain one"),
    (r"[“”‘’„]", 'use straight quotes (")'),
    (r'"[^"]*\\', "write paths with / or in single quotes"),
    (r"=\s*-?\d+,\d+\s*($|#|,)|\d,\d+\s*;|[\[\s]0,0\d", _DECIMAL_COMMAS),
    (r";", "separate the items of a list with commas, and start comments with #"),
    (r"(?<![\w.])\.\d|\d\.(?![\d.])", "write a digit on each side of a decimal point (0.4, 2.0)"),
    (r"[−–]\s*\d", "use a plain minus sign (-)"),
    (r"=\s*(True|False)\b", "write true and false in lower case"),
    (r"=\s*\[?\s*(?!true|false|inf|nan)[^\W\d]", 'put words in quotes, as in family = "ising"'),
    (r"=\s*-?[\d.]+\s*,", "put a list in square brackets"),
    (r"^\s*\w+\s*:|\{[^}]*:", "write key = value"),
)


def parse_toml(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    try:
        keys = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        line = (lines[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]).strip()
        hint = next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, line)), "")
        raise InputError(f"not valid TOML: {error}: {line[:120]}{hint}") from None
    for number, line in enumerate(lines, 1):
        if _LIST_WITH_DECIMAL_COMMAS.match(line):
            raise InputError(
                f"line {number}: {line.strip()}: {_DECIMAL_COMMAS}, and a space after each comma of a list"
            )
    return keys


def as_toml(keys: Mapping[str, Any]) -> str:
    """The file that a dict stands for. A function appears by its name."""
    import tomli_w

    return tomli_w.dumps(_plain(keys))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if hasattr(value, "ndim") or isinstance(value, tuple | range):
        items = items_of("a list", value)
        value = items if is_listed(value) else items[0]
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if callable(value):
        return f"<function {name_of(value)}>"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float) else float(value)
