"""Sampled `[mixing]` of a mixture. Chains from each centre are coupled with chains in equilibrium.

The distance is at most the chance that a pair is apart. It is at least the excess of any set of cells, each a label
and a shell about its centre, whose chances in equilibrium are known exactly.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy.special import gammainccinv

from slsweep.exact import collinear
from slsweep.measurements.mixing import brackets
from slsweep.measurements.mixing.mixture_bounds import PROBES, Proofs
from slsweep.measurements.mixing.mixture_chain import Flat, coupled
from slsweep.measurements.mixing.relaxation import Series, autocorrelation
from slsweep.measurements.mixing.runs import ALLOWANCE, ROUND, Bench, Run
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import Search
from slsweep.measurements.protocol import Cost, Measurement, Result
from slsweep.models.continuous import Reals
from slsweep.schema.variables import Status
from slsweep.stats.proportions import spent, upper_limit

PAIRS, FEWEST_PAIRS, MOST_PAIRS = 1 << 15, 256, 1 << 14
SHELLS, TYPICAL_LOOKS = 8, 64
BATCHES, LANES = 32, 128
# Chains in equilibrium see too little of a centre with less weight than this to measure how long it holds them.
RARE = 0.005


@dataclass
class Progress:
    """Each start's pairs, side by side: the means (axis, chain) of their present states, and the first one's label."""

    rng: np.random.Generator
    means: Reals
    partners: Reals
    labels: np.ndarray
    now: int = 0
    due: int = 1
    steps: list[int] = field(default_factory=list)
    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)
    held: list[float] = field(default_factory=list)
    """A lower limit on the share of its chains that some rare centre still holds."""
    arrived: bool = False
    search: Search | None = None
    series: Series | None = None


class SampledMixture(Measurement[Progress]):
    """The probes run whatever the start, since a relaxation time is given only if every one of them has mixed."""

    def __init__(self, proofs: Proofs, settings: Mixing) -> None:
        self.proofs, self.settings, self.model = proofs, settings, proofs.model
        self._risk, self._count = (1 - settings.confidence) / 2, len(self.model.centres)
        self._runs = min(self._count, PROBES) + (proofs.named is not None)
        self._asked = range(self._runs) if proofs.named is None else [self._runs - 1]

    @cached_property
    def flat(self) -> Flat:
        return Flat(self.proofs.centres, self.model, self.proofs.step, self.proofs.probes)

    @cached_property
    def _bench(self) -> Bench:
        flat: Any = self.flat
        return Bench(flat, flat, self.proofs.clock, self.settings.max_sweeps, self.settings.epsilon)

    @cached_property
    def _stuck(self) -> bool:
        return any(limit.mixed > self.settings.max_sweeps for limit in self.proofs.lower)

    @property
    def cost(self) -> Cost:
        return Cost(2 + 100 * self.flat.sweep_seconds(PAIRS), 100 * PAIRS * sum(self.flat.centres.shape))

    def start(self, seed: SeedSequence, shard: int) -> Progress:
        rng, pairs = np.random.default_rng(seed), min(PAIRS // self._runs, MOST_PAIRS)
        labels = np.repeat(self.proofs.probes, pairs)
        if self.proofs.named is not None:
            labels = np.append(labels, rng.choice(self._count, pairs, p=self.proofs.named))
        return Progress(rng, self.flat.centres[:, labels], self.flat.model.draw(labels.size, rng).T, labels)

    def done(self, state: Progress) -> bool:
        if not state.arrived:
            return self._stuck or state.now >= self.settings.max_sweeps
        search, series = state.search, state.series
        return bool(search and search.done and (math.isnan(search.time) or (series and series.done)))

    def advance(self, state: Progress) -> Progress:
        seconds = 0.0
        while seconds < ROUND and not self.done(state):
            seconds += self._relax(state) if state.arrived else self._descend(state)
        return state

    def _descend(self, state: Progress) -> float:
        flat, rng, size = self.flat, state.rng, state.labels.size
        seen, other = coupled(state.means, state.partners, flat.deviation if state.now else flat.step**0.5, rng)
        uniforms = rng.random(size)
        (state.means, state.labels), state.partners = flat.pulled(seen, uniforms), flat.pulled(other, uniforms)[0]
        state.now, seconds = state.now + 1, 2.5 * flat.sweep_seconds(size) + 1e-4
        if state.now == state.due:
            self._look(state)
            if state.now * seconds > ALLOWANCE and size >= 2 * FEWEST_PAIRS * self._runs:
                kept = np.arange(size).reshape(self._runs, -1)[:, ::2].ravel()
                state.means, state.partners, state.labels = (
                    state.means[:, kept],
                    state.partners[:, kept],
                    state.labels[kept],
                )
        return seconds

    def _look(self, state: Progress) -> None:
        model, epsilon, labels = self.model, self.settings.epsilon, state.labels.reshape(self._runs, -1)
        pairs, risk = labels.shape[1], spent(self._risk, len(state.steps), TYPICAL_LOOKS) / len(self._asked)
        outside = collinear.across(model, self.proofs.step, state.now, model.n - self.flat.model.n)
        apart = np.not_equal(state.means, state.partners).any(axis=0).reshape(labels.shape).mean(axis=1)
        covered = self.proofs.named is not None or self._count <= PROBES
        upper = 1 - (1 - _most(apart[self._asked].max(), pairs, risk)) * (1 - outside) if covered else 1.0
        cells = ((labels, model.weights), (self._cells(state), np.repeat(model.weights / SHELLS, SHELLS)))
        lower = max(outside, *(_excess(own[k], chances, risk / 2) for own, chances in cells for k in self._asked))
        homes = [(labels[run] != k).mean() for run, k in enumerate(self.proofs.probes) if model.weights[k] < RARE]
        state.steps.append(state.now)
        state.lower.append(lower)
        state.upper.append(upper)
        state.held.append(1 - _most(min(homes, default=1.0), pairs, risk) - RARE)
        state.arrived = max(apart.max(), outside) <= epsilon / 16
        fine = epsilon < lower < 1.3 * epsilon or epsilon < upper < 1.3 * epsilon
        state.due = min(self.proofs.clock.next_look(state.now, 1, fine), self.settings.max_sweeps)

    def _cells(self, state: Progress) -> np.ndarray:
        """In equilibrium the squared distance from the label's centre, over the variance, is χ² with n degrees."""
        flat, model, rng = self.flat, self.model, state.rng
        states = rng.normal(state.means, math.sqrt(flat.r * flat.step))
        squares = ((states - flat.centres[:, state.labels]) ** 2).sum(axis=0) / (model.variance or 1)
        reached = 1 - collinear.lack_after(model, flat.step, state.now)
        squares += reached * rng.gamma((model.n - flat.model.n) / 2, 2, squares.size)
        shells = np.searchsorted(2 * gammainccinv(model.n / 2, 1 - np.arange(1, SHELLS) / SHELLS), squares)
        shells = shells if model.variance else rng.integers(SHELLS, size=squares.size)
        return (SHELLS * state.labels + shells).reshape(self._runs, -1)

    def _relax(self, state: Progress) -> float:
        if state.search is None:
            run = Run.start(self.flat.launch(BATCHES, LANES, state.rng), LANES, state.rng)
            state.search = Search.start(self._bench, run, self.flat.directions(), self._risk)
        if not state.search.done:
            return state.search.work(self._bench)
        state.series = state.series or Series.start(state.search.run, state.search.time)
        return state.series.work(self._bench, state.search, self.settings.precision)

    def finish(self, state: Progress) -> Result:
        proofs, epsilon = self.proofs, self.settings.epsilon
        first = 1.0 if self.model.variance else float(collinear.start_distances(self.model, proofs.starts).max())
        lower = brackets.lower_from_looks("statistic", [0, *state.steps], [first, *state.lower], epsilon)
        upper = brackets.upper_from_looks("coupling", [0, *state.steps], [first, *state.upper], epsilon)
        horizon = max(state.now, state.series.longest_lag if state.series else 0)
        steps = proofs.clock.filled(self.settings.max_sweeps if self._stuck else horizon)
        values = proofs.values([lower], [upper], steps) | {"mixing_sampler": "direct"}
        if np.any(values["tv_lower"] > values["tv_upper"]) or values["t_mix_lower"] > values["t_mix_upper"]:
            return Result(Status.UNCONVERGED, last=values)
        if not (state.search and state.series and state.series.estimate):
            return Result(Status.PARTIAL, values)
        time, error = state.series.estimate
        found: dict[str, Any] = {"t_rel": time, "t_rel_err": error, "log_t_rel": math.log(time)}
        slower = np.any(np.greater(state.held, np.exp((1 - np.array(state.steps)) / (time + 2 * error))))
        if slower or not 0 < error < 0.2 * time:
            return Result(Status.PARTIAL, values, last=found)
        found["autocorrelation"], found["autocorrelation_err"] = autocorrelation(state.search, state.series, steps)
        return Result(Status.CONVERGED if state.series.precise else Status.PARTIAL, values | found)


def _most(share: float, count: int, risk: float) -> float:
    return upper_limit(share, count, 1, 1, risk)


def _excess(cells: np.ndarray, chances: Reals, risk: float) -> float:
    """A lower limit on the total variation. A quarter of the chains choose the cells, and the rest test them."""
    few = cells.size // 4
    chosen = np.bincount(cells[:few], minlength=chances.size) > few * chances
    return max(1 - _most(1 - chosen[cells[few:]].mean(), cells.size - few, risk) - chances[chosen].sum(), 0.0)
