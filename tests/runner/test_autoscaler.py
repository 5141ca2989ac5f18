"""`ray job submit` on a head with Ray's real autoscaler, whose nodes are processes on this machine.

It needs the extra `cluster`, takes a minute or two, and runs only where SLSWEEP_TEST_AUTOSCALER is set.
"""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

import slsweep
from tests.fakes import assert_same
from tests.rays import private_settings, shut_down

pytestmark = pytest.mark.skipif("SLSWEEP_TEST_AUTOSCALER" not in os.environ, reason="set SLSWEEP_TEST_AUTOSCALER")

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
SWEEP = '[model]\nfamily = "ising"\ngraph = "cycle"\nsize = [6, 8]\nbeta = [0.1, 0.2]\n[equilibrium]\n'
WORKER = {"CPU": 1, "memory": 2**31, "object_store_memory": 10**8, "TPU": 0}
CLUSTER = {
    "cluster_name": "test",
    "max_workers": 1,
    "idle_timeout_minutes": 0.2,
    "provider": {
        "type": "external",
        "module": "tests.runner.test_autoscaler.Provider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": WORKER, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "upscaling_speed": 1,
    **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
    **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
}


HEAD_ENVIRONMENT = {
    "RAY_FAKE_CLUSTER": "1",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_START_HOOK": "tests.runner.test_autoscaler.without_client_server",
}


class Provider(FakeMultiNodeProvider):
    """The autoscaler must know a node's memory, which Ray's provider of local nodes refuses to be told."""

    def create_node_with_resources_and_labels(self, config, tags, count, resources, labels):
        resources = {name: amount for name, amount in resources.items() if name != "memory"}
        super().create_node_with_resources_and_labels(config, tags, count, resources, labels)


def without_client_server(parameters, is_head):
    """It would take a fixed port, and it ends the head if a busy machine is slow to start."""
    parameters.ray_client_server_port = None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition):
    until = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.5)


def test_a_submitted_job_grows_the_cluster_which_then_shrinks(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/a.toml").write_text(SWEEP)
    port, dashboard = free_port(), free_port()
    provider = CLUSTER["provider"] | {"gcs_address": f"127.0.0.1:{port}"}
    (tmp_path / "cluster.yaml").write_text(json.dumps(CLUSTER | {"provider": provider}))
    start = [*RAY, "start", "--head", "--block", "--num-cpus=0", "--num-gpus=0", '--resources={"TPU": 0}']
    start += [f"--port={port}", f"--dashboard-port={dashboard}", f"--autoscaling-config={tmp_path}/cluster.yaml"]
    submit = [*RAY, "job", "submit", f"--address=http://127.0.0.1:{dashboard}", f"--working-dir={tmp_path}/job"]
    submit += ['--runtime-env-json={"excludes": ["store"]}', "--"]
    submit += [sys.executable, "-m", "slsweep", "run", "a.toml", f"--out={tmp_path}/a.zarr", "--no-report"]

    def workers():
        return [node["Alive"] for node in ray.nodes() if node["Resources"].get("CPU")]

    with private_settings() as folder, shut_down(ray.shutdown):
        head = subprocess.Popen(start, env=os.environ | HEAD_ENVIRONMENT)
        wait_until((folder / "ray/ray_current_cluster").exists)
        wait_until(lambda: is_listening(dashboard))
        ray.init(f"127.0.0.1:{port}", log_to_driver=False)
        assert workers() == []
        subprocess.run(submit, check=True, timeout=400)
        assert workers()
        wait_until(lambda: not any(workers()))
    head.wait()
    slsweep.run(tmp_path / "job/a.toml", tmp_path / "here.zarr", workers=0, report=False)
    assert_same(tmp_path / "a.zarr", tmp_path / "here.zarr")
