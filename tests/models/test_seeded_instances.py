"""A seed must give the same graph and couplings in every version, because a store rebuilds its instances from seeds.

If one of these fails after an upgrade of numpy or networkx, keep the old draw in our own code. Never update a hash.
"""

import hashlib

import numpy as np
import pytest

import slsweep
from slsweep.sweep import load

GRAPHS = {
    "square bimodal": {"graph": "square", "size": 6, "couplings": "bimodal"},
    "cubic gaussian": {"graph": "cubic", "size": 4, "couplings": "gaussian"},
    "open triangular": {"graph": "triangular", "size": 5, "boundary": "open", "couplings": "gaussian"},
    "honeycomb": {"graph": "honeycomb", "size": 4, "couplings": "bimodal"},
    "cycle": {"graph": "cycle", "size": 40, "couplings": "bimodal"},
    "path": {"graph": "path", "size": 40, "couplings": "gaussian"},
    "tree": {"graph": "tree", "size": 3, "degree": 3, "couplings": "bimodal"},
    "sparse regular": {"graph": "random_regular", "size": 50, "degree": 3},
    "dense regular": {"graph": "random_regular", "size": 20, "degree": 15, "couplings": "gaussian"},
    "sparse bipartite": {"graph": "random_bipartite", "size": 40, "degree": 3},
    "dense bipartite": {"graph": "random_bipartite", "size": 20, "degree": 8, "couplings": "bimodal"},
    "sparse erdos_renyi": {"graph": "erdos_renyi", "size": 60, "degree": 2.5},
    "dense erdos_renyi": {"graph": "erdos_renyi", "size": 20, "degree": 15.0, "couplings": "gaussian"},
}
SK = {"sk gaussian": {"size": 12}, "sk bimodal": {"size": 12, "couplings": "bimodal"}}

# For each family: the instance from a seed given in Python, and instance 2 of a sweep.
HASHES = {
    "square bimodal": ("4ff932ea70a1", "eb87205d0baf"),
    "cubic gaussian": ("f4e61cbd9ce9", "dd62e075dfe7"),
    "open triangular": ("7c585a515e99", "34a7e769092d"),
    "honeycomb": ("6c4edf6fb3ff", "352d473629c6"),
    "cycle": ("e3c6d693be1e", "e6c3e6f49092"),
    "path": ("3eed1d70b59f", "8d49b0ed949a"),
    "tree": ("44f31ed26bc3", "619dbd65d4e4"),
    "sparse regular": ("3cd302f097db", "5b630e1641e9"),
    "dense regular": ("30a2533de7bd", "e53fb7798e12"),
    "sparse bipartite": ("1f90306b587e", "f3c03dcaa4db"),
    "dense bipartite": ("e7c8a64328be", "e0e9227fe436"),
    "sparse erdos_renyi": ("4ff4bef4b8ec", "fcf65ecc77da"),
    "dense erdos_renyi": ("a1c510a58c3e", "fed079cd036e"),
    "sk gaussian": ("246d350d3e62", "4d7e85f0127b"),
    "sk bimodal": ("b2f2383cc4db", "b9967b68832a"),
}


def digest(network):
    return hashlib.sha256(np.ascontiguousarray(network.dense, "<f8").tobytes()).hexdigest()[:12]


def of_sweep(model):
    sweep = load({"seed": 7, "instances": 3, "model": model})
    return digest(sweep.model(list(sweep.points())[-1]).network)


def instances(name):
    if name in SK:
        keys = SK[name]
        direct = slsweep.SherringtonKirkpatrick(keys["size"], 1.0, couplings=keys.get("couplings", "gaussian"), seed=7)
        return digest(direct.network), of_sweep({"family": "sk", "beta": 1.0, **keys})
    return digest(slsweep.generate(**GRAPHS[name], seed=7)), of_sweep({"family": "ising", "beta": 1.0, **GRAPHS[name]})


def drawn_on_a_file(folder):
    (folder / "ring.txt").write_text("".join(f"{k} {(k + 1) % 30}\n" for k in range(30)))
    return of_sweep({"family": "ising", "beta": 1.0, "file": str(folder / "ring.txt"), "couplings": "gaussian"})


@pytest.mark.parametrize("name", [*GRAPHS, *SK])
def test_a_seed_gives_the_released_instance(name):
    assert instances(name) == HASHES[name]


def test_a_seed_gives_the_released_couplings_on_a_file(tmp_path):
    assert drawn_on_a_file(tmp_path) == "dbf295cf9173"
