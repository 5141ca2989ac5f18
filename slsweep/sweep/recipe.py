"""How a family of models turns points into models."""

import hashlib
import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep.sweep.table import ModelTable, Point


class Recipe(ABC):
    """The way in which one family turns the points of a sweep into models.

    Its constructor reads and checks the keys of `[model]`, and must set the word `order_parameter`. `hamiltonian`
    describes the measure in words, for the store. `site_dims` are the dimensions along which the sites may change.
    """

    keys: ClassVar[tuple[str, ...]] = ()
    """Every key that the family may take."""
    family: str
    hamiltonian: str
    site_dims: tuple[str, ...]

    @abstractmethod
    def __init__(self, table: ModelTable) -> None: ...

    @abstractmethod
    def model(self, point: Point) -> Any: ...

    @abstractmethod
    def n_sites(self, point: Point) -> int: ...

    def structure(self, point: Point) -> dict[str, float]:
        """Facts that the analysis needs and the keys do not give. They are stored as coordinates, like `n_sites`."""
        return {}

    def memory(self, point: Point) -> int:
        """Bytes needed to build the model."""
        return 0

    def forget(self) -> None:  # noqa: B027
        """Free what was kept of the latest models."""

    def labels(self, point: Point) -> NDArray[Any]:
        return np.arange(self.n_sites(point))

    def sites_key(self, point: Point) -> str:
        return str(self.n_sites(point))

    def describe(self, key: str) -> tuple[str, str]:
        return _DESCRIPTIONS.get(key, (key.replace("_", " "), "1"))


_DESCRIPTIONS = {
    "beta": ("inverse temperature β", "1/coupling"),
    "temperature": ("temperature", "coupling"),
    "field": ("uniform external field", "coupling"),
    "negative_fraction": ("probability that a coupling is negative", "1"),
    "dilution": ("probability that a site is removed", "1"),
    "random_field": ("standard deviation of the sites' fields", "coupling"),
    "next_coupling": ("coupling of next-nearest neighbours", "coupling"),
    "aspect": ("last side over the size", "1"),
    "fugacity": ("fugacity λ", "1"),
    "n_sites": ("number of sites", "1"),
    "field_rms": ("root mean square of the sites' fields", "coupling"),
    "ordering_field": ("mean field along the state that satisfies every coupling; NaN if there is none", "coupling"),
    "cutwidth": ("upper bound on the weighted cutwidth of the graph", "coupling"),
    "neighbour_strength": ("mean total coupling of a neighbour; of squared couplings if frustrated", "coupling"),
    "lattice_dimension": ("number of the lattice's sides that grow with the size", "1"),
    "file": ("input file", "1"),
    "family": ("family of models", "1"),
    "sign": ("sign convention of the input file", "1"),
}


def keyed_seed(seed: int, key: str) -> SeedSequence:
    """A stream that depends on the sweep's seed and on `key`, and on nothing else."""
    return SeedSequence(int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=16).digest()))


def stored_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Labels as a store can hold them: integers or text."""
    return labels if labels.dtype.kind in "iU" else np.array([str(label) for label in labels])


def labels_key(labels: NDArray[Any]) -> str:
    """A short name for a list of sites: their number if they are 0 to n-1, and otherwise also a hash of them."""
    if labels.dtype.kind == "i" and np.array_equal(labels, np.arange(labels.size)):
        return str(labels.size)
    content = labels.astype("<i8").tobytes() if labels.dtype.kind == "i" else json.dumps(labels.tolist()).encode()
    return f"{labels.size}_{hashlib.sha256(content).hexdigest()[:12]}"
