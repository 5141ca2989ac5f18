"""One module a section, named as in the sweep file, whose `plan` gives the measurement for a model."""

from importlib import import_module
from typing import Any

from slsweep.errors import InputError
from slsweep.measurements.protocol import Measurement
from slsweep.schema.section import Section


def plan(model: Any, settings: Section) -> Measurement:
    """The measurement for one variant of a section. Raises InputError where the settings cannot serve the model."""
    if model.family == "log_concave" and settings.name != "equilibrium":
        raise InputError(
            f"{settings.name} needs posteriors in closed form, which a LogConcave lacks; it serves equilibrium, "
            "slsweep.sample, slsweep.bounds.restricted_gaussian and the views in slsweep.localization"
        )
    module = "mixture" if model.family in ("mixture", "log_concave") else "plan"
    return import_module(f"slsweep.measurements.{settings.name}.{module}").plan(model, settings)
