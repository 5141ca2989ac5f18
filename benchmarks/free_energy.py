"""Free energies and reweighted values against exact ones, and what the tables for reweighting cost.

Times are core-seconds, after the kernels are compiled. A score is the distance from the exact value in errors.

Usage: free_energy.py [torus] [hexagons] [small] [reweighted] [precise] [cost]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import slsweep
from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate, measure

CRITICAL = np.log(1 + np.sqrt(2)) / 2
HARD_HEXAGONS = 1.395485972479  # Baxter's growth constant at fugacity 1
CUBIC_GLASS = {"family": "ising", "graph": "cubic", "couplings": "bimodal"}


def kaufman(side, beta):
    """Return log Z per site of the Ising model on a square torus, by Kaufman's formula."""
    gammas = np.arccosh(
        np.maximum(np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(np.arange(2 * side) * np.pi / side), 1)
    )
    gammas[0] = 2 * beta + np.log(np.tanh(beta))
    odd, even = side * gammas[1::2] / 2, side * gammas[0::2] / 2
    factors = 2 * np.array([np.cosh(odd), np.sinh(odd), np.cosh(even), np.sinh(even)])
    with np.errstate(divide="ignore"):
        logs = np.log(np.abs(factors)).sum(axis=1)
    total = logs.max() + np.log(np.sign(factors).prod(axis=1) @ np.exp(logs - logs.max()))
    return np.log(2 * np.sinh(2 * beta)) / 2 + (total - np.log(2)) / side**2


def timed(model, **keys):
    start = time.process_time()
    found = measure.equilibrium(model, method="sampled", free_energy=True, **keys)
    return float(found.log_partition), float(found.log_partition_err), time.process_time() - start


def run(folder, model, instances=None, **keys):
    sweep = {"model": model, "equilibrium": keys} | ({"instances": instances} if instances else {})
    return slsweep.run(sweep, tempfile.mkdtemp(dir=folder), workers=0, report=False)


def summary(name, scores):
    scores = np.ravel(scores)
    known = scores[np.isfinite(scores)]
    within = f"{np.mean(abs(known) < 2):.1%} within two errors"
    extremes = f"mean {known.mean():.2f}, worst {abs(known).max():.1f}"
    print(f"{name}: {known.size} of {scores.size} have values, {within}, {extremes}", flush=True)


def torus(folder):
    timed(Ising(generate("square", 8), CRITICAL), seed=0)
    for seed in range(3):
        value, error, seconds = timed(Ising(generate("square", 64), CRITICAL), seed=seed, ess=50_000)
        print(f"64×64: {value:.7f} ± {error:.1e} in {seconds:.1f} s; Kaufman {kaufman(64, CRITICAL):.7f}", flush=True)


def hexagons(folder):
    timed(Hardcore(generate("triangular", 6), 1.0), seed=0)
    value, error, seconds = timed(Hardcore(generate("triangular", 48), 1.0), seed=0, ess=500_000)
    growth = np.exp(value)
    print(f"hard hexagons: {growth:.6f} ± {growth * error:.1e} in {seconds:.1f} s; Baxter {HARD_HEXAGONS:.6f}")


def small(folder):
    lone = {
        "SK, 16 sites, β = 2": lambda seed: SherringtonKirkpatrick(16, beta=2.0, seed=seed),
        "hardcore, 20 sites, λ = 4": lambda seed: Hardcore(generate("random_regular", 20, degree=3, seed=seed), 4.0),
    }
    for name, model_of in lone.items():
        scores = []
        for seed in range(60):
            found = measure.equilibrium(model_of(seed), method="sampled", free_energy=True, seed=seed)
            exact = measure.equilibrium(model_of(seed))
            scores.append([(found[v] - exact[v]) / found[f"{v}_err"] for v in ("log_partition", "entropy")])
        for variable, column in zip(("log_partition", "entropy"), np.array(scores).T, strict=True):
            summary(f"{name}, {variable}", column)
    studies = {
        "ladders, ±J 4×4": CUBIC_GLASS | {"graph": "square", "size": 4, "beta": [0.5, 1.0, 3.0]},
        "ladders, hardcore": {
            "family": "hardcore",
            "graph": "random_regular",
            "degree": 3,
            "size": 18,
            "fugacity": [0.5, 8],
        },
    }
    for name, model in studies.items():
        found, exact = run(folder, model, 300, method="sampled", free_energy=True), run(folder, model, 300)
        for variable in ("log_partition", "entropy"):
            summary(f"{name}, {variable}", (found[variable] - exact[variable]) / found[f"{variable}_err"])


def reweighted(folder):
    glass = {"family": "sk", "size": 14, "field": 0.2}
    hardcore = {"family": "hardcore", "graph": "random_regular", "degree": 3, "size": 18}
    diluted = {"family": "ising", "graph": "square", "size": 4, "dilution": 0.1}
    cases = {
        "chains, SK": (glass, 15, "beta", [0.4, 0.8, 1.2, 1.6], [0.55, 1.0, 1.5], "sampled"),
        "chains, hardcore": (hardcore, 15, "fugacity", [0.5, 1.2, 3, 8], [0.8, 2, 6], "sampled"),
        "clusters, diluted": (diluted, 100, "beta", [0.45, 0.6, 0.8], [0.5, 0.7], "sampled"),
        "ladders, SK": (glass, 400, "beta", [0.4, 0.8, 1.2, 1.6], [0.55, 1.0, 1.5], "sampled"),
        "exact points, SK": (glass, 100, "beta", [0.4, 0.7, 1.0, 1.3, 1.6], [0.55, 0.9, 1.5], "auto"),
    }
    for name, (model, instances, key, values, wanted, method) in cases.items():
        found = slsweep.analysis.reweight(run(folder, model | {key: values}, instances, method=method), **{key: wanted})
        found, exact = found.compute(), run(folder, model | {key: wanted}, instances).compute()
        names = [v for v in exact if f"{v}_err" in exact and found[f"{v}_err"].max() > 0]
        summary(name, [((found[v] - exact[v]) / found[f"{v}_err"]).transpose(key, ...) for v in names])


def precise(folder):
    """Any bias from the nodes would show in long runs that are nearly as far apart as is allowed."""
    betas, step = np.array([0.41, 0.42, 0.43, 0.44]), 1e-4
    model = {"family": "ising", "graph": "square", "size": 24, "beta": [0.405, 0.44]}
    found = slsweep.analysis.reweight(run(folder, model, method="sampled", ess=4_000_000), beta=betas).compute()
    below, at, above = (np.array([kaufman(24, beta + shift) for beta in betas]) for shift in (-step, 0, step))
    exact = {"energy": (below - above) / (2 * step), "specific_heat": betas**2 * (below - 2 * at + above) / step**2}
    for name, values in exact.items():
        errors = found[f"{name}_err"].values
        print(f"24×24 {name}: errors {errors.round(6)}, scores {((found[name].values - values) / errors).round(1)}")


def cost(folder):
    temperatures = np.linspace(1, 2, 12).round(3).tolist()
    cases = {
        "one lattice": ({"family": "ising", "graph": "square", "size": 32, "field": 0.01, "beta": [0.3, 0.4]}, None),
        "one glass": ({"family": "sk", "size": 64, "field": 0.1, "beta": [0.5, 0.7]}, None),
        "64 glasses": (CUBIC_GLASS | {"size": 4, "temperature": temperatures}, 64),
    }
    for name, (model, instances) in cases.items():
        stored = run(folder, model, instances)
        files = Path(stored.encoding["source"], "reweighting").rglob("*")
        total = sum(file.stat().st_size for file in files if file.is_file())
        print(f"{name}: {total / stored.energy.size:.0f} bytes a point")
    for size in (4, 8):
        seconds = np.zeros(2)
        for tabulated in (0, 1, 1, 0):
            start = time.process_time()
            model = CUBIC_GLASS | {"size": size, "temperature": temperatures}
            if tabulated:
                run(folder, model, 64, ess=100)
            else:
                with mock.patch("slsweep.sampling.ladder.tables.RungTallies.of", return_value=None):
                    run(folder, model, 64, ess=100)
            seconds[tabulated] += (time.process_time() - start) / 128
        print(f"±J at L = {size}: {1e3 * seconds[0]:.1f} ms an instance without tables, {1e3 * seconds[1]:.1f} with")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["torus", "hexagons", "small", "reweighted", "precise", "cost"]:
            globals()[part](scratch)
