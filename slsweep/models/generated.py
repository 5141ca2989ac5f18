"""Generated networks: a graph with couplings on its edges."""

import math
from typing import Any

import numpy as np

from slsweep.errors import InputError
from slsweep.limits import check_size, check_sparse
from slsweep.models import disorder
from slsweep.models.disorder import COUPLINGS, RANDOM_COUPLINGS, Seed
from slsweep.models.network import CompleteNetwork, Network, symmetric_matrix
from slsweep.models.order import Order, OrderKind
from slsweep.models.shapes import SHAPES, Complete, LatticeShape, Shape
from slsweep.schema.parsing import choice
from slsweep.schema.values import is_number

BOUNDARIES = ("periodic", "open")


def generate(
    graph: str,
    size: int,
    *,
    degree: float | None = None,
    dimension: int | None = None,
    boundary: str | None = None,
    aspect: float | None = None,
    couplings: str | None = None,
    next_coupling: float | None = None,
    negative_fraction: float | None = None,
    dilution: float | None = None,
    random_field: float | None = None,
    order_parameter: str | None = None,
    seed: Seed = None,
) -> Network:
    """Build a graph with its couplings, for `Ising` or `Hardcore`. The keys are those of a sweep file.

    Parameters
    ----------
    graph : str
        One of cycle, path, complete, square, triangular, honeycomb, kagome, cubic, hypercubic, random_regular,
        random_bipartite, erdos_renyi and tree.
    size : int
        The number of cells along a side of a lattice, the depth of a tree, and otherwise the number of sites.
    degree : float, optional
        The number of neighbours in a tree or a random graph; for erdos_renyi, its mean.
    dimension : int, optional
        The number of axes of a hypercubic lattice.
    boundary : {"periodic", "open"}, optional
        Of a lattice; periodic by default.
    aspect : float, optional
        The last side of a lattice divided by `size`; 1 by default.
    couplings : {"ferro", "antiferro", "bimodal", "gaussian"}, optional
        J = 1, J = -1, J = ±1 or standard normal. The default is ferro, and bimodal with `negative_fraction`.
    next_coupling : float, optional
        The coupling J of next-nearest neighbours on a lattice or chain. A positive one aligns its spins.
    negative_fraction : float, optional
        The probability that a nearest-neighbour coupling is -1 and not +1.
    dilution : float, optional
        The probability that a site is removed. The sites that remain keep their labels.
    random_field : float, optional
        The standard deviation of a Gaussian field on each site. `Ising` adds it to its own `field`.
    order_parameter : {"magnetization", "overlap", "two_sublattice", "three_sublattice", "stripe"}, optional
        By default, the one in which these couplings order, or the overlap where they are random or compete.
    seed : int, optional
        It decides the graph and all its disorder, which are then the same in every version. One seed gives one graph,
        whatever the couplings, and the same underlying random numbers at every strength of the disorder.

    Returns
    -------
    Network
        The sites and their couplings. Its `geometry` says where the sites of a lattice lie.

    Examples
    --------
    >>> import slsweep
    >>> glass = slsweep.Ising(slsweep.generate("cubic", 4, couplings="bimodal", seed=1), beta=0.9)
    >>> glass.n, glass.network.n_edges, glass.order.kind
    (64, 192, 'overlap')
    """
    shape = shape_of(graph, size, degree, boundary, dimension=dimension, aspect=aspect, next_coupling=next_coupling)
    flips = negative_fraction is not None
    couplings = choice("couplings", couplings or disorder.default_couplings(flips), COUPLINGS)
    disorder.check_couplings(couplings, flips)
    kind = ising_order(type(shape), couplings, shape.next_coupling)
    check_sparse(shape.sites, shape.edges, f"size = {size}")
    seed = disorder.as_seed(seed)
    network: Network
    if isinstance(shape, Complete):
        if flips or dilution is not None:
            raise InputError("negative_fraction and dilution do not apply to the complete graph")
        network = CompleteNetwork(shape.sites, (1 if couplings == "ferro" else -1) / size, Order.plain(kind, size))
    else:
        network = _coupled(shape, couplings, negative_fraction, kind, seed)
    if order_parameter is not None:
        network = network.ordered_by(order_parameter)
    return disorder.with_site_disorder(network, dilution, random_field, seed)


def _coupled(
    shape: Shape, couplings: str, negative_fraction: float | None, kind: OrderKind, seed: np.random.SeedSequence
) -> Network:
    """Draw a shape's edges and their couplings, and return them as a network with its order parameters.

    Only a periodic lattice without random couplings is marked as invariant under translations.
    """
    rng = np.random.default_rng(seed)
    ends = shape.ends(rng)
    weights = disorder.draw_couplings(couplings, ends.shape[1], negative_fraction, rng, seed)
    sublattices = shape.antiferro_order()
    hardcore_order = sublattices
    if isinstance(shape, LatticeShape) and shape.next_coupling:
        next_ends = shape.ends_of(shape.next_bonds)
        ends = np.concatenate([ends, next_ends], axis=1)
        weights = np.concatenate([weights, np.full(next_ends.shape[1], shape.next_coupling)])
        hardcore_order = Order.plain("overlap", shape.sites)
    uniform = couplings not in RANDOM_COUPLINGS and negative_fraction is None
    network = Network(
        symmetric_matrix(shape.sites, ends[0], ends[1], weights),
        lattice=shape.geometry if shape.periodic and uniform else None,
        order=sublattices if kind == sublattices.kind else Order.plain(kind, shape.sites),
        hardcore_order=hardcore_order,
        geometry=shape.geometry,
    )
    network.sublattices = sublattices
    return network


def shape_of(graph: str, size: int, degree: float | None = None, boundary: str | None = None, **keys: Any) -> Shape:
    """Check a graph's parameters against each other and the limits, without building it.

    `keys` are `dimension`, `aspect` and `next_coupling`. None stands for a key that is not given.
    """
    graph = choice("graph", graph, SHAPES)
    kind = SHAPES[graph]
    given: dict[str, Any] = {
        key: value for key, value in (keys | {"degree": degree, "boundary": boundary}).items() if value is not None
    }
    for key in given:
        if key not in kind.keys:
            raise InputError(f"the key '{key}' does not apply to graph = \"{graph}\"")
    for key in ("degree", "dimension"):
        if key in kind.keys and key not in given:
            raise InputError(f"graph = \"{graph}\" needs the key '{key}'")
    if not is_number(coupling := given.get("next_coupling", 0)) or not math.isfinite(coupling):
        raise InputError(f"next_coupling must be one finite number, not {coupling!r}")
    periodic = (
        "boundary" in kind.keys and choice("boundary", given.pop("boundary", "periodic"), BOUNDARIES) == "periodic"
    )
    shape = kind(size, periodic=periodic, **given)
    check_size(shape.sites, shape.edges, f"size = {size}")
    return shape


def ising_order(shape: type[Shape], couplings: str, next_coupling: float = 0) -> OrderKind:
    """Return the default order parameter of an Ising model, which is the same at every size.

    A negative `next_coupling` competes with the nearest neighbours. The overlap sees whichever order then wins.
    """
    if couplings in RANDOM_COUPLINGS and shape is Complete:
        raise InputError(f'couplings = "{couplings}" on the complete graph is the SK model: use family = "sk"')
    if couplings in RANDOM_COUPLINGS or next_coupling < 0:
        return "overlap"
    return "magnetization" if couplings == "ferro" or shape is Complete else shape.antiferro_kind
