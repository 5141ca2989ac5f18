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
from slsweep.measurements.mixing.simulation import Ensemble, EnsembleStates, count_by_batch
from slsweep.measurements.mixing.spins import SpinSetup, SpinSpace

DRIFT_LIMIT = 6.5
"""A chain is rejected once a mean has moved by so many standard errors.

For a normal variable that has the chance 1e-10. A right chain on 10,000 sites, tested at 20 times, is therefore
rejected in about one run in 50,000, which leaves room for equilibrium draws that are not quite independent.
"""
# The chains are tested for at least so long before any curve is measured. A drift has by then all but ended.
FEWEST_SWEEPS = 16
FEWEST_RELAXATION_TIMES = 2
_ROUNDING = 1e-9  # a relative change of a statistic below this is rounding, and never counts as a drift


def _statistics(space: SpinSpace, states: EnsembleStates) -> Reals:
    """Return the energy, the magnetisation and the squared magnetisation, as (statistic, batch, lane)."""
    magnetization = space.project(states, np.ones(space.model.n))
    return np.array([space.energy(states), magnetization, magnetization**2])


@dataclass
class StationarityTest:
    """Compares stationary chains with their `initial` states each time that their age has doubled."""

    initial: EnsembleStates
    tested_at: int = 0
    drift: float = 0
    """The largest change of a mean so far, in standard errors."""
    statistic: str = DRIFT_STATISTICS[0]
    """The statistic that changed so."""

    @property
    def rejected(self) -> bool:
        """Whether some mean has drifted so far from equilibrium that the chain cannot be keeping the measure."""
        return self.drift > DRIFT_LIMIT

    def next_due(self, setup: SpinSetup, rough_time: float) -> int:
        """Return the step at which to test the chains next, which is twice that of the last test.

        It stops growing at the step budget, or once a wrong chain would have drifted. That takes `FEWEST_SWEEPS` sweeps
        and a few times `rough_time`, the estimated relaxation time in steps, which is ignored if it is NaN.
        """
        long_enough = np.fmax(FEWEST_SWEEPS * setup.clock.steps_per_sweep, FEWEST_RELAXATION_TIMES * rough_time)
        doubled = max(1, 2 * self.tested_at)
        return min(doubled, math.ceil(long_enough), setup.budget)

    def observe(self, space: SpinSpace, ensemble: Ensemble) -> None:
        """Test for a drift, if the chains' age has doubled since the last test, and keep the largest drift so far.

        The means tested are, in the order of `DRIFT_STATISTICS`, those of the energy, the magnetisation, its square,
        the squared deviation of the energy from its first mean, and each single spin.
        """
        if ensemble.now < max(1, 2 * self.tested_at):
            return
        self.tested_at = ensemble.now
        drifts = np.append(
            _global_drifts(space, self.initial, ensemble.states), _site_drifts(self.initial, ensemble.states).max()
        )
        if drifts.max() > self.drift:
            self.drift = float(drifts.max())
            self.statistic = DRIFT_STATISTICS[1 + drifts.argmax()]  # the first name stands for no drift


def _global_drifts(space: SpinSpace, initial: EnsembleStates, present: EnsembleStates) -> Reals:
    """Return by how many standard errors four means differ between the chains' `initial` and `present` states.

    They are the means of the energy, the magnetisation, its square, and the squared deviation of the energy.
    """
    before = _statistics(space, initial)
    after = _statistics(space, present)
    mean_energy = before[0].mean()
    change_of_spread = (after[0] - mean_energy) ** 2 - (before[0] - mean_energy) ** 2
    changes = np.array([*(after - before), change_of_spread])  # (statistic, batch, chain)
    # The variance includes a rounding error, so that a statistic that is really constant shows no drift.
    rounding = _ROUNDING * np.abs([*before, before[0] ** 2]).max(axis=(1, 2))
    chains = changes[0].size
    squares = (changes**2).sum(axis=(1, 2)) + chains**2 * rounding**2
    return _in_errors(changes.sum(axis=2).T, squares)


def _site_drifts(initial: EnsembleStates, present: EnsembleStates) -> Reals:
    """Return for each site by how many standard errors its mean differs between two sets of packed states."""
    changes = count_by_batch(present) - count_by_batch(initial)
    # A site's bit changes by 0 or ±1, so the sum of its squared changes is the number of chains that flipped it.
    flips = count_by_batch(initial ^ present).sum(axis=0)
    return _in_errors(changes, flips)


def _in_errors(totals: NDArray, squares: NDArray) -> Reals:
    """Return the size of each statistic's total change, in standard errors.

    `totals` (batch, statistic) sums the changes in each batch, and `squares` sums their squares over all the chains.
    Chains of one batch may be correlated, so the variance is taken from the scatter between batches. It is never put
    below `squares`, the variance that independent chains would have.
    """
    between_batches = len(totals) * totals.var(axis=0, ddof=1)
    variance = np.maximum(between_batches, squares)
    return np.abs(totals.sum(axis=0)) / np.sqrt(np.maximum(variance, 1e-30))  # a constant gives 0, and not 0/0
