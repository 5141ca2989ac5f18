"""Runs tasks, in an actor or in the driver's process. However a unit is cut, its steps are those of `complete`."""

import gc
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep import limits, measurements
from slsweep.errors import InputError
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.line_section import stored_resolution
from slsweep.measurements.protocol import Computation, Line, Measurement, Result
from slsweep.runner.groups import Group
from slsweep.runner.tasks import Batch, Failure, Forecasting, Outcome, Paused, Piece, Task, reserved_bytes
from slsweep.schema.section import Section
from slsweep.store.checkpoints import MERGED, Saved
from slsweep.store.columns import Block, BlockBuilder
from slsweep.store.layout import points_at
from slsweep.sweep import Point, Sweep, instance_hash

_COLLECTION_SECONDS = 60.0
"""The least time between two garbage collections that a worker asks for.

Python collects by the number of new objects, and not by their size. So the large arrays of finished points would
otherwise pile up wherever a cycle of references holds them.
"""
_PROBE_SECONDS = 0.2

Plan = Callable[[Any, Section], Measurement]


@dataclass(frozen=True)
class Job:
    """All that a worker needs, sent to it once."""

    sweep: Sweep
    variants: Sequence[Section]
    plan: Plan
    groups: Sequence[Mapping[int, Group]]
    """For each variant, the units that hold several points."""


class _TooBigError(Exception):
    """The unit needs the memory in `args`, which is more than this worker reserved."""


@contextmanager
def timing_compilation(seconds: list[float], clock: Callable[[], float] = perf_counter) -> Iterator[None]:
    """Append to `seconds` the time of each compilation, or load from the cache, that numba makes in this thread."""
    from numba.core import event

    thread = threading.get_ident()
    starts: list[float] = []  # compilations nest

    class Timer(event.Listener):
        def on_start(self, _: object) -> None:
            if threading.get_ident() == thread:
                starts.append(clock())

        def on_end(self, _: object) -> None:
            if threading.get_ident() == thread:
                started = starts.pop()
                if not starts:
                    seconds.append(clock() - started)

    with event.install_listener("numba:compiler_lock", Timer()):
        yield


class Worker:
    """Runs the tasks of one job. Setting `interrupted` makes it hand its task back after the round at hand."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._until = 0.0
        self._latest: dict[tuple[int, int], Computation] = {}
        self._hashes: dict[int, int] = {}
        """The hash of each point's instance, for the unit that was planned last."""
        self.interrupted = threading.Event()
        self._collected = perf_counter()

    def run(self, task: Task) -> Outcome:
        started, cpu_started = perf_counter(), thread_time()
        compiling: list[float] = []
        self._until = started + (_PROBE_SECONDS if isinstance(task, Forecasting) else task.seconds)
        with timing_compilation(compiling):
            outcome = self._probe(task) if isinstance(task, Forecasting) else self._compute(task)
        if perf_counter() > self._collected + _COLLECTION_SECONDS:
            gc.collect()
            self._collected = perf_counter()
        outcome.seconds, outcome.cpu_seconds = perf_counter() - started - sum(compiling), thread_time() - cpu_started
        return outcome

    def _due(self) -> bool:
        return perf_counter() > self._until or self.interrupted.is_set()

    def _probe(self, task: Forecasting) -> Outcome:
        outcome, job = Outcome(), self._job
        for number, point in zip(task.points.tolist(), points_at(job.sweep.dims, task.points), strict=True):
            try:
                cost = self.planned(task.variant, number, point).cost
            except Exception:  # the unit will fail again when it runs, and be recorded then
                break
            outcome.costs.append((cost.seconds, cost.memory))
            if self._due():
                break
        return outcome

    def planned(self, variant: int, number: int, point: Point) -> Computation:
        """Return a unit's computation.

        The latest group's is kept, since a long one comes back many times and its tables take a while to make.
        """
        sweep, settings = self._job.sweep, self._job.variants[variant]
        if (group := self._job.groups[variant].get(number)) is None:
            model = sweep.model(point)
            self._latest.clear()
            self._hashes = {number: instance_hash(model)}
            return self._job.plan(model, settings)
        if (variant, number) not in self._latest:
            self._latest.clear()
            members = [line.members(sweep) for line in group.lines]
            lines = [Line([sweep.model(own) for own in line], sweep.seed_of(line[0], settings)) for line in members]
            models = (model for line in lines for model in line.models)
            self._hashes = dict(zip(group.places, map(instance_hash, models), strict=True))
            self._latest[variant, number] = settings.plan_group(lines, group.lines[0].study)
        return self._latest[variant, number]

    def seed_of(self, variant: int, number: int) -> SeedSequence:
        (point,) = points_at(self._job.sweep.dims, [number])
        return self._job.sweep.seed_of(point, self._job.variants[variant])

    def solved_together(
        self, variant: int, points: NDArray[np.intp], reserved: float, is_due: Callable[[], bool]
    ) -> Block | None:
        """Return the results of the first `points` if they are enumerated, or None if they must run one by one."""
        from slsweep.runner.exact_lines import solve_lines  # the driver imports this module, and needs no numba

        job = self._job
        if points.size < 2 or job.plan is not measurements.plan:
            return None
        if not job.groups[variant].keys().isdisjoint(points.tolist()):
            return None
        try:
            return solve_lines(job.sweep, job.variants[variant], points, reserved, is_due)
        except Exception:  # one by one, only the point that is to blame will fail
            return None

    def _compute(self, task: Batch | Piece) -> Outcome:
        if isinstance(task, Batch):
            block = self.solved_together(task.variant, task.points, task.reserved.memory, self._due)
            if block is not None:
                return Outcome(taken=block.points.size, finished=block.points.size, block=block)
        sweep, settings, outcome = self._job.sweep, self._job.variants[task.variant], Outcome()
        numbers = task.points.tolist() if isinstance(task, Batch) else [task.point]
        groups = self._job.groups[task.variant]
        rows = BlockBuilder(settings, sweep.family, sum(len(groups[k].points) if k in groups else 1 for k in numbers))
        for number, point in zip(numbers, points_at(sweep.dims, numbers), strict=True):
            try:
                results = self._unit(task, number, point)
                if isinstance(results, Paused):
                    outcome.paused = results
                else:
                    places = groups[number].places if number in groups else [number]
                    for place, result in zip(places, results, strict=True):
                        if place >= 0:
                            rows.add(place, self._trimmed(settings, point, result), self._hashes[place])
                    outcome.finished += 1
            except _TooBigError as error:
                (outcome.memory,) = error.args
                break
            except InputError as error:
                outcome.failures[number] = Failure(str(error), final=True)
            except Exception:
                outcome.failures[number] = Failure(traceback.format_exc())
            outcome.taken += 1
            if outcome.paused or self._due():
                break
        outcome.block = rows.block()
        return outcome

    def _trimmed(self, settings: Section, point: Point, result: Result) -> Result:
        """Keep less of one among many instances: large matrices for the first only, and a coarse table."""
        if result.table:
            from slsweep.sampling.tabulation import at_resolution  # the driver imports this module, and needs no numba

            result.table = at_resolution(result.table, stored_resolution(len(self._job.sweep.dims.get("instance", ()))))
        if isinstance(settings, Covariance) and point.get("instance"):
            kept = settings.keeps_matrices(self._job.sweep.n_sites(point), first_instance=False)
            result.matrices = result.matrices if kept else {}
        return result

    def _unit(self, task: Batch | Piece, number: int, point: Point) -> list[Result] | Paused:
        sweep, settings = self._job.sweep, self._job.variants[task.variant]
        measurement = self.planned(task.variant, number, point)
        cost, shards = measurement.cost, measurement.shards
        if reserved_bytes(cost.memory) > task.reserved.memory:
            raise _TooBigError(cost.memory)
        limits.check_memory(cost.memory, f"[{settings.name}]")
        seed = sweep.seed_of(point, settings)
        if isinstance(task, Piece):
            states = {shard: saved.state() for shard, saved in task.states.items()}
            wanted: Sequence[int] = () if task.shard == MERGED else (task.shard,)
        elif shards > 1 and cost.seconds > task.seconds:
            return Paused(number, shards, {})
        else:
            states, wanted = {}, range(shards)
        for shard in wanted:
            state = states[shard] if shard in states else measurement.start(seed, shard)
            states[shard], done = self._advance(measurement, state)
            if not done or len(wanted) < shards or (shard + 1 < shards and self._due()):
                return Paused(number, shards, {k: Saved.of(shards, done or k < shard, states[k]) for k in states})
        merged = states[MERGED] if MERGED in states else measurement.merge([states[k] for k in range(shards)])
        merged, done = self._advance(measurement, merged)
        if done:
            return measurement.results(merged)
        return Paused(number, shards, {MERGED: Saved.of(shards, False, merged)})

    def _advance(self, measurement: Computation, state: Any) -> tuple[Any, bool]:
        """Advance until the state is done or time is up. One round is always run, so that every task gets somewhere."""
        while not measurement.done(state):
            state = measurement.advance(state)
            if self._due():
                return state, measurement.done(state)
        return state, True
