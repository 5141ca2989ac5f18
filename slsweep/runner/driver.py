"""One run of a sweep: find what is left, keep the workers fed, and write what they return."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from time import monotonic

import cloudpickle
import numpy as np

from slsweep import limits, measurements
from slsweep.devices import count_gpus
from slsweep.errors import InputError
from slsweep.runner import connection, slurm
from slsweep.runner.actors import ActorPool
from slsweep.runner.groups import Group, form_groups, line_numbers, units_by_gpus
from slsweep.runner.pool import InProcess, Pool
from slsweep.runner.recorder import Recorder
from slsweep.runner.schedule import Schedule
from slsweep.runner.sizes import Sizes
from slsweep.runner.stopping import TIME_LIMIT, Stop
from slsweep.runner.tasks import Outcome
from slsweep.runner.worker import Job, Plan
from slsweep.store.layout import points_at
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


Watch = Callable[[Progress], None]


def drive(
    sweep: Sweep,
    place: Place,
    stop: Stop,
    workers: int | None = None,
    address: str | None = None,
    watch: Watch = lambda progress: None,
    plan: Plan = measurements.plan,
) -> Progress:
    """Compute what the store lacks of a sweep. Bad input is refused before the store changes or Ray starts.

    `workers` and `address` are those of `slsweep.run`. `watch` is called with the progress several times a second.
    """
    if address is None and workers != 0 and connection.JOB_VARIABLE in os.environ:
        address = "auto"  # the cluster to which this job was submitted
    _check_workers(workers, address)
    local = workers == 0 or (address is None and not connection.has_ray())
    nodes = slurm.other_nodes() if local and workers != 0 else {}
    if nodes and not slurm.own_node():
        local = False  # the driver is on a login node, and computes nothing there
    with place.lock():
        writer = Writer(Tree(place), sweep)
        remaining = [writer.remaining(variant) for variant in writer.variants]
        groups: list[dict[int, Group]] = [{} for _ in remaining]
        gpus = 0
        if plan is measurements.plan and any(points.size for points in remaining):
            gpus = count_gpus() if local and sweep.device == "gpu" else 0
            stop.prepare(lambda: check_feasible(sweep, local))
            groups = stop.prepare(lambda: list(map(partial(form_groups, writer), writer.variants, remaining)))
        writer.prepare()
        writer.record_groups(list(zip(writer.variants, remaining, map(line_numbers, remaining, groups), strict=True)))
        with stop, closing(Recorder(writer, groups)) as recorder:
            schedule = Schedule(recorder, groups, _spare_memory(None if nodes else workers) if local else 0)
            sizes = Sizes(sweep)
            job = Job(sweep, [variant.settings for variant in writer.variants], plan, groups)
            for variant, points in enumerate(remaining):
                units = units_by_gpus(points, groups[variant])
                begun = recorder.resume(variant, np.concatenate(list(units.values())))
                for cards, chosen in units.items():
                    for size in sizes.classes(chosen):
                        schedule.add(variant, size.points, size.memory, begun, cards)
            if schedule.total and not stop.reason:
                watch(_progress(schedule, job, int(workers == 0)))
                with _excused(stop), closing(_open_pool(job, workers, address, gpus, nodes)) as pool:
                    _feed(pool, job, schedule, recorder, stop, watch)
                    recorder.flush()
            stopped_by = stop.reason if schedule.done < schedule.total else None
            return replace(_progress(schedule, job, 0), stopped_by=stopped_by, checkpointed=len(recorder.checkpointed))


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
    sent = cloudpickle.dumps(job)
    job.sweep.recipe.forget()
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
    place = ", ".join(f"{dim} = {first[dim]}" for dim in dims if len(dims[dim]) > 1 and first[dim] == last[dim])
    return replace(progress, slowest=f"[{job.variants[variant].name}] at {place or 'its one point'}")
