"""How a dynamics is declared: its name, the families that it serves, and the settings that it owns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setting:
    """A key that belongs to a dynamics. A section may list several values, and each defines another chain.

    `kind` is the pydantic type of one value. `description` is the key's help, and the long name of its coordinate.
    """

    name: str
    kind: Any
    default: Any
    description: str
    units: str = "1"


@dataclass(frozen=True)
class Definition:
    """A dynamics as sweep files and `slsweep.sample` know it.

    `make(model, **values)` gets one value for each of the `settings`, and returns a `slsweep.chains.base.MarkovChain`.
    The module that holds a definition is read with every sweep file, so it imports kernels only inside functions.
    """

    name: str
    make: Callable[..., Any]
    families: tuple[str, ...]
    settings: tuple[Setting, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the settings."""
        return tuple(setting.name for setting in self.settings)

    def applies_to(self, model: Any) -> bool:
        """Say whether the dynamics is defined on the model's family."""
        return model.family in self.families


def coordinate(name: str, values: Sequence[Any]) -> list[Any]:
    """Return a section's values along one dimension, as results label them: inf stands for `inner_sweeps = "exact"`."""
    return [math.inf if value == "exact" else float(value) for value in values] if name == "inner_sweeps" else [*values]
