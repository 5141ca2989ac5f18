"""The named starts, and users' own.

Ising: all `plus`, all `minus`, or `random` signs. Hardcore: `plus` is a maximal independent set, which fills the first
sublattice where there is one; `minus` is empty; `random` proposes each site with probability ½ and keeps those
with no proposed neighbour.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import ALL, Bits, pack, random_bits
from slsweep.errors import InputError
from slsweep.kernels.graphs import greedy_set, isolated_sites
from slsweep.models import SpinModel

STARTS = ("plus", "minus", "random")


def _adjacency(model: SpinModel) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    matrix = model.network.csr
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


def greedy_state(model: SpinModel, preference: NDArray[Any]) -> NDArray[np.int8]:
    """The maximal independent set that takes the sites of highest `preference` first."""
    return greedy_set(*_adjacency(model), np.argsort(-preference, kind="stable"))


def ordered_state(model: SpinModel, which: int) -> NDArray[np.int8]:
    """Return one of the order parameter's perfectly ordered states, or the independent set nearest to it."""
    favoured = model.order.up_sites(which)
    if model.spins_can_flip:
        return np.where(favoured, 1, -1).astype(np.int8)
    return greedy_state(model, favoured.astype(np.int8))


def named_state(model: SpinModel, start: str) -> NDArray[np.int8]:
    """Return the one state of the start `plus` or `minus`."""
    if start == "plus" and not model.spins_can_flip:
        return ordered_state(model, 0)
    return np.full(model.n, model.values[start == "plus"], np.int8)


def repeated(state: NDArray[np.int8], batches: int, lanes: int) -> Bits:
    """Return packed states in which every chain is in this one state."""
    return np.tile(np.where(state > 0, ALL, np.uint64(0))[:, None], (batches, 1, lanes // 64))


def bounding_pairs(n: int, batches: int, lanes: int) -> Bits:
    """Return packed pairs on 2n sites, whose first half has every site low and whose second has every site high."""
    return repeated(np.repeat(np.arange(2, dtype=np.int8), n), batches, lanes)


def feasible_part(model: SpinModel, proposed: Bits) -> Bits:
    """Turn uniform bits into the `random` start, which for the hardcore model empties neighbours that clash."""
    return proposed if model.spins_can_flip else isolated_sites(proposed, *_adjacency(model))


def start_bits(model: SpinModel, start: str, batches: int, lanes: int, rng: np.random.Generator) -> Bits:
    """Return packed states from one of the named `STARTS`."""
    if start == "random":
        return feasible_part(model, random_bits(rng, (batches, model.n, lanes // 64)))
    return repeated(named_state(model, start), batches, lanes)


def checked_states(model: SpinModel, start: Any, chains: int) -> NDArray[np.int8]:
    """Return a user's one state, or one state for each chain, as (chain, site)."""
    states = model.checked_states("start", start)
    if len(states) not in (1, chains):
        raise InputError(f"start must have the shape ({model.n},) or ({chains}, {model.n}), not {states.shape}")
    return np.broadcast_to(states, (chains, model.n))


def padded(states: NDArray[np.int8], batches: int, lanes: int) -> Bits:
    """Pack states (chain, site) into whole batches, and fill the lanes that are left with copies."""
    return pack(states[np.arange(batches * lanes) % len(states)].reshape(batches, lanes, -1))
