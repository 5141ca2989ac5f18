"""A second choice of the directions in which to search for slow modes, where several modes are nearly equally slow.

The first directions come from the covariance of a few thousand equilibrium draws. Where many modes lie close, as in a
model of many similar parts, that noise blends them. And a short lag ranks them wrongly, because it also sees the fast,
nonlinear part of each. Either way the mode that is followed decays a few percent faster than the slowest.

So the covariance of the sites with themselves one relaxation time later is measured on stationary chains, and its
slowest modes become further directions. This is the variational method of the search itself, applied to all linear
functions. "Work" is a fixed price of computing, of about a second a unit.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits
from slsweep.chains.statistics import site_counts
from slsweep.kernels.statistics.pairs import TILE
from slsweep.measurements.covariance.moments import count_differing_spins
from slsweep.measurements.mixing.search import MOST_REPEATS, ModeSearch
from slsweep.measurements.mixing.simulation import CURVE_WORK, Ensemble
from slsweep.measurements.mixing.spins import SpinSetup

CROWDED = 0.8
"""The directions are fitted again if the slowest mode changes by more than this share of what the second one does.
Below it, the first directions missed the relaxation time of many hardcore parts by less than the noise."""
FEWEST_REPEATS = 8
"""With fewer lags than this from each of 4,096 chains, the fit could not tell rates that differ by 2% apart."""
FITTED_DIRECTIONS = 8
"""So many of the slowest fitted modes are kept. The next search ranks them again, on pairs of states of its own."""
FEW_EVENTS = 4
"""An event that is seen no more often than this may be chance, since the count is then within two errors of 0."""
MOST_SITES = 512
"""Of a larger model, the fit takes only the sites that stay correlated the longest. A mode on few sites lies among
them, and the first directions already hold the modes that spread over many."""
PAIR_WORK = 1e-10
"""The work of comparing two sites in 64 chains."""


@dataclass
class LaggedFit:
    """Counts over pairs of stationary states that lie `lag` steps apart.

    The first lag serves to choose the m `sites` of the fit. After it, a pair of states is taken as one state of 2m
    sites, the earlier half first. Over the `pairs` so far, `up` counts how often each of these has its upper value, and
    the lower triangle of `disagreements` how often each two differ. `earlier` holds the states from which the
    `ensemble` is now running.
    """

    ensemble: Ensemble
    lag: int
    repeats_left: int
    earlier: Bits
    up: NDArray[np.int64]
    disagreements: NDArray[np.uint32]
    sites: NDArray[np.intp] | None = None
    pairs: int = 0

    @classmethod
    def after(cls, search: ModeSearch, setup: SpinSetup) -> "LaggedFit | None":
        """Begin to measure the sites' covariance at a lag of one relaxation time, on the chains of a finished `search`.

        Returns None if the search's slowest mode stands clear of the next, so that there is nothing to improve, or if
        a quarter of `CURVE_WORK` does not pay for enough lags.
        """
        ensemble = search.ensemble
        if search.complete or search.crowding <= CROWDED or math.isnan(search.time):
            return None
        lag = setup.lag(search.time)
        work_a_lag = ensemble.batches * setup.step_work(ensemble.lanes) * lag + _counting_work(ensemble)
        repeats = min(MOST_REPEATS, int(CURVE_WORK / 4 / work_a_lag))
        if repeats < FEWEST_REPEATS:
            return None
        sites_of_a_pair = 2 * min(setup.dynamics.model.n, MOST_SITES)
        padded = math.ceil(sites_of_a_pair / TILE) * TILE  # the kernel counts square tiles
        return cls(
            ensemble=Ensemble(ensemble.chains, ensemble.lanes, due=lag),
            lag=lag,
            repeats_left=repeats,
            earlier=ensemble.states.copy(),
            up=np.zeros(sites_of_a_pair, int),
            disagreements=np.zeros((padded, padded), np.uint32),
        )

    def advance(self, setup: SpinSetup) -> float:
        """Run the chains towards the end of the present lag, and return the work done.

        The first lag only chooses the sites to fit. After each later one, every chain's states at its two ends are
        added to the counts.
        """
        ensemble = self.ensemble
        work = ensemble.advance(setup)
        if ensemble.now < ensemble.due:
            return work
        if self.sites is None:
            self.sites = self._slowest_sites()
        else:
            self._count(np.concatenate([self.earlier[:, self.sites], ensemble.states[:, self.sites]], axis=1))
            self.repeats_left -= 1
        self.earlier = ensemble.states.copy()
        ensemble.due += self.lag
        return work + _counting_work(ensemble)

    def _slowest_sites(self) -> NDArray[np.intp]:
        """Return the `MOST_SITES` sites with the largest autocorrelation over the last lag.

        That is one less the number of chains in which a site has changed, over the number in which it would have if it
        had been drawn afresh. A few changes are added to the first, so that a nearly frozen site does not seem slow.
        """
        states, chains = self.ensemble.states, self.ensemble.batches * self.ensemble.lanes
        up = site_counts(states)
        if_independent = 2 * up * (1 - up / chains)
        changed = site_counts(states ^ self.earlier) + FEW_EVENTS
        return np.argsort(-if_independent / changed, kind="stable")[:MOST_SITES]

    def _count(self, both: Bits) -> None:
        """Add to the counts of upper values and of disagreements between sites.

        `both` holds packed states of twice the fitted sites: those of each chain one lag ago, and then those of now.
        """
        count_differing_spins(both, self.disagreements)
        self.up += site_counts(both)
        self.pairs += self.ensemble.batches * self.ensemble.lanes

    def directions(self) -> Reals:
        """Return the linear functions of the sites that are most correlated with themselves one lag later, as rows.

        They maximise vᵀ·lagged·v / vᵀ·covariance·v, which is a generalised eigenproblem. A site that only a few chains
        excite may persist by luck, so each site's variance is raised by that of a few more excitations. That also
        makes the covariance positive definite.
        """
        n = self.up.size // 2
        lower = np.tril(self.disagreements[: 2 * n, : 2 * n], -1) / self.pairs  # P(s_i ≠ s_j) for i > j
        means = 2 * self.up / self.pairs - 1
        joint = 1 - 2 * (lower + lower.T) - np.outer(means, means)  # the covariance of the 2n spins, as ±1
        excitation = 4 / self.pairs  # the variance of a spin that is flipped in just one pair
        covariance = (joint[:n, :n] + joint[n:, n:]) / 2 + FEW_EVENTS * excitation * np.eye(n)
        lagged = (joint[:n, n:] + joint[n:, :n]) / 2
        _, as_columns = eigh(lagged, covariance, subset_by_index=(max(n - FITTED_DIRECTIONS, 0), n - 1))
        directions = np.zeros((as_columns.shape[1], self.earlier.shape[1]))  # the sites left out get the weight 0
        directions[:, self.sites] = as_columns.T
        return directions


def _counting_work(ensemble: Ensemble) -> float:
    """Return the work of comparing each two of the fitted sites of a pair of states, in all the chains."""
    batches, n, limbs = ensemble.states.shape
    return PAIR_WORK * 2 * min(n, MOST_SITES) ** 2 * batches * limbs
