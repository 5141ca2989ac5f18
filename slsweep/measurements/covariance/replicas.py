"""tr(Cov²)/n from overlaps among independent chains, which has none of a sample matrix's bias."""

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Statistics
from slsweep.chains.packed import Bits


def glass_sums(statistics: Statistics, states: Bits, mean_is_zero: bool) -> NDArray[np.float64]:
    """For each four lanes, a sum over time of E((s₁ - s₂)·(s₃ - s₄))²/4n, or of E(s₁·s₂)²/n, over the pairings."""
    one, two, three = (statistics.overlap_along(states, lanes).reshape(len(states), -1, 4) for lanes in (1, 2, 3))
    first, second = (
        np.array([one[..., 0], two[..., 0], three[..., 0]]),
        np.array([one[..., 2], two[..., 1], one[..., 1]]),
    )
    if mean_is_zero:
        return (first**2 + second**2).sum(axis=(0, 1)) / (6 * statistics.model.n)
    pairings = first + second
    return ((pairings - pairings[[2, 0, 1]]) ** 2).sum(axis=(0, 1)) / (12 * statistics.model.n)
