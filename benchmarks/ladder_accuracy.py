"""Whether the shared ladder's errors cover, and whether its disorder averages are biased, against exact values.

For each ensemble and quantity it prints the share of points within two errors, the largest distance in errors, and the
largest bias of the disorder average over the temperatures, in standard errors of that bias.

Usage: ladder_accuracy.py [INSTANCES [DEVICE [NAME ...]]]
"""

import sys
import tempfile

import networkx as nx
import numpy as np

import slsweep


def strip(beta, seed):
    graph, rng = nx.grid_2d_graph(2, 7), np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: rng.choice([-1.0, 1.0]) for edge in graph.edges}, "weight")
    return slsweep.Ising(graph, beta, field=0.25)


ISING = {"family": "ising", "couplings": "bimodal"}
ENSEMBLES = {
    "sk": {"family": "sk", "size": 12, "beta": [0.5, 1.0, 1.5, 2.0, 3.0]},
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


def run(model, instances, device, method):
    sweep = {"instances": instances, "device": device, "model": model, "equilibrium": {"method": method}}
    with tempfile.TemporaryDirectory() as folder:
        return slsweep.run(sweep, out=f"{folder}/a.zarr", workers=0, report=False).load()


def compare(name, instances, device):
    found, truth = run(ENSEMBLES[name], instances, device, "sampled"), run(ENSEMBLES[name], instances, "cpu", "exact")
    print(f"{name}: {float(found.order2.isnull().mean()):.2%} withheld")
    for quantity in (quantity for quantity in QUANTITIES if quantity in found):
        off = found[quantity] - truth[quantity]
        distance = (abs(off) / (found[f"{quantity}_err"] + 1e-12)).values
        distance = distance[np.isfinite(distance)]
        bias = off.mean("instance") / (off.std("instance") + 1e-12) * instances**0.5
        print(
            f"  {quantity:15} covered {np.mean(distance < 2):.1%}, beyond six {np.mean(distance > 6):.3%},",
            f"worst {distance.max():.1f}, bias {float(abs(bias).max()):.1f}",
        )


if __name__ == "__main__":
    count, device = int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2] if sys.argv[2:] else "cpu"
    for name in sys.argv[3:] or ENSEMBLES:
        compare(name, count, device)
