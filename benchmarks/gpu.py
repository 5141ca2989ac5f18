"""The GPU beside one core of the same machine.

`chains` times `slsweep.sample`: the whole call, and the sweeps alone, which is that less a call with no sweeps.
`study` times the 3D ±J glass at 12 temperatures through `slsweep.run`. The core runs the first few of the same
instances, to the same effective samples, and the two are compared by seconds an instance and by their values.

Usage: gpu.py chains
       gpu.py study [SIDE [INSTANCES [CPU_INSTANCES]]]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import slsweep


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rates(model, chains, sweeps, **keys):
    """Updates a second of the whole call, and of its sweeps alone."""
    slsweep.sample(model, 64, 1, **keys)
    idle, whole = (seconds(lambda s=s: slsweep.sample(model, chains, s, seed=1, **keys)) for s in (0, sweeps))
    updates = model.n * chains * sweeps
    return updates / whole, updates / (whole - idle)


def chains():
    def torus(side):
        return slsweep.Ising(slsweep.generate("square", side), 0.44)

    glass = slsweep.Ising(slsweep.generate("cubic", 32, couplings="bimodal", seed=1), 0.9)
    hardcore = slsweep.Hardcore(slsweep.generate("random_regular", 4096, degree=3, seed=1), 3.0)
    scan, shared = {"dynamics": "scan"}, {"share_sites": True}
    cases = {
        "scan, 512² torus": (torus(512), 32_768, 1500, scan),
        "scan, 128² torus": (torus(128), 131_072, 2000, scan),
        "scan, 2048² torus": (torus(2048), 512, 60, scan),
        "scan, 32³ ±J": (glass, 65_536, 1000, scan),
        "scan, hardcore 4096": (hardcore, 262_144, 4000, scan),
        "shared sites, 32² torus": (torus(32), 1 << 22, 500, shared),
        "independent, 64² torus": (torus(64), 262_144, 60, {}),
    }
    print(f"{'G updates a second':26}{'chains':>9}{'sweeps':>8}{'GPU call':>10}{'GPU sweeps':>12}{'one core':>10}")
    for name, (model, count, sweeps, keys) in cases.items():
        call, alone = rates(model, count, sweeps, device="gpu", **keys)
        _, core = rates(model, 512, max(1, int((5e9 if keys else 2e8) / 512 / model.n)), **keys)
        print(f"{name:26}{count:9}{sweeps:8}{call / 1e9:10.0f}{alone / 1e9:12.0f}{core / 1e9:10.1f}", flush=True)


def glass_study(side, instances, device, **equilibrium):
    temperatures = {"start": 1.0, "stop": 1.55, "num": 12}
    model = {"family": "ising", "graph": "cubic", "couplings": "bimodal", "size": side, "temperature": temperatures}
    sweep = {"seed": 1, "instances": instances, "device": device, "model": model, "equilibrium": equilibrium}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        ds = slsweep.run(sweep, out=f"{folder}/glass.zarr", workers=0, report=False).load()
    took = time.perf_counter() - start
    converged = float(ds.order2.notnull().mean())
    print(f"{device}: L = {side}, {instances} instances in {took:.1f} s, {took / instances:.4f} s each,", end=" ")
    print(f"{converged:.2%} converged, burn-in {float(ds.burn_in.mean()):.0f} sweeps on average", flush=True)
    return ds, took / instances


def compiled_study(side, instances, device, equilibrium):
    glass_study(4, 16, device, ess=100)  # compiles the kernels
    return glass_study(side, instances, device, **equilibrium)


def study(side=12, instances=2048, cpu_instances=64):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_core:
        on_core = other_core.submit(compiled_study, side, cpu_instances, "cpu", {"ess": 100})
        gpu, gpu_seconds = compiled_study(side, instances, "gpu", {})
        cpu, cpu_seconds = on_core.result()
    print(f"the GPU is {cpu_seconds / gpu_seconds:.0f} times faster an instance")
    both = gpu.sel(instance=cpu.instance)
    for name in ("energy", "specific_heat", "order2", "binder"):
        distances = (both[name] - cpu[name]) / np.hypot(both[f"{name}_err"], cpu[f"{name}_err"])
        covered, mean = float((abs(distances) < 2).mean()), float(distances.mean())
        print(f"{name}: {covered:.1%} of the points agree within two errors; mean distance {mean:+.2f} errors")
    averaged = slsweep.analysis.average_instances(gpu).squeeze().reset_coords(drop=True)
    print(averaged[[name for name in ("binder", "binder_err", "xi", "xi_err") if name in averaged]].to_pandas())


if __name__ == "__main__":
    {"chains": chains, "study": study}[sys.argv[1]](*map(int, sys.argv[2:]))
