"""The figures of the report, as PNG text to embed."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from slsweep.analysis import layout
from slsweep.analysis.structure import has_symmetry
from slsweep.errors import InputError
from slsweep.plot import KINDS, style
from slsweep.plot.slices import averaged, chosen_variable

_CURVES = ("energy", "specific_heat", "density", "susceptibility", "chi_sg")
_MOST_PANELS = 3
_DPI = 130
_PHASE_CAPTION = "Black marks a phase transition. A broken blue line shows only where a theorem's condition ends."

PlannedFigure = tuple[str, str, xr.Dataset, dict[str, Any], str]


@dataclass(frozen=True)
class Picture:
    png: str
    caption: str


def gallery(ds: xr.Dataset) -> dict[str, list[Picture]]:
    """The pictures of each part of the page."""
    pictures: dict[str, list[Picture]] = {}
    ax = None
    for part, kind, data, options, caption in _planned_figures(ds):
        ax = ax or style.blank(layout=None, dpi=_DPI)
        try:
            KINDS[kind](data, ax=ax, **options)
        except InputError:  # the store has nothing for this figure, so the next one reuses the empty axes
            continue
        pictures.setdefault(part, []).append(Picture(_png(ax), caption))
        ax = None
    return pictures


def _png(ax: Axes) -> str:
    """Return the figure as base64 text. Fixed margins are used where they can be, since a layout engine is slow."""
    figure: Any = ax.figure
    if ax.images or len(figure.axes) > 1:
        figure.tight_layout(pad=0.4)
    else:
        key = ax.get_legend()
        beside = key.get_window_extent().width / figure.bbox.width if key else 0
        figure.subplots_adjust(left=0.125, bottom=0.11, top=0.94, right=max(0.98 - beside, 0.5))
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 2})
    return base64.b64encode(image.getvalue()).decode()


def _planned_figures(ds: xr.Dataset) -> Iterator[PlannedFigure]:
    """Yield the figures to try: each one's part of the page, kind, data, options and caption."""
    swept, sizes = layout.swept_dims(ds), ds.sizes.get("size", 1)
    if swept or sizes > 1:
        yield "phase", "phase", ds, {}, _PHASE_CAPTION
        if len(swept) > 1:
            yield "phase", "phase", ds, {"variable": "phase"}, "The ordered and disordered phases, and their boundary."
        if len(swept) > 1 and sizes >= 3:
            name = "eta" if "eta" in ds else chosen_variable(ds, None)
            yield (
                "phase",
                "phase",
                ds,
                {"variable": name},
                f"The same plane, showing the {style.label(ds, name)} at the largest size.",
            )
        if swept and sizes > 1:
            few = layout.thinned(ds, swept[1:], _MOST_PANELS)
            for line in (few.isel(index) for index in layout.rows(few, swept[1:])):
                if not has_symmetry(averaged(line, "magnetization")).all():
                    continue  # a crossing would mean nothing
                yield (
                    "transitions",
                    "binder",
                    line,
                    {},
                    "The Binder cumulants, which cross where there is a transition.",
                )
                yield "transitions", "xi", line, {}, "The correlation lengths over the side, which also cross there."
                yield "transitions", "collapse", line, {}, "If the fit is good, all sizes fall on one curve here."
        for name in _CURVES:
            if name in ds and (name != "chi_sg" or layout.word(ds, "order_parameter") == "overlap"):
                yield "curves", "curves", ds, {"variable": name}, f"The {style.label(ds, name)}, with standard errors."
        yield "covariance", "bounds", ds, {"variable": "eta"}, "Spectral independence and the proved bounds on it."
        yield "covariance", "bounds", ds, {}, "The norm of the covariance and the proved bounds on it."
        yield "mixing", "relaxation", ds, {}, "The relaxation time, and the bracket on the mixing time."
    if "source" in ds.encoding:
        for name in ("order2", "density" if "density" in ds else "energy"):
            caption = "The disorder average in time windows that double, which is level once the chains have settled."
            yield "curves", "equilibration", ds, {"variable": name}, caption
        yield "covariance", "influence", ds, {}, "The influence matrix at one point."
    yield "mixing", "mixing", ds, {}, "The distance from equilibrium lies within each band."
    yield "quench", "quench", ds, {}, "The energy or the density after the start, with standard errors."
    yield "quench", "quench", ds, {"variable": "quench_order"}, "The order parameter after the start."
    yield "quench", "memory", ds, {}, "The overlap with the state at each waiting time."
    for scheme in range(ds.sizes.get("scheme", 0)):
        yield (
            "localization",
            "localization",
            ds.isel(scheme=[scheme]),
            {},
            "The posterior covariance along typical paths.",
        )
    if "tilted_cov_norm_lower" in ds:
        yield "worst", "worst", ds, {}, "The covariance on typical paths, under the worst tilt found, and as proved."
