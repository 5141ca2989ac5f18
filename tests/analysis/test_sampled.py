"""From a sweep to an answer, through the samplers."""

import numpy as np
import pytest

import slsweep
from slsweep.analysis import regimes, transitions
from slsweep.thresholds import CRITICAL_BETA
from tests.analysis.synthetic import opposed_fields_transition

SQUARE = {"family": "ising", "graph": "square", "size": [6, 12, 24]}


def run(folder, model):
    return slsweep.run({"seed": 1, "model": model}, folder / "a.zarr", workers=0, report=False)


def test_the_square_lattice_has_its_transition_and_regimes_only_without_a_field(tmp_path):
    ds = run(tmp_path, SQUARE | {"beta": [0.02, 0.2, 0.36, 0.4, 0.42, 0.44, 0.46, 0.48, 0.55], "field": [0, 0.2]})
    found = transitions(ds)
    assert found.critical.sel(field=0.2).isnull()
    found = found.sel(field=0)
    assert abs(found.critical - CRITICAL_BETA["square"]) < 3 * found.critical_err < 0.01
    assert found.using == "binder+xi+susceptibility"
    assert (found.critical_noise > 0).all()  # variable elimination gives ⟨o²⟩ exactly at size 6, but samples the rest
    regime = regimes(ds).regime.sel(field=0, beta=[0.2, 0.36, 0.44, 0.55])
    assert list(regime.values) == ["proved_fast", "fast", "critical", "slow"]


def test_the_figure_zooms_to_the_crossing_and_its_curves_pass_through_the_points(tmp_path):
    ds = run(tmp_path, SQUARE | {"beta": [0.2, 0.4, 0.42, 0.44, 0.46, 0.48, 0.55]})
    ax = slsweep.plot.binder_crossings(ds)
    low, high = ax.get_xlim()
    assert 0.38 < low < CRITICAL_BETA["square"] < high < 0.5
    curves = [line.get_data() for line in ax.lines if len(line.get_xdata()) > 100]
    assert len(curves) == 3
    for size, (beta, binder) in zip(SQUARE["size"], curves, strict=True):
        points = ds.sel(size=size).compute()
        assert (abs(np.interp(ds.beta, beta, binder) - points.binder) < 4 * points.binder_err).all()
    beta, binder = curves[-1]
    assert np.interp(0.43, beta, binder) > np.interp([0.42, 0.44], beta, binder).mean() + 0.003  # it is no chord


def test_the_sampled_curie_weiss_model_in_opposed_fields_has_a_transition_of_first_order(tmp_path):
    def model(size, beta):
        return slsweep.Ising(slsweep.generate("complete", size), beta, field=np.resize([0.47, -0.47], size))

    ds = run(tmp_path, {"function": model, "size": [32, 64, 128, 256], "beta": [1.6, 1.8, 2.0, 2.2, 2.4]})
    found = transitions(ds)
    assert found.verdict == "first_order"
    assert abs(found.critical - opposed_fields_transition(0.47)[0]) < 3 * found.critical_err < 0.2
    assert transitions(ds.sel(size=[32, 64, 128])).nu.isnull()  # too small to tell, but no critical point either


@pytest.mark.parametrize("sizes", [[6, 10, 16], [32, 64, 128]], ids=["exact", "sampled"])
def test_the_cycle_has_no_transition(tmp_path, sizes):
    ds = run(tmp_path, {"family": "ising", "graph": "cycle", "size": sizes, "beta": {"start": 0, "stop": 4, "num": 9}})
    found = transitions(ds)
    assert found.critical.isnull()
    assert found.verdict == "disordered"


def test_noisy_crossings_that_happen_to_agree_do_not_pass_for_settled(tmp_path):
    """On these few small graphs both crossings lie near 5.3. They drift to 4 only on larger ones."""
    fugacity = {"start": 0.25, "stop": 8, "num": 9, "scale": "log"}
    model = {
        "family": "hardcore",
        "graph": "random_bipartite",
        "degree": 3,
        "size": [32, 64, 128],
        "fugacity": fugacity,
    }
    ds = slsweep.run({"seed": 10, "instances": 5, "model": model}, tmp_path / "s.zarr", workers=0, report=False)
    found = transitions(ds)
    assert found.verdict == "found"
    assert 1 < found.critical - 4 < 2.5 * found.critical_err
