import numpy as np
import pytest
import xarray as xr

from slsweep.stats.eigenpairs import top_eigenpair
from slsweep.stats.estimators import binder_cumulant, jackknife_error, leave_one_out


def test_the_binder_cumulant_of_known_laws():
    found = binder_cumulant(xr.DataArray([2.0, 0.25, 0.0]), xr.DataArray([12.0, 0.0625, 0.0]))
    np.testing.assert_allclose(found, [0, 2 / 3, np.nan])
    assert np.isnan(binder_cumulant(0.0, 0.0))


def test_the_jackknife_of_a_mean_is_its_standard_error_along_any_leading_axes():
    units = np.random.default_rng(0).standard_normal((2, 3, 25))
    np.testing.assert_allclose(jackknife_error(leave_one_out(units)), units.std(axis=-1, ddof=1) / 5)


@pytest.mark.parametrize("n", [20, 200])
def test_the_top_eigenvalue_is_never_too_low(n):
    rng = np.random.default_rng(n)
    matrix, scale = np.cov(rng.standard_normal((n, 2 * n))), rng.uniform(0.5, 1, n)
    scaled = scale[:, None] * matrix * scale
    truth = np.linalg.eigvalsh(scaled)[-1]
    value, vector = top_eigenpair(matrix.dot, scale, 1e-3)
    assert truth * (1 - 1e-12) <= value <= truth * 1.0011
    assert vector @ scaled @ vector == pytest.approx(truth, rel=1e-3)
