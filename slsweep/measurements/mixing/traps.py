"""The search for traps: slow modes that live on states too rare for stationary chains to show.

A local minimum of the energy may have almost no weight in equilibrium, and yet hold a chain for longer than any other
mode lasts. Its mode is far from linear. But chains that start in it keep their mean spins away from equilibrium until
they escape, so the mode shows at full size in

    D(t) = Σ_i (E s_i(t) - E_μ s_i)².

For any chain, reversible or not, √D decays in the long run at the rate of the slowest mode that the start excites. Many
starts are tried with a few chains each. The slowest is then run afresh with many chains, so that choosing it does not
bias its rate.

A reversible monotone chain needs no such search. Its slowest mode is an increasing function, so it always shows in the
difference between the chains from the two extreme states. D then compares these two, and not one of them with
equilibrium. They run as coupled pairs, which cancels the noise of every site at which the two agree.

The "rough" relaxation time is the first estimate from stationary chains. Chains come in independent batches, which are
pooled into `GROUPS` groups for the jackknife. "Work" is a fixed price of computing, of about a second a unit, and a
"round" is the work between two checkpoints.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains import Dynamics
from slsweep.chains.statistics import site_counts
from slsweep.measurements.mixing.relaxation import TrapTime, beyond_noise
from slsweep.measurements.mixing.search import GROUPS
from slsweep.measurements.mixing.simulation import (
    COARSEST_PRECISION,
    CURVE_WORK,
    DEFAULT_PRECISION,
    MOST_BITS,
    WIDE_BATCH_SITES,
    Ensemble,
    Stepper,
    widest_lanes,
)
from slsweep.measurements.mixing.spins import OneState, SpinSetup
from slsweep.stats.estimators import jackknife_error, student_widening

MOST_CANDIDATES = 32
FINALISTS = 4
"""The slowest of the candidates are compared again, with more chains each."""
TRIAL_TIMES = (1.0, 2.5)
"""The times between which the candidates' decay is compared, in rough relaxation times."""
TRIAL_CHAINS = 1 << 16
"""The most chains for one round of trials, over all its candidates."""
TRIAL_WORK = CURVE_WORK / 8
"""The most work for one round of trials. They only rank the starts, so they get much less than the final run."""
FINAL_CHAINS = 1 << 18
"""The most chains from the slowest start at a precision of 1%. They measure a mean spin to 0.002."""
FEWEST_TRIAL_GROUPS = 4
"""At a coarse precision only a much slower trap matters, and so many batches for each candidate show one."""
NOISE_LIMIT = 0.1
"""The final run ends once the standard error of D is this fraction of D."""
REPEAT_FACTOR, LARGEST_SCALE = 4, 16
"""A final run that is too noisy is repeated with the first times as many chains, up to the second times in all."""
FIRST_PAIRED_SCALE = 1 / 16
"""Coupled pairs are much less noisy than single chains, so their first run gets only this share of the usual work."""
LEAST_BIAS = 0.01
"""The relative error of the decay that was left beyond its noise on the traps of benchmarks/mixing_zoo.py."""
TIME_RATIO = 2 ** (1 / 4)
"""The ratio of the successive times at which the final run is observed."""


def may_have_traps(dynamics: Dynamics) -> bool:
    """Whether the slowest mode may live on states that equilibrium avoids.

    The slowest mode of a reversible monotone chain tells its two extreme states apart. Where a symmetry exchanges the
    two, which is a flip of all spins or a swap of a lattice's sublattices, the mode splits equilibrium into equal
    halves. Stationary chains then show it. In every other case a trap is possible.
    """
    model = dynamics.model
    signs = model.monotone_signs
    if signs is None or not (dynamics.monotone and dynamics.reversible):
        return True
    has_equal_sublattices = model.lattice is not None and (signs < 0).any()
    return not (model.flip_symmetric or has_equal_sublattices)


def _lanes(setup: SpinSetup, paired: bool) -> int:
    """Return the number of chains in a batch, or of coupled pairs if they are `paired`.

    Pairs run in few batches, so these are as wide as can be unless the model is so small that their lanes would agree.
    """
    if paired and setup.dynamics.model.n >= WIDE_BATCH_SITES:
        return widest_lanes(setup.dynamics, 2 * GROUPS)
    return setup.dynamics.widths[0]


def _group_means(ensemble: Ensemble) -> NDArray[np.float32]:
    """Return each site's mean spin, between -1 and 1, in each of `GROUPS` independent groups of the chains.

    The axes are (group, site). With fewer batches than that, each batch is a group.
    """
    groups = min(GROUPS, ensemble.batches)
    ups = np.array([site_counts(group) for group in np.split(ensemble.states, groups)], np.float32)
    twice_over_chains = np.float32(2 * groups / ensemble.batches / ensemble.lanes)
    return ups * twice_over_chains - 1


@dataclass
class EquilibriumMeans:
    """The mean spins (group, site) of the stationary chains, summed over `count` times. `due` is the next time."""

    total: NDArray[np.float32] | float = 0
    count: int = 0
    due: float = 0

    def add(self, stationary: Ensemble, interval: float) -> None:
        """Add the chains' present states, if `interval` steps have passed since the last."""
        if stationary.now >= self.due:
            self.total = self.total + _group_means(stationary)
            self.count += 1
            self.due = stationary.now + interval

    def means(self, groups: int) -> NDArray | float:
        """Return the mean spins, pooled into so many groups. Where nothing was added, they are 0 by symmetry."""
        if not self.count:
            return 0
        return np.reshape(self.total, (groups, GROUPS // groups, -1)).mean(axis=1) / self.count


@dataclass
class Decay:
    """Chains from one start, and D at each of the `steps`: from all the groups, and then without each in turn.

    If they are `paired`, the chains are coupled pairs from the two extreme states, each stored as a state on 2n sites.
    """

    ensemble: Ensemble
    paired: bool
    steps: list[int] = field(default_factory=list)
    distances: list[Reals] = field(default_factory=list)

    @classmethod
    def begin(
        cls, setup: SpinSetup, start: OneState | None, batches: int, due: float, rng: np.random.Generator
    ) -> "Decay":
        """Start so many batches at one state, or as pairs if it is None, to be observed after `due` steps."""
        paired = start is None
        space, lanes = setup.space, _lanes(setup, paired)
        states = space.bounding_start(batches, lanes) if paired else space.initial_states(start, batches, lanes, rng)
        ensemble = Ensemble.start(states, lanes, rng)
        ensemble.due = math.ceil(due)
        return cls(ensemble, paired)

    def observe(self, equilibrium: EquilibriumMeans) -> None:
        """Record D, the squared distance of the mean spins from `equilibrium`, and its jackknife replicates.

        Each group gives a vector of mean spins less their equilibrium values, or less those of the pairs' other half. D
        is the mean scalar product of the vectors of two different groups. A group's product with itself is left out,
        since its noise would bias D upwards.
        """
        means = _group_means(self.ensemble)
        groups = len(means)
        excess = np.subtract(*np.split(means, 2, axis=1)) if self.paired else means - equilibrium.means(groups)
        products = (excess @ excess.T).astype(np.float64)
        np.fill_diagonal(products, 0)
        from_all = products.sum() / (groups * (groups - 1))
        # Leaving out a group removes its row and its column.
        without_each = (products.sum() - 2 * products.sum(axis=1)) / ((groups - 1) * (groups - 2))
        self.steps.append(self.ensemble.now)
        self.distances.append(np.append(from_all, without_each))

    def distance(self, index: int) -> tuple[float, float]:
        """Return the squared distance D of the mean spins from equilibrium at one observation, and its error."""
        return float(self.distances[index][0]), float(jackknife_error(self.distances[index][1:]))

    def is_clear(self, index: int) -> bool:
        """Say whether the mean spins at one observation differ from equilibrium by much more than their noise."""
        distance, error = self.distance(index)
        return distance > 0 and error <= NOISE_LIMIT * distance

    @property
    def persistence(self) -> float:
        """The share of the mean spins' squared distance from equilibrium that lasts from one observation to the next.

        It ranks the starts by slowness. Both distances are moved by one error, so that noise does not make a start win.
        """
        first, first_error = self.distance(0)
        second, second_error = self.distance(1)
        return (second - second_error) / (max(first, second, 0) + first_error + 1e-12)  # the last term prevents 0/0

    def _times(self, first: int, second: int) -> Reals:
        """Return the relaxation time 1/(1 - |λ|) between two observations, for each replicate of the jackknife.

        D falls by the factor λ² in a step. Its ratio is kept strictly between 0 and 1, so that the time is finite.
        """
        ratios = np.clip(self.distances[second] / np.maximum(self.distances[first], 1e-300), 1e-300, 1 - 1e-9)
        log_eigenvalues = np.log(ratios) / (2 * (self.steps[second] - self.steps[first]))
        return -1 / np.expm1(log_eigenvalues)

    def estimate(self) -> TrapTime | None:
        """Return the relaxation time at which the mean spins finally approach equilibrium, or None if noise hides it.

        It is read from the decay over the second half of the time for which the distance stands clear of its noise. It
        is then corrected by the part of its change since an earlier window that noise does not explain.
        """
        clear = [index for index in range(len(self.steps)) if self.is_clear(index)]
        if len(clear) < 2:
            return None
        end = clear[-2] if len(clear) > 4 else clear[-1]  # the last may be clear only by luck, so drop it if we can
        begin = self._observation_before(end, factor=2)
        times = self._times(begin, end)
        time = float(times[0])
        noise = float(jackknife_error(times[1:]) * student_widening(GROUPS))

        # Other modes can bias the time by an amount that falls as slowly as 1/t, or that has already gone. The change
        # since a window that is earlier by √2 lies midway between these, so it is both the correction and its error.
        earlier_end = self._observation_before(end, factor=1.45)  # a little over √2, since the steps are rounded
        if earlier_end > 0:
            change = time - self._times(self._observation_before(earlier_end, factor=2), earlier_end)[0]
        else:  # there is no earlier window, so the time may be anything down to one step
            change = (1 - time) / 2
        bias = beyond_noise(change, noise / 2)
        return TrapTime(
            time=time + math.copysign(bias, change),
            noise=noise,
            bias=math.hypot(bias, LEAST_BIAS * time),
            age=(self.steps[begin] + self.steps[end]) / 2,
        )

    def _observation_before(self, index: int, factor: float) -> int:
        """Return the index of the observation at about 1/`factor` of the time of observation `index`.

        It is an earlier one than `index`, unless that is the very first.
        """
        nearest = int(np.searchsorted(self.steps, self.steps[index] / factor))
        return max(0, min(nearest, index - 1))


def _batches(
    setup: SpinSetup, chains: float, steps: float, work: float, ensembles: int = 1, paired: bool = False
) -> int:
    """Return the number of batches of chains for each of several `ensembles` that will run for so many `steps`.

    Together they keep within the limits on `chains`, on `work` and on memory. The number is a multiple of `GROUPS`, and
    at least that, so that the jackknife has equal groups.
    """
    lanes = _lanes(setup, paired)
    by_memory = MOST_BITS / (lanes * setup.dynamics.model.n * (2 if paired else 1))
    by_work = work / (setup.step_work(lanes) * steps)
    batches_in_all = min(chains / lanes, by_memory, by_work)
    return GROUPS * max(1, int(batches_in_all / ensembles / GROUPS))


@dataclass
class TrapSearch:
    """Ranks the `candidates` by how slowly they decay, until one is left. `follow_slowest` then measures its rate.

    Without any candidates, it follows coupled pairs from the extreme states of a monotone chain.
    """

    rng: np.random.Generator
    rough_time: float
    candidates: list[OneState]
    scores: list[float] = field(default_factory=list)
    """The `Decay.persistence` of the candidates that have been tried in this round."""
    decay: Decay | None = None
    scale: float = 1
    """The size of the final run, relative to the usual one. Repeats enlarge it."""
    done: bool = False

    @classmethod
    def begin(
        cls, setup: SpinSetup, extremes: list[OneState], rough_time: float, rng: np.random.Generator
    ) -> "TrapSearch":
        """List the starts to be tried: the `extremes`, the user's known states, an annealed one, and some local minima.

        The extreme states are the slowest under a monotone chain, so one that cannot be run as pairs needs no others.
        For any other chain, local minima are added for as long as each candidate can afford `GROUPS` batches, and
        there is always at least one.
        """
        candidates = list(extremes)
        if not setup.dynamics.monotone:
            candidates += setup.space.deep_states(rng)
            batches = _batches(setup, chains=math.inf, steps=TRIAL_TIMES[1] * rough_time, work=TRIAL_WORK)
            room_left = min(MOST_CANDIDATES, batches // GROUPS) - len(candidates)
            candidates += setup.space.local_minima(max(1, room_left), rng)
        return cls(rng, rough_time, candidates)

    @classmethod
    def by_pairs(cls, rough_time: float, rng: np.random.Generator) -> "TrapSearch":
        """Begin the search of a monotone chain, which has no candidates to rank."""
        return cls(rng, rough_time, candidates=[], scale=FIRST_PAIRED_SCALE)

    def try_candidates(self, setup: SpinSetup, equilibrium: EquilibriumMeans) -> float:
        """Run chains from the next candidate for the slowest start, until a checkpoint is due, and return the work.

        A candidate is scored by how little its mean spins approach `equilibrium` between the two `TRIAL_TIMES`. When
        all have a score, a long list is cut to the `FINALISTS`, which are tried again, and a short list to its best.
        """
        first, second = (time * self.rough_time for time in TRIAL_TIMES)
        if self.decay is None:
            batches = _batches(setup, TRIAL_CHAINS, steps=second, work=TRIAL_WORK, ensembles=len(self.candidates))
            batches = max(FEWEST_TRIAL_GROUPS, int(setup.chain_share * batches))
            # The groups must be equal: round down to a multiple of `GROUPS`, or below that to a power of two.
            batches -= batches % (GROUPS if batches >= GROUPS else 2 ** int(math.log2(batches)))
            self.decay = Decay.begin(setup, self.candidates[len(self.scores)], batches, first, self.rng)
        decay, ensemble = self.decay, self.decay.ensemble
        work = ensemble.advance(setup)
        if ensemble.now < ensemble.due:
            return work
        decay.observe(equilibrium)
        ensemble.due = max(math.ceil(second), ensemble.now + 1)
        if len(decay.steps) == len(TRIAL_TIMES):
            self.scores.append(decay.persistence)
            self.decay = None
        if len(self.scores) == len(self.candidates):
            kept = FINALISTS if len(self.candidates) > 2 * FINALISTS else 1
            self.candidates = [self.candidates[k] for k in np.argsort(self.scores)[::-1][:kept]]
            self.scores = []
        return work

    def _final_batches(self, setup: SpinSetup, precision: float, scale: float) -> int:
        """Return the batches of a final run of this `scale`. A scale below 1 limits only its work."""
        chains = FINAL_CHAINS * (DEFAULT_PRECISION / min(precision, COARSEST_PRECISION)) ** 2
        steps = 4 * self.rough_time  # by then D has fallen by e⁸, and is typically lost in its noise
        work = max(CURVE_WORK / 2, GROUPS * steps * setup.step_work(setup.dynamics.widths[0]))
        return _batches(setup, max(scale, 1) * chains, steps, scale * work, paired=not self.candidates)

    def repeat_final_run(self, setup: SpinSetup, precision: float, largest_scale: float) -> None:
        """Discard the final run and begin one with at least twice the chains, if a scale up to the largest has them."""
        scale = self.scale * REPEAT_FACTOR
        batches = self._final_batches(setup, precision, self.scale)
        while scale <= largest_scale and self._final_batches(setup, precision, scale) < 2 * batches:
            scale *= REPEAT_FACTOR
        if scale <= largest_scale:
            self.scale = scale
            self.decay = None
            self.done = False

    def follow_slowest(
        self, setup: SpinSetup, equilibrium: EquilibriumMeans, precision: float, pair_rule: Stepper | None
    ) -> float:
        """Run many chains from the slowest start towards their next observation, and return the work done.

        The squared distance D of their mean spins from `equilibrium` is observed at geometrically growing times, until
        it is lost in its noise or the step budget is reached. Where there are no candidates, coupled pairs from the two
        extreme states are run with the `pair_rule` instead.
        """
        if self.decay is None:
            start = self.candidates[0] if self.candidates else None
            batches = self._final_batches(setup, precision, self.scale)
            self.decay = Decay.begin(setup, start, batches, self.rough_time / 4, self.rng)
            self.decay.observe(equilibrium)
        decay, ensemble = self.decay, self.decay.ensemble
        work = ensemble.advance(setup, pair_rule if decay.paired else None)
        if ensemble.now < ensemble.due:
            return work
        decay.observe(equilibrium)
        ensemble.due = math.ceil(ensemble.now * TIME_RATIO)
        # Under a chain that is not reversible, D can pass near 0 and rise again.
        lost = not decay.is_clear(-1) and (setup.dynamics.reversible or not decay.is_clear(-2))
        self.done = lost or ensemble.due > setup.budget
        # A run that lasts much longer than expected goes on with half of its chains.
        if ensemble.batches * ensemble.now * setup.step_work(ensemble.lanes) > 2 * max(self.scale, 1) * CURVE_WORK:
            groups = np.arange(ensemble.batches).reshape(GROUPS, -1)
            ensemble.keep(groups[:, ::2].ravel())
        return work
