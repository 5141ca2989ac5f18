"""A quick part of benchmarks/verdicts.py, and models that once gave confident wrong verdicts."""

import numpy as np
import pytest
import xarray as xr

from benchmarks import verdicts
from slsweep.analysis import regimes, transitions
from tests.calibration import assert_covers


def exact_sweep(moments, sizes, betas):
    rows = [[moments(size, beta) for beta in betas] for size in sizes]
    coords = {"size": list(sizes), "beta": betas}
    order2, order4 = (xr.DataArray([[found[k] for _, found in row] for row in rows], coords) for k in (2, 4))
    values = {"order2": order2, "order4": order4, "order_ratio": order4 / order2, "binder": 1 - order4 / order2**2 / 3}
    values |= {f"{name}_err": 0 * order2 for name in values}
    return xr.Dataset(values, {"n_sites": ("size", [row[0][0] for row in rows]), "order_parameter": "magnetization"})


def test_a_strip_drifts_and_is_never_slow_even_if_nothing_is_known_of_its_graph():
    ds = exact_sweep(verdicts.SOLVED["strip of 5"].moments, (8, 16, 32, 64), np.linspace(0.4, 1.1, 22))
    found = transitions(ds)
    assert found.verdict == "drifting"
    assert found.critical.isnull()
    assert "slow" not in regimes(ds).regime
    assert transitions(ds.sel(size=[8, 16])).verdict == "unresolved"


def test_a_first_order_transition_is_bracketed_although_its_crossings_climb():
    model = verdicts.SOLVED["first order"]
    found = transitions(exact_sweep(model.moments, (64, 128, 256, 512), np.linspace(0.8, 1, 41)))
    assert found.verdict == "bracketed"
    assert abs(found.critical - model.critical) < found.critical_err < 0.06


def test_many_ordered_states_hide_no_transition():
    model = verdicts.SOLVED["three of uniform weights"]
    ds = exact_sweep(model.moments, (32, 64, 128), np.linspace(0.5, 1.3, 13))
    found = transitions(ds)
    assert abs(found.critical - model.critical) < 2 * found.critical_err < 0.2
    blurred = transitions(ds.assign(binder_err=0.05 + 0 * ds.binder))
    assert blurred.using == "order_ratio"
    assert abs(blurred.critical - model.critical) < 2 * blurred.critical_err < 0.3


def test_disordered_needs_order_that_vanishes_at_the_cold_end():
    ds = exact_sweep(verdicts.SOLVED["quartic, -1"].moments, (64, 128, 256), np.array([0.5, 0.6, 0.7, 1.4]))
    assert transitions(ds.isel(beta=[0, 1, 2])).verdict == "disordered"
    found = transitions(ds.where(ds.beta < 1))
    assert found.verdict == "unresolved"
    assert found.suggested.isnull().all()


def test_the_quick_zoo_has_no_wrong_verdict_and_its_errors_cover():
    names = ("quartic, -1", "quartic, 0.2", "first order", "strip of 3", "strip of 4, weak rings")
    scores = [score for name in names for score in verdicts.solved_scores(name, runs=8, seed=5)]
    misses = np.array([miss for verdict, _, miss in scores if verdict in ("found", "bracketed")])
    assert not any(wrong for _, wrong, _ in scores)
    assert len(misses) >= 8
    assert_covers(misses < 2)


@pytest.mark.parametrize("name", ["cold bar", "biased"])
def test_renamed_spins_hide_neither_a_field_nor_a_small_cutwidth(name):
    verdict, *regime = verdicts.sampled_verdicts(name, 0, renamed=True)[0]
    assert verdict in (("no_symmetry",) if name == "biased" else ("drifting", "unresolved"))
    assert regime == ["unresolved", "unresolved"]
