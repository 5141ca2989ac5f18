"""The quantities of `[equilibrium]`, each with its formula in terms of thermal means.

Exact and sampled results go through the same formulas, which need no model and accept arrays of any shape.
A new quantity is a row of `QUANTITIES`. If it needs a new thermal mean, record that in `sampling/observables.py` and
compute it in `exact/equilibrium.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slsweep.schema.variables import Variable
from slsweep.stats.estimators import binder_cumulant

_ISING, _HARDCORE = ("ising", "sk"), ("hardcore",)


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
        `magnetization` is Σ s_i/n, and `order` is the size of the order parameter. `energy2`, `order2` and `order4`
        are the means of their powers. An exact method may give `energy_variance` or `order_variance` too.
    beta : float or numpy.ndarray, optional
        The inverse temperature: β, or log λ for the hardcore model.
    offset : float or numpy.ndarray, optional
        The constant in the Hamiltonian.

    Examples
    --------
    >>> import slsweep
    >>> from slsweep.schema.quantities import ThermalMeans
    >>> means = {"energy": -0.5, "energy2": 0.5, "order": 0.5, "order2": 0.25, "order4": 0.0625}
    >>> float(ThermalMeans("hardcore", 4, means).quantities()["compressibility"])
    1.0
    """

    family: str
    n: Any
    means: Mapping[str, Any]
    beta: Any = 1.0
    offset: Any = 0.0

    @classmethod
    def of(cls, model: Any, means: Mapping[str, Any]) -> "ThermalMeans":
        """Take the parameters from a spin model."""
        return cls(model.family, model.n, means, model.inverse_temperature(model.level), model.offset)

    def __getitem__(self, name: str) -> Any:
        return self.means[name]

    def variance(self, name: str) -> Any:
        """Return an observable's variance. One that is given directly is preferred, since a difference loses digits."""
        if f"{name}_variance" in self.means:
            return np.maximum(self.means[f"{name}_variance"], 0)
        return np.maximum(self.means[f"{name}2"] - self.means[name] ** 2, 0)

    def quantities(self) -> dict[str, Any]:
        """Return every quantity that the family has. A mean that is missing raises KeyError, and never gives NaN."""
        return {variable.name: formula(self) for variable, formula in QUANTITIES if variable.serves(self.family)}


class Quantity(NamedTuple):
    """A stored variable, which also gets a standard error, and its formula."""

    variable: Variable
    formula: Callable[[ThermalMeans], Any]


def _ratio(top: Any, bottom: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


QUANTITIES = (
    Quantity(
        Variable("energy", "energy per site", "coupling", families=_ISING),
        lambda mean: mean["energy"] + mean.offset / mean.n,
    ),
    Quantity(
        Variable("specific_heat", "specific heat per site", families=_ISING),
        lambda mean: mean.beta * (mean.beta * (mean.n * mean.variance("energy"))),  # β² alone could overflow
    ),
    Quantity(
        Variable("magnetization", "signed magnetisation per site", families=_ISING),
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
)
