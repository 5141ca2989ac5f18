"""Files that are missing, damaged or stale; `redo`; and what changes in the code or in numpy do to a store."""

import shutil
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.measurements import SECTIONS
from slsweep.measurements.protocol import Cost, Immediate, Result
from slsweep.models.generated import COUPLINGS
from slsweep.runner.driver import drive
from slsweep.runner.stopping import Stop
from slsweep.schema.section import Section
from slsweep.schema.variables import Status, Variable
from slsweep.store.census import census
from slsweep.store.place import locate
from slsweep.store.tree import Tree
from slsweep.store.writer import Writer
from slsweep.sweep import load
from tests.fakes import HARD_SWEEPS, assert_same, contents, files_of, run_fake, sweep_of
from tests.store.faults import Victim


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return Victim(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize(
    ("file", "fault", "runs"),
    [
        ("energy/c.0.0.0.0", "deleted", 3),
        ("tv_lower/c.0.0.0.0.0.0", "truncated", 3),
        ("4/influence/c.0.0.0.0.0.0", "older", 2),  # the point that did not change is spared
        ("diagnostics/mixing_max_sweeps/c.0.0.0.0.0", "older", 0),
        ("manifest/covariance_checksum/c.0.0.0.0", "older", 0),
        ("equilibrium_status/c.0.0.0.0", "older", 0),
        ("size/c.0", "deleted", 0),
        ("eta/zarr.json", "older", 0),
        ("zarr.json", "deleted", 0),
        ("manifest/text/c.0", "truncated", 0),
        ("manifest/text/c.1", "older", 0),
    ],
)
def test_a_faulty_file_is_named_never_read_and_restored(victim, file, fault, runs):
    assert victim.spoil(file, fault)
    assert victim.check(file) == runs


@pytest.mark.parametrize("seed", range(3))
def test_a_mirror_that_was_refreshed_half_way_reads_right_or_raises_and_is_repaired(tmp_path, seed):
    old, new = (sweep_of(4, [0.2, 0.9], {"covariance": {"max_sweeps": budget}}) for budget in (10, HARD_SWEEPS))
    run_fake(old, tmp_path / "a")
    mirror = shutil.copytree(tmp_path / "a", tmp_path / "mirror")
    run_fake(new, tmp_path / "a")
    rng = np.random.default_rng(seed)
    for name, data in files_of(tmp_path / "a").items():
        if rng.random() < 0.5 or name == "manifest/text/c.1":
            (mirror / name).write_bytes(data)
    with pytest.raises(InputError, match="is stale"):
        contents(mirror)
    counts = census(locate(mirror)).counts["covariance"]
    assert counts[Status.PENDING] == run_fake(new, mirror).total
    assert_same(mirror, tmp_path / "a")


def test_a_store_without_a_current_manifest_says_so(tmp_path):
    run_fake(sweep_of(4), store := tmp_path / "a")
    older = files_of(store / "manifest/text")
    run_fake(sweep_of(), store)
    for name in ("c.0", "c.1"):
        (store / "manifest/text" / name).write_bytes(older[name])
    with pytest.raises(InputError, match=r"c\.0 and manifest/text/c\.1 are stale"):
        run_fake(sweep_of(), store)
    (store / "zarr.json").unlink()
    assert run_fake(sweep_of(), store).total == 2
    run_fake(sweep_of(), tmp_path / "straight")
    assert_same(store, tmp_path / "straight")
    shutil.rmtree(store / "manifest")
    with pytest.raises(InputError, match="lost its manifest"):
        run_fake(sweep_of(), store)


def test_lost_points_that_the_file_does_not_list_are_pending_and_named(tmp_path, caplog):
    run_fake(sweep_of(), tmp_path / "a")
    (tmp_path / "a/energy/c.0.0.0.0").unlink()
    assert run_fake(sweep_of(4), tmp_path / "a").total == 2
    assert "2 pending results that this sweep does not list" in caplog.text
    assert (slsweep.open(tmp_path / "a").equilibrium_status.sel(size=6) == Status.PENDING).all()


def test_the_copy_of_an_input_file_is_restored_from_the_file(tmp_path):
    (tmp_path / "edges.txt").write_text("a b\nb c\n")
    keys = {"model": {"family": "ising", "file": tmp_path / "edges.txt", "beta": 0.3}}
    run_fake(keys, tmp_path / "a")
    next((tmp_path / "a/inputs").glob("*/c.0")).unlink()
    with pytest.raises(InputError, match=r"inputs/.* is missing"):
        slsweep.model_at(tmp_path / "a")
    assert run_fake(keys, tmp_path / "a").total == 0
    assert slsweep.model_at(tmp_path / "a").n == 3


def test_redo_marks_only_what_is_chosen(tmp_path):
    keys = sweep_of(sections={"equilibrium": {}, "covariance": {}})
    run_fake(keys, store := tmp_path / "a")
    before = contents(store)
    assert slsweep.store.redo(store) == {"equilibrium": 0, "covariance": 0}
    for where, message in (({"size": 5}, "no size = 5; it has 4, 6"), ({"sise": 4}, "did you mean 'size'")):
        with pytest.raises(InputError, match=message):
            slsweep.store.redo(store, where)
    assert slsweep.store.redo(store, {"size": "6", "beta": ["0.40"]}, "covariance") == {"covariance": 1}
    assert xr.open_zarr(store).eta.isnull().values.ravel().tolist() == [False, False, False, True]
    assert not slsweep.store.verify(store)
    assert run_fake(keys, store).total == 1
    assert_same(store, before)


def test_a_repair_keeps_the_group_numbers_and_redo_clears_them(tmp_path):
    def writer(keys):
        return Writer(Tree(locate(tmp_path / "a")), load(keys))

    run_fake(sweep_of(), tmp_path / "a")
    first = writer(sweep_of())
    with first.tree.place.lock():
        first.prepare()
        first.record_groups([(first.variants[0], np.arange(4), np.array([5, 5, 0, -(2**62)]))])
    (tmp_path / "a/energy/c.0.0.0.0").unlink()
    (tmp_path / "a/manifest/equilibrium_group/c.0.0.0.0").unlink()
    slsweep.store.redo(tmp_path / "a", {"size": 6})  # which repairs the store first
    assert not slsweep.store.verify(tmp_path / "a")
    later = writer(sweep_of(beta=[0.1, 0.4]))
    assert later.group_numbers(later.variants[0]).tolist() == [0, 5, 0, 0]
    members = later.group_members(later.variants[0], [5])[5]
    assert members == [{"size": 4, "instance": 0, "field": 0, "beta": beta} for beta in (0.2, 0.4)]


def test_a_variable_that_is_newer_than_a_point_is_shown_as_such_and_redo_fills_it(tmp_path, monkeypatch):
    run_fake(sweep_of(4), store := tmp_path / "a")
    section = SECTIONS["equilibrium"]
    monkeypatch.setattr(section, "stored", (*section.stored, Variable("novelty", "a new quantity")))
    assert slsweep.store.redo(shutil.copytree(store, tmp_path / "not_run_again")) == {"equilibrium": 2}
    assert run_fake(sweep_of(), store).total == 2
    assert "2 results came from a version of slsweep that did not compute novelty" in census(locate(store)).advice[1]
    ds = slsweep.open(store)
    versions = np.array(ds.equilibrium_version.flag_meanings.split())[ds.equilibrium_version]
    assert ds.novelty.count() == 2
    np.testing.assert_array_equal(ds.novelty.isnull(), versions == ds.novelty.not_computed_by)
    assert slsweep.store.redo(store) == {"equilibrium": 2}
    assert run_fake(sweep_of(), store).total == 2
    assert slsweep.open(store).novelty.count() == 4
    assert census(locate(store)).advice == []


@pytest.fixture
def other_couplings(monkeypatch):
    """Call it to make the seeds give other couplings, as another version of numpy might."""
    return lambda: monkeypatch.setitem(COUPLINGS, "gaussian", lambda rng, count: rng.random(count))


def test_an_instance_that_is_rebuilt_differently_is_refused_everywhere(tmp_path, other_couplings, monkeypatch):
    run_fake(sweep_of(), store := tmp_path / "a")
    before = contents(store)
    other_couplings()
    run_fake(sweep_of(beta=0.3), tmp_path / "b")
    for keys in (sweep_of(), sweep_of(beta=0.3), sweep_of(size=8)):
        with pytest.raises(InputError, match=r"the instance at size = 4, instance = 0, field = 0\.0 is not the one"):
            run_fake(keys, store)
    with pytest.raises(InputError, match="is not the one"):
        slsweep.model_at(store, size=6, beta=0.2)
    with pytest.raises(InputError, match="their models differ, at size = 4"):
        slsweep.store.merge([store, tmp_path / "b"], tmp_path / "c")
    assert_same(store, before)
    monkeypatch.setattr("slsweep.store.instances._REBUILT_BYTES", 0)  # the workers' hashes are the last guard
    with pytest.raises(InputError, match="is not the one"):
        run_fake(sweep_of(beta=0.3), store)
    assert slsweep.open(store).energy.sel(beta=0.3).count() == 0


def test_a_new_section_with_arrays_along_its_sites_joins_a_store_and_grows(tmp_path, monkeypatch):
    class Novel(Section):
        name: ClassVar[str] = "novel_section"
        stored: ClassVar[tuple[Variable, ...]] = (Variable("curve", "a curve", dims=("sample",)),)
        samples: int = 2

        def planners(self):
            return {}

        def coords(self):
            return {"sample": tuple(range(self.samples))}

        def site_variables(self):
            return Variable("states", "", dims=("sample", "site_i"), dtype="int8"), Variable("law", "", dims=("state",))

    def plan(model, settings):
        arrays = {"states": np.ones((settings.samples, model.n)), "law": np.ones(2**model.n)}
        return Immediate(lambda _: Result(Status.EXACT, {"curve": np.arange(settings.samples)}, arrays), Cost(0))

    def sweep(samples, size):
        loaded = load(sweep_of(size))
        loaded.sections = {Novel.name: Novel(samples=samples)}
        return loaded

    run_fake(sweep_of(), store := tmp_path / "a")
    monkeypatch.setitem(SECTIONS, Novel.name, Novel)
    assert drive(sweep(2, [4, 6]), locate(store), Stop(), 0, plan=plan).done == 4
    assert drive(sweep(3, 4), locate(store), Stop(), 0, plan=plan).done == 2
    assert run_fake(sweep_of(), store).total == 0
    np.testing.assert_array_equal(slsweep.open(store).curve.sel(instance=0, beta=0.2), [[0, 1, 2], [0, 1, np.nan]])
    kept = slsweep.store.open_site_arrays(store, Novel.name, {"size": 6, "instance": 0, "beta": 0.2}, "")
    assert (kept.states.dtype, kept.states.sum("site_i").values.tolist(), kept.law.sum()) == (np.int8, [6, 6, 0], 64)
    (store / "4/law/c.0.0.0.0.0").unlink()
    assert census(locate(store)).counts[Novel.name] == {Status.PENDING: 2, Status.EXACT: 2}
