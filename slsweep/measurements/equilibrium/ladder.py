"""Equilibrium averages of disorder instances, each sampled at all its temperatures by one parallel tempering run.

A *ladder* is the set of temperatures of one parallel tempering run, and each of them is a *rung*. A *level* is a
requested value of β or of the fugacity, and a *line* is one disorder instance at several levels. A *point* is one
instance at one level, and a *study* is all the instances of one size. A *group* is the lines that one worker process
runs together. `sampling/ladder/run.py` says how a ladder is run and when it has converged.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains.gpu import gpu_layout
from slsweep.chains.layout import layout_for
from slsweep.devices import no_gpu
from slsweep.exact.costs import BURN_IN_SAMPLES, cheaper_tree
from slsweep.kernels.ladder.rules import RUNGS_IN_PART, SWEEPS_PER_SWAP
from slsweep.measurements.equilibrium.eliminated import EliminatedAverages
from slsweep.measurements.equilibrium.free_energy import hot_anchor, on_ladder
from slsweep.measurements.equilibrium.plan import plan
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.line_section import MANY_INSTANCES, stored_resolution
from slsweep.measurements.protocol import Computation, Cost, Line, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.convergence import r_hat
from slsweep.sampling.ladder.engines import CpuEngine, Engine, GpuEngine
from slsweep.sampling.ladder.lines import (
    advance_runs,
    begin_run,
    coldest,
    inverse_temperatures,
    ladder_estimates,
    ladder_tables,
    of_one_hamiltonian,
    window_series,
)
from slsweep.sampling.ladder.run import LadderRun
from slsweep.sampling.ladder.tables import RungTallies
from slsweep.sampling.samplers import samplers_to_try
from slsweep.schema.section import Grouping, Study
from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import FINE

_LEAST_ESS = 100
"""The default effective sample size of an instance falls as the instances grow in number, but never below this."""

_MOST_COPIES = 32
"""On a GPU, each of a few instances runs on up to this many independent ladders, since a GPU has room for hundreds."""

_GPU_SITES, _GPU_LADDERS = 1 << 22, 4096
"""A group on the GPU holds at most this many sites and ladders, unless one line alone has more. That keeps its
worker under 2 GB."""

_LADDERS_BEGUN_AT_ONCE = 128
"""Choosing a ladder's rungs takes milliseconds, so a large group begins in steps between which it can be stopped."""

_CORES_IN_A_CARD = 100
"""Roughly how many CPU cores match the speed of one GPU. Only forecasts use it."""


def grouping(model: SpinModel, settings: Equilibrium, study: Study) -> Grouping | None:
    """Decide whether the points of a study run on ladders. `model` is its first instance at its coldest level.

    Return None if each point should run alone: because its exact values are cheap or were asked for, or because a
    ladder would be slower or cannot give what the settings ask. On a GPU, settings that a ladder cannot serve raise
    InputError.
    """
    if _is_better_solved(model, settings, study):
        return None
    if settings.free_energy and (len(model.known_states) or model.untempered_log_odds is not None):
        if study.device == "gpu":
            raise no_gpu("the card gives no `free_energy` with known states, or with a fugacity for each site")
        return None  # these cases need terms of the free energy that only a point run on its own measures
    if study.device == "cpu":
        # `auto` lists no tempering for the largest models, and lists cluster moves first where they do better.
        samplers = samplers_to_try(model, settings.sampler)
        suits = "tempering" in samplers and "cluster" not in samplers
        return Grouping(share_levels=True, most_lines=1) if suits else None
    if settings.requests.rows:
        raise no_gpu("the card measures no `observables`, `order_bins` or `distances`")
    if settings.sampler not in ("auto", "tempering"):
        raise no_gpu(f'the card samples by tempering, and not with sampler = "{settings.sampler}"')
    gpu_layout(model)  # this refuses a model that the GPU kernels cannot sample
    ladders = min(_GPU_LADDERS, _GPU_SITES // model.n)
    share_levels = study.instances >= MANY_INSTANCES
    return Grouping(share_levels, most_lines=max(1, ladders // _copies(study)), gpus=1)


def _is_better_solved(model: SpinModel, settings: Equilibrium, study: Study) -> bool:
    """Say whether enumeration or variable elimination should serve the study in place of a ladder.

    For a point that runs alone, the cost of elimination is compared with that of all its samples. Here it is compared
    with one level's share of the cost of a ladder, whose burn-in serves all the levels.
    """
    single_point_method = plan(model, settings.model_copy(update={"free_energy": False}))
    if isinstance(single_point_method, EliminatedAverages) and settings.method == "auto":
        samples = max(_ess_of_an_instance(settings, study), BURN_IN_SAMPLES / study.levels)
        return cheaper_tree(model, samples) is not None
    return not isinstance(single_point_method, SampledAverages)


def _ess_of_an_instance(settings: Equilibrium, study: Study) -> float:
    """Return the effective samples to collect for each disorder instance. A number that the user gave is kept.

    The error of a disorder average is mostly the scatter between instances, so more instances need fewer samples each.
    Beyond `MANY_INSTANCES` instances the default therefore falls as one over their number, down to `_LEAST_ESS`.
    """
    if "ess" in settings.model_fields_set:
        return settings.ess
    return max(_LEAST_ESS, settings.ess * MANY_INSTANCES / max(study.instances, MANY_INSTANCES))


def _copies(study: Study) -> int:
    """Return how many independent tempering runs each instance gets. A GPU with few instances has room for several."""
    if study.device == "gpu" and study.instances < MANY_INSTANCES:
        return max(1, _MOST_COPIES // study.instances)
    return 1


def _ladder_cost(model: SpinModel, levels: int, ess: float) -> Cost:
    """Forecast the seconds and bytes of one parallel tempering run on one core. No result depends on this.

    `levels` is the number of requested temperatures, and `ess` is the effective sample size wanted at each. The
    constants are those of the ±J spin glass on the cubic lattice. With n sites it needs about √n/6 rungs besides the
    requested ones, and the larger of 600·√n sweeps to converge and 30 sweeps for each effective sample.
    """
    layout = layout_for(model)
    # The kernels sweep `RUNGS_IN_PART` rungs at once, and `sweep_seconds` is the time for one such block.
    rung_blocks = math.ceil((levels + math.sqrt(model.n) / 6) / RUNGS_IN_PART)
    sweeps = max(600 * math.sqrt(model.n), 30 * ess)
    # The time includes 8 ms of overhead. The memory is 64 bytes for each site and block, plus the kernels' tables.
    return Cost(
        8e-3 + sweeps * rung_blocks * layout.sweep_seconds(model), 64 * rung_blocks * model.n + layout.memory(model)
    )


class LadderAverages(Computation[list[LadderRun]]):
    """Equilibrium averages from one parallel tempering run for each disorder instance in a group.

    Each run has its own seed, so its results do not depend on which other instances are in the group.
    """

    def __init__(self, lines: Sequence[Line], settings: Equilibrium, study: Study) -> None:
        """Prepare one tempering run for each of the `lines`, which each hold one instance at several temperatures.

        Replica exchange needs the same Hamiltonian at every temperature. But a model that is built by a user's Python
        function may have couplings or fields that change with β. Such a line is split wherever they change, and each
        part gets its own run and seed. The coldest model of each run supplies its Hamiltonian to the kernels.
        """
        self._lines = [
            Line(models, stream(line.seed, k))
            for line in lines
            for k, models in enumerate(of_one_hamiltonian(line.models))
        ]
        self._settings = settings
        self._study = study
        self._copies = _copies(study)
        self._ess = _ess_of_an_instance(settings, study)
        self._models = [coldest(line.models) for line in self._lines]

    @cached_property
    def _engine(self) -> Engine:
        """The kernels that advance the tempering runs, on the GPU or on one core. Making them builds their tables."""
        if self._study.device == "gpu":
            return GpuEngine(self._models)
        return CpuEngine(self._models, self._settings.requests)

    @property
    def cost(self) -> Cost:
        """A rough forecast of the seconds and bytes. A core runs the ladders in turn, and a GPU many at once."""
        one = _ladder_cost(self._models[0], len(self._lines[0].models), self._ess / self._copies)
        ladders = len(self._lines) * self._copies
        in_turn = max(1, ladders / _CORES_IN_A_CARD) if self._study.device == "gpu" else ladders
        return Cost(one.seconds * in_turn, one.memory * ladders)

    def start(self, seed: SeedSequence, shard: int) -> list[LadderRun]:
        """Return an empty list of runs. `advance` begins them, each from the seed of its own instance."""
        return []

    def advance(self, state: list[LadderRun]) -> list[LadderRun]:
        """Start the next tempering runs or, once all have started, continue them and test them for convergence."""
        if len(state) < len(self._lines):
            stop = min(len(state) + _LADDERS_BEGUN_AT_ONCE, len(self._lines))
            return state + [self._begin(index) for index in range(len(state), stop)]
        running = [run for run in state if not run.finished]
        advance_runs(self._engine, state, self._ess, self._settings.max_sweeps)
        for run in running:
            if run.finished:  # its states are no longer needed, and would only swell the checkpoints
                run.words = run.words[:, :, :0].copy()
                run.generators = run.generators[:, :0].copy()
        return state

    def done(self, state: list[LadderRun]) -> bool:
        """Say whether every instance's tempering run has begun, and has since converged or used up `max_sweeps`."""
        return len(state) == len(self._lines) and all(run.finished for run in state)

    def _begin(self, index: int) -> LadderRun:
        """Start the tempering run of the line with this `index`.

        If the free energy is wanted, the ladder extends to a high temperature at which Z is known. Every rung is then
        measured, so that reweighting can carry log Z from there to the requested temperatures.
        """
        line = self._lines[index]
        rng = np.random.default_rng(line.seed)
        betas = inverse_temperatures(line.models)
        needs_log_z = self._settings.free_energy
        if needs_log_z:
            betas = np.append(betas, np.nan_to_num(hot_anchor(self._models[index]), neginf=betas.min()))
        run = begin_run(self._engine, index, betas, rng, self._copies, want_all=needs_log_z)
        resolution = FINE if needs_log_z else stored_resolution(self._study.instances)
        run.tallies = RungTallies.of(self._models[index], self._settings.requests, resolution)
        return run

    def results(self, state: list[LadderRun]) -> list[Result]:
        """Return the results at all the temperatures of the first instance, then those of the second, and so on."""
        return [result for index, run in enumerate(state) for result in self._results(index, run)]

    def _results(self, index: int, run: LadderRun) -> list[Result]:
        """Return a result for each model of one line. The estimates of an unconverged rung are only diagnostics."""
        models = self._lines[index].models
        values = ladder_estimates(self._models[index], run, self._settings.requests)
        columns = {name: column.T.tolist() for name, column in values.items()}
        series = window_series(self._models[index], run)
        tables = ladder_tables(self._models[index], run)
        results = []
        rung_of_each_model = np.searchsorted(run.rungs[run.wanted], inverse_temperatures(models))
        for rung in rung_of_each_model.tolist():
            estimates = {name: column[rung] for name, column in columns.items()}
            diagnostics = {
                "equilibrium_sampler": "tempering",
                "ess": run.ess[rung],
                "rhat": r_hat(run.agreeing_ess[rung]),
                "burn_in": SWEEPS_PER_SWAP * run.window.start,
                "site_updates": models[0].n * run.chain_sweeps / len(models),
            }
            windows = {name: values[rung] for name, values in series.items()}
            if run.converged[rung]:
                status = Status.CONVERGED if run.ess[rung] >= self._ess else Status.PARTIAL
                results.append(Result(status, estimates | diagnostics, last=windows, table=tables[rung]))
            else:
                results.append(Result(Status.UNCONVERGED, diagnostics, last=estimates | windows))
        return on_ladder(models, results, tables) if self._settings.free_energy else results
