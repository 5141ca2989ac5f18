"""What a run keeps so that it can be reweighted to other temperatures.

Reweighting needs sums over the samples of O·f(E), for each observable O and for smooth functions f of the energy. A
histogram gives them only up to the width of its bins. Here the samples are condensed to a few *nodes*, the energies of
their own Gauss quadrature. With k nodes, Σ O·f(E) is exact if f is a polynomial of a degree below k, and Σ f(E) is
exact below 2k. Energies that take at most k values are kept exactly.

A *block* is a part of the samples that is independent of the other parts, such as a few whole chains. Errors come from
leaving out one block at a time. A *paired* observable, such as the overlap, depends on two replicas, and so is weighted
by the energies of both. Energies are per site, without the Hamiltonian's constant.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slsweep.aliases import Reals


class Resolution(NamedTuple):
    """The most blocks and nodes of a table, and the bins of its histogram.

    Runs are reweighted together only if their mean energies are at most `widest_gap` standard deviations apart. Their
    weights become too steep a function of the energy for the nodes as that gap grows.
    """

    blocks: int
    nodes: int
    bins: int
    widest_gap: float


FINE = Resolution(blocks=16, nodes=20, bins=128, widest_gap=3.0)
"""The usual table, of 1.3 kB for each observable. Halfway across its widest gap, a fifth of one run's effective samples
are left. Across a gap of 4 it would be a twentieth, and the errors would rest on a few samples in the tails."""
COARSE = Resolution(blocks=8, nodes=8, bins=32, widest_gap=2.2)
"""The table of one among many instances, whose errors matter little beside the scatter of the instances. Across its
widest gap, the nodes bias a mean by about a thousandth of one sample's standard deviation."""


@dataclass
class Quadrature:
    """Sums over the samples, as (row, block, node), at the nodes `energies`.

    Row 0 sums the samples' weights. The further rows sum the weights times the observables that have these `names`.
    """

    names: tuple[str, ...]
    energies: Reals
    sums: Reals


@dataclass
class Histogram:
    """The samples' weights at evenly spaced energies. It shows the shape of their law, which a few nodes cannot."""

    first: float
    spacing: float
    weights: Reals

    @property
    def energies(self) -> Reals:
        return self.first + self.spacing * np.arange(self.weights.size)


@dataclass
class EnergyTally:
    """Condensed samples. The nodes of `paired` are values of the sum of two replicas' energies."""

    single: Quadrature
    paired: Quadrature
    histogram: Histogram

    @property
    def resolution(self) -> Resolution:
        return COARSE if self.histogram.weights.size == COARSE.bins else FINE


@dataclass
class Conditions:
    """The numbers that describe a run, beside its samples.

    `beta`, `n`, `offset` and `side` are as in `ThermalMeans`. `fingerprint` is equal for runs of one Hamiltonian. `ess`
    counts the effective samples. `tempered` is 1 for a rung of a ladder, whose samples may be correlated with another
    table's, and otherwise 0. The last four go into the allowance for rare events of `sampling.errors.with_errors`.
    """

    beta: float
    n: float
    offset: float
    side: float
    fingerprint: float
    ess: float
    tempered: float
    independent: float
    excitation: float
    flip_chance: float
    overlap2: float


@dataclass
class EnergyTable:
    """All that reweighting needs of one run on a model of this `family`."""

    family: str
    conditions: Conditions
    tally: EnergyTally
