"""Markov chains on packed states: their interface, and the single-site chains that other layers build on.

`Glauber` and `Statistics` load on first use. They need numba, and a module that only subclasses `Dynamics` must not.
"""

from typing import TYPE_CHECKING

from slsweep.chains.base import Chains, Dynamics
from slsweep.lazy import on_demand

if TYPE_CHECKING:
    from slsweep.chains.glauber import Glauber
    from slsweep.chains.statistics import Statistics
else:
    __getattr__, _ = on_demand(__name__, {"Glauber": "glauber", "Statistics": "statistics"})

__all__ = ["Chains", "Dynamics", "Glauber", "Statistics"]
