"""Rules for which a site's chance depends only on a count of its neighbours: hardcore, and couplings of one size."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from slsweep.chains.base import Chains
from slsweep.chains.packed import width
from slsweep.chains.rules.base import NOTHING, Given, Levels, Pairing, Rule, Sites, paired
from slsweep.kernels.glauber import single, sliced
from slsweep.kernels.glauber.neighbours import in_fours
from slsweep.kernels.simd.random import digit_masks
from slsweep.models import Hardcore, Ising, SpinModel


def _neighbour_lists(model: SpinModel, pairing: Pairing) -> tuple[NDArray[np.uint32], NDArray[np.uint32] | None]:
    """An occupied neighbour repels."""
    signs: sparse.csr_array = -model.network.csr if isinstance(model, Hardcore) else model.network.csr
    matrix = paired(signs, pairing)
    quads, more = in_fours(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    return quads, more if len(quads) > 4 * matrix.shape[0] else None


def _kinds(model: SpinModel) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.intp]]:
    """The distinct pairs of a degree and a field, and the pair that each site has."""
    degrees, fields = model.network.degrees, model.field if isinstance(model, Ising) else np.zeros(1)
    if (fields == fields[0]).all():
        present = np.bincount(degrees) > 0
        return np.flatnonzero(present), np.full(present.sum(), fields[0]), (present.cumsum() - 1)[degrees]
    values, field_kind = np.unique(fields, return_inverse=True)
    kinds, kind = np.unique(degrees * values.size + field_kind, return_inverse=True)
    return kinds // values.size, values[kinds % values.size], kind


class SlicedIsing(Rule):
    widths = (128, 512)

    def __init__(self, model: Ising, levels: Levels, pairing: Pairing) -> None:
        (quads, more), (degrees, fields, kind) = _neighbour_lists(model, pairing), _kinds(model)
        symmetric = not fields.any()
        groups = np.where(symmetric & (degrees <= sliced.MIRRORED_DEGREE), 1, degrees // 4 + 1)
        first_rows = np.concatenate([[0], np.cumsum(groups)])
        rows = np.stack([first_rows[:-1], degrees], axis=1).astype(np.int32)
        tables = sliced.ising_table(levels, model.network.unit, degrees, fields, first_rows)
        used = sliced.used_subsets(tables) if symmetric else 0xFF
        graph = quads, not (quads & 3).any(), rows[kind] if len(rows) > 1 else rows, symmetric, used
        self.steps, self.arrays = sliced.ising_pair_steps if pairing else sliced.ising_steps, (graph, more, tables)

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (14 + 2 * model.network.mean_degree) * (1 if chains > 128 else 0.7)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        self.steps(bits, sites, chains.random, width(bits), *self.arrays, given.held)


class SlicedHardcore(Rule):
    widths = SlicedIsing.widths

    def __init__(self, model: Hardcore, levels: Levels, pairing: Pairing) -> None:
        with np.errstate(divide="ignore"):
            self.arrays = (0, 0) if pairing else (0,), *_neighbour_lists(model, pairing), digit_masks(np.log(levels))

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (13 + model.network.mean_degree / 2) * (1 if chains > 128 else 0.6)

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        bits = chains.bits[batches]
        sliced.hardcore_steps(bits, sites, chains.random, width(bits), *self.arrays, given.held)


class FewCounted(Rule):
    def __init__(self, model: SpinModel, levels: Levels, pairing: Pairing) -> None:
        (level,), (degrees, fields, kind) = levels, _kinds(model)
        firsts, owner = np.cumsum(degrees + 1) - degrees - 1, np.repeat(np.arange(degrees.size), degrees + 1)
        count, degree = np.arange(owner.size) - firsts[owner], degrees[owner]
        if isinstance(model, Hardcore):
            chances = (count == degree) * (level / (1 + level))
        else:
            assert model.network.unit is not None
            chances = expit(2 * level * (model.network.unit * (2 * count - degree) + fields[owner]))
        cuts = (chances * 2.0**63).astype(np.uint64)
        quads, more = _neighbour_lists(model, None)
        own_firsts = firsts.astype(np.uint32)[kind] if firsts.size > 1 else None
        self.arrays = single.compact(quads, model.n), more, own_firsts, cuts

    @staticmethod
    def step_seconds(model: SpinModel, chains: int) -> float:
        return 1e-9 * (1 + model.network.mean_degree / 3) * chains

    def update(self, chains: Chains, batches: slice, sites: Sites, given: Given = NOTHING) -> None:
        single.counted_steps(chains.bits[batches], sites, chains.random, chains.live, *self.arrays)
