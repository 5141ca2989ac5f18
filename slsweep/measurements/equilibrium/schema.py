"""The keys of `[equilibrium]`, and the variables that it stores."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import Field, field_validator

from slsweep.schema.section import Section
from slsweep.schema.values import Count
from slsweep.schema.variables import Variable, sampler_of

_ISING = ("ising", "sk")

VARIABLES = (
    *Variable("energy", "energy per site", "coupling", families=_ISING).with_error(),
    *Variable("specific_heat", "specific heat per site", families=_ISING).with_error(),
    *Variable("magnetization", "signed magnetisation per site", families=_ISING).with_error(),
    *Variable("density", "fraction of sites occupied", families=("hardcore",)).with_error(),
    *Variable("compressibility", "variance of the occupied count per site", families=("hardcore",)).with_error(),
    *Variable("log_partition", "log partition function per site (exact only)").with_error(),
    *Variable("order", "mean size of the order parameter").with_error(),
    *Variable("order2", "second moment of the order parameter").with_error(),
    *Variable("order4", "fourth moment of the order parameter").with_error(),
    *Variable("susceptibility", "sites times the variance of the order parameter's size").with_error(),
    *Variable("binder", "Binder cumulant").with_error(),
    Variable("ess", "effective samples of the slowest monitored quantity"),
    Variable("rhat", "largest R-hat of the monitored quantities"),
    Variable("burn_in", "discarded part of each chain", "sweeps"),
    sampler_of("equilibrium"),
)


class Equilibrium(Section):
    """`observables` maps names to functions from int8 states (state, site) to one number a state."""

    name: ClassVar[str] = "equilibrium"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    ess: Count = Field(4000, ge=1)
    observables: dict[str, Callable[[Any], Any]] = Field(default_factory=dict)

    @field_validator("observables")
    @classmethod
    def _names_are_free(cls, observables: dict[str, Any]) -> dict[str, Any]:
        from slsweep.measurements import REGISTRY

        taken = {v.name for variables in REGISTRY.values() for v in variables}
        for name in observables:
            if not name.isidentifier() or name.startswith("_"):
                raise ValueError(f"the name {name!r} must start with a letter and hold only letters, digits and _")
            if name in taken or name.endswith(("_err", "_status")):
                raise ValueError(f"the name {name!r} is reserved for a built-in variable")
        return observables

    def variables(self, family: str) -> tuple[Variable, ...]:
        own = (v for name in self.observables for v in Variable(name, f"mean of the observable {name}").with_error())
        return *super().variables(family), *own
