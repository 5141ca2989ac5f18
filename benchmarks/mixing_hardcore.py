"""The cost and the brackets of `[mixing]` on 30 fixed points of sweeps/hardcore_mixing.toml.

    python benchmarks/mixing_hardcore.py TABLE.csv [EARLIER.csv]

The points cover the sweep's three degrees, three sizes and 25 fugacities evenly. Each runs alone, and so pays for
equilibrium states of its own, which the points of the sweep share. The script also runs on earlier versions of slsweep,
whose table can be given as EARLIER.csv for a comparison. A table that exists is only read.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import slsweep

DEGREES = (3, 4, 5)
SIZES = (64, 256, 1024)
FUGACITIES = np.geomspace(0.25, 16, 25)
DYNAMICS = ("glauber", "field")
POINTS = [(DEGREES[k // 3 % 3], SIZES[k % 3], FUGACITIES[round(24 * k / 29)]) for k in range(30)]
STORED = ("mixing_status", "t_mix_lower", "t_mix_upper", "t_rel", "t_rel_err")


def measured(degree, size, fugacity, dynamics, seed):
    """Return one row of the table."""
    model = slsweep.Hardcore(slsweep.generate("random_bipartite", size, degree=degree, seed=seed), fugacity)
    began = time.process_time()
    found = slsweep.measure.mixing(model, dynamics=dynamics, seed=seed).squeeze()
    row = {"degree": degree, "size": size, "fugacity": fugacity, "dynamics": dynamics}
    return row | {"seconds": time.process_time() - began} | {name: found[name].item() for name in STORED}


def measure_points():
    for dynamics in DYNAMICS:  # compile the kernels before anything is timed
        for degree in DEGREES:
            measured(degree, size=64, fugacity=0.3, dynamics=dynamics, seed=0)
    return pd.DataFrame(measured(*point, dynamics, seed) for seed, point in enumerate(POINTS) for dynamics in DYNAMICS)


def summarise(label, table):
    """Print the CPU time, and the medians over the runs that have both ends of a bracket."""
    ratios = (table.t_mix_upper / table.t_mix_lower).replace(np.inf, np.nan)
    errors = table.t_rel_err / table.t_rel
    print(
        f"{label}: {table.seconds.sum():.0f} s; median t_mix_upper/t_mix_lower {ratios.median():.3f} in "
        f"{ratios.count()} runs; median error of t_rel {errors.median():.2%} in {errors.count()} runs"
    )


if __name__ == "__main__":
    tables = [Path(name) for name in sys.argv[1:]]
    if not tables[0].exists():
        with threadpool_limits(1):
            measure_points().to_csv(tables[0], index=False)
    for path in tables:
        summarise(path.name, pd.read_csv(path))
