"""`[equilibrium]` on R^d: the moments of the first coordinate's size in closed form, and the rest from exact draws."""

import math
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.errors import InputError
from slsweep.exact.mixtures import order_moments
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture, Target
from slsweep.models.continuous import Reals
from slsweep.sampling.quantities import observed
from slsweep.schema.variables import Status

_GROUPS, _NUMBERS = 128, 1 << 22


def _derived(moments: Reals, n: int) -> dict[str, Any]:
    order, order2, order4, variance = moments
    with np.errstate(divide="ignore", invalid="ignore"):
        binder = 1 - order4 / (3 * order2**2)
    spread = n * np.maximum(variance, 0)
    return {"order": order, "order2": order2, "order4": order4, "susceptibility": spread, "binder": binder}


def _exact(model: Mixture) -> dict[str, Any]:
    values = _derived(order_moments(model), model.n) | {"log_partition": 0.0}
    return values | {f"{name}_err": 0 * abs(value) for name, value in values.items()}


def _sampled(model: Target, settings: Equilibrium, seed: SeedSequence) -> dict[str, Any]:
    rng, size = np.random.default_rng(seed), -(-settings.ess // _GROUPS)
    count, rows, sums = size * _GROUPS, max(1, _NUMBERS // model.n), np.zeros((_GROUPS, 4 + len(settings.observables)))
    typical = abs(model.draw(1, rng)[0, 0])
    for first in range(0, count, rows):
        states: Any = model.draw(min(rows, count - first), rng)
        own = [observed(name, function, states.copy()) for name, function in settings.observables.items()]
        order = np.abs(states[:, 0])
        table = np.column_stack([order, order**2, order**4, (order - typical) ** 2, *own])
        np.add.at(sums, (first + np.arange(len(states))) // size, table)
    total = sums.sum(axis=0)
    means = np.vstack([total / count, (total - sums) / (count - size)]).T
    means[3] -= (means[0] - typical) ** 2
    values: dict[str, Any] = {"ess": count, "burn_in": 0, "equilibrium_sampler": "direct"}
    for name, row in (_derived(means[:4], model.n) | dict(zip(settings.observables, means[4:], strict=True))).items():
        error = row[1:].std() * math.sqrt(_GROUPS - 1) if np.ptp(row) else 0
        # A state too rare to have been drawn would leave an error of 0, so one draw's share stands in for it.
        values[name], values[f"{name}_err"] = row[0], error or abs(row[0] or 1) / count
    return values


def plan(model: Target, settings: Equilibrium) -> Measurement:
    closed = model if isinstance(model, Mixture) and settings.method != "sampled" else None
    if closed and not settings.observables:
        return Immediate(lambda _: Result(Status.EXACT, _exact(closed)), Cost(1e-4))
    if settings.method == "exact":
        raise InputError("[equilibrium]: on R^d, method = 'exact' serves a mixture without observables; use 'auto'")
    return Immediate(
        lambda seed: Result(Status.CONVERGED, _sampled(model, settings, seed) | (_exact(closed) if closed else {})),
        Cost(1e-3 + 3e-8 * settings.ess * model.n, 40 * max(_NUMBERS, model.n)),
    )
