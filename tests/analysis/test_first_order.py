"""Transitions of first order, and continuous ones beside them, in mean-field models with exact answers."""

import numpy as np
import pytest
from scipy.special import gammaln

import slsweep
from benchmarks import verdict_models, verdicts
from slsweep.analysis import summary_lines, transitions
from slsweep.analysis.energy_peaks import TwoPeaks, show_coexistence
from slsweep.schema.variables import Status
from tests.analysis.synthetic import CRITICAL, mean_field, opposed_fields, opposed_fields_transition, scaling_sweep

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


@pytest.mark.parametrize("graph", ["complete", "file"])
@pytest.mark.parametrize("field", [0.445, 0.45])
def test_crossings_that_turn_back_near_the_tricritical_point_are_not_extrapolated(field, graph):
    critical, _ = opposed_fields_transition(field)
    ds = opposed_fields(critical * SPAN, (32, 64, 128, 256), field)
    found = transitions(ds.assign_coords(graph=graph, random_field=field))
    assert found.verdict == "bracketed"
    assert abs(found.critical - critical) < 2 * found.critical_err


def test_a_lattice_whose_window_narrows_too_fast_has_exponents_only_if_first_order_is_impossible():
    """The synthetic lattice has ν = 0.8 in two dimensions, which lies between the Ising model's and the tricritical."""
    ds = scaling_sweep(CRITICAL * np.linspace(0.8, 1.2, 41))
    assert transitions(ds).verdict == "found"
    frustrated = ds.assign_coords(next_coupling=-0.2)
    assert transitions(frustrated).verdict == "bracketed"
    assert transitions(frustrated.assign_coords(order_parameter="stripe")).verdict == "found"


def test_noisy_sweeps_of_weak_first_order_transitions_are_located_without_exponents():
    numbers = [verdicts.FIRST_TRICRITICAL + number for number in (0, 1)]
    assert all(verdicts.specimen(number)[1].truth.first_order for number in numbers)
    table = verdicts.solved_runs(numbers, runs=6)
    assert not table.wrong.any()
    assert (table.verdict == "bracketed").sum() >= 6


PAIRS = verdict_models.paired_sites(np.random.default_rng(0), repulsions=(0.33, 0.33))
PAIRS_LATENT_HEAT = 0.1278  # the jump of the energy between the two minima of the free energy


@pytest.fixture(scope="module")
def sampled_pairs(tmp_path_factory):
    model = {"function": PAIRS.model, "size": [32, 64, 128], "beta": np.linspace(1.9, 2.6, 8).round(1).tolist()}
    return slsweep.run({"model": model}, tmp_path_factory.mktemp("pairs") / "a.zarr", workers=0, report=False)


def test_the_two_peaks_of_the_energy_need_no_crossing(sampled_pairs):
    found = transitions(sampled_pairs.assign(binder_err=10 + sampled_pairs.binder_err).drop_vars("specific_heat"))
    assert (found.verdict, found.using) == ("first_order", "energy")
    assert abs(found.critical - PAIRS.centre) < 2 * found.critical_err < 0.1 * PAIRS.centre
    assert abs(found.latent_heat - PAIRS_LATENT_HEAT) < 2 * found.latent_heat_err < 0.4 * PAIRS_LATENT_HEAT


def test_a_steep_curve_is_not_interpolated_across_a_point_that_did_not_converge(sampled_pairs):
    whole = transitions(sampled_pairs)
    assert (whole.verdict, whole.using) == ("first_order", "binder")
    converged = ~((sampled_pairs["size"] == 128) & sampled_pairs.beta.isin([2.2, 2.3, 2.4]))
    status = sampled_pairs.equilibrium_status.where(converged, Status.UNCONVERGED)
    found = transitions(sampled_pairs.where(converged).assign(equilibrium_status=status))
    assert abs(found.critical - PAIRS.centre) < 2 * found.critical_err
    assert found.critical_err > 3 * whole.critical_err


@pytest.mark.parametrize(
    ("distance", "depth", "coexist"), [(0.2, 2.0, True), (0.2, 1.05, False), (0.2 * 4**-0.25, 2.0, False)]
)
def test_the_dip_must_deepen_while_the_peaks_stay_apart(distance, depth, coexist):
    smaller = TwoPeaks(sites=64, beta=1, beta_err=0, distance=0.2, distance_err=0, depth=1, depth_err=0.03)
    assert show_coexistence(smaller, smaller._replace(sites=256, distance=distance, depth=depth)) == coexist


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
