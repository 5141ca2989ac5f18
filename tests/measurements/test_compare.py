import networkx as nx
import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import Hardcore, InputError, Ising, generate
from slsweep.measure import compare
from tests.calibration import ONE_RUN, assert_covers

TORUS = Ising(generate("square", 32), 0.44)
GLASS = Ising(generate("square", 7, boundary="open", couplings="gaussian", seed=1), 0.8, 0.2)
SMALL = Hardcore(nx.petersen_graph(), 1.5)


def true_states(model, count, seed=0):
    return slsweep.equilibrium_samples(model, count, seed=seed).values


@pytest.mark.parametrize("model", [GLASS, SMALL])
def test_true_samples_are_rejected_no_more_often_than_stated(model):
    found = [compare(model, true_states(model, 400, seed), seed=seed) for seed in range(30)]
    assert_covers([each.p_value > 0.05 for each in found], rate=0.95)
    assert_covers([each.tv_lower == 0 for each in found], rate=0.95)
    assert np.median([each.independent_samples for each in found]) > 150


def test_the_bound_lies_below_the_total_variation():
    wrong = SMALL.at_level(3)
    truth = np.abs(slsweep.exact.probabilities(SMALL) - slsweep.exact.probabilities(wrong)).sum() / 2
    assert 0.5 * truth < compare(SMALL, true_states(wrong, 4096), confidence=ONE_RUN, seed=1).tv_lower < truth


def test_wrong_samplers_of_the_torus_are_rejected():
    states = true_states(TORUS, 4096)
    wrong = {
        "energy": true_states(TORUS.at_level(0.42), 4096),
        "magnetization": states * np.sign(states.sum(axis=1, keepdims=True) + 0.5).astype(np.int8),
        "independent": np.random.default_rng(0).integers(2, size=states.shape),
    }
    for (name, samples), least in zip(wrong.items(), (0.25, 0.4, 0.95), strict=True):
        found = compare(TORUS, samples, seed=1)
        assert found.p_value < 1e-20, name
        assert found.tv_lower > least, name


def test_the_approximate_sk_sampler_is_rejected_at_a_coarse_step():
    model = slsweep.SherringtonKirkpatrick(100, 0.8, seed=1)
    found = compare(model, slsweep.localization.approximate_sk_samples(model, 4096, step=0.4, seed=1), seed=1)
    assert found.p_value < 1e-6
    assert found.tv_lower > 0.05


def test_small_errors_spread_over_all_sites_are_learned():
    wrong = Ising(GLASS.network, 0.8, 0.2 + 0.12 * np.random.default_rng(0).choice([-1, 1], GLASS.n))
    found = compare(GLASS, true_states(wrong, 4096), seed=1)
    assert found.p_value < 1e-4


@pytest.mark.parametrize("model", [GLASS, SMALL, Ising(generate("cycle", 14), 0.3)])
def test_repeated_rows_count_once(model):
    rng = np.random.default_rng(0)
    states = true_states(model, 50)
    repeats = [states.repeat(60, axis=0), np.tile(states, (60, 1)), rng.permutation(states.repeat(60, axis=0))]
    if model is not SMALL:  # there a resample cannot be told from a sampler whose law is wrong
        repeats.append(states[rng.integers(50, size=3000)])
    for samples in repeats:
        found = compare(model, samples, seed=1)
        assert found.independent_samples < 70
        assert found.p_value > 1 - ONE_RUN


@pytest.mark.parametrize(("chains", "shuffled"), [(1, False), (32, False), (32, True)])
def test_the_steps_of_correct_chains_are_not_held_against_them(chains, shuffled):
    steps = [true_states(GLASS, chains)]
    rng = np.random.default_rng(0)
    for _ in range(2048 // chains):
        states = steps[-1].copy()
        site = rng.integers(GLASS.n)
        states[:, site] = np.where(rng.random(chains) < GLASS.conditional(states)[:, site], 1, -1)
        steps.append(states)
    samples = np.concatenate(steps)
    found = compare(GLASS, rng.permutation(samples) if shuffled else samples, seed=1)
    assert found.independent_samples < 100
    assert found.p_value > 1 - ONE_RUN


def test_a_sampler_that_is_far_too_cold_is_not_excused_as_repetitive():
    found = compare(GLASS, true_states(GLASS.at_level(1.6), 2048), seed=1)
    assert found.p_value < 1e-3
    assert found.tv_lower > 0.1


def test_one_infeasible_state_settles_it():
    states = true_states(SMALL, 500)
    states[7] = 1
    found = compare(SMALL, states, seed=1)
    assert (found.p_value, found.statistic) == (0, "infeasible states")
    assert 0 < found.tv_lower < 1 / 500


def test_every_coding_and_labelling_gives_one_answer():
    states = slsweep.equilibrium_samples(GLASS.at_level(0.6), 300, seed=1)
    expected = compare(GLASS, states.values, seed=1)
    reordered = states.isel(site=slice(None, None, -1))
    for samples in (
        states.values > 0,
        (states.values + 1) / 2,
        states.values.tolist(),
        reordered.T,
        reordered.to_pandas(),
    ):
        xr.testing.assert_identical(compare(GLASS, samples, seed=1), expected)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.ones(49), r"shape \(samples, 49\).*not \(49,\)"),
        (np.ones((49, 100)), r"not \(49, 100\)"),
        (np.ones((5, 7, 7)), r"not \(5, 7, 7\)"),
        (np.full((5, 49), 0.98), "holds 0.98"),
        (np.full((5, 49), np.nan), "holds nan"),
        (np.arange(98).reshape(2, 49) % 3 - 1, "holds -1, 0, 1"),
        ("states.npy", "real numbers"),
    ],
)
def test_other_shapes_and_values_are_refused_by_name(samples, message):
    with pytest.raises(InputError, match=message):
        compare(GLASS, samples)
