"""A head and worker nodes as real processes on loopback, started as privately as the product's own Ray."""

import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import slsweep
from slsweep import InputError
from slsweep.runner import connection, schedule
from slsweep.runner.actors import fair_share
from slsweep.runner.stopping import Stop
from slsweep.schema.variables import Status
from tests.fakes import Fake, assert_same, run_fake, sweep_of
from tests.rays import private_settings, shut_down

GB = 2**30
SMALL = {"object_store_memory": 10**8, "resources": {"TPU": 0}, "num_gpus": 0}


@pytest.fixture(scope="module")
def cluster():
    with private_settings(), shut_down(lambda: cluster.shutdown()):
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": quick, **SMALL}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        add_node(cluster)
        yield cluster


def add_node(cluster, memory=GB):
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
    with ray.init(cluster.address, log_to_driver=False):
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
        if not nodes:
            waiting = get_cluster_status(cluster.address).resource_demands.ray_task_actor_demand
            if any(count.bundle.get("memory", 0) >= 3 * GB for demand in waiting for count in demand.bundles_by_count):
                nodes.append(add_node(cluster, 4 * GB))
        if nodes:
            nodes.extend(process.pid for process in processes_of(nodes[0]))

    run_fake(sweep_of(4), tmp_path / "a", fake, None, address=cluster.address, watch=autoscale)
    assert {int(line[-1]) for line in fake.logged()} <= set(nodes[1:])
    assert slsweep.open(tmp_path / "a").energy.notnull().all()


def test_a_wrong_token_is_named(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    with pytest.raises(InputError, match="disagree on authentication"):
        run_fake(sweep_of(), tmp_path / "a", workers=None, address=cluster.address)


def test_a_ray_job_uses_its_cluster_whatever_it_excludes(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    monkeypatch.setenv(connection.JOB_VARIABLE, json.dumps({"runtime_env": {"excludes": ["store"]}, "metadata": {}}))
    monkeypatch.delattr(connection, "private_ray")
    progress = run_fake(sweep_of(4), tmp_path / "a", workers=None)
    assert (progress.done, progress.failed) == (2, 0)


def test_a_second_sweep_gets_its_share_of_a_busy_cluster(cluster, tmp_path, monkeypatch):
    """The first sweep is endless, and is stopped once the second has finished."""
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0.2)
    while len(cluster.worker_nodes) < 2:
        add_node(cluster)
    stop, second = Stop(300), []

    def start_second(progress):
        if progress.workers == len(cluster.worker_nodes) and not second:
            second.append(threads.submit(run_fake, sweep_of(4), tmp_path / "b", None, 1, Stop(240), **on_cluster))
        if second and second[0].done():
            stop._signal = "the test"

    on_cluster = {"address": cluster.address}
    with ThreadPoolExecutor() as threads:
        run_fake(sweep_of(), tmp_path / "a", Fake(2, 10**9, 0.05), None, stop, watch=start_second, **on_cluster)
    assert second[0].result().done == 2


@pytest.mark.parametrize(
    ("cores", "wanted", "shares"),
    [(4, [16, 16, 16], [2, 1, 1]), (10, [28, 2], [8, 2]), (10, [3, 2], [8, 7]), (4, [16], [math.inf])],
)
def test_fair_shares(cores, wanted, shares):
    by_name = dict(zip("abc", wanted, strict=False))
    assert [fair_share(cores, by_name, name) for name in by_name] == shares


def test_a_dead_address_is_refused_at_once_and_leaves_no_store(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Ray cluster answers at {address}"):
            run_fake(sweep_of(), tmp_path / "a", workers=None, address=address)
    with pytest.raises(InputError, match="HOST:PORT"):
        run_fake(sweep_of(), tmp_path / "a", workers=None, address="127.0.0.1")
    assert not list(tmp_path.iterdir())


def test_the_death_of_a_clusters_head_is_an_error(tmp_path, monkeypatch):
    """This cluster is not the module's. Ray would wait a minute for its head to come back."""
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "3")
    with private_settings(), shut_down(lambda: None):
        doomed = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, **SMALL})

        def kill_the_head(progress):
            if progress.workers:
                doomed.head_node.all_processes["gcs_server"][0].process.kill()

        with pytest.raises(ConnectionError, match=r"head was lost.*run again"):
            run_fake(sweep_of(4), tmp_path / "a", Fake(1, 10**9, 0.05), 1, address=doomed.address, watch=kill_the_head)
