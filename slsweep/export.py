"""A store as one file for other programs: CSV or netCDF."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xarray as xr

from slsweep import store as stores
from slsweep.analysis.tables import scalar_table
from slsweep.errors import InputError
from slsweep.output import File, checked, replacing
from slsweep.schema.variables import Status

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export(store: File, file: File) -> Path:
    """Write a store as one file for other programs.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    file : str or path
        A `.csv` file gets the scalar results, with a row for each requested point and dynamics. A `.nc` file gets
        everything as netCDF, with the matrices and the diagnostics as groups.

    Returns
    -------
    pathlib.Path
        The file that was written. It replaces an older one only once it is whole.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> from slsweep.export import export
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 4, "beta": [0.2, 0.3]}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results = slsweep.run(sweep, f"{folder}/ring.zarr", workers=0, report=False)
    ...     len(export(f"{folder}/ring.zarr", f"{folder}/ring.csv").read_text().splitlines())
    3
    """
    path = checked(file, (".csv", ".nc"))
    ds = stores.open(store)
    inputs = json.loads(ds.attrs["input_hashes"]).values()
    if inputs and path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() in inputs:
        raise InputError(f"{path} is an input file of this sweep; export under another name")
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            _write_csv(ds, draft)
        else:
            _write_netcdf(
                {"/": ds, "diagnostics": stores.open_diagnostics(store), **stores.open_all_matrices(store)}, draft
            )
    return path


def _write_csv(ds: xr.Dataset, path: Path) -> None:
    """Write the scalar results as CSV, without unrequested rows, and with text made safe for spreadsheets."""
    table = scalar_table(ds)
    statuses = [name for name in table if str(name).partition("[")[0].endswith("_status")]
    table = table[(table[statuses] != Status.UNREQUESTED.name.lower()).any(axis="columns") | (not statuses)].copy()
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].map({text: _inert(text) for text in table[name].unique()})
    table.rename(columns=_inert).to_csv(path, index=False)


def _inert(text: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if isinstance(text, str) and text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def _write_netcdf(groups: dict[str, xr.Dataset], path: Path) -> None:
    """A group may not reuse its parent's dimension at another length, so the matrices' own values get new names."""
    root = groups["/"]
    for name, ds in groups.items():
        own = {dim: f"{dim}_stored" for dim in ds.dims if ds.sizes[dim] != root.sizes.get(dim, ds.sizes[dim])}
        ds = ds.rename(own)
        ds = ds.assign({key: v.compute() for key, v in ds.items() if v.dtype.kind == "O"})  # netCDF must see the text
        packed = {key: {"zlib": True, "complevel": 1} for key, v in ds.items() if v.ndim and v.dtype.kind == "f"}
        ds.to_netcdf(path, "w" if name == "/" else "a", group=name, engine="h5netcdf", encoding=packed)
