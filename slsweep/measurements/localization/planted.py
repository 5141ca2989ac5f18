"""Means over planted paths of a localization scheme.

A planted path draws a state from the model, and observes more and more of it as `progress` goes from 0 to 1. The
posterior is the model given the observation so far. Its variance, the top eigenvalue ‖Cov‖ of its covariance, and its
spectral independence η are measured at each progress. Paths are independent, so their spread gives the error.

Posteriors are either all solved exactly by the scheme, or taken one by one, with "inner" Markov chains where needed. A
term is one summand of an exact solution, and is the unit of work here. Of two statuses, the larger is the worse.

A stage is the work at one progress. A shard is a set of stages that one worker runs, and a round is the work between
two checkpoints. A guarantee says whether chains were "proved" to reach equilibrium, or only "checked" by diagnostics.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep import exact
from slsweep.chains import Glauber
from slsweep.chains.packed import unpack
from slsweep.exact.costs import BURN_IN_SAMPLES, cheaper_tree
from slsweep.exact.orders import required_tree
from slsweep.limits import COVARIANCE_SITES, EXACT_MOMENT_SITES, check_count, check_memory
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.posteriors import Effort, advance_posteriors, posterior_seconds
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.localization.summary import (
    PosteriorEstimate,
    PosteriorLimits,
    PosteriorValues,
    path_spread,
    summary,
)
from slsweep.measurements.posterior_means import Average, without_field
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.source import ROUND_SECONDS, Run, Source
from slsweep.schema.variables import GUARANTEES, Status
from slsweep.schemes import Observation, Scheme
from slsweep.schemes.spins import SpinScheme

# Unless `paths` is given, there are 64. Exact posteriors get more, by doubling, until one progress has this many
# terms to sum. That is 1024 paths up to 14 enumerated sites, and 64 from 18 on.
_FEWEST_PATHS = 64
_MOST_PATHS = 1024
_TERMS_A_PROGRESS = 1 << 24
# A sampled posterior counts as so many terms a site. A section of more terms gives each progress a shard.
_SAMPLED_TERMS_A_SITE = 1 << 16
_TERMS_A_SHARD = 1 << 32
# At progress 0 every path has the same posterior, the model itself, so a few long runs on it are enough.
_RUNS_AT_THE_START = 16
_SAMPLES_AT_THE_START = 4096
# The zero-field values only cap what an unseen path may have, so they need little precision.
_ZERO_FIELD_PRECISION = 0.1
# A chain that gives the states of several paths runs this many times its decorrelation time between them.
_STRIDES_BETWEEN_PATHS = 4
# The spread between paths is forecast once there are so many, and again whenever their number has grown by this factor.
_PATHS_FOR_A_SPREAD = 4
_GROWTH_FOR_A_NEW_SPREAD = 1.2
# For forecasts: the overhead of one progress, and the memory of one site of one observation.
_STAGE_SECONDS = 4e-3
_BYTES_A_SITE = 20
# The keys of the independent random streams.
_PLANTING, _OBSERVING, _INNER, _ZERO_FIELD = range(4)
# The sources of samples, from the first choice to the last resort. A result names the last one that it used.
_SAMPLERS_BY_RESORT = ("none", "direct", "glauber", "cluster", "tempering")
# The estimate for a posterior that has no free site.
_FULLY_PINNED = PosteriorEstimate(
    PosteriorValues.exactly(variance=0, norm=0, eta=0), mean=np.zeros(0), covariance=np.zeros((0, 0))
)


@dataclass
class Stage:
    """All the paths at one progress. `rows` gains the `PosteriorValues` of each, until there are `wanted`.

    `zero_field` is measured first. It holds ‖Cov‖ and η of the model that the scheme leaves, with no tilt, pins or
    field. A rare path that has not yet chosen a phase could have such values. `spread` is the relative width that
    the differences between paths will give the bracket, as forecast from the first `paths_in_spread` of them.
    """

    number: int
    observation: Observation
    wanted: int
    sampler: str
    guarantee: str
    effort: Effort
    zero_field: tuple[float, float] | None = None
    rows: list[tuple[float, ...]] = field(default_factory=list)
    means: list[Any] = field(default_factory=list)
    covariances: list[Any] = field(default_factory=list)
    status: Status = Status.EXACT
    spread: float = math.nan
    paths_in_spread: int = 0

    @property
    def done(self) -> bool:
        """Whether every posterior at this progress has been measured, or one has failed, which voids their mean."""
        return len(self.rows) == self.wanted or self.status == Status.UNCONVERGED


@dataclass
class Paths:
    """The state of one shard, which measures the progress values at the indices `numbers`.

    Every shard plants the same states. `run` holds the chains that give them, where they are not drawn exactly.
    """

    seed: SeedSequence
    numbers: Sequence[int]
    run: Run | None
    stages: list[Stage] = field(default_factory=list)


class PlantedPaths(Measurement[Paths]):
    """The means over planted paths at each progress.

    With `keep` there is one shard, whose stages also hold their posteriors' means and covariances.
    """

    def __init__(self, scheme: Scheme, settings: Localization, keep: bool = False) -> None:
        """Choose how posteriors are measured, the number of paths, and the number of shards.

        `_source` runs Markov chains on the model, and is None if the scheme solves all posteriors exactly. `_perfect`
        says that the paths' own states are exact draws, which need no chain.
        """
        self.scheme = scheme
        self.model = scheme.model
        self.settings = settings
        self._keep = keep
        self.progress = settings.coords()["progress"]
        self._source: Source | None = None
        self._perfect = True
        n = self.model.n
        terms_a_posterior = scheme.terms
        if isinstance(scheme, SpinScheme) and not _solves(scheme, settings):
            check_count(n, COVARIANCE_SITES, "sites", "[localization] holds each posterior's covariance matrix")
            self._source = Source(self.model, settings, max(128, Glauber(self.model).widths[-1]))
            self._perfect = _plants_exactly(self.model, settings)
            terms_a_posterior = _SAMPLED_TERMS_A_SITE * n
        # Exact posteriors get the power of two that is nearest to the number of paths that the work allows.
        affordable = 0 if self._source else 2 ** round(math.log2(_TERMS_A_PROGRESS / terms_a_posterior))
        self.paths: int = settings.paths or min(max(affordable, _FEWEST_PATHS), _MOST_PATHS)
        posteriors = self.paths * len(self.progress)
        check_memory(_BYTES_A_SITE * posteriors * n, f"[localization]: {self.paths} paths")
        is_long = posteriors * terms_a_posterior > _TERMS_A_SHARD
        self.shards = len(self.progress) if is_long and not keep else 1

    def share_ladder(self, tempering: Any) -> bool:
        """Draw the paths' own states from a tempering run that several temperatures share, and say whether it may.

        It may not if those states are drawn exactly. The posteriors never use it, since each has another Hamiltonian.
        """
        if self._source is None or self._perfect or not self._source.share_ladder(tempering):
            return False
        self.shards = 1
        return True

    def _wanted(self, progress: float) -> int:
        """Return the number of posteriors to measure. At progress 0 all are the model itself, so a few are enough."""
        if progress > 0:
            return self.paths
        return min(self.paths, _RUNS_AT_THE_START if self._source else 2)  # an error bar needs two

    @property
    def cost(self) -> Cost:
        """A rough forecast of the seconds and bytes. A sampled stage has one more model to measure, in zero field."""
        scheme = self.scheme
        n = self.model.n
        memory = _BYTES_A_SITE * self.paths * len(self.progress) * n
        if not self._source:
            seconds = sum(_STAGE_SECONDS + self._wanted(share) * scheme.seconds for share in self.progress)
            return Cost(seconds, memory + 1e8 + 2e9 * scheme.seconds)  # the tables of one solution grow with its time
        assert isinstance(scheme, SpinScheme)
        precision = self.settings.precision
        seconds = sum((1 + self._wanted(p)) * posterior_seconds(scheme, p, precision) for p in self.progress)
        seconds += self.shards * self._source.typical_seconds
        return Cost(seconds, memory + self._source.typical_memory + 32 * n * n)  # four matrices of doubles

    def start(self, seed: SeedSequence, shard: int) -> Paths:
        """Give the shard its share of the progress values, and start the chains on the model if it needs any."""
        run = self._source.start(stream(seed, _PLANTING)) if self._source and not self._perfect else None
        return Paths(seed, numbers=list(range(shard, len(self.progress), self.shards)), run=run)

    def done(self, state: Paths) -> bool:
        """Say whether every stage is done, or the chains that were to give the paths' states failed to converge."""
        if state.stages:
            return all(stage.done for stage in state.stages)
        return bool(self._source and state.run and not state.run.converged and self._source.done(state.run))

    def advance(self, state: Paths) -> Paths:
        """Run one round of the first unfinished step.

        The steps are the burn-in of the model's chains, the planting of the paths, and then for each stage its
        zero-field values followed by its posteriors.
        """
        if state.stages:
            stage = next(stage for stage in state.stages if not stage.done)
            if stage.zero_field is None:
                stage.zero_field = self._zero_field_values(stage, state)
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
        """Draw a state for each path, observe it up to each progress, and begin the stages of this shard."""
        rng = np.random.default_rng(stream(state.seed, _OBSERVING))
        run = state.run
        if self._source and run:
            draws = math.ceil(self.paths / run.lanes)  # a draw takes one state from each of `run.lanes` chains
            packed = self._source.draw(run, draws, _STRIDES_BETWEEN_PATHS * run.stride)
            states = unpack(packed, self.model.values).reshape(-1, self.model.n)[: self.paths].copy()
        else:
            states = self.scheme.draw(self.paths, rng)
        for number, observation in enumerate(self.scheme.observe(states, self.progress, rng)):
            if number in state.numbers:
                wanted = self._wanted(observation.progress)
                effort = Effort() if observation.progress else Effort(fewest=_SAMPLES_AT_THE_START)
                sampler = run.sampler if run else "direct"  # the stored name for exact draws
                guarantee = run.guarantee if run else "proved"
                state.stages.append(Stage(number, observation, wanted, sampler, guarantee, effort))

    def _zero_field_values(self, stage: Stage, state: Paths) -> tuple[float, float] | None:
        """Return ‖Cov‖ and η for the stage's `zero_field`, or None while the chains that measure them still run.

        A mixture takes its proved bounds. At progress 0, and once everything is revealed, no path can be unusual, so
        the values are 0. An earlier stage's values are reused if the scheme leaves the same model. If the chains fail,
        the values are the largest that any model of this size can have, and the stage is at worst `partial`.
        """
        scheme = self.scheme
        progress = stage.observation.progress
        if not isinstance(scheme, SpinScheme):
            return scheme.cov_bound(progress), self.model.n - 1
        if not progress or scheme.reveals_all(progress):
            return 0.0, 0.0
        model = scheme.remaining_at(progress)
        for earlier in state.stages:
            earlier_progress = earlier.observation.progress
            if earlier_progress > 0 and earlier.zero_field and scheme.remaining_at(earlier_progress) is model:
                return earlier.zero_field
        found = self._estimate_once(stage, without_field(model), state.seed)
        if found is None:
            return None
        stage.effort = Effort()
        stage.status = min(found.status, Status.PARTIAL)
        largest_norm = model.n * np.var(model.values)
        largest_eta = model.n - 1
        return float(np.fmin(found.values.norm, largest_norm)), float(np.fmin(found.values.eta, largest_eta))

    def _estimate_once(self, stage: Stage, model: SpinModel, seed: SeedSequence) -> PosteriorEstimate | None:
        """Measure the zero-field `model` roughly, or exactly where posteriors are solved. None means not done yet."""
        if self._source:
            settings = self._covariance(_ZERO_FIELD_PRECISION).model_copy(update={"matrices": False})
            finished = advance_posteriors(stage.effort, [model], settings, stream(seed, _ZERO_FIELD))
            return finished[0] if finished else None
        moments = exact.moments(model)
        return PosteriorEstimate(PosteriorValues.exactly(variance=0, norm=moments.cov_norm, eta=moments.eta))

    def _solve(self, stage: Stage) -> None:
        """Solve as many of the remaining posteriors exactly as fit in a round."""
        first = len(stage.rows)
        in_a_round = math.ceil(ROUND_SECONDS / self.scheme.seconds)
        part = stage.observation.of(slice(first, min(stage.wanted, first + in_a_round)))
        summaries = self.scheme.summaries(part)
        stage.rows += [
            tuple(PosteriorValues.exactly(variance, norm, eta)) for variance, norm, eta in summaries.tolist()
        ]
        if np.isnan(summaries).any():  # weights beyond what doubles resolve
            stage.status = Status.UNCONVERGED
        if self._keep:
            posteriors = self.scheme.posteriors(part)
            stage.means.extend(posteriors.mean)
            stage.covariances.extend(posteriors.covariance)

    def _sample(self, stage: Stage, seed: SeedSequence) -> None:
        """Work for a round on the next posterior, and on any that can share its chains, and record those that finish.

        The stage keeps the worst status and guarantee so far, and the last resort among the samplers.
        """
        scheme = self.scheme
        assert isinstance(scheme, SpinScheme)
        first_path = len(stage.rows)
        free_sites = []

        def remaining_posteriors() -> Iterator[SpinModel]:
            """Build the posteriors only as they are asked for, and note their free sites. Stop at one with none."""
            for path in range(first_path, stage.wanted):
                model, free = scheme.posterior(stage.observation, path)
                free_sites.append(free)
                if model is None:
                    return
                yield model

        posteriors = remaining_posteriors()
        first = next(posteriors, None)
        if first is None:
            finished = [_FULLY_PINNED]
        else:
            settings = self._covariance(self._inner_precision(stage))
            own_seed = stream(seed, _INNER, stage.number, first_path)
            finished = advance_posteriors(stage.effort, chain([first], posteriors), settings, own_seed)
        if stage.observation.progress == 0 and [found.status for found in finished] == [Status.EXACT]:
            # Every path starts at the model itself, so one exact solution serves them all.
            finished *= stage.wanted - first_path
            free_sites = free_sites[:1] * len(finished)
        for found, free in zip(finished, free_sites, strict=False):
            status = Status.UNCONVERGED if np.isnan(found.values).any() else found.status
            stage.status = max(stage.status, status)
            stage.sampler = max(stage.sampler, found.sampler, key=_SAMPLERS_BY_RESORT.index)
            stage.guarantee = max(stage.guarantee, found.guarantee, key=GUARANTEES.index)
            if stage.status != Status.UNCONVERGED:
                self._record(stage, found, free)

    def _inner_precision(self, stage: Stage) -> float:
        """Return the relative bias of ‖Cov‖ that is allowed to the next posterior's chains.

        It is what the spread between paths leaves of `precision`, but at least a fifth of it. Until that spread can be
        forecast, it is half.
        """
        if len(stage.rows) < _PATHS_FOR_A_SPREAD:
            return self.settings.precision / 2
        if len(stage.rows) >= _GROWTH_FOR_A_NEW_SPREAD * stage.paths_in_spread:
            stage.spread = path_spread(np.array(stage.rows), self._limits(stage), self._average(stage))
            stage.paths_in_spread = len(stage.rows)
        return max(self.settings.precision - stage.spread, self.settings.precision / 5)

    def _covariance(self, precision: float) -> Covariance:
        """Return the `[covariance]` settings with which one posterior is sampled to a relative `precision`.

        The allowed chance of a wrong confidence limit is divided equally among the paths.
        """
        settings = self.settings
        return Covariance(
            method=settings.method,
            sampler=settings.sampler,
            max_sweeps=settings.max_sweeps,
            confidence=1 - (1 - settings.confidence) / self.paths,
            precision=precision,
            matrices=self._keep,
        )

    def _record(self, stage: Stage, found: PosteriorEstimate, free: np.ndarray) -> None:
        """Append one posterior's values to the stage, with its variance divided by the number of sites.

        If means and covariances are kept, they are widened from the `free` sites to all sites. A pinned site has its
        observed value, and no variance.
        """
        n = self.model.n
        if self._keep:
            mean = stage.observation.states[len(stage.rows)].astype(np.float64)
            mean[free] = found.mean
            covariance = np.zeros((n, n), np.float32)
            covariance[np.ix_(free, free)] = found.covariance
            stage.means.append(mean)
            stage.covariances.append(covariance)
        stage.rows.append(tuple(found.values._replace(variance=found.values.variance / n)))

    def merge(self, states: Sequence[Paths]) -> Paths:
        """Collect the stages of all the shards, in the order of their progress."""
        stages = sorted((stage for state in states for stage in state.stages), key=lambda stage: stage.number)
        return Paths(states[0].seed, [stage.number for stage in stages], states[0].run, stages)

    def _limits(self, stage: Stage) -> PosteriorLimits:
        """Collect what limits the ‖Cov‖ and η of a path that was not drawn."""
        scheme = self.scheme
        progress = stage.observation.progress
        assert stage.zero_field is not None
        zero_field_norm, zero_field_eta = stage.zero_field
        has_spins = isinstance(scheme, SpinScheme)
        return PosteriorLimits(
            cov_bound=scheme.cov_bound(progress),
            eta_bound=scheme.eta_bound(progress),
            zero_field_norm=zero_field_norm,
            zero_field_eta=zero_field_eta,
            unit=float(np.var(self.model.values)) if has_spins else 1,
            n=self.model.n,
            component_variance=None if has_spins else self.model.variance,
        )

    def _average(self, stage: Stage) -> Average:
        """Return the rule that gives confidence limits for a mean over the stage's paths."""
        return Average(
            size=stage.wanted,
            confidence=self.settings.confidence,
            progress=stage.observation.progress,
            jumps=stage.observation.pins is not None,
            one_mode=isinstance(self.scheme, SpinScheme) and known_mode(self.model) is not None,
        )

    def _summary(self, stage: Stage) -> dict[str, float]:
        """Return the stored variables at one stage. They are NaN if any posterior failed, as it may be the largest."""
        table = np.array([] if stage.status == Status.UNCONVERGED else stage.rows)
        return summary(table, self._limits(stage), self._average(stage), self.settings.precision)

    def finish(self, state: Paths) -> Result:
        """Average each stage's paths into the stored variables.

        The status is the worst of the stages', and is never `exact`, since the paths are random. It is at best
        `partial` if a bracket was too wide to have a value. More sweeps would not narrow such a bracket, so the result
        is final whenever all the chains converged.
        """
        bounds = np.array([self.scheme.cov_bound(share) for share in self.progress])
        values: dict[str, Any] = {"path_cov_bound": bounds, "path_count": self.paths}
        if not state.stages:
            return Result(Status.UNCONVERGED, values | {"localization_sampler": state.run and state.run.sampler})
        values["localization_sampler"] = max((stage.sampler for stage in state.stages), key=_SAMPLERS_BY_RESORT.index)
        values["localization_guarantee"] = max((stage.guarantee for stage in state.stages), key=GUARANTEES.index)
        summaries = [self._summary(stage) for stage in state.stages]
        for name in summaries[0]:
            values[name] = np.array([at_one_progress[name] for at_one_progress in summaries])
        if self.progress[0] == 0:  # the paths have one posterior there
            values["path_cov_norm_max"][0] = values["path_cov_norm"][0]
        withheld = np.isnan([values["path_cov_norm"], values["path_eta"]]).any()
        stages_status = max(Status.CONVERGED, *(stage.status for stage in state.stages))
        status = max(stages_status, Status.PARTIAL) if withheld else stages_status
        return Result(status, values, final=stages_status == Status.CONVERGED)


def _solves(scheme: SpinScheme, settings: Localization) -> bool:
    """Say whether the scheme solves all the posteriors exactly and together. If not, they are taken one by one."""
    if settings.method == "exact":
        return scheme.solvable or scheme.model.n <= EXACT_MOMENT_SITES
    return settings.method == "auto" and scheme.solvable


def _plants_exactly(model: SpinModel, settings: Localization) -> bool:
    """Say whether the states of the paths are perfect samples, drawn by variable elimination.

    By default they are where elimination costs less than a burn-in. With `method = "exact"` they must be, and a model
    that is too wide raises InputError.
    """
    if settings.method == "exact":
        return bool(required_tree(model))
    return settings.is_automatic and bool(cheaper_tree(model, BURN_IN_SAMPLES))
