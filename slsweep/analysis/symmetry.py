"""Whether an order parameter can show a transition at all."""

import numpy as np
import xarray as xr

from slsweep.analysis.layout import from_function, word


def _by_sublattices(ds: xr.Dataset) -> xr.DataArray:
    """Where the order parameter is an imbalance between sublattices."""
    return ~ds.coords.get("order_parameter", xr.DataArray("magnetization")).isin(["magnetization", "overlap"])


def has_symmetry(mean: xr.Dataset) -> xr.DataArray:
    """Where the order parameter vanishes by symmetry until a transition breaks it, given means over instances."""
    if word(mean, "family") == "mixture":
        return xr.DataArray(False)
    flip_alone = ~_by_sublattices(mean)
    if not from_function(mean):  # most of a tree's sites are leaves, so nothing exchanges its sublattices
        flip_alone = flip_alone | ((mean.coords.get("graph", "") == "tree") & (mean.coords.get("degree", 0) > 2))
    if word(mean, "family") == "hardcore":
        return ~flip_alone
    if from_function(mean) and "magnetization" in mean:
        return ~(flip_alone & (abs(mean["magnetization"]) > 5 * mean["magnetization_err"] + 1e-9).any("size"))
    return ~(flip_alone & (mean.coords.get("field", 0) != 0))


def may_be_lopsided(mean: xr.Dataset) -> xr.DataArray:
    """Where a user's sublattices may be unequal, and so differ without any order. Flipping all spins rules that out."""
    if not from_function(mean):
        return xr.DataArray(False)
    flips = (mean["magnetization"].fillna(0) == 0).all("size") if "magnetization" in mean else np.False_
    return _by_sublattices(mean) & ~flips
