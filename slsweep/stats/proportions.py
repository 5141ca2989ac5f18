"""Confidence limits of a proportion among chains that come in independent batches."""

import math

from numpy.typing import NDArray
from scipy.special import betainccinv, ndtri, stdtrit


def design_effect(between: float, spread: float, lanes: int) -> float:
    """How many times the variance `between` batches' means exceeds that for independent lanes of variance `spread`."""
    return lanes * between / spread if spread > 0 else 1.0


def share_effect(shares: NDArray, lanes: int) -> float:
    """The design effect of an event, from each batch's share of lanes in it."""
    mean = float(shares.sum()) / shares.size
    deviations = shares - mean
    return design_effect(float(deviations @ deviations) / (shares.size - 1), mean * (1 - mean), lanes)


def upper_limit(share: float, batches: int, lanes: int, effect: float, risk: float) -> float:
    """Clopper and Pearson's limit at the effective sample size, as Korn and Graubard adapt it to clusters.

    The size shrinks further by Student's factor, since the design effect is itself estimated from the batches.
    """
    if share >= 1:
        return 1.0
    size = batches * lanes / min(max(effect, 1), lanes) * (ndtri(risk) / stdtrit(batches - 1, risk)) ** 2
    return float(betainccinv(share * size + 1, (1 - share) * size, risk))


def spent(risk: float, look: int, typical: int) -> float:
    """The part of `risk` for one of an open-ended series of looks. The parts sum to `risk`."""
    return risk * typical / ((typical + look) * (typical + look + 1))


def unseen(batches: int, risk: float) -> float:
    """The largest chance of a kind of batch that none of these batches need have shown."""
    return 1 - math.exp(math.log(risk) / batches)
