"""The tables for reweighting of a ladder's rungs. `stats/energy_tables.py` defines the terms.

A ladder has few independent pairs of replicas, so a block is one pair during a part of the window.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slsweep.aliases import Reals
from slsweep.kernels.ladder.rules import MOMENTS, REPLICAS
from slsweep.models import SpinModel
from slsweep.sampling.tabulation import TableColumns, joined
from slsweep.schema.observables import Requests
from slsweep.stats.energy_tables import EnergyTally, Resolution

BLOCKS = 8
"""The equal parts of a ladder's window. Each pair of replicas in each block is one unit of the jackknife."""


@dataclass
class RungTallies:
    """The samples of each wanted rung in the present window, condensed to this `resolution`."""

    columns: TableColumns
    resolution: Resolution
    by_rung: list[EnergyTally] = field(default_factory=list)

    @classmethod
    def of(cls, model: SpinModel, requests: Requests, resolution: Resolution) -> "RungTallies":
        """Return empty tallies for a ladder whose sums have the built-in means first, and then the user's."""
        rows = requests.by_name(np.arange(len(MOMENTS), len(MOMENTS) + requests.rows, dtype=np.float64))
        return cls(TableColumns.of(model, requests, {name: row for row, name in enumerate(MOMENTS)} | rows), resolution)

    def add(self, series: Reals, wanted: Sequence[int], progress: Reals) -> None:
        """Add the measurements `series` (copy, time, moment, lane) of the `wanted` rungs.

        `progress` (time) runs from 0 to 1 over the window or, once that has been lengthened, over its latest addition.
        So all the blocks get equal shares of every addition.
        """
        resolution = self.resolution
        replicas = REPLICAS * len(series)
        units = replicas // 2 * BLOCKS
        blocks = math.gcd(units, resolution.blocks)
        unit_of = np.arange(replicas) // 2 * BLOCKS + (BLOCKS * progress[:, None]).astype(np.int64)
        block_of = (unit_of * blocks // units).astype(np.uint32)
        values = series.transpose(2, 1, 0, 3)
        lanes = (slice(REPLICAS * rung, REPLICAS * (rung + 1)) for rung in wanted)
        new = [self.columns.tally_by_block(values[..., own], block_of, blocks, resolution) for own in lanes]
        if self.by_rung:
            new = [joined(both, resolution=resolution) for both in zip(self.by_rung, new, strict=True)]
        self.by_rung = new
