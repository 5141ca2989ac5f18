import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep.models.structure import structure_of


def renamed(couplings, field, seed):
    rng = np.random.default_rng(seed)
    order, signs = rng.permutation(len(field)), rng.choice([-1.0, 1.0], len(field))
    return slsweep.Ising(couplings[np.ix_(order, order)] * np.outer(signs, signs), 1, field[order] * signs)


@pytest.mark.parametrize("seed", range(3))
def test_the_fields_of_a_ferromagnet_are_the_same_under_any_names(seed):
    couplings = nx.to_numpy_array(nx.grid_2d_graph(4, 4))
    uniform = structure_of(renamed(couplings, np.full(16, 0.3), seed))
    opposed = structure_of(renamed(couplings, np.repeat([0.3, -0.3], 8), seed))
    assert uniform[:2] == pytest.approx((0.3, 0.3))
    assert opposed[:2] == pytest.approx((0.3, 0))


def test_frustrated_couplings_have_no_ordering_field():
    assert np.isnan(structure_of(slsweep.Ising(np.eye(3) - 1, 1)).ordering_field)


def decaying(n):
    return np.exp(-abs(np.subtract.outer(range(n), range(n)))) - np.eye(n)


@pytest.mark.parametrize(
    ("couplings", "least", "most"),
    [
        (nx.to_numpy_array(nx.cycle_graph(50)), 2, 2),
        (nx.to_numpy_array(nx.grid_2d_graph(60, 4)), 4, 8),
        (nx.to_numpy_array(nx.grid_2d_graph(16, 16)), 16, 32),
        (nx.to_numpy_array(nx.balanced_tree(2, 7)), 3, 14),
        (1 - np.eye(40), 400, 400),
        (decaying(100), 0.9, 3),
    ],
)
def test_the_cutwidth_is_found_to_a_small_factor_in_any_order_of_the_sites(couplings, least, most):
    assert least <= structure_of(renamed(couplings, np.zeros(len(couplings)), 0)).cutwidth <= most


def test_a_sweep_over_a_function_stores_the_structure(tmp_path):
    def model(size, bias):
        return slsweep.CurieWeiss(size, 1, field=bias)

    keys = {"function": model, "size": [4, 8], "bias": [0, -0.5]}
    ds = slsweep.run({"model": keys}, tmp_path / "a.zarr", workers=0, report=False)
    np.testing.assert_allclose(ds.ordering_field.sel(size=8), abs(ds.bias))
    np.testing.assert_allclose(ds.cutwidth.sel(bias=0), [1, 2])


@pytest.mark.parametrize("n", [10, 40], ids=["sparse", "dense"])
def test_the_strength_of_a_neighbour_weighs_each_site_by_its_bonds(n):
    couplings = 0.5 * nx.to_numpy_array(nx.complete_bipartite_graph(n // 5, 4 * n // 5))
    assert structure_of(renamed(couplings, np.zeros(n), 0)).neighbour_strength == pytest.approx(0.5 * n / 2)
    frustrated = slsweep.Ising(0.5 * (np.eye(n) - 1), 1)
    assert structure_of(frustrated).neighbour_strength == pytest.approx(0.25 * (n - 1))
    assert structure_of(slsweep.CurieWeiss(n, 1)).neighbour_strength == pytest.approx(1 - 1 / n)
