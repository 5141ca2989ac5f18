import json

import pytest

from slsweep import InputError
from slsweep.sweep import extend, load

MODEL = {"family": "ising", "graph": "square", "size": 4, "couplings": "bimodal", "beta": [0.3, 0.4]}
SWEEP = {"seed": 1, "model": MODEL, "equilibrium": {"ess": 100}, "mixing": {"times": [1, 2], "max_sweeps": 100}}
RECORD = json.loads(json.dumps(load(SWEEP).record()))


def test_the_same_sweep_spelled_another_way_changes_nothing():
    model = MODEL | {"family": "Ising", "boundary": "periodic", "field": 0, "size": 4.0}
    mixing = {"times": [2.0, 1], "max_sweeps": 100, "dynamics": "glauber", "epsilon": 0.25}
    merged = extend(RECORD, load(SWEEP | {"model": model, "mixing": mixing}))
    assert extend(merged, load(SWEEP)) == RECORD


def test_a_sweep_can_grow_and_what_it_drops_stays():
    mixing = {"times": [1, 2], "max_sweeps": 500, "dynamics": ["block"], "inner_sweeps": [8]}
    grown = {
        "seed": 1,
        "instances": 4,
        "model": MODEL | {"size": [4, 8], "beta": 1},
        "mixing": mixing,
        "covariance": {},
    }
    merged = extend(RECORD, load(grown))
    assert set(merged["sections"]) == {"equilibrium", "mixing", "covariance"}
    assert merged["sections"]["mixing"]["dynamics"] == ["glauber", "block"]
    assert (merged["sections"]["mixing"]["max_sweeps"], RECORD["sections"]["mixing"]["max_sweeps"]) == (500, 100)
    assert merged["listed"] == ["beta", "instance", "size"]
    with pytest.raises(InputError, match=r"\[equilibrium\] ess"):
        extend(merged, load({"seed": 1, "model": MODEL, "equilibrium": {"ess": 50}}))


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"seed": 2}, "seed: it is 2 now, and was 1"),
        ({"model": MODEL | {"graph": "triangular"}}, r"\[model\] graph"),
        ({"model": MODEL | {"boundary": "open"}}, r"\[model\] boundary"),
        ({"model": MODEL | {"couplings": "ferro"}}, r"\[model\] couplings"),
        ({"model": {"family": "sk", "size": 4, "beta": 1}}, r"\[model\] family"),
        ({"model": {k: v for k, v in MODEL.items() if k != "beta"} | {"temperature": 1}}, "beta and temperature"),
        ({"equilibrium": {"ess": 99}}, r"\[equilibrium\] ess"),
        ({"equilibrium": {"ess": 100, "method": "sampled"}}, r"\[equilibrium\] method"),
        ({"equilibrium": {"ess": 100, "observables": {"first": lambda x: x[:, 0]}}}, "observables"),
        ({"mixing": {"times": [1, 2, 3], "max_sweeps": 100}}, r"\[mixing\] times"),
        ({"mixing": {"times": [1, 2], "max_sweeps": 99}}, r"\[mixing\] max_sweeps"),
    ],
)
def test_any_other_change_is_refused_by_its_key(change, key):
    with pytest.raises(InputError, match=key):
        extend(RECORD, load(SWEEP | change))


def test_a_new_value_cannot_nearly_repeat_a_stored_one():
    third = load(SWEEP | {"model": MODEL | {"beta": 1 / 3}})
    assert extend(RECORD, third, {"beta": [0.3, 1 / 3]}) == RECORD
    with pytest.raises(InputError, match=r"beta.*12 digits"):
        extend(RECORD, third, {"beta": [0.333333333333]})


def test_a_key_that_is_newer_than_the_store_had_its_default():
    record = json.loads(json.dumps(RECORD))
    del record["sections"]["mixing"]["epsilon"]
    assert extend(record, load(SWEEP)) == RECORD
    with pytest.raises(InputError, match="epsilon"):
        extend(record, load(SWEEP | {"mixing": SWEEP["mixing"] | {"epsilon": 0.1}}))
