"""`[equilibrium]` for measures on R^d, where the order parameter is |x₁|, the size of the first coordinate.

For a Gaussian mixture its moments are known in closed form. Everything else is an average over independent draws.
"""

import math
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact.mixtures import order_moments
from slsweep.measurements.equilibrium.kept import KeepingStates
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture, Target
from slsweep.schema.observables import observed
from slsweep.schema.quantities import ThermalMeans
from slsweep.schema.variables import Status
from slsweep.stats.estimators import jackknife_error, leave_one_out

_JACKKNIFE_BLOCKS = 128  # enough to know an error to 6%
_NUMBERS = 1 << 22  # the most coordinates that are drawn at once


def _quantities(model: Target, moments: Reals) -> dict[str, Any]:
    """Return the stored quantities, from the means of |x₁|, x₁² and x₁⁴ and the variance of |x₁|."""
    means = dict(zip(("order", "order2", "order4", "order_variance"), moments, strict=True))
    return ThermalMeans(model.family, model.n, means).quantities()


def _exact(model: Mixture) -> dict[str, Any]:
    """Return a Gaussian mixture's quantities from their closed forms, with errors of 0. It is normalised, so Z = 1."""
    values = _quantities(model, order_moments(model)) | {"log_partition": 0.0}
    return values | {f"{name}_err": 0 * abs(value) for name, value in values.items()}  # a NaN gets the error NaN


def _sampled(model: Target, settings: Equilibrium, seed: SeedSequence) -> dict[str, Any]:
    """Estimate the quantities and the user's observables from at least `ess` draws, with jackknife errors.

    The draws are summed in equal blocks. Each quantity is then computed from all the blocks, which gives its value, and
    with each block left out in turn, which gives its error.
    """
    rng = np.random.default_rng(seed)
    block_size = math.ceil(settings.ess / _JACKKNIFE_BLOCKS)
    count = block_size * _JACKKNIFE_BLOCKS
    at_once = max(1, _NUMBERS // model.n)
    sums = np.zeros((_JACKKNIFE_BLOCKS, 4 + len(settings.observables)))
    typical = abs(model.draw(1, rng)[0, 0])  # the variance is taken about this, so that no digits cancel
    for first in range(0, count, at_once):
        states: Any = model.draw(min(at_once, count - first), rng)
        user_values = [observed(name, function, states.copy()) for name, function in settings.observables.items()]
        order = np.abs(states[:, 0])
        table = np.column_stack([order, order**2, order**4, (order - typical) ** 2, *user_values])
        block_of_state = (first + np.arange(len(states))) // block_size
        np.add.at(sums, block_of_state, table)
    blocks = sums.T / block_size
    # Each row holds the mean over all the blocks, and then the means without each block in turn.
    means = np.column_stack([blocks.mean(axis=1), leave_one_out(blocks)])
    order, order2, order4, square_about_typical, *user_means = means
    variance = square_about_typical - (order - typical) ** 2
    estimates = _quantities(model, np.array([order, order2, order4, variance]))
    estimates |= dict(zip(settings.observables, user_means, strict=True))
    values: dict[str, Any] = {"ess": count, "burn_in": 0, "equilibrium_sampler": "direct"}
    for name, row in estimates.items():
        values[name] = row[0]
        # A state too rare to have been drawn would leave an error of 0, so one draw's share stands in for it.
        varies = not np.allclose(row, row[0], rtol=1e-14, atol=0)
        values[f"{name}_err"] = jackknife_error(row[1:]) if varies else abs(row[0] or 1) / count
    return values


def plan(model: Target, settings: Equilibrium) -> Measurement:
    """Return the measurement of the averages, which also keeps `samples` states if any are asked for."""
    averages = _plan_averages(model, settings)
    if not settings.samples:
        return averages
    return KeepingStates(averages, model, settings.samples, lambda _, rng: model.draw(settings.samples, rng))


def _plan_averages(model: Target, settings: Equilibrium) -> Measurement:
    """Return the measurement that will compute the averages.

    A Gaussian mixture has closed forms for the built-in quantities. A user's `observables` are averaged over
    independent draws, and the built-in quantities then stay exact. For any other target, or with `method = "sampled"`,
    everything is sampled. `method = "exact"` raises InputError if anything would have to be.
    """
    exact_mixture = model if isinstance(model, Mixture) and settings.method != "sampled" else None
    if exact_mixture and not settings.observables:
        return Immediate(lambda _: Result(Status.EXACT, _exact(exact_mixture)), Cost(1e-4))
    if settings.method == "exact":
        raise InputError("[equilibrium]: on R^d, method = 'exact' serves a mixture without observables; use 'auto'")

    def compute(seed: SeedSequence) -> Result:
        """Sample every quantity, and then replace those that have a closed form."""
        values = _sampled(model, settings, seed)
        if exact_mixture:
            values |= _exact(exact_mixture)
        return Result(Status.CONVERGED, values)

    return Immediate(compute, Cost(seconds=1e-3 + 3e-8 * settings.ess * model.n, memory=40 * max(_NUMBERS, model.n)))
