"""Sampled `[mixing]` of a mixture. Chains from each centre are coupled with chains in equilibrium.

d(t) is at most the chance that a pair is still apart. It is at least the excess probability of any set of cells. A cell
is a label and a spherical shell about that label's centre, and its probability in equilibrium is known exactly. The
relaxation time comes from the same search and the same series as for spins.

Here d(t) is the total variation from equilibrium after t steps, and a "label" is the index of a component. The chains
are simulated only within the subspace that the centres span. A "risk" is the chance that a confidence limit is wrong.
"Work" is a fixed price of computing, of about a second a unit.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import SeedSequence
from scipy.special import gammainccinv

from slsweep.aliases import Reals
from slsweep.exact import collinear
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.mixture_bounds import MOST_STARTS, MixtureBounds, ProjectedChain
from slsweep.measurements.mixing.relaxation import (
    LARGEST_ERROR,
    ModeSeries,
    autocorrelation,
    combined,
    estimate_values,
    lower_limits,
)
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import ModeSearch
from slsweep.measurements.mixing.simulation import CURVE_WORK, ROUND_WORK, Ensemble, Setup
from slsweep.measurements.protocol import Cost, Measurement, Result
from slsweep.schema.variables import Status
from slsweep.stats.proportions import spent, upper_limit

ALL_PAIRS = 1 << 15
"""The pairs of chains, over all the starts."""
FEWEST_PAIRS, MOST_PAIRS = 256, 1 << 14
"""The pairs of one start. They give its probabilities a standard error of at most 0.03, and at best 0.004."""
SHELLS = 8
"""The shells about each centre, which are equally likely in equilibrium."""
TYPICAL_OBSERVATIONS = 64
"""Half of a curve's risk is spent on so many observations."""
BATCHES, LANES = 32, 128
"""The stationary chains."""
RARE_WEIGHT = 0.005
"""A centre with less weight holds fewer than 20 stationary chains, too few to measure how long it holds them."""
ARRIVED = 1 / 16
"""The pairs stop once the share that is apart is at most this fraction of ε, for every start."""
NEAR_EPSILON = 1.3
"""The pairs are observed at finer times while either curve lies between ε and this multiple of ε."""


@dataclass
class MixtureState:
    """The pairs of all the starts side by side, and what they have shown at each of the `steps`.

    `means` and `partners` are the means (axis, chain) of the present states of the chains from the starts and of their
    partners in equilibrium. `labels` are the components that the former drew last.
    """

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
    """A lower limit on the share of its own chains that some rare centre still holds, beyond its weight."""
    arrived: bool = False
    search: ModeSearch | None = None
    series: ModeSeries | None = None


class SampledMixture(Measurement[MixtureState]):
    """Runs the coupled pairs until they have met, and then measures the relaxation time on stationary chains.

    Chains run from the slow centres whatever the start, since a relaxation time is given only if they all mix.
    """

    def __init__(self, known: MixtureBounds, settings: Mixing) -> None:
        """Count the starts: the slow centres, and after them the named start if there is one."""
        self.known = known
        self.settings = settings
        self.model = known.model
        self._risk = (1 - settings.confidence) / 2  # for each end of the bracket
        self._centres = len(self.model.centres)
        self._starts = min(self._centres, MOST_STARTS) + (known.named is not None)  # a named start comes last
        # The indices of the starts whose largest distance from equilibrium is d(t).
        self._asked = range(self._starts) if known.named is None else [self._starts - 1]

    @cached_property
    def chain(self) -> ProjectedChain:
        """The dynamics, restricted to the subspace that the centres span. Across it the chain is solved exactly."""
        return ProjectedChain(self.known.centres, self.model, self.known.step, self.known.slow_centres)

    @cached_property
    def _setup(self) -> Setup[ProjectedChain, ProjectedChain]:
        """The chain with its step budget and its price of a step, as the search for the slowest mode takes them."""
        chain, settings = self.chain, self.settings
        return Setup(chain, chain, self.known.clock, settings.max_sweeps, settings.epsilon, chain.step_work)

    @cached_property
    def _proved_too_slow(self) -> bool:
        """Whether a proved bottleneck puts the mixing time beyond `max_sweeps`, so that running chains is useless."""
        return any(bound.mixing_time(self.settings.epsilon) > self.settings.max_sweeps for bound in self.known.lower)

    @property
    def cost(self) -> Cost:
        """A rough forecast: 100 steps of all the pairs, two seconds for the relaxation time, and the pairs' arrays."""
        axes, components = self.chain.centres.shape
        return Cost(seconds=2 + 100 * self.chain.step_work(ALL_PAIRS), memory=100 * ALL_PAIRS * (axes + components))

    def start(self, seed: SeedSequence, shard: int) -> MixtureState:
        """Put equally many chains at each start, and give each a partner that is drawn from equilibrium."""
        rng = np.random.default_rng(seed)
        pairs = min(ALL_PAIRS // self._starts, MOST_PAIRS)
        labels = np.repeat(self.known.slow_centres, pairs)
        if self.known.named is not None:
            labels = np.append(labels, rng.choice(self._centres, pairs, p=self.known.named))
        partners = self.chain.model.draw(labels.size, rng).T
        return MixtureState(rng, means=self.chain.centres[:, labels], partners=partners, labels=labels)

    def done(self, state: MixtureState) -> bool:
        """Whether the pairs cannot meet within the budget, or have met and the relaxation time needs no more work."""
        if not state.arrived:
            return self._proved_too_slow or state.now >= self.settings.max_sweeps
        if not (state.search and state.search.done):
            return False
        found_no_mode = math.isnan(state.search.time)
        return found_no_mode or bool(state.series and state.series.done)

    def advance(self, state: MixtureState) -> MixtureState:
        """Do one round of work: on the pairs until they have met, and after that on the relaxation time."""
        work = 0.0
        while work < ROUND_WORK and not self.done(state):
            work += self._follow_mode(state) if state.arrived else self._step_pairs(state)
        return state

    def _step_pairs(self, state: MixtureState) -> float:
        """Advance every pair by one step, observe the pairs if that is due, and return the work done.

        The two chains of a pair make their noisy observations by the reflection coupling, and draw their labels with
        one uniform. So a pair that has met stays together.
        """
        chain, size = self.chain, state.labels.size
        deviation = chain.deviation if state.now else chain.step**0.5  # a start has no noise of its own
        observed, partners_observed = reflection_coupled(state.means, state.partners, deviation, state.rng)
        uniforms = state.rng.random(size)
        state.means, state.labels = chain.next_means(observed, uniforms)
        state.partners, _ = chain.next_means(partners_observed, uniforms)
        state.now += 1
        work = 2.5 * chain.step_work(size) + 1e-4  # two chains, half as much for their coupling, and Python's overhead
        if state.now == state.due:
            self._observe(state)
            # A run that has become costly goes on with half of its pairs.
            if state.now * work > CURVE_WORK and size >= 2 * FEWEST_PAIRS * self._starts:
                kept = np.arange(size).reshape(self._starts, -1)[:, ::2].ravel()
                state.means = state.means[:, kept]
                state.partners = state.partners[:, kept]
                state.labels = state.labels[kept]
        return work

    def _observe(self, state: MixtureState) -> None:
        """Record confidence limits on the distance from equilibrium at the present step, and set the next observation.

        The upper limit is the chance that a coupling fails, either within the subspace of the centres or across it. The
        lower limit is the larger of the exact distance across the subspace, and the distance that the chains show.
        """
        model = self.model
        epsilon = self.settings.epsilon
        labels = state.labels.reshape(self._starts, -1)  # (start, pair)
        pairs = labels.shape[1]
        risk = spent(self._risk, len(state.steps), TYPICAL_OBSERVATIONS) / len(self._asked)
        # Across the subspace of the centres the chain is Gaussian, and its distance is known exactly.
        across = collinear.across(model, self.known.step, state.now, model.n - self.chain.model.n)
        is_apart = np.not_equal(state.means, state.partners).any(axis=0)
        share_apart = is_apart.reshape(labels.shape).mean(axis=1)  # for each start

        upper = 1.0
        every_start_ran = self.known.named is not None or self._centres <= MOST_STARTS
        if every_start_ran:
            chance_to_have_met = 1 - _at_most(share_apart[self._asked].max(), pairs, risk)
            upper = 1 - chance_to_have_met * (1 - across)
        lower = max(across, self._visible_distance(state, risk))
        state.steps.append(state.now)
        state.lower.append(lower)
        state.upper.append(upper)
        state.held.append(self._held_by_rare_centre(labels, risk))

        state.arrived = max(share_apart.max(), across) <= ARRIVED * epsilon
        near_epsilon = any(epsilon < limit < NEAR_EPSILON * epsilon for limit in (lower, upper))
        state.due = min(self.known.clock.next_observation(state.now, fine=near_epsilon), self.settings.max_sweeps)

    def _visible_distance(self, state: MixtureState, risk: float) -> float:
        """Return a lower confidence limit on the distance from equilibrium, from the chains of the worst start.

        They are compared with equilibrium by their component alone, and by their component and their distance from its
        centre. Each comparison has half of the `risk`.
        """
        weights = self.model.weights
        by_component = state.labels.reshape(self._starts, -1), weights
        by_shell = self._cells(state), np.repeat(weights / SHELLS, SHELLS)
        return max(
            _excess(cells[start], law, risk / 2) for cells, law in (by_component, by_shell) for start in self._asked
        )

    def _held_by_rare_centre(self, labels: np.ndarray, risk: float) -> float:
        """Return a lower confidence limit on the share of its own chains that a rare centre holds beyond its weight.

        `labels` (start, pair) gives each chain's present component. Stationary chains seldom visit a centre whose
        weight is below `RARE_WEIGHT`, so only this shows whether it is slow to leave. With no such centre the limit
        is negative.
        """
        least_escaped = 1.0
        for start, centre in enumerate(self.known.slow_centres):
            if self.model.weights[centre] < RARE_WEIGHT:
                least_escaped = min(least_escaped, (labels[start] != centre).mean())
        return 1 - _at_most(least_escaped, labels.shape[1], risk) - RARE_WEIGHT

    def _cells(self, state: MixtureState) -> np.ndarray:
        """Draw each chain's state, and return which component and which shell about its centre it is in, as one number.

        The result is (start, chain). In equilibrium the squared distance from the centre, over the variance, is χ² with
        n degrees of freedom. The `SHELLS` shells lie between its quantiles, and so are equally likely.
        """
        chain, model, rng = self.chain, self.model, state.rng
        states = rng.normal(state.means, math.sqrt(chain.shrinkage * chain.step))
        squares = ((states - chain.centres[:, state.labels]) ** 2).sum(axis=0) / (model.variance or 1)
        # Across the subspace the state is Gaussian, so its squared length there is a scaled χ², or gamma, variable.
        variance_reached = 1 - collinear.lack_after(model, chain.step, state.now)
        squares += variance_reached * rng.gamma((model.n - chain.model.n) / 2, 2, squares.size)
        if model.variance:
            chi2_quantiles = 2 * gammainccinv(model.n / 2, 1 - np.arange(1, SHELLS) / SHELLS)
            shells = np.searchsorted(chi2_quantiles, squares)
        else:  # the components are points and have no shells, so a uniform one is drawn, which shows nothing
            shells = rng.integers(SHELLS, size=squares.size)
        return (SHELLS * state.labels + shells).reshape(self._starts, -1)

    def _follow_mode(self, state: MixtureState) -> float:
        """Advance the search for the slowest mode or, once that is done, the series that times it. Return the work."""
        if state.search is None:
            ensemble = Ensemble.start(self.chain.stationary_states(BATCHES, LANES, state.rng), LANES, state.rng)
            state.search = ModeSearch.start(
                self._setup, ensemble, self.chain.directions(), risk=self._risk / 2, complete=False
            )
        if not state.search.done:
            return state.search.advance(self._setup)
        state.series = state.series or ModeSeries.start(self._setup, state.search.ensemble, state.search.time)
        return state.series.advance(self._setup, state.search, self.settings.precision)

    def finish(self, state: MixtureState) -> Result:
        """Turn the recorded limits and the relaxation time into the stored variables and a status.

        The point is `unconverged` if a lower end passes its upper end. It is `partial`, and `t_rel` is withheld, if
        there is no estimate, if its error is too large, or if a rare centre held its chains for longer than the
        estimate allows: stationary chains would then have missed the slowest mode. Otherwise it is `converged` if the
        precision was reached.
        """
        known = self.known
        at_start = 1.0 if self.model.variance else float(collinear.start_distances(self.model, known.starts).max())
        lower = curves.lower_from_observations("statistic", [0, *state.steps], [at_start, *state.lower])
        upper = curves.upper_from_observations("coupling", [0, *state.steps], [at_start, *state.upper])
        last_step = max(state.now, state.series.longest_lag if state.series else 0)
        steps = known.clock.stored_until(self.settings.max_sweeps if self._proved_too_slow else last_step)
        at_least = lower_limits(state.search, state.series, self._risk)
        values = known.values(lower, upper, steps, at_least) | {"mixing_sampler": "direct"}
        if curves.ends_cross(values):
            return Result(Status.UNCONVERGED, last=values)
        if not (state.search and state.series and state.series.estimate):
            return Result(Status.PARTIAL, values)
        time, error = combined(state.search, state.series.estimate)
        found = estimate_values(time, error, values, known.clock)
        # If the estimate is right to two errors, no centre can hold a larger share than this after its first step.
        most_held = np.exp((1 - np.array(state.steps)) / (time + 2 * error))
        rare_centre_is_slower = np.greater(state.held, most_held).any()
        if rare_centre_is_slower or not 0 < error < LARGEST_ERROR * time:
            return Result(Status.PARTIAL, values, last=found)
        found |= autocorrelation(state.search, state.series, steps)
        return Result(Status.CONVERGED if state.series.precise else Status.PARTIAL, values | found)


def reflection_coupled(first: Reals, second: Reals, deviation: float, rng: np.random.Generator) -> tuple[Reals, Reals]:
    """Draw Gaussians about two means, so that they are equal as often as can be, and otherwise mirror images.

    The means are columns (axis, chain), and `deviation` is the standard deviation on each axis. The second draw equals
    the first with the probability min(1, ratio of the second density to the first there). Minus the logarithm of that
    ratio is `along + squares / 2`, so it is compared with an exponential variable. Otherwise the noise is reflected in
    the plane midway between the means.
    """
    noise = rng.standard_normal(first.shape)
    separation = (first - second) / deviation
    along = (noise * separation).sum(axis=0)
    squares = (separation * separation).sum(axis=0)
    met = rng.standard_exponential(along.size) >= along + squares / 2
    mirrored = noise - separation * (2 * along / np.maximum(squares, 1e-300))
    moved = first + deviation * noise
    return moved, np.where(met, moved, second + deviation * mirrored)


def _at_most(share: float, count: int, risk: float) -> float:
    """Return the upper confidence limit of a share among so many independent chains."""
    return upper_limit(share, batches=count, lanes=1, effect=1, risk=risk)


def _excess(cells: np.ndarray, law: Reals, risk: float) -> float:
    """Return a lower confidence limit on the total variation between the law of the sample `cells` and `law`.

    A quarter of the chains choose the set of cells that they visit more often than `law` says. The others estimate the
    probability of that set, and its excess over the probability under `law` bounds the distance.
    """
    choosing, testing = np.split(cells, [cells.size // 4])
    is_overfull = np.bincount(choosing, minlength=law.size) > choosing.size * law
    share_outside = 1 - is_overfull[testing].mean()
    least_chance_inside = 1 - _at_most(share_outside, testing.size, risk)
    return max(least_chance_inside - law[is_overfull].sum(), 0.0)
