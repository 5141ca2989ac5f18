"""The measured transition, drawn over a figure."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from slsweep.analysis import layout
from slsweep.analysis.summary import can_locate, some_transitions, with_error
from slsweep.plot import style

_MOST_ROWS = 16


def measured(ds: xr.Dataset, along: str) -> xr.Dataset | None:
    """The transitions, if there are any."""
    if along not in layout.swept_dims(ds) or not can_locate(ds):
        return None
    found = some_transitions(ds, _MOST_ROWS, along)
    return found if found["critical"].notnull().any() else None


def mark_transition(ax: Axes, found: xr.Dataset | None) -> None:
    if found is not None:
        critical, error = found["critical"].item(), found["critical_err"].item()
        name = style.symbol(found, found.attrs["along"])
        ax.axvline(
            critical, color="black", lw=1.4, zorder=1.6, label=f"measured {name}$_c$\n{with_error(critical, error)}"
        )
        limits = ax.get_xlim()
        ax.axvspan(critical - error, critical + error, color="black", alpha=0.12, lw=0)
        ax.set_xlim(limits)


def trace_transition(ax: Axes, found: xr.Dataset | None, x: str, y: str) -> None:
    if found is not None:
        along = found.attrs["along"]
        other = found[y if x == along else x].values
        critical, error = (np.broadcast_to(found[name].values, other.shape) for name in ("critical", "critical_err"))
        where: dict[str, Any]
        where = {"x": critical, "y": other, "xerr": error} if x == along else {"x": other, "y": critical, "yerr": error}
        limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
        ax.errorbar(
            **where, fmt="o", ms=5.5, color="black", mfc="white", capsize=2, zorder=5, label="measured transition"
        )
        ax.set(**limits)
