"""The private local Ray: it contacts nothing, and computes what this process does."""

import ipaddress
import os
import random
import signal
import site
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from types import SimpleNamespace

import cloudpickle
import numpy as np
import psutil
import pytest
import ray

import slsweep
from slsweep import InputError
from slsweep.runner import connection
from slsweep.runner.actors import ActorPool
from slsweep.runner.gateway import answer_of
from slsweep.runner.schedule import Schedule
from slsweep.runner.worker import Job
from slsweep.sweep import load
from tests.fakes import Fake, assert_same, run_fake, sweep_of

SWEEP = """
seed = 5
instances = 2
[model]
family = "ising"
graph = "random_regular"
couplings = "bimodal"
degree = 3
size = [6, 30]
beta = [0.1, 0.3]
[equilibrium]
method = "sampled"
ess = 300
"""


EXPOSURE = """
import os
from ray._common.usage import usage_lib
from ray._private import services

usage_lib.get_cloud_from_metadata_requests = lambda: print("metadata") or ""
services.node_ip_address_from_perspective = lambda *_: print("network")
usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
services.get_node_ip_address()
if usage_lib._usage_stats_report_url() or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
    print("statistics")
"""


@pytest.fixture
def exposure(monkeypatch, tmp_path):
    """Sets a user's plain settings, and tells what a Ray would do in an environment. Its ways out are stubs there."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "RAY_USAGE_STATS_REPORT_URL"):
        monkeypatch.delenv(name, raising=False)
    return lambda env: subprocess.check_output([sys.executable, "-c", EXPOSURE], env=env, text=True).split()


def test_a_plain_ray_would_be_caught(exposure):
    assert exposure(os.environ) == ["metadata", "network", "statistics"]


def rays_processes():
    """The gateway of the run that is going on, and all that it has started."""
    # An earlier test's cluster may have left a child that has ended, and whose command line cannot be read.
    living = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    (gateway,) = (child for child in living if "runner.gateway" in " ".join(child.cmdline()))
    return [gateway, *gateway.children(recursive=True)]


def assert_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE or process.wait(20) is None


def test_the_private_start_contacts_nothing_and_leaves_the_caller_as_it_was(exposure, monkeypatch, tmp_path):
    start, sockets, folders = connection.Gateway, [], []

    def guarded(options, folder, environment):
        assert exposure(environment) == []
        assert options["address"] == "local"
        folders.append(folder)
        return start(options, folder, environment)

    def plan(model, settings):
        assert (os.environ["RAY_AUTH_MODE"], os.environ["HOME"]) == ("token", str(tmp_path))
        return Fake()(model, settings)

    def watch(progress):
        assert dict(os.environ) == before
        if progress.workers and not sockets:
            sockets.extend(found for process in rays_processes() for found in process.net_connections())

    monkeypatch.setattr(connection, "Gateway", guarded)
    before = dict(os.environ)
    assert not run_fake(sweep_of(4), tmp_path / "a", plan, 1, watch=watch).failed
    hosts = {ipaddress.ip_address(end.ip) for found in sockets for end in (found.laddr, found.raddr) if end}
    assert any(found.status == psutil.CONN_LISTEN for found in sockets)
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts), hosts
    assert not folders[0].exists()


def test_the_heads_death_is_an_error_and_spares_a_run_in_another_thread(tmp_path):
    killed, other = [], []

    def kill_the_head(progress):
        if progress.workers and not killed:
            killed.extend(rays_processes())
            other.append(threads.submit(run_fake, sweep_of(4), tmp_path / "b", workers=1))
            next(process for process in killed if process.name() == "gcs_server").kill()

    with ThreadPoolExecutor() as threads, pytest.raises(ConnectionError, match=r"has died.*run again"):
        run_fake(sweep_of(4), tmp_path / "a", Fake(1, 10**9, 0.05), 1, watch=kill_the_head)
    assert other[0].result().done == 2
    assert_gone(killed)


def test_a_reserved_card_and_the_library_path_reach_the_actor(tmp_path, monkeypatch):
    """The cards are Ray's logical resources, so none is needed."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))

    def plan(model, settings):
        raise InputError(f"{os.environ['CUDA_VISIBLE_DEVICES']} {os.environ['LD_LIBRARY_PATH']}")

    sweep, errors = load(sweep_of(4, 0.2)), []
    waiting = Schedule(SimpleNamespace(failure=lambda *arguments: errors.append(arguments[-1])), [{}])
    waiting.add(0, np.arange(1), 0, {}, gpus=1)
    job = cloudpickle.dumps(Job(sweep, [sweep.sections["equilibrium"]], plan, [{}]))
    with closing(ActorPool(connection.private_ray(1, 1), job, 1)) as pool:
        while not waiting.done:
            pool.dispatch(waiting)
            if returned := pool.wait(0.1):
                waiting.record(*returned)
    assert errors == [f"5 {tmp_path}"]


def test_workers_that_are_killed_for_memory_are_reported_so():
    killed, events = Future(), SimpleQueue()
    killed.set_exception(ray.exceptions.OutOfMemoryError("Task was killed"))
    survey = connection.Survey("", frozenset(), 1, 0, 2**30, {})

    def send(method, *arguments):
        if method in ("survey", "load"):
            events.put(survey if method == "survey" else answer_of(*arguments, killed))

    def feed():
        while True:
            pool.dispatch(waiting)
            pool.wait(0)

    waiting = Schedule(None, [{}])
    for _ in range(20):
        waiting.add(0, np.arange(1), 0, {})
    link = SimpleNamespace(is_own=False, send=send, receive=lambda _: None if events.empty() else events.get())
    pool = ActorPool(link, b"", 20)
    with pytest.raises(ChildProcessError, match="their nodes are out of memory"):
        feed()


def test_two_workers_take_closures_and_leave_the_callers_streams_alone(tmp_path):
    weights = np.arange(30)

    def chain(size, beta):
        return slsweep.Ising(slsweep.generate("path", size), beta, field=weights[:size] / 100)

    observables = {"tilt": lambda x: x @ weights[: x.shape[1]]}
    keys = {
        "model": {"function": chain, "size": [5, 30], "beta": [0.1, 0.2, 0.3]},
        "equilibrium": {"ess": 300, "observables": observables},
    }
    streams = random.getstate(), np.random.get_state()  # noqa: NPY002
    ds = slsweep.run(keys, tmp_path / "0.zarr", workers=0, report=False)
    slsweep.run(keys, tmp_path / "2.zarr", workers=2, report=False)
    np.testing.assert_equal((random.getstate(), np.random.get_state()), streams)  # noqa: NPY002
    assert ds.tilt.notnull().all()
    assert_same(tmp_path / "2.zarr", tmp_path / "0.zarr")


BRIEF_PAUSES = "from slsweep.runner import schedule; schedule.CHECKPOINT_SECONDS = 0.5"


def command(folder, hash_seed, *arguments, first="pass"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    line = [
        sys.executable,
        "-c",
        f"{first}; from slsweep.cli import main; main()",
        "run",
        "a.toml",
        "--no-report",
        *arguments,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(line, cwd=folder, env=environment, text=True, start_new_session=True, **pipes)


def test_one_worker_and_any_hash_seed_agree(tmp_path):
    (tmp_path / "a.toml").write_text(SWEEP)
    ds = slsweep.run(tmp_path / "a.toml", tmp_path / "here.zarr", workers=0, report=False)
    assert ds.energy_err.sel(size=30).min() > 0
    with command(tmp_path, "1", "--workers", "1") as run:
        assert run.wait() == 0, run.stdout.read()
    assert_same(tmp_path / "results/a.zarr", tmp_path / "here.zarr")


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, "1"), (signal.SIGINT, "0")])
def test_a_signal_to_the_whole_job_saves_its_work_and_leaves_nothing_running(tmp_path, number, workers):
    endless = SWEEP.replace("ess = 300", "ess = 1_000_000_000_000\nmax_sweeps = 1_000_000_000_000")
    (tmp_path / "a.toml").write_text(endless.replace("[6, 30]", "30"))
    checkpoints = tmp_path / "results/a.zarr/checkpoints"
    with command(tmp_path, "2", "--workers", workers, first=BRIEF_PAUSES) as run:
        while not checkpoints.exists() and run.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, number)
        output = run.communicate()[0]
    assert run.returncode == 1
    assert f"Stopped by {number.name}" in output
    assert "Traceback" not in output
    assert_gone(children)
