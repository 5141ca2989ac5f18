"""The other sections of a mixture, its files of centres, and whole sweeps."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import slsweep
from slsweep import InputError, Mixture, localization, measure
from slsweep.cli.commands import app
from slsweep.models.readers.centres import parse_centres
from slsweep.schema.variables import Status
from slsweep.schemes import Observation, make_scheme
from tests.calibration import assert_covers
from tests.continuous.targets import CENTRES, GRID, WEIGHTS, skewed, skewed_law, three_modes

ORDERS = ("order", "order2", "order4", "susceptibility", "binder")


@pytest.mark.parametrize("variance", [0, 0.4])
def test_exact_equilibrium_agrees_with_draws(variance):
    exact = measure.equilibrium(three_modes(variance))
    keys = {"method": "sampled", "ess": 100_000, "observables": {"second": lambda x: x[:, 1]}, "seed": 1}
    sampled = measure.equilibrium(three_modes(variance), **keys)
    assert (exact.equilibrium_status, sampled.equilibrium_status) == (Status.EXACT, Status.CONVERGED)
    for name, truth in ({name: exact[name] for name in ORDERS} | {"second": WEIGHTS @ CENTRES[:, 1]}).items():
        assert abs(sampled[name] - truth) < 5 * sampled[f"{name}_err"] < 0.1 * truth


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_far_modes_keep_their_susceptibility(method):
    ds = measure.equilibrium(Mixture.two_modes(3, 1e9), method=method, seed=1)
    assert abs(ds.susceptibility - 3) <= 5 * ds.susceptibility_err < 1


def test_equilibrium_of_a_log_concave_target():
    ds = measure.equilibrium(skewed(2), seed=1)
    assert abs(ds.order - skewed_law() @ abs(GRID)) < 5 * ds.order_err < 0.1


@pytest.mark.parametrize("variance", [0, 0.4])
def test_the_covariance_is_exact(variance):
    centres = np.column_stack([CENTRES, np.ones(3)])
    covariance = np.cov(centres.T, aweights=WEIGHTS, ddof=0) + variance * np.eye(3)
    ds = measure.covariance(Mixture(centres, variance, WEIGHTS), pinned_fraction=[0, 0.6], seed=1)
    np.testing.assert_allclose(ds.covariance, covariance, atol=1e-12)
    assert ds.influence[0, 1] == pytest.approx(covariance[0, 1] / covariance[0, 0])
    assert ds.eta == pytest.approx(abs(covariance[0, 1]) / np.sqrt(covariance[0, 0] * covariance[1, 1]))
    assert ds.cov_norm == pytest.approx(np.linalg.eigvalsh(covariance)[-1])
    assert ds.chi_sg == pytest.approx((covariance**2).sum() / 3)
    np.testing.assert_allclose(ds.eta_pinned, [ds.eta, 0], atol=1e-12)


@pytest.mark.parametrize("variance", [0, 0.4])
def test_few_centres_in_many_dimensions_have_the_exact_eta(variance):
    centres = np.random.default_rng(0).normal(size=(3, 40))
    covariance = np.cov(centres.T, aweights=WEIGHTS, ddof=0) + variance * np.eye(40)
    truth = np.linalg.eigvals(covariance / covariance.diagonal()).real.max() - 1
    assert measure.covariance(Mixture(centres, variance, WEIGHTS)).eta == pytest.approx(truth, rel=1e-10)


def test_a_cloud_keeps_its_correlations_where_its_variance_underflows():
    ds = measure.localization(Mixture([[0, 0, 0], [90, 90, -90]], 0), progress=[0.9], method="sampled", seed=1)
    assert ds.path_eta.item() == pytest.approx(2)


@pytest.mark.parametrize("model", [Mixture(np.outer([-2, 0.5, 2], [1, 2]), 0.3, WEIGHTS), Mixture.two_modes(4, 5, 0)])
def test_paths_agree_with_quadrature_under_the_bound(model):
    exact = measure.localization(model).squeeze()
    sampled = measure.localization(model, method="sampled", confidence=0.99999, seed=1).squeeze()
    assert exact.localization_status == Status.EXACT
    assert sampled.localization_status in (Status.CONVERGED, Status.PARTIAL)
    assert (abs(sampled.path_variance - exact.path_variance) <= 5 * sampled.path_variance_err + 1e-12).all()
    for name in "path_cov_norm", "path_eta":
        assert (sampled[f"{name}_lower"] - 1e-12 <= exact[name]).all()
        assert (exact[name] <= sampled[f"{name}_upper"] + 1e-12).all()
    assert (exact.path_cov_norm_max <= exact.path_cov_bound).all()


@pytest.mark.parametrize(("variance", "progress"), [(0, 0.99), (0.3, 0.2)])
def test_path_brackets_cover_the_quadrature_in_the_plane(variance, progress):
    model, time = Mixture([[6, 0], [-3, 3], [0, -6]], variance), progress / (1 - progress)
    noise = np.stack(np.meshgrid(*[np.linspace(-6, 6, 61)] * 2), axis=-1).reshape(-1, 2)
    tilts = time * (model.centres[:, None] + np.sqrt(variance + 1 / time) * noise).reshape(-1, 2)
    chances = np.tile(np.exp(-(noise**2).sum(axis=1) / 2), 3)
    rows = make_scheme("isotropic", model).summaries(Observation(progress, tilts, tilts))
    spread, norm, eta = chances @ rows / chances.sum()
    runs = [measure.localization(model, progress=progress, paths=64, seed=seed) for seed in range(100)]
    assert_covers([abs(ds.path_variance.item() - spread) < 2 * ds.path_variance_err.item() for ds in runs])
    for name, truth in ("path_cov_norm", norm), ("path_eta", eta):
        assert_covers([ds[f"{name}_lower"].item() <= truth <= ds[f"{name}_upper"].item() for ds in runs], rate=0.95)


def test_each_paths_covariance_is_the_slope_of_its_mean():
    model = three_modes()
    ds = localization.paths(model, progress=[0.5, 1], paths=4, seed=1)
    tilt = ds.tilt[:, 0].values
    slopes = [
        model.posterior_mean(tilt + h, 1.0).value - model.posterior_mean(tilt - h, 1.0).value for h in np.eye(2) / 1e6
    ]
    np.testing.assert_allclose(ds.covariance[:, 0], np.stack(slopes, axis=1) * 5e5, atol=1e-7)
    np.testing.assert_allclose(ds.cov_norm[:, 0], np.linalg.eigvalsh(ds.covariance[:, 0])[:, -1])
    np.testing.assert_array_equal(ds.site_mean[:, 1], ds.planted)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("1.5 -2\n0 3\n", [0.5, 0.5]),
        ("\ufeffx,y\r\n1.5,−2\r\n0,3\r\n,\r\n", [0.5, 0.5]),
        (",0,1\n0,1.5,-2.0\n1,0.0,3.0\n", [0.5, 0.5]),
        ('"","x","y"\n"1",1.5,-2\n"2",0,3\n', [0.5, 0.5]),
        ("Name;x;Weight;y\nleft mode;1.5;3;-2\nright;0;1;3\n", [0.75, 0.25]),
        ("# x y weight\n1.5e0\t-2\t3\n\n0\t3\t1  # the rare one\n", [0.75, 0.25]),
    ],
)
def test_files_as_users_save_them(text, weights):
    cloud = parse_centres(text.encode(), "centres.csv")
    assert (cloud.centres.tolist(), cloud.weights.tolist()) == ([[1.5, -2], [0, 3]], weights)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no centres"),
        ("x,y\n", "no centres"),
        ("1 2\n3\n", "line 2"),
        ("1,5;2\n0;3\n", "decimals with a point"),
        ("1 nan\n0 3\n", "line 1"),
        ("0,1\n1.5,-2.0\n", "header or a centre"),
        ("0,1.5,-2.0\n1,0.0,3.0\n", "number the rows"),
        ("x,weight\n1,-1\n2,2\n", "negative"),
    ],
)
def test_doubtful_files_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_centres(text.encode(), "centres.csv")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"separation": [1, 1.0000001e12]}, r"separation = 1000000100000: it must be 1e\+12 or less"),
        ({"separation": 1, "variance": [0, 1e-30, 1]}, r"variance = 1e-30: it must be 0, or lie between 1e-24 and"),
    ],
)
def test_a_value_beyond_its_limit_is_named_before_anything_is_written(keys, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        slsweep.run({"model": {"family": "mixture", **keys}}, tmp_path / "a.zarr", workers=0, report=False)
    assert not (tmp_path / "a.zarr").exists()


@pytest.mark.parametrize("variance", [1e-24, 1e24])
def test_the_limits_themselves_are_allowed(variance):
    assert slsweep.Mixture.two_modes(2, 1e12, variance).variance == variance


def test_a_sweep_of_files_keeps_its_models(tmp_path):
    (tmp_path / "line.txt").write_text("-1\n2\n")
    np.save(tmp_path / "plane.npy", CENTRES)
    (tmp_path / "own.toml").write_text(
        '[model]\nfamily = "mixture"\nfile = ["line.txt", "plane.npy"]\nvariance = [0, 1]\n'
        "[covariance]\n[localization]\n[mixing]\nprecision = 0.05\n"
    )
    ds = slsweep.run(tmp_path / "own.toml", tmp_path / "own.zarr", workers=0, report=False)
    assert ds.mixing_status.squeeze().values.tolist() == [[Status.EXACT] * 2, [Status.CONVERGED] * 2]
    assert ds.cov_norm.sel(instance=0).values.tolist() == pytest.approx([2.25, 3.25])
    (tmp_path / "plane.npy").unlink()
    model = slsweep.model_at(tmp_path / "own.zarr", instance=1, variance=1)
    assert (model.centres.tolist(), model.variance) == (CENTRES.tolist(), 1)


def test_every_command_serves_a_mixture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = (
        '[model]\nfamily = "mixture"\nseparation = [0, 0.5, 3]\n[equilibrium]\n[covariance]\n[mixing]\n[localization]\n'
    )
    (tmp_path / "modes.toml").write_text(sweep)
    ds = slsweep.run("modes.toml", "a.zarr", workers=0, report=False).squeeze()
    assert ds.dynamics == "restricted_gaussian"
    assert ds.order2.values.tolist() == [1, 1.25, 10]
    np.testing.assert_allclose(ds.kl_contraction_bound, [1 / 4, 1 / 1.75**2, np.nan])
    assert (1 / ds.t_rel >= ds.log_sobolev_bound).all()
    for command in "status a.zarr", "plot a.zarr --out a.png", "report a.zarr --out a.html", "export a.zarr a.csv":
        assert CliRunner().invoke(app, command.split()).exit_code == 0
    assert "Regimes of Glauber" not in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_the_drawn_density_peaks_where_the_path_has_localized():
    paths = localization.planted_observation(three_modes(), paths=1, times=[1, 100], seed=1)
    ax = slsweep.plot.posterior_density(three_modes(), paths, 100, ax=Figure().add_subplot())
    peak = ax.collections[0].get_paths()[-1].vertices.mean(axis=0)
    np.testing.assert_allclose(peak, paths.site_mean[0, -1], atol=0.03)
    ax.figure.savefig(io.BytesIO(), format="png")
