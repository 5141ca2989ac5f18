"""Transitions of first order, and continuous ones beside them, on exact moments of mean-field models."""

import numpy as np
import pytest
from scipy.special import gammaln

from slsweep.analysis import summary_lines, transitions
from tests.analysis.synthetic import mean_field, opposed_fields, opposed_fields_transition

SIZES = (64, 128, 256, 512)
SPAN = np.linspace(0.8, 1.25, 41)


def assert_first_order(found, critical, latent_heat):
    assert found.verdict == "first_order"
    assert abs(found.critical - critical) < 2 * found.critical_err < 0.01 * critical
    assert abs(found.latent_heat - latent_heat) < 2 * found.latent_heat_err < 0.5 * latent_heat
    assert np.isnan([found.nu, found.gamma_over_nu]).all()


@pytest.mark.parametrize("field", [0.47, 0.485])
def test_opposed_fields_beyond_the_tricritical_point_give_the_place_and_the_latent_heat(field):
    critical, latent_heat = opposed_fields_transition(field)
    ds = opposed_fields(critical * SPAN, SIZES, field)
    assert_first_order(transitions(ds), critical, latent_heat)
    assert "of first order, latent heat per site = 0.03" in summary_lines(ds)[0]


@pytest.mark.parametrize("field", [0.445, 0.45])
def test_crossings_that_turn_back_near_the_tricritical_point_are_not_extrapolated(field):
    critical, _ = opposed_fields_transition(field)
    found = transitions(opposed_fields(critical * SPAN, (32, 64, 128, 256), field))
    assert found.verdict == "bracketed"
    assert abs(found.critical - critical) < 2 * found.critical_err


def test_the_three_state_potts_model_on_the_complete_graph_is_of_first_order():
    """With the energy -Σ N_k²/2n for the counts N_k of the states, β_c is 4 log 2 and the latent heat is 1/12."""

    def states(n):
        first, second = np.triu_indices(n + 1)
        counts = np.array([first, second - first, n - second])
        squares = np.square(counts / n).sum(axis=0)
        return (3 * squares - 1) / 2, -n * squares / 2, -gammaln(counts + 1).sum(axis=0)

    ds = mean_field(np.linspace(2.7, 2.85, 41), (200, 400, 800, 1600), states)
    assert_first_order(transitions(ds), 4 * np.log(2), 1 / 12)


@pytest.mark.parametrize(("field", "critical"), [(0.0, 1), (0.3, 1.1164), (0.42, 1.3682)])
def test_a_continuous_transition_has_exponents_and_no_latent_heat(field, critical):
    found = transitions(opposed_fields(critical * SPAN, SIZES, field))
    assert found.verdict == "found"
    assert found.critical.item() == pytest.approx(critical, rel=0.002)
    assert found.latent_heat.isnull()


def test_crossings_that_turn_round_near_the_tricritical_point_do_not_pass_for_converged():
    critical, _ = opposed_fields_transition(0.45)
    found = transitions(opposed_fields(1.003 * critical * SPAN, SIZES, 0.45))
    assert abs(found.critical - critical) < 2 * found.critical_err
