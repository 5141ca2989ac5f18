"""A sweep's points in classes of about one size, found without building a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.store.layout import points_at
from slsweep.sweep import Sweep, grid_points

_EXACT_SITES = 32  # below this, one more site can double the cost


@dataclass(frozen=True)
class SizeClass:
    """Points whose models have about the same number of sites, and the most `sites` among them."""

    points: NDArray[np.intp]
    sites: int
    memory: int
    """The bytes that building the largest model takes."""


class Sizes:
    """The number of sites at every point of a sweep."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        dims = {dim: values if dim in sweep.site_dims else values[:1] for dim, values in sweep.dims.items()}
        sites = np.array([sweep.n_sites(point) for point in grid_points(dims)])
        shaped = sites.reshape([len(values) for values in dims.values()])
        self._sites = np.broadcast_to(shaped, [len(values) for values in sweep.dims.values()]).ravel()

    def classes(self, points: NDArray[np.intp]) -> Iterator[SizeClass]:
        """Yield the classes of these points, the largest first, with four classes to each doubling of the sites.

        The points of a class keep their order, which is that of the store's chunks.
        """
        sites = self._sites[points]
        levels = np.where(sites <= _EXACT_SITES, sites, _EXACT_SITES + np.ceil(4 * np.log2(sites)))
        for level in np.unique(levels)[::-1]:
            chosen = points[levels == level]
            largest = chosen[self._sites[chosen] == self._sites[chosen].max()][-1]
            (point,) = points_at(self._sweep.dims, [largest])
            yield SizeClass(chosen, int(self._sites[largest]), self._sweep.recipe.memory(point))
