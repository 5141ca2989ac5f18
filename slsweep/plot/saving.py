"""One figure of a store, by the name of its kind."""

import inspect
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib import rc_context
from matplotlib.axes import Axes

from slsweep import analysis
from slsweep import store as stores
from slsweep.analysis import layout
from slsweep.errors import InputError
from slsweep.output import File, checked, replacing
from slsweep.plot import brackets, finite_size, lines, localization, phases, quench, sites, style
from slsweep.plot.slices import check_results, fix
from slsweep.plot.windows import equilibration
from slsweep.schema.parsing import suggestion
from slsweep.store.reading import select


def _regimes(ds: xr.Dataset, x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    return phases.phase_diagram(ds, "regime", x, y, ax)


def _selection(ds: xr.Dataset, several: bool = False) -> dict[str, Any]:
    """Choose a point whose matrices were stored or, with `several`, a few along the first swept parameter."""
    layout.require(ds, "eta", "covariance")
    stored = stores.open_all_matrices(ds.encoding["source"]).values()
    if not stored:
        check_results(ds, "eta", hue="instance")
        raise InputError("the store has no matrices; they come from [covariance], as its key `matrices` says")
    sites = [matrices.sizes["site_i"] for matrices in stored]
    free = layout.swept_dims(ds)[:1] if several else []
    point = layout.thinned(fix(ds.assign(eta=ds["eta"].where(ds["n_sites"].isin(sites))), "eta", free), free, 6)
    return {key: point[key].values.tolist() for key in ds.attrs["model_dims"].split()}


def _influence(ds: xr.Dataset, variable: str = "influence", ax: Axes | None = None) -> Axes:
    return sites.influence_map(stores.open_matrices(ds.encoding["source"], **_selection(ds)), variable, ax)


def _decay(ds: xr.Dataset, ax: Axes | None = None) -> Axes:
    return sites.influence_decay(analysis.influence_decay(ds.encoding["source"], **_selection(ds, True)), ax=ax)


def _spectrum(ds: xr.Dataset, variable: str = "influence_spectrum", ax: Axes | None = None) -> Axes:
    return sites.spectrum(analysis.spectra(ds.encoding["source"], **_selection(ds, True)), variable, ax=ax)


KINDS: dict[str, Callable[..., Axes]] = {
    "phase": phases.phase_diagram,
    "regimes": _regimes,
    "binder": finite_size.binder_crossings,
    "xi": finite_size.xi_crossings,
    "collapse": finite_size.collapse,
    "curves": lines.curves,
    "equilibration": equilibration,
    "bounds": brackets.covariance_bounds,
    "mixing": brackets.mixing_brackets,
    "relaxation": brackets.mixing_times,
    "quench": quench.quench_curves,
    "memory": quench.quench_memory,
    "localization": brackets.localization_paths,
    "worst": localization.worst_tilts,
    "influence": _influence,
    "decay": _decay,
    "spectrum": _spectrum,
}


def _typed(ds: xr.Dataset, key: str, value: Any) -> Any:
    """Turn text from the command line into a number. With decimals, it means the stored value that rounds to it."""
    if not isinstance(value, str):
        return value
    try:
        number, last = float(value), Decimal(value).as_tuple().exponent
    except (ValueError, ArithmeticError):
        return value
    if key not in ds.coords or ds[key].dtype.kind != "f" or isinstance(last, str) or last >= 0:
        return number
    near = [stored for stored in ds[key].values.ravel().tolist() if round(stored, -last) == number]
    return near[0] if len(near) == 1 else number


def save(
    store: File,
    out: File,
    kind: str = "phase",
    *,
    variable: str | None = None,
    x: str | None = None,
    y: str | None = None,
    hue: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Path:
    """Write one figure of a store to a file.

    Parameters
    ----------
    store : str or pathlib.Path
        The path or URL of a store.
    out : str or pathlib.Path
        The file to write, which ends in .png, .pdf or .svg.
    kind : str
        A key of `slsweep.plot.KINDS`.
    variable, x, y, hue : str, optional
        The arguments of the function that draws this kind of figure.
    where : mapping, optional
        Values at which to fix dimensions, such as {"size": 32}.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> slsweep.plot.save("curie_weiss.zarr", "binder.pdf", "binder").name
    'binder.pdf'
    """
    path = checked(out, (".png", ".pdf", ".svg"))
    if kind not in KINDS:
        raise InputError(f"unknown kind of figure '{kind}'; {suggestion(kind, KINDS)}")
    options = {"variable": variable, "x": x, "y": y, "hue": hue}
    given = {key: value for key, value in options.items() if value is not None}
    if unused := given.keys() - inspect.signature(KINDS[kind]).parameters.keys():
        raise InputError(f"a figure of kind '{kind}' takes no {' or '.join(sorted(unused))}")
    whole = stores.open(store)
    ds = select(whole, {key: _typed(whole, key, value) for key, value in (where or {}).items()})
    ds.attrs = ds.attrs | {"fixed": tuple(dim for dim in whole.dims if dim not in ds.dims)}  # for the title
    ax = KINDS[kind](ds, ax=style.blank(), **given)
    with replacing(path) as draft, rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        ax.figure.savefig(draft, dpi=200)  # type: ignore[union-attr]
    return path
