"""The theorems' thresholds for the graphs of a sweep, in the limit of large size."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from slsweep import thresholds
from slsweep.analysis.layout import check_dataset, from_function, key, lattice_dimension, requested, word
from slsweep.analysis.structure import has_no_field

THRESHOLDS = ("spectral", "trickle_down", "dobrushin", "tree_uniqueness")
_LATTICES = {"cycle": 2, "path": 2, "honeycomb": 3, "kagome": 4, "square": 4, "triangular": 6, "cubic": 6}
_SOURCES = ("family", "graph", "couplings", "degree", "dimension")
# A bound counts as constant if the largest size keeps this share of it. A gap that falls as 1/n keeps a half when n
# doubles, and one that falls as 1/√n keeps 0.71.
_STEADY = 0.9
_ABSENT = {"degree": 0, "dimension": 0, "field": math.nan, "fugacity": math.nan}


@dataclass(frozen=True)
class _Graph:
    """Bounds that hold at every size: the degree, and the ends of the spectrum of the adjacency matrix."""

    degree: float
    low: float
    high: float


def _graph(name: str, degree: float, dimension: int) -> _Graph | None:
    if name in _LATTICES or name == "hypercubic":
        degree = _LATTICES.get(name, 2 * dimension)
        return _Graph(degree, {"triangular": -3, "kagome": -2}.get(name, -degree), degree)
    bulk = 2 * math.sqrt(max(degree - 1, 1))
    ends = {"random_regular": (-bulk, degree), "random_bipartite": (-degree, degree), "tree": (-bulk, bulk)}
    return _Graph(degree, *ends[name]) if name in ends else None


def _limits(family: str, graph: str, couplings: str, degree: float, dimension: int) -> list[float]:
    """Return the limits in the order of THRESHOLDS. There are none if the degrees or couplings are unbounded."""
    nan = math.nan
    if family == "sk":
        return [*_spectral(-2, 2), nan, nan]
    if family == "ising" and graph == "complete" and couplings in ("ferro", "antiferro"):
        return [*(_spectral(0, 1) if couplings == "ferro" else _spectral(-1, 0)), 1.0, nan]
    known = _graph(graph, degree, dimension)
    if known is None or couplings == "gaussian":
        return [nan] * len(THRESHOLDS)
    if family == "hardcore":
        spectral, dobrushin = (
            thresholds.hardcore_spectral_fugacity(known.low),
            thresholds.dobrushin_fugacity(known.high),
        )
        return [spectral, nan, dobrushin, thresholds.tree_fugacity(known.degree)]
    signed = known.high if graph in (*_LATTICES, "hypercubic") else 2 * math.sqrt(max(degree - 1, 1))
    ends = {"antiferro": (-known.high, -known.low), "bimodal": (-signed, signed)}.get(
        couplings, (known.low, known.high)
    )
    return [*_spectral(*ends), thresholds.dobrushin_beta(known.high), thresholds.tree_beta(known.degree)]


def _spectral(low: float, high: float) -> tuple[float, float]:
    return thresholds.spectral_beta(low, high), thresholds.trickle_down_beta(low, high)


def _key(ds: xr.Dataset, name: str) -> xr.DataArray:
    return key(ds, name, _ABSENT.get(name, ""))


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
    limits = limits.assign_coords(threshold=list(THRESHOLDS))
    # Next neighbours change the graph. Mixed signs and removed sites change its spectrum, unless the bounds on that
    # allow any signs, but the thresholds that depend only on the degree still hold.
    altered = (key(ds, "negative_fraction") != 0) | (key(ds, "dilution") != 0)
    any_signs = lattice_dimension(ds) is not None and word(ds, "couplings") == "bimodal"
    spectral = limits["threshold"].isin(["spectral", "trickle_down"]) & (not any_signs)
    return limits.where((key(ds, "next_coupling") == 0) & ~(altered & spectral)).rename("proved_threshold")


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
    if any(key(ds, name).any() for name in ("next_coupling", "dilution", "negative_fraction", "random_field")):
        return None
    if graph in _LATTICES:
        return xr.DataArray(_LATTICES[graph])
    return _key(ds, "degree") if graph in ("random_regular", "random_bipartite") else None


def proof(ds: xr.Dataset, mean: xr.Dataset) -> xr.DataArray:
    """Return the first theorem that proves each point fast with a constant that does not decay with size, or "".

    `mean` is `ds` averaged over the instances.
    """
    if word(ds, "family") == "mixture":
        return xr.DataArray("")
    if from_function(ds) or word(ds, "graph") == "file":
        holds = _stored_proofs(ds, mean)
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


def _stored_proofs(ds: xr.Dataset, mean: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return where each theorem holds on a user's own graphs.

    Every instance must have its bound at every size, and the bound must not decay between the two largest sizes.
    """
    if "gap_lower" not in ds:
        return {}
    local = ("spectral", "trickle_down", "dobrushin", "hardcore_spectral")
    constants = {name: ds["gap_lower"].sel(theorem=name, drop=True) for name in local}
    constants["tree_uniqueness"] = (1 - ds["uniqueness_ratio"]).where(
        has_no_field(mean) | (word(ds, "family") == "hardcore")
    )
    asked = requested(ds, "uniqueness_ratio")
    holds = {}
    for name, constant in constants.items():
        constant = constant.where(asked, np.inf)
        worst = constant.min("instance", skipna=False) if "instance" in constant.dims else constant
        measured = worst != np.inf
        rank = measured.isel(size=slice(None, None, -1)).cumsum("size").where(measured).reindex_like(worst)
        last, last_two = (worst.where(rank <= count, 0).max("size") for count in (1, 2))
        holds[name] = (worst > 0).all("size") & (last > _STEADY * last_two)
    return holds
