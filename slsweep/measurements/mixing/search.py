"""The search for the slowest mode, among chains that start in equilibrium.

Among the linear combinations of some features of the state, it finds the one whose autocorrelation at a given lag is
the largest. This is the variational method of Noé and Nüske.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.exact.enumeration import Reals
from slsweep.kernels.statistics.mixing import TRANSFORMS, transform, weigh_transforms
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.simulation import CURVE_WORK, Ensemble, Setup, States, StateSpace, step_work
from slsweep.stats.proportions import share_effect, spent, upper_limit

DECAYED = 0.7
"""The lag grows until the best autocorrelation is below this, which takes about a third of a relaxation time."""
MOST_REPEATS = 32
"""The most times that the final lag is measured again, each of which adds as many pairs as there are chains."""
GROUPS = 16
"""The batches are pooled into so many groups for the errors of the early autocorrelations."""
FEWEST_RELAXATION_TIMES = 2
"""The mode is read at lags of up to two relaxation times, so a budget that is shorter than that cannot converge."""
PARTLY_DECAYED = 0.9
"""A point that cannot converge stops once its mode has decayed to this, which gives its rate well enough."""
LEAST_ENERGY_WEIGHT = 0.03
"""The energy is costly to compute, so it is dropped from a mode in which it has less than a thousandth of the
variance."""


@dataclass
class Features:
    """The functions of the state that the search combines.

    They are the energy, `TRANSFORMS` functions of the projection on the first of the `directions`, and the projections
    on the others. `centre` and `scale` standardise that first projection.
    """

    directions: Reals
    centre: float
    scale: float

    def evaluate(self, space: StateSpace, states: States) -> Reals:
        """Return every feature of every chain, as (feature, chain)."""
        leading = space.project(states, self.directions[0]).ravel()
        values = np.empty((TRANSFORMS + len(self.directions), leading.size))
        values[0] = space.energy(states).ravel()
        transform(leading, self.centre, self.scale, values[1:])
        for row, direction in zip(values[1 + TRANSFORMS :], self.directions[1:], strict=True):
            row[:] = space.project(states, direction).ravel()
        return values

    def combine(
        self, space: StateSpace, states: States, weights: Reals, offset: float, out: NDArray[np.float32]
    ) -> None:
        """Write offset + weights @ evaluate(...) to `out`. The linear features are merged into one projection."""
        leading = space.project(states, self.directions[0]).ravel()
        weigh_transforms(leading, self.centre, self.scale, weights[1:], offset, out)
        if len(self.directions) > 1:
            out += space.project(states, weights[1 + TRANSFORMS :] @ self.directions[1:]).ravel()
        if weights[0]:
            out += weights[0] * space.energy(states).ravel()


@dataclass
class FeatureValues:
    """The centred features (feature, chain) at one time, with their sums, their products and their largest sizes."""

    values: Reals
    total: Reals
    products: Reals
    largest: Reals

    @classmethod
    def centred(cls, values: Reals, means: Reals) -> "FeatureValues":
        """Subtract the `means` from the `values`, in place."""
        values -= means[:, None]
        return cls(values, values.sum(axis=1), values @ values.T, np.maximum(values.max(axis=1), -values.min(axis=1)))


@dataclass
class LaggedSums:
    """Sums over `count` pairs of states one lag apart. `changes` sums half the products of the features' changes."""

    count: int = 0
    total: Reals | float = 0
    products: Reals | float = 0
    changes: Reals | float = 0
    largest: Reals | float = 0

    def add(self, before: FeatureValues, after: FeatureValues) -> Reals:
        """Add one pair for each chain. Return the mean of `changes` in each group, as (group, feature, feature)."""
        features, count = before.values.shape
        changes = np.empty((GROUPS, features, features))
        groups = zip(np.split(before.values, GROUPS, 1), np.split(after.values, GROUPS, 1), strict=True)
        for group, (first, second) in enumerate(groups):
            change = second - first
            changes[group] = change @ change.T / 2
        self.count += count
        self.total += (before.total + after.total) / 2
        self.products += (before.products + after.products) / 2
        self.changes += changes.sum(axis=0)
        self.largest = np.maximum(self.largest, np.maximum(before.largest, after.largest))
        return changes * (GROUPS / count)

    def slowest(self) -> Reals:
        """Return the weights of the combination of variance 1 that has changed the least.

        Features that are constant, and combinations that vanish, are left out before the eigenproblem is solved.
        """
        covariance = (self.products - np.outer(self.total, self.total) / self.count) / self.count
        sizes = np.sqrt(np.maximum(covariance.diagonal(), 0))
        units = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-9 * sizes.max())
        variances, axes = np.linalg.eigh(units[:, None] * covariance * units)
        kept = variances > 1e-8
        whitened = units[:, None] * axes[:, kept] / np.sqrt(variances[kept])
        # A feature that only a few chains excite may persist by luck, so each is charged two of its largest changes.
        penalised = self.changes + np.diag(np.square(self.largest))
        weights = whitened @ np.linalg.eigh(whitened.T @ penalised @ whitened)[1][:, 0]
        weights[0] *= abs(weights[0] * sizes[0]) > LEAST_ENERGY_WEIGHT
        return weights


@dataclass
class ModeSearch:
    """Compares stationary chains with their `initial` states at growing lags, until even the slowest mode has decayed.

    Where that is cheap, the final lag is then measured several more times, which makes the mode's `weights` sharper.

    The search also counts how many chains have crossed the mean of the leading projection. If few have, the chain is
    slow, and that shows long before any mode has decayed.
    """

    ensemble: Ensemble
    features: Features
    initial: FeatureValues
    means: Reals
    risk: float
    weights: Reals
    steps: list[int] = field(default_factory=list)
    changes: list[Reals] = field(default_factory=list)
    """What `LaggedSums.add` returned at each of the `steps`."""
    previous: FeatureValues | None = None
    """The features one lag ago, while the final lag is being repeated."""
    sums: LaggedSums = field(default_factory=LaggedSums)
    repeats_left: int = 0
    time: float = math.nan
    """The rough relaxation time in steps, once the mode has decayed."""
    crossing_rate: float = math.inf
    """An upper confidence limit on the rate a step at which the side of the mean is forgotten, at the latest lag."""
    height: float = 0.5
    """A lower confidence limit on the probability of the likelier side of the mean."""
    too_slow: bool = False
    """Whether the point is shown to be unable to converge within its budget."""
    done: bool = False

    @classmethod
    def start(cls, setup: Setup, ensemble: Ensemble, directions: Reals, risk: float) -> "ModeSearch":
        leading = setup.space.project(ensemble.states, directions[0])
        features = Features(directions, float(leading.mean()), float(leading.std()) if np.ptp(leading) else 1.0)
        values = features.evaluate(setup.space, ensemble.states)
        means = values.mean(axis=1)
        all_constant = not np.ptp(values, axis=1).any()
        ensemble.due = max(1, int(setup.clock.steps_per_sweep / 64))
        initial = FeatureValues.centred(values, means)
        return cls(ensemble, features, initial, means, risk, np.zeros(len(values)), done=all_constant)

    def advance(self, setup: Setup) -> float:
        """Run for at most one round, observe the chains if that is due, and return the work done."""
        ensemble = self.ensemble
        work = ensemble.advance(setup.dynamics)
        if ensemble.now < ensemble.due:
            return work
        current = FeatureValues.centred(self.features.evaluate(setup.space, ensemble.states), self.means)
        if self.previous:
            self.sums.add(self.previous, current)
            self.repeats_left -= 1
        else:
            self._try_lag(setup, current)
        if not math.isnan(self.time):
            self.previous = current
            ensemble.due = ensemble.now + self.steps[-1]
            if self.repeats_left == 0 or ensemble.due > setup.budget:
                self.weights = self.sums.slowest()
                self.previous = None
                self.done = True
        return work

    def mode(self, space: StateSpace, states: States, out: NDArray[np.float32]) -> None:
        """Write the value of the slowest combination so far, in every chain, to `out`."""
        self.features.combine(space, states, self.weights, -float(self.weights @ self.means), out)

    def bound(self) -> curves.CurveBound | None:
        """Return the lower curve for the worst start that the crossings give, if they give one."""
        if math.isinf(self.crossing_rate):
            return None
        return curves.from_slow_mode(self.crossing_rate, self.steps[-1], self.height)

    def exceeds_budget(self, setup: Setup) -> bool:
        """Whether the mixing time from the worst start is shown to be longer than the budget."""
        return math.log(self.height / min(setup.epsilon, 0.25)) > self.crossing_rate * setup.budget

    def _try_lag(self, setup: Setup, current: FeatureValues) -> None:
        """Find the slowest mode at the lag since the start, and decide whether a longer lag is needed."""
        ensemble = self.ensemble
        self.sums = LaggedSums()
        self.changes.append(self.sums.add(self.initial, current))
        self.weights = self.sums.slowest()
        self.steps.append(ensemble.now)
        self._count_crossings(current.values[1] > 0, ensemble.now / setup.clock.steps_per_sweep)
        correlation = self.early_correlations()[0][-1]
        rate = -math.log(max(correlation, 0.01)) / ensemble.now
        # If the point stops here, the crossings give its lower curve, so their rate must be nearly the mode's.
        short_budget = rate * setup.budget < FEWEST_RELAXATION_TIMES and self.crossing_rate < 1.5 * rate
        self.too_slow = self.exceeds_budget(setup) or (short_budget and correlation < PARTLY_DECAYED)
        if correlation < DECAYED and not self.too_slow:
            self.time = 1 / rate
            steps = ensemble.now + len(self.means) * setup.clock.steps_per_sweep  # each feature counts as a sweep
            repeat_work = ensemble.batches * step_work(setup.dynamics, ensemble.lanes) * steps
            self.repeats_left = min(MOST_REPEATS, int(CURVE_WORK / 8 / repeat_work))
        self.done = self.too_slow or ensemble.now >= setup.budget
        ensemble.due = min(math.ceil(ensemble.now * (1.4 if correlation < 0.95 else 2)), setup.budget)

    def _count_crossings(self, above_now: NDArray[np.bool_], sweeps: float) -> None:
        """Bound the autocorrelation of the event A that the leading projection is above its mean.

        That autocorrelation is 1 - P(the chain has changed sides) / (2 P(A) (1 - P(A))).
        """
        ensemble = self.ensemble
        above_at_first = self.initial.values[1] > 0
        risk = spent(self.risk, len(self.steps), 16) / 3  # three probabilities get a limit

        def at_most(event: NDArray[np.bool_], least_effect: float = 1) -> float:
            shares = event.reshape(ensemble.batches, -1).mean(axis=1)
            effect = max(share_effect(shares, ensemble.lanes), least_effect)
            return upper_limit(float(shares.mean()), ensemble.batches, ensemble.lanes, effect, risk)

        smaller, larger = sorted([at_most(above_at_first), at_most(~above_at_first)])
        self.height = max(1 - smaller, 0.5)
        if_forgotten = 2 * larger * (1 - larger)
        # Few crossings cannot show whether a batch's lanes cross together. They do so only in the first few sweeps.
        crossed = at_most(above_at_first != above_now, max(2, ensemble.lanes / max(sweeps, 1) ** 2))
        self.crossing_rate = -math.log1p(-crossed / if_forgotten) / ensemble.now if crossed < if_forgotten else math.inf

    def early_correlations(self) -> tuple[Reals, Reals]:
        """Return the mode's autocorrelation at each of the `steps`, and its standard error."""
        changes = np.array(self.changes) @ self.weights @ self.weights
        variances = np.square(self.weights @ self.initial.values).reshape(GROUPS, -1).mean(axis=1)
        total = variances.sum() or math.inf
        ratios = changes.sum(axis=1) / total
        errors = (changes - ratios[:, None] * variances).std(axis=1, ddof=1) * GROUPS**0.5 / total
        return 1 - ratios, errors
