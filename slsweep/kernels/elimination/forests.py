"""Exact correlations on a forest, in time proportional to its size.

Sites z in {0, 1} are numbered so that each comes before its `parents` entry, which is -1 for a root. `pairs` holds
the log weight of a site and its parent both being 1. On a forest the correlation of two sites is the product of the
correlations along the path between them, just as for a Gaussian Markov field.
"""

import math
from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel

# The conditional variance of a site is averaged over all the states of at most so many neighbours.
MOST_NEIGHBOURS = 10


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inlined
def _message(cavity: float, pair: float) -> float:
    """What a site adds to the log odds of a neighbour, where its own log odds without that neighbour are `cavity`."""
    return _softplus(cavity + pair) - _softplus(cavity)


@inlined
def _influence(cavity: float, pair: float) -> float:
    """The size of the change in that site's probability when the neighbour changes."""
    low, high = min(cavity, cavity + pair), max(cavity, cavity + pair)
    return math.exp(-_softplus(-high) - _softplus(low)) * -math.expm1(-abs(pair))


@kernel
def propagate(parents: Any, singles: Any, pairs: Any) -> Any:
    """Belief propagation.

    Returns each site's log odds, its log odds without its parent, its parent's log odds without it, and the squared
    correlation of the two.
    """
    n = parents.size
    upward = singles.copy()
    for site in range(n):
        if parents[site] >= 0:
            upward[parents[site]] += _message(upward[site], pairs[site])
    log_odds = upward.copy()
    downward = np.zeros(n)
    squares = np.zeros(n)
    for site in range(n - 1, -1, -1):
        if parents[site] >= 0:
            downward[site] = log_odds[parents[site]] - _message(upward[site], pairs[site])
            log_odds[site] += _message(downward[site], pairs[site])
            squares[site] = _influence(upward[site], pairs[site]) * _influence(downward[site], pairs[site])
    return log_odds, upward, downward, squares


@kernel
def top_weighted_eigenvalue(parents: Any, squares: Any, weights: Any) -> float:
    """The top eigenvalue of the matrix √w_i·Cor_ij·√w_j, by bisection.

    For a Gaussian field x with these correlations, E exp(Σ w_i x_i²/2Λ) is finite exactly if Λ exceeds that
    eigenvalue. Integrating out a leaf only adds to its parent's coefficient, so one pass decides it.
    """
    low = weights.max()
    high = weights.sum()
    coefficients = np.empty(weights.size)
    while high > low * (1 + 1e-14):
        trial = math.sqrt(low) * math.sqrt(high)
        if not low < trial < high:
            break
        for site in range(weights.size):
            coefficients[site] = weights[site] / trial
        finite = True
        for site in range(weights.size):
            slack = 1 - (1 - squares[site]) * coefficients[site]
            if slack <= 0:
                finite = False
                break
            if parents[site] >= 0:
                coefficients[parents[site]] += squares[site] * coefficients[site] / slack
        if finite:
            high = trial
        else:
            low = trial
    return high


@kernel
def squared_covariances(parents: Any, squares: Any, variances: Any) -> float:
    """The sum of Cov_ij² over all i and j."""
    total = (variances * variances).sum()
    below = variances.copy()
    for site in range(parents.size):
        if parents[site] >= 0:
            total += 2 * below[parents[site]] * squares[site] * below[site]
            below[parents[site]] += squares[site] * below[site]
    return total


@kernel
def variance_ratios(starts: Any, cavities: Any, pairs: Any, log_odds: Any) -> Any:
    """E Var(z_i | neighbours)/Var(z_i) for each site.

    From `starts[i]` on, `cavities` and `pairs` describe the neighbours of site i, the most informative first.
    Conditioning on only the first MOST_NEIGHBOURS of them can only make the ratio larger.
    """
    ratios = np.empty(log_odds.size)
    chances = np.empty(1 << MOST_NEIGHBOURS)
    odds = np.empty(1 << MOST_NEIGHBOURS)
    for site in range(log_odds.size):
        # Given the site's rarer value, its neighbours are independent. The ratio is the probability that it then
        # returns to its likelier value, divided by the probability of that value.
        rarer = 1.0 if log_odds[site] < 0 else 0.0
        chances[0] = 1.0
        odds[0] = log_odds[site]
        count = 1
        for k in range(starts[site], min(starts[site + 1], starts[site] + MOST_NEIGHBOURS)):
            given = cavities[k] + pairs[k] if rarer else cavities[k]
            one, zero = math.exp(-_softplus(-given)), math.exp(-_softplus(given))
            message = _message(cavities[k], pairs[k])
            for state in range(count):
                chances[count + state] = chances[state] * one
                chances[state] *= zero
                odds[state] -= message
                odds[count + state] = odds[state] + pairs[k]
            count *= 2
        returns = 0.0
        for state in range(count):
            returns += chances[state] / (1 + math.exp((2 * rarer - 1) * odds[state]))
        ratios[site] = returns * (1 + math.exp(-abs(log_odds[site])))
    return ratios
