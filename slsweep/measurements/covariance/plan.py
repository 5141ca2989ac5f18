"""Choose how to compute `[covariance]` for a spin model: by enumeration, by variable elimination or by sampling.

The section gives spectral independence η (the top eigenvalue of the correlation matrix, less 1), the covariance's top
eigenvalue ‖Cov‖, χ_SG = tr(Cov²)/n, the matrices, and the bounds that theorems give. A pinning fixes the values of some
sites. An elimination `tree` is an order in which to sum out the sites, and its work is counted in the rows of the
tables that this makes. The numbers in the cost functions are rough forecasts of seconds and bytes.
"""

import math
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep import bounds, exact
from slsweep.bounds.tilts import QUICK_WORK
from slsweep.exact.costs import covariance_work, moments_work, tree_for_moments
from slsweep.exact.orders import EliminationTree, required_tree
from slsweep.exact.sparse_moments import MATRIX_SITES, eliminated_moments
from slsweep.limits import COVARIANCE_SITES, EXACT_GAP_SITES, EXACT_MOMENT_SITES, EXACT_PINNING_SITES, check_count
from slsweep.measurements.covariance.eliminated import estimated_chi_sg, gap_upper_limit
from slsweep.measurements.covariance.pinned import (
    MOST_PINNINGS,
    PINNINGS,
    TypicalPinnings,
    solved_pinnings,
)
from slsweep.measurements.covariance.sampled import SampledCovariance
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result, Together, with_exact_limits
from slsweep.models import Hardcore, SpinModel
from slsweep.schema.variables import Status

# Up to these sizes `auto` computes the exact gap, and solves every pinning exactly.
_CHEAP_GAP_SITES = 16
_CHEAP_PINNED_SITES = 20
# Allowances in rows of variable elimination, of which a core does about 5·10⁷ a second: for the susceptibility theorem
# with method = "exact", and for the pinnings of one fraction beyond the first PINNINGS.
_EXACT_THEOREM_WORK = 2e9
_PINNING_WORK = 2e8
# The susceptibility theorem bounds the gap by exact zero-field covariances, which take further eliminations. With
# `auto` it may cost this many times as much as the model's own moments, which is enough for every forest.
_THEOREM_FACTOR = 8


def _has_gap(model: SpinModel, settings: Covariance) -> bool:
    """Say whether to compute the exact spectral gap: for small models, and for Curie–Weiss at any size."""
    most = EXACT_GAP_SITES if settings.method == "exact" else _CHEAP_GAP_SITES
    return model.n <= most or exact.by_magnetization(model)


def _exact(model: SpinModel, settings: Covariance, seed: SeedSequence) -> Result:
    """Compute the section by summing over all states, or for Curie–Weiss over the magnetization.

    Each exact value is also its own lower and upper limit. Only the pinnings of a larger model are drawn at random.
    """
    moments = exact.moments(model)
    values: dict[str, Any] = moments.values
    if math.isnan(values["eta"]):  # weights beyond what doubles resolve
        return Result(Status.UNCONVERGED, bounds.theorem_values(model))
    values |= with_exact_limits(eta=values["eta"], cov_norm=values["cov_norm"])
    values["chi_sg_err"] = 0.0
    status = Status.EXACT
    if _has_gap(model, settings):
        values["gap"] = exact.gap(model)
    if model.n <= EXACT_PINNING_SITES:
        values["eta_worst"] = exact.eta_worst(model)
    if settings.pinned_fraction:
        pinned = solved_pinnings(model, settings, np.random.default_rng(seed))
        values |= pinned.values
        status = pinned.status
    values |= bounds.theorem_values(model, values.get("eta_worst"))
    return Result(status, values, moments.matrices if settings.keeps_matrices(model.n) else {})


def _eliminated(model: SpinModel, settings: Covariance, tree: EliminationTree, seed: SeedSequence) -> Result:
    """Compute the section by variable elimination along `tree`.

    η, ‖Cov‖ and the matrices are exact. χ_SG is exact where that is cheap (`has_cheap_chi_sg`), and is otherwise
    estimated from random vectors. The upper limit on the gap is exact for forests and for hardcore models, and
    otherwise comes from perfect samples. Pinnings are drawn at random, and each is solved exactly.

    The status is `exact` if nothing was drawn at random, and `converged` if something was. It is `partial` if the mean
    over pinnings is too imprecise, or if η cannot be resolved. In the second case η gets only its trivial limits and
    the pinnings are left out, but everything else is given. It is `unconverged` if even ‖Cov‖ cannot be resolved, and
    then only the theorems' bounds are given.
    """
    rng = np.random.default_rng(seed)
    keeps_matrices = settings.keeps_matrices(model.n)
    moments = eliminated_moments(exact.Elimination(model, tree), keeps_matrices)
    values = bounds.theorem_values(model, most_work=_theorem_work(settings, tree))
    if math.isnan(moments.cov_norm):  # weights beyond what doubles resolve
        return Result(Status.UNCONVERGED, values)
    values |= with_exact_limits(eta=moments.eta, cov_norm=moments.cov_norm)
    eta_is_unresolved = math.isnan(moments.eta)  # some site is too nearly frozen for the Lanczos iteration
    if moments.has_cheap_chi_sg:
        values |= {"chi_sg": moments.chi_sg, "chi_sg_err": 0.0}
    else:
        values["chi_sg"], values["chi_sg_err"] = estimated_chi_sg(moments, rng)
    if moments.has_exact_gap_upper and not eta_is_unresolved:
        values["gap_upper"] = moments.gap_upper
    else:
        values["gap_upper"] = gap_upper_limit(moments, settings.confidence, rng)
    values["covariance_sampler"] = "direct"  # any samples were perfect ones, with no chain
    status = Status.EXACT if moments.has_cheap_chi_sg and moments.has_exact_gap_upper else Status.CONVERGED
    if eta_is_unresolved:
        values |= {"eta_lower": 0.0, "eta_upper": model.n - 1.0}
        status = Status.PARTIAL
    elif settings.pinned_fraction:
        pinned = solved_pinnings(model, settings, rng, _most_pinnings(tree))
        values |= pinned.values
        status = max(status, pinned.status)  # a larger status is a worse one
    return Result(status, values, moments.matrices if keeps_matrices else {})


def _theorem_work(settings: Covariance, tree: EliminationTree) -> float:
    """Return how many rows of elimination tables may be spent on the theorem that needs zero-field covariances."""
    if settings.method == "exact":
        return _EXACT_THEOREM_WORK
    return min(max(_THEOREM_FACTOR * moments_work(tree), QUICK_WORK), _EXACT_THEOREM_WORK)


def _most_pinnings(tree: EliminationTree) -> int:
    """Return how many random pinnings to solve at most for one fraction, if each costs an elimination along `tree`."""
    affordable = int(_PINNING_WORK / moments_work(tree))
    return min(max(affordable, PINNINGS), MOST_PINNINGS)


def _elimination_cost(model: SpinModel, settings: Covariance, tree: EliminationTree) -> Cost:
    """Forecast the seconds and bytes of variable elimination. The figures are rough, and no result depends on them."""
    keeps_matrices = settings.keeps_matrices(model.n)
    seconds = 5e-3 + 1.5e-8 * moments_work(tree, keeps_matrices)  # an overhead, and a time for each row of the tables
    seconds *= 1 + PINNINGS / 4 * len(settings.pinned_fraction or ())  # a pinned model costs about a quarter as much
    table_bytes = tree.memory + min(64 * tree.rows, 1e9)
    matrix_sites = model.n if keeps_matrices else min(model.n, MATRIX_SITES)
    return Cost(seconds, memory=table_bytes + 48 * matrix_sites**2 + 400 * model.n)


def _elimination_tree(model: SpinModel, settings: Covariance) -> EliminationTree | None:
    """Return the elimination order to use, or None if the model is to be sampled.

    `method = "exact"` gets an order or an error. `auto` gets one only if the user named no sampler, and if elimination
    is cheaper than sampling to `precision`.
    """
    keeps_matrices = settings.keeps_matrices(model.n)
    if settings.method == "exact":
        if keeps_matrices:
            check_count(model.n, COVARIANCE_SITES, "sites", "[covariance] with matrices")
        return required_tree(model)
    if not settings.is_automatic or (keeps_matrices and model.n > COVARIANCE_SITES):
        return None
    return tree_for_moments(model, covariance_work(model, settings.precision), keeps_matrices)


def _at_zero_fugacity(model: Hardcore, settings: Covariance) -> Result:
    """Return the exact result for a hardcore model at fugacity 0, whose only state is the empty set.

    No site varies, so the correlations are 0/0 and sampling cannot estimate them. The value η = 0 is the limit at small
    fugacity. The gap is that of Glauber dynamics, which is 1 per sweep, since one update empties a site for good.
    """
    values = with_exact_limits(eta=0.0, cov_norm=0.0)
    if settings.pinned_fraction:
        values |= with_exact_limits(eta_pinned=np.zeros(len(settings.pinned_fraction)))
    values |= {"chi_sg": 0.0, "chi_sg_err": 0.0, "gap": 1.0, "gap_upper": 1.0}
    result = Result(Status.EXACT, values | bounds.theorem_values(model))
    if settings.keeps_matrices(model.n):
        square = np.zeros((model.n, model.n), np.float32)
        result.matrices = {"covariance": square, "influence": square.copy(), "site_mean": np.zeros(model.n)}
    return result


def _exact_cost(model: SpinModel, settings: Covariance) -> Cost:
    """Forecast the seconds and bytes of a sum over all states. The figures are rough, and no result depends on them."""
    if exact.by_magnetization(model):  # Curie–Weiss needs only its n + 1 magnetizations
        matrix_bytes = 24 * model.n**2 if settings.keeps_matrices(model.n) else 0
        return Cost(seconds=1e-3 + 1e-5 * model.n, memory=matrix_bytes)
    seconds_a_state = 8e-8
    bytes_a_state = 32
    if _has_gap(model, settings):
        seconds_a_state += 3e-6
        bytes_a_state = 400
    if model.n <= EXACT_PINNING_SITES:  # the worst of all pinnings is sought too
        seconds_a_state += 5e-5
    states = 2**model.n
    return Cost(seconds=1e-3 + states * seconds_a_state, memory=states * bytes_a_state)


def _is_enumerated(model: SpinModel, settings: Covariance) -> bool:
    """Say whether to sum over all states. `auto` does so for fewer sites if it must also solve many pinned models."""
    if settings.method == "sampled":
        return False
    many_pinnings = settings.method == "auto" and settings.pinned_fraction
    most_sites = _CHEAP_PINNED_SITES if many_pinnings else EXACT_MOMENT_SITES
    return model.n <= most_sites or exact.by_magnetization(model)


def plan(model: SpinModel, settings: Covariance) -> Measurement:
    """Return the measurement that uses the first method to serve: enumeration, variable elimination or sampling."""
    if _is_enumerated(model, settings):
        return Immediate(lambda seed: _exact(model, settings, seed), _exact_cost(model, settings))
    if isinstance(model, Hardcore) and model.level == 0:
        memory = 8 * model.n**2 * settings.keeps_matrices(model.n)
        return Immediate(lambda _: _at_zero_fugacity(model, settings), Cost(1e-3 + 1e-5 * model.n, memory))
    if tree := _elimination_tree(model, settings):
        return Immediate(
            lambda seed: _eliminated(model, settings, tree, seed), _elimination_cost(model, settings, tree)
        )
    parts: list[Measurement] = [SampledCovariance(model, settings)]
    if settings.pinned_fraction:
        parts.append(TypicalPinnings(model, settings))
    return Together(parts, lambda: bounds.theorem_values(model))
