"""Finding a good elimination order for a graph, or finding quickly that there is none.

The cost of an order is its work: the rows of all its tables, each counted once for every message that it takes in.
Work is a count, so whether elimination is used never depends on the speed of a machine.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slsweep.errors import InputError
from slsweep.kernels.elimination import orders
from slsweep.kernels.elimination.tables import Buckets, child_maps
from slsweep.limits import ELIMINATION_WIDTH, ELIMINATION_WORK
from slsweep.models import Network, SpinModel
from slsweep.stats.eigenpairs import fiedler_order

Indices = NDArray[np.int64]

# The minimum-fill heuristic costs about as much for each site as so many rows of a table. It is run again with other
# tie-breaks only while that takes less time than the elimination that it might shorten.
_ROWS_PER_GREEDY_STEP = 2000
_MOST_RESTARTS = 24
# It is tried only if a cheaper heuristic comes within this factor of the work allowed, which is six more in width.
_HOPEFUL_FACTOR = 64
# A graph is at least as wide as any part of it, so a large one is first tried on a ball of so many sites.
_BALL_SITES = 4096
_FIEDLER_TOLERANCE = 1e-4  # the sites of one row then have nearly equal entries
# The maps of a tree are remembered with it if they have at most so many entries.
_REMEMBERED_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class EliminationTree:
    """An elimination order and the shape of its tables. It depends on the graph alone, and not on the weights.

    `order` lists the sites as they are eliminated. For each member of each separator, `entries` gives the place in
    the CSR matrix of its edge to the eliminated site, or -1 if there is no such edge.
    """

    order: Indices
    buckets: Buckets
    entries: Indices
    work: float

    @property
    def width(self) -> float:
        """log₂ of the rows of the largest table. For an Ising model that is the size of the largest separator."""
        return math.log2(self.buckets.sizes.max())

    @property
    def rows(self) -> int:
        return int(self.buckets.rows[-1])

    @property
    def memory(self) -> float:
        """The bytes of the conditionals, the maps and the messages."""
        return 8 * self.rows + 4 * self.work + 16 * self.buckets.slots[-1] + 40 * self.buckets.sizes.max()

    @cached_property
    def parents(self) -> Indices:
        """The step that takes in each step's message, or -1."""
        starts = self.buckets.starts
        return np.where(np.diff(starts) > 0, np.append(self.buckets.members, -1)[starts[:-1]], -1)

    @cached_property
    def is_forest(self) -> bool:
        return bool(np.diff(self.buckets.starts).max() <= 1)

    def maps(self) -> NDArray[np.int32]:
        return self._remembered_maps if self.work <= _REMEMBERED_ENTRIES else child_maps(self.buckets)

    @cached_property
    def _remembered_maps(self) -> NDArray[np.int32]:
        return child_maps(self.buckets)


def elimination_tree(model: SpinModel, most_work: float = ELIMINATION_WORK) -> EliminationTree | None:
    """The best order that was found for a model's graph, or None if all need more than about `most_work`.

    The answer is remembered for the graph, so models that differ only in their weights share one search.
    """
    network = model.network
    # Allowances are rounded to powers of two, so that similar ones share a search too.
    most_work = float(min(2.0 ** round(math.log2(min(max(most_work, 1), 1e99))), ELIMINATION_WORK))
    exclusive = model.excludes_neighbours
    widest = most_members(most_work, exclusive, network.n)
    # A graph of width w has a site of degree at most w, and at most w edges for each site.
    if most_work < network.n or network.degrees.min() > widest or network.n_edges > widest * network.n:
        return None
    matrix = network.csr
    cells = network.geometry.cells().astype(np.int32).tobytes() if network.geometry else b""
    indptr, indices = (np.asarray(array, np.int32).tobytes() for array in (matrix.indptr, matrix.indices))
    return _search(indptr, indices, cells, exclusive, most_work)


def required_tree(model: SpinModel) -> EliminationTree:
    """Return the best order within the stated limits, or raise an InputError that gives the least width found."""
    tree = elimination_tree(model)
    if tree is None:
        raise InputError(
            f"the exact method cannot solve this model of {model.n:,} sites: the best elimination order found has "
            f"width {_least_width(model.network)}, and its tables are too large. The limits are width "
            f"{ELIMINATION_WIDTH}, or 2^{ELIMINATION_WIDTH} feasible states in one table, and {ELIMINATION_WORK:,} "
            'states in all the tables together. Use method = "auto" or "sampled"'
        )
    return tree


def most_members(work: float, exclusive: bool, sites: int) -> int:
    """The largest separator worth considering. A path of k sites has about 2^(0.69k) independent sets."""
    if exclusive and sites <= orders.MOST_MEMBERS:  # a small graph may be dense, and have far fewer
        return sites
    bits = min(math.log2(max(work, 2)), ELIMINATION_WIDTH)
    return min(int(bits / 0.69) + 4 if exclusive else int(bits), orders.MOST_MEMBERS)


@lru_cache(maxsize=32)
def _search(indptr: bytes, indices: bytes, cells: bytes, exclusive: bool, most_work: float) -> EliminationTree | None:
    """The arrays come as bytes, by which the answer is remembered."""
    starts, columns = (np.frombuffer(array, np.int32).copy() for array in (indptr, indices))
    n = starts.size - 1
    graph = sparse.csr_array((np.ones(columns.size, np.int8), columns, starts), (n, n))
    if n > 4 * _BALL_SITES and _best_tree(_ball(graph), np.empty((_BALL_SITES, 0)), exclusive, most_work) is None:
        return None
    return _best_tree(graph, np.frombuffer(cells, np.int32).reshape(n, -1), exclusive, most_work)


def _ball(graph: sparse.csr_array) -> sparse.csr_array:
    from scipy.sparse.csgraph import breadth_first_order

    sites = np.sort(breadth_first_order(graph, graph.shape[0] // 2, return_predecessors=False)[:_BALL_SITES])
    return graph[sites][:, sites]


def _sweeps(graph: sparse.csr_array, cells: NDArray) -> Iterator[Indices]:
    """Orders that move one front across the graph: as numbered, breadth first, and along each axis of a lattice."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    yield np.arange(graph.shape[0])
    yield reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)
    for coordinate in cells.T[1:]:
        yield np.argsort(coordinate, kind="stable")


def _fronts(graph: sparse.csr_array, order: Indices) -> Indices:
    """After each step, the number of remaining sites that are adjacent to an eliminated one."""
    # A site is in the front from the step that eliminates its first neighbour until its own step.
    steps = np.argsort(order)
    entering = steps.copy()
    np.minimum.at(entering, graph.indices, np.repeat(steps, np.diff(graph.indptr)))
    return np.cumsum(np.bincount(entering, minlength=order.size) - 1)


def _stages(fronts: Indices, order: Indices) -> Indices:
    """Cut a sweep at each local minimum of its front, and give each site the number of its piece.

    A greedy order within such pieces can be much narrower than either alone, as on a Chimera graph.
    """
    is_cut = (fronts < np.roll(fronts, 1)) & (fronts <= np.roll(fronts, -1))
    stages = np.empty_like(order)
    stages[order] = np.minimum(np.cumsum(is_cut) - is_cut, orders.MOST_STAGES - 1)
    return stages


def _best_tree(graph: sparse.csr_array, cells: NDArray, exclusive: bool, most_work: float) -> EliminationTree | None:
    n = graph.shape[0]
    arrays = np.asarray(graph.indptr, np.int32), np.asarray(graph.indices, np.int32)
    best: tuple | None = None
    least = _HOPEFUL_FACTOR * most_work
    widest = min(most_members(most_work, exclusive, n) + 8, orders.MOST_MEMBERS)
    one_stage = np.zeros(n, np.int64)

    def consider(order: Indices) -> None:
        nonlocal best, least
        if order.size == n:
            work, sizes, *rest = orders.separators(*arrays, order, exclusive, float(least))
            if work < least:
                least = work
                best = (order, sizes, *rest) if sizes.max() <= 2**ELIMINATION_WIDTH else best

    def is_worth(searches: int) -> bool:
        return least < _HOPEFUL_FACTOR * most_work and searches * n * _ROWS_PER_GREEDY_STEP <= min(least, most_work)

    consider(orders.greedy_order(*arrays, one_stage, np.arange(n), False, widest))
    if least > 8 * n:  # otherwise the graph is nearly a forest, and no order could do much better
        sweeps = list(_sweeps(graph, cells))
        for order in sweeps:
            consider(order)
        # Fiedler's vector finds the rows of a cylinder whose sites were listed in another order.
        if not cells.size and n <= _BALL_SITES and is_worth(1):
            sweeps.append(fiedler_order(graph.astype(float), _FIEDLER_TOLERANCE))
            consider(sweeps[-1])
        for order in sweeps:
            if is_worth(1) and (fronts := _fronts(graph, order)).max() <= widest:
                consider(orders.greedy_order(*arrays, _stages(fronts, order), order, True, widest))
    rng = np.random.default_rng(0)
    for restart in range(1, _MOST_RESTARTS + 1):
        if not is_worth(restart):
            break
        consider(orders.greedy_order(*arrays, one_stage, rng.permutation(n), True, widest))
    tree = _tree_of(*best) if best else None
    return tree if tree and tree.work <= most_work else None


def _tree_of(order: Indices, *arrays: Indices) -> EliminationTree:
    """From what `orders.separators` returns."""
    sizes, starts, members, entries, conflicts, first_child, sibling = arrays
    has_parent = np.diff(starts) > 0
    map_sizes = np.zeros_like(sizes)
    map_sizes[has_parent] = sizes[members[starts[:-1][has_parent]]]
    rows = np.cumulative_sum(sizes, include_initial=True)
    map_starts = np.cumulative_sum(map_sizes, include_initial=True)
    slots = orders.message_slots(sizes, first_child, sibling)
    buckets = Buckets(sizes, rows, starts, members, conflicts, first_child, sibling, map_starts, slots)
    return EliminationTree(order, buckets, entries, float(map_starts[-1] + sizes[first_child < 0].sum()))


def _least_width(network: Network) -> int:
    """The size of the largest separator in the best of a few orders, for a graph that is too wide to solve."""
    if network.degrees.min() == network.n - 1:
        return network.n - 1
    graph = network.csr
    n = network.n
    cells = network.geometry.cells() if network.geometry else np.empty((n, 0))
    widths = [int(_fronts(graph, order).max()) for order in _sweeps(graph, cells)]
    if n <= _BALL_SITES:
        arrays = np.asarray(graph.indptr, np.int32), np.asarray(graph.indices, np.int32)
        order = orders.greedy_order(*arrays, np.zeros(n, np.int64), np.arange(n), True, orders.MOST_MEMBERS)
        if order.size == n:
            widths.append(int(np.diff(orders.separators(*arrays, order, False, math.inf)[2]).max()))
    return min(widths)
