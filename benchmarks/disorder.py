"""The CPU time of a whole spin-glass study through `slsweep.run`, with default settings, beside peapods.

The model is the 3D glass of side 8 at 12 temperatures from 1.0 to 1.55. peapods runs two replicas for a fixed 40,000
sweeps; it is timed on a tenth of them, and is skipped unless the extra `peers` is installed.

Usage: disorder.py [INSTANCES [COUPLINGS ...]]

Each instance gets the 100 effective samples that it gets by default among 640 or more, so a few can stand for many.

`disorder.py exact` times a study of many tiny instances instead: 10⁴ of SK on 8 sites, enumerated at 30 temperatures.
"""

import os

os.environ["RAYON_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import tempfile
import time
from importlib.util import find_spec

import numpy as np

import slsweep

SIDE, TEMPERATURES, PEER_SWEEPS = 8, np.linspace(1.0, 1.55, 12), 40_000


def study(couplings, instances, side=SIDE):
    model = {"family": "ising", "graph": "cubic", "couplings": couplings, "size": side, "temperature": TEMPERATURES}
    with tempfile.TemporaryDirectory() as folder:
        sweep = {"instances": instances, "model": model, "equilibrium": {"ess": 100}}
        start = time.process_time()
        ds = slsweep.run(sweep, f"{folder}/a.zarr", workers=0, report=False).load()
        return ds, (time.process_time() - start) / instances


def exact_study(instances):
    model = {"family": "sk", "size": 8, "temperature": np.linspace(0.2, 2, 30)}
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        ds = slsweep.run({"instances": instances, "model": model}, f"{folder}/a.zarr", workers=0, report=False)
        seconds = time.process_time() - start
        assert ds.order2.notnull().all()
        return seconds


def peapods_seconds(couplings):
    from peapods import Ising

    model = Ising((SIDE,) * 3, couplings, TEMPERATURES, n_replicas=2, n_disorder=2)
    start = time.process_time()
    model.sample(PEER_SWEEPS // 10, pt_interval=1, sequential=True)
    return 10 * (time.process_time() - start) / 2


if __name__ == "__main__" and sys.argv[1:] == ["exact"]:
    exact_study(16)  # compiles the kernels
    print(f"10,000 instances of SK 8 at 30 temperatures: {exact_study(10_000):.1f} s")
elif __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 4096
    for couplings in sys.argv[2:] or ("bimodal", "gaussian"):
        study(couplings, 16, side=4)  # compiles the kernels
        ds, seconds = study(couplings, count)
        at = slsweep.analysis.average_instances(ds).sel(temperature=1.1)
        print(
            f"{couplings}: {count} instances, {seconds:.4f} s each, {float(ds.order2.notnull().mean()):.3%} converged"
        )
        print(f"  at T = 1.1: Binder {float(at.binder):.4f} ± {float(at.binder_err):.4f},", end=" ")
        print(f"ξ/L {float(at.xi) / SIDE:.4f} ± {float(at.xi_err) / SIDE:.4f}")
        if find_spec("peapods"):
            peer = peapods_seconds(couplings)
            print(f"  peapods: {peer:.1f} s each, {peer / seconds:.0f} times as long")
