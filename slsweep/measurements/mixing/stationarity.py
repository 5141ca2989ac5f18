"""The test that a user's chain keeps the measure.

Chains that start in equilibrium must stay there. So for every statistic, the change of its value since the start must
have mean 0 at every later time. A wrong rule moves the chains towards some other law, and some mean then drifts.

States are bits (batch, site, limb). Batches are independent, but the chains of one batch, its "lanes", need not be.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.measurements.mixing.schema import DRIFT_STATISTICS
from slsweep.measurements.mixing.simulation import Ensemble, States
from slsweep.measurements.mixing.spins import SpinSetup, SpinSpace

DRIFT_LIMIT = 6.5
"""A chain is rejected once a mean has moved by so many standard errors.

For a normal variable that has the chance 1e-10. A right chain on 10,000 sites, tested at 20 times, is therefore
rejected in about one run in 50,000, which leaves room for equilibrium draws that are not quite independent.
"""
FEWEST_SWEEPS, FEWEST_RELAXATION_TIMES = 16, 2
"""The chains are tested for at least so long before any curve is measured. A drift has by then all but ended."""


def _statistics(space: SpinSpace, states: States) -> Reals:
    """Return the energy, the magnetisation and the squared magnetisation, as (statistic, batch, lane)."""
    magnetization = space.project(states, np.ones(space.model.n))
    return np.array([space.energy(states), magnetization, magnetization**2])


@dataclass
class StationarityTest:
    """Compares stationary chains with their `initial` states each time that their age has doubled."""

    initial: States
    tested_at: int = 0
    drift: float = 0
    """The largest change of a mean so far, in standard errors."""
    statistic: str = DRIFT_STATISTICS[0]
    """The statistic that changed so."""

    @property
    def rejected(self) -> bool:
        return self.drift > DRIFT_LIMIT

    def next_due(self, setup: SpinSetup, rough_time: float) -> int:
        """Return the step of the next test that must come before the curves. The `rough_time` may be NaN."""
        enough = np.fmax(FEWEST_SWEEPS * setup.clock.steps_per_sweep, FEWEST_RELAXATION_TIMES * rough_time)
        return min(math.ceil(enough), setup.budget, max(1, 2 * self.tested_at))

    def observe(self, space: SpinSpace, ensemble: Ensemble) -> None:
        """Test for a drift, if the chains' age has doubled since the last test, and keep the largest drift so far.

        The means tested are, in the order of `DRIFT_STATISTICS`, those of the energy, the magnetisation, its square,
        the squared deviation of the energy from its first mean, and each single spin.
        """
        if ensemble.now < max(1, 2 * self.tested_at):
            return
        self.tested_at = ensemble.now
        before, after = _statistics(space, self.initial), _statistics(space, ensemble.states)
        squared_deviations = [(values[0] - before[0].mean()) ** 2 for values in (before, after)]
        changes = np.array([*(after - before), squared_deviations[1] - squared_deviations[0]])
        # The variance includes a rounding error, so that a statistic that is really constant shows no drift.
        rounding = 1e-9 * np.abs([*before, before[0] ** 2]).max(axis=(1, 2))
        drifts = _in_errors(changes.sum(axis=2).T, (changes**2).sum(axis=(1, 2)) + changes[0].size ** 2 * rounding**2)

        def count_up(bits: States) -> NDArray[np.float32]:
            return np.bitwise_count(bits).sum(axis=2, dtype=np.float32)

        # A site's bit changes by 0 or ±1, so the sum of its squared changes is the number of chains that flipped it.
        flips = count_up(self.initial ^ ensemble.states).sum(axis=0)
        by_site = _in_errors(count_up(ensemble.states) - count_up(self.initial), flips)
        drifts = np.append(drifts, by_site.max())
        if drifts.max() > self.drift:
            self.drift = float(drifts.max())
            self.statistic = DRIFT_STATISTICS[1 + drifts.argmax()]


def _in_errors(totals: NDArray, squares: NDArray) -> Reals:
    """Return the size of each statistic's total change, in standard errors.

    `totals` (batch, statistic) sums the changes in each batch, and `squares` sums their squares over all the chains.
    The variance is that between batches, or that of independent chains if it is larger.
    """
    variance = np.maximum(len(totals) * totals.var(axis=0, ddof=1), squares)
    return np.abs(totals.sum(axis=0)) / np.sqrt(np.maximum(variance, 1e-30))
