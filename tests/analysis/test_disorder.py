import dask
import numpy as np
import pytest
import xarray as xr

from slsweep.analysis import average_instances
from slsweep.schema.variables import Status
from tests.analysis.synthetic import scaling_sweep


@pytest.fixture
def ds():
    return scaling_sweep([0.35, 0.37, 0.39], sizes=(8, 16), instances=40)


def test_the_error_is_that_of_the_scatter_between_instances(ds):
    mean = average_instances(ds)
    xr.testing.assert_allclose(mean.order2.variable, ds.order2.mean("instance").variable)
    for name in ("order2", "eta"):
        np.testing.assert_allclose(mean[f"{name}_err"], ds[name].std("instance", ddof=1) / np.sqrt(40))
    assert (mean.n_converged == 40).all()
    assert mean.order2.long_name == ds.order2.long_name


def test_instances_that_happen_to_agree_keep_their_sampling_error(ds):
    same = ds.isel(instance=[0, 0, 0, 0])
    np.testing.assert_allclose(average_instances(same).order2_err, ds.order2_err.isel(instance=0) / 2)


def test_the_binder_cumulant_is_that_of_the_averaged_moments_with_the_jackknife_error(ds):
    def binder(part):
        return 1 - part.order4.mean("instance") / (3 * part.order2.mean("instance") ** 2)

    mean = average_instances(ds)
    np.testing.assert_allclose(mean.binder, binder(ds))
    assert abs(mean.binder - ds.binder.mean("instance")).max() > 1e-3
    left_out = np.array([binder(ds.drop_isel(instance=k)) for k in range(40)])
    np.testing.assert_allclose(mean.binder_err, np.sqrt(39 * left_out.var(axis=0)), rtol=0.1)


def test_the_wild_cumulant_of_an_instance_without_order_does_not_swell_the_error(ds):
    ds["order2"][{"instance": 7}] *= 1e-3
    ds["order4"][{"instance": 7}] *= 1e-3
    before = average_instances(ds).binder_err
    ds["binder_err"][{"instance": 7}] = 20
    np.testing.assert_allclose(average_instances(ds).binder_err, before, rtol=1e-3)
    same = ds.isel(instance=[0, 0, 0, 0])
    np.testing.assert_allclose(average_instances(same).binder_err, ds.binder_err.isel(instance=0) / 2)


@pytest.mark.parametrize("status", [Status.UNCONVERGED, Status.PENDING, Status.FAILED])
def test_one_missing_instance_voids_the_average_at_its_point_only(ds, status):
    point = {"size": 16, "beta": 0.37}
    for name in ("binder", "order2", "order4"):
        ds[name].loc[point | {"instance": 7}] = ds[f"{name}_err"].loc[point | {"instance": 7}] = np.nan
    ds["equilibrium_status"].loc[point | {"instance": 7}] = status
    mean = average_instances(ds)
    for name in ("binder", "binder_err", "order2", "order2_err"):
        assert mean[name].sel(point).isnull()
        assert mean[name].isnull().sum() == 1
    at = mean.sel(point)
    assert (at.n_converged, at.equilibrium_n_converged, at.covariance_n_converged) == (39, 39, 40)
    assert at.equilibrium_status == status
    assert at.eta.notnull()


def test_one_instance_has_a_mean_but_no_disorder_error(ds):
    mean = average_instances(ds.isel(instance=[3]))
    np.testing.assert_array_equal(mean.order2, ds.order2.isel(instance=3))
    assert mean.order2_err.isnull().all()


def test_averaging_twice_changes_nothing(ds):
    mean = average_instances(ds)
    xr.testing.assert_identical(average_instances(mean), mean)


def test_it_computes_nothing_until_asked(ds):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        lazy = average_instances(ds.chunk(instance=16))
    xr.testing.assert_allclose(lazy.compute(), average_instances(ds))
