"""A pool of Ray actors that grows with the cluster and outlives its losses."""

import sys
from collections import Counter, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import ray
from ray.exceptions import RayTaskError

from slsweep.devices import no_gpu
from slsweep.errors import InputError
from slsweep.runner.actor import Actor
from slsweep.runner.pool import Pool
from slsweep.runner.schedule import Schedule
from slsweep.runner.tasks import Failure, Outcome, Reservation, Task
from slsweep.store.checkpoints import code_digest

_RESIZE_SECONDS, _SURVEY_SECONDS, _IDLE_SECONDS = 0.2, 2.0, 30.0
_SPARE_ACTORS = 8
_FAILED_STARTS = 10


@dataclass(eq=False)
class _Slot:
    handle: Any
    reserved: Reservation
    task: Task | None = None
    idle_since: float = 0.0


class ActorPool(Pool):
    """Only an actor that has answered gets work. Those that wait for room are the autoscaler's demand.

    `home` and the driver's import path go to the actors of a private Ray, which run on this machine.
    """

    def __init__(self, job: bytes, limit: int | None, home: str | None = None) -> None:
        self._limit, self._private = limit, home is not None
        local = {"home": home, "path": sys.path} if self._private else {}
        self._setup = {"job": ray.put(job), "code": code_digest(), **local}
        self._class = ray.remote(Actor)
        self._starting: dict[_Slot, None] = {}
        self._idle: dict[Reservation, list[_Slot]] = defaultdict(list)
        self._working: set[_Slot] = set()
        self._events: SimpleQueue[tuple[_Slot, Future[Any]]] = SimpleQueue()
        self._resized = self._surveyed = -float("inf")
        self._cores, self._largest_node, self._failed_starts = 0, 0.0, 0
        self._gpus = 0

    @property
    def busy(self) -> int:
        return len(self._working)

    @property
    def workers(self) -> int:
        return self.busy + sum(map(len, self._idle.values()))

    def dispatch(self, schedule: Schedule) -> None:
        for reserved, idle in self._idle.items():
            while idle and (task := schedule.take(reserved, self.workers)):
                slot = idle.pop()
                slot.task = task
                self._working.add(slot)
                self._watch(slot, slot.handle.run.remote(task))
        if monotonic() > self._resized + _RESIZE_SECONDS:
            self._resize(schedule.demand())
            self._resized = monotonic()

    def _watch(self, slot: _Slot, answer: Any) -> None:
        """A callback costs the same for any number of actors, which `ray.wait` does not."""
        answer.future().add_done_callback(lambda future: self._events.put((slot, future)))

    def _resize(self, demand: dict[Reservation, int]) -> None:
        self._survey()
        for idle in self._idle.values():  # they have nothing to do, and hold cores that others may want
            for slot in [slot for slot in idle if demand or monotonic() > slot.idle_since + _IDLE_SECONDS]:
                idle.remove(slot)
                ray.kill(slot.handle)
        room = (self._limit or 2 * self._cores + _SPARE_ACTORS) - self.workers
        wanted: Counter[Reservation] = Counter()
        cards = self._cards_to_ask_for()
        for reserved, tasks in sorted(demand.items(), key=lambda item: -item[0].gpus):  # a card should never wait
            if reserved.gpus and not self._gpus:
                raise no_gpu("no node of the Ray cluster has a GPU")
            wanted[reserved] = min(tasks, room - wanted.total(), cards if reserved.gpus else tasks)
            cards -= wanted[reserved] * reserved.gpus
        for slot in list(self._starting):
            wanted[slot.reserved] -= 1
            if wanted[slot.reserved] < 0 and (demand or monotonic() > slot.idle_since + _IDLE_SECONDS):
                del self._starting[slot]
                ray.kill(slot.handle)
        for reserved in wanted.elements():
            self._greet(_Slot(self._launch(reserved), reserved))

    def _cards_to_ask_for(self) -> int:
        """The free cards, and on a cluster one more, which an autoscaler may supply. More would crowd out the rest."""
        held = sum(slot.reserved.gpus for slots in (self._working, *self._idle.values()) for slot in slots)
        return max(self._gpus + (not self._private and self._limit is None) - held, 0)

    def _survey(self) -> None:
        if monotonic() > self._surveyed + _SURVEY_SECONDS:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            self._cores = int(sum(node["CPU"] for node in nodes))
            self._gpus = int(sum(node.get("GPU", 0) for node in nodes))
            self._largest_node = max((node.get("memory", 0) for node in nodes), default=0)
            self._surveyed = monotonic()

    def _launch(self, reserved: Reservation) -> Any:
        """Reservations are rounded up, so one that a node nearly holds takes that whole node."""
        nearly_fits = self._private or self._largest_node > reserved.memory / 2**0.5
        memory = int(min(reserved.memory, self._largest_node)) if nearly_fits else reserved.memory
        return self._class.options(num_cpus=1, num_gpus=reserved.gpus, memory=memory, max_concurrency=2).remote()

    def _greet(self, slot: _Slot) -> None:
        slot.idle_since = monotonic()
        self._starting[slot] = None
        self._watch(slot, slot.handle.load.remote(**self._setup))

    def wait(self, seconds: float) -> tuple[Task, Outcome | Failure] | None:
        try:
            slot, future = self._events.get(timeout=seconds)
        except Empty:
            return None
        task, error, slot.task = slot.task, future.exception(), None
        if task is None:
            self._greeted(slot, error)
            return None
        self._working.remove(slot)
        if error is None:
            self._rest(slot)
            return task, _unshared(future.result())
        ray.kill(slot.handle)
        for idle in self._idle.values():  # they may have been lost with it, which must not count against a task
            while idle:
                self._greet(idle.pop())
        return task, Failure(f"the worker was lost: {error}")

    def _greeted(self, slot: _Slot, error: BaseException | None) -> None:
        if slot not in self._starting:
            return
        del self._starting[slot]
        if error is None:
            self._failed_starts = 0
            self._rest(slot)
            return
        ray.kill(slot.handle)
        if isinstance(error, RayTaskError):
            raise InputError(f"a worker cannot load this sweep: {type(error.cause).__name__}: {error.cause}")
        self._failed_starts += 1
        if not self.workers and self._failed_starts > _FAILED_STARTS + 2 * self._cores:
            raise ChildProcessError(f"the workers die as they start; is slsweep installed on every node? {error}")

    def _rest(self, slot: _Slot) -> None:
        slot.idle_since = monotonic()
        self._idle[slot.reserved].append(slot)

    def interrupt(self) -> None:
        for slot in self._working:
            slot.handle.interrupt.remote()

    def close(self) -> None:
        for slot in (*self._starting, *self._working, *(slot for idle in self._idle.values() for slot in idle)):
            ray.kill(slot.handle)


def _unshared(outcome: Outcome) -> Outcome:
    """States wait long for their merge, and must not pin Ray's shared memory meanwhile."""
    if paused := outcome.paused:
        paused.states = {shard: replace(saved, file=saved.file.copy()) for shard, saved in paused.states.items()}
    return outcome
