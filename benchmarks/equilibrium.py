"""CPU seconds to an equilibrium answer on one core, burn-in included, with the kernels compiled.

python benchmarks/equilibrium.py [binder] [covariance] [hard] [starts]      (binder needs: pip install ".[peers]")
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"

import resource
import sys
import time

import numpy as np

from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate, measure
from slsweep.sampling.starts import annealed_states
from slsweep.schema.variables import SAMPLERS, Status

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def timed(section, model, **keys):
    start = time.process_time()
    result = getattr(measure, section)(model, **{"seed": 1} | keys)
    seconds = time.process_time() - start
    status, sampler = Status(int(result[f"{section}_status"])).name.lower(), SAMPLERS[int(result[f"{section}_sampler"])]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result, seconds, f"{seconds:6.2f} s  {status:11} {sampler:9} peak so far {peak:.2f} GB "


def wolff_seconds(error, clusters=200_000):
    """mcising's time to that error, scaled from a run long enough to know its error, and with no burn-in charged."""
    from mcising._core import IsingSimulation

    simulation, looks = IsingSimulation(64, 1.0, 0.0, 0.0, 0.0, 1, "wolff", "square"), []
    simulation.sweep(2000, temperature=1 / CRITICAL)
    start = time.process_time()
    for _ in range(clusters // 2):
        simulation.sweep(2, temperature=1 / CRITICAL)
        looks.append(simulation.magnetization())
    seconds, batches = time.process_time() - start, np.reshape(looks, (500, -1))
    second, fourth = (batches**2).mean(axis=1), (batches**4).mean(axis=1)
    left_out = 1 - (fourth.sum() - fourth) * 499 / (3 * (second.sum() - second) ** 2)
    return seconds * 499 * left_out.var() / error**2


def binder():
    model = Ising(generate("square", 64), CRITICAL)
    timed("equilibrium", model, ess=10_000)
    runs = [timed("equilibrium", model, ess=10_000, seed=seed) for seed in range(1, 6)]
    for result, _, line in runs:
        shown = ("binder", "energy", "specific_heat")
        print(line, *(f"{name} {result[name]:.5f} ± {result[name + '_err']:.5f}" for name in shown))
    ours, theirs = np.mean([seconds for _, seconds, _ in runs]), wolff_seconds(0.001)
    print(f"Binder to ±0.001: {ours:.2f} s, mcising's Wolff {theirs:.2f} s, ratio {theirs / ours:.1f}")


def covariance():
    cases = {
        "3-regular, n=1024, β=0": (Ising(generate("random_regular", 1024, degree=3, seed=1), 0.0), 0.02),
        "1024-cycle, β=0.5 (η = e-1)": (Ising(generate("cycle", 1024), 0.5), 0.05),
        "128×128 torus, β_c": (Ising(generate("square", 128), CRITICAL), 0.02),
        "SK, n=512, β=0.8": (SherringtonKirkpatrick(512, beta=0.8, seed=1), 0.02),
        "bipartite, n=1024, λ=4": (Hardcore(generate("random_bipartite", 1024, degree=3, seed=1), 4.0), 0.02),
        "3-regular, n=10⁴, β=0.5": (Ising(generate("random_regular", 10_000, degree=3, seed=1), 0.5), 0.05),
    }
    for name, (model, precision) in cases.items():
        measure.covariance(model, max_sweeps=64)
        result, _, line = timed("covariance", model, precision=precision)
        print(f"{name:30}{line} η in [{result.eta_lower:.4f}, {result.eta_upper:.4f}]", flush=True)


def hard():
    cases = {
        "64×64 torus, β=0.6": Ising(generate("square", 64), 0.6),
        "the same in a field of 1e-4": Ising(generate("square", 64), 0.6, 1e-4),
        "hard squares, L=32, λ=6": Hardcore(generate("square", 32), 6.0),
        "SK, n=256, β=2": SherringtonKirkpatrick(256, beta=2.0, seed=3),
    }
    for name, model in cases.items():
        measure.equilibrium(model, max_sweeps=64)
        for keys in {}, {"sampler": "glauber", "max_sweeps": 1000}, {"sampler": "glauber", "max_sweeps": 20_000}:
            result, _, line = timed("equilibrium", model, **keys)
            print(f"{name:30}{line} order {result.order:.5f} ± {result.order_err:.5f}", keys, flush=True)
        result, _, line = timed("covariance", model)
        print(f"{name:30}{line} η in [{result.eta_lower:.2f}, {result.eta_upper:.2f}]", flush=True)


def starts():
    """The share of a glass's run that the annealing of its starts takes."""
    cases = {
        "SK, n=32, β=0.8": lambda seed: SherringtonKirkpatrick(32, 0.8, seed=seed),
        "SK, n=128, β=1": lambda seed: SherringtonKirkpatrick(128, 1.0, seed=seed),
        "SK, n=256, β=1.35": lambda seed: SherringtonKirkpatrick(256, 1.35, seed=seed),
        "±J, L=6, T=1.4": lambda seed: Ising(generate("cubic", 6, couplings="bimodal", seed=seed), 1 / 1.4),
    }
    for name, make in cases.items():
        models = [make(seed) for seed in range(5)]
        timed("equilibrium", models[0], method="sampled")
        whole = sum(timed("equilibrium", model, method="sampled")[1] for model in models)
        start = time.process_time()
        for model in models:
            annealed_states(model, np.random.default_rng(0))
        print(f"{name:20}{1e3 * whole / 5:7.1f} ms a run, annealing {(time.process_time() - start) / whole:.0%}")


if __name__ == "__main__":
    for part in (binder, covariance, hard, starts):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
