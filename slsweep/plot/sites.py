"""Figures that show each site: from the stored matrices, and of one state."""

import re
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.plot import style
from slsweep.plot.lines import series
from slsweep.plot.slices import check_hue, check_results, check_variable, fix

_MOST_LABELS = 24


def influence_map(matrices: xr.Dataset, variable: str = "influence", ax: Axes | None = None) -> Axes:
    """Draw one matrix as a heat map.

    Parameters
    ----------
    matrices : xarray.Dataset
        What `slsweep.open_matrices` gave.
    variable : {"influence", "covariance"}
        The matrix to draw.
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
    >>> ax = slsweep.plot.influence_map(slsweep.open_matrices("ring_covariance.zarr", beta=0.4))
    """
    check_variable(matrices, variable)
    if "site_j" not in matrices[variable].dims:
        raise InputError(f"a heat map shows 'influence' or 'covariance', not '{variable}'")
    matrices, ax = fix(matrices, "site_mean", ("site_i",)), style.prepare(ax)
    orders = {dim: _natural_order(matrices[dim].values.tolist()) for dim in ("site_i", "site_j")}
    matrices = matrices[[variable]].compute().isel(orders)
    check_results(matrices, variable)
    values = matrices[variable].transpose("site_i", "site_j").values
    reach = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    colours = colormaps["RdBu_r"].with_extremes(bad=style.GREY)
    image = ax.imshow(values, cmap=colours, vmin=-reach, vmax=reach, interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=style.label(matrices, variable))
    labels = matrices["site_i"].values
    ticks = np.arange(0, len(labels), 1 if len(labels) <= _MOST_LABELS else -(-len(labels) // 8))
    texts = [style.plain(str(label)[:20]) for label in labels[ticks]]
    ax.set_xticks(ticks, texts, rotation=90 if max(map(len, texts)) > 4 else 0)
    ax.set_yticks(ticks, texts)
    ax.set(xlabel="site j", ylabel="site i")
    ax.spines[:].set_visible(True)
    style.set_title(ax, matrices)
    return ax


def state(states: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw one state of a lattice, with the plus or occupied sites dark and any missing sites grey.

    Each cell is a square, whatever the lattice, and the sites of a cell lie side by side in it. In more than two
    dimensions the first layer is drawn.

    Parameters
    ----------
    states : xarray.DataArray
        What `slsweep.equilibrium_samples` or `slsweep.open_samples` gave. Of several samples the first is drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = slsweep.Hardcore(slsweep.generate("square", 6), fugacity=4)
    >>> ax = slsweep.plot.state(slsweep.equilibrium_samples(model, 1, seed=1))
    """
    if not isinstance(states, xr.DataArray) or "x" not in states.coords:
        raise InputError("only states of a lattice can be drawn, as slsweep.equilibrium_samples gives them")
    states = states.isel(
        {dim: 0 for dim in states.dims if dim != "site" and (dim == "sample" or states.sizes[dim] == 1)}
    )
    if states.ndim > 1:
        raise InputError(f"choose one value of {next(dim for dim in states.dims if dim != 'site')!r}, with .sel")
    further = [name for name in map(str, states.coords) if re.fullmatch(r"z|x\d+", name) and states[name].ndim]
    layer = states.isel(site=sum((states[name].values for name in further), np.zeros(states.size)) == 0)
    x, y, in_cell = (
        layer[name].values if name in layer.coords else np.zeros(layer.size, int) for name in ("x", "y", "in_cell")
    )
    basis = in_cell.max() + 1
    picture = np.full((y.max() + 1, (x.max() + 1) * basis), np.nan)
    picture[y, x * basis + in_cell] = np.where(np.isnan(layer.values), np.nan, layer.values > 0)
    if np.isnan(picture).all():
        raise InputError("this point has no samples: its chains did not converge, or it has not been run")
    ax = style.prepare(ax)
    colours = ListedColormap(["white", style.DISTINCT[0]]).with_extremes(bad=style.GREY)
    extent = (-0.5, x.max() + 0.5, -0.5, y.max() + 0.5)
    ax.imshow(picture, colours, vmin=0, vmax=1, origin="lower", extent=extent, interpolation="nearest")
    ax.set(xlabel="x", ylabel="y")
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.grid(False)
    ax.spines[:].set_visible(True)
    style.set_title(ax, states.to_dataset(name="state"), *(f"{name} = 0" for name in further))
    return ax


def _natural_order(labels: list[Any]) -> list[int]:
    """Order labels that were sorted as text by their numbers, n2 before n10. Any other order is kept."""
    if not isinstance(labels[0], str) or labels != sorted(labels):
        return list(range(len(labels)))
    parts = [re.split(r"([0-9]+)", label) for label in labels]
    keys = [[float(part) if k % 2 else part for k, part in enumerate(label)] for label in parts]
    return sorted(range(len(labels)), key=keys.__getitem__)


def influence_decay(decay: xr.Dataset, hue: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the mean size of the influence against graph distance.

    Parameters
    ----------
    decay : xarray.Dataset
        What `slsweep.analysis.influence_decay` gave.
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
    >>> ds = slsweep.run({"model": model, "covariance": {}}, "ring_covariance.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.influence_decay(slsweep.analysis.influence_decay("ring_covariance.zarr"))
    """
    ax = _along(decay, "influence_size", "distance", hue, ax)
    if any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines):
        ax.set_yscale("log")
    ax.set_xlabel("graph distance")
    return ax


def spectrum(
    spectra: xr.Dataset, variable: str = "influence_spectrum", hue: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the eigenvalues of a matrix against their rank, with a band for the limits of sampled ones.

    Parameters
    ----------
    spectra : xarray.Dataset
        What `slsweep.analysis.spectra` gave.
    variable : {"influence_spectrum", "covariance_spectrum"}
        The spectrum to draw.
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
    >>> ds = slsweep.run({"model": model, "covariance": {}}, "ring_covariance.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.spectrum(slsweep.analysis.spectra("ring_covariance.zarr"))
    """
    check_variable(spectra, variable)
    ax = _along(spectra.assign_coords(mode=spectra["mode"] + 1), variable, "mode", hue, ax)
    ax.set_xlabel("rank of the eigenvalue")
    style.make_logarithmic(ax, "x", spectra["mode"].values + 1)
    if ax.get_ylim()[1] > 10:
        ax.set_yscale("symlog", linthresh=1)
    return ax


def _along(ds: xr.Dataset, variable: str, x: str, hue: str | None, ax: Axes | None) -> Axes:
    """Draw a variable against a whole-numbered dimension `x`, with a line for each value of `hue`."""
    check_variable(ds, variable)
    check_hue(ds, variable, hue)
    hue = hue or next((dim for dim in layout.swept_dims(ds) if dim != x), None)
    ds, ax = fix(layout.with_uncertainties(ds, [variable]).compute(), variable, (x, hue)), style.prepare(ax)
    check_results(ds, variable, hue=hue)
    for part, appearance in series(ds, hue):
        if part[variable].isnull().all():
            appearance["label"] = f"{appearance.get('label', '')} (missing)"
        (line,) = ax.plot(part[x], part[variable], lw=1.2, ms=3, **appearance)
        if f"{variable}_upper" in part and (part[f"{variable}_upper"] > part[variable]).any():
            limits = part[f"{variable}_lower"], part[f"{variable}_upper"]
            ax.fill_between(part[x], *limits, color=line.get_color(), alpha=0.2, lw=0)
    ax.set_ylabel(style.label(ds, variable))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.set_title(ax, ds)
    style.legend(ax)
    return ax
