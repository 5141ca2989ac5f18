"""The quantities of `[equilibrium]`, each with its formula in terms of thermal means.

Exact and sampled results go through the same formulas, which need no model and accept arrays of any shape.
A new quantity is a row of `QUANTITIES`. If it needs a new thermal mean, record that in `sampling/observables.py` and
compute it in `exact/equilibrium.py`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slsweep.schema.section import ISING_FAMILIES, SPIN_FAMILIES
from slsweep.schema.variables import Variable
from slsweep.stats.estimators import binder_cumulant

_HARDCORE = ("hardcore",)
_ROUNDED_WAVE = 1e-24  # rounding leaves about this little of `order2_k` in a perfectly ordered state


@dataclass(frozen=True)
class ThermalMeans:
    """The means of the observables in equilibrium, and the parameters that the formulas need beside them.

    All the values are numbers or arrays, and must broadcast against each other.

    Parameters
    ----------
    family : str
        The family of the model, which decides the quantities that it has.
    n : int or numpy.ndarray
        The number of sites, or of dimensions for a target on R^d.
    means : mapping of str to float or numpy.ndarray
        `energy` is the energy per site without its constant, which is minus the density for the hardcore model.
        `magnetization` is Σ s_i/n, and `order` is the size of the order parameter. A name that ends in 2 or 4 is the
        mean of that power. `order2_k` is the squared size at the smallest wave vector, and `link_overlap` is the mean
        over the edges of s_i s_j s'_i s'_j. An exact method may give a variance, such as `order_variance`, directly.
    beta : float or numpy.ndarray, optional
        The inverse temperature: β, or log λ for the hardcore model.
    offset : float or numpy.ndarray, optional
        The constant in the Hamiltonian.
    side : float or numpy.ndarray, optional
        The number of cells along the longest axis of the lattice. Without it, the quantities of a lattice are NaN.

    Examples
    --------
    >>> import slsweep
    >>> from slsweep.schema.quantities import ThermalMeans
    >>> means = {"energy": -0.5, "energy2": 0.5, "order": 0.5, "order2": 0.25, "order4": 0.0625}
    >>> float(ThermalMeans("hardcore", 4, means | {"order2_k": 0.0}).quantities()["compressibility"])
    1.0
    """

    family: str
    n: Any
    means: Mapping[str, Any]
    beta: Any = 1.0
    offset: Any = 0.0
    side: Any = math.nan

    @classmethod
    def of(cls, model: Any, means: Mapping[str, Any], beta: Any = None) -> "ThermalMeans":
        """Take the parameters from a spin model, and `beta` too unless it is given."""
        beta = model.inverse_temperature(model.level) if beta is None else beta
        lattice = model.network.geometry
        return cls(model.family, model.n, means, beta, model.offset, max(lattice.shape) if lattice else math.nan)

    def __getitem__(self, name: str) -> Any:
        return self.means[name]

    def variance(self, name: str) -> Any:
        """Return an observable's variance. One that is given directly is preferred, since a difference loses digits."""
        if f"{name}_variance" in self.means:
            return np.maximum(self.means[f"{name}_variance"], 0)
        return np.maximum(self.means[f"{name}2"] - self.means[name] ** 2, 0)

    def formulas(self) -> dict[str, Any]:
        """Evaluate the formula of each quantity that the family has. A missing mean raises KeyError."""
        return {each.variable.name: each.formula(self) for each in QUANTITIES if each.variable.serves(self.family)}

    def quantities(self) -> dict[str, Any]:
        """Return every quantity that the family has."""
        values = self.formulas()
        return values | {name: np.sqrt(np.maximum(values[name], 0)) for name in SQUARED & values.keys()}


SITE_TERM = "_log_fugacity_ratio"
"""The name of the observable Σ x_i log(λ_i/λ)/n, which the entropy needs where the sites' fugacities differ."""


def entropy(log_partition: Any, beta: Any, energy: Any, untempered: Any = 0.0) -> Any:
    """Return the entropy per site: log Z less the mean log-weight of a state.

    That log-weight is -βE plus the `untempered` term Σ x_i log(λ_i/λ) of sites whose fugacities differ. At fugacity 0,
    β is -∞ and E is 0, and their product counts as 0.
    """
    return log_partition + np.where(energy == 0, 0, beta) * energy - untempered


class Quantity(NamedTuple):
    """A stored variable, which also gets a standard error, and its formula.

    With `squared` the formula gives the variable's square, which noise may make negative.
    """

    variable: Variable
    formula: Callable[[ThermalMeans], Any]
    squared: bool = False


def _ratio(top: Any, bottom: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def _wave_square(mean: ThermalMeans) -> Any:
    return np.where(np.isnan(mean.side), np.nan, mean["order2_k"])


def _squared_length(mean: ThermalMeans) -> Any:
    """The second-moment length is defined by S(0)/S(k) = 1 + (2 sin(k/2) ξ)², with k = 2π/L."""
    wave = np.where(mean["order2_k"] > _ROUNDED_WAVE, _wave_square(mean), np.nan)
    return (mean["order2"] / wave - 1) / (2 * np.sin(np.pi / mean.side)) ** 2


QUANTITIES = (
    Quantity(
        Variable("energy", "energy per site", "coupling", families=ISING_FAMILIES),
        lambda mean: mean["energy"] + mean.offset / mean.n,
    ),
    Quantity(
        Variable("specific_heat", "specific heat per site", families=ISING_FAMILIES),
        lambda mean: mean.beta * (mean.beta * (mean.n * mean.variance("energy"))),  # β² alone could overflow
    ),
    Quantity(
        Variable("magnetization", "signed magnetisation per site", families=ISING_FAMILIES),
        lambda mean: mean["magnetization"],
    ),
    Quantity(
        Variable("density", "fraction of sites occupied", families=_HARDCORE),
        lambda mean: 0.0 - mean["energy"],
    ),
    Quantity(
        Variable("compressibility", "variance of the occupied count per site", families=_HARDCORE),
        lambda mean: mean.n * mean.variance("energy"),
    ),
    Quantity(Variable("order", "mean size of the order parameter"), lambda mean: mean["order"]),
    Quantity(Variable("order2", "second moment of the order parameter"), lambda mean: mean["order2"]),
    Quantity(Variable("order4", "fourth moment of the order parameter"), lambda mean: mean["order4"]),
    Quantity(
        Variable("susceptibility", "sites times the variance of the order parameter's size"),
        lambda mean: mean.n * mean.variance("order"),
    ),
    Quantity(Variable("binder", "Binder cumulant"), lambda mean: binder_cumulant(mean["order2"], mean["order4"])),
    Quantity(
        Variable("order_ratio", "fourth over second moment of the order parameter"),
        lambda mean: _ratio(mean["order4"], mean["order2"]),
    ),
    Quantity(
        Variable("structure_factor", "sites times the order parameter's second moment", families=SPIN_FAMILIES),
        lambda mean: mean.n * mean["order2"],
    ),
    Quantity(
        Variable(
            "structure_factor_k", "structure factor at the smallest wave vector (lattices only)", families=SPIN_FAMILIES
        ),
        lambda mean: mean.n * _wave_square(mean),
    ),
    Quantity(
        Variable("xi", "second-moment correlation length (lattices only)", "cells", families=SPIN_FAMILIES),
        _squared_length,
        squared=True,
    ),
    Quantity(
        Variable(
            "field_susceptibility",
            "derivative of the magnetisation by the field",
            "1/coupling",
            families=ISING_FAMILIES,
        ),
        lambda mean: mean.beta * mean.n * mean.variance("magnetization"),
    ),
    Quantity(
        Variable("link_overlap", "overlap of two replicas' bonds", families=ISING_FAMILIES),
        lambda mean: mean["link_overlap"],
    ),
)
SQUARED = frozenset(quantity.variable.name for quantity in QUANTITIES if quantity.squared)

WINDOW_DIM = "window_end"
WINDOW_ENDS = 32 * 2 ** np.arange(20)
"""The sweeps at which the time windows of a ladder end. Each is as long as all before it, and the last has no end."""

WINDOWED = {
    each.variable.name: each
    for each in QUANTITIES
    if each.variable.name in ("energy", "density", "order2", "link_overlap")
}
"""The quantities whose means over those windows are stored, to show how the chains came to equilibrium."""
