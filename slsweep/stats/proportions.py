"""Confidence limits of a proportion among chains that come in independent batches.

A batch holds `lanes` chains, which may be correlated because they share random numbers. The design effect is the factor
by which that inflates the variance of a mean: 1 for independent chains, and `lanes` for identical ones. A `share` is
the fraction of the chains in which an event occurred, and a `risk` is the probability with which a confidence limit may
be wrong.
"""

import math

from numpy.typing import NDArray
from scipy.special import betainccinv

from slsweep.stats.estimators import student_discount


def design_effect(between: float, spread: float, lanes: int) -> float:
    """Return the design effect, from the variance `between` the batches' means and the variance `spread` of one chain.

    Independent chains would give `between` = `spread` / `lanes`.
    """
    return lanes * between / spread if spread > 0 else 1.0


def share_effect(shares: NDArray, lanes: int) -> float:
    """Return the design effect of an event, from the share of each batch's chains in which it occurred."""
    mean = float(shares.sum()) / shares.size
    deviations = shares - mean
    return design_effect(float(deviations @ deviations) / (shares.size - 1), mean * (1 - mean), lanes)


def upper_limit(share: float, batches: int, lanes: int, effect: float, risk: float) -> float:
    """Return an upper confidence limit on the probability of an event that occurred in this `share` of the chains.

    It is the limit of Clopper and Pearson at the effective sample size, which is the number of chains over the design
    `effect` (Korn and Graubard). The size shrinks further by the squared ratio of the normal quantile to Student's,
    since the design effect is itself estimated from the batches.
    """
    if share >= 1:
        return 1.0
    size = batches * lanes / min(max(effect, 1), lanes) * student_discount(batches, risk)
    return float(betainccinv(share * size + 1, (1 - share) * size, risk))


def spent(risk: float, look: int, typical: int) -> float:
    """Return the part of `risk` that one test may use, in a series of tests whose length is not known in advance.

    `look` numbers the tests from 0. The parts form a telescoping series with the sum `risk`, so the limits of all the
    tests hold together. The first `typical` tests use half of it.
    """
    return risk * typical / ((typical + look) * (typical + look + 1))


def unseen(batches: int, risk: float) -> float:
    """Return an upper confidence limit on the probability of an event that occurred in none of the batches.

    It is the p that solves (1 - p)^batches = risk.
    """
    return 1 - math.exp(math.log(risk) / batches)
