"""Run one section on one model in this process, and return a Dataset with the names that a store uses.

A section is one kind of measurement with its settings, such as `[mixing]`. Its axes are the settings that may list
several values, such as `dynamics`. A variant is the section with one value chosen on each axis.
"""

import zlib
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.measurements import plan
from slsweep.measurements.protocol import Result, complete, stream
from slsweep.schema.dynamics import coordinate
from slsweep.schema.parsing import parse
from slsweep.schema.section import Section
from slsweep.schema.variables import Variable, status_of, with_guarantee

# These stay dimensions even with one value, so that `.sel(dynamics=...)` always works.
_NAMING_AXES = ("dynamics", "scheme")


def _filled(variable: Variable, variant_values: list[Any], lengths: Mapping[str, int]) -> np.ndarray:
    """Build one variable's array from the value that each variant gave for it, with a row for each variant.

    Missing values, and the end of a value that is shorter than its dimension, stay NaN. A variable whose values are
    words (`flags`) holds each word's number, and 0 where it is missing.
    """
    shape = [len(variant_values), *(lengths[dim] for dim in variable.dims)]
    cells = np.zeros(shape, np.int8) if variable.flags else np.full(shape, np.nan)
    for row, given in enumerate(variant_values):
        if given is not None:
            value = variable.flags.index(given) if isinstance(given, str) else given
            leading_part = tuple(slice(length) for length in np.shape(value))
            cells[row, ...][leading_part] = value
    return cells


def _results(model: Any, variants: list[Section], seed: np.random.SeedSequence) -> list[Result]:
    """Run each variant, and return the results in their order.

    All are planned before any runs, so that bad input fails at once. A variant's random stream is keyed on a hash of
    its settings, so it does not depend on the other variants, and equal variants run only once.
    """
    keys = [zlib.crc32(repr(variant.identity()).encode()) for variant in variants]
    planned = {key: plan(model, variant) for key, variant in zip(keys, variants, strict=True)}
    results = {key: complete(measurement, stream(seed, key)) for key, measurement in planned.items()}
    return [results[key] for key in keys]


def measured(kind: type[Section], model: Any, seed: int | None, keys: Mapping[str, Any]) -> xr.Dataset:
    """Measure the section `kind`, with the user's `keys`, on a model, and return its variables as a Dataset.

    Each axis with several values becomes a dimension. This is the body of the section functions in `slsweep.measure`.
    """
    if not hasattr(model, "family"):
        raise InputError(f"{kind.name} needs a model such as slsweep.Ising, not {type(model).__name__}")
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed = {seed!r}: give a whole number that is not negative")
    settings = parse(kind, keys, kind.name).for_family(model.family).for_sites(model.family, model.n)
    axes = settings.axes()
    variants = [settings.variant(**dict(zip(axes, chosen, strict=True))) for chosen in product(*axes.values())]
    results = _results(model, variants, np.random.SeedSequence(seed))
    dataset = _as_dataset(model, settings, results)
    single_valued = [dim for dim, values in axes.items() if len(values) == 1 and dim not in _NAMING_AXES]
    return dataset.squeeze(single_valued) if single_valued else dataset


def _as_dataset(model: Any, settings: Section, results: list[Result]) -> xr.Dataset:
    """Lay out the results of all the variants as a Dataset, with the section's axes as the leading dimensions.

    Arrays along the sites, such as the covariance matrix, are taken from the first variant.
    """
    status = status_of(settings.name)
    values = [
        with_guarantee(settings.name, result.status, result.values) | {status.name: result.status} for result in results
    ]
    labels = settings.axes() | settings.coords()
    lengths = {dim: len(along) for dim, along in labels.items()}
    data = {}
    for variable in (*settings.variables(model.family), status):
        dims = (*settings.axes(), *variable.dims)
        cells = _filled(variable, [given.get(variable.name) for given in values], lengths)
        cells = cells.reshape([lengths[dim] for dim in dims])
        data[variable.name] = xr.Variable(dims, cells, variable.attrs, fastpath=True)

    coords: dict[str, Any] = {dim: coordinate(dim, along) for dim, along in labels.items()}
    matrices = results[0].matrices
    for variable in settings.site_variables():
        if variable.name in matrices:
            data[variable.name] = xr.Variable(variable.dims, matrices[variable.name], variable.attrs)
            coords |= {dim: model.labels for dim in variable.dims if dim in ("site_i", "site_j")}
    coords |= {"n_sites": model.n, "family": model.family}
    if hasattr(model, "order"):
        coords["order_parameter"] = model.order.kind
    return xr.Dataset(data, coords)
