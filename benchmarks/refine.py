"""`[refine]` from a rough range: its core seconds, and whether its errors cover the known critical points.

    python benchmarks/refine.py                          # each case once, at its target
    python benchmarks/refine.py square --seeds 10        # the deviations of ten runs, in their own errors
    python benchmarks/refine.py cubic --precision 2e-4   # a looser target
    python benchmarks/refine.py --record runs.jsonl      # append each run to a file, and skip those that it has

Seconds are the CPU time of the whole run in one process, with its fits and its store, and without a report.
"""

import argparse
import itertools
import json
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.sparse import kron

import slsweep
from slsweep.store.layout import refine_outcomes
from slsweep.thresholds import CRITICAL_BETA, CRITICAL_FUGACITY


class Case(NamedTuple):
    """A model, the relative precision to ask for, and the known critical point of each row, if it has one."""

    model: dict[str, Any]
    precision: float
    known: float | Sequence[float] = math.nan
    instances: int = 1

    def sweep(self, seed: int, precision: float | None) -> dict[str, Any]:
        refine = {"precision": precision or self.precision}
        return {"seed": seed, "instances": self.instances, "model": dict(self.model), "refine": refine}


def ising(graph: str, sizes: list[int], beta: list[float], **keys: Any) -> dict[str, Any]:
    return {"family": "ising", "graph": graph, "size": sizes, "beta": beta, **keys}


def hardcore(graph: str, sizes: list[int], fugacity: list[float]) -> dict[str, Any]:
    return {"family": "hardcore", "graph": graph, "size": sizes, "fugacity": fugacity}


def strip(size: int, beta: float) -> slsweep.Ising:
    """Return a periodic strip that is four sites wide and `size` long."""
    return slsweep.Ising(slsweep.generate("square", 4, aspect=size / 4), beta)


def opposed_fields(size: int, beta: float) -> slsweep.Ising:
    """Return the Curie–Weiss model with the field +h on half of its sites, and -h on the others."""
    return slsweep.Ising(slsweep.generate("complete", size), beta, field=np.resize([FIELD, -FIELD], size))


def opposed_fields_transition() -> float:
    """Return the β at which the ordered minimum of that model's free energy is as low as the one at m = 0."""
    m = np.linspace(0.3, 1, 100_001)

    def advantage(beta: float) -> float:
        log_weight = np.log(np.cosh(beta * (m + FIELD)) * np.cosh(beta * (m - FIELD))) / 2 - beta * m**2 / 2
        return log_weight.max() - math.log(math.cosh(beta * FIELD))

    return brentq(advantage, 1.5, 6)


def anisotropic(size: int, beta: float, vertical: float) -> slsweep.Ising:
    """Return the square torus with the coupling 1 along its rows, and `vertical` along its columns."""
    ring = np.roll(np.eye(size), 1, axis=0) + np.roll(np.eye(size), -1, axis=0)
    couplings = kron(np.eye(size), ring, "csr") + vertical * kron(ring, np.eye(size), "csr")
    return slsweep.Ising(couplings, beta, lattice=(size, size))


def onsager_transition(vertical: float) -> float:
    return brentq(lambda beta: math.sinh(2 * beta) * math.sinh(2 * beta * vertical) - 1, 0.1, 3)


FIELD = 0.47  # the tricritical point is at 0.439, and there is no transition beyond 0.5
VERTICAL = [0.25, 0.5, 1.0, 2.0]
SQUARE, CUBIC = CRITICAL_BETA["square"], CRITICAL_BETA["cubic"]
STRIPES = {"next_coupling": -1, "order_parameter": "stripe"}
GLASS = {"family": "ising", "graph": "cubic", "couplings": "bimodal", "size": [4, 5, 6, 8], "temperature": [0.8, 2.5]}
CASES = {
    "square": Case(ising("square", [8, 12, 16, 24, 32, 48, 64, 128], [0.2, 0.6]), 1e-5 / SQUARE, SQUARE),
    "cubic": Case(ising("cubic", [4, 6, 8, 12, 16, 24, 32], [0.15, 0.5]), 1.5e-5 / CUBIC, CUBIC),
    "hard_hexagons": Case(
        hardcore("triangular", [9, 12, 18, 24, 36, 72], [0.5, 50]), 1e-3, CRITICAL_FUGACITY["triangular"]
    ),
    "hard_squares": Case(
        hardcore("square", [8, 12, 16, 24, 32, 48, 64, 128], [1, 6]), 3e-4, CRITICAL_FUGACITY["square"]
    ),
    "kagome": Case(
        ising("kagome", [4, 6, 8, 12, 16, 24, 32, 48], [0.3, 1.0]), 1e-4, math.log(3 + 2 * math.sqrt(3)) / 4
    ),
    "j1_j2": Case(ising("square", [8, 12, 16, 24, 32], [0.3, 1.0], **STRIPES), 2e-3),
    "cycle": Case(ising("cycle", [16, 32, 64, 128, 256, 512], [0.2, 3]), 1e-3),
    "strip": Case({"function": strip, "size": [8, 16, 32, 64, 128, 256], "beta": [0.2, 1.0]}, 1e-3),
    "triangular_antiferro": Case(ising("triangular", [6, 12, 18, 24, 48, 96], [0.2, 3], couplings="antiferro"), 1e-3),
    "opposed_fields": Case(
        {"function": opposed_fields, "size": [32, 64, 128, 256], "beta": [1, 4]}, 1e-2, opposed_fields_transition()
    ),
    "glass": Case(GLASS, 0.05, 1.1019, instances=64),
    "line": Case(
        {"function": anisotropic, "size": [8, 12, 16, 32], "vertical": VERTICAL, "beta": [0.2, 1.0]},
        1e-3,
        [onsager_transition(vertical) for vertical in VERTICAL],
    ),
}


def run(name: str, seed: int, precision: float) -> list[dict[str, Any]]:
    """Run one case, and return what it found in each row, with the cost of the whole run."""
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        ds = slsweep.run(case.sweep(seed, precision), f"{folder}/a.zarr", workers=0, report=False)
        seconds = time.process_time() - started
        found = slsweep.analysis.transitions(ds)
        updates = ds.site_updates.sum([dim for dim in ds.site_updates.dims if dim != "size"]).values
    common = {"case": name, "seed": seed, "precision": precision, "seconds": seconds, "updates": updates.tolist()}
    columns = {key: found[key].values.ravel().tolist() for key in ("verdict", "critical", "critical_err")}
    columns["known"] = np.broadcast_to(case.known, found["critical"].size).tolist()
    columns["stopped_by"] = [outcome["stopped_by"] for outcome in refine_outcomes(ds.attrs)]
    return [common | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def describe(result: dict[str, Any]) -> str:
    """Return one line on a row of `run`."""
    off = (result["critical"] - result["known"]) / result["critical_err"]
    updates = np.array(result["updates"])
    shares = " ".join(f"{share:.0%}" for share in updates / max(updates.sum(), 1))
    return (
        "{case} seed {seed}: {verdict}, stopped by {stopped_by}, {critical:.7g} ± {critical_err:.2g}, ".format(**result)
        + f"{off:+.1f} errors off; {result['seconds']:.0f} s, {updates.sum():.2g} site updates, by size {shares}"
    )


def summary(runs: pd.DataFrame) -> pd.Series:
    """Summarise the runs of one case and precision. Deviations and scatter are in units of the runs' own errors."""
    deviations = (runs["critical"] - runs["known"]) / runs["critical_err"]
    return pd.Series(
        {
            "runs": len(runs),
            "reached": (runs["stopped_by"] == "precision").sum(),
            "median_s": runs["seconds"].median(),
            "longest_s": runs["seconds"].max(),
            "within_2": (deviations.abs() < 2).sum(),
            "mean_deviation": deviations.mean(),
            "rms_deviation": (deviations**2).mean() ** 0.5,
            "scatter": (runs["critical"] - runs["known"].fillna(0)).std() / runs["critical_err"].mean(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--precision", type=float)
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    recorded = options.record.read_text().splitlines() if options.record and options.record.exists() else []
    results = [json.loads(line) for line in recorded]
    done = {(result["case"], result["seed"], result["precision"]) for result in results}
    for seed, name in itertools.product(range(1, options.seeds + 1), options.cases):
        precision = options.precision or CASES[name].precision
        if (name, seed, precision) in done:
            continue
        for result in run(name, seed, precision):
            results.append(result)
            print(describe(result), flush=True)
            if options.record:
                with options.record.open("a") as file:
                    print(json.dumps(result), file=file)
    print(pd.DataFrame(results).groupby(["case", "precision"]).apply(summary).round(2).to_string())


if __name__ == "__main__":
    main()
