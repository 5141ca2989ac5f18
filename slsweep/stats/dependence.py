"""How many independent states a set of rows is worth, where nothing is known about how the rows were made."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri, stdtrit

# An autocorrelation at an isolated lag counts if it exceeds this many standard errors. Independent rows do that at
# about one lag in three million.
_SIGNIFICANT_ERRORS = 5


def autocorrelation_times(series: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each column, the factor by which its order inflates the variance of its mean. It is at least 1.

    The sum of the autocorrelations runs over Geyer's initial positive sequence, and then over every later lag that
    is significant. Those lags appear where several chains are interleaved, or a block of rows is repeated.
    """
    count = len(series)
    spectrum = fft.rfft(series - series.mean(axis=0), 2 * count, axis=0)
    covariances = fft.irfft(spectrum.real**2 + spectrum.imag**2, axis=0)[: count - count % 2]
    varies = np.ptp(series, axis=0) > 0
    correlations = covariances / np.where(varies, covariances[0], np.inf)
    initial = np.logical_and.accumulate(correlations[::2] + correlations[1::2] > 0).repeat(2, axis=0)
    counted = initial | (correlations > _SIGNIFICANT_ERRORS / np.sqrt(count))
    return np.maximum(2 * (correlations * counted).sum(axis=0) - 1, 1)


def discounted(size: float, risk: float) -> float:
    """Shrink an effective size that was itself estimated, by Student's factor at the tail probability `risk`."""
    return max(size * (ndtri(risk) / stdtrit(max(size - 1, 1), risk)) ** 2, 1.0)
