"""What every section of a sweep file shares."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from slsweep.schema.values import Count, Number, Word
from slsweep.schema.variables import Variable


class Section(BaseModel):
    """The keys of one measurement, and the shape of its results."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    name: ClassVar[str]
    stored: ClassVar[tuple[Variable, ...]]

    method: Word[Literal["auto", "exact", "sampled"]] = "auto"
    sampler: Word[Literal["auto", "glauber", "cluster", "tempering"]] = "auto"
    confidence: Number = Field(default=0.95, ge=0.5, lt=1)
    max_sweeps: Count = Field(default=200_000, ge=1)

    def for_family(self, family: str) -> Self:
        """These settings with the defaults that depend on the family of models."""
        return self

    def axes(self) -> dict[str, tuple]:
        """The keys whose values each get a run and a status of their own, as dimensions of the results."""
        return {}

    def variant(self, **chosen: Any) -> Self:
        """These settings with one value on each axis. Variants that compare equal need only one run."""
        return self.model_copy(update={key: (value,) for key, value in chosen.items()})

    def coords(self) -> dict[str, tuple]:
        """The coordinates of the variables' own dimensions. A result may fill only the start of each."""
        return {}

    def variables(self, family: str) -> tuple[Variable, ...]:
        """What the section stores for a family of models, apart from its status."""
        dims = self.coords().keys()
        return tuple(v for v in self.stored if family in (v.families or (family,)) and set(v.dims) <= dims)
