"""Where the sites and couplings of a sweep's points come from: a generated graph, the SK ensemble or files."""

from abc import ABC, abstractmethod
from itertools import product
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import DENSE_SITES, check_count, dense_bytes, sparse_bytes
from slsweep.models import Hardcore, Ising, Network, Order
from slsweep.models.generated import BOUNDARIES, COUPLINGS, RANDOM_COUPLINGS, generate, ising_order, shape_of
from slsweep.models.mean_field import sk_network
from slsweep.models.readers import FILE_KEYS, SIGNS, GraphFile, parse_graph
from slsweep.models.shapes import SHAPES, Complete, Shape
from slsweep.schema.values import spelling
from slsweep.sweep.recipe import keyed_seed, labels_key
from slsweep.sweep.table import InputFile, ModelTable, Point

_KEPT_NETWORKS, _KEPT_BYTES = 64, 100_000_000


class Networks(ABC):
    """One network for each value of `dims`. The latest are kept, and shared among the temperatures."""

    site_dims: tuple[str, ...] = ("size",)
    size_means = "sites"
    mean_field = False

    def __init__(self, table: ModelTable, order: str) -> None:
        self.dims, self._seed = tuple(table.dims), table.seed
        self.kept: dict[tuple, Network] = {}
        table.words["order_parameter"] = order

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kept": {}}

    def network(self, point: Point) -> Network:
        key = tuple([float(point[dim]) for dim in self.dims])
        if (network := self.kept.get(key)) is None:
            while self.kept and len(self.kept) >= min(_KEPT_NETWORKS, _KEPT_BYTES // self.memory(point)):
                del self.kept[next(iter(self.kept))]
            network = self.kept[key] = self._build(point)
        return network

    def _seed_of(self, name: str, point: Point) -> SeedSequence:
        values = (f"{key}={spelling(point.get(key, 0))}" for key in ("degree", "size", "instance"))
        return keyed_seed(self._seed, " ".join([name, *values]))

    @abstractmethod
    def _build(self, point: Point) -> Network: ...

    @abstractmethod
    def counts(self, point: Point) -> tuple[int, int]:
        """Sites and stored edges."""

    def memory(self, point: Point) -> int:
        return sparse_bytes(*self.counts(point))

    def site_field(self, point: Point) -> float | NDArray[np.float64]:
        return 0.0

    def offset(self, point: Point) -> float:
        """The constant in the Hamiltonian."""
        return 0.0

    def labels(self, point: Point) -> NDArray[Any]:
        return np.arange(self.counts(point)[0])

    def sites_key(self, point: Point) -> str:
        return str(self.counts(point)[0])


class Generated(Networks):
    def __init__(self, table: ModelTable, family_keys: tuple[str, ...], hardcore: bool) -> None:
        self._graph = table.words["graph"]
        kind = SHAPES[self._graph]
        table.allow(("graph", "size", *kind.keys, *family_keys), f'graph = "{self._graph}"')
        self._boundary = table.word("boundary", BOUNDARIES, "periodic") if "boundary" in kind.keys else None
        self._couplings = "ferro" if hardcore else table.word("couplings", COUPLINGS, "ferro")
        degrees = table.numbers("degree", kind.degree_type) if "degree" in kind.keys else (None,)
        sizes = table.numbers("size", int)
        self.site_dims = ("degree", "size") if self._graph == "tree" else ("size",)
        self.size_means, self.mean_field = kind.size_means, kind is Complete and not hardcore
        self._dense, self._least_degree = kind is Complete and hardcore, degrees[0]
        self._shapes = {key: shape_of(self._graph, *key, self._boundary) for key in product(sizes[::-1], degrees)}
        if self._dense:
            check_count(sizes[-1], DENSE_SITES, "sites in a dense matrix", f"size = {sizes[-1]}")
        if kind.random or self._couplings in RANDOM_COUPLINGS:
            table.draw_instances()
        misfits = sorted({shape.size for shape in self._shapes.values() if not shape.sublattices_fit})
        if misfits and (hardcore or self._couplings == "antiferro"):
            table.notes.append(f"size = {misfits}: the sublattices do not fit round these sides, so order has a seam")
        super().__init__(table, kind.repelled if hardcore else ising_order(kind, self._couplings))

    def _shape(self, point: Point) -> Shape:
        degree = point.get("degree", self._least_degree)
        return self._shapes[int(point["size"]), degree if degree is None else float(degree)]

    def counts(self, point: Point) -> tuple[int, int]:
        shape = self._shape(point)
        return shape.sites, shape.sites * (shape.sites - 1) // 2 if self._dense else shape.edges

    def _build(self, point: Point) -> Network:
        return generate(
            self._graph,
            point["size"],
            degree=point.get("degree"),
            boundary=self._boundary,
            couplings=self._couplings,
            seed=self._seed_of(f"{self._graph} {self._boundary}", point),
        )


class SherringtonKirkpatrickEnsemble(Networks):
    def __init__(self, table: ModelTable) -> None:
        self._couplings = table.word("couplings", RANDOM_COUPLINGS, "gaussian")
        largest = table.numbers("size", int, least=2)[-1]
        check_count(largest, DENSE_SITES, "sites in a dense matrix", f"size = {largest}")
        table.draw_instances()
        super().__init__(table, "overlap")

    def counts(self, point: Point) -> tuple[int, int]:
        n = int(point["size"])
        return n, n * (n - 1) // 2

    def memory(self, point: Point) -> int:
        return dense_bytes(int(point["size"]))

    def _build(self, point: Point) -> Network:
        return sk_network(point["size"], self._couplings, self._seed_of("sk", point))


class Files(Networks):
    """The graphs are read once, here, and travel with the sweep."""

    site_dims = ("instance",)

    def __init__(self, table: ModelTable, family_keys: tuple[str, ...], hardcore: bool) -> None:
        table.allow(("graph", "file", *FILE_KEYS, *(() if hardcore else ("sign",)), *family_keys), 'graph = "file"')
        keys = {key: check(key, table.given[key]) for key, check in FILE_KEYS.items() if key in table.given}
        table.words |= {key: "false" if value is False else str(value) for key, value in keys.items()}
        sign = table.word("sign", SIGNS) if "sign" in table.given else None
        couplings = table.word("couplings", COUPLINGS) if "couplings" in table.given else None
        if sign and couplings:
            raise InputError("give 'sign' to use the file's weights, or 'couplings' to set them, but not both")
        self._drawn = couplings if couplings in RANDOM_COUPLINGS else None
        graphs = [_read(file, keys, table, hardcore) for file in table.files(random=self._drawn is not None)]
        if not (hardcore or sign or couplings) and any(graph.sign for graph in graphs):
            if not all(graph.sign for graph in graphs):
                raise InputError("give 'sign': the format fixes it for only some of these files")
            sign = table.words["sign"] = str(graphs[0].sign)
        if not hardcore and not sign:
            table.words["couplings"] = couplings or "ferro"
        self._networks: list[Network] = []
        self._fields: list[Any] = [0.0] * len(graphs)
        self._offsets = [0.0] * len(graphs)
        for k, graph in enumerate(graphs):
            if hardcore:
                self._networks.append(graph.hardcore(1).network)
            elif couplings:
                self._networks.append(_bare_graph(graph).scaled(-1 if couplings == "antiferro" else 1))
            else:
                model = graph.ising(1, sign=sign)
                self._networks.append(model.network)
                self._fields[k] = model.field if model.field.any() else 0.0
                self._offsets[k] = model.offset
        self._keys = [labels_key(network.labels) for network in self._networks]
        super().__init__(table, self._name_one_order(hardcore))

    def _name_one_order(self, hardcore: bool) -> str:
        """The overlap, unless one other kind fits every file."""
        orders = [(Hardcore if hardcore else Ising)(network, 1).order for network in self._networks]
        if self._drawn or len({order.kind for order in orders}) > 1:
            orders = [Order.plain("overlap", network.n) for network in self._networks]
        for network, order in zip(self._networks, orders, strict=True):
            network.order = network.hardcore_order = order
        return orders[0].kind

    def _position(self, point: Point) -> int:
        return int(point["instance"]) if len(self._networks) > 1 else 0

    def counts(self, point: Point) -> tuple[int, int]:
        network = self._networks[self._position(point)]
        return network.n, network.n_edges

    def site_field(self, point: Point) -> float | NDArray[np.float64]:
        return self._fields[self._position(point)]

    def offset(self, point: Point) -> float:
        return self._offsets[self._position(point)]

    def labels(self, point: Point) -> NDArray[Any]:
        return self._networks[self._position(point)].labels

    def sites_key(self, point: Point) -> str:
        return self._keys[self._position(point)]

    def _build(self, point: Point) -> Network:
        network = self._networks[self._position(point)]
        if self._drawn is None:
            return network
        rng = np.random.default_rng(self._seed_of("file", point))
        return network.reweighted(COUPLINGS[self._drawn](rng, network.n_edges))


def _read(file: InputFile, keys: dict[str, Any], table: ModelTable, hardcore: bool) -> GraphFile:
    graph = parse_graph(file.data, file.name, strict=file.sha256 not in table.released_files, **keys)
    table.notes.append(graph.summary + ("; hardcore ignores the weights" if hardcore and graph.weighted else ""))
    if file.sha256 in table.released_files and (change := _change_since_release(graph, file, keys, hardcore)):
        table.notes.append(
            f"WARNING: this store keeps the model that version 0.2 read from {file.name}, which may be wrong. {change}"
        )
    return graph


def _change_since_release(graph: GraphFile, file: InputFile, keys: dict[str, Any], hardcore: bool) -> str | None:
    """Say how a new store would treat a file that an old one holds as `graph`, unless it would read it alike."""
    try:
        now = parse_graph(file.data, file.name, **keys)
        models = [read.hardcore(1) if hardcore else read.ising(1, sign="physics") for read in (graph, now)]
    except InputError as error:
        return f"A new store would refuse it: {error}"
    before, after = (
        [m.network.csr.indices, m.network.csr.data, m.labels, getattr(m, "field", 0), m.offset] for m in models
    )
    return None if all(map(np.array_equal, before, after)) else f"A new store would read {now.summary}"


def _bare_graph(graph: GraphFile) -> Network:
    """The graph of a file that has no couplings of its own."""
    if graph.questions:
        graph.ising(1)  # raises the error that asks them
    if graph.fields.any() or graph.network.unweighted is not graph.network or graph.variables == "binary":
        raise InputError(
            f"{graph.name} has its own weights or variables, so give 'sign' in place of 'couplings', "
            "or set weight = false to keep only its graph"
        )
    return graph.network


def graph_networks(table: ModelTable, family_keys: tuple[str, ...], hardcore: bool) -> Networks:
    graph = table.word("graph", (*SHAPES, "file"), "file" if "file" in table.given else None)
    return (Files if graph == "file" else Generated)(table, family_keys, hardcore)
