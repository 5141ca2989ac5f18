"""The figures of `[quench]`: a mean against time, and the two-time memory."""

import json
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.plot import style
from slsweep.plot.lines import draw_series, series
from slsweep.plot.slices import averaged, check_hue, check_results, check_variable, fix

_MEANS = ("quench_energy", "quench_density", "quench_magnetization", "quench_order")


def quench_curves(ds: xr.Dataset, variable: str | None = None, hue: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a mean against the time since the start, with its errors, at one point of the sweep.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep or of `slsweep.measure.quench`, or a selection of them. Instances are averaged.
    variable : str, optional
        One of `quench_energy`, `quench_density`, `quench_magnetization` and `quench_order`. The default is the energy
        or the density.
    hue : str, optional
        The dimension with a curve for each of its values. By default it is the first that has several values, of
        `dynamics`, the swept parameters and `size`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 64), beta=0.5)
    >>> found = slsweep.measure.quench(ring, dynamics=["glauber", "scan"], times=[1, 2, 4, 8], seed=1)
    >>> ax = slsweep.plot.quench_curves(found, "quench_order")
    """
    layout.require(ds, "quench_order", "quench")
    means = [name for name in _MEANS if name in ds]
    variable = variable or means[0]
    check_variable(ds, variable)
    if variable not in means:
        raise InputError(f"'{variable}' is no mean of [quench] against time; choose from {', '.join(means)}")
    check_hue(ds, variable, hue)
    if hue is None:
        ds = _measured_dynamics(ds)
        several = (dim for dim in ("dynamics", *layout.swept_dims(ds), "size") if ds.sizes.get(dim, 1) > 1)
        hue = next(several, None)
    return _draw(ds, variable, hue, "time (sweeps)", ax)


def quench_memory(ds: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the two-time memory C(t_w + t, t_w) against t, with a curve for each waiting time t_w.

    A system that ages forgets more slowly after a longer wait. In equilibrium the curves coincide.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep or of `slsweep.measure.quench`, or a selection of them. Instances are averaged.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 64), beta=1.5)
    >>> ax = slsweep.plot.quench_memory(slsweep.measure.quench(ring, times=[1, 2, 4, 8], seed=1))
    """
    layout.require(ds, "quench_memory", "quench")
    ax = _draw(ds, "quench_memory", "waiting_time", "time since the waiting time (sweeps)", ax)
    ax.set_ylabel("$C(t_w + t, t_w)$")
    return ax


def _measured_dynamics(ds: xr.Dataset) -> xr.Dataset:
    """Leave out the dynamics that only another section of the sweep ran."""
    if "dynamics" not in ds.dims:
        return ds
    present = ds["quench_order"].notnull()
    ran = present.any([dim for dim in present.dims if dim != "dynamics"]).values
    return ds.isel(dynamics=ran) if ran.any() else ds


def _draw(ds: xr.Dataset, variable: str, hue: str | None, x_label: str, ax: Axes | None) -> Axes:
    """Draw on a logarithmic time axis, which is linear up to the first positive time so that it can show t = 0."""
    if "time" not in ds.dims:
        raise InputError("the selection has fixed the time, so there is nothing to plot against")
    ds = fix(ds, variable, ("time", hue, "instance"))
    check_results(ds, variable, hue=hue)
    mean = averaged(ds, variable, hue=hue).dropna("time", how="all", subset=[variable]).sortby("time")
    ax = style.prepare(ax)
    times: Any = mean["time"].values
    for part, appearance in series(mean, hue):
        draw_series(ax, times, part, variable, appearance)
    if times[0] > 0:
        style.make_logarithmic(ax, "x", times)
    elif times.size > 1:
        ax.set_xscale("symlog", linthresh=times[1], linscale=0.3)
        ax.set_xlim(-times[1] / 3, 1.3 * times[-1])
    ax.set(xlabel=x_label, ylabel=style.label(mean, variable))
    start = json.loads(ds.attrs.get("settings", "{}")).get("sections", {}).get("quench", {}).get("start")
    style.set_title(ax, mean, f"{start} start" if start else "")
    style.legend(ax)
    return ax
