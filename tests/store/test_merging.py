import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.measurements.protocol import Cost, Immediate, Result
from slsweep.schema.variables import Status
from slsweep.store import merge, verify
from tests.fakes import HARD_SWEEPS, assert_same, files_of, run_fake, sweep_of


def test_a_merge_keeps_its_inputs_bits_and_extends_to_a_whole_run(tmp_path):
    sections = {"covariance": {}, "mixing": {"times": [1, 2]}}
    more = sections | {"mixing": {"times": [1, 2], "dynamics": ["glauber", "field"], "theta": [0.25, 0.75]}}
    run_fake(sweep_of([6], [0.4, 0.2], sections, instances=2), tmp_path / "a")
    run_fake(sweep_of([4, 6], [0.1, 0.2], more | {"equilibrium": {}}), tmp_path / "b")
    before = files_of(tmp_path)
    merge([tmp_path / "a", tmp_path / "b"], tmp_path / "c")
    assert before.items() <= files_of(tmp_path).items()
    assert not verify(tmp_path / "c")
    merged = slsweep.open(tmp_path / "c")
    assert (merged.covariance_status == Status.CONVERGED).sum() == merged.eta.count() == 7
    assert (merged.covariance_status == Status.UNREQUESTED).sum() == 5
    whole = sweep_of([4, 6], [0.1, 0.2, 0.4], more | {"equilibrium": {}}, instances=2)
    assert run_fake(whole, tmp_path / "c").total == 8 + 5 + 5 + 2 * 8
    run_fake(whole, tmp_path / "whole")
    assert_same(tmp_path / "c", tmp_path / "whole")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_of_a_shared_point_the_more_precise_result_is_kept(tmp_path, order):
    loose, tight = (
        sweep_of(30, beta, {"equilibrium": {"method": "sampled", "ess": ess}})
        for beta, ess in (([0.1, 0.2], 100), (0.2, 20_000))
    )
    a, b = (slsweep.run(keys, tmp_path / name, workers=0, report=False) for name, keys in (("a", loose), ("b", tight)))
    merge([tmp_path / name for name in order], tmp_path / "c")
    merged = slsweep.open(tmp_path / "c")
    assert b.energy_err < a.energy_err.sel(beta=0.2)
    xr.testing.assert_equal(merged.sel(beta=0.2), b)
    xr.testing.assert_equal(merged.sel(beta=0.1), a.sel(beta=0.1))
    assert run_fake(loose, tmp_path / "c").total == 0
    assert run_fake(loose | {"equilibrium": tight["equilibrium"]}, tmp_path / "c").total == 1


def test_a_result_is_preferred_to_an_unconverged_one(tmp_path):
    for name, budget in (("a", 10), ("b", HARD_SWEEPS)):
        run_fake(sweep_of(4, 2, {"equilibrium": {"max_sweeps": budget}}), tmp_path / name)
    merge([tmp_path / "a", tmp_path / "b"], tmp_path / "c")
    assert_same(tmp_path / "c", tmp_path / "b")


def giving(values):
    return lambda model, settings: Immediate(lambda _: Result(Status.CONVERGED, values), Cost(0))


ESTIMATE = {"chi_sg": 1.0, "chi_sg_err": 0.01, "eta_lower": 1.0, "eta_upper": 1.1}


@pytest.mark.parametrize(
    ("change", "values", "cause"),
    [
        ({"seed": 8}, {}, "seed: it is 7 in one and 8 in the other"),
        ({"model": sweep_of(4, 0.2)["model"] | {"couplings": "bimodal"}}, {}, r"\[model\] couplings"),
        ({"covariance": {"confidence": 0.9}}, {}, r"\[covariance\] confidence"),
        ({}, {"chi_sg": 1.2}, "chi_sg disagree far beyond their errors, at size = 4"),
        ({}, {"eta_lower": 1.4, "eta_upper": 1.5}, "eta disagree"),
    ],
)
def test_stores_that_differ_are_refused_and_left_untouched(tmp_path, change, values, cause):
    keys = sweep_of(4, 0.2, {"covariance": {}})
    run_fake(keys, tmp_path / "a", giving(ESTIMATE))
    run_fake(keys | change, tmp_path / "b", giving(ESTIMATE | values))
    before = files_of(tmp_path)
    with pytest.raises(InputError, match=f"cannot merge .*b with .*a: .*{cause}"):
        merge([tmp_path / "a", tmp_path / "b"], tmp_path / "c")
    with pytest.raises(InputError, match="merge into a new path"):
        merge([tmp_path / "a", tmp_path / "a"], tmp_path / "b")
    assert files_of(tmp_path) == before


def test_stores_of_a_function_and_of_files_merge_and_keep_their_models(tmp_path):
    def pair(beta):
        return slsweep.Ising([[0, 1], [1, 0]], beta)

    (tmp_path / "edges.txt").write_text("a b\nb c\n")
    for name, model in (("f", {"function": pair}), ("g", {"family": "ising", "file": tmp_path / "edges.txt"})):
        sweeps = [{"model": model | {"beta": beta}, "covariance": {}} for beta in ([0.3], [0.1], [0.1, 0.3])]
        for k in range(2):
            slsweep.run(sweeps[k], tmp_path / f"{name}{k}", workers=0, report=False)
        merge([tmp_path / f"{name}0", tmp_path / f"{name}1"], tmp_path / name)
        assert run_fake(sweeps[2], tmp_path / name).total == 0
        np.testing.assert_allclose(
            slsweep.open_matrices(tmp_path / name).covariance[:, 0, 1], np.tanh([0.1, 0.3]), 1e-6
        )
    assert set(slsweep.model_at(tmp_path / "g", beta=0.1).labels) == {"a", "b", "c"}
