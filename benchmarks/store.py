"""The store on its own: writing, opening and counting 10⁶ points, and the files of a pilot that has grown.

    python benchmarks/store.py [million] [instances] [grown]

The values are random numbers, written through the store's writer in batches as a run would. Times are CPU time.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import slsweep
from slsweep import sweep as sweeps
from slsweep.store.census import census
from slsweep.store.columns import Block
from slsweep.store.place import locate
from slsweep.store.tree import Tree
from slsweep.store.writer import Writer


def glass(instances, temperatures, sizes=(8,)):
    beta = {"start": 0.5, "stop": 1.5, "num": temperatures}
    return {"instances": instances, "model": {"family": "sk", "size": list(sizes), "beta": beta}}


def fill(keys, store, batch, hashed=False):
    """Write every point, and return the CPU seconds of preparing and writing."""
    sweep, place, rng = sweeps.load(keys), locate(store), np.random.default_rng(0)
    with place.lock():
        started = time.process_time()
        writer = Writer(Tree(place), sweep)
        (variant,) = writer.variants
        left = writer.remaining(variant)
        writer.prepare()
        seconds = time.process_time() - started
        names = [v.name for v in variant.settings.variables(sweep.family) if not (v.flags or v.dims)]
        for points in np.array_split(left, max(1, left.size // batch)):
            columns = {name: rng.random(points.size) for name in names}
            columns["equilibrium_status"] = np.full(points.size, 2, np.int8)
            if hashed:
                instances = points // len(sweep.dims["beta"])
                columns["manifest/instance_hash"] = ((instances + 1) * 2654435761).astype(np.uint32)
            started = time.process_time()
            writer.write([(variant, Block(points, columns))])
            seconds += time.process_time() - started
    return seconds


def least(work, repeats=5):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(repeats))


def command(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


HASHED = hasattr(sweeps, "instance_hash")  # so that a version without hashes can be compared


def million(folder):
    fill(glass(10_000, 25, (8, 10, 12, 14)), store := folder / "million.zarr", 250_000, HASHED)
    print(f"10⁶ points: open {least(lambda: slsweep.open(store)):.3f} s", end=", ")
    print(f"one variable {least(lambda: slsweep.open(store).energy.values, 2):.3f} s", end=", ")
    print(f"status {least(lambda: census(locate(store))):.3f} s")
    status = min(command("-m", "slsweep", "status", store) for _ in range(3))
    opened = min(command("-c", "import slsweep, sys; slsweep.open(sys.argv[1])", store) for _ in range(3))
    print(f"  in a new process: open {opened:.2f} s, slsweep status {status:.2f} s")


def instances(folder):
    keys = glass(10_000, 30)
    seconds = fill(keys, folder / "instances.zarr", 20_000, HASHED)
    print(f"10⁴ instances at 30 temperatures, in 15 writes: {1000 * seconds / 300_000:.4f} ms a point")
    if HASHED:
        sweep = sweeps.load(glass(200, 30))
        models = [sweep.model(point) for point in sweep.points()]
        seconds = least(lambda: list(map(sweeps.instance_hash, models)), 1)
        print(f"  hashing their models, on the workers: {1000 * seconds / len(models):.4f} ms a point")


def grown(folder):
    for name, counts in (("grown", (1, 5000)), ("fresh", (5000,))):
        for count in counts:
            fill(glass(count, 4), folder / name, 10**6)
        print(f"{name} to 5,000 instances: {sum(path.is_file() for path in (folder / name).rglob('*'))} files")


if __name__ == "__main__":
    for case in sys.argv[1:] or ("million", "instances", "grown"):
        with tempfile.TemporaryDirectory() as folder:
            globals()[case](Path(folder))
