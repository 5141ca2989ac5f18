"""Moved to `observables`."""

from slsweep.sampling.observables import observed

__all__ = ["observed"]
