"""The checks of a user's arguments that the functions of this package share."""

from typing import Any

from slsweep.errors import InputError
from slsweep.schemes import Scheme, make_scheme


def family_of(model: Any) -> str:
    if not hasattr(model, "family"):
        raise InputError(f"localization needs a model such as slsweep.Ising, not {type(model).__name__}")
    return model.family


def scheme_on(model: Any, name: str) -> Scheme:
    scheme = make_scheme(name, model)
    if scheme is None:
        raise InputError(f"the {name} scheme does not apply to the {model.family} family")
    return scheme
