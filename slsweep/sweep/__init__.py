"""The sweep file: its keys, its grid of models and their seeds."""

from slsweep.sweep.grid import Sweep
from slsweep.sweep.loading import load
from slsweep.sweep.refusals import rehearse
from slsweep.sweep.stored import extend, refuse_change, stored_model
from slsweep.sweep.table import Point, grid_points

__all__ = ["Point", "Sweep", "extend", "grid_points", "load", "refuse_change", "rehearse", "stored_model"]
