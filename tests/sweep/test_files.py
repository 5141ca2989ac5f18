import hashlib
import json
import math
import pickle

import pytest

import slsweep
from slsweep import InputError
from slsweep.sweep import extend, load, stored_model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mes données").mkdir()
    for name, text in {
        "ferro.txt": "a b 1\nb c 2\na a 0.5\n",
        "glass.csv": "1,2,1\n2,3,1\n1,3,-1\n3,4,1\n2,4,1\n",
        "mes données/ring.txt": "1 2\n2 3\n3 4\n4 1\n",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def sweep_on(file, instances=1, **keys):
    return load({"instances": instances, "model": {"family": "ising", "graph": "file", "file": file, "beta": 1} | keys})


def test_a_path_is_relative_to_the_sweep_file(folder):
    path = folder / "mes données" / "s.toml"
    path.write_text('[model]\nfamily = "hardcore"\ngraph = "file"\nfile = "ring.txt"\nfugacity = 1\n')
    sweep = load(path)
    assert sweep.notes == ("ring.txt: 4 sites, 4 edges, maximum degree 2, 0 duplicates merged",)
    assert sweep.words["order_parameter"] == "two_sublattice"
    assert "instance" not in sweep.listed


def test_listed_files_are_instances_that_need_no_copy_on_workers_or_later(folder):
    sweep = sweep_on(["ferro.txt", folder / "glass.csv"], sign="physics", field=0.25)
    record, shipped = json.loads(json.dumps(sweep.record())), pickle.loads(pickle.dumps(sweep))
    (folder / "ferro.txt").unlink()
    first, second = sweep.points()
    assert sweep.labels(first).tolist() == ["a", "b", "c"]
    assert (sweep.n_sites(second), sweep.words["order_parameter"]) == (4, "overlap")
    for model in (shipped.model(first), stored_model(record, first, sweep.attachments().get)):
        assert model.network.dense[1].tolist() == [1, 0, 2]
        assert model.field.tolist() == [0.75, 0.25, 0.25]
        assert model.order.kind == "overlap"


def test_couplings_can_be_drawn_on_a_files_graph():
    sweep = sweep_on("mes données/ring.txt", instances=3, couplings="gaussian")
    drawn = [sweep.model(point).network.dense for point in sweep.points()]
    assert len({matrix.tobytes() for matrix in drawn}) == 3
    assert all(((m != 0) == (drawn[0] != 0)).all() and (m == m.T).all() for m in drawn)
    assert (stored_model(sweep.record(), list(sweep.points())[2], sweep.attachments().get).couplings == drawn[2]).all()
    repelling = sweep_on("mes données/ring.txt", couplings="antiferro")
    assert repelling.model(next(repelling.points())).network.dense[0].tolist() == [0, -1, 0, -1]


@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("ferro.txt", {}, 'sign = "physics".*sign = "energy"'),
        ("ferro.txt", {"couplings": "bimodal"}, "its own weights"),
        ("ferro.txt", {"couplings": "ferro", "sign": "energy"}, "not both"),
        ("ferro.txt", {"sign": "energy", "size": 3}, "'size' does not apply"),
        ("ferro.txt", {"format": "edge"}, "did you mean 'edges'"),
        ("absent.txt", {}, "absent.txt.*No such file"),
        ([], {}, "file: the list is empty"),
        (["ferro.txt", "./ferro.txt"], {}, "listed twice"),
        (["ferro.txt", "glass.csv"], {"instances": 5}, "instances = 5"),
    ],
)
def test_bad_keys(file, keys, cause):
    with pytest.raises(InputError, match=cause):
        sweep_on(file, **keys)


def test_files_can_be_added_or_renamed_but_not_changed_or_reordered(folder):
    record = extend(sweep_on("glass.csv", sign="energy").record(), sweep_on(["glass.csv", "ferro.txt"], sign="energy"))
    assert [file["name"] for file in record["inputs"]] == ["glass.csv", "ferro.txt"]
    (folder / "glass.csv").rename("moved.csv")
    assert extend(record, sweep_on("moved.csv", sign="energy")) == record
    with pytest.raises(InputError, match=r"file: instance 0 was glass\.csv"):
        extend(record, sweep_on(["ferro.txt", "moved.csv"], sign="energy"))
    with pytest.raises(InputError, match=r"\[model\] sign"):
        extend(record, sweep_on("moved.csv", sign="physics"))
    (folder / "ferro.txt").write_text("a b 1\nb c 3\n")
    with pytest.raises(InputError, match=r"file: ferro\.txt has changed"):
        extend(record, sweep_on(["moved.csv", "ferro.txt"], sign="energy"))


@pytest.mark.parametrize(
    ("text", "keys", "couplings", "warning"),
    [
        ("from,to,year\n1,2,2019\n2,3,2021\n", {"sign": "physics"}, [2019, 0, 2021], "would refuse it"),
        ("# vartype=BINARY\n1 2 2\n2 3 4\n", {"sign": "energy"}, [-2, 0, -4], "0/1 variables"),
        ("# Nodes: 6\n1 2\n2 3\n", {}, [1, 0, 1], "6 sites"),
        ("1 2\n2 3\n", {}, [1, 0, 1], None),
    ],
)
def test_a_store_of_version_0_2_keeps_the_models_that_it_read(folder, text, keys, couplings, warning):
    (folder / "old.txt").write_text(text)
    source = {"model": {"family": "ising", "file": "old.txt", "beta": 1, **keys}}
    released = {"inputs": [{"name": "old.txt", "sha256": hashlib.sha256(text.encode()).hexdigest()}]}
    sweep = load(source, lambda name: released)
    record, point = json.loads(json.dumps(sweep.record())), next(sweep.points())
    assert record["inputs"] == released["inputs"]
    for model in (sweep.model(point), stored_model(record, point, sweep.attachments().get)):
        assert (model.network.dense[1].tolist(), model.offset) == (couplings, 0)
    assert [warning in note for note in sweep.notes if note.startswith("WARNING")] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "text", "keys", "log_z"),
    [
        ("q.qubo", "c offset 3\np qubo 0 2 1 1\n0 0 -1\n0 1 2\n", {}, math.log(2 + math.e + 1 / math.e) - 3),
        ("y.csv", "from,to,year\n1,2,2019\n", {"weight": False, "sites": 3}, math.log(8 * math.cosh(1))),
        ("j.csv", "i,j,J,h\n1,2,0,0.5\n", {"site_field": "h", "sign": "energy"}, math.log(4 * math.cosh(0.5))),
    ],
)
def test_the_keys_of_a_file_reach_the_results_and_the_stored_model(folder, name, text, keys, log_z):
    (folder / name).write_text(text)
    for betas in ([1], [1, 2]):
        source = {"model": {"family": "ising", "file": name, "beta": betas, **keys}}
        ds = slsweep.run(source, "out.zarr", workers=0, report=False)
    (folder / name).unlink()
    model = slsweep.model_at("out.zarr", beta=1)
    assert model.n * float(ds.log_partition.sel(beta=1)) == pytest.approx(log_z)
    assert model.n * slsweep.exact.equilibrium_values(model)["log_partition"] == pytest.approx(log_z)
