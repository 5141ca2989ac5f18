"""Begin the ladders of lines, advance them, and read their averages.

A *line* is one Hamiltonian at several *levels*, which are values of β or the fugacity.
`run.py` says when a ladder has converged, and `rungs.py` how its rungs are chosen.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slsweep.aliases import Reals
from slsweep.chains.packed import random_bits, rotated
from slsweep.kernels.ladder.rules import MOMENTS, REPLICAS, RUNGS_IN_PART
from slsweep.models import Ising, SpinModel
from slsweep.sampling.convergence import pair_means
from slsweep.sampling.errors import frozen_share, with_errors
from slsweep.sampling.ladder.engines import Engine
from slsweep.sampling.ladder.run import Goal, LadderRun, close_window
from slsweep.sampling.ladder.rungs import choose_rungs
from slsweep.sampling.starts import START_GROUPS, opposed_starts
from slsweep.sampling.tabulation import conditions_of
from slsweep.schema.observables import Requests
from slsweep.schema.quantities import WINDOWED, ThermalMeans
from slsweep.stats.energy_tables import Conditions, EnergyTable

CHAINS_IN_BUDGET = 128
"""`max_sweeps` is the budget of one among so many chains. A ladder's fewer replicas share the budget of them all."""

_EMPTY = -60.0
"""A log fugacity at which no site is ever occupied, since chances have 70 binary digits. It stands for log 0."""

_LANES_OF_ALL_STARTS = 2 * START_GROUPS
"""So many consecutive lanes of `opposed_starts` hold two states of each group."""


def of_one_hamiltonian(models: Sequence[SpinModel]) -> list[list[SpinModel]]:
    """Split the models into lines, wherever more than the level changes, as it may in a user's function."""
    lines = [[models[0]]]
    for model in models[1:]:
        if _differ_only_in_level(lines[-1][0], model):
            lines[-1].append(model)
        else:
            lines.append([model])
    return lines


def _differ_only_in_level(first: SpinModel, second: SpinModel) -> bool:
    """Say whether two models have the same graph, couplings, fields, known states and order parameter."""

    def parts(model: SpinModel) -> list[Any]:
        if isinstance(model, Ising):
            fields = model.field
        else:
            log_odds = model.site_log_odds
            fields = np.round(log_odds - log_odds.max(), 12)
        own = [fields, model.offset, model.known_states]
        if first.network is second.network and first.order.kind == second.order.kind:
            return own
        matrix = model.network.csr
        return [*own, matrix.indptr, matrix.indices, matrix.data, model.order.kind, model.order.classes]

    return all(map(np.array_equal, parts(first), parts(second)))


def coldest(models: Sequence[SpinModel]) -> SpinModel:
    """Return the model with the largest β or fugacity."""
    return max(models, key=lambda model: model.level)


def inverse_temperatures(models: Sequence[SpinModel]) -> Reals:
    """Return the rung of each model of a line: its β, or the logarithm of its fugacity."""
    levels = np.array([model.level for model in models])
    return np.maximum(coldest(models).inverse_temperature(levels), _EMPTY)


def begin_run(
    engine: Engine, index: int, wanted: Reals, rng: np.random.Generator, copies: int = 1, want_all: bool = False
) -> LadderRun:
    """Choose the rungs for the engine's model number `index`, and put its chains in their opposed starts.

    The `wanted` rungs are among them, and there are at least so many independent `copies` of the ladder. A known
    state would melt if it started only on hot rungs, and the coldest rung of one copy has room for two. So more
    copies are made where that is needed to start each of them there. With `want_all`, every rung is measured.
    """
    layout = engine.layout(index)
    wanted = np.unique(wanted)
    starts = opposed_starts(layout.model, 64, rng, layout)[0, :, 0]
    rungs, hot_rungs = choose_rungs(layout, wanted, starts, rng)
    wanted = rungs if want_all else wanted
    arrangements = 64 // _LANES_OF_ALL_STARTS
    copies = max(copies, min(math.ceil(len(layout.model.known_states) / 2), arrangements))
    shifts = _LANES_OF_ALL_STARTS * (np.arange(copies) % arrangements)
    words = layout.words_of(np.array([rotated(starts, shift) if shift else starts for shift in shifts.tolist()]))
    words = np.repeat(words[:, None], rungs.size // RUNGS_IN_PART, axis=1)
    generators = random_bits(rng, (copies, *engine.generator_shape))
    return LadderRun.begin(rungs, hot_rungs, np.searchsorted(rungs, wanted), words, generators, engine.moments)


def advance_runs(engine: Engine, runs: Sequence[LadderRun], ess: float, max_sweeps: int) -> None:
    """Carry the runs on for about a second in all, and test each that has completed a window.

    A run ends once it has converged and holds `ess` effective samples at each wanted rung, or has spent its budget.
    """
    engine.advance(runs)
    for run, model in zip(runs, engine.models, strict=True):
        if not run.finished and run.window.rounds_done == run.window.rounds:
            budget = max_sweeps * max(1, CHAINS_IN_BUDGET // (REPLICAS * len(run.words)))
            by_overlap = model.order.kind == "overlap"
            close_window(run, Goal(ess, budget, symmetric=model.flip_symmetric, order_is_overlap=by_overlap))


def ladder_tables(model: SpinModel, run: LadderRun) -> list[EnergyTable | None]:
    """Return the table for reweighting of each wanted rung that has converged, and None for the others."""
    if not (run.tallies and run.tallies.by_rung):
        return [None] * run.wanted.size
    overlap2 = run.window.means[MOMENTS.index("overlap2")].mean(axis=(1, 2))
    excitations = frozen_share({"overlap2": overlap2}, model.n)
    shared = {"tempered": True, "flip_chance": 1.0} | conditions_of(model)
    tables: list[EnergyTable | None] = []
    for rung, beta in enumerate(run.rungs[run.wanted]):
        own = {"ess": run.ess[rung], "independent": run.ess[rung], "overlap2": overlap2[rung]}
        conditions = Conditions(beta=beta, excitation=excitations[rung], **own, **shared)
        is_usable = run.converged[rung] and beta > _EMPTY
        tables.append(EnergyTable(model.family, conditions, run.tallies.by_rung[rung]) if is_usable else None)
    return tables


def ladder_estimates(model: SpinModel, run: LadderRun, requests: Requests) -> dict[str, Reals]:
    """Return every quantity and its error, from the run's last window. Their last axis is the wanted rung.

    The jackknife's units are the two pairs of replicas in each block of time, because a pair shares its overlap.
    """
    means = run.window.means
    units = pair_means(means.swapaxes(2, 3)).swapaxes(2, 3).reshape(*means.shape[:2], -1)
    if model.flip_symmetric:
        units[MOMENTS.index("magnetization")] = 0
    named = dict(zip(MOMENTS, units, strict=False)) | requests.by_name(units[len(MOMENTS) :])
    thermal = ThermalMeans.of(model, named, run.rungs[run.wanted, None])
    return with_errors(thermal, run.ess[:, None], own=tuple(requests.shapes), unbiased=True)


def window_series(model: SpinModel, run: LadderRun) -> dict[str, Reals]:
    """Return the quantities that show the approach to equilibrium, each as (wanted rung, window)."""
    thermal = ThermalMeans.of(model, run.series.means, run.rungs[run.wanted, None])
    served = (name for name, quantity in WINDOWED.items() if quantity.variable.serves(model.family))
    return {f"window_{name}": WINDOWED[name].formula(thermal) for name in served}
