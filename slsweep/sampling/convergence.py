"""The checks that many chains from opposed starts have converged, and the choice of their burn-in.

All of them compare independent chains with each other, so none needs an estimate of an autocorrelation time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.chains.packed import Bits, pack_lanes, rotated, width
from slsweep.chains.statistics import Statistics, order_threshold
from slsweep.kernels.simd.lanes import count_changes
from slsweep.sampling.starts import START_GROUPS, start_group

CHAIN_ESS = 25
"""The effective samples that each chain must hold. That is 50 autocorrelation times, or R-hat below 1.021."""
REFUSAL_SIGMAS = 3.7
"""A test of stationarity fails beyond so many standard errors, which chance alone gives once in 4,600 times.

Six tests are made on each of about four observables, so about 1 in 200 stationary runs is refused, and runs on.
"""
SITE_AUTOCORRELATION_LIMIT = 0.3
"""The largest mean autocorrelation of any site over the last half of a run.

An exponential decay passes if that half lasts about three of its times. The limit lies well above the noise in the
largest of many sites' estimates, and well below the value 1 of a site that is stuck.
"""
BURN_IN_SHARES = (1 / 16, 1 / 8, 1 / 4)
"""The parts of a run that are dropped in turn, until the rest looks stationary. Twice that part is the burn-in."""
_FEWEST_BLOCKS = 3  # after the burn-in; the tests split the blocks into two halves


@dataclass
class BlockMeans:
    """Means of the observables over `count` samples of each chain, taken between the moves `start` and `end`.

    `means` is (observable, lane), and `squares` holds each observable's mean square over all lanes.
    """

    start: int
    end: int
    count: int
    means: Reals
    squares: Reals

    @classmethod
    def of(cls, start: int, end: int, values: Reals) -> "BlockMeans":
        """Average values (observable, time, lane) over time."""
        count = values.shape[1]
        rows = values.reshape(len(values), -1)
        return cls(start, end, count, values.sum(axis=1) / count, np.vecdot(rows, rows) / rows.shape[1])

    @classmethod
    def joined(cls, blocks: Sequence["BlockMeans"]) -> "BlockMeans":
        """Join consecutive blocks into one, weighting each by its number of moves."""
        if len(blocks) == 1:
            return blocks[0]
        start, end = blocks[0].start, blocks[-1].end
        weights = [(block.end - block.start) / (end - start) for block in blocks]
        means = np.dot(weights, [block.means.ravel() for block in blocks]).reshape(blocks[0].means.shape)
        squares = np.dot(weights, [block.squares for block in blocks])
        return cls(start, end, sum(block.count for block in blocks), means, squares)

    @property
    def rounding(self) -> Reals:
        """For each observable, a variance that rounding alone can give."""
        return 1e-14 * self.squares + 1e-300

    def chain_ess(self) -> Reals:
        """Return, for each observable, the number of independent samples that one chain's mean is worth.

        It is the variance of one sample over the variance between the chains' means, and lies between 1 and `count`. An
        observable that never varies gets `count`.
        """
        mean, _, variance_of_means = _centred(self.means)
        lanes = self.means.shape[1]
        variance = self.squares - mean**2
        between_chains = variance_of_means * (lanes / (lanes - 1))  # Bessel's correction
        if_independent = np.maximum(variance / self.count, 1e-300)
        ess = (variance / np.maximum(between_chains, if_independent)).clip(1, self.count)
        return np.where(variance > self.rounding, ess, self.count)


def _centred(values: Reals) -> tuple[Reals, Reals, Reals]:
    """Along the last axis: the mean, the values less the mean, and their variance."""
    mean = values.sum(axis=-1) / values.shape[-1]
    deviations = values - mean[..., None]
    return mean, deviations, np.vecdot(deviations, deviations) / values.shape[-1]


def r_hat(chain_ess: float) -> float:
    """Return Gelman and Rubin's R̂, for chains whose means scatter as those of so many independent samples would."""
    return math.sqrt(chain_ess / (chain_ess - 1)) if chain_ess > 1 else math.inf


def pair_means(means: Reals) -> Reals:
    """Average the two chains of each pair. They share their overlap, so the pairs are the independent units."""
    return (means[..., 0::2] + means[..., 1::2]) / 2


def blocks_from(blocks: Sequence[BlockMeans], time: float) -> Sequence[BlockMeans]:
    """Return the blocks that start at this number of moves or later."""
    return [block for block in blocks if block.start >= time]


def stationary(blocks: Sequence[BlockMeans], monitored: NDArray[np.bool_]) -> bool:
    """Say whether the chains look stationary over these blocks, by three tests on each monitored observable.

    No group of starts may differ from the rest. The mean may not differ between the two halves of the run. A chain's
    two halves may be no more correlated than chains with `CHAIN_ESS` effective samples can be.
    """
    start, end = blocks[0].start, blocks[-1].end
    nearest_to_middle = min(range(1, len(blocks)), key=lambda k: abs(2 * blocks[k].start - start - end))
    halves = BlockMeans.joined(blocks[:nearest_to_middle]), BlockMeans.joined(blocks[nearest_to_middle:])
    whole = BlockMeans.joined(halves)
    # Each of these is (observable, pair of chains).
    first, second, both = (pair_means(part.means[monitored]) for part in (*halves, whole))
    means, deviations, variances = _centred(np.array([first, second, both, second - first]))
    first_deviations, second_deviations, pair_deviations, _ = deviations
    # A little of the rounding error keeps the variance of a constant observable above 0.
    first_variance, second_variance, pair_variance, change_variance = variances + 1e-10 * whole.rounding[monitored]
    pairs = both.shape[1]

    # Each test gives a score in standard errors. First, each group of starts against the mean of all.
    in_group = start_group(2 * pairs)[::2, None] == np.arange(START_GROUPS)  # (pair, group)
    sizes = in_group.sum(axis=0)
    group_deviations = pair_deviations @ in_group / sizes
    apart = np.abs(group_deviations) / np.sqrt((1 / sizes - 1 / pairs) * pair_variance[:, None])

    mean_change = means[-1]
    drift = np.sqrt(pairs) * np.abs(mean_change) / np.sqrt(change_variance)

    # The halves of a chain with m effective samples have a correlation of about 1/m, with the error 1/√pairs.
    covariance = np.vecdot(first_deviations, second_deviations) / pairs
    correlation = covariance / np.sqrt(first_variance) / np.sqrt(second_variance)
    persistence = np.sqrt(pairs) * (correlation - 1 / CHAIN_ESS)
    return all(score.max() < REFUSAL_SIGMAS for score in (apart, drift, persistence))


def after_burn_in(blocks: Sequence[BlockMeans], monitored: NDArray[np.bool_]) -> BlockMeans | None:
    """Return the means after the burn-in, or None if the chains are too short or do not look stationary."""
    for share in BURN_IN_SHARES:
        tested = blocks_from(blocks, share * blocks[-1].end)
        kept = blocks_from(tested, 2 * tested[0].start) if tested else []
        if len(kept) < _FEWEST_BLOCKS:
            return None
        part = BlockMeans.joined(kept)
        if part.chain_ess()[monitored].min() >= CHAIN_ESS and stationary(tested, monitored):
            return part
    return None


@dataclass
class SiteAutocorrelation:
    """How much each site remembers an `earlier` state. It reveals frozen regions that the totals hide.

    `differences` counts how often each site has differed from the earlier state of its own chain, and from that of
    another chain. The two counts agree once the chains have forgotten. Its axes are (comparison, chain, site).
    The first comparison takes the states as they are, and is left out where there is no field. The second takes
    ordered Ising states up to their global sign, so that flipping a whole state does not count as forgetting it.
    """

    earlier: Bits
    differences: NDArray[np.int64]

    @classmethod
    def since(cls, bits: Bits) -> "SiteAutocorrelation":
        """Begin with the states (site, limb) that later ones will be compared with."""
        return cls(bits.copy(), np.zeros((2, 2, len(bits)), np.int64))

    def add(self, statistics: Statistics, later: Bits) -> None:
        """Compare the states (time, site, limb) with the earlier ones."""
        model = statistics.model
        of_another_chain = rotated(self.earlier, 2)  # two lanes on, since neighbouring lanes are a pair of replicas
        for chain, earlier in enumerate((self.earlier, of_another_chain)):
            if not model.flip_symmetric:
                count_changes(later, width(later), earlier, np.zeros_like(later[:, 0]), self.differences[0, chain])
            if model.spins_can_flip:
                opposite = pack_lanes(statistics.overlap(later, earlier) < -order_threshold(model.n))
                count_changes(later, width(later), earlier, opposite, self.differences[1, chain])

    @property
    def largest(self) -> float:
        """The mean autocorrelation of the site that remembers most: near 0 if none does, and 1 if one is stuck."""
        own, other = self.differences[:, 0], self.differences[:, 1]
        return float(((other - own) / np.maximum(other, 1)).max())
