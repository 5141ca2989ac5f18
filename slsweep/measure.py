"""Each section of a sweep file as a function of one model, with the same keys and the same variables.

The functions, with their signatures and their help, are made from the sections' classes. Editors and type checkers
read the same signatures in measure.pyi, which `python -m slsweep.measure` writes.
"""

import inspect
import re
import textwrap
from collections import abc
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from slsweep.measurements import SECTIONS
from slsweep.measurements.comparison import compare
from slsweep.schema.section import Section

__all__ = [*SECTIONS, "compare"]

_STUB = Path(__file__).with_suffix(".pyi")

_PARAMETERS = """Parameters
----------
model : SpinModel | Target
    The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
seed : int | None, default None
    With a seed the result can be repeated. Without one, each call draws new samples.
{keys}

Returns
-------
xarray.Dataset
    The variables that a sweep stores for ``[{name}]``.
    A value that cannot be trusted is NaN, and `{name}_status` says why.
"""

_STUB_HEAD = """# Written by `python -m slsweep.measure`. Edit the sections' classes, and not this file.

from collections.abc import Callable, Iterable
from typing import Any, Literal

import xarray as xr

from slsweep.models import SpinModel, Target
"""


def _function_of(section: type[Section]) -> abc.Callable[..., Any]:
    """The function that runs a section on one model. It takes the section's keys as keyword arguments."""

    def function(model: Any, *, seed: int | None = None, **keys: Any) -> Any:
        from slsweep.measurements.datasets import measured

        return measured(section, model, seed, keys)

    function.__name__ = function.__qualname__ = section.name
    function.__module__ = "slsweep.measure"
    function.__doc__ = _help(section)
    vars(function)["__signature__"] = _signature(section)
    return function


def _keys(section: type[Section]) -> dict[str, FieldInfo]:
    """The section's own keys, then those that it inherits, and last those that every section has."""
    own = inspect.get_annotations(section)
    names = sorted(section.model_fields, key=lambda name: (name not in own, name in Section.model_fields))
    return {name: section.model_fields[name] for name in names}


def _type_text(kind: Any) -> str:
    """The type that a caller may give for a key. A key that is kept as a tuple takes one value or several."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _type_text(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(map(_type_text, arguments))
    if origin is tuple:
        return f"{_type_text(arguments[0])} | Iterable[{_type_text(arguments[0])}]"
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is dict:
        return f"dict[{', '.join(map(_type_text, arguments))}]"
    if origin is abc.Callable:
        return "Callable[..., Any]"
    if kind is type(None):
        return "None"
    return kind.__name__ if kind in (bool, int, float, str) else "Any"


def _default(key: FieldInfo) -> Any:
    value = key.get_default(call_default_factory=True, validated_data={})
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _signature(section: type[Section]) -> inspect.Signature:
    """Build the signature of a section's function: the model, and then the seed and each key as a keyword."""
    model = inspect.Parameter("model", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="SpinModel | Target")
    keywords = [("seed", None, "int | None")]
    keywords += [(name, _default(key), _type_text(key.annotation)) for name, key in _keys(section).items()]
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, default, kind in keywords
    ]
    return inspect.Signature([model, *parameters], return_annotation="xr.Dataset")


def _help(section: type[Section]) -> str:
    """The class's docstring, with Parameters and Returns put in before its first heading."""
    lines = []
    for name, key in _keys(section).items():
        # The type of one value is named once, since a long list of words is hard to read twice.
        kind = re.sub(r"(.+) \| Iterable\[\1\]", r"\1 | list", _type_text(key.annotation))
        lines += [f"{name} : {kind}, default {_default(key)!r}"]
        lines += textwrap.wrap(key.description or "", 100, initial_indent="    ", subsequent_indent="    ")
    summary, *rest = re.split(r"\n\n(?=.+\n-{3,}\n)", inspect.getdoc(section) or "", maxsplit=1)
    return "\n".join([summary, "", _PARAMETERS.format(keys="\n".join(lines), name=section.name), *rest, ""])


def _stub() -> str:
    """The text of measure.pyi."""
    others = [name for name in __all__ if name not in SECTIONS]
    lines = [_STUB_HEAD, *(f"from {globals()[name].__module__} import {name} as {name}" for name in others)]
    for name, section in SECTIONS.items():
        _, *keywords = _signature(section).parameters.values()
        lines += ["", f"def {name}(", "    model: SpinModel | Target,", "    *,"]
        lines += [f"    {key.name}: {key.annotation} = {key.default!r}," for key in keywords]
        lines += [") -> xr.Dataset:", textwrap.indent(f'"""{_help(section)}"""', "    ")]
    return "\n".join([*lines, ""])


globals().update({name: _function_of(section) for name, section in SECTIONS.items()})

if __name__ == "__main__":
    _STUB.write_text(_stub(), encoding="utf-8")
