"""What stands behind a section's equilibrium states: a proof, or only the checks of convergence."""

from collections.abc import Mapping
from typing import Any

from slsweep.schema.variables import Status, Variable

GUARANTEES = ("none", "proved", "checked")
"""`proved`: the states are exact, or a theorem or a coupling shows that the chains mixed.

`checked`: only the diagnostics say so, and they cannot see a phase that no chain found. `none`: there are no values.
"""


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
