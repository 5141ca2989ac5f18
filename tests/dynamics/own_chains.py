"""Step functions as users write them."""

import numba
import numpy as np


def metropolis(model, states, rng):
    couplings, chains = model.network.dense, np.arange(len(states))
    for _ in range(model.n):
        sites = rng.integers(model.n, size=len(states))
        pull = (couplings[sites] * states).sum(axis=1) + model.field[sites]
        flip = rng.random(len(states)) < np.exp(-2 * model.beta * pull * states[chains, sites])
        states[chains[flip], sites[flip]] *= -1
    return states


def shared_sites(model, states, rng):
    """Glauber dynamics in which all the chains of a call update the same site."""
    for site in rng.integers(model.n, size=model.n):
        upper = rng.random(len(states)) < model.conditional(states)[:, site]
        states[:, site] = np.where(upper, model.values[1], model.values[0])
    return states


@numba.njit
def compiled_metropolis(model, states, rng):
    """How many numbers it draws depends on the states."""
    graph = model.couplings
    for state in states:
        for _ in range(model.n):
            site = int(rng.random() * model.n)
            pull = model.field[site]
            for edge in range(graph.indptr[site], graph.indptr[site + 1]):
                pull += graph.data[edge] * state[graph.indices[edge]]
            if pull * state[site] <= 0 or rng.random() < np.exp(-2 * model.beta * pull * state[site]):
                state[site] = -state[site]
    return states
