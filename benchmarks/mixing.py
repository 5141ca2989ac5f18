"""`[mixing]` at its default settings against known answers, in CPU seconds on one core.

python benchmarks/mixing.py [coverage] [curie_weiss] [torus] [exponent] [spin_glass] [slow]
"""

import math
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

import slsweep
from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.schema.variables import Status
from slsweep.thresholds import CRITICAL_BETA


def measure(model, seed=1, **keys):
    began = time.process_time()
    found = slsweep.measure.mixing(model, seed=seed, **keys).squeeze("dynamics")
    return found.assign(seconds=time.process_time() - began)


def show(label, model, **keys):
    found = measure(model, **keys)
    print(
        f"{label:30} {Status(found.mixing_status.item()).name.lower():10} {found.seconds:6.1f} s   "
        f"t_mix in [{found.t_mix_lower:.5g}, {found.t_mix_upper:.5g}]   "
        f"t_rel {found.t_rel:.5g} ± {found.t_rel_err:.2g}",
        flush=True,
    )
    return found


def small_model(kind, rng):
    n, seed = int(rng.integers(5, 9)), int(rng.integers(2**31))
    field = rng.choice([0, 0.3])
    if kind == "sk":
        return SherringtonKirkpatrick(n, rng.uniform(0.2, 1.8), field, seed=seed)
    network = generate("erdos_renyi", n, degree=3, couplings="ferro" if kind == "hardcore" else kind, seed=seed)
    return (
        Hardcore(network, rng.uniform(0.2, 5)) if kind == "hardcore" else Ising(network, rng.uniform(0.1, 0.7), field)
    )


def coverage(cases=120):
    rng, inside, ratios, scores = np.random.default_rng(1), 0, [], []
    for case in range(cases):
        kind = ("ferro", "antiferro", "gaussian", "sk", "hardcore")[case % 5]
        model, start = small_model(kind, rng), ("worst", "plus", "minus", "random")[case % 4]
        found, truth = measure(model, case, method="sampled", start=start), measure(model, start=start)
        outside = (found.tv_lower > truth.tv_lower + 1e-12) | (found.tv_upper < truth.tv_lower - 1e-12)
        inside += not outside.any() and bool(found.t_mix_lower <= truth.t_mix_lower <= found.t_mix_upper)
        ratios += [found.t_mix_upper / max(found.t_mix_lower, 1e-9)] if kind == "ferro" else []
        scores.append((found.t_rel - truth.t_rel) / found.t_rel_err)
    print(f"the whole exact curve is inside the bracket in {inside} of {cases} cases")
    print(f"median t_mix_upper/t_mix_lower of the ferromagnets: {np.median(ratios):.2f}")
    print(f"t_rel is within 2 errors in {(np.abs(scores) < 2).sum()}, and within 3 in {(np.abs(scores) < 3).sum()}")


def curie_weiss():
    for beta in (0.5, 1):
        for n in (64, 4096, 1024):
            truth = show(f"Curie–Weiss {n}, β={beta}, exact", CurieWeiss(n, beta), start="plus").t_mix_lower
            print(f"    {truth * n:.0f} steps")
        found = show(f"Curie–Weiss 1024, β={beta}, sampled", CurieWeiss(1024, beta), method="sampled")
        print(f"    t_mix_lower is {found.t_mix_lower / truth:.3f} of the exact time")


def torus():
    found = show("32×32 torus, β=0.3", Ising(generate("square", 32), 0.3))
    print(f"    t_mix_upper/t_mix_lower = {found.t_mix_upper / found.t_mix_lower:.2f}")


def exponent():
    show("cycle 256, β=0.8", Ising(generate("cycle", 256), 0.8))
    print(f"    exactly {1 / (1 - math.tanh(1.6)):.5g}")
    critical = {side: Ising(generate("square", side), CRITICAL_BETA["square"]) for side in (4, 8, 12, 16, 24, 32)}
    show("critical torus, L=4", small := critical.pop(4), method="sampled")
    print(f"    exactly {1 / slsweep.exact.gap(small):.5g}")
    found = {side: show(f"critical torus, L={side}", model, seed=side) for side, model in critical.items()}
    for sides in ((8, 16, 32), tuple(found)):
        times, errors, seconds = np.array(
            [[found[side][v] for v in ("t_rel", "t_rel_err", "seconds")] for side in sides]
        ).T
        (z, _), covariance = np.polyfit(np.log(sides), np.log(times), 1, w=times / errors, cov="unscaled")
        print(f"    L = {sides}: z = {z:.4f} ± {math.sqrt(covariance[0, 0]):.4f} in {seconds.sum():.0f} s")


def spin_glass():
    found = show("SK 256, β=0.8", SherringtonKirkpatrick(256, 0.8, seed=1))
    curves = found.sel(time=[1, 8, 16, 32, 64, 128])
    print(
        f"    at {curves.time.values} sweeps: lower {curves.tv_lower.values.round(2)}, upper {curves.tv_upper.values}"
    )


def slow():
    show("32×32 torus, β=0.6", Ising(generate("square", 32), 0.6))
    for n, degree in (64, 3), (256, 5):
        show(
            f"hardcore {n}, degree {degree}, λ=16", Hardcore(generate("random_bipartite", n, degree=degree, seed=1), 16)
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (coverage, curie_weiss, torus, exponent, spin_glass, slow)}
    with threadpool_limits(1):
        for warm in Ising(generate("square", 8), 0.2), CurieWeiss(64, 0.2), SherringtonKirkpatrick(32, 0.1, seed=1):
            measure(warm, method="sampled", precision=0.1)
        for name in sys.argv[1:] or studies:
            studies[name]()
