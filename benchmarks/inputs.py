"""Reading graph files, building graphs and models, and walking a sweep's grid, in CPU seconds on one core.

python benchmarks/inputs.py [--quick]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io

import slsweep
from slsweep.sweep import load

LINES = 10**5 if "--quick" in sys.argv else 10**6


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def write_edges(path, lines, weighted, prefix):
    """A random graph of mean degree 8. An edge's weight follows from its ends, so repeats agree."""
    ends = np.random.default_rng(1).integers(lines // 4, size=(lines, 2))
    with path.open("w") as file:
        for block in np.array_split(ends, 100):
            weights = [f" {w:.6f}" if weighted else "" for w in np.sin(block.sum(axis=1)).tolist()]
            file.writelines(f"{prefix}{i} {prefix}{j}{w}\n" for (i, j), w in zip(block.tolist(), weights, strict=True))


def edge_lists(folder):
    print(f"edge lists: {LINES:,} lines, ten times as many, and the first against pandas' bare parse and networkx")
    path = folder / "edges.txt"
    for name, weighted, prefix in [("i j", False, ""), ("i j w", True, ""), ("named sites, w", True, "site")]:
        write_edges(path, LINES, weighted, prefix)
        ours = seconds(partial(slsweep.read_graph, path))
        bare = seconds(partial(pd.read_csv, path, sep=" ", header=None))
        peer = seconds(partial(nx.read_weighted_edgelist, path))
        write_edges(path, 10 * LINES, weighted, prefix)
        large = seconds(partial(slsweep.read_graph, path))
        print(
            f"  {name:15} {ours:5.2f} s; {large:6.2f} s = {large / ours:4.1f} times; "
            f"{ours / bare:4.1f} times pandas' time; {peer / ours:4.1f} times as fast as networkx"
        )


def matrix_market(folder):
    path = folder / "graph.mtx"
    network = slsweep.generate("erdos_renyi", LINES // 4, degree=8, couplings="gaussian", seed=1)
    scipy.io.mmwrite(path, network.csr, symmetry="symmetric")
    ours, bare = seconds(partial(slsweep.read_graph, path)), seconds(partial(scipy.io.mmread, path))
    print(f"Matrix Market, {network.n_edges:,} entries: {ours:.2f} s, {ours / bare:.1f} times scipy's bare parse")


def graphs():
    print("generated graphs, and their speed a site against networkx at a tenth of the sites")
    n, few, side = LINES, LINES // 10, round(LINES**0.5)
    cases = [
        ("square", side, None, lambda: nx.grid_2d_graph(side // 10, side, periodic=True)),
        ("cubic", round(n ** (1 / 3)), None, None),
        ("triangular", side, None, None),
        ("honeycomb", round(side / 2**0.5), None, None),
        ("tree", round(np.log2(n / 3)), 3, None),
        ("erdos_renyi", n, 3, lambda: nx.fast_gnp_random_graph(few, 3 / few, seed=1)),
        ("random_bipartite", n, 3, None),
        ("random_regular", n, 3, lambda: nx.random_regular_graph(3, few, seed=1)),
        ("random_regular", n, 12, lambda: nx.random_regular_graph(12, few, seed=1)),
        ("random_regular", 4096, 64, None),
    ]
    for graph, size, degree, peer in cases:
        ours = seconds(partial(slsweep.generate, graph, size, degree=degree, seed=1))
        against = f"; {10 * seconds(peer) / ours:.0f} times as fast" if peer else ""
        print(f"  {graph:17} size {size:<8} degree {degree or '-':<3} {ours:5.2f} s{against}")


def models():
    print("a model from each input, and then its order parameter")
    side = round(LINES**0.5)
    torus, regular = slsweep.generate("square", side), slsweep.generate("random_regular", LINES, degree=3, seed=1)
    graph, small = nx.from_scipy_sparse_array(slsweep.generate("square", side // 3).csr), nx.petersen_graph()
    dense = slsweep.SherringtonKirkpatrick(4096, 1, seed=1).couplings
    cases = {
        f"SK, {len(dense):,} sites": lambda: [slsweep.SherringtonKirkpatrick(len(dense), 1, seed=1)],
        "the same from a dense matrix": lambda: [slsweep.Ising(dense, 1)],
        f"hardcore, scipy torus of {torus.n:,} sites": lambda: [slsweep.Hardcore(torus.csr, 1)],
        f"hardcore, scipy 3-regular of {regular.n:,} sites": lambda: [slsweep.Hardcore(regular.csr, 1)],
        f"Ising, networkx torus of {len(graph):,} sites": lambda: [slsweep.Ising(graph, 1)],
        "200 hardcore models of 10 sites": lambda: [slsweep.Hardcore(small, 1) for _ in range(200)],
    }
    for name, build in cases.items():
        start, built = time.process_time(), build()
        building, ordering = time.process_time() - start, seconds(lambda built=built: [one.order for one in built])
        print(f"  {name:45} {building:5.2f} s + {ordering:5.2f} s")


def grid():
    model = {"family": "ising", "graph": "cycle", "size": 4, "beta": {"start": 0, "stop": 1, "num": 10**5}}
    loading = seconds(partial(load, {"model": model}))
    sweep = load({"model": model})
    models = seconds(lambda: [sweep.model(point).n for point in sweep.points()])
    seeds = seconds(lambda: [sweep.seed_of(point, sweep.sections["equilibrium"]).entropy for point in sweep.points()])
    print(
        f"a point of 10^5: loading {10 * loading:.1f} µs, its model {10 * models:.1f} µs, its seed {10 * seeds:.1f} µs"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        edge_lists(Path(scratch))
        matrix_market(Path(scratch))
    graphs()
    models()
    grid()
