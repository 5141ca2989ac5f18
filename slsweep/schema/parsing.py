"""Validation that ends in one clear message."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from slsweep.errors import InputError

Parsed = TypeVar("Parsed", bound=BaseModel)

# Words from papers and other programs: a word that is known where they stand, and what to write instead.
_USUAL = {
    "t": ("temperature", "did you mean 'temperature'?"),
    "h": ("field", "did you mean 'field'?"),
    "l": ("size", "did you mean 'size'?"),
    "n": ("size", "did you mean 'size'?"),
    "lambda": ("fugacity", "did you mean 'fugacity'?"),
    "step": ("num", "give 'num', the number of values with both ends"),
    "curie_weiss": ("ising", 'write family = "ising" and graph = "complete"'),
}


def plain_word(value: Any) -> Any:
    """A word in lower case, with _ for spaces and dashes. Anything else is left as it is."""
    return re.sub(r"[\s\-–]+", "_", value.strip().lower()) if isinstance(value, str) else value


def choice(key: str, value: Any, known: Collection[str]) -> str:
    """One of the `known` words, in any capitals."""
    word = plain_word(value)
    if not isinstance(word, str):
        raise InputError(f"{key} = {value!r}: give one word, from {', '.join(known)}")
    if word not in known:
        raise InputError(f"{key} = {value!r} is unknown; {suggestion(word, known)}")
    return word


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return advice for an unknown word: what stands for it here, the nearest known word, or the list of them all."""
    known = sorted(known)
    beside, advice = _USUAL.get(word.lower(), (None, ""))
    if beside in known:
        return advice
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}"


def parse(schema: type[Parsed], keys: Mapping[str, Any], where: str) -> Parsed:
    """Validate `keys`, or raise an InputError that names the first bad one and the place `where` it stood."""
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        raise InputError(f"{where}: {reason}")
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        raise InputError(f"{where}: unknown key '{key}'; {suggestion(key, schema.model_fields)}")
    if problem["type"] == "missing":
        raise InputError(f"{where}: the key '{key}' is missing")
    if problem["type"] == "literal_error" and isinstance(word := problem["input"], str):
        known = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
        raise InputError(f"{where}: {key} = {word!r} is unknown; {suggestion(word, known)}")
    raise InputError(f"{where}: {key} = {problem['input']!r}: {reason[0].lower()}{reason[1:]}")
