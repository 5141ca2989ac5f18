import pickle
import random

import numpy as np
import pytest

import slsweep
from slsweep import Chain, Hardcore, InputError, Ising, exact, generate
from slsweep.chains import Chains
from slsweep.chains.packed import unpack
from slsweep.chains.starts import start_bits
from slsweep.dynamics import DynamicsSettings, make_dynamics
from tests.dynamics.own_chains import compiled_metropolis, metropolis, shared_sites
from tests.oracle import FIVE_SIGMA, differing, p_value, small_models

MODEL = small_models()["real couplings"]
RING = Ising(generate("cycle", 12), 0.3)


def make(model, step):
    return make_dynamics(model, DynamicsSettings(dynamics=step))


@pytest.mark.parametrize("step", [metropolis, compiled_metropolis])
def test_a_function_samples_the_model_and_not_another(step):
    states = slsweep.sample(MODEL, chains=5000, sweeps=40, dynamics=step, seed=1)
    assert states.attrs["dynamics"] == step.__name__
    assert p_value(states.values, exact.probabilities(MODEL)) > FIVE_SIGMA
    assert p_value(states.values, exact.probabilities(small_models(1.5)["real couplings"])) < FIVE_SIGMA


def test_the_seed_decides():
    first, again, other = (slsweep.sample(RING, 70, 3, metropolis, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_only_a_function_that_draws_for_each_chain_gets_several_batches_at_once():
    assert make(RING, metropolis).draws_for_each_chain
    assert not make(RING, shared_sites).draws_for_each_chain
    assert not make(RING, compiled_metropolis).draws_for_each_chain


@pytest.mark.parametrize("step", [metropolis, compiled_metropolis])
def test_each_half_of_a_coupled_pair_is_the_chain_and_pairs_that_met_stay_equal(step):
    rng, pair = np.random.default_rng(0), make(MODEL, step).coupled()
    halves = [start_bits(MODEL, start, 100, 64, rng) for start in ("plus", "minus")]
    chains = Chains.start(np.concatenate(halves, axis=1), rng)
    pair.advance(chains, 15)
    apart = differing(*np.split(chains.bits, 2, axis=1))
    assert (~apart).any()
    pair.advance(chains, 25)
    assert not (differing(*np.split(chains.bits, 2, axis=1)) & ~apart).any()
    for half in np.split(chains.bits, 2, axis=1):
        assert p_value(unpack(half, MODEL.values), exact.probabilities(MODEL)) > FIVE_SIGMA


def random_signs(draw):
    return lambda model, states, rng: np.where(draw(rng, states.shape) < 0.5, 1, -1)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda model, states, rng: None, "returned None"),
        (lambda model, states, rng: states.T, r"shape \(chain, site\) = \(4, 12\)"),
        (lambda model, states, rng: states.tolist(), "returned a list"),
        (lambda model, states, rng: rng.integers(0, 2, states.shape, np.int8), "the value 0, .* hold -1 or 1"),
        (lambda model, states, rng: states * 1.5, r"the value -?1\.5"),
        (lambda model, states, rng: states.astype(int) + 256, "the value 25"),
        (lambda states, rng: states, r"called as step\(model, states, rng\)"),
        (lambda model, states, rng: model.temperature, "raised AttributeError"),
        (random_signs(lambda rng, shape: np.random.random(shape)), "not from np.random"),  # noqa: NPY002
        (random_signs(lambda rng, shape: rng.random(shape) + random.random() / 50), "same rng"),
        (random_signs(lambda rng, shape: np.random.default_rng(0).random(shape)), "drew no random number"),
    ],
)
def test_a_faulty_function_is_refused_with_its_cause(step, cause):
    with pytest.raises(InputError, match=cause):
        slsweep.sample(RING, 64, 2, step)


def test_an_infeasible_state_is_refused():
    with pytest.raises(InputError, match="infeasible"):
        slsweep.sample(Hardcore(RING.network, 1.0), 64, 2, lambda model, states, rng: rng.random(states.shape) < 0.5)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"step": 3}, "give a function"),
        ({"name": ""}, "name"),
        ({"reversible": "no"}, "True"),
        ({"step_cost": 0}, "pos"),
    ],
)
def test_bad_declarations_are_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        Chain(**{"step": metropolis} | keys)


def test_a_function_may_be_named_metropolis_but_two_chains_may_not_share_a_name():
    mine = Chain(metropolis, name="metropolis", step_cost=lambda model: 3 * model.n)
    settings = pickle.loads(pickle.dumps(DynamicsSettings(dynamics=["field", mine])))
    assert settings.axes()["dynamics"] == ("field", "metropolis")
    dynamics = make_dynamics(RING, settings.variant(dynamics="metropolis"))
    assert (dynamics.is_glauber, dynamics.known_stationary, dynamics.step_cost) == (False, False, 36)
    with pytest.raises(ValueError, match="'metropolis' is listed twice"):
        DynamicsSettings(dynamics=["metropolis", mine])


def test_a_function_may_not_pass_for_a_built_in_dynamics():
    def glauber(model, states, rng):
        return metropolis(model, states, rng)

    with pytest.raises(InputError, match="your chain is named 'glauber'"):
        slsweep.measure.mixing(RING, dynamics=glauber)
    with pytest.raises(InputError, match="your chain is named 'field'"):
        slsweep.sample(RING, 64, 2, Chain(metropolis, name="field"))
    assert slsweep.sample(RING, 64, 2, Chain(glauber, name="mine")).attrs["dynamics"] == "mine"
