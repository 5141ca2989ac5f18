"""`[equilibrium]` for a group of points: each instance runs all its temperatures on one tempering ladder.

A *level* is a value of β or of the fugacity, and a *line* is one instance at several levels. A *study* is all the
instances of one size. `sampling/ladder/run.py` says how a ladder is run and when it has converged.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.aliases import Reals
from slsweep.chains.gpu import gpu_layout
from slsweep.chains.layout import WeightedLayout, layout_for
from slsweep.chains.packed import random_bits
from slsweep.devices import no_gpu
from slsweep.exact.orders import BURN_IN_SAMPLES, cheaper_tree
from slsweep.kernels.ladder.rules import MOMENTS, REPLICAS, RUNGS_IN_PART, SWEEPS_PER_SWAP
from slsweep.measurements.equilibrium.eliminated import EliminatedAverages
from slsweep.measurements.equilibrium.plan import plan
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import MANY_INSTANCES, Equilibrium
from slsweep.measurements.protocol import Computation, Cost, Line, Result, stream
from slsweep.models import Ising, SpinModel
from slsweep.sampling.errors import with_errors
from slsweep.sampling.ladder.engines import CpuEngine, Engine, GpuEngine
from slsweep.sampling.ladder.run import Goal, LadderRun, close_window
from slsweep.sampling.ladder.rungs import choose_rungs
from slsweep.sampling.samplers import automatic_samplers
from slsweep.sampling.starts import opposed_starts
from slsweep.schema.quantities import ThermalMeans
from slsweep.schema.section import Grouping, Study
from slsweep.schema.variables import Status

_LEAST_ESS = 100
"""Unless `ess` is given, the instances share the samples of MANY_INSTANCES, but each gets at least this many."""

_CHAINS_OF_A_POINT = 128
"""Unless `max_sweeps` is given, a ladder's few replicas may do the work that so many chains of a lone point may."""

_MOST_COPIES = 32
"""On a GPU, each of a few instances runs on up to this many independent ladders, since a card has room for hundreds."""

_GPU_SITES, _GPU_LADDERS = 1 << 22, 4096
"""A group on the GPU holds at most so many sites and ladders, unless one line alone has more. That keeps its
worker under 2 GB."""

_EMPTY = -60.0
"""A log fugacity at which no site is ever occupied, since chances have 70 binary digits. It stands for log 0."""

_LADDERS_BEGUN_AT_ONCE = 128
"""Choosing a ladder's rungs takes milliseconds, so a large group begins in steps between which it can be stopped."""

_CORES_IN_A_CARD = 100
"""A rough ratio of speeds, for forecasts only."""


def grouping(model: SpinModel, settings: Equilibrium, study: Study) -> Grouping | None:
    """Decide whether the points of a study run on ladders. `model` is its first instance at its coldest level.

    Return None if each point should run alone: because its exact values are cheap or were asked for, or because a
    ladder would be slower or cannot give what the settings ask. On a GPU the latter raises InputError.
    """
    if _is_better_solved(model, settings, study):
        return None
    extras = settings.requests.shapes
    if study.device == "cpu":
        # `auto` lists no tempering for the largest models, and lists cluster moves first where they do better.
        samplers = automatic_samplers(model) if settings.sampler == "auto" else (settings.sampler,)
        suits = "tempering" in samplers and "cluster" not in samplers
        return Grouping(share_levels=True, most_lines=1) if suits and not extras else None
    if extras:
        raise no_gpu("the card measures no `observables`, `order_bins` or `distances`")
    if settings.sampler not in ("auto", "tempering"):
        raise no_gpu(f'the card samples by tempering, and not with sampler = "{settings.sampler}"')
    gpu_layout(model)  # this refuses a model that the card cannot serve
    ladders = min(_GPU_LADDERS, _GPU_SITES // model.n)
    share_levels = study.instances >= MANY_INSTANCES
    return Grouping(share_levels, most_lines=max(1, ladders // _copies(study)), gpus=1)


def _is_better_solved(model: SpinModel, settings: Equilibrium, study: Study) -> bool:
    """Say whether enumeration or variable elimination should serve the study in place of a ladder.

    A lone point weighs elimination against all its own samples. Here it competes with one level's share of a ladder.
    """
    alone = plan(model, settings)
    if isinstance(alone, EliminatedAverages) and settings.method == "auto":
        return (
            cheaper_tree(model, max(_ess_of_an_instance(settings, study), BURN_IN_SAMPLES / study.levels)) is not None
        )
    return not isinstance(alone, SampledAverages)


def _ess_of_an_instance(settings: Equilibrium, study: Study) -> float:
    if "ess" in settings.model_fields_set:
        return settings.ess
    return max(_LEAST_ESS, settings.ess * MANY_INSTANCES / max(study.instances, MANY_INSTANCES))


def _copies(study: Study) -> int:
    """Return the number of independent ladders that each line runs on."""
    if study.device == "gpu" and study.instances < MANY_INSTANCES:
        return max(1, _MOST_COPIES // study.instances)
    return 1


def _ladder_cost(model: SpinModel, levels: int, ess: float) -> Cost:
    """Forecast one ladder on one core. No result depends on this.

    The numbers are those of the cubic ±J glass, which takes about √n/6 extra rungs, 600·√n sweeps to converge and
    30 sweeps for each further effective sample.
    """
    degree = model.network.mean_degree
    word_seconds = 1e-9 * (14 + 1.0 * degree if layout_for(model) is WeightedLayout else 2.5 + 0.4 * degree)
    words = model.n * math.ceil((levels + math.sqrt(model.n) / 6) / RUNGS_IN_PART)
    sweeps = max(600 * math.sqrt(model.n), 30 * ess)
    return Cost(8e-3 + sweeps * words * word_seconds, 64 * words + 48 * model.n * degree)


def _of_one_hamiltonian(line: Line) -> list[Line]:
    """Split a line wherever more than the level changes, as it may in a user's function."""
    parts = [[line.models[0]]]
    for model in line.models[1:]:
        if _differ_only_in_level(parts[-1][0], model):
            parts[-1].append(model)
        else:
            parts.append([model])
    return [Line(models, stream(line.seed, k)) for k, models in enumerate(parts)]


def _differ_only_in_level(first: SpinModel, second: SpinModel) -> bool:
    """Say whether two models have the same graph, couplings, fields, known states and order parameter."""

    def parts(model: SpinModel) -> list[Any]:
        log_odds = model.site_log_odds
        fields = model.field if isinstance(model, Ising) else np.round(log_odds - log_odds.max(), 12)
        own = [fields, model.offset, model.known_states]
        if first.network is second.network and first.order.kind == second.order.kind:
            return own
        matrix = model.network.csr
        return [*own, matrix.indptr, matrix.indices, matrix.data, model.order.kind, model.order.classes]

    return all(map(np.array_equal, parts(first), parts(second)))


class LadderAverages(Computation[list[LadderRun]]):
    """A ladder for each line, seeded by that line alone, so that its values do not depend on the rest of the group."""

    def __init__(self, lines: Sequence[Line], settings: Equilibrium, study: Study) -> None:
        self._lines = [part for line in lines for part in _of_one_hamiltonian(line)]
        self._study = study
        self._copies = _copies(study)
        self._ess = _ess_of_an_instance(settings, study)
        self._max_sweeps = settings.max_sweeps
        if "max_sweeps" not in settings.model_fields_set:
            self._max_sweeps *= max(1, _CHAINS_OF_A_POINT // (REPLICAS * self._copies))
        self._models = [max(line.models, key=lambda model: model.level) for line in self._lines]

    @cached_property
    def _engine(self) -> Engine:
        return (GpuEngine if self._study.device == "gpu" else CpuEngine)(self._models)

    @property
    def cost(self) -> Cost:
        one = _ladder_cost(self._models[0], len(self._lines[0].models), self._ess / self._copies)
        ladders = len(self._lines) * self._copies
        in_turn = max(1, ladders / _CORES_IN_A_CARD) if self._study.device == "gpu" else ladders
        return Cost(one.seconds * in_turn, one.memory * ladders)

    def start(self, seed: SeedSequence, shard: int) -> list[LadderRun]:
        return []

    def advance(self, state: list[LadderRun]) -> list[LadderRun]:
        """Begin the next ladders, or, once all are begun, run them on and test each that has completed a window."""
        if len(state) < len(self._lines):
            return state + [self._begin(k) for k in range(len(state), len(self._lines))[:_LADDERS_BEGUN_AT_ONCE]]
        self._engine.advance(state)
        for run, model in zip(state, self._models, strict=True):
            if not run.finished and run.window.rounds_done == run.window.rounds:
                by_overlap = model.order.kind == "overlap"
                close_window(
                    run, Goal(self._ess, self._max_sweeps, symmetric=model.flip_symmetric, order_is_overlap=by_overlap)
                )
        return state

    def done(self, state: list[LadderRun]) -> bool:
        return len(state) == len(self._lines) and all(run.finished for run in state)

    def _inverse_temperatures(self, index: int) -> Reals:
        levels = np.array([model.level for model in self._lines[index].models])
        return np.maximum(self._models[index].inverse_temperature(levels), _EMPTY)

    def _begin(self, index: int) -> LadderRun:
        """Choose the rungs of one line, and put its chains in their opposed starts."""
        model, layout = self._models[index], self._engine.layout(index)
        rng = np.random.default_rng(self._lines[index].seed)
        wanted = np.unique(self._inverse_temperatures(index))
        starts = opposed_starts(model, 1, 64, rng)[0, :, 0]
        rungs, hot_rungs = choose_rungs(layout, wanted, starts, rng)
        words = np.tile(layout.words_of(starts[None]), (self._copies, rungs.size // RUNGS_IN_PART, 1))
        generators = random_bits(rng, (self._copies, *self._engine.generator_shape))
        return LadderRun.begin(rungs, hot_rungs, np.searchsorted(rungs, wanted), words, generators)

    def results(self, state: list[LadderRun]) -> list[Result]:
        return [result for index, run in enumerate(state) for result in self._results(index, run)]

    def _results(self, index: int, run: LadderRun) -> list[Result]:
        """Return a result for each model of one line. The estimates of an unconverged rung are only diagnostics."""
        window = run.window
        values = _with_errors(self._models[index], run)
        columns = {name: column.tolist() for name, column in values.items()}
        replica_ess = run.ess / window.sums.shape[2]
        results = []
        for rung in np.searchsorted(run.rungs[run.wanted], self._inverse_temperatures(index)).tolist():
            own = {name: column[rung] for name, column in columns.items()}
            checks = {
                "equilibrium_sampler": "tempering",
                "ess": run.ess[rung],
                "rhat": math.sqrt(1 + 1 / replica_ess[rung]),
                "burn_in": SWEEPS_PER_SWAP * window.start,
            }
            if run.converged[rung]:
                status = Status.CONVERGED if run.ess[rung] >= self._ess else Status.PARTIAL
                results.append(Result(status, own | checks, max_sweeps=self._max_sweeps))
            else:
                results.append(Result(Status.UNCONVERGED, checks, last=own, max_sweeps=self._max_sweeps))
        return results


def _with_errors(model: SpinModel, run: LadderRun) -> dict[str, Reals]:
    """Every quantity and its error at each wanted rung, from the run's last window.

    The jackknife's units are the two pairs of replicas in each block of time, because a pair shares its overlap.
    """
    means = run.window.means
    units = ((means[:, :, 0::2] + means[:, :, 1::2]) / 2).reshape(*means.shape[:2], -1)
    if model.flip_symmetric:
        units[MOMENTS.index("magnetization")] = 0
    thermal = ThermalMeans.of(model, dict(zip(MOMENTS, units, strict=True)), run.rungs[run.wanted, None])
    return with_errors(thermal, run.ess[:, None], unbiased=True)
