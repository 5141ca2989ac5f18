"""The lattices, the disorder and the order parameters that papers use."""

import itertools
import json

import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep import Hardcore, InputError, Ising, exact, generate, measure
from slsweep.models import Lattice
from slsweep.sweep import extend, load, stored_model

AT_60 = np.array([[1, 0], [0.5, 0.75**0.5]])
# The axes of each lattice, and the places of a cell's sites along them.
GEOMETRY = {
    "square": (np.eye(2), [[0, 0]]),
    "cubic": (np.eye(3), [[0, 0, 0]]),
    "triangular": (np.array([[1, 0], [-0.5, 0.75**0.5]]), [[0, 0]]),
    "honeycomb": (AT_60, [[0, 0], [1 / 3, 1 / 3]]),
    "kagome": (AT_60, [[0, 0], [0.5, 0], [0, 0.5]]),
    "hypercubic": (np.eye(4), [[0, 0, 0, 0]]),
}


@pytest.mark.parametrize("boundary", ["periodic", "open"])
@pytest.mark.parametrize("graph", GEOMETRY)
def test_bonds_join_the_nearest_and_the_next_nearest_sites(graph, boundary):
    axes, basis = GEOMETRY[graph]
    keys = {"dimension": 4} if graph == "hypercubic" else {}
    size = 3 if keys else 4
    network = generate(graph, size, aspect=(size + 1) / size, boundary=boundary, next_coupling=-0.25, **keys)
    assert network.geometry.shape == (size,) * (len(axes) - 1) + (size + 1,)
    places = network.geometry.cells() + np.array(basis)[np.arange(network.n) % len(basis)]
    images = itertools.product((-1, 0, 1) if boundary == "periodic" else (0,), repeat=len(axes))
    steps = places[:, None] - places
    distances = np.min(
        [np.linalg.norm((steps + np.multiply(k, network.geometry.shape)) @ axes, axis=2) for k in images], 0
    )
    _, nearest, next_nearest = np.unique(distances.round(9))[:3]
    assert (network.dense == np.isclose(distances, nearest) - 0.25 * np.isclose(distances, next_nearest)).all()


def test_chains_and_hypercubic_lattices_agree_with_their_special_cases():
    ring = generate("cycle", 5, next_coupling=0.5).dense
    assert ring[0].tolist() == [0, 1, 0.5, 0.5, 1]
    assert (generate("hypercubic", 5, dimension=1, next_coupling=0.5).dense == ring).all()
    assert generate("path", 2, next_coupling=0.5).n_edges == 1
    assert (generate("hypercubic", 3, dimension=3).dense == generate("cubic", 3).dense).all()


def test_an_instance_keeps_its_random_numbers_at_every_strength():
    def instance(**keys):
        return Ising(generate("square", 60, seed=3, **keys), 1, field=0.5)

    few, more = (instance(negative_fraction=p).network.csr.data for p in (0.1, 0.3))
    assert [(few < 0).mean(), (more < 0).mean()] == pytest.approx([0.1, 0.3], abs=0.025)
    assert (more[few < 0] < 0).all()
    assert (instance(negative_fraction=0.5).network.dense == instance(couplings="bimodal").network.dense).all()

    weak, strong = (instance(random_field=deviation).field - 0.5 for deviation in (1, 2))
    assert strong == pytest.approx(2 * weak)
    assert [weak.mean(), weak.std()] == pytest.approx([0, 1], abs=0.08)

    whole = instance(couplings="gaussian", random_field=1)
    most, half = (instance(couplings="gaussian", random_field=1, dilution=p) for p in (0.2, 0.5))
    assert [most.n / 3600, half.n / 3600] == pytest.approx([0.8, 0.5], abs=0.04)
    assert set(half.labels) < set(most.labels)
    assert (half.network.csr != whole.network.csr[half.labels][:, half.labels]).nnz == 0
    assert (half.field == whole.field[half.labels]).all()
    assert (half.network.geometry.cells() == np.transpose(np.divmod(half.labels, 60))).all()
    assert abs(np.corrcoef(weak, np.isin(whole.labels, half.labels))[0, 1]) < 0.08


def test_disorder_ends_translation_symmetry_and_random_fields_count_once():
    for keys in ({"negative_fraction": 0.1}, {"dilution": 0.3}, {"random_field": 1}):
        assert Ising(generate("square", 4, seed=1, **keys), 1).lattice is None
    model = Ising(generate("complete", 6, random_field=1, seed=1), 1)
    assert not model.is_curie_weiss
    assert (Ising(model.network, 1, model.field).field == model.field).all()


NISHIMORI = {"family": "ising", "graph": "square", "size": 3, "temperature": "nishimori"}


def test_the_energy_on_the_nishimori_line_is_minus_tanh_beta_a_bond(tmp_path):
    sweep = {"instances": 400, "model": NISHIMORI | {"negative_fraction": [0.05, 0.15]}}
    ds = slsweep.run(sweep, tmp_path / "a.zarr", workers=0, report=False)
    mean = slsweep.analysis.average_instances(ds)
    assert np.tanh(ds.beta).values.ravel() == pytest.approx([0.9, 0.7])
    assert (abs(mean.energy + 2 * np.tanh(ds.beta)) < 4 * mean.energy_err).all()
    assert (mean.energy_err < 0.015).all()


@pytest.mark.parametrize("keys", [{}, {"negative_fraction": [0, 0.1]}, {"negative_fraction": 0.6}])
def test_the_nishimori_line_needs_a_share_of_negative_couplings(keys):
    with pytest.raises(InputError, match="needs the key negative_fraction, above 0"):
        load({"model": NISHIMORI | keys})


def test_stripes_are_measured_alike_by_enumeration_by_sampling_and_by_hand():
    model = Ising(generate("square", 4, next_coupling=-1, order_parameter="stripe"), 0.35)
    spins, sign = exact.states(model).reshape(-1, 4, 4), np.array([1, -1, 1, -1])
    by_hand = exact.probabilities(model) @ np.hypot(spins.sum(axis=1) @ sign, spins.sum(axis=2) @ sign) / 16
    assert float(measure.equilibrium(model).order) == pytest.approx(by_hand)
    sampled = measure.equilibrium(model, method="sampled", seed=1)
    assert abs(sampled.order - by_hand) < 5 * sampled.order_err < 0.05
    for state in range(4):
        assert np.linalg.norm(model.order.patterns @ (2 * model.order.up_sites(state) - 1)) == 16


@pytest.mark.parametrize("family", [Ising, Hardcore])
@pytest.mark.parametrize(
    "keys", [{"graph": "kagome", "size": 3, "dilution": 0.35}, {"graph": "square", "size": 5, "dilution": 0.3}]
)
def test_diluted_lattices_are_sampled_correctly(family, keys):
    model = family(generate(**keys, couplings="antiferro", random_field=0.5, seed=4), 0.7)
    assert 12 < model.n < 22
    sampled = measure.equilibrium(model, method="sampled", seed=1)
    assert abs(sampled.order - exact.equilibrium_values(model)["order"]) < 5 * sampled.order_err < 0.05


ISING = {"family": "ising", "graph": "square", "size": 6, "beta": 1}


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        ({"next_coupling": [0, 0.5]}, "magnetization"),
        ({"next_coupling": [-1, 0.5]}, "overlap"),
        ({"next_coupling": 0.5, "couplings": "antiferro", "dilution": 0.2}, "two_sublattice"),
        ({"negative_fraction": [0, 0.1]}, "overlap"),
        ({"negative_fraction": [0, 0.1], "couplings": "ferro"}, "magnetization"),
        ({"couplings": "gaussian", "order_parameter": "Two sublattice"}, "two_sublattice"),
        ({"next_coupling": -1, "order_parameter": "stripe", "aspect": [1, 2], "dilution": [0, 0.2]}, "stripe"),
        ({"graph": "kagome", "couplings": "antiferro"}, "overlap"),
        ({"graph": "kagome", "order_parameter": "three_sublattice", "random_field": [0, 1]}, "three_sublattice"),
        ({"graph": "hypercubic", "size": 3, "dimension": [1, 4], "order_parameter": "overlap"}, "overlap"),
        ({"graph": "random_regular", "size": 20, "degree": [3, 4], "dilution": 0.5}, "magnetization"),
        ({"family": "sk", "graph": None, "random_field": 1, "order_parameter": "magnetization"}, "magnetization"),
        ({"family": "hardcore", "beta": None, "fugacity": 1, "dilution": 0.2}, "two_sublattice"),
        ({"graph": None, "size": None, "file": "ring.txt", "random_field": 1, "dilution": 0.3}, "magnetization"),
        ({"graph": None, "size": None, "file": "ring.txt", "negative_fraction": 0.3}, "overlap"),
    ],
)
def test_a_sweep_has_one_order_parameter_and_its_record_gives_its_models_back(keys, order, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nx.write_edgelist(nx.cycle_graph(12), "ring.txt")
    sweep = load({"instances": 2, "model": {k: v for k, v in (ISING | keys).items() if v is not None}})
    record = json.loads(json.dumps(sweep.record()))
    assert extend(record, sweep) == record
    for point in sweep.points():
        model, again = sweep.model(point), stored_model(record, point, sweep.attachments().get)
        assert sweep.words["order_parameter"] == model.order.kind == again.order.kind == order
        assert (sweep.n_sites(point), sweep.labels(point).tolist()) == (model.n, model.labels.tolist())
        assert (model.network.dense == again.network.dense).all()
        assert (model.site_fields == again.site_fields).all()
        assert (model.order.classes == again.order.classes).all()


def test_a_diluted_sweep_runs_and_stores_each_instances_sites(tmp_path):
    model = ISING | {"size": 3, "dilution": [0, 0.3], "random_field": [0, 1]}
    ds = slsweep.run(
        {"instances": 3, "model": model, "covariance": {}, "equilibrium": {}}, tmp_path / "d.zarr", 0, report=False
    )
    assert set(ds.n_sites.dims) == {"dilution", "instance"}
    point = {"dilution": 0.3, "random_field": 1, "instance": 2}
    stored = slsweep.model_at(tmp_path / "d.zarr", **point)
    assert ds.n_sites.sel(dilution=0.3, instance=2) == stored.n < 9
    assert float(ds.energy.sel(point)) == pytest.approx(exact.equilibrium_values(stored)["energy"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"negative_fraction": [0.5, 1.5]}, "negative_fraction = 1.5: it is a probability"),
        ({"negative_fraction": 0.1, "couplings": "gaussian"}, "cannot go with"),
        ({"dilution": 1}, "must be below 1"),
        ({"dilution": 0.9999}, "removes all 36 sites"),
        ({"random_field": -1}, "random_field"),
        ({"aspect": 0.3}, "the last side would be 1.8"),
        ({"aspect": 1 / 3}, "a periodic side must be 3"),
        ({"graph": "triangular", "size": 3, "next_coupling": 1}, "joined twice"),
        ({"graph": "hypercubic"}, "'dimension'"),
        ({"graph": "hypercubic", "dimension": 1000}, "the limit is"),
        ({"dimension": 3}, "'dimension' does not apply"),
        ({"graph": "tree", "degree": 3, "next_coupling": 1}, "'next_coupling' does not apply"),
        ({"graph": "complete", "dilution": 0.1}, "not apply"),
        ({"order_parameter": "stripes"}, "did you mean 'stripe'"),
        ({"graph": "triangular", "order_parameter": "stripe"}, "needs a square lattice"),
        ({"order_parameter": "three_sublattice"}, "needs a triangular"),
        ({"graph": "kagome", "order_parameter": "two_sublattice"}, "needs a bipartite"),
    ],
)
def test_bad_keys_are_refused_in_sweeps_and_by_generate(keys, cause):
    model = ISING | keys
    with pytest.raises(InputError, match=cause):
        (sweep := load({"model": model})).model(next(sweep.points()))
    with pytest.raises(InputError, match=cause):
        generate(
            **{k: v[-1] if isinstance(v, list) else v for k, v in model.items() if k not in ("family", "beta")}, seed=1
        )


def test_a_users_model_declares_its_lattice_and_its_order():
    expected = generate("square", 4, aspect=1.5, order_parameter="stripe")
    grid = nx.Graph(sorted(nx.grid_2d_graph(4, 6, periodic=True).edges, key=lambda edge: edge[1][::-1]))
    model = Ising(grid, 1, lattice=(4, 6), order_parameter="stripe")
    assert model.network.geometry.cells().tolist() == [list(label) for label in model.labels]
    assert (model.order.classes == expected.order.classes[model.network.geometry.site_positions()]).all()
    assert model.lattice is None
    for mirrored in (False, True):
        sites = np.arange(36).reshape(6, 6)[:, :: -1 if mirrored else 1].ravel()
        matrix = generate("triangular", 6).dense[np.ix_(sites, sites)]
        classes = Hardcore(matrix, 1, lattice=Lattice((6, 6)), order_parameter="three_sublattice").order.classes
        assert not matrix[classes[:, None] == classes].any()
    with pytest.raises(InputError, match="has 25 sites, and the model has 24"):
        Ising(expected.dense, 1, lattice=(5, 5))
    with pytest.raises(InputError, match="not coordinates within"):
        Ising(grid, 1, lattice=(6, 4))


def test_a_function_declares_its_dimension_and_its_order():
    def torus(size, width=None):
        return Ising(nx.grid_2d_graph(size, width or size, periodic=True), 1, lattice=(size, width or size))

    def declared(function, **keys):
        sweep = load({"model": {"function": function, "size": [4, 6], **keys}})
        point = next(sweep.points())
        return sweep.recipe.structure(point).get("lattice_dimension"), sweep.model(point).order.kind

    assert declared(torus, order_parameter="stripe") == (2, "stripe")
    assert declared(torus, width=4) == (1, "magnetization")
    assert declared(lambda size: Ising(nx.cycle_graph(size**2), 1)) == (None, "magnetization")
    assert declared(lambda size: Ising(nx.cycle_graph(size**2), 1), lattice_dimension=2, order_parameter="overlap") == (
        2,
        "overlap",
    )
