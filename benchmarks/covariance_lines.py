"""The cost of η for many instances of SK with 64 sites at 12 temperatures, and the width of its brackets.

Usage: covariance_lines.py [INSTANCES [COLDEST]]

It uses only `slsweep.run`, so it can time any release.
"""

import sys
import tempfile
import time

import slsweep


def study(instances, coldest, seed):
    """Return the CPU seconds of an instance, and the results."""
    temperatures = {"start": coldest, "stop": coldest + 1.1, "num": 12}
    model = {"family": "sk", "size": 64, "temperature": temperatures}
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        sweep = {"seed": seed, "instances": instances, "model": model, "covariance": {}}
        ds = slsweep.run(sweep, out=f"{folder}/a.zarr", workers=0, report=False)
        return (time.process_time() - start) / instances, ds.load()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    coldest = float(sys.argv[2]) if sys.argv[2:] else 0.5
    study(min(count, 16), coldest, seed=0)  # this loads the kernels
    seconds, ds = study(count, coldest, seed=1)
    width = (ds.eta_upper - ds.eta_lower) / (1 + ds.eta_upper)
    print(f"{seconds:.3f} s an instance; median width {width.median():.4f}; {ds.eta.isnull().mean():.1%} NaN")
