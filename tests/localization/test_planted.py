import numpy as np
import pytest

import slsweep
from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, exact
from slsweep.localization import paths
from slsweep.models import generate
from slsweep.schema.variables import Status
from slsweep.schemes import make_scheme
from tests.calibration import ONE_RUN
from tests.oracle import small_models

MODELS = small_models()
CASES = [
    *((name, "real couplings") for name in ("gaussian", "coordinate", "field", "isotropic")),
    ("gaussian", "curie-weiss"),
    ("coordinate", "hardcore irregular"),
    ("field", "hardcore irregular"),
]


def assert_mean(samples, expected):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - expected) <= 5 * error + 1e-9).all()


@pytest.mark.parametrize(("name", "model"), CASES)
def test_the_martingale_and_covariance_identities_hold(name, model):
    model, rng = MODELS[model], np.random.default_rng(0)
    scheme, cube, whole = make_scheme(name, model), exact.states(model).astype(float), exact.moments(model)
    planted, law, earlier = scheme.draw(20_000, rng), exact.probabilities(model), whole.mean
    common = law > 0.003
    for observation in scheme.observe(planted, [0.3, 0.6, 1.0], rng):
        laws = np.concatenate(list(scheme.laws(observation)))
        means = laws @ cube
        assert_mean(laws[:, common], law[common])
        assert_mean(((planted - means) * means).sum(axis=1), 0)
        assert_mean(((means - earlier) * earlier).sum(axis=1), 0)
        squares = (laws @ (cube[:, :, None] * cube[:, None]).reshape(law.size, -1)).reshape(-1, model.n, model.n)
        shifts = means - whole.mean
        covariances = squares - means[:, :, None] * means[:, None]
        assert_mean(covariances + shifts[:, :, None] * shifts[:, None], whole.covariance)
        posteriors = scheme.posteriors(observation.of(slice(20)))
        np.testing.assert_allclose(posteriors.mean, means[:20], atol=1e-6)
        np.testing.assert_allclose(posteriors.covariance, covariances[:20], atol=1e-6)
        earlier = means


@pytest.mark.parametrize("model", [MODELS["real couplings"], Ising(generate("cycle", 6), 0.3), CurieWeiss(5, 0.7)])
def test_gaussian_paths_use_the_spectral_matrix(model):
    couplings, rng = model.beta * model.network.dense, np.random.default_rng(0)
    matrix = couplings - np.linalg.eigvalsh(couplings)[0] * np.eye(model.n)
    scheme = make_scheme("gaussian", model)
    np.testing.assert_allclose(scheme.matrix, matrix, atol=1e-9)
    planted = scheme.draw(20_000, rng)
    *_, observation = scheme.observe(planted, [0.2, 0.7], rng)
    noise = observation.tilt - 0.7 * planted @ matrix
    assert_mean(noise * planted, 0)
    assert_mean(noise[:, :, None] * noise[:, None], 0.7 * matrix)


@pytest.mark.parametrize(("name", "model"), CASES)
def test_the_tilt_gives_the_posterior(name, model):
    model = MODELS[model]
    ds = paths(model, scheme=name, progress=[0, 0.5, 1], paths=3, seed=1)
    assert (ds.localization_status == Status.EXACT).all()
    np.testing.assert_allclose(ds.covariance.sel(progress=0)[-1], exact.moments(model).covariance, atol=1e-12)
    middle, cube = ds.sel(progress=0.5).isel(path=2), exact.states(model)
    tilt, logs = middle.tilt.values, exact.log_probabilities(model)
    if name == "gaussian":
        logs = exact.log_probabilities(Ising(model.network, model.beta / 2, 2 * model.field))
    pins = np.isinf(tilt)
    weights = np.exp(logs + cube[:, ~pins] @ tilt[~pins]) * ((cube[:, pins] > 0) == (tilt[pins] > 0)).all(axis=1)
    np.testing.assert_allclose(middle.site_mean, weights @ cube / weights.sum(), atol=1e-9)
    if name != "gaussian":
        np.testing.assert_array_equal(ds.site_mean.sel(progress=1), ds.planted)


@pytest.mark.parametrize("name", ["gaussian", "field"])
def test_inner_chains_give_the_exact_posterior_of_their_tilt(name):
    model = SherringtonKirkpatrick(12, 0.7, 0.1, seed=1)
    point = paths(model, scheme=name, progress=0.3, paths=1, method="sampled", confidence=ONE_RUN, seed=1).squeeze()
    assert point.localization_status == Status.CONVERGED
    kept, tilt = 0.7 if name == "gaussian" else 1, np.clip(point.tilt.values, -30, 30)
    true = exact.moments(Ising(model.network, kept * 0.7, (0.07 + tilt) / (kept * 0.7)))
    np.testing.assert_allclose(point.site_mean, true.mean, atol=0.06)
    np.testing.assert_allclose(point.covariance, true.covariance, atol=0.06)
    assert point.cov_norm_lower < true.cov_norm < point.cov_norm_upper


@pytest.mark.parametrize("seed", range(4))
def test_no_exact_path_exceeds_the_bound(seed):
    model = SherringtonKirkpatrick(8, 0.25, 0.2 * (seed % 2), seed=seed)
    width = 0.25 * np.ptp(np.linalg.eigvalsh(model.network.dense))
    ds = paths(model, paths=40, seed=seed)
    assert (ds.cov_norm <= ds.cov_bound).all()
    assert (ds.cov_bound <= 1 / (1 - (1 - ds.progress) * width) + 1e-9).all()


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (Hardcore(generate("path", 4), 1.0), {"scheme": "gaussian"}, "does not apply to the hardcore"),
        (CurieWeiss(4, 1), {"scheme": ["field", "gaussian"]}, "one word"),
        (CurieWeiss(4, 1), {"progress": 1.5}, "progress"),
        (CurieWeiss(4, 1), {"shceme": "field"}, "did you mean 'scheme'"),
        (CurieWeiss(4, 1), {"paths": 0}, "paths"),
        (CurieWeiss(4, 1), {"seed": -1}, "seed"),
        (CurieWeiss(10**6, 1), {}, "memory"),
        (np.eye(3), {}, "needs a model"),
    ],
)
def test_bad_requests_are_refused(model, keys, message):
    with pytest.raises(InputError, match=message):
        paths(model, **keys)


def test_a_tilt_keeps_huge_couplings_at_a_tiny_beta():
    couplings, tilt = slsweep.generate("cycle", 4).dense, [0.3, 0, -0.2, 0]
    plain, scaled = (
        slsweep.localization.tilted(slsweep.Ising(size * couplings, 0.5 / size), tilt) for size in (1, 1e30)
    )
    assert slsweep.exact.probabilities(scaled) == pytest.approx(slsweep.exact.probabilities(plain))
