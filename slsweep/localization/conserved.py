"""`slsweep.localization.conservation`: how much of a function's variance and entropy the posteriors keep."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy import sparse
from scipy.special import kl_div

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact.enumeration import require_sites
from slsweep.localization.arguments import family_of, scheme_on
from slsweep.localization.sequences import Schemes, SchemeSequence, is_sequence
from slsweep.measurements.localization.schema import TENTHS, ProgressValues, SchemeName
from slsweep.measurements.posterior_means import Average
from slsweep.measurements.protocol import stream
from slsweep.models import SpinModel
from slsweep.models.disorder import as_seed
from slsweep.schema.observables import observed
from slsweep.schema.parsing import parse
from slsweep.schema.values import Count, Many
from slsweep.schemes import SCHEMES, enumerated
from slsweep.schemes.base import Observation
from slsweep.schemes.spins import SpinScheme
from slsweep.stats.estimators import TWO_SIGMA_COVERAGE

MOST_SITES = 16
# The mean is a sum over all observations if their posteriors hold at most so many probabilities in all.
_SUMMED_TERMS = 4e6
# Below this entropy, f or f² is constant but for rounding.
_FLAT = 1e-12
_QUANTITIES = ("variance", "entropy")
# The search for the function that keeps the least entropy takes so many steps. It starts from log f = ±a·g for each
# function g that is measured, standardised, and each amplitude a. The least amplitude finds the limit f → constant.
_SEARCH_STEPS = 40
_AMPLITUDES = (0.01, 1.0, 4.0)
# It passes over functions of less entropy than this, whose share would keep too few digits.
_LEAST_ENTROPY = 1e-8
# It keeps log f within this of its largest value, so that nothing underflows.
_LOG_RANGE = 200
# On sampled paths, it holds their posteriors up to so many probabilities in all.
_SEARCHED_TERMS = 1 << 21
# There f is free only if there are so many paths to each state. With fewer it would fit their noise.
_PATHS_A_STATE = 8


class _ConservationKeys(BaseModel):
    scheme: Many[SchemeName]
    progress: ProgressValues
    paths: Count = Field(ge=2, le=1_000_000)


class _Functions:
    """For some functions on the cube, Var f and Ent f under many laws at once. Ent is of f² where f changes sign."""

    def __init__(self, values: Reals, law: Reals) -> None:
        values = values / np.abs(values).max(axis=0)
        self.squared = (values < 0).any(axis=0)
        self.centred = values - law @ values
        positive = np.where(self.squared, values**2, values)
        self.positive = positive / (law @ positive)
        terms = [self.centred, self.positive, self.centred**2, kl_div(self.positive, 1)]
        self._columns = np.stack(terms, axis=1).reshape(law.size, -1)

    def spreads(self, laws: Any) -> Reals:
        """The variances and entropies (law, quantity, function) under the rows of a dense or sparse matrix."""
        means = laws @ self._columns
        centred, positive, square, entropy = means.reshape(len(means), 4, -1).swapaxes(0, 1)
        return np.maximum(np.stack([square - centred**2, entropy - kl_div(positive, 1)], axis=1), 0)


def conservation(
    model: SpinModel,
    function: Callable[[NDArray[np.int8]], Any] | None = None,
    *,
    scheme: str | Sequence[str] | Schemes | None = None,
    progress: float | Sequence[float] | None = None,
    paths: int = 2000,
    search: bool = True,
    seed: int | None = None,
) -> xr.Dataset:
    """Measure the share of a function's variance and entropy that the posteriors of a scheme keep, on average.

    A proof by localization needs a lower bound on that share for every function (Chen and Eldan). The mean is a sum
    over all observations where they are few, with error 0, and otherwise a mean over planted paths.

    Parameters
    ----------
    model : SpinModel
        A model of up to 16 sites.
    function : callable, optional
        Maps int8 states (state, site) to one number a state. It is measured beside Glauber's slowest mode. Its
        entropy is that of f² if it has a negative value.
    scheme : str, list of str or list of pairs, optional
        The schemes, each taken alone; by default all that apply. A list such as
        ``[("field", 0.5), ("coordinate", [0.2, 0.8])]`` runs schemes in sequence, each with its own progress.
    progress : float or list of float, default 0, 0.1, ..., 1
        Where along the paths to look, for schemes that are taken alone.
    paths : int, default 2000
        The number of planted paths, where the observations are too many to sum over.
    search : bool, default True
        Whether to search for the function that keeps the least entropy, which takes most of the time.
    seed : int, optional
        With a seed the result can be repeated.

    Returns
    -------
    xarray.Dataset
        Along (scheme, progress), or along `step` for a sequence: `variance_kept` and `entropy_kept` for each function,
        with `_err`; the proved lower bounds `variance_bound` and `entropy_bound`, which are NaN where none is known;
        and `least_entropy_kept`, with `_err`, for the function `least_entropy_function` of the listed `states`. That
        is the least share that the search found, so the infimum over all functions may be lower.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)
    >>> kept = slsweep.localization.conservation(ring, scheme="coordinate", progress=5 / 6)
    >>> round(6 * kept.variance_kept.item(), 4)  # Glauber's gap
    0.463
    """
    family = family_of(model)
    if not isinstance(model, SpinModel):
        raise InputError(f"conservation enumerates the states of a spin model, and this is a {family}")
    require_sites(model, MOST_SITES, "the conservation of variance and entropy")
    sequence = SchemeSequence(model, cast(Schemes, scheme), progress) if is_sequence(scheme) else None
    names = [name for name in SCHEMES if family in SCHEMES[name]] if scheme is None or sequence else scheme
    keys = {"scheme": names, "progress": TENTHS if progress is None else progress, "paths": paths}
    asked = parse(_ConservationKeys, keys, "conservation")
    schemes: dict[str, Any] = {"": sequence} if sequence else {name: scheme_on(model, name) for name in asked.scheme}
    shares = list(sequence.positions) if sequence else sorted(asked.progress)

    law = exact.probabilities(model)
    values = _values(model, function, law)
    functions = _Functions(np.stack(list(values.values()), axis=1), law)
    root = as_seed(seed)
    rows = [list(_along(each, shares, functions, asked.paths, search, root)) for each in schemes.values()]
    along = ("scheme", "progress")
    data: dict[str, Any] = {
        name: ((*along, *dims), [[found[name][1] for found in row] for row in rows])
        for name, (dims, _) in rows[0][0].items()
    }
    coords: dict[str, Any] = {"scheme": list(schemes), "progress": shares, "function": list(values)}
    coords["entropy_of"] = "function", np.where(functions.squared, "f²", "f")
    if search:
        data["states"] = ("state", "site"), exact.states(model, np.flatnonzero(law > 0))
        coords["site"] = model.labels
    found = xr.Dataset(data, coords)
    return sequence.labelled(found.squeeze("scheme")) if sequence else found


def _values(model: SpinModel, function: Any, law: Reals) -> dict[str, Reals]:
    """The functions to measure, on every state of the cube."""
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


def _along(
    scheme: SpinScheme, shares: list[float], functions: _Functions, paths: int, search: bool, seed: Any
) -> Iterator[dict[str, tuple[tuple[str, ...], Any]]]:
    """At each progress, every variable with its own dimensions."""
    law = exact.probabilities(scheme.model)
    whole = functions.spreads(law[None])[0]
    whole[1, whole[1] < _FLAT] = np.nan
    rng = np.random.default_rng(seed)
    for number, observation in enumerate(scheme.observe(scheme.draw(paths, rng), shares, rng)):
        time = scheme.time(observation.progress)
        listed = _all_posteriors(scheme, time, law)
        if listed:
            mean = np.tensordot(listed[0], functions.spreads(listed[1]), 1)
            error = 0 * mean
        else:
            spreads = np.concatenate([functions.spreads(laws) for laws in scheme.laws(observation)])
            mean, error = _mean_over_paths(spreads, whole, observation.progress)
        found: dict[str, tuple[tuple[str, ...], Any]] = {}
        for k, name in enumerate(_QUANTITIES):
            found[f"{name}_kept"] = ("function",), mean[k] / whole[k]
            found[f"{name}_kept_err"] = ("function",), error[k] / whole[k]
            found[f"{name}_bound"] = (), getattr(scheme, f"kept_{name}")(time)
        if search:
            own = np.random.default_rng(stream(seed, number))
            least, share, margin = _least_entropy(scheme, observation, listed, functions, law, own)
            found |= {"least_entropy_kept": ((), share), "least_entropy_kept_err": ((), margin)}
            found["least_entropy_function"] = ("state",), least[law > 0]
        yield found


def _all_posteriors(scheme: SpinScheme, time: float, law: Reals) -> tuple[Reals, Any] | None:
    """The chance of each observation, and a matrix with its posterior as a row. None if there are too many."""
    if time == 0:
        return np.ones(1), law[None]
    if time == math.inf:
        return law, sparse.eye_array(law.size, format="csr")
    if scheme.outcome_rows(time) * law.size > _SUMMED_TERMS:
        return None
    chances, values, columns, lengths = [], [], [], []
    for states, likelihoods, logs in enumerated.posteriors(scheme, time, exact.log_probabilities(scheme.model)):
        chances.append((law[states] * likelihoods).sum(axis=1))
        values.append(np.exp(logs).ravel())
        columns.append(states.ravel())
        lengths += [states.shape[1]] * len(states)
    entries = np.concatenate(values), np.concatenate(columns), np.cumulative_sum(lengths, include_initial=True)
    return np.concatenate(chances), sparse.csr_array(entries, shape=(len(lengths), law.size))


def _mean_over_paths(values: Reals, ceiling: Any, progress: float) -> tuple[Reals, Reals]:
    """The mean along the first axis, and an error that allows for unseen paths whose value is the `ceiling`."""
    average = Average(len(values), TWO_SIGMA_COVERAGE, progress)
    tops = np.fmax(ceiling, values.max(axis=0))
    margins = map(average.margin, values.reshape(len(values), -1).T, tops.ravel())
    return values.mean(axis=0), np.reshape(list(margins), tops.shape) / 2


def _least_entropy(
    scheme: SpinScheme, observation: Observation, listed: Any, functions: _Functions, law: Reals, rng: Any
) -> tuple[Reals, float, float]:
    """The function found to keep the least entropy, its share, and the standard error of that.

    Where the observations are not `listed`, the search uses the paths of `observation`, and new paths score its result.
    """
    standard = functions.centred / np.sqrt(law @ functions.centred**2).clip(min=_FLAT)
    modes = [sign * amplitude * standard for amplitude in _AMPLITUDES for sign in (1, -1)]
    starts = np.hstack([*modes, np.log(functions.positive.clip(min=math.exp(-_LOG_RANGE)))])
    paths = len(observation.states)
    if listed:
        least = _searched(listed[0], listed[1], starts, None)
    else:
        count = min(paths, _SEARCHED_TERMS // law.size)
        laws = np.concatenate(list(scheme.laws(observation.of(slice(count)))))
        free = count >= _PATHS_A_STATE * np.count_nonzero(law)
        features = None if free else np.c_[np.ones(law.size), exact.states(scheme.model), standard]
        least = _searched(np.full(count, 1 / count), laws, starts, features)
    least /= law @ least
    own = _Functions(least[:, None], law)
    entropy = own.spreads(law[None])[0, 1, 0]
    if not entropy > _FLAT:
        return least, math.nan, math.nan
    if listed:
        share = listed[0] @ own.spreads(listed[1])[:, 1, 0] / entropy
        return least, share, 0 * share
    # f may live on states that the model seldom visits. So the states are planted from an equal mixture of the model
    # and the model times f, under which an observation is (1 + E f)/2 times as likely, with E f under its posterior.
    planted = exact.states(scheme.model, rng.choice(law.size, paths, p=law * (1 + least) / 2))
    (fresh,) = scheme.observe(planted, [observation.progress], rng)
    kept = np.concatenate([own.spreads(laws)[:, 1] * 2 / (1 + laws @ least[:, None]) for laws in scheme.laws(fresh)])
    share, error = _mean_over_paths(kept / entropy, 1.0, observation.progress)
    return least, share.item(), error.item()


def _searched(chances: Reals, laws: Any, starts: Reals, features: Reals | None) -> Reals:
    """The best function that a local search finds from the columns of `starts`, which are values of log f.

    Let g(y) be the mean of f under the posterior of the observation y. The share of entropy that is lost is
    r = Ent g/Ent f, and at its maximum log f(x) = E[log g(y) | x]/r. Iterating that equation never lowers r, since
    each step maximises a lower bound on Ent g - r·Ent f. With `features`, log f is kept in the span of their columns.
    """
    law = laws.T @ chances
    seen = law > 0
    logs, best, most_lost = starts, np.exp(starts[:, -1] - starts[:, -1].max()), -math.inf
    for _ in range(_SEARCH_STEPS):
        values = np.exp((logs - logs[seen].max(axis=0)).clip(-_LOG_RANGE, 0))
        values /= law @ values
        means = laws @ values
        entropy = law @ kl_div(values, 1)
        lost = np.where(entropy > _LEAST_ENTROPY, chances @ kl_div(means, 1) / entropy.clip(min=_FLAT), -math.inf)
        if lost.max() > most_lost:
            best, most_lost = values[:, lost.argmax()], lost.max()
        going = lost > _FLAT
        if not going.any():
            break
        logs = laws.T @ (chances[:, None] * np.log(means[:, going].clip(min=1e-300)))
        logs /= np.where(seen, law, 1)[:, None] * lost[going]
        if features is not None:  # least squares under the law that f tilts, which has the same stationary points
            weights = values[:, going] * law[:, None]
            logs = np.column_stack([_fitted(features, *each) for each in zip(logs.T, weights.T, strict=True)])
    return best.copy()


def _fitted(features: Reals, values: Reals, weights: Reals) -> Reals:
    weighted = features.T * weights
    return features @ np.linalg.lstsq(weighted @ features, weighted @ values)[0]
