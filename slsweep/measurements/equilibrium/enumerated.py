"""`[equilibrium]` by summing over all states, or for the Curie–Weiss model over its magnetization.

A *level* is a value of β or of the fugacity, and a *line* is one Hamiltonian at several levels.
"""

from collections.abc import Iterable

import numpy as np

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.exact.equilibrium import line_values
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Immediate, Result
from slsweep.models import SpinModel
from slsweep.schema.variables import Status

_OBSERVED_SITES = 20  # users' observables are called on every state, so `auto` enumerates fewer sites with them


def _by_magnetization(model: SpinModel, settings: Equilibrium) -> bool:
    """Say whether a sum over the magnetization will do. Observables need whole states."""
    return exact.by_magnetization(model) and not settings.observables


def serves(model: SpinModel, settings: Equilibrium) -> bool:
    """Say whether to sum over all the states of this model.

    It must be small enough, or be Curie–Weiss. An observable of two replicas rules it out, since pairs of states are
    too many.
    """
    if settings.method == "sampled" or (settings.observables and settings.requests.needs_two_replicas):
        return False
    most_sites = _OBSERVED_SITES if settings.observables and settings.method == "auto" else EXACT_MOMENT_SITES
    return model.n <= most_sites or _by_magnetization(model, settings)


def cost(model: SpinModel, settings: Equilibrium) -> Cost:
    """Forecast the seconds and bytes of the sum at one temperature. They grow with the states that are summed."""
    states = model.n if _by_magnetization(model, settings) else 2**model.n
    return Cost(2e-5 + 2e-8 * states, 32 * states)


def columns(lines: Iterable[tuple[SpinModel, Reals]], settings: Equilibrium) -> dict[str, Reals]:
    """Return every exact quantity and its error, with an entry for each temperature of each model in turn.

    Each of the `lines` is a model and its values of β or the fugacity. The error is 0, or NaN where the value is NaN.
    """
    values = line_values(lines, settings.requests)
    return values | {f"{name}_err": np.where(np.isnan(column), np.nan, 0.0) for name, column in values.items()}


def plan(model: SpinModel, settings: Equilibrium) -> Immediate:
    """Return the measurement that sums over all states of one model, at its own β or fugacity."""

    def compute(_seed: object) -> Result:
        """Solve the model as a line with a single temperature, and take the one entry of each quantity."""
        line = model, np.array([model.level])
        return Result(Status.EXACT, {name: entries[0] for name, entries in columns([line], settings).items()})

    return Immediate(compute, cost(model, settings))
