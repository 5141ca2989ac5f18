"""Sweeps of Markov-chain mixing, spectral independence and stochastic localization.

The public names are listed in __init__.pyi. They load on first use,
so that reading results imports neither Ray nor numba.
"""

from slsweep.lazy import attach

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = attach(__name__, __file__)
