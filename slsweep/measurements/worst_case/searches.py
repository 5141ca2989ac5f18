"""The searches of `[worst_case]`. Each bounds a supremum from below by an example, and from above where it can.

A tilt v multiplies the measure by exp(v·x). A pinning fixes some sites, and is written as a tilt that is ±inf there. A
witness is the worst tilt or pinning that was found, so its value is a lower bound on the supremum. ‖Cov‖ is the top
eigenvalue of the covariance, and η is the top eigenvalue of the correlation matrix minus 1. To score a candidate is to
compute or estimate one of these under its tilt. To screen it is to score it roughly, only so as to compare it with
others.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.limits import EXACT_PINNING_SITES, SEARCHED_SITES
from slsweep.measurements.worst_case import exact_search, sampled_search, starts
from slsweep.measurements.worst_case.exact_search import Quantity
from slsweep.measurements.worst_case.scoring import Limits, Scorer
from slsweep.models import SpinModel

# The guessed sets of free sites shrink by this factor. Once they are small enough to be solved, every size is tried.
_SHRINKING = 0.85
_SMALL_SET = 8
# `_SETS_A_SIZE` sets of each size are compared. After `_FRUITLESS_SIZES` sizes in a row without a gain, the search
# skips ahead to the small sets.
_SETS_A_SIZE = 4
_FRUITLESS_SIZES = 3
# Curie–Weiss has one pinning for each number of plus pins. If there are more than `_MOST_SYMMETRIC_PINNINGS`, only the
# `_BALANCED_PINNINGS` that leave the weakest field on the free sites are tried.
_MOST_SYMMETRIC_PINNINGS = 2048
_BALANCED_PINNINGS = 3


@dataclass
class Finding:
    """The two bounds on a worst-case quantity.

    `value` is the quantity at the `witness`, and `source` says how it was computed. `limit` bounds the worst case from
    the other side, and `proof` says why it holds. The defaults describe a model that is too large to search.
    """

    value: float = math.nan
    source: str = "too_large"
    witness: Reals | None = None
    limit: float = math.nan
    proof: str = "none"

    def cap(self, limit: float, proof: str) -> None:
        """Record the upper bound `limit` and its `proof`, unless a bound at least as tight is already recorded."""
        if not self.limit <= limit:
            self.limit = limit
            self.proof = proof


class _Screened(NamedTuple):
    """A candidate tilt, with rough limits on its value. They are NaN if its chains mixed too slowly."""

    limits: Limits
    tilt: Reals

    @property
    def value(self) -> float:
        """The middle of the limits, or 0 if they are NaN."""
        return np.nan_to_num(self.limits.middle)


def _screened(model: SpinModel, tilt: Reals, quantity: Quantity, scorer: Scorer) -> _Screened:
    """Estimate ‖Cov‖ or η of the model under a `tilt` roughly, just well enough to compare it with other tilts."""
    return _Screened(scorer.score(model, tilt, quantity, screening=True), tilt)


def _finding(limits: Limits, tilt: Reals) -> Finding:
    """Return a tilt as a witness to a supremum, with its value. That is its lower confidence limit, to be safe."""
    if math.isnan(limits.lower):
        return Finding(source="unconverged")
    return Finding(max(limits.lower, 0.0), "exact" if limits.is_exact else "sampled", tilt)


def _best(model: SpinModel, quantity: Quantity, candidates: list[_Screened], scorer: Scorer) -> Finding:
    """Return the finding for the best of the screened `candidates`.

    Up to three compete:

    - The best of those that were solved exactly.
    - The best of all, if it was sampled. It is scored again on new chains, since the largest of many noisy values is
      biased up.
    - The first candidate, if its chains were too slow to screen. Slow mixing suggests a large value.
    """
    converged = [each for each in candidates if each.limits.lower >= 0]  # the others have NaN
    ranked = sorted(converged, key=lambda each: -each.limits.middle)
    solved = [each for each in ranked if each.limits.is_exact]
    findings = [_finding(solved[0].limits, solved[0].tilt)] if solved else []
    finalists = ranked[:1]
    if candidates and math.isnan(candidates[0].limits.lower):
        finalists.append(candidates[0])
    for limits, tilt in finalists:
        if not limits.is_exact:
            findings.append(_finding(scorer.score(model, tilt, quantity), tilt))
    with_values = [finding for finding in findings if not math.isnan(finding.value)]
    return max(with_values, key=lambda finding: finding.value, default=Finding(source="unconverged"))


def is_unfrustrated(model: SpinModel) -> bool:
    """Say whether the model is an Ising ferromagnet, once some of its spins are reversed."""
    return not model.excludes_neighbours and (model.monotone_signs is not None or not model.level)


def _affords_exact_search(model: SpinModel, scorer: Scorer) -> bool:
    """Say whether the covariance can be computed exactly at each step of a search, so that none needs samples."""
    method = scorer.settings.method
    if method == "exact":
        return model.n <= SEARCHED_SITES and exact_search.evaluation_work(model, math.inf) < math.inf
    return method == "auto" and exact_search.evaluation_work(model) < math.inf


def worst_tilt(model: SpinModel, quantity: Quantity, scorer: Scorer) -> Finding:
    """Bracket the largest ‖Cov‖ or η over all tilts.

    Without frustration, zero field is the worst for both (Ding, Song and Sun), so scoring it gives both bounds.
    Otherwise a search gives only a lower bound.
    """
    if not is_unfrustrated(model):
        return searched_tilt(model, quantity, scorer) if model.n <= SEARCHED_SITES else Finding()
    tilt = starts.isolating_tilt(model, free=np.ones(model.n, bool))
    if not scorer.can_score(model, tilt):
        return Finding()
    limits = scorer.score(model, tilt, quantity)
    found = _finding(limits, tilt)
    found.cap(limits.upper, "theorem" if limits.is_exact else "measured")
    return found


def _isolated_sets(model: SpinModel, quantity: Quantity, scorer: Scorer) -> list[_Screened]:
    """Screen tilts that leave a set of strongly coupled sites free and in zero field, and pin all the others.

    The first set is that of all sites, and the sets then shrink. Once several sizes in a row have brought no gain, the
    remaining large sizes are skipped. The small sizes are always tried, since they are solved exactly and quickly.
    """
    all_sites = np.ones(model.n, bool)
    candidates = [_screened(model, starts.isolating_tilt(model, all_sites), quantity, scorer)]
    fruitless_sizes = 0
    for size in _shrinking_sizes(model.n):
        if size > _SMALL_SET and fruitless_sizes >= _FRUITLESS_SIZES:
            continue
        sets = starts.coupled_sets(model, size, scorer.rng)[:_SETS_A_SIZE]
        new = [_screened(model, starts.isolating_tilt(model, free), quantity, scorer) for free, _ in sets]
        if max(each.limits.middle for each in new) < max(each.value for each in candidates):
            fruitless_sizes += 1
        else:
            fruitless_sizes = 0
        candidates += new
    return candidates


def _shrinking_sizes(n: int) -> Iterator[int]:
    """Yield sizes below n that fall geometrically to `_SMALL_SET`, and then one by one to 1."""
    size = n
    while size > 1:
        size = math.floor(size * _SHRINKING) if size > _SMALL_SET else size - 1
        yield size


def searched_tilt(model: SpinModel, quantity: Quantity, scorer: Scorer) -> Finding:
    """Search for the tilt with the largest ‖Cov‖ or η.

    The first candidates are isolated sets of sites, and the untilted model. Gradient ascent starts from the best of
    them, and gives one more. A sampled ascent of an Ising model is skipped if it would start in zero field. The
    gradient vanishes there by symmetry, so it would follow only noise.
    """
    candidates = _isolated_sets(model, quantity, scorer)
    if candidates[0].tilt.any():  # otherwise the model has no field, and that first candidate is the untilted model
        candidates.append(_screened(model, np.zeros(model.n), quantity, scorer))
    best_first = [each.tilt for each in sorted(candidates, key=lambda each: -each.value)]
    # In an Ising model the other candidates cancel the field on their free sites. Only the untilted one can keep it.
    starts_in_a_field = not best_first[0].any() and not model.flip_symmetric
    if _affords_exact_search(model, scorer):
        free_sets = [np.isfinite(tilt) for tilt in best_first]
        ascended = exact_search.ascended_tilt(model, quantity, free_sets, scorer.rng)
        candidates.append(_screened(model, ascended, quantity, scorer))
    elif model.excludes_neighbours or starts_in_a_field:
        ascended = sampled_search.ascended_tilt(model, best_first[0], quantity, scorer)
        candidates.append(_screened(model, ascended, quantity, scorer))
    return _best(model, quantity, candidates, scorer)


def worst_pinning(model: SpinModel, pinned: int, scorer: Scorer) -> Finding:
    """Bound the largest η over all the ways to pin a given number of sites. That number is `pinned`.

    In the Curie–Weiss model only the number of plus pins matters, which makes the search one-dimensional. For any other
    small model, enumerating all pinnings gives the maximum, which is stored as the upper bound. A local search then
    looks for a pinning that attains it. A larger model gets only the local search, and so only a lower bound. Beyond
    `SEARCHED_SITES` sites nothing is searched, and both bounds are NaN.
    """
    if exact.by_magnetization(model) and scorer.settings.method != "sampled":
        return _symmetric_pinning(model, pinned, scorer)
    if model.n > SEARCHED_SITES:
        return Finding()
    if model.n > EXACT_PINNING_SITES or pinned >= model.n - 1:  # with at most one free site, η is 0
        return searched_pinning(model, pinned, scorer)
    largest = float(exact.eta_worst(model)[pinned])
    found = searched_pinning(model, pinned, scorer, target=largest)
    found.cap(largest, "exhaustive")
    return found


def searched_pinning(model: SpinModel, pinned: int, scorer: Scorer, target: float = math.nan) -> Finding:
    """Search for the pinning of `pinned` sites with the largest η, stopping early if it reaches a known `target`.

    The guesses leave strongly coupled sites free, and choose the pins so that their fields on those sites cancel. Where
    exact moments are cheap, the guesses are improved by flipping or moving one pin at a time. A lone free site has
    η = 0.
    """
    if pinned >= model.n - 1:
        any_pinning = np.where(np.arange(model.n) < pinned, -np.inf, 0.0)
        return Finding(value=0.0, source="exact", witness=any_pinning)
    sets = starts.coupled_sets(model, model.n - pinned, scorer.rng)
    if _affords_exact_search(model, scorer):
        guesses = [starts.balanced_pinning(model, free, mode, scorer.rng) for free, mode in sets]
        guesses = [exact_search.climbed_pinning(model, guesses, scorer.rng, target)]
    else:
        guesses = [starts.balanced_pinning(model, free, mode, scorer.rng) for free, mode in sets[:_SETS_A_SIZE]]
    return _best(model, "eta", [_screened(model, tilt, "eta", scorer) for tilt in guesses], scorer)


def _symmetric_pinning(model: Any, pinned: int, scorer: Scorer) -> Finding:
    """Bracket the largest η over pinnings of Curie–Weiss, where only the number of plus pins matters.

    Every number is tried, which gives both bounds. If there are too many, only those are tried that leave the least
    field on the free sites. These sites form a smaller Curie–Weiss model, so its η in zero field is then an upper
    bound.
    """
    sites = np.arange(model.n)

    def finding_at(plus_pins: int) -> Finding:
        """Return the η of the model with `plus_pins` sites pinned to plus, and the other pinned sites to minus."""
        tilt = np.zeros(model.n)
        tilt[:plus_pins] = np.inf
        tilt[plus_pins:pinned] = -np.inf
        return _finding(scorer.score(model, tilt, "eta"), tilt)

    plus_counts = np.arange(pinned + 1)
    tries_all = plus_counts.size <= _MOST_SYMMETRIC_PINNINGS
    if not tries_all:
        remaining_fields = model.field[0] + model.network.weight * (2 * plus_counts - pinned)
        plus_counts = np.argsort(np.abs(remaining_fields))[:_BALANCED_PINNINGS]
    found = max(map(finding_at, plus_counts.tolist()), key=lambda finding: finding.value)
    if tries_all:
        found.cap(found.value, "exhaustive")
    else:
        zero_field = starts.isolating_tilt(model, free=sites >= pinned)
        found.cap(scorer.score(model, zero_field, "eta").upper, "theorem")
    return found


def untilted_eta(model: SpinModel, scorer: Scorer) -> Finding:
    """Return the η of the model itself, as a finding whose witness is the zero tilt."""
    no_tilt = np.zeros(model.n)
    if model.n > SEARCHED_SITES and not scorer.can_score(model, no_tilt):
        return Finding()
    return _finding(scorer.score(model, no_tilt, "eta"), no_tilt)


def entropic_independence(model: SpinModel, eta: Finding, scorer: Scorer) -> Finding:
    """Bound the entropic independence constant from below, by searching over tilts.

    The constant is the supremum of Σ_i KL(ν_i‖μ_i)/KL(ν‖μ), where μ is the model, ν is a tilt of it, and ν_i and μ_i
    are their marginals at site i. As the tilt vanishes, the ratio can approach 1 + η, with the η of the untilted model
    that `eta` holds. So that value is returned unless the search finds a clearly larger one.

    No search is made if η could not be measured or the model is too large. An unfrustrated model in zero field needs
    none, since 1 + η is then the supremum. The caller adds the upper bound.
    """
    small_tilt_limit = Finding(1 + eta.value, eta.source, eta.witness)
    if eta.witness is None or (is_unfrustrated(model) and model.flip_symmetric):
        return small_tilt_limit
    source = "exact"
    if exact.by_magnetization(model) and scorer.settings.method != "sampled" and model.n > EXACT_PINNING_SITES:
        ratio, tilt = exact_search.uniform_entropic_independence(model)
    elif _affords_exact_search(model, scorer):
        ratio, tilt = exact_search.entropic_independence(model, scorer.rng)
    elif model.n <= SEARCHED_SITES:
        source = "sampled"
        ratio_to_beat = small_tilt_limit.value * (1 + scorer.settings.precision)
        ratio, tilt = sampled_search.entropic_independence(model, ratio_to_beat, scorer)
    else:
        return small_tilt_limit
    is_better = ratio > small_tilt_limit.value * (1 + exact_search.LEAST_GAIN)
    return Finding(ratio, source, tilt) if is_better else small_tilt_limit
