"""Hashes of users' observables, by which a store notices that one has changed. Each is tried on fixed states."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.portable import innermost
from slsweep.schema.observables import replicas_of

# These decide the trial states, and so the hashes that stores hold. They must never change.
_MOST_STATES = 251
_MOST_SPINS = 1 << 22


def fingerprints(observables: Mapping[str, Callable[..., Any]], family: str, sizes: Iterable[int]) -> dict[str, Any]:
    """For each observable, and each number of sites, a hash of its values. Raises InputError where it misbehaves."""
    states = {n: _trial_states(n, family) for n in sizes}
    return {
        name: {str(n): _fingerprint(name, function, trial) for n, trial in states.items()}
        for name, function in observables.items()
    }


def _trial_states(n: int, family: str) -> NDArray[np.int8]:
    """States that range from all down to all up, so that a threshold on the magnetisation or the density shows."""
    count = min(_MOST_STATES, max(3, _MOST_SPINS // n))
    count += count == n  # a function that mixes up its two axes must return a wrong shape
    draws = np.frombuffer(hashlib.shake_128(b"states").digest(count * n), np.uint8).reshape(count, n)
    up = (draws < np.linspace(0, 256, count)[:, None]).astype(np.int8)
    return up if family == "hardcore" else 2 * up - 1


def _fingerprint(name: str, function: Callable[..., Any], states: NDArray[np.int8]) -> str:
    values = _values(name, function, states)
    if not np.array_equal(values, _values(name, function, states), equal_nan=True):
        raise InputError(f"[equilibrium] observables: '{name}' gave different values for the same states")
    text = " ".join(f"{value + 0.0:.6g}" for value in values.ravel())
    code = getattr(innermost(function), "__code__", None)
    if code and (values == values[0]).all():  # constant on the trial states, so only its code can identify it
        text += (
            f"{code.co_code.hex()} {code.co_names} {[c for c in code.co_consts if isinstance(c, int | float | tuple)]}"
        )
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _values(name: str, function: Callable[..., Any], states: NDArray[np.int8]) -> NDArray[np.float64]:
    where = f"[equilibrium] observables: '{name}', given int8 states of shape (state, site) = {states.shape},"
    try:
        with np.errstate(all="ignore"):
            replicas = (np.roll(states, shift, axis=0) for shift in range(replicas_of(function)))
            values = np.asarray(function(*replicas))
    except Exception as error:
        raise InputError(f"{where} raised {type(error).__name__}: {error}") from error
    if values.shape[:1] != states.shape[:1] or values.ndim > 2 or not values.size or values.dtype.kind not in "biuf":
        raise InputError(
            f"{where} must return one real number a state or one vector, not {values.dtype} of shape {values.shape}"
        )
    return values.astype(np.float64)
