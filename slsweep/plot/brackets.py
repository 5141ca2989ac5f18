"""Measurements beside their bounds: covariance, mixing and localization."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slsweep.analysis import growth, layout
from slsweep.analysis.summary import with_error
from slsweep.errors import InputError
from slsweep.plot import overlays, style
from slsweep.plot.lines import draw_curves, scale_to_span, series
from slsweep.plot.slices import (
    COST,
    as_costs,
    averaged,
    by_cost,
    check_hue,
    check_results,
    check_variable,
    fix,
    requested_part,
    with_axis,
)

_ENDS: dict[str, Any] = {"ls": ":", "lw": 0.8, "marker": "_", "ms": 5, "mew": 0.8}


def covariance_bounds(ds: xr.Dataset, variable: str = "cov_norm", x: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the norm of the covariance, or η, under each theorem's bound on it.

    There is a curve for each size, and the bounds are those of the largest. The bound on η is 1/gap - 1. A bound is
    drawn only where every instance has it.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    variable : {"cov_norm", "eta"}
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
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "covariance": {}}, "ring_covariance.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.covariance_bounds(ds, "eta")
    """
    if variable not in ("cov_norm", "eta"):
        raise InputError(f"the theorems bound 'cov_norm' or 'eta', not '{variable}'")
    layout.require(ds, variable, "covariance")
    ds, x = with_axis(ds, x)
    ds, ax = fix(ds, variable, (x, "size", "instance")), style.prepare(ax)
    first = len(ax.lines)
    extra = draw_curves(ax, ds, variable, x, "size", "cov_bound")
    several = x != "size" and ds.sizes.get("size", 1) > 1
    if x == "size" or "size" not in ds.dims:
        ax.lines[first].set_label("measured")
    limits = ax.get_ylim()
    if "cov_bound" in ds:
        bound = ds["cov_bound"] if variable == "cov_norm" else 1 / ds["gap_lower"].where(ds["gap_lower"] > 0) - 1
        largest = ds.assign(bound=bound.assign_attrs(section="covariance")).isel(
            {} if x == "size" else {"size": -1}, missing_dims="ignore"
        )
        largest = requested_part(largest, variable, x)
        bounds = averaged(largest, "bound")["bound"]
        for k, theorem in enumerate(bounds["theorem"].values):
            if (values := bounds.sel(theorem=theorem)).notnull().any():
                color, dash = style.DISTINCT[(k + 1) % 6], style.DASHES[(k + 1) % 6]
                label = f"{style.words(theorem)} bound"
                ax.plot(values[x], values, lw=1.4, label=label, color=color, ls=dash, marker="_")
        extra += _partly_proved(largest, x)
    ax.set_ylim(limits[0], min(ax.get_ylim()[1], 3 * abs(limits[1]) + 1))
    extra = overlays.mark_thresholds(ax, ds, x) + extra
    if several and "cov_bound" in ds:
        extra.append(style.note(f"(bounds at {style.setting(ds, 'size', ds['size'][-1].item())})"))
    style.legend(ax, extra)
    return ax


def _partly_proved(ds: xr.Dataset, x: str) -> list[Line2D]:
    """Return a note for the legend on the theorems that bound some instances but not all, and where."""
    if ds.sizes.get("instance", 1) == 1:
        return []
    counts, totals = (
        cells.sum("instance").transpose("theorem", x).values
        for cells in (ds["bound"].notnull(), layout.requested(ds, "bound"))
    )
    lines = []
    for theorem, partly, total in zip(ds["theorem"].values, counts * (counts < totals), totals, strict=True):
        if partly.any():
            best = (partly / np.maximum(total, 1)).argmax()
            place = style.setting(ds, x, float(f"{ds[x].values[best]:.6g}"))
            lines.append(f"{style.words(theorem)}:\n  {partly[best]} of {total[best]} at {place}")
    return [style.note("\n".join(["not drawn, as only some\ninstances have the bound:", *lines]))] if lines else []


def _mixing_hue(ds: xr.Dataset, hue: str | None) -> str:
    check_hue(ds, "t_rel", hue)
    return hue or ("dynamics" if ds.sizes.get("dynamics", 1) > 1 else "size")


def _start(ds: xr.Dataset) -> str:
    """Return the start for the title, unless it is the worst one, which readers assume."""
    return "" if (start := layout.mixing_key(ds, "start")) == "worst" else f"{start} start"


def mixing_brackets(ds: xr.Dataset, hue: str | None = None, ax: Axes | None = None, cost: bool | None = None) -> Axes:
    """Draw the band in which the total variation from equilibrium lies over time, at one point of the sweep.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    hue : str, optional
        The dimension with a curve for each of its values. By default it is `dynamics` if there are several, and
        otherwise `size`.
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
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "mixing": {}}, "ring_mixing.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.mixing_brackets(ds.sel(beta=0.4))
    """
    layout.require(ds, "tv_lower", "mixing")
    hue = _mixing_hue(ds, hue)
    ds = fix(ds, "t_mix_lower", (hue,))
    check_results(ds, "tv_lower", "tv_upper", hue=hue)
    as_cost = by_cost(ds, hue, cost)
    factor = ds["step_cost"] / ds["n_sites"] if as_cost else xr.DataArray(1.0)
    ds = layout.with_uncertainties(ds, ["tv_lower", "tv_upper"]).assign(factor=factor).compute()
    ds, ax = ds.isel(time=ds["time"].values > 0), style.prepare(ax)
    exact = ds["tv_lower"].equals(ds["tv_upper"])
    for part, appearance in series(ds, hue):
        if not layout.requested(part, "tv_lower").any():
            continue
        part = part.dropna("time", how="all", subset=["tv_lower", "tv_upper"])
        time, lower, upper = (part[name].values for name in ("time", "tv_lower", "tv_upper"))
        time = time * part["factor"].item()
        if not exact:
            # The distance never grows. So a lower bound also holds at earlier times, and an upper bound at later ones.
            time = time.repeat(2)
            lower = np.r_[lower.repeat(2)[1:], lower[-1:]]
            upper = np.r_[upper[:1], upper.repeat(2)[:-1]]
        upper = np.where(upper < 1, upper, np.nan)  # every distance is at most 1, so that is no bound
        remark = " (missing)" if not time.size else "" if exact or np.isfinite(upper).any() else "\n(no upper bound)"
        marker = "_" if part.sizes["time"] == 1 else ""
        ax.plot(
            time,
            lower,
            color=appearance["color"],
            lw=1.4,
            marker=marker,
            label=(appearance.get("label", "") + remark).strip(),
        )
        ax.plot(time, upper, color=appearance["color"], lw=1, ls="--", marker=marker)
        ax.fill_between(time, lower, upper, color=appearance["color"], alpha=0.15, lw=0)
    times = ds["time"] * ds["factor"]
    falling = times.where(ds["tv_lower"] < 0.9 * ds["tv_lower"].max("time"))
    if falling.notnull().any():
        ax.set_xscale("log")
        ax.set_xlim(left=max(times.min().item(), falling.min().item() / 8))
    ax.set(xlabel=COST if as_cost else "time (sweeps)", ylabel="total variation from equilibrium", ylim=(-0.02, 1.02))
    style.set_title(ax, ds, _start(ds))
    ends = {} if exact else {"lower bound": "-", "upper bound": "--"}
    style.legend(ax, [Line2D([], [], color=style.GREY, ls=dash, label=text) for text, dash in ends.items()])
    return ax


def mixing_times(
    ds: xr.Dataset, x: str | None = None, hue: str | None = None, ax: Axes | None = None, cost: bool | None = None
) -> Axes:
    """Draw the relaxation time, and the bracket on the mixing time as a band.

    An arrow marks a mixing time that has only a lower bound.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    x : str, optional
        The dimension on the horizontal axis. By default it is the first swept parameter.
    hue : str, optional
        The dimension with a curve for each of its values. By default it is `dynamics` if there are several, and
        otherwise `size`.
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
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "mixing": {}}, "ring_mixing.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.mixing_times(ds)
    """
    layout.require(ds, "t_rel", "mixing")
    hue = _mixing_hue(ds, hue)
    ds, x = with_axis(ds, x)
    ds, ax = fix(ds, "t_mix_lower" if "t_mix_lower" in ds else "t_rel", (x, hue, "instance")), style.prepare(ax)
    as_cost = by_cost(ds, hue, cost)
    ds = as_costs(ds) if as_cost else ds
    ds = ds.drop_vars(["t_rel_lower", "t_rel_upper"], errors="ignore")  # the only band is that of the mixing time
    extra = draw_curves(ax, ds, "t_rel", x, hue, "t_mix_lower")
    colour = style.GREY if hue != x and hue in ds.dims else "#222222"
    extra.append(Line2D([], [], color=colour, lw=1.2, marker="o", ms=3.5, label="relaxation time"))
    extra += _slopes(ds, hue) if x == "size" else []
    if "t_mix_lower" in ds:
        mean = averaged(ds, "t_rel", "t_mix_lower", "t_mix_upper", hue=hue)
        for part, appearance in series(mean, None if hue == x else hue):
            part = requested_part(part, "t_mix_lower", x)
            at, lower, upper = (part[name].values for name in (x, "t_mix_lower", "t_mix_upper"))
            closed = np.isfinite(upper)
            ax.fill_between(at, lower, np.where(closed, upper, np.nan), color=appearance["color"], alpha=0.15, lw=0)
            for end in (lower, upper):  # an exact time, or a lone point, has a band with no area
                ax.plot(at, np.where(closed, end, np.nan), color=appearance["color"], **_ENDS)
            ax.plot(at[~closed], lower[~closed], ls="", marker=r"$\uparrow$", ms=7, mew=0.2, color=appearance["color"])
        times = np.concatenate([mean[name].values for name in ("t_rel", "t_mix_lower", "t_mix_upper")], None)
        scale_to_span(ax, times)
        ax.set_ylabel(f"relaxation and mixing times ({COST if as_cost else 'sweeps'})")
        style.set_title(ax, mean, _start(ds))
        epsilon = layout.mixing_key(ds, "epsilon")
        extra.append(Line2D([], [], color=style.GREY, label=f"mixing time,\nε = {epsilon:g}", **_ENDS))
        if np.isinf(mean["t_mix_upper"]).any():
            extra.append(Line2D([], [], ls="", marker=r"$\uparrow$", color=style.GREY, label="at least"))
    style.legend(ax, extra)
    return ax


def _slopes(ds: xr.Dataset, hue: str) -> list[Line2D]:
    """Return notes for the legend with the exponent of `t_rel` in the side or the sites, fitted over all sizes."""
    if ds.sizes["size"] < 2:
        return []
    dimension = layout.lattice_dimension(ds) or 1
    notes = []
    for part, appearance in series(ds, None if hue == "size" else hue):
        fit = growth(part.squeeze("instance") if part.sizes.get("instance") == 1 else part, "t_rel")
        if fit["exponent"].notnull():
            name = f"{appearance['label']}:\n" if "label" in appearance else ""
            slope = with_error(dimension * fit["exponent"].item(), dimension * fit["exponent_err"].item())
            remark = ",\nbut the curve bends" if fit["bends"] else ""
            notes.append(
                style.note(f"{name}slope {slope}\nin {style.length(ds)[1]}, over {fit['n_sizes'].item()} sizes{remark}")
            )
    return notes


def localization_paths(
    ds: xr.Dataset, variable: str = "path_cov_norm", hue: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a quantity of the posterior along the localization, under its proved bound if it has one.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.
    variable : str
        A variable of `[localization]` that has the dimension `progress`.
    hue : str, optional
        The dimension with a curve for each of its values. By default it is the first swept parameter.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "localization": {"paths": 4}}, "ring_paths.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.localization_paths(ds)
    """
    layout.require(ds, "path_variance", "localization")
    check_variable(ds, variable)
    if "progress" not in ds[variable].dims:
        raise InputError(f"'{variable}' is not measured along a localization path")
    check_hue(ds, variable, hue)
    hue = hue or next(iter(layout.swept_dims(ds)), "scheme")
    ds, ax = fix(ds, variable, (hue, "progress", "instance")), style.prepare(ax)
    extra = draw_curves(ax, ds, variable, "progress", hue, *["path_cov_bound"] * (variable == "path_cov_norm"))
    bounds = averaged(ds, "path_cov_bound", hue=hue)
    if variable == "path_cov_norm" and bounds["path_cov_bound"].notnull().any():
        bottom, top = ax.get_ylim()
        for part, appearance in series(bounds, hue):
            ax.plot(part["progress"], part["path_cov_bound"], ls="--", lw=1, color=appearance["color"])
        ax.set_ylim(bottom, min(ax.get_ylim()[1], 2 * top))
        extra.append(Line2D([], [], color=style.GREY, ls="--", label="proved bound"))
    ax.set_xlabel("progress of the localization")
    style.legend(ax, extra)
    return ax
