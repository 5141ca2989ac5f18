"""Sampled estimates of χ_SG and of a limit on the gap, for models that variable elimination otherwise solves.

χ_SG = tr(Cov²)/n is the spin-glass susceptibility. Elimination gives exact products of the correlation matrix with
vectors, and perfect samples, but it does not always give these two numbers cheaply.
"""

import math

import numpy as np
from scipy.special import stdtrit

from slsweep.aliases import Reals
from slsweep.exact.influence import RARE
from slsweep.exact.sparse_moments import EliminatedMoments
from slsweep.stats import proportions
from slsweep.stats.eigenpairs import top_eigenpair
from slsweep.stats.estimators import student_widening

_PROBES = 128  # the number of random vectors that estimate a trace
# The gap's limit uses as many perfect samples as hold _SAMPLED_SITES sites in all, within the other two numbers.
_SAMPLED_SITES = 1 << 22
_FEWEST_SAMPLES = 256
_MOST_SAMPLES = 8192
# Samples say little about a site whose indicator has a smaller variance than this, since it hardly ever changes.
_SMALLEST_SAMPLED_VARIANCE = 0.005
_VECTOR_TOLERANCE = 1e-2  # any vector gives a valid bound, so it need not be accurate


def estimated_chi_sg(moments: EliminatedMoments, rng: np.random.Generator) -> tuple[float, float]:
    """Estimate tr(Cov²)/n and its standard error, as the mean of |Cov·g|²/n over random signs g (Hutchinson)."""
    model = moments.model
    low, high = model.values
    deviations = (high - low) * np.sqrt(moments.variances)[:, None]  # each site's standard deviation, as a column
    signs = rng.choice([-1.0, 1.0], (model.n, _PROBES))
    covariance_times_signs = deviations * moments.correlation_times(deviations * signs)
    estimates = (covariance_times_signs**2).mean(axis=0)
    error = student_widening(_PROBES) * estimates.std(ddof=1) / math.sqrt(_PROBES)
    return float(estimates.mean()), float(error)


def gap_upper_limit(moments: EliminatedMoments, confidence: float, rng: np.random.Generator) -> float:
    """Return an upper confidence limit on the spectral gap of Glauber dynamics, per sweep.

    The gap is at most the Dirichlet form of any function f, divided by the variance of f. Here f is the linear function
    of the standardised sites along the top eigenvector of the correlation matrix. Its variance is exact, and only its
    Dirichlet form is sampled.
    """
    _, vector = top_eigenpair(moments.correlation_times, np.ones(moments.model.n), _VECTOR_TOLERANCE)
    known_limit = moments.gap_upper
    if math.isnan(known_limit):
        # The correlations of the most nearly frozen sites are unresolved, so f must not depend on those sites.
        vector = vector * (moments.departs >= RARE)
        known_limit = 1.0  # this is 1/(1 + η) at the least possible η
        if not vector.any():
            return known_limit
    variance = float(vector @ moments.correlation_times(vector))
    return min(_dirichlet_upper_limit(moments, vector, confidence, rng) / variance, known_limit)


def _dirichlet_upper_limit(
    moments: EliminatedMoments, vector: Reals, confidence: float, rng: np.random.Generator
) -> float:
    """Return an upper confidence limit on Σ_i vector_i² · E Var(x_i | the other sites) / Var x_i, from perfect samples.

    That is the Dirichlet form of the linear function with the weights `vector` on the standardised sites. A nearly
    frozen site is not sampled. Its ratio of variances is taken as 1, the largest possible.
    """
    model = moments.model
    sampled = moments.variances >= _SMALLEST_SAMPLED_VARIANCE
    weights = sampled * vector**2 / np.maximum(moments.variances, _SMALLEST_SAMPLED_VARIANCE)
    count = min(max(_SAMPLED_SITES // model.n, _FEWEST_SAMPLES), _MOST_SAMPLES)
    states = moments.elimination.samples(count, rng)
    parts = []
    for some_states in np.array_split(states, 1 + states.size // _SAMPLED_SITES):
        chances = model.conditional(some_states)  # of each site's upper value, given the other sites
        parts.append((chances * (1 - chances)) @ weights)
    form_by_state = np.concatenate(parts)

    # Half of the risk goes to the sampling error, and half to a kind of state that no sample has shown.
    risk = (1 - confidence) / 2
    margin = stdtrit(count - 1, 1 - risk) * form_by_state.std(ddof=1) / math.sqrt(count)
    largest_form = weights.sum() / 4  # no indicator has a variance above 1/4
    margin += proportions.unseen(count, risk) * (largest_form - form_by_state.mean())
    of_frozen_sites = (vector[~sampled] ** 2).sum()
    return float(form_by_state.mean() + margin + of_frozen_sites)
