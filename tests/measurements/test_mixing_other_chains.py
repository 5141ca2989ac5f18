"""`[mixing]` of chains that are not reversible, that have negative eigenvalues, or that a user wrote."""

import math

import numpy as np
import pytest

import slsweep
from benchmarks.mixing_own_chains import SWEEPS, by_neighbours, compared, manual, with_beta_times
from slsweep import Ising, exact, generate
from slsweep.measurements.mixing.curves import from_few_crossings
from slsweep.measurements.mixing.schema import DRIFT_STATISTICS
from slsweep.schema.variables import Status
from tests.exact.reference import random_model
from tests.measurements.test_mixing_sampled import holds, mixing


@pytest.mark.parametrize("name", SWEEPS)
def test_the_chains_of_the_manual_are_bracketed(name):
    found = compared(name, 48, precision=0.05, confidence=0.999)
    assert found["held"]
    assert found["has_upper"] == 1
    assert found["t_rel_held"]
    assert abs(found["errors"]) < 4
    assert found["drift"] < 6


@pytest.mark.parametrize(("name", "number"), [("metropolis", 1006), ("ordered_scan", 1011)])
def test_the_error_covers_a_chain_that_forgets_within_two_sweeps(name, number):
    """Sampling noise alone would put these two times more than five errors below the exact ones."""
    found = compared(name, number, precision=0.05)
    assert found["t_rel"] < 1.5
    assert abs(found["errors"]) < 2
    assert found["relative_error"] < 0.05


def test_opposite_copies_of_a_flipping_chain_still_meet():
    model = slsweep.CurieWeiss(6, 1.5)
    found = mixing(model, dynamics="metropolis", start="plus", method="sampled", precision=0.1, confidence=0.999)
    assert holds(found, mixing(model, dynamics="metropolis", start="plus"))
    assert found.t_mix_upper < 10 * found.t_mix_lower


def without_the_field(model, states, rng):
    return manual()["metropolis"](Ising(model.network, model.beta), states, rng)


@pytest.mark.parametrize(
    ("model", "step", "statistic"),
    [
        (Ising(generate("cycle", 10), 0.4), with_beta_times(0.5, by_neighbours), "energy"),
        (Ising(generate("cycle", 1000), 0.4), with_beta_times(0.9, by_neighbours), "energy"),
        (Ising(generate("cycle", 10), 0.1, np.eye(10)[3] * 2), without_the_field, "site_mean"),
    ],
)
def test_a_chain_that_does_not_keep_the_measure_gets_no_times(model, step, statistic, caplog):
    found = mixing(model, dynamics=step)
    assert found.mixing_status == Status.UNCONVERGED
    assert DRIFT_STATISTICS[found.stationarity_statistic.item()] == statistic
    assert found.stationarity_drift > 6.5
    assert found[["t_mix_lower", "t_mix_upper", "t_rel", "t_rel_lower", "tv_lower"]].isnull().all().to_array().all()
    assert "does not keep the measure" in caplog.text


def test_a_chain_that_keeps_the_measure_and_never_mixes_is_shown_to_be_slow():
    def shuffle(model, states, rng):
        return rng.permuted(states, axis=1)

    found = mixing(slsweep.CurieWeiss(12, 0.5), dynamics=shuffle, max_sweeps=20_000)
    assert (found.mixing_status, found.stationarity_statistic) == (Status.PARTIAL, 0)
    assert found.t_mix_lower > 20_000
    assert np.isnan(found.t_rel)


@pytest.mark.parametrize("start", ["worst", "minus"])
@pytest.mark.parametrize(
    ("name", "transition"), [("metropolis", exact.MetropolisTransition), ("scan", exact.ScanTransition)]
)
@pytest.mark.parametrize("seed", [1, 2])
def test_metropolis_and_scan_have_exact_curves_that_sampling_brackets(seed, name, transition, start):
    model = random_model(seed, n=6, strength=2)
    truth = mixing(model, dynamics=name, start=start)
    assert truth.mixing_status == Status.EXACT
    assert truth.t_rel.item() == pytest.approx(1 / exact.absolute_gap_of(transition(model)))
    found = mixing(model, dynamics=name, start=start, method="sampled", precision=0.04, confidence=0.999)
    assert holds(found, truth)
    assert found.t_rel_lower <= truth.t_rel <= found.t_rel_upper
    assert abs(found.t_rel - truth.t_rel) < 4 * found.t_rel_err


def test_the_parity_is_the_slowest_mode_of_a_hot_metropolis_chain():
    model = Ising(generate("cycle", 8), 0.004)
    found, truth = (mixing(model, dynamics="metropolis", method=how, precision=0.04) for how in ("sampled", "exact"))
    assert truth.t_rel > 10
    assert abs(found.t_rel - truth.t_rel) < 4 * found.t_rel_err
    for how in "sampled", "exact":
        periodic = mixing(model.at_level(0), dynamics="metropolis", method=how, max_sweeps=2000)
        assert (periodic.mixing_status, periodic.t_mix_upper) == (Status.PARTIAL, math.inf)
        assert periodic.t_rel_lower > 2000
        assert np.isnan(periodic.t_rel)


def test_few_crossings_bound_a_rotation_that_the_reversible_formula_would_not():
    """A walk that always steps one way round 40 states leaves a half of them in exactly 20 steps."""
    bound = from_few_crossings(-math.log(1 - 2 * 2 / 20) / 2, 2, 0.5)
    steps = np.arange(30.0)
    assert (bound.at(steps) <= 0.5 * np.maximum(1 - steps / 10, 0) + 1e-12).all()
    assert bound.at(np.array([bound.mixing_time(0.25) - 1])) > 0.25 >= bound.at(np.array([bound.mixing_time(0.25)]))
