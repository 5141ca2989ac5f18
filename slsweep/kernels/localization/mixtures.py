"""Restricted Gaussian dynamics on a Gaussian mixture, as a chain of its observations."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def mixture_steps(
    means: Any, steps: int, rng: Any, slopes: Any, priors: Any, pulls: Any, kept: float, first: float, later: float
) -> None:
    """Run so many steps. `means` (chain, site) holds the mean of the Gaussian from which each state is drawn.

    The states themselves are never formed: a step draws the observation y about the mean, with the standard deviation
    `first` in the first step and `later` after it. It then draws a centre, whose log-odds are y·`slopes` plus its
    entry of `priors`. The next mean is `kept`·y plus that centre's row of `pulls`.
    """
    odds = np.empty((means.shape[0], priors.size))
    for step in range(steps):
        deviation = later if step else first
        for mean in means:
            for site in range(mean.size):
                mean[site] += deviation * rng.standard_normal()
        np.dot(means, slopes, odds)
        for chain in range(means.shape[0]):
            mean, totals, top, total, centre = means[chain], odds[chain], -np.inf, 0.0, 0
            for k in range(priors.size):
                totals[k] += priors[k]
                top = max(top, totals[k])
            for k in range(priors.size):
                total += np.exp(max(totals[k] - top, -500))
                totals[k] = total
            total *= rng.random()
            for k in range(priors.size - 1):
                centre += totals[k] <= total
            for site in range(mean.size):
                mean[site] = kept * mean[site] + pulls[centre, site]
