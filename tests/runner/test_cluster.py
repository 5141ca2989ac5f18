"""A head and worker nodes as real processes on loopback, started as privately as the product's own Ray."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import slsweep
from slsweep import InputError
from slsweep.runner import connection, schedule
from slsweep.schema.variables import Status
from tests.fakes import Fake, assert_same, run_fake, sweep_of

GB = 2**30
SMALL = {"object_store_memory": 10**8, "resources": {"TPU": 0}, "num_gpus": 0}


@pytest.fixture(scope="module")
def cluster():
    before = set(psutil.Process().children(recursive=True))
    with connection.privacy() as home, patch.dict(os.environ, RAY_TMPDIR=str(home)):
        with patch.dict(os.environ, HOME=str(home)):
            quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
            head = {"num_cpus": 0, "include_dashboard": False, "_system_config": quick, **SMALL}
            cluster = Cluster(initialize_head=True, head_node_args=head)
        cluster.strays = set()
        try:
            add_node(cluster)
            yield cluster
        finally:
            strays = cluster.strays | set(psutil.Process().children(recursive=True)) - before
            cluster.shutdown()
            for process in strays:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def add_node(cluster, memory=GB):
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[2])):
        return cluster.add_node(num_cpus=1, memory=memory, **SMALL)


def processes_of(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


def test_a_node_is_killed_and_another_joins_late(cluster, tmp_path, monkeypatch):
    """Rounds are slow until the late node has run one, so the run cannot end before all has happened."""
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0.2)
    keys = sweep_of(beta=[0.1, 0.2, 0.3], sections={"equilibrium": {}, "covariance": {}})
    fake, hurry = Fake(shards=2, rounds=40, nap=0.1, log=tmp_path / "log"), tmp_path / "hurry"
    doomed, nodes, workers = add_node(cluster), [], []

    def plan(model, settings):
        return Fake(2, 40, 0 if hurry.exists() else 0.1, fake.log)(model, settings)

    def has_worked(node):
        return {int(line[-1]) for line in fake.logged()} & {process.pid for process in processes_of(node)}

    def disturb(progress):
        workers.append(progress.workers)
        if not nodes and progress.workers == 2 and has_worked(doomed):
            for process in processes_of(doomed):
                process.kill()
            cluster.remove_node(doomed, allow_graceful=False)
            nodes.append(add_node(cluster))
        elif nodes and has_worked(nodes[0]):
            hurry.touch()

    progress = run_fake(keys, tmp_path / "a", plan, None, address=cluster.address, watch=disturb)
    assert hurry.exists()
    assert (progress.done, progress.failed) == (12, 0)
    assert len({line[-1] for line in fake.logged()}) == 3
    assert len(fake.rounds_run()) - len(set(fake.rounds_run())) <= 4  # what the lost worker did since its checkpoint
    assert not ray.is_initialized()
    run_fake(keys, tmp_path / "straight", Fake(2, 40))
    assert_same(tmp_path / "a", tmp_path / "straight")


def test_a_unit_that_kills_its_worker_fails_alone_on_the_callers_ray(cluster, tmp_path):
    with connection.cluster(cluster.address):
        progress = run_fake(sweep_of(4, [0.1, 0.2, 0.3, 0.4]), tmp_path / "a", Fake(dies_at=0.3), 1)
        assert ray.is_initialized()
    assert progress.failed == 1
    assert (slsweep.open(tmp_path / "a").equilibrium_status == Status.FAILED).values.ravel().tolist() == [0, 0, 1, 0]
    errors = slsweep.open_diagnostics(tmp_path / "a").equilibrium_error
    assert "the worker was lost" in errors.sel(beta=0.3).values.item()


def test_a_big_unit_shows_as_demand_and_waits_for_a_node_that_holds_it(cluster, tmp_path):
    from ray.autoscaler.v2.sdk import get_cluster_status

    fake, nodes = Fake(memory=3 * GB, log=tmp_path / "log"), []

    def autoscale(progress):
        if ray.is_initialized() and not nodes:
            waiting = get_cluster_status(cluster.address).resource_demands.ray_task_actor_demand
            if any(count.bundle.get("memory", 0) >= 3 * GB for demand in waiting for count in demand.bundles_by_count):
                nodes.append(add_node(cluster, 4 * GB))
        if nodes:
            nodes.extend(process.pid for process in processes_of(nodes[0]))

    run_fake(sweep_of(4), tmp_path / "a", fake, None, address=cluster.address, watch=autoscale)
    assert {int(line[-1]) for line in fake.logged()} <= set(nodes[1:])
    assert slsweep.open(tmp_path / "a").energy.notnull().all()


def test_a_wrong_token_is_named(cluster, tmp_path, monkeypatch):
    from ray._private.authentication_test_utils import reset_auth_token_state

    try:
        with patch.dict(os.environ, RAY_AUTH_TOKEN="wrong"):
            reset_auth_token_state()
            with pytest.raises(InputError, match="disagree on authentication"):
                run_fake(sweep_of(), tmp_path / "a", workers=None, address=cluster.address)
    finally:
        reset_auth_token_state()


def test_a_dead_address_is_refused_at_once_and_leaves_no_store(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Ray cluster answers at {address}"):
            run_fake(sweep_of(), tmp_path / "a", workers=None, address=address)
    with pytest.raises(InputError, match="HOST:PORT"):
        run_fake(sweep_of(), tmp_path / "a", workers=None, address="127.0.0.1")
    assert not list(tmp_path.iterdir())
