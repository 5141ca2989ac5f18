import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep import bounds, exact, thresholds
from slsweep.bounds.spectra import enclosing_interval
from slsweep.models import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.schema.variables import THEOREMS
from tests.exact.reference import random_model


def test_no_bound_is_violated():
    applied = Counter()
    for seed in range(300):
        model = random_model(seed)
        gap, found = exact.gap(model), exact.moments(model)
        curve = exact.distances(exact.GlauberTransition(model))
        assert gap <= found.gap_upper + 1e-12 <= 1 / (1 + found.eta) + 2e-12
        for name, bound in bounds.theorems(model, exact.eta_worst(model)).items():
            applied[name] += 1
            assert bound.gap <= gap + 1e-13, (seed, name)
            assert bound.cov >= found.cov_norm - 1e-13, (seed, name)
            assert bound.t_mix() > 1e15 or curve(round(bound.t_mix() * model.n)) <= 0.25, (seed, name)
            assert all(curve(steps) <= bound.tv(steps / model.n) for steps in (0, 5, 20, 60)), (seed, name)
    assert min(applied[name] for name in THEOREMS) >= 40


@pytest.mark.parametrize("seed", range(12))
def test_tilted_covariances_stay_under_their_bounds(seed):
    model, rng = random_model(seed, ("ferro", "mixed", "gauged")[seed % 3], strength=0.25), np.random.default_rng(seed)
    found = bounds.tilted_cov_bounds(model)
    assert found
    assert ("susceptibility" in found) == (model.network.gauge is not None)
    for tau in (0, 0.3, 0.9):
        for scale in (0, 1, 5):
            tilted = Ising(model.network, (1 - tau) * model.beta, scale * rng.standard_normal(model.n))
            assert exact.moments(tilted).cov_norm <= min(bound.at(tau) for bound in found.values())
    taus, width = np.linspace(0, 0.5, 201), model.beta * np.ptp(bounds.spectrum(model.network))
    for bound in found.values():
        integral = width * np.trapezoid([bound.at(tau) for tau in taus], taus)
        assert integral * (1 - 1e-3) <= -math.log(bound.decay(0.5)) <= integral * 1.02 + 1e-8


@pytest.mark.parametrize(
    ("name", "beta"), [("spectral", 0.125), ("trickle_down", 0.1475), ("dobrushin", 0.2554), ("tree", 0.3466)]
)
def test_ladder_of_the_square_lattice(name, beta):
    def applies(beta):
        model = Ising(generate("square", 64), beta)
        return bounds.uniqueness_ratio(model) < 1 if name == "tree" else name in bounds.theorems(model)

    arguments = (4,) if name in ("dobrushin", "tree") else (-4, 4)
    assert getattr(thresholds, f"{name}_beta")(*arguments) == pytest.approx(beta, abs=5e-5)
    assert applies(beta - 1e-4)
    assert not applies(beta + 1e-4)


def test_values_of_the_formulas():
    values = bounds.theorem_values(Ising(generate("square", 8), 0.1, 0.5))
    spectral, dobrushin = THEOREMS.index("spectral"), THEOREMS.index("dobrushin")
    rarest, rho = 64 * (math.log(2) + 0.4 + 0.1), 4 * math.tanh(0.1)
    assert values["gap_lower"][[spectral, dobrushin]] == pytest.approx([0.2, 1 - rho])
    assert values["cov_bound"][spectral] == pytest.approx(5)
    steps = np.ceil([64 / 0.2 * math.log(8 * rarest), 64 / (1 - rho) * math.log(256)])
    assert values["t_mix_bound"][[spectral, dobrushin]] == pytest.approx(steps / 64)
    assert np.isnan(values["gap_lower"][[4, 5]]).all()


@pytest.mark.parametrize("model", [CurieWeiss(14, 0.9, 0.3), Ising(generate("cycle", 14, couplings="antiferro"), 0.7)])
def test_closed_form_susceptibilities(model):
    truth = exact.moments(Ising(model.network.dense, model.beta)).cov_norm
    assert truth <= bounds.theorems(model)["susceptibility"].cov == pytest.approx(truth)


NETWORKS = [
    generate("honeycomb", 15),
    generate("triangular", 23, couplings="antiferro"),
    generate("square", 24, boundary="open"),
    generate("square", 24, couplings="gaussian", seed=1),
    generate("random_regular", 600, degree=3, seed=1),
    generate("erdos_renyi", 600, degree=2, seed=1),
    generate("tree", 8, degree=3),
    generate("complete", 50),
    SherringtonKirkpatrick(100, 1, seed=1).network,
]


@pytest.mark.parametrize("network", NETWORKS)
def test_spectra_err_outward_and_by_little(network):
    (low, high), truth = bounds.spectrum(network), np.linalg.eigvalsh(network.dense)
    assert 0 <= truth[0] - low < 1e-4
    assert 0 <= high - truth[-1] < 1e-4


def test_an_unconverged_spectrum_is_still_safe():
    n = 50_000
    low, high = enclosing_interval(generate("path", n).csr)
    assert 2 * math.cos(math.pi / (n + 1)) <= min(high, -low) <= max(high, -low) < 2.001


def test_uniqueness_ratio():
    cubic = generate("random_regular", 20, degree=3, seed=1)
    assert bounds.uniqueness_ratio(Hardcore(cubic, 2)) == pytest.approx(0.5)
    assert bounds.uniqueness_ratio(Hardcore(generate("cycle", 9), 100)) == 0
    assert bounds.uniqueness_ratio(Ising(cubic, 0.4)) == pytest.approx(2 * math.tanh(0.4))
    for sign in (1, -1):
        edge = thresholds.tree_field(3, 0.9, antiferro=sign < 0)
        ratios = [bounds.uniqueness_ratio(Ising(sign * cubic.csr, 0.9, edge * k)) for k in (0.99, 1, -1.01)]
        assert ratios[0] > ratios[1] == pytest.approx(1)
        assert ratios[2] < 1


@pytest.mark.parametrize("value", [0, 1e-12, 50, 1000, 1e12])
def test_extreme_parameters_give_valid_bounds_or_none(value):
    for model in Hardcore(generate("cycle", 5), value), Ising(generate("complete", 5), value, 0.1):
        values = bounds.theorem_values(model, exact.eta_worst(model))
        applied = ~np.isnan(values["gap_lower"])
        assert applied.any() or value > 1
        if applied.any():
            assert (values["gap_lower"][applied] <= np.nan_to_num(exact.gap(model)) + 1e-13).all()
            assert (values["cov_bound"][applied] >= exact.moments(model).cov_norm).all()
        assert values["uniqueness_ratio"] >= 0


def test_the_susceptibility_theorem_reaches_as_far_as_elimination():
    for network in generate("square", 8, boundary="open"), generate("tree", 7, degree=3):
        truth = exact.moments(Ising(network, 0.3)).cov_norm
        bound = bounds.theorems(Ising(network, 0.3, 0.2))["susceptibility"]
        assert truth <= bound.cov == pytest.approx(truth)
    strip = Ising(nx.grid_2d_graph(3, 50), 0.4)
    assert bounds.theorems(strip)["susceptibility"].cov == pytest.approx(exact.moments(strip).cov_norm)
    assert "susceptibility" not in bounds.theorems(strip, most_work=1000)


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_by_self_avoiding_walks_holds_against_exact_gaps_covariances_and_curves(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    degree, signs = (1, 2, 3, 4, 5, 7)[seed % 6], rng.choice([-1, 1], 8)
    sizes = np.triu(rng.uniform(0.5 if seed < 6 else 1, 1, (8, 8)), 1)
    couplings = (
        generate("random_regular", 8, degree=degree, seed=seed).dense * (sizes + sizes.T) * np.outer(signs, signs)
    )
    model = Ising(couplings, np.arctanh(rng.uniform(0.3, 0.98) / max(degree - 1, 1)), rng.normal(0, seed % 3, 8))
    exactly = bounds.theorems(model)["susceptibility"]
    monkeypatch.setattr(bounds.tilts, "_by_exact_norms", lambda *_: None)
    bound = bounds.theorems(model)["susceptibility"]
    assert 0 < bound.gap <= exact.gap(model)
    assert exact.moments(model).cov_norm <= exactly.cov <= bound.cov
    curve = slsweep.measure.mixing(model, times=[0, 2, 8, 32, 128]).squeeze()
    assert (curve.tv_lower <= bound.tv(curve.time)).all()
    assert curve.t_mix_upper <= bound.t_mix()
    tilted, taus = bounds.tilted_cov_bounds(model)["susceptibility"], np.linspace(0, 0.7, 2001)
    integral = np.trapezoid([tilted.at(tau) for tau in taus], taus) * model.beta * np.ptp(np.linalg.eigvalsh(couplings))
    assert -np.log(tilted.decay(0.7)) == pytest.approx(integral, rel=1e-3)


def test_a_large_ferromagnet_has_a_mixing_time_up_to_tree_uniqueness_and_no_further():
    lattice = generate("square", 100)
    assert 0 < bounds.theorems(Ising(lattice, 0.34, 0.1))["susceptibility"].t_mix() < 1e9
    assert not bounds.theorems(Ising(lattice, 0.347))
    assert not bounds.theorems(Ising(generate("square", 100, couplings="bimodal", seed=1), 0.34))


@pytest.mark.parametrize("unit", [1e-21, 1e9])
def test_the_theorems_do_not_depend_on_the_unit_of_energy(unit):
    couplings = generate("cycle", 8).dense
    plain, scaled = (bounds.theorems(Ising(size * couplings, 0.5 / size)) for size in (1, unit))
    assert "susceptibility" in plain
    assert {name: bound.gap for name, bound in scaled.items()} == pytest.approx(
        {name: bound.gap for name, bound in plain.items()}
    )
