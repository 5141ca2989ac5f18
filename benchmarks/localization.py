"""The localization dynamics and paths through the public functions, in CPU time on one core.

python benchmarks/localization.py [--no-paths]      (mcising needs: pip install ".[peers]")

Our times are of whole warm calls, with 1 to 512 chains. mcising runs one chain, and its set-up is subtracted.
"""

import cProfile
import pstats
import sys
import time
from functools import partial

from glauber import marginal, seconds  # first, since it limits the threads of numpy

import slsweep
from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.thresholds import CRITICAL_BETA

CRITICAL = CRITICAL_BETA["square"]


def sites_a_second(model, dynamics, sweeps, chains=512):
    run = partial(slsweep.sample, model, chains, dynamics=dynamics, start="plus", seed=1, share_sites=True)
    run(1)
    return chains * sweeps * model.n / seconds(partial(run, sweeps)) / 1e6


def field_against_glauber():
    model = Hardcore(generate("random_regular", 4096, degree=3, seed=1), 3.0)
    glauber, field = sites_a_second(model, "glauber", 2000), 4 * sites_a_second(model, "field", 500)
    print(f"hardcore, M updates/s: glauber {glauber:.0f}, field {field:.0f}; time ratio {glauber / field:.2f}")


def gaussian():
    graphs = {
        "64x64 torus": generate("square", 64),
        "512x512 torus": generate("square", 512),
        "3-regular, Gaussian couplings": generate("random_regular", 4096, degree=3, couplings="gaussian", seed=1),
    }
    for name, network in graphs.items():
        rate = sites_a_second(Ising(network, CRITICAL), "gaussian", max(10, 400_000 // network.n), 128)
        print(f"gaussian, {name}: {rate:.0f} M sites/s")
    model, profile = SherringtonKirkpatrick(512, 0.8, seed=1), cProfile.Profile(time.process_time)
    rate = sites_a_second(model, "gaussian", 100)
    profile.runcall(slsweep.sample, model, 512, 200, "gaussian", seed=1)
    stats = pstats.Stats(profile).get_stats_profile()
    share = stats.func_profiles["multiply"].cumtime / stats.total_tt
    print(f"gaussian, SK n=512: {rate:.0f} M sites/s, {share:.0%} of it in matrix products")


def swendsen_wang():
    from mcising import IsingSimulation

    for side in (64, 512):
        peer = IsingSimulation(side, 1.0, 0.0, 0.0, 0.0, 1, "swendsen_wang", "square")
        peer.sweep(50, temperature=1 / CRITICAL)
        theirs = marginal(partial(peer.sweep, temperature=1 / CRITICAL), side**2)
        model = Ising(generate("square", side), CRITICAL)
        for chains, sweeps in ((1, 5000), (512, 100)) if side == 64 else ((1, 100), (64, 20)):
            ours = sites_a_second(model, "swendsen_wang", sweeps, chains)
            print(f"swendsen_wang, L={side}, {chains} chains: {ours:.0f} M sites/s, {ours / theirs:.1f} times mcising")


def paths():
    nine_tenths = {"paths": 64, "progress": [k / 10 for k in range(10)]}
    cases = {
        "SK n=10": (SherringtonKirkpatrick(10, 0.6, seed=1), {}),
        "SK n=30": (SherringtonKirkpatrick(30, 0.6, seed=1), {}),
        "SK n=256, 64 paths at 10 times": (SherringtonKirkpatrick(256, 0.6, seed=1), nine_tenths),
        "32x32 torus, beta=0.3": (Ising(generate("square", 32), 0.3), {}),
        "32x32 hard squares, fugacity 1.5": (Hardcore(generate("square", 32), 1.5), {}),
    }
    for name, (model, keys) in cases.items():
        slsweep.measure.localization(model, paths=2, progress=[0.5, 0.9], seed=1)
        start = time.process_time()
        ds = slsweep.measure.localization(model, **keys, seed=1)
        took, widths = time.process_time() - start, (ds.path_cov_norm_upper - ds.path_cov_norm_lower) / ds.path_cov_norm
        print(f"paths, {name}: {took:.1f} s, widest bracket {widths.max().item():.1%}")


if __name__ == "__main__":
    field_against_glauber()
    gaussian()
    swendsen_wang()
    if "--no-paths" not in sys.argv:
        paths()
