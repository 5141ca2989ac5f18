"""The definitions, computed slowly and plainly, and random small models to compare on."""

import numpy as np
from scipy.special import logsumexp

from slsweep import exact
from slsweep.models import Hardcore, Ising


def random_model(seed, kind=None, n=None, strength=1.0):
    rng = np.random.default_rng(seed)
    kind = kind or ("ferro", "mixed", "hardcore", "gauged")[seed % 4]
    n = n or int(rng.integers(3, 8))
    edges = np.triu(rng.random((n, n)) < rng.uniform(0.3, 0.9), 1)
    if kind == "hardcore":
        fugacity = strength * np.exp(rng.uniform(-3, 1.5))
        return Hardcore(1.0 * (edges + edges.T), fugacity * np.exp(rng.standard_normal(n) * (seed % 8 > 3)))
    weights = edges * rng.standard_normal((n, n))
    weights = weights if kind == "mixed" else np.abs(weights)
    signs = rng.choice([-1, 1], n) if kind == "gauged" else np.ones(n)
    field = rng.standard_normal(n) * rng.choice([0, 0.3, 2])
    return Ising((weights + weights.T) * np.outer(signs, signs), strength * np.exp(rng.uniform(-3, 0)), field)


def plain_law(model):
    x = exact.states(model).astype(float)
    pairs = np.einsum("si,ij,sj->s", x, model.network.dense, x) / 2
    if model.family == "hardcore":
        logs = np.where(pairs > 0, -np.inf, x @ np.log(model.fugacities))
    else:
        logs = model.beta * (pairs + x @ model.field)
    return x, np.exp(logs - logsumexp(logs)), logsumexp(logs)


def plain_matrix(model):
    """Glauber's kernel on the whole cube, from the model's own conditional probabilities."""
    numbers, upper = np.arange(2**model.n), model.conditional(exact.states(model))
    matrix = np.zeros((numbers.size, numbers.size))
    for site in range(model.n):
        matrix[numbers, numbers | 1 << site] += upper[:, site] / model.n
        matrix[numbers, numbers & ~(1 << site)] += (1 - upper[:, site]) / model.n
    return matrix


def plain_covariance(x, law):
    centred = x - law @ x
    return centred.T @ (law[:, None] * centred)


def plain_eta(x, law):
    covariance = plain_covariance(x, law)
    moving = np.flatnonzero(np.ptp(x[law > 0], axis=0))
    covariance = covariance[np.ix_(moving, moving)]
    return np.linalg.eigvals(covariance / np.diag(covariance)[:, None]).real.max() - 1 if moving.size else 0.0
