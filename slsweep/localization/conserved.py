"""`slsweep.localization.conservation`: how much of a function's variance and entropy the posteriors keep."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.special import kl_div

from slsweep import exact
from slsweep.errors import InputError
from slsweep.exact.enumeration import require_sites
from slsweep.localization.requests import family_of, scheme_on, seeded
from slsweep.measurements.localization.schema import TENTHS, ProgressValues, SchemeName
from slsweep.measurements.posterior_means import Average
from slsweep.models import SpinModel
from slsweep.sampling.quantities import observed
from slsweep.schema.parsing import parse
from slsweep.schema.values import Count, Many
from slsweep.schemes import enumerated
from slsweep.schemes.base import Reals
from slsweep.schemes.spins import SpinScheme
from slsweep.schemes.table import SCHEMES
from slsweep.stats.estimators import TWO_SIGMA_COVERAGE

MOST_SITES = 16
_SUMMED_TERMS = 4e6
# Below this entropy, f or f² is constant but for rounding.
_FLAT = 1e-12
_QUANTITIES = ("variance", "entropy")


class _Request(BaseModel):
    scheme: Many[SchemeName]
    progress: ProgressValues
    paths: Count = Field(ge=2, le=1_000_000)


class _Functions:
    """For some functions on the cube, Var f and Ent f under many laws at once. Ent is of f² where f changes sign."""

    def __init__(self, values: Reals, law: Reals) -> None:
        values = values / np.abs(values).max(axis=0)
        self.squared = (values < 0).any(axis=0)
        centred, positive = values - law @ values, np.where(self.squared, values**2, values)
        positive = positive / (law @ positive)
        self.columns = np.stack([centred, positive, centred**2, kl_div(positive, 1)], axis=1).reshape(law.size, -1)

    def spreads(self, laws: Reals, states: NDArray[np.int64] | None = None) -> Reals:
        """As (law, quantity, function). Each law is over its row of `states`, or over the whole cube."""
        means = laws @ self.columns if states is None else np.einsum("ls,lsc->lc", laws, self.columns[states])
        centred, positive, square, entropy = means.reshape(len(laws), 4, -1).swapaxes(0, 1)
        return np.maximum(np.stack([square - centred**2, entropy - kl_div(positive, 1)], axis=1), 0)


def conservation(
    model: SpinModel,
    function: Callable[[NDArray[np.int8]], Any] | None = None,
    *,
    scheme: str | Sequence[str] | None = None,
    progress: Sequence[float] = TENTHS,
    paths: int = 2000,
    seed: int | None = None,
) -> xr.Dataset:
    """`variance_kept` = E Var f/Var f and `entropy_kept` = E Ent f/Ent f, under the posteriors over under the model.

    They are given for Glauber's slowest mode and for `function`, which maps states (state, site) to numbers, along
    each `scheme` (by default all that apply). Entropy is that of f² for a function with a negative value. The mean is
    a sum over all observations where they are few, with error 0, and otherwise over so many planted `paths`.
    `variance_bound` and `entropy_bound` are proved lower bounds for every function, and NaN where none is known.
    """
    family = family_of(model)
    if not isinstance(model, SpinModel):
        raise InputError(f"conservation enumerates the states of a spin model, and this is a {family}")
    require_sites(model, MOST_SITES, "the conservation of variance and entropy")
    scheme = [name for name in SCHEMES if family in SCHEMES[name]] if scheme is None else scheme
    asked = parse(_Request, {"scheme": scheme, "progress": progress, "paths": paths}, "conservation")
    schemes: list[Any] = [scheme_on(model, name) for name in asked.scheme]
    shares, root, law = sorted(asked.progress), seeded(seed), exact.probabilities(model)
    values = _values(model, function, law)
    functions = _Functions(np.stack(list(values.values()), axis=1), law)
    whole = functions.spreads(law[None])[0]
    whole[1, whole[1] < _FLAT] = np.nan
    kept = np.array([list(_kept(each, shares, functions, whole, asked.paths, root)) for each in schemes]) / whole

    data: dict[str, Any] = {}
    for k, name in enumerate(_QUANTITIES):
        along = ("scheme", "progress", "function")
        data[f"{name}_kept"], data[f"{name}_kept_err"] = (along, kept[:, :, 0, k]), (along, kept[:, :, 1, k])
        proved = [[getattr(each, f"kept_{name}")(each.time(share)) for share in shares] for each in schemes]
        data[f"{name}_bound"] = along[:2], proved
    coords = {"scheme": list(asked.scheme), "progress": shares, "function": list(values)}
    return xr.Dataset(data, coords | {"entropy_of": ("function", np.where(functions.squared, "f²", "f"))})


def _values(model: SpinModel, function: Any, law: Reals) -> dict[str, Reals]:
    possible = np.flatnonzero(law > 0)
    if possible.size < 2:
        raise InputError("conservation: the model is so cold that doubles resolve at most one of its states")
    values = {"slowest_mode": exact.slowest_mode(exact.GlauberTransition(model))}
    if function is not None:
        if not callable(function):
            raise InputError(f"function must map states (state, site) to numbers, and is a {type(function).__name__}")
        own = observed("function", function, exact.states(model, possible))
        if not np.ptp(own):
            raise InputError("function is constant, so it has no variance to keep")
        values["given"] = np.zeros(law.size)
        values["given"][possible] = own
    return values


def _kept(
    scheme: SpinScheme,
    shares: list[float],
    functions: _Functions,
    whole: Reals,
    paths: int,
    seed: np.random.SeedSequence,
) -> Iterator[Any]:
    """At each progress, the mean spreads and their errors, which allow for unseen paths that keep the `whole`."""
    rng = np.random.default_rng(seed)
    for observation in scheme.observe(scheme.draw(paths, rng), shares, rng):
        time = scheme.time(observation.progress)
        if time == math.inf:
            yield np.zeros((2, 2, functions.squared.size))
        elif time == 0 or scheme.outcome_rows(time) * 2**scheme.model.n <= _SUMMED_TERMS:
            total = _summed(scheme, time, functions)
            yield total, 0 * total
        else:
            spreads = np.concatenate([functions.spreads(laws) for laws in scheme.laws(observation)])
            average, tops = (
                Average(paths, TWO_SIGMA_COVERAGE, observation.progress),
                np.fmax(whole, spreads.max(axis=0)),
            )
            margins = map(average.margin, spreads.reshape(paths, -1).T, tops.ravel())
            yield spreads.mean(axis=0), np.reshape(list(margins), tops.shape) / 2


def _summed(scheme: SpinScheme, time: float, functions: _Functions) -> Reals:
    prior = exact.log_probabilities(scheme.model)
    law = np.exp(prior)
    if time == 0:
        return functions.spreads(law[None])[0]
    parts = (
        np.tensordot((law[states] * chances).sum(axis=1), functions.spreads(np.exp(logs), states), 1)
        for states, chances, logs in enumerated.posteriors(scheme, time, prior)
    )
    return np.sum(list(parts), axis=0)
