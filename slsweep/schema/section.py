"""What every section of a sweep file shares."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from slsweep.schema.values import Count, Number, Word
from slsweep.schema.variables import Variable

ISING_FAMILIES = ("ising", "sk")
SPIN_FAMILIES = (*ISING_FAMILIES, "hardcore")
LEVEL_KEYS = ("beta", "temperature", "fugacity")
"""The keys that set how cold a spin model is, and leave its Hamiltonian as it is."""

Planners = Mapping[str, Callable[[Any, Any], Any]]
"""For each family of models, a function of a model and the settings that returns a `Measurement`."""


class Study(NamedTuple):
    """What a point is part of: so many instances, each at so many values of β or the fugacity, on a device."""

    instances: int
    levels: int
    device: str


class Grouping(NamedTuple):
    """How points run together.

    With `share_levels`, the points of one instance form a line; otherwise each point is a line by itself. A group
    holds at most `most_lines` lines, and its worker reserves `gpus` cards.
    """

    share_levels: bool
    most_lines: int
    gpus: int = 0


class Section(BaseModel):
    """The keys of one measurement, the shape of its results, and how it is planned.

    A subclass also gives the function of its `name` in `slsweep.measure`. The subclass's docstring becomes the
    function's, and each key becomes a parameter that the `description` of its `Field` explains.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    name: ClassVar[str]
    stored: ClassVar[tuple[Variable, ...]]

    method: Word[Literal["auto", "exact", "sampled"]] = Field(
        default="auto", description="How the values are found. `auto` is exact where that is cheap."
    )
    sampler: Word[Literal["auto", "glauber", "cluster", "tempering"]] = Field(
        default="auto",
        description="The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.",
    )
    confidence: Number = Field(
        default=0.95, ge=0.5, lt=1, description="The confidence level of sampled brackets: at least 0.5 and below 1."
    )
    max_sweeps: Count = Field(
        default=200_000,
        ge=1,
        description="The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.",
    )

    @property
    def is_automatic(self) -> bool:
        """Whether the user named neither a method nor a sampler, so that an exact method may replace the chains."""
        return self.method == "auto" and self.sampler == "auto"

    @abstractmethod
    def planners(self) -> Planners:
        """The families that the section serves, each with the function that plans its measurement.

        Import those functions inside this method. They need numba, which reading a sweep file or a store must not.
        """

    def may_group(self, study: Study) -> bool:
        """Whether any points of such a study could share a run. If so, the next two methods must be defined."""
        return False

    def grouping(self, model: Any, study: Study) -> Grouping | None:
        """How the points of this model's size run together, or None if each runs alone. It is their coldest model."""
        raise NotImplementedError

    def plan_group(self, lines: Any, study: Study) -> Any:
        """Return the `Computation` of a group, given as a list of `Line`."""
        raise NotImplementedError

    def for_family(self, family: str) -> Self:
        """These settings with the defaults that depend on the family of models."""
        return self

    def for_sites(self, family: str, n: int) -> Self:
        """These settings with whatever they must learn by trying the user's functions on states of n sites."""
        return self

    def axes(self) -> dict[str, tuple]:
        """The keys whose values each get a run and a status of their own, as dimensions of the results."""
        return {}

    def axis_keys(self) -> tuple[str, ...]:
        """Every key that is one of the `axes` under some settings."""
        return tuple(self.axes())

    def identity(self) -> dict[str, tuple]:
        """The values that tell a variant from the others of its section. Only these enter its seed."""
        return self.axes()

    def variant(self, **chosen: Any) -> Self:
        """These settings with one value on each axis. Variants that compare equal need only one run."""
        return self.model_copy(update={key: (value,) for key, value in chosen.items()})

    def coords(self) -> dict[str, tuple]:
        """The coordinates of the variables' own dimensions. A result may fill only the start of each."""
        return {}

    def site_variables(self) -> tuple[Variable, ...]:
        """What the section may store whose shape depends on the model, such as matrices. `Result.matrices` gives them.

        A store keeps them in a group for each set of sites. Their dimensions are `site_i`, `site_j`, those of `coords`,
        and any other whose length follows from the number of sites.
        """
        return ()

    def diagnostic_variables(self) -> tuple[Variable, ...]:
        """What the section may store only among the diagnostics, beside last estimates. `Result.last` gives them."""
        return ()

    def diagnostic_coords(self) -> dict[str, Any]:
        """The coordinates of the dimensions that only the `diagnostic_variables` have."""
        return {}

    def variables(self, family: str) -> tuple[Variable, ...]:
        """What the section stores for a family of models, apart from its status."""
        dims = self.coords().keys()
        return tuple(v for v in self.stored if v.serves(family) and set(v.dims) <= dims)
