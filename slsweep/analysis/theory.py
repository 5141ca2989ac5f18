"""The theorems' thresholds for the graphs of a sweep, in the limit of large size."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from slsweep import thresholds
from slsweep.analysis.layout import check_dataset, from_function, word

THRESHOLDS = ("spectral", "trickle_down", "dobrushin", "tree_uniqueness")
_LATTICES = {"cycle": 2, "path": 2, "honeycomb": 3, "square": 4, "triangular": 6, "cubic": 6}
_SOURCES = ("family", "graph", "couplings", "degree")
# A bound counts as constant if the largest size keeps this share of it. A gap that falls as 1/n keeps a half when n
# doubles, and one that falls as 1/√n keeps 0.71.
_STEADY = 0.9
_ABSENT = {"degree": 0, "field": math.nan, "fugacity": math.nan}


@dataclass(frozen=True)
class _Graph:
    """Bounds that hold at every size: the degree, and the ends of the spectrum of the adjacency matrix."""

    degree: float
    low: float
    high: float


def _graph(name: str, degree: float) -> _Graph | None:
    if name in _LATTICES:
        degree = _LATTICES[name]
        return _Graph(degree, -3 if name == "triangular" else -degree, degree)
    bulk = 2 * math.sqrt(max(degree - 1, 1))
    ends = {"random_regular": (-bulk, degree), "random_bipartite": (-degree, degree), "tree": (-bulk, bulk)}
    return _Graph(degree, *ends[name]) if name in ends else None


def _limits(family: str, graph: str, couplings: str, degree: float) -> list[float]:
    """Return the limits in the order of THRESHOLDS. There are none if the degrees or couplings are unbounded."""
    nan = math.nan
    if family == "sk":
        return [*_spectral(-2, 2), nan, nan]
    if family == "ising" and graph == "complete" and couplings in ("ferro", "antiferro"):
        return [*(_spectral(0, 1) if couplings == "ferro" else _spectral(-1, 0)), 1.0, nan]
    known = _graph(graph, degree)
    if known is None or couplings == "gaussian":
        return [nan] * len(THRESHOLDS)
    if family == "hardcore":
        spectral, dobrushin = (
            thresholds.hardcore_spectral_fugacity(known.low),
            thresholds.dobrushin_fugacity(known.high),
        )
        return [spectral, nan, dobrushin, thresholds.tree_fugacity(known.degree)]
    signed = known.high if graph in _LATTICES else 2 * math.sqrt(max(degree - 1, 1))
    ends = {"antiferro": (-known.high, -known.low), "bimodal": (-signed, signed)}.get(
        couplings, (known.low, known.high)
    )
    return [*_spectral(*ends), thresholds.dobrushin_beta(known.high), thresholds.tree_beta(known.degree)]


def _spectral(low: float, high: float) -> tuple[float, float]:
    return thresholds.spectral_beta(low, high), thresholds.trickle_down_beta(low, high)


def _key(ds: xr.Dataset, name: str) -> xr.DataArray:
    return ds[name].reset_coords(drop=True) if name in ds.coords else xr.DataArray(_ABSENT.get(name, ""))


def proved_thresholds(ds: xr.Dataset) -> xr.DataArray:
    """Find the β or fugacity below which each theorem proves fast mixing at every size and in every field.

    For SK and random graphs the thresholds hold with high probability as the size grows.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.

    Returns
    -------
    xarray.DataArray
        The thresholds along the dimension `threshold`. One is NaN where its theorem has none for this model.

    References
    ----------
    The spectral condition is that of Eldan, Koehler and Zeitouni, trickle-down that of Anari, Koehler and Vuong, and
    Dobrushin's condition is in the form of Hayes. Tree uniqueness follows Weitz, and Mossel and Sly.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> float(slsweep.analysis.proved_thresholds(ds).sel(threshold="dobrushin"))
    1.0
    """
    check_dataset(ds)
    limits = xr.apply_ufunc(
        lambda *keys: np.array(_limits(*keys)),
        *(_key(xr.Dataset() if from_function(ds) else ds, name) for name in _SOURCES),
        output_core_dims=[["threshold"]],
        vectorize=True,
    )
    return limits.assign_coords(threshold=list(THRESHOLDS)).rename("proved_threshold")


def strength(ds: xr.Dataset) -> xr.DataArray:
    """β or the fugacity, whichever the thresholds are in."""
    if "temperature" in ds.coords:
        return 1 / _key(ds, "temperature")
    return _key(ds, "beta" if "beta" in ds.coords else "fugacity")


def regular_degree(ds: xr.Dataset) -> xr.DataArray | None:
    """The degree, where every site has the same one and the couplings are uniform."""
    graph = "" if from_function(ds) else word(ds, "graph")
    if word(ds, "couplings") not in ("ferro", "antiferro") or word(ds, "boundary") == "open" or graph == "path":
        return None
    if graph in _LATTICES:
        return xr.DataArray(_LATTICES[graph])
    return _key(ds, "degree") if graph in ("random_regular", "random_bipartite") else None


def proof(ds: xr.Dataset) -> xr.DataArray:
    """The first theorem that proves each point fast with a constant that does not decay with size, or ""."""
    if word(ds, "family") == "mixture":
        return xr.DataArray("")
    if from_function(ds) or word(ds, "graph") == "file":
        holds = _stored_proofs(ds)
    else:
        limits = proved_thresholds(ds)
        holds = {name: strength(ds) < limits.sel(threshold=name, drop=True) * (1 - 1e-9) for name in THRESHOLDS}
        if word(ds, "couplings") == "antiferro" and (degree := regular_degree(ds)) is not None:
            # For a ferromagnet, uniqueness in a field proves nothing of the kind: pinned neighbours can cancel it.
            needed = xr.apply_ufunc(thresholds.tree_field, degree, strength(ds), True, vectorize=True)
            holds["tree_uniqueness"] = holds["tree_uniqueness"] | (abs(_key(ds, "field")) > needed)
    names = xr.DataArray("")
    for name in reversed(holds):
        names = xr.where(holds[name], name, names)
    return names


def _without_field(ds: xr.Dataset) -> xr.DataArray | bool:
    """The fields of a function or a weighted file are not stored, but a uniform one always leaves a magnetisation."""
    if (from_function(ds) or word(ds, "sign")) and word(ds, "family") != "hardcore":
        return "magnetization" in ds and ds["magnetization"] == 0
    return word(ds, "family") == "hardcore" or ds.coords.get("field", 0) == 0


def _stored_proofs(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return where each theorem holds on a user's own graphs.

    Every instance must have its bound at every size, and the bound must not decay between the two largest sizes.
    """
    if "gap_lower" not in ds:
        return {}
    local = ("spectral", "trickle_down", "dobrushin", "hardcore_spectral")
    constants = {name: ds["gap_lower"].sel(theorem=name, drop=True) for name in local}
    constants["tree_uniqueness"] = (1 - ds["uniqueness_ratio"]).where(_without_field(ds))
    holds = {}
    for name, constant in constants.items():
        worst = constant.min("instance", skipna=False) if "instance" in constant.dims else constant
        steady = worst.isel(size=-1, drop=True) > _STEADY * worst.isel(size=slice(-2, None)).max("size")
        holds[name] = (worst > 0).all("size") & steady
    return holds
