"""Random small models, and a plain optimiser that shares nothing with the searches of `[worst_case]`."""

from itertools import product

import networkx as nx
import numpy as np
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

from slsweep import Hardcore, Ising


def random_model(seed, n=None):
    """In turn: a dense glass, hardcore, a sparse glass in a strong field, and a ferromagnet with renamed spins."""
    rng = np.random.default_rng(seed)
    n = n or int(rng.integers(3, 9))
    edges = nx.to_numpy_array(nx.gnp_random_graph(n, 1 if seed % 4 == 0 else min(3 / n, 0.7), seed=seed))
    if seed % 4 == 1:
        return Hardcore(edges, float(np.exp(rng.uniform(-2, 2))))
    couplings = np.triu(edges * rng.standard_normal((n, n)), 1)
    if seed % 4 == 3:
        signs = rng.choice([-1, 1], n)
        couplings = abs(couplings) * np.outer(signs, signs)
    return Ising(couplings + couplings.T, rng.uniform(0.05, 0.9), rng.normal(0, 1.5 if seed % 4 == 2 else 0.5, n))


def log_weights(model, kept=1.0):
    """The possible states, and their log weights with a share of the couplings or of the fugacity."""
    states, matrix = np.array(list(product(model.values, repeat=model.n)), float), model.network.dense
    pairs = np.einsum("si,ij,sj->s", states, matrix, states) / 2
    if isinstance(model, Hardcore):
        return states[pairs == 0], states[pairs == 0].sum(axis=1) * np.log(kept * model.fugacity)
    return states, model.beta * (kept * pairs + states @ model.field)


def best(function, size, starts, rng, bounds, scale=1.0):
    """The largest value from random starts, by finite differences."""
    guesses = (np.clip(rng.normal(0, scale * rng.choice([0.3, 1, 2]), size), *bounds) for _ in range(starts))
    return max(-minimize(lambda x: -function(x), guess, bounds=[bounds] * size).fun for guess in guesses)


def suprema(model, progress, starts, rng):
    """The largest ‖Cov‖ at a progress, the largest η, and entropic independence."""
    states, logs = log_weights(model)
    remaining, bounds = log_weights(model, 1 - progress)[1], (-12, 0 if isinstance(model, Hardcore) else 12)

    def covariance(logs, tilt):
        return np.cov(states.T, aweights=softmax(logs + states @ tilt), bias=True)

    def eta(tilt):
        matrix = covariance(logs, tilt)
        deviations = np.sqrt(matrix.diagonal() + 1e-12)
        return np.linalg.eigvalsh(matrix / np.outer(deviations, deviations))[-1] - 1

    def ratio(tilt):
        own, law = softmax(logs), softmax(logs + states @ tilt)
        marginals = sum(rel_entr(law @ side, own @ side).sum() for side in (states > 0, states <= 0))
        return marginals / (rel_entr(law, own).sum() + 1e-9)

    return {
        "tilted_cov_norm": best(
            lambda v: np.linalg.eigvalsh(covariance(remaining, v))[-1], model.n, starts, rng, bounds
        ),
        "tilted_eta": best(eta, model.n, starts, rng, bounds),
        "entropic_independence": best(ratio, model.n, starts, rng, (-12, 12), 2),
    }


def log_sobolev_ratios(model):
    """For `mlsi` and `lsi`, the ratio and its gradient as functions of log f on the possible states."""
    states, logs = log_weights(model)
    law = softmax(logs)
    neighbours = (states[:, None] != states).sum(axis=2) == 1
    conductances = neighbours * np.outer(law, law) / (law[:, None] + law)
    laplacian = np.diag(conductances.sum(axis=1)) - conductances

    def ratio(log_f, modified):
        log_f = log_f - np.log(law @ np.exp(log_f))
        f, root = np.exp(log_f), np.exp(log_f / 2)
        entropy = law @ (f * log_f) + 1e-13
        form = (f @ laplacian @ log_f if modified else root @ laplacian @ root) + 1e-12
        slope = f * (laplacian @ log_f) + laplacian @ f if modified else root * (laplacian @ root)
        return form / entropy, (slope - form / entropy * law * f * log_f) / entropy

    return states, {"mlsi": lambda log_f: ratio(log_f, True), "lsi": lambda log_f: ratio(log_f, False)}


def infima(model, starts, rng):
    states, ratios = log_sobolev_ratios(model)

    def guess():
        return states @ rng.normal(0, rng.choice([0.3, 1, 2]), model.n) + rng.normal(
            0, rng.choice([0.1, 2]), len(states)
        )

    keys = {"jac": True, "method": "L-BFGS-B", "bounds": [(-40, 40)] * len(states), "options": {"maxiter": 300}}
    return {name: min(minimize(ratio, guess(), **keys).fun for _ in range(starts)) for name, ratio in ratios.items()}


def shortfalls(model, found, progress, starts, seed):
    """By what fraction the plain optimiser beats each witness."""
    rng, found = np.random.default_rng(seed), found.sel(progress=progress)
    gains = {
        name: (value - found[f"{name}_lower"].item()) / max(value, 1e-3)
        for name, value in suprema(model, progress, starts, rng).items()
    }
    return gains | {
        name: 1 - value / found[f"{name}_upper"].item() for name, value in infima(model, starts, rng).items()
    }
