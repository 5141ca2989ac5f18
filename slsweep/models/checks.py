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


def as_field(field: Any, labels: NDArray[Any]) -> NDArray[np.float64]:
    """Return the field on each site, from one number, a list in the order of `labels`, or a mapping by label."""
    if isinstance(field, float) and math.isfinite(field):
        return np.full(labels.size, field)
    by_label = hasattr(field, "keys")
    values = real_array(_in_site_order(field, labels) if by_label else field, "field").astype(np.float64)
    if values.shape not in ((), labels.shape):
        raise InputError(f"field has shape {values.shape}; give one number, or one for each of the {labels.size} sites")
    if not np.isfinite(values).all():
        raise InputError("field holds NaN or an infinite value")
    if not by_label and values.ndim and _are_shuffled_positions(labels) and np.ptp(values):
        raise InputError(
            "the graph's nodes are 0 to n-1 but not in that order, so a list of fields is ambiguous; "
            "give field as a dict {node: value}"
        )
    return np.full(labels.size, values)


def _in_site_order(field: Any, labels: NDArray[Any]) -> list[Any]:
    given = dict(field)
    values = [given.pop(label, 0.0) for label in labels.tolist()]
    if given:
        raise InputError(f"field names {next(iter(given))!r}, which is not a site")
    return values


def _are_shuffled_positions(labels: NDArray[Any]) -> bool:
    if labels.dtype.kind != "i" or (labels[1:] > labels[:-1]).all():
        return False
    return labels.min() == 0 and labels.max() == labels.size - 1


def real_array(source: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(source)
    except ValueError:
        raise InputError(f"{name} has rows of unequal lengths") from None
    if array.dtype.kind not in "biuf":
        found = type(source).__name__ if array.ndim == 0 else f"{array.dtype.name} values"
        raise InputError(f"{name} must hold real numbers, not {found}")
    return array
