"""Reductions over the stored matrices. They are lazy and take a few matrices at a time, so any store will do.

The influence of site i on site j is Cov(i, j)/Var(i), and is zero for i = j.
"""

from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from slsweep import store as stores
from slsweep.aliases import Reals
from slsweep.analysis.layout import CONTROLS, from_function
from slsweep.errors import InputError
from slsweep.output import File

_SITES = ["site_i", "site_j"]
# The endings of the variables of `spectra`, with the beginnings of their long names.
_ENDS = {"": "eigenvalues", "_lower": "lower limits on the eigenvalues", "_upper": "upper limits on the eigenvalues"}
_NOISE_WIDTH = 2  # this covers four unseen events, and twice the noise of normal variables
# The variables of `influence_decay`, with their long names.
_PROFILE = {"influence_mean": "mean influence", "influence_size": "mean size of the influence", "sphere": "sites"}


def spectra(store: File, modes: int | None = None, **selection: Any) -> xr.Dataset:
    """Find the eigenvalues of the stored covariance and influence matrices, a few matrices at a time.

    Sampling noise spreads the eigenvalues, so the large ones are biased upward and the small ones downward. Each
    therefore has a lower and an upper limit, which hold for all the eigenvalues together. For the largest, the sweep's
    own brackets of `eta` and `cov_norm` are narrower.

    Parameters
    ----------
    store : str or pathlib.Path
        The path or URL of a store.
    modes : int, optional
        How many of the largest eigenvalues to keep. By default all are kept.
    **selection
        Values of the model's dimensions, as for `slsweep.open_matrices`.

    Returns
    -------
    xarray.Dataset
        `covariance_spectrum` and `influence_spectrum`, in falling order along `mode`, each with its `_lower` and
        `_upper` limit. They are computed lazily. The limits of an exact matrix equal its eigenvalues. A sampled
        `influence_spectrum` is NaN if some site was never seen to change.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "covariance": {}}, "ring_covariance.zarr", workers=0, report=False)
    >>> slsweep.analysis.spectra("ring_covariance.zarr", modes=2).sizes["mode"]
    2
    """
    if modes is not None and not (isinstance(modes, Integral) and modes >= 1):
        raise InputError(f"modes = {modes!r}: ask for a whole number, at least one")
    covariance = stores.open_matrices(store, **selection)["covariance"]
    count = min(modes or covariance.sizes["site_i"], covariance.sizes["site_i"])
    samples = _samples(store, covariance)
    # An occupation is 0 or 1, and a spin is ±1. Only these are sampled.
    half_range = 0.5 if covariance["family"].item() == "hardcore" else 1.0
    found = xr.Dataset(coords={"mode": np.arange(count)})
    for name in ("covariance", "influence"):
        reduce = partial(eigenvalues_with_limits, of_influence=name == "influence", half_range=half_range, count=count)
        rows = _each_matrix(reduce, {"row": len(_ENDS), "mode": count}, covariance, samples)
        for row, (ending, words) in enumerate(_ENDS.items()):
            found[f"{name}_spectrum{ending}"] = rows.isel(row=row).assign_attrs(long_name=f"{words} of the {name}")
    return found


def _samples(store: File, matrices: xr.DataArray) -> xr.DataArray:
    """Return the independent samples behind each matrix: infinity if it is exact, and NaN if they were not stored."""
    ds = stores.open(store)
    is_exact = ds["cov_norm_lower"] == ds["cov_norm_upper"]
    samples = xr.where(is_exact, np.inf, ds.get("covariance_ess", np.nan))
    return samples.sel({dim: matrices[dim].variable for dim in samples.dims}).reset_coords(drop=True).compute()


def eigenvalues_with_limits(
    covariance: NDArray[Any], samples: float, of_influence: bool, half_range: float, count: int
) -> Reals:
    """Return the largest eigenvalues of a covariance matrix or of its influence matrix, and their two limits.

    The influence matrix is not symmetric, but it is similar to the correlation matrix less the identity, which is. A
    site without variance gets a row and a column of zeros. A matrix with a missing entry gives NaN.

    The roots of the eigenvalues are the singular values of the matrix of samples. Let no state lie further than R from
    the mean. Then the noise of N independent `samples` spreads these roots by up to about R/√N, as in the law of
    Marchenko and Pastur, and k events that were too rare to be seen would add at most R√(k/N). The limits allow
    `_NOISE_WIDTH` times R/√N. `half_range` is half the difference between the two values of a site.
    """
    if not np.isfinite(covariance).all():
        return np.full((len(_ENDS), count), np.nan)
    matrix = covariance.astype(float)
    variance = matrix.diagonal().copy()
    squared_reach = (half_range + np.sqrt(np.maximum(half_range**2 - variance, 0))) ** 2
    if of_influence:
        scale = np.where(variance > 0, variance, np.inf) ** -0.5
        matrix *= np.outer(scale, scale)
        np.fill_diagonal(matrix, 0)
        squared_reach = np.where(variance > 0, squared_reach * scale**2, np.inf)
    values = np.linalg.eigvalsh(matrix)[::-1][:count]
    if samples == np.inf:
        return np.array([values] * len(_ENDS))
    roots = np.sqrt(np.maximum(values + of_influence, 0))
    noise = _NOISE_WIDTH * np.sqrt(squared_reach.sum() / samples)
    limits = np.maximum([roots - noise, roots + noise], 0) ** 2 - of_influence
    return np.array([values if noise != np.inf else values * np.nan, *limits])


def influence_decay(store: File, max_distance: int = 32, **selection: Any) -> xr.Dataset:
    """Average the influence of one site on another over the pairs at each graph distance.

    Parameters
    ----------
    store : str or pathlib.Path
        The path or URL of a store.
    max_distance : int
        The largest distance to include.
    **selection
        Values of the model's dimensions, as for `slsweep.open_matrices`.

    Returns
    -------
    xarray.Dataset
        Three lazy variables along `distance`. `influence_mean` keeps the signs. `influence_size` drops them, so
        sampling noise sets a floor under it. `sphere` is the mean number of sites at that distance.

    Examples
    --------
    >>> import slsweep
    >>> model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    >>> ds = slsweep.run({"model": model, "covariance": {}}, "ring_covariance.zarr", workers=0, report=False)
    >>> slsweep.analysis.influence_decay("ring_covariance.zarr", 3, beta=0.4).sphere.values.ravel()
    array([2., 2., 1.])
    """
    if not (isinstance(max_distance, Integral) and max_distance >= 1):
        raise InputError(f"max_distance = {max_distance!r}: it must be a whole number, at least 1")
    influence = stores.open_matrices(store, **selection)["influence"]
    if influence["family"].item() == "mixture":
        raise InputError("a mixture has no graph, so its coordinates have no distance")
    points = influence.isel(site_i=0, site_j=0, drop=True)  # only the shape and the coordinates are of use
    ds = stores.open(store)
    # Points that differ only in β, the fugacity or the field share their graph, so its distances are found once.
    same_graph = [dim for dim in points.dims if dim in (*CONTROLS, "field") and not from_function(ds)]
    graphs = points.isel(dict.fromkeys(same_graph, 0))
    keys = [key for key in ds.attrs["model_dims"].split() if key in graphs.coords]

    @lru_cache(maxsize=4)
    def distances(number: int) -> NDArray[np.intp]:
        """Return the flattened matrix of distances in one graph, with 0 for pairs beyond `max_distance`."""
        from scipy.sparse.csgraph import dijkstra

        from slsweep.store.points import model_at

        point = graphs[np.unravel_index(number, graphs.shape)]
        network = model_at(store, **{key: point[key].item() for key in keys}).network
        steps = dijkstra(abs(network.csr), unweighted=True, limit=max_distance)
        return np.where(np.isfinite(steps), steps, 0).astype(np.intp).ravel()

    def profile(matrix: NDArray[Any], number: int) -> Reals:
        """Average one point's matrix by distance. A point that kept no matrix gives NaN, and its graph is not built."""
        if not np.isfinite(matrix).any():
            return np.full((len(_PROFILE), max_distance), np.nan)
        return _means_by_distance(matrix, distances(int(number)), max_distance)

    graph_numbers = xr.DataArray(np.arange(graphs.size).reshape(graphs.shape), dims=graphs.dims)
    profiles = _each_matrix(profile, {"row": len(_PROFILE), "distance": max_distance}, influence, graph_numbers)
    variables = {}
    for row, (name, long_name) in enumerate(_PROFILE.items()):
        variables[name] = profiles.isel(row=row).assign_attrs(long_name=long_name)
    return xr.Dataset(variables).assign_coords(distance=np.arange(1, max_distance + 1))


def _means_by_distance(matrix: NDArray[Any], distances: NDArray[np.intp], max_distance: int) -> Reals:
    """Return the rows of `_PROFILE` over the distances from 1 on: two means over pairs, and the pairs per site.

    `distances` is flat, with an entry for each of the matrix. Entries at the distance 0, or not finite, are left out.
    """
    entries = matrix.ravel()
    known = np.isfinite(entries)

    def sums(weights: NDArray[Any] | None) -> NDArray[Any]:
        """Return the sum of the `weights` over the pairs at each distance from 1 on. None counts the pairs."""
        return np.bincount(distances[known], weights, minlength=max_distance + 1)[1:]

    pairs = sums(None)
    divisor = np.where(pairs > 0, pairs, np.nan)
    return np.array([sums(entries[known]) / divisor, sums(abs(entries[known])) / divisor, pairs / len(matrix)])


def _each_matrix(reduce: Any, sizes: dict[str, int], matrices: xr.DataArray, *more: xr.DataArray) -> xr.DataArray:
    """Apply `reduce` lazily to the matrix of each point, together with that point's entry of each of `more`.

    `sizes` gives the names and lengths of the axes of the array that `reduce` returns.
    """
    return xr.apply_ufunc(
        reduce,
        matrices,
        *more,
        input_core_dims=[_SITES, *([] for _ in more)],
        output_core_dims=[list(sizes)],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": sizes},
        keep_attrs=False,
    )
