import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import slsweep
from slsweep.export import export
from tests.analysis import stores
from tests.fakes import Fake, run_fake, sweep_of


def test_csv_has_a_row_a_point_with_every_digit(tmp_path):
    ds = slsweep.open(stores.cycles())
    table = pd.read_csv(export(stores.cycles(), tmp_path / "new" / "a.CSV"))
    assert len(table) == 3 * 4 * 2
    row = table.set_index(["size", "beta", "field"]).loc[6, 0.3, 0.5]
    at = ds.sel(size=6, beta=0.3, field=0.5, dynamics="glauber")
    assert (row["energy"], row["t_rel"]) == pytest.approx((float(at.energy), float(at.t_rel)), rel=1e-15)
    assert row["gap_lower[dobrushin]"] == pytest.approx(float(at.gap_lower.sel(theorem="dobrushin")))
    assert (row["equilibrium_status"], row["graph"], row["dynamics"], row["n_sites"]) == (
        "exact",
        "cycle",
        "glauber",
        6,
    )


def test_csv_keeps_formulas_text_and_negative_numbers_numbers(tmp_path):
    with export(stores.own_files(), tmp_path / "a.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows} == {"'=SUM(1).txt", "<img src=x>.txt"}
    assert {row["field"] for row in rows} == {"-0.25"}


@pytest.mark.parametrize(("store", "selection"), [(stores.cycles, {"size": 6}), (stores.own_files, {})])
def test_netcdf_holds_everything(tmp_path, store, selection):
    ds, matrices = slsweep.open(store()), slsweep.open_matrices(store(), **selection)
    with xr.open_datatree(export(store(), tmp_path / "a.nc"), engine="h5netcdf") as tree:
        xr.testing.assert_equal(tree.to_dataset(), ds)
        assert tree.attrs["sweep_file"] == ds.attrs["sweep_file"]
        (group,) = (node for node in tree.children.values() if node.sizes.get("site_i") == matrices.site_i.size)
        np.testing.assert_array_equal(group.influence.squeeze(), matrices.influence)
        assert group.site_i.values.tolist() == matrices.site_i.values.tolist()


def test_netcdf_holds_the_errors_of_failed_points(tmp_path):
    run_fake(sweep_of(4), tmp_path / "a", Fake(raises_at=0.4))
    with xr.open_dataset(export(tmp_path / "a", tmp_path / "a.nc"), group="diagnostics", engine="h5netcdf") as found:
        assert ["no luck" in text for text in found.equilibrium_error.values.ravel()] == [False, True]


def test_a_bad_name_is_refused_and_nothing_is_overwritten(tmp_path):
    kept = tmp_path / "a.xlsx"
    kept.write_text("mine")
    (tmp_path / "folder.csv").mkdir()
    for file, message in (
        (kept, r"\.csv or \.nc"),
        (tmp_path / "folder.csv", "cannot write"),
        (kept / "a.csv", "cannot write"),
    ):
        with pytest.raises(slsweep.InputError, match=message):
            export(stores.cycles(), file)
    assert kept.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.xlsx", "folder.csv"]


def test_an_input_file_is_not_replaced_and_a_link_and_its_permissions_stay(tmp_path):
    (edges := tmp_path / "edges.csv").write_text("1,2\n2,3\n")
    keys = {"model": {"family": "ising", "file": edges, "beta": 0.3}}
    slsweep.run(keys, store := tmp_path / "a.zarr", workers=0, report=False)
    with pytest.raises(slsweep.InputError, match="is an input file"):
        export(store, edges)
    assert edges.read_text() == "1,2\n2,3\n"
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    export(store, link)
    assert (link.is_symlink(), private.stat().st_mode & 0o777, len(pd.read_csv(private))) == (True, 0o600, 1)
