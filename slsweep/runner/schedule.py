"""What runs next: begun units first, and then the cheapest, so that a run which stops early has whole small sizes.

Only a unit so long that the other workers would end up waiting for it starts out of turn. Cheap units travel in
batches, and long ones in pieces.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from slsweep.runner.groups import Group
from slsweep.runner.tasks import Batch, Failure, Forecasting, Outcome, Paused, Piece, Reservation, Task, reserved_bytes
from slsweep.store.checkpoints import MERGED, Saved
from slsweep.store.columns import Block

TRIES = 3
BATCH_SECONDS = 0.25
PAUSE_SECONDS = 2.0
"""A batch that takes this long hands its work back, to be shared out."""
CHECKPOINT_SECONDS = 30.0

# What a task costs the driver, with room to spare. Tasks lengthen as workers multiply, so that the driver keeps up.
_DRIVER_SECONDS_A_TASK, _DRIVER_SECONDS_A_BYTE = 0.01, 5e-9
_BATCH_POINTS, _PROBE_POINTS = 2048, 256
_BEGUN, _UNKNOWN, _FORECAST = range(3)  # the kinds of waiting work, the most urgent first


class Sink(Protocol):
    """Where the schedule delivers what the workers return."""

    def results(self, variant: int, block: Block) -> None: ...
    def checkpoint(self, variant: int, point: int, states: dict[int, Saved]) -> None: ...
    def failure(self, variant: int, points: list[int], error: str) -> None: ...


@dataclass(eq=False)
class Pace:
    """The times of units of one `variant` that are alike.

    `forecast` and `latest` are the seconds of one unit, as forecast and as last seen. `spent` is the sum over all.
    """

    variant: int
    left: int
    forecast: float = math.inf
    latest: float | None = None
    spent: float = 0.0
    done: int = 0


@dataclass(frozen=True, eq=False)
class Backlog:
    """Units of one variant that are alike in cost and not yet begun. A batch takes at most `most` of them.

    The forecast is infinite until a worker has planned some of them.
    """

    variant: int
    points: NDArray[np.intp]
    pace: Pace
    memory: float
    gpus: int = 0
    tries: int = 0
    most: int = _BATCH_POINTS


@dataclass(eq=False)
class Unit:
    """A unit that was paused, and whose shards now run apart."""

    backlog: Backlog
    point: int
    shards: int
    states: dict[int, Saved]
    rank: int
    memory: float
    tries: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    failed: bool = False
    seconds: float = 0.0


QueueEntry = tuple[tuple[float, float], int, Backlog | tuple[Unit, int]]
"""How urgent some work is, the order in which it came, and either a backlog or one shard of a unit."""
Queue = list[QueueEntry]


class Schedule:
    """The work that is left, with a queue for each size of worker.

    Every worker reserves at least `least_reserved` bytes, so all the work that needs less shares the same workers.
    """

    def __init__(self, sink: Sink, groups: Sequence[Mapping[int, Group]], least_reserved: int = 0) -> None:
        self._groups = groups
        self._sink, self._least_reserved = sink, least_reserved
        self._queues: dict[Reservation, Queue] = defaultdict(list)
        self._running: dict[Task, Backlog | Unit] = {}
        self._order = count()
        self._paces: list[Pace] = []
        self._begun: set[Unit] = set()
        self.total = self.done = self.failed = 0
        self.busy_seconds = 0.0

    def add(
        self, variant: int, points: NDArray[np.intp], memory: float, begun: dict[int, dict[int, Saved]], gpus: int = 0
    ) -> None:
        """Add units on models of one size, which take `memory` to build. `begun` holds checkpoints by unit."""
        self.total += len(self._members(variant, points.tolist()))
        resumed = np.isin(points, list(begun))
        if resumed.any():
            pace = self._pace(variant, int(resumed.sum()), CHECKPOINT_SECONDS)
            backlog = Backlog(variant, points[resumed], pace, memory, gpus)
            for point in backlog.points.tolist():
                self._split(backlog, Paused(point, next(iter(begun[point].values())).shards, begun[point]))
        pace = self._pace(variant, int((~resumed).sum()), math.inf)
        self._push(Backlog(variant, points[~resumed], pace, memory, gpus))

    def _pace(self, variant: int, units: int, forecast: float) -> Pace:
        self._paces.append(Pace(variant, units, forecast))
        return self._paces[-1]

    def _queue(self, memory: float, gpus: int) -> Queue:
        return self._queues[Reservation(max(reserved_bytes(memory), self._least_reserved), gpus)]

    def _members(self, variant: int, units: list[int]) -> list[int]:
        groups = self._groups[variant]
        return [point for unit in units for point in (groups[unit].points if unit in groups else [unit])]

    def _push(self, backlog: Backlog, order: int | None = None) -> None:
        """Queue a backlog that has any points, by its forecast time. `order` keeps an earlier place among equals."""
        if backlog.points.size:
            order = next(self._order) if order is None else order
            forecast = backlog.pace.forecast
            urgency = (_UNKNOWN, 0.0) if forecast == math.inf else (_FORECAST, forecast)
            heapq.heappush(self._queue(backlog.memory, backlog.gpus), (urgency, order, backlog))

    def _push_piece(self, unit: Unit, shard: int) -> None:
        heapq.heappush(
            self._queue(unit.memory, unit.backlog.gpus), ((_BEGUN, unit.rank), next(self._order), (unit, shard))
        )

    def reservations(self) -> list[Reservation]:
        """Return the reservations for which tasks wait, the most urgent first."""
        return sorted((key for key, queue in self._queues.items() if queue), key=lambda key: self._queues[key][0][:2])

    def demand(self) -> dict[Reservation, int]:
        """Return about how many tasks wait for each reservation."""
        return {key: sum(_tasks_in(item) for *_, item in self._queues[key]) for key in self.reservations()}

    def take(self, reserved: Reservation, workers: int) -> Task | None:
        """Return the most urgent task for a worker with this reservation, or None if there is none.

        It is either a batch of a backlog's points, or one shard of a unit that has begun. A shard with a large state
        runs for longer, so that saving the states of all the `workers` does not swamp the driver.
        """
        queue = self._queues[reserved]
        while queue:
            _, order, item = self._pop(queue, workers)
            if isinstance(item, Backlog):
                return self._cut(item, order, reserved, workers)
            unit, shard = item
            if not unit.failed:
                states = {k: saved for k, saved in unit.states.items() if shard in (k, MERGED)}
                size = max((saved.file.size for saved in unit.states.values()), default=0)
                seconds = max(CHECKPOINT_SECONDS, workers * size * _DRIVER_SECONDS_A_BYTE)
                piece = Piece(unit.backlog.variant, unit.point, shard, states, seconds, reserved)
                self._running[piece] = unit
                return piece
        return None

    def _pop(self, queue: Queue, workers: int) -> QueueEntry:
        """Take the most urgent entry, or the costliest if one of its units is half a worker's share of what is left."""
        if workers > 1 and queue[0][0][0] == _FORECAST:
            costliest = max(queue)
            left = sum(pace.left * pace.forecast for pace in self._paces if pace.forecast < math.inf)
            if costliest[0][1] > max(PAUSE_SECONDS, left / workers / 2):
                queue.remove(costliest)
                heapq.heapify(queue)
                return costliest
        return heapq.heappop(queue)

    def _cut(self, backlog: Backlog, order: int, reserved: Reservation, workers: int) -> Task:
        """Make a task from the start of a backlog, and put the rest back in its place."""
        points, pace = backlog.points, backlog.pace
        task: Task
        if pace.forecast == math.inf:
            task = Forecasting(backlog.variant, points[:: math.ceil(points.size / _PROBE_POINTS)])
        else:
            target = max(BATCH_SECONDS, workers * _DRIVER_SECONDS_A_TASK)
            fitting = int(target / max(pace.latest or pace.forecast, 1e-9))
            size = max(1, min(fitting, backlog.most, math.ceil(pace.left / workers)))
            task = Batch(backlog.variant, points[:size], PAUSE_SECONDS * target / BATCH_SECONDS, reserved)
            self._push(replace(backlog, points=points[size:]), order)
            backlog = replace(backlog, points=points[:size])
        self._running[task] = backlog
        return task

    def record(self, task: Task, outcome: Outcome | Failure) -> None:
        """Take in what a task returned. A Failure in place of an outcome says that the worker was lost."""
        source = self._running.pop(task)
        if isinstance(outcome, Outcome):
            self.busy_seconds += outcome.cpu_seconds
        if isinstance(source, Unit):
            assert isinstance(task, Piece)
            self._record_piece(source, task.shard, outcome)
        elif isinstance(task, Forecasting):
            self._record_probe(source, outcome.costs if isinstance(outcome, Outcome) else [])
        elif isinstance(outcome, Outcome):
            self._record_batch(source, outcome)
        elif source.points.size > 1:  # nobody knows which unit was to blame, if any
            self._push(replace(source, most=1))
        else:
            self._retry(source, {int(source.points[0]): outcome})

    def _record_probe(self, backlog: Backlog, costs: list[tuple[float, float]]) -> None:
        """Sort a backlog into classes whose forecast times agree within a factor of two."""
        seconds, memory = np.array(costs or [(BATCH_SECONDS, 0.0)]).T
        backlog.pace.left = 0
        if seconds.size < backlog.points.size:
            seconds = np.full(backlog.points.size, seconds.mean())
        classes = np.ceil(np.log2(np.maximum(seconds, BATCH_SECONDS)))
        for chosen in (classes == level for level in np.unique(classes)):
            pace = self._pace(backlog.variant, int(chosen.sum()), float(seconds[chosen].mean()))
            self._push(
                replace(backlog, points=backlog.points[chosen], pace=pace, memory=max(backlog.memory, memory.min()))
            )

    def _record_batch(self, backlog: Backlog, outcome: Outcome) -> None:
        """Take in the outcome of a batch: deliver its results, retry its failures, and queue the points that it left.

        A unit that was paused is saved, and goes on shard by shard. A point that needs more memory is queued on its
        own.
        """
        backlog.pace.spent += outcome.seconds
        if outcome.taken:
            backlog.pace.latest = max(outcome.seconds, PAUSE_SECONDS if outcome.paused else 0) / outcome.taken
        self._deliver(backlog, outcome)
        self._retry(backlog, outcome.failures)
        if outcome.paused:
            self._sink.checkpoint(backlog.variant, outcome.paused.point, outcome.paused.states)
            self._split(backlog, outcome.paused, outcome.seconds / outcome.taken)
        rest = backlog.points[outcome.taken :]
        if outcome.memory:
            self._push(replace(backlog, points=rest[:1], memory=outcome.memory))
        self._push(replace(backlog, points=rest[1:] if outcome.memory else rest))

    def _split(self, backlog: Backlog, paused: Paused, seconds: float = 0.0) -> None:
        """Queue each unfinished shard of a unit, which has run for `seconds`, as a task of its own."""
        states = {MERGED: paused.states[MERGED]} if MERGED in paused.states else paused.states
        unit = Unit(backlog, paused.point, paused.shards, dict(states), next(self._order), backlog.memory)
        unit.seconds = seconds
        self._begun.add(unit)
        for shard in _unfinished(unit) or [MERGED]:
            self._push_piece(unit, shard)

    def _record_piece(self, unit: Unit, shard: int, outcome: Outcome | Failure) -> None:
        """Take in the outcome of running one shard of a unit, and queue what comes next.

        A failure is tried again a few times before the whole unit fails. A paused shard is saved and queued again. Once
        all shards are done, their merge is queued.
        """
        if unit.failed:
            return
        if isinstance(outcome, Failure) or outcome.failures:
            failure = outcome if isinstance(outcome, Failure) else outcome.failures[unit.point]
            unit.tries[shard] += 1
            if failure.final or unit.tries[shard] == TRIES:
                unit.failed = True
                self._begun.remove(unit)
                self._fail(unit.backlog, [unit.point], failure.text)
            else:
                self._push_piece(unit, shard)
            return
        unit.backlog.pace.spent += outcome.seconds
        unit.seconds += outcome.seconds
        if outcome.memory:
            unit.memory = outcome.memory
            self._push_piece(unit, shard)
        elif outcome.paused is None:
            self._begun.discard(unit)
            self._deliver(unit.backlog, outcome)
        else:
            unit.tries[shard] = 0
            shard = MERGED if MERGED in outcome.paused.states else shard
            unit.states = outcome.paused.states if shard == MERGED else unit.states | outcome.paused.states
            self._sink.checkpoint(unit.backlog.variant, unit.point, outcome.paused.states)
            if not unit.states[shard].done:
                self._push_piece(unit, shard)
            elif not _unfinished(unit):
                self._push_piece(unit, MERGED)

    def _deliver(self, backlog: Backlog, outcome: Outcome) -> None:
        if outcome.block is not None and outcome.finished:
            self._sink.results(backlog.variant, outcome.block)
            self._count(backlog, outcome.finished, outcome.block.points.size)

    def _retry(self, backlog: Backlog, failures: dict[int, Failure]) -> None:
        """Queue the failed points again, and record as failed those that are out of tries or cannot succeed."""
        again: list[int] = []
        by_text: dict[str, list[int]] = defaultdict(list)
        for point, failure in failures.items():
            (by_text[failure.text] if failure.final or backlog.tries + 1 == TRIES else again).append(point)
        self._push(replace(backlog, points=np.array(again, np.intp), tries=backlog.tries + 1))
        for text, points in by_text.items():
            self._fail(backlog, points, text)

    def _fail(self, backlog: Backlog, units: list[int], error: str) -> None:
        points = self._members(backlog.variant, units)
        self._sink.failure(backlog.variant, points, error)
        self.failed += len(points)
        self._count(backlog, len(units), len(points))

    def _count(self, backlog: Backlog, units: int, points: int) -> None:
        self.done += points
        backlog.pace.done += units
        backlog.pace.left -= units

    def slowest(self) -> Unit | None:
        """Return the unfinished unit that has run the longest."""
        return max(self._begun, key=lambda unit: unit.seconds, default=None)

    def core_seconds_left(self) -> float | None:
        """Forecast the time that is left, from the time that the work so far has really taken.

        Units go at the pace of the finished ones like them. Where none has finished, their forecast is scaled as that
        of the nearest finished ones of their variant should have been. Each section makes its own forecasts, so the
        error of one says nothing about another. A unit that has outlasted its time is taken to be half done.
        """
        paces = [pace for pace in self._paces if pace.forecast < math.inf]
        running: dict[Pace, list[float]] = defaultdict(list)
        for unit in self._begun:
            running[unit.backlog.pace].append(unit.seconds)
        measured = {pace: (pace.spent - sum(running[pace])) / pace.done for pace in paces if pace.done}
        left = 0.0
        for pace in (pace for pace in paces if pace.left):
            related = [other for other in measured if other.variant == pace.variant]
            if pace in measured:
                each = measured[pace]
            elif nearest := min(related, key=lambda other: abs(other.forecast - pace.forecast), default=None):
                each = pace.forecast * measured[nearest] / max(nearest.forecast, 1e-9)
            else:
                each = pace.forecast
            times = running[pace]
            if times and not pace.done:
                each = max(each, 2 * sum(times) / len(times))
            left += (pace.left - len(times)) * each + sum(each - time if time < each else time for time in times)
        return left or None


def _unfinished(unit: Unit) -> list[int]:
    if MERGED in unit.states:
        return []
    return [shard for shard in range(unit.shards) if not (shard in unit.states and unit.states[shard].done)]


def _tasks_in(item: Backlog | tuple[Unit, int]) -> int:
    if not isinstance(item, Backlog):
        return 1
    seconds = min(item.pace.latest or item.pace.forecast, BATCH_SECONDS)
    return math.ceil(item.points.size * max(seconds / BATCH_SECONDS, 1 / item.most))
