"""A pool of Ray actors that grows with the cluster, shares it with other sweeps, and outlives the loss of nodes."""

import math
import os
import pickle
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from time import monotonic

import cloudpickle

from slsweep.devices import no_gpu
from slsweep.errors import InputError
from slsweep.runner.connection import Answer, Connection, Survey
from slsweep.runner.pool import Pool
from slsweep.runner.schedule import Schedule
from slsweep.runner.tasks import Failure, Outcome, Reservation, Task
from slsweep.runner.worker import Job
from slsweep.store.checkpoints import code_digest

_RESIZE_SECONDS = 0.2
_SURVEY_SECONDS = 2.0
_IDLE_SECONDS = 30.0
_GIVE_WAY_SECONDS = (
    30.0  # for another sweep to take a released core, before this one asks for more than its share again
)
_SPARE_ACTORS = 8  # so that a cluster with no workers yet shows some demand
_FAILED_STARTS = 10  # beyond those that the loss of every node would explain


@dataclass(eq=False)
class _Slot:
    """What the driver knows of one actor."""

    number: int
    reserved: Reservation
    task: Task | None = None
    idle_since: float = 0.0
    job: int = 0
    """The number of the job that it was last told to load."""


def pickled(job: Job) -> bytes:
    """Return the job as it is sent to the actors, and free the models that the driver built while checking it."""
    sent = cloudpickle.dumps(job)
    job.sweep.recipe.forget()
    return sent


class ActorPool(Pool):
    """Gives work only to actors that have answered. Those that still wait for room are the autoscaler's demand.

    `job` is the pickled `Job`, and `limit` is the most workers to use. The pool closes its connection.
    """

    def __init__(self, connection: Connection, job: bytes, limit: int | None) -> None:
        self._connection = connection
        self._limit = limit
        self._name = secrets.token_hex(8)
        self._numbers = count()
        self._slots: dict[int, _Slot] = {}
        self._starting: dict[_Slot, None] = {}  # an ordered set
        self._idle: dict[Reservation, list[_Slot]] = defaultdict(list)
        self._working: set[_Slot] = set()
        self._cluster: Survey | None = None
        self._share = math.inf
        self._giving_way_until = -math.inf
        self._failed_starts = 0
        self._resize_due = self._survey_due = -math.inf
        self._job = 0
        self._send_job(job)

    def _send_job(self, job: bytes) -> None:
        self._job += 1
        home = os.path.expanduser("~") if self._connection.is_own else None
        self._connection.send("set_up", self._name, job, code_digest(), home)

    def begin(self, job: Job) -> None:
        """Wait for the idle workers to load the job. Until they have, `_resize` would take them for spare ones."""
        loading = [slot for idle in self._idle.values() for slot in idle]
        self._send_job(pickled(job))
        self._reload_idle()
        while any(slot in self._starting for slot in loading):
            self.wait(_RESIZE_SECONDS)

    def _reload_idle(self) -> None:
        for idle in self._idle.values():
            while idle:
                self._load(idle.pop())

    @property
    def busy(self) -> int:
        return len(self._working)

    @property
    def workers(self) -> int:
        return self.busy + sum(map(len, self._idle.values()))

    def dispatch(self, schedule: Schedule) -> None:
        self._give_way()
        for reserved, idle in self._idle.items():
            while idle and (task := schedule.take(reserved, self.workers)):
                slot = idle.pop()
                slot.task = task
                self._working.add(slot)
                self._connection.send("run", slot.number, pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        if monotonic() > self._survey_due:
            self._survey_due = math.inf  # until it has been answered
            self._connection.send("survey")
        if self._cluster and monotonic() > self._resize_due:
            self._resize(schedule.demand(), self._cluster)
            self._resize_due = monotonic() + _RESIZE_SECONDS

    def _give_way(self) -> None:
        """Release the idle workers beyond this sweep's share, and its waiting actors, which would take their cores."""
        for idle in self._idle.values():
            while idle and self.workers > self._share:
                for slot in list(self._starting):
                    self._kill(slot)
                self._kill(idle.pop())
                self._giving_way_until = monotonic() + _GIVE_WAY_SECONDS

    def _resize(self, demand: dict[Reservation, int], cluster: Survey) -> None:
        """Ask for an actor for each waiting task, as far as there is room, and release those that are of no use."""

        def is_unwanted(slot: _Slot) -> bool:
            return bool(demand) or monotonic() > slot.idle_since + _IDLE_SECONDS

        for idle in self._idle.values():  # no waiting task fits them, and they hold cores
            for slot in list(filter(is_unwanted, idle)):
                idle.remove(slot)
                self._kill(slot)
        most = cluster.cores if self._connection.is_own else 2 * cluster.cores + _SPARE_ACTORS
        room = (self._limit or most) - self.workers
        if monotonic() < self._giving_way_until:
            room = int(min(room, max(self._share - self.workers, 0)))
        wanted: Counter[Reservation] = Counter()
        cards = self._cards_to_ask_for(cluster)
        for reserved, tasks in sorted(demand.items(), key=lambda item: -item[0].gpus):  # a card should never wait
            if reserved.gpus and not cluster.gpus and not self._connection.awaits_nodes:
                raise no_gpu("no node of the Ray cluster has a GPU")
            wanted[reserved] = min(tasks, room - wanted.total(), cards if reserved.gpus else tasks)
            cards -= wanted[reserved] * reserved.gpus
        for slot in list(self._starting):
            wanted[slot.reserved] -= 1
            if wanted[slot.reserved] < 0 and is_unwanted(slot):
                self._kill(slot)
        for reserved in wanted.elements():
            self._launch(reserved, cluster)

    def _cards_to_ask_for(self, cluster: Survey) -> int:
        """The free cards, and on a cluster one more, which an autoscaler may supply. More would crowd out the rest."""
        held = sum(slot.reserved.gpus for slots in (self._working, *self._idle.values()) for slot in slots)
        return max(cluster.gpus + (not self._connection.is_own and self._limit is None) - held, 0)

    def _launch(self, reserved: Reservation, cluster: Survey) -> None:
        """Reservations are rounded up by as much as √2, so one that a node nearly holds takes that whole node."""
        nearly_fits = self._connection.is_own or cluster.largest_memory > reserved.memory / 2**0.5
        memory = int(min(reserved.memory, cluster.largest_memory)) if nearly_fits else reserved.memory
        slot = _Slot(next(self._numbers), reserved)
        self._slots[slot.number] = slot
        self._connection.send("launch", slot.number, memory, reserved.gpus)
        self._load(slot)

    def _load(self, slot: _Slot) -> None:
        slot.idle_since = monotonic()
        slot.job = self._job
        self._starting[slot] = None
        self._connection.send("load", slot.number)

    def _kill(self, slot: _Slot) -> None:
        self._starting.pop(slot, None)
        del self._slots[slot.number]
        self._connection.send("kill", slot.number)

    def wait(self, seconds: float) -> tuple[Task, Outcome | Failure] | None:
        event = self._connection.receive(seconds)
        if isinstance(event, Survey):
            self._cluster = event
            self._share = fair_share(event.cores, event.actors, self._name)
            self._survey_due = monotonic() + _SURVEY_SECONDS
        elif event and (slot := self._slots.get(event.actor)):
            if task := slot.task:
                return task, self._task_ended(slot, event)
            self._load_ended(slot, event)
        return None

    def _task_ended(self, slot: _Slot, answer: Answer) -> Outcome | Failure:
        """Return a task's outcome and free its worker. If the worker was lost, remove it and return a failure."""
        slot.task = None
        self._working.remove(slot)
        if answer.value is not None:
            self._rest(slot)
            return pickle.loads(answer.value)
        self._kill(slot)
        self._reload_idle()  # they may have been lost with it, which must not count against a task
        if answer.out_of_memory:
            return Failure(f"the worker's node ran out of memory; fewer --workers leave more for each: {answer.lost}")
        return Failure(f"the worker was lost: {answer.lost or answer.raised}")

    def _load_ended(self, slot: _Slot, answer: Answer) -> None:
        """Handle a worker's answer to loading the sweep: put it to use, load a newer job, or count a failed start.

        The run ends if the sweep itself cannot be loaded, or if many workers have died and none is working.
        """
        if answer.raised:
            raise InputError(f"a worker cannot load this sweep: {answer.raised}")
        if answer.lost is None:
            del self._starting[slot]
            self._failed_starts = 0
            if slot.job == self._job:
                self._rest(slot)
            else:
                self._load(slot)
            return
        self._kill(slot)
        self._failed_starts += 1
        assert self._cluster
        if not self.workers and self._failed_starts > _FAILED_STARTS + 2 * self._cluster.cores:
            raise ChildProcessError(f"the workers die as they start{_likely_cause(answer)}: {answer.lost}")

    def _rest(self, slot: _Slot) -> None:
        slot.idle_since = monotonic()
        self._idle[slot.reserved].append(slot)

    def interrupt(self) -> None:
        for slot in self._working:
            self._connection.send("interrupt", slot.number)

    def close(self) -> None:
        self._connection.close()


def fair_share(cores: int, wanted: Mapping[str, int], sweep: str) -> float:
    """Return the most cores that a sweep may hold. Each gets an equal part, and what one does not want goes round."""
    if wanted.keys() <= {sweep} or sweep not in wanted:
        return math.inf
    shares: dict[str, int] = {}
    left = cores
    for name in sorted(wanted, key=lambda name: (wanted[name], name)):
        shares[name] = min(wanted[name], math.ceil(left / (len(wanted) - len(shares))))
        left -= shares[name]
    return shares[sweep] + left


def _likely_cause(answer: Answer) -> str:
    """Return a clause that says why workers died as they started, or nothing if the answer does not tell."""
    if answer.out_of_memory:
        return ", because their nodes are out of memory"
    if any(error in str(answer.lost) for error in ("ImportError", "ModuleNotFoundError")):
        return ", because slsweep or a package that it needs is missing on their nodes"
    return ""
