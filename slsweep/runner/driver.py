"""One run of a sweep: find what is left, keep the workers fed, and write what they return."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from time import monotonic

import numpy as np

from slsweep import limits, measurements
from slsweep.devices import count_gpus
from slsweep.errors import InputError
from slsweep.runner import connection, slurm
from slsweep.runner.actors import ActorPool, pickled
from slsweep.runner.groups import Group, PointNumbers, form_groups, line_numbers, units_by_gpus
from slsweep.runner.pool import InProcess, Pool
from slsweep.runner.recorder import Recorder
from slsweep.runner.schedule import Schedule
from slsweep.runner.sizes import Sizes
from slsweep.runner.stopping import TIME_LIMIT, Stop
from slsweep.runner.tasks import Outcome
from slsweep.runner.worker import Job, Plan
from slsweep.store.layout import point_text, points_at
from slsweep.store.place import Place
from slsweep.store.tree import Tree
from slsweep.store.writer import Writer
from slsweep.sweep import Sweep, check_feasible

GRACE_SECONDS = 3.0
"""How long a stopping run waits for its workers' checkpoints."""
SLOW_SECONDS = 10.0
"""The progress line names the slowest point once it has run this long."""
_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Progress:
    """Counts are of this run's results: one for each variant of a section at each point. `done` includes `failed`.

    `checkpointed` counts the unfinished points, or groups of points, for which this run has saved a state.
    `slowest` names the unfinished point that has run the longest.
    """

    total: int
    done: int = 0
    failed: int = 0
    workers: int = 0
    seconds_left: float | None = None
    busy_seconds: float = 0.0
    stopped_by: str | None = None
    checkpointed: int = 0
    slowest: str | None = None

    def after(self, earlier: "Progress") -> "Progress":
        """Return this round's progress with the counts of the `earlier` rounds added."""
        return replace(
            self,
            total=earlier.total + self.total,
            done=earlier.done + self.done,
            busy_seconds=earlier.busy_seconds + self.busy_seconds,
        )


Watch = Callable[[Progress], None]
Rounds = Callable[[Sweep, Place], Iterable[Sweep]]
"""Gives the sweeps to compute in turn. Each is asked for under the store's lock, once the last is stored whole."""


def drive(
    sweep: Sweep,
    place: Place,
    stop: Stop,
    workers: int | None = None,
    address: str | None = None,
    watch: Watch = lambda progress: None,
    plan: Plan = measurements.plan,
    rounds: Rounds = lambda sweep, place: [sweep],
) -> Progress:
    """Compute what the store lacks of a sweep. Bad input is refused before the store changes or Ray starts.

    `workers` and `address` are those of `slsweep.run`. `watch` is called with the progress several times a second.
    A sweep with `[refine]` has several `rounds`. They share their workers, and none follows one with a failed point.
    """
    if address is None and workers != 0 and connection.JOB_VARIABLE in os.environ:
        address = "auto"  # the cluster to which this job was submitted
    _check_workers(workers, address)
    with place.lock(), ExitStack() as lasting:
        driver = _Driver(place, stop, workers, address, watch, plan, lasting)
        for current in rounds(sweep, place):
            driver.compute(current)
            if driver.progress.stopped_by or driver.progress.failed:
                break
        return driver.progress


class _Driver:
    """What lasts from one round to the next: the workers, the handling of signals, and the `progress` so far.

    The first two begin only when they are needed, and end when `lasting` closes.
    """

    def __init__(
        self,
        place: Place,
        stop: Stop,
        workers: int | None,
        address: str | None,
        watch: Watch,
        plan: Plan,
        lasting: ExitStack,
    ) -> None:
        self._place = place
        self._stop = stop
        self._workers = workers
        self._address = address
        self._watch = watch
        self._plan = plan
        self._lasting = lasting
        self._local = workers == 0 or (address is None and not connection.has_ray())
        self._nodes = slurm.other_nodes() if self._local and workers != 0 else {}
        if self._nodes and not slurm.own_node():
            self._local = False  # the driver is on a login node, and computes nothing there
        self._gpus = 0
        self._pool: Pool | None = None
        self._has_written = False
        self.progress = Progress(total=0)

    def compute(self, sweep: Sweep) -> None:
        """Enter the sweep in the store, and compute its remaining points until they are done or the run must stop."""
        stop = self._stop
        writer = Writer(Tree(self._place), sweep)
        remaining = [writer.remaining(variant) for variant in writer.variants]
        # The time limit may cut the checks short only while nothing has been written.
        check = partial(self._checked_groups, writer, remaining)
        groups = check() if self._has_written else stop.prepare(check)
        writer.prepare()
        writer.record_groups(list(zip(writer.variants, remaining, map(line_numbers, remaining, groups), strict=True)))
        if not self._has_written:
            self._lasting.enter_context(stop)
            self._has_written = True
        with closing(Recorder(writer, groups)) as recorder:
            schedule = self._scheduled(sweep, remaining, groups, recorder)
            job = Job(sweep, [variant.settings for variant in writer.variants], self._plan, groups)
            if schedule.total and not stop.reason:
                self._show(_progress(schedule, job, self._pool.workers if self._pool else int(self._workers == 0)))
                with _excused(stop):
                    _feed(self._pool_for(job), job, schedule, recorder, stop, self._show)
                    recorder.flush()
            stopped_by = stop.reason if schedule.done < schedule.total else None
            ended = replace(_progress(schedule, job, 0), stopped_by=stopped_by, checkpointed=len(recorder.checkpointed))
            self.progress = ended.after(self.progress)

    def _show(self, progress: Progress) -> None:
        self._watch(progress.after(self.progress))

    def _checked_groups(self, writer: Writer, remaining: list[PointNumbers]) -> list[dict[int, Group]]:
        """Check that the sweep can be computed, unless it has begun, and return the groups of each variant's points."""
        if self._plan is not measurements.plan or not any(points.size for points in remaining):
            return [{} for _ in remaining]
        if self._pool is None:
            self._gpus = count_gpus() if self._local and writer.sweep.device == "gpu" else 0
            check_feasible(writer.sweep, self._local)
        return list(map(partial(form_groups, writer), writer.variants, remaining))

    def _scheduled(
        self, sweep: Sweep, remaining: list[PointNumbers], groups: list[dict[int, Group]], recorder: Recorder
    ) -> Schedule:
        """Return the schedule of each variant's remaining points, with the checkpoints of those that were begun."""
        spare_memory = _spare_memory(None if self._nodes else self._workers) if self._local else 0
        schedule = Schedule(recorder, groups, spare_memory)
        sizes = Sizes(sweep)
        for variant, points in enumerate(remaining):
            units = units_by_gpus(points, groups[variant])
            begun = recorder.resume(variant, np.concatenate(list(units.values())))
            for cards, chosen in units.items():
                for size in sizes.classes(chosen):
                    schedule.add(variant, size.points, size.memory, begun, cards)
        return schedule

    def _pool_for(self, job: Job) -> Pool:
        """Return the workers, ready for this job. They are started at the first call."""
        if self._pool is not None:
            self._pool.begin(job)
            return self._pool
        self._pool = _open_pool(job, self._workers, self._address, self._gpus, self._nodes)
        self._lasting.callback(self._close, self._pool)
        return self._pool

    def _close(self, pool: Pool) -> None:
        with _excused(self._stop):
            pool.close()


def _check_workers(workers: int | None, address: str | None) -> None:
    if workers is not None and (not isinstance(workers, Integral) or workers < 0):
        raise InputError(f"workers must be a whole number, 0 or more, not {workers!r}")
    if address is not None and workers == 0:
        raise InputError("workers = 0 computes in this process, so it cannot go with an address")
    if address is not None and not connection.has_ray():
        connection.check_address(str(address))


def _spare_memory(workers: int | None) -> int:
    """What every worker on this machine may reserve, so that none is replaced for a slightly larger model."""
    return limits.machine_memory() // (1 if workers == 0 else 2 * int(workers or connection.usable_cores()))


@contextmanager
def _excused(stop: Stop) -> Iterator[None]:
    """Ignore errors after a signal, which may have taken the cluster down too.

    An error of the store is not lost, since the recorder raises it again as it closes.
    """
    try:
        yield
    except Exception:
        if stop.reason in (None, TIME_LIMIT):
            raise


def _open_pool(job: Job, workers: int | None, address: str | None, gpus: int, nodes: dict[str, int]) -> Pool:
    """`gpus` are those of this machine, and `nodes` are the others of a Slurm job."""
    if workers == 0:
        return InProcess(job)
    sent = pickled(job)
    ray: connection.Connection
    if connection.has_ray():
        ray = connection.CallersRay()
    elif address is not None:
        ray = connection.cluster(address)
    elif nodes:
        cores = connection.usable_cores() if slurm.own_node() else 0
        ray = slurm.Allocation(nodes, cores, gpus, job.sweep.device == "gpu")
    else:
        ray = connection.private_ray(int(workers or connection.usable_cores()), gpus)
    return ActorPool(ray, sent, workers and int(workers))


def _feed(pool: Pool, job: Job, schedule: Schedule, recorder: Recorder, stop: Stop, watch: Watch) -> None:
    ticked = 0.0
    while schedule.done < schedule.total and not stop.reason:
        pool.dispatch(schedule)
        if returned := pool.wait(_TICK_SECONDS):
            schedule.record(*returned)
        recorder.poll()
        if monotonic() > ticked + _TICK_SECONDS:
            watch(_progress(schedule, job, pool.workers))
            ticked = monotonic()
    if schedule.done < schedule.total:
        _wind_down(pool, schedule, recorder)
    watch(_progress(schedule, job, pool.workers))


def _wind_down(pool: Pool, schedule: Schedule, recorder: Recorder) -> None:
    """Collect the workers' checkpoints. The signal may have reached them too, so a loss now counts as no failure."""
    until = monotonic() + GRACE_SECONDS
    pool.interrupt()
    recorder.flush()
    while pool.busy:
        returned = pool.wait(_TICK_SECONDS)
        if returned and isinstance(returned[1], Outcome):
            schedule.record(*returned)
        elif returned is None and monotonic() > until:
            return


def _progress(schedule: Schedule, job: Job, workers: int) -> Progress:
    left = schedule.core_seconds_left() if workers else None
    seconds = None if left is None else left / workers
    progress = Progress(schedule.total, schedule.done, schedule.failed, workers, seconds, schedule.busy_seconds)
    unit = schedule.slowest()
    if unit is None or unit.seconds < SLOW_SECONDS:
        return progress
    dims, variant = job.sweep.dims, unit.backlog.variant
    group = job.groups[variant].get(unit.point)
    first, last = points_at(dims, [unit.point, group.points[-1] if group else unit.point])
    place = point_text({dim: first[dim] for dim in dims if len(dims[dim]) > 1 and first[dim] == last[dim]})
    return replace(progress, slowest=f"[{job.variants[variant].name}] at {place or 'its one point'}")
