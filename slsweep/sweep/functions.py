"""Sweeps over a user's own function from parameters to a model."""

import copy
import hashlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.measurements.names import check_names
from slsweep.models import CompleteNetwork, SpinModel
from slsweep.models.checks import as_count
from slsweep.models.order import ORDER_KINDS
from slsweep.models.structure import Structure, structure_of
from slsweep.portable import Portable, name_of
from slsweep.schema.parsing import suggestion
from slsweep.schema.section import LEVEL_KEYS
from slsweep.schema.values import is_listed, spelling
from slsweep.sweep.recipe import Recipe, keyed_seed, labels_key, stored_labels
from slsweep.sweep.spin_families import HardcoreRecipe, IsingRecipe
from slsweep.sweep.table import ModelTable, Point, grid_points

_REAL_KEYS = (*LEVEL_KEYS, "field")
_DECLARATIONS = ("order_parameter", "lattice_dimension")
"""Keys that describe the function's models, and are not passed to it."""


class Facts(NamedTuple):
    """What the sweep must know of a point's model before it runs."""

    family: str
    sites: int
    sites_key: str
    order: str
    sides: tuple[int, ...]
    """Of the model's lattice, and empty if it has none."""
    structure: Structure
    digest: bytes
    checksum: float


class FunctionRecipe(Recipe):
    """Models that a user's function makes from the other keys of `[model]`.

    The function is called at every point before the run, so that its errors come first. A store identifies it by the
    hashes of its models, and not by its name or its code.
    """

    def __init__(self, table: ModelTable) -> None:
        function = table.given["function"]
        if not callable(function):
            raise InputError(f"function = {function!r}: give a Python function, in a dict passed to slsweep.run")
        self._function = Portable(function)
        self._seed = table.seed
        self._order = table.word("order_parameter", ORDER_KINDS) if "order_parameter" in table.given else None
        self._read_parameters(table, function)
        self.site_dims = tuple(table.dims)
        self._labels: dict[str, NDArray[Any]] = {}
        self._facts: dict[tuple, Facts] = {}
        points = [point for dims in table.rectangles() for point in grid_points(dims)]
        for point in (points[0], points[-1]):
            if self._facts_of(point).digest != _digest(self._call(point)):
                raise self._not_reproducible(point)
        facts = [self._facts_of(point) for point in points]
        if len(families := {fact.family for fact in facts}) > 1:
            raise InputError(
                f"function: its models must be of one family, and they are {' and '.join(sorted(families))}"
            )
        self.family = table.words["family"] = facts[0].family
        if len({fact.order for fact in facts}) > 1:
            self._order = "overlap"
        table.words["order_parameter"] = self._order or facts[0].order
        self._dimension = _lattice_dimension(table, {fact.sides for fact in facts})
        self.hamiltonian = (HardcoreRecipe if self.family == "hardcore" else IsingRecipe).hamiltonian

    def _read_parameters(self, table: ModelTable, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters
        named = {key: p for key, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._draws: list[str] = [key for key in ("seed", "instance") if key in named]
        self._words: dict[str, Any] = {}
        given = {key: value for key, value in table.given.items() if key not in ("function", *_DECLARATIONS)}
        check_names(given)
        for key, value in given.items():
            if key not in named and not takes_any:
                raise InputError(f"the function {name_of(function)} has no parameter '{key}'; {suggestion(key, named)}")
            if isinstance(value, str | bool):
                self._words[key], table.words[key] = value, str(value)
            elif (
                is_listed(value)
                and not isinstance(value, Mapping)
                and len(value)
                and isinstance(next(iter(value)), str)
            ):
                raise InputError(
                    f"{key}: only numbers can be swept; run one sweep a word, and join them with xr.concat"
                )
            else:
                real = key in _REAL_KEYS or (key in named and named[key].annotation in (float, "float"))
                table.numbers(key, float if real else None)
        for key, parameter in named.items():
            if parameter.default is parameter.empty and key not in (*given, *self._draws):
                raise InputError(f"the key '{key}' is missing, and the function {name_of(function)} needs it")
        if self._draws:
            table.draw_instances()
        elif table.instances > 1:
            raise InputError(f"instances = {table.instances}: the function needs a parameter 'seed' or 'instance'")
        self._types = {key: type(values[0]) for key, values in table.dims.items()}

    def arguments(self, point: Point) -> dict[str, Any]:
        values = {key: kind(point[key]) for key, kind in self._types.items()}
        return arguments_at(values, self._words, self._draws, self._seed)

    def record(self, rectangles: list[dict[str, tuple]]) -> dict[str, Any]:
        grids = [
            {"dims": {key: list(values) for key, values in dims.items()}, "digest": self.digest(dims)}
            for dims in rectangles
        ]
        return {"name": name_of(self._function), "words": self._words, "draws": self._draws, "grids": grids}

    def digest(self, dims: Mapping[str, Any]) -> str:
        """A hash of the models on a grid, which need not be this sweep's."""
        points = grid_points({key: dims[key] for key in sorted(dims)})
        return hashlib.sha256(b"".join(self._facts_of(point).digest for point in points)).hexdigest()

    def model(self, point: Point) -> SpinModel:
        """Call the function, and check that it gives the model that it gave before the run.

        On a worker it may not, if it reads a file that has changed or depends on the order of a set.
        """
        model, facts = self._call(point), self._facts_of(point)
        same_sites = labels_key(stored_labels(model.labels)) == facts.sites_key
        if not (same_sites and math.isclose(_checksum(model), facts.checksum, rel_tol=1e-9)):
            raise self._not_reproducible(point)
        return model

    def structure(self, point: Point) -> dict[str, float]:
        dimension = {"lattice_dimension": self._dimension} if self._dimension else {}
        return {**self._facts_of(point).structure._asdict(), **dimension}

    def n_sites(self, point: Point) -> int:
        return self._facts_of(point).sites

    def labels(self, point: Point) -> NDArray[Any]:
        return self._labels[self.sites_key(point)]

    def sites_key(self, point: Point) -> str:
        return self._facts_of(point).sites_key

    def _call(self, point: Point) -> SpinModel:
        try:
            model = self._function(**self.arguments(point))
        except Exception as error:
            raise InputError(f"{self._shown(point)} raised {type(error).__name__}: {error}") from error
        if not isinstance(model, SpinModel):
            raise InputError(f"{self._shown(point)} must return an Ising or a Hardcore, not {type(model).__name__}")
        if self._order and model.order.kind != self._order:
            model = copy.copy(model)
            model.order = model.network.order_of_kind(self._order)
        return model

    def _not_reproducible(self, point: Point) -> InputError:
        return InputError(
            f"{self._shown(point)} gave two different models; give the function a parameter 'seed', "
            "draw every random number from that, sort any sets, and leave the files that it reads unchanged"
        )

    def _shown(self, point: Point) -> str:
        return f"function: {call_text(name_of(self._function), self.arguments(point))}"

    def _facts_of(self, point: Point) -> Facts:
        key = tuple(float(point[dim]) for dim in self._types)
        if key not in self._facts:
            model = self._call(point)
            labels = stored_labels(model.labels)
            self._labels.setdefault(name := labels_key(labels), labels)
            sides = model.network.geometry.shape if model.network.geometry else ()
            prints = _digest(model), _checksum(model)
            self._facts[key] = Facts(model.family, model.n, name, model.order.kind, sides, structure_of(model), *prints)
        return self._facts[key]


def _lattice_dimension(table: ModelTable, shapes: set[tuple[int, ...]]) -> int | None:
    """The dimension that finite-size scaling uses: as declared, or else the number of sides that grow in the sweep.

    A strip of fixed width so has one. Where the sweep has a single size, every side counts.
    """
    if "lattice_dimension" in table.given:
        return as_count("lattice_dimension", table.given["lattice_dimension"], 1)
    if len({len(shape) for shape in shapes}) > 1:
        return None
    sides = [set(lengths) for lengths in zip(*shapes, strict=True)]
    return sum(len(lengths) > 1 for lengths in sides) or len(sides)


def arguments_at(point: Point, words: Mapping[str, Any], draws: list[str], seed: int) -> dict[str, Any]:
    """The function's `seed` depends on the instance alone, so that an instance is the same at every temperature."""
    arguments = {key: value for key, value in point.items() if key != "instance" or key in draws}
    if "seed" in draws:
        arguments["seed"] = int(keyed_seed(seed, f"instance={spelling(point['instance'])}").generate_state(1)[0])
    return arguments | dict(words)


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _numbers(model: SpinModel) -> list[Any]:
    network = model.network
    own = [*model.parameters, model.known_states.astype(np.float64)]  # they can change a result
    if isinstance(network, CompleteNetwork):
        return [*own, [network.weight]]
    return [*own, network.dense if network.is_dense else network.csr.data]


def _digest(model: SpinModel) -> bytes:
    """A hash of the model. Numbers enter in single precision, so that the rounding of another machine rarely shows."""
    network = model.network
    digest = hashlib.sha256(f"{model.family} {labels_key(stored_labels(model.labels))}".encode())
    if not (isinstance(network, CompleteNetwork) or network.is_dense):
        digest.update(np.concatenate([network.csr.indptr, network.csr.indices], dtype="<i4").tobytes())
    for values in _numbers(model):
        mantissa, exponent = np.frexp(values)
        digest.update(mantissa.astype("<f4").tobytes() + exponent.astype("<i2").tobytes())
    return digest.digest()[:16]


def _checksum(model: SpinModel) -> float:
    """A weighted sum that depends on all of the model's numbers and on their order.

    Unlike a hash it is continuous in them, so two machines can compare it with a tolerance for rounding.
    """
    flat = map(np.ravel, _numbers(model))
    return sum(float((np.arctan(values) + 2) @ np.linspace(1, 2, values.size)) for values in flat)
