"""Users' files, functions and mistakes, through `slsweep.run` and the command."""

import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep.schema.variables import Status

CHAIN = "site,neighbour,J\nZürich,New York,-0.9\nNew York,Oslo,0.4\n"


def test_files_reach_the_matrices_with_their_labels_and_a_changed_one_is_refused(tmp_path):
    (tmp_path / "mes données").mkdir()
    (tmp_path / "mes données/a.csv").write_text("\ufeff" + CHAIN, encoding="utf-8", newline="\r\n")
    (tmp_path / "b.txt").write_text("30 10 0.5\n20 30 -0.2\n")
    path, store = tmp_path / "s.toml", tmp_path / "s.zarr"
    text = '[model]\nfamily = "Ising"\ngraph = "file"\nfile = {}\nsign = "energy"\nbeta = 1\n[covariance]\n'
    for files in ('"mes données/a.csv"', '["mes données/a.csv", "b.txt"]'):
        path.write_text(text.format(files), encoding="utf-8")
        ds = slsweep.run(path, store, workers=0, report=False)
    assert ds["file"].values.tolist() == list(json.loads(ds.attrs["input_hashes"])) == ["mes données/a.csv", "b.txt"]
    for instance, i, j, weight in [(0, "Zürich", "New York", -0.9), (0, "Oslo", "New York", 0.4), (1, 10, 30, 0.5)]:
        covariance = slsweep.open_matrices(store, instance=instance).covariance
        assert covariance.sel(site_i=i, site_j=j).values == pytest.approx(-np.tanh(weight))
    (tmp_path / "b.txt").write_text("30 10 0.5\n20 30 0.2\n")
    with pytest.raises(slsweep.InputError, match=r"b\.txt has changed"):
        slsweep.run(path, store, workers=0, report=False)
    assert slsweep.model_at(store, instance=1).network.dense[2].tolist() == [-0.5, 0.2, 0]


def test_own_function_and_observable_on_ray_agree_with_the_closed_form(tmp_path):
    def chain(size, beta):
        return slsweep.Ising(nx.path_graph([f"spin {k}" for k in range(size)]), beta)

    keys = {
        "model": {"function": chain, "size": [6, 40], "beta": [0.4, 0.8]},
        "equilibrium": {"observables": {"across": lambda x: x[:, 1] * x[:, 4]}},
    }
    ds = slsweep.run(keys, tmp_path / "own.zarr", workers=1, report=False).compute()
    miss = abs(ds.across - np.tanh(ds.beta) ** 3)
    assert ds.equilibrium_status.values.tolist() == [[Status.EXACT] * 2, [Status.CONVERGED] * 2]
    assert (miss <= 5 * ds.across_err + 1e-12).all()
    assert (ds.across_err.sel(size=6) == 0).all()
    assert (ds.across_err.sel(size=40) < 0.02).all()


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('family = "hardcore"\ngraph = "cycle"\nsize = 8\nfugacity = -1', "fugacity"),
        ('family = "sk"\nsize = 16\nbeta = 1\n[mixing]\nmethod = "exact"', "method"),
    ],
)
def test_a_bad_file_exits_with_2_before_ray_and_leaves_nothing(tmp_path, keys, named):
    (tmp_path / "bad.toml").write_text(f"[model]\n{keys}\n")
    without_ray = "import sys; sys.modules['ray'] = None; from slsweep.cli import main; main()"
    run = subprocess.run(
        [sys.executable, "-c", without_ray, "run", "bad.toml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 2
    (message,) = run.stderr.splitlines()
    assert named in message
    assert [path.name for path in tmp_path.rglob("*.*")] == ["bad.toml"]
