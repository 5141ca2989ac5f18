"""The names that users may give their own parameters and observables."""

from typing import Any

from slsweep.errors import InputError
from slsweep.measurements import REGISTRY, SECTIONS
from slsweep.measurements.covariance.schema import MATRICES


def refuse_reserved(name: Any) -> None:
    """A user's parameter cannot share its name with anything else in a store."""
    variables = [*MATRICES, *(variable for section in REGISTRY.values() for variable in section)]
    taken = {word for variable in variables for word in (variable.name, *variable.dims)}
    taken |= {axis for section in SECTIONS.values() for axis in section.model_validate({}).axes()}
    taken |= {"family", "instance", "file", "n_sites", "order_parameter", "diagnostics", "inputs"}
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
        raise InputError(f"the name {name!r} must start with a letter and hold only letters, digits and _")
    if name in taken or name.endswith(("_status", "_version")):
        raise InputError(f"the name '{name}' is taken by the store; choose another")
