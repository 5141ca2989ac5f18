import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax
from scipy.stats import binom

from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, exact
from slsweep.measure import localization
from slsweep.measurements import plan
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization import planted
from slsweep.measurements.localization.pieces import by_pieces
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.localization.summary import PosteriorLimits, PosteriorValues, summary
from slsweep.measurements.posterior_means import Average
from slsweep.measurements.protocol import complete
from slsweep.models import generate
from slsweep.schema.variables import SAMPLERS, Status
from slsweep.store.checkpoints import pack, unpack_untrusted
from slsweep.sweep import load
from tests.calibration import ONE_RUN, assert_covers

GLASS, GAS = SherringtonKirkpatrick(10, 0.6, 0.2, seed=1), Hardcore(generate("square", 3), 2.0)


@pytest.mark.parametrize(
    ("model", "scheme"),
    [(GLASS, "gaussian"), (GLASS, "isotropic"), (GLASS, "coordinate"), (GAS, "field")],
)
def test_sampled_paths_agree_with_exact_ones(model, scheme):
    keys = {"scheme": scheme, "progress": [0, 0.3], "confidence": 0.999, "precision": 0.12, "seed": 1}
    true = localization(model, method="exact", paths=2000, **keys).squeeze()
    found = localization(model, method="sampled", paths=48, **keys).squeeze()
    assert found.localization_status == true.localization_status == Status.CONVERGED
    error = np.hypot(found.path_variance_err, true.path_variance_err)
    assert (abs(found.path_variance - true.path_variance) < 4 * error).all()
    for name in ("path_cov_norm", "path_eta"):
        assert (found[f"{name}_lower"] < true[name]).all()
        assert (true[name] < found[f"{name}_upper"]).all()
    assert (found.path_cov_norm_upper < 2 * found.path_cov_norm_lower).all()
    assert true.path_cov_norm_lower[0] == pytest.approx(exact.moments(model).cov_norm)
    assert true.path_variance_err[0] == 0


def test_no_lower_limit_exceeds_a_nearly_tight_bound():
    ds = localization(SherringtonKirkpatrick(32, 0.05, seed=1), progress=[0, 0.5, 0.9, 1], paths=16, seed=1)
    assert (ds.path_cov_bound < 1.25).all()
    assert (ds.path_cov_norm_lower <= ds.path_cov_bound).all()
    assert (ds.path_cov_norm_lower > 0.95).all()


@pytest.mark.parametrize(("model", "scheme"), [(GLASS, "gaussian"), (GAS, "field")])
def test_an_empty_section_serves_the_family(model, scheme):
    ds = localization(model, seed=1)
    assert ds.scheme.values.tolist() == [scheme]
    assert (ds.path_variance.diff("progress") < 0).all()
    assert ds.path_cov_norm.notnull().all()
    keys = {"family": "hardcore", "graph": "cycle", "fugacity": 1} if model is GAS else {"family": "sk", "beta": 1}
    assert load({"model": keys | {"size": 8}, "localization": {}}).sections["localization"].scheme == (scheme,)


def test_schemes_that_do_not_apply_say_so():
    ds = localization(GAS, scheme=["gaussian", "isotropic"])
    assert (ds.localization_status == Status.NOT_APPLICABLE).all()
    assert ds.path_cov_norm.isnull().all()


def test_numbered_nodes_may_come_in_any_order():
    edges, keys = [(3, 1), (1, 0), (0, 2)], {"scheme": ["gaussian", "field", "coordinate"], "paths": 4, "seed": 1}
    shuffled = localization(Ising(nx.Graph(edges), 0.5, {3: 0.2}), **keys)
    xr.testing.assert_equal(shuffled, localization(Ising(nx.path_graph(4), 0.5, {0: 0.2}), **keys))


def test_curie_weiss_is_exact_at_any_size():
    ds = localization(
        CurieWeiss(20_000, 0.5), scheme=["gaussian", "coordinate"], progress=[0, 0.5, 1], paths=32, seed=1
    )
    np.testing.assert_allclose(ds.path_cov_norm, [[2, 4 / 3, 1], [2, 4 / 3, 0]], atol=0.01)


FOREST = generate("erdos_renyi", 14, degree=1, seed=1)


@pytest.mark.parametrize("model", [Ising(FOREST, 0.8, 0.2), Ising(FOREST, 200, 1.0), GAS, Hardcore(FOREST, 1e12)])
def test_small_pieces_are_solved_exactly(model):
    found, true = by_pieces(model, Covariance(matrices=True)), exact.moments(model)
    np.testing.assert_allclose(found.covariance, true.covariance, atol=1e-12)
    np.testing.assert_allclose(found.mean, true.mean, atol=1e-12)
    assert found.values == pytest.approx(PosteriorValues.exactly(true.covariance.trace(), true.cov_norm, true.eta))
    assert by_pieces(model, Covariance(method="sampled")) is None


@pytest.mark.parametrize("family", [Ising, Hardcore])
def test_large_pieces_are_solved_by_elimination(family):
    graph = nx.disjoint_union_all([nx.path_graph(3), nx.grid_2d_graph(5, 6), nx.star_graph(40)])
    model = family(graph, 0.7, *[0.1] * (family is Ising))
    found, true = by_pieces(model, Covariance(matrices=True)), exact.moments(model)
    np.testing.assert_allclose(found.covariance, true.covariance, atol=1e-12)
    assert found.values == pytest.approx(PosteriorValues.exactly(true.covariance.trace(), true.cov_norm, true.eta))


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_paths_of_a_cold_narrow_glass_need_no_chains(method):
    model = Ising(generate("square", 6, boundary="open", couplings="gaussian", seed=1), 5.0)
    ds = localization(model, method=method, progress=[0, 0.2], paths=8, max_sweeps=1, seed=1).squeeze()
    assert ds.path_cov_norm[0] == pytest.approx(exact.moments(model).cov_norm)
    assert ds.path_variance[1] < ds.path_variance[0]


def test_stuck_chains_give_no_numbers():
    model = SherringtonKirkpatrick(64, 8.0, seed=1)
    ds = localization(model, progress=[0, 0.1], paths=2, sampler="glauber", max_sweeps=500, seed=1)
    assert ds.localization_status == Status.UNCONVERGED
    assert ds.path_cov_norm.isnull().all()
    assert ds.path_variance.isnull().all()


def test_a_short_budget_leaves_a_wide_bracket():
    settings = Localization(method="sampled", progress=0.5, paths=2, precision=3e-5, max_sweeps=400)
    found = complete(plan(Ising(generate("cycle", 300), 0.1), settings), np.random.SeedSequence(1))
    assert found.status == Status.PARTIAL
    assert not found.final  # the budget is the cause, and not the small number of paths
    assert found.values["path_cov_norm_lower"] < found.values["path_cov_norm_upper"]


def test_shards_and_checkpoints_change_nothing(monkeypatch):
    settings, seed = Localization(method="sampled", progress=(0.2, 0.6), paths=3), np.random.SeedSequence(1)
    straight = complete(plan(GLASS, settings), seed)
    monkeypatch.setattr(planted, "_TERMS_A_SHARD", 0)
    states = [plan(GLASS, settings).start(seed, shard) for shard in range(2)]
    for shard in range(2):
        while not (measurement := plan(GLASS, settings)).done(states[shard]):
            states[shard] = unpack_untrusted(pack(measurement.advance(states[shard])))
    np.testing.assert_equal(measurement.finish(measurement.merge(states)).values, straight.values)


def test_the_bracket_covers_a_skewed_mean():
    rng, known, covered = np.random.default_rng(0), PosteriorLimits(np.nan, np.nan, 50, 0, 1.0, 50), []
    for _ in range(400):
        table = np.array([PosteriorValues.exactly(0, norm, 0) for norm in rng.lognormal(0, 1.2, 64)])
        values = summary(table, known, Average(64, 0.95, 0.1, jumps=False), 0.06)
        covered.append(values["path_cov_norm_lower"] < np.exp(0.72) < values["path_cov_norm_upper"])
    assert_covers(covered, rate=0.95)  # Student's interval covers only about 350


def gaussian_means(n, beta, tau):
    """Of Curie–Weiss, by quadrature over the common tilt: the variance per site, ‖Cov‖ and η."""
    totals, tilts = np.arange(-n, n + 1, 2), np.linspace(-2, 2, 4001)[:, None]
    logs = binom.logpmf(np.arange(n + 1), n, 0.5) + (1 - tau) * beta * totals**2 / (2 * n) + tilts * totals
    chances = softmax(logsumexp(logs, axis=1) - n * tilts[:, 0] ** 2 / (2 * tau * beta))
    laws = softmax(logs, axis=1)
    variance, uniform = 1 - (laws @ totals / n) ** 2, (laws @ totals**2 - (laws @ totals) ** 2) / n
    return chances @ variance, chances @ uniform, chances @ (uniform / variance - 1)


def test_brackets_allow_for_rare_paths_that_have_not_chosen_a_sign():
    model, (variance, norm, eta) = CurieWeiss(200, 1.5), gaussian_means(200, 1.5, 0.05)
    runs = xr.concat([localization(model, progress=0.05, paths=64, seed=seed) for seed in range(30)], "run")
    assert (runs.path_cov_norm_max < 10).sum() > 10  # most runs see none of them
    assert_covers(abs(runs.path_variance - variance) < 2 * runs.path_variance_err)
    for name, truth in ("path_cov_norm", norm), ("path_eta", eta):
        assert_covers((runs[f"{name}_lower"] < truth) & (truth < runs[f"{name}_upper"]), rate=0.95)
        assert runs[name].isnull().all()
    assert (runs.localization_status == Status.PARTIAL).all()


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_brackets_allow_for_a_rare_pin(method):
    model, keys = Hardcore(generate("cycle", 6), 30.0), {"progress": 0.003, "seed": 1}
    true = localization(model, paths=4000, **keys)
    found = localization(model, method=method, paths=16, confidence=ONE_RUN, **keys)
    assert (
        found.path_cov_norm_lower < true.path_cov_norm_lower < true.path_cov_norm_upper < exact.moments(model).cov_norm
    )


def test_an_ordered_model_has_values_once_no_path_can_be_undecided():
    ds = localization(CurieWeiss(2000, 1.5), scheme=["gaussian", "coordinate"], progress=[0, 0.1], paths=64, seed=1)
    assert (ds.localization_status == Status.CONVERGED).all()


def test_a_gap_bound_that_underflows_bounds_nothing():
    model = CurieWeiss(5000, 1.5)
    assert localization(model, progress=0, seed=1).path_eta.item() == pytest.approx(exact.moments(model).eta)


@pytest.mark.parametrize("scheme", ["gaussian", "coordinate", "field", "isotropic"])
def test_a_hot_model_has_all_its_values(scheme):
    ds = localization(Ising(generate("square", 3), 0.2, 0.1), scheme=scheme, paths=64, seed=1)
    assert ds.localization_status == Status.CONVERGED


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (SherringtonKirkpatrick(30, 0.5, seed=1), {"method": "exact"}, "has width 29"),
        (Ising(generate("square", 300), 0.3), {}, "covariance matrix"),
        (GLASS, {"paths": 1}, "paths"),
    ],
)
def test_settings_that_cannot_serve_are_refused(model, keys, message):
    with pytest.raises(InputError, match=message):
        localization(model, **keys)


@pytest.mark.parametrize("inner", ["glauber", "cluster", "tempering"])
def test_the_sampler_of_the_inner_chains_is_named_although_the_planted_states_are_perfect(inner, monkeypatch):
    monkeypatch.setattr(planted, "_plants_exactly", lambda model, settings: True)
    found = localization(
        Ising(generate("cycle", 6), 0.2), method="sampled", sampler=inner, progress=0.5, paths=2, precision=0.2, seed=1
    )
    assert SAMPLERS[found.localization_sampler.item()] == inner
