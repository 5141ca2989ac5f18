import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import slsweep
from slsweep import InputError, Polytope, localization

CORNERS = [[0, 0], [3, 1], [4, 3], [1, 2.5]]


def grid_inside(body):
    axes = np.meshgrid((np.arange(1200) + 0.5) / 300, (np.arange(900) + 0.5) / 300)
    points = np.stack(axes, axis=-1).reshape(-1, 2)
    return points[np.isfinite(body.log_density(points))]


@pytest.mark.parametrize(("tilt", "time"), [([0, 0], 0), ([2, -1], 0), ([3, 1], 1.5), ([150, -20], 50), ([-5, -1], 5)])
def test_posteriors_match_a_quadrature_even_far_outside(tilt, time):
    body, rng = Polytope.from_vertices(CORNERS), np.random.default_rng(1)
    points = grid_inside(body)
    logs = points @ tilt - time / 2 * (points**2).sum(axis=1)
    tilts = np.tile(np.array(tilt, float), (4000, 1))
    draws = body.posterior_draws(tilts, time, rng)
    for power in (1, 2):
        error = (draws**power).std(axis=0) / np.sqrt(4000)
        assert (abs((draws**power).mean(axis=0) - softmax(logs) @ points**power) < 5 * error).all()
    mass = body.log_mass(tilts[:50], time, rng)
    assert abs(mass.value.mean() - logsumexp(logs) + np.log(len(points))) < mass.error.mean() < 0.25


@pytest.mark.parametrize("control", [None, [[1, 0.5], [0, 1]]])
def test_the_process_ends_uniformly_on_the_body(control):
    triangle = Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
    ends = localization.tilt_sde(triangle, paths=300, steps=30, control=control, seed=1).end.values
    assert stats.kstest(ends[:, 0], stats.beta(1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(ends[:, 0], stats.uniform.cdf).pvalue < 1e-3


def test_restricted_gaussian_dynamics_spreads_over_the_body():
    states = slsweep.sample(Polytope([[2], [-1]], [6, -1]), chains=500, sweeps=20, start=[1.1], seed=1)
    assert stats.kstest(states.values.ravel(), stats.uniform(1, 2).cdf).pvalue > 1e-3


def test_a_body_has_equilibrium_averages():
    found = slsweep.measure.equilibrium(Polytope([[2], [-1]], [6, -1]), seed=1)
    assert abs(found.order - 2) < 5 * found.order_err < 0.1


@pytest.mark.parametrize(
    ("normals", "offsets", "cause"),
    [
        ([[1, 0], [-1, 0], [0, 1]], [1, 1, 1], "unbounded"),
        ([[1], [-1]], [0, -1], "no interior"),
        ([[1], [-1]], [0, 0], "no interior"),
        ([[1], [0]], [1, 1], "all 0"),
        ([[1], [-1]], [1], "one finite number for each"),
    ],
)
def test_bad_bodies_are_refused(normals, offsets, cause):
    with pytest.raises(InputError, match=cause):
        Polytope(normals, offsets)
