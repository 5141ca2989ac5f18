"""Planted paths: draw a state from the model, observe it, and measure each posterior. Paths are the unit of error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile, tee
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep import exact
from slsweep.chains import Glauber
from slsweep.chains.packed import unpack
from slsweep.exact.enumeration import require_sites
from slsweep.limits import COVARIANCE_SITES, EXACT_MOMENT_SITES, check_count, check_memory
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.cost import posterior_seconds
from slsweep.measurements.localization.found import Found, Row
from slsweep.measurements.localization.posteriors import Effort, advance_posteriors
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.localization.summary import Known, path_spread, summary
from slsweep.measurements.posterior_means import Average, undecided
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.source import ROUND_SECONDS, Run, Source
from slsweep.schema.variables import SAMPLERS, Status
from slsweep.schemes import Observation, Scheme
from slsweep.schemes.spins import SpinScheme

_SHARD_SECONDS, _STAGE_SECONDS = 10, 4e-3
_FEWEST_PATHS, _MOST_PATHS = 64, 1024
_BYTES_A_SITE = 20
# Every path starts at the model itself, so a few runs on that are enough.
_RUNS_AT_THE_START, _SAMPLES_AT_THE_START = 16, 4096
_TORN_PRECISION = 0.1
_PLANTING, _OBSERVING, _INNER, _TORN = range(4)


@dataclass
class Stage:
    """All the paths at one progress. `rows` grows by a `Row` for each, until there are `wanted`.

    Before them comes `torn`: ‖Cov‖ and η of a posterior that has resolved nothing, which an unseen path may have.
    """

    number: int
    observation: Observation
    wanted: int
    sampler: str
    effort: Effort
    torn: tuple[float, float] | None = None
    rows: list[tuple[float, ...]] = field(default_factory=list)
    means: list[Any] = field(default_factory=list)
    covariances: list[Any] = field(default_factory=list)
    status: Status = Status.EXACT

    @property
    def done(self) -> bool:
        return len(self.rows) == self.wanted or self.status == Status.UNCONVERGED


@dataclass
class Paths:
    """One shard's values of the progress, by their `numbers`. Every shard plants the same states."""

    seed: SeedSequence
    numbers: Sequence[int]
    run: Run | None
    stages: list[Stage] = field(default_factory=list)


class PlantedPaths(Measurement[Paths]):
    """With `keep`, there is one shard, whose stages also hold their posteriors' means and covariances."""

    def __init__(self, scheme: Scheme, settings: Localization, keep: bool = False) -> None:
        self.scheme, self.model, self.settings, self._keep = scheme, scheme.model, settings, keep
        self.progress = settings.coords()["progress"]
        self._source: Source | None = None
        n, each = self.model.n, scheme.seconds
        if isinstance(scheme, SpinScheme) and not _solves(scheme, settings):
            check_count(n, COVARIANCE_SITES, "sites", "[localization] holds each posterior's covariance matrix")
            self._source = Source(self.model, settings, max(128, Glauber(self.model).widths[-1]))
            each = 3e-3 + 1e-4 * n
        affordable = 2 ** round(math.log2(scheme.stage_seconds / each))
        self.paths: int = settings.paths or min(max(affordable, _FEWEST_PATHS), _MOST_PATHS)
        count = self.paths * len(self.progress)
        check_memory(_BYTES_A_SITE * count * n, f"[localization]: {self.paths} paths")
        self.shards = len(self.progress) if count * each > _SHARD_SECONDS and not keep else 1

    def _wanted(self, progress: float) -> int:
        return self.paths if progress else min(self.paths, _RUNS_AT_THE_START if self._source else 2)

    @property
    def cost(self) -> Cost:
        scheme, n = self.scheme, self.model.n
        memory = _BYTES_A_SITE * self.paths * len(self.progress) * n
        if not self._source:
            seconds = sum(_STAGE_SECONDS + self._wanted(share) * scheme.seconds for share in self.progress)
            return Cost(seconds, memory + 1e8 + 2e9 * scheme.seconds)
        assert isinstance(scheme, SpinScheme)
        precision = self.settings.precision
        seconds = sum((1 + self._wanted(p)) * posterior_seconds(scheme, p, precision) for p in self.progress)
        seconds += self.shards * self._source.typical_seconds
        return Cost(seconds, memory + self._source.typical_memory + 32 * n * n)

    def start(self, seed: SeedSequence, shard: int) -> Paths:
        run = self._source.start(stream(seed, _PLANTING)) if self._source else None
        return Paths(seed, list(range(shard, len(self.progress), self.shards)), run)

    def done(self, state: Paths) -> bool:
        if state.stages:
            return all(stage.done for stage in state.stages)
        return bool(self._source and state.run and not state.run.converged and self._source.done(state.run))

    def advance(self, state: Paths) -> Paths:
        if state.stages:
            stage = next(stage for stage in state.stages if not stage.done)
            if stage.torn is None:
                stage.torn = self._torn(stage, state)
            elif self._source:
                self._sample(stage, state.seed)
            else:
                self._solve(stage)
        elif self._source and state.run and not state.run.converged:
            self._source.advance(state.run)
        else:
            self._plant(state)
        return state

    def _plant(self, state: Paths) -> None:
        rng, count, run = np.random.default_rng(stream(state.seed, _OBSERVING)), self.paths, state.run
        if self._source and run:
            draws = self._source.draw(run, -(-count // run.lanes), 4 * run.stride)
            states = unpack(draws, self.model.values).reshape(-1, self.model.n)[:count].copy()
        else:
            states = self.scheme.draw(count, rng)
        for number, observation in enumerate(self.scheme.observe(states, self.progress, rng)):
            if number in state.numbers:
                wanted = self._wanted(observation.progress)
                effort = Effort() if observation.progress else Effort(_SAMPLES_AT_THE_START)
                state.stages.append(Stage(number, observation, wanted, run.sampler if run else "direct", effort))

    def _torn(self, stage: Stage, state: Paths) -> tuple[float, float] | None:
        """None while its chains still run. Where they fail, the most that any posterior has."""
        scheme, progress = self.scheme, stage.observation.progress
        if not isinstance(scheme, SpinScheme):
            return scheme.cov_bound(progress), self.model.n - 1
        if not progress or scheme.reveals_all(progress):
            return 0.0, 0.0
        model = scheme.remaining_at(progress)
        for earlier in state.stages:
            seen = earlier.observation.progress
            if seen and earlier.torn and scheme.remaining_at(seen) is model:
                return earlier.torn
        found = self._undecided(stage, undecided(model), state.seed)
        if found is None:
            return None
        row, stage.effort, stage.status = found.row, Effort(), min(found.status, Status.PARTIAL)
        norm, eta = (row.norm_below + row.norm_above) / 2, (row.eta_below + row.eta_above) / 2
        return float(np.fmin(norm, model.n * np.var(model.values))), float(np.fmin(eta, model.n - 1))

    def _undecided(self, stage: Stage, model: SpinModel, seed: SeedSequence) -> Found | None:
        if self._source:
            settings = self._covariance(_TORN_PRECISION).model_copy(update={"matrices": False})
            return next(iter(advance_posteriors(stage.effort, [model], settings, stream(seed, _TORN))), None)
        moments = exact.moments(model)
        return Found(Row.exactly(0, moments.cov_norm, moments.eta))

    def _solve(self, stage: Stage) -> None:
        first = len(stage.rows)
        part = stage.observation.of(
            slice(first, min(stage.wanted, first + math.ceil(ROUND_SECONDS / self.scheme.seconds)))
        )
        summaries = self.scheme.summaries(part)
        stage.rows += map(tuple, np.transpose(Row.exactly(*summaries.T)).tolist())
        if np.isnan(summaries).any():  # weights beyond what doubles resolve
            stage.status = Status.UNCONVERGED
        if self._keep:
            posteriors = self.scheme.posteriors(part)
            stage.means.extend(posteriors.mean)
            stage.covariances.extend(posteriors.covariance)

    def _sample(self, stage: Stage, seed: SeedSequence) -> None:
        scheme, path = self.scheme, len(stage.rows)
        assert isinstance(scheme, SpinScheme)
        posteriors, again = tee(scheme.posterior(stage.observation, each) for each in range(path, stage.wanted))
        models: Iterator[Any] = takewhile(bool, (model for model, _ in posteriors))
        founds = [Found(Row.exactly(0, 0, 0), np.zeros(0), np.zeros((0, 0)))]
        if first := next(models, None):
            settings, own = self._covariance(self._inner_precision(stage)), stream(seed, _INNER, stage.number, path)
            founds = advance_posteriors(stage.effort, chain([first], models), settings, own)
        for found, (_, free) in zip(founds, again, strict=False):
            stage.status = max(stage.status, Status.UNCONVERGED if np.isnan(found.row).any() else found.status)
            stage.sampler = max(stage.sampler, found.sampler, key=SAMPLERS.index)
            if stage.status != Status.UNCONVERGED:
                self._record(stage, found, free)

    def _inner_precision(self, stage: Stage) -> float:
        """The bias gets what the spread between paths leaves of the precision, and at least a fifth of it."""
        if len(stage.rows) < 4:
            return self.settings.precision / 2
        left = self.settings.precision - path_spread(np.array(stage.rows), self._known(stage), self._average(stage))
        return max(left, self.settings.precision / 5)

    def _covariance(self, precision: float) -> Covariance:
        settings = self.settings
        return Covariance(
            method=settings.method,
            sampler=settings.sampler,
            max_sweeps=settings.max_sweeps,
            confidence=1 - (1 - settings.confidence) / self.paths,
            precision=precision,
            matrices=self._keep,
        )

    def _record(self, stage: Stage, found: Found, free: np.ndarray) -> None:
        n = self.model.n
        if self._keep:
            mean, covariance = (
                stage.observation.states[len(stage.rows)].astype(np.float64),
                np.zeros((n, n), np.float32),
            )
            mean[free], covariance[np.ix_(free, free)] = found.mean, found.covariance
            stage.means.append(mean)
            stage.covariances.append(covariance)
        stage.rows.append(tuple(found.row._replace(variance=found.row.variance / n)))

    def merge(self, states: Sequence[Paths]) -> Paths:
        stages = sorted((stage for state in states for stage in state.stages), key=lambda stage: stage.number)
        return Paths(states[0].seed, [stage.number for stage in stages], states[0].run, stages)

    def _known(self, stage: Stage) -> Known:
        scheme, progress = self.scheme, stage.observation.progress
        assert stage.torn is not None
        unit, within = (
            (float(np.var(self.model.values)), None) if isinstance(scheme, SpinScheme) else (1, self.model.variance)
        )
        return Known(scheme.cov_bound(progress), scheme.eta_bound(progress), *stage.torn, unit, self.model.n, within)

    def _average(self, stage: Stage) -> Average:
        seen = stage.observation
        one_mode = isinstance(self.scheme, SpinScheme) and known_mode(self.model) is not None
        return Average(stage.wanted, self.settings.confidence, seen.progress, seen.pins is not None, one_mode)

    def _summary(self, stage: Stage) -> dict[str, float]:
        table = np.array([] if stage.status == Status.UNCONVERGED else stage.rows)
        return summary(table, self._known(stage), self._average(stage), self.settings.precision)

    def finish(self, state: Paths) -> Result:
        bounds = np.array([self.scheme.cov_bound(share) for share in self.progress])
        values: dict[str, Any] = {"path_cov_bound": bounds, "path_count": self.paths}
        if not state.stages:
            return Result(Status.UNCONVERGED, values | {"localization_sampler": state.run and state.run.sampler})
        values["localization_sampler"] = max((stage.sampler for stage in state.stages), key=SAMPLERS.index)
        columns = [self._summary(stage) for stage in state.stages]
        values |= {name: np.array([column[name] for column in columns]) for name in columns[0]}
        if self.progress[0] == 0:  # the paths have one posterior there
            values["path_cov_norm_max"][0] = values["path_cov_norm"][0]
        withheld = np.isnan([values["path_cov_norm"], values["path_eta"]]).any()
        inner = max(Status.CONVERGED, *(stage.status for stage in state.stages))
        return Result(max(inner, Status.PARTIAL) if withheld else inner, values, final=inner == Status.CONVERGED)


def _solves(scheme: SpinScheme, settings: Localization) -> bool:
    if settings.method == "exact" and not scheme.solvable:
        require_sites(scheme.model, EXACT_MOMENT_SITES, "localization paths")
    return settings.method == "exact" or (settings.method == "auto" and scheme.solvable)
