"""Whether the shared ladder's errors cover, and whether its disorder averages are biased, against exact values.

For each ensemble and quantity it prints the share of points within two errors, the largest distance in errors, and the
bias of the disorder average at each temperature, in standard errors of that bias. The last figure is the
share of averages over 64 instances that lie within two of their errors of the exact average over all the instances.

Usage: ladder_accuracy.py [INSTANCES [DEVICE [NAME ...]]]
"""

import sys
import tempfile

import networkx as nx
import numpy as np
import xarray as xr

import slsweep


def strip(beta, seed):
    graph, rng = nx.grid_2d_graph(2, 7), np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: rng.choice([-1.0, 1.0]) for edge in graph.edges}, "weight")
    return slsweep.Ising(graph, beta, field=0.25)


ISING = {"family": "ising", "couplings": "bimodal"}
ENSEMBLES = {
    "sk": {"family": "sk", "size": 10, "beta": [0.5, 1.0, 2.0]},
    "torus": ISING | {"graph": "square", "size": 4, "beta": [0.2, 0.5, 1.0, 2.0]},
    "strip": {"function": strip, "beta": [0.3, 0.8, 1.5, 2.5]},
    "ring": {"family": "ising", "graph": "cycle", "couplings": "gaussian", "size": 14, "beta": [0.5, 1.5, 4.0]},
    "sparse": ISING | {"graph": "erdos_renyi", "degree": 3.0, "size": 14, "beta": [0.0, 0.5, 1.5]},
    "hardcore": {
        "family": "hardcore",
        "graph": "random_bipartite",
        "degree": 3,
        "size": 16,
        "fugacity": [0.01, 1, 5, 40],
    },
}
QUANTITIES = "energy", "specific_heat", "density", "order2", "susceptibility", "binder"


MOST_IN_A_SWEEP, BATCH = 10_000, 64


def run(model, instances, device, method, seed):
    sweep = {"seed": seed, "instances": instances, "device": device, "model": model, "equilibrium": {"method": method}}
    with tempfile.TemporaryDirectory() as folder:
        return slsweep.run(sweep, out=f"{folder}/a.zarr", workers=0, report=False).load()


def compare(name, instances, device):
    """Run the instances as sweeps with different seeds, and print the figures so far after each."""
    found, truth, averages = [], [], []
    for seed, first in enumerate(range(0, instances, MOST_IN_A_SWEEP)):
        count = min(MOST_IN_A_SWEEP, instances - first)
        found.append(run(ENSEMBLES[name], count, device, "sampled", seed))
        truth.append(run(ENSEMBLES[name], count, "cpu", "exact", seed))
        for start in range(0, min(count, 30 * BATCH) - BATCH + 1, BATCH):
            averages.append(slsweep.analysis.average_instances(found[-1].isel(instance=slice(start, start + BATCH))))
        joined = (xr.concat(parts, "instance", coords="minimal", compat="override") for parts in (found, truth))
        show(name, *(ds.drop_vars("instance") for ds in joined), xr.concat(averages, "batch", coords="minimal"))


def show(name, found, truth, averages):
    instances = found.sizes["instance"]
    print(f"{name}: {instances} instances, {float(found.order2.isnull().mean()):.2%} withheld")
    for quantity in (quantity for quantity in QUANTITIES if quantity in found):
        off = found[quantity] - truth[quantity]
        distance = (abs(off) / (found[f"{quantity}_err"] + 1e-12)).values
        distance = distance[np.isfinite(distance)]
        bias = off.mean("instance") / (off.std("instance") + 1e-12) * instances**0.5
        line = (
            f"  {quantity:15} covered {np.mean(distance < 2):.1%}, beyond six {np.mean(distance > 6):.3%}, "
            f"worst {distance.max():.1f}, bias {bias.values.round(1)}"
        )
        if quantity != "binder":  # an average's Binder cumulant is made of the averaged moments
            miss = abs(averages[quantity] - truth[quantity].mean("instance"))
            line += f", averages covered {float((miss <= 2 * averages[f'{quantity}_err'] + 1e-12).mean()):.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    count, device = int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2] if sys.argv[2:] else "cpu"
    for name in sys.argv[3:] or ENSEMBLES:
        compare(name, count, device)
