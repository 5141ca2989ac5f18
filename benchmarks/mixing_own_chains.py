"""`[mixing]` of the chains in docs/own-chains.md, against their exact matrices.

python -m benchmarks.mixing_own_chains [coverage] [wrong] [share]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ast
import re
import sys
import time
from functools import cache
from pathlib import Path

import numba
import numpy as np
import pandas as pd

import slsweep
from slsweep import Ising, exact
from slsweep.dynamics.own import OwnDynamics
from slsweep.measurements.mixing.exact import start_law
from slsweep.measurements.mixing.schema import DRIFT_STATISTICS


@cache
def manual():
    """Return the functions that the manual defines, by name."""
    text = (Path(__file__).parents[1] / "docs/own-chains.md").read_text("utf-8")
    code = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    code.body = [statement for statement in code.body if isinstance(statement, ast.FunctionDef)]
    names = {"np": np, "numba": numba}
    exec(compile(code, "own-chains.md", "exec"), names)
    return names


def lifted_sweep(model):
    logs, states, n = exact.log_probabilities(model), exact.states(model), model.n
    numbers, against = np.arange(2**n), states[:, :-1] != states[:, -1:]
    choices, turned = against.sum(axis=1), numbers ^ 1 << n - 1
    step = np.zeros((2**n, 2**n))
    for site in range(n - 1):
        ratio = np.exp(logs[numbers ^ 1 << site] - logs) * choices / (n - choices)
        step[numbers, numbers ^ 1 << site] = against[:, site] * np.minimum(ratio, 1) / np.maximum(choices, 1)
    step[numbers, turned] = 1 - step.sum(axis=1)
    return np.linalg.matrix_power((1 - 1 / n) * step + step[:, turned] / n, n)


SWEEPS = {
    "metropolis": lambda model: np.linalg.matrix_power(exact.MetropolisTransition(model).matrix, model.n),
    "ordered_scan": lambda model: exact.ScanTransition(model).matrix,
    "lifted": lifted_sweep,
}


def compared(name, number, **keys):
    """Measure one chain on a random model, and compare it with the exact sweep."""
    rng = np.random.default_rng(number)
    spins = int(rng.integers(4, 8))
    couplings = np.triu(rng.normal(rng.choice([0, 1.2 / spins]), rng.choice([0.05, 0.4]), (spins, spins)), 1)
    field = np.r_[rng.normal(size=spins) * rng.choice([0, 0.3]), 0]
    model = Ising(np.pad(couplings + couplings.T, (0, 1)), rng.uniform(0.5, 1.4), field)
    if name != "lifted":  # which keeps its direction in the last site
        model = Ising(couplings + couplings.T, model.beta, field[:-1])
    start = ("plus", "random", "minus", "worst")[number % 4]
    truth = exact.MatrixTransition(exact.log_probabilities(model), SWEEPS[name](model))
    distance = exact.distances(truth, None if start == "worst" else start_law(model, start))
    chain = slsweep.Chain(manual()[name], reversible=truth.reversible)
    found = slsweep.measure.mixing(model, dynamics=chain, start=start, seed=number, **keys).squeeze()
    curves = found.dropna("time", subset=["tv_lower"])
    curve = np.array([distance(int(time + 1e-9)) for time in curves.time.values])
    t_rel = 1 / exact.absolute_gap_of(truth)
    return {
        "chain": name,
        "held": curve.size > 0 and bool(((curves.tv_lower <= curve + 1e-9) & (curve <= curves.tv_upper + 1e-9)).all()),
        "has_upper": float(np.isfinite(found.t_mix_upper)) if start != "worst" else np.nan,
        "t_rel": t_rel,
        "t_rel_held": bool(found.t_rel_lower <= t_rel <= found.t_rel_upper),
        "errors": float((found.t_rel - t_rel) / found.t_rel_err),
        "relative_error": float(found.t_rel_err / found.t_rel),
        "drift": float(found.stationarity_drift),
    }


def coverage(models=40, first=1000, precision=0.05):
    """Print how often the brackets hold the exact values. The `precision` is that of the manual's example."""
    rows = []
    for number in range(first, first + models):
        for name in SWEEPS:
            rows.append(compared(name, number, precision=precision))
            print(number, rows[-1], file=sys.stderr)
    table = pd.DataFrame(rows)
    sizes = table.errors.abs()
    table = table.assign(size=sizes, nan=sizes.isna(), within_two=(sizes < 2).where(sizes.notna()).astype(float))
    means = {name: (name, "mean") for name in ("held", "has_upper", "t_rel_held", "nan", "within_two")}
    others = {"worst": ("size", "max"), "error": ("relative_error", "median"), "drift": ("drift", "max")}
    print(table.groupby("chain").agg(runs=("held", "size"), **means, **others).round(3).to_string())
    return table


def with_beta_times(factor, step):
    """Return a wrong chain: it accepts moves as if β were so many times what it is."""

    def mistaken(model, states, rng):
        return step(model.at_level(factor * model.beta), states, rng)

    return mistaken


def by_neighbours(model, states, rng):
    """Metropolis on a ring, in two half sweeps, which numpy does quickly at any size."""
    for half in 0, 1:
        pull = (np.roll(states, 1, axis=1) + np.roll(states, -1, axis=1))[:, half::2]
        chance = 0.9 * np.exp(-2 * model.beta * np.maximum(pull * states[:, half::2], 0))
        states[:, half::2] *= np.where(rng.random(chance.shape) < chance, np.int8(-1), np.int8(1))
    return states


def wrong():
    for n, factor in (10, 0.5), (10, 0.9), (10, 1), (1000, 0.5), (1000, 0.98), (1000, 1):
        ring = Ising(slsweep.generate("cycle", n), 0.4)
        found = slsweep.measure.mixing(ring, dynamics=with_beta_times(factor, by_neighbours), precision=0.05, seed=1)
        statistic = DRIFT_STATISTICS[found.stationarity_statistic.item()]
        print(
            f"{n} sites, β × {factor}: drift {found.stationarity_drift.item():.1f} errors, rejected by {statistic}, "
            f"t_mix_lower {found.t_mix_lower.item():.3g}"
        )


def share():
    """The share of the CPU time that is spent in the manual's numba function."""
    sweep, inside = OwnDynamics._sweep, [0.0]

    def timed(self, states):
        began = time.process_time()
        states = sweep(self, states)
        inside[0] += time.process_time() - began
        return states

    OwnDynamics._sweep = timed
    cases = {
        "compiling": (Ising(slsweep.generate("square", 4), 0.2, 0.1), "plus"),
        "ring of 10": (Ising(slsweep.generate("cycle", 10), 0.4), "worst"),
        "8×8 torus": (Ising(slsweep.generate("square", 8), 0.35), "plus"),
        "32×32 torus": (Ising(slsweep.generate("square", 32), 0.3), "worst"),
        "SK 48": (slsweep.SherringtonKirkpatrick(48, 0.7, seed=1), "worst"),
    }
    for label, (model, start) in cases.items():
        inside[0], began = 0, time.process_time()
        found = slsweep.measure.mixing(model, dynamics=manual()["compiled"], start=start, seed=1).squeeze()
        seconds = time.process_time() - began
        print(f"{label}: {inside[0] / seconds:.0%} of {seconds:.1f} s; t_rel {found.t_rel:.3g} ± {found.t_rel_err:.2g}")
    OwnDynamics._sweep = sweep


if __name__ == "__main__":
    for name in sys.argv[1:] or ("coverage", "wrong", "share"):
        globals()[name]()
