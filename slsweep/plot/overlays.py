"""What is drawn over a figure: the theorems' thresholds, and the measured transition."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from slsweep import thresholds
from slsweep.analysis import layout, proved_thresholds
from slsweep.analysis.summary import can_locate, some_transitions, with_error
from slsweep.analysis.theory import THRESHOLDS, regular_degree, strength
from slsweep.plot import style

# A solid black line is a phase boundary. Where a theorem's condition ends nothing happens to the model, so that is
# drawn broken, and in the hue of the regime "proved fast".
_BOUNDARY: dict[str, Any] = {"color": "black", "ls": "-"}
_THEOREM_BLUE = "#1F5F8B"
_DASHES = dict(zip(THRESHOLDS, (":", "-.", "--", (0, (8, 2))), strict=True))
_HALO = [withStroke(linewidth=2.4, foreground="white", alpha=0.7)]
_VERTICAL_TEXT: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "right", "va": "top"}
_VERTICAL_TEXT |= {"fontsize": 8, "path_effects": _HALO}
_DENSE_AT_START = np.linspace(0, 1, 40) ** 2  # a boundary in a field is steepest where it leaves zero field
_MOST_ROWS = 16

Overlay = tuple[str, dict[str, Any]]


def _lines(ds: xr.Dataset, control: str, other: str | None) -> Iterator[Overlay]:
    """Yield each threshold as a path through the values of `control` and, in a map, of the parameter `other`."""

    def units(beta: Any) -> Any:
        return 1 / beta if control == "temperature" else beta

    for name, limit in zip(THRESHOLDS, proved_thresholds(ds).transpose("threshold", ...), strict=True):
        if not np.isfinite(limit).any():
            continue
        if other is None or other in limit.dims:
            yield name, {control: units(limit.values), **({other: ds[other].values} if other else {})}
        else:
            yield name, {control: np.full(2, units(limit.item())), other: _beyond(ds[other].values)}
    if "field" in ds.coords and (other == "field" or ds["field"].ndim == 0):
        for name, betas, fields in _field_boundaries(ds):
            if other == "field":
                yield name, {control: units(np.r_[betas[::-1], betas]), other: np.r_[-fields[::-1], fields]}
            elif name == "almeida_thouless" and other is None:
                yield name, {control: units(np.interp(abs(ds["field"].item()), fields, betas, right=np.nan))}


def _merged(lines: Iterable[Overlay]) -> Iterator[tuple[list[str], dict[str, Any], dict[str, Any]]]:
    """Yield each path once, with the names of all the theorems that have this threshold, and its colour and dashes."""
    names: dict[bytes, list[Overlay]] = {}
    for name, path in lines:
        names.setdefault(np.round(list(path.values()), 9).tobytes(), []).append((name, path))
    for same in names.values():
        last = same[-1][0]
        look = {"color": _THEOREM_BLUE, "ls": _DASHES[last]} if last in THRESHOLDS else _BOUNDARY
        yield [name for name, _ in same], look, same[0][1]


def _beyond(values: Any) -> Any:
    """Return two values that lie well outside the range of `values`, so that a line between them spans the axes."""
    low, high = values.min(), values.max()
    return np.array([low / 8, high * 8] if style.is_geometric(values) else [2 * low - high, 2 * high - low])


def _field_boundaries(ds: xr.Dataset) -> Iterator[tuple[str, Any, Any]]:
    """Yield the boundaries that depend on the field, each as its name, its values of β and its fields."""
    betas = strength(ds).values
    coldest = 1.3 * float(np.max(betas[np.isfinite(betas)], initial=0))
    if layout.word(ds, "family") == "sk" and coldest > 1:
        yield "almeida_thouless", *_almeida_thouless(coldest)
    elif (degree := regular_degree(ds)) is not None and degree.ndim == 0:
        start, antiferro = thresholds.tree_beta(degree.item()), layout.word(ds, "couplings") == "antiferro"
        if coldest > start:
            betas = start + (coldest - start) * _DENSE_AT_START
            yield (
                "tree_uniqueness",
                betas,
                np.array([thresholds.tree_field(degree.item(), b, antiferro) for b in betas]),
            )


@cache
def _almeida_thouless(coldest: float) -> tuple[Any, Any]:
    betas = 1 + (coldest - 1) * _DENSE_AT_START
    return betas, np.array([thresholds.almeida_thouless_field(beta) for beta in betas])


def _control(ds: xr.Dataset) -> str | None:
    """Return the name of β, the temperature or the fugacity. The keys of a user's function may mean anything."""
    return next((name for name in layout.CONTROLS if name in ds.coords and not layout.from_function(ds)), None)


def proved_limit(ds: xr.Dataset, x: str) -> Any:
    """Return where along `x` the theorem that reaches furthest ends, or NaN. It may depend on the degree."""
    if x != _control(ds):
        return np.nan
    last = np.fmax.reduce(proved_thresholds(ds).transpose("threshold", ...).values)
    return 1 / last if x == "temperature" else last


def _in_the_limit(ds: xr.Dataset, names: list[str]) -> bool:
    """Return whether a threshold holds only as n → ∞. One that the degree alone sets holds at every size."""
    return layout.word(ds, "graph") == "complete" or not {"dobrushin", "tree_uniqueness"} & set(names)


def mark_thresholds(ax: Axes, ds: xr.Dataset, x: str) -> list[Line2D]:
    """Draw a labelled vertical line for each threshold within the axis, and return what the legend says of them."""
    control, (low, high) = _control(ds), ax.get_xlim()
    if control is None or x not in (control, "field"):
        return []
    keys = []
    lines = _lines(ds, control, None) if x == control else _lines_in_field(ds)
    for names, look, path in _merged(lines):
        if low <= (place := float(path[x])) <= high:
            text = ", ".join(map(style.words, names)) + " (n → ∞)" * _in_the_limit(ds, names)
            ax.axvline(place, lw=0.8, zorder=1.5, **look)
            top = ax.get_xaxis_transform()
            ax.annotate(text, (place, 0.985), (-1.5, 0), xycoords=top, color=look["color"], **_VERTICAL_TEXT)
            if look is not _BOUNDARY:
                keys = [Line2D([], [], color=_THEOREM_BLUE, ls="--", lw=0.8, label="a theorem's\ncondition ends")]
    return keys


def _lines_in_field(ds: xr.Dataset) -> Iterator[Overlay]:
    for name, betas, fields in _field_boundaries(ds):
        field = np.interp(strength(ds), betas, fields, left=np.nan)
        yield from ((name, {"field": sign * field}) for sign in (-1, 1))


def trace_thresholds(ax: Axes, ds: xr.Dataset, x: str, y: str, edges: dict[str, Any]) -> None:
    """Draw the thresholds as curves over a map, each on a white band so that it shows on dark cells.

    Degrees are whole numbers, so the threshold of one is drawn as a step across its cell, between its `edges`.
    """
    control = _control(ds)
    if control not in (x, y):
        return
    labelled = set()
    for names, look, path in _merged(_lines(ds, control, y if x == control else x)):
        text = ", ".join(map(style.words, names)) + (" line" if look is _BOUNDARY else "\ncondition ends")
        if "degree" in path:
            path = {control: path[control].repeat(2), "degree": edges["degree"].repeat(2)[1:-1]}
        (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
        finite = np.isfinite(path[x]) & np.isfinite(path[y])
        xs, ys = path[x][finite], path[y][finite]
        if xs.max() >= left and xs.min() <= right and ys.max() >= bottom and ys.min() <= top:
            ax.plot(xs, ys, color="white", alpha=0.75, lw=3)
            ax.plot(xs, ys, lw=1.1, label=None if text in labelled else text, **look)
            labelled.add(text)


def measured_transitions(ds: xr.Dataset, along: str) -> xr.Dataset | None:
    """Return the result of `transitions`, or None if it has no critical point to draw."""
    if along not in layout.swept_dims(ds) or not can_locate(ds):
        return None
    found = some_transitions(ds, _MOST_ROWS, along)
    return found if found["critical"].notnull().any() else None


def mark_transition(ax: Axes, found: xr.Dataset | None) -> None:
    """Draw one critical point as a vertical line, with a band for its error."""
    if found is not None:
        critical, error = found["critical"].item(), found["critical_err"].item()
        name = style.symbol(found, found.attrs["along"])
        ax.axvline(
            critical, color="black", lw=1.4, zorder=1.6, label=f"measured {name}$_c$\n{with_error(critical, error)}"
        )
        limits = ax.get_xlim()
        ax.axvspan(critical - error, critical + error, color="black", alpha=0.12, lw=0)
        ax.set_xlim(limits)


def trace_transition(ax: Axes, found: xr.Dataset | None, x: str, y: str, joined: bool = False) -> None:
    """Draw the critical points on a map of two parameters, with their error bars."""
    if found is not None:
        along = found.attrs["along"]
        other = found[y if x == along else x].values
        critical, error = (np.broadcast_to(found[name].values, other.shape) for name in ("critical", "critical_err"))
        where: dict[str, Any]
        where = {"x": critical, "y": other, "xerr": error} if x == along else {"x": other, "y": critical, "yerr": error}
        limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
        label = None if "measured transition" in ax.get_legend_handles_labels()[1] else "measured transition"
        line = "-" if joined else ""
        ax.errorbar(
            **where, fmt=f"o{line}", lw=1.2, ms=5.5, color="black", mfc="white", capsize=2, zorder=5, label=label
        )
        ax.set(**limits)
