"""Sites and their couplings: the part of a model that is the same at every temperature."""

import copy
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.errors import InputError
from slsweep.limits import check_dense
from slsweep.models.lattice import Lattice
from slsweep.models.order import ORDER_KINDS, Order, OrderKind
from slsweep.schema.parsing import choice

_ENTRIES_AT_ONCE = 2**16
_FEW_SITES = 32  # below this, making a sparse matrix costs more than any use of either form
_NEEDED_FOR = {
    "two_sublattice": "a bipartite graph or lattice, or couplings that flipping some spins makes ferromagnetic",
    "three_sublattice": "a triangular or kagome lattice; a model of your own declares its `lattice`",
    "stripe": "a square lattice; a model of your own declares its `lattice`",
}


class Network:
    """A symmetric float64 matrix with zero diagonal, sparse or dense, and what is known of its structure.

    The constructor trusts its arguments; `as_network` checks a user's. A sparse matrix has sorted indices and
    stores no zeros. A generated graph names the `order` of its Ising model and the `hardcore_order` of its
    independent sets, so that a whole sweep has one kind; otherwise each model finds the kind that fits.

    `geometry` says where the sites lie, whatever the couplings. `lattice` is set only where the couplings are also
    the same after a shift by any number of cells.
    """

    sublattices: Order | None = None
    """The sublattices of a generated graph's nearest-neighbour bonds, whatever the couplings on them."""
    own_fields: NDArray[np.float64] | None = None
    """Fields that came with the couplings, such as random ones. A model takes them over: its network has none."""

    def __init__(
        self,
        weights: sparse.csr_array | NDArray[np.float64],
        labels: NDArray[Any] | None = None,
        lattice: Lattice | None = None,
        order: Order | None = None,
        hardcore_order: Order | None = None,
        geometry: Lattice | None = None,
    ) -> None:
        self.n: int = weights.shape[0]
        self.labels = np.arange(self.n) if labels is None else labels
        self.lattice = lattice
        self.geometry = geometry or lattice
        self.order = order
        self.hardcore_order = hardcore_order
        self._weights = weights

    @cached_property
    def csr(self) -> sparse.csr_array:
        return _compressed(self._weights) if isinstance(self._weights, np.ndarray) else sparse.csr_array(self._weights)

    @cached_property
    def dense(self) -> NDArray[np.float64]:
        if isinstance(self._weights, np.ndarray):
            return self._weights
        check_dense(self.n, "the couplings")
        return self.csr.toarray()

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        given_dense = isinstance(self._weights, np.ndarray)
        return (np.count_nonzero(self._weights, axis=1) if given_dense else np.diff(self.csr.indptr)).astype(np.int64)

    @cached_property
    def max_degree(self) -> int:
        return int(self.degrees.max(initial=0))

    @cached_property
    def n_edges(self) -> int:
        return int(self.degrees.sum()) // 2

    @property
    def mean_degree(self) -> float:
        return 2 * self.n_edges / self.n

    def edge_list(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.float64]]:
        """The two sites and the weight of each edge, in the order of the upper triangle's rows."""
        if self.is_dense or (self.n < _FEW_SITES and isinstance(self._weights, np.ndarray)):
            tails, heads = np.triu(self.dense != 0).nonzero()
            return tails.astype(np.uint32), heads.astype(np.uint32), self.dense[tails, heads]
        matrix, tails = self.csr, np.repeat(np.arange(self.n, dtype=np.uint32), self.degrees)
        upper = matrix.indices > tails
        return tails[upper], matrix.indices[upper].astype(np.uint32), matrix.data[upper]

    @cached_property
    def is_dense(self) -> bool:
        """Whether whole rows are cheaper to work with than lists of neighbours."""
        return self.n >= _FEW_SITES and 6 * self.n_edges > self.n**2

    @property
    def weights(self) -> sparse.csr_array | NDArray[np.float64]:
        """The matrix in its cheaper form."""
        return self.dense if self.is_dense else self.csr

    def times(self, vectors: NDArray[Any]) -> NDArray[np.float64]:
        """The matrix times a vector, or times the columns of a matrix."""
        return self.weights @ vectors

    @property
    def entries(self) -> NDArray[np.float64]:
        """The stored entries of the matrix, without a copy: every coupling twice, and zeros if it is dense."""
        return self.dense.ravel("K") if self.is_dense else self.csr.data

    @cached_property
    def unit(self) -> float | None:
        """The absolute value that all couplings share, as in a ±J model, or None if they have several."""
        entries, size = self.entries, 0.0
        for start in range(0, entries.size, _ENTRIES_AT_ONCE):
            sizes = np.abs(entries[start : start + _ENTRIES_AT_ONCE])
            size = size or float(sizes.max())
            if not ((sizes == size) | (sizes == 0)).all():
                return None
        return size or 1.0

    @cached_property
    def gauge(self) -> NDArray[np.int8] | None:
        """Signs g with g_i J_ij g_j ≥ 0 on every edge, or None where the couplings are frustrated."""
        if self.entries.min(initial=0) >= 0:
            return np.ones(self.n, np.int8)
        return self._signs(np.less)

    @cached_property
    def sides(self) -> NDArray[np.int8] | None:
        """Signs that differ across every edge, or None where the graph is not bipartite."""
        return self._signs(np.not_equal)

    def _signs(self, opposed: np.ufunc) -> NDArray[np.int8] | None:
        """Signs that differ across exactly the edges with opposed(weight, 0), or None if there are no such signs.

        A large network is first tried on a few of its sites, where a frustrated cycle usually shows already. Before
        that, a dense network is searched for a frustrated triangle through its first site.
        """
        if self.is_dense:
            corner = self.dense[:32, :32]
            signs = np.where(opposed(corner, 0), -1, 1) * (corner != 0)
            if (np.outer(signs[0], signs[0]) * signs < 0).any():
                return None
        few = 32 if self.is_dense else self.n // 32
        if self.n > 1024 and _satisfying_signs(sparse.csr_array(self.weights[:few, :few]), opposed) is None:
            return None
        return _satisfying_signs(self.csr, opposed)

    @cached_property
    def unweighted(self) -> "Network":
        """The same graph with every weight 1."""
        if self.entries.min(initial=0) >= 0 and self.unit == 1:
            return self
        pattern = (self.weights != 0).astype(np.float64)
        network = Network(pattern, self.labels, self.lattice, None, self.hardcore_order, self.geometry)
        network.sublattices = self.sublattices
        return network

    def scaled(self, factor: float) -> "Network":
        """The same graph with every weight times `factor`."""
        return self if factor == 1 else Network(factor * self.weights, self.labels)

    def reweighted(self, weights: NDArray[np.float64]) -> "Network":
        """The same graph with these weights, one an edge in the order of `edge_list`."""
        tails, heads, _ = self.edge_list()
        matrix = symmetric_matrix(self.n, tails, heads, weights)
        return Network(matrix, self.labels, order=self.order, geometry=self.geometry)

    def changed(self, **attributes: Any) -> Self:
        """A copy with other values of some attributes. It shares the couplings."""
        network = copy.copy(self)
        for cached in ("unweighted", "without_fields"):
            vars(network).pop(cached, None)
        vars(network).update(attributes)
        return network

    def with_fields(self, fields: NDArray[np.float64]) -> Self:
        """The same network, with these added to its `own_fields`."""
        return self.changed(own_fields=fields if self.own_fields is None else self.own_fields + fields)

    @cached_property
    def without_fields(self) -> Self:
        return self.changed(own_fields=None)

    def diluted(self, kept: NDArray[np.intp]) -> "Network":
        """The network on some of the sites, which keep their places, their sublattices and their fields."""
        network = self.restricted(kept)
        for name in ("geometry", "order", "hardcore_order", "sublattices"):
            setattr(network, name, (whole := getattr(self, name)) and whole.restricted(kept))
        network.own_fields = None if self.own_fields is None else self.own_fields[kept]
        return network

    def ordered_by(self, kind: str) -> Self:
        """The same network, on which every model has this kind of order parameter."""
        order = self.order_of_kind(kind)
        return self.changed(order=order, hardcore_order=order)

    def order_of_kind(self, kind: str) -> Order:
        """Return this kind of order parameter on these sites, or refuse it if they have no such sublattices."""
        kind = cast(OrderKind, choice("order_parameter", kind, ORDER_KINDS))
        known = [order for order in (self.order, self.sublattices) if order and order.kind == kind]
        if known:
            return known[0]
        if kind in ("magnetization", "overlap"):
            return Order.plain(kind, self.n)
        if (classes := self._sublattices_for(kind)) is None:
            raise InputError(f'order_parameter = "{kind}" needs {_NEEDED_FOR[kind]}')
        return Order(kind, classes.astype(np.int8))

    def _sublattices_for(self, kind: OrderKind) -> NDArray[Any] | None:
        """Each site's sublattice in this kind of order: from the geometry if there is one, or else from the graph."""
        geometry, count = self.geometry, 3 if kind == "three_sublattice" else 2
        if geometry is None:
            signs = self.gauge if self.gauge is not None and (self.gauge < 0).any() else self.sides
            return signs < 0 if kind == "two_sublattice" and signs is not None else None
        if geometry.basis > 1:
            return geometry.site_positions() % count if geometry.basis == count and kind != "stripe" else None
        cells, planar = geometry.cells(), len(geometry.shape) == 2
        if self.sublattices and self.sublattices.n_classes != count:  # as for stripes on the triangular lattice
            return None
        if kind == "two_sublattice":
            return cells.sum(axis=1) % 2
        if kind == "stripe":
            return cells % 2 @ (2, 1) if planar else None
        # A triangular lattice has one of a square's two diagonals, and that decides which colouring is proper.
        tails, heads, _ = self.edge_list()
        colourings = [cells @ (1, sign) % 3 for sign in (1, -1) if planar]
        return min(colourings, key=lambda colours: (colours[tails] == colours[heads]).sum(), default=None)

    def restricted(self, kept: NDArray[np.intp]) -> "Network":
        """The network on some of the sites, which must be listed in ascending order."""
        if self.is_dense:
            return Network(self.dense[np.ix_(kept, kept)], self.labels[kept])
        # Indexing the sparse matrix would take three times as long on a small network.
        matrix = self.csr
        place = np.full(self.n, -1, matrix.indices.dtype)
        place[kept] = np.arange(kept.size)
        columns = place[matrix.indices]
        entries = np.flatnonzero(np.repeat(place >= 0, self.degrees) & (columns >= 0))
        starts = np.append(np.searchsorted(entries, matrix.indptr[kept]), entries.size).astype(columns.dtype)
        part = sparse.csr_array((matrix.data[entries], columns[entries], starts), shape=(kept.size, kept.size))
        return Network(part, self.labels[kept])


class CompleteNetwork(Network):
    """Every pair has one `weight`. The matrix is built only on request, so the sites can be many."""

    def __init__(self, n: int, weight: float, order: Order | None = None) -> None:
        super().__init__(sparse.csr_array((n, n)), order=order, hardcore_order=Order.plain("overlap", n))
        self.weight = weight

    @cached_property
    def dense(self) -> NDArray[np.float64]:
        check_dense(self.n, "the complete graph")
        matrix = np.full((self.n, self.n), float(self.weight))
        np.fill_diagonal(matrix, 0)
        return matrix

    @cached_property
    def csr(self) -> sparse.csr_array:
        return _compressed(self.dense)

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        return np.full(self.n, self.n - 1)

    def times(self, vectors: NDArray[Any]) -> NDArray[np.float64]:
        return self.weight * (vectors.sum(axis=0, dtype=np.float64) - vectors)

    @cached_property
    def unit(self) -> float:
        return abs(self.weight)

    @cached_property
    def gauge(self) -> NDArray[np.int8] | None:
        if self.weight >= 0:
            return np.ones(self.n, np.int8)
        return self.sides

    @cached_property
    def sides(self) -> NDArray[np.int8] | None:
        return np.array([1, -1], np.int8)[: self.n] if self.n <= 2 else None

    @cached_property
    def unweighted(self) -> "Network":
        network = CompleteNetwork(self.n, 1.0)
        network.hardcore_order = self.hardcore_order
        network.labels = self.labels
        return network

    def restricted(self, kept: NDArray[np.intp]) -> "Network":
        network = CompleteNetwork(kept.size, self.weight)
        network.labels = self.labels[kept]
        return network


def _compressed(dense: NDArray[np.float64]) -> sparse.csr_array:
    """Convert a dense matrix to CSR, several times faster than scipy, which goes through coordinates."""
    stored = dense != 0
    columns = np.broadcast_to(np.arange(len(dense), dtype=np.int32), dense.shape)[stored]
    starts = np.cumulative_sum(np.count_nonzero(stored, axis=1), dtype=np.int32, include_initial=True)
    return sparse.csr_array((dense[stored], columns, starts), shape=dense.shape)


def _satisfying_signs(matrix: sparse.csr_array, opposed: np.ufunc) -> NDArray[np.int8] | None:
    """Find the signs of `Network._signs` on the double cover of the graph.

    The cover has a plus and a minus copy of each site. An edge joins copies of opposite sign if its ends must differ,
    and of the same sign otherwise. The signs exist exactly if no path joins the two copies of one site.
    The first site of each connected piece gets +1.
    """
    n = matrix.shape[0]
    across = opposed(matrix.data, 0) * np.int32(n)
    if not across.any():
        return np.ones(n, np.int8)
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    copies = np.concatenate([matrix.indices + across, matrix.indices + (n - across)])
    starts = np.concatenate([matrix.indptr[:-1], matrix.nnz + matrix.indptr])
    joined = sparse.csr_array((np.broadcast_to(1.0, copies.shape), copies, starts), (2 * n, 2 * n))
    # One search, from the busiest site, settles a connected graph and most frustrated ones at a fraction of the cost.
    reached = np.zeros(2 * n, np.int8)
    reached[breadth_first_order(joined, np.argmax(np.diff(matrix.indptr)), return_predecessors=False)] = 1
    if (reached[:n] & reached[n:]).any():
        return None
    if (signs := reached[:n] - reached[n:]).all():
        return signs * signs[0]
    pieces, piece = connected_components(joined, connection="strong")  # it is symmetric, and this needs no transpose
    plus, minus = piece[:n], piece[n:]
    if (plus == minus).any():
        return None
    first = np.full(pieces, n)
    np.minimum.at(first, plus, np.arange(n))
    return np.where(first[plus] < first[minus], np.int8(1), np.int8(-1))


def symmetric_matrix(n: int, tails: NDArray[Any], heads: NDArray[Any], weights: NDArray[Any]) -> sparse.csr_array:
    """The matrix of a Network from its edges, each listed once."""
    rows = np.concatenate([heads, tails], dtype=np.int32)
    columns = np.concatenate([tails, heads], dtype=np.int32)
    matrix = sparse.csr_array((np.concatenate([weights, weights], dtype=np.float64), (rows, columns)), shape=(n, n))
    matrix.eliminate_zeros()
    return matrix
