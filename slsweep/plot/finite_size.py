"""Binder crossings and the collapse of the sizes onto one curve."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from slsweep.analysis import layout
from slsweep.analysis.summary import with_error
from slsweep.errors import InputError
from slsweep.plot import style
from slsweep.plot.lines import draw_curves, draw_series, series, through_points
from slsweep.plot.overlays import mark_transition, measured_transitions
from slsweep.plot.slices import averaged, check_results, check_variable, fix, requested_part, reweighted, with_axis

_WINDOW_SHARE = 0.2  # of the largest size's window; its curve is nearly straight there, and the crossings stand apart
_LEAST_POINTS = 4  # of a curve that is not reweighted, which stay in view
_LINEAR_REACH = 0.5  # a logarithmic axis that is narrower than this, in the logarithm, would have too few labels


def binder_crossings(ds: xr.Dataset, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the Binder cumulant of each size, around the measured transition if there is one.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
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
    >>> ax = slsweep.plot.binder_crossings(ds)
    """
    layout.require(ds, "binder", "equilibrium")
    return _crossings(ds, "binder", x, ax)


def xi_crossings(ds: xr.Dataset, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the correlation length over the side, ξ/L, for each size of a lattice.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "square", "size": [3, 4], "beta": [0.3, 0.45, 0.6]}
    >>> ds = slsweep.run({"model": model}, "small_square.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.xi_crossings(ds)
    """
    layout.require(ds, "xi", "equilibrium")
    return _crossings(ds, "xi", x, ax)


def _crossings(ds: xr.Dataset, variable: str, x: str | None, ax: Axes | None) -> Axes:
    """Draw a curve for each size. If a transition was fitted, the axes zoom to its neighbourhood."""
    ds, x = with_axis(ds, x)
    ds, ax = fix(ds, variable, (x, "size", "instance")), style.prepare(ax)
    found = measured_transitions(ds, x)
    smooth = reweighted(ds, variable, x)
    if variable == "xi":
        side = layout.side(ds)
        ds = ds.assign({name: (ds[name] / side).assign_attrs(ds[name].attrs) for name in ("xi", "xi_err")})
        smooth = None if smooth is None else smooth / side
    extra = draw_curves(ax, ds, variable, x, "size", smooth=smooth)
    if variable == "xi":
        ax.set_ylabel("correlation length over the side, ξ/L")
    if found is not None and found["window"].notnull().any():
        reach = _crossing_reach(found.squeeze())
        if smooth is None:  # straight lines say little without the points at their ends
            distances = abs(np.log(ds[x].values[ds[x].values > 0] / found["critical"].item()))
            reach = max(reach, 1.05 * np.sort(distances)[:_LEAST_POINTS].max())
        _zoom(ax, *found["critical"].item() * np.exp([-reach, reach]))
        if reach < _LINEAR_REACH:
            ax.set_xscale("linear")
            ax.locator_params(axis="x", nbins=5)  # the labels have many digits
    mark_transition(ax, found)
    style.legend(ax, extra)
    return ax


def _crossing_reach(found: xr.Dataset) -> float:
    """Return how far the figure reaches from the critical point, in the logarithm of the parameter.

    It shows the middle of the largest size's window, three errors, and with some room the last three crossings.
    """
    critical = found["critical"].item()
    crossings = abs(np.log(found["crossing"].dropna("size").values[-3:] / critical))
    return max(
        _WINDOW_SHARE * found["window"].min().item(), 3 * found["critical_err"].item() / critical, *1.5 * crossings
    )


def _zoom(ax: Axes, low: float, high: float) -> None:
    """Narrow the horizontal axis to at most this range, and the vertical one to what the curves do inside it."""
    left, right = ax.get_xlim()
    low, high = max(low, left), min(high, right)
    heights = []
    for line in ax.lines:
        x, y = np.array(line.get_data(), float)
        if x.size and line.get_transform() == ax.transData:
            places = np.r_[low, x[(x > low) & (x < high)], high]
            heights += list(np.interp(places, np.sort(x), y[np.argsort(x)], left=np.nan, right=np.nan))
    if low < high and np.isfinite(heights).sum() > 1:
        bottom, top = np.nanmin(heights), np.nanmax(heights)
        margin = 0.06 * (top - bottom)
        ax.set(xlim=(low, high), ylim=(bottom - margin, top + margin))


def collapse(ds: xr.Dataset, variable: str = "binder", x: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw all sizes in the scaling variables of the fit, so that they fall on one curve.

    The figure shows the window that was fitted. The corrections to scaling are not subtracted, so the smallest
    sizes may stand apart.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    variable : {"binder", "susceptibility"}
        The quantity to draw.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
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
    >>> ax = slsweep.plot.collapse(ds, "susceptibility")
    """
    if variable not in ("binder", "susceptibility"):
        raise InputError(f"a collapse shows 'binder' or 'susceptibility', not '{variable}'")
    check_variable(ds, variable)
    x = layout.control(ds, x)
    ds = fix(ds, variable, (x, "size", "instance"))
    check_results(ds, variable)
    found = measured_transitions(ds, x)
    if found is None or found["nu"].isnull():
        raise InputError(f"there is nothing to collapse: no transition was fitted along {x}")
    critical, nu, gamma = (found[name].item() for name in ("critical", "nu", "gamma_over_nu"))
    mean, ax = averaged(ds.isel({x: ds[x].values > 0}), variable), style.prepare(ax)
    smooth = reweighted(ds, variable, x)
    length, size_name = style.length(ds)
    for part, appearance in series(mean, "size"):
        part = requested_part(part, variable, x)
        if not part.sizes[x]:
            continue
        size = part[length].values.astype(float)
        divisor = size**gamma if variable == "susceptibility" else 1
        z = np.log(part[x].values / critical) * size ** (1 / nu)
        draw_series(ax, z, part[[variable, f"{variable}_err"]] / divisor, variable, appearance | {"ls": ""})
        if smooth is not None:
            at, values = through_points(smooth, part[variable], x)
            z = np.log(at / critical) * size.max() ** (1 / nu)
            ax.plot(z, values / np.max(divisor), lw=0.7, alpha=0.7, color=appearance["color"])
    widest = (found["window"] * mean[length] ** (1 / nu)).max().item()
    _zoom(ax, -widest, widest)
    name = style.symbol(ds, x)
    ax.set_xlabel(f"{size_name}$^{{1/ν}}$ log({name}/{name}$_c$)")
    ax.set_ylabel(style.label(ds, variable) + (f" / {size_name}$^{{γ/ν}}$" if variable == "susceptibility" else ""))
    fitted = {f"{name}$_c$": "critical", "ν": "nu", "γ/ν": "gamma_over_nu"}
    for text, key in fitted.items():
        ax.plot([], [], " ", label=f"{text} = {with_error(found[key].item(), found[f'{key}_err'].item())}")
    style.set_title(ax, mean)
    style.legend(ax)
    return ax
