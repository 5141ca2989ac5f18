"""log Z and the entropy from a path of equilibrium runs, and the checks of convergence that they allow.

Here β is the inverse temperature, which is log λ for the hardcore model. The *anchor* is a β at which Z is known. A
*path* is a series of runs from there to the wanted β, each of which overlaps with the next. The multiple-histogram
method gives the ratios of their partition functions. log Z is the total, without the Hamiltonian's constant.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from slsweep.aliases import Reals, States
from slsweep.measurements.protocol import Result
from slsweep.models import SpinModel
from slsweep.sampling.multihistogram import MultiHistogram
from slsweep.schema.quantities import SITE_TERM, entropy
from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import EnergyTable

SURE_SIGMAS = 5
"""A weight decides a status only beyond so many errors. Student's law for 16 blocks gets there once in 10⁴ times."""

_USUAL_GAP, _LONGEST_GAP = 1.6, 2.2
"""A path is filled in with steps of the first length, in standard deviations of the energy, until none exceeds the
second. Shorter steps would add runs that are mostly burn-in, and longer ones waste most of their samples."""
_MOST_PARTS = 4
"""A step is cut into at most so many parts at once, since the energy's spread may vary greatly along it."""
_DILUTE = 1e-3
"""At the anchor of a hardcore model, a site and its neighbours hold at most so many particles on average."""


class LogPartition(NamedTuple):
    """An estimate of log Z. It is NaN if there is none."""

    value: float = math.nan
    error: float = math.nan

    @classmethod
    def in_result(cls, model: SpinModel, result: Result) -> "LogPartition":
        """Read the total log Z from a result, which stores it per site and with the Hamiltonian's constant.

        A result whose values were withheld still gives its estimate.
        """
        values = result.last | result.values
        value = values.get("log_partition", math.nan)
        error = values.get("log_partition_err", math.nan)
        return cls(model.n * value + model.level * model.offset, model.n * error)

    def variables(self, model: SpinModel) -> dict[str, float]:
        """Return the stored variables, which are per site and include the Hamiltonian's constant."""
        value = self.value - model.level * model.offset
        return {"log_partition": value / model.n, "log_partition_err": self.error / model.n}


def hot_anchor(model: SpinModel) -> float:
    """Return an inverse temperature at which log Z is known, and from which reweighting can carry it to the model.

    For spins it is 0. For hard particles it is the log λ of a dilute gas, or the model's own if that is lower.
    """
    if model.spins_can_flip:
        return 0.0
    return min(float(model.inverse_temperature(model.level)), math.log(_DILUTE / (model.network.max_degree + 1)))


def hot_log_partition(model: SpinModel, beta: float) -> LogPartition:
    """Return log Z at a β no colder than `hot_anchor`.

    For spins it is n·log 2. For hard particles it is the cluster expansion Σ λ_i - Σ λ_i²/2 - Σ_edges λ_i λ_j, whose
    next term is below the error that is given.
    """
    if model.spins_can_flip:
        return LogPartition(model.n * math.log(2), 0.0)
    fugacities = math.exp(beta) * model.site_fields
    around = fugacities + model.network.times(fugacities)
    return LogPartition(fugacities.sum() - fugacities @ around / 2, 2 * float(fugacities @ around**2))


def missing_steps(tables: Sequence[EnergyTable]) -> list[float]:
    """Return the β of the runs that should next be added to a path. There are none once its runs all overlap."""
    runs = MultiHistogram(tables)
    missing: list[float] = []
    for step in np.flatnonzero(runs.gaps > _LONGEST_GAP):
        parts = math.ceil(min(runs.gaps[step] / _USUAL_GAP, _MOST_PARTS))
        missing += np.linspace(runs.betas[step], runs.betas[step + 1], parts + 1)[1:-1].tolist()
    return missing


def along_path(
    tables: Sequence[EnergyTable], anchor: float, at_anchor: LogPartition, betas: ArrayLike
) -> list[LogPartition]:
    """Return log Z at each of the `betas`, or NaN where the path does not reach from the `anchor` without a break."""
    runs = MultiHistogram(tables, separately=True)
    changes = runs.log_partition(betas) - runs.log_partition(anchor)
    changes[runs.stretch_of(betas) != runs.stretch_of(anchor)] = np.nan
    errors = np.hypot(runs.error(changes), at_anchor.error)
    # Few samples bias the logarithm of a mean, by as much at every step. The jackknife's estimate of that is removed.
    values = at_anchor.value + changes[:, 0] - runs.bias(changes)
    return [LogPartition(value, error) for value, error in zip(values.tolist(), errors.tolist(), strict=True)]


def on_ladder(
    models: Sequence[SpinModel], results: Sequence[Result], rungs: Sequence[EnergyTable | None]
) -> list[Result]:
    """Add the free energy to the results of a line, given the tables of all the `rungs` of its ladder."""
    tables = [table for table in rungs if table]
    betas = [float(model.inverse_temperature(model.level)) for model in models]
    estimates = [LogPartition()] * len(models)
    if tables and (anchor := tables[0].conditions.beta) <= max(map(hot_anchor, models)):
        estimates = along_path(tables, anchor, hot_log_partition(models[0], anchor), np.maximum(betas, anchor))
    found = []
    for model, result, beta, estimate in zip(models, results, betas, estimates, strict=True):
        best = hot_log_partition(model, beta) if beta == hot_anchor(model) else estimate
        found.append(result if result.status == Status.UNCONVERGED else with_free_energy(model, result, best))
    return found


def log_weights(model: SpinModel, states: States) -> Reals:
    """Return the logarithm of each state's term in Z."""
    if model.spins_can_flip:
        return -model.level * (model.energy(states) - model.offset)
    return states @ model.site_log_odds


def known_log_weight(model: SpinModel) -> float:
    """Return the logarithm of the weight of the model's known states and their opposites. log Z is at least that."""
    states = model.known_states
    if model.spins_can_flip:
        states = np.concatenate([states, -states])
    return float(logsumexp(log_weights(model, np.unique(states, axis=0)))) if len(states) else -math.inf


def with_free_energy(model: SpinModel, result: Result, log_partition: LogPartition) -> Result:
    """Add `log_partition` and `entropy` to a result that has values, or withhold it if they show it to be wrong.

    Chains that miss the phase which dominates Z get too small a log Z. That shows if the entropy log Z + βE comes out
    negative, or if the known states alone weigh more than Z. Without an estimate of log Z, the result is `partial`.
    """
    values = dict(result.values)
    site_term = values.pop(SITE_TERM, 0)  # the entropy's further term where the sites' fugacities differ
    site_term_error = values.pop(f"{SITE_TERM}_err", 0)
    if math.isnan(log_partition.value):
        return replace(result, status=Status.PARTIAL, values=values)
    beta = float(model.inverse_temperature(model.level)) if model.level else 0.0  # nothing is occupied at λ = 0
    name, sign = ("energy", 1) if model.spins_can_flip else ("density", -1)
    values |= log_partition.variables(model)
    values["entropy"] = float(entropy(values["log_partition"], beta, sign * values[name], site_term))
    values["entropy_err"] = math.hypot(values["log_partition_err"], abs(beta) * values[f"{name}_err"] + site_term_error)

    rounding = 1e-9 * (1 + abs(log_partition.value))
    is_negative = values["entropy"] + SURE_SIGMAS * values["entropy_err"] < -rounding / model.n
    is_outweighed = log_partition.value + SURE_SIGMAS * log_partition.error + rounding < known_log_weight(model)
    if not (is_negative or is_outweighed):
        return replace(result, values=values)
    estimates = {name: value for name, value in values.items() if name.endswith("_err") or f"{name}_err" in values}
    checks = {name: values[name] for name in values.keys() - estimates.keys() - {"equilibrium_guarantee"}}
    return Result(Status.UNCONVERGED, checks, last=result.last | estimates, final=True)
