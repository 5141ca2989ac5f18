"""What running a sweep costs beyond its physics. Give it a machine with two idle cores.

python benchmarks/runner.py [latency] [trivial] [driver] [busy]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import slsweep
from slsweep.measurements import SECTIONS, plan
from slsweep.measurements.protocol import Cost, Measurement, Result, settle
from slsweep.runner.driver import drive
from slsweep.runner.stopping import Stop
from slsweep.schema.variables import Status
from slsweep.store.checkpoints import Checkpoints, Saved, pack
from slsweep.store.place import locate
from slsweep.sweep import load

SHARD_SECONDS = 10


def command(*arguments):
    """Wall seconds, the peak bytes of the command's own process, and what it printed."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0, arguments
        output.seek(0)
        return time.perf_counter() - started, peak, output.read()


def run(folder, text, *options):
    place = Path(tempfile.mkdtemp(dir=folder))
    (place / "a.toml").write_text(text)
    return *command("-m", "slsweep", "run", place / "a.toml", "--out", place / "a.zarr", *options), place / "a.zarr"


def ising(graph, size, beta, rest=""):
    return f'[model]\nfamily = "ising"\ngraph = "{graph}"\nsize = {size}\nbeta = {beta}\n{rest}'


def latency(folder):
    lattice = ising("square", 4, "[0.2, 0.3, 0.4, 0.5]")
    *_, store = run(folder, lattice, "--workers", 0)
    cases = {
        "import xarray, zarr and dask.array, for scale": lambda: command("-c", "import xarray, zarr, dask.array"),
        "slsweep --help": lambda: command("-m", "slsweep", "--help"),
        "slsweep status": lambda: command("-m", "slsweep", "status", store),
        "slsweep.open": lambda: command("-c", "import slsweep, sys; slsweep.open(sys.argv[1])", store),
        "4×4 lattice, --workers 0": lambda: run(folder, lattice, "--workers", 0),
        "4×4 lattice, --workers 0 --no-report": lambda: run(folder, lattice, "--workers", 0, "--no-report"),
        "4×4 lattice, --workers 2": lambda: run(folder, lattice, "--workers", 2),
    }
    for name, case in cases.items():
        print(f"{name:46} {min(case()[0] for _ in range(2)):5.2f} s", flush=True)


def trivial(folder):
    points = 10**5
    seconds, peak, _, store = run(
        folder, ising("path", 2, f"{{start = 0.001, stop = 1, num = {points}}}"), "--workers", 2
    )
    ds = slsweep.open(store)
    np.testing.assert_allclose(ds.energy, -np.tanh(ds.beta) / 2, atol=1e-12)
    files = sum(path.is_file() for path in store.rglob("*"))
    print(f"{points:,} two-site points: {1e3 * seconds / points:.3f} ms each, start and report included; ", end="")
    print(f"driver {peak / 1e6:.0f} MB; {files} files")


def busy(folder):
    def sweep(betas, ess):
        sections = f"[equilibrium]\ness = {ess}\n[covariance]\nmatrices = false\n"
        return ising("square", "[16, 32, 64, 128]", f"{{start = 0.3, stop = 0.5, num = {betas}}}", sections)

    run(folder, sweep(2, 1000), "--workers", 0, "--no-report")  # fills the compile cache
    seconds, _, text, store = run(folder, sweep(33, 60_000), "--workers", 2, "--no-report")
    report = command("-m", "slsweep", "report", store, "--out", store.with_suffix(".html"))[0]
    computing = float(re.search(r"in ([\d,.]+) s of core time", text)[1].replace(",", ""))
    print(f"a sweep of {seconds:.0f} s, Ray's start included, computed {computing / (2 * seconds):.1%} of the time")
    print(f"with its report of {report:.1f} s, {computing / (2 * (seconds + report)):.1%}")


class Carrier(Measurement):
    """Claims to be long, so that each shard is a task of its own, and returns `size` random bytes at once."""

    shards = 8
    cost = Cost(shards * SHARD_SECONDS)

    def __init__(self, size):
        self.size = size

    def start(self, seed, shard):
        return np.random.default_rng(shard).bytes(self.size)

    def advance(self, state):
        return state

    def done(self, state):
        return True

    def merge(self, states):
        return b""

    def finish(self, state):
        return Result(Status.CONVERGED, {"energy": 1.0})


def driver_seconds(folder, size, points):
    """The driver's CPU time for a shard, in all its threads: sending, merging and writing results."""
    marks = []
    keys = {"model": {"family": "ising", "graph": "path", "size": 2, "beta": np.linspace(0.1, 1, points)}}
    store = locate(Path(tempfile.mkdtemp(dir=folder), "a.zarr"))

    def watch(progress):
        if progress.done:
            marks.append((time.process_time(), progress.done))

    drive(load(keys), store, Stop(), 2, watch=watch, plan=lambda *_: Carrier(size))
    seconds, units = np.subtract(marks[-1], marks[0])
    return seconds / units / Carrier.shards


def checkpoint_seconds(folder, size, files):
    """The shards above end too soon for most of their checkpoints to be written, so this is added to each."""
    saved, checkpoints = (
        Saved.of(1, True, Carrier(size).start(None, 0)),
        Checkpoints(locate(Path(folder, "checkpoints"))),
    )
    started = time.process_time()
    checkpoints.save({("unit", shard, 1): saved for shard in range(files)})
    checkpoints.discard(["unit"])
    return (time.process_time() - started) / files


def driver(folder):
    large = 2**22
    a_shard = driver_seconds(folder, 0, 300) + checkpoint_seconds(folder, 0, 300)
    a_byte = (driver_seconds(folder, large, 30) + checkpoint_seconds(folder, large, 30) - a_shard) / large
    print(f"the driver spends {1e3 * a_shard:.2f} ms a shard and {1e9 * a_byte:.1f} ns a byte of its state")
    for section, side in [("equilibrium", 64), ("covariance", 16), ("covariance", 32), ("covariance", 64)]:
        measurement = plan(slsweep.Ising(slsweep.generate("square", side), 0.4), SECTIONS[section]())
        size = len(pack(settle(measurement, measurement.start(np.random.SeedSequence(1), 0))))
        cores = SHARD_SECONDS / (a_shard + a_byte * size)
        print(f"  [{section}] on {side}×{side}, {size / 1e6:.2f} MB a shard: one driver core feeds {cores:,.0f} cores")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in (latency, trivial, driver, busy):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(folder)
