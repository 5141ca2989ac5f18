"""Small models with awkward features, and a test of sampled states against an exact law."""

import networkx as nx
import numpy as np
from scipy import stats

from slsweep import Hardcore, Ising, SherringtonKirkpatrick, exact
from slsweep.models import CompleteNetwork, generate

FIVE_SIGMA = 3e-7


def irregular(n=7, seed=0):
    """Degrees from 0 to n-2, with odd cycles."""
    graph = nx.gnp_random_graph(n - 1, 0.4, seed)
    graph.add_edges_from((0, other) for other in range(1, n - 1))
    graph.add_node(n - 1)
    return nx.to_numpy_array(graph)


def weighted(adjacency, draw):
    upper = np.triu(adjacency * draw(adjacency.shape), 1)
    return upper + upper.T


def small_models(scale=1.0):
    """By name. `scale` multiplies β or the fugacity."""
    rng = np.random.default_rng(1)
    signs = lambda shape: rng.choice([-1.0, 1.0], shape)  # noqa: E731
    torus = nx.to_numpy_array(nx.grid_2d_graph(3, 3, periodic=True))
    return {
        "odd torus": Ising(torus, 0.3 * scale),
        "signs and a field": Ising(weighted(torus, signs), 0.4 * scale, 0.3),
        "irregular, site fields": Ising(weighted(irregular(), signs) / 2, 0.9 * scale, rng.normal(size=7) / 2),
        "degree 9": Ising(weighted(np.ones((10, 10)), signs), 0.2 * scale, -0.2),
        "real couplings": Ising(weighted(irregular(), rng.standard_normal), 0.6 * scale, rng.normal(size=7) / 2),
        "curie-weiss": Ising(CompleteNetwork(7, 1 / 7), 1.2 * scale, 0.1),
        "complete antiferromagnet": Ising(CompleteNetwork(6, -1 / 6), 2.0 * scale, rng.normal(size=6) / 4),
        "hardcore torus": Hardcore(torus, 2.0 * scale),
        "hardcore irregular": Hardcore(irregular(8), 0.7 * scale),
        "hardcore, site fugacities": Hardcore(irregular(8), scale * np.array([3, 0.2, 1, 1, 0.5, 2, 0.1, 0.7])),
    }


def p_value(states, law):
    """Pearson's test of independent states, with the rare ones pooled. An impossible state gives 0."""
    counts = np.bincount(exact.state_numbers(np.reshape(states, (-1, np.shape(states)[-1]))), minlength=law.size)
    if counts[law == 0].any():
        return 0.0
    expected = law * counts.sum()
    rare = expected < 10
    seen = np.append(counts[~rare], counts[rare].sum() + 10)
    return stats.chisquare(seen, np.append(expected[~rare], expected[rare].sum() + 10)).pvalue


def differing(first, second):
    """The lanes (batch, limb) in which two packed states differ at some site."""
    return np.bitwise_or.reduce(first ^ second, axis=1)


def random_model(seed):
    """A small Ising, SK or hardcore model, in turn, from hot to cold."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 1:
        return SherringtonKirkpatrick(10, beta=rng.uniform(0.2, 1.6), field=rng.choice([0, 0.3]), seed=seed)
    graph = [("random_regular", 10, 3), ("erdos_renyi", 11, 3), ("square", 3, None), ("cycle", 12, None)][seed // 3 % 4]
    keys = {"degree": graph[2], "seed": seed} if graph[2] else {"seed": seed}
    if seed % 3 == 2:
        return Hardcore(generate(*graph[:2], **keys), np.exp(rng.uniform(-1.5, 2)))
    couplings = str(rng.choice(["ferro", "antiferro", "bimodal", "gaussian"]))
    return Ising(generate(*graph[:2], couplings=couplings, **keys), rng.uniform(0.1, 0.8), rng.choice([0, 0.2]))
