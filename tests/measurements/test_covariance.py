import networkx as nx
import numpy as np
import pytest

from slsweep import CurieWeiss, Hardcore, Ising, exact
from slsweep.chains.packed import random_bits, unpack
from slsweep.measure import covariance
from slsweep.measurements import plan
from slsweep.measurements.covariance import sampled
from slsweep.measurements.covariance.moments import PairCounts, StructureFactor
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import complete
from slsweep.models import Lattice, generate
from slsweep.schema.variables import Status
from tests.calibration import ONE_RUN, assert_covers, assert_not_too_scattered
from tests.oracle import irregular, random_model


def holds(result, name, truth):
    return bool(np.all((result[f"{name}_lower"] <= truth + 1e-12) & (truth - 1e-12 <= result[f"{name}_upper"])))


def test_brackets_hold_the_exact_values_as_often_as_the_confidence_says():
    held, glass = [], []
    for seed in range(210):
        model = random_model(seed)
        result = complete(plan(model, Covariance(method="sampled")), np.random.SeedSequence(seed))
        found, truth = result.values, exact.covariance_values(model)
        assert result.status == Status.CONVERGED
        assert found["eta_upper"] - found["eta_lower"] <= 0.05 * (1 + found["eta"])
        assert found["cov_norm_upper"] - found["cov_norm_lower"] <= 0.05 * found["cov_norm"]
        both = holds(found, "eta", truth["eta"]) and holds(found, "cov_norm", truth["cov_norm"])
        held.append(both and found["gap_upper"] >= exact.gap(model))
        glass.append((found["chi_sg"] - truth["chi_sg"]) / found["chi_sg_err"])
    assert_covers(held, rate=0.95)
    assert_not_too_scattered(glass)
    assert np.sqrt(np.mean(np.square(glass))) > 0.8, "the error of chi_sg is needlessly wide"


def test_noise_is_not_read_as_influence():
    result = covariance(Ising(generate("random_regular", 200, degree=3, seed=1), 0.0), seed=1)
    assert result.eta_lower == 0
    assert result.eta_upper < 0.05
    assert result.chi_sg == pytest.approx(1, abs=4 * float(result.chi_sg_err))


@pytest.mark.parametrize("ring", [generate("cycle", 128), nx.cycle_graph(128)], ids=["symmetry known", "unknown"])
def test_the_long_cycle_has_its_exact_values(ring):
    result = covariance(Ising(ring, 0.5), method="sampled", confidence=ONE_RUN, seed=1)
    assert holds(result, "eta", np.e - 1)
    assert 1 - np.tanh(1.0) <= result.gap_upper < 1.15 * (1 - np.tanh(1.0))
    assert covariance(Ising(ring, 0.55), method="sampled", seed=1).eta_lower > np.e - 1


@pytest.mark.parametrize(
    "model",
    [
        Hardcore(irregular(9), 2.0),
        Hardcore(generate("honeycomb", 3), 3.0),
        Hardcore(generate("triangular", 4), 3.0),
        Ising(generate("triangular", 3, couplings="antiferro"), 0.7, 0.8),
        CurieWeiss(40, beta=1.3, field=0.02),
    ],
    ids=["pairs", "two sites a cell", "waves", "odd waves", "exchangeable"],
)
def test_sampled_matrices_equal_the_exact_ones(model):
    result, truth = covariance(model, method="sampled", precision=0.01, confidence=0.999, seed=1), covariance(model)
    assert truth.covariance_status == Status.EXACT
    assert holds(result, "eta", truth.eta)
    assert holds(result, "cov_norm", truth.cov_norm)
    for name in ("covariance", "influence", "site_mean"):
        np.testing.assert_allclose(result[name], truth[name], atol=0.015)


@pytest.mark.parametrize(("n", "draws"), [(7, 3), (133, 150)])
def test_pair_counts_give_the_sample_covariance(n, draws):
    states, pairs = random_bits(np.random.default_rng(0), (draws, n, 2)), PairCounts(n)
    spins, sums = unpack(states, (-1, 1)).reshape(-1, n), pairs.zeros()
    pairs.add(sums, states)
    found = pairs.covariance(sums, len(spins), spins.mean(axis=0))
    np.testing.assert_allclose(found, np.cov(spins.T, bias=True), atol=1e-6)


@pytest.mark.parametrize("paired_sites", [0, 24])
def test_the_top_wave_is_the_top_eigenvector_of_the_averaged_matrix(paired_sites, monkeypatch):
    monkeypatch.setattr("slsweep.measurements.covariance.moments._PAIRED_SITES", paired_sites)
    waves, states = StructureFactor(Lattice((3, 4), 2)), random_bits(np.random.default_rng(0), (2, 24, 1))
    sums, mean, scale = waves.zeros(), np.zeros(24), np.tile([1.0, 1.1], 12)
    waves.add(sums, states)
    spins = unpack(states, (-1, 1)).reshape(-1, 3, 4, 2).astype(float)
    shifted = np.concatenate([np.roll(spins, shift, (1, 2)) for shift in np.ndindex(3, 4)]).reshape(-1, 24)
    matrix = shifted.T @ shifted / len(shifted)
    np.testing.assert_allclose(waves.covariance(sums, 128, mean), matrix, atol=1e-6)
    ((top, vector),) = waves.top_modes(sums, 128, mean, [scale], 0)
    assert top == pytest.approx(np.linalg.eigvalsh(scale[:, None] * matrix * scale)[-1])
    np.testing.assert_allclose(scale * (matrix @ (scale * vector)), top * vector, atol=1e-6)


def test_a_site_that_never_departs_leaves_eta_open():
    couplings = np.zeros((30, 30))
    couplings[0, 1] = couplings[1, 0] = 2
    result = covariance(
        Ising(couplings, 1.0, [12] + [0] * 29), method="sampled", max_sweeps=2000, confidence=ONE_RUN, seed=1
    )
    assert result.covariance_status == Status.PARTIAL
    assert np.isnan(result.eta)
    assert holds(result, "eta", exact.moments(Ising(couplings[:2, :2], 1.0, [12, 0])).eta)
    assert result.eta_upper > 1
    assert np.isnan(result.influence[0, 1])
    assert holds(result, "cov_norm", 1.0)


def test_fugacity_0_needs_no_samples():
    small, keys = Hardcore(irregular(9), 0.0), {"pinned_fraction": [0.2, 0.5], "max_sweeps": 1}
    result, truth = covariance(small, method="sampled", **keys), covariance(small, **keys)
    for name in set(truth) - {"eta_worst", "gap_lower", "cov_bound", "t_mix_bound", "covariance_ess"}:
        np.testing.assert_allclose(result[name], truth[name], atol=1e-9, err_msg=name)
    assert covariance(Hardcore(generate("square", 40), 0.0), **keys).covariance_status == Status.EXACT


def test_a_phase_too_rare_to_be_seen_stays_inside_the_bracket():
    model = CurieWeiss(2000, beta=3.0, field=0.00125)
    result, truth = covariance(model, method="sampled", max_sweeps=1000, confidence=ONE_RUN, seed=1), covariance(model)
    assert truth.eta > 0.1
    assert holds(result, "eta", truth.eta)
    assert holds(result, "cov_norm", truth.cov_norm)


def test_stuck_chains_give_the_theorems_and_nothing_else():
    model = Hardcore(nx.complete_bipartite_graph(15, 16), 8.0)
    result = covariance(model, sampler="glauber", max_sweeps=2000, seed=1)
    assert result.covariance_status == Status.UNCONVERGED
    assert np.isnan(result[["eta", "eta_lower", "cov_norm_upper", "chi_sg", "gap_upper"]].to_array()).all()
    assert "influence" not in result
    assert result.uniqueness_ratio > 1


def test_shards_merge_into_a_bracket_of_the_full_precision(monkeypatch):
    monkeypatch.setattr(sampled, "_SHARD_WORK", 0)
    model = Ising(nx.cycle_graph(128), 0.5)
    assert plan(model, Covariance(method="sampled", precision=0.01)).shards > 1
    result = covariance(model, method="sampled", precision=0.01, confidence=ONE_RUN, seed=1)
    assert result.covariance_status == Status.CONVERGED
    assert holds(result, "eta", np.e - 1)
    assert result.eta_upper - result.eta_lower <= 0.01 * np.e


@pytest.mark.parametrize("model", [Ising(generate("square", 3), 0.4, 0.1), Hardcore(generate("cycle", 12), 2.0)])
def test_typical_pinnings_bracket_the_exact_mean(model):
    keys = {"pinned_fraction": [0.0, 0.25, 0.5, 0.99], "confidence": 0.999, "seed": 1}
    result, truth = covariance(model, method="sampled", **keys), covariance(model, **keys)
    assert holds(result, "eta_pinned", truth.eta_pinned)
    assert result.eta == covariance(model, method="sampled", confidence=0.999, seed=1).eta


def test_large_pinned_models_are_sampled_in_turn():
    dimers = Ising(np.kron(np.eye(30), [[0, 1], [1, 0]]), 0.5)
    result = covariance(dimers, method="sampled", pinned_fraction=0.25, confidence=ONE_RUN, seed=1)
    assert holds(result, "eta_pinned", np.tanh(0.5))
    usual = covariance(dimers, method="sampled", pinned_fraction=0.25, seed=1)
    assert usual.eta_pinned_upper - usual.eta_pinned_lower < 0.1


def test_matrices_carry_the_users_labels():
    result = covariance(Hardcore(nx.Graph([("z", "hub"), ("hub", "a")]), 1.0))
    assert result.site_mean.sel(site_i="hub") == pytest.approx(1 / 5)
    assert result.influence.sel(site_i="hub", site_j="a") == pytest.approx(-1 / 2)
    assert result.influence.sel(site_i="a", site_j="hub") == pytest.approx(-1 / 3)


def test_nearly_frozen_sites_that_depart_together_stay_inside_the_bracket():
    pieces = [nx.complete_graph(5), *[nx.path_graph(12)] * 8]
    truth = max(exact.moments(Ising(piece, 0.6, 1.5)).eta for piece in pieces[:2])
    model = Ising(nx.disjoint_union_all(pieces), 0.6, 1.5)
    runs = (covariance(model, method="sampled", max_sweeps=5000, confidence=ONE_RUN, seed=seed) for seed in range(10))
    assert all(holds(run, "eta", truth) for run in runs)
