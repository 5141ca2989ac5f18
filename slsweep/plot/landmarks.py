"""The theorems' thresholds, drawn over a figure."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from slsweep import thresholds
from slsweep.analysis import layout, proved_thresholds
from slsweep.analysis.theory import THRESHOLDS, regular_degree, strength
from slsweep.plot import style

_DASHES = dict(zip((*THRESHOLDS, "almeida_thouless"), (":", "-.", "--", "-", "-"), strict=True))
_HALO = [withStroke(linewidth=2.4, foreground="white", alpha=0.7)]
_INK = "#333333"
_UPRIGHT: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "right", "va": "top"}
_UPRIGHT |= {"fontsize": 8, "color": _INK, "path_effects": _HALO}
_SPREAD = np.linspace(0, 1, 40) ** 2

Line = tuple[str, dict[str, Any]]


def _lines(ds: xr.Dataset, control: str, other: str | None) -> Iterator[Line]:
    """Each threshold as a path: its values of `control` and, if that is swept, of the parameter `other`."""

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


def _merged(lines: Iterable[Line]) -> Iterator[tuple[list[str], str, dict[str, Any]]]:
    """Each path once, with its names and dashes: two theorems can have the same threshold."""
    names: dict[bytes, list[Line]] = {}
    for name, path in lines:
        names.setdefault(np.round(list(path.values()), 9).tobytes(), []).append((name, path))
    for same in names.values():
        yield [name for name, _ in same], _DASHES[same[-1][0]], same[0][1]


def _beyond(values: Any) -> Any:
    low, high = values.min(), values.max()
    return np.array([low / 8, high * 8] if style.is_geometric(values) else [2 * low - high, 2 * high - low])


def _field_boundaries(ds: xr.Dataset) -> Iterator[tuple[str, Any, Any]]:
    """Curves of β and field that start at zero field."""
    betas = strength(ds).values
    coldest = 1.3 * float(np.max(betas[np.isfinite(betas)], initial=0))
    if layout.word(ds, "family") == "sk" and coldest > 1:
        yield "almeida_thouless", *_almeida_thouless(coldest)
    elif (degree := regular_degree(ds)) is not None and degree.ndim == 0:
        start, antiferro = thresholds.tree_beta(degree.item()), layout.word(ds, "couplings") == "antiferro"
        if coldest > start:
            betas = start + (coldest - start) * _SPREAD
            yield (
                "tree_uniqueness",
                betas,
                np.array([thresholds.tree_field(degree.item(), b, antiferro) for b in betas]),
            )


@cache
def _almeida_thouless(coldest: float) -> tuple[Any, Any]:
    betas = 1 + (coldest - 1) * _SPREAD
    return betas, np.array([thresholds.almeida_thouless_field(beta) for beta in betas])


def _control(ds: xr.Dataset) -> str | None:
    return next((name for name in layout.CONTROLS if name in ds.coords and not layout.from_function(ds)), None)


def proved_limit(ds: xr.Dataset, x: str) -> Any:
    """Where along `x` the last theorem ends, or NaN: one place, or one for each degree."""
    if x != _control(ds):
        return np.nan
    last = np.fmax.reduce(proved_thresholds(ds).transpose("threshold", ...).values)
    return 1 / last if x == "temperature" else last


def _in_the_limit(ds: xr.Dataset, names: list[str]) -> bool:
    """Whether a threshold moves with the size. Those that only the degree sets do not."""
    return layout.word(ds, "graph") == "complete" or not {"dobrushin", "tree_uniqueness"} & set(names)


def mark_thresholds(ax: Axes, ds: xr.Dataset, x: str) -> None:
    """Labelled vertical lines, for those that fall within the axis."""
    control, (low, high) = _control(ds), ax.get_xlim()
    if control is None or x not in (control, "field"):
        return
    lines = _lines(ds, control, None) if x == control else _lines_in_field(ds)
    for names, dashes, path in _merged(lines):
        if low <= (place := float(path[x])) <= high:
            text = ", ".join(map(style.words, names)) + " (n → ∞)" * _in_the_limit(ds, names)
            ax.axvline(place, color=_INK, lw=0.8, ls=dashes, zorder=1.5)
            ax.annotate(text, (place, 0.985), (-1.5, 0), xycoords=ax.get_xaxis_transform(), **_UPRIGHT)


def _lines_in_field(ds: xr.Dataset) -> Iterator[Line]:
    for name, betas, fields in _field_boundaries(ds):
        field = np.interp(strength(ds), betas, fields, left=np.nan)
        yield from ((name, {"field": sign * field}) for sign in (-1, 1))


def trace_thresholds(ax: Axes, ds: xr.Dataset, x: str, y: str, edges: dict[str, Any]) -> None:
    """Curves over a map whose limits are set, on a light band that lifts them off dark cells.

    A degree is whole, so its threshold is a step that spans the cell between its `edges`.
    """
    control = _control(ds)
    if control not in (x, y):
        return
    labelled = set()
    for names, dashes, path in _merged(_lines(ds, control, y if x == control else x)):
        text = ", ".join(map(style.words, names))
        if "degree" in path:
            path = {control: path[control].repeat(2), "degree": edges["degree"].repeat(2)[1:-1]}
        (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
        finite = np.isfinite(path[x]) & np.isfinite(path[y])
        xs, ys = path[x][finite], path[y][finite]
        if xs.max() >= left and xs.min() <= right and ys.max() >= bottom and ys.min() <= top:
            ax.plot(xs, ys, color="white", alpha=0.75, lw=3)
            ax.plot(xs, ys, color="black", ls=dashes, lw=1.1, label=None if text in labelled else text)
            labelled.add(text)
