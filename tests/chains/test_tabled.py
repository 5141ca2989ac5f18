"""The kernel that reads its tosses from a table, on models that are small enough for exact laws."""

import numpy as np
import pytest
from scipy import sparse

from slsweep import Hardcore, exact, generate
from slsweep.chains import Chains
from slsweep.chains.packed import unpack
from slsweep.chains.starts import named_state, repeated
from slsweep.dynamics import DynamicsSettings, make_dynamics
from slsweep.kernels.glauber.tabled import RING, toss_table
from tests.oracle import FIVE_SIGMA, p_value

# A triangle with a tail and a lone site, so that the lists of neighbours are padded.
GRAPH = np.zeros((7, 7))
GRAPH[[0, 1, 2, 2, 3, 4], [1, 2, 0, 3, 4, 5]] = 1
GRAPH += GRAPH.T
BATCHES = 8000
SETTINGS = {
    "glauber": {"dynamics": "glauber"},
    "field": {"dynamics": "field", "inner_sweeps": 1},
    "field, θ = 0.3": {"dynamics": "field", "inner_sweeps": 1, "theta": 0.3},
}


def chain(name, fugacity, sites=7):
    return make_dynamics(Hardcore(GRAPH[:sites, :sites], fugacity), DynamicsSettings(**SETTINGS[name]))


def run(dynamics, state, steps, lanes, batches=BATCHES):
    quicker = dynamics.with_tabled_tosses()
    assert quicker is not dynamics
    chains = Chains.start(repeated(state, batches, lanes), np.random.default_rng(1))
    quicker.advance(chains, steps)
    return unpack(chains.bits, (0, 1))


def law_after(dynamics, state, steps):
    law, feasible = exact.point_law(state), exact.probabilities(dynamics.model) > 0
    law[feasible] = law[feasible] @ np.linalg.matrix_power(dynamics.transition().matrix, steps)
    return law


def one_a_batch(states):
    return states[np.arange(len(states)), np.arange(len(states)) % states.shape[1]]


@pytest.mark.parametrize(
    ("name", "steps", "lanes"),
    [("glauber", 9, 512), ("glauber", 9, 128), ("glauber", 515, 512), ("field", 2, 512), ("field, θ = 0.3", 2, 512)],
)
def test_each_chain_has_the_exact_law_and_the_wrong_fugacity_fails(name, steps, lanes):
    right = chain(name, 1.3)
    start = named_state(right.model, "plus")
    law = law_after(right, start, steps)
    assert p_value(one_a_batch(run(right, start, steps, lanes)), law) > FIVE_SIGMA
    assert p_value(one_a_batch(run(chain(name, 2.0), start, steps, lanes)), law) < FIVE_SIGMA


@pytest.mark.parametrize(("name", "steps"), [("glauber", 9), ("field", 2)])
def test_without_lone_sites_both_chains_of_a_coupled_pair_have_the_exact_law(name, steps):
    dynamics = chain(name, 1.3, sites=6)
    starts = named_state(dynamics.model, "plus"), np.zeros(6, np.int8)
    pairs = one_a_batch(run(dynamics.coupled(), np.concatenate(starts), steps, lanes=128))
    for states, start in zip(np.split(pairs, 2, axis=1), starts, strict=True):
        assert p_value(states, law_after(dynamics, start, steps)) > FIVE_SIGMA


def test_a_long_ring_stays_independent_and_reaches_its_density():
    """Beyond 8,192 sites the lists of neighbours need wider integers. At λ = 2 a third of a long ring is occupied."""
    dynamics = make_dynamics(Hardcore(generate("cycle", 9000), 2), DynamicsSettings(dynamics="glauber"))
    (states,) = run(dynamics, np.zeros(9000, np.int8), steps=200 * 9000, lanes=128, batches=1)
    assert not (states & np.roll(states, 1, axis=1)).any()
    assert states.mean() == pytest.approx(1 / 3, abs=0.003)


@pytest.mark.parametrize("chance", [1e-8, 1e-6, 0.3 / RING, 0.25, 1.3 / 2.3, 1 - 0.3 / RING, 1])
def test_every_chain_of_a_batch_wins_with_the_chance_asked_for(chance):
    rings, second_ring = toss_table(chance)
    # The rotations bring every bit of a limb to each of its chains.
    first, second = np.unpackbits(rings).reshape(2, 64, 8, 64).mean(axis=(1, 3))
    np.testing.assert_allclose(first + (second - first) * second_ring / 2**48, chance, rtol=1e-10)


def test_a_chance_between_those_of_the_two_rings_is_met():
    """Nearly all the sites are lone, and each is occupied with the chance 1.4/RING, where the rings give 1 and 2."""
    one_edge = sparse.coo_array(([1, 1], ([0, 1], [1, 0])), shape=(1000, 1000))
    dynamics = make_dynamics(Hardcore(one_edge, 1.4 / (RING - 1.4)), DynamicsSettings(dynamics="glauber"))
    occupied = run(dynamics, np.zeros(1000, np.int8), steps=12_000, lanes=512, batches=100)
    assert occupied.mean() * RING == pytest.approx(1.4, rel=0.05)


def test_the_chains_of_a_batch_are_nearly_independent_in_equilibrium():
    """The variance of a batch's mean occupation is that of independent chains, within a quarter."""
    states = run(chain("glauber", 1.3), np.zeros(7, np.int8), steps=700, lanes=512, batches=2000)
    occupation = states.sum(axis=2)
    assert 512 * occupation.mean(axis=1).var() / occupation.var() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("name", "steps"), [("glauber", 12), ("field", 2)])
def test_a_bounding_pair_holds_the_chains_from_both_extreme_states(name, steps):
    """On a bipartite graph, each half of the pair holds one side of either chain."""
    tree = np.triu(GRAPH)
    tree[0, 1] = 0
    dynamics = make_dynamics(Hardcore(tree + tree.T, 1.3), DynamicsSettings(**SETTINGS[name]))
    pairs = one_a_batch(run(dynamics.bounding(), np.repeat(np.int8([0, 1]), 7), steps, lanes=128))
    lower, upper = pairs[:, :7], pairs[:, 7:]
    assert (lower <= upper).all()
    for side in dynamics.model.monotone_signs > 0, dynamics.model.monotone_signs < 0:
        law = law_after(dynamics, side.astype(np.int8), steps)
        assert p_value(np.where(side, upper, lower), law) > FIVE_SIGMA


def test_other_models_keep_their_usual_kernel():
    for model in Hardcore(GRAPH, np.linspace(1, 2, 7)), Hardcore(generate("complete", 14), 1.0):
        dynamics = make_dynamics(model, DynamicsSettings(dynamics="glauber"))
        assert dynamics.with_tabled_tosses() is dynamics
