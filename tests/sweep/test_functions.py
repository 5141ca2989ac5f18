import json
import pickle
import subprocess
import sys
import threading
from functools import partial

import networkx as nx
import numpy as np
import pytest

from slsweep import Hardcore, InputError, Ising
from slsweep.sweep import check_feasible, extend, load, stored_model


def ring(size, beta, coupling=1.0):
    return Ising(coupling * nx.to_scipy_sparse_array(nx.cycle_graph(size)), beta)


def small_world(size, fugacity, seed, kind="plain"):
    return Hardcore(nx.watts_strogatz_graph(size, 4, 0.5, seed=seed), fugacity)


def sweep_of(function, instances=1, observables=None, **keys):
    equilibrium = {"observables": observables or {}}
    return load({"instances": instances, "model": {"function": function, **keys}, "equilibrium": equilibrium})


def record_of(sweep):
    return json.loads(json.dumps(sweep.record(), sort_keys=True))


def test_parameters_become_dimensions_and_instances_get_seeds():
    sweep = sweep_of(small_world, 3, size=[10, 12], fugacity=[1, 2], kind="Rough")
    assert sweep.dims == {"size": (10, 12), "fugacity": (1.0, 2.0), "instance": (0, 1, 2)}
    assert sweep.words == {"kind": "Rough", "family": "hardcore", "order_parameter": "overlap"}
    graphs = {tuple(p.values()): sweep.model(p).network.csr.indices.tobytes() for p in sweep.points()}
    assert len(set(graphs.values())) == 6
    assert graphs[10, 1, 2] == graphs[10, 2, 2]
    assert [sweep.n_sites(point) for point in sweep.site_points()] == [10, 12]


def test_a_sweep_has_one_order_parameter():
    for couplings, kind in {(1, 2): "magnetization", (-1, -2): "two_sublattice", (-1, 1): "overlap"}.items():
        sweep = sweep_of(ring, size=4, beta=1, coupling=couplings)
        assert {sweep.model(point).order.kind for point in sweep.points()} == {sweep.words["order_parameter"]} == {kind}


def test_a_store_says_how_to_call_the_function_for_a_point():
    sweep = sweep_of(small_world, 2, size=10, fugacity=1)
    point = list(sweep.points())[1]
    with pytest.raises(InputError, match="call small_world") as refusal:
        stored_model(record_of(sweep), point, {}.get)
    model = eval(str(refusal.value).partition("call ")[2])
    assert (model.network.dense == sweep.model(point).network.dense).all()


@pytest.mark.parametrize(
    ("function", "keys", "cause"),
    [
        ("ring", {}, "give a Python function"),
        (ring, {"size": 4}, "'beta' is missing"),
        (ring, {"size": 4, "betta": 1}, "no parameter 'betta'; did you mean 'beta'"),
        (ring, {"size": 4, "beta": [1, -1]}, r"ring\(size=4, beta=-1.0\) raised InputError: beta must"),
        (ring, {"size": 4, "beta": 1, "instances": 2}, "needs a parameter 'seed' or 'instance'"),
        (small_world, {"size": 8, "fugacity": 1, "kind": ["a", "b"]}, "kind: only numbers can be swept"),
        (lambda size: 1 / 0, {"size": 4}, "ZeroDivisionError"),
        (lambda size: nx.path_graph(size), {"size": 4}, "must return an Ising or a Hardcore, not Graph"),
        (lambda energy: ring(4, energy), {"energy": 1}, "'energy' is taken"),
        (lambda k: ring(4, 1) if k else small_world(8, 1, 1), {"k": [0, 1]}, "one family"),
        (lambda: ring(4, np.random.default_rng().random()), {}, "two different models"),
    ],
)
def test_bad_functions(function, keys, cause):
    with pytest.raises(InputError, match=cause):
        sweep_of(function, **keys)


def test_a_function_is_known_by_its_models():
    record = record_of(sweep_of(ring, size=[4, 6], beta=1))
    record = extend(record, sweep_of(lambda beta, size: Ising(nx.cycle_graph(size), beta), beta=2, size=8))
    for changed in (partial(ring, coupling=1.001), lambda size, beta: ring(size, beta, 1 + (size == 8))):
        with pytest.raises(InputError, match="function: it no longer gives"):
            extend(record, sweep_of(changed, size=10, beta=1))


def test_an_observable_is_known_by_its_values():
    def with_observable(function):
        return sweep_of(ring, size=40, beta=1, observables={"mine": function})

    def ordered(threshold):
        return lambda x: x.mean(axis=1) > threshold

    record = record_of(with_observable(ordered(0.8)))
    assert extend(record, with_observable(lambda states: states.sum(axis=1) > 32)) == record
    with pytest.raises(InputError, match="observables: 'mine' no longer"):
        extend(record, with_observable(ordered(0.9)))
    rare = record_of(with_observable(lambda x: x[:, ::2].sum(axis=1) - x[:, 1::2].sum(axis=1) == 40))
    with pytest.raises(InputError, match="observables: 'mine' no longer"):
        extend(rare, with_observable(lambda x: x[:, ::2].sum(axis=1) - x[:, 1::2].sum(axis=1) == 38))


@pytest.mark.parametrize(
    ("observables", "cause"),
    [
        ({"mine": np.mean}, "'mine'.*one real number a state"),
        ({"mine": lambda x: x[0]}, "'mine'.*one real number a state"),
        ({"mine": lambda x: x[:, 0] * 1j}, "'mine'.*one real number a state"),
        ({"mine": lambda x: x[:, 5]}, "'mine'.*IndexError"),
        ({"mine": lambda x: np.random.default_rng().random(len(x))}, "different values for the same states"),
        ({"mine": "x[0]"}, "observables"),
        *(({name: np.ptp}, f"'{name}'") for name in ("energy", "beta", "time", "influence", "my own")),
    ],
)
def test_bad_observables(observables, cause):
    with pytest.raises(InputError, match=cause):
        check_feasible(sweep_of(ring, size=[4, 8], beta=1, observables=observables))


def test_functions_travel_to_a_process_that_cannot_import_them(tmp_path, monkeypatch):
    (tmp_path / "my_helpers.py").write_text("def pair(j):\n    return [[0, j], [j, 0]]\n")
    (tmp_path / "my_models.py").write_text(
        "import my_helpers, slsweep\n"
        "def build(j):\n    return slsweep.Ising(my_helpers.pair(j), 1)\n"
        "def twice(x):\n    return 2 * x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import my_models

    sweep = sweep_of(my_models.build, j=3, observables={"twice": my_models.twice})
    check = (
        "import pickle, sys; sweep = pickle.load(sys.stdin.buffer); "
        "print(sweep.observables['twice'](sweep.model({'j': 3}).couplings[0, 1]))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], input=pickle.dumps(sweep)).strip() == b"6.0"


def test_a_function_that_cannot_travel_says_so():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to workers.*workers=0"):
        pickle.dumps(sweep_of(lambda: lock and ring(4, 1)))


@pytest.mark.parametrize("later", [[("c", "b", 2), ("b", "a", 1)], [("a", "b", 2), ("b", "c", 1)]])
def test_a_worker_that_gets_another_model_than_the_driver_refuses_it(later):
    def from_edges():
        graph = nx.Graph()
        graph.add_weighted_edges_from(edges)
        return Ising(graph, 0.5)

    edges = [("a", "b", 1), ("b", "c", 2)]
    sweep = sweep_of(from_edges)
    edges[0] = ("a", "b", 1 + 1e-13)
    assert sweep.model({}).n == 3
    edges[:] = later
    with pytest.raises(InputError, match="two different models"):
        sweep.model({})


@pytest.mark.parametrize(
    ("parameters", "observables", "cause"),
    [
        (["Energy"], [], "'Energy' differs only in case from 'energy'"),
        (["J", "j"], [], "'j' differs only in case from 'J'"),
        (["checkpoints"], [], "'checkpoints' is taken"),
        (["spread_err"], ["spread"], "'spread_err' is taken"),
        (["width"], ["Width"], "differs only in case"),
        ([], ["time"], "'time' is taken"),
        ([], ["reweighting"], "'reweighting' is taken"),
        ([], ["my_status"], "'my_status' is taken"),
        ([], ["my_err"], "the error of another variable"),
    ],
)
def test_names_that_would_clash_in_a_store_are_refused(parameters, observables, cause):
    model = {"function": lambda **keys: ring(4, 1), **dict.fromkeys(parameters, 1)}
    with pytest.raises(InputError, match=cause):
        load({"model": model, "equilibrium": {"observables": dict.fromkeys(observables, lambda x: x[:, 0])}})


def test_an_observable_cannot_take_the_name_of_the_beta_that_nishimoris_line_gives():
    model = {"family": "ising", "graph": "square", "size": 3, "temperature": "nishimori", "negative_fraction": 0.2}
    with pytest.raises(InputError, match="'beta' is taken"):
        load({"model": model, "equilibrium": {"observables": {"beta": lambda x: x[:, 0]}}})
