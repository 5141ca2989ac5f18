"""The two numbers of `[covariance]` that variable elimination does not always give cheaply, and so are sampled."""

import math

import numpy as np
from scipy.special import stdtrit

from slsweep.exact.sparse_moments import EliminatedMoments
from slsweep.stats import proportions
from slsweep.stats.eigenpairs import top_eigenpair
from slsweep.stats.estimators import student_widening

_PROBES = 128
_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLED_SITES = 256, 8192, 1 << 22
# Samples say little about a site whose indicator has a smaller variance than this, since it hardly ever changes.
_SMALLEST_SAMPLED_VARIANCE = 0.005
_VECTOR_TOLERANCE = 1e-2  # any vector gives a valid bound, so it need not be accurate


def estimated_chi_sg(moments: EliminatedMoments, rng: np.random.Generator) -> tuple[float, float]:
    """tr(Cov²)/n and its standard error, as the mean of |Cov·g|²/n over random signs g (Hutchinson)."""
    model = moments.model
    deviations = (model.values[1] - model.values[0]) * np.sqrt(moments.variances)[:, None]
    products = deviations * moments.correlation_times(deviations * rng.choice([-1.0, 1.0], (model.n, _PROBES)))
    estimates = (products**2).mean(axis=0)
    return float(estimates.mean()), float(student_widening(_PROBES) * estimates.std(ddof=1) / math.sqrt(_PROBES))


def gap_upper_limit(moments: EliminatedMoments, confidence: float, rng: np.random.Generator) -> float:
    """An upper confidence limit on Glauber's gap, from the Rayleigh quotient of the linear function that gives η.

    Its variance is exact. Its Dirichlet form needs each site's variance given the others, which is averaged over
    perfect samples. A nearly frozen site counts with its whole variance, which is larger.
    """
    model = moments.model
    vector = top_eigenpair(moments.correlation_times, np.ones(model.n), _VECTOR_TOLERANCE)[1]
    variance = float(vector @ moments.correlation_times(vector))
    sampled = moments.variances >= _SMALLEST_SAMPLED_VARIANCE
    weights = sampled * vector**2 / np.maximum(moments.variances, _SMALLEST_SAMPLED_VARIANCE)
    count = min(max(_SAMPLED_SITES // model.n, _FEWEST_SAMPLES), _MOST_SAMPLES)
    states = moments.elimination.samples(count, rng)
    parts = np.array_split(states, 1 + states.size // _SAMPLED_SITES)
    forms = np.concatenate([(chances * (1 - chances)) @ weights for chances in map(model.conditional, parts)])
    # Half of the risk goes to the sampling error, and half to a kind of state that no sample has shown.
    risk = (1 - confidence) / 2
    margin = stdtrit(count - 1, 1 - risk) * forms.std(ddof=1) / math.sqrt(count)
    margin += proportions.unseen(count, risk) * (weights.sum() / 4 - forms.mean())
    form = forms.mean() + margin + (vector[~sampled] ** 2).sum()
    return min(float(form / variance), moments.gap_upper)
