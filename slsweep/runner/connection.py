"""Getting a Ray: the caller's own, a cluster's, or a private one that listens on loopback and contacts nothing."""

import logging
import os
import random
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

import slsweep
from slsweep import limits
from slsweep.errors import InputError

_CONNECT_SECONDS = 5
_SOCKET_FOLDER_LENGTH = 24  # Ray's sockets lie some 80 bytes deeper, and a socket's path has 107 at most


def has_ray() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and ray.is_initialized()


def usable_cores() -> int:
    """By affinity and cgroup, since Ray would count the whole host inside a Slurm allocation."""
    from dask.system import cpu_count

    return cpu_count()


@contextmanager
def privacy() -> Iterator[Path]:
    """While this lasts, Ray asks for a fresh token and binds to loopback. Yields a folder for its files."""
    short = len(tempfile.gettempdir()) <= _SOCKET_FOLDER_LENGTH
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some heads report even that statistics are off
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PYTHONUSERBASE": site.getuserbase(),  # HOME changes
        "PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", ""),  # Ray sets its own, and leaves it
    }
    from ray._private import ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="sls", dir=None if short else "/tmp", ignore_cleanup_errors=True)
        home = Path(stack.enter_context(folder))
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        stack.callback(reset_auth_token_state)
        stack.enter_context(_environment(environment))
        stack.enter_context(
            patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        )
        reset_auth_token_state()
        yield home


@contextmanager
def private_ray(cores: int, gpus: int = 0) -> Iterator[None]:
    """A head asks the clouds' metadata addresses where it runs, unless it finds a cluster's file in its home."""
    memory, others = limits.machine_memory(), set(psutil.Process().children())
    started: set[psutil.Process] = set()
    with privacy() as home:
        try:
            with _environment({"HOME": str(home)}), _sigterm_blocked(), _without_extras():
                _init(
                    address="local",
                    num_cpus=cores,
                    num_gpus=gpus,
                    resources={"TPU": 0},  # or a host with TPUs would ask a metadata address about them
                    include_dashboard=False,
                    object_store_memory=min(2**31, memory // 8),
                    _memory=memory,
                    _temp_dir=str(home),
                )
            started = set(psutil.Process().children()) - others
            yield
        finally:
            _shut_down(started)


def _without_extras() -> AbstractContextManager[Any]:
    """Usage statistics, the autoscaler and the log reader serve nothing here, and each is a Python to start."""
    starts = ("start_api_server", "start_monitor", "start_log_monitor")
    skipped: dict[str, Any] = dict.fromkeys(starts, lambda *_, **__: None)
    return patch.multiple("ray._private.node.Node", create=True, **skipped)


@contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """Ray's processes inherit the block, so a SIGTERM to the whole job leaves them to hand in their checkpoints."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _shut_down(started: set[psutil.Process]) -> None:
    """Ray ends the processes that it started here. Theirs would linger, so they are ended too."""
    import ray

    descendants = []
    for process in started:
        with suppress(psutil.NoSuchProcess):
            descendants += process.children(recursive=True)
    with patch("ray._private.services.ConsolePopen.terminate", subprocess.Popen.kill):  # they would not hear SIGTERM
        ray.shutdown()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """The package goes along, so that every node computes with the driver's code."""
    import ray
    from ray.exceptions import AuthenticationError

    package = {"py_modules": [str(Path(slsweep.__file__).parent)], "excludes": ["__pycache__"]}
    try:
        try:
            _init(address=address, runtime_env=package)
        except AuthenticationError as error:
            raise InputError(
                f"the Ray cluster at {address} and this process disagree on authentication; "
                "set RAY_AUTH_MODE and RAY_AUTH_TOKEN (or RAY_AUTH_TOKEN_PATH) as they are on its head"
            ) from error
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        yield
    finally:
        ray.shutdown()


def check_address(address: str) -> None:
    """Ray would wait ten minutes for a dead address."""
    if address == "auto" and "RAY_ADDRESS" not in os.environ:
        return
    address = os.environ["RAY_ADDRESS"] if address == "auto" else address
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port) or parts.scheme not in ("", "ray"):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise InputError(f"the address {address!r} is not 'auto' or HOST:PORT, such as 10.0.0.1:6379") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


@contextmanager
def own_random_stream() -> Iterator[None]:
    """Ray draws its ports and names from `random`, which is the caller's stream."""
    state = random.getstate()
    random.seed()
    try:
        yield
    finally:
        random.setstate(state)


def _init(**options: Any) -> None:
    import ray

    with (  # the run has its own handler of SIGTERM
        patch("ray._private.utils.set_sigterm_handler"),
        patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
