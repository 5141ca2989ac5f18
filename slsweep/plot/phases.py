"""The phase diagram over one or two parameters."""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.patches import Patch, Rectangle

from slsweep.analysis import layout, regimes, transitions
from slsweep.analysis.summary import can_locate
from slsweep.analysis.verdicts import REGIMES
from slsweep.errors import InputError
from slsweep.plot import overlays, style
from slsweep.plot.lines import draw_curves
from slsweep.plot.overlays import mark_transition, measured_transitions, trace_transition
from slsweep.plot.slices import DEFAULTS, averaged, check_axis, check_results, chosen_variable, fix, with_axis
from slsweep.store.layout import refine_outcomes

_INFINITE = style.DISTINCT[1]
_BLANK = ListedColormap([style.REGIME_COLOURS["unresolved"]])


def phase_diagram(
    ds: xr.Dataset, variable: str | None = None, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the phase diagram, with the theorems' thresholds and the measured transition.

    Over one parameter, `variable` is drawn for each size on a background of the regimes. Over two it is a map at the
    largest size. Any further parameter is fixed at a value that the title gives: use `ds.sel` to choose it.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    variable : str, optional
        A stored variable; "phase" for the plain map of the ordered and disordered phases; or "regime" for the map of
        mixing regimes, which is the default with two parameters and three sizes.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
    y : str, optional
        The dimension on the vertical axis of a map. By default it is the second swept parameter.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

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
    >>> ax = slsweep.plot.phase_diagram(ds)
    """
    layout.check_dataset(ds)
    ds, x = with_axis(ds, x or next((dim for dim in layout.swept_dims(ds) if dim != y), None))
    y = y or next((dim for dim in layout.swept_dims(ds) if dim != x != "size"), None)
    if y is not None:
        check_axis(ds, y)
        if y == x:
            raise InputError(f"x and y are both '{x}'")
        ds = layout.ascending(ds, y)
    if variable is None and y not in (None, "size") and ds.sizes.get("size", 1) >= 3:
        variable = "regime"
    classes = variable if variable in ("regime", "phase") else None
    if classes and "size" in (x, y):
        raise InputError(f"a {classes} is judged from all the sizes, so it cannot be drawn against size")
    variable = chosen_variable(ds, None if classes else variable)
    if classes == "phase":
        check_results(ds, variable)
    if classes == "phase" and not (y and "order2" in ds and can_locate(ds)):
        raise InputError("a map of the phases needs [equilibrium], two swept parameters and at least two sizes")
    ds, ax = fix(ds, variable, (x, y, "size", "instance")), style.prepare(ax)
    if y is None:
        _over_one(ax, ds, variable, x)
    else:
        check_results(ds, variable, *DEFAULTS if classes else ())
        _over_two(ax, ds, classes or variable, x, y)
    return ax


def _over_one(ax: Axes, ds: xr.Dataset, variable: str, x: str) -> None:
    """Draw a curve for each size, on a background that is coloured by regime."""
    extra = draw_curves(ax, ds, variable, x, "size")
    if x != "size" and ds.sizes[x] > 1:
        regime = regimes(ds)["regime"].values
        if refine_outcomes(ds.attrs):  # each size has its own values, so measured regimes would be scattered stripes
            regime = np.where(regime == "proved_fast", regime, "unresolved")
        edges = _proved_edges(ds[x].values, regime, overlays.proved_limit(ds, x))
        starts = np.flatnonzero(np.r_[True, regime[1:] != regime[:-1], True])
        spans = [[(left, 0), (left, 1), (right, 1), (right, 0)] for left, right in pairwise(edges[starts])]
        colours = [style.REGIME_COLOURS[name] for name in regime[starts[:-1]]]
        shading = PolyCollection(spans, facecolors=colours, lw=0, zorder=0, transform=ax.get_xaxis_transform())
        ax.add_collection(shading, autolim=False)
        ax.set_xlim(_edges(ds[x].values)[[0, -1]])
        extra += overlays.mark_thresholds(ax, ds, x) + _regime_keys(regime)
        mark_transition(ax, measured_transitions(ds, x))
    style.legend(ax, extra)


def _proved_edges(values: Any, regime: Any, limit: float) -> Any:
    """Return the borders of the cells. The proved region ends at its threshold, or else at its last point."""
    edges, proved = _edges(values), regime == "proved_fast"
    for k in np.flatnonzero(np.diff(proved)):
        left, right = values[k : k + 2]
        edges[k + 1] = limit if left <= limit <= right else left if proved[k] else right
    for end in (0, -1):
        if proved[end] and (limit - values[end]) * (limit - edges[end]) < 0:
            edges[end] = limit
    return edges


def _paint_regimes(ax: Axes, ds: xr.Dataset, regime: Any, unknown: Any, x: str, y: str) -> None:
    """Colour a map by regime. `regime` and `unknown` are arrays over (y, x).

    The threshold can differ from one line of cells to the next, so each line has its own borders.
    """
    turned = y in layout.CONTROLS or x == "degree"
    along, other = (y, x) if turned else (x, y)
    ax.pcolormesh(
        _edges(ds[x].values), _edges(ds[y].values), np.where(unknown, np.nan, 0), cmap=_BLANK, rasterized=True
    )
    regime, unknown = (regime.T, unknown.T) if turned else (regime, unknown)
    limits = np.broadcast_to(overlays.proved_limit(ds, along), len(regime))
    moved = np.repeat([_proved_edges(ds[along].values, *line) for line in zip(regime, limits, strict=True)], 2, axis=0)
    across = np.broadcast_to(_edges(ds[other].values).repeat(2)[1:-1, None], moved.shape)
    codes = np.where(unknown, np.nan, (regime[..., None] == REGIMES).argmax(axis=-1)).repeat(2, axis=0)[:-1]
    codes[1::2] = np.nan  # these cells, which have no height, join the lines
    colours = ListedColormap([style.REGIME_COLOURS[name] for name in REGIMES])
    corners = (across, moved) if turned else (moved, across)
    ax.pcolormesh(*corners, codes, cmap=colours, vmin=-0.5, vmax=len(REGIMES) - 0.5, rasterized=True)


def _over_two(ax: Axes, ds: xr.Dataset, variable: str, x: str, y: str) -> None:
    """Draw a map of `variable` at the largest size, or of the classes "regime" or "phase"."""
    style.scale_axis(ax, "x", ds, x)
    style.scale_axis(ax, "y", ds, y)
    edges = _edges(ds[x].values), _edges(ds[y].values)
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, **style.MISSING))
    if variable in ("regime", "phase"):
        shown = averaged(ds, measured := chosen_variable(ds, None))
        asked = _requested_cells(ds, measured, x, y)
        unknown = _no_results(ds, x, y)
    if variable == "regime":
        regime = regimes(ds)["regime"].transpose(y, x).values
        unknown &= regime == "unresolved"
        _paint_regimes(ax, ds, regime, unknown, x, y)
        extra = _regime_keys(regime[~unknown & asked])
    elif variable == "phase":
        phase = _phases(ds, x, y)
        unknown &= phase == 0
        colours = ListedColormap(list(style.PHASE_COLOURS.values()))
        ax.pcolormesh(*edges, np.where(unknown, np.nan, phase), cmap=colours, vmin=-1, vmax=1, rasterized=True)
        extra = _keys(style.PHASE_COLOURS, np.array(list(style.PHASE_COLOURS))[phase[~unknown & asked] + 1])
    else:
        shown = averaged(fix(ds, variable, (x, y, "instance")), variable)
        values = shown[variable].broadcast_like(ds[x] * ds[y]).transpose(y, x).values.astype(float)
        asked = _requested_cells(shown, variable, x, y)
        unknown, infinite = np.isnan(values), np.isinf(values)
        norm = _norm(variable, values[np.isfinite(values)])
        mesh = ax.pcolormesh(*edges, values, cmap="viridis", norm=norm, rasterized=True)
        extra = [Patch(color=_INFINITE, label="infinite")] if infinite.any() else []
        if extra:
            ax.pcolormesh(*edges, np.where(infinite, 0, np.nan), cmap=ListedColormap([_INFINITE]), rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=style.label(shown, variable), pad=0.02)
    if not asked.all():
        ax.pcolormesh(*edges, np.where(asked, np.nan, 0), cmap=ListedColormap([style.NOT_REQUESTED]), rasterized=True)
        extra += _keys({"not_requested": style.NOT_REQUESTED}, ["not_requested"])
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    if variable != "phase":
        overlays.trace_thresholds(ax, ds, x, y, {x: edges[0], y: edges[1]})
    along = y if y in layout.CONTROLS or x == "size" else x
    trace_transition(
        ax, None if "size" in (x, y) else measured_transitions(ds, along), x, y, joined=variable == "phase"
    )
    across = x if along == y else y
    if variable == "phase" and ds[across].dtype.kind == "f":  # no transition lies between two degrees
        trace_transition(ax, measured_transitions(ds, across), x, y)
    if y == "size":
        mark_transition(ax, measured_transitions(ds, x))
    style.set_title(ax, shown)
    extra += [Patch(label="missing", **style.MISSING)] if (unknown & asked).any() else []
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "ncols": 4}
    style.legend(ax, extra, **({} if variable in ("regime", "phase") else below))


def _phases(ds: xr.Dataset, x: str, y: str) -> Any:
    """Return, over (y, x), 1 where the model is ordered, -1 where it is disordered, and 0 where that is not known.

    Transitions are sought along both parameters, since a boundary can run nearly parallel to either.
    """
    order = averaged(ds, "order2")["order2"]
    votes = xr.zeros_like(layout.key(ds, y) * layout.key(ds, x), int)
    for along in (dim for dim in (x, y) if (ds[dim] > 0).sum() > 1):
        found = transitions(ds, along)
        distance = ds[along] - found["critical"]
        above, below = (order.where(side).mean(along) for side in (distance > 0, distance < 0))
        ordered_above = (above - below).mean("size")
        side: Any = np.sign(ordered_above * distance)
        side = side.where(abs(distance) > found["critical_err"]).fillna(0)
        side = side + (found["verdict"] == "ordered") - 1 * (found["verdict"] == "disordered")
        votes = votes + side.where(ds[along] > 0, 0).astype(int)
    return np.sign(votes.transpose(y, x).values)


def _requested_cells(ds: xr.Dataset, variable: str, x: str, y: str) -> Any:
    """Return, over (y, x), where some sweep file asked for the variable."""
    asked = layout.requested(ds, variable)
    asked = asked.any([dim for dim in asked.dims if dim not in (x, y)])
    return asked.variable.set_dims({y: ds.sizes[y], x: ds.sizes[x]}).values


def _no_results(ds: xr.Dataset, x: str, y: str) -> Any:
    """Return where every measurement lacks some requested size, as opposed to being complete but inconclusive."""
    whole = np.zeros((ds.sizes[y], ds.sizes[x]), bool)
    for name in DEFAULTS:
        if name in ds:
            known = ds[name].notnull() | ~layout.requested(ds, name)
            known = known.all([dim for dim in known.dims if dim not in (x, y)])
            whole |= known.transpose(y, x).values & _requested_cells(ds, name, x, y)
    return ~whole


def _keys(colours: dict[str, str], shown: Any) -> list[Patch]:
    """Return the legend's entries for those of the coloured classes that are shown."""
    return [
        Patch(facecolor=colour, edgecolor="#999999", lw=0.5, label=style.words(name))
        for name, colour in colours.items()
        if name in shown
    ]


def _regime_keys(shown: Any) -> list[Any]:
    """Return the legend's entries for the regimes, under a heading that tells them from the phases of the model."""
    keys = _keys(style.REGIME_COLOURS, shown)
    return [style.note("Glauber mixing:"), *keys] if keys else []


def _norm(variable: str, values: Any) -> Normalize:
    """Choose the colour scale: logarithmic for a suitable variable that spans over a decade, and otherwise linear.

    η can be 0, so its logarithmic scale stops at 0.01.
    """
    if not values.size:
        return Normalize(0, 1)
    wide = variable in style.LOGARITHMIC and values.max() > 10 * max(values.min(), 0.1 if variable == "eta" else 0)
    if wide and values.min() < 0.01 and variable == "eta":
        return LogNorm(0.01, clip=True)
    return LogNorm() if wide and values.min() > 0 else Normalize()


def _edges(values: Any) -> Any:
    """Return the borders of cells that are centred on the values of a grid."""
    if style.is_geometric(values):
        return np.exp(_midpoints(np.log(values)))
    edges = _midpoints(values) if len(values) > 1 else values[0] + np.array([-0.5, 0.5])
    return np.maximum(edges, 0) if values[0] >= 0 else edges


def _midpoints(values: Any) -> Any:
    padded = np.pad(values.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
