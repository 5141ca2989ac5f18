"""Figures of a localization: its worst tilts beside its typical paths, and a density as it localizes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.measurements.worst_case.schema import PROOF_SOURCES
from slsweep.plot import style
from slsweep.plot.lines import series
from slsweep.plot.slices import check_axis, check_hue, check_results, fix

if TYPE_CHECKING:
    from slsweep.models import Target

_FOUND = "tilted_cov_norm_lower"
_PIXELS, _LEVELS = 320, np.linspace(0.04, 1, 13)


def worst_tilts(ds: xr.Dataset, x: str = "progress", hue: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw ‖Cov‖ on typical localization paths, under the worst tilt found, and as the theorems bound it.

    The supremum that a proof needs lies between the last two. Over several instances, each curve is their mean.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep with `[worst_case]`, or a selection of them. The typical curve needs `[localization]`
        too, with the family's default scheme.
    x : str, default "progress"
        The dimension across. Along a parameter of the model, select one progress first, or the least is taken.
    hue : str, optional
        The dimension with curves for each of its values. Along the progress, the default is the first swept parameter.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "sk", "size": 5, "beta": 0.2}
    >>> sweep = {"model": model, "localization": {"progress": [0, 0.5]}, "worst_case": {"progress": [0, 0.5]}}
    >>> ax = slsweep.plot.worst_tilts(slsweep.run(sweep, "sk_worst.zarr", workers=0, report=False))
    """
    layout.require(ds, _FOUND, "worst_case")
    if x != "progress":
        check_axis(ds, x)
    elif x not in ds.dims:
        ds = ds.expand_dims(x)
    check_hue(ds, _FOUND, hue)
    hue = hue or (next(iter(layout.swept_dims(ds)), None) if x == "progress" else None)
    ds = fix(layout.ascending(ds, x), _FOUND, (x, hue, "instance"))
    check_results(ds, _FOUND, hue=hue)
    upper, source = ds["tilted_cov_norm_upper"], ds["tilted_cov_norm_upper_source"]
    curves: dict[str, tuple[xr.DataArray, dict[str, Any]]] = {
        "proved bound": (upper.where(source == PROOF_SOURCES.index("theorem")), {"ls": "--", "marker": "_"}),
        "measured bound": (upper.where(source == PROOF_SOURCES.index("measured")), {"ls": "-.", "marker": "x"}),
        "worst tilt found": (ds[_FOUND], {"ls": "-", "marker": "o"}),
    }
    scheme = "field" if layout.word(ds, "family") == "hardcore" else "gaussian"
    if "path_cov_norm" in ds and (ds["scheme"] == scheme).any():
        typical = ds["path_cov_norm"]
        curves["typical path"] = (
            typical.sel(scheme=scheme) if "scheme" in ds.dims else typical,
            {"ls": ":", "marker": "."},
        )
    means = xr.Dataset({name: values.reset_coords(drop=True) for name, (values, _) in curves.items()}).compute()
    if "instance" in means.dims and hue != "instance":
        # A mean that left out the instances without a value, or without a theorem, would be biased.
        asked = layout.requested(ds, _FOUND).reset_coords(drop=True)
        means = means.where(asked).mean("instance").where((means.notnull() | ~asked).all("instance"))
    means = means.where(means > 0).assign_coords({k: v for k, v in ds.coords.items() if not v.dims})

    ax = style.prepare(ax)
    for part, appearance in series(means, None if hue == x else hue):
        for name, (_, line) in curves.items():
            label = appearance.get("label") if name == "worst tilt found" else None
            curve = part[name].dropna(x) if x == "progress" else part[name]  # the sections' values may differ
            ax.plot(curve[x], curve, color=appearance["color"], lw=1.2, ms=4, label=label, **line)
    style.make_logarithmic(ax, "y", means.to_array().values)
    ax.set_xlabel("progress of the localization" if x == "progress" else style.label(ds, x))
    ax.set_ylabel("norm of the covariance")
    style.set_title(ax, ds)
    keys = [Line2D([], [], color=style.GREY, ms=4, label=name, **line) for name, (_, line) in curves.items()]
    style.legend(ax, [key for key in keys if means[key.get_label()].notnull().any()])
    return ax


def posterior_density(model: "Target", paths: xr.Dataset, time: float, path: int = 0, ax: Axes | None = None) -> Axes:
    """Draw one path's posterior density in two dimensions.

    The figure also shows the outline of the target, and where the posterior mean has been so far.

    Parameters
    ----------
    model : Mixture or LogConcave
        The target, in two dimensions.
    paths : xarray.Dataset
        What `slsweep.localization.planted_observation` or `tilt_sde` gave for this model.
    time : float
        The posterior is drawn at the stored time nearest to this one.
    path : int
        The number of the path, counted from 0.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = slsweep.Mixture.two_modes(2, 3.0)
    >>> paths = slsweep.localization.planted_observation(model, times=[0.0, 0.5, 2.0], seed=1)
    >>> ax = slsweep.plot.posterior_density(model, paths, 2.0)
    """
    from slsweep.models import Target  # no other figure needs the models, which are slow to load
    from slsweep.models.checks import as_count, as_parameter

    if not isinstance(model, Target) or model.n != 2:
        raise InputError("a density is drawn for a Mixture, a LogConcave or a Polytope in two dimensions")
    if "tilt" not in paths or "time" not in paths.dims or paths.sizes["site"] != 2 or "control" in paths:
        raise InputError("paths must come from planted_observation or tilt_sde on this model, without a control matrix")
    if as_count("path", path, 0) >= paths.sizes["path"]:
        raise InputError(f"path = {path}: there are only {paths.sizes['path']} paths, counted from 0")
    own, draws = paths.isel(path=path), model.draw(4096, np.random.default_rng(0))
    now = own.sel(time=as_parameter("time", time), method="nearest")
    time, trail = now["time"].item(), own["site_mean"].sel(time=slice(now["time"])).values
    margin = 0.05 * np.ptp(draws, axis=0)  # the draws stop short of a polygon's corners
    x, y = np.linspace(draws.min(axis=0) - margin, draws.max(axis=0) + margin, _PIXELS).T
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    prior = model.log_density(points)
    posterior = prior + points @ now["tilt"].values - time / 2 * np.vecdot(points, points)
    prior, posterior = (np.exp(logs - logs.max()).reshape(_PIXELS, _PIXELS) for logs in (prior, posterior))

    ax = style.prepare(ax)
    ax.contourf(x, y, posterior, _LEVELS, cmap="Blues", vmin=-0.2)
    ax.contour(x, y, prior, _LEVELS[:1], colors=style.GREY, linewidths=0.7, linestyles="--")
    ax.plot(*trail.T, color=style.DISTINCT[4], lw=0.9, marker="o", ms=4, markevery=[-1], label="posterior mean")
    if "planted" in own:
        ax.plot(*own["planted"].values, "x", color=style.DISTINCT[1], ms=6, mew=1.5, label="planted state")
    ax.set(xlabel="x₁", ylabel="x₂", aspect="equal")
    ax.set_title(f"t = {time:.3g}", loc="left", fontsize=10)
    return ax
