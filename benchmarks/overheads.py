"""Time of whole warm calls, over the part of it that is spent in compiled kernels, on awkward inputs.

python benchmarks/overheads.py [WORD ...]      (only the cases whose names hold every word; use an idle machine)

Kernels are numba's, the FFT, and the libraries' eigensolvers. numpy's own loops and matrix products count as overhead.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cProfile
import pstats
import sys
import time
from functools import partial

import networkx as nx
import numpy as np
from numba.extending import is_jitted

from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate, measure, sample

SK = SherringtonKirkpatrick


def shared(model, **keys):
    return sample(model, share_sites=True, **keys)


def lattice(shape, size, beta, field=0.0, **keys):
    return Ising(generate(shape, size, seed=1, **keys), beta, field)


def each(call, make, count):
    """A call on each of so many instances, whose construction is part of it."""
    return lambda: [call(make(seed), seed=seed) for seed in range(count)]


def on(call, model, **keys):
    return partial(call, model, seed=1, **keys)


def scale_free(n, beta):
    return Ising(nx.barabasi_albert_graph(n, 3, seed=1), beta)


def random_fields(size, beta):
    return Ising(generate("square", size), beta, np.random.default_rng(1).normal(size=size**2))


def sparse_hardcore(n, fugacity, seed=1):
    return Hardcore(generate("erdos_renyi", n, degree=3, seed=seed), fugacity)


CASES = {
    "sample: one chain, 37² torus": lambda: on(sample, lattice("square", 37, 0.4), chains=1),
    "sample: 64 independent chains, 37² torus": lambda: on(sample, lattice("square", 37, 0.4), chains=64),
    "sample: 100 chains, scale-free 5000": lambda: on(shared, scale_free(5000, 0.1), chains=100),
    "sample: 10⁴ chains, 45², site fields": lambda: on(shared, random_fields(45, 0.9), chains=10_000, sweeps=100),
    "sample: degree 50, 2000 sites": lambda: on(shared, lattice("random_regular", 2000, 0.02, degree=50)),
    "sample: 10⁶ sites, 10 sweeps": lambda: on(shared, lattice("square", 1000, 0.44), sweeps=10),
    "sample: SK 4096, 10 sweeps": lambda: on(shared, SK(4096, 0.8, seed=1), chains=64, sweeps=10),
    "sample: 200 × 30 sites": lambda: each(shared, lambda seed: sparse_hardcore(30, 2.0, seed), 200),
    "equilibrium: scale-free 5000": lambda: on(measure.equilibrium, scale_free(5000, 0.05)),
    "equilibrium: 33² antiferromagnet, field": lambda: on(
        measure.equilibrium, lattice("square", 33, 0.3, 0.5, couplings="antiferro")
    ),
    "equilibrium: 500² torus": lambda: on(measure.equilibrium, lattice("square", 500, 0.3)),
    "equilibrium: cold 9³ spin glass": lambda: on(measure.equilibrium, lattice("cubic", 9, 0.7, couplings="bimodal")),
    "equilibrium: SK 2048": lambda: on(measure.equilibrium, SK(2048, 0.5, seed=1)),
    "equilibrium: 200 × SK 32": lambda: each(measure.equilibrium, lambda seed: SK(32, 0.8, seed=seed), 200),
    "equilibrium: 200 × hardcore 50": lambda: each(measure.equilibrium, partial(sparse_hardcore, 50, 1.0), 200),
    "covariance: 32² torus": lambda: on(measure.covariance, lattice("square", 32, 0.3)),
    "covariance: 27² triangular antiferromagnet": lambda: on(
        measure.covariance, lattice("triangular", 27, 0.3, couplings="antiferro")
    ),
    "covariance: 64² torus, hot": lambda: on(measure.covariance, lattice("square", 64, 0.1)),
    "covariance: hardcore, Erdős–Rényi 500": lambda: on(measure.covariance, sparse_hardcore(500, 1.0)),
    "covariance: 50 × SK 32": lambda: each(measure.covariance, lambda seed: SK(32, 0.8, seed=seed), 50),
    "mixing: cycle of 30": lambda: on(measure.mixing, lattice("cycle", 30, 0.5)),
    "mixing: Erdős–Rényi 300, field": lambda: on(measure.mixing, lattice("erdos_renyi", 300, 0.15, 0.1, degree=4)),
    "mixing: SK 60": lambda: on(measure.mixing, SK(60, 0.4, seed=1)),
    "localization: 9² torus": lambda: on(measure.localization, lattice("square", 9, 0.25)),
    "localization: hardcore 60": lambda: on(measure.localization, sparse_hardcore(60, 1.0)),
}


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def is_kernel(file, name):
    if "/slsweep/kernels/" in file:
        module = file.rpartition("/slsweep/kernels/")[2].removesuffix(".py").replace("/", ".")
        return is_jitted(getattr(sys.modules.get(f"slsweep.kernels.{module}"), name, None))
    return name in ("eigh", "eigvalsh") or "pypocketfft" in name or "_arpack" in name


def kernel_seconds(call):
    with cProfile.Profile() as profile:
        call()
    return sum(own for (file, _, name), (_, _, own, *_) in pstats.Stats(profile).stats.items() if is_kernel(file, name))


if __name__ == "__main__":
    print(f"{'case':48}{'seconds':>9}{'kernels':>9}{'ratio':>7}")
    for name, prepare in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            call = prepare()
            call()
            whole, kernels = (min(clock(call) for _ in range(2)) for clock in (timed, kernel_seconds))
            print(f"{name:48}{whole:9.3f}{kernels:9.3f}{whole / kernels:7.1f}", flush=True)
