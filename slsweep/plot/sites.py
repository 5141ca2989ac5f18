"""Figures from the stored matrices."""

import re
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.plot import style
from slsweep.plot.lines import series
from slsweep.plot.slices import check_hue, check_results, check_variable, fix

_MOST_LABELS = 24


def influence_map(matrices: xr.Dataset, variable: str = "influence", ax: Axes | None = None) -> Axes:
    """One `influence` or `covariance` matrix, from `open_matrices`, as a heat map."""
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
    style.entitle(ax, matrices)
    return ax


def _natural_order(labels: list[Any]) -> list[int]:
    """Labels that were sorted as text go by their numbers: n2 before n10. Any other order is the user's, and stays."""
    if not isinstance(labels[0], str) or labels != sorted(labels):
        return list(range(len(labels)))
    parts = [re.split(r"([0-9]+)", label) for label in labels]
    keys = [[float(part) if k % 2 else part for k, part in enumerate(label)] for label in parts]
    return sorted(range(len(labels)), key=keys.__getitem__)


def influence_decay(decay: xr.Dataset, hue: str | None = None, ax: Axes | None = None) -> Axes:
    """The result of `analysis.influence_decay`, for each value of `hue`."""
    ax = _along(decay, "influence_size", "distance", hue, ax)
    if any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines):
        ax.set_yscale("log")
    ax.set_xlabel("graph distance")
    return ax


def spectrum(
    spectra: xr.Dataset, variable: str = "influence_spectrum", hue: str | None = None, ax: Axes | None = None
) -> Axes:
    """The result of `analysis.spectra`, for each value of `hue`."""
    check_variable(spectra, variable)
    ax = _along(spectra.assign_coords(mode=spectra["mode"] + 1), variable, "mode", hue, ax)
    ax.set_xlabel("rank of the eigenvalue")
    style.make_logarithmic(ax, "x", spectra["mode"].values + 1)
    if ax.get_ylim()[1] > 10:
        ax.set_yscale("symlog", linthresh=1)
    return ax


def _along(ds: xr.Dataset, variable: str, x: str, hue: str | None, ax: Axes | None) -> Axes:
    check_variable(ds, variable)
    check_hue(ds, variable, hue)
    hue = hue or next((dim for dim in layout.swept_dims(ds) if dim != x), None)
    ds, ax = fix(ds[[variable]].compute(), variable, (x, hue)), style.prepare(ax)
    check_results(ds, variable, hue=hue)
    for part, look in series(ds, hue):
        if part[variable].isnull().all():
            look["label"] = f"{look.get('label', '')} (missing)"
        ax.plot(part[x], part[variable], lw=1.2, ms=3, **look)
    ax.set_ylabel(style.label(ds, variable))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.entitle(ax, ds)
    style.legend(ax)
    return ax
