"""The sweep file: its keys, its grid of models and their seeds."""

from slsweep.sweep.feasibility import check_feasible
from slsweep.sweep.grid import Sweep
from slsweep.sweep.loading import load
from slsweep.sweep.stored import extend, refuse_change, stored_model
from slsweep.sweep.table import Point, grid_points

__all__ = ["Point", "Sweep", "check_feasible", "extend", "grid_points", "load", "refuse_change", "stored_model"]
