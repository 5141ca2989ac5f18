"""Variable elimination beside dwave-samplers, and perfect samples. Each case runs in a process of its own.

Usage: python benchmarks/elimination.py [PART OF A CASE'S NAME]. Times are CPU seconds, after compilation.
"""

import resource
import subprocess
import sys
import time

import networkx as nx
import numpy as np

import slsweep
from slsweep import Hardcore, Ising, exact, generate, measure, thresholds
from slsweep.exact import costs, orders


def seconds(call):
    """Includes the search for an order."""
    orders._search.cache_clear()
    start = time.process_time()
    call()
    return time.process_time() - start


def glass(size, beta=1.0):
    network = generate("square", size, boundary="open", couplings="gaussian", seed=1)
    return Ising(network, beta, np.random.default_rng(1).standard_normal(network.n) / 2)


def solve(model):
    solved = exact.Elimination(model)
    return solved.log_partition, solved.marginals


def beside_dwave(model, order=None):
    import dimod
    from dwave.samplers import TreeDecompositionSampler

    tails, heads, weights = model.network.edge_list()
    couplings = dict(zip(zip(tails.tolist(), heads.tolist(), strict=True), -weights, strict=True))
    bqm = dimod.BQM.from_ising(dict(enumerate(-model.field)), couplings)
    sampler = TreeDecompositionSampler()
    theirs = seconds(lambda: sampler.sample(bqm, beta=model.beta, marginals=True, elimination_order=order))
    solve(glass(6))
    ours = seconds(lambda: solve(model))
    return f"{ours:.4f} s, dwave-samplers {theirs:.2f} s, {theirs / ours:.0f} times faster"


def timed(call, small, large):
    call(small)
    return f"{seconds(lambda: call(large)):.2f} s"


def hard_squares(size):
    return Hardcore(generate("square", size, boundary="open"), 1.0)


def random_tree(sites):
    return Ising(nx.to_scipy_sparse_array(nx.random_labeled_tree(sites, seed=1), range(sites)), 0.6, 0.1)


def perfect_rate(beta, count):
    model = Ising(generate("square", 64), beta)
    slsweep.equilibrium_samples(model, 1, method="exact", seed=0)
    return f"{count / seconds(lambda: slsweep.equilibrium_samples(model, count, method='exact', seed=1)):.1f} a second"


def both_methods():
    """What `auto` weighs."""
    models = {
        "12×12 open glass, β = 0.3": glass(12, 0.3),
        "16×16 open glass, β = 0.3": glass(16, 0.3),
        "16×16 open glass, β = 1": glass(16, 1),
        "16×16 open glass, β = 2": glass(16, 2),
        "tree of 20,000 sites": random_tree(20_000),
        "8×8 torus, β = 0.44": Ising(generate("square", 8), 0.44),
        "hardcore, 3-regular, 80 sites, λ = 10": Hardcore(generate("random_regular", 80, degree=3, seed=1), 10),
    }
    lines = []
    for name, model in models.items():
        times = [
            timed(lambda m, k=k: measure.equilibrium(m, method=k, seed=1), model, model) for k in ("exact", "sampled")
        ]
        share = orders.elimination_tree(model).work / costs.sampling_work(model, 4000)
        lines.append(f"\n  {name}: exact {times[0]}, sampled {times[1]}, work {share:.2g} of the allowance")
    return "".join(lines)


def refusals():
    """The cost of finding that elimination does not pay: for a new graph, and for one that is remembered."""
    models = {
        "4×4×4": Ising(generate("cubic", 4, couplings="bimodal", seed=1), 1),
        "8×8×8": Ising(generate("cubic", 8, couplings="bimodal", seed=1), 1),
        "SK 32": slsweep.SherringtonKirkpatrick(32, 1, seed=1),
        "hardcore, 3-regular, 1000 sites": Hardcore(generate("random_regular", 1000, degree=3, seed=1), 1),
        "500×500": Ising(generate("square", 500), 0.3),
    }
    solve(glass(14))
    lines = []
    for name, model in models.items():
        first = seconds(lambda m=model: costs.cheaper_tree(m, 4000))
        start = time.process_time()
        assert not any(costs.cheaper_tree(model, 4000) for _ in range(10))
        lines.append(f"\n  {name}: {1e3 * first:.2f} ms, then {1e2 * (time.process_time() - start):.3f} ms")
    return "".join(lines)


CASES = {
    "log Z and means, 16×16 glass": lambda: beside_dwave(glass(16), list(range(256))),
    "log Z and means, tree of 4,095 sites": lambda: beside_dwave(Ising(nx.balanced_tree(2, 11), 0.6, 0.1)),
    "log Z and means, 20×20 glass": lambda: timed(solve, glass(6), glass(20)),
    "log Z and means, 24×24 hard squares": lambda: timed(solve, hard_squares(6), hard_squares(24)),
    "whole covariance, 16×16 glass": lambda: timed(lambda m: exact.moments(m).covariance, glass(6), glass(16)),
    "η, random tree of 10⁵ sites": lambda: timed(lambda m: exact.moments(m).eta, random_tree(50), random_tree(10**5)),
    "measure.covariance, that tree": lambda: timed(measure.covariance, random_tree(500), random_tree(10**5)),
    "perfect samples, 64×64, β = 0.3": lambda: perfect_rate(0.3, 2048),
    "perfect samples, 64×64, β_c": lambda: perfect_rate(thresholds.CRITICAL_BETA["square"], 40),
    "[equilibrium] by both methods": both_methods,
    "deciding against elimination": refusals,
}

if __name__ == "__main__":
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    if wanted in CASES:
        result = CASES[wanted]()
        print(f"{wanted} (peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB): {result}")
    else:
        for name in CASES:
            if wanted in name:
                subprocess.run([sys.executable, __file__, name], check=True)
