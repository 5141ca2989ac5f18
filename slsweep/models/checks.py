"""Checks of the parameters and fields that users give to a model."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.schema.values import is_number


def as_parameter(name: str, value: Any) -> float:
    """Check for a finite number, 0 or more. An array of no dimensions, such as a store's coordinate, is accepted."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not is_number(value) or not 0 <= value < math.inf:
        raise InputError(f"{name} must be one finite number, 0 or more, not {value!r}")
    return float(value)


def as_count(name: str, value: Any, least: int) -> int:
    """Check for a whole number that is `least` or more."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not is_number(value) or not least <= value < math.inf or value != int(value):
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def as_field(field: Any, labels: NDArray[Any], name: str = "field") -> NDArray[np.float64]:
    """Return the field on each site, from one number, a list in the order of `labels`, or a mapping by label."""
    if isinstance(field, float) and math.isfinite(field):
        return np.full(labels.size, field)
    by_label = hasattr(field, "keys")
    values = real_array(_in_site_order(field, labels, name) if by_label else field, name).astype(np.float64)
    if values.shape not in ((), labels.shape):
        raise InputError(
            f"{name} has shape {values.shape}; give one number, or one for each of the {labels.size} sites"
        )
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or an infinite value")
    if not by_label and values.ndim and _are_shuffled_positions(labels) and np.ptp(values):
        raise InputError(
            "the graph's nodes are 0 to n-1 but not in that order, so a list with a value for each is ambiguous; "
            f"give {name} as a dict {{node: value}}"
        )
    return np.full(labels.size, values)


def as_fugacity(fugacity: Any, labels: NDArray[Any]) -> float | NDArray[np.float64]:
    """Return one number, or one for each site if they are given like a field. A mapping must name every site."""
    if isinstance(fugacity, str) or not hasattr(fugacity, "__len__") or getattr(fugacity, "shape", None) == ():
        return as_parameter("fugacity", fugacity)
    values = as_field(fugacity, labels, "fugacity")
    if hasattr(fugacity, "keys") and len(fugacity) < labels.size:
        missing = next(label for label in labels.tolist() if label not in fugacity)
        raise InputError(f"fugacity has no value for the site {missing!r}; give one for every site")
    if values.min() < 0:
        raise InputError(
            f"fugacity must be 0 or more, not {values.min():g} at the site {labels.tolist()[values.argmin()]!r}"
        )
    return values


def as_states(
    name: str, states: Any, labels: NDArray[Any], values: tuple[int, int], order_unseen: bool
) -> NDArray[np.int8]:
    """Return one state or several as an array (state, site). Sites that come with labels are matched by them.

    Labels may be the `site` coordinate of a DataArray, the columns of a DataFrame, or the keys of a mapping.
    `order_unseen` says that the caller has not yet seen the order of `labels`, as while a model is being built.
    """
    if hasattr(states, "coords") and "site" in states.coords:
        states = states.transpose(..., "site").to_pandas()
    if hasattr(states, "keys"):
        states = np.transpose(_state_in_site_order(name, states, labels))
    elif isinstance(states, list | tuple) and states and all(hasattr(state, "keys") for state in states):
        states = [_state_in_site_order(name, state, labels) for state in states]
    elif order_unseen and _are_shuffled_positions(labels):
        raise InputError(
            f"the graph's nodes are 0 to n-1 but not in that order, so an array of {name} is ambiguous; "
            "give each state as a dict {node: value}"
        )
    array = real_array(states, name)
    if array.ndim not in (1, 2) or array.shape[-1] != labels.size:
        raise InputError(f"{name} must have the shape ({labels.size},) or (states, {labels.size}), not {array.shape}")
    if not np.isin(array, values).all():
        raise InputError(f"{name} must hold only the values {values[0]} and {values[1]}")
    return np.atleast_2d(array).astype(np.int8)


def _state_in_site_order(name: str, state: Any, labels: NDArray[Any]) -> list[Any]:
    given = dict(state.items())
    if given.keys() != set(labels.tolist()):
        raise InputError(f"{name}: its site labels are not the model's")
    return [given[label] for label in labels.tolist()]


def _in_site_order(field: Any, labels: NDArray[Any], name: str) -> list[Any]:
    """Turn a mapping from sites' labels to values into a list in the order of `labels`, with 0 for a site left out."""
    given = dict(field)
    values = [given.pop(label, 0.0) for label in labels.tolist()]
    if given:
        raise InputError(f"{name} names {next(iter(given))!r}, which is not a site")
    return values


def _are_shuffled_positions(labels: NDArray[Any]) -> bool:
    if labels.dtype.kind != "i" or (labels[1:] > labels[:-1]).all():
        return False
    return labels.min() == 0 and labels.max() == labels.size - 1


def real_array(source: Any, name: str) -> NDArray[Any]:
    """Return a user's argument as an array of real numbers, or raise an InputError that calls it by its `name`."""
    try:
        array = np.asarray(source)
    except ValueError:
        raise InputError(f"{name} has rows of unequal lengths") from None
    if array.dtype.kind not in "biuf":
        found = type(source).__name__ if array.ndim == 0 else f"{array.dtype.name} values"
        raise InputError(f"{name} must hold real numbers, not {found}")
    return array
