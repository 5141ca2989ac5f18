"""From a sweep to an answer, through the samplers."""

import pytest

import slsweep
from slsweep.analysis import regimes, transitions
from slsweep.thresholds import CRITICAL_BETA

SQUARE = {"family": "ising", "graph": "square", "size": [6, 12, 24]}


def run(folder, model):
    return slsweep.run({"seed": 1, "model": model}, folder / "a.zarr", workers=0, report=False)


def test_the_square_lattice_has_its_transition_and_regimes_only_without_a_field(tmp_path):
    ds = run(tmp_path, SQUARE | {"beta": [0.02, 0.2, 0.36, 0.4, 0.42, 0.44, 0.46, 0.48, 0.55], "field": [0, 0.2]})
    found = transitions(ds)
    assert found.critical.sel(field=0.2).isnull()
    found = found.sel(field=0)
    assert abs(found.critical - CRITICAL_BETA["square"]) < 3 * found.critical_err < 0.01
    regime = regimes(ds).regime.sel(field=0, beta=[0.2, 0.36, 0.44, 0.55])
    assert list(regime.values) == ["proved_fast", "fast", "critical", "slow"]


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
