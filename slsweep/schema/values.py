"""The values of a key: a word, a number, a list or a range."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from slsweep.errors import InputError
from slsweep.limits import KEY_VALUES, check_count
from slsweep.schema.parsing import parse, plain_word

T = TypeVar("T")


def is_number(value: Any) -> bool:
    return isinstance(value, float | Real) and not isinstance(value, bool)


def _unquoted(value: Any) -> Any:
    if isinstance(value, str | bool):
        raise ValueError(_NO_QUOTES)
    return value


def _one_or_more(given: Any) -> tuple:
    values = items_of("the list", given)
    return tuple(_without_noise(values) if values and all(isinstance(value, float) for value in values) else values)


def _distinct(values: tuple) -> tuple:
    """Return a key's list of values, or refuse it if it is empty or two of them are spelt alike."""
    if not values:
        raise ValueError("the list is empty")
    if len({value if isinstance(value, str) else spelling(value) for value in values}) < len(values):
        raise ValueError("a value is listed twice")
    return values


_NO_QUOTES = "write a number, without quotes and with a decimal point, not a comma"

Number = Annotated[float, BeforeValidator(_unquoted)]
Count = Annotated[int, BeforeValidator(_unquoted)]
Word = Annotated[T, BeforeValidator(plain_word)]
"""A choice among words, in any capitals."""
Many = Annotated[tuple[T, ...], BeforeValidator(_one_or_more), AfterValidator(_distinct)]
"""One value, a list of them or a range."""


class Range(BaseModel):
    """`num` values from `start` to `stop`, both included."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    start: Number
    stop: Number
    num: Count
    scale: Word[Literal["linear", "log"]] = "linear"

    def values(self, key: str) -> list[float]:
        """Return the values of the range with both its ends. Those between are rounded to 12 digits."""
        check_count(self.num, KEY_VALUES, "values", f"{key}: num = {self.num}")
        if self.num < (1 if self.start == self.stop else 2):
            raise InputError(f"{key}: num = {self.num}, and a range needs 2 or more values to include both its ends")
        if self.scale == "log" and min(self.start, self.stop) <= 0:
            raise InputError(f'{key}: scale = "log" needs a start and a stop above 0')
        inner = np.geomspace(self.start, self.stop, self.num)[1:-1] if self.scale == "log" else self._evenly_between()
        return [self.start, *(float(spelling(value)) for value in inner), self.stop][: self.num]

    def _evenly_between(self) -> Iterable[float]:
        """Exact in decimals, so that a range through 0 holds 0."""
        start, stop, steps = Fraction(repr(self.start)), Fraction(repr(self.stop)), self.num - 1
        a, b = start.numerator * stop.denominator, stop.numerator * start.denominator
        scale = start.denominator * stop.denominator * steps
        return ((a * (steps - k) + b * k) / scale for k in range(1, steps))


def spelling(value: float) -> str:
    """The identity of a value: 1 and 1.0 share it, as do 0.3 and 0.1 + 0.2."""
    return f"{value + 0.0:.12g}"


def is_listed(given: Any) -> bool:
    return isinstance(given, list | tuple | range | Mapping) or np.ndim(given) > 0


def read_values(key: str, given: Any, kind: type | None) -> tuple:
    """Sorted, distinct values of type `kind`; with None, int where all were given as integers."""
    values = _numbers(key, given)
    if kind is None:
        kind = int if all(isinstance(value, Integral) for value in values) else float
    values = [_whole(key, value) for value in values] if kind is int else _without_noise(values)
    refuse_collisions(key, values)
    return tuple(sorted(values))


def refuse_collisions(key: str, values: Iterable[float]) -> None:
    """Refuse two values of a key that agree to 12 digits, since a point is known by that spelling."""
    seen: dict[str, float] = {}
    for value in values:
        if (name := spelling(value)) in seen:
            if seen[name] == value:
                raise InputError(f"{key}: the value {name} is listed twice")
            raise InputError(f"{key}: {seen[name]!r} and {value!r} agree to 12 digits, too close to be two points")
        seen[name] = value


def items_of(key: str, given: Any) -> list[Any]:
    """Return the values of a key as a list, whether it gave one value, several, or a range."""
    if isinstance(given, Mapping):
        return parse(Range, given, key).values(key)
    if not is_listed(given):
        given = [np.asarray(given)[()] if hasattr(given, "ndim") else given]
    count = abs((given.stop - given.start) // given.step) if isinstance(given, range) else len(given)
    check_count(count, KEY_VALUES, "values", key)
    return [_plain(value) for value in (np.asarray(given) if hasattr(given, "ndim") else given)]


def _plain(value: Any) -> Any:
    """Python's own type. 0.1 in single precision is 0.1."""
    if isinstance(value, np.floating):
        return float(str(value))
    return value.item() if isinstance(value, np.generic) else value


def _numbers(key: str, given: Any) -> list[Any]:
    """Return the values of a key as a list, or refuse them unless they are all finite numbers."""
    values = items_of(key, given)
    if not values:
        raise InputError(f"{key}: the list is empty")
    for value in values:
        if isinstance(value, str):
            raise InputError(f"{key} = {value!r}: {_NO_QUOTES}")
        if not is_number(value) or not -1e300 < value < 1e300:
            raise InputError(
                f"{key} = {value!r}: give a finite number, a list of them, or a range {{start, stop, num}}"
            )
    return values


def _whole(key: str, value: float) -> int:
    if not math.isclose(value, round(value), rel_tol=1e-12):
        raise InputError(f"{key} = {spelling(value)}: it takes whole numbers only")
    return round(value)


def _without_noise(values: list[float]) -> list[float]:
    """Undo the rounding errors of arithmetic, as in 0.30000000000000004, but keep digits that were typed."""
    zero = 1e-13 * max(values) if min(values) < 0 < max(values) < math.inf else 0
    return [_shortened(float(value), zero) + 0.0 for value in values]


def _shortened(value: float, zero: float) -> float:
    short = float(f"{value:.9g}")
    if math.isclose(short, value, rel_tol=4e-13):
        return short
    return 0.0 if abs(value) <= zero else value
