"""Where the sites and couplings of a sweep's points come from: a generated graph, the SK ensemble or files."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_dense_size, dense_bytes, sparse_bytes
from slsweep.models import Ising, Network, SpinModel, disorder
from slsweep.models.disorder import COUPLINGS, DISORDER_KEYS, RANDOM_COUPLINGS
from slsweep.models.generated import BOUNDARIES, generate, ising_order, shape_of
from slsweep.models.mean_field import sk_network
from slsweep.models.order import ORDER_KINDS
from slsweep.models.readers import FILE_KEYS, SIGNS, GraphFile, parse_graph
from slsweep.models.shapes import SHAPES, Complete
from slsweep.schema.values import spelling
from slsweep.sweep.recipe import keyed_seed, labels_key
from slsweep.sweep.table import InputFile, ModelTable, Point, grid_points

_KEPT_NETWORKS = 64
_KEPT_BYTES = 100_000_000
_SHAPE_KEYS = ("degree", "dimension", "aspect", "size", "next_coupling")


class Networks(ABC):
    """The networks of a sweep, one for each value of `dims`. The latest are kept, and shared among the temperatures.

    A subclass reads its keys, those of the disorder among them, and then calls this constructor with its default order
    parameter. It builds each network with its couplings. Random fields and dilution are applied here.
    """

    site_dims: tuple[str, ...] = ("size",)
    size_means = "sites"
    mean_field = False
    has_binary_files = False

    def __init__(self, table: ModelTable, order: str) -> None:
        self.dims = tuple(table.dims)
        self.kept: dict[tuple, Network] = {}
        self._seed = table.seed
        self._order = table.word("order_parameter", ORDER_KINDS, order)
        self._diluted: dict[tuple, tuple[int, str]] = {}
        if "dilution" in self.dims:
            self.site_dims = tuple(
                dim for dim in self.dims if dim in (*self.site_dims, "degree", "dilution", "instance")
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kept": {}, "_diluted": {}}

    def network(self, point: Point) -> Network:
        key = tuple([float(point[dim]) for dim in self.dims])
        if (network := self.kept.get(key)) is None:
            while self.kept and len(self.kept) >= min(_KEPT_NETWORKS, _KEPT_BYTES // self.memory(point)):
                del self.kept[next(iter(self.kept))]
            seed = self._seed_of(point)
            network = self._build(point, seed).ordered_by(self._order)
            network = disorder.with_site_disorder(network, point.get("dilution"), point.get("random_field"), seed)
            self.kept[key] = network
        return network

    def _seed_of(self, point: Point) -> SeedSequence:
        """The seed of an instance depends on its graph's keys and its number, not on the strength of its disorder."""
        values = [f"{key}={spelling(point.get(key, 0))}" for key in ("degree", "size", "instance")]
        values += [f"{key}={spelling(point[key])}" for key in ("dimension", "aspect") if point.get(key, 1) != 1]
        return keyed_seed(self._seed, " ".join([self._name, *values]))

    _name: str
    """What the networks are, as part of their seeds."""

    @abstractmethod
    def _build(self, point: Point, seed: SeedSequence) -> Network: ...

    @abstractmethod
    def _counts(self, point: Point) -> tuple[int, int]:
        """The numbers of sites and of stored edges, before any dilution."""

    def _labels(self, point: Point) -> NDArray[Any]:
        """The labels before any dilution."""
        return np.arange(self._counts(point)[0])

    def _sites_key(self, point: Point) -> str:
        return str(self._counts(point)[0])

    def memory(self, point: Point) -> int:
        return sparse_bytes(*self._counts(point))

    def offset(self, point: Point) -> float:
        """The constant in the Hamiltonian."""
        return 0.0

    def labels(self, point: Point) -> NDArray[Any]:
        labels = self._labels(point)
        if point.get("dilution"):
            return labels[disorder.remaining_sites(labels.size, point["dilution"], self._seed_of(point))]
        return labels

    def n_sites(self, point: Point) -> int:
        return self._after_dilution(point)[0] if point.get("dilution") else self._counts(point)[0]

    def sites_key(self, point: Point) -> str:
        return self._after_dilution(point)[1] if point.get("dilution") else self._sites_key(point)

    def _after_dilution(self, point: Point) -> tuple[int, str]:
        key = tuple([float(point[dim]) for dim in self.site_dims])
        if key not in self._diluted:
            labels = self.labels(point)
            self._diluted[key] = labels.size, labels_key(labels)
        return self._diluted[key]


class Generated(Networks):
    def __init__(self, table: ModelTable, family_keys: tuple[str, ...], hardcore: bool) -> None:
        self._graph = table.words["graph"]
        kind = SHAPES[self._graph]
        excluded = {"next_coupling"} if hardcore else set()
        excluded |= {"negative_fraction", "dilution"} if kind is Complete else set()
        table.allow({"graph", "size", *kind.keys, *family_keys} - excluded, f'graph = "{self._graph}"')
        self._boundary = table.word("boundary", BOUNDARIES, "periodic") if "boundary" in kind.keys else None
        self._name = f"{self._graph} {self._boundary}"
        self._couplings = "ferro" if hardcore else _read_couplings(table)
        for key, number in zip(_SHAPE_KEYS, (kind.degree_type, int, float, int, float), strict=True):
            if key in table.given or key == "size" or (key in kind.keys and key in ("degree", "dimension")):
                table.numbers(key, number)
        self._shape_dims = dict(table.dims)
        self._shapes = {
            tuple(keys.values()): shape_of(self._graph, boundary=self._boundary, **keys)
            for keys in grid_points({key: values[::-1] for key, values in table.dims.items()})  # the largest first
        }
        changes_sites = ("dimension", "aspect", "size", *(["degree"] if self._graph == "tree" else []))
        self.site_dims = tuple(dim for dim in table.dims if dim in changes_sites)
        self.size_means = kind.size_means
        self._dense = kind is Complete and hardcore
        if self._dense:
            largest = table.dims["size"][-1]
            check_dense_size(largest, f"size = {largest}")
        disordered = _read_disorder(table)
        if disordered or kind.random or self._couplings in RANDOM_COUPLINGS:
            table.draw_instances()
        weakest = table.dims.get("next_coupling", (0,))[0]
        super().__init__(table, kind.antiferro_kind if hardcore else ising_order(kind, self._couplings, weakest))
        self.mean_field = kind is Complete and not (hardcore or disordered) and self._order == "magnetization"
        if seams := sorted({shape.size for shape in self._shapes.values() if shape.has_seam(self._order)}):
            table.notes.append(f"size = {seams}: the sublattices do not fit round these sides, so order has a seam")

    def _counts(self, point: Point) -> tuple[int, int]:
        """A point may leave out the keys that do not change the sites."""
        keys = {key: point.get(key, values[0]) for key, values in self._shape_dims.items()}
        if (shape := self._shapes.get(tuple(keys.values()))) is None:  # [refine] adds values to those of the file
            shape = self._shapes[tuple(keys.values())] = shape_of(self._graph, boundary=self._boundary, **keys)
        return shape.sites, shape.sites * (shape.sites - 1) // 2 if self._dense else shape.edges

    def _build(self, point: Point, seed: SeedSequence) -> Network:
        keys = {key: point[key] for key in (*_SHAPE_KEYS, "negative_fraction") if key in self.dims}
        return generate(self._graph, boundary=self._boundary, couplings=self._couplings, seed=seed, **keys)


class SherringtonKirkpatrickEnsemble(Networks):
    _name = "sk"

    def __init__(self, table: ModelTable) -> None:
        self._couplings = table.word("couplings", RANDOM_COUPLINGS, "gaussian")
        largest = table.numbers("size", int, least=2)[-1]
        check_dense_size(largest, f"size = {largest}")
        _read_disorder(table)
        table.draw_instances()
        super().__init__(table, "overlap")

    def _counts(self, point: Point) -> tuple[int, int]:
        n = int(point["size"])
        return n, n * (n - 1) // 2

    def memory(self, point: Point) -> int:
        return dense_bytes(int(point["size"]))

    def _build(self, point: Point, seed: SeedSequence) -> Network:
        return sk_network(point["size"], self._couplings, seed)


class Files(Networks):
    """The graphs are read once, here, and travel with the sweep."""

    site_dims = ("instance",)
    _name = "file"

    def __init__(self, table: ModelTable, family_keys: tuple[str, ...], hardcore: bool) -> None:
        table.allow(("graph", "file", *FILE_KEYS, *(() if hardcore else ("sign",)), *family_keys), 'graph = "file"')
        keys = {key: check(key, table.given[key]) for key, check in FILE_KEYS.items() if key in table.given}
        table.words |= {key: "false" if value is False else str(value) for key, value in keys.items()}
        sign = table.word("sign", SIGNS) if "sign" in table.given else None
        couplings = _read_couplings(table) if {"couplings", "negative_fraction"} & table.given.keys() else None
        if sign and couplings:
            raise InputError("give 'sign' to use the file's weights, or 'couplings' to set them, but not both")
        self._drawn = couplings if couplings in RANDOM_COUPLINGS or "negative_fraction" in table.given else None
        files = table.files(random=_read_disorder(table) or self._drawn is not None)
        graphs = [_read(file, keys, table, hardcore) for file in files]
        if not (hardcore or sign or couplings) and any(graph.sign for graph in graphs):
            if not all(graph.sign for graph in graphs):
                raise InputError("give 'sign': the format fixes it for only some of these files")
            sign = table.words["sign"] = str(graphs[0].sign)
        if not hardcore and not sign:
            table.words["couplings"] = couplings or "ferro"
        self.has_binary_files = any(graph.variables == "binary" for graph in graphs)
        self._networks: list[Network] = []
        self._offsets: list[float] = []
        for graph in graphs:
            model: SpinModel
            if hardcore:
                model = graph.hardcore(1)
            elif couplings:
                model = Ising(_bare_graph(graph).scaled(-1 if couplings == "antiferro" else 1), 1)
            else:
                model = graph.ising(1, sign=sign)
            network = model.network.changed(order=model.order)
            has_fields = not hardcore and model.site_fields.any()
            self._networks.append(network.with_fields(model.site_fields) if has_fields else network)
            self._offsets.append(model.offset)
            if graph.variables == "binary" and not hardcore and "dilution" in table.dims:
                raise InputError(
                    f"{graph.name}: dilution does not apply to 0/1 variables, whose terms mix in the spins' fields"
                )
        self._keys = [labels_key(network.labels) for network in self._networks]
        kinds = {network.order.kind for network in self._networks if network.order}
        super().__init__(table, "overlap" if couplings in RANDOM_COUPLINGS or len(kinds) > 1 else kinds.pop())
        self._networks = [network.ordered_by(self._order) for network in self._networks]

    def _position(self, point: Point) -> int:
        return int(point["instance"]) if len(self._networks) > 1 else 0

    def _counts(self, point: Point) -> tuple[int, int]:
        network = self._networks[self._position(point)]
        return network.n, network.n_edges

    def offset(self, point: Point) -> float:
        return self._offsets[self._position(point)]

    def _labels(self, point: Point) -> NDArray[Any]:
        return self._networks[self._position(point)].labels

    def _sites_key(self, point: Point) -> str:
        return self._keys[self._position(point)]

    def _build(self, point: Point, seed: SeedSequence) -> Network:
        network = self._networks[self._position(point)]
        if self._drawn is None:
            return network
        rng, fraction = np.random.default_rng(seed), point.get("negative_fraction")
        return network.reweighted(disorder.draw_couplings(self._drawn, network.n_edges, fraction, rng, seed))


def _read_couplings(table: ModelTable) -> str:
    flips = "negative_fraction" in table.given
    couplings = table.word("couplings", COUPLINGS, disorder.default_couplings(flips))
    disorder.check_couplings(couplings, flips)
    return couplings


def _read_disorder(table: ModelTable) -> bool:
    """Read the strengths of the disorder, and say whether any is given. A key that is left out is no dimension."""
    given = [key for key in DISORDER_KEYS if key in table.given]
    for key in given:
        disorder.check_strength(key, table.numbers(key, least=0)[-1])
    return bool(given)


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
