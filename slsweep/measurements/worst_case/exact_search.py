"""Searches on exact moments: by gradient over tilts, and by single changes over pinnings.

Within this module a site is z = 0 or 1, and a tilt is given by the `odds` that it adds to each site's log odds.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.optimize import Bounds, minimize, minimize_scalar
from scipy.special import log_softmax, rel_entr

from slsweep import exact
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.enumeration import Reals
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.measurements.worst_case import starts
from slsweep.models import SpinModel
from slsweep.schemes import Observation, make_scheme

Quantity = Literal["cov_norm", "eta"]

_ENUMERATED_SITES = 12
# The cost of one evaluation is counted in table rows of an elimination, with this much added for its overhead.
_OVERHEAD_WORK = 2e4
# A model is searched on exact moments if one evaluation costs at most this. A search may spend the second figure.
_MOST_WORK = 3e6
_SEARCH_WORK = 1e8
# Ascents take at most so many steps. There are at most so many, half from guessed starts and half from random ones.
# With these, another optimiser gains under 1% on random models of up to 8 sites: see benchmarks/worst_case.py.
_STEPS = 60
_MOST_ASCENTS = 16
# A site's log odds stay within this of what its neighbours can undo, which leaves it a variance of about 1e-9.
_FROZEN_ODDS = 20
_LEAST_VARIANCE = 1e-200
# A ratio whose divergence is below this has lost half of its digits, and stands for the limit of no tilt.
_LEAST_DIVERGENCE = 1e-7
# Up to this size all neighbours of a pinning are solved together, and the search restarts so many times.
_BATCHED_SITES = 16
_RESTARTS = 96


def evaluation_work(model: SpinModel, most: float = _MOST_WORK) -> float:
    """The cost of the covariance and its gradient at one tilt, or inf if that is above `most`."""
    n = model.n
    if n <= _ENUMERATED_SITES:
        return _OVERHEAD_WORK / 4 + 2**n * n / 4
    tree = elimination_tree(model, most / (3 + n / 8)) if n**3 / 100 < most else None
    return math.inf if tree is None else 4 * _OVERHEAD_WORK + tree.work * (3 + n / 8) + n**3 / 100


class _EnumeratedLaw:
    """The moments of a tilted law. They are taken about the likeliest state, so that rare values keep their digits."""

    def __init__(self, states: Reals, logs: Reals) -> None:
        mode = logs.argmax()
        weights = np.exp(logs - logs[mode])
        self.log_partition = logs[mode] + math.log(weights.sum())
        self._law = weights / weights.sum()
        self._centred = states - states[mode]
        shift = self._law @ self._centred
        self._centred -= shift
        self.marginals = np.stack([(1 - states[mode]) - shift, states[mode] + shift], axis=1)

    @cached_property
    def covariance(self) -> Reals:
        return (self._centred.T * self._law) @ self._centred

    def skew(self, vector: Reals) -> Reals:
        """The gradient of Var(vector·z) in the odds, which is a third cumulant."""
        return (self._law * (self._centred @ vector) ** 2) @ self._centred


class _EliminatedLaw:
    """The same by variable elimination."""

    def __init__(self, model: SpinModel, odds: Reals) -> None:
        self._model, self._odds = model, odds
        self._elimination = exact.Elimination(starts.with_tilt(model, odds / np.ptp(model.values)))
        self.marginals = self._elimination.marginals
        self.log_partition = self._elimination.log_partition - self._elimination.log_weight.constant

    @cached_property
    def covariance(self) -> Reals:
        return eliminated_moments(self._elimination, matrices=True).covariance / np.ptp(self._model.values) ** 2

    def skew(self, vector: Reals) -> Reals:
        """It is the second derivative of the means along the vector, taken here from each site's rarer value."""
        step = 1e-3 / np.abs(vector).max()
        ahead, behind = (_EliminatedLaw(self._model, self._odds + side * step * vector) for side in (1, -1))
        lower, upper = ((ahead.marginals + behind.marginals - 2 * self.marginals) / step**2).T
        return np.where(self.marginals[:, 1] < 0.5, upper, -lower)


def _tilted_laws(model: SpinModel) -> Callable[[Reals], Any]:
    if model.n > _ENUMERATED_SITES:
        return lambda odds: _EliminatedLaw(model, odds)
    logs = exact.log_probabilities(model)
    possible = np.flatnonzero(logs != -np.inf)
    states, logs = (exact.states(model, possible) > 0).astype(np.float64), logs[possible]
    return lambda odds: _EnumeratedLaw(states, logs + states @ odds)


def _top_mode(law: Any, quantity: Quantity) -> tuple[float, Reals]:
    """The largest Var(u·z) with Σ u_i² = 1 or, for 1 + η, with Σ u_i²·Var z_i = 1; and that vector u."""
    covariance = np.nan_to_num(law.covariance)
    scale = np.maximum(covariance.diagonal(), _LEAST_VARIANCE) ** (-0.5 if quantity == "eta" else 0)
    values, vectors = np.linalg.eigh(scale[:, None] * covariance * scale)
    return max(values[-1], _LEAST_VARIANCE), scale * vectors[:, -1]


def _ascents(model: SpinModel) -> int:
    return int(np.clip(_SEARCH_WORK / _STEPS / evaluation_work(model, math.inf), 2, _MOST_ASCENTS))


def ascended_tilts(model: SpinModel, quantity: Quantity, sets: list[starts.Sites], rng: Any) -> list[Reals]:
    """Local maxima over tilts, the best first. The guessed starts leave one of the `sets` free, and freeze the rest."""
    laws, step = _tilted_laws(model), np.ptp(model.values)

    def loss(odds: Reals) -> tuple[float, Reals]:
        law = laws(odds)
        value, vector = _top_mode(law, quantity)
        gradient = law.skew(vector) / value
        if quantity == "eta":  # the variances in the denominator change too
            gradient -= law.covariance @ (vector**2 * (law.marginals[:, 0] - law.marginals[:, 1]))
        return -math.log(value), -np.nan_to_num(gradient)

    if model.excludes_neighbours:
        limits = Bounds(-_FROZEN_ODDS - np.maximum(model.site_log_odds, 0), np.zeros(model.n))
    else:
        zero_field = step * starts.cancelling_tilt(model, np.zeros(model.n))
        reach = _FROZEN_ODDS + step * model.level * abs(model.network.csr).sum(axis=1)
        limits = Bounds(zero_field - reach, zero_field + reach)
    count = _ascents(model)
    freedoms = [np.where(free, 1.0, 0.04) for free in sets[: count // 2]]
    freedoms += list(rng.uniform(0.02, 1, (count - len(freedoms), model.n)))
    found = []
    for freedom in freedoms:
        start = np.clip(step * starts.soft_tilt(model, freedom, rng), limits.lb, limits.ub)
        options = {"maxfun": _STEPS, "ftol": 1e-7, "gtol": 1e-6}
        found.append(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options=options))
    return [each.x / step for each in sorted(found, key=lambda each: each.fun)]


def entropic_independence(model: SpinModel, rng: np.random.Generator) -> tuple[float, Reals]:
    """The largest Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) that was found over tilts ν, and that tilt.

    At a maximum with the ratio r, the tilt's odds are the changes of the sites' marginal log odds, divided by r.
    Iterating that equation never lowers the ratio, since each step maximises a lower bound on the numerator less r
    times the denominator.
    """
    laws, n = _tilted_laws(model), model.n
    own = laws(np.zeros(n))
    best, witness = 0.0, np.zeros(n)
    if not (own.marginals > 0).all():  # a site so frozen that a divergence from it overflows
        return best, witness

    def ratio_and_next(odds: Reals) -> tuple[float, Reals]:
        law = laws(odds)
        divergence = odds @ law.marginals[:, 1] - law.log_partition + own.log_partition
        if not divergence > _LEAST_DIVERGENCE * (1 + np.abs(odds).sum()):
            return 0.0, odds
        ratio = rel_entr(law.marginals, own.marginals).sum() / divergence
        lower, upper = np.log(np.maximum(law.marginals, 1e-300) / own.marginals).T
        return ratio, (upper - lower) / max(ratio, 1)

    mode = _top_mode(own, "eta")[1]
    guesses = [side * size * mode / np.abs(mode).max() for size in (0.3, 1.5, 6) for side in (1, -1)]
    guesses += [
        side * size * mode / np.sqrt(mode**2 @ own.marginals.prod(axis=1)) for size in (1, 3) for side in (1, -1)
    ]
    guesses.append(np.log(own.marginals[:, 0] / own.marginals[:, 1]))
    count = _ascents(model)
    guesses += list(rng.standard_normal((3 * count, n)) * rng.choice([2, 6], (3 * count, 1)))
    rated = [ratio_and_next(odds.clip(-100, 100)) for odds in guesses]
    for kept, steps in (len(rated), 6), (count // 2, 5 * _STEPS):
        rated = sorted(rated, key=lambda pair: -pair[0])[:kept]
        for k, (before, odds) in enumerate(rated):
            for _ in range(steps):
                rated[k] = ratio, following = ratio_and_next(odds)
                if ratio > best:
                    best, witness = ratio, odds
                if ratio < before * (1 + 1e-7):
                    break
                before, odds = ratio, following
    return best, witness / np.ptp(model.values)


def _neighbours(model: SpinModel, pinning: Reals) -> Reals:
    """The feasible pinnings that flip one pin, or free one site and pin another."""
    pinned, free = np.flatnonzero(pinning), np.flatnonzero(pinning == 0)
    flips = np.tile(pinning, (pinned.size, 1))
    flips[np.arange(pinned.size), pinned] *= -1
    freed, taken, values = (axis.ravel() for axis in np.meshgrid(pinned, free, [-np.inf, np.inf]))
    swaps = np.tile(pinning, (freed.size, 1))
    swaps[np.arange(freed.size), freed] = 0
    swaps[np.arange(freed.size), taken] = values
    found = np.vstack([flips, swaps])
    upper = (found > 0).T.astype(np.float64)
    return found[~(upper * model.network.times(upper)).any(axis=0)] if model.excludes_neighbours else found


def climbed_pinning(model: SpinModel, guesses: list[Reals], rng: Any, target: float = math.nan) -> Reals:
    """The best pinning that single changes reach from the `guesses`, and from random pinnings of the same size.

    Where an exhaustive search has given the `target`, the restarts go on, within a limit, until one reaches it.
    """
    batched, scheme = model.n <= _BATCHED_SITES, make_scheme("coordinate", model)
    assert scheme is not None

    def etas(pinnings: Reals) -> Reals:
        if batched:
            states = np.array(model.values, np.int8)[(pinnings > 0).astype(np.intp)]
            return np.nan_to_num(scheme.posteriors(Observation(0.0, states, pins=pinnings != 0)).eta)
        rests = (starts.tilted_model(model, pinning)[0] for pinning in pinnings)
        return np.nan_to_num([exact.moments(rest).eta if rest else 0.0 for rest in rests])

    guesses = [guesses[k] for k in np.argsort(-etas(np.array(guesses)))]
    best, witness = -1.0, guesses[0]
    for restart in range((_RESTARTS if math.isnan(target) else 10 * _RESTARTS) if batched else 1):
        pinning = guesses[restart] if restart < len(guesses) else _redrawn(model, witness, restart % 2 == 0, rng)
        value = etas(pinning[None])[0]
        for _ in range(_STEPS if batched else _ascents(model)):
            options = _neighbours(model, pinning)
            options = options if batched else rng.permutation(options)[: _STEPS // 2]
            values = etas(options) if len(options) else np.zeros(1)
            if values.max() > value + 1e-12:
                value, pinning = values.max(), options[values.argmax()]
            elif batched:
                break
        if value > best:
            best, witness = value, pinning
        if best >= target - 1e-9:
            break
    return witness


def _redrawn(model: SpinModel, pinning: Reals, same_sites: bool, rng: np.random.Generator) -> Reals:
    """A random feasible pinning of the same sites, or of as many. Hardcore pins are all empty, so they must move."""
    values = -np.inf if model.excludes_neighbours else rng.choice([-np.inf, np.inf], model.n)
    pins = pinning != 0
    return np.where(pins if same_sites and not model.excludes_neighbours else rng.permutation(pins), values, 0.0)


def uniform_entropic_independence(model: Any) -> tuple[float, Reals]:
    """For Curie–Weiss at any size: the largest ratio over tilts that are the same at every site, and that tilt."""
    chain, n = Magnetization(model), model.n
    shares = np.stack([1 - chain.plus / n, chain.plus / n], axis=1)
    own = chain.law @ shares

    def ratio(tilt: float) -> float:
        logs = log_softmax(chain.log_law + tilt * chain.total)
        divergence = np.exp(logs) @ (logs - chain.log_law)
        resolved = divergence > _LEAST_DIVERGENCE * n and own.all()
        return n * rel_entr(np.exp(logs) @ shares, own).sum() / divergence if resolved else 0.0

    # The ratio can change over tilts of order 1/n, both near 0 and near the tilt that cancels the field.
    sizes = np.geomspace(0.1 / n, 4 + model.beta, 60)
    grid = np.unique([centre + side * sizes for centre in (0, -model.beta * model.field[0]) for side in (1, -1)])
    place = int(np.argmax([ratio(tilt) for tilt in grid]))
    between = grid[max(place - 1, 0)], grid[min(place + 1, grid.size - 1)]
    tilt = max(grid[place], minimize_scalar(lambda tilt: -ratio(tilt), bounds=between).x, key=ratio)
    return ratio(tilt), np.full(n, tilt)
