import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

import slsweep
from slsweep import Hardcore, InputError, Ising, exact, generate
from slsweep.chains import Glauber
from slsweep.chains.packed import ALL
from slsweep.sampling import perfect

SIGNS = np.array([1, -1, -1, 1, -1, 1])
PRISM = nx.circular_ladder_graph(3)
MODELS = {
    "ferromagnet": Ising(PRISM, 0.45),
    "renamed ferromagnet in a field": Ising(
        nx.to_numpy_array(PRISM) * np.outer(SIGNS, SIGNS), 0.3, -SIGNS * np.array([0, 1, 0, 0.5, 0, 2])
    ),
    "glass": Ising(generate("random_regular", 6, degree=3, couplings="gaussian", seed=2), 0.5, 0.3),
    "hardcore": Hardcore(PRISM, 1.2),
    "hardcore, site fugacities": Hardcore(PRISM, [0.5, 1, 0, 2, 3, 1]),
    "curie_weiss": slsweep.CurieWeiss(6, 1.2, 0.1),
}
ROUTES = {
    "direct": lambda model, count, rng: perfect.direct_states(model, count, rng, 1e6),
    "bounding": lambda model, count, rng: perfect.bounded_states(model, count, rng, 4096),
    "random_cluster": lambda model, count, rng: perfect.RandomClusterChain.of(model).states(count, rng, 4096),
}
CASES = [(m, r) for m in MODELS for r in ROUTES if r != "random_cluster" or not m.startswith(("glass", "hardcore"))]


def p_value(model, states):
    law = exact.probabilities(model)
    counts = np.bincount(exact.state_numbers(states), minlength=law.size)
    assert counts[law == 0].sum() == 0
    return chisquare(counts[law > 0], len(states) * law[law > 0]).pvalue


@pytest.mark.parametrize(("name", "route"), CASES)
def test_each_route_gives_the_exact_law(name, route):
    model = MODELS[name]
    states = ROUTES[route](model, 30_000, np.random.default_rng(1))
    assert p_value(model, states) > 1e-4
    assert p_value(model.at_level(1.15 * model.level), states) < 1e-6


@pytest.mark.parametrize("name", ["ferromagnet", "glass", "hardcore", "curie_weiss"])
def test_starting_further_back_gives_the_same_sample(name):
    """This holds only if a kernel's use of random numbers does not depend on the states."""
    pair = Glauber(MODELS[name], "bounding", given="tilts")
    extremes = np.zeros((8, 12, pair.widths[-1] // 64), np.uint64)
    extremes[:, 6:] = ALL
    near, far = (perfect.replayed(pair, extremes, np.arange(count)) for count in (4, 7))
    met = ~np.bitwise_or.reduce(near[:, :6] ^ near[:, 6:], axis=1, keepdims=True)
    assert met.any()
    assert np.array_equal(near & met, far & met)


def test_fields_of_both_signs_have_no_random_cluster_chain():
    assert perfect.RandomClusterChain.of(Ising(PRISM, 1, SIGNS)) is None
    assert perfect.RandomClusterChain.of(MODELS["glass"]) is None


@pytest.mark.parametrize(
    ("beta", "sampler", "energy"), [(0.2, "bounding", -0.428229), (0.6, "random_cluster", -1.909086)]
)
def test_a_wide_torus_has_onsagers_energy(beta, sampler, energy):
    model = Ising(generate("square", 24), beta)
    states = slsweep.equilibrium_samples(model, 200, method="exact", seed=1)
    assert states.attrs == {"guarantee": "proved", "sampler": sampler}
    energies = model.energy(states.values) / model.n
    assert abs(energies.mean() - energy) < 4 * energies.std() / np.sqrt(200)
    assert abs(np.sign(states.sum("site")).mean()) < 0.3
    assert states.identical(slsweep.equilibrium_samples(model, 200, method="exact", seed=1))


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (Ising(generate("square", 24), 0.44), "exact", "random-cluster chains of one sample did not meet"),
        (slsweep.SherringtonKirkpatrick(40, 1, seed=1), "exact", "bounding chains of one sample did not meet"),
        (slsweep.SherringtonKirkpatrick(40, 3, seed=1), "auto", "did not converge"),
    ],
)
def test_no_states_are_returned_beyond_the_budget(model, method, message):
    with pytest.raises(InputError, match=message):
        slsweep.equilibrium_samples(model, 10, method=method, max_sweeps=4, seed=1)


def test_checked_states_follow_the_law():
    states = slsweep.equilibrium_samples(MODELS["ferromagnet"], 20_000, method="sampled", seed=1)
    assert states.attrs["sampler"] in ("glauber", "cluster")
    assert p_value(MODELS["ferromagnet"], states.values) > 1e-4


def test_states_carry_their_labels_and_coordinates():
    states = slsweep.equilibrium_samples(Hardcore(generate("honeycomb", 3), 1), 5, seed=1)
    assert (states.dims, states.dtype) == (("sample", "site"), np.int8)
    assert states.set_index(site=["x", "y", "in_cell"]).unstack().shape == (5, 3, 3, 2)
    assert slsweep.equilibrium_samples(Ising(nx.path_graph("abc"), 1), 1).site.values.tolist() == ["a", "b", "c"]
    assert slsweep.equilibrium_samples(slsweep.Mixture([[0, 1], [2, 3]]), 7).shape == (7, 2)


@pytest.mark.parametrize("keys", [{"count": 0}, {"count": 2.5}, {"method": "perfect"}, {"seed": -1}])
def test_bad_arguments_are_named(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        slsweep.equilibrium_samples(MODELS["glass"], **{"count": 1} | keys)
