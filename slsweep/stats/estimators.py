"""Estimators that several measurements share: the Binder cumulant and the jackknife."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

TWO_SIGMA_COVERAGE = 0.9545
"""The chance that a normal variable lies within two standard deviations of its mean."""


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
