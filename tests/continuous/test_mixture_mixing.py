"""`[mixing]` of mixtures: exact curves against a dense grid, and sampled brackets against exact curves."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from slsweep import InputError, Mixture, measure
from slsweep.measurements import plan
from slsweep.measurements.mixing.mixture_bounds import MixtureBounds
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import complete
from slsweep.schema.variables import Status
from slsweep.store.checkpoints import pack, unpack_untrusted
from tests.calibration import ONE_RUN
from tests.continuous.targets import grid_kernel, three_modes

LINE, WEIGHTS = np.array([-2.0, 0.5, 2.0]), np.array([0.2, 0.3, 0.5])
TIMES = [1, 2, 3, 7, 20]


def mixing(model, **keys):
    return measure.mixing(model, seed=1, confidence=ONE_RUN, **keys).squeeze()


def assert_brackets(sampled, exact, tolerance=0):
    both = sampled.tv_lower.notnull() & exact.tv_lower.notnull()
    assert both.sum() > 100
    assert (sampled.tv_lower[both] <= exact.tv_upper[both] + tolerance).all()
    assert (sampled.tv_upper[both] >= exact.tv_lower[both] - tolerance).all()


@pytest.mark.parametrize(("start", "chances"), [("plus", [[0, 0, 1]]), ("random", [WEIGHTS]), ("worst", np.eye(3))])
def test_exact_curves_match_a_dense_grid_in_the_plane(start, chances):
    grid, step, variance = np.linspace(-6, 6, 601), 0.7, 0.3
    law = softmax(Mixture(LINE[:, None], variance, WEIGHTS).log_density(grid[:, None]))
    kernel, r = grid_kernel(law, step, grid), variance / (variance + step)
    target, truth = np.outer(law, softmax(-(grid**2) / (2 * variance))), []
    for time in TIMES:
        along = chances @ np.linalg.matrix_power(kernel, time)[np.searchsorted(grid, LINE - 1e-9)]
        across = softmax(-(grid**2) / (2 * variance * (1 - r ** (2 * time))))
        truth.append(max(np.abs(np.outer(row, across) - target).sum() / 2 for row in along))
    ds = mixing(Mixture(np.outer(LINE, [0.6, 0.8]) + 5, variance, WEIGHTS), step=step, start=start, times=TIMES)
    assert ds.mixing_status == Status.EXACT
    np.testing.assert_allclose([ds.tv_lower, ds.tv_upper], [truth, truth], atol=3e-5)
    assert 1 / ds.t_rel == pytest.approx(1 - np.linalg.eigvalsh(np.sqrt(kernel * kernel.T))[-2], rel=1e-7)


@pytest.mark.parametrize("separation", [1, 5, 21])
def test_two_points_have_the_gap_of_their_channel_however_small(separation):
    seen = np.linspace(-40, 40, 400001)
    gap = np.trapezoid(
        stats.norm.pdf(seen, separation) * 2 / (1 + np.exp(np.minimum(2 * separation * seen, 700))), seen
    )
    ds = mixing(Mixture.two_modes(3, separation, variance=0))
    assert 1 / ds.t_rel == pytest.approx(gap, rel=1e-7)
    assert ds.t_mix_upper == pytest.approx(np.ceil(np.log(0.5) / np.log1p(-gap)), rel=1e-7)
    assert ds.tv_upper[0] == 0.5


def test_an_epsilon_below_what_quadrature_resolves_is_bracketed():
    ds = mixing(Mixture.two_modes(1, 8), epsilon=1e-15)
    assert ds.mixing_status == Status.PARTIAL
    assert ds.t_mix_lower < ds.t_rel * np.log(0.5e15) < ds.t_mix_upper


def test_one_gaussian_mixes_in_the_logarithm_of_its_dimension():
    ds = mixing(Mixture(np.zeros((1, 10000))), step=0.1, times=[20, 30])
    reached = 1 - 1.1 ** (-2 * ds.time.values)
    cut = -10000 * np.log(reached) / (1 / reached - 1)
    np.testing.assert_allclose(
        ds.tv_upper, stats.chi2.cdf(cut / reached, 10000) - stats.chi2.cdf(cut, 10000), rtol=1e-8
    )


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (Mixture(np.zeros((1, 5)), 2), {"step": 0.3}),
        (Mixture.two_modes(16, 2.5), {"start": "random"}),
        (Mixture(LINE[:, None], 0.3, WEIGHTS), {"step": 0.7}),
        (Mixture([[0, 1], [0, 1], [3, 1]], 0), {"start": "plus"}),
    ],
    ids=str,
)
def test_sampled_brackets_hold_the_exact_curve(model, keys):
    exact, sampled = mixing(model, **keys), mixing(model, method="sampled", precision=0.02, **keys)
    assert (exact.mixing_status, sampled.mixing_status) == (Status.EXACT, Status.CONVERGED)
    assert_brackets(sampled, exact, 1e-5)
    assert exact.t_mix_lower / 2 <= sampled.t_mix_lower <= exact.t_mix_lower <= sampled.t_mix_upper < 4 * exact.t_rel
    assert abs(sampled.t_rel - exact.t_rel) < 5 * sampled.t_rel_err <= 0.1 * sampled.t_rel


def test_a_cloud_in_the_plane_matches_its_own_matrix():
    cloud, grid = three_modes(0), np.linspace(-10, 10, 201)
    nodes = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 1, 2)
    logs = -((nodes - cloud.centres) ** 2).sum(axis=2) / 2
    kernel = softmax(logs, axis=0).T @ softmax(logs + np.log(cloud.weights), axis=1)
    truth = [np.abs(np.linalg.matrix_power(kernel, time) - cloud.weights).sum(axis=1).max() / 2 for time in TIMES]
    ds = mixing(cloud, times=TIMES, precision=0.02)
    assert ((ds.tv_lower <= truth) & (truth <= ds.tv_upper) & (ds.tv_upper - ds.tv_lower < 0.15)).all()
    assert abs(ds.t_rel - 1 / (1 - np.sort(np.linalg.eigvals(kernel))[-2])) < 5 * ds.t_rel_err


@pytest.mark.parametrize("start", ["worst", "plus"])
def test_the_theorems_alone_bracket_a_chain_that_is_stuck(start):
    model = Mixture([[-9, 0], [-8, 0], [8, 0], [10, 0]], 1)
    exact, sampled = mixing(model, start=start), mixing(model, start=start, method="sampled")
    assert sampled.mixing_status == Status.PARTIAL
    assert np.isnan(sampled.t_rel)
    assert exact.t_mix_lower / 100 < sampled.t_mix_lower <= exact.t_mix_lower <= sampled.t_mix_upper < np.inf
    assert_brackets(sampled, exact)


def test_a_slow_centre_that_equilibrium_never_visits_voids_the_relaxation_time():
    model = Mixture([[0.0], [9.0]], 1, [1, 1e-6])
    exact, sampled = mixing(model), mixing(model, method="sampled", precision=0.05)
    assert exact.t_rel > 4
    assert sampled.mixing_status == Status.PARTIAL
    assert np.isnan(sampled.t_rel)
    assert sampled.t_mix_lower <= exact.t_mix_lower <= sampled.t_mix_upper


def test_a_short_budget_leaves_a_valid_partial_bracket():
    ds = mixing(Mixture.two_modes(2, 4), method="sampled", max_sweeps=50)
    assert ds.mixing_status == Status.PARTIAL
    assert 50 < ds.t_mix_lower <= mixing(Mixture.two_modes(2, 4)).t_mix_lower <= ds.t_mix_upper
    assert np.isnan(ds.t_rel)


def test_a_run_from_checkpoints_equals_a_straight_one():
    settings, seed = Mixing(precision=0.03).for_family("mixture"), np.random.SeedSequence(1)
    state = plan(three_modes(), settings).start(seed, 0)
    while not (measurement := plan(three_modes(), settings)).done(state):
        state = unpack_untrusted(pack(measurement.advance(state)))
    np.testing.assert_equal(measurement.finish(state).values, complete(measurement, seed).values)


def test_what_does_not_apply_says_so():
    assert mixing(three_modes(), dynamics="glauber").mixing_status == Status.NOT_APPLICABLE
    with pytest.raises(InputError, match="one line"):
        mixing(three_modes(), method="exact")


@pytest.mark.parametrize("separation", [3, 8, 15])
def test_a_bottleneck_bounds_the_relaxation_time_from_below(separation):
    model = Mixture(separation * LINE[:, None], 1, WEIGHTS)
    limit = max(MixtureBounds(model, Mixing(dynamics="gaussian"))._relaxation_limits())
    t_rel = mixing(model).t_rel
    assert t_rel / 50 < limit < t_rel


def test_a_relaxation_time_beyond_the_exact_gap_is_bounded_as_the_mixing_time_is():
    ds = mixing(Mixture([[-40.0], [40.0]], 1))
    assert ds.t_rel.isnull()
    assert ds.t_rel_lower > ds.t_mix_lower > 1e100
