"""Curves of a variable against a parameter, with their errors."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slsweep.aliases import Reals
from slsweep.analysis.layout import thinned
from slsweep.plot import style
from slsweep.plot.slices import (
    as_costs,
    averaged,
    by_cost,
    check_hue,
    check_results,
    chosen_variable,
    fix,
    requested_part,
    reweighted,
    with_axis,
)

_MOST_SERIES = 8
_MOST_MARKERS = 60
_MOST_BARS = 300
_INFINITE: dict[str, Any] = {"ls": "", "marker": "2", "ms": 8, "mew": 1}


def curves(
    ds: xr.Dataset,
    variable: str | None = None,
    x: str | None = None,
    hue: str = "size",
    ax: Axes | None = None,
    cost: bool | None = None,
) -> Axes:
    """Draw any variable against a parameter, with its errors.

    Instances are averaged. Without them, the line through the points of `[equilibrium]` is reweighted wherever the
    runs allow. A dotted vertical line marks a point that has no value.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    variable : str, optional
        The variable to draw. By default it is the order parameter or, without it, the first that was measured of η, the
        relaxation time and the posterior's covariance.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
    hue : str
        The dimension with a curve for each of its values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    cost : bool, optional
        Whether times are multiplied by the cost of a step. By default they are, if the curves are of different
        dynamics.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.curves(ds, "specific_heat")
    """
    variable = chosen_variable(ds, variable)
    ds, x = with_axis(ds, x)
    check_hue(ds, variable, None if hue == "size" else hue)
    ds = as_costs(ds) if by_cost(ds, hue, cost) else ds
    ax = style.prepare(ax)
    ds = fix(ds, variable, (x, hue, "instance"))
    style.legend(ax, draw_curves(ax, ds, variable, x, hue, smooth=reweighted(ds, variable, x)))
    return ax


def series(ds: xr.Dataset, hue: str | None) -> list[tuple[xr.Dataset, dict[str, Any]]]:
    """Split `ds` along `hue`, and give each part the colour, marker and label of its curve."""
    if hue is None or hue not in ds.dims:
        return [(ds, {"color": "#222222", "marker": "o"})]
    ds = thinned(ds, [hue], _MOST_SERIES)
    appearances = zip(ds[hue].values.tolist(), style.series_colours(ds[hue]), style.MARKERS, strict=False)
    return [
        (ds.isel({hue: k}), {"color": colour, "marker": marker, "label": style.setting(ds, hue, value)})
        for k, (value, colour, marker) in enumerate(appearances)
    ]


def draw_curves(
    ax: Axes, ds: xr.Dataset, variable: str, x: str, hue: str | None, *others: str, smooth: xr.DataArray | None = None
) -> list[Any]:
    """Draw `variable` for each value of `hue`, and return the further entries that the legend needs.

    `others` are the variables that the caller will add. The figure is refused only if they have no value either.
    `smooth` holds the values between the points, from `reweighted`.
    """
    check_results(ds, variable, *others, hue=hue)
    mean = averaged(ds, variable, hue=hue)
    style.scale_axis(ax, "x", mean, x)
    keys = {}
    for k, (part, appearance) in enumerate(series(mean, None if hue == x else hue)):
        part = requested_part(part, variable, x)
        at = part[x].values
        if not at.size:
            continue
        draw_series(ax, at, part, variable, appearance if smooth is None else appearance | {"ls": ""})
        if smooth is not None:
            ax.plot(*through_points(smooth, part[variable], x), lw=1.2, color=appearance["color"])
        values = np.broadcast_to(part[variable].values, at.shape)
        across: dict[str, Any] = {"color": appearance["color"], "transform": ax.get_xaxis_transform()}
        if (missing := at[np.isnan(values)]).size:  # a mark at any one height would be read as a value
            ax.vlines(missing, 0, 1, lw=0.9, ls=(k, (1, 4)), alpha=0.7, zorder=1, gid="missing", **across)
            keys["missing"] = Line2D([], [], color=style.GREY, label="missing", lw=0.9, ls=(0, (1, 4)))
        if (infinite := at[np.isposinf(values)]).size:
            ax.plot(infinite, np.full(infinite.size, 0.985 - 0.022 * k), clip_on=False, zorder=3, **_INFINITE, **across)
            ax.set_ymargin(0.06 + 0.03 * k)  # keeps the data clear of the marks
            keys["infinite"] = Line2D([], [], color=style.GREY, label="infinite", **_INFINITE)
    if variable in style.LOGARITHMIC:
        scale_to_span(ax, mean[variable].values)
    ax.set_ylabel(style.label(mean, variable))
    style.set_title(ax, mean)
    return list(keys.values())


def through_points(smooth: xr.DataArray, points: xr.DataArray, x: str) -> tuple[Reals, Reals]:
    """Return the line through one curve's `points`: the `smooth` values, and straight pieces where there are none."""
    own = smooth.sel({dim: points[dim] for dim in smooth.dims if dim != x})
    own = own.where((own[x] >= points[x].min()) & (own[x] <= points[x].max())).dropna(x)
    line = own.reset_coords(drop=True).combine_first(points.reset_coords(drop=True)).sortby(x)
    return line[x].values, line.values


def draw_series(ax: Axes, x: Any, part: xr.Dataset, variable: str, appearance: dict[str, Any]) -> None:
    """Draw one curve, with bars for a standard error and a band for a bracket. Very many bars become a band too."""
    names = (variable + end for end in ("", "_err", "_lower", "_upper"))
    table = np.array([np.broadcast_to(part.variables.get(name, np.nan), np.shape(x)) for name in names], float)
    values, errors, lower, upper = np.where(np.isfinite(table), table, np.nan)
    ax.plot(x, values, lw=1.2, ms=3.5 if len(x) <= _MOST_MARKERS else 1, **appearance)
    for low, high, banded in ((values - errors, values + errors, False), (lower, upper, True)):
        if not (shown := high > low).any():
            continue
        if barred := shown.sum() <= _MOST_BARS:
            ax.vlines(x[shown], low[shown], high[shown], lw=0.9, color=appearance["color"])
        if banded or not barred:  # an outline keeps a lone point's interval in sight
            ax.fill_between(x, low, high, color=appearance["color"], alpha=0.2, lw=0 if barred else 0.9)


def scale_to_span(ax: Axes, values: Any) -> None:
    """Make the vertical axis logarithmic if the values span a decade, and linear near zero if they reach it."""
    values = values[np.isfinite(values)]
    if not values.size or values.max() <= 10 * max(values.min(), 0):
        return
    if values.min() > 0.02 or (values.min() > 0 and values.max() <= 1):
        style.make_logarithmic(ax, "y", values)
    elif values.max() > 10:
        ax.set_yscale("symlog", linthresh=1, linscale=0.5)
        ax.set_ylim(bottom=min(0, values.min()))
