"""How often the verdicts of `transitions` and `regimes` are wrong, on models whose truth is known.

    python benchmarks/verdicts.py exact [--runs 40] [--seed 0]
    python benchmarks/verdicts.py renamed [--seed 0] [NAME ...]

`exact` takes exact moments, adds the noise of a finite sample, and draws the sizes, the range, the grid and the number
of samples at random. The analysis is told nothing about the graph. `renamed` runs real sweeps three times: as they
are, with another seed, and with the sites permuted and the spins renamed at random.
"""

import argparse
import math
import tempfile
from collections import Counter
from functools import cache, partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import xarray as xr
from numpy.polynomial import Polynomial
from scipy.optimize import brentq
from scipy.special import comb, gammaln, softmax, xlogy

import slsweep
from slsweep import analysis

ORDERS = np.arange(9)  # the errors of the fourth moment need the eighth
BINOMIALS = comb(ORDERS[:, None], ORDERS)


def added(first, second, times=np.multiply):
    """Return the moments of the sum of two independent variables, along the first axis."""
    return np.array([sum(BINOMIALS[k, j] * times(first[j], second[k - j]) for j in range(k + 1)) for k in ORDERS])


def row_weights(length, width, coupling, periodic=True):
    """Return the spins of each state of one row, and its weight times the powers of its share of the magnetisation."""
    spins = 1 - 2 * (np.arange(2**width)[:, None] >> np.arange(width) & 1)
    bonds = (spins * np.roll(spins, 1, axis=1))[:, 0 if periodic else 1 :].sum(axis=1)
    return spins, np.exp(coupling * bonds) * (spins.sum(axis=1) / (length * width)) ** ORDERS[:, None]


def closed_strip(length, beta, width, across=1.0):
    """Return the sites and the moments of the magnetisation on a thin torus, whose length is a power of 2."""
    spins, row = row_weights(length, width, beta * across)
    sums = row[:, :, None] * np.exp(beta * spins @ spins.T)
    for _ in range(length.bit_length() - 1):
        sums = added(sums, sums, np.matmul)
        sums /= np.trace(sums[0])
    return length * width, np.trace(sums, axis1=1, axis2=2)


def rectangle(length, width, beta, across=1.0, periodic=True):
    """Return the sites and the moments of the magnetisation, by a transfer matrix. Only the width can be periodic."""
    sums = row = row_weights(length, width, beta * across, periodic)[1]
    for _ in range(length - 1):
        for site in range(width):
            pairs = sums.reshape(len(ORDERS), -1, 2, 2**site)
            sums = (pairs + np.exp(-2 * beta) * pairs[:, :, ::-1]).reshape(row.shape)
        sums = added(sums / sums[0].sum(), row)
    return length * width, sums.sum(axis=1) / sums[0].sum()


def rank_one(n, beta, quantile):
    """Couplings w_i·w_j/Σw, by the Hubbard–Stratonovich integral, with the weights at the quantiles of a law."""
    weights = quantile((np.arange(n) + 0.5) / n)
    fields = np.linspace(-1.5, 1.5, 301)[:, None] * (beta + 6 * np.sqrt(beta / weights.sum()))
    logs = np.logaddexp(fields * weights, -fields * weights).sum(axis=1) - fields[:, 0] ** 2 * weights.sum() / beta / 2
    powers = np.polynomial.polynomial.polyvander(np.tanh(fields * weights), 8).sum(axis=1)
    cumulant, cumulants, moments = Polynomial([0, 1]), [], [np.ones(len(fields))]
    for k in ORDERS[1:]:
        cumulants.append(powers[:, : k + 1] @ cumulant.coef / float(n) ** k)
        cumulant = cumulant.deriv() * Polynomial([1, 0, -1])
        moments.append(sum(BINOMIALS[k - 1, j] * cumulants[j] * moments[k - 1 - j] for j in range(k)))
    return n, np.array(moments) @ softmax(logs)


def quartic(n, beta, strength):
    """The mean-field ferromagnet with a four-spin term. Its transition is of first order above a strength of 1/3."""
    plus = np.arange(n + 1)
    m = 2 * plus / n - 1
    logs = beta * n * (m**2 / 2 + strength * m**4 / 4) - gammaln(plus + 1) - gammaln(n - plus + 1)
    return n, m ** ORDERS[:, None] @ softmax(logs)


def coexistence(strength):
    m = np.linspace(0.2, 1, 8001)
    entropy_lost = (xlogy(1 + m, 1 + m) + xlogy(1 - m, 1 - m)) / 2
    return (entropy_lost / (m**2 / 2 + strength * m**4 / 4)).min()


def hierarchical(n, beta, ratio):
    """Dyson's model, in which a wall round 2^k spins costs ratio^k. It has no transition for a ratio up to 1."""
    law = np.array([0.5, 0.5], np.longdouble)
    for level in range(1, n.bit_length()):
        law = np.convolve(law, law)
        m = np.linspace(-1, 1, len(law))
        law = law * np.exp(beta * ratio**level * (m**2 - 1))
        law /= law.sum()
    return n, (m ** ORDERS[:, None] @ law).astype(float)


def copies(size, beta, moments, count):
    """Independent copies have 2^count ordered states, so their Binder cumulant does not reach 2/3."""
    n, one = moments(size, beta)
    total = one
    for _ in range(count - 1):
        total = added(total, one)
    return count * n, total / float(count) ** ORDERS


class Solved(NamedTuple):
    """`critical` is infinite if the model never orders, and 0 if it always does. Ranges surround `centre`."""

    moments: Any
    sizes: tuple[int, ...]
    critical: float
    centre: float | None = None


def plane(across, periodic=True):
    critical = brentq(lambda beta: math.sinh(2 * beta) * math.sinh(2 * beta * across) - 1, 0.1, 5)
    return Solved(lambda size, beta: rectangle(size, size, beta, across, periodic), (4, 6, 8, 11), critical)


def strip(width, centre, across=1.0):
    return Solved(partial(closed_strip, width=width, across=across), (4, 8, 16, 32, 64, 128), math.inf, centre)


def repeated(model, count):
    return model._replace(moments=partial(copies, moments=cache(model.moments), count=count))


DOUBLING = (32, 64, 128, 256, 512, 1024)
SOLVED = {
    "cylinder": plane(1.0),
    "cylinder, weak rings": plane(0.5),
    "cylinder, strong rings": plane(2.0),
    "open square": plane(1.0, periodic=False),
    "uniform weights": Solved(partial(rank_one, quantile=lambda u: 2 * u), DOUBLING, 3 / 4),
    "exponential weights": Solved(partial(rank_one, quantile=lambda u: -np.log(u)), DOUBLING, 1 / 2),
    "two kinds of site": Solved(partial(rank_one, quantile=lambda u: 1 + 3 * (u < 0.25)), DOUBLING, 7 / 19),
    "quartic, -1": Solved(partial(quartic, strength=-1), DOUBLING, 1),
    "quartic, 0.2": Solved(partial(quartic, strength=0.2), DOUBLING, 1),
    "first order": Solved(partial(quartic, strength=1), DOUBLING, coexistence(1)),
    "strip of 3": strip(3, 0.9),
    "strip of 5": strip(5, 0.65),
    "strip of 6": strip(6, 0.55),
    "strip of 4, weak rings": strip(4, 0.8, across=0.4),
    "open strip": Solved(lambda size, beta: rectangle(size, 5, beta), (8, 16, 32, 64), math.inf, 0.55),
    "Dyson's model": Solved(partial(hierarchical, ratio=1.0), DOUBLING, math.inf, 2),
    "scale-free weights": Solved(partial(rank_one, quantile=lambda u: u**-0.55), DOUBLING, 0, 0.2),
}
SOLVED["two cylinders"] = repeated(SOLVED["cylinder"], 2)
SOLVED["three of uniform weights"] = repeated(SOLVED["uniform weights"], 3)
SOLVED["two strips of 5"] = repeated(SOLVED["strip of 5"], 2)


@cache
def exact_moments(name, size, beta):
    n, moments = SOLVED[name].moments(size, beta)
    return n, *moments[2::2]


def noisy_sweep(name, rng):
    """Return a Dataset like a store's, with the noise that so many independent samples would leave."""
    model = SOLVED[name]
    first = rng.integers(len(model.sizes) - 2)
    sizes = list(model.sizes[first : rng.integers(first + 3, len(model.sizes) + 1)])
    stride = rng.choice([1, 2, 4, 8])
    steps = np.arange(rng.integers(-24, 4), 25, stride)[: rng.integers(6, 20)]
    betas = (model.centre or model.critical) * np.exp(0.025 * (steps + 0.3))
    samples = rng.choice([1e3, 4e3, 1e5])
    sites, m2, m4, m6, m8 = np.moveaxis([[exact_moments(name, size, beta) for beta in betas] for size in sizes], -1, 0)
    # The relative errors of the two moments, as loadings on two independent normal variables.
    second = np.sqrt((m4 / m2**2 - 1) / samples)
    shared = (m6 / (m2 * m4) - 1) / samples / second
    own = np.sqrt(np.maximum((m8 / m4**2 - 1) / samples - shared**2, 0))
    normal = rng.standard_normal((2, *m2.shape))

    def product(power2, power4):
        loadings = np.array([power2 * second + power4 * shared, power4 * own])
        value = m2**power2 * m4**power4 * np.exp((loadings * normal).sum(axis=0))
        return value, value * np.hypot(*loadings)

    kurtosis, kurtosis_err = product(-2, 1)
    pairs = {"order2": product(1, 0), "order4": product(0, 1), "order_ratio": product(-1, 1)}
    pairs["binder"] = 1 - kurtosis / 3, kurtosis_err / 3
    values = {name + end: pair[k] for name, pair in pairs.items() for k, end in enumerate(("", "_err"))}
    coords = {"size": sizes, "beta": betas, "n_sites": ("size", sites[:, 0]), "order_parameter": "overlap"}
    return xr.Dataset({name: (("size", "beta"), array) for name, array in values.items()}, coords)


def score(found, betas, critical):
    """Return the verdict, whether it is wrong, and by how many errors a critical point misses."""
    verdict = found.verdict.item()
    if verdict in ("found", "bracketed"):
        miss = abs(found.critical.item() - critical) / found.critical_err.item()
        return verdict, miss > 4, miss
    right = {
        "disordered": critical > betas.max(),
        "ordered": critical < betas.min(),
        "outside": 0 < critical < math.inf and not betas.min() < critical < betas.max(),
        "drifting": critical in (0, math.inf),
    }
    return verdict, not right.get(verdict, True), math.nan


def solved_scores(name, runs, seed):
    rng = np.random.default_rng([seed, list(SOLVED).index(name)])
    sweeps = (noisy_sweep(name, rng) for _ in range(runs))
    return [score(analysis.transitions(ds), ds.beta.values, SOLVED[name].critical) for ds in sweeps]


def run_solved(names, runs, seed):
    every = []
    for name in names:
        every += (scores := solved_scores(name, runs, seed))
        wrong = Counter(verdict for verdict, is_wrong, _ in scores if is_wrong)
        print(f"{name}: {dict(Counter(verdict for verdict, *_ in scores))}; wrong: {dict(wrong)}", flush=True)
    print(f"wrong in {sum(is_wrong for _, is_wrong, _ in every)} of {len(every)}")
    for kind in ("found", "bracketed"):
        if (misses := np.array([miss for verdict, _, miss in every if verdict == kind])).size:
            covered = f"{np.mean(misses < 1):.1%} within one error, {np.mean(misses < 2):.1%} within two"
            print(f"{kind}: {misses.size} runs, {covered}, the worst {misses.max():.1f}")


def matrix(graph):
    return nx.to_numpy_array(graph)


def torus(*sides):
    return matrix(nx.grid_graph(sides, periodic=True))


def triangular(size):
    shift = np.roll(np.eye(size), 1, axis=0)
    diagonal = np.kron(shift, shift)
    return torus(size, size) + diagonal + diagonal.T


def gasket(size):
    corners = {(i, j) for i in range(size) for j in range(size) if not i & j}
    triangles = [((i, j), (i + 1, j), (i, j + 1)) for i, j in sorted(corners)]
    return matrix(nx.Graph(edge for a, b, c in triangles for edge in ((a, b), (b, c), (a, c))))


def frustrated_pair(size):
    """Two tori, joined by two weak bonds of opposite sign. They have four ordered states."""
    couplings = np.kron(np.eye(2), torus(size, size))
    couplings[[0, 1], -1] = couplings[-1, [0, 1]] = 0.01, -0.01
    return couplings


def hidden_clique(size):
    """A torus with a ferromagnetic clique on one row, whose barrier grows with the side."""
    couplings = torus(size, size)
    couplings[:size, :size] += 12 * (1 - np.eye(size)) / size
    return couplings


def metamagnet(size):
    """Two ferromagnets that oppose each other. In this field their opposed states are metastable."""
    return np.kron([[1, -0.3], [-0.3, 1]], np.ones((size // 2, size // 2))) * (1 - np.eye(size)) * 2 / size


class Sampled(NamedTuple):
    """`never` lists the regimes that are wrong at every β, beside those on the wrong side of a transition."""

    couplings: Any
    sizes: list[int]
    betas: list[float]
    critical: float
    field: float = 0.0
    never: tuple[str, ...] = ()


def span(low, high, count):
    return np.linspace(low, high, count).round(4).tolist()


FAST = ("fast", "proved_fast")
SAMPLED = {
    "triangular": Sampled(triangular, [6, 9, 12], span(0.15, 0.39, 9), math.log(3) / 4),
    "cubic": Sampled(lambda size: torus(size, size, size), [4, 5, 6], span(0.14, 0.3, 9), 0.2216546),
    "bipartite": Sampled(
        lambda size: -matrix(nx.complete_bipartite_graph(size, size)) / size, [16, 32, 64], span(0.6, 1.6, 9), 1
    ),
    "two tori": Sampled(frustrated_pair, [4, 6, 9], span(0.3, 0.62, 9), math.log(1 + 2**0.5) / 2),
    "bar": Sampled(lambda size: torus(size, 3, 3), [4, 8, 16, 32], span(0.2, 0.6, 9), math.inf),
    "cold bar": Sampled(lambda size: torus(size, 3, 3), [4, 8, 16], [0.6, 0.7], math.inf),
    "gasket": Sampled(gasket, [4, 8, 16], span(0.3, 1.1, 9), math.inf),
    "tree": Sampled(lambda size: matrix(nx.balanced_tree(2, size)), [4, 5, 6], span(0.5, 3, 6), math.inf),
    "biased": Sampled(
        lambda n: matrix(nx.random_regular_graph(6, n, n)), [32, 64, 128], [0.4, 0.5], math.nan, 0.2, FAST
    ),
    "metamagnet": Sampled(metamagnet, [32, 64, 128], [2.0, 2.5], math.nan, 0.42, FAST),
    "hidden clique": Sampled(hidden_clique, [6, 9, 12], [0.2, 0.25], math.nan, 0.0, FAST),
}


def sampled_sweep(name, seed, renamed):
    case = SAMPLED[name]

    def model(size, beta):
        couplings = case.couplings(size)
        n, rng = len(couplings), np.random.default_rng([seed, size])
        order = rng.permutation(n) if renamed else np.arange(n)
        signs = rng.choice([-1.0, 1.0], n) if renamed else np.ones(n)
        return slsweep.Ising(couplings[np.ix_(order, order)] * np.outer(signs, signs), beta, case.field * signs)

    sweep = {"seed": seed, "model": {"function": model, "size": case.sizes, "beta": case.betas}}
    sweep["equilibrium"] = {"max_sweeps": 2000}
    sweep["covariance"] = {"max_sweeps": 2000, "matrices": False}
    with tempfile.TemporaryDirectory() as folder:
        return slsweep.run(sweep, f"{folder}/a.zarr", workers=0, report=False).load()


def sampled_verdicts(name, seed, renamed):
    """Return the verdict on the transition followed by the regimes, and how many of them are wrong."""
    case, ds = SAMPLED[name], sampled_sweep(name, seed, renamed)
    betas, regime = ds.beta.values, analysis.regimes(ds).regime.values
    verdict, wrong, _ = score(analysis.transitions(ds), betas, case.critical)
    wrong_regimes = np.isin(regime, case.never) | (np.isin(regime, FAST) & (betas > case.critical))
    wrong_regimes |= (regime == "slow") & (betas < case.critical)
    return [verdict, *regime], int(wrong and not math.isnan(case.critical)) + int(wrong_regimes.sum())


def run_sampled(names, seed):
    totals = Counter()
    for name in names:
        runs = [sampled_verdicts(name, seed + k, renamed=k == 2) for k in range(3)]
        first, reseeded, renamed = (np.array(verdicts) for verdicts, _ in runs)
        counts = {"verdicts in one run": len(first), "wrong in three runs": sum(wrong for _, wrong in runs)}
        counts["changed by the seed"] = int((first != reseeded).sum())
        counts["changed by the seed and the names"] = int((first != renamed).sum())
        totals.update(counts)
        print(f"{name}: {' '.join(renamed)}; {counts}", flush=True)
    print(dict(totals))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["exact", "renamed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    if arguments.part == "exact":
        run_solved(arguments.names or SOLVED, arguments.runs, arguments.seed)
    else:
        run_sampled(arguments.names or SAMPLED, arguments.seed)


if __name__ == "__main__":
    main()
