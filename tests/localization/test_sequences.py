import numpy as np
import pytest

from slsweep import CurieWeiss, Hardcore, InputError, Ising, Mixture, SherringtonKirkpatrick, exact, generate
from slsweep.localization import conservation, paths

GLASS, GAS = SherringtonKirkpatrick(6, 0.3, 0.2, seed=1), Hardcore(generate("cycle", 7), 2.0)


@pytest.mark.parametrize("model", [GLASS, CurieWeiss(10, 1.2, 0.1)])
def test_each_step_is_the_posterior_of_its_tilt_and_keeps_the_mean(model):
    schemes = [("field", 0.3), ("gaussian", [0.2, 0.5]), ("coordinate", 0.34)]
    ds = paths(model, scheme=schemes, paths=1000, seed=1)
    assert ds.scheme.values.tolist() == ["field", "gaussian", "gaussian", "coordinate"]
    assert ds.progress.values.tolist() == [0.3, 0.2, 0.5, 0.34]
    last, cube = ds.isel(step=-1, path=0), exact.states(model)
    tilt, pins = last.tilt.values, np.isinf(last.tilt.values)
    logs = exact.log_probabilities(Ising(model.network, model.beta / 2, 2 * model.field))
    weights = np.exp(logs + cube[:, ~pins] @ tilt[~pins]) * (cube[:, pins] == np.sign(tilt[pins])).all(axis=1)
    np.testing.assert_allclose(last.site_mean, weights @ cube / weights.sum(), atol=1e-9)
    assert (abs(ds.site_mean.mean("path") - exact.moments(model).mean) < 5 / np.sqrt(1000)).all()
    assert (np.isinf(ds.tilt).astype(int).diff("step") >= 0).all()


@pytest.mark.parametrize(("model", "name"), [(GLASS, "gaussian"), (GAS, "field")])
def test_two_halves_of_a_scheme_keep_what_three_quarters_do(model, name):
    twice = conservation(model, scheme=[(name, 0.5), (name, 0.5)], paths=4000, seed=1).isel(step=-1)
    once = conservation(model, scheme=name, progress=0.75, paths=4000, seed=2).squeeze("scheme").squeeze("progress")
    for kept in ("variance_kept", "entropy_kept"):
        assert (abs(twice[kept] - once[kept]) < 5 * np.hypot(twice[f"{kept}_err"], once[f"{kept}_err"])).all()
    if name == "gaussian":
        assert twice.entropy_bound.item() == pytest.approx(once.entropy_bound.item(), rel=1e-3)


@pytest.mark.parametrize("model", [GLASS, CurieWeiss(30, 0.5), SherringtonKirkpatrick(24, 0.3, seed=1)])
def test_schemes_go_on_after_the_couplings_are_gone(model):
    ds = paths(model, scheme=[("gaussian", 1), ("gaussian", 0.5), ("field", 1)], paths=2, seed=1)
    np.testing.assert_allclose(ds.tilt[:, 0], ds.tilt[:, 1], atol=1e-4)
    np.testing.assert_array_equal(ds.site_mean[:, -1], ds.planted)


@pytest.mark.parametrize(
    ("model", "keys", "cause"),
    [
        (GAS, {"scheme": [("field", 0.5)], "progress": 0.5}, "leave out"),
        (GAS, {"scheme": [("field", 0.5), "coordinate"]}, "is a pair"),
        (GAS, {"scheme": [("field", 1), ("coordinate", 0.5)]}, "cannot follow"),
        (GAS, {"scheme": [("field", 0.5), ("gaussian", 0.5)]}, "does not apply"),
        (GAS, {"scheme": [("field", 2)]}, "progress"),
        (Mixture([[0.0]]), {"scheme": [("isotropic", 0.5)]}, "spin model"),
    ],
)
def test_bad_sequences_are_refused(model, keys, cause):
    with pytest.raises(InputError, match=cause):
        paths(model, **keys)
