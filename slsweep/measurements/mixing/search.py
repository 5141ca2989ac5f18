"""The search for the slowest mode, among chains that start in equilibrium.

Among the linear combinations of some features of the state, it finds the one whose autocorrelation at a given lag is
the largest. This is the variational method of Noé and Nüske.

The "leading projection" is Σ v_i s_i for the first of the proposed directions v. A chain has "crossed" if that lies on
the other side of its mean than at the start. A function's "change" is half the mean square of its difference over one
lag, which in equilibrium is its variance times one minus its autocorrelation.

Chains come in independent batches of correlated "lanes". The "budget" is the most steps that a chain may take, a "risk"
is the chance that a confidence limit is wrong, and "work" is a fixed price of about a second a unit.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.kernels.statistics.mixing import TRANSFORMS, transform, weigh_transforms
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.simulation import CURVE_WORK, Ensemble, EnsembleStates, Setup, StateSpace
from slsweep.stats.proportions import share_effect, spent, upper_limit

DECAYED = 0.7
"""The lag grows until the best autocorrelation is below this, which takes about a third of a relaxation time."""
DECAYED_AFTER_REFIT = 0.4
"""Modes that lie close are ranked at about one relaxation time, when their fast, nonlinear parts have died out."""
MOST_REPEATS = 32
"""The most times that the final lag is measured again, each of which adds as many pairs as there are chains."""
GROUPS = 16
"""The batches are pooled into so many groups for the errors of the early autocorrelations."""
FEWEST_RELAXATION_TIMES = 2
"""The mode is read at lags of up to two relaxation times, so a budget that is shorter than that cannot converge."""
PARTLY_DECAYED = 0.9
"""A point that cannot converge stops once its mode has decayed to this, which gives its rate well enough."""
LEAST_WEIGHT = 0.03
"""A nonlinear feature is costly to follow, so it is dropped from a mode of whose variance it has under a thousandth."""
TYPICAL_LAGS = 16
"""Half of the risk of the crossings is spent on the first so many lags."""
SIDE_RISK = 0.05
"""The part of a lag's risk that goes to the probability of each of the two sides of the mean.

The rest goes to the probability of a crossing. That event is rare, so its limit depends the most on its risk.
"""
LEAST_CORRELATION = 0.01
"""A smaller autocorrelation is taken as this when it is turned into a rate, since noise can make it negative."""
HARDLY_DECAYED = 0.95
"""Above this autocorrelation the lag doubles. Below it the lag grows by `LAG_RATIO`, to stop soon after `DECAYED`."""
LAG_RATIO = 1.4
LAG_MARGIN = 1.05
"""A lag that should just show the mixing time to exceed the budget is made longer by this factor."""
CROSSING_RATE_FACTOR = 1.5
"""The search stops early, or the lower curve is cut short, only if the rate of the crossings is within this factor of
the slowest mode's rate. The crossings then bound the rest of the curve."""
# A feature counts as constant below this share of the largest standard deviation, and a combination of standardised
# features counts as 0 below this variance. Either is then rounding noise, which whitening would blow up.
_CONSTANT_FEATURE = 1e-9
_VANISHING_VARIANCE = 1e-8


@dataclass
class Features:
    """The functions of the state that the search combines.

    They are `TRANSFORMS` functions of the projection on the first of the `directions`, the projections on the others,
    and last the nonlinear features of the state space. `centre` and `scale` standardise the first projection.
    """

    directions: Reals
    centre: float
    scale: float

    @property
    def first_nonlinear(self) -> int:
        """The index of the first feature that is not a function of a projection, such as the energy."""
        return TRANSFORMS + len(self.directions) - 1

    def evaluate(self, space: StateSpace, states: EnsembleStates) -> Reals:
        """Return, for every chain, the value of each function from which a slow mode is built, as (feature, chain)."""
        leading = space.project(states, self.directions[0]).ravel()
        values = np.empty((self.first_nonlinear + len(space.nonlinear_features), leading.size))
        transform(leading, self.centre, self.scale, values)
        for row, direction in enumerate(self.directions[1:], TRANSFORMS):
            values[row] = space.project(states, direction).ravel()
        for row, feature in enumerate(space.nonlinear_features, self.first_nonlinear):
            values[row] = feature(states).ravel()
        return values

    def combine(
        self, space: StateSpace, states: EnsembleStates, weights: Reals, offset: float, out: NDArray[np.float32]
    ) -> None:
        """Write offset + Σ_k weights_k·feature_k of every chain to `out`.

        It equals `offset + weights @ self.evaluate(...)`, but is quicker, since the linear features are first added
        into a single projection.
        """
        leading = space.project(states, self.directions[0]).ravel()
        weigh_transforms(leading, self.centre, self.scale, weights, offset, out)
        if len(self.directions) > 1:
            summed_direction = weights[TRANSFORMS : self.first_nonlinear] @ self.directions[1:]
            out += space.project(states, summed_direction).ravel()
        for weight, feature in zip(weights[self.first_nonlinear :], space.nonlinear_features, strict=True):
            if weight:
                out += weight * feature(states).ravel()


@dataclass
class FeatureValues:
    """The centred features (feature, chain) at one time, with their sums, their products and their largest sizes."""

    values: Reals
    total: Reals
    products: Reals
    largest: Reals

    @classmethod
    def centred(cls, values: Reals, means: Reals) -> "FeatureValues":
        """Subtract each feature's mean from its `values` (feature, chain) in place, and sum them over the chains."""
        values -= means[:, None]
        largest_sizes = np.maximum(values.max(axis=1), -values.min(axis=1))
        return cls(values, total=values.sum(axis=1), products=values @ values.T, largest=largest_sizes)


@dataclass
class LaggedSums:
    """Sums over `count` pairs of states one lag apart.

    `total` sums the features and `products` their outer products, each averaged over the two ends of a pair. `changes`
    sums half the outer products of the features' differences. `largest` is each feature's largest size so far.
    """

    count: int = 0
    total: Reals | float = 0
    products: Reals | float = 0
    changes: Reals | float = 0
    largest: Reals | float = 0

    def add(self, before: FeatureValues, after: FeatureValues) -> Reals:
        """Add every chain's features `before` and `after` one lag to the sums.

        Returns the mean of ΔΔᵀ/2, for the change Δ of the features, in each of `GROUPS` independent groups of chains.
        Its axes are (group, feature, feature), and the scatter between the groups later gives an error.
        """
        features, count = before.values.shape
        differences = (after.values - before.values).reshape(features, GROUPS, -1).transpose(1, 0, 2)
        changes = differences @ differences.transpose(0, 2, 1) / 2
        self.count += count
        self.total += (before.total + after.total) / 2
        self.products += (before.products + after.products) / 2
        self.changes += changes.sum(axis=0)
        self.largest = np.maximum(self.largest, np.maximum(before.largest, after.largest))
        return changes * (GROUPS / count)

    def slowest(self, first_nonlinear: int) -> tuple[Reals, float]:
        """Return the weights of the combination of features, of variance 1, that changes the least over the lag.

        Also returns its mean square change over that of the second slowest combination, which is near 1 where modes lie
        close. Features from the index `first_nonlinear` on are costly to follow, and lose a negligible weight.
        """
        covariance = (self.products - np.outer(self.total, self.total) / self.count) / self.count
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
        # In this basis every unit vector has the variance 1, so the least change is an ordinary eigenproblem.
        basis = _whitening(covariance, deviations)
        # A feature that only a few chains excite may persist by luck, so each is charged two of its largest changes.
        penalised = self.changes + np.diag(np.square(self.largest))
        changes, modes = np.linalg.eigh(basis.T @ penalised @ basis)
        weights = basis @ modes[:, 0]
        is_worth_following = np.abs(weights * deviations) > LEAST_WEIGHT
        weights[first_nonlinear:] *= is_worth_following[first_nonlinear:]
        crowding = float(changes[0] / changes[1]) if changes.size > 1 else 0.0
        return weights, crowding


def _whitening(covariance: Reals, deviations: Reals) -> Reals:
    """Return, as columns, the weights of uncorrelated combinations of the features that each have the variance 1.

    `deviations` are the features' standard deviations. Constant features and vanishing combinations are left out.
    """
    varies = deviations > _CONSTANT_FEATURE * deviations.max()
    scale = np.divide(1, deviations, out=np.zeros_like(deviations), where=varies)
    correlation = scale[:, None] * covariance * scale
    variances, axes = np.linalg.eigh(correlation)
    kept = variances > _VANISHING_VARIANCE
    return scale[:, None] * axes[:, kept] / np.sqrt(variances[kept])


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
    complete: bool
    """Whether the directions are sure to hold the slowest linear function, by symmetry or because they span all."""
    refitted: bool = False
    """Whether the directions include those of a `LaggedFit`, which followed a first search."""
    crowding: float = 0
    """The slowest mode's change over that of the second slowest. It is near 1 where modes lie close together."""
    steps: list[int] = field(default_factory=list)
    changes: list[Reals] = field(default_factory=list)
    """What `LaggedSums.add` returned at each of the `steps`."""
    previous: FeatureValues | None = None
    """The features one lag ago, while the final lag is being repeated."""
    sums: LaggedSums = field(default_factory=LaggedSums)
    repeats_left: int = 0
    time: float = math.nan
    """The rough relaxation time in steps, once the mode has decayed."""
    crossings: list[tuple[float, float]] = field(default_factory=list)
    """What `_crossings` returned at each of the `steps`: limits on a rate, and on the chance of the likelier side."""
    too_slow: bool = False
    """Whether the point is shown to be unable to converge within its budget."""
    done: bool = False

    @classmethod
    def start(cls, setup: Setup, ensemble: Ensemble, directions: Reals, risk: float, complete: bool) -> "ModeSearch":
        """Record the features of the stationary `ensemble`, and set the first lag to about 1/64 of a sweep.

        If every feature is the same in all the chains, there is nothing to search, and the search is done at once.
        """
        leading = setup.space.project(ensemble.states, directions[0])
        scale = float(leading.std()) if np.ptp(leading) else 1.0
        features = Features(directions, centre=float(leading.mean()), scale=scale)
        values = features.evaluate(setup.space, ensemble.states)
        means = values.mean(axis=1)
        all_constant = not np.ptp(values, axis=1).any()
        ensemble.due = setup.lag(setup.clock.steps_per_sweep // 64)
        initial = FeatureValues.centred(values, means)
        no_weights_yet = np.zeros(len(values))
        return cls(ensemble, features, initial, means, risk, no_weights_yet, complete, done=all_constant)

    def advance(self, setup: Setup) -> float:
        """Run the stationary chains towards their next observation, improve the slowest mode, and return the work.

        Longer and longer lags are tried until the mode has decayed, which gives the rough relaxation `time`. That lag
        is then repeated, each time from the states at the end of the one before, and the mode's final `weights` come
        from all those pairs of states.
        """
        ensemble = self.ensemble
        work = ensemble.advance(setup)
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
                self.weights, self.crowding = self.sums.slowest(self.features.first_nonlinear)
                self.previous = None
                self.done = True
        return work

    def mode(self, space: StateSpace, states: EnsembleStates, out: NDArray[np.float32]) -> None:
        """Write the value of the slowest combination so far, in every chain, to `out`."""
        self.features.combine(space, states, self.weights, -float(self.weights @ self.means), out)

    @property
    def crossing_rate(self) -> float:
        """The latest upper confidence limit on the rate a step at which the side of the mean is forgotten."""
        return self.crossings[-1][0] if self.crossings else math.inf

    def bounds(self, setup: Setup) -> list[curves.CurveBound]:
        """Return a lower bound on the worst start's distance from equilibrium for each lag that shows one.

        They rest on how few stationary chains have crossed from one side of a projection's mean to the other. An early
        lag gives the best bound at early times. The risk was shared among the lags, so all the bounds hold together.
        """
        found = [self._bound(setup, index) for index in range(len(self.steps))]
        return [bound for bound in found if bound]

    def _bound(self, setup: Setup, index: int) -> curves.CurveBound | None:
        """Return the bound from one lag, which reaches the further the more is known of the chain's spectrum."""
        lag, (rate, height) = self.steps[index], self.crossings[index]
        if math.isinf(rate):
            return None
        if setup.dynamics.nonnegative_spectrum:
            return curves.from_slow_mode(rate, lag, height)
        if setup.dynamics.reversible:  # the crossings then bound the modulus of an eigenvalue
            return curves.from_slow_mode(rate)
        return curves.from_few_crossings(rate, lag, height)

    def exceeds_budget(self, setup: Setup) -> bool:
        """Whether the mixing time from the worst start is shown to be longer than the budget."""
        return self._least_mixing_time(setup) > setup.budget

    def _least_mixing_time(self, setup: Setup) -> float:
        """Return the lower limit in steps that the crossings give on the mixing time, or 0 if they give none."""
        bound = self._bound(setup, -1) if self.steps else None
        epsilon = min(setup.epsilon, 0.25)  # the bound may start at ½, and so would say nothing about a large ε
        return bound.mixing_time(epsilon) if bound else 0

    def _try_lag(self, setup: Setup, current: FeatureValues) -> None:
        """Find the slowest mode over the lag from the start until now, and decide whether a longer lag is needed.

        `current` holds the features of the present states. Once the mode's autocorrelation has decayed, its rate gives
        the rough relaxation `time`. The search is given up as `too_slow` if the mixing time is shown to exceed the step
        budget, or if that budget holds too few relaxation times.
        """
        lag = self.ensemble.now
        self.sums = LaggedSums()
        self.changes.append(self.sums.add(self.initial, current))
        self.weights, self.crowding = self.sums.slowest(self.features.first_nonlinear)
        self.steps.append(lag)
        # Crossings are counted for the leading projection. Where eigenvalues may be negative, they are also counted
        # for the last feature, the parity of the spins. The slower of the two is kept.
        rows = [0] if setup.dynamics.nonnegative_spectrum else [0, -1]
        self.crossings.append(min(self._crossings(setup, current, row, len(rows)) for row in rows))

        correlations, _ = self.early_correlations()
        correlation = correlations[-1]
        rate = -math.log(max(correlation, LEAST_CORRELATION)) / lag
        budget_is_short = rate * setup.budget < FEWEST_RELAXATION_TIMES
        rate_is_known = correlation < PARTLY_DECAYED and self.crossing_rate < CROSSING_RATE_FACTOR * rate
        self.too_slow = self.exceeds_budget(setup) or (budget_is_short and rate_is_known)
        has_decayed = correlation < (DECAYED_AFTER_REFIT if self.refitted else DECAYED)
        if has_decayed and not self.too_slow:
            self.time = 1 / rate
            self.repeats_left = self._affordable_repeats(setup, lag)
        self.done = self.too_slow or lag >= setup.budget

        growth = LAG_RATIO if correlation < HARDLY_DECAYED else 2
        # While few chains cross, the bound on the mixing time grows as the lag. So once the point is shown to be unable
        # to converge, a shorter lag may take that bound past the budget. If that fails, the next lag is not shortened.
        cannot_converge = self.crossing_rate * setup.budget < FEWEST_RELAXATION_TIMES
        has_doubled = len(self.steps) > 1 and lag >= 2 * self.steps[-2]
        if cannot_converge and has_doubled and (least_mixing_time := self._least_mixing_time(setup)):
            growth = min(growth, LAG_MARGIN * max(setup.budget / least_mixing_time, 1))
        next_possible_lag = setup.lag(lag + 1.4)  # this rounds to one step more, or two if lags must be even
        self.ensemble.due = min(max(setup.lag(math.ceil(lag * growth)), next_possible_lag), setup.budget)

    def _affordable_repeats(self, setup: Setup, lag: int) -> int:
        """Return how often the chains can run for `lag` more steps and be observed, for an eighth of `CURVE_WORK`."""
        steps = lag + len(self.means) * setup.clock.steps_per_sweep  # evaluating a feature counts as a sweep
        work = self.ensemble.batches * setup.step_work(self.ensemble.lanes) * steps
        return min(MOST_REPEATS, int(CURVE_WORK / 8 / work))

    def _crossings(self, setup: Setup, current: FeatureValues, row: int, rows: int) -> tuple[float, float]:
        """Bound the rate at which chains forget the event A that the feature in this `row` is above its mean.

        The autocorrelation of A is 1 - P(the chain has changed sides) / (2 P(A) (1 - P(A))). Confidence limits on these
        probabilities give a lower limit on it, and so an upper limit on its rate of decay in a step. Return that rate,
        which is infinite if A may be forgotten, and a lower limit on max(P(A), 1 - P(A)). The risk is shared among the
        `rows` features that are tested.
        """
        ensemble = self.ensemble
        sweeps = ensemble.now / setup.clock.steps_per_sweep
        above_at_first = self.initial.values[row] > 0
        above_now = current.values[row] > 0
        risk = spent(self.risk, len(self.steps), TYPICAL_LAGS) / rows

        def at_most(event: NDArray[np.bool_], part: float, least_effect: float = 1) -> float:
            """Return an upper confidence limit on the probability of the event, at this `part` of the risk.

            Correlated lanes inflate its variance by a factor, which is taken to be at least `least_effect`.
            """
            shares = event.reshape(ensemble.batches, -1).mean(axis=1)
            effect = max(share_effect(shares, ensemble.lanes), least_effect)
            return upper_limit(float(shares.mean()), ensemble.batches, ensemble.lanes, effect, part * risk)

        smaller, larger = sorted([at_most(above_at_first, SIDE_RISK), at_most(~above_at_first, SIDE_RISK)])
        if_forgotten = 2 * larger * (1 - larger)  # the least share that would have crossed, had A been forgotten
        # Few crossings cannot show whether a batch's lanes cross together. They do so only in the first few sweeps.
        least_effect = max(2, ensemble.lanes / max(sweeps, 1) ** 2)
        crossed = at_most(above_at_first != above_now, 1 - 2 * SIDE_RISK, least_effect)
        rate = -math.log1p(-crossed / if_forgotten) / ensemble.now if crossed < if_forgotten else math.inf
        return rate, max(1 - smaller, 0.5)

    def early_correlations(self) -> tuple[Reals, Reals]:
        """Return the mode's autocorrelation at each of the `steps`, and its standard error.

        The autocorrelation is one minus the mode's change over its variance. The error is that of a ratio of two sums
        over the independent groups, by the delta method.
        """
        changes = np.array(self.changes) @ self.weights @ self.weights  # of the mode itself, as (lag, group)
        initial_values = self.weights @ self.initial.values
        variances = np.square(initial_values).reshape(GROUPS, -1).mean(axis=1)
        total_variance = variances.sum() or math.inf  # a constant mode then has the autocorrelation 1
        ratios = changes.sum(axis=1) / total_variance
        residuals = changes - ratios[:, None] * variances
        errors = residuals.std(axis=1, ddof=1) * GROUPS**0.5 / total_variance
        return 1 - ratios, errors
