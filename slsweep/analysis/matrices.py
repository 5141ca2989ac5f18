"""Reductions over the stored matrices. They are lazy and take a few matrices at a time, so any store will do.

The influence of site i on site j is Cov(i, j)/Var(i), and is zero for i = j.
"""

from functools import lru_cache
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
# The variables of `influence_decay`, with their long names.
_PROFILE = {"influence_mean": "mean influence", "influence_size": "mean size of the influence", "sphere": "sites"}


def spectra(store: File, modes: int | None = None, **selection: Any) -> xr.Dataset:
    """Find the eigenvalues of the stored covariance and influence matrices, a few matrices at a time.

    Sampling noise spreads the eigenvalues, so the largest is biased upward. For that one, use the confidence limits
    that the sweep stored: `eta_lower` and `eta_upper` for the influence matrix, and `cov_norm_lower` and
    `cov_norm_upper` for the covariance.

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
        `covariance_spectrum` and `influence_spectrum`, in falling order along `mode`. They are computed lazily.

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

    def spectrum(of_influence: bool) -> xr.DataArray:
        """Return the largest eigenvalues of each point's influence matrix, or else of its covariance, lazily."""
        values = _each_matrix(lambda matrix: _eigenvalues(matrix, of_influence)[:count], {"mode": count}, covariance)
        return values.assign_attrs(long_name=f"eigenvalues of the {'influence' if of_influence else 'covariance'}")

    found = xr.Dataset(
        {"covariance_spectrum": spectrum(of_influence=False), "influence_spectrum": spectrum(of_influence=True)}
    )
    return found.assign_coords(mode=np.arange(count))


def _eigenvalues(covariance: NDArray[Any], of_influence: bool) -> Reals:
    """Return the eigenvalues of a covariance matrix, or of its influence matrix, in falling order.

    The influence matrix is not symmetric, but it is similar to the correlation matrix less the identity, which is. A
    site without variance gets a row and a column of zeros. A matrix with a missing entry gives NaN.
    """
    if not np.isfinite(covariance).all():
        return np.full(len(covariance), np.nan)
    matrix = covariance.astype(float)
    if of_influence:
        variance = matrix.diagonal()
        scale = np.where(variance > 0, variance, np.inf) ** -0.5
        matrix *= np.outer(scale, scale)
        np.fill_diagonal(matrix, 0)
    return np.linalg.eigvalsh(matrix)[::-1]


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
