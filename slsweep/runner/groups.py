"""Which points of a sweep share a run.

A *line* is the points of one instance that differ only in β, the temperature or the fugacity. A section may ask for
whole lines to run together, and on a GPU for many lines at once. Such a *group* is known by the number of its first
point. Every other point runs alone, as the smallest group.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.section import Grouping, Section, Study
from slsweep.store.layout import points_at, steps
from slsweep.sweep import Sweep

LEVEL_KEYS = ("beta", "temperature", "fugacity")

Numbers = NDArray[np.intp]


@dataclass(frozen=True)
class LinePlan:
    """The `levels` that run together at the other values of the point `row`.

    `points` has the number of each level's point, or -1 where the store holds that result already.
    """

    row: int
    levels: tuple[float, ...]
    points: tuple[int, ...]

    def members(self, sweep: Sweep) -> list[dict[str, Any]]:
        (point,) = points_at(sweep.dims, [self.row])
        key = level_key(sweep)
        return [point | {key: level} for level in self.levels] if key else [point]


@dataclass(frozen=True)
class Group:
    lines: tuple[LinePlan, ...]
    study: Study
    gpus: int

    @property
    def places(self) -> list[int]:
        """For each result in turn, its point's number or -1."""
        return [point for line in self.lines for point in line.points]

    @property
    def points(self) -> list[int]:
        """The points whose results are wanted."""
        return [point for point in self.places if point >= 0]

    def identity(self, sweep: Sweep, settings: Section) -> int:
        """A number for all that decides the group's run, so that no other group resumes from its checkpoint."""
        members = [line.members(sweep) for line in self.lines]
        text = repr((members, self.study, settings.model_dump(exclude_unset=True)))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def level_key(sweep: Sweep) -> str | None:
    return next((key for key in LEVEL_KEYS if key in sweep.dims), None)


def form_groups(sweep: Sweep, settings: Section, points: Numbers) -> dict[int, Group]:
    """Return the groups among the `points` that are left to do. A point that is in none runs alone."""
    groups = {}
    for study, grouping, lines in _lines_by_kind(sweep, settings, points):
        if not grouping.share_levels:
            lines = [
                LinePlan(p, (level,), (p,)) for line in lines for level, p in zip(line.levels, line.points, strict=True)
            ]
        count = math.ceil(len(lines) / grouping.most_lines)
        for k in range(count):
            group = Group(tuple(lines[k * len(lines) // count : (k + 1) * len(lines) // count]), study, grouping.gpus)
            groups[group.points[0]] = group
    return groups


def units_by_gpus(points: Numbers, groups: Mapping[int, Group]) -> dict[int, Numbers]:
    """Return the numbers of the groups and of the points that run alone, by how many GPUs each needs."""
    grouped = [point for group in groups.values() for point in group.points]
    units = {0: points[~np.isin(points, grouped)].tolist()}
    for number, group in groups.items():
        units.setdefault(group.gpus, []).append(number)
    return {gpus: np.sort(np.array(numbers, np.intp)) for gpus, numbers in units.items()}


def _lines_by_kind(
    sweep: Sweep, settings: Section, points: Numbers
) -> Iterator[tuple[Study, Grouping, list[LinePlan]]]:
    """For each value of the keys other than the level and the instance, the lines that its section wants grouped."""
    key = level_key(sweep)
    if not (points.size and settings.may_group(Study(len(sweep.dims.get("instance", (0,))), 1, sweep.device))):
        return
    shape = [len(values) for values in sweep.dims.values()]
    strides = {dim: math.prod(shape[k + 1 :]) for k, dim in enumerate(sweep.dims)}
    along = steps(sweep.dims, points)
    level_steps = along[key] if key else np.zeros_like(points)
    levels = np.array(sweep.dims[key] if key else [0.0])
    lines = points - level_steps * strides.get(key or "", 0)
    kinds = lines - along.get("instance", 0) * strides.get("instance", 0)
    requested = sweep.requested()
    order = np.lexsort((points, lines, kinds))
    for chosen in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        kind = int(kinds[chosen[0]])
        instances = kind + strides.get("instance", 0) * np.arange(len(sweep.dims.get("instance", (0,))))
        study = Study(int(requested[instances].sum()), levels.size, sweep.device)
        (coldest,) = points_at(
            sweep.dims, [kind + (0 if key == "temperature" else levels.size - 1) * strides.get(key or "", 0)]
        )
        grouping = settings.grouping(sweep.model(coldest), study)
        if grouping:
            yield (
                study,
                grouping,
                [
                    LinePlan(int(points[own[0]]), tuple(levels[level_steps[own]].tolist()), tuple(points[own].tolist()))
                    for own in np.split(chosen, np.flatnonzero(np.diff(lines[chosen])) + 1)
                ],
            )
