"""Every dynamics by name, and `slsweep.sample`, which runs one."""

from slsweep.dynamics.running import sample
from slsweep.dynamics.table import make_dynamics

__all__ = ["make_dynamics", "sample"]
