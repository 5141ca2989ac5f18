"""Arrays that users add to a store with xarray."""

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.store import verify
from tests.fakes import run_fake, sweep_of

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def as_array(store):
    (2 * xr.open_zarr(store).energy).rename("twice").to_zarr(store, mode="a")


def as_dataset(store):
    ds = xr.open_zarr(store)
    ds.assign(twice=2 * ds.energy)[["twice"]].to_zarr(store, mode="a")


def in_sorted_order(store):
    (2 * slsweep.open(store).energy).rename("twice").reset_coords(drop=True).to_zarr(store, mode="a")


@pytest.mark.parametrize("add", [as_array, as_dataset, in_sorted_order])
def test_an_added_array_keeps_its_labels_through_extensions(tmp_path, add):
    store = tmp_path / "a"
    for beta in ([0.4], [0.2, 0.4]):
        run_fake(sweep_of(beta=beta), store)
    add(store)
    assert bool(verify(store)) == (add is in_sorted_order)  # which has sorted the file of beta, and not the results
    before = slsweep.open(store).load()
    assert (before.twice == 2 * before.energy).all()
    for beta in ([0.1, 0.2, 0.4], [0.3]):
        run_fake(sweep_of([4, 6, 8], beta), store)
        assert not verify(store)
        for ds in (slsweep.open(store), xr.open_zarr(store)):
            np.testing.assert_array_equal(ds.twice.sel(size=[4, 6], beta=[0.2, 0.4]).squeeze(), before.twice.squeeze())
            assert ds.twice.count() == 4
            assert "settings" in ds.attrs
