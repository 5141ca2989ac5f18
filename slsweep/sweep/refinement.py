"""The keys of `[refine]`, and the requests by which it adds points to a sweep.

`along` is the key whose critical value is sought. A *row* is one combination of the other keys, apart from `size` and
`instance`. The package `slsweep.refine` decides what to request; this module only says what a request is.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from slsweep.errors import InputError
from slsweep.schema.section import LEVEL_KEYS, SPIN_FAMILIES, Section
from slsweep.schema.values import Number


class Refine(BaseModel):
    """The relative error that each critical point should reach, and the site updates that all may cost together."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    precision: Number = Field(default=1e-3, gt=0, lt=1)
    max_updates: Number = Field(default=1e14, ge=1)

    @property
    def forecast_note(self) -> str:
        """What a user must know to read a forecast of such a sweep."""
        budget = f"max_updates = {self.max_updates:g} site updates".replace("e+", "e")
        return (
            "This forecast covers only the next round of [refine]. The later rounds depend on its results, and cost "
            f"far more. They end at the precision, or at {budget}. A core makes 1e13 in 15 to 60 minutes."
        )


Purpose = Literal["survey", "search", "fill", "sharpen", "confirm"]


@dataclass(frozen=True)
class Request:
    """Some values of `along`, at one size of one row, for the instances below the count `instances`.

    `at` gives the size and the row. With `ess`, only `[equilibrium]` is measured, to so many effective samples. Without
    it every section is measured as the file says.

    Later decisions must know the `round` that made a request, and its `purpose`. A "survey" measures a new size, a
    "search" looks again for a transition that could not be fitted, a "fill" closes a gap in a size's critical window,
    "sharpen" adds samples near the critical point, and "confirm" does so to check that a drift is not noise.
    """

    at: Mapping[str, Any]
    along: str
    values: tuple[float, ...]
    instances: int = 1
    ess: int | None = None
    round: int = 0
    purpose: Purpose = "survey"

    def grid(self, dims: Mapping[str, Any]) -> dict[str, tuple]:
        """Return the requested values of each of a sweep's `dims`."""
        values: dict[str, tuple] = {key: (value,) for key, value in self.at.items()}
        values |= {self.along: self.values, "instance": tuple(range(self.instances))}
        return {key: values[key] for key in dims}

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"values": list(self.values)}


def with_ess(settings: Section, ess: int | None) -> Section:
    """Return the settings of a request's runs.

    Where `[refine]` raises `ess`, `auto` uses chains. They are known to converge there, and their cost is counted,
    while variable elimination would be repeated at every value for the sake of samples that are no better.
    """
    if ess is None:
        return settings
    method = "exact" if settings.method == "exact" else "sampled"
    return settings.model_copy(update={"ess": ess, "method": method})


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
    along = min(swept, key=lambda key: key not in LEVEL_KEYS)
    if isinstance(dims[along][0], int) or along == "aspect":
        raise InputError(f"'{along}' cannot take values between those listed; sweep beta, temperature or fugacity too")
    if dims[along][0] < 0:
        raise InputError(f"{along} = {dims[along][0]:g}: the precision is relative, so the range cannot be negative")
    return along
