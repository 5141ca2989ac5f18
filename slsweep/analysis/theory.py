"""Where theorems prove that Glauber dynamics mixes fast on the graphs of a sweep, in the limit of large size.

A threshold is the β, or the fugacity of a hardcore model, below which a theorem applies at every size. The theorems are
named in `THRESHOLDS`. The first three depend on the extreme eigenvalues of the coupling matrix, or of its absolute
values for Dobrushin's. Tree uniqueness depends only on the largest degree. `slsweep.thresholds` has the formulas.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from slsweep import thresholds
from slsweep.analysis.layout import check_dataset, from_function, key, lattice_dimension, requested, word
from slsweep.analysis.structure import has_no_field, strength_diverges

# The degree of each lattice.
_LATTICES = {"cycle": 2, "path": 2, "honeycomb": 3, "kagome": 4, "square": 4, "triangular": 6, "cubic": 6}
_SOURCES = ("family", "graph", "couplings", "degree", "dimension")  # the keys that `_limits` takes, in its order
# A bound counts as constant if the largest size keeps this share of it. A gap that falls as 1/n keeps a half when n
# doubles, and one that falls as 1/√n keeps 0.71.
_STEADY = 0.9
_ROUNDING = 1e-9  # a β that equals a threshold, apart from rounding, is not below it
# What stands for a numeric key that the sweep does not have.
_ABSENT = {"degree": 0, "dimension": 0, "field": math.nan, "fugacity": math.nan}


@dataclass(frozen=True)
class _Graph:
    """The largest degree of a family of graphs, and the ends of its adjacency spectrum in the limit of large size."""

    degree: float
    low: float
    high: float


def _tree_radius(degree: float) -> float:
    """Return 2√(Δ - 1), the spectral radius of the infinite tree of degree Δ. A degree below 2 counts as 2."""
    return 2 * math.sqrt(max(degree - 1, 1))


def _graph(name: str, degree: float, dimension: int) -> _Graph | None:
    """Return the degree and the extreme adjacency eigenvalues of a large built-in graph, or None if they are unknown.

    The top eigenvalue of a regular graph is its degree, and a bipartite graph has a symmetric spectrum. A large random
    regular graph has the lowest eigenvalue of the infinite tree, with high probability (Friedman).
    """
    if name in _LATTICES or name == "hypercubic":
        degree = _LATTICES.get(name, 2 * dimension)
        lowest = {"triangular": -3, "kagome": -2}.get(name, -degree)  # all the other lattices are bipartite
        return _Graph(degree, low=lowest, high=degree)
    if name == "random_regular":
        return _Graph(degree, low=-_tree_radius(degree), high=degree)
    if name == "random_bipartite":
        return _Graph(degree, low=-degree, high=degree)
    if name == "tree":
        return _Graph(degree, low=-_tree_radius(degree), high=_tree_radius(degree))
    return None


class _Thresholds(NamedTuple):
    """The β or fugacity below which each theorem proves fast mixing, or NaN where it does not apply."""

    spectral: float = math.nan
    trickle_down: float = math.nan
    dobrushin: float = math.nan
    tree_uniqueness: float = math.nan


THRESHOLDS = _Thresholds._fields


def _limits(family: str, graph: str, couplings: str, degree: float, dimension: int) -> _Thresholds:
    """Return the β or fugacity below which each theorem proves fast mixing, for one built-in model at large size.

    The couplings of SK have the spectrum [-2, 2]. Those of the complete graph are ±1/n, and have the extreme
    eigenvalues 0 and ±1. On any other graph there is no threshold if the degrees or the couplings are unbounded.
    """
    if family == "sk":
        return _from_spectrum(-2, 2)
    if family == "ising" and graph == "complete" and couplings in ("ferro", "antiferro"):
        spectrum = (0, 1) if couplings == "ferro" else (-1, 0)
        return _from_spectrum(*spectrum)._replace(dobrushin=1.0)
    known = _graph(graph, degree, dimension)
    if known is None or couplings == "gaussian":
        return _Thresholds()
    if family == "hardcore":
        return _Thresholds(
            spectral=thresholds.hardcore_spectral_fugacity(known.low),
            dobrushin=thresholds.dobrushin_fugacity(known.high),
            tree_uniqueness=thresholds.tree_fugacity(known.degree),
        )
    if couplings == "bimodal":
        # Random signs leave a lattice's spectral radius as it is, since some patch has no frustration. On a graph that
        # is locally a tree they bring it down to that of the tree.
        radius = known.high if graph in (*_LATTICES, "hypercubic") else _tree_radius(degree)
        spectral = _from_spectrum(-radius, radius)
    elif couplings == "antiferro":
        spectral = _from_spectrum(-known.high, -known.low)
    else:
        spectral = _from_spectrum(known.low, known.high)
    return spectral._replace(
        dobrushin=thresholds.dobrushin_beta(known.high), tree_uniqueness=thresholds.tree_beta(known.degree)
    )


def _from_spectrum(low: float, high: float) -> _Thresholds:
    """Return the two thresholds in β that need only the extreme eigenvalues of the coupling matrix."""
    return _Thresholds(
        spectral=thresholds.spectral_beta(low, high), trickle_down=thresholds.trickle_down_beta(low, high)
    )


def _key(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Return a parameter of the model, or a harmless stand-in from `_ABSENT` or "" if the sweep does not have it."""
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
    # The keys of a user's function say nothing about its graphs, so they are all treated as absent.
    described = xr.Dataset() if from_function(ds) else ds
    limits = xr.apply_ufunc(
        lambda *keys: np.array(_limits(*keys)),
        *(_key(described, name) for name in _SOURCES),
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
    """Return the model's β, or the fugacity of a hardcore model, for comparison with the theorems' thresholds."""
    if "temperature" in ds.coords and "beta" not in ds.coords:
        return 1 / _key(ds, "temperature")
    level = _key(ds, "beta" if "beta" in ds.coords else "fugacity")
    # On the Nishimori line β is stored for every size and instance, and is the same for them all.
    return level.max([dim for dim in ("size", "instance") if dim in level.dims])


def regular_degree(ds: xr.Dataset) -> xr.DataArray | None:
    """Return the degree if the model is one on a regular graph with equal couplings and no random field, else None.

    Only such a model can be compared with the regular tree in a uniform field.
    """
    graph = "" if from_function(ds) else word(ds, "graph")
    if word(ds, "couplings") not in ("ferro", "antiferro") or word(ds, "boundary") == "open" or graph == "path":
        return None
    if any(key(ds, name).any() for name in ("next_coupling", "dilution", "negative_fraction", "random_field")):
        return None
    if graph in _LATTICES:
        return xr.DataArray(_LATTICES[graph])
    return _key(ds, "degree") if graph in ("random_regular", "random_bipartite") else None


def proof(ds: xr.Dataset, mean: xr.Dataset) -> xr.DataArray:
    """Return the name of the first theorem that proves fast mixing at each value of the parameters, or "".

    The theorem must give a constant that does not decay with the size. Generated models are compared with their
    thresholds, and a user's own graphs are judged by the bounds that were stored for them. `mean` is `ds` averaged over
    the instances.
    """
    if word(ds, "family") == "mixture":
        return xr.DataArray("")
    if from_function(ds) or word(ds, "graph") == "file":
        holds = _stored_proofs(ds, mean)
    else:
        limits = proved_thresholds(ds)
        is_below = strength(ds) < limits * (1 - _ROUNDING)
        holds = {name: is_below.sel(threshold=name, drop=True) for name in THRESHOLDS}
        if word(ds, "couplings") == "antiferro" and (degree := regular_degree(ds)) is not None:
            # For a ferromagnet, uniqueness in a field proves nothing of the kind: pinned neighbours can cancel it.
            # The regular tree has a unique Gibbs measure in any stronger field than this.
            needed = xr.apply_ufunc(
                thresholds.tree_field, degree, strength(ds), kwargs={"antiferro": True}, vectorize=True
            )
            holds["tree_uniqueness"] = holds["tree_uniqueness"] | (abs(_key(ds, "field")) > needed)
    names = xr.DataArray("")
    for name in reversed(holds):  # so that an earlier theorem overwrites a later one
        names = xr.where(holds[name], name, names)
    return names


def _stored_proofs(ds: xr.Dataset, mean: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return, for each theorem, where it proves fast mixing on a user's own graphs.

    A theorem's constant is its stored lower bound on the spectral gap, or for tree uniqueness the distance of
    `uniqueness_ratio` below 1. It must be positive for every instance at every requested size. Its least value over the
    instances must also keep the share `_STEADY` from the second largest size to the largest. Where the couplings keep
    growing with the size, every theorem fails in the end, however steady its constant is at these sizes.
    """
    if "gap_lower" not in ds:
        return {}
    gap_theorems = ("spectral", "trickle_down", "dobrushin", "hardcore_spectral")
    constants = {name: ds["gap_lower"].sel(theorem=name, drop=True) for name in gap_theorems}
    constants["tree_uniqueness"] = (1 - ds["uniqueness_ratio"]).where(
        has_no_field(mean) | (word(ds, "family") == "hardcore")
    )
    asked = requested(ds, "uniqueness_ratio")
    holds = {}
    for name, constant in constants.items():
        constant = constant.where(asked, np.inf)  # what was not requested then cannot be the worst
        worst = constant.min("instance", skipna=False) if "instance" in constant.dims else constant
        measured = worst != np.inf
        # The rank is 1 for the largest requested size, 2 for the next, and so on.
        rank = measured.isel(size=slice(None, None, -1)).cumsum("size").where(measured).reindex_like(worst)
        at_largest = worst.where(rank <= 1, 0).max("size")
        best_of_largest_two = worst.where(rank <= 2, 0).max("size")
        holds[name] = (worst > 0).all("size") & (at_largest > _STEADY * best_of_largest_two)
    diverges = strength_diverges(mean)
    return {name: proved & ~diverges for name, proved in holds.items()}
