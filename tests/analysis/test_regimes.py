import numpy as np
import pytest
import xarray as xr

from slsweep.analysis import proved_thresholds, regimes, transitions
from tests.analysis.synthetic import CRITICAL, axis, curie_weiss, scaling_sweep, stored

SITES = axis("size", [64, 256, 1024])


def growing(name, values, error=0.01, **words):
    values = values.expand_dims(beta=[5.0])
    if name == "eta":
        return stored(
            {"eta": values, "eta_lower": values * (1 - error), "eta_upper": values * (1 + error)}, SITES, **words
        )
    return stored({name: values, f"{name}_err": error * values}, SITES, **words)


@pytest.mark.parametrize("kept", [["t_rel", "t_rel_err"], ["binder", "binder_err", "order2", "order2_err"], None])
def test_each_side_of_a_transition(kept):
    ds = scaling_sweep([0.1, 0.2, CRITICAL, 0.45], sizes=(4, 8, 16, 32) if kept else (8, 16, 32, 64), noise=5e-4)
    ds = ds.assign_coords(graph="cubic")  # whose tree threshold is 0.2027
    ds = ds.assign_coords(beta=[0.1, 0.21, CRITICAL, 0.45])
    found = regimes(ds[kept] if kept else ds)
    assert list(found.regime.values) == ["proved_fast", "fast", "critical", "slow"]
    assert list(found.theorem.values) == ["dobrushin", "", "", ""]


@pytest.mark.parametrize("keys", [{"sizes": (3, 4, 5)}, {"sizes": (16, 32)}, {"noise": 0.3}, {"instances": 1}])
def test_small_or_noisy_data_is_unresolved(keys):
    assert set(regimes(scaling_sweep([0.355, CRITICAL], **keys)).regime.values) == {"unresolved"}


def test_a_constant_that_decays_with_size_is_no_proof():
    """At β = 1, Dobrushin's condition holds for every Curie–Weiss model, with a gap of about 1/n."""
    found = regimes(curie_weiss([0.9, 1.0, 1.3], [256, 1024, 4096]))
    assert list(found.regime.values) == ["proved_fast", "critical", "slow"]


@pytest.mark.parametrize(("gap", "regime"), [(0.3 + 1 / SITES, "proved_fast"), (1 / SITES, "unresolved")])
def test_users_own_graphs_are_judged_by_their_stored_bounds(gap, regime):
    theorem = axis("theorem", ["spectral", "trickle_down", "dobrushin", "hardcore_spectral"])
    values = {"gap_lower": gap.where(theorem == "dobrushin"), "uniqueness_ratio": 1 - 1 / SITES}
    assert regimes(stored(values, SITES).assign_coords(graph="file")).regime == regime


@pytest.mark.parametrize("words", [{"couplings": "gaussian"}, {"graph": "erdos_renyi", "degree": 3.0}])
def test_unbounded_couplings_or_degrees_have_no_proof(words):
    assert regimes(scaling_sweep([0.01]).assign_coords(words)).regime == "fast"


@pytest.mark.parametrize(("magnetization", "theorem"), [(0.0, "tree_uniqueness"), (0.99, ""), (None, "")])
def test_uniqueness_in_the_hidden_field_of_a_function_or_file_is_no_proof(magnetization, theorem):
    none = axis("theorem", ["spectral", "trickle_down", "dobrushin", "hardcore_spectral"]) == ""
    values = {"gap_lower": SITES.where(none), "uniqueness_ratio": 0.5 + 0 * SITES}
    if magnetization is not None:
        values |= {"magnetization": magnetization + 0 * SITES, "magnetization_err": 0.0 * SITES}
    ds = stored(values, SITES).drop_vars("field").assign_attrs(settings='{"function": "mine"}')
    assert regimes(ds).theorem == theorem
    assert regimes(stored(values, SITES, graph="file", sign="physics")).theorem == theorem


def test_sizes_that_did_not_converge_do_not_count_as_fast():
    sites = axis("size", [64, 256, 1024, 4096])
    level = (10 + 0 * sites).expand_dims(beta=[5.0])
    ds = stored({"t_rel": level, "t_rel_err": level / 100}, sites)
    assert regimes(ds).regime == "fast"
    assert regimes(ds.where(sites < 4096)).regime == "unresolved"


def test_a_long_correlation_length_is_not_slow():
    """On a cold cycle η still grows like n, but the bottleneck bound is the true gap, which is constant."""
    ds = growing("eta", 0.99 * SITES)
    assert regimes(ds.assign(gap_upper=1 / SITES)).regime == "slow"
    assert regimes(ds.assign(gap_upper=1e-6 + 0 * SITES)).regime == "unresolved"


def test_a_ferromagnet_in_a_field_is_fast_only_with_a_mixing_bound():
    ds = growing("eta", 0.1 + 0 * SITES, field=0.1)
    assert regimes(ds).regime == "unresolved"
    assert regimes(ds.assign(t_mix_upper=np.log(SITES))).regime == "fast"
    from_plus = ds.assign_attrs(settings='{"sections": {"mixing": {"start": "plus"}}}')
    assert regimes(from_plus.assign(t_mix_upper=np.log(SITES))).regime == "unresolved"


def test_a_sampled_relaxation_time_needs_an_upper_bound_where_a_phase_may_be_metastable():
    ds = growing("t_rel", 3 + 0 * SITES, field=0.1)
    assert "metastable" in regimes(ds).evidence.item()
    assert regimes(ds.assign(t_rel_upper=np.inf * SITES)).regime == "unresolved"
    assert regimes(ds.assign(t_rel_upper=5 + 0 * SITES)).regime == "fast"


@pytest.mark.parametrize("order", ["magnetization", "two_sublattice"])
@pytest.mark.parametrize(
    ("field", "ordering_field", "regime"),
    [(0, 0, "fast"), (0.06, 0.06, "unresolved"), (0.06, 0, "unresolved"), (0, np.nan, "unresolved")],
    ids=["ferromagnet", "in a field", "in opposed fields", "frustrated"],
)
def test_a_users_model_is_fast_from_equilibrium_only_without_field_or_frustration(order, field, ordering_field, regime):
    ds = growing("eta", 0.1 + 0 * SITES, order_parameter=order).assign_attrs(settings='{"function": "mine"}')
    ds = ds.assign_coords(field_rms=field + 0 * SITES, ordering_field=ordering_field + 0 * SITES, cutwidth=SITES)
    assert regimes(ds).regime == regime


@pytest.mark.parametrize(("cutwidth", "regime"), [(SITES**0.5, "slow"), (np.log(SITES), "unresolved")])
def test_order_is_slow_only_behind_a_cutwidth_that_grows_as_a_power(cutwidth, regime):
    ds = imbalanced().assign_attrs(settings='{"function": "mine"}')
    ds = ds.assign_coords(field_rms=0 * SITES, ordering_field=0 * SITES, cutwidth=cutwidth)
    assert (regimes(ds).regime == regime).all()


def test_a_bound_on_the_mixing_time_gives_no_exponent_unless_the_other_bound_is_close():
    ds = growing("eta", 0.1 + 0 * SITES).assign(t_mix_upper=SITES**0.7)
    assert regimes(ds.assign(t_mix_lower=1 + 0 * SITES)).t_mix_exponent.isnull()
    close = regimes(ds.assign(t_mix_lower=0.9 * SITES**0.7))
    assert close.t_mix_exponent.item() == pytest.approx(0.7)
    assert 0.02 < close.t_mix_exponent_err < 0.04


def test_next_neighbours_void_the_thresholds_of_the_lattice():
    words = {"family": "ising", "graph": "square", "couplings": "ferro"}
    limits = proved_thresholds(xr.Dataset(coords=words | {"next_coupling": [0, 1.0]}))
    assert limits.notnull().sum("threshold").values.tolist() == [4, 0]


def test_a_strong_field_proves_only_the_antiferromagnet_fast():
    ds = growing("t_rel", SITES * np.nan, field=6.0)
    assert regimes(ds).regime == "unresolved"
    assert regimes(ds.assign_coords(couplings="antiferro")).theorem == "tree_uniqueness"
    assert regimes(ds.assign_coords(couplings="antiferro", field=3.0)).regime == "unresolved"


def imbalanced(**words):
    """An imbalance of 0.3 with Gaussian fluctuations, as in one phase of unequal sublattices and in either of two."""
    noise = (1 / SITES).expand_dims(beta=[5.0, 6.0])
    order2, order4 = 0.09 + noise, 0.09**2 + 6 * 0.09 * noise + 3 * noise**2
    values = {"order2": order2, "order4": order4, "binder": 1 - order4 / (3 * order2**2)}
    values |= {f"{name}_err": 0 * noise for name in values}
    return stored(values, SITES, couplings="antiferro", order_parameter="two_sublattice", degree=3, **words)


@pytest.mark.parametrize("words", [{"family": "hardcore"}, {"field": 0.5}])
def test_the_unequal_sublattices_of_a_tree_are_no_ordered_phase(words):
    assert (regimes(imbalanced(graph="random_bipartite", **words)).regime == "slow").all()
    assert (regimes(imbalanced(graph="tree", **words)).regime == "unresolved").all()
    assert transitions(imbalanced(graph="tree", **words)).verdict == "no_symmetry"


def test_an_imbalance_on_users_own_graphs_is_slow_only_if_eta_grows():
    ds = imbalanced(family="hardcore").assign_attrs(settings='{"function": "mine"}')
    assert (regimes(ds).regime == "unresolved").all()
    eta = 0.09 * SITES
    assert (regimes(ds.assign(eta=eta, eta_lower=eta, eta_upper=eta)).evidence == "order grows with size").all()


def test_the_ladders_of_thresholds():
    def ladder(**words):
        return proved_thresholds(xr.Dataset(coords=words))

    square = ladder(family="ising", graph="square", couplings="ferro")
    np.testing.assert_allclose(square, [0.125, 0.1475, 0.2554, 0.3466], atol=5e-5)
    np.testing.assert_allclose(ladder(family="sk"), [0.25, 0.295, np.nan, np.nan], atol=5e-4)
    hardcore = ladder(family="hardcore", graph="random_bipartite", degree=[3, 4, 5])
    np.testing.assert_allclose(hardcore.sel(threshold="tree_uniqueness"), [4, 1.6875, 1.0535], atol=5e-5)


def from_a_function(ds, **coordinates):
    """Give a Dataset the coordinates of a sweep over a user's ferromagnets, by default those of a mean-field one."""
    sites = ds.n_sites.reset_coords(drop=True)
    structure = {"field_rms": 0 * sites, "ordering_field": 0 * sites, "cutwidth": sites / 4}
    structure |= {"neighbour_strength": 1 + 0 * sites} | coordinates
    return ds.drop_vars("graph").assign_coords(structure).assign_attrs(settings='{"function": "mine"}')


def with_eta(ds, eta):
    return ds.assign(eta=eta, eta_lower=eta, eta_upper=eta)


def test_an_ordered_part_of_a_users_graph_is_not_critical_there_or_at_colder_points():
    ds = from_a_function(curie_weiss([0.5, 1.0], SITES.values))
    eta = SITES * ds.order2 - 1
    assert regimes(with_eta(ds, eta)).regime.values.tolist() == ["fast", "critical"]
    found = regimes(with_eta(ds, np.maximum(eta, SITES**0.5 - 1)))  # beside an ordered part of √n sites
    assert found.regime.values.tolist() == ["unresolved", "unresolved"]
    assert "an ordered part" in found.evidence.values[0]
    assert regimes(ds).regime.sel(beta=1) == "unresolved"  # without η, nothing excludes such a part


@pytest.mark.parametrize(
    ("strength", "verdict", "expected"),
    [
        (6 * (1 - SITES ** (-1 / 3)), "found", ["fast", "critical", "slow"]),
        (np.log(SITES), "unresolved", ["unresolved", "unresolved", "slow"]),
        (SITES**-0.1, "unresolved", ["fast", "unresolved", "unresolved"]),
    ],
    ids=["open cubic lattice", "preferential attachment", "fading couplings"],
)
def test_couplings_that_keep_changing_with_the_size_have_no_critical_point(strength, verdict, expected):
    ds = from_a_function(curie_weiss(np.linspace(0.6, 1.4, 17), SITES.values), neighbour_strength=strength)
    ds = with_eta(ds, SITES * ds.order2 - 1)
    assert transitions(ds).verdict == verdict
    assert regimes(ds).regime.values[[0, 8, 16]].tolist() == expected


def test_order_on_graphs_of_which_nothing_is_stored_may_be_that_of_a_short_strip():
    known = from_a_function(curie_weiss([1.3, 1.4], SITES.values))
    assert transitions(known).verdict == "ordered"
    assert (regimes(known).regime == "slow").all()
    zero = 0 * known.order2
    unknown = known.assign(magnetization=zero, magnetization_err=zero).drop_vars(["field_rms", "cutwidth"])
    assert transitions(unknown).verdict == "unresolved"
    assert (regimes(unknown).regime == "unresolved").all()
