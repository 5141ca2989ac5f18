"""The search for the slowest mode, among chains that start in equilibrium.

It finds the combination of features that decays the slowest (the variational method of Noé and Nüske).
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.statistics.mixing import BENDS, bend, weigh_bends
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.runs import ALLOWANCE, Bench, Run, step_seconds
from slsweep.measurements.mixing.spaces import Space, States
from slsweep.stats.proportions import share_effect, spent, upper_limit

DECAYED = 0.7
MOST_REPEATS, GROUPS = 32, 16
# No run converges within fewer relaxation times. Once that is shown, a tenth of a decay gives the rate well enough.
FEWEST_TIMES, PARTLY_DECAYED = 2, 0.9


@dataclass
class Features:
    """The energy, bends of the linear function along the first of the `directions`, and the other linear functions."""

    directions: Reals
    centre: float
    scale: float

    def all(self, space: Space, states: States) -> Reals:
        """As (feature, chain)."""
        lead = space.project(states, self.directions[0]).ravel()
        values = np.empty((BENDS + len(self.directions), lead.size))
        values[0] = space.energy(states).ravel()
        bend(lead, self.centre, self.scale, values[1:])
        for row, direction in zip(values[1 + BENDS :], self.directions[1:], strict=True):
            row[:] = space.project(states, direction).ravel()
        return values

    def combine(self, space: Space, states: States, weights: Reals, offset: float, out: NDArray[np.float32]) -> None:
        weigh_bends(
            space.project(states, self.directions[0]).ravel(), self.centre, self.scale, weights[1:], offset, out
        )
        if len(self.directions) > 1:
            out += space.project(states, weights[1 + BENDS :] @ self.directions[1:]).ravel()
        if weights[0]:
            out += weights[0] * space.energy(states).ravel()


@dataclass
class Sample:
    """Features (feature, chain) at one time, with their sums, their products and their largest sizes."""

    values: Reals
    total: Reals
    squares: Reals
    largest: Reals

    @classmethod
    def of(cls, values: Reals, means: Reals) -> "Sample":
        """The values are centred in place."""
        values -= means[:, None]
        return cls(values, values.sum(axis=1), values @ values.T, np.maximum(values.max(axis=1), -values.min(axis=1)))


@dataclass
class Pairs:
    """Sums over pairs of samples, taken one lag apart."""

    count: int = 0
    total: Reals | float = 0
    squares: Reals | float = 0
    changes: Reals | float = 0
    largest: Reals | float = 0

    def add(self, before: Sample, after: Sample) -> Reals:
        """Returns half the mean product of the features' changes, for each of a few groups of batches."""
        features, count = before.values.shape
        changes = np.empty((GROUPS, features, features))
        for own, first, second in zip(changes, *(np.split(s.values, GROUPS, 1) for s in (before, after)), strict=True):
            change = second - first
            own[:] = change @ change.T / 2
        self.count += count
        self.total += (before.total + after.total) / 2
        self.squares += (before.squares + after.squares) / 2
        self.changes += changes.sum(axis=0)
        self.largest = np.maximum(self.largest, np.maximum(before.largest, after.largest))
        return changes * (GROUPS / count)

    def slowest(self) -> Reals:
        """The weights of the combination with variance 1 that has changed the least."""
        spread = (self.squares - np.outer(self.total, self.total) / self.count) / self.count
        sizes = np.sqrt(np.maximum(spread.diagonal(), 0))
        units = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-9 * sizes.max())
        variances, axes = np.linalg.eigh(units[:, None] * spread * units)
        whitened = units[:, None] * axes[:, variances > 1e-8] / np.sqrt(variances[variances > 1e-8])
        # A feature that only a few chains excite may persist by luck. The penalty is what two more could add.
        penalised = self.changes + np.diag(np.square(self.largest))
        weights = whitened @ np.linalg.eigh(whitened.T @ penalised @ whitened)[1][:, 0]
        weights[0] *= abs(weights[0] * sizes[0]) > 0.03  # the energy is costly to follow
        return weights


@dataclass
class Search:
    """The chains are compared with their beginnings at growing lags, until even the slowest mode has decayed.

    Where that is cheap, the last lag is then repeated, to sharpen the mode.
    """

    run: Run
    features: Features
    origin: Sample
    means: Reals
    risk: float
    weights: Reals
    steps: list[int] = field(default_factory=list)
    changes: list[Reals] = field(default_factory=list)
    """What `Pairs.add` returned at each look."""
    latest: Sample | None = None
    pairs: Pairs = field(default_factory=Pairs)
    repeats: int = 0
    time: float = math.nan
    """The rough relaxation time in steps, once found."""
    slow_rate: float = math.inf
    """An upper confidence limit of the slowest decay rate a step, as seen at the last look."""
    height: float = 0.5
    """A lower confidence limit of the chance of the likelier side of the lead direction."""
    too_slow: bool = False
    """Whether the rate shows that the point cannot converge within its budget."""
    done: bool = False

    @classmethod
    def start(cls, bench: Bench, run: Run, directions: Reals, risk: float) -> "Search":
        lead = bench.space.project(run.states, directions[0])
        features = Features(directions, float(lead.mean()), float(lead.std()) if np.ptp(lead) else 1.0)
        values = features.all(bench.space, run.states)
        means, frozen = values.mean(axis=1), not np.ptp(values, axis=1).any()
        run.due = max(1, int(bench.clock.steps_per_sweep / 64))
        return cls(run, features, Sample.of(values, means), means, risk, np.zeros(len(values)), done=frozen)

    def work(self, bench: Bench) -> float:
        run = self.run
        seconds = run.approach(bench.dynamics)
        if run.now < run.due:
            return seconds
        sample = Sample.of(self.features.all(bench.space, run.states), self.means)
        if self.latest:
            self.pairs.add(self.latest, sample)
            self.repeats -= 1
        else:
            self._look(bench, sample)
        if not math.isnan(self.time):
            self.latest, run.due = sample, run.now + self.steps[-1]
            if self.repeats == 0 or run.due > bench.budget:
                self.weights, self.latest, self.done = self.pairs.slowest(), None, True
        return seconds

    def mode(self, space: Space, states: States, out: NDArray[np.float32]) -> None:
        """The slowest combination so far, in every chain."""
        self.features.combine(space, states, self.weights, -float(self.weights @ self.means), out)

    def outlasts(self, bench: Bench) -> bool:
        """Whether the mixing time from the worst start is shown to exceed the budget."""
        return math.log(self.height / min(bench.epsilon, 0.25)) > self.slow_rate * bench.budget

    def _look(self, bench: Bench, sample: Sample) -> None:
        run, self.pairs = self.run, Pairs()
        self.changes.append(self.pairs.add(self.origin, sample))
        self.weights = self.pairs.slowest()
        self.steps.append(run.now)
        self._count_crossings(sample.values[1] > 0, run.now / bench.clock.steps_per_sweep)
        correlation = self.early_correlations()[0][-1]
        rate = -math.log(max(correlation, 0.01)) / run.now
        # The limit from the crossings is to stand in for the lower curve, so it must show nearly as much.
        short = rate * bench.budget < FEWEST_TIMES and self.slow_rate < 1.5 * rate
        self.too_slow = self.outlasts(bench) or (short and correlation < PARTLY_DECAYED)
        if correlation < DECAYED and not self.too_slow:
            self.time = 1 / rate
            look = run.now + len(self.means) * bench.clock.steps_per_sweep
            seconds = run.batches * step_seconds(bench.dynamics, run.lanes) * look
            self.repeats = min(MOST_REPEATS, int(ALLOWANCE / 8 / seconds))
        self.done = self.too_slow or run.now >= bench.budget
        run.due = min(math.ceil(run.now * (1.4 if correlation < 0.95 else 2)), bench.budget)

    def _count_crossings(self, after: NDArray[np.bool_], sweeps: float) -> None:
        """How few chains have crossed the mean of the lead direction bounds an autocorrelation."""
        before, run = self.origin.values[1] > 0, self.run
        risk = spent(self.risk, len(self.steps), 16) / 3

        def most(event: NDArray[np.bool_], least_effect: float = 1) -> float:
            shares = event.reshape(run.batches, -1).mean(axis=1)
            effect = max(share_effect(shares, run.lanes), least_effect)
            return upper_limit(float(shares.mean()), run.batches, run.lanes, effect, risk)

        smaller, larger = sorted([most(before), most(~before)])
        variance, self.height = 2 * larger * (1 - larger), max(1 - smaller, 0.5)
        # Few crossings cannot show whether a batch's lanes cross together. They do so only in the first few sweeps.
        crossed = most(before != after, max(2, run.lanes / max(sweeps, 1) ** 2))
        self.slow_rate = -math.log1p(-crossed / variance) / run.now if crossed < variance else math.inf

    def early_correlations(self) -> tuple[Reals, Reals]:
        """The mode's autocorrelation at each look, and its standard error."""
        changes = np.array(self.changes) @ self.weights @ self.weights
        variances = np.square(self.weights @ self.origin.values).reshape(GROUPS, -1).mean(axis=1)
        total = variances.sum() or math.inf
        ratios = changes.sum(axis=1) / total
        errors = (changes - ratios[:, None] * variances).std(axis=1, ddof=1) * GROUPS**0.5 / total
        return 1 - ratios, errors
