"""Errors where a few rare events carry the variance, and where tempering hides a transient."""

import networkx as nx
import numpy as np
import pytest

from benchmarks import zoo
from benchmarks.zoo_models import FAMILIES
from benchmarks.zoo_truths import by_transfer_matrix
from slsweep import Ising, generate
from slsweep.measure import covariance, equilibrium
from slsweep.sampling.errors import with_errors
from slsweep.sampling.excitations import lightest_cuts
from slsweep.schema.quantities import ThermalMeans
from tests.calibration import assert_covers

SLOW_FAMILIES = ("star", "barbell", "communities", "random_chain")


def errors_off(result, truth, names):
    return np.array([float((result[name] - truth[name]) / result[f"{name}_err"]) for name in names])


def test_the_quick_part_of_the_zoo_is_covered():
    numbers = [k for k in range(28) if FAMILIES[k % len(FAMILIES)].__name__ not in SLOW_FAMILIES]
    table = zoo.runs("equilibrium", numbers, seeds=4)
    sizes = table.errors[table.variable != "run"].abs()
    assert set(table.status) == {"CONVERGED"}
    assert (sizes < 6).all()
    assert_covers(sizes < 2, independent=4 * len(numbers))
    assert (sizes > 1).mean() > 0.08


@pytest.mark.parametrize(
    "model",
    [Ising(generate("cycle", 256), 4.8), Ising(nx.convert_node_labels_to_integers(nx.grid_2d_graph(60, 4)), 1.6)],
    ids=["ring", "strip"],
)
def test_a_domain_wall_too_rare_to_be_seen_stays_within_the_error(model):
    truth = by_transfer_matrix(model)
    for seed in range(8):
        found = equilibrium(model, method="sampled", seed=seed)
        assert (np.abs(errors_off(found, truth, ["susceptibility", "binder", "order", "specific_heat"])) < 5).all()


def test_the_glass_susceptibility_of_a_frozen_ring_has_an_error_that_covers():
    model = Ising(generate("cycle", 64), 4.8)
    truth = by_transfer_matrix(model)
    found = covariance(model, method="sampled", seed=1)
    assert abs(errors_off(found, truth, ["chi_sg"])) < 3
    assert found.chi_sg_err < 0.01 * truth["chi_sg"]


def test_costly_walls_leave_the_ordered_torus_its_small_error():
    found = equilibrium(Ising(nx.grid_2d_graph(48, 48, periodic=True), 0.6), method="sampled", seed=1)
    assert found.susceptibility_err < 0.06 * found.susceptibility


def test_tempering_outlasts_the_replicas_that_started_in_the_wrong_phase():
    field = 0.7 * np.random.default_rng(5).normal(size=48)
    model = Ising(nx.to_scipy_sparse_array(nx.grid_2d_graph(8, 6)), 1.5, field)
    truth = by_transfer_matrix(model)
    runs = [equilibrium(model, method="sampled", sampler="tempering", seed=seed) for seed in range(8)]
    # A burn-in that is judged at the coldest rung alone leaves this energy about 0.0003 too high.
    assert abs(np.mean([run.energy for run in runs]) - truth["energy"]) < 1.2e-4


@pytest.mark.parametrize(
    ("graph", "cut"),
    [
        (nx.cycle_graph(300), 2),
        (nx.grid_2d_graph(80, 5), 5),
        (nx.full_rary_tree(2, 255), 1),
        (nx.barbell_graph(12, 0), 1),
        (nx.disjoint_union(nx.cycle_graph(60), nx.cycle_graph(60)), 0),
    ],
)
def test_the_search_for_cuts_finds_the_bottleneck_however_the_sites_are_numbered(graph, cut):
    order = np.random.default_rng(0).permutation(len(graph))
    network = Ising(nx.to_scipy_sparse_array(graph)[order][:, order], 1.0).network
    assert lightest_cuts(network)[network.n // 4 : 3 * network.n // 4].min() == pytest.approx(cut)


@pytest.mark.parametrize("expected", [0.5, 3, 6, 20])
def test_two_errors_cover_a_poisson_count_along_any_leading_axes(expected):
    shares = np.random.default_rng(0).poisson(expected / 64, (40, 50, 64)) / 100
    means = dict.fromkeys(("order", "order2", "order4", "overlap2"), 1 - shares)
    means |= dict.fromkeys(("energy", "energy2", "order2_k"), np.ones_like(shares))
    found = with_errors(ThermalMeans("hardcore", 100, means), independent=6400)
    sizes = np.abs(found["order"] - (1 - expected / 6400)) / found["order_err"]
    assert sizes.shape == (40, 50)
    assert_covers(sizes < 2)
    assert sizes.max() < 6
