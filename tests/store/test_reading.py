import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError
from slsweep.measurements.protocol import Cost, Immediate, Result
from slsweep.schema.variables import Status
from tests.fakes import Fake, files_of, run_fake, sweep_of

FORMAT_1 = Path(__file__).with_name("format1.zip")
SECTIONS = {"equilibrium": {}, "covariance": {}, "mixing": {"times": [1, 2, 4]}, "localization": {}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("read") / "é a.zarr"
    run_fake(sweep_of(beta={"start": 0.1, "stop": 0.5, "num": 5}, sections=SECTIONS, instances=2), path)
    return path


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store, tmp_path / "copy.zarr")


def test_open_squeezes_plain_values_and_stays_lazy(store):
    ds = slsweep.open(store)
    assert ds.energy.dims == ("size", "instance", "beta")
    assert ds.tv_lower.dims == ("size", "instance", "beta", "dynamics", "time")
    assert ds.path_eta.dims == ("size", "instance", "beta", "scheme", "progress")
    assert (ds.field.item(), ds.couplings.item()) == (0, "gaussian")
    assert ds.n_sites.values.tolist() == [4, 6]
    assert all(variable.chunks for variable in ds.data_vars.values())
    assert ds.chunks
    assert all({"long_name", "units"} <= variable.attrs.keys() for variable in ds.variables.values())
    meanings = "pending exact converged partial unconverged failed not_applicable unrequested"
    assert ds.equilibrium_status.flag_meanings == meanings
    assert ds.mixing_version.flag_meanings.split()[ds.mixing_version.values.min()] == slsweep.__version__
    assert np.isfinite(ds.eta.sel(size=6, beta=0.3)).all()
    assert np.isnan(ds.tv_lower.sel(time=4)).all()


def test_plain_xarray_reads_the_same(store):
    ds, plain = slsweep.open(store), xr.open_zarr(store, chunks=None)
    assert plain.field.dims == ("field",)
    for name in ds.data_vars:
        np.testing.assert_array_equal(plain[name].values.ravel(), ds[name].values.ravel())
    tree = xr.open_datatree(store, engine="zarr")
    (group,) = (child for child in tree.children.values() if child.sizes.get("site_i") == 6)
    np.testing.assert_array_equal(group.influence.sel(size=6, field=0), slsweep.open_matrices(store, size=6).influence)


def test_stores_join_along_a_word(store, tmp_path):
    keys = sweep_of(beta=[0.1, 0.2, 0.3, 0.4, 0.5], instances=2)
    keys["model"]["couplings"] = "bimodal"
    run_fake(keys, tmp_path / "b.zarr")
    joined = xr.concat([slsweep.open(path)[["energy"]] for path in (store, tmp_path / "b.zarr")], "couplings")
    assert joined.couplings.values.tolist() == ["gaussian", "bimodal"]


def test_matrices_are_selected_by_value(store):
    matrices = slsweep.open_matrices(store, size=6, beta=0.3, field=0)
    assert matrices.influence.dims == ("instance", "site_i", "site_j")
    assert (matrices.influence.dtype, matrices.influence.shape) == (np.float32, (2, 6, 6))
    offset = slsweep.open(store).gap_lower.sel(size=6, beta=0.3)[:, 0] - matrices.influence[:, 5, 5]
    np.testing.assert_allclose(offset, offset.round(), atol=1e-5)  # the fake's values differ by whole numbers


def test_large_matrices_are_kept_for_the_first_instance_only(tmp_path):
    run_fake(sweep_of(300, 0.2, {"covariance": {}}, instances=2), tmp_path / "a")
    stored = slsweep.open_matrices(tmp_path / "a").site_mean.notnull().all("site_i")
    assert stored.values.ravel().tolist() == [True, False]


@pytest.mark.parametrize(
    ("selection", "message"),
    [({}, "select one size"), ({"size": 5}, "no size = 5; it has 4, 6"), ({"sise": 4}, "no dimension 'sise'")],
)
def test_a_bad_selection_of_matrices_is_named(store, selection, message):
    with pytest.raises(InputError, match=message):
        slsweep.open_matrices(store, **selection)


def test_zeros_and_unwritten_cells_both_round_trip(tmp_path):
    def plan(model, settings):
        return Immediate(lambda _: Result(Status.EXACT, {"energy": 0.0, "order": np.inf}), Cost(0))

    run_fake(sweep_of(size=4, beta=0.2), tmp_path / "a", plan)
    run_fake(sweep_of(size=6, beta=0.1), tmp_path / "a", plan)
    np.testing.assert_array_equal(slsweep.open(tmp_path / "a").energy.squeeze(), [[np.nan, 0], [0, np.nan]])
    plain = xr.open_zarr(tmp_path / "a").squeeze()
    np.testing.assert_array_equal(plain.energy, [[0, np.nan], [np.nan, 0]])
    np.testing.assert_array_equal(plain.order, [[np.inf, np.nan], [np.nan, np.inf]])
    assert plain.binder.isnull().all()
    assert plain.equilibrium_status.values.tolist() == [[1, 7], [7, 1]]


def test_last_estimates_stay_out_of_the_results(tmp_path):
    run_fake(sweep_of(size=4, beta=[0.2, 2], sections={"mixing": {"max_sweeps": 10}}), tmp_path / "a")
    assert slsweep.open(tmp_path / "a").t_rel.isnull().values.ravel().tolist() == [False, True]
    diagnostics = slsweep.open_diagnostics(tmp_path / "a").squeeze()
    assert diagnostics.t_rel.isnull().values.tolist() == [True, False]
    assert diagnostics.mixing_max_sweeps.sel(beta=2) == 10


def test_an_open_store_is_a_snapshot(tmp_path):
    run_fake(sweep_of(), tmp_path / "a", Fake(raises_at=0.4))
    ds = slsweep.open(tmp_path / "a")
    run_fake(sweep_of(beta=[0.1, 0.2, 0.4]), tmp_path / "a")
    assert ds.beta.values.tolist() == [0.2, 0.4]
    np.testing.assert_array_equal(ds.energy.isnull(), ds.equilibrium_status == Status.FAILED)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def test_a_flipped_bit_in_a_value_is_reported_and_not_read(copy):
    flip_a_bit(copy / "energy/c.0.0.0.0")
    with pytest.raises(InputError, match=r"energy/c\.0\.0\.0\.0 is damaged"):
        slsweep.open(copy).energy.load()
    with pytest.raises(Exception, match="checksum"):
        xr.open_zarr(copy).energy.load()


@pytest.mark.parametrize("file", ["equilibrium_status/c.0.0.0.0", "beta/c.0", "zarr.json", "manifest/text/c.0"])
def test_a_flipped_bit_in_a_file_that_has_a_copy_is_named_and_does_no_harm(store, copy, file, caplog):
    flip_a_bit(copy / file)
    xr.testing.assert_equal(slsweep.open(copy).energy, slsweep.open(store).energy)
    assert file in caplog.text


@pytest.mark.parametrize("held", [0, 2**22])
@pytest.mark.parametrize("change", ["moved", "reused", "redone"])
def test_a_dataset_keeps_its_values_or_raises(tmp_path, monkeypatch, change, held):
    monkeypatch.setattr("slsweep.store.reading._HELD_BYTES", held)
    run_fake(sweep_of(), path := tmp_path / "a")
    ds, values = slsweep.open(path), slsweep.open(path).energy.values
    if change == "redone":
        slsweep.store.redo(path, {"size": 4})
    else:
        path.rename(tmp_path / "b")
    if change == "reused":
        run_fake(sweep_of() | {"seed": 8}, path)
    if held:
        assert ds.energy.values.tolist() == values.tolist()
    else:
        with pytest.raises(InputError, match="no longer holds the values"):
            ds.energy.load()


def test_a_newer_format_is_refused(copy):
    root = json.loads((copy / "zarr.json").read_text())
    root["attributes"]["format_version"] = 3
    (copy / "zarr.json").write_text(json.dumps(root))
    before = files_of(copy)
    for use in (slsweep.open, lambda store: run_fake(sweep_of(), store)):
        with pytest.raises(InputError, match=r"format_version 3.*upgrade"):
            use(copy)
    assert files_of(copy) == before


def test_what_is_no_store_is_named(tmp_path):
    with pytest.raises(InputError, match="there is no store"):
        slsweep.open(tmp_path / "nothing.zarr")
    (tmp_path / "thesis.tex").write_text("mine")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(InputError, match="not a slsweep store"):
            run_fake(sweep_of(), out)
    assert files_of(tmp_path) == {"thesis.tex": b"mine"}


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning")
def test_a_copy_made_by_xarray_opens_but_does_not_resume(store, tmp_path):
    part = slsweep.open(store)[["energy", "equilibrium_status"]].sel(beta=[0.2, 0.3])
    part.to_zarr(tmp_path / "part.zarr")
    xr.testing.assert_equal(slsweep.open(tmp_path / "part.zarr"), part)
    with pytest.raises(InputError, match="another program"):
        run_fake(sweep_of(), tmp_path / "part.zarr")


def test_format_1_opens_and_extends(tmp_path):
    shutil.unpack_archive(FORMAT_1, store := tmp_path / "a.zarr")
    ds = slsweep.open(store).load()
    tanh = np.tanh(ds.beta.values)
    np.testing.assert_allclose(ds.energy, -(tanh + tanh**3) / (1 + tanh**4), rtol=1e-12)
    np.testing.assert_allclose(slsweep.open_matrices(store).covariance[:, 0, 1], -ds.energy, rtol=1e-6)
    (tmp_path / "a.toml").write_text(ds.sweep_file.replace("0.5]", "0.5, 0.3]"))
    grown = slsweep.run(tmp_path / "a.toml", store, workers=0, report=False)
    assert (grown.covariance_status == Status.EXACT).values.tolist() == [True] * 3
    np.testing.assert_array_equal(grown.energy.sel(beta=ds.beta), ds.energy)


def test_reading_loads_neither_ray_nor_numba(store):
    code = "import sys, slsweep; slsweep.open(sys.argv[1]).eta.load(); print({'ray', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, store], text=True) == "set()\n"
