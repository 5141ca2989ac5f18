"""The model under a tilt. A tilt v gives the law ∝ μ(x)·exp(v·x), and an infinite entry pins its site."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals, States
from slsweep.models import SpinModel
from slsweep.schemes.spins import reweighted

_FIELD_ROUNDING = 1e-13  # a tilt that is this close to cancelling the field, relatively, is meant to cancel it


def with_tilt(model: Any, tilt: Reals) -> SpinModel:
    """Return the model under a finite tilt.

    Where the tilt cancels an Ising model's field apart from rounding, the field becomes exactly 0. The model is then
    seen to be symmetric under a flip of all spins.
    """
    if model.excludes_neighbours:
        return model.tilted(tilt)
    cancelling = -model.beta * model.field
    cancels = np.abs(tilt - cancelling) <= _FIELD_ROUNDING * np.abs(tilt)
    return reweighted(model, 1.0, np.where(cancels, cancelling, tilt))


def pinned_values(model: SpinModel, tilts: Reals) -> States:
    """Return the model's upper site value where a tilt is positive, and its lower value elsewhere."""
    lower, upper = model.values
    return np.where(tilts > 0, upper, lower).astype(np.int8)


def tilted_model(model: SpinModel, tilt: Reals) -> tuple[SpinModel | None, NDArray[np.intp]]:
    """Apply a tilt that may pin sites, and return a model on the sites that are left free, with their indices.

    The model is None if no site is left.
    """
    pins = np.isinf(tilt)
    free = np.arange(model.n)
    if pins.any():
        model, free = model.pinned(pins, pinned_values(model, np.where(pins, tilt, 0)))
    if not free.size:
        return None, free
    return with_tilt(model, tilt[free]), free
