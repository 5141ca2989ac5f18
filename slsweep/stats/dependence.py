"""The effective sample size of a sequence of states, where nothing is known about how the states were made.

The effective size is the number of independent states whose mean would be as precise.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri, stdtrit

# An autocorrelation at an isolated lag counts if it exceeds this many standard errors. Independent rows do that at
# about one lag in three million.
_SIGNIFICANT_ERRORS = 5


def autocorrelation_times(series: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the integrated autocorrelation time 1 + 2 Σ ρ(t) of each column of `series`, and at least 1.

    ρ(t) is the correlation between rows that are t apart. The time is the factor by which these correlations inflate
    the variance of the column's mean.

    The sum runs over Geyer's initial positive sequence, which lasts while ρ(2k) + ρ(2k + 1) is positive, and then over
    every later lag that is significant. Those lags appear where several chains are interleaved, or a block of rows is
    repeated.
    """
    count = len(series)
    # Padding to twice the length keeps the transform from wrapping round. An even number of lags is kept.
    spectrum = fft.rfft(series - series.mean(axis=0), 2 * count, axis=0)
    covariances = fft.irfft(spectrum.real**2 + spectrum.imag**2, axis=0)[: count - count % 2]
    varies = np.ptp(series, axis=0) > 0
    correlations = covariances / np.where(varies, covariances[0], np.inf)
    initial = np.logical_and.accumulate(correlations[::2] + correlations[1::2] > 0).repeat(2, axis=0)
    counted = initial | (correlations > _SIGNIFICANT_ERRORS / np.sqrt(count))
    return np.maximum(2 * (correlations * counted).sum(axis=0) - 1, 1)


def discounted(size: float, risk: float) -> float:
    """Shrink an effective sample size to allow for the fact that it was itself estimated.

    The factor is (z/t)², for the quantiles z of the normal law and t of Student's law at the tail probability `risk`. A
    normal confidence limit at the smaller size is then as wide as Student's at the original size.
    """
    return max(size * (ndtri(risk) / stdtrit(max(size - 1, 1), risk)) ** 2, 1.0)
