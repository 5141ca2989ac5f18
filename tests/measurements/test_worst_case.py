import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, exact, generate
from slsweep.localization import tilted
from slsweep.measure import worst_case
from slsweep.measurements.worst_case import exact_search, log_sobolev, sampled_search, searches
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.measurements.worst_case.scoring import Scorer
from slsweep.schema.variables import Status
from tests.calibration import ONE_RUN
from tests.measurements.worst_cases import log_sobolev_ratios, random_model, shortfalls

BRACKETS = ("tilted_cov_norm", "tilted_eta", "pinned_eta", "entropic_independence", "mlsi", "lsi")
FEW = {"progress": 0.3, "pinned_fraction": 0.4, "seed": 1}


def word(found, name):
    return found[name].attrs["flag_meanings"].split()[found[name].item()]


def scorer(**keys):
    return Scorer(WorstCase(**keys), 0.001, np.random.SeedSequence(1))


@pytest.mark.parametrize(
    ("model", "mlsi", "lsi"),
    [
        (Ising(nx.empty_graph(3), 1.0), 2, 0.5),
        (Hardcore(nx.empty_graph(3), 0.25), 1.86374, 0.43281),
        (Ising(generate("cycle", 6), 0.3), 0.92590, 0.23148),
        (Hardcore(generate("path", 5), 2.0), 0.39838, 0.09923),
    ],
)
def test_the_log_sobolev_constants_have_their_reference_values(model, mlsi, lsi):
    found = worst_case(model, **FEW)
    assert (found.mlsi_upper.item(), found.lsi_upper.item()) == pytest.approx((mlsi, lsi), abs=1e-5)
    if not model.network.n_edges:
        assert found.entropic_independence_lower == pytest.approx(1)


@pytest.mark.parametrize("seed", range(8))
def test_brackets_are_ordered_and_witnesses_have_their_values(seed):
    model = random_model(seed, 3 + seed % 5)
    found = worst_case(model, **FEW).squeeze(["progress", "pinned_fraction"])
    assert found.worst_case_status == Status.EXACT
    assert all(0 <= found[f"{name}_lower"] <= found[f"{name}_upper"] for name in BRACKETS)
    assert 4 * found.lsi_upper <= found.mlsi_upper * (1 + 1e-9)
    assert found.mlsi_upper <= 2 * exact.gap(model) * (1 + 1e-9)
    assert found.entropic_independence_lower >= 1 + exact.moments(model).eta - 1e-9
    assert found.pinned_eta_lower == pytest.approx(exact.eta_worst(model)[round(0.4 * model.n)], abs=1e-8)
    rebuilt = tilted(model, found.tilted_cov_norm_witness, progress=0.3)
    assert exact.moments(rebuilt).cov_norm == pytest.approx(found.tilted_cov_norm_lower.item())
    for name in ("tilted_eta", "pinned_eta"):
        eta = exact.moments(tilted(model, found[f"{name}_witness"])).eta
        assert eta == pytest.approx(found[f"{name}_lower"].item(), abs=1e-8)
    states, ratios = log_sobolev_ratios(model)
    for name, ratio in ratios.items():
        log_f = found[f"{name}_witness"].values[exact.state_numbers(states)]
        assert ratio(log_f)[0] == pytest.approx(found[f"{name}_upper"].item(), rel=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_optimiser_does_no_better(seed):
    model = random_model(seed, 5)
    gains = shortfalls(model, worst_case(model, **FEW), 0.3, 4, seed)
    assert all(gain < 0.01 for gain in gains.values())


def test_with_frustration_zero_field_is_not_the_worst():
    model = Ising(np.eye(6) - 1, 0.5)
    assert exact.moments(model).cov_norm == pytest.approx(1.149, abs=1e-3)
    assert worst_case(model, progress=0, seed=1).tilted_cov_norm_lower >= 1.46


@pytest.mark.parametrize("seed", range(3))
def test_the_pinning_search_finds_the_worst_without_being_told(seed):
    model = random_model(seed, 10)
    assert searches.searched_pinning(model, 4, scorer()).value == pytest.approx(exact.eta_worst(model)[4])


@pytest.mark.parametrize("seed", [1, 2])
def test_elimination_gives_the_search_the_same_moments_as_enumeration(seed, monkeypatch):
    model, rng = random_model(seed, 9), np.random.default_rng(0)
    odds, vector = -rng.random(9), rng.standard_normal(9)
    laws = [exact_search._tilted_laws(model)]
    monkeypatch.setattr(exact_search, "_ENUMERATED_SITES", 0)
    laws.append(exact_search._tilted_laws(model))
    one, other = (law(odds) for law in laws)
    np.testing.assert_allclose(one.covariance, other.covariance, atol=1e-12)
    np.testing.assert_allclose(one.variance_gradient(vector), other.variance_gradient(vector), atol=1e-5)
    one, other = (law(odds).log_partition - law(0 * odds).log_partition for law in laws)
    assert one == pytest.approx(other)


def test_curie_weiss_is_exact_at_any_size():
    found = worst_case(CurieWeiss(1000, 0.5), progress=[0, 0.5], pinned_fraction=0.1, seed=1)
    assert found.worst_case_status == Status.EXACT
    for name in BRACKETS[:4]:
        np.testing.assert_allclose(found[f"{name}_lower"], found[f"{name}_upper"], rtol=1e-12)
    np.testing.assert_allclose(found.tilted_cov_norm_lower, [2, 4 / 3], rtol=0.003)
    assert found.mlsi_lower < found.mlsi_upper <= 2 * exact.gap(CurieWeiss(1000, 0.5))


def test_curie_weiss_by_its_symmetry_agrees_with_the_general_search(monkeypatch):
    model = CurieWeiss(9, 1.3, 0.3)
    general = worst_case(Ising(model.network.dense, 1.3, 0.3), **FEW)
    monkeypatch.setattr(log_sobolev, "LOG_SOBOLEV_SITES", 8)
    monkeypatch.setattr(searches, "EXACT_PINNING_SITES", 8)
    symmetric = worst_case(model, **FEW)
    assert symmetric.sizes["state"] == 10
    for name in ("pinned_eta_lower", "entropic_independence_lower", "mlsi_upper", "lsi_upper"):
        np.testing.assert_allclose(symmetric[name], general[name], rtol=1e-4)


@pytest.mark.parametrize("model", [SherringtonKirkpatrick(8, 0.7, 0.4, seed=2), Hardcore(generate("cycle", 7), 3.0)])
def test_a_sampled_witness_stays_below_its_exact_value_and_near_the_best(model):
    found = worst_case(model, method="sampled", confidence=ONE_RUN, **FEW).squeeze()
    best = worst_case(model, **FEW).squeeze()
    assert found.worst_case_status == Status.CONVERGED
    assert word(found, "tilted_cov_norm_lower_source") == "sampled"
    true = exact.moments(tilted(model, found.tilted_cov_norm_witness, progress=0.3)).cov_norm
    assert 0.9 * best.tilted_cov_norm_lower < found.tilted_cov_norm_lower < true
    ratio = found.entropic_independence_lower / best.entropic_independence_lower
    assert 0.85 < ratio < 1


def test_samples_find_entropic_independence_far_above_its_limit_at_no_tilt():
    model = Ising(generate("cycle", 10), 0.5, 1.5)
    found, best = (worst_case(model, method=method, confidence=ONE_RUN, **FEW) for method in ("sampled", "exact"))
    assert 1.3 * (1 + exact.moments(model).eta) < found.entropic_independence_lower < best.entropic_independence_lower


def test_the_stochastic_gradient_climbs_out_of_a_random_field():
    model = Ising(generate("square", 4), 0.3, np.random.default_rng(1).normal(0, 2, 16))
    top = exact.moments(Ising(model.network, 0.3)).cov_norm
    assert exact.moments(model).cov_norm < 0.7 * top
    tilt = sampled_search.ascended_tilt(model, np.zeros(16), "cov_norm", scorer())
    assert exact.moments(tilted(model, tilt)).cov_norm > 0.95 * top


def test_measured_covariances_bound_a_cold_ferromagnet_and_say_so():
    model = Ising(generate("square", 3), 0.4, np.linspace(-1, 1, 9))
    found, proved = (worst_case(model, method=method, confidence=ONE_RUN, **FEW) for method in ("sampled", "exact"))
    assert word(found, "tilted_eta_upper_source") == "measured"
    assert word(proved, "tilted_eta_upper_source") == "theorem"
    assert found.tilted_eta_lower < proved.tilted_eta_lower == proved.tilted_eta_upper < found.tilted_eta_upper
    assert proved.measured_gap_lower**1.1 < found.measured_gap_lower < proved.measured_gap_lower < exact.gap(model)
    assert found.measured_t_mix_upper > slsweep.measure.mixing(model).t_mix_upper


def test_a_size_past_a_limit_gives_nan_with_the_reason_and_the_rest_still_run():
    found = worst_case(Ising(generate("cycle", 30), 0.3, 0.2), **FEW)
    assert found.worst_case_status == Status.PARTIAL
    assert found.mlsi_upper.isnull()
    assert word(found, "mlsi_upper_source") == "too_large"
    assert found.mlsi_lower > 0
    assert all(found[f"{name}_lower"] <= found[f"{name}_upper"] for name in BRACKETS[:4])


def test_stuck_chains_give_no_witness():
    found = worst_case(SherringtonKirkpatrick(40, 6.0, seed=1), sampler="glauber", max_sweeps=64, **FEW)
    assert word(found, "entropic_independence_lower_source") == "unconverged"
    assert found.entropic_independence_lower.isnull()
    assert found.worst_case_status == Status.PARTIAL


@pytest.mark.parametrize(
    "model",
    [
        *(SherringtonKirkpatrick(5, beta, 0.3, seed=1) for beta in (0, 50, 1000)),
        *(Hardcore(generate("cycle", 5), fugacity) for fugacity in (0, 1e-12, 1e12)),
        Ising(nx.empty_graph(1), 1.0, 0.5),
    ],
)
def test_extreme_models_keep_their_brackets_in_order(model):
    found = worst_case(model, progress=[0, 1], pinned_fraction=[0, 0.9], seed=1)
    assert all((found[f"{name}_lower"] <= found[f"{name}_upper"]).all() for name in BRACKETS)


def test_a_sweep_keeps_the_witnesses(tmp_path):
    model = {"family": "sk", "size": [4, 5], "beta": [0.2, 0.9]}
    sweep = {"model": model, "localization": {"progress": [0, 0.5], "paths": 4}, "worst_case": {"progress": [0.5, 0.7]}}
    ds = slsweep.run(sweep, tmp_path / "s.zarr", workers=0, report=False)
    point = {"size": 5, "beta": 0.9}
    witness = slsweep.open_witnesses(tmp_path / "s.zarr", **point).tilted_cov_norm_witness.sel(progress=0.5)
    rebuilt = tilted(slsweep.model_at(tmp_path / "s.zarr", **point), witness, progress=0.5)
    stored = ds.tilted_cov_norm_lower.sel(point).sel(progress=0.5)
    assert exact.moments(rebuilt).cov_norm == pytest.approx(stored.values.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("model", "tilt", "cause"),
    [
        (Hardcore(nx.path_graph(3), 1.0), [np.inf, np.inf, 0], "neighbouring"),
        (Hardcore(nx.path_graph(3), 1.0), [0, np.nan, 0], "NaN"),
        (Hardcore(nx.path_graph(3), 1.0), [800, 0, 0], "overflow"),
        (CurieWeiss(3, 1.0), [0, 0], "3 sites"),
        (CurieWeiss(2, 1.0), [np.inf, -np.inf], "no site"),
    ],
)
def test_bad_tilts_are_refused(model, tilt, cause):
    with pytest.raises(InputError, match=cause):
        tilted(model, tilt)
