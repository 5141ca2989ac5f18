"""The CPU time of a sweep file in one process, and the critical point that it gives.

    python benchmarks/sweep_cost.py FILE [INSTANCES]

With INSTANCES, only so many of the file's instances are run, and the time is scaled up to all of them. That is fair for
a version that spends the same on an instance however many there are, as 0.2 does. The script uses only the public
interface, so it runs under any version. A small run first compiles the kernels.
"""

import sys
import tempfile
import time
import tomllib
from pathlib import Path

import slsweep


def timed(sweep):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        ds = slsweep.run(sweep, f"{folder}/a.zarr", workers=0, report=False)
        return time.process_time() - start, ds.load()


if __name__ == "__main__":
    sweep = tomllib.loads(Path(sys.argv[1]).read_text())
    count = int(sys.argv[2]) if sys.argv[2:] else None
    sizes = sweep["model"]["size"]
    timed(sweep | {"instances": count or 16, "model": sweep["model"] | {"size": sizes[:2]}})
    if count:
        seconds, _ = timed(sweep | {"instances": count})
        print(f"{seconds:.1f} CPU seconds for {count} instances, so {seconds * sweep['instances'] / count:.0f} for all")
    else:
        seconds, ds = timed(sweep)
        found = slsweep.analysis.transitions(ds)
        print(
            f"{seconds:.1f} CPU seconds; critical point {found.critical.item():.4f} ± {found.critical_err.item():.4f}"
        )
