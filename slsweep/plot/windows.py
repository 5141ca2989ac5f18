"""The figure that shows how a study of many instances came to equilibrium."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.plot import style
from slsweep.plot.lines import draw_series, series
from slsweep.plot.slices import check_results, check_variable, fix
from slsweep.schema.quantities import WINDOW_DIM, WINDOWED
from slsweep.schema.variables import Status
from slsweep.store.reading import open_diagnostics, select


def equilibration(ds: xr.Dataset, variable: str = "order2", ax: Axes | None = None) -> Axes:
    """Draw a disorder average over time windows that double in length, with a curve for each size.

    The curves should be level at their right ends. Each instance runs only as long as it needs, and counts with its
    last window from then on. Bars are standard errors over the instances, and a dashed line is the mean of the values
    that were reported. The figure shows the coldest temperature, unless the selection fixes another.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep with 16 or more instances, as `slsweep.open` gives them, or a selection of them.
    variable : str
        One of `order2`, `energy`, `density` and `link_overlap`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "sk", "size": 48, "beta": [1.0, 2.0]}
    >>> sweep = {"instances": 16, "model": model, "equilibrium": {"ess": 100}}
    >>> ds = slsweep.run(sweep, "glass.zarr", workers=0, report=False)
    >>> ax = slsweep.plot.equilibration(ds, "energy")
    """
    check_variable(ds, variable)
    if variable not in WINDOWED:
        raise InputError(f"'{variable}' has no series of time windows; choose from {', '.join(WINDOWED)}")
    if not ds["equilibrium_status"].isin([Status.UNCONVERGED]).any():  # such points have windows and no values
        check_results(ds, variable, hue="instance")
    ds = fix(_at_coldest(ds), "equilibrium_status", ("size", "instance"))
    windows = _windows(ds, variable)
    ax = style.prepare(ax)
    ran = windows.notnull().any(WINDOW_DIM)
    table = xr.Dataset({"windows": windows, "reported": ds[variable].where(ran)}, attrs=ds.attrs).compute()
    for part, appearance in series(table, "size"):
        by_instance = part["windows"].transpose("instance", WINDOW_DIM)
        values = pd.DataFrame(by_instance.to_pandas()).dropna(how="all")
        if values.empty:
            continue
        values = values.dropna(axis="columns", how="all").ffill(axis="columns")
        curve = xr.Dataset({"mean": (WINDOW_DIM, values.mean()), "mean_err": (WINDOW_DIM, values.sem())})
        draw_series(ax, values.columns.to_numpy(), curve, "mean", appearance)
        if part["reported"].count() == len(values):  # a mean that left out the hard instances would be biased
            ax.axhline(float(part["reported"].mean()), color=appearance["color"], lw=0.8, ls="--")
    style.make_logarithmic(ax, "x", windows.dropna(WINDOW_DIM, how="all")[WINDOW_DIM].values)
    ax.set(xlabel="end of the window (sweeps)", ylabel=style.label(ds, variable))
    style.set_title(ax, ds)
    style.legend(ax, [Line2D([], [], color=style.GREY, lw=0.8, ls="--", label="reported")])
    return ax


def _at_coldest(ds: xr.Dataset) -> xr.Dataset:
    """Fix β or the fugacity at its largest value, or the temperature at its smallest."""
    for key in (key for key in layout.CONTROLS if key in ds.dims):
        ds = ds.isel({key: (np.argmin if key == "temperature" else np.argmax)(ds[key].values)})
    return ds


def _windows(ds: xr.Dataset, variable: str) -> xr.DataArray:
    """Read the series of the selected points from the diagnostics of their store."""
    name = f"window_{variable}"
    diagnostics = open_diagnostics(ds.encoding["source"]) if "source" in ds.encoding else {}
    if name in diagnostics and "instance" in ds.dims:
        points = {dim: ds[dim].values.tolist() for dim in ds.attrs["model_dims"].split()}
        windows = select(diagnostics[name], points).compute()
        if windows.notnull().any():
            return windows
    raise InputError(
        "these points have no series of time windows. A store keeps one where 16 or more instances ran on "
        "tempering ladders, and the figure needs the Dataset that slsweep.open gives, with its instances"
    )
