"""One search for each quantity of `[worst_case]`, which finds a witness and what it can of the proved limit.

A tilt v multiplies the measure by exp(v·x). A pinning fixes some sites, and is written as a tilt that is ±inf there. A
witness is the worst tilt or pinning that was found, so its value is a lower end for the supremum. ‖Cov‖ is the top
eigenvalue of the covariance, and η is that of the correlation matrix, less 1. To screen a candidate is to score it
roughly, only so as to compare it with others.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.limits import EXACT_PINNING_SITES, SEARCHED_SITES
from slsweep.measurements.worst_case import exact_search, starts
from slsweep.measurements.worst_case.exact_search import Quantity
from slsweep.measurements.worst_case.scoring import Limits, Scorer
from slsweep.models import SpinModel

# The guessed sets of free sites shrink by this factor. Once they are small enough to be solved, every size is tried.
_SHRINKING = 0.85
_SMALL_SET = 8
# So many sets of each size are compared. Larger sets are left after so many sizes in a row that brought no gain.
_SETS_A_SIZE = 4
_FRUITLESS_SIZES = 3
# Curie–Weiss has one pinning for each number of plus pins. Beyond so many, only the best balanced ones are tried.
_MOST_SYMMETRIC_PINNINGS = 2048


@dataclass
class Finding:
    """A bracket: a witness's `value` with its `source`, and the other end `limit` with its `proof`.

    The defaults describe a model that is too large to search.
    """

    value: float = math.nan
    source: str = "too_large"
    witness: Reals | None = None
    limit: float = math.nan
    proof: str = "none"


def _finding(limits: Limits, tilt: Reals) -> Finding:
    """Return the finding for a scored tilt. Its value is the lower confidence limit, which errs on the safe side."""
    if math.isnan(limits.lower):
        return Finding(source="unconverged")
    return Finding(max(limits.lower, 0.0), "exact" if limits.is_exact else "sampled", tilt)


def _best(model: SpinModel, quantity: Quantity, screened: list[tuple[Limits, Reals]], scorer: Scorer) -> Finding:
    """Return the finding for the best of the `screened` tilts.

    The largest of many noisy values is biased up, so a sampled winner is scored again on new chains. The first
    candidate is scored in full too if its chains were too slow to screen, since slow mixing suggests a large value.
    """
    rated = sorted((pair for pair in screened if pair[0].lower >= 0), key=lambda pair: -pair[0].middle)
    found = [_finding(*pair) for pair in rated if pair[0].is_exact][:1]
    again = rated[:1] + [pair for pair in screened[:1] if math.isnan(pair[0].lower)]
    for tilt in (tilt for limits, tilt in again if not limits.is_exact):
        found.append(_finding(scorer.score(model, tilt, quantity), tilt))
    return max(found, key=lambda finding: np.nan_to_num(finding.value, nan=-1), default=Finding(source="unconverged"))


def is_unfrustrated(model: SpinModel) -> bool:
    """Say whether the model is an Ising ferromagnet, once some of its spins are reversed."""
    return not model.excludes_neighbours and (model.monotone_signs is not None or not model.level)


def _is_exact(model: SpinModel, scorer: Scorer) -> bool:
    """Say whether a search can afford exact moments at every step."""
    method = scorer.settings.method
    if method == "exact":
        return model.n <= SEARCHED_SITES and exact_search.evaluation_work(model, math.inf) < math.inf
    return method == "auto" and exact_search.evaluation_work(model) < math.inf


def worst_tilt(model: SpinModel, quantity: Quantity, scorer: Scorer) -> Finding:
    """Bracket the largest ‖Cov‖ or η over all tilts.

    Without frustration, zero field is the worst for both (Ding, Song and Sun), so scoring it gives both ends. Otherwise
    a search gives the lower end only.
    """
    if not is_unfrustrated(model):
        return searched_tilt(model, quantity, scorer) if model.n <= SEARCHED_SITES else Finding()
    tilt = starts.isolating_tilt(model, np.ones(model.n, bool))
    if not scorer.can_score(model, tilt):
        return Finding()
    limits = scorer.score(model, tilt, quantity)
    found = _finding(limits, tilt)
    found.limit, found.proof = limits.upper, "theorem" if limits.is_exact else "measured"
    return found


def searched_tilt(model: SpinModel, quantity: Quantity, scorer: Scorer) -> Finding:
    """Search for the tilt with the largest ‖Cov‖ or η.

    The first candidates leave ever smaller sets of strongly coupled sites free, in zero field, and pin all others. The
    untilted model is one too. Gradient ascent then starts from the best of them.
    """
    n, is_exact = model.n, _is_exact(model, scorer)

    def screen(tilt: Reals) -> tuple[Limits, Reals]:
        return scorer.score(model, tilt, quantity, screening=True), tilt

    screened = [screen(starts.isolating_tilt(model, np.ones(n, bool)))]
    size, misses = n, 0
    while (size := math.floor(size * _SHRINKING) if size > _SMALL_SET else size - 1) >= 1:
        if size > _SMALL_SET and misses >= _FRUITLESS_SIZES:
            continue
        best = max(np.nan_to_num(limits.middle) for limits, _ in screened)
        sets = starts.coupled_sets(model, size, scorer.rng)[:_SETS_A_SIZE]
        screened += [screen(starts.isolating_tilt(model, free)) for free, _ in sets]
        misses = misses + 1 if max(limits.middle for limits, _ in screened[-len(sets) :]) < best else 0
    if screened[0][1].any():
        screened.append(screen(np.zeros(n)))
    rated = [tilt for limits, tilt in sorted(screened, key=lambda pair: -np.nan_to_num(pair[0].middle))]
    if is_exact:
        ascended = exact_search.ascended_tilts(model, quantity, [np.isfinite(tilt) for tilt in rated], scorer.rng)
        screened.append(screen(ascended[0]))
    elif model.excludes_neighbours or (not rated[0].any() and not model.flip_symmetric):
        # In zero field the gradient of an Ising model vanishes by symmetry, so there it would follow only noise.
        screened.append(screen(scorer.ascended(model, rated[0], quantity)))
    return _best(model, quantity, screened, scorer)


def worst_pinning(model: SpinModel, pinned: int, scorer: Scorer) -> Finding:
    """Bracket the largest η over all pinnings of `pinned` sites.

    For a small model an exhaustive search gives the value, and a local search then looks for a pinning that attains it.
    """
    if exact.by_magnetization(model) and scorer.settings.method != "sampled":
        return _symmetric_pinning(model, pinned, scorer)
    if model.n > SEARCHED_SITES:
        return Finding()
    if model.n > EXACT_PINNING_SITES or pinned >= model.n - 1:
        return searched_pinning(model, pinned, scorer)
    largest = float(exact.eta_worst(model)[pinned])
    found = searched_pinning(model, pinned, scorer, largest)
    found.limit, found.proof = largest, "exhaustive"
    return found


def searched_pinning(model: SpinModel, pinned: int, scorer: Scorer, target: float = math.nan) -> Finding:
    """Search for the pinning of `pinned` sites with the largest η, stopping early if it reaches a known `target`.

    The guesses leave strongly coupled sites free, and choose the pins so that their fields on those sites cancel. Where
    exact moments are cheap, the guesses are improved by single changes. A lone free site has η = 0.
    """
    if pinned >= model.n - 1:
        return Finding(0.0, "exact", np.where(np.arange(model.n) < pinned, -np.inf, 0.0))
    sets = starts.coupled_sets(model, model.n - pinned, scorer.rng)
    if _is_exact(model, scorer):
        guesses = [starts.balanced_pinning(model, *each, scorer.rng) for each in sets]
        guesses = [exact_search.climbed_pinning(model, guesses, scorer.rng, target)]
    else:
        guesses = [starts.balanced_pinning(model, *each, scorer.rng) for each in sets[:_SETS_A_SIZE]]
    return _best(model, "eta", [(scorer.score(model, tilt, "eta", screening=True), tilt) for tilt in guesses], scorer)


def _symmetric_pinning(model: Any, pinned: int, scorer: Scorer) -> Finding:
    """Bracket the largest η over pinnings of Curie–Weiss, where only the number of plus pins matters.

    Every number is tried or, if there are too many, the three that leave the least field on the free sites.
    """
    counts = np.arange(pinned + 1)
    fields = np.abs(model.field[0] + model.network.weight * (2 * counts - pinned))
    exhaustive = counts.size <= _MOST_SYMMETRIC_PINNINGS
    sites = np.arange(model.n)
    pinnings = (
        np.where(sites < pinned, np.where(sites < plus, np.inf, -np.inf), 0.0)
        for plus in (counts if exhaustive else np.argsort(fields)[:3])
    )
    found = max((_finding(scorer.score(model, tilt, "eta"), tilt) for tilt in pinnings), key=lambda each: each.value)
    if exhaustive:
        found.limit, found.proof = found.value, "exhaustive"
    else:  # the free sites are a smaller Curie–Weiss model, for which zero field is the worst
        free = starts.isolating_tilt(model, sites >= pinned)
        found.limit, found.proof = scorer.score(model, free, "eta").upper, "theorem"
    return found


def entropic_independence(model: SpinModel, scorer: Scorer) -> tuple[Finding, Finding]:
    """Search for the supremum of Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) over tilts ν. Return its finding, and that of the model's η.

    The ratio tends to 1 + η as the tilt vanishes, so that is the value unless a search beats it by more than rounding.
    """
    if model.n > SEARCHED_SITES and not scorer.can_score(model, np.zeros(model.n)):
        return Finding(), Finding()
    untilted_eta = _finding(scorer.score(model, np.zeros(model.n), "eta"), np.zeros(model.n))
    found = Finding(1 + untilted_eta.value, untilted_eta.source, untilted_eta.witness)
    if untilted_eta.witness is None or (
        is_unfrustrated(model) and model.flip_symmetric
    ):  # there 1 + η is also the upper end
        return found, untilted_eta
    if exact.by_magnetization(model) and scorer.settings.method != "sampled" and model.n > EXACT_PINNING_SITES:
        ratio, tilt, source = *exact_search.uniform_entropic_independence(model), "exact"
    elif _is_exact(model, scorer):
        ratio, tilt, source = *exact_search.entropic_independence(model, scorer.rng), "exact"
    elif model.n <= SEARCHED_SITES:
        ratio, tilt, source = (
            *scorer.entropic_independence(model, found.value * (1 + scorer.settings.precision)),
            "sampled",
        )
    else:
        return found, untilted_eta
    return (Finding(ratio, source, tilt) if ratio > found.value * (1 + 1e-7) else found), untilted_eta
