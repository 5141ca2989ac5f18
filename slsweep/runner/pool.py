"""What the driver needs of its workers, and the pool of one that runs in its own process."""

import threading
from abc import ABC, abstractmethod
from queue import Empty, SimpleQueue
from typing import Any

from slsweep.runner.schedule import Schedule
from slsweep.runner.stopping import THREAD_NAME
from slsweep.runner.tasks import Failure, Outcome, Task
from slsweep.runner.worker import Job, Worker
from slsweep.threads import one_thread


class Pool(ABC):
    """The workers of one run."""

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many have answered."""

    @property
    @abstractmethod
    def busy(self) -> int: ...

    @abstractmethod
    def begin(self, job: Job) -> None:
        """Give the same workers another job, once every task of the last one has come back."""

    @abstractmethod
    def dispatch(self, schedule: Schedule) -> None:
        """Give tasks to idle workers."""

    @abstractmethod
    def wait(self, seconds: float) -> tuple[Task, Outcome | Failure] | None:
        """The next task to come back, with a Failure if its worker was lost."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ask the workers to hand their tasks back after the round at hand."""

    @abstractmethod
    def close(self) -> None: ...


class InProcess(Pool):
    """Computes in a thread, which leaves the driver free to write and to stop in the middle of a long call."""

    # The limit on the threads of linear algebra is the whole process's. It is lifted when the last open pool closes.
    _counting = threading.Lock()
    _open = 0
    _limits: Any = None

    def __init__(self, job: Job) -> None:
        self._worker = Worker(job)
        with self._counting:
            if not InProcess._open:
                InProcess._limits = one_thread()
            InProcess._open += 1
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Task, Outcome | Failure]] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=THREAD_NAME)
        self._thread.start()
        self._busy = 0

    @property
    def workers(self) -> int:
        return 1

    @property
    def busy(self) -> int:
        return self._busy

    def begin(self, job: Job) -> None:
        self._worker = Worker(job)

    def _serve(self) -> None:
        """Run the queued tasks one by one until None comes, and queue each one's outcome or failure."""
        while task := self._tasks.get():
            try:
                self._outcomes.put((task, self._worker.run(task)))
            except BaseException as error:  # such as a user's function that calls sys.exit
                self._outcomes.put((task, Failure(repr(error))))

    def dispatch(self, schedule: Schedule) -> None:
        if not self.busy and (waiting := schedule.reservations()) and (task := schedule.take(waiting[0], 1)):
            self._busy = 1
            self._tasks.put(task)

    def wait(self, seconds: float) -> tuple[Task, Outcome | Failure] | None:
        try:
            returned = self._outcomes.get(timeout=seconds)
        except Empty:
            return None
        self._busy = 0
        return returned

    def interrupt(self) -> None:
        self._worker.interrupted.set()

    def close(self) -> None:
        self.interrupt()
        self._tasks.put(None)
        self._thread.join(0.1)
        with self._counting:
            InProcess._open -= 1
            if not InProcess._open:
                self._limits.restore_original_limits()
