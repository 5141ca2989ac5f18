"""Rays that the tests' own process starts or joins, as privately as the product's own."""

import os
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.authentication_test_utils import reset_auth_token_state

from slsweep.runner import connection


@contextmanager
def private_settings():
    """Yield a head's folder. All processes that are started meanwhile are killed at the end."""
    folder = connection.make_head_folder()
    before = set(connection.descendants(psutil.Process()))
    environment = connection.private_environment(folder) | {"RAY_TMPDIR": str(folder)}
    environment["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    try:
        with (
            patch.dict(os.environ, environment, clear=True),
            patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            patch("ray._private.utils.set_sigterm_handler"),
        ):
            reset_auth_token_state()
            yield folder
    finally:
        connection.kill(set(connection.descendants(psutil.Process())) - before)
        reset_auth_token_state()
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def shut_down(end):
    """Call `end` after the block, and kill the processes that Ray's leave behind as they end."""
    before = set(connection.descendants(psutil.Process()))
    try:
        yield
    finally:
        started = set(connection.descendants(psutil.Process())) - before
        end()
        connection.kill(started)


@contextmanager
def callers_ray(cores):
    with private_settings() as folder, shut_down(ray.shutdown):
        ray.init(log_to_driver=False, **connection.head_options(folder, cores, 0))
        yield
