"""Generated networks: a graph with couplings on its edges."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_size, check_sparse
from slsweep.models.checks import as_count
from slsweep.models.network import CompleteNetwork, Network, symmetric_matrix
from slsweep.models.order import Order, OrderKind
from slsweep.models.shapes import SHAPES, Complete, Shape
from slsweep.schema.parsing import choice

Seed = int | SeedSequence | None

COUPLINGS: dict[str, Callable[[Generator, int], NDArray[np.float64]]] = {
    "ferro": lambda rng, count: np.ones(count),
    "antiferro": lambda rng, count: -np.ones(count),
    "bimodal": lambda rng, count: 2.0 * rng.integers(2, size=count, dtype=np.int8) - 1,
    "gaussian": lambda rng, count: rng.standard_normal(count),
}
RANDOM_COUPLINGS = ("gaussian", "bimodal")
BOUNDARIES = ("periodic", "open")


def generate(
    graph: str,
    size: int,
    *,
    degree: float | None = None,
    boundary: str | None = None,
    couplings: str = "ferro",
    seed: Seed = None,
) -> Network:
    """A graph of the sweep file, for `Ising` or `Hardcore`. One seed gives one graph, whatever the couplings."""
    shape = shape_of(graph, size, degree, boundary)
    couplings = choice("couplings", couplings, COUPLINGS)
    kind = ising_order(type(shape), couplings)
    check_sparse(shape.sites, shape.edges, f"size = {size}")
    if isinstance(shape, Complete):
        return CompleteNetwork(shape.sites, (1 if couplings == "ferro" else -1) / size, Order.plain(kind, shape.sites))
    rng = generator(seed)
    tails, heads = shape.ends(rng)
    repelled = shape.repelled_order()
    return Network(
        symmetric_matrix(shape.sites, tails, heads, COUPLINGS[couplings](rng, tails.size)),
        lattice=shape.geometry if shape.periodic and couplings not in RANDOM_COUPLINGS else None,
        order=repelled if couplings == "antiferro" else Order.plain(kind, shape.sites),
        hardcore_order=repelled,
        geometry=shape.geometry,
    )


def shape_of(graph: str, size: int, degree: float | None = None, boundary: str | None = None) -> Shape:
    """Check a graph's parameters against each other and the limits, without building it."""
    graph = choice("graph", graph, SHAPES)
    kind = SHAPES[graph]
    for key, value in {"degree": degree, "boundary": boundary}.items():
        if value is not None and key not in kind.keys:
            raise InputError(f"the key '{key}' does not apply to graph = \"{graph}\"")
    if degree is None and "degree" in kind.keys:
        raise InputError(f"graph = \"{graph}\" needs the key 'degree'")
    periodic = "boundary" in kind.keys and choice("boundary", boundary or "periodic", BOUNDARIES) == "periodic"
    shape = kind(size, degree or 0, periodic)
    check_size(shape.sites, shape.edges, f"size = {size}")
    return shape


def ising_order(shape: type[Shape], couplings: str) -> OrderKind:
    """The order parameter of an Ising model, which is the same at every size."""
    if couplings in RANDOM_COUPLINGS:
        if shape is Complete:
            raise InputError(f'couplings = "{couplings}" on the complete graph is the SK model: use family = "sk"')
        return "overlap"
    return "magnetization" if couplings == "ferro" or shape is Complete else shape.repelled


def generator(seed: Any) -> Generator:
    return np.random.default_rng(seed if seed is None or isinstance(seed, SeedSequence) else as_count("seed", seed, 0))
