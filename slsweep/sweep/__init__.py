"""The sweep file: its keys, its grid of models and their seeds."""

from slsweep.sweep.feasibility import check_feasible
from slsweep.sweep.grid import Sweep
from slsweep.sweep.hashing import instance_hash
from slsweep.sweep.loading import load
from slsweep.sweep.stored import ConflictError, extend, merge_records, stored_model
from slsweep.sweep.table import Point, grid_points

__all__ = [
    "ConflictError",
    "Point",
    "Sweep",
    "check_feasible",
    "extend",
    "grid_points",
    "instance_hash",
    "load",
    "merge_records",
    "stored_model",
]
