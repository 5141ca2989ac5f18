import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep import Hardcore, InputError, Ising, exact
from slsweep.analysis.tables import scalar_table
from slsweep.measure import equilibrium
from slsweep.measurements import plan
from slsweep.measurements.equilibrium import sampled
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import complete
from slsweep.models import generate
from slsweep.schema.variables import SAMPLERS, Status
from tests.calibration import assert_covers, assert_not_too_scattered
from tests.oracle import random_model

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def sigmas(result, name, truth):
    return abs(float(result[name]) - truth) / float(result[f"{name}_err"])


def test_two_sigma_intervals_cover_the_exact_values_about_95_percent_of_the_time():
    scores = {}
    for seed in range(240):
        model = random_model(seed)
        result = complete(plan(model, Equilibrium(method="sampled")), np.random.SeedSequence(seed))
        assert result.status == Status.CONVERGED
        for name, truth in exact.equilibrium_values(model).items():
            if result.values.get(f"{name}_err", 0) > 0:
                scores.setdefault(name, []).append(sigmas(result.values, name, truth))
    assert len(scores) == 16
    for name, found in scores.items():
        assert_covers(np.less(found, 2), checks=len(scores))
        assert_not_too_scattered(found, checks=len(scores))
        assert np.sqrt(np.mean(np.square(found))) > 0.6, f"the error of {name} is needlessly wide"


def by_definition(model):
    """The structure factors and the link overlap of a small lattice model, from the matrix of ⟨s_i s_j⟩."""
    spins = np.where(exact.states(model) > 0, 1.0, -1.0)
    law, lattice = exact.probabilities(model), model.network.geometry
    pairs = spins.T @ (law[:, None] * spins)
    values = {}
    if model.family != "hardcore":
        values["link_overlap"] = np.mean(pairs[model.network.dense != 0] ** 2)
        values["field_susceptibility"] = model.beta * (pairs.sum() - (law @ spins).sum() ** 2) / model.n
    patterns, side = model.order.patterns, max(lattice.shape)
    matrix = pairs**2 if model.order.kind == "overlap" else pairs * (patterns.T @ patterns)
    axes = [x for x, length in zip(lattice.cells().T, lattice.shape, strict=True) if length == side]
    whole = matrix.sum() / model.n
    wave = np.mean([(matrix * np.cos(2 * np.pi * (x[:, None] - x) / side)).sum() for x in axes]) / model.n
    xi = np.sqrt(whole / wave - 1) / (2 * np.sin(np.pi / side))
    return values | {"structure_factor": whole, "structure_factor_k": wave, "xi": xi}


@pytest.mark.parametrize(
    "model",
    [
        Ising(generate("square", 4), 0.35, 0.1),
        Ising(generate("square", 4, couplings="gaussian", seed=1), 0.8),
        Ising(generate("triangular", 3, couplings="antiferro"), 0.5, 0.4),
        Ising(nx.grid_2d_graph(5, 3), 0.4, lattice=(5, 3)),
        Hardcore(generate("square", 4), 2.0),
    ],
    ids=["ferromagnet", "glass", "three sublattices", "unequal sides", "hard squares"],
)
def test_lengths_and_link_overlaps_follow_their_definitions(model):
    solved, found = equilibrium(model), equilibrium(model, method="sampled", ess=50_000, seed=1)
    for name, truth in by_definition(model).items():
        assert float(solved[name]) == pytest.approx(truth, rel=1e-9), name
        assert sigmas(found, name, truth) < 4.5, name
        assert found[f"{name}_err"] < 0.03 * truth, name


def test_the_length_of_a_ring_is_right_where_noise_makes_its_square_negative():
    for beta in 0.0, 1.0:
        results = [equilibrium(Ising(generate("cycle", 64), beta), method="sampled", seed=seed) for seed in range(8)]
        truth = np.sqrt(np.tanh(beta)) / (1 - np.tanh(beta))
        assert all(sigmas(result, "xi", truth) < 4 for result in results)


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_a_chain_has_its_correlation_function_and_the_histogram_of_its_order(method):
    model = Ising(generate("path", 10), 0.7)
    found = equilibrium(model, method=method, distances=[1, 3, 9, 10], order_bins=5, ess=20_000, seed=1)
    near = found.sel(distance=[1, 3, 9])
    assert (abs(near.correlation - np.tanh(0.7) ** near.distance) < 4.5 * near.correlation_err + 1e-12).all()
    assert np.isnan(found.correlation.sel(distance=10))
    bins = np.minimum(np.abs(exact.states(model).sum(axis=1)) // 2, 4)
    truth = np.bincount(bins, exact.probabilities(model))
    assert found.order_bin.values == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9])
    assert (abs(found.order_histogram - truth) < 4.5 * found.order_histogram_err + 1e-12).all()
    assert (found.order_histogram_err < 0.01).all()


def test_a_glass_correlates_the_product_of_two_replicas():
    model = Ising(generate("square", 4, couplings="gaussian", seed=1), 0.9)
    keys = {"distances": [1, 2], "order_bins": 4}
    solved, found = equilibrium(model, **keys), equilibrium(model, method="sampled", seed=1, **keys)
    assert float(solved.correlation.sel(distance=1)) == pytest.approx(float(solved.link_overlap))
    for name in "correlation", "order_histogram":
        assert (abs(found[name] - solved[name]) < 4.5 * found[f"{name}_err"]).all()
    with pytest.raises(InputError, match="distances need a lattice"):
        equilibrium(Ising(nx.star_graph(4), 1.0), distances=1)


@pytest.mark.parametrize("method", ["exact", "sampled"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_an_observable_may_be_a_vector_and_take_two_replicas(method, replicas, tmp_path):
    def one(x):
        return x[:, :1] * x[:, 1:4]

    def two(x, y):
        return one(x) * one(y)

    sweep = {
        "seed": 1,
        "model": {"family": "ising", "graph": "path", "size": [6, 8], "beta": [0.5, 1.0]},
        "equilibrium": {"method": method, "observables": {"first": (one, two)[replicas - 1]}},
    }
    ds = slsweep.run(sweep, out=tmp_path / "a.zarr", workers=0, report=False).load()
    assert ds.vector_index.values.tolist() == [0, 1, 2]
    truth = np.tanh(ds.beta) ** (replicas * (ds.vector_index + 1))
    assert (abs(ds["first"] - truth) < 4.5 * ds.first_err + 1e-12).all()
    assert (ds.first_err < 0.03).all()
    assert scalar_table(ds)["first[2]"].tolist() == ds["first"].sel(vector_index=2).values.ravel().tolist()


def test_a_vector_whose_length_changes_with_the_size_is_refused(tmp_path):
    model = {"family": "ising", "graph": "path", "size": [6, 8], "beta": 0.5}
    with pytest.raises(InputError, match="same length at every size"):
        slsweep.run({"model": model, "equilibrium": {"observables": {"all": lambda x: x}}}, out=tmp_path / "a.zarr")


def test_a_graph_without_a_lattice_has_no_length():
    model = slsweep.CurieWeiss(12, 0.8, 0.1)
    enumerated = equilibrium(Ising(model.network.dense, 0.8, 0.1))
    for result in equilibrium(model), equilibrium(model, method="sampled", seed=1):
        assert np.isnan(result[["xi", "xi_err", "structure_factor_k"]].to_array()).all()
        for name in "link_overlap", "field_susceptibility":
            assert abs(result[name] - enumerated[name]) < 4 * result[f"{name}_err"] + 1e-12


def test_the_critical_torus_has_its_exact_energy_and_specific_heat():
    result = equilibrium(Ising(generate("square", 16), CRITICAL), ess=50_000, seed=1)
    assert (result.equilibrium_status, SAMPLERS[int(result.equilibrium_sampler)]) == (Status.CONVERGED, "cluster")
    assert result.ess >= 50_000
    assert result.rhat < 1.021
    assert sigmas(result, "energy", -1.453064852813477) < 4
    assert sigmas(result, "specific_heat", 1.498704959400026) < 4
    assert (result.magnetization, result.magnetization_err) == (0, 0)
    assert np.isnan(result.log_partition)
    warmer = equilibrium(Ising(generate("square", 16), 0.99 * CRITICAL), ess=50_000, seed=1)
    assert sigmas(warmer, "energy", -1.453064852813477) > 10


@pytest.mark.parametrize("keys", [{}, *({"sampler": "glauber", "max_sweeps": 4**k} for k in range(3, 9))], ids=str)
def test_an_ordered_torus_in_a_tiny_field_is_right_or_unconverged(keys):
    spontaneous = (1 - np.sinh(1.2) ** -4) ** (1 / 8)
    result = equilibrium(Ising(generate("square", 32), 0.6, 1e-4), seed=1, **keys)
    if result.equilibrium_status == Status.UNCONVERGED:
        assert 0 < keys.get("max_sweeps", 0) < 4**8
        assert np.isnan(result[["order", "energy", "magnetization", "magnetization_err"]].to_array()).all()
    else:
        assert sigmas(result, "magnetization", spontaneous * np.tanh(0.6e-4 * 1024 * spontaneous)) < 4
        assert sigmas(result, "order", spontaneous) < 4


@pytest.mark.parametrize(
    "model",
    [
        Hardcore(nx.complete_bipartite_graph(10, 11), 8.0),
        Ising(nx.disjoint_union(nx.complete_graph(9), nx.complete_graph(9)), 1.0),
        slsweep.SherringtonKirkpatrick(20, beta=12.0, seed=1),
    ],
    ids=["unequal sides", "two frozen magnets", "glass"],
)
def test_stuck_chains_are_unconverged_until_tempering_frees_them(model):
    stuck = complete(plan(model, Equilibrium(method="sampled", sampler="glauber")), np.random.SeedSequence(1))
    assert stuck.status == Status.UNCONVERGED
    assert "order" not in stuck.values
    assert np.isfinite(stuck.last["order"])
    freed = equilibrium(model, method="sampled", seed=1)
    assert freed.equilibrium_status == Status.CONVERGED
    assert sigmas(freed, "order", exact.equilibrium_values(model)["order"]) < 4


@pytest.mark.parametrize("beta", [0, 50, 1000])
def test_extreme_temperatures_are_right_and_never_claim_zero_error(beta):
    result = equilibrium(Ising(generate("square", 8), beta), method="sampled", seed=1)
    assert result.energy_err > 0
    assert sigmas(result, "energy", -2 if beta else 0) < 4
    assert sigmas(result, "order2", 1 if beta else 1 / 64) < 4


@pytest.mark.parametrize(("fugacity", "density"), [(0, 0), (1e-12, 1e-12), (1e12, 0.5)])
def test_extreme_fugacities_are_right(fugacity, density):
    model = Hardcore(generate("square", 6), fugacity)
    assert sigmas(equilibrium(model, method="sampled", seed=1), "density", density) < 4
    assert equilibrium(model, seed=1).density == pytest.approx(density, rel=1e-9, abs=0)


def test_a_budget_that_leaves_too_few_samples_is_partial():
    result = equilibrium(Ising(generate("cycle", 50), 0.2), method="sampled", ess=10**6, max_sweeps=300, seed=1)
    assert result.equilibrium_status == Status.PARTIAL
    assert result.ess < 10**6
    assert sigmas(result, "energy", -np.tanh(0.2)) < 4


def test_a_converged_point_does_not_depend_on_its_budget():
    model = Hardcore(generate("square", 8), 3.0)
    short, long = (equilibrium(model, method="sampled", max_sweeps=most, seed=1) for most in (20_000, 10**9))
    assert short.equilibrium_status == Status.CONVERGED
    assert short.identical(long)


def test_shards_merge_into_one_smaller_error(monkeypatch):
    monkeypatch.setattr(sampled, "_SHARD_WORK", 1)
    model = Ising(generate("cycle", 50), 0.5)
    assert plan(model, Equilibrium(method="sampled", ess=250_000)).shards == 4
    result = equilibrium(model, method="sampled", ess=250_000, seed=1)
    assert result.ess >= 250_000
    assert sigmas(result, "energy", -np.tanh(0.5)) < 4
    assert result.energy_err < 1.2 / np.cosh(0.5) / np.sqrt(50 * 250_000)


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_observables_get_values_and_errors(method):
    observables = {"pair": lambda x: x[:, 0] * x[:, 2], "first_up": lambda x: x[:, 0] > 0}
    result = equilibrium(Ising(generate("path", 9), 2.0), method=method, observables=observables, seed=1)
    assert (result.pair_err == 0) == (method == "exact")
    assert result.pair == pytest.approx(np.tanh(2.0) ** 2, abs=4 * float(result.pair_err) + 1e-12)
    assert result.first_up == pytest.approx(0.5, abs=4 * float(result.first_up_err) + 1e-12)


@pytest.mark.parametrize("function", [lambda x: 1j * x[:, 0], lambda x: np.where(x[:, 0] > 0, 1, np.nan), np.mean])
def test_an_exact_mean_needs_a_real_number_for_each_state(function):
    with pytest.raises(InputError, match="'own' must give one finite real number"):
        equilibrium(Ising(generate("path", 4), 0.3), observables={"own": function})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sampler": "cluster"}, "needs an Ising model"),
        ({"ess": 0}, "ess"),
        ({"samplr": "auto"}, "did you mean 'sampler'"),
        ({"seed": -1}, "seed"),
        ({"observables": {"all": lambda x: x.T}}, "'all' must give one finite real number"),
        ({"order_bins": -1}, "order_bins"),
        ({"distances": [0]}, "distances"),
    ],
)
def test_bad_keys_name_their_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        equilibrium(Hardcore(generate("square", 6, boundary="open"), 1.0), **{"method": "sampled"} | keys)
