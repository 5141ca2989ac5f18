"""Colours, labels and axes. The colours, Okabe and Ito's and viridis, are safe for colour-blind readers."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from slsweep.analysis import layout

DISTINCT = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP<>"
DASHES = ("-", "--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 3)))
GREY = "#6E6E6E"
REGIME_COLOURS = {
    "proved_fast": "#9CC7E2",
    "fast": "#D5EBF8",
    "critical": "#F8F0A0",
    "slow": "#F0BE9C",
    "unresolved": "white",
}
PHASE_COLOURS = {"disordered": "#D5EBF8", "unresolved": "white", "ordered": "#F0BE9C"}
NOT_REQUESTED = "#F1F1F1"
MISSING: dict[str, Any] = {"facecolor": "#E4E4E4", "edgecolor": "#9A9A9A", "hatch": "xxx", "linewidth": 0}

_SYMBOLS = {"beta": "β", "temperature": "T", "fugacity": "λ", "field": "h", "degree": "Δ", "negative_fraction": "p"}
_NAMES = {
    "beta": "inverse temperature β",
    "temperature": "temperature T",
    "fugacity": "fugacity λ",
    "field": "field h",
    "degree": "degree Δ",
    "order": "order parameter",
    "susceptibility": "susceptibility n·Var(|{o}|)",
    "structure_factor": "structure factor n⟨{o}²⟩",
    "field_susceptibility": "susceptibility ∂m/∂h = βn·Var(m)",
    "cov_norm": "‖Cov‖",
    "t_rel": "relaxation time",
    "path_cov_norm": "mean ‖Cov‖ of the posterior",
}
_ORDER_SYMBOLS = {"magnetization": "m", "overlap": "q"}
_PROPER = {
    "almeida_thouless": "de Almeida–Thouless",
    "dobrushin": "Dobrushin",
    "gaussian": "Gaussian",
    "glauber": "Glauber",
    "ising": "Ising",
    "restricted_gaussian": "restricted Gaussian",
    "sk": "SK",
    "swendsen_wang": "Swendsen–Wang",
    "trickle_down": "trickle-down",
}
LOGARITHMIC = (
    "eta",
    "cov_norm",
    "chi_sg",
    "structure_factor",
    "field_susceptibility",
    "susceptibility",
    "t_rel",
    "t_mix_lower",
    "t_mix_upper",
    "gap",
    "gap_upper",
    "path_cov_norm",
    "path_eta",
)
_VARIATIONS = ("negative_fraction", "dilution", "random_field", "next_coupling", "aspect", "dimension")
_LONGEST_NAME = 32
_PAGE: dict[str, Any] = {"figsize": (6.8, 4.2), "layout": "constrained"}


def blank(**options: Any) -> Axes:
    """Return axes that pyplot does not know of, for figures that go straight to a file."""
    return Figure(**_PAGE | options).add_subplot()


def prepare(ax: Axes | None) -> Axes:
    """Give the axes the package's style and return them, after making a new figure if there are none."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(**_PAGE).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    return ax


def plain(text: Any) -> str:
    """Escape a user's text, so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def words(name: Any) -> str:
    """Return a stored name as it is written in prose."""
    return _PROPER.get(name) or plain(name).replace("_", " ")


def symbol(ds: xr.Dataset, name: str) -> str:
    if name == "size":
        graph = layout.word(ds, "graph")
        return "L" if layout.lattice_dimension(ds) or graph == "hypercubic" else "depth" if graph == "tree" else "n"
    return _SYMBOLS.get(name, words(name))


def length(ds: xr.Dataset) -> tuple[str, str]:
    """The coordinate that exponents refer to, and its symbol."""
    return ("size", "L") if layout.lattice_dimension(ds) else ("n_sites", "n")


def label(ds: xr.Dataset, name: str) -> str:
    """Return the axis label of a variable or a key, with its units if it is a time or a rate."""
    if name == "order" and (kind := layout.word(ds, "order_parameter")):
        return f"order parameter ({words(kind).replace(' sublattice', '-sublattice')})"
    if name == "size":
        return f"size {symbol(ds, name)}"
    order = _ORDER_SYMBOLS.get(layout.word(ds, "order_parameter"), "o")
    text = _NAMES[name].format(o=order) if name in _NAMES else ds[name].attrs.get("long_name", name)
    units = ds[name].attrs.get("units", "1")
    return plain(f"{text} ({units})" if "sweep" in units else text)


def setting(ds: xr.Dataset, name: str, value: Any) -> str:
    """Return a label such as "β = 0.4" for one value of a dimension."""
    if name == "instance" and "file" in ds.coords:
        file = str((ds["file"].sel(instance=value) if ds["file"].ndim else ds["file"]).item())
        return plain(file if len(file) <= _LONGEST_NAME else "…" + file[-_LONGEST_NAME:])
    return words(value) if isinstance(value, str) else f"{symbol(ds, name)} = {value:.10g}"


def set_title(ax: Axes, ds: xr.Dataset, *also: str) -> None:
    """Title the axes with the model, and with the values that the figure holds fixed."""
    family, couplings = layout.word(ds, "family"), layout.word(ds, "couplings")
    one_file = "file" in ds.coords and ds["file"].ndim == 0
    parts = [words(family), setting(ds, "instance", None) if one_file else words(layout.word(ds, "graph"))]
    parts.append("open boundary" if layout.word(ds, "boundary") == "open" else "")
    parts.append("" if couplings == ("gaussian" if family == "sk" else "ferro") else words(couplings))
    fixed = ds.attrs.get("fixed", ())
    for name in dict.fromkeys((*layout.CONTROLS, "field", "degree", *_VARIATIONS, "size", "instance", *fixed)):
        if name not in ds.coords or ds[name].ndim or (name == "instance" and one_file):
            continue
        if name != "field" or name in fixed or ds[name] != 0:
            parts.append(setting(ds, name, ds[name].item()))
    if "n_instances" in ds and (most := int(ds["n_instances"].max())) > 1:
        fewest = int(ds["n_instances"].where(ds["n_instances"] > 0).min())
        parts.append(f"{most} instances" if fewest == most else f"{fewest} to {most} instances")
    ax.set_title(", ".join(filter(None, (*parts, *also))), loc="left", fontsize=10)


def series_colours(values: xr.DataArray) -> list[Any]:
    """Ordered colours for numbers, darkest last, and distinct ones for words."""
    if values.dtype.kind not in "if":
        return [DISTINCT[k % len(DISTINCT)] for k in range(values.size)]
    return list(colormaps["viridis"](np.linspace(0, 0.8, values.size)[::-1]))


def is_geometric(values: Any) -> bool:
    """Whether a grid is more even on a logarithmic axis."""
    values = np.asarray(values, float)
    if len(values) < 3 or values.min() <= 0 or values.max() < 3 * values.min():
        return False
    linear, logarithmic = np.diff(values), np.diff(np.log(values))
    return bool(logarithmic.std() / logarithmic.mean() < linear.std() / linear.mean())


def make_logarithmic(ax: Axes, which: str, values: Any) -> None:
    """Make an axis logarithmic. If it spans few decades, its ticks are plain numbers."""
    axis, (low, high) = getattr(ax, f"{which}axis"), np.log10([values.min(), values.max()])
    if huge := high > 100:  # matplotlib's own margins and ticks would overflow
        margin = 0.04 * (high - low) + 0.3
        ax.set(**{f"{which}lim": (10 ** (low - margin), 10 ** min(high + margin, 308))})
    ax.set(**{f"{which}scale": "log"})
    if huge:
        decades = MaxNLocator(6, integer=True).tick_values(low, high)
        axis.set_major_locator(FixedLocator([10.0**decade for decade in decades if decade <= 308]))
        axis.set_minor_locator(FixedLocator([]))
    elif values.max() < 300 * values.min():
        within_a_decade = values.max() < 8 * values.min()
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8) if within_a_decade else (1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


def scale_axis(ax: Axes, which: str, ds: xr.Dataset, name: str) -> None:
    """Label a parameter's axis, and space it as the grid is."""
    axis, values = getattr(ax, f"{which}axis"), ds[name].values
    axis.set_label_text(label(ds, name))
    if is_geometric(values):
        make_logarithmic(ax, which, values)
    if values.dtype.kind == "i" and len(values) <= 12:
        axis.set_ticks(values)


def note(text: str) -> Line2D:
    """Return a line of text for a legend, with no symbol beside it."""
    return Line2D([], [], ls="", label=text)


def legend(ax: Axes, extra: list[Any] | None = None, **place: Any) -> None:
    """Put the legend beside the axes, where it hides nothing."""
    handles = [*ax.get_legend_handles_labels()[0], *(extra or [])]
    if handles:
        place = place or {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        ax.legend(handles=handles, frameon=False, fontsize=8.5, borderaxespad=0, **place)
