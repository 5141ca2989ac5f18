"""Whether chains have forgotten an earlier state, site by site."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, pack_lanes, rotated, width
from slsweep.chains.statistics import Statistics
from slsweep.kernels.simd.lanes import count_changes
from slsweep.models import Ising


def order_threshold(n: int) -> float:
    """A size of Σ s_i or Σ s_i s'_i that disordered states seldom reach."""
    return min(4 * n**0.5, n / 2)


@dataclass
class Memory:
    """How often each site differs from the `earlier` state of its own chain, and from that of another chain.

    The two counts agree once the chains have forgotten. Ordered Ising states are also compared up to their global
    sign, so that flipping them hides nothing; without a field, only so.
    """

    earlier: Bits
    differences: NDArray[np.int64]

    @classmethod
    def of(cls, bits: Bits) -> "Memory":
        return cls(bits.copy(), np.zeros((2, 2, len(bits)), np.int64))

    def add(self, statistics: Statistics, later: Bits) -> None:
        """`later` is (time, site, limb)."""
        model = statistics.model
        for other, earlier in enumerate((self.earlier, rotated(self.earlier, 2))):
            if not model.flip_symmetric:
                count_changes(later, width(later), earlier, np.zeros_like(later[:, 0]), self.differences[0, other])
            if isinstance(model, Ising):
                opposite = pack_lanes(statistics.overlap(later, earlier) < -order_threshold(model.n))
                count_changes(later, width(later), earlier, opposite, self.differences[1, other])

    @property
    def strongest(self) -> float:
        """The mean autocorrelation of the site that remembers most: near 0 if none does, and 1 if one is stuck."""
        own, other = self.differences[:, 0], self.differences[:, 1]
        return float(((other - own) / np.maximum(other, 1)).max())


def site_counts(bits: Bits) -> NDArray[np.int64]:
    """The set bits of each site, over all batches and lanes."""
    counts, (batches, n, limbs) = np.zeros(bits.shape[1], np.int64), bits.shape
    nothing = np.zeros((max(batches, n), limbs), np.uint64)
    count_changes(np.ascontiguousarray(bits), width(bits), nothing, nothing, counts)
    return counts
