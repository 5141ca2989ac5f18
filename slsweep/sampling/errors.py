"""Standard errors of the equilibrium quantities, which also hold where a few rare events carry the variance.

Everything here works on arrays with any leading axes, and needs no model.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from slsweep.schema.quantities import SQUARED, ThermalMeans
from slsweep.stats.estimators import jackknife_error, leave_one_out, student_widening

RARE_EVENTS = 2
"""The effect of so many rare events is added to each error, in quadrature.

Two errors then reach an event that was expected four times and never seen, which happens once in 55 runs. For a Poisson
count k the error becomes √(k + 4).
"""


def frozen_share(means: Mapping[str, Any], n: Any) -> Any:
    """Return the most that one excitation can change the order parameter by, judging from the overlap alone.

    Only frozen sites can flip together rarely, and the root mean square overlap of two replicas measures their share.
    Where nothing is frozen, it is one standard deviation of the order at β = 0.
    """
    return np.maximum(np.sqrt(means["overlap2"]), 1 / np.sqrt(n))


def with_errors(
    units: ThermalMeans,
    independent: Any,
    excitation: Any = None,
    flip_chance: Any = 1.0,
    own: tuple[str, ...] = (),
    unbiased: bool = False,
) -> dict[str, Any]:
    """Return each quantity, and its standard error under its name with `_err`.

    The error is the jackknife's, widened by Student's factor and by `RARE_EVENTS` events. An event is the typical one
    among those seen or, if that is larger, an excitation too rare to have been seen.

    Parameters
    ----------
    units : ThermalMeans
        Its means have a last axis of independent units, such as pairs of chains, and include `overlap2`. Its
        parameters, and the arguments below, must broadcast against them: give arrays a last axis of length 1.
    independent : float or numpy.ndarray
        The number of independent chances that a rare excitation had of being seen, over all the units.
    excitation : float or numpy.ndarray, optional
        The most that an unseen excitation may change the order parameter by. The default is `frozen_share`.
    flip_chance : float or numpy.ndarray, optional
        The chance of the whole state flipped against the field.
    own : tuple of str, optional
        The names of further means, such as users' observables, that are returned as they are.
    unbiased : bool, optional
        Remove the jackknife's estimate of the bias that few samples give a variance or a ratio. That bias is small
        beside one error, but it would not average out over many instances.

    Returns
    -------
    dict of str to numpy.ndarray
        Values and errors, without the axis of the units.
    """
    mean = {name: values.sum(axis=-1, keepdims=True) / values.shape[-1] for name, values in units.means.items()}
    # Each unseen event is its chance, and the observables in the state that it leads to.
    chance = 1 / np.asarray(independent, np.float64)
    excitation = frozen_share(mean, units.n) if excitation is None else excitation
    unseen = [(chance, _excited(units, mean, chance, sign * excitation)) for sign in (-1, 1)]
    if "magnetization" in mean:
        unseen.append((np.minimum(chance, flip_chance), {"magnetization": -mean["magnetization"]}))

    columns = {name: _replicates(name, values, mean[name], unseen) for name, values in units.means.items()}
    tables = replace(units, means=columns).formulas() | {name: columns[name] for name in own}
    # All the quantities are stacked as rows, which is quicker, and are then taken apart again in the same order.
    rows = np.concatenate([table.reshape(-1, table.shape[-1]) for table in tables.values()])
    errors, biases = _errors_and_biases(rows, events=len(unseen))
    biases = np.nan_to_num(biases)
    results = {}
    for name, table in tables.items():
        value = table[..., 0]
        results[name] = value - biases[: value.size].reshape(value.shape) if unbiased else value
        results[f"{name}_err"] = errors[: value.size].reshape(value.shape)
        errors, biases = errors[value.size :], biases[value.size :]
    for name in SQUARED & results.keys():
        results[name], results[f"{name}_err"] = root_with_error(results[name], results[f"{name}_err"])
    return results


def _replicates(name: str, values: Any, mean: Any, unseen: list[tuple[Any, dict[str, Any]]]) -> Any:
    """Return variations of one observable's `mean` over the independent units in `values`, along the last axis.

    They are the mean itself, the mean had each of the `unseen` events occurred, and the mean without each unit.
    """
    first_unit = 1 + len(unseen)
    replicates = np.empty((*values.shape[:-1], first_unit + values.shape[-1]))
    replicates[..., :first_unit] = mean
    for k, (chance, state) in enumerate(unseen, start=1):
        if name in state:
            replicates[..., k : k + 1] += chance * (state[name] - mean)
    replicates[..., first_unit:] = leave_one_out(values)
    return replicates


def _errors_and_biases(rows: Any, events: int) -> tuple[Any, Any]:
    """Return the standard error and the jackknife's bias of each quantity, from a row of its `_replicates`."""
    estimate, with_an_event, jackknife = np.split(rows, [1, 1 + events], axis=1)
    units = jackknife.shape[-1]
    event = np.maximum(np.abs(with_an_event - estimate).max(axis=-1), _typical_event(jackknife))
    # At its maximum a variance p(1 - p) has no slope, so the jackknife's error vanishes. The bias shows its curvature.
    biases = (units - 1) * (jackknife.mean(axis=-1) - estimate[:, 0])
    event = np.maximum(event, np.abs(biases))
    return np.hypot(student_widening(units) * jackknife_error(jackknife), RARE_EVENTS * event), biases


def root_with_error(square: Any, error: Any) -> tuple[Any, Any]:
    """Return the root of an estimate, and an error of which two reach both ends of the estimate's own two errors."""
    square = np.where(np.isnan(error), np.nan, square)
    root = np.sqrt(np.maximum(square, 0))
    low = np.sqrt(np.maximum(square - 2 * error, 0))
    high = np.sqrt(root**2 + 2 * error)
    return root, np.maximum(root - low, high - root) / 2


def _typical_event(jackknife: Any) -> Any:
    """Return the effect of one seen event: the third moment of the units' pulls on the estimate, over their second.

    For events of one size that is their size. For normal units it is a few per cent of the standard error.
    """
    pulls = jackknife - jackknife.mean(axis=-1, keepdims=True)
    squares = pulls * pulls
    return np.abs(np.vecdot(squares, pulls)) / np.maximum(squares.sum(axis=-1), 1e-300)


def _excited(units: ThermalMeans, mean: Mapping[str, Any], chance: Any, change: Any) -> dict[str, Any]:
    """Return the observables of a typical state after an excitation that changes the order by `change`."""
    # An excitation of this chance, at any of n² places, has an energy of log(n²/chance)/β. Where little is frozen it
    # melts into the ordinary fluctuations, and at high temperature the energy cannot rise much beyond 0.
    spread = np.sqrt(np.maximum(mean["energy2"] - mean["energy"] ** 2, 0))
    energy_range = np.abs(mean["energy"]) + spread
    with np.errstate(divide="ignore", invalid="ignore"):
        cost = np.sqrt(mean["overlap2"]) * np.log(np.square(units.n) / chance) / np.abs(units.beta) / units.n
    cost = np.fmin(np.where(cost > 0, cost, np.inf), np.where(energy_range > 0, energy_range, 1 / units.n))
    order = np.clip(mean["order"] + change, 0, 1)
    state = {"order": order, "order2": order**2, "order4": order**4}
    state |= {"energy": mean["energy"] + cost, "energy2": (mean["energy"] + cost) ** 2}
    if "magnetization" in mean:
        # A magnetisation that is exactly 0 in every unit is so by symmetry.
        recorded = units["magnetization"].any(axis=-1, keepdims=True)
        state["magnetization"] = np.clip(mean["magnetization"] + change, -1, 1) * recorded
        size = np.where(recorded, state["magnetization"], np.clip(np.sqrt(mean["magnetization2"]) + change, 0, 1))
        state["magnetization2"] = size**2
    if "order2_k" in mean:
        # A flipped slab of half the sites has the amplitude 2/π at the smallest wave vector.
        state["order2_k"] = (np.sqrt(mean["order2_k"]) + 2 / np.pi * np.abs(change)) ** 2
    if "link_overlap" in mean:
        state["link_overlap"] = mean["link_overlap"] - np.abs(change)
    for name in mean.keys() - state.keys() - {"field_term", "staggered", "overlap", "overlap2"}:
        # Nothing is known of this observable. If it never varied, one flip may change it wholly.
        varied = np.ptp(units[name], axis=-1, keepdims=True) > 0
        state[name] = mean[name] + np.maximum(np.abs(mean[name]), 1) * np.where(varied, change, np.sign(change))
    return state
