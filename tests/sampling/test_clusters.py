import numpy as np
import pytest

from slsweep import Hardcore, Ising, exact
from slsweep.chains import Glauber, Statistics
from slsweep.chains.base import Chains
from slsweep.chains.packed import aligned_zeros, unpack
from slsweep.models import generate
from slsweep.sampling import clusters
from tests.oracle import FIVE_SIGMA, p_value


def draws(model, scans, lanes=512):
    """States after cluster moves from the state with all spins down or no particles, with `scans` after each."""
    rng = np.random.default_rng(0)
    chains, move = Chains.start(aligned_zeros((1, model.n, lanes // 64)), rng), clusters.cluster_move(Statistics(model))
    glauber, states = Glauber(model), []
    for seeds in rng.integers(model.n, size=(1200, clusters.SEEDS)):
        glauber.scan(chains, scans)
        move.apply(chains, seeds, rng)
        states.append(chains.bits[0].copy())
    return unpack(np.array(states[200::20]), model.values)


@pytest.mark.parametrize(("graph", "size"), [("square", 4), ("honeycomb", 3), ("cycle", 12), ("triangular", 4)])
def test_the_geometric_move_keeps_the_hardcore_law_and_the_wrong_fugacity_fails(graph, size):
    network = generate(graph, size)
    law = exact.probabilities(Hardcore(network, 3.0))
    assert p_value(draws(Hardcore(network, 3.0), scans=1), law) > FIVE_SIGMA
    assert p_value(draws(Hardcore(network, 4.0), scans=1), law) < FIVE_SIGMA


def test_the_geometric_move_changes_the_order_and_keeps_the_particles():
    model, rng = Hardcore(generate("square", 12), 3.8), np.random.default_rng(0)
    statistics = Statistics(model)
    chains = Chains.start(aligned_zeros((1, model.n, 2)), rng)
    Glauber(model).scan(chains, 50)
    before = statistics.class_sums(chains.bits)
    for seeds in rng.integers(model.n, size=(20, clusters.SEEDS)):
        clusters.cluster_move(statistics).apply(chains, seeds, rng)
    after = statistics.class_sums(chains.bits)
    assert model.feasible(unpack(chains.bits[0], model.values))
    assert (after.sum(axis=-1) == before.sum(axis=-1)).all()
    assert (model.order.size(after) != model.order.size(before)).mean() > 0.5


@pytest.mark.parametrize("graph", ["cycle", "square", "honeycomb", "cubic"])
def test_each_inversion_is_a_symmetry_that_exchanges_the_sublattices(graph):
    model, rng = Hardcore(generate(graph, 4), 5.0), np.random.default_rng(0)
    for _ in range(10):
        image = clusters.GeometricClusters(Statistics(model)).random_inversion(rng)
        assert (image[image] == np.arange(model.n)).all()
        assert (model.network.dense[image][:, image] == model.network.dense).all()
        assert (model.order.classes[image] != model.order.classes).all()


def test_the_step_for_wide_lattices_keeps_the_law_by_itself(monkeypatch):
    monkeypatch.setattr(clusters, "_SIDE_FOR_LABELLING", 0)
    law = exact.probabilities(Ising(generate("square", 3), 0.3))
    assert p_value(draws(Ising(generate("square", 3), 0.3), scans=0, lanes=128), law) > FIVE_SIGMA
    assert p_value(draws(Ising(generate("square", 3), 0.36), scans=0, lanes=128), law) < FIVE_SIGMA


def test_hardcore_gets_cluster_moves_only_on_a_dense_enough_torus():
    assert clusters.helps(Hardcore(generate("square", 8), 3.0))
    assert clusters.helps(Hardcore(generate("triangular", 9), 3.0))
    assert not clusters.helps(Hardcore(generate("square", 8), 1.0))
    assert not clusters.serves(Hardcore(generate("square", 8, boundary="open"), 5.0))
