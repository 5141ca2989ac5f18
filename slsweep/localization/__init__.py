"""Localization of one model in this process: its paths, what they conserve, and the sampler that they inspired."""

from slsweep.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
