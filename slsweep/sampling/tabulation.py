"""Making the tables for reweighting from recorded observables. `stats/energy_tables.py` defines the terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slsweep.aliases import Reals
from slsweep.kernels.statistics.energy_tables import condense, share_among_bins
from slsweep.models import SpinModel
from slsweep.schema.observables import Requests, replicas_of
from slsweep.stats.energy_tables import (
    FINE,
    Conditions,
    EnergyTable,
    Histogram,
    Quadrature,
    Resolution,
    Tally,
)

PAIRED = ("link_overlap",)
"""The built-in observables that always depend on both replicas."""
_PAIRED_IN_A_GLASS = ("order", "order2", "order4", "order2_k")
_LEFT_OUT = ("energy", "energy2", "field_term", "overlap", "overlap2")
"""The nodes themselves give the energy's moments, and no stored quantity needs the others."""


@dataclass
class Stage:
    """The samples that a run took between the moves `start` and `end`."""

    start: int
    end: int
    samples: Tally


def paired_names(model: SpinModel, requests: Requests) -> tuple[str, ...]:
    """Return the names of the observables that depend on two replicas."""
    users = tuple(name for name, function in requests.observables.items() if replicas_of(function) == 2)
    return PAIRED + users + (_PAIRED_IN_A_GLASS if model.order.kind == "overlap" else ())


def tally(values: Mapping[str, Reals], paired: Sequence[str], resolution: Resolution = FINE) -> Tally:
    """Condense the scalar observables' `values` (time, lane), with the weight 1 for each sample.

    Lanes 2k and 2k + 1 are two replicas, and each such pair must be independent of the others. Vectors, which have a
    further axis, are left out.
    """
    energies = values["energy"]
    names = [name for name, series in values.items() if series.ndim == 2 and name not in _LEFT_OUT]
    blocks = math.gcd(energies.shape[1] // 2, resolution.blocks)

    def quadrature(against: Reals, chosen: tuple[str, ...], lanes: slice) -> Quadrature:
        sums = np.array([np.ones_like(against), *(values[name][:, lanes] for name in chosen)])
        return Quadrature(chosen, *condense(np.ascontiguousarray(against), sums, blocks, resolution.nodes))

    first, second = slice(0, None, 2), slice(1, None, 2)
    return Tally(
        quadrature(energies, tuple(name for name in names if name not in paired), slice(None)),
        quadrature(energies[:, first] + energies[:, second], tuple(name for name in names if name in paired), first),
        Histogram(*share_among_bins(energies.ravel(), np.ones(energies.size), resolution.bins)),
    )


def joined(tallies: Sequence[Tally], weights: Sequence[float] | None = None, resolution: Resolution = FINE) -> Tally:
    """Join tallies block by block, each with a share in proportion to `weights`, or by default to its own samples.

    Nodes are condensed as samples are, which keeps every sum that is exact for the new number of nodes.
    """
    totals = np.array([each.histogram.weights.sum() for each in tallies])
    factors = np.ones(totals.size) if weights is None else np.asarray(weights) / totals

    def quadrature(parts: list[Quadrature]) -> Quadrature:
        sums = np.concatenate([factor * part.sums for factor, part in zip(factors, parts, strict=True)], axis=2)
        blocks = math.gcd(sums.shape[1], resolution.blocks)
        energies = np.concatenate([part.energies for part in parts])[:, None].repeat(sums.shape[1], axis=1)
        return Quadrature(parts[0].names, *condense(energies, sums.swapaxes(1, 2).copy(), blocks, resolution.nodes))

    energies = np.concatenate([each.histogram.energies for each in tallies])
    binned = np.concatenate([factor * each.histogram.weights for factor, each in zip(factors, tallies, strict=True)])
    return Tally(
        quadrature([each.single for each in tallies]),
        quadrature([each.paired for each in tallies]),
        Histogram(*share_among_bins(energies, binned, resolution.bins)),
    )


def joined_from(runs: Sequence[Sequence[Stage]], burn_ins: Sequence[int]) -> Tally:
    """Join the stages of several runs that follow each run's burn-in, weighting each stage by its number of moves."""
    kept = [stage for stages, start in zip(runs, burn_ins, strict=True) for stage in stages if stage.start >= start]
    return joined([stage.samples for stage in kept], [stage.end - stage.start for stage in kept])


def at_resolution(table: EnergyTable, resolution: Resolution) -> EnergyTable:
    """Return a table that is no finer than `resolution`."""
    if table.tally.resolution.nodes <= resolution.nodes:
        return table
    return replace(table, tally=joined([table.tally], resolution=resolution))


def fingerprint(model: SpinModel) -> float:
    """Return a number that tells one Hamiltonian from another, whatever their temperatures.

    It weighs every coupling and field by a different irrational number.
    """
    probe = np.sin(np.arange(1, model.n + 1))
    return float(probe @ (model.network.times(probe) + model.site_fields))


def table_of(model: SpinModel, samples: Tally, **conditions: float) -> EnergyTable | None:
    """Return the table of a run, given those of its `Conditions` that the model does not decide.

    A run at fugacity 0 says nothing of any other. Nor can a run at β = 0 in a field be reweighted, since it records its
    magnetisation as 0. Both give None.
    """
    beta = float(model.inverse_temperature(model.level))
    if math.isinf(beta) or (model.flip_symmetric and model.site_fields.any()):
        return None
    lattice = model.network.geometry
    side = max(lattice.shape) if lattice else math.nan
    return EnergyTable(
        model.family, Conditions(beta, model.n, model.offset, side, fingerprint(model), **conditions), samples
    )
