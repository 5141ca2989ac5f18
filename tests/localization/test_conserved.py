import networkx as nx
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import entropy

from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, exact
from slsweep.localization import conservation, conserved
from slsweep.models import generate
from slsweep.thresholds import mmse


def leaning(states):
    return np.exp(states @ np.linspace(-0.3, 0.6, states.shape[1]))


@pytest.mark.parametrize(
    "model", [SherringtonKirkpatrick(7, 0.25, 0.3, seed=1), CurieWeiss(6, 1.2), Hardcore(generate("cycle", 7), 1.5)]
)
def test_every_bound_holds(model):
    ds = conservation(model, leaning, progress=[0, 0.3, 0.7, 1], seed=1)
    assert ds.entropy_of.values.tolist() == ["f²", "f"]
    assert ds.variance_bound.drop_sel(scheme="field").notnull().all()
    least = ds.least_entropy_kept + 4 * ds.least_entropy_kept_err
    assert (least + 1e-6 >= ds.entropy_bound.fillna(0)).all()
    assert ds.entropy_bound.sel(scheme=["coordinate", "field"]).isnull().all()
    for name in ("variance", "entropy"):
        kept, error = ds[f"{name}_kept"], ds[f"{name}_kept_err"]
        np.testing.assert_allclose(kept.sel(progress=0), 1)
        assert (kept.diff("progress") < 3 * error.max()).all()
        assert (kept + 4 * error + 1e-9 >= ds[f"{name}_bound"].fillna(0)).all()


def test_pinning_all_but_one_site_keeps_the_gap_of_the_slowest_mode():
    model = Ising(generate("cycle", 6), 0.3)
    ds = conservation(model, scheme="coordinate", progress=5 / 6)
    assert ds.variance_kept.item() == pytest.approx(exact.gap(model) / 6)
    assert ds.variance_kept_err.item() == 0


def test_the_error_allows_for_paths_too_rare_to_be_seen():
    model = Ising(generate("cycle", 11), 0.0)
    ds = conservation(model, lambda x: x[:, 0], scheme="isotropic", progress=0.96, paths=200, seed=1)
    given = ds.sel(function="given").squeeze()
    assert given.variance_kept < mmse(24.0) / 10
    assert mmse(24.0) < 2 * given.variance_kept_err


def test_one_free_site_has_closed_forms():
    ds = conservation(Hardcore(nx.empty_graph(1), 1.0), lambda x: x[:, 0], scheme="field", progress=0.5)
    given = ds.sel(function="given").squeeze()
    assert given.variance_kept == pytest.approx(2 / 3)
    assert given.entropy_kept == pytest.approx(np.log(3) / 4 / (np.log(2) / 2))


def test_planted_paths_agree_with_the_sum_over_observations(monkeypatch):
    model, keys = SherringtonKirkpatrick(3, 0.8, 0.3, seed=1), {"progress": [0.3, 0.6], "search": False, "seed": 1}
    summed = conservation(model, leaning, **keys)
    monkeypatch.setattr(conserved, "_SUMMED_TERMS", 0)
    planted = conservation(model, leaning, **keys)
    for name in ("variance_kept", "entropy_kept"):
        assert (summed[f"{name}_err"] == 0).all()
        assert (abs(planted[name] - summed[name]) < 5 * planted[f"{name}_err"]).all()


@pytest.mark.parametrize(
    ("model", "function", "message"),
    [
        (CurieWeiss(17, 1), None, "up to 16 sites"),
        (CurieWeiss(4, 1), lambda x: np.ones(len(x)), "constant"),
        (CurieWeiss(4, 1), lambda x: x, "one finite real number"),
        (CurieWeiss(4, 1), "energy", "must map states"),
        (CurieWeiss(4, 1000, 1), None, "so cold"),
    ],
)
def test_bad_requests_are_refused(model, function, message):
    with pytest.raises(InputError, match=message):
        conservation(model, function)


def test_the_search_finds_the_least_entropy_that_one_site_keeps(monkeypatch):
    model, keys = Hardcore(nx.empty_graph(1), 0.1), {"scheme": "field", "progress": 0.5, "seed": 1}
    occupied = expit(np.linspace(-20, 20, 4000))  # the chance under the law that f tilts
    laws, law = np.stack([1 - occupied, occupied], axis=1), np.array([10, 1]) / 11
    channel = np.array([[1, 0], [0.5, 0.5]])
    least = 1 - (entropy(laws @ channel, law @ channel, axis=1) / entropy(laws, law, axis=1)).max()
    assert conservation(model, **keys).least_entropy_kept.item() == pytest.approx(least, rel=1e-3)
    monkeypatch.setattr(conserved, "_all_posteriors", lambda *_: None)
    sampled = conservation(model, **keys)
    assert abs(sampled.least_entropy_kept - least) < 5 * sampled.least_entropy_kept_err < 0.1


@pytest.mark.parametrize("model", [Hardcore(generate("path", 5), 2.0), Ising(generate("cycle", 6), 0.4, 1.0)])
def test_the_least_entropy_is_its_functions_and_below_the_others(model):
    keys = {"scheme": "coordinate", "progress": 0.6}
    ds = conservation(model, leaning, **keys)
    assert (ds.least_entropy_kept < ds.entropy_kept).all()
    assert (ds.least_entropy_kept < ds.variance_kept + 1e-3).all()
    table = dict(zip(map(bytes, ds.states.values), ds.least_entropy_function.values.ravel(), strict=True))
    again = conservation(model, lambda states: np.array([table[bytes(x)] for x in states]), search=False, **keys)
    assert again.entropy_kept.sel(function="given").item() == pytest.approx(ds.least_entropy_kept.item())
