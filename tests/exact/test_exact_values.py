import math
from itertools import combinations

import numpy as np
import pytest

from slsweep import InputError, exact
from slsweep.models import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, generate
from tests.exact.reference import plain_covariance, plain_eta, plain_law, random_model

CRITICAL = math.log(1 + math.sqrt(2)) / 2


def test_critical_torus():
    values = exact.equilibrium_values(Ising(generate("square", 4), CRITICAL))
    assert values["energy"] == pytest.approx(-1.56562378763832, abs=1e-12)
    assert values["specific_heat"] == pytest.approx(0.78326682592891, abs=1e-12)


@pytest.mark.parametrize(("boundary", "count"), [("open", 1234), ("periodic", 743)])
def test_independent_sets_of_the_grid(boundary, count):
    values = exact.equilibrium_values(Hardcore(generate("square", 4, boundary=boundary), 1))
    assert math.exp(16 * values["log_partition"]) == pytest.approx(count, rel=1e-12)


@pytest.mark.parametrize("seed", range(17))
def test_values_follow_their_definitions(seed):
    model = random_model(seed) if seed < 16 else Ising(generate("triangular", 3, couplings="antiferro"), 0.7, 0.5)
    (x, law, log_z), n = plain_law(model), model.n
    spins = np.where(x > 0, 1, -1)
    if model.order.kind == "overlap":
        size, weights = np.abs(spins @ spins.T).ravel() / n, np.outer(law, law).ravel()
    else:
        size, weights = model.order.size(spins @ np.eye(model.order.n_classes)[model.order.classes]), law
    first, second, fourth = (weights @ size**power for power in (1, 2, 4))
    expected = {"order": first, "order2": second, "order4": fourth, "log_partition": log_z / n}
    expected |= {"susceptibility": n * (second - first**2), "binder": 1 - fourth / (3 * second**2)}
    expected["order_ratio"] = fourth / second
    expected["own"] = law @ (x[:, 0] * x[:, 1])
    level = x.sum(axis=1) if model.family == "hardcore" else model.energy(x)
    mean, variance = law @ level / n, law @ (level - law @ level) ** 2 / n
    if model.family == "hardcore":
        expected |= {"density": mean, "compressibility": variance}
    else:
        expected |= {"energy": mean, "specific_heat": model.beta**2 * variance, "magnetization": law @ x.mean(axis=1)}
    found = exact.equilibrium_values(model, {"own": lambda s: s[:, 0] * s[:, 1]})
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-11)
    assert exact.probabilities(model) == pytest.approx(law, abs=1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_matrices_follow_their_definitions(seed):
    model = random_model(seed, n=3 + seed % 8)
    x, law, _ = plain_law(model)
    found, covariance = exact.moments(model), plain_covariance(x, law)
    upper = x > 0
    influence = [np.average(upper, 0, law * on) - np.average(upper, 0, law * ~on) for on in upper.T] - np.eye(model.n)
    chance = model.conditional(x)
    scale = (law @ (chance * (1 - chance)) * np.ptp(model.values) ** 2) ** -0.5
    assert found.mean == pytest.approx(law @ x, abs=1e-12)
    assert found.covariance == pytest.approx(covariance, abs=1e-12)
    assert found.influence == pytest.approx(influence, abs=1e-11)
    assert found.values == pytest.approx(
        {
            "eta": plain_eta(x, law),
            "cov_norm": np.linalg.norm(covariance, 2),
            "chi_sg": np.trace(covariance @ covariance) / model.n,
            "gap_upper": 1 / np.linalg.norm(np.outer(scale, scale) * covariance, 2),
        },
        abs=1e-9,
    )


def test_eta_is_an_eigenvalue_and_not_a_norm():
    star = np.zeros((8, 8))
    star[0, 1:] = star[1:, 0] = 1
    found = exact.moments(Hardcore(star, 3))
    assert found.eta == pytest.approx(0.0637, abs=5e-5)
    assert np.linalg.norm(found.influence, 2) == pytest.approx(1.98, abs=5e-3)


@pytest.mark.parametrize("seed", range(4))
def test_pinnings_follow_their_definitions(seed):
    model = random_model(seed, n=5, strength=3)
    x, law, _ = plain_law(model)
    worst, mean = np.zeros(5), np.zeros(5)
    for k in range(5):
        for sites in map(list, combinations(range(5), k)):
            for values in np.unique(x[law > 0][:, sites], axis=0):
                given = law * (x[:, sites] == values).all(axis=1)
                eta = plain_eta(x, given / given.sum())
                worst[k], mean[k] = max(worst[k], eta), mean[k] + given.sum() * eta / math.comb(5, k)
    assert exact.eta_worst(model) == pytest.approx(worst[:4], abs=1e-9)
    assert exact.eta_pinned(model, np.arange(5) / 5) == pytest.approx(mean, abs=1e-9)


@pytest.mark.parametrize(("beta", "field"), [(0, 0), (0.7, 0), (1.5, 0.2), (3, -0.4), (1000, 0), (1000, 0.1)])
def test_curie_weiss_equals_enumeration(beta, field):
    lumped = CurieWeiss(9, beta, field)
    plain = Ising(lumped.network.dense, beta, field)
    assert exact.by_magnetization(lumped)
    assert not exact.by_magnetization(plain)
    assert exact.equilibrium_values(lumped) == pytest.approx(
        exact.equilibrium_values(plain), rel=1e-9, abs=1e-12, nan_ok=True
    )
    assert math.isfinite(exact.equilibrium_values(lumped)["field_susceptibility"])
    assert exact.covariance_values(lumped) == pytest.approx(exact.covariance_values(plain), rel=1e-9, abs=1e-12)
    for name, matrix in exact.covariance_matrices(plain).items():
        assert exact.covariance_matrices(lumped)[name] == pytest.approx(matrix, abs=1e-11)


def test_curie_weiss_at_a_million_sites():
    assert exact.covariance_values(CurieWeiss(10**6, 0.5))["cov_norm"] == pytest.approx(2, rel=1e-4)
    order = exact.equilibrium_values(CurieWeiss(10**6, 1.5))["order"]
    assert order == pytest.approx(math.tanh(1.5 * order), abs=1e-5)


@pytest.mark.parametrize("beta", [50, 1000])
def test_frozen_ferromagnet(beta):
    network = generate("cycle", 6)
    values = exact.equilibrium_values(Ising(network, beta))
    assert (values["energy"], values["order"], values["log_partition"]) == pytest.approx(
        (-1, 1, beta + math.log(2) / 6)
    )
    assert exact.moments(Ising(network, beta)).eta == pytest.approx(5)
    # In this field the cheapest departure is that of all the sites together, though its probability underflows.
    assert exact.moments(Ising(network, beta, 0.2)).eta == pytest.approx(5)
    assert exact.eta_worst(Ising(network, beta, 0.2))[0] == pytest.approx(5)
    assert exact.moments(Ising(network, beta, 2.0)).eta == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("fugacity", "density", "eta"), [(0, 0, 0), (1e-12, 1e-12, 0), (1e12, 0.5, 5)])
def test_extreme_fugacity(fugacity, density, eta):
    model = Hardcore(generate("cycle", 6), fugacity)
    assert exact.equilibrium_values(model)["density"] == pytest.approx(density, rel=1e-9, abs=1e-30)
    assert exact.moments(model).eta == pytest.approx(eta, abs=1e-9)
    assert exact.eta_worst(model)[0] == pytest.approx(eta, abs=1e-9)


@pytest.mark.parametrize("field", [1e8, 1e14, 1e100])
@pytest.mark.parametrize("graph", ["path", "complete"])
def test_a_huge_field_freezes_three_sites(graph, field):
    network = generate(graph, 3)
    model, bonds = Ising(network, 1.0, field), network.dense.sum() / 2
    values = exact.equilibrium_values(model)
    assert (values["magnetization"], values["order"], values["specific_heat"]) == (1, 1, 0)
    assert (values["energy"], values["log_partition"]) == pytest.approx((-field - bonds / 3, field + bonds / 3), 1e-14)
    assert (exact.moments(model).eta, exact.gap(model), *exact.eta_worst(model)) == pytest.approx((0, 1, 0, 0))


@pytest.mark.parametrize("field", [1e8, 1e17, 1e100])
def test_the_free_sites_beside_a_huge_field_keep_all_their_digits(field):
    couplings = np.array([[0, 0.3, -0.7], [0.3, 0, 0.9], [-0.7, 0.9, 0]])
    model, rest = Ising(couplings, 0.8, [field, 0.1, 0.2]), Ising(couplings[1:, 1:], 0.8, [0.4, -0.5])
    assert exact.probabilities(model)[1::2] == pytest.approx(exact.probabilities(rest), rel=1e-13)
    whole, part = exact.equilibrium_values(model), exact.equilibrium_values(rest)
    assert 3 * whole["specific_heat"] == pytest.approx(2 * part["specific_heat"], rel=1e-12)
    assert exact.moments(model).eta == pytest.approx(exact.moments(rest).eta, rel=1e-10)


@pytest.mark.parametrize("beta", [1e8, 1e17, 1e200])
def test_tied_ground_states_share_the_weight_at_a_huge_beta(beta):
    couplings = -0.1 * (1 - np.eye(5))  # 0.1 is no binary fraction, so ordinary sums would break the ties
    law = exact.probabilities(Ising(couplings, beta, 0.05))
    assert law == pytest.approx((exact.states(Ising(couplings, 1)).sum(axis=1) == 1) / 10, rel=1e-14)


@pytest.mark.parametrize("model", [SherringtonKirkpatrick(6, 1e14, seed=1), CurieWeiss(6, 1e14)])
def test_ratios_that_rounding_would_decide_are_nan(model):
    assert exact.equilibrium_values(model)["order"] == 1
    assert np.isnan([*exact.covariance_values(model).values(), exact.gap(model), *exact.eta_worst(model)]).all()


def test_one_site():
    model = Ising(np.zeros((1, 1)), 0.5, 1.0)
    assert exact.equilibrium_values(model)["magnetization"] == pytest.approx(math.tanh(0.5))
    assert (exact.moments(model).eta, exact.gap(model), exact.eta_worst(model).size) == pytest.approx((0, 1, 0))


@pytest.mark.parametrize(("function", "limit"), [(exact.probabilities, 24), (exact.gap, 20), (exact.eta_worst, 12)])
def test_too_many_sites_are_refused(function, limit):
    with pytest.raises(InputError, match=f"up to {limit} sites"):
        function(Ising(generate("cycle", limit + 1), 0.3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pair: exact.eta_pinned(pair, [0.5, 50]), "between 0 and 1, and one is 50"),
        (lambda pair: exact.eta_pinned(pair, [-0.5]), "between 0 and 1"),
        (lambda pair: exact.states(pair, [0, 4]), "numbers 0 to 3"),
        (lambda pair: exact.states(pair, [-1]), "numbers 0 to 3"),
        (lambda pair: exact.glauber_law(pair, [1, 0, 0, 0], -1), "steps must be a whole number"),
        (lambda pair: exact.MatrixTransition([0, 0], [[1], [0, 1]]), "unequal lengths"),
    ],
)
def test_arguments_out_of_range_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(Ising([[0, 1], [1, 0]], 0.3))


def test_draws_of_curie_weiss_have_the_right_mean_at_every_site():
    model, count = CurieWeiss(6, 0.5, field=0.4), 4000
    means = exact.draws(model, np.random.default_rng(0), count).mean(axis=0)
    assert means == pytest.approx(exact.moments(model).mean, abs=5 / math.sqrt(count))
