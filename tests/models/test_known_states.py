import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from slsweep import Hardcore, InputError, Ising

GRAPH = nx.Graph([("z", "hub"), ("hub", "a")])
STATE = {"a": 1, "hub": -1, "z": -1}


@pytest.mark.parametrize(
    "given",
    [
        [-1, -1, 1],
        np.array([[-1.0, -1.0, 1.0]]),
        STATE,
        [STATE],
        pd.Series(STATE),
        pd.DataFrame([STATE]),
        xr.DataArray([[1], [-1], [-1]], {"site": list(STATE)}, ("site", "state")),
    ],
    ids=lambda given: type(given).__name__,
)
def test_known_states_are_matched_by_their_labels(given):
    model = Ising(GRAPH, 1.0, known_states=given)
    assert model.labels.tolist() == ["z", "hub", "a"]
    assert model.known_states.tolist() == [[-1, -1, 1]]


def test_derived_models_keep_the_known_states():
    model = Hardcore(nx.path_graph(5), 2.0, known_states=[[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]])
    rest, free = model.pinned(np.arange(5) == 0, np.array([1, 0, 0, 0, 0], np.int8))
    assert free.tolist() == [2, 3, 4]
    assert rest.at_level(1.0).known_states.tolist() == [[1, 0, 1], [0, 1, 0]]
    assert Ising(GRAPH, 1.0).known_states.shape == (0, 3)


@pytest.mark.parametrize(
    ("family", "graph", "given", "cause"),
    [
        (Ising, GRAPH, [1, 0, 1], "known_states must hold only the values -1 and 1"),
        (Ising, GRAPH, [[1], [1], [1]], r"known_states must have the shape \(3,\)"),
        (Ising, GRAPH, {"a": 1, "hub": 1}, "labels are not the model's"),
        (Ising, nx.Graph([(2, 0), (0, 1)]), [1, 1, -1], "ambiguous"),
        (Hardcore, GRAPH, [1, 1, 0], "known_states occupies two neighbouring sites"),
    ],
)
def test_bad_known_states_name_their_cause(family, graph, given, cause):
    with pytest.raises(InputError, match=cause):
        family(graph, 1.0, known_states=given)
