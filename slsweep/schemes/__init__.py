"""Localization schemes. Each is described once, and its dynamics and its paths follow from that."""

from typing import Any

from slsweep.schema.section import ISING_FAMILIES, SPIN_FAMILIES
from slsweep.schemes.base import Observation, Posteriors, Scheme
from slsweep.schemes.linear import Gaussian, Isotropic
from slsweep.schemes.mixtures import IsotropicMixture
from slsweep.schemes.pinning import Coordinate, NegativeFields

__all__ = ["SCHEMES", "Observation", "Posteriors", "Scheme", "make_scheme"]

SCHEMES: dict[str, dict[str, Any]] = {
    "gaussian": dict.fromkeys(ISING_FAMILIES, Gaussian),
    "coordinate": dict.fromkeys(SPIN_FAMILIES, Coordinate),
    "field": dict.fromkeys(SPIN_FAMILIES, NegativeFields),
    "isotropic": {**dict.fromkeys(ISING_FAMILIES, Isotropic), "mixture": IsotropicMixture},
}
"""The class of each scheme on each family that it serves."""


def make_scheme(name: str, model: Any) -> Scheme | None:
    """Return the scheme on a model, or None where it does not apply to the model's family."""
    scheme = SCHEMES[name].get(model.family)
    return scheme(model) if scheme else None
