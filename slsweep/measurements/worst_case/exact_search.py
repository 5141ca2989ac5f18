"""Searches for the worst tilt or pinning, on models whose moments can be computed exactly.

A tilt multiplies the measure μ by exp(v·x), and a pinning fixes some sites. A pinning is written as a tilt that is ±inf
at the pinned sites and 0 elsewhere. The searches maximise ‖Cov‖, the top eigenvalue of the covariance, or η, that of
the correlation matrix less 1, or the ratio that defines entropic independence.

Within this module a site is z = 0 or 1, and a tilt is given by the `odds` that it adds to each site's log odds.
Dividing those by the distance between the model's two site values gives v, which is what the searches return.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.optimize import Bounds, minimize, minimize_scalar
from scipy.special import log_softmax, rel_entr

from slsweep import exact
from slsweep.aliases import Mask, Reals
from slsweep.exact.curie_weiss import Magnetization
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
_LEAST_VARIANCE = 1e-200  # a floor that keeps logarithms and reciprocals finite
# A start for an ascent leaves a site that it freezes this share of a free site's variance. Random starts draw each
# site's share between the second figure and 1.
_FROZEN_FREEDOM = 0.04
_LEAST_FREEDOM = 0.02
# A ratio whose divergence is below this has lost half of its digits, and stands for the limit of no tilt.
_LEAST_DIVERGENCE = 1e-7
# Up to this size all neighbours of a pinning are solved together, and the search restarts so many times.
_BATCHED_SITES = 16
_RESTARTS = 96


def evaluation_work(model: SpinModel, most: float = _MOST_WORK) -> float:
    """Return the cost of the covariance and its gradient at one tilt, in table rows of a variable elimination.

    A small model is enumerated. A larger one pays for its eliminations and for a dense eigenproblem, and gets inf if
    either would cost more than `most`.
    """
    n = model.n
    if n <= _ENUMERATED_SITES:
        return _OVERHEAD_WORK / 4 + 2**n * n / 4
    tree = elimination_tree(model, most / (3 + n / 8)) if n**3 / 100 < most else None
    return math.inf if tree is None else 4 * _OVERHEAD_WORK + tree.work * (3 + n / 8) + n**3 / 100


class _EnumeratedLaw:
    """The moments of a tilted law. They are taken about the likeliest state, so that rare values keep their digits."""

    def __init__(self, states: Reals, log_weights: Reals) -> None:
        """Normalise the `log_weights` of the `states`, and find `marginals`: each site's chances of 0 and of 1."""
        likeliest = log_weights.argmax()
        weights = np.exp(log_weights - log_weights[likeliest])
        self.log_partition = log_weights[likeliest] + math.log(weights.sum())
        self._law = weights / weights.sum()
        self._centred = states - states[likeliest]
        shift = self._law @ self._centred
        self._centred -= shift
        self.marginals = np.stack([(1 - states[likeliest]) - shift, states[likeliest] + shift], axis=1)

    @cached_property
    def covariance(self) -> Reals:
        return (self._centred.T * self._law) @ self._centred

    def variance_gradient(self, vector: Reals) -> Reals:
        """Return the gradient of Var(vector·z) in the odds, which is a third cumulant."""
        return (self._law * (self._centred @ vector) ** 2) @ self._centred


class _EliminatedLaw:
    """The moments of a tilted law, by variable elimination."""

    def __init__(self, model: SpinModel, odds: Reals) -> None:
        self._model, self._odds = model, odds
        self._elimination = exact.Elimination(starts.with_tilt(model, odds / np.ptp(model.values)))
        self.marginals = self._elimination.marginals
        self.log_partition = self._elimination.log_partition - self._elimination.log_weight.constant

    @cached_property
    def covariance(self) -> Reals:
        return eliminated_moments(self._elimination, matrices=True).covariance / np.ptp(self._model.values) ** 2

    def variance_gradient(self, vector: Reals) -> Reals:
        """Return the gradient of Var(vector·z) in the odds, by finite differences.

        It equals the second derivative of the sites' means along the vector, since both are the same third derivative
        of log Z. Each site's difference is taken in the chance of its rarer value, which keeps more digits.
        """
        step = 1e-3 / np.abs(vector).max()
        ahead, behind = (_EliminatedLaw(self._model, self._odds + side * step * vector) for side in (1, -1))
        lower, upper = ((ahead.marginals + behind.marginals - 2 * self.marginals) / step**2).T
        return np.where(self.marginals[:, 1] < 0.5, upper, -lower)


def _tilted_laws(model: SpinModel) -> Callable[[Reals], Any]:
    """Return a function from a tilt's odds to the moments of the tilted model."""
    if model.n > _ENUMERATED_SITES:
        return lambda odds: _EliminatedLaw(model, odds)
    log_probabilities = exact.log_probabilities(model)
    possible = np.flatnonzero(log_probabilities != -np.inf)
    states, log_probabilities = (exact.states(model, possible) > 0).astype(np.float64), log_probabilities[possible]
    return lambda odds: _EnumeratedLaw(states, log_probabilities + states @ odds)


def _top_mode(law: Any, quantity: Quantity) -> tuple[float, Reals]:
    """Return the largest Var(u·z) and its vector u: with Σ u_i² = 1 for ‖Cov‖, or Σ u_i²·Var z_i = 1 for 1 + η."""
    covariance = np.nan_to_num(law.covariance)
    scale = np.maximum(covariance.diagonal(), _LEAST_VARIANCE) ** (-0.5 if quantity == "eta" else 0)
    values, vectors = np.linalg.eigh(scale[:, None] * covariance * scale)
    return max(values[-1], _LEAST_VARIANCE), scale * vectors[:, -1]


def _ascents(model: SpinModel) -> int:
    """Return the number of gradient ascents that a search can afford on this model."""
    return int(np.clip(_SEARCH_WORK / _STEPS / evaluation_work(model, math.inf), 2, _MOST_ASCENTS))


def ascended_tilts(model: SpinModel, quantity: Quantity, sets: list[Mask], rng: Any) -> list[Reals]:
    """Maximise the quantity over tilts by L-BFGS from several starts, and return the local maxima, the best first.

    Up to half of the starts leave one of the `sets` of sites free and nearly freeze the rest, and the others are
    random. Hardcore tilts may only lower the fugacities. The gradient of a top eigenvalue is that of the variance along
    its eigenvector, with the vector held fixed.
    """
    laws, value_gap = _tilted_laws(model), np.ptp(model.values)

    def loss(odds: Reals) -> tuple[float, Reals]:
        """Return minus the logarithm of the top eigenvalue, and its gradient."""
        law = laws(odds)
        value, vector = _top_mode(law, quantity)
        gradient = law.variance_gradient(vector) / value
        if quantity == "eta":  # the variances in the denominator change too
            gradient -= law.covariance @ (vector**2 * (law.marginals[:, 0] - law.marginals[:, 1]))
        return -math.log(value), -np.nan_to_num(gradient)

    if model.excludes_neighbours:
        limits = Bounds(-_FROZEN_ODDS - np.maximum(model.site_log_odds, 0), np.zeros(model.n))
    else:
        zero_field = value_gap * starts.cancelling_tilt(model, np.zeros(model.n))
        reach = _FROZEN_ODDS + value_gap * model.level * abs(model.network.csr).sum(axis=1)
        limits = Bounds(zero_field - reach, zero_field + reach)
    count = _ascents(model)
    freedoms = [np.where(free, 1.0, _FROZEN_FREEDOM) for free in sets[: count // 2]]
    freedoms += list(rng.uniform(_LEAST_FREEDOM, 1, (count - len(freedoms), model.n)))
    found = []
    for freedom in freedoms:
        start = np.clip(value_gap * starts.soft_tilt(model, freedom, rng), limits.lb, limits.ub)
        options = {"maxfun": _STEPS, "ftol": 1e-7, "gtol": 1e-6}
        found.append(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options=options))
    return [each.x / value_gap for each in sorted(found, key=lambda each: each.fun)]


def entropic_independence(model: SpinModel, rng: np.random.Generator) -> tuple[float, Reals]:
    """Search over tilts ν for the largest Σ_i KL(ν_i‖μ_i)/KL(ν‖μ), and return that ratio and its tilt.

    At a maximum with the ratio r, the tilt's odds are the changes of the sites' marginal log odds, divided by r.
    Iterating that equation never lowers the ratio, since each step maximises a lower bound on the numerator less r
    times the denominator.

    The starts are multiples of η's eigenvector in both directions, the tilt that cancels each site's marginal log odds,
    and random tilts. All get a few steps, and the best few then get many.
    """
    laws, n = _tilted_laws(model), model.n
    untilted = laws(np.zeros(n))
    best, witness = 0.0, np.zeros(n)
    if not (untilted.marginals > 0).all():  # a site so frozen that a divergence from it overflows
        return best, witness

    def ratio_and_next(odds: Reals) -> tuple[float, Reals]:
        """Return the ratio at a tilt, or 0 if rounding would decide it, and the next tilt of the iteration."""
        law = laws(odds)
        divergence = odds @ law.marginals[:, 1] - law.log_partition + untilted.log_partition
        if not divergence > _LEAST_DIVERGENCE * (1 + np.abs(odds).sum()):
            return 0.0, odds
        ratio = rel_entr(law.marginals, untilted.marginals).sum() / divergence
        lower, upper = np.log(np.maximum(law.marginals, 1e-300) / untilted.marginals).T
        return ratio, (upper - lower) / max(ratio, 1)

    mode = _top_mode(untilted, "eta")[1]
    guesses = [side * size * mode / np.abs(mode).max() for size in (0.3, 1.5, 6) for side in (1, -1)]
    guesses += [
        side * size * mode / np.sqrt(mode**2 @ untilted.marginals.prod(axis=1)) for size in (1, 3) for side in (1, -1)
    ]
    guesses.append(np.log(untilted.marginals[:, 0] / untilted.marginals[:, 1]))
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
    """Return the feasible pinnings, one to a row, that flip one pin, or that free one site and pin another."""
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
    """Climb by single changes from the `guesses` and from random pinnings, and return the pinning of largest η.

    A small model is `batched`: each step solves all the neighbouring pinnings together, and the climb is restarted many
    times. A larger one climbs once from the best guess, and tries a random choice of neighbours at each step. Where an
    exhaustive search has given the `target`, the restarts go on, within a limit, until one reaches it.
    """
    batched, scheme = model.n <= _BATCHED_SITES, make_scheme("coordinate", model)
    assert scheme is not None

    def etas(pinnings: Reals) -> Reals:
        """Return the exact η of each pinning, or 0 where it cannot be resolved."""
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
    """Return a random feasible pinning of the same sites, or of as many other sites.

    In a hardcore model the new pins are all empty, so only new sites can make the pinning differ.
    """
    values = -np.inf if model.excludes_neighbours else rng.choice([-np.inf, np.inf], model.n)
    pins = pinning != 0
    return np.where(pins if same_sites and not model.excludes_neighbours else rng.permutation(pins), values, 0.0)


def uniform_entropic_independence(model: Any) -> tuple[float, Reals]:
    """Maximise Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) for Curie–Weiss, over tilts ν that are the same at every site.

    Such a tilt depends only on the number of plus spins, so any size can be summed. The best point of a grid is refined
    between its neighbours. Returns the ratio and the tilt.
    """
    chain, n = Magnetization(model), model.n
    shares = np.stack([1 - chain.plus / n, chain.plus / n], axis=1)
    untilted_marginal = chain.law @ shares

    def ratio(tilt: float) -> float:
        """Return the ratio at a uniform tilt, or 0 if rounding would decide it."""
        log_tilted = log_softmax(chain.log_law + tilt * chain.total)
        divergence = np.exp(log_tilted) @ (log_tilted - chain.log_law)
        resolved = divergence > _LEAST_DIVERGENCE * n and untilted_marginal.all()
        return n * rel_entr(np.exp(log_tilted) @ shares, untilted_marginal).sum() / divergence if resolved else 0.0

    # The ratio can change over tilts of order 1/n, both near 0 and near the tilt that cancels the field.
    sizes = np.geomspace(0.1 / n, 4 + model.beta, 60)
    grid = np.unique([centre + side * sizes for centre in (0, -model.beta * model.field[0]) for side in (1, -1)])
    best = int(np.argmax([ratio(tilt) for tilt in grid]))
    between = grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)]
    tilt = max(grid[best], minimize_scalar(lambda tilt: -ratio(tilt), bounds=between).x, key=ratio)
    return ratio(tilt), np.full(n, tilt)
