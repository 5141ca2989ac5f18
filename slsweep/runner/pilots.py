"""The core time of a sweep, from brief pilot runs of some of its points.

A measurement's own forecast assumes chains that mix quickly, so it is far too low on a glass or in a cold phase.
Pilot runs correct it. The units of each size are cut into *strata* along the sweep's other dimensions, and one unit
stands for each stratum. As many of those are run as the budget allows. Every other stratum takes the ratio of measured
to forecast time from the nearest pilots, and carries it to its own size by a power law.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import thread_time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep import limits
from slsweep.measurements.protocol import Computation, Immediate
from slsweep.runner.sizes import SizeClass
from slsweep.runner.worker import Worker, timing_compilation
from slsweep.store.layout import points_at, steps
from slsweep.sweep import Sweep

_STRATA = 8
_MORE_PILOTS = 15  # in a stratum, and never over a quarter of its units
_PLANNING_SECONDS = 0.2  # for each size; the remaining strata then take the last forecast
_LONGEST_SHARE = 0.4  # of the budget, for one pilot
_TOGETHER_SECONDS = 0.02  # enumerated points are piloted in batches of about this long, since that is how they run
_REPEATED_SECONDS = 0.5  # a shorter pilot is run again if it loaded kernels, since its imports may have taken longer
_SLOPES = (-0.5, 1.5)  # the powers of the size that a ratio may follow; beyond them a fit has caught noise

# The range is a rule of thumb and no confidence interval. These are the factors that it allows either way for a stratum
# that was run, for each doubling of the size beyond the nearest pilot, and upwards where no pilot has finished.
_MEASURED_SPREAD = 1.5
_DOUBLING_SPREAD = 1.4
_UNKNOWN_SPREAD = 30.0


class CoreSeconds(NamedTuple):
    """The likely core time, and the ends of its range."""

    likely: float
    low: float
    high: float


@dataclass(eq=False)
class Stratum:
    """`count` units of about one size and at about one place of the sweep's grid, for which `unit` stands.

    `position` runs from 0 to 1 along the other dimensions. Ratios are carried only between strata of one `kind`, that
    is, of one variant and one method. `seconds` is what a pilot took, and is a lower limit unless it `finished`.
    With time to spare, `others` are run too, and `seconds` becomes the mean of so many `pilots`.
    `neighbours` are the units that follow `unit` in the store, and would share its batch.
    """

    variant: int
    unit: int
    count: int
    sites: int
    position: float
    kind: tuple[int, type]
    forecast: float
    memory: float
    can_run: bool
    others: list[int]
    neighbours: NDArray[np.intp]
    seconds: float = 0.0
    finished: bool = False
    pilots: int = 1

    @property
    def log_ratio(self) -> float:
        return math.log(self.seconds / self.forecast)


def stratify(worker: Worker, sweep: Sweep, variant: int, size: SizeClass, can_run: bool) -> list[Stratum]:
    """Cut the units of one size into strata, and plan one unit of each."""
    strata: list[Stratum] = []
    parts = np.array_split(_instances_last(sweep, size.points), min(_STRATA, size.points.size))
    rng = np.random.default_rng(0)
    offsets = rng.random(len(parts))  # equal steps could all fall on one value of a dimension
    until = thread_time() + _PLANNING_SECONDS
    for k, part in enumerate(parts):
        unit = int(part[int(offsets[k] * part.size)])
        if not strata or thread_time() < until:
            computation = _plan(worker, sweep, variant, unit)
            kind, cost = (variant, type(computation)), computation.cost
        position = (k + 0.5) / len(parts)
        forecast = max(cost.seconds, 1e-6)
        memory = max(size.memory, cost.memory)
        fits = memory < limits.machine_memory() / 4  # a login node is shared, and may be small
        others = rng.permutation(part[part != unit])[: min(_MORE_PILOTS, part.size // 4)].tolist()
        place = (variant, unit, part.size, size.sites, position)
        neighbours = size.points[np.searchsorted(size.points, unit) :][: int(_TOGETHER_SECONDS / forecast)]
        strata.append(Stratum(*place, kind, forecast, memory, can_run and fits, others, neighbours))
    return strata


def _instances_last(sweep: Sweep, units: NDArray[np.intp]) -> NDArray[np.intp]:
    """Order units so that neighbours differ in their instance first."""
    along = steps(sweep.dims, units)
    return units[np.lexsort([units, *(along[dim] for dim in reversed(along) if dim != "instance")])]


def _plan(worker: Worker, sweep: Sweep, variant: int, unit: int) -> Computation:
    (point,) = points_at(sweep.dims, [unit])
    return worker.planned(variant, unit, point)


def run_pilots(worker: Worker, sweep: Sweep, strata: Sequence[Stratum], budget: float) -> None:
    """Spend up to `budget` core seconds, not counting compilation, on the pilots that tell the most for their cost."""
    waiting = [stratum for stratum in strata if stratum.can_run]
    longest = _LONGEST_SHARE * budget
    while budget > 0:
        times = dict(zip(strata, unit_seconds(strata), strict=True))
        allowed = min(budget, longest)
        possible = [stratum for stratum in waiting if _is_worth_trying(stratum, times[stratum], allowed, strata)]
        if not possible:
            break
        chosen = max(possible, key=lambda stratum: _gain(stratum, times) / (0.01 + times[stratum].likely))
        waiting.remove(chosen)
        budget -= _run(worker, sweep, chosen, allowed)
    _repeat_pilots(worker, sweep, strata, budget)


def _repeat_pilots(worker: Worker, sweep: Sweep, strata: Sequence[Stratum], budget: float) -> None:
    """Average over more units of the costliest strata, since a few hard instances can take most of a sweep's time."""
    while possible := [s for s in strata if s.finished and s.others and 2 * s.seconds < budget]:
        stratum = max(possible, key=lambda s: s.count * s.seconds / s.pilots)
        another = replace(stratum, unit=stratum.others.pop())
        if isinstance(_plan(worker, sweep, another.variant, another.unit), stratum.kind[1]):
            budget -= _run(worker, sweep, another, budget)
            stratum.pilots += 1
            stratum.seconds += (another.seconds * (1 if another.finished else 2) - stratum.seconds) / stratum.pilots


def _is_worth_trying(stratum: Stratum, time: CoreSeconds, allowed: float, strata: Sequence[Stratum]) -> bool:
    """A run that cannot finish still gives one shard's time or a lower limit, which is better than no pilot at all."""
    if time.likely < allowed:
        return True
    can_be_cut_short = not issubclass(stratum.kind[1], Immediate)
    return can_be_cut_short and not any(other.seconds for other in strata if other.kind == stratum.kind)


def _gain(pilot: Stratum, times: dict[Stratum, CoreSeconds]) -> float:
    """The width of the ranges that a pilot would narrow: its own, and those of the larger sizes at its place."""
    alike = [other for other in times if other.kind == pilot.kind]
    if any(o.finished and o.sites > pilot.sites and _is_near(o, pilot) for o in alike):
        informed = [pilot]
    else:
        informed = [o for o in alike if o.sites >= pilot.sites and not o.finished and _is_near(o, pilot)]
    return sum(other.count * (times[other].high - times[other].low) for other in informed)


def _is_near(first: Stratum, second: Stratum) -> bool:
    return abs(first.position - second.position) < 0.5 / _STRATA


def _run(worker: Worker, sweep: Sweep, stratum: Stratum, allowed: float) -> float:
    """Run a stratum's pilot for up to `allowed` seconds, record its time, and return the time that was spent."""
    compiling: list[float] = []

    def attempt() -> float:
        started = thread_time() - sum(compiling)

        def spent() -> float:
            return thread_time() - sum(compiling) - started

        is_quick = issubclass(stratum.kind[1], Immediate)
        if is_quick and (block := worker.solved_together(stratum.variant, stratum.neighbours, math.inf, lambda: False)):
            stratum.finished = True
            stratum.seconds = spent() / block.points.size
        else:
            _run_unit(worker, sweep, stratum, allowed, spent)
        stratum.seconds = max(stratum.seconds, 1e-6)
        return spent()

    with timing_compilation(compiling, thread_time):
        seconds = attempt()
        if compiling and stratum.finished and seconds < _REPEATED_SECONDS:
            seconds += attempt()
    return seconds


def _run_unit(worker: Worker, sweep: Sweep, stratum: Stratum, allowed: float, spent: Callable[[], float]) -> None:
    """Run a unit's shards while the time `spent` is within that `allowed`, and record what the whole unit takes.

    Shards are alike, so where all of them would take over half the allowance, those that were run stand for the rest.
    """

    def settle(state: object) -> tuple[object, bool]:
        while not computation.done(state) and spent() < allowed:
            state = computation.advance(state)
        return state, computation.done(state)

    computation = _plan(worker, sweep, stratum.variant, stratum.unit)
    seed = worker.seed_of(stratum.variant, stratum.unit)
    states = []
    for shard in range(computation.shards):
        state, stratum.finished = settle(computation.start(seed, shard))
        states.append(state)
        if not stratum.finished or spent() * computation.shards / len(states) > allowed / 2:
            break
    stratum.seconds = spent() * computation.shards / len(states)
    stratum.finished |= len(states) > 1
    if stratum.finished and len(states) == computation.shards and all(map(computation.done, states)):
        merged, stratum.finished = settle(computation.merge(states))
        if stratum.finished:
            computation.results(merged)  # finishing is part of the unit's time
        stratum.seconds = spent()


def unit_seconds(strata: Sequence[Stratum]) -> list[CoreSeconds]:
    """Return the time of one unit of each stratum, given the pilots so far."""
    pilots: dict[tuple[int, type], list[Stratum]] = {stratum.kind: [] for stratum in strata}
    for stratum in strata:
        if stratum.finished:
            pilots[stratum.kind].append(stratum)
    slopes = {kind: _slope(own) for kind, own in pilots.items()}
    cut_short = [stratum for stratum in strata if stratum.seconds and not stratum.finished]
    return [_predict(stratum, pilots[stratum.kind], slopes[stratum.kind], cut_short) for stratum in strata]


def _slope(pilots: Sequence[Stratum]) -> float | None:
    """Fit the power of the size that the ratio follows, to pairs of pilots at one place, trusting the longer more."""
    covariance = variance = 0.0
    for small in pilots:
        for large in pilots:
            if large.sites > small.sites and _is_near(small, large):
                step = math.log(large.sites / small.sites)
                covariance += small.seconds * step * (large.log_ratio - small.log_ratio)
                variance += small.seconds * step**2
    return float(np.clip(covariance / variance, *_SLOPES)) if variance else None


def _predict(
    stratum: Stratum, pilots: Sequence[Stratum], slope: float | None, cut_short: Sequence[Stratum]
) -> CoreSeconds:
    if stratum.finished:
        return CoreSeconds(stratum.seconds, stratum.seconds / _MEASURED_SPREAD, stratum.seconds * _MEASURED_SPREAD)
    if pilots:
        doublings = np.log2([stratum.sites / pilot.sites for pilot in pilots])
        apart = _STRATA * np.array([abs(stratum.position - pilot.position) for pilot in pilots])
        distance = np.abs(doublings) + 2 * apart
        weights = np.exp(-2 * (distance - distance.min()))
        carried = np.array([pilot.log_ratio for pilot in pilots]) + (slope or 0) * math.log(2) * doublings
        likely = stratum.forecast * math.exp(weights @ carried / weights.sum())
        spread = _MEASURED_SPREAD * _DOUBLING_SPREAD ** min(distance.min(), 8)
        low, high = likely / spread, likely * spread
    else:
        likely, low, high = stratum.forecast, stratum.forecast / 3, stratum.forecast * _UNKNOWN_SPREAD
    slower = [o for o in cut_short if o.kind == stratum.kind and o.sites <= stratum.sites]
    least = [o.seconds / o.forecast * stratum.forecast for o in slower if _is_near(o, stratum) or not pilots]
    if least and 2 * max(least) > likely:  # a run that was cut short is taken to have been half done
        return CoreSeconds(2 * max(least), max(least), max(least) * _UNKNOWN_SPREAD)
    return CoreSeconds(likely, low, high)
