"""The one rule for the names that users give to their own parameters and observables."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from slsweep.errors import InputError

# The coordinates and groups of a store that belong to no section.
_COORDINATES = {"family", "instance", "file", "n_sites", "order_parameter", "lattice_dimension"}
_COORDINATES |= {"field_rms", "ordering_field", "cutwidth", "neighbour_strength"}
OF_THE_STORE = _COORDINATES | {"diagnostics", "inputs", "checkpoints", "manifest", "reweighting"}
_RESERVED_ENDINGS = ("_status", "_version")


def check_names(parameters: Iterable[Any] = (), observables: Iterable[Any] = ()) -> None:
    """Refuse a name of the model's parameters or of the observables that something else in a store has.

    Each name becomes a folder of the store. Names that differ only in case are refused too, because they would be one
    folder on macOS and Windows. An observable also takes the name of its error, which ends in `_err`.
    """
    taken = dict(_built_in())
    observables = list(observables)
    for name in (*parameters, *observables, *(f"{name}_err" for name in observables)):
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
            raise InputError(f"the name {name!r} must start with a letter and hold only letters, digits and _")
        other = taken.get(name.casefold())
        if other == name or name.casefold().endswith(_RESERVED_ENDINGS):
            raise InputError(f"the name '{name}' is taken in the store; choose another")
        if other:
            raise InputError(
                f"the name '{name}' differs only in case from '{other}', which is taken in the store; choose another"
            )
        taken[name.casefold()] = name
    for name in observables:
        if name.endswith("_err"):
            raise InputError(f"the name '{name}' would be taken for the error of another variable; choose another")


@cache
def _built_in() -> dict[str, str]:
    """Collect the names that a store may hold for any model, keyed by their lower-case spellings."""
    from slsweep.measurements import REGISTRY, SECTIONS  # each section's schema may import this module

    names = set(OF_THE_STORE)
    along_sites = (section.model_construct().site_variables() for section in SECTIONS.values())
    diagnostic = (section.model_construct().diagnostic_variables() for section in SECTIONS.values())
    for variables in (*along_sites, *diagnostic, *REGISTRY.values()):
        names.update(name for variable in variables for name in (variable.name, *variable.dims))
    for section in SECTIONS.values():
        names.update(section.model_construct().axis_keys())
    return {name.casefold(): name for name in names}
