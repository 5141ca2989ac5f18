"""The searches of [worst_case]: their CPU time on one core, and how near they come to the truth.

python benchmarks/worst_case.py [constants] [sk] [ferromagnet] [pinnings] [optimiser]
"""

import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import slsweep
from slsweep import exact
from slsweep.measurements.worst_case import log_sobolev, sampled_search, searches
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.measurements.worst_case.scoring import Scorer

sys.path.append(str(Path(__file__).parents[1]))
from tests.measurements.worst_cases import random_model, shortfalls


def timed(function, *arguments, **keys):
    began = time.process_time()
    return function(*arguments, **keys), time.process_time() - began


def scorer(seed):
    return Scorer(WorstCase(), 0.003, np.random.SeedSequence(seed))


def constants():
    for n in (4, 10, 16):  # the first loads the kernels
        model = slsweep.SherringtonKirkpatrick(n, 0.8, 0.3, seed=1)
        (gap, found), seconds = timed(log_sobolev.test_functions, model, np.random.default_rng(1))
        print(f"SK {n}: gap {gap:.5f}, mlsi {found['mlsi'].ratio:.5f}, lsi {found['lsi'].ratio:.5f} in {seconds:.1f} s")


def sk():
    found, seconds = timed(slsweep.measure.worst_case, slsweep.SherringtonKirkpatrick(256, 0.5, seed=1), seed=1)
    print(f"SK 256 at β = 0.5, the default section, in {seconds:.0f} s")
    for name in ("tilted_cov_norm", "tilted_eta", "pinned_eta", "entropic_independence"):
        print(f"  {name}_lower", found[f"{name}_lower"].values.round(2))


def ferromagnet():
    """The general search, which is not told that there is no frustration; and its gradient ascent alone."""
    rng, torus = np.random.default_rng(1), slsweep.generate("square", 16)
    signs = rng.choice([-1, 1], 256)
    for beta in (0.3, 0.42):
        zero = slsweep.measure.covariance(slsweep.Ising(torus, beta), precision=0.005, matrices=False, seed=1)
        model = slsweep.Ising(torus.dense * np.outer(signs, signs), beta, rng.standard_normal(256))
        found, seconds = timed(searches.searched_tilt, model, "cov_norm", scorer(1))
        own, truth = scorer(2), zero.cov_norm.item()
        tilt, climbing = timed(sampled_search.ascended_tilt, model, np.zeros(256), "cov_norm", own, steps=60)
        start, end = (own.score(model, each, "cov_norm").middle / truth for each in (0 * tilt, tilt))
        print(f"16×16 at β = {beta}: the lower end is {found.value / truth:.1%} of {truth:.2f}, in {seconds:.1f} s")
        print(f"  gradient ascent alone goes from {start:.1%} in the random field to {end:.1%}, in {climbing:.0f} s")


def pinnings():
    """The search is not told the exhaustive value here."""
    matches = []
    for seed in range(40):
        model = random_model(300 + seed, 12)
        truths = exact.eta_worst(model)
        matches += [
            abs(searches.searched_pinning(model, k, scorer(seed)).value - truths[k]) < 1e-8 for k in (2, 4, 6, 9)
        ]
    print(f"12 sites: the searched pinning is the worst in {sum(matches)} of {len(matches)} cases")


def optimiser():
    gains = []
    for seed in range(200, 224):
        model = random_model(seed)
        found = slsweep.measure.worst_case(model, progress=0.3, seed=seed)
        gains.append(shortfalls(model, found, 0.3, 20, seed))
    print("the most by which 20 starts of a plain optimiser beat a witness, on 24 random models of up to 8 sites:")
    for name in gains[0]:
        print(f"  {name}: {max(gain[name] for gain in gains):.3%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in constants, sk, ferromagnet, pinnings, optimiser:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
