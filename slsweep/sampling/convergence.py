"""Whether many chains from opposed starts have converged, judged across the chains, and their burn-in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from slsweep.sampling.samplers import START_GROUPS, start_group

CHAIN_ESS = 25
"""Effective samples that each chain must hold: 50 autocorrelation times, or R-hat below 1.021."""
_SIGMAS = 3.7
_UNRENEWED = 0.1
Numbers = NDArray[np.float64]


@dataclass
class Block:
    """`count` looks at some quantities over the moves from `start` to `end`.

    `means` is (quantity, lane). `squares` is each quantity's mean square over all lanes.
    """

    start: int
    end: int
    count: int
    means: Numbers
    squares: Numbers
    unrenewed: float = 0.0

    @classmethod
    def of(cls, start: int, end: int, values: Numbers, unrenewed: float = 0.0) -> "Block":
        """From values (quantity, time, lane)."""
        count, rows = values.shape[1], values.reshape(len(values), -1)
        return cls(start, end, count, values.sum(axis=1) / count, np.vecdot(rows, rows) / rows.shape[1], unrenewed)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        """Consecutive blocks as one, each weighted by its moves."""
        if len(blocks) == 1:
            return blocks[0]
        start, end = blocks[0].start, blocks[-1].end
        weights = [(block.end - block.start) / (end - start) for block in blocks]
        means = np.dot(weights, [block.means.ravel() for block in blocks]).reshape(blocks[0].means.shape)
        unrenewed = sum(weight * block.unrenewed for weight, block in zip(weights, blocks, strict=True))
        squares = np.dot(weights, [block.squares for block in blocks])
        return cls(start, end, sum(block.count for block in blocks), means, squares, unrenewed)

    @property
    def rounding(self) -> Numbers:
        """A variance that rounding alone can give."""
        return 1e-14 * self.squares + 1e-300

    def chain_ess(self) -> Numbers:
        """Effective samples a chain: the variance of one look over that of a chain's mean."""
        mean, _, spread = _centred(self.means)
        lanes, variance = self.means.shape[1], self.squares - mean**2
        between = np.maximum(spread * (lanes / (lanes - 1)), np.maximum(variance / self.count, 1e-300))
        ess = (variance / between).clip(1, self.count)
        return np.where(variance > self.rounding, ess, self.count)


def _centred(values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Along the last axis: the mean, the values less the mean, and their variance."""
    mean = values.sum(axis=-1) / values.shape[-1]
    deviations = values - mean[..., None]
    return mean, deviations, np.vecdot(deviations, deviations) / values.shape[-1]


def pair_means(means: Numbers) -> Numbers:
    """The independent units. The two chains of a pair share their overlap."""
    return (means[..., 0::2] + means[..., 1::2]) / 2


def student_widening(units: int) -> float:
    """The factor on an error from so few independent units with which two errors cover as much as two sigmas."""
    return float(stdtrit(units - 1, 0.97725)) / 2


def after(blocks: Sequence[Block], time: float) -> Sequence[Block]:
    return [block for block in blocks if block.start >= time]


def stationary(blocks: Sequence[Block], watched: NDArray[np.bool_]) -> bool:
    """No start stands out, the mean does not drift, and no chain stays on its own side of the mean."""
    start, end = blocks[0].start, blocks[-1].end
    split = min(range(1, len(blocks)), key=lambda k: abs(2 * blocks[k].start - start - end))
    halves = Block.joined(blocks[:split]), Block.joined(blocks[split:])
    whole = Block.joined(halves)
    first, second, units = (pair_means(part.means[watched]) for part in (*halves, whole))
    means, deviations, variances = _centred(np.array([first, second, units, second - first]))
    variances += 1e-10 * whole.rounding[watched]
    count = units.shape[1]
    groups = start_group(2 * count)[::2, None] == np.arange(START_GROUPS)

    sizes = groups.sum(axis=0)
    apart = (deviations[2] @ groups / sizes) ** 2 / (1 / sizes - 1 / count) / variances[2, :, None]
    drift = count * means[3] ** 2 / variances[3]
    persistence = np.vecdot(deviations[0], deviations[1]) / count / np.sqrt(variances[0]) / np.sqrt(variances[1])
    scores = apart.max() ** 0.5, drift.max() ** 0.5, count**0.5 * (persistence.max() - 1 / CHAIN_ESS)
    return all(score < _SIGMAS for score in scores) and whole.unrenewed < _UNRENEWED


def settled_part(blocks: Sequence[Block], watched: NDArray[np.bool_]) -> Block | None:
    """What is left after twice the shortest burn-in that makes the chains look stationary, if that is long enough."""
    for share in (1 / 16, 1 / 8, 1 / 4):
        tested = after(blocks, share * blocks[-1].end)
        kept = after(tested, 2 * tested[0].start) if tested else []
        if len(kept) < 3:
            return None
        part = Block.joined(kept)
        if part.chain_ess()[watched].min() >= CHAIN_ESS and stationary(tested, watched):
            return part
    return None
