"""Searches for the worst tilt or pinning, on models whose moments can be computed exactly.

A tilt multiplies the measure μ by exp(v·x), and a pinning fixes some sites. A pinning is written as a tilt that is ±inf
at the pinned sites and 0 elsewhere. The searches maximise ‖Cov‖, the top eigenvalue of the covariance, or η, that of
the correlation matrix less 1, or the ratio that defines entropic independence.

Within this module a site is z = 0 or 1, and a tilt is given by the `odds` that it adds to each site's log odds.
Dividing those by the distance between the model's two site values gives v, which is what the searches return. The
marginals of a law are an array (site, 2) of each site's chances of 0 and of 1.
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
from slsweep.measurements.worst_case import starts, tilting
from slsweep.models import SpinModel
from slsweep.schemes import Observation, Scheme
from slsweep.schemes.pinning import Coordinate

Quantity = Literal["cov_norm", "eta"]

_ENUMERATED_SITES = 12
# The cost of one evaluation is counted in table rows of an elimination, with this much added for its overhead.
_OVERHEAD_WORK = 2e4
# A model is searched on exact moments if one evaluation costs at most `_MOST_WORK`. A whole search may spend
# `_SEARCH_WORK`.
_MOST_WORK = 3e6
_SEARCH_WORK = 1e8
# A search makes at most `_MOST_ASCENTS` ascents of `_STEPS` steps, half from guessed starts and half from random ones.
# With these, another optimiser gains under 1% on random models of up to 8 sites: see benchmarks/worst_case.py.
_STEPS = 60
_MOST_ASCENTS = 16
# A tilt may exceed the largest log odds that a site's neighbours can cancel by this much. The site is then nearly
# frozen, with a variance of about 1e-9.
_FROZEN_ODDS = 20
# Floors that keep logarithms and reciprocals finite.
_LEAST_VARIANCE = 1e-200
_LEAST_CHANCE = 1e-300
# A finite difference changes no site's log odds by more than this. Its relative error is about the square.
_DIFFERENCE_STEP = 1e-3
# A site's "freedom" at the start of an ascent is its variance, as a fraction of a free site's. A guessed start gives
# the sites that it freezes `_FROZEN_FREEDOM`. A random start draws each freedom between `_LEAST_FREEDOM` and 1.
_FROZEN_FREEDOM = 0.04
_LEAST_FREEDOM = 0.02
# A ratio whose divergence is below this has lost half of its digits, and stands for the limit of no tilt.
_LEAST_DIVERGENCE = 1e-7
# No start of the search for entropic independence adds more than this to a site's log odds, so that none overflows.
_LARGEST_START = 100
# Each start of that search gets this many steps before the best are chosen.
_TRIAL_STEPS = 6
# A ratio counts as larger than another if it gains this share, since less could be rounding.
LEAST_GAIN = 1e-7
# Up to `_BATCHED_SITES` sites, all neighbours of a pinning are solved together, and the search restarts `_RESTARTS`
# times. It may restart more often where it knows the value to reach, since it then stops as soon as it gets there.
_BATCHED_SITES = 16
_RESTARTS = 96
_RESTARTS_FOR_A_TARGET = 960


def evaluation_work(model: SpinModel, most: float = _MOST_WORK) -> float:
    """Estimate the cost of the covariance and its gradient at one tilt, in table rows of a variable elimination.

    This decides whether a model is searched on exact moments, and from how many starts. A small model is enumerated. A
    larger one pays for its eliminations and for a dense eigenproblem, and gets inf if either would cost more than
    `most`.
    """
    n = model.n
    if n <= _ENUMERATED_SITES:
        return _OVERHEAD_WORK / 4 + 2**n * n / 4  # one site of one state costs about a quarter of a row
    eigenproblem_work = n**3 / 100
    if eigenproblem_work >= most:
        return math.inf
    passes = 3 + n / 8  # three for the gradient's finite difference, and one for every eight columns of the covariance
    tree = elimination_tree(model, most / passes)
    if tree is None:
        return math.inf
    return 4 * _OVERHEAD_WORK + tree.work * passes + eigenproblem_work


class _EnumeratedLaw:
    """The moments of a tilted law. They are taken about the likeliest state, so that rare values keep their digits."""

    def __init__(self, states: Reals, log_weights: Reals) -> None:
        """Normalise the `log_weights` of the `states`, and find the marginals and each state's deviation from them."""
        likeliest = log_weights.argmax()
        weights = np.exp(log_weights - log_weights[likeliest])
        self.log_partition = log_weights[likeliest] + math.log(weights.sum())
        self._law = weights / weights.sum()
        self._centred = states - states[likeliest]
        mean_departure = self._law @ self._centred
        self._centred -= mean_departure
        chance_of_0 = (1 - states[likeliest]) - mean_departure
        chance_of_1 = states[likeliest] + mean_departure
        self.marginals = np.stack([chance_of_0, chance_of_1], axis=1)

    @cached_property
    def covariance(self) -> Reals:
        """The covariance matrix of the sites, coded as 0 and 1, as a weighted sum over all states."""
        return (self._centred.T * self._law) @ self._centred

    def variance_gradient(self, vector: Reals) -> Reals:
        """Return the gradient of Var(vector·z) in the odds, which is a third cumulant."""
        return (self._law * (self._centred @ vector) ** 2) @ self._centred


class _EliminatedLaw:
    """The moments of a tilted law, by variable elimination."""

    def __init__(self, model: SpinModel, odds: Reals) -> None:
        """Eliminate the tilted model. Its log Z leaves out the constant that depends on how the sites are coded."""
        self._model = model
        self._odds = odds
        self._elimination = exact.Elimination(tilting.with_tilt(model, odds / np.ptp(model.values)))
        self.marginals = self._elimination.marginals
        self.log_partition = self._elimination.log_partition - self._elimination.log_weight.constant

    @cached_property
    def covariance(self) -> Reals:
        """The covariance matrix of the sites, converted from the model's own values to 0 and 1."""
        return eliminated_moments(self._elimination, matrices=True).covariance / np.ptp(self._model.values) ** 2

    def variance_gradient(self, vector: Reals) -> Reals:
        """Return the gradient of Var(vector·z) in the odds, by finite differences.

        It equals the second derivative of the sites' means along the vector, since both are the same third derivative
        of log Z. Each site's difference is taken in the chance of its rarer value, which keeps more digits.
        """
        step = _DIFFERENCE_STEP / np.abs(vector).max()
        ahead = _EliminatedLaw(self._model, self._odds + step * vector)
        behind = _EliminatedLaw(self._model, self._odds - step * vector)
        second_derivatives = (ahead.marginals + behind.marginals - 2 * self.marginals) / step**2
        one_is_rarer = self.marginals[:, 1] < 0.5
        return np.where(one_is_rarer, second_derivatives[:, 1], -second_derivatives[:, 0])


def _tilted_laws(model: SpinModel) -> Callable[[Reals], Any]:
    """Return a function from a tilt's odds to the moments of the tilted model."""
    if model.n > _ENUMERATED_SITES:
        return lambda odds: _EliminatedLaw(model, odds)
    log_probabilities = exact.log_probabilities(model)
    possible = np.flatnonzero(log_probabilities != -np.inf)
    states = (exact.states(model, possible) > 0).astype(np.float64)
    log_probabilities = log_probabilities[possible]
    return lambda odds: _EnumeratedLaw(states, log_probabilities + states @ odds)


def _top_mode(law: Any, quantity: Quantity) -> tuple[float, Reals]:
    """Return the largest Var(u·z) and its vector u: with Σ u_i² = 1 for ‖Cov‖, or Σ u_i²·Var z_i = 1 for 1 + η."""
    covariance = np.nan_to_num(law.covariance)
    variances = np.maximum(covariance.diagonal(), _LEAST_VARIANCE)
    scale = variances**-0.5 if quantity == "eta" else np.ones_like(variances)
    values, vectors = np.linalg.eigh(scale[:, None] * covariance * scale)
    return max(values[-1], _LEAST_VARIANCE), scale * vectors[:, -1]


def _affordable_ascents(model: SpinModel) -> int:
    """Return how many gradient ascents of `_STEPS` steps the work allowed to one search pays for, and at least two."""
    affordable = _SEARCH_WORK / _STEPS / evaluation_work(model, most=math.inf)
    return int(np.clip(affordable, 2, _MOST_ASCENTS))


def _allowed_odds(model: SpinModel) -> Bounds:
    """Return the box in which an ascent seeks the odds. It is wide enough to freeze any site.

    A hardcore tilt may only lower the fugacities. For an Ising model the box is centred on the tilt that cancels the
    field. Its half-width is the largest log odds that a site's neighbours can contribute, plus `_FROZEN_ODDS`.
    """
    if model.excludes_neighbours:
        return Bounds(-_FROZEN_ODDS - np.maximum(model.site_log_odds, 0), np.zeros(model.n))
    value_gap = np.ptp(model.values)
    zero_field = value_gap * starts.cancelling_tilt(model, means=np.zeros(model.n))
    reach = _FROZEN_ODDS + value_gap * model.level * abs(model.network.csr).sum(axis=1)
    return Bounds(zero_field - reach, zero_field + reach)


def ascended_tilt(model: SpinModel, quantity: Quantity, free_sets: list[Mask], rng: np.random.Generator) -> Reals:
    """Maximise ‖Cov‖ or η over tilts by L-BFGS from several starts, and return the best tilt.

    Up to half of the starts leave one of the `free_sets` of sites free and nearly freeze the rest. In the others, each
    site is frozen to a random degree.
    """
    law_at = _tilted_laws(model)
    value_gap = np.ptp(model.values)
    box = _allowed_odds(model)

    def loss(odds: Reals) -> tuple[float, Reals]:
        """Return minus the logarithm of the top eigenvalue, and its gradient.

        The gradient of an eigenvalue is that of the variance along its eigenvector u, with u held fixed. For η that
        variance is divided by Σ u_i²·Var z_i, whose gradient is Cov times the vector of u_i²·(1 - 2·E z_i).
        """
        law = law_at(odds)
        eigenvalue, vector = _top_mode(law, quantity)
        gradient = law.variance_gradient(vector) / eigenvalue
        if quantity == "eta":
            gradient -= law.covariance @ (vector**2 * (law.marginals[:, 0] - law.marginals[:, 1]))
        return -math.log(eigenvalue), -np.nan_to_num(gradient)

    count = _affordable_ascents(model)
    freedoms = [np.where(free, 1.0, _FROZEN_FREEDOM) for free in free_sets[: count // 2]]
    freedoms += list(rng.uniform(_LEAST_FREEDOM, 1, (count - len(freedoms), model.n)))
    options = {"maxfun": _STEPS, "ftol": 1e-7, "gtol": 1e-6}
    ascents = []
    for freedom in freedoms:
        start = np.clip(value_gap * starts.soft_tilt(model, freedom, rng), box.lb, box.ub)
        ascents.append(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=box, options=options))
    return min(ascents, key=lambda ascent: ascent.fun).x / value_gap


def _entropic_starts(untilted: Any, random_starts: int, rng: np.random.Generator) -> list[Reals]:
    """Return the odds from which to search for entropic independence, given the moments of the untilted law.

    Small tilts do best along the eigenvector of η, so the first starts lie along it, both ways and at several lengths.
    The next gives each site even odds as if it were alone. The rest are random, some mild and some strong.
    """
    _, mode = _top_mode(untilted, "eta")
    largest_entry = np.abs(mode).max()
    variances = untilted.marginals.prod(axis=1)
    weighted_norm = np.sqrt(mode**2 @ variances)
    guesses = [side * length * mode / largest_entry for length in (0.3, 1.5, 6) for side in (1, -1)]
    guesses += [side * length * mode / weighted_norm for length in (1, 3) for side in (1, -1)]
    guesses.append(np.log(untilted.marginals[:, 0] / untilted.marginals[:, 1]))
    guesses += list(rng.standard_normal((random_starts, mode.size)) * rng.choice([2, 6], (random_starts, 1)))
    return [odds.clip(-_LARGEST_START, _LARGEST_START) for odds in guesses]


def _entropic_step(law: Any, untilted: Any, odds: Reals) -> tuple[float, Reals]:
    """Return the ratio Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) of the `law` ν that the `odds` give, and better odds to try next.

    At a maximum with the ratio r, each site's odds equal the change of its marginal log odds, divided by r. The next
    odds are the right side of that equation. The ratio is given as 0 if rounding would decide it.
    """
    divergence = odds @ law.marginals[:, 1] - law.log_partition + untilted.log_partition  # KL(ν‖μ)
    if not divergence > _LEAST_DIVERGENCE * (1 + np.abs(odds).sum()):
        return 0.0, odds
    ratio = rel_entr(law.marginals, untilted.marginals).sum() / divergence
    log_changes = np.log(np.maximum(law.marginals, _LEAST_CHANCE) / untilted.marginals)
    log_odds_changes = log_changes[:, 1] - log_changes[:, 0]
    return ratio, log_odds_changes / max(ratio, 1)


def entropic_independence(model: SpinModel, rng: np.random.Generator) -> tuple[float, Reals]:
    """Search over tilts ν for the largest Σ_i KL(ν_i‖μ_i)/KL(ν‖μ), and return that ratio and its tilt.

    It repeats `_entropic_step`. That never lowers the ratio r, since each step maximises a lower bound on the numerator
    less r times the denominator. All the starts get a few steps, and the best few then get many.
    """
    law_at = _tilted_laws(model)
    untilted = law_at(np.zeros(model.n))
    best_ratio = 0.0
    best_odds = np.zeros(model.n)
    if not (untilted.marginals > 0).all():  # a site so frozen that a divergence from it overflows
        return best_ratio, best_odds

    def iterated(ratio: float, odds: Reals, steps: int) -> tuple[float, Reals]:
        """Take steps while they gain, keeping the best point seen. Return the last ratio and the odds to try next."""
        nonlocal best_ratio, best_odds
        for _ in range(steps):
            previous_ratio = ratio
            ratio, next_odds = _entropic_step(law_at(odds), untilted, odds)
            if ratio > best_ratio:
                best_ratio = ratio
                best_odds = odds
            odds = next_odds
            if ratio < previous_ratio * (1 + LEAST_GAIN):
                break
        return ratio, odds

    def best_first(candidates: list[tuple[float, Reals]]) -> list[tuple[float, Reals]]:
        """Sort pairs of a ratio and the odds to try next, the largest ratio first."""
        return sorted(candidates, key=lambda candidate: -candidate[0])

    count = _affordable_ascents(model)
    candidates = [_entropic_step(law_at(odds), untilted, odds) for odds in _entropic_starts(untilted, 3 * count, rng)]
    candidates = [iterated(ratio, odds, _TRIAL_STEPS) for ratio, odds in best_first(candidates)]
    for ratio, odds in best_first(candidates)[: count // 2]:
        iterated(ratio, odds, 5 * _STEPS)
    return best_ratio, best_odds / np.ptp(model.values)


def _neighbours(model: SpinModel, pinning: Reals) -> Reals:
    """Return the feasible pinnings, one to a row, that flip one pin, or that free one site and pin another."""
    pinned = np.flatnonzero(pinning)
    free = np.flatnonzero(pinning == 0)
    flips = np.tile(pinning, (pinned.size, 1))
    flips[np.arange(pinned.size), pinned] *= -1

    # There is a swap for every choice of the site to free, the site to pin, and the value of the new pin.
    to_free, to_pin, new_pin = (axis.ravel() for axis in np.meshgrid(pinned, free, [-np.inf, np.inf]))
    swaps = np.tile(pinning, (to_free.size, 1))
    swaps[np.arange(len(swaps)), to_free] = 0
    swaps[np.arange(len(swaps)), to_pin] = new_pin

    neighbours = np.vstack([flips, swaps])
    if not model.excludes_neighbours:
        return neighbours
    occupied = (neighbours > 0).T.astype(np.float64)  # (site, pinning)
    occupies_an_edge = (occupied * model.network.times(occupied)).any(axis=0)
    return neighbours[~occupies_an_edge]


def _etas(scheme: Scheme, pinnings: Reals) -> Reals:
    """Return the exact η under each row of `pinnings`, or 0 where no site is free or η cannot be resolved.

    `scheme` is the model's coordinate localization, which solves many pinnings of a small model together.
    """
    model = scheme.model
    if model.n <= _BATCHED_SITES:
        observed = Observation(progress=0.0, states=tilting.pinned_values(model, pinnings), pins=pinnings != 0)
        return np.nan_to_num(scheme.posteriors(observed).eta)
    pinned_models = (tilting.tilted_model(model, pinning)[0] for pinning in pinnings)
    return np.nan_to_num([exact.moments(pinned).eta if pinned else 0.0 for pinned in pinned_models])


def _climbed(scheme: Scheme, pinning: Reals, rng: np.random.Generator) -> tuple[float, Reals]:
    """Move to the neighbouring pinning of largest η again and again, and return the last η and the last pinning.

    A small model tries all the neighbours, and stops at a local maximum. A larger one tries a random few at each step,
    so a step without gain does not end its climb.
    """
    model = scheme.model
    tries_all = model.n <= _BATCHED_SITES
    eta = _etas(scheme, pinning[None])[0]
    for _ in range(_STEPS if tries_all else _affordable_ascents(model)):
        neighbours = _neighbours(model, pinning)
        if not tries_all:
            neighbours = rng.permutation(neighbours)[: _STEPS // 2]
        etas = _etas(scheme, neighbours) if len(neighbours) else np.zeros(1)
        if etas.max() > eta + 1e-12:  # a smaller gain is rounding
            eta = etas.max()
            pinning = neighbours[etas.argmax()]
        elif tries_all:
            break
    return eta, pinning


def climbed_pinning(
    model: SpinModel, guesses: list[Reals], rng: np.random.Generator, target: float = math.nan
) -> Reals:
    """Maximise η over pinnings by hill climbing, and return the best pinning found.

    Each move flips one pin or moves it to a free site, so the number of pinned sites stays that of the `guesses`. On a
    large model there is one climb, from the best guess. On a small one the search restarts from each guess, and then
    from random pinnings, every second of which keeps the pinned sites of the best so far (see `_redrawn`). `target` is
    the true maximum of η if an exhaustive search has given it, and the search stops on reaching it.
    """
    if model.n > _BATCHED_SITES:
        climbs = 1
    elif math.isnan(target):
        climbs = _RESTARTS
    else:
        climbs = _RESTARTS_FOR_A_TARGET
    scheme = Coordinate(model)  # coordinate localization, used here only to compute η under many pinnings at once
    guesses = [guesses[k] for k in np.argsort(-_etas(scheme, np.array(guesses)))]
    best_eta = -1.0
    best_pinning = guesses[0]
    for climb in range(climbs):
        if climb < len(guesses):
            start = guesses[climb]
        else:
            start = _redrawn(model, best_pinning, same_sites=climb % 2 == 0, rng=rng)
        eta, pinning = _climbed(scheme, start, rng)
        if eta > best_eta:
            best_eta = eta
            best_pinning = pinning
        if best_eta >= target - 1e-9:  # never true for a target of NaN
            break
    return best_pinning


def _redrawn(model: SpinModel, pinning: Reals, same_sites: bool, rng: np.random.Generator) -> Reals:
    """Return a random feasible pinning of the same sites, or of as many random sites.

    In a hardcore model the new pins are all empty, so the sites are always drawn anew.
    """
    pins = pinning != 0
    if model.excludes_neighbours:
        return np.where(rng.permutation(pins), -np.inf, 0.0)
    values = rng.choice([-np.inf, np.inf], model.n)
    return np.where(pins if same_sites else rng.permutation(pins), values, 0.0)


def uniform_entropic_independence(model: Any) -> tuple[float, Reals]:
    """Maximise Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) for Curie–Weiss, over tilts ν that are the same at every site.

    Such a tilt depends only on the number of plus spins, so any size can be summed. The best point of a grid is refined
    between its neighbours. Returns the ratio and the tilt.
    """
    n = model.n
    magnetization = Magnetization(model)
    share_of_plus = magnetization.plus / n
    # A site's chances of minus and of plus, given each number of plus spins.
    conditional_marginals = np.stack([1 - share_of_plus, share_of_plus], axis=1)
    untilted_marginal = magnetization.law @ conditional_marginals

    def ratio(tilt: float) -> float:
        """Return the ratio at a uniform tilt, or 0 if rounding would decide it."""
        log_tilted = log_softmax(magnetization.log_law + tilt * magnetization.total)
        tilted = np.exp(log_tilted)
        divergence = tilted @ (log_tilted - magnetization.log_law)
        if not (divergence > _LEAST_DIVERGENCE * n and untilted_marginal.all()):
            return 0.0
        return n * rel_entr(tilted @ conditional_marginals, untilted_marginal).sum() / divergence

    # The ratio can change over tilts of order 1/n, both near 0 and near the tilt that cancels the field. So the grid is
    # geometric around both, out to a tilt that overcomes the couplings and freezes the spins.
    offsets = np.geomspace(0.1 / n, 4 + model.beta, 60)
    centres = 0, -model.beta * model.field[0]
    grid = np.unique([centre + side * offsets for centre in centres for side in (1, -1)])
    best = int(np.argmax([ratio(tilt) for tilt in grid]))
    neighbours = grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)]
    refined = minimize_scalar(lambda tilt: -ratio(tilt), bounds=neighbours).x
    tilt = max(grid[best], refined, key=ratio)
    return ratio(tilt), np.full(n, tilt)
