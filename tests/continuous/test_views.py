"""The views of the process: their laws, their own equations, and their agreement path by path."""

from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import slsweep
from slsweep import InputError, Mixture, exact, localization
from slsweep.schemes import Observation, make_scheme
from tests.continuous.targets import (
    CENTRES,
    GRID,
    UNLIKELY,
    WEIGHTS,
    brute_mean,
    fit,
    grid_fit,
    skewed,
    skewed_law,
    skewed_potential,
    three_modes,
)

# Each view, and the tilt c from its state.
VIEWS = {
    "planted_observation": lambda ds: ds.tilt,
    "tilt_sde": lambda ds: ds.tilt,
    "reverse_diffusion": lambda ds: ds.state * np.sqrt(ds.time * (ds.time + 1)),
    "polchinski_flow": lambda ds: ds.state / (1 - ds.tau),
}
CONTROL = np.array([[1.0, 0.3, 0.0], [-0.6, 0.8, 0.5]])


def size(differences):
    return float(np.abs(differences).mean())


@pytest.mark.parametrize(("seed", "name"), list(enumerate(VIEWS)))
def test_the_views_agree_in_law_after_the_change_of_clock(seed, name):
    model = three_modes()
    ds = getattr(localization, name)(model, paths=20000, every=20, seed=seed)
    for tilt in VIEWS[name](ds).sel(time=slice(1e-9, None)).transpose("time", ...):
        time = tilt.time.item()
        assert fit(tilt, model, time, time) > UNLIKELY
    assert fit(ds.get("end", ds.get("planted")), model) > UNLIKELY
    assert fit(ds.get("end", ds.get("planted")), three_modes(0.5)) < UNLIKELY


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_default_times_serve_any_scale(scale):
    model = Mixture(scale * (CENTRES * 30 + 1000), scale**2, WEIGHTS)
    assert fit(localization.tilt_sde(model, paths=20000, every=200, seed=1).end, model) > UNLIKELY


@pytest.mark.parametrize("name", list(VIEWS)[1:])
def test_the_innovation_drives_each_view_along_the_planted_path(name):
    planted = localization.planted_observation(three_modes(), paths=100, times=np.linspace(0, 4, 2049), seed=1)
    errors = []
    for stride in 64, 16, 4:
        driven = getattr(localization, name)(three_modes(), innovation=planted.innovation[:, ::stride])
        errors.append(size(VIEWS[name](driven) - planted.tilt))
    assert errors[2] < errors[1] / 3 < errors[0] / 9
    assert errors[2] < 0.01 < 1 < size(planted.tilt)


def test_the_innovation_is_a_wiener_process_and_not_the_planted_noise():
    planted = localization.planted_observation(three_modes(), paths=4000, times=np.linspace(0, 2, 41), seed=2)
    moves = planted.innovation.diff("time").values / np.sqrt(0.05)
    assert stats.kstest(moves.ravel(), "norm").pvalue > UNLIKELY
    assert stats.kstest(planted.innovation[:, -1].values.ravel() / np.sqrt(2), "norm").pvalue > UNLIKELY
    assert np.corrcoef(planted.innovation[:, -1, 0], planted.planted[:, 0])[0, 1] > 0.5


def euler_errors(steps):
    """Each view's own equation by Euler's rule on its own clock, against the view."""
    model, cloud, identity = three_modes(), three_modes(0), np.eye(2)
    times = np.linspace(0, 2, steps + 1)
    wiener = localization.planted_observation(model, paths=60, times=times, seed=3).innovation
    normals = wiener.diff("time").values / np.sqrt(2 / steps)
    flow = localization.polchinski_flow(model, innovation=wiener)
    diffusion = localization.reverse_diffusion(model, innovation=wiener)
    v, x, weights = np.zeros((60, 2)), None, np.tile(WEIGHTS, (60, 1))
    for k, (now, later) in enumerate(pairwise(times)):
        tau, lapse, g = now / (1 + now), later / (1 + later) - now / (1 + now), normals[:, k]
        v = v + (brute_mean(model, v / (1 - tau), now * identity) - v) / (1 - tau) * lapse + np.sqrt(lapse) * g
        moves = np.einsum("pks,ps->pk", CENTRES - (weights @ CENTRES)[:, None], g) * np.sqrt(later - now)
        weights = weights * (1 + moves)
        if k >= steps // 8:
            s, lapse = np.log1p(1 / now) / 2, np.log1p(1 / now) / 2 - np.log1p(1 / later) / 2
            x = diffusion.state.sel(time=now).values if x is None else x
            offsets, spread = np.exp(-s) * CENTRES - x[:, None], 1 + np.exp(-2 * s) * (model.variance - 1)
            chances = softmax(np.log(WEIGHTS) - (offsets**2).sum(axis=2) / (2 * spread), axis=1)
            score = np.einsum("pk,pks->ps", chances, offsets) / spread
            x = x + (x + 2 * score) * lapse + np.sqrt(2 * lapse) * g
    measure = localization.measure_sde(cloud, innovation=wiener)
    pairs = (v, flow.state), (x, diffusion.state), (weights, measure.weight)
    return np.array([size(own - view[:, -1].values) for own, view in pairs])


def test_each_view_solves_its_own_equation():
    coarse, fine = euler_errors(128), euler_errors(2048)
    assert (fine < coarse / 2).all()
    assert (fine < [0.002, 0.002, 0.02]).all()


def test_the_score_is_that_of_the_noised_target():
    model = three_modes()
    ds = localization.reverse_diffusion(model, paths=5, times=[0.1, 0.7], seed=1).isel(time=-1)
    keep = np.exp(-ds.ou_time.item())
    noised = Mixture(keep * CENTRES, keep**2 * model.variance + 1 - keep**2, WEIGHTS)
    x = ds.state.values
    slopes = [(noised.log_density(x + h) - noised.log_density(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(ds.score, np.transpose(slopes), atol=1e-7)


@pytest.mark.parametrize("control", [None, CONTROL])
def test_the_measure_is_a_martingale_that_ends_on_one_point(control):
    ds = localization.measure_sde(three_modes(0), paths=20000, every=10, control=control, seed=4)
    assert (abs(ds.weight.mean("path") - WEIGHTS) <= 5 * ds.weight.std("path") / np.sqrt(20000) + 1e-12).all()
    earlier, later = ds.weight[:, 5, 0].values, ds.weight[:, 8, 0].values
    gains = (later - earlier) * (earlier > np.median(earlier))
    assert abs(gains.mean()) < 5 * gains.std() / np.sqrt(gains.size)
    assert ds.weight[:, -1].max("point").min() > 1 - 1e-9
    np.testing.assert_allclose(ds.end, ds.support[ds.weight[:, -1].argmax("point")], atol=1e-12)


def test_a_control_matrix_gives_its_posterior_and_its_law():
    model, gram = three_modes(), CONTROL @ CONTROL.T
    ds = localization.tilt_sde(model, paths=20000, control=CONTROL, every=100, seed=5)
    middle = ds.isel(time=1)
    np.testing.assert_allclose(
        middle.site_mean, brute_mean(model, middle.tilt.values, middle.time.item() * gram), atol=1e-9
    )
    assert fit(ds.end, model) > UNLIKELY
    planted = localization.planted_observation(model, paths=50, control=CONTROL, times=np.linspace(0, 3, 1001), seed=5)
    driven = localization.tilt_sde(model, control=CONTROL, innovation=planted.innovation)
    assert size(driven.tilt - planted.tilt) < 0.01


def test_a_control_that_turns_with_time_gives_its_posterior_and_its_law():
    def turning(t):
        return [[np.cos(t)], [np.sin(t)]]

    model, times = three_modes(), np.linspace(0, 2, 401)
    planted = localization.planted_observation(model, paths=50, control=turning, times=times, seed=5)
    integral = [[1 + np.sin(4) / 4, np.sin(2) ** 2 / 2], [np.sin(2) ** 2 / 2, 1 - np.sin(4) / 4]]
    last = planted.isel(time=-1)
    np.testing.assert_allclose(last.control_integral, integral, atol=1e-5)
    np.testing.assert_allclose(last.site_mean, brute_mean(model, last.tilt.values, np.array(integral)), atol=1e-3)
    driven = localization.tilt_sde(model, control=turning, innovation=planted.innovation)
    assert size(driven.tilt - planted.tilt) < 0.01
    ends = localization.tilt_sde(model, paths=8000, control=turning, times=times[::4], every=100, seed=5).end
    assert fit(ends, model) > UNLIKELY


def test_entropic_stability_is_bracketed_and_its_tilt_is_a_witness():
    model = Mixture([[0.0, 0.0], [6.0, 0.0]], 0.5, [0.99, 0.01])
    tilts = np.linspace(-1, 3, 4000)
    weights = softmax(np.log(model.weights) + tilts[:, None] * [0, 6], axis=1)
    divergences = stats.entropy(weights, model.weights, axis=1) + 0.25 * tilts**2
    ratios = (6 * weights[:, 1] - 0.06 + 0.5 * tilts) ** 2 / 2 / divergences
    found = localization.entropic_stability(model, seed=1)
    assert found.entropic_stability_lower == pytest.approx(ratios.max(), rel=1e-5)
    np.testing.assert_allclose(found.tilt, [tilts[ratios.argmax()], 0], atol=2e-3)
    assert 3 * 0.8564 < found.entropic_stability_lower < found.entropic_stability_upper == 9.5  # ‖Cov‖ is 0.8564
    gaussian = localization.entropic_stability(Mixture([[1.0, 2.0]], 3.0))
    assert gaussian.entropic_stability_lower == gaussian.entropic_stability_upper == 3


def test_the_views_take_a_spin_model():
    model = slsweep.SherringtonKirkpatrick(6, beta=0.9, field=0.2, seed=1)
    scheme = make_scheme("gaussian", model)
    ds = localization.tilt_sde(model, paths=9, times=np.linspace(0, 0.6, 7), control=scheme.factor, seed=1)
    tilt = ds.tilt[:, -1].values
    np.testing.assert_allclose(ds.site_mean[:, -1], scheme.posteriors(Observation(0.6, tilt, tilt)).mean, atol=1e-6)
    assert set(ds.end.values.ravel()) == {-1, 1}
    for spins in model, slsweep.Hardcore(slsweep.generate("cycle", 5), 2.0):
        law, ends = exact.probabilities(spins), localization.polchinski_flow(spins, paths=5000, every=200, seed=2).end
        counts = np.bincount(exact.state_numbers(ends.values.astype(np.int8)), minlength=law.size)
        assert stats.chisquare(counts[law > 0], 5000 * law[law > 0]).pvalue > UNLIKELY


@pytest.mark.parametrize(("mean", "variance"), [([1, -2, 0.5], 1), ([1, -2, 0.5], 0.3), ([0, 0, 0], 4)])
def test_the_follmer_energy_is_the_kl_divergence_of_a_gaussian(mean, variance):
    energy = localization.polchinski_flow(Mixture([mean], variance), paths=20000, every=200, seed=6).energy[:, -1]
    kl = (np.dot(mean, mean) + 3 * (variance - 1 - np.log(variance))) / 2
    assert abs(energy.mean() - kl) < 5 * energy.std() / np.sqrt(energy.size) + 2e-4 * kl


def test_the_renormalized_potential_is_its_integral_and_the_drift_its_slope():
    points, tau = np.array([[-1.0], [0.2], [0.9]]), 0.6
    kernel = stats.norm.logpdf(GRID, points, np.sqrt(1 - tau)) + GRID**2 / 2 + np.log(GRID[1] - GRID[0])
    mixture = Mixture(CENTRES[:, :1], 0.4, WEIGHTS)
    for model, logs in (mixture, mixture.log_density(GRID[:, None])), (skewed(1), -skewed_potential(GRID)):
        ds = localization.renormalized_potential(model, points, tau, seed=1)
        drift = (softmax(kernel + logs, axis=1) @ GRID - points[:, 0]) / (1 - tau)
        assert (abs(ds.potential + logsumexp(kernel + logs, axis=1)) < 5 * ds.get("potential_err", 1e-9)).all()
        assert (abs(ds.drift - drift[:, None]) < 5 * ds.get("drift_err", 1e-9)).all()
        assert ds.get("drift_err", ds.drift * 0).max() < 0.1


def test_a_log_concave_target_ends_on_its_law_with_its_energy():
    law, ds = skewed_law(), localization.polchinski_flow(skewed(2), paths=400, steps=60, seed=7)
    assert grid_fit(ds.end, law) > UNLIKELY
    kl = 2 * stats.entropy(law, softmax(-(GRID**2) / 2))
    assert abs(ds.energy[:, -1].mean() - kl) < 5 * ds.energy[:, -1].std() / 20 < 0.25 * kl
    planted = localization.planted_observation(skewed(2), paths=400, steps=2, control=CONTROL, seed=7)
    assert grid_fit(planted.planted, law) > UNLIKELY


def test_large_results_skip_times_without_changing_the_paths():
    few = localization.tilt_sde(three_modes(), paths=22000, seed=8)
    whole = localization.tilt_sde(three_modes(), paths=22000, every=1, seed=8)
    assert (few.sizes["time"], whole.sizes["time"]) == (101, 201)
    xr.testing.assert_identical(few, whole.sel(time=few.time))


@pytest.mark.parametrize(
    ("view", "keys", "cause"),
    [
        ("tilt_sde", {"times": [1, 0.5]}, "ascend"),
        ("tilt_sde", {"times": [1], "steps": 5}, "only one"),
        ("tilt_sde", {"control": lambda t: np.eye(2)}, "give the times"),
        ("tilt_sde", {"control": lambda t: np.ones((2, 1 + (t > 1))), "times": [1, 2]}, "one shape"),
        ("tilt_sde", {"control": np.eye(3)}, "a row for each"),
        ("tilt_sde", {"innovation": np.zeros((3, 4, 2))}, "DataArray"),
        ("tilt_sde", {"paths": 10**12}, "memory"),
        ("measure_sde", {}, "finite support"),
    ],
)
def test_bad_requests_are_refused(view, keys, cause):
    with pytest.raises(InputError, match=cause):
        getattr(localization, view)(three_modes(), **keys)
