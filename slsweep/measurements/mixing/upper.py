"""Upper curves, from the times at which coupled chains meet.

A bounding pair (Huber) encloses the chains from every start, so d(t) is at most the chance that the pair is still
apart. For one start, the lagged coupling of Biswas, Jacob and Vanetti lets one chain run `lag` steps ahead of the
other, and sums the chances of being apart at t, t + lag, t + 2·lag and so on.

d(t) is the total variation from equilibrium after t steps. A pair is stored as one state on 2n sites. Pairs come in
independent batches, and the pairs of one batch, its "lanes", may share their sequence of sites. A "risk" is the chance
that a confidence limit is wrong, and the "budget" is the most steps that a chain may take.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains import Chains, Dynamics, Statistics
from slsweep.chains.packed import aligned, pack_lanes
from slsweep.measurements.mixing.curves import CurveBound, time_of_rate, upper_from_observations
from slsweep.measurements.mixing.relaxation import TrapTime
from slsweep.measurements.mixing.simulation import Ensemble, Stepper, affordable_batches, widest_lanes
from slsweep.measurements.mixing.spins import SpinSetup, Start
from slsweep.stats.proportions import share_effect, unseen, upper_limit

POINTWISE_RISK = 1 / 64
"""The fraction of the risk at which each time gets its limit.

The share of pairs that are apart is an empirical survival function. Limits at one small level then hold at all times
together, however many there are, as in the band of Berk and Jones.
"""
UNSEEN_RISK = 0.7
"""The part of the risk that is kept for a kind of site sequence that none of the batches has shown."""
LEAST_TARGET = 0.004
"""No run is sized for an upper limit below this, which would take thousands of batches."""
NEAR_EPSILON = (1 / 4, 1.3)
"""Pairs are observed at finer times while the share that is apart lies between these multiples of ε. Its upper limit,
which is somewhat larger, then passes ε."""
PRECISE_SHARE = 0.1
"""An exponential rate is read most precisely from the share that survives, when that is between a tenth and a third."""
STEADY_DECAY = 0.8
"""Pairs meet at a steady rate if their mean rate since the start is at least this fraction of their late rate."""
ENOUGH_CROSSINGS, SETTLING_TIMES = 3000, 20
"""When pairs that meet by rare crossings between two phases may stop.

`ENOUGH_CROSSINGS` of them must have met, which gives their rate to about 2%. The run must also be `SETTLING_TIMES` as
long as the wait for the first meeting. The chains spend that wait settling in their phases, and every restart of a pair
repeats it, so it then adds only about 5% to the bound.
"""
PILOT_BATCHES = 1
PILOT_SHARE = 0.3
"""A pilot run has shown that pairs meet once no more than this share of them is apart."""
STUCK_AGE, STUCK_SHARE = 1 / 64, 1e-3
"""A pilot of bounding pairs is given up if, after the first fraction of its steps, its halves agree at less than the
second share of their sites. Pairs that were to meet within the limit would agree at twenty times as many by then."""


def fewest_batches(risk: float, epsilon: float = 1) -> int:
    """Return how many batches are needed for a limit to be able to fall below `epsilon`, and below a quarter.

    Even if every pair of B batches has met, a kind of site sequence with the probability p may have gone unseen, with
    the chance (1 - p)^B. So no limit is below the p at which that chance equals its part of the risk. This solves for
    the B at which that p lies a little below the target.
    """
    target = max(0.95 * min(epsilon, 0.25), LEAST_TARGET)
    return math.ceil(math.log(risk * UNSEEN_RISK) / math.log1p(-target))


class UnlockedPairs:
    """Coupled pairs in which the second chain moves independently while its overlap with the first is negative.

    A rule that proposes flips treats x and -x alike, so with common random numbers two opposite states stay opposite
    for ever, and attract each other as equal states do. The choice is made before each sweep from the present states,
    so both halves are still the chain.
    """

    reversible = False
    nonnegative_spectrum = False

    def __init__(self, single: Dynamics, pair: Dynamics) -> None:
        """Take the rule that moves one chain alone, and the rule that moves a pair with common random numbers."""
        self._single = single
        self._pair = pair
        self._statistics = Statistics(single.model)

    def advance(self, chains: Chains, steps: int) -> None:
        """Advance the pairs in place, one sweep at a time.

        All pairs take the coupled sweep. A copy of the second chains takes an independent sweep too, and replaces the
        coupled result in the lanes whose overlap was negative.
        """
        n = self._single.model.n
        sweep = math.ceil(self._single.steps_per_sweep)
        for done in range(0, steps, sweep):
            steps_now = min(sweep, steps - done)
            overlaps = self._statistics.overlap(chains.bits[:, :n], chains.bits[:, n:])
            is_opposed = pack_lanes(overlaps < 0)[:, None]  # a bit for each pair, the same at every site
            batches = np.flatnonzero(is_opposed.any(axis=(1, 2)))
            alone = Chains(aligned(chains.bits[batches, n:]), chains.random, chains.live)
            self._pair.advance(chains, steps_now)
            if batches.size:
                self._single.advance(alone, steps_now)
                mask = is_opposed[batches]
                chains.bits[batches, n:] = (alone.bits & mask) | (chains.bits[batches, n:] & ~mask)


def pair_rules(dynamics: Dynamics, start: str) -> dict[str, Stepper]:
    """Return the rules of the couplings that can bound d(t) from this start, under "bounding" and "lagged".

    A bounding pair serves every start, and a lagged coupling only a named one. A chain that may propose flips, and not
    resample its sites, can lock into opposite states, so its lagged pairs are run as `UnlockedPairs`.
    """
    rules: dict[str, Stepper] = {}
    if bounding := dynamics.bounding():
        rules["bounding"] = bounding.with_tabled_tosses()
    if start != "worst" and (coupled := dynamics.coupled()):
        resamples = dynamics.nonnegative_spectrum or bounding is not None
        may_lock = dynamics.model.spins_can_flip and not resamples
        rules["lagged"] = UnlockedPairs(dynamics, coupled) if may_lock else coupled.with_tabled_tosses()
    return rules


@dataclass
class Coupling:
    """Pairs of chains, which run until they have met or have taken `step_limit` steps.

    A `lag` of 0 means a bounding pair. Otherwise the leading chains first run alone, until `paired` is set.
    A pilot run has a single batch. It only shows whether pairs meet at all, and how long they take.
    """

    start: Start
    lag: int
    batches: int
    step_limit: float
    risk: float
    ensemble: Ensemble
    paired: bool
    running: NDArray[np.intp]
    """The batches in which some pair is still apart. The others are no longer advanced."""
    steps: list[int] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    """The share of the pairs that are apart, at each of the `steps`."""
    effects: list[float] = field(default_factory=list)
    """The design effect at each step: the factor by which the agreement within batches inflates the variance."""
    limits: list[float] = field(default_factory=list)
    by_crossings: bool = False
    """Whether the pairs lie in two phases, and meet at a steady rate as one of their chains crosses."""
    met: bool = False
    out_of_budget: bool = False

    @classmethod
    def begin(
        cls,
        setup: SpinSetup,
        start: Start,
        lag: int,
        batches: int,
        step_limit: float,
        risk: float,
        rng: np.random.Generator,
        by_crossings: bool = False,
    ) -> "Coupling":
        """Start bounding pairs if `lag` is 0, and otherwise only the leading chains, at `start`.

        Pairs that meet `by_crossings` hardly feel their shared sequence of sites, so their batches are wide.
        """
        space, dynamics = setup.space, setup.dynamics
        lanes = widest_lanes(dynamics, 2 * batches) if by_crossings else dynamics.widths[0]
        states = space.initial_states(start, batches, lanes, rng) if lag else space.bounding_start(batches, lanes)
        ensemble = Ensemble.start(states, lanes, rng)
        ensemble.due = lag
        coupling = cls(start, lag, batches, step_limit, risk, ensemble, paired=not lag, running=np.arange(batches))
        coupling.by_crossings = by_crossings
        coupling.out_of_budget = lag >= setup.budget
        return coupling

    @property
    def is_pilot(self) -> bool:
        """Whether this is the single batch that only finds out how long pairs take to meet, and gives no bound."""
        return self.batches == PILOT_BATCHES

    @property
    def done(self) -> bool:
        """Whether enough pairs have met, or the chains have taken all the steps that they may."""
        return self.met or self.out_of_budget or (bool(self.steps) and self.steps[-1] >= self.step_limit)

    def full_run(self, setup: SpinSetup, rng: np.random.Generator, by_crossings: bool) -> "Coupling":
        """Begin the run that this pilot has shown to be worth making, sized by the time that the pilot took.

        A lagged run gets a lag of at least twice that time, so that few terms of its sum matter. The pairs may run for
        at least 64 times as long as the pilot did. Bounding pairs are first observed at half the time for which the
        whole pilot stayed apart, since their limit would be all but 1 before that. Those that meet `by_crossings` are
        observed from the start, since the first meeting among so many shows how long they take to settle.
        """
        time = max(self.steps[-1], 1)
        fewest = fewest_batches(self.risk, setup.epsilon if self.lag else 1)
        expected_steps = (8 if self.lag else 3) * time
        # Couplings overstate the mixing time by a factor anyway, so they get half the work of a lower curve.
        # Each step of a pair counts twice.
        batches = affordable_batches(setup, 4 * expected_steps, fewest)
        lag = max(self.lag, 2 * time) if self.lag else 0
        run = self.begin(setup, self.start, lag, batches, max(self.step_limit, 64 * time), self.risk, rng, by_crossings)
        if not (lag or by_crossings):
            all_apart = [steps for steps, share in zip(self.steps, self.shares, strict=True) if share == 1]
            run.ensemble.due = max(all_apart, default=0) // 2
        return run

    def advance(self, setup: SpinSetup, rule: Stepper, rng: np.random.Generator) -> float:
        """Run for at most one round, with `rule` for the pairs. Observe them if that is due, and return the work.

        When the leading chains of a lagged run have had their `lag` steps, their partners join them at the start, and
        the steps are counted from 0 again.
        """
        ensemble = self.ensemble
        work = ensemble.advance(setup, rule if self.paired else None)
        if ensemble.now < ensemble.due:
            return work
        if not self.paired:
            lagging = setup.space.initial_states(self.start, ensemble.batches, ensemble.lanes, rng)
            self.ensemble = Ensemble.start(np.concatenate([ensemble.states, lagging], axis=1), ensemble.lanes, rng)
            self.paired = True
            return work
        share = self._observe(setup)
        self.met = self._enough_have_met(share)
        if self.is_pilot and not self.lag and ensemble.now >= STUCK_AGE * self.step_limit and self._is_stuck():
            self.step_limit = ensemble.now
        self.out_of_budget = not self.met and self.lag + ensemble.now >= setup.budget
        low, high = NEAR_EPSILON
        near_epsilon = not self.is_pilot and low * setup.epsilon < share < high * setup.epsilon
        due = setup.clock.next_observation(ensemble.now, skip=2 if share == 1 else 1, fine=near_epsilon)
        ensemble.due = min(due, setup.budget - self.lag)
        return work

    def _enough_have_met(self, share_apart: float) -> bool:
        """Say whether the run may stop, given the share of its pairs that have not yet met."""
        if self.is_pilot:
            return share_apart < PILOT_SHARE
        if self.lag:  # its bound sums over all later times, so every pair must meet
            return share_apart == 0
        if self.by_crossings and self._rate_is_known(share_apart):
            return True
        return share_apart == 0 or self.limits[-1] <= self._smallest_limit  # the limit could fall no further

    def _rate_is_known(self, share_apart: float) -> bool:
        """Say whether pairs that meet at a steady rate have shown that rate.

        Such pairs have no memory, so `_with_restarts` then gives nearly the curve that a longer run would.
        """
        if (1 - share_apart) * self.batches * self.ensemble.lanes < ENOUGH_CROSSINGS:
            return False
        first_meeting = next(steps for steps, share in zip(self.steps, self.shares, strict=True) if share < 1)
        return self.steps[-1] >= SETTLING_TIMES * first_meeting

    def _is_stuck(self) -> bool:
        """Whether the two halves of the pairs agree at hardly any site, as they do under strong frustration."""
        first, second = np.split(self.ensemble.states, 2, axis=1)
        agreeing_bits_a_word = np.bitwise_count(~(first ^ second)).mean()
        return bool(agreeing_bits_a_word < 64 * STUCK_SHARE)

    def _observe(self, setup: SpinSetup) -> float:
        """Record and return the share of pairs that are apart, and stop advancing the batches in which all have met.

        A full run also records the upper confidence limit of that share.
        """
        apart = setup.space.count_apart(self.ensemble.states)
        shares = np.zeros(self.batches)
        shares[self.running] = apart / self.ensemble.lanes
        self.steps.append(self.ensemble.now)
        self.shares.append(float(shares.sum()) / self.batches)
        if 0 < np.count_nonzero(apart) < apart.size:
            self.ensemble.keep(apart > 0)
            self.running = self.running[apart > 0]
        if not self.is_pilot:
            self.effects.append(max(share_effect(shares, self.ensemble.lanes), 1))
            self.limits.append(self._upper_limit(self.shares[-1]))
        return self.shares[-1]

    @property
    def _smallest_limit(self) -> float:
        """The probability of a kind of batch that all these batches may have missed. No limit can be smaller."""
        return unseen(self.batches, self.risk * UNSEEN_RISK)

    def _upper_limit(self, share: float) -> float:
        """Return an upper confidence limit on the chance that a pair is apart, from the `share` that was seen apart."""
        risk_at_one_time = self.risk * (1 - UNSEEN_RISK) * POINTWISE_RISK
        limit = upper_limit(share, self.batches, self.ensemble.lanes, max(self.effects), risk_at_one_time)
        return max(limit, self._smallest_limit)

    def bound(self) -> CurveBound | None:
        """Return the upper bound on the distance from equilibrium that these pairs give.

        It is None for a pilot run, and for a lagged coupling in which some pair never met.
        """
        if self.is_pilot or not self.steps:
            return None
        if not self.lag:
            return _with_restarts(self.steps, self.limits)
        return upper_from_observations("lagged_coupling", self.steps, self._lagged_limits()) if self.met else None

    def relaxation_times(self) -> list[float]:
        """Return upper limits on the relaxation time, in steps.

        Every eigenvalue but the first has |λ|ᵗ ≤ the largest distance between two starts (Levin and Peres, chapter
        12), and a bounding pair bounds that distance.
        """
        if self.lag or self.is_pilot:  # neither bounds the distance between all starts
            return []
        observations = zip(self.steps, self.limits, strict=True)
        return [time_of_rate(-math.log(limit) / steps) for steps, limit in observations if steps]

    def meeting_time(self) -> TrapTime | None:
        """Return the inverse of the rate at which bounding pairs meet, or None unless that is steady from early on.

        The rate is read over the last three quarters of the time for which `PRECISE_SHARE` of the pairs were apart. No
        mode can last much longer than the time returned, for the reason given in `relaxation_times`.
        """
        usable = [k for k, share in enumerate(self.shares) if PRECISE_SHARE <= share < 1]
        if self.lag or self.is_pilot or not usable:
            return None
        last = usable[-1]
        first = int(np.searchsorted(self.steps, self.steps[last] / 4))
        earlier, later = self.shares[first], self.shares[last]
        if earlier == later:
            return None
        decay = math.log(earlier / later)
        rate = decay / (self.steps[last] - self.steps[first])
        if -math.log(later) < STEADY_DECAY * rate * self.steps[last]:
            return None
        effect = float(np.mean(self.effects[first : last + 1]))
        error_of_decay = math.sqrt((1 / later - 1 / earlier) * effect / (self.batches * self.ensemble.lanes))
        time = time_of_rate(rate)
        age = (self.steps[first] + self.steps[last]) / 2
        return TrapTime(time, noise=time * error_of_decay / decay, bias=0, age=age)

    def _lagged_limits(self) -> list[float]:
        """Return the lagged coupling's upper limit on d(t) at each of the `steps`.

        With the meeting time T and the lag L, d(t) ≤ E⌈(T - L - t)/L⌉₊. That is the sum over k ≥ 0 of the chances of
        being apart t + kL steps after the pairing. Each is taken from the latest observation up to then, which can only
        overstate it.
        """
        steps = np.array(self.steps)
        shares = np.array(self.shares)
        later = steps[:, None] + self.lag * np.arange(steps[-1] // self.lag + 1)  # t + kL, as (t, k)
        latest_observations = np.searchsorted(steps, later, "right") - 1
        return [self._upper_limit(total) for total in shares[latest_observations].sum(axis=1)]


def _with_restarts(steps: list[int], limits: list[float]) -> CurveBound:
    """Extend a bounding pair's limits to later times.

    A pair that is still apart can start afresh, so the chances of not meeting in successive stretches multiply.

    If the pair is apart after s steps with a chance of at most p, then d(k·s + r) ≤ pᵏ times the limit at r. Every
    observed s is tried as the length of a stretch, and the smallest bound is taken.
    """
    once = upper_from_observations("bounding_chain", steps, limits)
    useful = (np.array(limits) < 1) & (np.array(steps) > 0)
    lengths = np.array(steps, np.float64)[useful]
    chances = np.array(limits)[useful]

    def at(steps: Reals) -> Reals:
        """Return the least bound at each step, over all ways to cut it into equal stretches and a remainder."""
        stretches, remainder = np.divmod(steps[:, None], lengths)
        by_length = chances**stretches * once.at(remainder)
        return np.minimum(once.at(steps), by_length.min(axis=1, initial=1))

    def mixing_time(epsilon: float) -> float:
        """Return the earliest step found at which the bound is at most ε, from whole stretches and a finer grid."""
        in_whole_stretches = lengths * np.ceil(math.log(epsilon) / np.log(chances))
        time = in_whole_stretches.min(initial=once.mixing_time(epsilon))
        if time == math.inf:
            return math.inf
        sooner = np.ceil(time * np.linspace(0.5, 1, 64)[:-1])  # the last stretch need not be whole
        return float(sooner[at(sooner) <= epsilon].min(initial=time))

    return CurveBound(once.source, at, mixing_time)
