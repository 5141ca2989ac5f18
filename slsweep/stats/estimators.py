"""Estimators that several measurements share: the Binder cumulant, the jackknife and the effective sample size.

The effective size of a sample is the number of independent states whose mean would be as precise.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri, stdtrit

TWO_SIGMA_COVERAGE = 0.9545
"""The chance that a normal variable lies within two standard deviations of its mean."""
# An autocorrelation at an isolated lag counts if it exceeds this many standard errors. Independent rows do that at
# about one lag in three million.
_SIGNIFICANT_ERRORS = 5


def binder_cumulant(order2: Any, order4: Any) -> Any:
    """Return Binder's cumulant 1 - ⟨o⁴⟩/(3⟨o²⟩²) of an order parameter o.

    It is 0 for a centred Gaussian and 2/3 where the size of o does not fluctuate (Binder, 1981).

    Parameters
    ----------
    order2, order4 : float, numpy.ndarray or xarray.DataArray
        The second and fourth moments of o.

    Returns
    -------
    float, numpy.ndarray or xarray.DataArray
        The cumulant, which is NaN where both moments are 0.

    Examples
    --------
    >>> float(binder_cumulant(1.0, 3.0))
    0.0
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - np.divide(order4, order2) / (3 * order2)  # the square of a tiny moment would underflow


def leave_one_out(units: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the mean of independent units without each of them in turn.

    Parameters
    ----------
    units : numpy.ndarray
        One value for each unit along the last axis, after any other axes.

    Returns
    -------
    numpy.ndarray
        An array of the same shape, whose k-th entry along the last axis is the mean without the k-th unit.

    Examples
    --------
    >>> leave_one_out(np.array([1.0, 2.0, 3.0]))
    array([2.5, 2. , 1.5])
    """
    count = units.shape[-1]
    return (units.sum(axis=-1, keepdims=True) - units) / (count - 1)


def jackknife_error(estimates: NDArray[np.float64]) -> Any:
    """Return the jackknife's standard error (Quenouille and Tukey).

    Parameters
    ----------
    estimates : numpy.ndarray
        Along the last axis, the estimate without each independent unit in turn.

    Returns
    -------
    float or numpy.ndarray
        The standard error of the estimate from all the units, with the shape of the other axes.

    Examples
    --------
    For a plain mean it is the usual standard error.

    >>> round(float(jackknife_error(leave_one_out(np.array([1.0, 2.0, 3.0])))), 4)
    0.5774
    """
    return estimates.std(axis=-1) * math.sqrt(estimates.shape[-1] - 1)


def student_widening(units: Any) -> Any:
    """Return the factor that makes two standard errors cover 95.45% although they come from few units.

    Parameters
    ----------
    units : float or numpy.ndarray
        The number of independent units behind the error, which must exceed 1.

    Returns
    -------
    float or numpy.ndarray
        Half of Student's quantile that matches two normal standard deviations.

    Examples
    --------
    >>> round(float(student_widening(32)), 2)
    1.04
    """
    return stdtrit(units - 1, (1 + TWO_SIGMA_COVERAGE) / 2) / 2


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


def student_discount(units: float, risk: float) -> float:
    """Return the factor by which to shrink an effective sample size that was estimated from so many `units`.

    The factor is (z/t)², for the quantiles z of the normal law and t of Student's law at the tail probability `risk`. A
    normal confidence limit at the smaller size is then as wide as Student's at the original size.
    """
    return (ndtri(risk) / stdtrit(units - 1, risk)) ** 2
