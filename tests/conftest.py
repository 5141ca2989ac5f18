"""Settings for all tests, and a guard against comparisons that pass only because NaN is taken to equal NaN."""

import os
from collections.abc import Mapping
from functools import wraps

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import numpy as np
import pytest
import xarray as xr

pytest.register_assert_rewrite("tests.calibration")


def float_arrays(value):
    """Yield the arrays of floats in an array, or in a Dataset, dict or list of them."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from float_arrays(item)
    elif isinstance(value, float | np.floating | np.ndarray | xr.DataArray | xr.Variable):
        array = np.asarray(value)
        if array.dtype.kind == "f" and array.size:
            yield array


def refusing_all_nan(compare):
    """Make an assertion of equality fail where every float that it compared is NaN.

    A measurement that failed gives NaN, so two failures would otherwise agree. To expect NaN, assert `np.isnan`.
    """

    @wraps(compare)
    def checked(actual, desired, *arguments, **keys):
        __tracebackhide__ = True
        compare(actual, desired, *arguments, **keys)
        all_nan = [np.isnan(array).all() for array in float_arrays(actual)]
        assert not (all_nan and all(all_nan)), "the comparison shows nothing, since all its values are NaN"

    return checked


for name in ("assert_allclose", "assert_array_equal", "assert_equal"):
    setattr(np.testing, name, refusing_all_nan(getattr(np.testing, name)))
for name in ("assert_allclose", "assert_equal", "assert_identical"):
    setattr(xr.testing, name, refusing_all_nan(getattr(xr.testing, name)))
