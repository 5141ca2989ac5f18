import re

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.analysis import summary_lines, transitions
from slsweep.analysis.summary import with_error
from tests.analysis.synthetic import CRITICAL, GAMMA_OVER_NU, NU, Z, axis, curie_weiss, noisy, scaling_sweep, stored
from tests.calibration import assert_not_too_scattered

GRID = np.linspace(0.33, 0.42, 13)
TRUTH = {"critical": CRITICAL, "nu": NU, "gamma_over_nu": GAMMA_OVER_NU, "z": Z}


def miss(found, name, truth):
    """In standard errors."""
    return ((found[name] - truth) / found[f"{name}_err"]).item()


@pytest.mark.parametrize("keys", [{}, {"correction": 2}, {"instances": 30, "correction": -1}])
def test_errors_cover_the_truth_without_being_idle(keys):
    found = [transitions(scaling_sweep(GRID, noise=3e-3, seed=seed, **keys)) for seed in range(12)]
    for name, truth in TRUTH.items():
        misses = [miss(one, name, truth) for one in found]
        assert_not_too_scattered(misses, checks=len(TRUTH))
        assert np.sqrt(np.mean(np.square(misses))) > 0.15, name
    assert max(one.critical_err for one in found) < 1e-3


def test_the_error_is_split_into_the_drift_and_the_noise_of_each_size():
    ds = scaling_sweep(GRID)
    found = transitions(ds)
    assert (found.critical_noise**2).sum() + found.critical_drift**2 == pytest.approx(found.critical_err.item() ** 2)
    moved = []
    for seed in range(20):  # new noise at the largest size alone
        other = scaling_sweep(GRID, seed=seed + 1)
        moved.append(transitions(ds.assign(binder=ds.binder.where(ds["size"] < 64, other.binder))).critical.item())
    assert np.std(moved) == pytest.approx(found.critical_noise[-1].item(), rel=0.5)
    assert (transitions(curie_weiss(np.linspace(0.8, 1.3, 26), (64, 256, 1024))).critical_noise == 0).all()


def test_the_fit_removes_a_drift_that_the_crossings_show():
    found = transitions(scaling_sweep(GRID, sizes=(8, 12, 16, 24), noise=2e-4, correction=2))
    assert (found.crossing.diff("size")[1:] < 0).all()
    assert found.crossing[-1] - CRITICAL > 5 * found.crossing_err[-1]
    assert abs(found.critical - CRITICAL) < (found.crossing[-1] - CRITICAL) / 3


@pytest.mark.parametrize("sizes", [(8, 12, 16), (64, 256), (64, 256, 1024), (256, 1024, 4096, 16384)])
def test_exact_curie_weiss_moments_give_its_transition_within_the_drift(sizes):
    found = transitions(curie_weiss(np.linspace(0.8, 1.3, 26), sizes))
    for name, truth in {"critical": 1, "nu": 2, "gamma_over_nu": 0.5}.items():
        assert abs(miss(found, name, truth)) < 3
    assert found.critical_drift > 0.5 * found.critical_err
    assert found.critical_err < 10 / sizes[-1]


def test_a_very_fine_grid_is_fitted_from_a_part_of_it():
    found = transitions(scaling_sweep(np.linspace(0.1, 0.9, 20_000), sizes=(8, 16, 32)))
    assert abs(miss(found, "critical", CRITICAL)) < 3
    # The part is densest at the crossing, so it must beat an even grid of as many points.
    assert found.critical_err < transitions(scaling_sweep(np.linspace(0.1, 0.9, 160), sizes=(8, 16, 32))).critical_err


def test_temperature_gives_the_reciprocal():
    ds = scaling_sweep(GRID)
    found = transitions(ds.assign_coords(beta=1 / GRID).rename(beta="temperature"))
    assert abs(miss(found, "critical", 1 / CRITICAL)) < 3
    assert found.critical_err.item() == pytest.approx(transitions(ds).critical_err.item() / CRITICAL**2, rel=0.2)


@pytest.mark.parametrize(("low", "high", "verdict"), [(0.25, 0.368, "disordered"), (0.372, 0.45, "ordered")])
def test_a_range_without_the_transition_says_so_and_points_the_way(low, high, verdict):
    for seed in range(5):
        found = transitions(scaling_sweep(np.linspace(low, high, 12), noise=3e-3, seed=seed))
        assert found.critical.isnull()
        assert found.verdict == verdict
        assert ((found.suggested > high) if verdict == "disordered" else (found.suggested < low)).all()


def test_noise_alone_is_no_transition():
    flat = 0.4 + 0 * axis("size", [8, 16, 32]) * axis("beta", np.linspace(0.1, 1, 50))
    for seed in range(30):
        ds = stored(noisy(np.random.default_rng(seed), "binder", flat, 0.01), flat["size"] ** 2)
        assert transitions(ds).critical.isnull()


def test_a_field_is_told_apart_row_by_row():
    betas, sizes = np.linspace(0, 1.5, 31), (64, 128, 256)
    found = transitions(xr.concat([curie_weiss(betas, sizes, field) for field in (0.0, 0.2)], "field", data_vars="all"))
    assert list(found.verdict.values) == ["found", "no_symmetry"]
    assert found.critical.isnull().values.tolist() == [False, True]


def test_a_coarse_grid_gives_a_wide_bracket_and_the_suggestions_refine_it():
    grid, errors = [0.1, 0.3, 0.5], []
    for _ in range(3):
        found = transitions(scaling_sweep(sorted(grid)))
        assert abs(miss(found, "critical", CRITICAL)) < 3
        errors.append(found.critical_err.item())
        grid += found.suggested.dropna("suggestion").values.tolist()
    assert errors[0] > 0.05
    assert errors[-1] < 2e-4


def test_a_glass_in_a_field_is_located_from_chi_sg():
    size, beta = axis("size", [32, 64, 128, 256, 512]), axis("beta", np.linspace(1, 2.2, 13))
    z = size ** (1 / 3) * np.log(beta / 1.5)
    chi = size ** (1 / 3) * (z + np.hypot(z, 2))
    ds = stored(noisy(np.random.default_rng(0), "chi_sg", chi, chi / 500), size, order_parameter="overlap", field=0.3)
    found = transitions(ds.assign_coords(family="sk").drop_vars("graph"))
    assert abs(miss(found, "critical", 1.5)) < 3
    assert found.critical_err < 0.1


def test_a_missing_instance_removes_its_point_from_the_fit():
    ds = scaling_sweep(GRID, instances=20)
    point = {"size": -1, "beta": 5}
    ds["order2"][point | {"instance": 0}] = np.nan
    wild = ds.copy(deep=True)
    wild["order4"][point] *= 1.2
    xr.testing.assert_identical(transitions(ds), transitions(wild))


@pytest.mark.parametrize(
    ("part", "verdict"),
    [({"size": 0}, "too_few_sizes"), ({"size": [0]}, "too_few_sizes"), ({"instance": [0]}, "one_instance")],
)
def test_too_little_data_is_named(part, verdict):
    found = transitions(scaling_sweep(GRID, instances=3).isel(part))
    assert found.verdict == verdict
    assert found.critical.isnull()


def test_bad_requests_name_their_cause():
    ds = scaling_sweep(GRID)
    with pytest.raises(InputError, match="did you mean 'beta'"):
        transitions(ds, along="betta")
    with pytest.raises(InputError, match="no parameter is swept"):
        transitions(ds.isel(beta=0))
    with pytest.raises(InputError, match=r"add \[equilibrium\]"):
        transitions(ds[["eta"]])
    with pytest.raises(InputError, match="no value of 'beta'"):
        transitions(ds.sel(beta=slice(2, 3)))
    with pytest.raises(InputError, match="positive values of field"):
        transitions(ds.drop_vars("field").expand_dims(field=[-1.0, 0.0]), along="field")


def test_the_summary_gives_the_value_and_the_next_step():
    (line,) = summary_lines(scaling_sweep(GRID))
    assert line.startswith(("critical beta = 0.370", "critical beta = 0.369"))
    assert "next add beta = " in line
    assert float(line.partition(", z = ")[2].split()[0]) == pytest.approx(Z, rel=0.1)
    assert summary_lines(scaling_sweep(GRID).isel(size=0)) == []


def test_a_field_hidden_in_a_users_function_makes_no_transition(tmp_path):
    """The Binder curves of a ferromagnet in a field do cross, at a small β that means nothing."""

    def model(size, beta, bias):
        return slsweep.CurieWeiss(size, beta, field=bias)

    keys = {"function": model, "size": [32, 64, 128], "beta": np.linspace(0.02, 1.4, 24).tolist(), "bias": [0, 0.2]}
    ds = slsweep.run({"model": keys}, tmp_path / "a.zarr", workers=0, report=False)
    found = transitions(ds)
    assert list(found.verdict.values) == ["found", "no_symmetry"]
    assert abs(miss(found.sel(bias=0), "critical", 1)) < 3


def test_a_coarse_grid_that_ends_in_saturated_order_is_not_called_disordered():
    ds = scaling_sweep(np.array([0.3, 0.33, 0.345]), sizes=(8, 16))
    assert transitions(ds).verdict == "disordered"
    ds["binder"].loc[{"beta": 0.345}], ds["binder_err"].loc[{"beta": 0.345}] = 0.647, 0.003
    assert transitions(ds).verdict == "unresolved"


@pytest.mark.parametrize(("sizes", "points"), [((16, 32, 64), 200), ((20, 40, 80, 160), 60)])
def test_a_fine_grid_of_exact_values_is_fitted_with_honest_errors(sizes, points):
    found = transitions(curie_weiss(np.linspace(0.5, 1.5, points), sizes))
    assert found.verdict == "found"
    assert abs(miss(found, "critical", 1)) < 2


def independent_sites(mean, variance, excess, **words):
    """The moments of an order parameter that averages independent sites with these cumulants."""
    sites = axis("size", [16, 64, 256])
    order2 = mean**2 + variance / sites
    order4 = 3 * order2**2 - 2 * mean**4 + excess * variance**2 / sites**3
    values = {"order2": order2, "order4": order4, "binder": 1 - order4 / (3 * order2**2)}
    values |= {f"{name}_err": 0 * order2 for name in values}
    return stored(values, sites, family="hardcore", order_parameter="two_sublattice", **words)


@pytest.mark.parametrize(("order", "no_order"), [("two_sublattice", 0), ("three_sublattice", 1 / 3)])
def test_the_binder_curves_of_a_dilute_gas_cross_without_a_transition(order, no_order):
    """They all pass through their Gaussian value where the kurtosis of a site changes sign."""
    fugacity = axis("fugacity", np.geomspace(0.02, 1, 14))
    variance = fugacity / (1 + fugacity) ** 2
    ds = independent_sites(0, variance, 1 / variance - 6).assign_coords(order_parameter=order)
    found = transitions(ds.assign(binder=ds.binder + no_order))
    assert found.verdict == "disordered"
    assert (found.suggested > 1).all()


@pytest.mark.parametrize("weakest", [0.02, 0.5])
def test_the_unequal_sublattices_of_a_users_graph_are_neither_order_nor_a_transition(weakest):
    fugacity = axis("fugacity", np.geomspace(weakest, 2, 14))
    ds = independent_sites(fugacity**2 / 5, 1, -2).assign_attrs(settings='{"function": "mine"}')
    assert transitions(ds).verdict == "needs_covariance"
    assert transitions(ds.assign(eta=0.5 + 0 * ds.binder)).verdict == "no_symmetry"


def test_a_true_transition_between_a_users_sublattices_is_found():
    ds = scaling_sweep(GRID, nu=1).assign_coords(order_parameter="two_sublattice")
    ds = ds.assign_attrs(settings='{"function": "f"}')
    bare, cold = ds.drop_vars("eta"), {"beta": slice(0.38, None)}
    assert transitions(ds).verdict == transitions(bare).verdict == "found"
    assert transitions(ds.sel(cold)).verdict == "ordered"
    flips = bare.assign(magnetization=0 * ds.binder, magnetization_err=0 * ds.binder)
    assert transitions(flips.sel(cold)).verdict == "ordered"


def test_the_summary_gives_z_for_each_dynamics():
    ds = scaling_sweep(GRID)
    quick = (ds[["t_rel", "t_rel_err"]] / ds["size"]).assign_coords(dynamics=["swendsen_wang"])
    both = xr.concat([ds[["t_rel", "t_rel_err"]], quick], "dynamics").expand_dims(tau=[0.5, 1])
    (line,) = summary_lines(ds.drop_dims("dynamics").assign(both))
    z = {name: float(value) for name, value in re.findall(r"z \((.*?)\) = (\S+)", line)}
    assert z == pytest.approx({"glauber": Z, "swendsen_wang": Z - 1}, abs=0.1)


def test_the_summary_says_what_it_leaves_out_and_keeps_a_field_of_zero():
    rows = [curie_weiss([0.5, 0.6], (32, 64), field) for field in np.arange(-7, 33) / 10]
    lines = summary_lines(xr.concat(rows, "field", data_vars="all"))
    assert sum(line.startswith("field = 0:") for line in lines) == 1
    assert lines[-1].startswith("12 of 40 are shown")


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(0.44071, 3e-4, "0.44071 ± 0.00030"), (2.5e30, 1e29, "(2.50 ± 0.10)e30"), (3e-14, 2e-15, "(3.00 ± 0.20)e-14")],
)
def test_values_are_rounded_to_their_errors(value, error, text):
    assert with_error(value, error) == text


def with_lengths(ds, shift=0.0):
    """Add structure factors whose ξ/L crosses `shift` away from CRITICAL, with a fifth of the cumulant's noise."""
    size, rng = ds["size"], np.random.default_rng(1)
    z = size ** (1 / NU) * (ds.beta / (CRITICAL + shift) - 1) / 2
    xi = size * np.logaddexp(0, z) * xr.ones_like(ds.binder)
    values = noisy(rng, "xi", xi, xi * 1e-3)
    excess = (2 * np.sin(np.pi / size) * values["xi"]) ** 2
    factor = size**2 * ds.order2
    return ds.assign(values | {"structure_factor": factor, "structure_factor_k": factor / (1 + excess)})


def test_the_more_precise_of_the_length_and_the_cumulant_is_taken():
    ds = with_lengths(scaling_sweep(GRID, noise=1e-2))
    best, by_binder = transitions(ds), transitions(ds, using="binder")
    assert (best.using, by_binder.using) == ("xi", "binder")
    assert best.critical == transitions(ds, using="xi").critical
    assert abs(miss(best, "critical", CRITICAL)) < 3
    assert best.xi_critical.item() == pytest.approx(np.log(2), rel=0.02)
    assert best.binder_critical == by_binder.binder_critical
    with pytest.raises(InputError, match="only on lattices"):
        transitions(scaling_sweep(GRID), using="xi")


def test_a_length_that_disagrees_with_the_cumulant_widens_the_error():
    ds = with_lengths(scaling_sweep(GRID), shift=-0.005)
    assert transitions(ds, using="xi").critical_err < 0.001
    assert transitions(ds).critical_err > 0.004


def test_the_length_of_a_disorder_average_comes_from_the_averaged_structure_factors():
    ds = with_lengths(scaling_sweep(GRID, instances=50))
    ds["structure_factor_k"] = ds.structure_factor_k.mean("instance") + 0 * ds.binder
    ds["xi"] = np.sqrt((ds.structure_factor / ds.structure_factor_k - 1).clip(0)) / (2 * np.sin(np.pi / ds["size"]))

    def length(part):
        ratio = part.structure_factor.mean("instance") / part.structure_factor_k.mean("instance")
        return np.sqrt(ratio - 1) / (2 * np.sin(np.pi / part["size"]))

    ds = ds.sel(size=16, beta=GRID[5])
    mean = slsweep.analysis.average_instances(ds)
    left_out = [length(ds.drop_isel(instance=k)) for k in range(50)]
    assert mean.xi.item() == pytest.approx(length(ds).item())
    assert mean.xi_err.item() == pytest.approx(np.sqrt(49 * np.var(left_out)), rel=0.05)


def test_noise_that_all_temperatures_of_an_instance_share_is_not_averaged_away():
    """Shared noise lifts a whole curve. Taken as independent, it would give errors too small by √25."""
    clean = scaling_sweep(np.linspace(0.36, 0.38, 25), sizes=(8, 16, 32), noise=1e-9)
    clean = clean[["binder", "binder_err", "order2", "order2_err", "order4", "order4_err"]]
    clean = clean.expand_dims(instance=range(200))
    misses = []
    for seed in range(16):
        shared = xr.DataArray(np.random.default_rng(seed).normal(1, 0.1, (3, 200)), dims=("size", "instance"))
        misses.append(miss(transitions(clean.assign(order4=clean.order4 * shared)), "critical", CRITICAL))
    assert_not_too_scattered(misses)
    assert np.sqrt(np.mean(np.square(misses))) > 0.25, "the error is needlessly wide"
