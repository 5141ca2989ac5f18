"""A seed must give the same disorder in every version, because a store rebuilds its instances from seeds.

If one of these fails after an upgrade of numpy, keep the old draw in our own code. Never update a hash.
"""

import hashlib

import numpy as np
import pytest

import slsweep
from slsweep.sweep import load

MODELS = {
    "negative fraction": {"graph": "square", "size": 6, "negative_fraction": 0.2},
    "dilution": {"graph": "cubic", "size": 4, "dilution": 0.3},
    "random field": {"graph": "cycle", "size": 20, "random_field": 0.5},
    "kagome": {"graph": "kagome", "size": 3, "couplings": "gaussian", "next_coupling": 0.5},
    "hypercubic": {"graph": "hypercubic", "size": 3, "dimension": 4, "couplings": "bimodal"},
    "aspect": {"graph": "square", "size": 4, "aspect": 2.5, "boundary": "open", "couplings": "gaussian"},
    "all": {
        "graph": "erdos_renyi",
        "size": 40,
        "degree": 3,
        "negative_fraction": 0.4,
        "dilution": 0.1,
        "random_field": 2,
    },
}

# For each model: the instance from a seed given in Python, and instance 2 of a sweep.
HASHES = {
    "negative fraction": ("ffb967da0ea3", "166305fbf09b"),
    "dilution": ("a5a23fd77649", "f30a5ae6051d"),
    "random field": ("9952e0bb594f", "f4f0469dfaff"),
    "kagome": ("fdce8e391426", "6827ed85fb2c"),
    "hypercubic": ("223c747bde0d", "5038347f7201"),
    "aspect": ("09612b3fb5cf", "7658d518eafb"),
    "all": ("d03c3979ab75", "19fedf28405c"),
}


def digest(model):
    numbers = np.concatenate([model.network.dense.ravel(), model.field, model.labels])
    return hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()[:12]


def of_sweep(model):
    sweep = load({"seed": 7, "instances": 3, "model": {"family": "ising", "beta": 1} | model})
    return digest(sweep.model(list(sweep.points())[-1]))


def instances(name):
    return digest(slsweep.Ising(slsweep.generate(**MODELS[name], seed=7), 1)), of_sweep(MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_gives_the_released_instance(name):
    assert instances(name) == HASHES[name]


def test_a_seed_gives_the_released_fields_of_sk_and_the_released_disorder_on_a_file(tmp_path):
    (tmp_path / "ring.txt").write_text("".join(f"{k} {(k + 1) % 30}\n" for k in range(30)))
    disorder = {"negative_fraction": 0.3, "dilution": 0.2, "random_field": 1}
    assert of_sweep({"file": str(tmp_path / "ring.txt"), **disorder}) == "d85dfad425a7"
    assert of_sweep({"family": "sk", "size": 12, "random_field": 1}) == "90d886f8f9ea"
