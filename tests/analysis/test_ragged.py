"""Designs that are not rectangles."""

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import plot
from slsweep.analysis import average_instances, growth, regimes, transitions
from slsweep.analysis.curves import Curves, unit_noise
from slsweep.plot.style import blank
from slsweep.report import write_report
from slsweep.schema.variables import Status
from tests.analysis.synthetic import CRITICAL, curie_weiss, scaling_sweep

COUNTS = {8: 40, 16: 30, 32: 20, 64: 10}


def only(ds, requested):
    statuses = {name: ds[name].where(requested, Status.UNREQUESTED) for name in ds if name.endswith("_status")}
    return ds.where(requested).assign(statuses)


@pytest.fixture(scope="module")
def whole():
    return scaling_sweep(np.linspace(0.33, 0.42, 13), instances=40)


@pytest.fixture(scope="module")
def ragged(whole):
    return only(whole, whole.instance < xr.DataArray(list(COUNTS.values()), dims="size"))


@pytest.fixture(scope="module")
def windows():
    ds = curie_weiss(np.linspace(0.8, 1.2, 36), (64, 256, 1024))
    return only(ds, xr.DataArray(np.arange(36) % 3 == np.arange(3)[:, None], dims=("size", "beta")))


def test_each_size_is_averaged_over_its_own_instances(whole, ragged):
    mean = average_instances(ragged)
    for size, count in COUNTS.items():
        xr.testing.assert_allclose(mean.sel(size=size), average_instances(whole.sel(size=size, instance=range(count))))
        assert mean.binder_err.sel(size=size).notnull().all()


def test_a_masked_instance_is_missing_and_not_unrequested(whole):
    assert average_instances(whole.where(whole.instance != 3)).order2.isnull().all()


def test_fits_take_unequal_numbers_of_instances(ragged):
    found = transitions(ragged)
    assert abs(found.critical - CRITICAL) < 3 * found.critical_err < 0.005
    assert growth(ragged, "order2").n_sizes.min() == 4
    assert regimes(ragged).regime[-1] == "slow"


def test_windows_that_share_no_value_give_the_transition(windows):
    found = transitions(windows)
    assert found.verdict == "found"
    assert abs(found.critical - 1) < 2 * found.critical_err < 0.01
    assert found.crossing[1:].notnull().all()
    assert transitions(windows.sel(beta=slice(0.94))).verdict == "disordered"


def test_a_regime_is_judged_from_the_largest_size_that_was_requested():
    ds = curie_weiss([1.0, 1.3], (64, 256, 1024, 4096))
    assert regimes(only(ds, (ds["size"] < 4096) | (ds.beta == 1))).regime.values.tolist() == ["critical", "slow"]


def test_figures_join_each_window_and_call_nothing_missing(windows, ragged):
    for ax in (plot.curves(windows, "binder", ax=blank()), plot.collapse(windows, ax=blank())):
        curves = [line.get_ydata() for line in ax.lines if line.get_label().startswith("n = ")]
        assert np.isfinite(curves).sum(axis=1).tolist() == [12, 12, 12]
        assert "missing" not in [text.get_text() for text in ax.get_legend().get_texts()]
    keys = plot.phase_diagram(windows, "binder", y="size", ax=blank()).get_legend().get_texts()
    assert {"not requested", "missing"} & {text.get_text() for text in keys} == {"not requested"}
    assert plot.binder_crossings(ragged, ax=blank()).get_title("left").endswith("10 to 40 instances")


def test_a_store_with_a_count_for_each_size_has_a_whole_report(tmp_path):
    sweep = {"model": {"family": "sk", "size": [4, 6], "beta": [0.1, 0.5]}, "instances": {4: 6, 6: 3}}
    ds = slsweep.run(sweep | {"equilibrium": {}, "covariance": {}}, tmp_path / "a.zarr", workers=0, report=False)
    mean = average_instances(ds)
    np.testing.assert_allclose(mean.energy.sel(size=6), ds.energy.sel(size=6, instance=range(3)).mean("instance"))
    assert (mean.n_converged == mean.n_instances).all()
    assert (mean.equilibrium_status == Status.EXACT).all()
    page = write_report(ds, tmp_path / "a.html").read_text("utf-8")
    assert "fell short" not in page
    assert "<td>–</td>" not in page.partition('id="values"')[2].partition('id="diagnostics"')[0]


def test_the_noise_of_two_close_values_does_not_bend_the_curve_beside_them():
    x = np.array([-1, 0, 0.001, 0.3, 1])
    values = np.array([[-1, 0.01, -0.01, np.nan, 1]])
    curves = Curves(x, np.ones(1), values, 0.01 * unit_noise(values.shape, seed=0), instances=np.zeros(1, int))
    assert abs(curves.interpolated(np.isnan(values)).values[0, 3] - 0.3) < 0.02
