"""Every dynamics by name, users' own chains, and `slsweep.sample`, which runs one. Importing this loads no numba."""

from slsweep.dynamics.own import Chain
from slsweep.dynamics.running import sample
from slsweep.dynamics.table import DYNAMICS, SETTINGS, DynamicsSettings, make_dynamics

__all__ = ["DYNAMICS", "SETTINGS", "Chain", "DynamicsSettings", "make_dynamics", "sample"]
