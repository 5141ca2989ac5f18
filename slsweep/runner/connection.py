"""How the driver reaches Ray: the caller's own, a cluster's, or a private one that contacts nothing.

Ray is set up through the environment, installs signal handlers, allows one connection to a process, and ends any
process whose head has died. So unless the caller already has a Ray, the connection lives in a child process, the
*gateway*, which passes the driver's commands to `gateway.RayActors` and the answers back.
"""

import os
import pickle
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import psutil

from slsweep import limits
from slsweep.errors import InputError

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""`ray job submit` describes its job in this variable."""
CONNECT_SECONDS = 5

_SOCKET_FOLDER_LENGTH = 24  # Ray's sockets lie some 80 bytes deeper, and a socket's path has 107 at most


@dataclass(frozen=True)
class Answer:
    """How a call to an actor ended: with a `value`, with an error that it `raised`, or with the actor `lost`."""

    actor: int
    value: bytes | None = None
    raised: str | None = None
    lost: str | None = None
    out_of_memory: bool = False


@dataclass(frozen=True)
class Survey:
    """What a cluster holds. `actors` counts those of each sweep on it, whether they run or wait for a core."""

    address: str
    nodes: frozenset[str]
    cores: int
    gpus: int
    largest_memory: float
    actors: dict[str, int]


Event = Answer | Survey


class Connection(ABC):
    """Takes commands for `gateway.RayActors`, and hands out the events that follow from them."""

    is_own = False
    """Whether this Ray was started for the run. Then it has no autoscaler, and serves no other sweep."""
    awaits_nodes = False
    """Whether nodes that were started for the run have yet to join."""

    def __init__(self) -> None:
        self._events: SimpleQueue[Event | Exception] = SimpleQueue()

    @abstractmethod
    def send(self, method: str, *arguments: Any) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """End the run's actors, and all that was started for them."""

    def receive(self, seconds: float) -> Event | None:
        """Return the next event, if one comes in time. Raises the error with which the connection has failed."""
        try:
            event = self._events.get(timeout=seconds)
        except Empty:
            return None
        if isinstance(event, Exception):
            raise event
        return event


class CallersRay(Connection):
    """The Ray that this process has already joined, which is left running."""

    def __init__(self) -> None:
        super().__init__()
        from slsweep.runner.gateway import RayActors

        self._actors = RayActors(self._events.put)

    def send(self, method: str, *arguments: Any) -> None:
        getattr(self._actors, method)(*arguments)

    def close(self) -> None:
        self._actors.kill_all()


class Gateway(Connection):
    """A child process that calls `ray.init(**options)`. It owns `folder`, and removes it if the driver is killed."""

    def __init__(self, options: dict[str, Any], folder: Path, environment: dict[str, str]) -> None:
        super().__init__()
        self.is_own = options["address"] == "local"
        self._folder = folder
        with open(folder / "gateway.log", "wb") as log:
            self._child = subprocess.Popen(
                python_calling("slsweep.runner.gateway", "serve"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        self._process = psutil.Process(self._child.pid)
        self._descendants: list[psutil.Process] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.send("connect", options, folder)

    def send(self, method: str, *arguments: Any) -> None:
        assert self._child.stdin
        with suppress(OSError):  # the reader reports that the child has ended
            pickle.dump((method, arguments), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()

    def _read(self) -> None:
        """Pass the gateway process's events to the queue, and once it has died, an error that says so."""
        assert self._child.stdout
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                event = pickle.load(self._child.stdout)
                if self.is_own and not self._descendants:  # they could not be found once the child has died
                    self._descendants = descendants(self._process)
                self._events.put(event)
        what = "the Ray that was started for this run has died" if self.is_own else "the Ray cluster's head was lost"
        advice = "Finished results are in the store; run again to resume"
        self._events.put(ConnectionError(f"{what}. {advice}. {last_lines(self._folder / 'gateway.log')}".strip()))

    def close(self) -> None:
        kill([self._process, *self._descendants, *descendants(self._process)])
        self._reader.join()
        with suppress(OSError):  # a command may be left in the pipe's buffer
            self._child.__exit__(None, None, None)
        self._child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


def private_ray(cores: int, gpus: int = 0) -> Gateway:
    """Start a Ray on this machine that listens on loopback only, asks for a fresh token, and contacts nothing."""
    folder = make_head_folder()
    return Gateway(head_options(folder, cores, gpus), folder, private_environment(folder))


def cluster(address: str) -> Gateway:
    """Join a running cluster. The package goes along, so that every node computes with the driver's code."""
    return Gateway({"address": address}, Path(tempfile.mkdtemp(prefix="sls")), child_environment())


def short_temporary_root() -> str:
    """Return the temporary folder, or /tmp if that one's path is too long for Ray's sockets."""
    usual = tempfile.gettempdir()
    return usual if len(usual) <= _SOCKET_FOLDER_LENGTH or os.name == "nt" else "/tmp"


def make_head_folder() -> Path:
    """Make a head's home. A head asks the clouds' metadata addresses where it runs, unless it finds this file there."""
    folder = Path(tempfile.mkdtemp(prefix="sls", dir=short_temporary_root()))
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return folder


def head_options(folder: Path, cores: int, gpus: int) -> dict[str, Any]:
    """Return the arguments of `ray.init` for a head on this machine."""
    memory = limits.machine_memory()
    return {
        "address": "local",
        "num_cpus": cores,
        "num_gpus": gpus,
        "resources": {"TPU": 0},  # or a host with TPUs would ask a metadata address about them
        "include_dashboard": False,
        "object_store_memory": min(2**31, memory // 8),
        "_memory": memory,
        "_temp_dir": str(folder),
    }


def child_environment() -> dict[str, str]:
    """Return the environment in which another Python imports what this one does."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working folder
    }


def private_environment(folder: Path) -> dict[str, str]:
    """Return the environment of a head whose home is `folder`."""
    environment = child_environment() | {
        "HOME": str(folder),
        "USERPROFILE": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this keeps Ray to loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some heads report even that statistics are off
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    return {name: value for name, value in environment.items() if name not in ("RAY_ADDRESS", JOB_VARIABLE)}


def python_calling(module: str, function: str) -> list[str]:
    """Return the command that calls a function in a new Python."""
    return [sys.executable, "-P", "-c", f"from {module} import {function}; {function}()"]


def descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def kill(processes: Iterable[psutil.Process]) -> None:
    """End these processes and no others. `ray stop` would end every Ray of this user."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def last_lines(log: Path) -> str:
    """Return the end of a process's output, as one line. Slurm's own remarks count only where there is no other."""
    with suppress(OSError):
        lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line.strip()]
        own = [line for line in lines if not line.startswith(("srun:", "slurmstepd"))]
        return " ".join((own or lines)[-3:])
    return ""


def has_ray() -> bool:
    """Say whether this process has joined a Ray, without importing it."""
    return getattr(sys.modules.get("ray"), "is_initialized", lambda: False)()


def usable_cores() -> int:
    """Count the cores that affinity, cgroups and Slurm allow. Ray would count the whole host."""
    from dask.system import cpu_count

    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE", cpu_count())))


def check_address(address: str) -> None:
    """Refuse an address at which nothing listens, for which Ray would wait ten minutes."""
    if address == "auto" and "RAY_ADDRESS" not in os.environ:
        return
    address = os.environ["RAY_ADDRESS"] if address == "auto" else address
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port) or parts.scheme not in ("", "ray"):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise InputError(f"the address {address!r} is not 'auto' or HOST:PORT, such as 10.0.0.1:6379") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None
