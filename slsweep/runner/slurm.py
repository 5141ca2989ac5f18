"""A Ray cluster on the nodes of a Slurm job. The driver's node is the head, and `srun` starts each other node."""

import logging
import os
import re
import secrets
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic

from slsweep.devices import count_gpus
from slsweep.errors import InputError
from slsweep.runner import connection, gateway
from slsweep.runner.connection import Event, Gateway, Survey

log = logging.getLogger("slsweep")

_JOIN_SECONDS = 300  # hundreds of nodes that import from one shared file system can take minutes
_LEAVE_SECONDS = 10
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers the batch script and the shell of `salloc` from here on


def own_node() -> str | None:
    """Return Slurm's name for this machine, or None on a login node."""
    return os.environ.get("SLURMD_NODENAME")


def other_nodes() -> dict[str, int]:
    """Return the cores of each other node of this job. A command that `srun` has started keeps to its own node."""
    if "SLURM_JOB_NODELIST" not in os.environ or (own_node() and os.environ.get("SLURM_JOB_NUM_NODES") == "1"):
        return {}
    if int(os.environ.get("SLURM_STEP_ID", _FIRST_SPECIAL_STEP)) < _FIRST_SPECIAL_STEP:
        return {}
    names = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])  # such as 32(x3),16
    cores = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    return {name: count for name, count in zip(names, cores, strict=True) if name != own_node()}


def _ask(*command: str) -> str:
    """Run one of Slurm's commands and return its output, or raise an error that quotes its complaint."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", "").strip() or error
        raise ChildProcessError(f"cannot use the other nodes of this Slurm job: {command[0]} failed: {cause}") from None


def _address_seen_from(node: str) -> str:
    """Return this machine's address on the route to a node. Its own name may stand for loopback, as on Debian."""
    host = _ask("sinfo", "--all", "--noheader", "--Node", f"--nodes={node}", "--format=%o").split()[0]
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((host, 1))  # this chooses a route, and sends nothing
        return route.getsockname()[0]


class Allocation(Gateway):
    """A Ray on all the nodes of the job, with a token of its own and free ports, since others share the network.

    `nodes` is what `other_nodes` returns. The head has `cores` and `gpus`, and `use_gpus` offers the others' cards.
    """

    awaits_nodes = True

    def __init__(self, nodes: dict[str, int], cores: int, gpus: int, use_gpus: bool) -> None:
        host = _address_seen_from(next(iter(nodes)))
        folder = connection.make_head_folder()
        self._environment = connection.private_environment(folder) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        self._nodes = nodes
        self._use_gpus = use_gpus
        self._has_cores = cores > 0
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._joined: set[str] = set()
        self._gone: set[str] = set()
        self._join_by = monotonic() + _JOIN_SECONDS
        options = connection.head_options(folder, cores, gpus) | {"_node_ip_address": host}
        super().__init__(options, folder, self._environment)

    def receive(self, seconds: float) -> Event | None:
        event = super().receive(seconds)
        if isinstance(event, Survey):
            for node in self._nodes.keys() - self._steps.keys():
                self._start(node, event.address)
            self._report_losses(event)
        return event

    def _start(self, node: str, head: str) -> None:
        """Each node is a job step of its own, so that it fails alone and its output can be told from the others'."""
        folder = f"/tmp/sls{secrets.token_hex(6)}"
        srun = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", f"--cpus-per-task={self._nodes[node]}"]
        environment = self._environment | {
            "HOME": os.path.expanduser("~"),
            "SLSWEEP_NODE": f"{head} {folder} {int(self._use_gpus)}",
            "SLURM_TASK_EPILOG": f"{folder}/epilog",
        }
        for name in ("SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK"):  # they would conflict
            environment.pop(name, None)
        with open(self._folder / f"{node}.log", "wb") as output:
            self._steps[node] = subprocess.Popen(
                [*srun, "--export=ALL", "--quiet", *connection.python_calling(__name__, "serve_node")],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,  # out of the reach of Ctrl-C
            )

    def _report_losses(self, survey: Survey) -> None:
        """Warn once of each node that was lost or could not join, and stop the run if none of them is working."""
        self._joined |= survey.nodes & self._nodes.keys()
        for node in sorted(self._nodes.keys() - self._gone - survey.nodes):
            if node in self._joined:
                log.warning("the node %s was lost; its work goes on elsewhere", node)
            elif self._steps[node].poll() is not None or monotonic() > self._join_by:
                output = connection.last_lines(self._folder / f"{node}.log")
                log.warning("the node %s could not join: %s", node, output or "it has not answered")
            else:
                continue
            self._gone.add(node)
        self.awaits_nodes = bool(self._nodes.keys() - self._joined - self._gone)
        if (
            self._gone == self._nodes.keys()
            and not survey.nodes & self._gone
            and not (self._joined and self._has_cores)
        ):
            raise ChildProcessError(
                "none of the job's other nodes is working, so the run stops rather than hold them idle. "
                "Finished results are in the store; run again to resume"
            )

    def close(self) -> None:
        for step in self._steps.values():
            assert step.stdin
            step.stdin.close()
        until = monotonic() + _LEAVE_SECONDS
        for step in self._steps.values():
            try:
                step.wait(until - monotonic())
            except subprocess.TimeoutExpired:
                step.terminate()
        super().close()


def serve_node() -> None:
    """Be a node of the cluster until standard input closes, which it does when the driver ends in any way."""
    gateway.block_sigterm()
    head, path, use_gpus = os.environ["SLSWEEP_NODE"].split()
    folder = Path(path)
    folder.mkdir(0o700)
    # `scancel` kills a step outright. Slurm then runs this file, which the step named as its epilog.
    (folder / "epilog").write_text(f"#!/bin/sh\nrm -rf {shlex.quote(path)}\n")
    (folder / "epilog").chmod(0o700)
    try:
        connection.check_address(head)
        options = connection.head_options(folder, connection.usable_cores(), count_gpus() if int(use_gpus) else 0)
    except InputError as error:
        print(error, file=sys.stderr, flush=True)
        gateway.leave(folder, 1)
    arguments = {
        "address": head,
        "node-name": own_node(),
        "temp-dir": folder,
        "num-cpus": options["num_cpus"],
        "num-gpus": options["num_gpus"],
        "resources": '{"TPU": 0}',
        "memory": options["_memory"],
        "object-store-memory": options["object_store_memory"],
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    start = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
    node = subprocess.Popen(
        [*start, *(f"--{key}={value}" for key, value in arguments.items())], stdin=subprocess.DEVNULL
    )

    def leave_with_the_driver() -> None:
        with suppress(OSError):
            sys.stdin.buffer.read()
        gateway.leave(folder)

    threading.Thread(target=leave_with_the_driver, daemon=True).start()
    gateway.leave(folder, int(node.wait() != 0))
