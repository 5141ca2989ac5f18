"""The sections on models that variable elimination solves."""

import math

import networkx as nx
import numpy as np
import pytest

from slsweep import Hardcore, InputError, Ising, exact, generate, measure
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import EliminatedMoments
from slsweep.measurements.covariance.eliminated import estimated_chi_sg, gap_upper_limit
from slsweep.measurements.equilibrium.eliminated import EliminatedAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import complete
from slsweep.schema.variables import Status
from tests.calibration import ONE_RUN

GRID = generate("square", 4, boundary="open")
SMALL = {
    "ferromagnet": Ising(GRID, 0.5, 0.05),
    "glass": Ising(generate("square", 4, couplings="gaussian", seed=1), 1.5, 0.2),
    "hard squares": Hardcore(GRID, np.linspace(1, 5, 16)),
    "hard hexagons": Hardcore(generate("triangular", 3), 8),
}


@pytest.mark.parametrize("name", SMALL)
def test_equilibrium_agrees_with_enumeration(name):
    model, own = SMALL[name], {"pair": lambda states: states[:, 0] * states[:, 5]}
    measurement = EliminatedAverages(model, Equilibrium(observables=own), elimination_tree(model))
    found = complete(measurement, np.random.SeedSequence(1)).values
    truth = exact.equilibrium_values(model, own)
    exact_ones = {key for key in truth if found[f"{key}_err"] == 0}
    assert exact_ones >= {
        "log_partition",
        *(("density", "compressibility") if "hard" in name else ("energy", "specific_heat")),
    }
    assert exact_ones.isdisjoint({"order", "binder", "susceptibility", "pair"})
    assert ({"order2", "xi"} <= exact_ones) == (name != "glass")
    for key, value in truth.items():
        assert abs(found[key] - value) <= 4 * found[f"{key}_err"] + 1e-11, key


def test_auto_solves_the_critical_torus():
    found = measure.equilibrium(Ising(generate("square", 6), 0.44), seed=1)
    sampled = measure.equilibrium(Ising(generate("square", 6), 0.44), method="sampled", seed=1)
    assert (found.equilibrium_status, found.energy_err) == (Status.CONVERGED, 0)
    assert 0 < abs(found.energy - sampled.energy) < 4 * sampled.energy_err
    assert abs(found.binder - sampled.binder) < 4 * math.hypot(found.binder_err, sampled.binder_err)


@pytest.mark.parametrize("beta", [0, 50, 1000])
def test_a_chain_at_any_temperature(beta):
    found = measure.equilibrium(Ising(generate("path", 100), beta), seed=1)
    assert found.log_partition == pytest.approx((math.log(2) + 99 * np.logaddexp(beta, -beta)) / 100, rel=1e-13)
    assert found.energy == pytest.approx(-0.99 * math.tanh(beta), abs=1e-13)
    assert measure.covariance(Ising(generate("path", 100), beta)).eta == pytest.approx(99 * (beta > 0), abs=1e-9)


def test_the_constant_of_a_qubo_reaches_the_energy_and_log_z():
    dimod = pytest.importorskip("dimod")
    qubo = dimod.BQM(dict.fromkeys(range(30), 1.0), {}, 7.0, "BINARY")
    found = measure.equilibrium(Ising.from_dimod(qubo, 2.0), seed=1)
    assert found.log_partition == pytest.approx(math.log1p(math.exp(-2)) - 14 / 30)
    assert found.energy == pytest.approx(1 / (1 + math.exp(2)) + 7 / 30)


@pytest.mark.parametrize(
    ("model", "status"),
    [
        (Ising(nx.balanced_tree(2, 10), 0.9, 0.05), Status.EXACT),
        (Hardcore(generate("square", 7, boundary="open"), 5), Status.EXACT),
        (Ising(generate("square", 7, boundary="open", couplings="bimodal", seed=1), 3), Status.CONVERGED),
    ],
)
def test_covariance_has_brackets_of_no_width(model, status):
    found = measure.covariance(model, seed=1)
    assert found.covariance_status == status
    assert found.eta_lower == found.eta_upper == pytest.approx(exact.moments(model).eta)
    assert found.chi_sg_err == 0
    assert found.cov_bound.sel(theorem="susceptibility").notnull() == (model.n > 100)
    assert 0 < found.gap_upper <= 1 / (1 + found.eta)


def test_a_frozen_site_of_a_long_strip_leaves_only_eta_open():
    found = measure.covariance(Ising(nx.ladder_graph(2100), 0.2, {0: 1e4}), seed=1)
    assert found.covariance_status == Status.PARTIAL
    assert np.isnan(found.eta)
    assert 1 < found.cov_norm_lower == found.cov_norm_upper < 3
    # One site of 4200 hardly matters, so a short strip that is closed into a ring has nearly the same values.
    ring = exact.moments(Ising(nx.circular_ladder_graph(8), 0.2))
    assert float(found.chi_sg) == pytest.approx(ring.chi_sg, rel=0.01)
    assert float(found.gap_upper) == pytest.approx(ring.gap_upper, rel=0.03)


def test_weights_beyond_double_precision_give_no_values():
    model = Ising(generate("cycle", 30), 1e12, 0.1)
    assert measure.covariance(model).covariance_status == Status.UNCONVERGED
    assert measure.equilibrium(model).equilibrium_status == Status.UNCONVERGED


@pytest.mark.parametrize("name", ["ferromagnet", "glass"])
def test_what_is_sampled_covers_the_truth(name):
    model, rng = SMALL[name], np.random.default_rng(1)
    truth, moments = exact.moments(model), EliminatedMoments(exact.Elimination(model), by_matrix=False)
    value, error = estimated_chi_sg(moments, rng)
    assert abs(value - truth.chi_sg) < 4 * error < truth.chi_sg
    limit = gap_upper_limit(moments, 0.999, rng)
    assert truth.gap_upper < limit < (1.2 * truth.gap_upper if name == "ferromagnet" else moments.gap_upper)


def test_pinnings_are_solved_exactly():
    model = Ising(nx.path_graph(40), 0.8)
    found = measure.covariance(model, pinned_fraction=[0, 0.3], max_sweeps=1, seed=1)
    sampled = measure.covariance(model, pinned_fraction=0.3, sampler="glauber", confidence=ONE_RUN, seed=1)
    assert found.eta_pinned[0] == found.eta
    assert found.eta_pinned_upper[1] - found.eta_pinned_lower[1] < 0.05 * (1 + found.eta_pinned_lower[1])
    assert sampled.eta_pinned_lower < found.eta_pinned[1] < sampled.eta_pinned_upper


@pytest.mark.parametrize("section", [measure.equilibrium, measure.covariance, measure.localization])
def test_the_exact_method_refuses_a_wide_graph(section):
    with pytest.raises(InputError, match="has width 40"):
        section(Ising(generate("square", 40, boundary="open"), 0.3), method="exact")
