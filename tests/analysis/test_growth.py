import numpy as np
import pytest
import xarray as xr

from slsweep import InputError
from slsweep.analysis import growth, regimes
from tests.analysis.synthetic import axis, noisy, stored
from tests.calibration import assert_covers

SITES = axis("size", [64, 128, 256, 512, 1024])


def test_the_error_covers_the_exponent_with_the_scatter_of_instances():
    rng = np.random.default_rng(0)
    shape = xr.ones_like(SITES * axis("beta", np.arange(1.0, 601)) * axis("instance", range(30)), float)
    times = SITES ** (2 / 3) * shape.copy(data=rng.lognormal(0, 0.4, shape.shape))
    found = growth(stored(noisy(rng, "t_rel", times, times / 100), SITES), "t_rel")
    held = abs(found.exponent - 2 / 3) < 2 * found.exponent_err
    assert_covers(held)
    assert held.mean() < 0.995
    assert found.bends.mean() < 0.03
    assert found.exponent_err.median() < 0.045  # the last two sizes alone would give 0.15


def test_a_curve_that_bends_is_flagged_and_its_error_grows():
    exact = {"t_rel": SITES**0.5, "order2": 1 + SITES / 100}
    ds = stored(exact | {f"{name}_err": 0.0 * SITES for name in exact}, SITES)
    straight, bent = growth(ds, "t_rel"), growth(ds, "order2")
    assert straight.exponent.item() == pytest.approx(0.5)
    assert not straight.bends
    assert straight.exponent_err < 1e-6
    assert bent.bends
    assert bent.exponent_err > 0.03
    assert regimes(ds).t_rel_exponent.item() == straight.exponent.item()


def test_exact_small_sizes_do_not_outvote_sampled_large_ones():
    times = SITES**0.5 * xr.where(SITES == 64, 1.05, 1)
    found = growth(stored({"t_rel": times, "t_rel_err": (0.05 * times).where(SITES > 128, 0)}, SITES), "t_rel")
    assert abs(found.exponent - 0.5) < found.exponent_err < 0.03


def test_bad_requests_name_their_cause():
    ds = stored({"t_rel": 1.0 * SITES, "t_rel_err": 0.0 * SITES, "t_mix_upper": 1.0 * SITES}, SITES)
    with pytest.raises(InputError, match="is a bound"):
        growth(ds, "t_mix_upper")
    with pytest.raises(InputError, match="did you mean 't_rel'"):
        growth(ds, "t_rell")
    with pytest.raises(InputError, match="two values of size"):
        growth(ds.isel(size=0), "t_rel")
