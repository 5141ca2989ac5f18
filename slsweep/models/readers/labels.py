"""Sites' labels, sorted so that the order of a file's lines does not matter."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from slsweep.models.readers.rows import is_number

_WHOLE = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?|[+-]?[0-9]\.[0-9]+[eE]\+?[01]?[0-9]")
_PADDED = re.compile(r"0[0-9]")
_NO_LABEL = re.compile(r"|[-+\d.]+([\s;]+[-+\d.]+)+")


def number_labels(names: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct labels, and each name's position among them."""
    low, high = int(names.min()), int(names.max())
    if high - low > 4 * names.size:
        labels, positions = np.unique(names, return_inverse=True)
        return labels, positions.reshape(names.shape)
    present, offsets = np.zeros(high - low + 1, bool), names - low
    present[offsets] = True
    ranks = np.cumsum(present, dtype=np.int32) - 1  # a smaller table stays in the cache for longer
    return np.flatnonzero(present) + low, offsets if present.all() else ranks[offsets].astype(np.int64)


def word_labels(names: NDArray[Any], refuse: Callable[[int, str], NoReturn]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The same for rows of text. Where all of it spells whole numbers, the labels are integers."""
    from pandas import factorize

    codes, distinct = factorize(names.ravel())
    words = [" ".join(word.split()).strip('"') for word in distinct]

    def row_of(word: int) -> int:
        return int(np.argmax(codes == word)) // names.shape[1]

    for k, word in enumerate(words):
        if _NO_LABEL.fullmatch(word):
            refuse(row_of(k), f"{word!r} is no site; use one separator throughout" if word else "a site is missing")
    values = np.array(words, str)
    if all(map(_WHOLE.fullmatch, words)) and all(number == int(number) for number in map(Decimal, words)):
        spelled: dict[Decimal, str] = {}
        for k, word in enumerate(words):
            if (other := spelled.setdefault(Decimal(word), word)) != word and not _same_site(word, other):
                refuse(row_of(k), f"{word!r} and {other!r} could be one site or two; spell each site one way")
        if not any(map(_PADDED.match, words)) and max(map(abs, spelled)) < 2**63:
            values = np.array([int(Decimal(word)) for word in words], np.int64)
    labels, positions = np.unique(values, return_inverse=True)
    return labels, positions[codes].reshape(names.shape)


def are_numbers(labels: NDArray[Any]) -> NDArray[np.bool_]:
    return np.fromiter(map(is_number, labels.tolist()), bool, labels.size)


def _same_site(word: str, other: str) -> bool:
    """1 and 1.0 are; 1 and 01, or 1 and 1.000 with its mark of thousands, need not be."""
    return not any(_PADDED.match(spelling) or spelling.endswith(".000") for spelling in (word, other))
