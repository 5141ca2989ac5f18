"""Wolff's cluster move from a few seeds, between heat-bath scans. A field accepts or refuses the whole flip."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from slsweep.chains.bonds import Bonds
from slsweep.chains.packed import aligned_zeros, width
from slsweep.kernels.cluster.wolff import STRETCH, flood
from slsweep.models import Ising, SpinModel
from slsweep.sampling.samplers.local import Sampler, Walk
from slsweep.sampling.samplers.symmetry import flip_within

_SEEDS = 3  # one seed misses the largest cluster too often; many flip all the large ones together


def clusters_help(model: SpinModel) -> bool:
    """Whether the model is sparse, unfrustrated, and cold enough that correlations can spread far."""
    if not isinstance(model, Ising) or model.network.is_dense or model.monotone_signs is None:
        return False
    matrix, degrees = model.network.csr, model.network.degrees
    onward = np.tanh(model.beta * np.abs(matrix.data)) * (degrees[matrix.indices] - 1)
    return bool(onward.sum() > 0.9 * matrix.nnz)


class Cluster(Sampler):
    name: ClassVar[str] = "cluster"
    sweeps_per_move = 3

    @cached_property
    def _bonds(self) -> Bonds:
        assert isinstance(self.model, Ising)
        return Bonds(self.model)

    def move_seconds(self, walk: Walk) -> float:
        return super().move_seconds(walk) * (2 + self.model.n**0.5 / 24)

    def move(self, walk: Walk, moves: int) -> None:
        bits, bonds = walk.chains.bits, self._bonds
        cluster, waiting = aligned_zeros(bits.shape), np.zeros(-(-self.model.n // STRETCH) * STRETCH, np.uint8)
        for seeds in walk.rng.integers(self.model.n, size=(moves, _SEEDS)):
            cluster.fill(0)
            flood(seeds, width(bits), bonds.draw(walk.bits, walk.chains.random), *bonds.links, waiting, cluster)
            flip_within(self.statistics, bits, cluster, walk.rng)
            self.glauber.scan(walk.chains, self.sweeps_per_move)
