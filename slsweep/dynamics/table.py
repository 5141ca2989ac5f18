"""Every dynamics by name."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from slsweep.chains.base import Dynamics
from slsweep.chains.glauber import Glauber
from slsweep.schema.dynamics import DynamicsSettings

Maker = Callable[[Any, DynamicsSettings, int], Dynamics | None]


def _on_first_use(home: str) -> Maker:
    return lambda model, settings, chains: resolve_name(home)(model, settings, chains)


DYNAMICS: dict[str, Maker] = {
    "glauber": lambda model, settings, chains: Glauber(model, chains=chains),
    "gaussian": _on_first_use("slsweep.dynamics.localization:gaussian"),
    "field": _on_first_use("slsweep.dynamics.localization:field"),
    "block": _on_first_use("slsweep.dynamics.localization:block"),
    "swendsen_wang": _on_first_use("slsweep.dynamics.swendsen_wang:swendsen_wang"),
    "restricted_gaussian": _on_first_use("slsweep.dynamics.localization:restricted_gaussian"),
}


def make_dynamics(name: str, model: Any, settings: DynamicsSettings, chains: int = 512) -> Dynamics | None:
    """The dynamics with the first value of each setting, or None where it does not apply to the model."""
    return DYNAMICS[name](model, settings, chains)
