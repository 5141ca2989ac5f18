"""What describes a stored variable, and the status, sampler and guarantee that a section stores with its values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

GUARANTEES = ("none", "proved", "checked")
"""`proved`: the states are exact, or a theorem or a coupling shows that the chains mixed.

`checked`: only the diagnostics say so, and they cannot see a phase that no chain found. `none`: there are no values.
"""


class Status(IntEnum):
    """What became of one section of one point. The numbers are part of the store's format."""

    PENDING = 0
    EXACT = 1
    CONVERGED = 2
    PARTIAL = 3
    UNCONVERGED = 4
    FAILED = 5
    NOT_APPLICABLE = 6
    UNREQUESTED = 7


@dataclass(frozen=True)
class Variable:
    """A stored quantity: a float that is NaN where missing or, with `flags`, an index into those words.

    `dims` are its own dimensions, after those of the point and of the section's variants.
    `families` are the model families that have it; none means all.
    `dtype` is the type in which one of a section's `site_variables` is stored. An integer is 0 where missing.
    """

    name: str
    long_name: str
    units: str = "1"
    dims: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    dtype: str = "float32"

    @property
    def attrs(self) -> dict[str, Any]:
        """As the CF conventions name them."""
        flags = {"flag_values": list(range(len(self.flags))), "flag_meanings": " ".join(self.flags)}
        return {"long_name": self.long_name, "units": self.units, **(flags if self.flags else {})}

    def serves(self, family: str) -> bool:
        """Say whether this family of models has the variable."""
        return not self.families or family in self.families

    def with_error(self) -> tuple["Variable", ...]:
        return self, replace(self, name=f"{self.name}_err", long_name=f"standard error of {self.long_name}")

    def with_bracket(self) -> tuple["Variable", ...]:
        """Return the variable together with those of its lower and upper confidence limits."""
        ends = (
            replace(self, name=f"{self.name}_{end}", long_name=f"{end} confidence limit of {self.long_name}")
            for end in ("lower", "upper")
        )
        return self, *ends


SAMPLE_DIM = "kept_sample"
"""The dimension of the equilibrium states that a point keeps."""
THEOREMS = ("spectral", "trickle_down", "susceptibility", "dobrushin", "hardcore_spectral", "spectral_independence")
SAMPLERS = ("none", "glauber", "cluster", "tempering", "direct")


def sampler_of(section: str) -> Variable:
    return Variable(f"{section}_sampler", f"source of the equilibrium samples of [{section}]", flags=SAMPLERS)


def status_of(section: str) -> Variable:
    return Variable(f"{section}_status", f"status of [{section}]", flags=tuple(s.name.lower() for s in Status))


def guarantee_of(section: str) -> Variable:
    """Return the variable that holds a section's guarantee."""
    description = f"whether the equilibrium states of [{section}] are proved to be so, or only checked"
    return Variable(f"{section}_guarantee", description, flags=GUARANTEES)


def with_guarantee(section: str, status: Status, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a result's values with its guarantee. Chains count as `checked` unless the result says otherwise."""
    name = guarantee_of(section).name
    if status not in (Status.EXACT, Status.CONVERGED, Status.PARTIAL):
        return {**values, name: "none"}
    ran_chains = status != Status.EXACT and values.get(f"{section}_sampler") not in (None, "none", "direct")
    return {name: "checked" if ran_chains else "proved", **values}
