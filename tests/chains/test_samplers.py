import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from slsweep import Hardcore, Ising, exact
from slsweep.chains import Statistics
from slsweep.chains.bonds import Bonds
from slsweep.chains.packed import random_bits, unpack
from slsweep.kernels.cluster.wolff import flood
from slsweep.models import generate
from slsweep.sampling.convergence import SiteAutocorrelation
from slsweep.sampling.samplers import SAMPLERS, automatic_samplers, sublattice_exchange
from tests.oracle import FIVE_SIGMA, p_value, small_models

CASES = [
    (sampler, name)
    for sampler in SAMPLERS
    for name in ("signs and a field", "irregular, site fields", "real couplings", "curie-weiss", "hardcore irregular")
    if not (sampler == "cluster" and name.startswith("hardcore"))
]


def draws(sampler, model, samples=60, stride=12):
    moves = SAMPLERS[sampler](Statistics(model))
    state = moves.start(512, np.random.default_rng(0))
    return unpack(moves.record(state, samples + 10, stride)[10:], model.values)


@pytest.mark.parametrize(("sampler", "name"), CASES)
def test_each_sampler_keeps_the_law_and_the_wrong_beta_fails(sampler, name):
    law = exact.probabilities(small_models()[name])
    assert p_value(draws(sampler, small_models()[name]), law) > FIVE_SIGMA
    assert p_value(draws(sampler, small_models(scale=1.25)[name]), law) < FIVE_SIGMA


@pytest.mark.parametrize(
    ("sampler", "model"),
    [
        ("glauber", Ising(generate("square", 4), 1.5, 0.02)),
        ("glauber", Hardcore(generate("square", 4), 60.0)),
        ("cluster", Ising(generate("path", 8), 3.0, 0.05)),
    ],
)
def test_moves_cross_barriers_with_the_right_weights(sampler, model):
    assert p_value(draws(sampler, model, samples=400, stride=4)[150::25], exact.probabilities(model)) > FIVE_SIGMA


@pytest.mark.parametrize("graph", ["cycle", "square", "triangular", "honeycomb", "cubic"])
def test_the_sublattice_exchange_is_a_symmetry_that_changes_every_class(graph):
    model = Hardcore(generate(graph, 6), 1.0)
    moved, adjacency = sublattice_exchange(model), model.network.dense
    assert (adjacency[moved][:, moved] == adjacency).all()
    assert (model.order.classes[moved] != model.order.classes).all()


def test_auto_starts_with_clusters_only_for_cold_unfrustrated_models():
    square = generate("square", 16)
    assert automatic_samplers(Ising(square, 0.44)) == ("cluster", "tempering")
    assert automatic_samplers(Ising(generate("square", 16, couplings="antiferro"), 0.6))[0] == "cluster"
    for model in Ising(square, 0.2), Ising(generate("triangular", 6, couplings="antiferro"), 1), Hardcore(square, 1):
        assert automatic_samplers(model) == ("glauber", "tempering")


@pytest.mark.parametrize("field", [0.0, 0.1])
def test_the_site_autocorrelation_sees_one_stuck_site_among_many(field):
    rng, statistics = np.random.default_rng(0), Statistics(Ising(generate("cycle", 400), 0.1, field))
    states = random_bits(rng, (40, 400, 2))
    fresh, stuck = SiteAutocorrelation.since(states[0]), SiteAutocorrelation.since(states[0])
    fresh.add(statistics, states[1:])
    states[:, 7] = states[0, 7]
    stuck.add(statistics, states[1:])
    assert fresh.largest < 0.1
    assert stuck.largest > 0.9


def test_the_flood_finds_the_connected_components_of_each_lane():
    model, rng = Ising(generate("square", 13), 0.44), np.random.default_rng(0)
    graph = Bonds(model)
    ends = graph.edges[:, :2]
    bonds, cluster = random_bits(rng, (len(ends), 2)), np.zeros((model.n, 2), np.uint64)
    flood(np.array([5, 160]), (0, 0), bonds, *graph.links, np.zeros(192, np.uint8), cluster)
    for opened, found in zip(unpack(bonds, (0, 1)), unpack(cluster, (0, 1)), strict=True):
        _, labels = connected_components(coo_array((opened[opened > 0], ends[opened > 0].T), (model.n, model.n)))
        assert (found == np.isin(labels, labels[[5, 160]])).all()
