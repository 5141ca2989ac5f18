"""A folder for each section of a sweep file. Its `schema` holds the keys and variables, and needs no numba.

The table below is all that lists the sections. Sweep files, stores and `slsweep.measure` are built from it.
"""

from typing import Any

from slsweep.errors import InputError
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Measurement
from slsweep.measurements.quench.schema import Quench
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.schema.section import Section

SECTIONS: dict[str, type[Section]] = {
    s.name: s for s in (Equilibrium, Covariance, Mixing, Quench, Localization, WorstCase)
}

REGISTRY = {name: section.stored for name, section in SECTIONS.items()}
"""The variables that each section stores."""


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
