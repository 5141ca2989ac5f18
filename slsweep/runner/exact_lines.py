"""Solves together the points of a batch whose `[equilibrium]` comes from enumeration.

A *level* is a value of β or of the fugacity, and a *line* is the points that differ only in it. The points of a line
share one model and one enumeration, and the results of all the lines go to the store as whole columns. An exact value
does not depend on the points that were solved with it, so unlike a group's, these lines are formed by the worker and
the store keeps no record of them.
"""

from collections.abc import Callable, Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep import exact, limits
from slsweep.aliases import Reals
from slsweep.measurements.equilibrium import enumerated
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.models import SpinModel
from slsweep.runner.groups import PointNumbers, level_key
from slsweep.runner.tasks import reserved_bytes
from slsweep.schema.section import SPIN_FAMILIES, Section
from slsweep.schema.variables import GUARANTEES, Status, guarantee_of
from slsweep.store import layout
from slsweep.store.columns import Block
from slsweep.store.layout import points_at, split_by, steps
from slsweep.sweep import Sweep, instance_hash
from slsweep.sweep.spin_families import SpinRecipe

_BUILT_AHEAD_SECONDS = 0.05
"""Models are built until their forecast times add up to this, and are then solved together. For tiny models that is a
fifth faster than building and solving by turns, which keeps neither step's code in the processor's caches."""


def solve_lines(
    sweep: Sweep, settings: Section, points: PointNumbers, reserved: float, is_due: Callable[[], bool]
) -> Block | None:
    """Return the results of as many of the first `points` as enumeration serves, or None if there are none.

    It stops at a model that needs another method or more than the `reserved` bytes, and when `is_due` says so.
    """
    if not isinstance(settings, Equilibrium) or settings.samples or sweep.family not in SPIN_FAMILIES:
        return None
    solved: list[PointNumbers] = []
    hashes: list[int] = []

    def served_lines() -> Iterator[tuple[SpinModel, Reals]]:
        checked_memory = 0.0
        built: list[tuple[SpinModel, Reals]] = []
        seconds_ahead = 0.0
        for positions, model, levels in _lines(sweep, points):
            if not enumerated.serves(model, settings) or (settings.distances and model.network.geometry is None):
                break
            cost = enumerated.cost(model, settings)
            if cost.memory > checked_memory:
                if reserved_bytes(cost.memory) > reserved:
                    break
                limits.check_memory(cost.memory, f"[{settings.name}]")
                checked_memory = cost.memory
            solved.append(positions)
            hashes.append(instance_hash(model))
            built.append((model, levels))
            seconds_ahead += cost.seconds * levels.size
            if seconds_ahead > _BUILT_AHEAD_SECONDS:
                yield from built
                built.clear()
                seconds_ahead = 0.0
            if is_due():
                break
        yield from built

    lines = served_lines()
    if (first := next(lines, None)) is None:
        return None
    columns: dict[str, NDArray[Any]] = enumerated.columns(chain([first], lines), settings)
    positions = np.concatenate(solved)
    # The schedule takes back only the end of a batch, so results beyond the first point without one are dropped.
    has_result = np.zeros(points.size + 1, bool)
    has_result[positions] = True
    rows = np.flatnonzero(positions < has_result.argmin())
    columns[layout.INSTANCE_HASH] = np.repeat(np.array(hashes, np.uint32), [own.size for own in solved])
    columns[layout.status_path(settings.name)] = np.full(positions.size, Status.EXACT, np.int8)
    columns[guarantee_of(settings.name).name] = np.full(positions.size, GUARANTEES.index("proved"), np.int8)
    return Block(points[positions[rows]], {path: column[rows] for path, column in columns.items()})


def _lines(sweep: Sweep, points: PointNumbers) -> Iterator[tuple[PointNumbers, SpinModel, Reals]]:
    """Sort points into lines, and yield for each its positions among the `points`, a model and its levels.

    A built-in family needs one model for a line. A user's function may change anything with the level, so it is called
    at every point, and its line is cut wherever the Hamiltonian changes. Where no key gives the level, as on
    Nishimori's line, it is likewise read from each point's model.
    """
    key = level_key(sweep)
    along = steps(sweep.dims, points)
    values = np.array(sweep.dims[key], float)[along.pop(key)] if key else np.zeros(points.size)
    labels = np.zeros_like(points)
    for dim, positions in along.items():
        labels = labels * len(sweep.dims[dim]) + positions
    lines = sorted(split_by(labels), key=lambda line: line[0])
    if key and isinstance(sweep.recipe, SpinRecipe):
        levels = 1 / values if key == "temperature" else values
        for line, point in zip(lines, points_at(sweep.dims, points[[line[0] for line in lines]]), strict=True):
            yield line, sweep.model(point), levels[line]
        return
    for line in lines:
        models = zip(line.tolist(), map(sweep.model, points_at(sweep.dims, points[line])), strict=True)
        for _, members in groupby(models, key=lambda member: _hamiltonian(member[1])):
            places, alike = zip(*members, strict=True)
            yield np.array(places), alike[0], np.array([model.level for model in alike])


def _hamiltonian(model: SpinModel) -> Any:
    """Return a value that is equal for two small models only if they differ in nothing but their level.

    A model that gains nothing from a line, or whose sites have their own fugacities, equals no other.
    """
    if model.n > limits.EXACT_MOMENT_SITES or exact.by_magnetization(model):
        return object()
    if not getattr(model, "has_one_fugacity", True):
        return object()
    lattice = model.network.geometry
    arrays: list[NDArray[Any]] = [model.network.dense, model.site_fields, model.order.classes]
    arrays += [lattice.site_positions()] if lattice else []
    return [type(model.network), model.offset, model.order.kind, lattice, *(array.tobytes() for array in arrays)]
