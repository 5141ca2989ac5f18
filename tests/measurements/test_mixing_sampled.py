import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy import sparse

import slsweep
from benchmarks import mixing_zoo
from slsweep import exact
from slsweep.chains import Glauber
from slsweep.chains.packed import pack as pack_states
from slsweep.measurements.mixing import lower, simulation
from slsweep.measurements.mixing.directions import DIRECTIONS, slow_directions
from slsweep.measurements.mixing.forecast import guess
from slsweep.measurements.mixing.plan import plan
from slsweep.measurements.mixing.schema import LOWER_SOURCES, TIME_LATTICE, UPPER_SOURCES, Mixing
from slsweep.measurements.mixing.spins import SpinSpace
from slsweep.measurements.mixing.upper import Coupling
from slsweep.measurements.protocol import complete, settle
from slsweep.models import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.schema.variables import Status
from slsweep.store.checkpoints import pack, unpack_untrusted
from tests.calibration import ONE_RUN, assert_covers
from tests.exact.reference import random_model

CRITICAL = math.log(1 + math.sqrt(2)) / 2


def mixing(model, seed=1, **keys):
    return slsweep.measure.mixing(model, seed=seed, **keys).squeeze("dynamics")


def holds(bracket, truth):
    assert bracket.tv_lower[0].notnull() & bracket.tv_upper[0].notnull()
    outside = (bracket.tv_lower > truth.tv_lower + 1e-12) | (bracket.tv_upper < truth.tv_upper - 1e-12)
    return not outside.any() and bool(bracket.t_mix_lower <= truth.t_mix_lower <= bracket.t_mix_upper)


def small_case(seed):
    kind, start = (
        ("ferro", "mixed", "hardcore", "gauged", "sk")[seed % 5],
        ("worst", "plus", "minus", "random")[seed % 4],
    )
    if kind == "sk":
        return kind, start, SherringtonKirkpatrick(5 + seed % 3, 0.3 + seed % 7 / 5, field=seed % 3 / 5, seed=seed)
    return kind, start, random_model(seed, kind)


def test_brackets_hold_the_exact_curves_and_are_tight():
    held, ratios, scores, sources = [], [], [], set()
    for seed in range(60):
        kind, start, model = small_case(seed)
        found, truth = mixing(model, seed, method="sampled", start=start, precision=0.04), mixing(model, start=start)
        held.append(holds(found, truth))
        ratios += [found.t_mix_upper / max(found.t_mix_lower, 1e-9)] if kind == "ferro" else []
        scores.append((found.t_rel - truth.t_rel) / found.t_rel_err)
        sources.add(UPPER_SOURCES[found.t_mix_upper_source.item()])
    assert_covers(held, rate=0.95)
    assert np.median(ratios) <= 3
    assert_covers(np.abs(scores) < 2)
    assert sources >= {"theorem", "bounding_chain", "lagged_coupling"}


@pytest.mark.parametrize("factor", [0.5, 2])
def test_chains_at_the_wrong_temperature_do_not_pass(factor, monkeypatch):
    model = Ising(generate("cycle", 8), 0.5)
    truth, wrong = mixing(model), Glauber(Ising(model.network, 0.5 * factor))
    monkeypatch.setattr("slsweep.measurements.mixing.plan.make_dynamics", lambda *_: wrong)
    found = mixing(model, method="sampled", precision=0.04, max_sweeps=500)
    assert not holds(found, truth)


@pytest.mark.parametrize("epsilon", [1e-4, 0.6])
def test_other_distances(epsilon):
    model = Ising(generate("cycle", 8), 0.6, 0.1)
    found, truth = (
        mixing(model, method="sampled", epsilon=epsilon, precision=0.04, confidence=ONE_RUN),
        mixing(model, epsilon=epsilon),
    )
    assert holds(found, truth)
    assert found.t_mix_upper < 5 * truth.t_mix_upper
    assert found.t_mix_upper <= found.time.where(found.tv_upper <= epsilon).min() * 1.02


def test_a_wide_margin_does_not_end_a_lower_curve():
    """After a few steps the lanes of a batch agree, so twelve batches leave a sure event with a limit below ½."""
    curve = lower.LowerCurve(None, None, None, [], 10**6, 0.01, [0, 18, 19], [(1, 0, 0.99), (1, 0, 0.37), (1, 0, 0.43)])
    assert not curve.done
    curve.gaps += [(0.09, 0.01, 0.04), (0.08, 0.01, 0.03)]
    assert curve.done


def test_equal_laws_are_not_told_apart():
    """A histogram would read a large distance here, and so would lanes that were taken to be independent."""
    rng, found = np.random.default_rng(1), []
    for _ in range(200):
        first, second = (rng.standard_normal((24, 1)) + rng.standard_normal((24, 64)) for _ in range(2))
        _, *event = lower.best_event([np.sort(first[:4], None)], [np.sort(second[:4], None)])
        found.append(lower.tested_gap(first[4:], second[4:], *event, risk=0.05).limit > 0)
    assert np.mean(found) <= 0.08


@pytest.mark.parametrize(
    ("model", "t_rel"),
    [
        (Ising(generate("cycle", 64), 0.5), 1 / (1 - math.tanh(1))),
        (Ising(generate("square", 4), CRITICAL), 1 / 16 / (1 - 0.999245567376453)),
    ],
)
def test_relaxation_time_and_autocorrelation(model, t_rel):
    found = mixing(model, method="sampled")
    assert found.mixing_status == Status.CONVERGED
    assert abs(found.t_rel - t_rel) <= 3.5 * found.t_rel_err <= 0.035 * found.t_rel
    curve = found.dropna("time", subset=["autocorrelation"])
    truth = (1 - 1 / (t_rel * model.n)) ** np.floor(curve.time * model.n)
    assert curve.time.max() > 2 * t_rel
    assert (abs(curve.autocorrelation - truth) <= 0.01 + 5 * curve.autocorrelation_err).all()


@pytest.mark.parametrize("covariance_sites", [1024, 0], ids=["by modes", "by sites"])
def test_one_strong_bond_sets_the_relaxation_time(covariance_sites, monkeypatch):
    """Its mode has a smaller variance than dozens of the path's, which relax in 4 sweeps."""
    monkeypatch.setattr("slsweep.measurements.mixing.directions.COVARIANCE_SITES", covariance_sites)
    monkeypatch.setattr("slsweep.measurements.mixing.directions._from_couplings", lambda _: np.ones((1, 152)))
    graph = nx.path_graph(150)
    graph.add_edge(150, 151, weight=4)
    found = mixing(Ising(graph, 0.5), precision=0.04)
    assert abs(found.t_rel - 1 / (1 - math.tanh(2))) <= 3.5 * found.t_rel_err <= 0.14 * found.t_rel


def hidden_community():
    """A weakly bound clique in some gauge, among pairs whose bonds are stronger but which relax in 8 sweeps."""
    signs = np.random.default_rng(1).choice([-1, 1], 24)
    clique, pair, triangle = 1.4 / 24 * (np.outer(signs, signs) - np.eye(24)), 1 - np.eye(2), np.eye(3) - 1
    couplings = sparse.block_diag([clique, *[1.36 * pair] * 40, 0.1 * triangle], format="csr")
    return Ising(couplings, 1.0), 1 / exact.gap(CurieWeiss(24, 1.4))


def test_a_collective_mode_is_found_without_a_covariance_matrix(monkeypatch):
    monkeypatch.setattr("slsweep.measurements.mixing.directions.COVARIANCE_SITES", 0)
    monkeypatch.setattr("slsweep.measurements.mixing.directions._from_couplings", lambda model: np.eye(model.n)[-8:])
    model, t_rel = hidden_community()
    found = mixing(model, precision=0.04)
    assert found.mixing_status == Status.CONVERGED
    assert abs(found.t_rel - t_rel) <= 3.5 * found.t_rel_err <= 0.25 * found.t_rel


def test_sites_that_remember_a_missed_mode_void_the_relaxation_time(monkeypatch):
    monkeypatch.setattr(
        "slsweep.measurements.mixing.mode_stages.slow_directions", lambda model, _: np.eye(model.n)[30:32]
    )
    monkeypatch.setattr("slsweep.measurements.mixing.mode_stages.may_have_traps", lambda _: False)
    model, t_rel = hidden_community()
    found = mixing(model, precision=0.04, confidence=ONE_RUN)
    assert found.mixing_status == Status.PARTIAL
    assert np.isnan(found.t_rel)
    assert found.t_rel_lower < t_rel


def test_sampled_curie_weiss_nears_the_exact_time():
    model = CurieWeiss(128, 0.5)
    found, truth = mixing(model, method="sampled", precision=0.04, confidence=ONE_RUN), mixing(model, start="plus")
    assert 0.9 * truth.t_mix_lower <= found.t_mix_lower <= truth.t_mix_lower <= found.t_mix_upper


def test_auto_takes_the_gap_exactly_where_the_curve_is_sampled():
    parts = [random_model(seed, "mixed", n=7).network.dense for seed in range(5)]
    side_by_side = mixing(Ising(sparse.block_diag([*parts, [[0]]], format="csr"), 0.4, 0.1), times=[1])
    assert side_by_side.t_rel_err == 0
    assert side_by_side.t_rel == pytest.approx(max(1 / exact.gap(Ising(part, 0.4, 0.1)) for part in parts))
    model = Hardcore(generate("cycle", 12), 2)
    found = mixing(model, confidence=ONE_RUN)
    assert (found.mixing_status, found.t_rel_err) == (Status.CONVERGED, 0)
    assert found.t_rel.item() == pytest.approx(1 / exact.gap(model))
    assert holds(found, mixing(model, start="plus"))


def test_a_spin_glass_gets_a_lower_curve_and_no_upper_one():
    found = mixing(SherringtonKirkpatrick(48, 0.9, seed=1), precision=0.04)
    assert (found.mixing_status, found.t_mix_upper) == (Status.CONVERGED, math.inf)
    assert (found.tv_upper.dropna("time") == 1).all()
    assert found.t_mix_lower > 0.6 * found.t_rel > 3


def test_bounding_pairs_that_agree_nowhere_are_soon_given_up():
    measurement = plan(SherringtonKirkpatrick(96, 0.9, seed=1), Mixing(precision=0.1))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert state.couplings["bounding"].steps[-1] < max(curve.steps[-1] for curve in state.lower_curves) / 2


def test_a_decay_that_is_too_noisy_is_measured_again_with_more_chains(monkeypatch):
    monkeypatch.setattr("slsweep.measurements.mixing.traps.FINAL_CHAINS", 1 << 14)
    monkeypatch.setattr("slsweep.measurements.mixing.mode_stages.LARGEST_ERROR", 0.01)
    measurement = plan(CurieWeiss(32, 2.0, 0.2), Mixing(method="sampled", precision=0.03))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert state.traps.scale > 1
    assert state.traps.decay.estimate().noise < 0.03 * state.traps.decay.estimate().time


def test_a_slow_point_stops_early_with_a_valid_lower_limit():
    model = Ising(generate("square", 3), 1.2)
    found, truth = mixing(model, method="sampled", max_sweeps=2000, confidence=ONE_RUN), mixing(model, times=[0])
    assert found.mixing_status == Status.PARTIAL
    assert 2000 < found.t_mix_lower <= truth.t_mix_lower
    assert LOWER_SOURCES[found.t_mix_lower_source.item()] == "slow_mode"
    large = mixing(Ising(generate("square", 12), 0.8), max_sweeps=2000)
    assert (large.mixing_status, large.t_mix_upper) == (Status.PARTIAL, math.inf)
    assert large.tv_lower.sel(time=1024) > 0.3
    assert np.isnan(large.t_rel)


@pytest.mark.parametrize("field", [0, 0.02])
def test_a_point_that_cannot_converge_is_bracketed_from_its_first_sweeps(field):
    """In the field, the rarer phase is further than ½ from equilibrium, which the lower curve must show."""
    model = CurieWeiss(12, 2.4, field)
    truth = mixing(model, start="minus")
    measurement = plan(model, Mixing(method="sampled", confidence=ONE_RUN))
    measurement.setup = replace(measurement.setup, budget=int(1.3 * truth.t_rel * model.n))  # but not the sampler's
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert max(curve.ensemble.now for curve in state.lower_curves) < 0.1 * measurement.setup.budget
    found = measurement.finish(state)
    assert found.status == Status.PARTIAL
    assert 0.6 * truth.t_mix_lower < found.values["t_mix_lower"] <= truth.t_mix_lower
    lower, true = found.values["tv_lower"], truth.tv_lower.values
    assert (lower <= np.nan_to_num(true[: lower.size], nan=1e-3) + 1e-9).all()
    assert (lower[np.searchsorted(truth.time, 0.3 * truth.t_rel)] > 0.45) == (field > 0)
    assert truth.t_mix_lower <= found.values["t_mix_upper"] < 4 * truth.t_mix_lower


def test_a_lower_curve_ends_where_the_slow_mode_gives_as_much():
    """Chains from a full sublattice reach their phase within some sweeps, and then stay at a distance of ½."""
    measurement = plan(Hardcore(generate("square", 8), 40), Mixing(max_sweeps=50_000, confidence=ONE_RUN))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert all(curve.steps[-1] < curve.last_step / 4 for curve in state.lower_curves)
    found = measurement.finish(state).values
    assert 0.45 < found["tv_lower"][np.searchsorted(TIME_LATTICE, 256)] <= 0.5


@pytest.mark.parametrize(
    ("model", "start"), [(Hardcore(nx.complete_bipartite_graph(5, 5), 3), "worst"), (CurieWeiss(12, 2, 0.005), "minus")]
)
def test_the_slow_mode_stands_in_for_a_costly_curve_between_two_phases(model, start, monkeypatch):
    """In the field, the state of all minus spins is the worst start."""
    monkeypatch.setattr(simulation, "CURVE_WORK", 0.001)
    truth = mixing(model, start=start)
    measurement = plan(model, Mixing(method="sampled", confidence=ONE_RUN))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert max(curve.ensemble.now for curve in state.lower_curves) < 0.2 * truth.t_rel * model.n
    found = measurement.finish(state)
    assert found.status == Status.CONVERGED
    assert 0.8 * truth.t_mix_lower < found.values["t_mix_lower"] <= truth.t_mix_lower <= found.values["t_mix_upper"]
    lower, true = found.values["tv_lower"], truth.tv_lower.values
    assert (lower <= np.nan_to_num(true[: lower.size], nan=1e-3) + 1e-9).all()
    assert abs(found.values["t_rel"] - truth.t_rel) < 4 * found.values["t_rel_err"]


def test_the_whole_curve_is_followed_from_a_trap_beside_two_phases(monkeypatch):
    """Equilibrium shows the two phases of the first magnet, and all but never the slower, rare phase of the second."""
    monkeypatch.setattr(simulation, "CURVE_WORK", 0.001)
    couplings = sparse.block_diag([0.7 * (1 - np.eye(4)), 0.8 * (1 - np.eye(6))]).toarray()
    model = Ising(couplings, 1, np.repeat([0, 1], [4, 6]))
    found, truth = mixing(model, method="sampled", confidence=ONE_RUN), mixing(model)
    assert LOWER_SOURCES[found.t_mix_lower_source.item()] == "statistic"
    assert 0.5 * truth.t_mix_lower < found.t_mix_lower <= truth.t_mix_lower


@pytest.mark.parametrize("dynamics", ["glauber", "field"])
def test_coupled_pairs_time_the_trap_of_a_monotone_chain(dynamics, monkeypatch):
    """The smaller side of a complete bipartite graph is seldom occupied, and then keeps the larger one empty."""
    monkeypatch.setattr(Coupling, "meeting_time", lambda _: None)  # which would make the run needless here
    model = Hardcore(nx.complete_bipartite_graph(3, 7), 4)
    measurement = plan(model, Mixing(method="sampled", dynamics=dynamics))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    assert state.traps.decay.paired
    by_pairs = state.traps.decay.estimate()
    truth = measurement.dynamics.steps_per_sweep / exact.absolute_gap_of(measurement.dynamics.transition())
    assert abs(by_pairs.time - truth) <= 3 * by_pairs.error <= 0.1 * truth


@pytest.mark.parametrize(
    "model", [Ising(nx.complete_bipartite_graph(5, 5), 0.55, 0.01), Hardcore(nx.complete_bipartite_graph(5, 5), 3)]
)
def test_pairs_that_meet_by_crossings_stop_early_and_rule_out_a_trap(model, monkeypatch):
    """Each model has two phases of nearly equal weight."""
    monkeypatch.setattr(simulation, "CURVE_WORK", 0.001)
    measurement = plan(model, Mixing(method="sampled", confidence=ONE_RUN))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    pairs, t_rel = state.couplings["bounding"], 1 / exact.gap(model)
    assert pairs.by_crossings
    assert pairs.steps[-1] < t_rel * model.n
    meeting = pairs.meeting_time()
    assert abs(meeting.time / model.n - t_rel) < 4 * meeting.noise / model.n < 0.15 * t_rel
    assert state.traps.decay is None
    found = measurement.finish(state).values
    assert abs(found["t_rel"] - t_rel) < 4 * found["t_rel_err"] < 0.12 * t_rel
    assert t_rel * math.log(2) < found["t_mix_upper"] < 2 * t_rel


def test_pairs_do_not_rule_out_a_trap_that_is_only_a_little_slower():
    """Equilibrium shows the two phases of the first magnet. The rare phase of the second lasts a third longer."""
    couplings = sparse.block_diag([0.7 * (1 - np.eye(4)), 0.8 * (1 - np.eye(6))]).toarray()
    model = Ising(couplings, 1, np.repeat([0, 1.6], [4, 6]))
    measurement = plan(model, Mixing(method="sampled", confidence=ONE_RUN))
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    t_rel = 1 / exact.gap(model)
    assert 1.15 < t_rel / (state.series.estimate.time / model.n) < 1.6
    assert state.time_without_traps(reversible=True) is None
    found = measurement.finish(state).values
    assert abs(found["t_rel"] - t_rel) < 3 * found["t_rel_err"]


def test_two_clear_phases_spare_the_other_directions_unless_no_pairs_will_look_for_a_slower_mode():
    graph = generate("random_regular", 512, degree=3, seed=1)
    rng = np.random.default_rng(1)
    spins = rng.choice([-1, 1], (4, 128, 1)) * rng.choice([-1, 1], (4, 128, 512), p=[0.1, 0.9])
    in_a_field, symmetric = Ising(graph, 1, 0.001), Ising(graph, 1)
    assert (slow_directions(in_a_field, pack_states(spins)) == 1).all()
    assert len(slow_directions(symmetric, pack_states(spins))) > DIRECTIONS
    assert len(slow_directions(in_a_field, pack_states(rng.choice([-1, 1], spins.shape)))) > DIRECTIONS


def test_a_series_that_the_budget_ends_short_of_its_precision_keeps_its_good_window():
    """The last window of lags has an error of 4% here. Glauber's formula gives the relaxation time of a ring."""
    model, t_rel = Ising(generate("cycle", 24), 2), 1 / (1 - math.tanh(4))
    found = mixing(model, method="sampled", sampler="cluster", precision=0.004, max_sweeps=10_000)
    assert found.mixing_status == Status.PARTIAL
    assert abs(found.t_rel - t_rel) < 4 * found.t_rel_err < 0.08 * t_rel


def test_an_exact_gap_spares_a_curve_that_outlasts_the_budget():
    model = Ising(generate("square", 4), 1.0)
    measurement = plan(model, Mixing())
    state = settle(measurement, measurement.start(np.random.SeedSequence(1), 0))
    found = measurement.finish(state)
    assert (found.status, state.lower_curves[0].ensemble.now) == (Status.PARTIAL, 1024 * model.n)
    assert found.values["t_mix_lower"] == pytest.approx(math.log(2) / exact.gap(model), rel=1e-3)


@pytest.mark.parametrize("start", ["worst", "plus"])
def test_a_trap_that_equilibrium_never_visits_sets_the_relaxation_time(start):
    """Stationary chains relax in about a sweep here, but the all-minus state lasts far longer."""
    model = CurieWeiss(32, 2.0, 0.2)
    found, t_rel = (
        mixing(model, method="sampled", start=start, precision=0.03, confidence=ONE_RUN),
        1 / exact.gap(model),
    )
    assert t_rel > 20
    assert abs(found.t_rel - t_rel) <= 3 * found.t_rel_err <= 0.25 * t_rel
    assert found.t_rel_lower <= t_rel <= found.t_rel_upper
    short = mixing(model, method="sampled", start=start, precision=0.03, max_sweeps=round(1.5 * t_rel))
    assert short.mixing_status != Status.CONVERGED
    assert np.isnan(short.t_rel)


def test_a_local_minimum_sets_the_relaxation_time_of_a_glass():
    """The slowest combination of the search's features relaxes 6% sooner."""
    model = SherringtonKirkpatrick(17, beta=2.0, field=0.8, seed=2)
    found, truth = mixing(model, method="sampled", confidence=ONE_RUN), mixing(model)
    assert truth.t_rel_lower == truth.t_rel == truth.t_rel_upper == pytest.approx(2.937, abs=1e-3)
    assert abs(found.t_rel - truth.t_rel) <= 3 * found.t_rel_err <= 0.45 * truth.t_rel
    assert found.t_rel_lower <= truth.t_rel <= found.t_rel_upper


def test_a_trap_that_no_quench_finds_is_found_from_a_known_state():
    """The other candidates for the slowest start are taken away, as a planted phase would elude them."""
    signs = np.random.default_rng(1).choice([-1, 1], 30)
    couplings = sparse.block_diag([(np.outer(signs, signs) - np.eye(30)) / 30, np.eye(3) - 1], format="csr")
    field, trap = np.r_[0.2 * signs, 0, 0, 0], np.r_[-signs, 1, 1, -1]
    t_rel = 1 / exact.gap(CurieWeiss(30, 2.0, 0.2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SpinSpace, "local_minima", lambda *_: [])
        patch.setattr("slsweep.measurements.mixing.spins.annealed_states", lambda *_: [np.int8(-trap)])
        patch.setattr(SpinSpace, "extremes", lambda *_: [np.int8(-trap), np.int8(-trap)])
        blind = mixing(Ising(couplings, 2.0, field), precision=0.04)
        told = mixing(Ising(couplings, 2.0, field, known_states=trap), precision=0.04)
    assert blind.t_rel < t_rel / 2
    assert abs(told.t_rel - t_rel) <= 3 * told.t_rel_err <= 0.3 * t_rel
    assert told.t_mix_lower > t_rel


def test_the_error_covers_a_decay_from_a_trap_that_overshoots():
    """From these glasses' slowest starts, modes of opposite signs hold the apparent time 10 to 25% above the truth."""
    table = mixing_zoo.runs([3234, 3249], seeds=2)
    assert (table.errors.abs() < 3.1).all()  # four calibrated errors all stay within this for 99.2% of seeds
    assert (table.relative_error < 0.2).all()


def test_a_quick_part_of_the_zoo():
    table = mixing_zoo.runs(range(2000, 2010), seeds=1, precision=0.04, confidence=ONE_RUN)
    assert table.errors.notna().sum() >= 9
    assert_covers(table.errors.dropna().abs() < 2)
    assert table.errors.abs().max() < 6
    assert_covers(table.t_rel_held, rate=ONE_RUN)
    assert table.curve_held.min() == 1  # only the smallest models have an exact curve, and the others give NaN


def test_without_equilibrium_samples_two_starts_are_compared():
    model = Ising(generate("square", 8), 0.7, 0.01)
    found = mixing(model, sampler="glauber", max_sweeps=50)
    assert found.mixing_status == Status.PARTIAL
    assert found.t_mix_lower >= 50
    assert 0.4 < found.tv_lower.max() <= 0.5
    named = mixing(model, sampler="glauber", max_sweeps=50, start="minus")
    assert named.mixing_status == Status.UNCONVERGED
    assert named.tv_lower.isnull().all()


def test_a_converged_point_does_not_depend_on_its_budget():
    model, keys = Ising(generate("cycle", 20), 0.5, 0.1), {"start": "minus", "precision": 0.04}
    ample = mixing(model, **keys)
    found = [mixing(model, max_sweeps=budget, **keys) for budget in (10, 40, 80, 160, 320, 1000, 10**9)]
    assert {result.mixing_status.item() for result in found} >= {Status.CONVERGED, Status.UNCONVERGED}
    for result in found:
        if result.mixing_status == Status.CONVERGED:
            xr.testing.assert_identical(result, ample)


@pytest.mark.parametrize(
    "model",
    [Ising(generate("square", 5), 0.3), CurieWeiss(32, 2.0, 0.2), CurieWeiss(12, 2.0)],
    ids=["mixes", "trap", "two phases"],
)
def test_two_shards_give_the_numbers_of_one(model, monkeypatch):
    monkeypatch.setattr(simulation, "CURVE_WORK", 0.001)
    results = []
    for shards in 1, 2:
        measurement = plan(model, Mixing(method="sampled", precision=0.04, max_sweeps=2000))
        measurement.shards = shards
        results.append(vars(complete(measurement, np.random.SeedSequence(1))))
    np.testing.assert_equal(*results)
    assert plan(Ising(generate("square", 32), CRITICAL), Mixing()).shards == 2


@pytest.mark.parametrize(
    "model", [CurieWeiss(256, 0.5), CurieWeiss(256, 1), CurieWeiss(256, 1.1), Ising(generate("square", 4), CRITICAL)]
)
def test_the_forecast_guesses_the_relaxation_time_roughly(model):
    assert 1 / 3 < guess(model).time * exact.gap(model) < 3


def test_every_round_is_a_checkpoint(monkeypatch):
    monkeypatch.setattr("slsweep.measurements.mixing.sampled.ROUND_WORK", 0.02)
    model, settings = SherringtonKirkpatrick(32, 0.3, 0.2, seed=1), Mixing(start="random", precision=0.04)
    seed = np.random.SeedSequence(3)
    state, rounds = plan(model, settings).start(seed, 0), 0
    while not (resumed := plan(model, settings)).done(state):
        state, rounds = unpack_untrusted(pack(resumed.advance(state))), rounds + 1
    assert rounds > 10
    np.testing.assert_equal(vars(resumed.finish(state)), vars(complete(plan(model, settings), seed)))


def test_the_slowest_of_many_similar_parts_is_found():
    """Directions from the covariance alone give times that are 3 to 4.5% too short on these models."""
    table = mixing_zoo.runs([5114, 5189], seeds=1)
    assert (table.relative_error < 0.025).all()
    assert abs((table.errors * table.relative_error).mean()) < 0.025
