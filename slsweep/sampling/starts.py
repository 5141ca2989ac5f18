"""The opposed starts of the equilibrium samplers."""

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.packed import Bits, pack_lanes
from slsweep.chains.starts import named_state, ordered_state, repeated, start_bits
from slsweep.models import SpinModel

START_GROUPS = 4


def start_group(lanes: int) -> NDArray[np.intp]:
    """Return the group of starts that each chain belongs to. The two chains of a pair are in the same group."""
    return np.arange(lanes) // 2 % START_GROUPS


def opposed_starts(model: SpinModel, batches: int, lanes: int, rng: np.random.Generator) -> Bits:
    """Two opposite ordered states, a random state, and a third sublattice or another random state."""
    first, classes = ordered_state(model, 0), model.order.n_classes
    states = [first, ordered_state(model, 1) if classes > 1 else named_state(model, "minus")]
    if classes == 3:
        states.append(ordered_state(model, 2))
    elif not model.spins_can_flip and classes == 2:
        states.append(named_state(model, "minus"))
    bits = start_bits(model, "random", batches, lanes, rng)
    for group, state in enumerate(states):
        bits ^= (bits ^ repeated(state, batches, lanes)) & pack_lanes(start_group(lanes) == group)
    return bits
