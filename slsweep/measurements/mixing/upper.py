"""Upper curves, from the times at which coupled chains meet.

A bounding pair encloses every start, so the distance is at most the chance that it is still apart. For one start,
the lagged coupling of Biswas, Jacob and Vanetti sums such chances over multiples of its lag.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slsweep.chains import Dynamics
from slsweep.measurements.mixing.brackets import Limit, upper_from_looks
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.runs import Bench, Run, affordable
from slsweep.measurements.mixing.spaces import Start
from slsweep.stats.proportions import share_effect, unseen, upper_limit

# The shares only fall, so their limits hold together at this fraction of the risk each (as in Berk and Jones).
LOCAL_RISK = 1 / 64
# This part of the risk is for a kind of site sequence that no batch has shown.
UNSEEN_RISK = 0.7
SCOUTS, SCOUTED_SHARE = 1, 0.3


def fewest_batches(risk: float, epsilon: float = 1) -> int:
    """Those whose limit can fall below `epsilon`, and below a quarter."""
    return math.ceil(math.log(risk * UNSEEN_RISK) / math.log1p(-max(0.95 * min(epsilon, 0.25), 0.004)))


@dataclass
class Coupling:
    """Pairs run until they meet, or for `patience` steps. A `lag` of 0 means a bounding pair.

    A scout is a single batch, which shows whether pairs meet at all and how long they take.
    """

    start: Start
    lag: int
    batches: int
    patience: float
    risk: float
    run: Run
    paired: bool
    running: NDArray[np.intp]
    steps: list[int] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    """The share of the pairs that are apart, at each look."""
    effect: float = 1.0
    limits: list[float] = field(default_factory=list)
    met: bool = False
    out_of_budget: bool = False

    @classmethod
    def launch(
        cls, bench: Bench, start: Start, lag: int, batches: int, patience: float, risk: float, rng: np.random.Generator
    ) -> "Coupling":
        lanes = bench.dynamics.widths[0]
        states = bench.space.launch(start, batches, lanes, rng) if lag else bench.space.envelope(batches, lanes)
        run = Run.start(states, lanes, rng)
        run.due = lag
        coupling = cls(start, lag, batches, patience, risk, run, not lag, np.arange(batches))
        coupling.out_of_budget = lag >= bench.budget
        return coupling

    @property
    def is_scout(self) -> bool:
        return self.batches == SCOUTS

    @property
    def done(self) -> bool:
        return self.met or self.out_of_budget or (bool(self.steps) and self.steps[-1] >= self.patience)

    def in_earnest(self, bench: Bench, rule: Dynamics, rng: np.random.Generator) -> "Coupling":
        """The run that a scout has found worth making."""
        time, fewest = max(self.steps[-1], 1), fewest_batches(self.risk, bench.epsilon if self.lag else 1)
        # Couplings overstate the time by a factor anyway, so they get half the allowance of a lower curve.
        batches = affordable(rule, 2 * (8 if self.lag else 3) * time, fewest)
        lag = max(self.lag, 2 * time) if self.lag else 0
        return self.launch(bench, self.start, lag, batches, max(self.patience, 64 * time), self.risk, rng)

    def work(self, bench: Bench, rule: Dynamics, rng: np.random.Generator) -> float:
        run = self.run
        seconds = run.approach(rule if self.paired else bench.dynamics)
        if run.now < run.due:
            return seconds
        if not self.paired:
            lagging = bench.space.launch(self.start, run.batches, run.lanes, rng)
            self.run, self.paired = Run.start(np.concatenate([run.states, lagging], axis=1), run.lanes, rng), True
            return seconds
        share = self._look(bench)
        # A bounding pair stops when its batches can show no more, but a lagged run needs every pair to meet.
        enough = share < SCOUTED_SHARE if self.is_scout else not self.lag and self.limits[-1] <= self._floor
        self.met = share == 0 or enough
        self.out_of_budget = not self.met and self.lag + run.now >= bench.budget
        fine = not self.is_scout and bench.epsilon / 4 < share < 1.3 * bench.epsilon
        run.due = min(bench.clock.next_look(run.now, 2 if share == 1 else 1, fine), bench.budget - self.lag)
        return seconds

    def _look(self, bench: Bench) -> float:
        shares, apart = np.zeros(self.batches), bench.space.apart(self.run.states)
        shares[self.running] = apart / self.run.lanes
        self.steps.append(self.run.now)
        self.shares.append(float(shares.sum()) / self.batches)
        if 0 < np.count_nonzero(apart) < apart.size:
            self.run.keep(apart > 0)
            self.running = self.running[apart > 0]
        if not self.is_scout:
            self.effect = max(self.effect, share_effect(shares, self.run.lanes))
            self.limits.append(self._limit(self.shares[-1]))
        return self.shares[-1]

    @property
    def _floor(self) -> float:
        return unseen(self.batches, self.risk * UNSEEN_RISK)

    def _limit(self, share: float) -> float:
        risk = self.risk * (1 - UNSEEN_RISK) * LOCAL_RISK
        return max(upper_limit(share, self.batches, self.run.lanes, self.effect, risk), self._floor)

    def limit(self, epsilon: float) -> Limit | None:
        if self.is_scout or not self.steps:
            return None
        if not self.lag:
            return _repeated(self.steps, self.limits, epsilon)
        return upper_from_looks("lagged_coupling", self.steps, self._lagged_limits(), epsilon) if self.met else None

    def _lagged_limits(self) -> list[float]:
        """E⌈(T - L - t)/L⌉₊ is the sum of the chances of being apart at t, t + L, t + 2L and so on."""
        steps, shares = np.array(self.steps), np.array(self.shares)
        later = steps[:, None] + self.lag * np.arange(steps[-1] // self.lag + 1)
        places = np.searchsorted(steps, later, "right") - 1
        return [self._limit(total) for total in shares[places].sum(axis=1)]


def _repeated(looks: list[int], limits: list[float], epsilon: float) -> Limit:
    """A bounding pair that is still apart can start afresh, so the chances of missing in each stretch multiply."""
    once = upper_from_looks("bounding_chain", looks, limits, epsilon)
    useful = (np.array(limits) < 1) & (np.array(looks) > 0)
    lengths, chances = np.array(looks, np.float64)[useful], np.array(limits)[useful]

    def at(steps: Reals) -> Reals:
        stretches, rest = np.divmod(steps[:, None], lengths)
        return np.minimum(once.at(steps), (chances**stretches * once.at(rest)).min(axis=1, initial=1))

    mixed = (lengths * np.ceil(math.log(epsilon) / np.log(chances))).min(initial=once.mixed)
    sooner = np.ceil(mixed * np.linspace(0.5, 1, 64)[:-1]) if mixed < math.inf else np.zeros(0)
    return Limit(once.source, at, float(sooner[at(sooner) <= epsilon].min(initial=mixed)))
