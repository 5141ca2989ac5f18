"""Sweeps of Markov-chain mixing, spectral independence and stochastic localization.

Names load on first use, so that reading results imports neither Ray nor numba.
"""

from slsweep.lazy import on_demand

__version__ = "0.3.0"

_HOMES = {
    "Chain": "dynamics",
    "CurieWeiss": "models",
    "Hardcore": "models",
    "InputError": "errors",
    "Ising": "models",
    "LogConcave": "models",
    "Mixture": "models",
    "SherringtonKirkpatrick": "models",
    "generate": "models",
    "model_at": "store.points",
    "open": "store",
    "open_diagnostics": "store",
    "open_matrices": "store",
    "read_graph": "models",
    "run": "api",
    "sample": "dynamics",
}
_SUBPACKAGES = ("analysis", "bounds", "exact", "localization", "measure", "models", "plot", "thresholds")

__all__ = sorted([*_HOMES, *_SUBPACKAGES])
__getattr__, __dir__ = on_demand(__name__, _HOMES | {name: name for name in _SUBPACKAGES})
