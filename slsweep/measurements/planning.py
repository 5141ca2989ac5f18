"""From a model and a section's settings to the measurement that computes it."""

from typing import Any

from slsweep.errors import InputError
from slsweep.measurements import SECTIONS
from slsweep.measurements.protocol import Measurement
from slsweep.schema.section import Section


def plan(model: Any, settings: Section) -> Measurement:
    """Return the measurement that computes a section on a model, using the planner for the model's family.

    `settings` has one value for each of its keys that can list several. Raises InputError if it cannot serve the model.
    """
    planners = settings.planners()
    if model.family not in planners:
        others = [name for name, section in SECTIONS.items() if model.family in section().planners()]
        raise InputError(
            f"[{settings.name}] serves the families {', '.join(planners)}, and not {model.family}; "
            f"for that family, choose from {', '.join(others)}"
        )
    return planners[model.family](model, settings)
