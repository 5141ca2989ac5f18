"""The laws of the single-site chains, straight from their definitions."""

import numpy as np
from scipy.special import expit, logit

from slsweep import exact


def upper_chance(log_odds, is_upper, metropolis):
    """The chance that a site has its upper value after an update."""
    if not metropolis:
        return expit(log_odds)
    return np.where(is_upper, 1 - np.minimum(1, np.exp(-log_odds)), np.minimum(1, np.exp(log_odds)))


def single_site_law(model, state, steps, metropolis=False, in_order=False):
    """The law after so many updates of a random site, or so many scans."""
    states, law = exact.states(model), exact.point_law(state)
    numbers, chances = np.arange(law.size), upper_chance(logit(model.conditional(states)), states > 0, metropolis)

    def updated(law, site):
        upper, lower = numbers | 1 << site, numbers & ~(1 << site)
        risen = law * chances[:, site]
        return np.bincount(upper, risen, law.size) + np.bincount(lower, law - risen, law.size)

    for _ in range(steps):
        if in_order:
            for site in range(model.n):
                law = updated(law, site)
        else:
            law = np.mean([updated(law, site) for site in range(model.n)], axis=0)
    return law
