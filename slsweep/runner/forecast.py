"""What a sweep would take, from its measurements' own forecasts. Nothing is computed or written."""

import math
from dataclasses import dataclass

import numpy as np

from slsweep.measurements import planning
from slsweep.measurements.covariance.schema import Covariance
from slsweep.runner.groups import form_groups, units_by_gpus
from slsweep.runner.sizes import SizeClass, Sizes
from slsweep.runner.tasks import Forecasting
from slsweep.runner.worker import Job, Worker
from slsweep.store import layout
from slsweep.store.place import Place
from slsweep.store.tree import Tree
from slsweep.store.writer import Writer
from slsweep.sweep import Sweep, check_feasible

_PROBED_POINTS = 16


@dataclass
class SectionForecast:
    runs: int = 0
    left: int = 0
    core_seconds: float = 0.0
    memory: float = 0.0


@dataclass(frozen=True)
class Forecast:
    """Time and memory are for the runs that are left. Bytes, before compression, and files are of the whole store."""

    sections: dict[str, SectionForecast]
    bytes: int
    files: int


def forecast(sweep: Sweep, place: Place) -> Forecast:
    writer, sizes = Writer(Tree(place), sweep), Sizes(sweep)
    check_feasible(sweep, local=False)
    remaining = [writer.remaining(variant) for variant in writer.variants]
    groups = [form_groups(writer, v, left) for v, left in zip(writer.variants, remaining, strict=True)]
    worker = Worker(Job(sweep, [variant.settings for variant in writer.variants], planning.plan, groups))
    totals = {name: SectionForecast() for name in sweep.sections}
    for number, variant in enumerate(writer.variants):
        total = totals[variant.settings.name]
        total.runs += int(sweep.requested().sum())
        total.left += remaining[number].size
        units = units_by_gpus(remaining[number], groups[number])
        for size in (size for chosen in units.values() for size in sizes.classes(chosen)):
            probe = Forecasting(number, np.random.default_rng(0).permutation(size.points)[:_PROBED_POINTS])
            seconds, memory = np.array(worker.run(probe).costs or [(math.nan, 0.0)]).T
            total.core_seconds += size.points.size * seconds.mean()
            total.memory = max(total.memory, size.memory, memory.max())
    return Forecast(totals, *_footprint(writer, sizes))


def _footprint(writer: Writer, sizes: Sizes) -> tuple[int, int]:
    """The tree is declared in full and never committed."""
    sweep, tree = writer.sweep, writer.tree
    writer.schema.declare()
    coordinates = [path for path in tree.nodes if layout.group_of(path) == layout.DIAGNOSTICS]
    arrays = [tree[path] for path in tree.arrays() if "site_i" not in tree[path].dims]
    nbytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    files = sum(1 + layout.count_chunks(array.shape, array.chunks) for array in arrays)
    for size in sizes.classes(np.flatnonzero(sweep.requested())):
        if kept := _points_with_matrices(sweep, size):
            a_chunk, _ = layout.chunk_shape([kept], [1], [size.sites**2], float)
            nbytes += kept * 4 * (2 * size.sites**2 + size.sites)
            files += 2 * len(coordinates) + 2 * math.ceil(kept / a_chunk)
        if count := getattr(sweep.sections.get("equilibrium"), "samples", 0):
            a_chunk, _ = layout.chunk_shape([size.points.size], [1], [count * size.sites], np.int8)
            nbytes += size.points.size * count * size.sites
            files += 2 * len(coordinates) + math.ceil(size.points.size / a_chunk)
    return nbytes, files


def _points_with_matrices(sweep: Sweep, size: SizeClass) -> int:
    section = sweep.sections.get("covariance")
    if not isinstance(section, Covariance) or not section.keeps_matrices(size.sites):
        return 0
    everywhere = section.keeps_matrices(size.sites, first_instance=False)
    return size.points.size if everywhere else math.ceil(size.points.size / len(sweep.dims.get("instance", (0,))))
