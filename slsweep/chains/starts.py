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
from slsweep.kernels.independent_sets import greedy_set, lonely
from slsweep.models import Hardcore, SpinModel

STARTS = ("plus", "minus", "random")


def _adjacency(model: SpinModel) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    matrix = model.network.csr
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


def greedy_state(model: Hardcore, preference: NDArray[Any]) -> NDArray[np.int8]:
    """The maximal independent set that takes the sites of highest `preference` first."""
    return greedy_set(*_adjacency(model), np.argsort(-preference, kind="stable"))


def ordered_state(model: SpinModel, sublattice: int) -> NDArray[np.int8]:
    """The state that favours one class of the order parameter's sites."""
    favoured = model.order.classes == sublattice
    if isinstance(model, Hardcore):
        return greedy_state(model, favoured.astype(np.int8))
    return np.where(favoured, 1, -1).astype(np.int8)


def named_state(model: SpinModel, start: str) -> NDArray[np.int8]:
    """The one state of `plus` or `minus`."""
    if start == "plus" and isinstance(model, Hardcore):
        return ordered_state(model, 0)
    return np.full(model.n, model.values[start == "plus"], np.int8)


def repeated(state: NDArray[np.int8], batches: int, lanes: int) -> Bits:
    """Every chain in one state."""
    return np.tile(np.where(state > 0, ALL, np.uint64(0))[:, None], (batches, 1, lanes // 64))


def feasible_part(model: SpinModel, proposed: Bits) -> Bits:
    """What the `random` start makes of uniform bits."""
    return lonely(proposed, *_adjacency(model)) if isinstance(model, Hardcore) else proposed


def start_bits(model: SpinModel, start: str, batches: int, lanes: int, rng: np.random.Generator) -> Bits:
    if start == "random":
        return feasible_part(model, random_bits(rng, (batches, model.n, lanes // 64)))
    return repeated(named_state(model, start), batches, lanes)


def checked_states(model: SpinModel, start: Any, chains: int) -> NDArray[np.int8]:
    """A user's one state, or state for each chain, as (chain, site). Labelled sites are matched by label."""
    if "site" in getattr(start, "coords", ()):
        if set(start["site"].values.tolist()) != set(model.labels.tolist()):
            raise InputError("start: its `site` labels are not the model's")
        start = start.sel(site=model.labels).transpose(..., "site")
    states = np.asarray(start)
    if states.shape not in ((model.n,), (chains, model.n)):
        raise InputError(f"start must have the shape ({model.n},) or ({chains}, {model.n}), not {states.shape}")
    if not ((states == model.values[0]) | (states == model.values[1])).all():
        raise InputError(f"start must hold only the values {model.values[0]} and {model.values[1]}")
    states = np.atleast_2d(states).astype(np.int8)
    if isinstance(model, Hardcore) and (model.network.times(states.T) * states.T).any():
        raise InputError("start occupies two neighbouring sites")
    return np.broadcast_to(states, (chains, model.n))


def padded(states: NDArray[np.int8], batches: int, lanes: int) -> Bits:
    """States (chain, site) as whole batches, filled up with copies."""
    return pack(states[np.arange(batches * lanes) % len(states)].reshape(batches, lanes, -1))
