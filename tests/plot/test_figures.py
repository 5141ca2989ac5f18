import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.collections import QuadMesh

import slsweep
from slsweep import plot, thresholds
from slsweep.analysis.verdicts import REGIMES
from slsweep.plot.style import blank
from slsweep.runner.stopping import Stop
from tests.analysis import stores
from tests.analysis.synthetic import CRITICAL, NU, axis, scaling_sweep, stored
from tests.fakes import run_fake, sweep_of

BETAS = np.linspace(0.1, 0.5, 41).round(6)
OTHER_SECTIONS = {"quench", "memory", "worst"}  # these are tested with their sections


@pytest.fixture(scope="module")
def pending(tmp_path_factory):
    store, sections = (
        tmp_path_factory.mktemp("pending") / "a.zarr",
        ("equilibrium", "covariance", "mixing", "localization"),
    )
    run_fake(sweep_of(sections={name: {} for name in sections}), store, stop=Stop("0.001s"))
    return store


def line(ax, label):
    return next(drawn for drawn in ax.lines if drawn.get_label().startswith(label))


def keys(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def plane(**words):
    rows = [scaling_sweep(BETAS * 4).assign_coords(field=field, **words) for field in (0.0, 0.5, 1.0)]
    return xr.concat(rows, "field", data_vars="all")


@pytest.mark.parametrize("control", ["beta", "temperature"])
def test_the_phase_diagram_shows_the_ladder_the_regimes_and_the_transition(control):
    ds = scaling_sweep(BETAS)
    units = np.array if control == "beta" else np.reciprocal
    ax = plot.phase_diagram(ds.assign_coords(beta=units(BETAS)).rename(beta=control))
    pyplot.close(ax.figure)
    ladder = {text.get_text(): text.xy[0] for text in ax.texts}
    assert list(ladder) == ["spectral (n → ∞)", "trickle-down (n → ∞)", "Dobrushin", "tree uniqueness"]
    np.testing.assert_allclose(list(ladder.values()), units([0.125, 0.1475, 0.2554, 0.3466]), rtol=5e-4)
    assert line(ax, "measured").get_xdata()[0] == pytest.approx(units(CRITICAL), rel=1e-3)
    assert {"Glauber mixing:", "proved fast", "critical", "slow"} <= set(keys(ax))


def test_only_a_transition_is_drawn_as_a_solid_line():
    ax = plot.phase_diagram(scaling_sweep(BETAS), ax=blank())
    vertical = [drawn for drawn in ax.lines if len(drawn.get_xdata()) == 2]
    assert len(vertical) == 5
    assert [drawn for drawn in vertical if drawn.get_linestyle() == "-"] == [line(ax, "measured")]
    assert "a theorem's\ncondition ends" in keys(ax)


def test_a_refined_sweep_is_coloured_only_where_a_theorem_holds():
    refined = scaling_sweep(BETAS).assign_attrs(refine='[{"stopped_by": "precision"}]')
    assert {"proved fast", "critical", "slow"} & set(keys(plot.phase_diagram(refined, ax=blank()))) == {"proved fast"}


def test_the_de_almeida_thouless_line_is_drawn_either_way_round():
    ds = plane(family="sk", order_parameter="overlap").drop_vars("graph")
    betas, fields = line(plot.phase_diagram(ds, ax=blank()), "de Almeida").get_data()
    assert np.interp(1.5, betas[fields > 0], fields[fields > 0]) == pytest.approx(0.41729 / 1.5, rel=2e-3)
    turned = line(plot.phase_diagram(ds, x="field", y="beta", ax=blank()), "de Almeida").get_data()
    np.testing.assert_array_equal(turned, (fields, betas))


def test_hardcore_thresholds_follow_the_degree():
    ds = plane(family="hardcore", graph="random_bipartite").rename(beta="fugacity", field="degree")
    ax = plot.phase_diagram(ds.assign_coords(degree=[3, 4, 5]), "eta", ax=blank())
    steps = [[thresholds.tree_fugacity(d), d + side] for d in (3, 4, 5) for side in (-0.5, 0.5)]
    np.testing.assert_allclose(line(ax, "tree").get_xydata(), steps)


@pytest.mark.parametrize("axes", [("fugacity", "degree"), ("degree", "fugacity")])
def test_a_map_of_regimes_ends_each_proof_at_its_threshold(axes):
    ds = plane(family="hardcore", graph="random_bipartite").rename(beta="fugacity", field="degree")
    ds = ds.assign_coords(degree=[4, 5, 6]).isel(fugacity=slice(None, None, 8))
    mesh = plot.phase_diagram(ds, "regime", *axes, ax=blank()).collections[1]
    proved = (mesh.get_array() == REGIMES.index("proved_fast")).filled(False)
    right = mesh.get_coordinates()[:-1, 1:, axes.index("fugacity")]
    ends = np.where(proved, right, 0).max(axis=1)[::2]
    np.testing.assert_allclose(ends, [thresholds.tree_fugacity(d) for d in (4, 5, 6)])


def test_one_missing_instance_leaves_a_hole_in_maps_and_curves():
    ds = scaling_sweep(BETAS, instances=5)
    ds["order2"][{"size": -1, "beta": 3, "instance": 2}] = np.nan
    ax = plot.phase_diagram(ds, "order2", y="size", ax=blank())
    (mesh,) = (drawn for drawn in ax.collections if isinstance(drawn, QuadMesh))
    assert np.argwhere(mesh.get_array().mask).tolist() == [[3, 3]]
    assert "missing" in keys(ax)
    ax = plot.curves(ds, "order2", ax=blank())
    assert np.flatnonzero(np.isnan(line(ax, "L = 64").get_ydata())).tolist() == [3]
    assert "missing" in keys(ax)
    (mark,) = (drawn for drawn in ax.collections if drawn.get_gid() == "missing")
    np.testing.assert_array_equal(mark.get_segments(), [[[BETAS[3], 0], [BETAS[3], 1]]])


@pytest.mark.parametrize("kind", sorted(plot.KINDS.keys() - OTHER_SECTIONS))
def test_a_store_with_only_pending_points_is_refused(kind, pending, tmp_path):
    with pytest.raises(slsweep.InputError, match=r"nothing to draw.* are \d+ pending;"):
        plot.save(pending, tmp_path / "a.png", kind)


def test_a_bound_that_some_instances_lack_is_counted_and_not_drawn():
    ds = slsweep.open(stores.random_graphs()).sel(size=10).compute()
    ds["cov_bound"].loc[{"theorem": "dobrushin"}] = 5.0
    ds["cov_bound"].loc[{"theorem": "dobrushin", "fugacity": 2, "instance": 1}] = np.nan
    ax = plot.covariance_bounds(ds, ax=blank())
    np.testing.assert_array_equal(line(ax, "Dobrushin").get_ydata(), [5, 5, np.nan])
    assert "Dobrushin:\n  2 of 3 at λ = 2" in keys(ax)[-1]


def test_the_relaxation_time_is_named_with_its_slope():
    ds = slsweep.open(stores.cycles()).sel(beta=0.6, field=0)
    ds = ds.assign(t_rel=(0 * ds.t_rel + ds.n_sites**2.5), t_rel_err=0.02 * ds.n_sites**2.5 + 0 * ds.t_rel)
    found = keys(plot.mixing_times(ds, "size", ax=blank()))
    assert found[:2] == ["relaxation time", "slope 2.500 ± 0.041\nin n, over 3 sizes"]


def test_own_graphs_are_named_by_their_files():
    ds = slsweep.open(stores.own_files())
    ax = plot.curves(ds.sel(instance=1), ax=blank())
    assert ax.get_title("left") == f"Ising, {stores.FILES[1]}, h = -0.25"
    assert ax.get_ylabel() == "order parameter (magnetization)"
    assert keys(plot.curves(ds, hue="instance", ax=blank())) == stores.FILES


@pytest.mark.parametrize(("labels", "order"), [(["n1", "n10", "n2"], [0, 2, 1]), (["z", "n10", "n2"], [0, 1, 2])])
def test_sites_sorted_as_text_are_drawn_by_number(labels, order):
    values = np.arange(9.0).reshape(3, 3)
    variables = {"influence": (("site_i", "site_j"), values), "site_mean": ("site_i", np.zeros(3))}
    ax = plot.influence_map(xr.Dataset(variables, {"site_i": labels, "site_j": labels}), ax=blank())
    assert [text.get_text() for text in ax.get_xticklabels()] == [labels[k] for k in order]
    np.testing.assert_array_equal(ax.images[0].get_array(), values[np.ix_(order, order)])


def test_the_collapse_puts_every_size_on_one_curve():
    ax = plot.collapse(scaling_sweep(np.linspace(0.35, 0.39, 41), noise=2e-4), ax=blank())
    small, large = line(ax, "L = 16").get_data(), line(ax, "L = 64").get_data()
    np.testing.assert_allclose(np.interp(small[0], *large), small[1], atol=0.01)
    assert large[0][-1] == pytest.approx(np.log(0.39 / CRITICAL) * 64 ** (1 / NU), rel=0.05)


@pytest.mark.parametrize("variable", ["eta", "cov_norm"])
def test_the_bounds_lie_above_the_exact_values(variable):
    ax = plot.covariance_bounds(slsweep.open(stores.cycles()), variable, ax=blank())
    bounds = [drawn.get_ydata() for drawn in ax.lines if drawn.get_label().endswith("bound")]
    assert len(bounds) >= 3
    assert (np.nanmin(bounds, axis=0) >= line(ax, "n = 8").get_ydata() - 1e-9).all()


def test_the_gap_is_drawn_without_taking_the_theorems_for_its_bracket():
    ax = plot.curves(slsweep.open(stores.cycles()), "gap", ax=blank())
    betas, gaps = line(ax, "n = 8").get_data()
    np.testing.assert_allclose(gaps, 1 - np.tanh(2 * betas))


def test_shading_claims_no_proof_beyond_the_last_proved_point():
    ax = plot.phase_diagram(slsweep.open(stores.own_files()), ax=blank())
    assert ax.collections[-1].get_paths()[0].get_extents().x1 == pytest.approx(0.1)


def test_the_mixing_figure_draws_the_point_in_its_title():
    ds = slsweep.open(stores.cycles())
    ax = plot.mixing_brackets(ds, ax=blank())
    assert ax.get_title("left") == "Ising, cycle, β = 0.6, h = 0, Glauber"
    times, drawn = line(ax, "n = 6").get_data()
    np.testing.assert_array_equal(drawn, ds.tv_lower.sel(size=6, beta=0.6, field=0, dynamics="glauber", time=times))


@pytest.mark.parametrize("kind", sorted(plot.KINDS.keys() - {"collapse", "equilibration", *OTHER_SECTIONS}))
def test_every_kind_is_saved(kind, tmp_path):
    assert plot.save(stores.cycles(), tmp_path / "a.svg", kind).read_text(encoding="utf-8").count("<path") > 20


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_users_labels_are_not_read_as_mathematics(suffix, start, tmp_path):
    assert plot.save(stores.own_files(), tmp_path / f"a.{suffix}", "influence").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "fase"}, "did you mean 'phase'"),
        ({"variable": "enrgy"}, "did you mean 'energy'"),
        ({"x": "fugacity"}, "not a swept parameter"),
        ({"kind": "binder", "y": "field"}, "takes no y"),
        ({"where": {"size": "5"}}, "it has 4, 6, 8"),
        ({"kind": "collapse"}, "no transition"),
        ({"variable": "mixing_status"}, "holds words"),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(options, message, tmp_path):
    with pytest.raises(slsweep.InputError, match=message):
        plot.save(stores.cycles(), tmp_path / "a.png", **options)
    assert not list(tmp_path.iterdir())


def test_the_time_axis_keeps_its_ticks_under_a_huge_lower_bound(tmp_path):
    sweep = {"model": {"family": "mixture", "separation": [0, 2, 60]}, "mixing": {}}
    ax = plot.mixing_times(slsweep.run(sweep, out=tmp_path / "far.zarr", workers=0, report=False), ax=blank())
    ax.figure.savefig(tmp_path / "far.png")
    bottom, top = ax.get_ylim()
    assert top > 1e30
    assert 3 <= sum(bottom <= tick <= top for tick in ax.get_yticks()) <= 12


def test_a_single_instance_keeps_its_error_bars():
    ds = scaling_sweep(BETAS, instances=1)
    bars = np.array(plot.curves(ds, "order2", ax=blank()).collections[0].get_segments())
    np.testing.assert_allclose(np.ptp(bars[..., 1], axis=1), 2 * ds.order2_err.isel(size=0, instance=0))


def test_errors_too_many_for_bars_are_a_band():
    ds = scaling_sweep(np.linspace(0.1, 0.5, 400), sizes=[8])
    (band,) = plot.curves(ds, "order2", ax=blank()).collections
    assert band.get_paths()[0].get_extents().y1 == pytest.approx((ds.order2 + ds.order2_err).max())


def test_a_hue_is_drawn_or_refused():
    ds = scaling_sweep(BETAS, instances=3)
    drawn = line(plot.curves(ds, "order2", hue="instance", ax=blank()), "instance = 2").get_ydata()
    np.testing.assert_array_equal(drawn, ds.order2.isel(size=-1, instance=2))
    with pytest.raises(slsweep.InputError, match="did you mean 'instance'"):
        plot.curves(ds, "order2", hue="instances", ax=blank())


def test_an_infinite_value_is_neither_hidden_nor_called_missing():
    ds = scaling_sweep(BETAS)
    ds["order2"][{"size": -1, "beta": 3}] = np.inf
    for ax in (plot.curves(ds, "order2", ax=blank()), plot.phase_diagram(ds, "order2", y="size", ax=blank())):
        assert "infinite" in keys(ax)
        assert "missing" not in keys(ax)


def test_bounds_at_a_few_times_hold_between_them_and_name_their_start():
    time = axis("time", [0.5, 1, 4, 16])
    values = {"tv_lower": np.exp(-time), "tv_upper": np.exp(-time) * 1.01, "t_rel": 1.0, "t_mix_lower": 1.0}
    ds = stored(values, 16).assign_attrs(settings='{"sections": {"mixing": {"start": "plus"}}}')
    ax = plot.mixing_brackets(ds, ax=blank())
    between = np.geomspace(0.51, 15.9, 100)
    lower, upper = (np.interp(between, *drawn.get_data()) for drawn in ax.lines)
    assert (lower <= np.exp(-between)).all()
    assert (upper >= np.exp(-between)).all()
    assert ax.get_title("left").endswith("plus start")


def test_an_exact_mixing_time_is_drawn():
    ds = slsweep.open(stores.cycles()).sel(size=4, field=0, dynamics="glauber")
    assert any(np.array_equal(drawn.get_ydata(), ds.t_mix_upper) for drawn in plot.mixing_times(ds, ax=blank()).lines)


def test_instances_may_differ_in_their_number_of_sites():
    ds = scaling_sweep(np.linspace(0.33, 0.42, 13), instances=10).drop_vars("graph")
    ds = ds.assign_coords(n_sites=ds.n_sites + ds.instance % 2)
    assert line(plot.collapse(ds, ax=blank()), "ν = 1.")


def two_dynamics():
    time, dynamics = axis("time", [0.5, 1, 4, 16]), axis("dynamics", ["glauber", "field"])
    ones = xr.ones_like(dynamics, float) * xr.ones_like(axis("beta", [0.1, 0.2]))
    values = {"t_rel": ones * [[2], [1]], "t_rel_err": 0 * ones, "t_mix_lower": ones, "t_mix_upper": 3 * ones}
    values |= {"step_cost": ones * [[16], [64]], "tv_lower": ones * np.exp(-time)}
    return stored(values | {"tv_upper": (ones * 4 * np.exp(-time)).clip(max=1)}, 16)


@pytest.mark.parametrize("draw", [plot.mixing_times, lambda ds, **keys: plot.curves(ds, "t_rel", **keys)])
def test_dynamics_are_compared_by_their_cost(draw):
    ax = draw(two_dynamics(), hue="dynamics", ax=blank())
    assert "cost" in ax.get_ylabel()
    assert (line(ax, "Glauber").get_ydata()[0], line(ax, "field").get_ydata()[0]) == (2, 4)
    assert line(draw(two_dynamics(), hue="dynamics", ax=blank(), cost=False), "field").get_ydata()[0] == 1


def test_the_distance_is_drawn_against_cost_and_not_shaded_up_to_one():
    ax = plot.mixing_brackets(two_dynamics(), ax=blank())
    assert line(ax, "field").get_xdata()[-1] == 4 * line(ax, "Glauber").get_xdata()[-1] == 64
    assert max(path.get_extents().y1 for path in ax.collections[0].get_paths()) == pytest.approx(4 * np.exp(-4))


def test_the_plain_phase_diagram_colours_each_side_of_the_measured_line():
    betas = np.linspace(0.3, 0.5, 21)
    shifts = {0.1: 1, 0.2: 0.85, 0.3: 0.5}
    rows = [scaling_sweep(betas * shift).assign_coords(beta=betas, dilution=p) for p, shift in shifts.items()]
    ax = plot.phase_diagram(xr.concat(rows, "dilution", data_vars="all"), "phase", ax=blank())
    phases = ax.collections[0].get_array()
    assert (phases[:, 0].tolist(), phases[:, 10].tolist(), phases[:, -1].tolist()) == (
        [-1] * 3,
        [1, -1, -1],
        [1, 1, -1],
    )
    np.testing.assert_allclose(ax.containers[0][0].get_xdata()[:2].astype(float), CRITICAL / np.array([1, 0.85]), 0.01)


def test_an_axis_says_which_susceptibility_it_shows():
    ax = plot.curves(slsweep.open(stores.cycles()), "susceptibility", ax=blank())
    assert ax.get_ylabel() == "susceptibility n·Var(|m|)"
