"""Jobs on a real Slurm of two hosts. They run only under with_slurm.sh, which starts one, and take some minutes."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import slsweep
from slsweep.runner import schedule
from tests.fakes import Fake, assert_same, run_fake, sweep_of

pytestmark = pytest.mark.skipif("SLSWEEP_PRIVATE_SLURM" not in os.environ, reason="needs with_slurm.sh")

ROOT = Path(__file__).parents[2]
ROUNDS = 2000
SWEEP = '[model]\nfamily = "ising"\ngraph = "cycle"\nsize = 40\nbeta = 0.2\n[equilibrium]\n'
ENDLESS = 'method = "sampled"\ness = 1_000_000_000_000\nmax_sweeps = 1_000_000_000_000\n'


def real_sweep():
    folder = Path.cwd()

    def ring(beta):
        if "RAY_RAYLET_PID" in os.environ:  # in a worker, wait until both hosts have begun
            (folder / socket.gethostname()).touch()
            while len(list(folder.glob("node?"))) < 2:
                time.sleep(0.2)
        return slsweep.Ising(slsweep.generate("cycle", 40), beta)

    model = {"function": ring, "beta": [0.1, 0.2, 0.3, 0.4]}
    return {"model": model, "equilibrium": {"method": "sampled"}, "covariance": {}}


def real_job():
    slsweep.run(real_sweep(), "a.zarr", report=False)


def slow_job():
    """What a job runs: a sweep that would take half an hour, until the file `hurry` exists."""
    schedule.PAUSE_SECONDS = schedule.CHECKPOINT_SECONDS = 0.5
    folder = Path.cwd()

    def plan(model, settings):
        (folder / socket.gethostname()).touch()
        return Fake(2, ROUNDS, 0 if (folder / "hurry").exists() else 0.1, folder / "log")(model, settings)

    progress = run_fake(sweep_of(), "a.zarr", plan, None)
    print("stopped by", progress.stopped_by, "with failures:", progress.failed)


@pytest.fixture(autouse=True)
def _job_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{tmp_path}")
    folders.clear()
    yield
    wait_until(lambda: not rays_processes(), 30)
    assert folders
    assert [folder for folder in folders if Path(folder).exists()] == []


folders = set()


def rays_processes():
    """The hosts have a process table of their own, so these are all the job's."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        if re.search(r"ray::|/ray/|ray\.scripts|slsweep\.runner", line):
            folders.update(re.findall(r"/tmp/sls\w+", line))
            found.append(process)
    return found


def wait_until(condition, seconds=240):
    until = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < until, Path("out").read_text()
        rays_processes()
        time.sleep(0.5)


def ask(*command):
    return subprocess.check_output(command, text=True).strip()


def submit(*options):
    return ask("sbatch", "--parsable", "--nodes=2", "--cpus-per-task=1", "--output=out", *map(str, options))


def submit_call(function, *options):
    return submit(*options, "--wrap", f"exec python -c 'from tests.runner import test_slurm; test_slurm.{function}()'")


def submit_slow_job(*options):
    job = submit_call("slow_job", "--mem=4G", "--no-kill", *options)
    wait_until(lambda: Path("node1").exists() and Path("node2").exists() and Path("a.zarr/checkpoints").exists())
    return job


def output_of(job):
    wait_until(lambda: not ask("squeue", "--noheader", f"--jobs={job}"))
    return Path("out").read_text()


def assert_resumes_to_equal_bits():
    """Also checks that the resumed run starts from the checkpoints, and not from the beginning."""
    again = Fake(2, ROUNDS, log=Path("again"))
    run_fake(sweep_of(), "a.zarr", again)
    assert len(again.logged()) < 4 * (2 * ROUNDS + 1)
    run_fake(sweep_of(), "straight.zarr", Fake(2, ROUNDS))
    assert_same("a.zarr", "straight.zarr")


def test_the_batch_file_with_all_memory():
    Path("a.toml").write_text(SWEEP)
    job = submit("--mem=0", ROOT / "slurm.sbatch", "a.toml", "--no-report")
    assert "ray" not in output_of(job).lower()
    assert "ExitCode=0:0" in ask("scontrol", "show", "job", job)
    assert slsweep.open("results/a.zarr").energy.notnull().all()


def test_both_hosts_compute_what_a_local_run_does():
    assert output_of(submit_call("real_job", "--mem-per-cpu=4G")) == ""
    assert sorted(path.name for path in Path().glob("node?")) == ["node1", "node2"]
    slsweep.run(real_sweep(), "here.zarr", workers=0, report=False)
    assert_same("a.zarr", "here.zarr")


def test_a_node_that_cannot_join_is_reported():
    Path("a.toml").write_text(SWEEP + ENDLESS)
    Path("sitecustomize.py").write_text("import os, sys\nif os.uname()[1] == 'node2':\n    sys.modules['ray'] = None")
    job = submit("--mem=4G", ROOT / "slurm.sbatch", "a.toml", "--no-report")
    assert re.search(r"node2 could not join: .*ModuleNotFoundError", output_of(job))
    assert "ExitCode=1:0" in ask("scontrol", "show", "job", job)


def test_scancel():
    job = submit_slow_job()
    ask("scancel", job)
    assert "stopped by SIGTERM with failures: 0" in output_of(job)
    assert_resumes_to_equal_bits()


def test_the_jobs_time_limit():
    assert "stopped by the time limit with failures: 0" in output_of(submit_slow_job("--time=1"))
    assert_resumes_to_equal_bits()


def test_a_killed_node():
    job = submit_slow_job()
    on_node2 = set(map(int, ask("ip", "netns", "pids", "node2").split()))
    for process in rays_processes():
        with suppress(psutil.NoSuchProcess):
            if process.pid in on_node2:
                process.kill()
    ask("scontrol", "update", "nodename=node2", "state=down", "reason=test")
    wait_until(lambda: "node2 was lost" in Path("out").read_text())
    Path("hurry").touch()
    assert "stopped by None with failures: 0" in output_of(job)
    ask("scontrol", "update", "nodename=node2", "state=resume")
    run_fake(sweep_of(), "straight.zarr", Fake(2, ROUNDS))
    assert_same("a.zarr", "straight.zarr")
