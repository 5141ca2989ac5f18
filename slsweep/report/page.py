"""Fills the template. Jinja escapes every value, so users' text stays text."""

import json
from pathlib import Path

import jinja2
import xarray as xr

from slsweep.analysis import layout
from slsweep.output import File, checked, replacing
from slsweep.report import tables

_CURVES = {"time", "pinned"}


def write_report(ds: xr.Dataset, file: File) -> Path:
    """The phase diagram, transitions, regimes, curves, diagnostics and provenance of an opened store."""
    layout.check_dataset(ds)
    path = checked(file, (".html", ".htm"))
    ds = ds.assign(ds.drop_dims(_CURVES & set(ds.dims)).compute().data_vars)
    figures = {}
    if _has_figures(ds):
        from slsweep.report.figures import gallery  # matplotlib is slow to load

        figures = gallery(ds)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slsweep.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        attrs=ds.attrs,
        figures=figures,
        spins=layout.word(ds, "family") != "mixture",
        hashes=json.loads(ds.attrs.get("input_hashes", "{}")),
        model=tables.model(ds),
        statuses=tables.statuses(ds),
        shortfalls=tables.shortfalls(ds),
        extremes=tables.extremes(ds),
        transitions=tables.transitions(ds),
        regimes=tables.regimes(ds),
        values=tables.values(ds),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def _has_figures(ds: xr.Dataset) -> bool:
    return (
        bool(layout.swept_dims(ds))
        or ds.sizes.get("size", 1) > 1
        or any(name in ds for name in ("eta", "t_rel", "path_variance"))
    )
