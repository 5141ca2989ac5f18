"""Every call to Ray, and the child process that makes them for the driver. `connection` says why there is one."""

import gc
import json
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import psutil

import slsweep
from slsweep.errors import InputError
from slsweep.runner.actor import Actor
from slsweep.runner.connection import JOB_VARIABLE, Answer, Event, Survey, descendants, kill

_NAME_PREFIX = "slsweep:"


class RayActors:
    """The actors of one run, known by their numbers. What they answer is passed to `emit`, from any thread."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        import ray

        self._ray = ray
        self._emit = emit
        self._class = ray.remote(Actor)
        self._handles: dict[int, Any] = {}

    def set_up(self, run: str, job: bytes, code: str, home: str | None) -> None:
        """Keep the run's name, and what each of its actors will load."""
        self._run = run
        self._load_arguments = (self._ray.put(job), code, home)

    def launch(self, actor: int, memory: int, gpus: int) -> None:
        """Ask for an actor. Its name lets other sweeps see that this one wants a core."""
        name = f"{_NAME_PREFIX}{self._run}:{actor}"
        options = self._class.options(name=name, num_cpus=1, num_gpus=gpus, memory=memory, max_concurrency=2)
        self._handles[actor] = options.remote()

    def load(self, actor: int) -> None:
        self._watch(actor, self._handles[actor].load.remote(*self._load_arguments))

    def run(self, actor: int, task: bytes) -> None:
        self._watch(actor, self._handles[actor].run.remote(task))

    def interrupt(self, actor: int) -> None:
        self._handles[actor].interrupt.remote()

    def kill(self, actor: int) -> None:
        self._ray.kill(self._handles.pop(actor))

    def kill_all(self) -> None:
        for actor in list(self._handles):
            self.kill(actor)

    def survey(self) -> None:
        """Report the cluster's live nodes, their resources, and how many actors each run of slsweep holds."""
        alive = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        resources = [node["Resources"] for node in alive]
        names = [actor["name"] for actor in self._ray.util.list_named_actors(all_namespaces=True)]
        survey = Survey(
            address=self._ray.get_runtime_context().gcs_address,
            nodes=frozenset(node["NodeName"] for node in alive),
            cores=int(sum(node["CPU"] for node in resources)),
            gpus=int(sum(node.get("GPU", 0) for node in resources)),
            largest_memory=max((node.get("memory", 0) for node in resources), default=0),
            actors=Counter(name.split(":")[1] for name in names if name.startswith(_NAME_PREFIX)),
        )
        self._emit(survey)

    def _watch(self, actor: int, reference: Any) -> None:
        """A callback costs the same for any number of actors, which `ray.wait` does not."""
        reference.future().add_done_callback(lambda future: self._emit(answer_of(actor, future)))


def answer_of(actor: int, future: Future[Any]) -> Answer:
    """Put the end of a call into plain values, so that the driver need not import Ray."""
    from ray.exceptions import OutOfMemoryError, RayTaskError

    error = future.exception()
    if error is None:
        return Answer(actor, future.result())
    if isinstance(error, RayTaskError):
        return Answer(actor, raised=f"{type(error.cause).__name__}: {error.cause}")
    out_of_memory = isinstance(error, OutOfMemoryError) or "low on memory" in str(error)
    return Answer(actor, lost=str(error), out_of_memory=out_of_memory)


def serve() -> None:
    """Be the gateway: carry out the commands on standard input, and write the events to standard output."""
    block_sigterm()
    gc.set_threshold(50_000)  # importing makes many objects and no garbage
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Ray prints goes to the log
    source = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _, (options, folder) = pickle.load(source)
    commands: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
    writing = threading.Lock()

    def emit(event: Event | Exception) -> None:
        with writing, suppress(OSError):
            pickle.dump(event, output, pickle.HIGHEST_PROTOCOL)
            output.flush()

    def read() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                commands.put(pickle.load(source))
        leave(folder)  # the driver has been killed

    threading.Thread(target=read, daemon=True).start()
    try:
        (start_head if options["address"] == "local" else _join)(options)
        actors = RayActors(emit)
        while True:
            method, arguments = commands.get()
            getattr(actors, method)(*arguments)
    except InputError as error:
        emit(error)
    except Exception as error:
        emit(ConnectionError(f"Ray has failed, and --workers 0 runs without it. {type(error).__name__}: {error}"))
    leave(folder)


def block_sigterm() -> None:
    """Ray's processes inherit the block, so a SIGTERM to a whole job leaves them to hand in their checkpoints."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def leave(folder: Path, status: int = 0) -> NoReturn:
    """End this process with all that it has started, and remove its folder."""
    kill(descendants(psutil.Process()))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(status)


def start_head(options: dict[str, Any]) -> None:
    """Start Ray in this process, which ends as soon as one of Ray's processes does."""
    import ray
    from ray._private.node import Node

    # Usage statistics, the autoscaler and the log reader serve nothing here, and each is a Python to start.
    # `ray.init` has no option to leave them out.
    for start in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, start, lambda *_, **__: None)
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    threading.Thread(target=partial(_end_with, psutil.Process().children()), daemon=True).start()


def _end_with(processes: list[psutil.Process]) -> None:
    """Wait until any of the `processes` has ended, and then end this process and all that it started."""
    with suppress(psutil.NoSuchProcess):
        while all(process.status() != psutil.STATUS_ZOMBIE for process in processes):
            time.sleep(1)
    kill(descendants(psutil.Process()))
    os._exit(1)


def _join(options: dict[str, Any]) -> None:
    """Inside a Ray job, keep the job's modules. Its `excludes` have done their work, and must not thin out slsweep."""
    import ray
    from ray.exceptions import AuthenticationError

    job = json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("runtime_env") or {}
    os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
    modules = [*job.get("py_modules", ()), str(Path(slsweep.__file__).parent)]
    package = {"py_modules": modules, "excludes": ["__pycache__"]}
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, runtime_env=package, **options)
    except AuthenticationError as error:
        raise InputError(
            f"the Ray cluster at {options['address']} and this process disagree on authentication; "
            "set RAY_AUTH_MODE and RAY_AUTH_TOKEN (or RAY_AUTH_TOKEN_PATH) as they are on its head"
        ) from error
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at {options['address']}: {error}") from error
