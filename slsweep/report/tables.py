"""The tables of the report, as text."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from slsweep import analysis
from slsweep.analysis import layout, summary
from slsweep.analysis.critical import VERDICTS
from slsweep.analysis.summary import part_note, with_error
from slsweep.analysis.tables import flag_words
from slsweep.schema.variables import Status

_MOST_ROWS, _MOST_RUNS = 24, 240
_SHORT = (Status.PARTIAL, Status.UNCONVERGED, Status.FAILED)
_SHOWN = ("energy", "density", "order", "binder", "eta", "cov_norm", "gap", "t_rel", "t_mix_lower", "t_mix_upper")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def _text(value: Any) -> str:
    if isinstance(value, float):
        return summary.MISSING if math.isnan(value) else f"{value:.6g}"
    return str(value)


def _measured(row: xr.Dataset, name: str) -> str:
    value, error, lower, upper = (
        row[name + end].item() if name + end in row else math.nan for end in ("", "_err", "_lower", "_upper")
    )
    text = with_error(value, error) if math.isfinite(value) else _text(value)
    return f"{text} [{lower:.6g}, {upper:.6g}]" if upper > lower else text


def _count(ds: xr.Dataset, dims: list[str]) -> int:
    return math.prod(ds.sizes[dim] for dim in dims)


def _statuses(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    return {str(name).removesuffix("_status"): ds[name] for name in ds if str(name).endswith("_status")}


def model(ds: xr.Dataset) -> Table:
    rows = []
    for name, coord in ds.coords.items():
        if name in (*layout.point_dims(ds), "dynamics", "scheme") or (
            not coord.ndim and name not in layout.VARIANT_DIMS
        ):
            listed = [_text(value) for value in np.atleast_1d(coord.values).tolist()]
            long = f"{len(listed):,} values from {listed[0]} to {listed[-1]}"
            rows.append([str(name), ", ".join(listed) if len(listed) <= 8 else long])
    return Table([], rows)


def statuses(ds: xr.Dataset) -> Table:
    counts = {name: np.bincount(status.values.ravel(), minlength=len(Status)) for name, status in _statuses(ds).items()}
    seen = [status for status in Status if any(count[status] for count in counts.values())]
    rows = [[name, *(f"{count[status]:,}" for status in seen)] for name, count in counts.items()]
    short = sum(count[[Status.PENDING, *_SHORT]].sum() for count in counts.values())
    note = "Some points fell short (see Diagnostics). What they lack is missing from every figure, fit and average."
    return Table(["section", *(status.name.lower().replace("_", " ") for status in seen)], rows, note if short else "")


def guarantees(ds: xr.Dataset) -> Table:
    """Count the points whose equilibrium states are proved to be so, and those that only passed the checks."""
    rows = []
    for name in (str(name) for name in ds if str(name).endswith("_guarantee")):
        words = flag_words(ds[name])
        rows.append([name.removesuffix("_guarantee"), *(f"{int((words == w).sum()):,}" for w in ("proved", "checked"))])
    note = (
        "At a checked point only the diagnostics say that the chains mixed, and they cannot see a phase that no chain "
        "found. If you know of such a phase, give one of its states as known_states."
    )
    return Table(["section", "proved", "checked"], rows, note if any(row[2] != "0" for row in rows) else "")


def shortfalls(ds: xr.Dataset) -> Table:
    """The points that are partial, unconverged or failed."""
    rows, total = [], 0
    for section, status in _statuses(ds).items():
        short = np.argwhere(np.isin(status.values, _SHORT))
        total += len(short)
        for index in short[:_MOST_ROWS]:
            point = status[tuple(index)]
            rows.append([section, layout.describe(point, list(map(str, status.dims))), flag_words(point).item()])
    advice = "The command slsweep status says why each of these fell short, and what to do about it. "
    return Table(["section", "point", "status"], rows, advice + part_note(len(rows), total, "slsweep export"))


def extremes(ds: xr.Dataset) -> Table:
    """The worst diagnostics among the converged points."""
    rows = []
    for name, text, pick in (
        ("rhat", "largest R-hat", np.nanargmax),
        ("ess", "fewest effective samples", np.nanargmin),
        ("burn_in", "longest burn-in (sweeps)", np.nanargmax),
    ):
        if name in ds and (known := ds[name].where(ds["equilibrium_status"] == Status.CONVERGED)).notnull().any():
            point = known[np.unravel_index(pick(known.values), known.shape)]
            rows.append([text, _text(point.item()), layout.describe(point, list(map(str, known.dims)))])
    return Table(["among converged points", "value", "at"], rows)


def transitions(ds: xr.Dataset) -> Table:
    if not summary.can_locate(ds):
        return Table([], [], "Locating a transition needs [equilibrium], several sizes and a swept parameter.")
    found = summary.some_transitions(ds, _MOST_ROWS)
    along, dims = found.attrs["along"], list(map(str, found["critical"].dims))
    names = {"critical": f"critical {along}", "nu": "ν", "gamma_over_nu": "γ/ν"}
    if found["latent_heat"].notnull().any():
        names["latent_heat"] = "jump of the density" if along == "fugacity" else "latent heat per site"
    rows, z = [], {}
    for row in (found.isel(index) for index in layout.rows(found, dims)):
        keys, numbers = [_text(row[dim].item()) for dim in dims], [_measured(row, name) for name in names]
        z = summary.dynamic_exponents(row)
        rows.append([*keys, *numbers, *z.values(), VERDICTS[row["verdict"].item()], summary.suggested(row)])
    note = f"Errors are standard errors that include the drift with size. Exponents are in {summary.length_of(ds)}. "
    note += part_note(len(rows), _count(ds, dims), "slsweep.analysis.transitions")
    return Table([*dims, *names.values(), *z, "verdict", f"{along} to add next"], rows, note)


def regimes(ds: xr.Dataset) -> Table:
    """Return a row for each stretch of the first swept parameter over which the regime stays the same."""
    dims = sorted(layout.parameter_dims(ds), key=lambda dim: dim in layout.swept_dims(ds)[:1])
    found = analysis.regimes(layout.thinned(ds, dims[:-1], _MOST_ROWS // 2))[["regime", "evidence", "theorem"]]
    found = found if dims else found.expand_dims(point=[""])
    *others, along = dims or ["point"]
    rows = []
    for line in (found.isel(index) for index in layout.rows(found, others)):
        reasons = np.where(line["theorem"] != "", np.char.replace(line["theorem"].values, "_", " "), line["evidence"])
        points = zip(line["regime"].values, reasons, line[along].values.tolist(), strict=True)
        for regime, run in groupby(points, key=lambda point: point[0]):
            _, why, at = zip(*run, strict=True)
            span = " to ".join(dict.fromkeys(map(_text, (at[0], at[-1]))))
            keys = [_text(line[dim].item()) for dim in others]
            rows.append([*keys, span, regime.replace("_", " "), "; ".join(dict.fromkeys(why))])
    note = part_note(_count(found, dims), _count(ds, dims), "slsweep.analysis.regimes")
    note = part_note(_MOST_RUNS, len(rows), "slsweep.analysis.regimes") or note
    return Table([*others, along, "regime", "evidence"], rows[:_MOST_RUNS], note)


def values(ds: xr.Dataset) -> Table:
    """The main numbers, where the points are few enough to list."""
    own = [str(name) for name in ds if "observable" in ds[name].attrs.get("long_name", "")]
    names = [name for name in (*_SHOWN, *own) if name in ds and not name.endswith("_err") and _has_any(ds, name)]
    mean = layout.with_uncertainties(ds, (*names, "order2", "order4"))
    several = mean.sizes.get("instance", 1) > 1
    dims = [str(dim) for dim in mean.dims if not (several and dim == "instance")]
    if not names or _count(mean, dims) > 2 * _MOST_ROWS:
        return Table([], [], "slsweep export writes every value as CSV or netCDF.")
    mean = analysis.average_instances(mean) if several else mean
    points = [mean.isel(index) for index in layout.rows(mean, dims)]
    points = [point for point in points if any(layout.requested(point, name) for name in names)]
    rows = [[*(_text(row[dim].item()) for dim in dims), *(_measured(row, name) for name in names)] for row in points]
    note = "± is a standard error, and brackets are confidence limits. Times are in sweeps."
    means = " These are means over the instances, and a bracket holds the mean of those that were drawn."
    return Table([*dims, *names], rows, note + means * several)


def _has_any(ds: xr.Dataset, name: str) -> bool:
    """Return whether a variable has a value anywhere, or at least one end of a bracket."""
    return any(
        np.isfinite(values).any()
        for values in layout.with_uncertainties(ds, [name]).values()
        if values.dtype.kind == "f"
    )
