"""One section on one model, run in this process and returned as a Dataset with the store's names."""

import zlib
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.measurements.planning import plan
from slsweep.measurements.protocol import Result, complete, stream
from slsweep.schema.dynamics import coordinate
from slsweep.schema.guarantees import with_guarantee
from slsweep.schema.parsing import parse
from slsweep.schema.section import Section
from slsweep.schema.variables import Variable, status_of

# These stay dimensions even with one value, so that `.sel(dynamics=...)` always works.
_NAMING_AXES = ("dynamics", "scheme")


def _filled(variable: Variable, givens: list[Any], lengths: Mapping[str, int]) -> np.ndarray:
    """One variable's array, with a row for each variant of the section. What a result does not give is NaN."""
    shape = [len(givens), *(lengths[dim] for dim in variable.dims)]
    cells = np.zeros(shape, np.int8) if variable.flags else np.full(shape, np.nan)
    for row, given in enumerate(givens):
        if given is not None:
            value = variable.flags.index(given) if isinstance(given, str) else given
            cells[row, ...][tuple(map(slice, np.shape(value)))] = value
    return cells


def _results(model: Any, variants: list[Section], seed: np.random.SeedSequence) -> list[Result]:
    """A result for each variant. All are planned before any runs, so bad input fails at once. Equal ones run once."""
    keys = [zlib.crc32(repr(variant.identity()).encode()) for variant in variants]
    planned = {key: plan(model, variant) for key, variant in zip(keys, variants, strict=True)}
    results = {key: complete(measurement, stream(seed, key)) for key, measurement in planned.items()}
    return [results[key] for key in keys]


def measured(kind: type[Section], model: Any, seed: int | None, keys: Mapping[str, Any]) -> xr.Dataset:
    if not hasattr(model, "family"):
        raise InputError(f"{kind.name} needs a model such as slsweep.Ising, not {type(model).__name__}")
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed = {seed!r}: give a whole number that is not negative")
    settings = parse(kind, keys, kind.name).for_family(model.family).for_sites(model.family, model.n)
    axes, own = settings.axes(), settings.coords()
    variants = [settings.variant(**dict(zip(axes, chosen, strict=True))) for chosen in product(*axes.values())]
    results = _results(model, variants, np.random.SeedSequence(seed))
    values = [
        with_guarantee(kind.name, result.status, result.values) | {status_of(kind.name).name: result.status}
        for result in results
    ]

    lengths, data = {dim: len(coord) for dim, coord in (axes | own).items()}, {}
    for variable in (*settings.variables(model.family), status_of(settings.name)):
        dims = (*axes, *variable.dims)
        cells = _filled(variable, [given.get(variable.name) for given in values], lengths)
        cells = cells.reshape([lengths[dim] for dim in dims])
        data[variable.name] = xr.Variable(dims, cells, variable.attrs, fastpath=True)
    matrices = results[0].matrices
    kept = [variable for variable in settings.site_variables() if variable.name in matrices]
    data |= {variable.name: xr.Variable(variable.dims, matrices[variable.name], variable.attrs) for variable in kept}
    coords: dict[str, Any] = {dim: coordinate(dim, coord) for dim, coord in (axes | own).items()}
    coords |= {dim: model.labels for variable in kept for dim in variable.dims if dim in ("site_i", "site_j")}
    coords |= {"n_sites": model.n, "family": model.family}
    if hasattr(model, "order"):
        coords["order_parameter"] = model.order.kind
    found, plain = xr.Dataset(data, coords), [dim for dim in axes if lengths[dim] == 1 and dim not in _NAMING_AXES]
    return found.squeeze(plain) if plain else found
