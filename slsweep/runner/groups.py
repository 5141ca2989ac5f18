"""Which points of a sweep share a run.

A *line* is the points of one instance that differ only in β, the temperature or the fugacity. A section may ask for
whole lines to run together, and on a GPU for many lines at once. Such a *group* is known by the number of its first
point. Every other point runs alone, as the smallest group.

A line's results depend on all its points, and not on the other lines of its group. The store records each point's
line, so that a line which was only partly written, or was partly lost, runs again exactly as it did.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.section import LEVEL_KEYS, Section, Study
from slsweep.store.layout import points_at, split_by, steps
from slsweep.store.writer import Variant, Writer
from slsweep.sweep import Sweep

PointNumbers = NDArray[np.intp]

_INSTANCE_BITS = 24
"""The low bits of a line's number count the instances of its study, since they set its effort. The rest is a hash."""


@dataclass(frozen=True)
class LinePlan:
    """The `levels` that run together at the other values of the point `row`.

    `points` has the number of each level's point, or -1 where that result is not wanted.
    """

    row: int
    levels: tuple[float, ...]
    points: tuple[int, ...]
    study: Study

    def members(self, sweep: Sweep) -> list[dict[str, Any]]:
        (point,) = points_at(sweep.dims, [self.row])
        key = level_key(sweep)
        return [point | {key: level} for level in self.levels] if key else [point]

    def number(self, sweep: Sweep, settings: Section) -> int:
        """A number for everything that decides the line's results."""
        given = sorted(settings.model_dump(mode="json", exclude_unset=True, exclude={"observables"}).items())
        text = repr((sorted(self.members(sweep)[0].items()), self.levels, self.study.device, given))
        return _hashed(text) << _INSTANCE_BITS | self.study.instances


@dataclass(frozen=True)
class Group:
    """Lines of one study, with their numbers."""

    lines: tuple[LinePlan, ...]
    numbers: tuple[int, ...]
    gpus: int

    @property
    def places(self) -> list[int]:
        """For each result in turn, its point's number or -1."""
        return [point for line in self.lines for point in line.points]

    @property
    def points(self) -> list[int]:
        """The points whose results are wanted."""
        return [point for point in self.places if point >= 0]

    @property
    def identity(self) -> int:
        """A number that keeps any other group from resuming this one's checkpoint."""
        return _hashed(repr(self.numbers))


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=5).digest()) >> 1


def level_key(sweep: Sweep) -> str | None:
    """Return the key under which the sweep gives β, the temperature or the fugacity, if it has one."""
    return next((key for key in LEVEL_KEYS if key in sweep.dims), None)


def form_groups(writer: Writer, variant: Variant, points: PointNumbers) -> dict[int, Group]:
    """Return the groups among the `points` that are left to do. A point that is in none runs alone."""
    sweep, settings = writer.sweep, variant.settings
    if not (points.size and settings.may_group(Study(sweep.n_instances, 1, sweep.device))):
        return {}
    recorded = writer.group_numbers(variant)
    earlier = writer.group_members(variant, np.setdiff1d(recorded[points], 0))
    groups = {}
    for coldest, lines in _lines_by_model(sweep, points):
        grouping = settings.grouping(sweep.model(coldest), lines[0].study)
        if grouping is None:
            continue
        by_study = defaultdict(list)
        for line in lines:
            for part in (
                _as_recorded(line, recorded, earlier, sweep, settings) if grouping.share_levels else _apart(line)
            ):
                by_study[part.study].append(part)
        for parts in by_study.values():
            count = math.ceil(len(parts) / grouping.most_lines)
            for k in range(count):
                chosen = tuple(parts[k * len(parts) // count : (k + 1) * len(parts) // count])
                group = Group(chosen, tuple(line.number(sweep, settings) for line in chosen), grouping.gpus)
                groups[group.points[0]] = group
    return groups


def _lines_by_model(sweep: Sweep, points: PointNumbers) -> Iterator[tuple[dict[str, Any], list[LinePlan]]]:
    """Sort the points into lines, and yield together those that differ only in their instance.

    With them comes the coldest requested point of instance 0.
    """
    key = level_key(sweep)
    shape = [len(values) for values in sweep.dims.values()]
    strides = {dim: math.prod(shape[k + 1 :]) for k, dim in enumerate(sweep.dims)}
    along = steps(sweep.dims, points)
    levels = np.array(sweep.dims[key] if key else [0.0])
    level_steps, level_stride = (along[key], strides[key]) if key else (np.zeros_like(points), 0)
    instance_offsets = strides.get("instance", 0) * np.arange(sweep.n_instances)

    # A line is named by its point at the first level, and a set of lines by its line of instance 0.
    lines = points - level_stride * level_steps
    sets = lines - instance_offsets[along.get("instance", 0)]
    requested = sweep.requested()
    for chosen in split_by(sets, np.lexsort((points, lines, sets))):
        first = sets[chosen[0]]
        # Under [refine] each size has its own levels, and each level its own number of instances.
        asked = requested[first + level_stride * np.arange(levels.size)[:, None] + instance_offsets]
        present = np.flatnonzero(asked.any(axis=1))
        study = Study(int(asked.sum(axis=1).max()), present.size, sweep.device)
        coldest_offset = level_stride * present[0 if key == "temperature" else -1]
        plans = [
            LinePlan(int(lines[own[0]]), tuple(levels[level_steps[own]].tolist()), tuple(points[own].tolist()), study)
            for own in split_by(lines, chosen)
        ]
        yield points_at(sweep.dims, [first + coldest_offset])[0], plans


def _apart(line: LinePlan) -> Iterator[LinePlan]:
    for level, point in zip(line.levels, line.points, strict=True):
        yield replace(line, levels=(level,), points=(point,))


def _as_recorded(
    line: LinePlan, recorded: NDArray[np.int64], earlier: Mapping[int, list[Any]], sweep: Sweep, settings: Section
) -> Iterator[LinePlan]:
    """Yield the earlier lines of these points that can be repeated exactly, and then one line of the other points."""
    left = dict(zip(line.levels, line.points, strict=True))
    key = level_key(sweep)
    for number in sorted(set(recorded[list(line.points)].tolist()) - {0}):
        levels = tuple(sorted(member[key] if key else 0.0 for member in earlier[number]))
        study = line.study._replace(instances=number % 2**_INSTANCE_BITS)
        if replace(line, levels=levels, study=study).number(sweep, settings) == number:
            yield replace(line, levels=levels, study=study, points=tuple(left.pop(level, -1) for level in levels))
    if left:
        yield replace(line, levels=tuple(left), points=tuple(left.values()))


def line_numbers(points: PointNumbers, groups: Mapping[int, Group]) -> NDArray[np.int64]:
    """Return the number of each point's line, which is 0 for a point that runs alone."""
    numbers: dict[int, int] = {}
    for group in groups.values():
        for line, number in zip(group.lines, group.numbers, strict=True):
            numbers |= dict.fromkeys(line.points, number)
    return np.array([numbers.get(point, 0) for point in points.tolist()] if groups else 0, np.int64)


def units_by_gpus(points: PointNumbers, groups: Mapping[int, Group]) -> dict[int, PointNumbers]:
    """Return the numbers of the groups and of the points that run alone, by how many GPUs each needs."""
    grouped = [point for group in groups.values() for point in group.points]
    units = {0: points[~np.isin(points, grouped)].tolist()}
    for number, group in groups.items():
        units.setdefault(group.gpus, []).append(number)
    return {gpus: np.sort(np.array(numbers, np.intp)) for gpus, numbers in units.items()}
