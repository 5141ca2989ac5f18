"""Making the tables for reweighting from recorded observables. `stats/energy_tables.py` defines the terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.kernels.statistics.energy_tables import condense, samples_of, share_among_bins
from slsweep.models import SpinModel
from slsweep.sampling.observables import Observables
from slsweep.schema.observables import Requests, replicas_of
from slsweep.stats.energy_tables import (
    FINE,
    Conditions,
    EnergyTable,
    EnergyTally,
    Histogram,
    Quadrature,
    Resolution,
)

Numbers = NDArray[np.uint32]

PAIRED = ("link_overlap",)
"""The built-in observables that always depend on both replicas."""
_PAIRED_IN_A_GLASS = ("order", "order2", "order4", "order2_k")
_LEFT_OUT = ("energy", "energy2", "field_term", "staggered", "overlap", "overlap2")
"""The nodes themselves give the energy's moments, and no stored quantity needs the others."""


@dataclass
class TalliedStage:
    """The samples that a run took between the moves `start` and `end`."""

    start: int
    end: int
    samples: EnergyTally


@dataclass
class TableColumns:
    """The scalar observables that a table keeps, each with its row among the recorded values, or -1 if it is 0."""

    single: dict[str, int]
    paired: dict[str, int]

    @classmethod
    def of(cls, model: SpinModel, requests: Requests, rows: Mapping[str, Any]) -> "TableColumns":
        """Sort the recorded observables, given the `rows` of each. Vectors, which have several, are left out."""
        assert rows["energy"] == 0
        kept = {name: int(row) for name, row in rows.items() if np.ndim(row) == 0 and name not in _LEFT_OUT}
        if model.has_no_field:
            kept["magnetization"] = -1
        paired = [*PAIRED, *(name for name, function in requests.observables.items() if replicas_of(function) == 2)]
        paired += _PAIRED_IN_A_GLASS if model.order.kind == "overlap" else ()
        return cls(
            single={name: row for name, row in kept.items() if name not in paired},
            paired={name: row for name, row in kept.items() if name in paired},
        )

    @classmethod
    def recorded_by(cls, observables: Observables) -> "TableColumns":
        """Return the columns for samples whose values come as the rows that these `observables` give."""
        rows = observables.by_name(np.arange(observables.monitored.size, dtype=np.float64))
        return cls.of(observables.statistics.model, observables.requests, rows)

    def tally(self, values: Reals) -> EnergyTally:
        """Condense `values` (row, time, lane), whose pairs of lanes are independent of each other."""
        _, times, lanes = values.shape
        blocks = math.gcd(lanes // 2, FINE.blocks)
        return self.tally_by_block(values[:, :, None], _blocks_of_lanes(times, lanes, blocks), blocks, FINE)

    def tally_by_block(self, values: Reals, block_of: Numbers, blocks: int, resolution: Resolution) -> EnergyTally:
        """Condense `values` (row, time, copy, lane), with the weight 1 for each sample.

        Lanes 2k and 2k + 1 are two replicas, and must lie in one block. `block_of` is (time, copy · lane).
        """
        energies, sums = samples_of(values, np.fromiter(self.single.values(), np.int64), 1)
        single = condense(energies, sums, block_of, blocks, resolution.nodes)
        histogram = share_among_bins(energies.ravel(), sums[0].ravel(), resolution.bins)
        energies, sums = samples_of(values, np.fromiter(self.paired.values(), np.int64), 2)
        paired = condense(energies, sums, block_of[:, ::2].copy(), blocks, resolution.nodes)
        return EnergyTally(
            Quadrature(tuple(self.single), *single), Quadrature(tuple(self.paired), *paired), Histogram(*histogram)
        )


def _blocks_of_lanes(times: int, lanes: int, blocks: int) -> Numbers:
    """Return the block of each sample (time, lane), where consecutive lanes form the `blocks`."""
    return np.tile(np.arange(lanes, dtype=np.uint32) * blocks // lanes, (times, 1))


def joined(
    parts: Sequence[EnergyTally], weights: Sequence[float] | None = None, resolution: Resolution = FINE
) -> EnergyTally:
    """Join tallies block by block, each with a share in proportion to `weights`, or by default to its own samples.

    Nodes are condensed as samples are, which keeps every sum that is exact for the new number of nodes.
    """
    totals = np.array([each.histogram.weights.sum() for each in parts])
    factors = np.ones(totals.size) if weights is None else np.asarray(weights) / totals

    def quadrature(each_part: list[Quadrature]) -> Quadrature:
        """Pool the parts' weighted energy nodes, and condense them to the number that the resolution allows."""
        sums = np.concatenate([factor * part.sums for factor, part in zip(factors, each_part, strict=True)], axis=2)
        blocks = math.gcd(sums.shape[1], resolution.blocks)
        energies = np.concatenate([part.energies for part in each_part])[:, None].repeat(sums.shape[1], axis=1)
        block_of = _blocks_of_lanes(energies.shape[0], energies.shape[1], blocks)
        nodes, condensed = condense(energies, sums.swapaxes(1, 2).copy(), block_of, blocks, resolution.nodes)
        return Quadrature(each_part[0].names, nodes, condensed)

    energies = np.concatenate([each.histogram.energies for each in parts])
    binned = np.concatenate([factor * each.histogram.weights for factor, each in zip(factors, parts, strict=True)])
    return EnergyTally(
        quadrature([each.single for each in parts]),
        quadrature([each.paired for each in parts]),
        Histogram(*share_among_bins(energies, binned, resolution.bins)),
    )


def add_stage(stages: list[TalliedStage], stage: TalliedStage, continues: bool) -> None:
    """Append a stage to a run's, or join it to the last one if it `continues` that, so that a long run keeps few."""
    if continues:
        earlier = stages.pop()
        stage = TalliedStage(earlier.start, stage.end, joined_from([[earlier, stage]], burn_ins=[0]))
    stages.append(stage)


def joined_from(runs: Sequence[Sequence[TalliedStage]], burn_ins: Sequence[int]) -> EnergyTally:
    """Join the stages of several runs that follow each run's burn-in, weighting each stage by its number of moves."""
    kept = [stage for stages, start in zip(runs, burn_ins, strict=True) for stage in stages if stage.start >= start]
    return joined([stage.samples for stage in kept], [stage.end - stage.start for stage in kept])


def at_resolution(table: EnergyTable, resolution: Resolution) -> EnergyTable:
    """Return a table that is no finer than `resolution`."""
    if table.tally.resolution.nodes <= resolution.nodes:
        return table
    return replace(table, tally=joined([table.tally], resolution=resolution))


def conditions_of(model: SpinModel) -> dict[str, float]:
    """Return those of a run's `Conditions` that its Hamiltonian decides.

    The fingerprint weighs every coupling and field by a different irrational number.
    """
    probe = np.sin(np.arange(1, model.n + 1))
    fingerprint = float(probe @ (model.network.times(probe) + model.site_fields))
    lattice = model.network.geometry
    side = max(lattice.shape) if lattice else math.nan
    return {"n": model.n, "offset": model.offset, "side": side, "fingerprint": fingerprint}


def table_of(model: SpinModel, samples: EnergyTally, **conditions: float) -> EnergyTable | None:
    """Return the table of a run, given those of its `Conditions` that the model does not decide.

    A run at fugacity 0 says nothing of any other, and gives None.
    """
    beta = float(model.inverse_temperature(model.level))
    if math.isinf(beta):
        return None
    return EnergyTable(model.family, Conditions(beta=beta, **conditions_of(model), **conditions), samples)
