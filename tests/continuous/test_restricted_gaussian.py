"""The chain that `slsweep.sample` runs on R^d, and its bounds."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import softmax

import slsweep
from slsweep import InputError, LogConcave, Mixture, bounds
from tests.continuous.targets import GRID, UNLIKELY, fit, grid_fit, grid_kernel, skewed, skewed_law, three_modes


@pytest.mark.parametrize(("convexity", "step"), [(1, 1), (4, 0.1), (0.5, 5)])
@pytest.mark.parametrize("by_rejection", [False, True])
def test_a_gaussian_has_gap_one_less_r_and_contracts_kl_by_r_squared(convexity, step, by_rejection):
    r, model = 1 / (1 + convexity * step), Mixture([[0, 0]], 1 / convexity)
    assert slsweep.measure.mixing(model, step=step).t_rel.item() == pytest.approx(1 / (1 - r))
    if by_rejection:
        model = LogConcave(lambda x: convexity * (x**2).sum(axis=1) / 2, lambda x: convexity * x, 2, convexity / 2)
    else:
        assert bounds.restricted_gaussian(model, step) == pytest.approx((r * r, 1 - r))
    start = np.random.default_rng(1).normal(30, convexity**-0.5, (40000, 2))
    ends = slsweep.sample(model, 40000, 1, start=start, step=step, seed=2).values
    assert fit(ends, Mixture([[30 * r, 30 * r]], 1 / convexity)) > UNLIKELY
    assert np.corrcoef(start[:, 0], ends[:, 0])[0, 1] == pytest.approx(r, abs=0.025)
    kl = (convexity * (ends**2).mean(axis=0) - 1 - np.log(convexity * ends.var(axis=0))).sum() / 2
    assert kl / (convexity * 900) == pytest.approx(r * r, rel=0.01)


@pytest.mark.parametrize("step", [0.2, 2])
def test_a_log_concave_target_is_sampled_exactly_and_obeys_both_bounds(step):
    law, model = skewed_law(), skewed(3)
    kernel, (kl, log_sobolev) = grid_kernel(law, step), bounds.restricted_gaussian(model, step)
    assert (kl, log_sobolev) == pytest.approx((1 / (1 + step) ** 2, step / (1 + step)))
    first = slsweep.sample(model, 10000, 1, start=[2, 2, 2], step=step, seed=1)
    assert grid_fit(first, kernel[np.argmin(abs(GRID - 2))]) > UNLIKELY > grid_fit(first, law)
    assert grid_fit(slsweep.sample(model, 4000, round(10 / step), start=[2, 2, 2], step=step, seed=2), law) > UNLIKELY

    starts = [softmax(-((GRID - mean) ** 2) / (2 * width**2)) for mean in (-4, -1, 0, 2) for width in (0.1, 0.6, 1)]
    ratios = [stats.entropy(start @ kernel, law) / stats.entropy(start, law) for start in starts]
    assert kl / 2 < max(ratios) <= kl <= 1 - log_sobolev
    assert 1 - np.linalg.eigvalsh(np.sqrt(kernel * kernel.T))[-2] >= log_sobolev


def test_the_bounds_hold_on_mixtures_whether_or_not_they_are_log_concave():
    for separation in 0.4, 0.9, 1.5, 2.5:
        model = Mixture([[-separation], [separation]], 1, [0.8, 0.2])
        law, (kl, log_sobolev) = softmax(model.log_density(GRID[:, None])), bounds.restricted_gaussian(model, 0.7)
        kernel = grid_kernel(law, 0.7)
        starts = [softmax(-((GRID - mean) ** 2) / 2) for mean in np.linspace(-3, 3, 8)]
        worst = max(stats.entropy(start @ kernel, law) / stats.entropy(start, law) for start in starts)
        assert worst <= np.fmin(kl, 1 - log_sobolev)
        assert np.isnan(kl) == (separation > 1)


def test_a_target_beyond_rejection_is_drawn_by_an_inner_chain():
    draws = slsweep.sample(skewed(100), 8, 0, seed=1)
    assert grid_fit(draws, skewed_law()) > UNLIKELY


def test_a_mixture_is_stationary_and_starts_at_its_centres():
    model = three_modes()
    assert fit(slsweep.sample(model, 20000, 60, start="minus", step=2, seed=1), model) > UNLIKELY
    assert slsweep.sample(model, 2, 0, start="plus").values.tolist() == [[2, 0.5]] * 2
    xr.testing.assert_identical(
        slsweep.sample(model, 3, 5, seed=1), slsweep.sample(model, 3, 5, "restricted_gaussian", seed=1)
    )


def half_square(x):
    return (x**2).sum(axis=1) / 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LogConcave(half_square, lambda x: x, 2, 1.5), "convexity is too large"),
        (lambda: LogConcave(half_square, lambda x: 2 * x, 2, 0.5), "not the gradient"),
        (lambda: LogConcave(half_square, lambda x: -x, 2, 0.5), "not the gradient"),
        (lambda: LogConcave(half_square, lambda x: x, 2, 0), "above 0"),
        (lambda: LogConcave(lambda x: (x**2).sum() / 2, lambda x: x, 2, 1), "must return shape"),
        (lambda: LogConcave(lambda x: x @ x / 2, lambda x: x, 2, 1), "raised ValueError"),
        (lambda: Mixture([-1, 1]), "one row a point"),
        (lambda: Mixture([[0, np.nan]]), r"\[0, 1\] is nan"),
        (lambda: Mixture([[0], [1]], -1), "variance"),
        (lambda: Mixture([[0], [1]], 1, [1, -1]), "negative"),
        (lambda: slsweep.sample(three_modes(), dynamics="glauber"), "does not apply"),
        (lambda: slsweep.sample(three_modes(), 4, start=np.zeros((3, 2))), "3 states"),
        (lambda: slsweep.sample(skewed(1), start="plus"), "has none"),
        (lambda: slsweep.measure.mixing(skewed(1)), "not log_concave; for that family, choose from equilibrium"),
    ],
)
def test_bad_targets_and_requests_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
