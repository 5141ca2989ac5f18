"""Theorems, evaluated on a model. Whatever is computed numerically errs on the safe side."""

from slsweep.bounds.families import uniqueness_ratio
from slsweep.bounds.glauber import Bound, from_gap, theorem_values, theorems
from slsweep.bounds.restricted import restricted_gaussian
from slsweep.bounds.spectra import spectrum
from slsweep.bounds.tilts import TiltBound, tilted_cov_bounds

__all__ = [
    "Bound",
    "TiltBound",
    "from_gap",
    "restricted_gaussian",
    "spectrum",
    "theorem_values",
    "theorems",
    "tilted_cov_bounds",
    "uniqueness_ratio",
]
