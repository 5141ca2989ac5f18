"""A two-dimensional density as it localizes."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from slsweep.errors import InputError
from slsweep.plot import style

if TYPE_CHECKING:
    from slsweep.models import Target

_PIXELS, _LEVELS = 320, np.linspace(0.04, 1, 13)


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
