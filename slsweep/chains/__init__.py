"""Markov chains on packed states: their interface, and the single-site chains that other layers build on.

`Glauber` and `Statistics` load on first use. They need numba, and a module that only subclasses `Dynamics` must not.
"""

from slsweep.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
