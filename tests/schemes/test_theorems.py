"""The schemes' gap bounds against exact gaps, and their exact kernels against closed forms."""

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import slsweep
from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, exact
from slsweep.chains.packed import aligned_zeros, random_bits
from slsweep.dynamics import DynamicsSettings, make_dynamics
from slsweep.kernels.localization.channels import add_noise
from slsweep.models import generate
from slsweep.schema.variables import Status
from slsweep.schemes import linear
from slsweep.schemes.dynamics import SchemeDynamics
from slsweep.schemes.linear import Gaussian
from tests.calibration import ONE_RUN
from tests.oracle import FIVE_SIGMA, irregular, small_models, weighted


def make(name, model, **settings):
    return make_dynamics(model, DynamicsSettings(dynamics=name, **settings))


def gap(rule):
    return exact.gap_of(rule.transition())


def assert_theorem_holds(rule):
    transition, (bound,) = rule.transition(), rule.theorems()
    assert 0 < bound.gap <= exact.gap_of(transition) * (1 + 1e-9)
    distance = exact.distances(transition)
    for steps in (1, 3, 10, 30):
        assert distance(steps) <= bound.tv(steps / rule.steps_per_sweep) + 1e-9


def planted_gap(scheme, time, paths=40_000):
    """The gap of exact draws, from the mean over planted observations of the posterior's outer square."""
    rng = np.random.default_rng(0)
    (observation,) = scheme.observe(scheme.draw(paths, rng), [time], rng)
    laws = np.concatenate(list(scheme.laws(observation)))
    root = np.sqrt(laws.mean(axis=0))
    return 1 - np.linalg.eigvalsh(laws.T @ laws / paths / np.outer(root, root))[-2]


@pytest.mark.parametrize("tau", [0.3, 1.0])
@pytest.mark.parametrize(
    "model",
    [
        CurieWeiss(8, 0.5),
        CurieWeiss(7, 1.5, 0.1),
        SherringtonKirkpatrick(3, 0.5, 0.4, seed=1),
        SherringtonKirkpatrick(4, 0.3, seed=2),
        Ising(generate("path", 4, couplings="gaussian", seed=1), 0.3, 0.5),
    ],
)
def test_the_gaussian_bound_holds(model, tau):
    assert_theorem_holds(make("gaussian", model, tau=tau, inner_sweeps="exact"))


@pytest.mark.parametrize("by_edge", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_gaussian_bound_holds_beyond_quadrature(seed, by_edge):
    model = Ising(weighted(irregular(6, seed), np.random.default_rng(seed).standard_normal), 0.12, 0.5)
    scheme = Gaussian(model, by_edge)
    for tau in (0.4, 1.0):
        assert 0.2 < scheme.kept_variance(tau) < planted_gap(scheme, tau)


def test_quadrature_agrees_with_planted_observations():
    model = SherringtonKirkpatrick(3, 0.8, 0.4, seed=1)
    assert gap(make("gaussian", model)) == pytest.approx(planted_gap(Gaussian(model), 1.0), abs=0.01)


def test_quadrature_has_converged_even_for_a_tiny_gap(monkeypatch):
    models = SherringtonKirkpatrick(3, 1.5, 0.4, seed=1), CurieWeiss(8, 6.0)
    gaps = [gap(make("gaussian", model)) for model in models]
    monkeypatch.setattr(linear, "SPACING", 0.2)
    assert gaps == pytest.approx([gap(make("gaussian", model)) for model in models], rel=1e-7, abs=0)
    assert gaps[1] < 1e-8


def test_observing_by_edge_breaks_the_spectral_bound_and_gets_a_weaker_one():
    scheme = Gaussian(CurieWeiss(6, 0.5), by_edge=True)
    found = planted_gap(scheme, 1.0)
    assert found == pytest.approx(0.419, abs=0.01)
    assert SchemeDynamics(scheme, 1.0, 4).theorems()[0].gap < found < 0.5 <= gap(make("gaussian", scheme.model))


def test_inner_sweeps_get_no_theorem_and_approach_the_exact_draw():
    model = SherringtonKirkpatrick(3, 0.3, seed=1)
    for name, settings in ("gaussian", {"tau": 0.3}), ("restricted_gaussian", {}), ("field", {}):
        rules = [make(name, model, inner_sweeps=sweeps, **settings) for sweeps in (1, 4, 64, "exact")]
        gaps = [gap(rule) for rule in rules]
        assert gaps[0] < gaps[1] < gaps[2] == pytest.approx(gaps[3], abs=1e-9)
        assert all(rule.theorems() == [] for rule in rules[:3])


@pytest.mark.parametrize("step", [0.5, 5.0])
def test_the_restricted_gaussian_bound_holds(step):
    model = SherringtonKirkpatrick(3, 0.4, 0.3, seed=1)
    assert_theorem_holds(make("restricted_gaussian", model, step=step, inner_sweeps="exact"))


@pytest.mark.parametrize("name", ["irregular, site fields", "real couplings", "curie-weiss", "hardcore irregular"])
def test_the_block_bound_holds_and_single_sites_are_glauber(name):
    model = small_models()[name]
    for size in (1, 2, 4, model.n):
        assert_theorem_holds(make("block", model, block_size=size))
    assert gap(make("block", model, block_size=1)) == pytest.approx(exact.gap(model))
    assert gap(make("block", model, block_size=16)) == pytest.approx(1)


@pytest.mark.parametrize(("theta", "fugacity"), [(0.5, 1.0), (0.1, 3.0), (1.0, 2.0)])
def test_field_dynamics_without_edges_has_its_closed_form(theta, fugacity):
    rule = make("field", Hardcore(nx.empty_graph(4), fugacity), theta=theta, inner_sweeps="exact")
    assert gap(rule) == pytest.approx(theta * (1 + fugacity) / (1 + theta * fugacity))


@pytest.mark.parametrize("beta", [0.3, 20.0])
def test_swendsen_wang_on_one_edge_has_its_closed_form(beta):
    assert gap(make("swendsen_wang", Ising(nx.path_graph(2), beta))) == pytest.approx((1 + np.exp(-2 * beta)) / 2)


def test_the_vector_normals_are_standard_and_independent():
    values = aligned_zeros((60_000, 64), np.float32)
    add_noise(values, random_bits(np.random.default_rng(0), (64,)), 1.0, aligned_zeros((64,), np.float32))
    edges = np.r_[-np.inf, np.linspace(-4.5, 4.5, 91), np.inf]
    expected = values.size * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(values, edges)[0], expected).pvalue > FIVE_SIGMA
    for power in (1, 2):
        assert np.abs(np.corrcoef(values.T**power) - np.eye(64)).max() < 5.5 / np.sqrt(len(values))


def test_mixing_is_exact_on_small_models_and_says_what_does_not_apply():
    names = ["gaussian", "field", "block", "swendsen_wang", "restricted_gaussian"]
    ds = slsweep.measure.mixing(Hardcore(generate("cycle", 6), 1.0), dynamics=names, theta=[0.2, 0.8], seed=1)
    assert (ds.mixing_status.sel(dynamics=["field", "block"]) == Status.EXACT).all()
    assert (ds.mixing_status.drop_sel(dynamics=["field", "block"]) == Status.NOT_APPLICABLE).all()
    slow, quick = ds.t_rel.sel(dynamics="field").values
    assert slow > 2 * quick


@pytest.mark.parametrize("dynamics", ["gaussian", "field", "block", "swendsen_wang"])
def test_sampled_mixing_brackets_the_exact(dynamics):
    model = CurieWeiss(7, 1.3, 0.05)
    true, found = (
        slsweep.measure.mixing(
            model, dynamics=dynamics, method=method, precision=0.05, confidence=ONE_RUN, seed=1
        ).squeeze()
        for method in ("exact", "sampled")
    )
    assert found.t_mix_lower <= true.t_mix_upper <= found.t_mix_upper
    assert (found.t_mix_upper < np.inf) == (dynamics != "swendsen_wang")
    both = (found.tv_lower.notnull() & true.tv_lower.notnull()).values
    assert both.sum() > 1
    assert (found.tv_lower <= true.tv_upper + 1e-9).values[both].all()
    assert (found.tv_upper >= true.tv_lower - 1e-9).values[both].all()
    assert 0.8 * true.t_rel < found.t_rel < true.t_rel + 4 * found.t_rel_err
