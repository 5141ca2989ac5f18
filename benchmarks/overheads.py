"""Time every feature on a small input and on one ten times as large, and compare each call with its kernels.

python benchmarks/overheads.py [--profile] ["WORD ..." ...]      (only cases whose names hold all the words of one)

Times are CPU seconds on one core, once the kernels are compiled and loaded. Kernels are numba's, the FFT, and the
libraries' eigensolvers. numpy's own loops and matrix products count as overhead. The ratio is the call's time over its
kernels' time, and is left out where a call is not meant to run kernels. The growth is the time for the large input over
that for the small one. The memory is the most that the large call adds to the process, or all that a command takes.

A case is a function of the scale k, which is 1 or 10. It builds the input and returns the call that is timed.
The memory is read from /proc, so this runs only on Linux.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cProfile
import ctypes
import gc
import itertools
import pstats
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache, partial, wraps
from pathlib import Path

import networkx as nx
import numba
import numpy as np
import scipy.fft
import scipy.linalg
from numba.core.registry import CPUDispatcher
from scipy.sparse.linalg._eigen.arpack import arpack

import slsweep
from slsweep.sweep.toml_text import as_toml


class Clock:
    """Adds up the CPU time that is spent inside some functions."""

    def __init__(self):
        self.seconds = 0.0

    def watch(self, owner, *names):
        for name in names:
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function):
        @wraps(function)
        def timed(*args, **keys):
            before, start = self.seconds, time.process_time()
            try:
                return function(*args, **keys)
            finally:
                self.seconds = before + time.process_time() - start

        return timed


# The functions must be replaced before the modules of slsweep import them, which they do when they are first used.
KERNELS, LOADING = Clock(), Clock()
LOADING.watch(CPUDispatcher, "_compile_for_args")
KERNELS.watch(CPUDispatcher, "__call__")
KERNELS.watch(np.linalg, "eigh", "eigvalsh")
KERNELS.watch(scipy.linalg, "eigh", "eigvalsh", "eigh_tridiagonal")
KERNELS.watch(scipy.fft, "rfft", "irfft", "rfftn", "irfftn")
KERNELS.watch(arpack._arpacklib, "dsaupd_wrap", "dseupd_wrap")

from slsweep import Hardcore, Ising, analysis, bounds, exact, generate, localization, measure, sample  # noqa: E402

SK = slsweep.SherringtonKirkpatrick
FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()


def new_path(suffix):
    return f"{FOLDER.name}/{next(_NUMBERS)}{suffix}"


def on(call, *arguments, **keys):
    return partial(call, *arguments, seed=1, **keys)


def each(call, make, count):
    """A call on each of so many instances, whose construction is part of it."""
    return lambda: [call(make(seed), seed=seed) for seed in range(count)]


def shared(model, **keys):
    return sample(model, share_sites=True, **keys)


def lattice(shape, sites, beta, field=0.0, **keys):
    side = round(sites ** (1 / 3 if shape == "cubic" else 1 / 2))
    return Ising(generate(shape, side, seed=1, **keys), beta, field)


def sparse_ising(n, beta, field=0.0, degree=4, **keys):
    return Ising(generate("erdos_renyi", n, degree=degree, seed=1, **keys), beta, field)


def scale_free(n, beta):
    return Ising(nx.barabasi_albert_graph(n, 3, seed=1), beta)


def sparse_hardcore(n, fugacity, seed=1):
    return Hardcore(generate("erdos_renyi", n, degree=3, seed=seed), fugacity)


def glass(n, beta=0.5):
    return SK(n, beta, seed=1)


def small(n, k):
    """A model with about k times as many states as one of n sites."""
    return glass(n + round(np.log2(k)), 0.7)


def mixture(dimension, centres=5):
    return slsweep.Mixture(np.random.default_rng(1).normal(size=(centres, dimension)) * 2 / dimension**0.5)


def quartic(dimension):
    return slsweep.LogConcave(lambda x: (x**2 / 2 + x**4).sum(axis=1), lambda x: x + 4 * x**3, dimension, convexity=1)


def simplex(dimension):
    return slsweep.Polytope(np.vstack([-np.eye(dimension), np.ones(dimension)]), [0] * dimension + [1])


@numba.njit
def own_chain(model, states, rng):
    graph = model.network.csr
    for state in states:
        for site in range(model.n):
            pull = 0.0
            for edge in range(graph.indptr[site], graph.indptr[site + 1]):
                pull += graph.data[edge] * state[graph.indices[edge]]
            state[site] = 1 if rng.random() * (1 + np.exp(-2 * model.beta * pull)) < 1 else -1
    return states


def one_chain(dynamics):
    return lambda k: on(sample, lattice("triangular", 130 * k, 0.2), chains=1, sweeps=500, dynamics=dynamics)


def many_chains(dynamics):
    return lambda k: on(shared, lattice("triangular", 130 * k, 0.2), chains=200, sweeps=50, dynamics=dynamics)


DYNAMICS = "glauber", "metropolis", "scan", "gaussian", "field", "block", "restricted_gaussian", "swendsen_wang"

WITH_KERNELS = {
    **{f"sample: one chain of {name}, 130 sites": one_chain(name) for name in DYNAMICS},
    **{f"sample: 200 chains of {name}, 130 sites": many_chains(name) for name in DYNAMICS},
    "sample: 64 independent chains, scale-free 500": lambda k: on(sample, scale_free(500 * k, 0.1), 64, 100),
    "sample: degree 50, 200 sites": lambda k: on(shared, sparse_ising(200 * k, 0.02, degree=50), sweeps=300),
    "sample: torus of 10⁵ sites, 20 sweeps": lambda k: on(shared, lattice("square", 10**5 * k, 0.44), sweeps=20),
    "sample: SK 410, 20 sweeps": lambda k: on(shared, glass(410 * k, 0.8), chains=64, sweeps=20),
    "sample: 20 hardcore models of 30": lambda k: each(shared, partial(sparse_hardcore, 30, 2.0), 20 * k),
    "sample: own chain, 50 sites": lambda k: on(sample, sparse_ising(50 * k, 0.2), 64, 100, own_chain),
    "sample: mixture in 7 dimensions": lambda k: on(sample, mixture(7 * k), sweeps=300),
    "equilibrium_samples: 300 sites": lambda k: on(slsweep.equilibrium_samples, sparse_ising(300 * k, 0.15), 1000),
    "equilibrium: scale-free 500": lambda k: on(measure.equilibrium, scale_free(500 * k, 0.05)),
    "equilibrium: antiferromagnet of 110, field": lambda k: on(
        measure.equilibrium, lattice("square", 110 * k, 0.3, 0.5, couplings="antiferro")
    ),
    "equilibrium: critical triangular 900": lambda k: on(measure.equilibrium, lattice("triangular", 900 * k, 0.2747)),
    "equilibrium: cubic glass of 64": lambda k: on(
        measure.equilibrium, lattice("cubic", 64 * k, 0.6, couplings="bimodal")
    ),
    "equilibrium: SK 150": lambda k: on(measure.equilibrium, glass(150 * k)),
    "equilibrium: 10 SK models of 32": lambda k: each(measure.equilibrium, lambda s: SK(32, 0.8, seed=s), 10 * k),
    "equilibrium: 10 hardcore models of 50": lambda k: each(
        measure.equilibrium, partial(sparse_hardcore, 50, 1.0), 10 * k
    ),
    "equilibrium: free energy, 150 sites": lambda k: on(
        measure.equilibrium, sparse_ising(150 * k, 0.15), free_energy=True
    ),
    "equilibrium: histogram and distances, 400": lambda k: on(
        measure.equilibrium, lattice("square", 400 * k, 0.35), order_bins=40, distances=8, samples=100
    ),
    "covariance: torus of 400": lambda k: on(measure.covariance, lattice("square", 400 * k, 0.3)),
    "covariance: hardcore 150": lambda k: on(measure.covariance, sparse_hardcore(150 * k, 1.0)),
    "covariance: tree of 170": lambda k: on(measure.covariance, Ising(nx.random_labeled_tree(170 * k, seed=1), 0.9)),
    "covariance: 3 SK models of 32": lambda k: each(measure.covariance, lambda s: SK(32, 0.8, seed=s), 3 * k),
    "covariance: pinned, 30 sites": lambda k: on(measure.covariance, sparse_ising(30 * k, 0.2), pinned_fraction=0.3),
    "mixing: cycle of 30": lambda k: on(measure.mixing, Ising(generate("cycle", 30 * k), 0.5)),
    "mixing: 30 sites in a field": lambda k: on(measure.mixing, sparse_ising(30 * k, 0.15, 0.1)),
    "mixing: field dynamics, hardcore 25": lambda k: on(measure.mixing, sparse_hardcore(25 * k, 1.0), dynamics="field"),
    "mixing: Curie–Weiss 150": lambda k: on(measure.mixing, slsweep.CurieWeiss(150 * k, 0.8)),
    "mixing: mixture in 3 dimensions": lambda k: on(measure.mixing, mixture(3 * k)),
    "quench: triangular 130": lambda k: on(measure.quench, lattice("triangular", 130 * k, 0.3)),
    "localization: torus of 100": lambda k: on(measure.localization, lattice("square", 100 * k, 0.3)),
    "localization: hardcore 30": lambda k: on(measure.localization, sparse_hardcore(30 * k, 1.0)),
    "localization: coordinate, 30 sites": lambda k: on(
        measure.localization, sparse_ising(30 * k, 0.15), scheme="coordinate"
    ),
    "worst_case: 25 sites": lambda k: on(measure.worst_case, sparse_ising(25 * k, 0.15, couplings="gaussian")),
    "exact.covariance_values: open 9×9 glass": lambda k: partial(
        exact.covariance_values, lattice("square", 81, 0.8, couplings="gaussian", boundary="open", aspect=k)
    ),
    "exact.gap: 2¹¹ states": lambda k: partial(exact.gap, small(11, k)),
    "exact.eta_worst: 2⁸ states": lambda k: partial(exact.eta_worst, small(8, k)),
}


def edge_file(edges):
    path = new_path(".txt")
    np.savetxt(path, nx.gnm_random_graph(edges // 2, edges, seed=1).edges, "%d")
    return path


WITHOUT_KERNELS = {
    "generate: regular graph of 2·10⁴": lambda k: on(generate, "random_regular", 20_000 * k, degree=5),
    "generate: diluted cubic lattice of 3·10⁴": lambda k: partial(lattice, "cubic", 30_000 * k, 1.0, dilution=0.2),
    "read_graph: 2·10⁴ edges": lambda k: partial(slsweep.read_graph, edge_file(20_000 * k)),
    "bounds.theorems: 2,000 sites": lambda k: lambda: bounds.theorem_values(sparse_ising(2000 * k, 0.1)),
    "sample: log-concave, 50 chains": lambda k: on(sample, quartic(4), 50 * k, 30, step=0.1),
    "sample: polytope, 50 chains": lambda k: on(sample, simplex(4), 50 * k, 30, step=0.1),
    "localization.paths: 30 sites": lambda k: on(localization.paths, sparse_ising(30 * k, 0.15)),
    "localization.conservation: 2¹¹ states": lambda k: on(localization.conservation, small(11, k), paths=300),
    "localization.entropic_stability: 3 dimensions": lambda k: on(localization.entropic_stability, mixture(3 * k)),
    "localization.approximate_sk_samples: 40": lambda k: on(localization.approximate_sk_samples, glass(40 * k), 32),
    "localization.bridge: 100 paths": lambda k: on(localization.bridge, mixture(3).centres, mixture(3), paths=100 * k),
    **{
        f"localization.{view}: 100 paths": lambda k, view=view: on(
            getattr(localization, view), mixture(7), paths=100 * k
        )
        for view in ("planted_observation", "tilt_sde", "reverse_diffusion", "polchinski_flow")
    },
    "localization.measure_sde: 100 paths": lambda k: on(
        localization.measure_sde, slsweep.Mixture(mixture(7).centres, variance=0), paths=100 * k
    ),
}


def glass_sweep(k, seed=1, sizes=(4, 6, 8)):
    model = {"family": "ising", "graph": "square", "couplings": "ferro", "negative_fraction": 0.04, "size": [*sizes]}
    model["temperature"] = {"start": 1.5, "stop": 2.6, "num": 8}
    return {"seed": seed, "instances": 6 * k, "model": model, "equilibrium": {"sampler": "tempering", "ess": 200}}


def line_sweep(k):
    model = {"family": "ising", "graph": "triangular", "size": [6, 9, 12]}
    model["beta"] = {"start": 0.15, "stop": 0.35, "num": 4 * k}
    return {"seed": 1, "model": model, "equilibrium": {}, "covariance": {}}


def exact_sweep(k):
    model = {"family": "sk", "size": [6, 9], "beta": {"start": 0.2, "stop": 1.5, "num": 10}}
    return {"seed": 1, "instances": 20 * k, "model": model, "equilibrium": {}, "covariance": {}}


def refined_sweep(k):
    model = {"family": "ising", "graph": "honeycomb", "size": [4, 6, 8], "beta": {"start": 0.4, "stop": 0.9, "num": 6}}
    return {"seed": 1, "model": model, "equilibrium": {}, "refine": {"precision": 0.02 / k**0.5}}


def run(sweep):
    path = new_path(".zarr")
    slsweep.run(sweep, path, workers=0, report=False)
    return path


@cache
def store(sweep, k, **keys):
    return run(sweep(k, **keys))


def copy_of(path):
    return shutil.copytree(path, new_path(".zarr"))


def sweep_file(sweep):
    path = Path(new_path(".toml"))
    path.write_text(as_toml(sweep))
    return str(path)


WITH_KERNELS |= {
    "run: 6 instances of a ±J model": lambda k: partial(run, glass_sweep(k)),
    "run: 12 points of a ferromagnet": lambda k: partial(run, line_sweep(k)),
    "run: 400 exact points": lambda k: partial(run, exact_sweep(k)),
    "run: [refine] to ±0.02": lambda k: partial(run, refined_sweep(k)),
}


def of_dataset(function, sweep):
    return lambda k: partial(lambda path: function(slsweep.open(path)), store(sweep, k))


WITHOUT_KERNELS |= {
    "run: nothing left to do": lambda k: partial(slsweep.run, glass_sweep(k), store(glass_sweep, k), 0, report=False),
    "open: 400 points": of_dataset(lambda ds: ds.load(), exact_sweep),
    "analysis.average_instances: 400 points": of_dataset(analysis.average_instances, exact_sweep),
    "analysis.transitions: 6 instances": of_dataset(analysis.transitions, glass_sweep),
    "analysis.transitions: 12 points": of_dataset(analysis.transitions, line_sweep),
    "analysis.regimes: 12 points": of_dataset(analysis.regimes, line_sweep),
    "analysis.reweight: 6 instances": lambda k: partial(
        analysis.reweight, store(glass_sweep, k), temperature=np.linspace(1.6, 2.5, 50)
    ),
    "analysis.spectra: 12 points": lambda k: partial(analysis.spectra, store(line_sweep, k), size=12),
    "analysis.influence_decay: 12 points": lambda k: partial(analysis.influence_decay, store(line_sweep, k), size=12),
}

COMMANDS = {
    "slsweep run: 12 points": lambda k: ["run", sweep_file(line_sweep(k)), "--workers", "0", "--out", new_path("")],
    "slsweep plan: 6 instances": lambda k: ["plan", sweep_file(glass_sweep(k)), "--pilot-seconds", "1"],
    "slsweep status: 400 points": lambda k: ["status", store(exact_sweep, k)],
    "slsweep verify: 400 points": lambda k: ["verify", store(exact_sweep, k)],
    "slsweep redo: 400 points": lambda k: ["redo", copy_of(store(exact_sweep, k)), "--where", "size=6"],
    "slsweep merge: 6 instances": lambda k: [
        *("merge", store(glass_sweep, k), store(glass_sweep, k, sizes=(5,))),
        *("--out", new_path(".zarr")),
    ],
    "slsweep report: 6 instances": lambda k: ["report", store(glass_sweep, k), "--out", new_path(".html")],
    "slsweep plot: 12 points": lambda k: ["plot", store(line_sweep, k), "--out", new_path(".png")],
    "slsweep export: 400 points": lambda k: ["export", store(exact_sweep, k), new_path(".csv")],
    "slsweep cite: 400 points": lambda k: ["cite", store(exact_sweep, k)],
}


def megabytes(key, status):
    return int(re.search(rf"{key}:\s*(\d+)", status)[1]) / 1000


def measure_call(call):
    """Return a call's seconds, the seconds in its kernels, and the most memory that it adds."""
    own_status = Path("/proc/self/status")
    ctypes.CDLL(None).malloc_trim(0)  # otherwise the call could reuse memory that is already counted
    Path("/proc/self/clear_refs").write_text("5")  # this resets the peak
    memory = megabytes("VmRSS", own_status.read_text())
    gc.freeze()  # otherwise a brief call may pay for a pass over all the objects of earlier cases
    KERNELS.seconds = LOADING.seconds = 0.0
    start = time.process_time()
    call()
    seconds = time.process_time() - start
    added = megabytes("VmHWM", own_status.read_text()) - memory
    return seconds - LOADING.seconds, KERNELS.seconds - LOADING.seconds, added


def measure_warm(prepare, k):
    """Measure a case. A brief call is made again, since the first may have spent much of its time on imports."""
    found = measure_call(prepare(k))
    return measure_call(prepare(k)) if found[0] < 0.7 else found


_COMMAND = """
import atexit, pathlib, slsweep.cli
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
slsweep.cli.main()
"""


def measure_command(prepare, k):
    """Return the seconds of a command in a new process, no seconds for kernels, and its peak memory."""
    arguments, before = prepare(k), os.times()
    printed = subprocess.run([sys.executable, "-c", _COMMAND, *arguments], stdout=subprocess.PIPE, check=True).stdout
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, 0.0, megabytes("VmHWM", printed.decode())


def row(name, prepare):
    found = [(measure_command if name in COMMANDS else measure_warm)(prepare, k) for k in (1, 10)]
    text = f"{name:50}"
    for seconds, kernels, _ in found:
        text += f"{seconds:9.3f}" + (f"{seconds / kernels:7.1f}" if name in WITH_KERNELS and kernels else " " * 7)
    return text + f"{found[1][0] / found[0][0]:8.1f}{found[1][2]:7.0f}"


def show_profile(prepare):
    prepare(1)()
    call = prepare(10)
    with cProfile.Profile() as profile:
        call()
    pstats.Stats(profile).sort_stats("cumulative").print_stats("slsweep", 40)


if __name__ == "__main__":
    choices = [argument.split() for argument in sys.argv[1:] if argument != "--profile"] or [[]]
    print(f"{'case':50}{'seconds':>9}{'ratio':>7}{'× 10':>9}{'ratio':>7}{'growth':>8}{'MB':>7}")
    for name, prepare in (WITH_KERNELS | WITHOUT_KERNELS | COMMANDS).items():
        if not any(all(word in name for word in words) for words in choices):
            continue
        if "--profile" in sys.argv:
            show_profile(prepare)
        else:
            print(row(name, prepare), flush=True)
