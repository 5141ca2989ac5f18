"""Localization of one model in this process: its paths, what they conserve, and the sampler that they inspired."""

from slsweep.lazy import on_demand

_HOMES = {
    "approximate_sk_samples": "algorithmic",
    "bridge": "transport",
    "conservation": "conserved",
    "measure_sde": "views",
    "paths": "planted",
    "planted_observation": "views",
    "polchinski_flow": "views",
    "renormalized_potential": "views",
    "reverse_diffusion": "views",
    "tilt_sde": "views",
}

__all__ = sorted(_HOMES)
__getattr__, __dir__ = on_demand(__name__, _HOMES)
