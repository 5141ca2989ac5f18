"""A quick part of benchmarks/verdicts.py, and kinds of model that are easily given a confident wrong verdict."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from benchmarks import verdict_models as models
from benchmarks import verdicts
from benchmarks.zoo_models import relabelled
from slsweep import Ising, measure
from slsweep.analysis import findings, regimes, transitions
from slsweep.exact.orders import elimination_tree
from tests.calibration import assert_covers


def drawn(family):
    return family(np.random.default_rng(0))


def exact_sweep(solve, sizes, betas, sites_per_size=1):
    """The exact moments of a solved model, with nothing that describes its graph."""
    moments = np.array([[solve(size, beta).moments for beta in betas] for size in sizes])
    order2, order4 = (xr.DataArray(moments[..., k], {"size": list(sizes), "beta": betas}) for k in (2, 4))
    values = {"order2": order2, "order4": order4, "order_ratio": order4 / order2, "binder": 1 - order4 / order2**2 / 3}
    values |= {f"{name}_err": 0 * order2 for name in values}
    sites = sites_per_size * np.array(sizes)
    return xr.Dataset(values, {"n_sites": ("size", sites), "order_parameter": "magnetization"})


def thin_torus(length, beta, width=5):
    """Solve the square lattice on a torus by its transfer matrix. Unlike an open strip's, its Binder curves cross."""
    spins = 1.0 - 2 * (np.arange(2**width)[:, None] >> np.arange(width) & 1)
    weights = np.exp(beta * (spins * np.roll(spins, 1, axis=1)).sum(axis=1))
    one_row = weights * (spins.sum(axis=1) / (length * width)) ** models.ORDERS[:, None]
    transfer = np.exp(beta * spins @ spins.T)
    sums = (models.ORDERS == 0)[:, None, None] * np.eye(2**width)
    for _ in range(length):
        sums = models.added(sums / sums[0].sum() @ transfer, one_row[:, None])
    traces = np.trace(sums, axis1=1, axis2=2)
    return models.Solution(traces / traces[0])


def test_a_strip_drifts_and_is_never_slow_even_if_nothing_is_known_of_its_graph():
    ds = exact_sweep(thin_torus, (8, 16, 32, 64), np.linspace(0.4, 1.1, 22), sites_per_size=5)
    found = transitions(ds)
    assert found.verdict == "drifting"
    assert found.critical.isnull()
    assert "slow" not in regimes(ds).regime
    assert transitions(ds.sel(size=[8, 16])).verdict == "unresolved"


def test_a_first_order_transition_is_bracketed_although_its_crossings_climb():
    model = drawn(models.strong_opposed_fields)
    found = transitions(exact_sweep(model.solve, (128, 256, 512), model.centre * np.linspace(0.75, 1.25, 21)))
    assert found.verdict == "bracketed"
    assert abs(found.critical - model.centre) < found.critical_err < 0.1 * model.centre


def test_many_ordered_states_hide_no_transition():
    model = drawn(models.several_copies)
    copies = model.model(32, 1.0).n // 32
    ds = exact_sweep(model.solve, (32, 64, 128), model.centre * np.linspace(0.65, 1.75, 13), sites_per_size=copies)
    found = transitions(ds)
    assert abs(found.critical - model.centre) < 2 * found.critical_err < 0.3 * model.centre
    blurred = transitions(ds.assign(binder_err=0.05 + 0 * ds.binder))
    assert blurred.using == "order_ratio"
    assert abs(blurred.critical - model.centre) < 2 * blurred.critical_err < 0.4 * model.centre


def test_many_ordered_states_do_not_widen_the_critical_regime():
    number = 2 * len(models.SOLVED) + models.SOLVED.index(models.several_copies)
    betas = verdicts.specimen(number)[1].centre * np.array([0.6, 0.7, 0.89, 1])
    ds = verdicts.solved_sweep(number, (32, 64, 128), betas, 1e5, np.random.default_rng(0), with_eta=True)
    assert regimes(ds).regime.values[-2:].tolist() == ["unresolved", "critical"]


def test_a_small_noisy_cumulant_does_not_pass_for_a_steady_one():
    """Three copies have eight ordered states, so U stays below 2/9 in the ordered phase."""
    number = next(k for k in range(7, 200, 16) if verdicts.specimen(k)[1].model(16, 1.0).n == 48)
    betas = verdicts.specimen(number)[1].centre * np.array([0.6, 0.7, 1.18])
    for seed in range(8):
        ds = verdicts.solved_sweep(number, (16, 32, 64), betas, 2e3, np.random.default_rng(seed), with_eta=True)
        assert regimes(ds).regime.values[-1] != "critical"


def test_the_renaming_test_sees_an_effect_of_renaming_and_no_other():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"family": np.arange(60) // 6, "renamed": np.arange(60) % 2 == 1})
    table["by_chance"] = list(rng.random((60, 10)) < 0.2)
    table["by_renaming"] = list(rng.random((60, 10)) < 0.1 + 0.3 * table.renamed.to_numpy()[:, None])
    assert verdicts.renaming_test(table, "by_renaming")[2] < 0.01 < verdicts.renaming_test(table, "by_chance")[2]


def test_noise_does_not_make_a_small_ordered_part_fast():
    """At one point of this sweep, η seems to level off by two and a half errors."""
    ds = verdicts.random_sweep(7 * len(models.SOLVED) + models.SOLVED.index(models.small_ordered_part), run=10)
    assert "eta" in ds
    assert set(regimes(ds).regime.values) == {"unresolved"}


def test_disordered_needs_order_that_vanishes_at_the_cold_end():
    model = drawn(models.communities)
    ds = exact_sweep(model.solve, (64, 128, 256), model.centre * np.array([0.5, 0.6, 0.7, 1.4]))
    assert transitions(ds.isel(beta=[0, 1, 2])).verdict == "disordered"
    found = transitions(ds.where(ds.beta < model.centre))
    assert found.verdict == "unresolved"
    assert found.suggested.isnull().all()


def test_the_quick_zoo_has_no_wrong_verdict_and_its_errors_cover():
    families = models.opposed_fields, models.strong_opposed_fields, models.open_triangular, models.long_cylinder
    numbers = [models.SOLVED.index(family) for family in (*families, models.triangular_tube)]
    table = verdicts.solved_runs(numbers, runs=3)
    misses = table.miss.dropna()
    assert not table.wrong.any()
    assert table.wrong_regimes.sum() == 0
    assert table.decided.sum() >= 20
    assert len(misses) >= 8
    assert_covers(misses < 2)


@pytest.mark.parametrize(
    ("name", "levels", "allowed"),
    [("line_of_cliques", (1.2, 1.4), ("drifting", "unresolved")), ("biased", (0.4, 0.5), ("no_symmetry",))],
)
def test_renamed_spins_hide_neither_a_small_cutwidth_nor_a_field(name, levels, allowed, tmp_path):
    case = models.SAMPLED[name]._replace(levels=levels)
    ds = verdicts.sampled_sweep(case, tmp_path / "renamed.zarr", seed=0, renamed=True, count=2)
    assert transitions(ds).verdict.item() in allowed
    assert regimes(ds).regime.values.tolist() == ["unresolved", "unresolved"]


def test_the_climbing_crossings_of_a_weak_first_order_transition_do_not_exclude_it():
    assert transitions(verdicts.random_sweep(1105, run=8)).verdict == "unresolved"


def test_a_fit_across_one_coarse_step_is_not_trusted_with_an_impossible_exponent():
    """The grid jumps from β = 0.96 to 1.17, and the fit gives 1/ν = 0.85 for a Curie–Weiss ferromagnet."""
    found = transitions(verdicts.random_sweep(146, run=7))
    assert found.verdict == "bracketed"
    assert abs(found.critical - 1) < found.critical_err


def test_a_place_where_the_curves_only_touch_is_not_taken_for_their_crossing(monkeypatch):
    """The Binder curves of this sweep cross near β = 1, and those of all sizes also touch at 0.79."""
    ds = verdicts.random_sweep(models.SOLVED.index(models.small_ordered_part), run=4)
    found = transitions(ds)
    assert abs(found.critical - 1) < 2 * found.critical_err < 0.3

    monkeypatch.setattr(findings, "pair_crossings", lambda curves, scaling: (np.log([0.79] * 3), np.full(3, 0.02)))
    misled = transitions(ds, using="binder")
    assert misled.verdict == "bracketed"
    assert abs(misled.critical - 1) < misled.critical_err


def test_renaming_the_spins_does_not_ease_the_test_of_convergence():
    """In opposed fields the sign of the order is the slowest quantity, and renaming hides it from the magnetisation."""
    model = drawn(models.strong_opposed_fields).model(32, 2.5)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], model.n)
    renamed = Ising(model.network.dense * np.outer(signs, signs), model.beta, model.field * signs)
    first, second = (measure.equilibrium(each, seed=0, max_sweeps=1000, ess=10**6) for each in (model, renamed))
    assert second.ess.item() == pytest.approx(first.ess.item(), rel=0.3)


def test_permuting_the_sites_of_a_cylinder_hardly_changes_the_cost_of_elimination():
    model = models.SAMPLED["frustrated_cylinder"].model(13, 1.0)
    permuted, _ = relabelled(model, {}, np.random.default_rng(0))
    assert elimination_tree(permuted).work < 1.5 * elimination_tree(model).work
