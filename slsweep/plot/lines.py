"""Curves of a variable against a parameter, with their errors."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slsweep.analysis.layout import thinned
from slsweep.plot import style
from slsweep.plot.slices import averaged, check_hue, check_results, chosen_variable, fix, with_axis

_MOST_SERIES = 8
_MOST_MARKERS = 60
_MOST_BARS = 300


def curves(
    ds: xr.Dataset, variable: str | None = None, x: str | None = None, hue: str = "size", ax: Axes | None = None
) -> Axes:
    """`variable` against `x`, one curve for each value of `hue`. Crosses on the axis mark the missing points."""
    variable = chosen_variable(ds, variable)
    ds, x = with_axis(ds, x)
    check_hue(ds, variable, None if hue == "size" else hue)
    ax = style.prepare(ax)
    style.legend(ax, draw_curves(ax, fix(ds, variable, (x, hue, "instance")), variable, x, hue))
    return ax


def series(ds: xr.Dataset, hue: str | None) -> list[tuple[xr.Dataset, dict[str, Any]]]:
    """Each value of `hue`, with its colour, marker and label."""
    if hue is None or hue not in ds.dims:
        return [(ds, {"color": "#222222", "marker": "o"})]
    ds = thinned(ds, [hue], _MOST_SERIES)
    looks = zip(ds[hue].values.tolist(), style.series_colours(ds[hue]), style.MARKERS, strict=False)
    return [
        (ds.isel({hue: k}), {"color": colour, "marker": marker, "label": style.setting(ds, hue, value)})
        for k, (value, colour, marker) in enumerate(looks)
    ]


def draw_curves(ax: Axes, ds: xr.Dataset, variable: str, x: str, hue: str | None, *others: str) -> list[Any]:
    """Returns the further entries that the legend needs. `others` are the variables that the figure also shows."""
    check_results(ds, variable, *others, hue=hue)
    mean = averaged(ds, variable, hue=hue)
    style.scale_axis(ax, "x", mean, x)
    keys = {}
    for k, (part, look) in enumerate(series(mean, None if hue == x else hue)):
        draw_series(ax, part[x].values, part, variable, look)
        values = np.broadcast_to(part[variable].values, part[x].shape)
        for text, marker, height, marked in (
            ("missing", "x", 0, np.isnan(values)),
            ("infinite", "2", 0.985 - 0.022 * k, np.isposinf(values)),
        ):
            if (at := part[x].values[marked]).size:
                marks: dict[str, Any] = {"ls": "", "marker": marker, "ms": 6 if marker == "x" else 8, "mew": 1}
                marks |= {"clip_on": False, "zorder": 3}
                ax.plot(at, np.full(at.size, height), color=look["color"], transform=ax.get_xaxis_transform(), **marks)
                if height:
                    ax.set_ymargin(0.06 + 0.03 * k)  # keeps the data clear of the marks
                keys[text] = Line2D([], [], color=style.GREY, label=text, **marks)
    if variable in style.LOGARITHMIC:
        scale_to_span(ax, mean[variable].values)
    ax.set_ylabel(style.label(mean, variable))
    style.entitle(ax, mean)
    return list(keys.values())


def draw_series(ax: Axes, x: Any, part: xr.Dataset, variable: str, look: dict[str, Any]) -> None:
    """A line, with bars for a standard error and a band for a bracket. Bars too many to tell apart become a band."""
    names = (variable + end for end in ("", "_err", "_lower", "_upper"))
    table = np.array([np.broadcast_to(part.variables.get(name, np.nan), np.shape(x)) for name in names], float)
    values, errors, lower, upper = np.where(np.isfinite(table), table, np.nan)
    ax.plot(x, values, lw=1.2, ms=3.5 if len(x) <= _MOST_MARKERS else 1, **look)
    for low, high, banded in ((values - errors, values + errors, False), (lower, upper, True)):
        if not (shown := high > low).any():
            continue
        if barred := shown.sum() <= _MOST_BARS:
            ax.vlines(x[shown], low[shown], high[shown], lw=0.9, color=look["color"])
        if banded or not barred:  # an outline keeps a lone point's interval in sight
            ax.fill_between(x, low, high, color=look["color"], alpha=0.2, lw=0 if barred else 0.9)


def scale_to_span(ax: Axes, values: Any) -> None:
    """A logarithmic axis where the values span a decade, with a linear stretch if they come down to zero."""
    values = values[np.isfinite(values)]
    if not values.size or values.max() <= 10 * max(values.min(), 0):
        return
    if values.min() > 0.02 or (values.min() > 0 and values.max() <= 1):
        style.make_logarithmic(ax, "y", values)
    elif values.max() > 10:
        ax.set_yscale("symlog", linthresh=1, linscale=0.5)
        ax.set_ylim(bottom=min(0, values.min()))
