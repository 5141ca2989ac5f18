"""Hidden phases: known states, annealed starts, and the guarantee that says what was ruled out."""

import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate, measure
from slsweep.chains.packed import unpack
from slsweep.sampling.starts import opposed_starts, prove_mixing
from slsweep.schema.variables import GUARANTEES, Status
from tests.oracle import FIVE_SIGMA, p_value, small_models


def wishart(n, constraints, renamed=True):
    """The planted ensemble of Hamze and others: its couplings, and the planted ground state."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((n, constraints))
    rows = normal - normal.mean(axis=0)
    planted = rng.choice([-1.0, 1.0], n) if renamed else np.ones(n)
    couplings = -rows @ rows.T / (n - 1) * np.outer(planted, planted)
    np.fill_diagonal(couplings, 0)
    return couplings, planted


def outcome(section, model, **keys):
    found = getattr(measure, section)(model, **{"seed": 1, "method": "sampled"} | keys).squeeze()
    return Status(int(found[f"{section}_status"])), GUARANTEES[int(found[f"{section}_guarantee"])]


@pytest.mark.parametrize("section", ["equilibrium", "covariance", "localization"])
def test_a_known_state_in_a_phase_of_its_own_withholds_the_point(section):
    couplings, planted = wishart(128, 96)
    model = Ising(couplings, 6.0, known_states=planted)
    keys = {"paths": 2, "progress": [0.1]} if section == "localization" else {}
    assert outcome(section, model, max_sweeps=1500, **keys) == (Status.UNCONVERGED, "none")


@pytest.mark.parametrize("renamed", [False, True])
def test_a_phase_that_no_chain_finds_is_only_checked_whatever_its_spins_are_called(renamed):
    model = Ising(wishart(192, 96, renamed)[0], 5.0)
    assert outcome("equilibrium", model, max_sweeps=4000) == (Status.CONVERGED, "checked")


def test_annealing_finds_a_planted_phase_that_the_chains_do_not_nucleate():
    """Chains from random starts all stay in the liquid, whose energy is 30% too high."""
    model = Ising(wishart(400, 480)[0], 2.2)
    assert outcome("equilibrium", model, max_sweeps=400) == (Status.UNCONVERGED, "none")


def test_of_too_many_known_states_every_distinct_phase_is_a_start():
    rng = np.random.default_rng(0)
    phases = rng.choice([-1, 1], (5, 60))
    known = phases[np.r_[np.zeros(95, int), 0:5]] * np.where(rng.random((100, 60)) < 0.02, -1, 1)
    model = SherringtonKirkpatrick(60, 1.0, seed=1, known_states=known)
    starts = unpack(opposed_starts(model, 64, rng)[0], model.values)
    assert ((starts @ phases.T).max(axis=0) > 48).all()


@pytest.mark.parametrize(
    ("model", "guarantee"),
    [
        (Ising(generate("square", 12), 0.25), "proved"),
        (Ising(generate("square", 12), 1.0, 2.0), "proved"),
        (Hardcore(generate("random_regular", 60, degree=3, seed=1), 1.0), "proved"),
        (SherringtonKirkpatrick(48, 0.15, seed=1), "proved"),
        (SherringtonKirkpatrick(48, 0.6, seed=1), "checked"),
        (Ising(generate("square", 12), 0.6), "checked"),
    ],
)
@pytest.mark.parametrize("section", ["equilibrium", "covariance"])
def test_mixing_is_proved_by_a_coupling_or_a_theorem(section, model, guarantee):
    assert outcome(section, model, max_sweeps=5000)[1] == guarantee


@pytest.mark.parametrize(("beta", "guarantee"), [(0.2, "proved"), (0.7, "checked")])
def test_localization_has_the_guarantee_of_its_weakest_run(beta, guarantee):
    keys = {"paths": 2, "progress": [0.1], "precision": 0.5}
    assert outcome("localization", Ising(generate("square", 6), beta), **keys)[1] == guarantee


def test_exact_values_are_proved():
    assert outcome("equilibrium", Ising(nx.path_graph(5), 3.0), method="exact") == (Status.EXACT, "proved")


@pytest.mark.parametrize("name", ["signs and a field", "real couplings", "hardcore irregular"])
def test_states_that_forgot_their_start_are_near_the_law(name):
    model, rng = small_models(scale=0.5)[name], np.random.default_rng(0)
    states = np.concatenate([unpack(prove_mixing(model, 512, rng).bits[0], model.values) for _ in range(30)])
    assert p_value(states, slsweep.exact.probabilities(model)) > FIVE_SIGMA
    assert p_value(states, slsweep.exact.probabilities(small_models(scale=0.8)[name])) < FIVE_SIGMA
