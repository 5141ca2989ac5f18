"""One interface over every dynamics, on packed states."""

from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.glauber import Glauber
from slsweep.chains.statistics import Statistics

__all__ = ["Chains", "Dynamics", "Glauber", "Statistics"]
