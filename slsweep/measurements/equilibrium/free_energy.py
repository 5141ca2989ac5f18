"""log Z and the entropy from a path of equilibrium runs, and the checks of convergence that they allow.

Here β is the inverse temperature, which is log λ for the hardcore model. The *anchor* is a β at which Z is known. A
*path* is a series of runs from there to the wanted β, in which the energy histograms of neighbouring runs overlap. The
multiple-histogram method gives the ratios of their partition functions. Here log Z is that of the whole system, not per
site, and omits the additive constant `model.offset` of the Hamiltonian. The *known states* are those that the model
supplies, such as a planted one.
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
"""An estimate of log Z changes the status of a result only on evidence of this many standard errors. With errors from
16 blocks, Student's t distribution exceeds that about once in 10⁴ times."""

_USUAL_GAP, _LONGEST_GAP = 1.6, 2.2
"""Runs are added to a path `_USUAL_GAP` apart until no gap exceeds `_LONGEST_GAP`. Both are in standard deviations of
the energy. Shorter gaps would add runs that are mostly burn-in, and longer ones waste most of their samples."""
_MOST_PARTS = 4
"""A gap is cut into at most this many parts at once, since the energy's spread may vary greatly along it."""
_DILUTE = 1e-3
"""At the anchor of a hardcore model, a site and its neighbours hold at most this many particles on average."""


class LogPartition(NamedTuple):
    """An estimate of log Z. It is NaN if there is none."""

    value: float = math.nan
    error: float = math.nan

    @classmethod
    def in_result(cls, model: SpinModel, result: Result) -> "LogPartition":
        """Read the total log Z from a result, which stores it per site and with the Hamiltonian's constant.

        An unconverged result keeps its estimates among the diagnostics in `last`, and they are read too.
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

    For spins it is n·log 2. For hard particles it is the cluster expansion Σ λ_i - Σ λ_i²/2 - Σ_edges λ_i λ_j, and the
    returned error bounds its next term.
    """
    if model.spins_can_flip:
        return LogPartition(model.n * math.log(2), 0.0)
    fugacities = math.exp(beta) * model.site_fields
    neighbourhood_sums = fugacities + model.network.times(fugacities)
    return LogPartition(
        fugacities.sum() - fugacities @ neighbourhood_sums / 2, 2 * float(fugacities @ neighbourhood_sums**2)
    )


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
    """Return log Z at each of the `betas`, by multiple-histogram reweighting from its value `at_anchor`.

    The `tables` hold the samples of the runs. The result is NaN where runs that do not overlap separate a β from the
    `anchor`.
    """
    runs = MultiHistogram(tables, separately=True)
    changes = runs.log_partition(betas) - runs.log_partition(anchor)
    changes[runs.stretch_of(betas) != runs.stretch_of(anchor)] = np.nan
    errors = np.hypot(runs.error(changes), at_anchor.error)
    # The logarithm of a sample mean is biased, and the bias adds up along the path. Subtract its jackknife estimate.
    values = at_anchor.value + changes[:, 0] - runs.bias(changes)
    return [LogPartition(value, error) for value, error in zip(values.tolist(), errors.tolist(), strict=True)]


def on_ladder(
    models: Sequence[SpinModel], results: Sequence[Result], rungs: Sequence[EnergyTable | None]
) -> list[Result]:
    """Add the free energy to the `results` of one parallel tempering run, which has one for each of the `models`.

    `rungs` holds the table of samples at each temperature of the run, hottest first, or None where there is none.
    """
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
    """Return the log of the total weight of the known states and their spin reversals, a lower bound on log Z."""
    states = model.known_states
    if model.spins_can_flip:
        states = np.concatenate([states, -states])
    return float(logsumexp(log_weights(model, np.unique(states, axis=0)))) if len(states) else -math.inf


def with_free_energy(model: SpinModel, result: Result, log_partition: LogPartition) -> Result:
    """Add `log_partition` and `entropy` to a result, or mark it as unconverged if they show it to be wrong.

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
