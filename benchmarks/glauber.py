"""Million site updates a second through `slsweep.sample`, beside other packages, in CPU time on one core.

python benchmarks/glauber.py [--quick]   independent chains and shared sites, beside the peers: pip install ".[peers]"
python benchmarks/glauber.py --rules     `metropolis` and `scan` beside `glauber`
python benchmarks/glauber.py --cliffs    other graphs, sizes and numbers of chains, with shared sites
python benchmarks/glauber.py --large     the cost of a step as the model outgrows the cache, without any set-up

Our times are of whole warm calls. A peer's set-up is subtracted, and it gets the best of its settings here. Each
rate is the best of three passes over the whole table, as shared machines slow down for seconds at a time. With
`--quick` there is one pass over four models.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"

import sys
import time
from functools import partial

import networkx as nx
import numpy as np
from scipy import sparse

import slsweep
from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.chains import Chains, Glauber, Statistics
from slsweep.chains.starts import start_bits
from slsweep.sampling.clusters import SEEDS, cluster_move
from slsweep.thresholds import CRITICAL_BETA

QUICK = "--quick" in sys.argv


def seconds(call, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def best_of_passes(rates):
    """`rates` maps names to calls."""
    passes = [{name: rate() for name, rate in rates.items()} for _ in range(1 if QUICK else 3)]
    return {name: max(found[name] for found in passes) for name in rates}


def ours(model, chains=512, share_sites=True, dynamics="glauber", least_seconds=0.3):
    """The rate of a call that lasts at least so long."""
    run = partial(slsweep.sample, model, chains=chains, dynamics=dynamics, seed=1, share_sites=share_sites)
    run(sweeps=1)
    sweeps = 20
    while (took := seconds(partial(run, sweeps=sweeps), 1)) < least_seconds:
        sweeps *= 2
    return chains * sweeps * model.n / min(took, seconds(partial(run, sweeps=sweeps))) / 1e6


def marginal(run, updates_a_sweep, updates=2e7):
    sweeps = max(4, int(updates / updates_a_sweep))
    return sweeps * updates_a_sweep / (seconds(lambda: run(sweeps + 1)) - seconds(lambda: run(1))) / 1e6


def as_bqm(model):
    """The peers' energies have the opposite sign. An occupied edge of the hardcore model gets the weight e^-30."""
    import dimod

    upper = sparse.triu(model.network.csr, format="coo")
    if isinstance(model, Hardcore):
        linear, quadratic, kind = np.full(model.n, -np.log(model.fugacity)), 30 * upper.data, "BINARY"
    else:
        linear, quadratic, kind = -model.beta * model.field, -model.beta * upper.data, "SPIN"
    return dimod.BQM.from_numpy_vectors(linear, (upper.row, upper.col, quadratic), 0, kind)


def dwave(model, rule="Gibbs", random_sites=True):
    from dwave.samplers import SimulatedAnnealingSampler

    keys = {"beta_schedule_type": "custom", "beta_schedule": [1.0], "proposal_acceptance_criteria": rule}
    run = partial(SimulatedAnnealingSampler().sample, as_bqm(model), num_reads=2, randomize_order=random_sites, **keys)
    return marginal(lambda sweeps: run(num_sweeps_per_beta=sweeps), 2 * model.n, 5e6 if model.network.is_dense else 2e7)


def openjij(model):
    from openjij import SASampler

    run = partial(SASampler().sample, as_bqm(model), num_reads=2, sparse=not model.network.is_dense)
    return marginal(lambda sweeps: run(schedule=[[1.0, sweeps]]), 2 * model.n, 3e7)


def mcising(model):
    from mcising._core import IsingSimulation

    simulation = IsingSimulation(round(model.n**0.5), 1.0, 0.0, 0.0, 0.0, 1, "metropolis", "square")
    return marginal(lambda sweeps: simulation.sweep(sweeps, temperature=1 / model.beta), model.n, 5e7)


def against_peers():
    torus, cubic = generate("square", 64), generate("random_regular", 4096, degree=3, seed=1)
    signed = generate("random_regular", 4096, degree=3, couplings="bimodal", seed=1)
    any_rule = {"dwave, Metropolis in order": partial(dwave, rule="Metropolis", random_sites=False), "OpenJij": openjij}
    workloads = [
        ("64×64 torus, β=0.44", Ising(torus, 0.44), 512, {"mcising": mcising}),
        ("3-regular, β=0.5", Ising(cubic, 0.5), 512, {}),
        ("3-regular, ±1, β=0.5", Ising(signed, 0.5), 512, {}),
        ("hardcore, torus, λ=1", Hardcore(torus, 1.0), 512, {}),
        ("hardcore, 3-regular, λ=3", Hardcore(cubic, 3.0), 512, {}),
        ("hardcore, 6-regular, λ=1", Hardcore(generate("random_regular", 4096, degree=6, seed=1), 1.0), 512, {}),
        ("Gaussian couplings, torus", Ising(generate("square", 64, couplings="gaussian", seed=1), 0.44), 512, {}),
        ("site fields, torus", Ising(torus, 0.44, np.random.default_rng(1).normal(size=4096)), 512, {}),
        ("SK, n=512, β=0.8", SherringtonKirkpatrick(512, beta=0.8, seed=1), 64, {}),
        ("one chain, torus", Ising(torus, 0.44), 1, {"mcising": mcising}),
    ]
    if QUICK:
        workloads = [workloads[k] for k in (0, 1, 4, 8)]
    print(
        f"{'workload':28}{'dwave':>8}{'fastest':>9}{'independent':>13}{'/fastest':>9}{'shared':>9}{'/dwave':>8}  peer"
    )
    rates = {}
    for name, model, chains, more in workloads:
        rates[name, "independent"] = partial(ours, model, min(chains, 64), share_sites=False)
        rates[name, "shared"] = partial(ours, model, chains)
        rates |= {(name, peer): partial(rule, model) for peer, rule in ({"dwave": dwave} | any_rule | more).items()}
    found = best_of_passes(rates)
    for name, *_ in workloads:
        apart, shared, same = found.pop((name, "independent")), found.pop((name, "shared")), found[name, "dwave"]
        best, peer = max((value, peer) for (row, peer), value in found.items() if row == name)
        print(
            f"{name:28}{same:8.1f}{best:9.1f}{apart:13.0f}{apart / best:9.1f}{shared:9.0f}{shared / same:8.1f}  {peer}"
        )


def rules():
    torus, cubic = generate("square", 64), generate("random_regular", 4096, degree=3, seed=1)
    workloads = {
        "64×64 torus, β=0.44": (Ising(torus, 0.44), 512),
        "torus in a field": (Ising(torus, 0.44, 0.1), 512),
        "hardcore, 3-regular, λ=3": (Hardcore(cubic, 3.0), 512),
        "Gaussian couplings, torus": (Ising(generate("square", 64, couplings="gaussian", seed=1), 0.44), 512),
        "Curie–Weiss, n=4096": (CurieWeiss(4096, beta=1.0), 64),
        "SK, n=512, β=0.8": (SherringtonKirkpatrick(512, beta=0.8, seed=1), 64),
    }
    print(
        f"{'workload':28}{'share_sites':>12}{'glauber':>9}{'metropolis':>12}{'scan':>8}   (the last two over glauber)"
    )
    for name, (model, chains) in workloads.items():
        for share in (True, False):
            rate = partial(ours, model, chains if share else 64, share, least_seconds=0.05)
            found = best_of_passes({rule: partial(rate, rule) for rule in ("glauber", "metropolis", "scan")})
            glauber, metropolis, scan = found.values()
            print(f"{name:28}{share!s:>12}{glauber:9.0f}{metropolis / glauber:12.2f}{scan / glauber:8.2f}", flush=True)


def cliffs():
    torus = Ising(generate("square", 64), 0.44)
    workloads = {
        "64×64 torus": (torus, 512),
        "torus in a field": (Ising(torus.network, 0.44, 0.1), 512),
        "torus, β=2": (Ising(torus.network, 2.0), 512),
        "63×63 triangular": (Ising(generate("triangular", 63), 0.27), 512),
        "16×16×16 cubic": (Ising(generate("cubic", 16), 0.22), 512),
        "Erdős–Rényi, degree 4": (Ising(generate("erdos_renyi", 4096, degree=4, seed=1), 0.2), 512),
        "scale-free, degree 4": (Ising(nx.barabasi_albert_graph(4096, 2, seed=1), 0.1), 512),
        "12-regular": (Ising(generate("random_regular", 4096, degree=12, seed=1), 0.08), 512),
        "torus, 100 chains": (torus, 100),
        "torus, 10⁴ chains": (torus, 10_000),
        "1000×1000 torus": (Ising(generate("square", 1000), 0.44), 512),
        "10⁶ Gaussian sites, 64 chains": (Ising(generate("square", 1000, couplings="gaussian", seed=1), 0.44), 64),
        "Curie–Weiss, n=10⁵": (CurieWeiss(100_000, beta=1.0), 64),
        "SK, n=512, one chain": (SherringtonKirkpatrick(512, beta=0.8, seed=1), 1),
        "SK, n=4096": (SherringtonKirkpatrick(4096, beta=0.8, seed=1), 64),
    }
    found = best_of_passes({name: partial(ours, *workload) for name, workload in workloads.items()})
    for name, rate in found.items():
        print(f"{name:32}{rate:9.0f}{rate / found['64×64 torus']:9.3f}")


def large():
    rng = np.random.default_rng(1)
    cases = {f"torus, L={side}": (Ising(generate("square", side), 0.44), 512, 10**7) for side in (64, 316, 1000)}
    cases |= {f"SK, n={n}": (SherringtonKirkpatrick(n, 0.8, seed=1), 64, 10**5) for n in (512, 4096)}
    for name, (model, lanes, steps) in cases.items():
        chains = Chains.start(start_bits(model, "random", 1, lanes, rng), rng)
        took = seconds(partial(Glauber(model).advance, chains, steps))
        print(f"glauber, {name}, {lanes} chains: {lanes * steps / took / 1e6:.0f} M updates/s", flush=True)

    def cluster_moves(move, chains, count):
        for _ in range(count):
            move.apply(chains, rng.integers(chains.bits.shape[1], size=SEEDS), rng)

    for side in (64, 128, 256, 512, 1024, 2048):
        model, count = Ising(generate("square", side), CRITICAL_BETA["square"]), max(1, (512 // side) ** 2)
        chains = Chains.start(start_bits(model, "plus", 1, 128, rng), rng)
        Glauber(model).scan(chains, 20)
        took = seconds(partial(cluster_moves, cluster_move(Statistics(model)), chains, count))
        print(f"cluster move, L={side}, 128 chains: {1e9 * took / count / model.n:.0f} ns a site", flush=True)


if __name__ == "__main__":
    if "--cliffs" in sys.argv:
        cliffs()
    elif "--large" in sys.argv:
        large()
    elif "--rules" in sys.argv:
        rules()
    else:
        against_peers()
