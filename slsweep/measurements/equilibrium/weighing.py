"""The free energy of a sampled model, from auxiliary runs at other temperatures or within one phase.

The *main run* samples the model at its requested temperature, as it would without the setting `free_energy`. The
*auxiliary runs* then connect that temperature to an *anchor*, which is a β at which log Z is known. A *path* is such a
series of runs whose energy histograms overlap. The *weight* of a phase is its contribution to Z. The *known* phase
surrounds a state that the model supplies, such as a planted one, and the *found* phase is the one that chains reach
from other starts. See `free_energy.py` and `phases.py`.

Which run comes next depends on the results so far. So the procedure is written as a generator, which yields a
`PathStep` for each run that it needs and is sent that run's result. A checkpoint holds only those results, and the
generator is replayed on them. A *shard* is an independent set of chains within one run.
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.random import SeedSequence

from slsweep.measurements.equilibrium.free_energy import (
    SURE_SIGMAS,
    LogPartition,
    along_path,
    hot_anchor,
    hot_log_partition,
    known_log_weight,
    missing_steps,
    with_free_energy,
)
from slsweep.measurements.equilibrium.phases import PhaseAverages
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Computation, Cost, Line, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.schema.quantities import SITE_TERM
from slsweep.schema.section import Study
from slsweep.schema.variables import Status

_FIRST_STREAM = 1 << 29  # the random streams of the auxiliary runs are numbered from here, far above those of shards
_MOST_FILLINGS = 12
"""Runs are inserted into the gaps of a path at most this many times. A gap that remains is taken to be a jump of the
energy, which no further run would fill."""
_COOLINGS = 3
_COOLING = 1.5
"""A phase that holds too many states for Chib's method is cooled up to `_COOLINGS` times. Each time, β is multiplied by
`_COOLING`, or for the hardcore model `_COOLING` is added to log λ."""


@dataclass(frozen=True)
class PathStep:
    """A request for one auxiliary run, at the inverse temperature `beta`.

    Its `kind` is "whole" for a run over the whole state space, like the main run, or "ladder" for parallel tempering
    from the anchor to `beta`. The kinds "known", "found" and "all" are heat-bath runs from those starts of
    `PhaseAverages`. With `weigh`, such a run also estimates the weight of its phase by Chib's method.
    """

    kind: str
    beta: float
    weigh: bool = False


Found = TypeVar("Found")
Procedure = Generator[PathStep, Result, Found]


@dataclass
class Weighing:
    """The progress of one free energy calculation, as it is saved in a checkpoint.

    `own` is the state of the main run, and `is_merged` says whether its shards have been combined. `results` holds the
    result of the main run and then those of the finished auxiliary runs. `step` is the auxiliary run in progress, and
    `shards` holds the states of its shards. `outcome` is the final result, once no run is left.
    """

    seed: SeedSequence
    own: Any
    is_merged: bool = False
    results: list[Result] = field(default_factory=list)
    step: PathStep | None = None
    shards: list[Any] = field(default_factory=list)
    outcome: Result | None = None


class WithFreeEnergy(Measurement[Weighing]):
    """Measures the equilibrium averages of one model, and then makes the auxiliary runs that give its free energy.

    `keeping_states` wraps a measurement so that it also stores sampled states, if the setting `samples` asks for them.
    """

    def __init__(
        self, model: SpinModel, settings: Equilibrium, keeping_states: Callable[[Measurement], Measurement]
    ) -> None:
        """Plan the main run. The auxiliary runs use the `_bare` settings, which omit the optional observables."""
        self._model = model
        self._beta = float(model.inverse_temperature(model.level))
        self._keeping_states = keeping_states
        self._settings = _with_site_term(model, settings)
        self._bare = settings.model_copy(update={"observables": {}, "order_bins": 0, "distances": None, "samples": 0})
        self._own = keeping_states(SampledAverages(model, self._settings))
        self._latest: dict[tuple[PathStep, str], Computation] = {}
        self.shards = self._own.shards

    @property
    def cost(self) -> Cost:
        """A rough forecast. Reaching high temperature takes about √n/2 more runs, mostly cheaper than this one."""
        own = self._own.cost
        return Cost(own.seconds * (2 + math.sqrt(self._model.n) / 4), 2 * own.memory)

    def start(self, seed: SeedSequence, shard: int) -> Weighing:
        """Start one shard of the main run, and keep the seed for the auxiliary runs."""
        return Weighing(seed, self._own.start(seed, shard))

    def merge(self, states: Sequence[Weighing]) -> Weighing:
        """Merge the shards of the main run. The auxiliary runs then follow one after another in this one state."""
        return Weighing(states[0].seed, self._own.merge([state.own for state in states]), is_merged=True)

    def done(self, state: Weighing) -> bool:
        """Say whether a shard has finished the main run, or the merged state has finished all the runs."""
        return state.outcome is not None if state.is_merged else self._own.done(state.own)

    def finish(self, state: Weighing) -> Result:
        """Return the averages together with the free energy, which `advance` made after the last run."""
        assert state.outcome is not None
        return state.outcome

    def advance(self, state: Weighing) -> Weighing:
        """Do a few seconds of work on the main run or, once that is finished, on the current auxiliary run.

        The shards of the main run are advanced separately by the caller. Those of an auxiliary run are started and
        completed here, one after another. When a run ends, `_after` chooses the next one.
        """
        if not state.is_merged:
            state.own = self._own.advance(state.own)
            return state
        if state.step is None:  # the shards of the main run were just merged, and no auxiliary run is chosen yet
            return self._after(state, self._own.finish(state.own))
        seed = stream(state.seed, _FIRST_STREAM + len(state.results))
        computation = self._computation(state.step, seed)
        if state.shards and not computation.done(state.shards[-1]):
            state.shards[-1] = computation.advance(state.shards[-1])
        elif len(state.shards) < computation.shards:
            state.shards.append(computation.start(seed, len(state.shards)))
        else:
            (result,) = computation.results(computation.merge(state.shards))
            return self._after(state, result)
        return state

    def _after(self, state: Weighing, result: Result) -> Weighing:
        """Record the `result` of a finished run, and return a state that holds the next run, or else the final result.

        `_procedure` is a generator that yields each run that it needs. A generator cannot be saved in a checkpoint, so
        it is started afresh and sent all the results so far.
        """
        results = [*state.results, result]
        procedure = self._procedure(results[0])
        try:
            step = next(procedure)
            for earlier in results[1:]:
                step = procedure.send(earlier)
        except StopIteration as stop:
            return Weighing(state.seed, own=None, is_merged=True, outcome=_with_effort(stop.value, results))
        return Weighing(state.seed, own=None, is_merged=True, results=results, step=step)

    def _computation(self, step: PathStep, seed: SeedSequence) -> Computation:
        """Return the computation of an auxiliary run. The latest is cached, since its tables take a while to make."""
        key = step, repr(seed)
        if key not in self._latest:
            self._latest = {key: self._planned(step, seed)}
        return self._latest[key]

    def _planned(self, step: PathStep, seed: SeedSequence) -> Computation:
        """Build the computation for the auxiliary run that `step` requests.

        A run within one phase at the requested β may replace the main run as the final result. So only such a run
        measures all the observables that the user asked for.
        """
        from slsweep.measurements.equilibrium.ladder import LadderAverages  # avoids a circular import

        if step.kind == "ladder":
            return LadderAverages([Line([self._model], seed)], self._bare, Study(instances=1, levels=1, device="cpu"))
        if step.beta == self._beta and step.kind != "all":
            return self._keeping_states(PhaseAverages(self._model, self._settings, step.kind, step.weigh))
        model = self._model.at_level(float(self._model.level_at(step.beta)))
        if step.kind == "whole":
            return SampledAverages(model, self._bare)
        return PhaseAverages(model, self._bare, step.kind, step.weigh)

    def _procedure(self, own: Result) -> Procedure[Result]:
        """Yield the auxiliary runs that log Z needs, and return the main run's result `own` with the free energy.

        A path from high temperature is tried first, and then Chib's method. If the main run did not converge, or log Z
        shows that it missed the dominant phase, the weights of the found and the known phase are compared instead. That
        is possible only for a model with known states.
        """
        if own.status != Status.UNCONVERGED:
            log_partition = yield from self._from_hot_anchor("whole", own)
            if math.isnan(log_partition.value):  # the path may have met a first-order transition
                heat_bath_result = yield PathStep("all", self._beta, weigh=True)
                log_partition = yield from self._from_cold_anchor("all", heat_bath_result)
            own = with_free_energy(self._model, own, log_partition)
        if own.status == Status.UNCONVERGED and len(self._model.known_states):
            own = (yield from self._heavier_phase()) or own
        last = {name: value for name, value in own.last.items() if not name.startswith(SITE_TERM)}
        return replace(own, last=last)

    def _from_hot_anchor(self, kind: str, own: Result) -> Procedure[LogPartition]:
        """Find log Z by reweighting along a path of runs from high temperature to the run `own`.

        If any of these runs needs parallel tempering, the temperatures of a single tempering run serve as the whole
        path.
        """
        model = self._model
        anchor = hot_anchor(model)
        if anchor == self._beta:
            return hot_log_partition(model, anchor)
        if not _is_tempered(own):
            hottest = yield PathStep(kind, anchor)
            path = yield from self._path(kind, [own, hottest])
            if not _is_tempered(path[-1]):
                return self._joined(path, anchor, hot_log_partition(model, anchor))
        tempered = yield PathStep("ladder", self._beta)
        return LogPartition.in_result(model, tempered)

    def _path(self, kind: str, ends: list[Result]) -> Procedure[list[Result]]:
        """Add runs between the temperatures of the two `ends` until their energies overlap, and return all results.

        It yields each run that it needs, and stops early at one that does not converge or that needs tempering.
        """
        results = list(ends)
        for _ in range(_MOST_FILLINGS):
            tables = [result.table for result in results if result.table]
            for beta in missing_steps(tables) if len(tables) == len(results) else ():
                results.append((yield PathStep(kind, beta)))
                if results[-1].table is None or _is_tempered(results[-1]):
                    return results
            if len(results) == len(tables):
                break
        return results

    def _joined(self, path: list[Result], anchor: float, at_anchor: LogPartition) -> LogPartition:
        """Carry log Z from its known value at the β `anchor` to this point's, by reweighting the runs of the `path`.

        The result is NaN if any of them did not converge, and so kept no samples.
        """
        tables = [result.table for result in path if result.table]
        if len(tables) < len(path):
            return LogPartition()
        (at_own_beta,) = along_path(tables, anchor, at_anchor, self._beta)
        return at_own_beta

    def _from_cold_anchor(self, kind: str, own: Result) -> Procedure[LogPartition]:
        """Find the logarithm of a phase's weight by Chib's method, or NaN if that fails.

        The estimate of the phase's `own` run is used if it has one. Otherwise the phase is cooled until the method
        works, and a path of runs carries that estimate back to the requested temperature.
        """
        model = self._model
        weight = LogPartition.in_result(model, own)
        if not math.isnan(weight.value):
            return weight
        anchor, coldest = self._beta, own
        for _ in range(_COOLINGS):
            if coldest.table is None:
                break
            anchor = anchor * _COOLING if model.spins_can_flip else anchor + _COOLING
            coldest = yield PathStep(kind, anchor, weigh=True)
            at_anchor = LogPartition.in_result(model.at_level(float(model.level_at(anchor))), coldest)
            if not math.isnan(at_anchor.value):
                path = yield from self._path(kind, [own, coldest])
                return self._joined(path, anchor, at_anchor)
        return LogPartition()

    def _heavier_phase(self) -> Procedure[Result | None]:
        """Return the result of the found or the known phase, if its weight makes the other negligible, and else None.

        A phase of probability p adds about n·p to a susceptibility, so p must be below 1/(n·ess) to stay far below its
        error. An ordered phase also adds p to a fourth moment that is near 1/n² in a disordered one, so the known phase
        is neglected only if it is n times less probable still. If its weight cannot be estimated, the weight of the
        known states themselves serves as a lower bound.
        """
        model = self._model
        found = yield PathStep("found", self._beta, weigh=True)
        if found.table is None:
            return None
        known = yield PathStep("known", self._beta, weigh=True)
        if known.table is None:
            return None
        found_log_z = LogPartition.in_result(model, found)
        for method in (self._from_hot_anchor, self._from_cold_anchor):
            if math.isnan(found_log_z.value):
                found_log_z = yield from method("found", found)
        known_log_z = yield from self._from_cold_anchor("known", known)
        error = math.hypot(found_log_z.error, np.nan_to_num(known_log_z.error))
        margin = math.log(model.n * self._settings.ess) + SURE_SIGMAS * error
        if np.fmax(known_log_z.value, known_log_weight(model)) > found_log_z.value + margin:
            return with_free_energy(model, known, known_log_z)
        if found_log_z.value > known_log_z.value + margin + math.log(model.n):
            return with_free_energy(model, found, found_log_z)
        return None


def _with_effort(outcome: Result, runs: Sequence[Result]) -> Result:
    """Add the total cost of the `runs` to the `outcome`, and mark whether a larger budget could change it."""
    values = outcome.values | {"site_updates": sum(run.values["site_updates"] for run in runs)}
    is_cut_short = any(run.status == Status.PARTIAL for run in runs)
    status = Status.PARTIAL if is_cut_short and outcome.status == Status.CONVERGED else outcome.status
    final = outcome.final and all(run.status == Status.CONVERGED for run in runs)
    return replace(outcome, status=status, values=values, final=final)


def _is_tempered(result: Result) -> bool:
    """Say whether a run needed parallel tempering, because chains at its one temperature were too slow."""
    return result.values.get("equilibrium_sampler") == "tempering"


def _with_site_term(model: SpinModel, settings: Equilibrium) -> Equilibrium:
    """Return the settings with the further observable that the entropy needs where the sites' fugacities differ."""
    if (log_odds := model.untempered_log_odds) is None:
        return settings
    term = {SITE_TERM: lambda states: states @ log_odds / model.n}
    return settings.model_copy(update={"observables": settings.observables | term})
