"""The keys of `[refine]`, and the requests by which it adds points to a sweep.

`along` is the key whose critical value is sought. A *row* is one combination of the other keys, apart from `size` and
`instance`. The package `slsweep.refine` decides what to request; this module only says what a request is.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from slsweep.errors import InputError
from slsweep.schema.section import SPIN_FAMILIES
from slsweep.schema.values import Number

_LEVEL_KEYS = ("beta", "temperature", "fugacity")


class Refine(BaseModel):
    """The relative error that each critical point should reach, and the site updates that all may cost together."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    precision: Number = Field(default=1e-3, gt=0, lt=1)
    max_updates: Number = Field(default=1e13, ge=1)


Purpose = Literal["survey", "search", "fill", "sharpen"]


@dataclass(frozen=True)
class Request:
    """Some values of `along`, at one size of one row, for the instances below the count `instances`.

    `at` gives the size and the row. With `ess`, only `[equilibrium]` is measured, to so many effective samples. Without
    it every section is measured as the file says.

    The last three fields are what later decisions must know of this one: the `round` that made it, its `purpose`, and
    the relative error of the critical point that was forecast for the end of that round.
    """

    at: Mapping[str, Any]
    along: str
    values: tuple[float, ...]
    instances: int = 1
    ess: int | None = None
    round: int = 0
    purpose: Purpose = "survey"
    forecast: float | None = None

    def grid(self, dims: Mapping[str, Any]) -> dict[str, tuple]:
        """Return the requested values of each of a sweep's `dims`."""
        values = {key: (value,) for key, value in self.at.items()}
        values |= {self.along: self.values, "instance": tuple(range(self.instances))}
        return {key: values[key] for key in dims}

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"values": list(self.values)}


def recorded_requests(record: Mapping[str, Any] | None) -> list[Request]:
    """Return the requests in a store's record, oldest first."""
    return [Request(**keys | {"values": tuple(keys["values"])}) for keys in (record or {}).get("requests", ())]


def refined_key(dims: Mapping[str, tuple], family: str) -> str:
    """Return the key along which `[refine]` searches, or raise InputError if it cannot serve this model.

    It is the key that `analysis.transitions` takes by default: β, the temperature or the fugacity if that is swept, and
    otherwise the first swept key.
    """
    if family not in SPIN_FAMILIES:
        raise InputError(f"it locates the transitions of spin models, and this family is {family}")
    if len(dims.get("size", ())) < 2:
        raise InputError("a transition shows only between sizes; list two or more under 'size', and better five")
    swept = [key for key, values in dims.items() if key not in ("size", "instance") and len(values) > 1]
    if not swept:
        raise InputError("it needs a range to search; give two or more values of beta, temperature or fugacity")
    along = min(swept, key=lambda key: key not in _LEVEL_KEYS)
    if isinstance(dims[along][0], int) or along == "aspect":
        raise InputError(f"'{along}' cannot take values between those listed; sweep beta, temperature or fugacity too")
    if dims[along][0] < 0:
        raise InputError(f"{along} = {dims[along][0]:g}: the precision is relative, so the range cannot be negative")
    return along
