"""How `slsweep.plan` compares with the core time that a sweep then takes.

    python -m benchmarks.forecasts [NAME[=SECONDS]...]

A name is that of a file in sweeps/ or of a case below. Without names, the cases below are run. With SECONDS, the
core time that an earlier run took, the sweep is only forecast. The kernels should be compiled already.
"""

import sys
import tempfile
import time
from pathlib import Path

import slsweep
from slsweep.runner.worker import timing_compilation

CASES = {
    "random_field_cubic": {
        "instances": 8,
        "model": {
            "family": "ising",
            "graph": "cubic",
            "random_field": 2.0,
            "size": [4, 5, 6],
            "temperature": [1.5, 2, 2.5, 3],
        },
        "equilibrium": {},
    },
    "cold_gaussian_glass": {
        "instances": 6,
        "model": {
            "family": "ising",
            "graph": "random_regular",
            "degree": 6,
            "couplings": "gaussian",
            "size": [64, 128, 256],
            "temperature": [0.8, 1.2, 1.8],
        },
        "equilibrium": {},
    },
    "cold_hardcore_glass": {
        "instances": 20,
        "model": {
            "family": "hardcore",
            "graph": "erdos_renyi",
            "degree": 8,
            "size": [80, 160, 320],
            "fugacity": [1, 5, 20],
        },
        "equilibrium": {},
    },
    "cubic_glass_covariance": {
        "instances": 6,
        "model": {
            "family": "ising",
            "graph": "cubic",
            "couplings": "bimodal",
            "size": [4, 5, 6],
            "temperature": [0.9, 1.2, 1.6, 2.2],
        },
        "covariance": {"precision": 0.1},
    },
    "cold_sk_mixing": {
        "instances": 2,
        "model": {"family": "sk", "size": [24, 40, 64], "beta": [0.7, 1.1, 1.5]},
        "mixing": {"precision": 0.1},
    },
}


def timed(function, *arguments, **options):
    """The result, and the core seconds of all threads."""
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def main():
    print(f"{'sweep':24}{'plan took':>10}{'low':>9}{'likely':>9}{'high':>9}{'measured':>10}{'ratio':>7}")
    for argument in sys.argv[1:] or CASES:
        name, _, known_seconds = argument.partition("=")
        sweep = CASES.get(name) or Path(__file__).parents[1] / "sweeps" / f"{name}.toml"
        with tempfile.TemporaryDirectory() as folder:
            store, compiling = Path(folder, "a.zarr"), []
            with timing_compilation(compiling, time.thread_time):
                forecast, planning = timed(slsweep.plan, sweep, store)
            low, likely, high = (
                3600 * h for h in (forecast.core_hours_range[0], forecast.core_hours, forecast.core_hours_range[1])
            )
            print(f"{name:24}{planning - sum(compiling):10.1f}{low:9.1f}{likely:9.1f}{high:9.1f}", end="", flush=True)
            measured = float(known_seconds or timed(slsweep.run, sweep, store, workers=0, report=False)[1])
        print(f"{measured:10.1f}{likely / measured:7.2f}", flush=True)


if __name__ == "__main__":
    main()
