"""How often sampled `[mixing]` covers the exact relaxation time and the exact curve, on awkward models.

python -m benchmarks.mixing_zoo [--first 3000] [--models 120] [--seeds 2] [--dynamics glauber] [--precision 0.01]
                                [--family many_hardcore_parts]

Odd seeds permute the sites and rename the spins. The models below number 2000 served in developing the errors.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal

from benchmarks.zoo_models import relabelled
from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, exact
from slsweep.measurements.mixing.plan import plan
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import complete

SLOWEST = 300
"""A model whose relaxation time is longer than so many sweeps is drawn again, to keep the run short."""
TRANSITIONS = {
    "glauber": exact.GlauberTransition,
    "metropolis": exact.MetropolisTransition,
    "scan": exact.ScanTransition,
}


def _matrix(graph, draw=np.ones):
    upper = sparse.triu(nx.to_scipy_sparse_array(graph, dtype=float), format="csr")
    upper.data = draw(upper.data.size)
    return upper + upper.T


def _sites(rng):
    return int(rng.choice([8, 9, 12, 14, 15]))


def mean_field_glass(rng):
    return SherringtonKirkpatrick(_sites(rng), rng.uniform(0.3, 3), rng.choice([0, 0.3, 0.8]), seed=rng.integers(2**31))


def glassy_grid(rng):
    draw = rng.standard_normal if rng.random() < 0.5 else lambda size: rng.choice([-1.0, 1.0], size)
    return Ising(_matrix(nx.grid_2d_graph(3, rng.integers(3, 6)), draw), rng.uniform(0.3, 1.6), rng.choice([0, 0.4]))


def random_field_grid(rng):
    graph = nx.grid_2d_graph(3, rng.integers(3, 6))
    return Ising(_matrix(graph), rng.uniform(0.3, 1.5), rng.normal(size=len(graph)) * rng.uniform(0.5, 2))


def tree(rng):
    couplings = _matrix(nx.random_labeled_tree(_sites(rng), seed=rng), lambda size: rng.gamma(3, 1 / 3, size))
    return Ising(couplings, rng.uniform(0.3, 1.3), rng.choice([0, 0.2]))


def star(rng):
    n = _sites(rng)
    return Ising(_matrix(nx.star_graph(n - 1)), rng.uniform(0.2, 1), np.r_[rng.normal() * 2, np.full(n - 1, 0.2)])


def barbell(rng):
    """Two cliques and one bridge, in opposed fields or in none."""
    m = rng.integers(4, 8)
    field = np.repeat([1, -rng.uniform(0.3, 1)], m) * rng.choice([0, 0.5])
    return Ising(_matrix(nx.barbell_graph(m, 0)), rng.uniform(0.8, 2.4) / m, field)


def frustrated_antiferromagnet(rng):
    graph = nx.random_regular_graph(4, _sites(rng), seed=rng)
    return Ising(-_matrix(graph), rng.uniform(0.2, 1.2), rng.choice([0, 1, 3]))


def planted_independent_set(rng):
    graph = nx.gnp_random_graph(_sites(rng), rng.uniform(0.4, 0.7), seed=rng)
    graph.remove_edges_from(nx.complete_graph(int(rng.integers(3, 7))).edges)
    return Hardcore(_matrix(graph), 10 ** rng.uniform(-0.3, 1.3))


def sparse_hardcore(rng):
    return Hardcore(_matrix(nx.gnm_random_graph(n := _sites(rng), 3 * n // 2, seed=rng)), 10 ** rng.uniform(-0.5, 1.3))


def metastable_magnet(rng):
    """Curie–Weiss near its spinodal, where the trap is little slower than the other modes, or far beyond it."""
    model = CurieWeiss(int(rng.integers(24, 100)), rng.uniform(1, 1.8), rng.uniform(0.02, 0.2))
    return Ising(model.network.dense, model.beta, model.field), exact.gap(model)


def cold_ring(rng):
    beta = rng.uniform(0.3, 1.5)
    return Ising(_matrix(nx.cycle_graph(int(rng.integers(24, 200)))), beta), 1 - np.tanh(2 * beta)


def several_glasses(rng):
    """The slowest mode lies in one of several parts that do not interact."""
    beta, field = rng.uniform(0.8, 2.2), rng.choice([0, 0.5])
    parts = [SherringtonKirkpatrick(10, beta, field, seed=rng.integers(2**31)) for _ in range(rng.integers(3, 9))]
    couplings = sparse.block_diag([part.network.dense for part in parts], format="csr")
    return Ising(couplings, beta, field), min(map(exact.gap, parts))


def glass_in_a_field(rng):
    """A strong field leaves local minima that equilibrium hardly ever visits."""
    return SherringtonKirkpatrick(
        int(rng.integers(11, 15)), rng.uniform(1.5, 3), rng.uniform(0.7, 1.2), seed=rng.integers(2**31)
    )


def random_path(rng):
    """Many localised modes are nearly as slow as the slowest. Glauber's equations for the mean spins give them all."""
    bonds = rng.gamma(8, 1 / 8, int(rng.integers(60, 400))) * rng.uniform(0.3, 0.9)
    left, right = np.r_[0, bonds], np.r_[bonds, 0]
    both, opposed = np.tanh(left + right), np.tanh(left - right)
    symmetrised = np.sqrt((both - opposed)[:-1] * (both + opposed)[1:]) / 2
    gap = 1 - eigvalsh_tridiagonal(np.zeros(left.size), symmetrised)[-1]
    return Ising(sparse.diags_array([bonds, bonds], offsets=[-1, 1], format="csr"), 1.0), gap


def many_hardcore_parts(rng, fewest=10, most=40):
    fugacity = 10 ** rng.uniform(-0.3, 0.8)
    parts = [_matrix(nx.gnm_random_graph(7, rng.integers(7, 12), seed=rng)) for _ in range(rng.integers(fewest, most))]
    gap = min(exact.gap(Hardcore(part, fugacity)) for part in parts)
    return Hardcore(sparse.block_diag(parts, format="csr"), fugacity), gap


def very_many_hardcore_parts(rng):
    """These have too many sites for a covariance matrix. They are costly, and run only if `--family` names them."""
    return many_hardcore_parts(rng, fewest=150, most=300)


def slow_hardcore_phases(rng):
    """Complete bipartite graphs among many quick edges. They are slow, and run only if `--family` names them.

    The first has two phases of equal or unequal weight. A second, lopsided one may add a trap that lasts about as long.
    """
    while True:
        fugacity, side = rng.uniform(2, 9), rng.integers(4, 7)
        sides = [(side, side + rng.integers(2)), (side + rng.integers(-1, 1), 9)][: rng.integers(1, 3)]
        parts = [_matrix(nx.complete_bipartite_graph(*map(int, both))) for both in sides]
        gap = min(exact.gap(Hardcore(part, fugacity)) for part in parts)
        if 2000 < 1 / gap < 20_000:
            edges = [_matrix(nx.path_graph(2))] * rng.integers(60, 200)
            return Hardcore(sparse.block_diag(parts + edges, format="csr"), fugacity), gap


SMALL = (
    *(mean_field_glass, glassy_grid, random_field_grid, tree, star, barbell, frustrated_antiferromagnet),
    *(planted_independent_set, sparse_hardcore, glass_in_a_field),
)
LARGE = metastable_magnet, cold_ring, several_glasses, random_path, many_hardcore_parts
"""These also return their exact gap, which is that of Glauber dynamics."""


@cache
def specimen(number, dynamics="glauber", only=""):
    """Return the name of a model of the zoo, the model, and its exact relaxation time. `only` may name its family."""
    families = (*SMALL, *LARGE) if dynamics == "glauber" else SMALL
    if only:
        every_family = *families, very_many_hardcore_parts, slow_hardcore_phases
        families = [family for family in every_family if family.__name__ == only]
    family, rng = families[number % len(families)], np.random.default_rng(number)
    while True:
        model = family(rng)
        model, gap = (model, exact.absolute_gap_of(TRANSITIONS[dynamics](model))) if family in SMALL else model
        if gap > 1 / SLOWEST or family is slow_hardcore_phases:
            return f"{family.__name__} {number}", model, 1 / gap


def curve_held(model, settings, values):
    """Whether the whole exact curve, the mixing time and the cutoff ratio lie in their brackets."""
    truth = complete(plan(model, settings.model_copy(update={"method": "exact"})), np.random.SeedSequence(0)).values
    times = min(truth["tv_lower"].size, values["tv_lower"].size)
    curve = truth["tv_lower"][:times]
    held = (values["tv_lower"][:times] <= curve + 1e-9).all() and (curve <= values["tv_upper"][:times] + 1e-9).all()
    names = [name for name in ("t_mix", "cutoff_ratio") if f"{name}_lower" in truth]
    return held and all(values[f"{x}_lower"] <= truth[f"{x}_lower"] <= values[f"{x}_upper"] for x in names)


def runs(numbers, seeds, dynamics="glauber", family="", **keys):
    """Return a row for each run. Exact curves are compared on models of up to 9 sites, from each start in turn."""
    rows = []
    for number, seed in ((number, seed) for number in numbers for seed in range(seeds)):
        name, model, t_rel = specimen(number, dynamics, family)
        rng = np.random.default_rng([number, seed])
        if seed % 2 and dynamics != "scan":  # a scan of permuted sites is another chain
            model, _ = relabelled(model, {}, rng)
        start = str(rng.choice(["worst", "worst", "plus", "random"]))
        settings = Mixing(method="sampled", dynamics=dynamics, start=start, **keys)
        began = time.process_time()
        result = complete(plan(model, settings), np.random.SeedSequence([number, seed]))
        values = dict.fromkeys(("t_rel", "t_rel_err", "t_rel_lower", "t_rel_upper"), np.nan) | result.values
        row = {"model": name, "family": name.split()[0], "seed": seed, "relabelled": bool(seed % 2)}
        row |= {"seconds": time.process_time() - began, "status": result.status.name}
        row["errors"] = (values["t_rel"] - t_rel) / values["t_rel_err"]
        row["relative_error"] = values["t_rel_err"] / values["t_rel"]
        row["t_rel_held"] = values["t_rel_lower"] <= t_rel <= values["t_rel_upper"]
        row["lower_ratio"] = values["t_rel_lower"] / t_rel
        row["upper_ratio"] = values["t_rel_upper"] / t_rel if values["t_rel_upper"] < np.inf else np.nan
        row["curve_held"] = float(curve_held(model, settings, values)) if model.n <= 9 and result.values else np.nan
        rows.append(row)
    return pd.DataFrame(rows)


def summary(table, by):
    sizes = table.errors.abs()
    columns = table.assign(
        size=sizes,
        nan=sizes.isna(),
        converged=table.status == "CONVERGED",
        within_two=(sizes < 2).where(sizes.notna()).astype(float),
        has_upper=table.upper_ratio.notna(),
    )
    return columns.groupby(by).agg(
        runs=("seed", "size"),
        **{name: (name, "mean") for name in ("nan", "converged", "within_two")},
        worst=("size", "max"),
        error=("relative_error", "median"),
        **{name: (name, "mean") for name in ("t_rel_held", "has_upper", "curve_held")},
        curves=("curve_held", "count"),
        **{name: (name, "median") for name in ("lower_ratio", "upper_ratio")},
        seconds=("seconds", "sum"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"first": 3000, "models": 120, "seeds": 2, "dynamics": "glauber", "precision": 0.01, "family": ""}
    for option, default in defaults.items():
        parser.add_argument(f"--{option}", type=type(default), default=default)
    asked = parser.parse_args()
    numbers = range(asked.first, asked.first + asked.models)
    table = runs(numbers, asked.seeds, asked.dynamics, asked.family, precision=asked.precision)
    for by in "family", "relabelled", lambda _: "all":
        print(summary(table, by).round(3).to_string(), end="\n\n")
    print(table[~(table.errors.abs() < 3)][["model", "seed", "status", "errors", "relative_error"]].to_string())
