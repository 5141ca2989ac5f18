"""Figures of a sweep. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from slsweep.plot.brackets import covariance_bounds, localization_paths, mixing_brackets, mixing_times
from slsweep.plot.finite_size import binder_crossings, collapse, xi_crossings
from slsweep.plot.lines import curves
from slsweep.plot.localization import posterior_density, worst_tilts
from slsweep.plot.phases import phase_diagram
from slsweep.plot.quench import quench_curves, quench_memory
from slsweep.plot.saving import KINDS, save
from slsweep.plot.sites import influence_decay, influence_map, spectrum, state
from slsweep.plot.windows import equilibration

__all__ = [
    "KINDS",
    "binder_crossings",
    "collapse",
    "covariance_bounds",
    "curves",
    "equilibration",
    "influence_decay",
    "influence_map",
    "localization_paths",
    "mixing_brackets",
    "mixing_times",
    "phase_diagram",
    "posterior_density",
    "quench_curves",
    "quench_memory",
    "save",
    "spectrum",
    "state",
    "worst_tilts",
    "xi_crossings",
]
