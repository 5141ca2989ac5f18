"""What a sweep would take in time, memory and storage. Nothing is written."""

import math
from dataclasses import dataclass
from time import thread_time

import numpy as np

from slsweep import measurements
from slsweep.errors import InputError
from slsweep.measurements.covariance.schema import Covariance
from slsweep.runner import pilots
from slsweep.runner.groups import form_groups, units_by_gpus
from slsweep.runner.sizes import SizeClass, Sizes
from slsweep.runner.worker import Job, Plan, Worker
from slsweep.store import layout
from slsweep.store.place import Place
from slsweep.store.tree import Tree
from slsweep.store.writer import Writer
from slsweep.sweep import Sweep, check_feasible
from slsweep.threads import one_thread


@dataclass
class SectionForecast:
    """One section's part of a `Forecast`: its `runs`, how many are `left`, their time, and the bytes of a worker."""

    runs: int = 0
    left: int = 0
    core_hours: float = 0.0
    low: float = 0.0
    high: float = 0.0
    memory: float = 0.0


@dataclass(frozen=True)
class Forecast:
    """What `slsweep.plan` returns. Time and memory are for the runs that the store still lacks.

    Attributes
    ----------
    sections : dict
        The `SectionForecast` of each section.
    bytes, files : int
        The size of the whole store, before compression.
    """

    sections: dict[str, SectionForecast]
    bytes: int
    files: int

    @property
    def core_hours(self) -> float:
        """The likely time, on cores like this machine's."""
        return sum(part.core_hours for part in self.sections.values())

    @property
    def core_hours_range(self) -> tuple[float, float]:
        """A low and a high time. They are a rule of thumb, and lie further apart where the pilots told less."""
        return sum(part.low for part in self.sections.values()), sum(part.high for part in self.sections.values())

    @property
    def memory(self) -> float:
        """The bytes that the largest run needs."""
        return max(part.memory for part in self.sections.values())


def forecast(sweep: Sweep, place: Place, pilot_seconds: float, plan: Plan = measurements.plan) -> Forecast:
    """Forecast the runs that the store at `place` lacks, with up to `pilot_seconds` of pilot runs.

    Sorting 10⁵ instances into groups takes seconds. That time comes out of the pilots', though never more than half.
    """
    if not pilot_seconds >= 0:
        raise InputError(f"the time for pilot runs must be 0 or more seconds, not {pilot_seconds}")
    writer, sizes = Writer(Tree(place), sweep), Sizes(sweep)
    check_feasible(sweep, local=False)
    started = thread_time()
    remaining = [writer.remaining(variant) for variant in writer.variants]
    groups = [form_groups(writer, v, left) for v, left in zip(writer.variants, remaining, strict=True)]
    grouping_seconds = thread_time() - started
    worker = Worker(Job(sweep, [variant.settings for variant in writer.variants], plan, groups))
    totals = {name: SectionForecast() for name in sweep.sections}
    strata = []
    with one_thread():
        for number, variant in enumerate(writer.variants):
            total = totals[variant.settings.name]
            total.runs += int(variant.requested.sum())
            total.left += remaining[number].size
            for gpus, units in units_by_gpus(remaining[number], groups[number]).items():
                for size in sizes.classes(units):
                    strata += pilots.stratify(worker, sweep, number, size, can_run=not gpus)
        pilots.run_pilots(worker, sweep, strata, pilot_seconds - min(grouping_seconds, pilot_seconds / 2))
    for stratum, seconds in zip(strata, pilots.unit_seconds(strata), strict=True):
        total = totals[writer.variants[stratum.variant].settings.name]
        total.core_hours += stratum.count * seconds.likely / 3600
        total.low += stratum.count * seconds.low / 3600
        total.high += stratum.count * seconds.high / 3600
        total.memory = max(total.memory, stratum.memory)
    return Forecast(totals, *_footprint(writer, sizes))


def _footprint(writer: Writer, sizes: Sizes) -> tuple[int, int]:
    """Count the store's bytes and files, by declaring all its arrays without writing them."""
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
    return size.points.size if everywhere else math.ceil(size.points.size / sweep.n_instances)
