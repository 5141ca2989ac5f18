"""How `slsweep.plan` compares with the core time that a sweep then takes.

    python -m benchmarks.forecasts [NAME...]

A name is that of a file in sweeps/ or of a case below. Without names, the cases below are run.
"""

import sys
import tempfile
import time
from pathlib import Path

import slsweep
from slsweep.runner.worker import timing_compilation

GLASS = {"family": "ising", "couplings": "bimodal"}
CASES = {
    "cubic_glass": {
        "instances": 24,
        "model": {**GLASS, "graph": "cubic", "size": [4, 6, 8], "beta": [0.6, 0.8, 0.9, 1.0]},
        "equilibrium": {},
    },
    "cold_sk": {
        "instances": 16,
        "model": {"family": "sk", "size": [48, 96, 192], "beta": [1, 1.5, 2]},
        "equilibrium": {},
    },
    "cold_hardcore": {
        "instances": 4,
        "model": {"family": "hardcore", "graph": "random_regular", "degree": 5, "size": [100, 200], "fugacity": [2, 8]},
        "equilibrium": {},
    },
    "glass_covariance": {
        "instances": 3,
        "model": {**GLASS, "graph": "random_regular", "degree": 4, "size": [100, 200], "beta": [0.3, 0.6, 0.9]},
        "covariance": {"precision": 0.1},
    },
    "ferromagnet_mixing": {
        "model": {"family": "ising", "graph": "square", "size": [6, 10, 14], "beta": [0.2, 0.35, 0.44, 0.5]},
        "mixing": {"precision": 0.05},
    },
}


def timed(function, *arguments, **options):
    """The result, and the core seconds of all threads."""
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def main():
    print(f"{'sweep':24}{'plan took':>10}{'low':>9}{'likely':>9}{'high':>9}{'measured':>10}{'ratio':>7}")
    for name in sys.argv[1:] or CASES:
        sweep = CASES.get(name) or Path(__file__).parents[1] / "sweeps" / f"{name}.toml"
        with tempfile.TemporaryDirectory() as folder:
            store, compiling = Path(folder, "a.zarr"), []
            with timing_compilation(compiling, time.thread_time):
                forecast, planning = timed(slsweep.plan, sweep, store)
            low, likely, high = (
                3600 * h for h in (forecast.core_hours_range[0], forecast.core_hours, forecast.core_hours_range[1])
            )
            print(f"{name:24}{planning - sum(compiling):10.1f}{low:9.1f}{likely:9.1f}{high:9.1f}", end="", flush=True)
            _, measured = timed(slsweep.run, sweep, store, workers=0, report=False)
        print(f"{measured:10.1f}{likely / measured:7.2f}", flush=True)


if __name__ == "__main__":
    main()
