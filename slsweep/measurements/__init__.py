"""A folder for each section of a sweep file. Its `schema` holds the keys and variables, and needs no numba.

The table below is all that lists the sections. Sweep files, stores and `slsweep.measure` are built from it.
"""

from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.quench.schema import Quench
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.schema.section import Section

SECTIONS: dict[str, type[Section]] = {
    s.name: s for s in (Equilibrium, Covariance, Mixing, Quench, Localization, WorstCase)
}

REGISTRY = {name: section.stored for name, section in SECTIONS.items()}
"""The variables that each section stores."""
