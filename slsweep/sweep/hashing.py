"""The hash of an instance, by which a store notices that a seed no longer gives the model that was measured."""

import zlib
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from slsweep.models import CompleteNetwork, Network

_INSTANCE_ARRAYS = {
    "ising": ("field", "offset"),
    "sk": ("field", "offset"),
    "hardcore": (),
    "mixture": ("centres", "weights"),
}
"""What defines an instance of each family, beside its network if it has one."""
_network_hashes: WeakKeyDictionary[Network, int] = WeakKeyDictionary()


def instance_hash(model: Any) -> int:
    """Return a 32-bit hash, never 0, of a model's graph, couplings and fields, but not of its temperature or fugacity.

    Numbers count in single precision, so that another machine's rounding does not. Stores hold these hashes, so the
    formula must not change. A network is hashed once, however many temperatures share it.
    """
    value = 0
    if (network := getattr(model, "network", None)) is not None:
        if network not in _network_hashes:
            _network_hashes[network] = _network_hash(network)
        value = _network_hashes[network]
    for name in _INSTANCE_ARRAYS.get(model.family, ()):
        value = zlib.crc32(_rounded(getattr(model, name)), value)
    return value or 1


def _network_hash(network: Network) -> int:
    if isinstance(network, CompleteNetwork):
        return zlib.crc32(_rounded([network.weight]), network.n % 2**32)
    tails, heads, weights = network.edge_list()
    return zlib.crc32(np.concatenate([tails, heads], dtype="<u4").tobytes() + _rounded(weights), network.n % 2**32)


def _rounded(numbers: Any) -> bytes:
    return (np.asarray(numbers, "<f4") + np.float32(0)).tobytes()  # adding 0 turns -0.0 into 0.0
