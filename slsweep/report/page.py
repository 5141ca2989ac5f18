"""Fills the template. Jinja escapes every value, so users' text stays text."""

import json
from pathlib import Path

import jinja2
import xarray as xr

from slsweep.analysis import layout
from slsweep.output import File, checked, replacing
from slsweep.report import tables
from slsweep.store.layout import refine_outcomes

_CURVES = {"time", "pinned"}


def write_report(ds: xr.Dataset, file: File) -> Path:
    """Write the results of a sweep as one HTML page, which needs no network.

    The page holds the phase diagram, the transitions, the regimes, curves, diagnostics, methods and the sweep file.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    file : str or pathlib.Path
        The file to write, which ends in .html.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "equilibrium": {}}, "ring_equilibrium.zarr", workers=0, report=False)
    >>> slsweep.report.write_report(ds, "ring.html").name
    'ring.html'
    """
    from slsweep.report import citations  # not at the top, since it also runs as a program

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
    methods, papers = citations.methods(ds)
    page = environment.get_template("page.html").render(
        attrs=ds.attrs,
        figures=figures,
        methods=methods,
        papers=papers.values(),
        spins=layout.word(ds, "family") != "mixture",
        hashes=json.loads(ds.attrs.get("input_hashes", "{}")),
        model=tables.model(ds),
        statuses=tables.statuses(ds),
        guarantees=tables.guarantees(ds),
        sweep_files=json.loads(ds.attrs.get("sweep_files", "[]"))
        or [{"name": "", "text": ds.attrs.get("sweep_file", "")}],
        shortfalls=tables.shortfalls(ds),
        extremes=tables.extremes(ds),
        transitions=tables.transitions(ds),
        refine_outcomes=refine_outcomes(ds.attrs),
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
        or any(name in ds for name in ("eta", "t_rel", "path_variance", "quench_order"))
    )
