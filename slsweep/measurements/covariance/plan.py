"""`[covariance]`: η, ‖Cov‖, the matrices and the theorems' bounds, exactly or by sampling."""

import math
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep import bounds, exact
from slsweep.bounds.tilts import QUICK_WORK
from slsweep.exact.orders import EliminationTree, required_tree
from slsweep.exact.sparse_moments import (
    MATRIX_SITES,
    covariance_work,
    eliminated_moments,
    moments_work,
    tree_for_moments,
)
from slsweep.limits import COVARIANCE_SITES, EXACT_GAP_SITES, EXACT_MOMENT_SITES, EXACT_PINNING_SITES, check_count
from slsweep.measurements.covariance.eliminated import estimated_chi_sg, gap_upper_limit
from slsweep.measurements.covariance.pinned import MOST_PINNINGS, PINNINGS, TypicalPinnings, solved_pinnings
from slsweep.measurements.covariance.sampled import SampledCovariance
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.measurements.together import Together
from slsweep.models import Hardcore, SpinModel
from slsweep.schema.variables import Status

# Up to these sizes `auto` computes the exact gap, and solves every pinning exactly.
_CHEAP_GAP_SITES, _CHEAP_PINNED_SITES = 16, 20
# Allowances in rows of variable elimination, of which a core does about 5·10⁷ a second: for the susceptibility theorem
# with method = "exact", and for the pinnings of one fraction beyond the first PINNINGS.
_EXACT_THEOREM_WORK = 2e9
_PINNING_WORK = 2e8
# With `auto`, that theorem may cost so many times the rest. This is enough for every forest.
_THEOREM_FACTOR = 8


def _has_gap(model: SpinModel, settings: Covariance) -> bool:
    most = EXACT_GAP_SITES if settings.method == "exact" else _CHEAP_GAP_SITES
    return model.n <= most or exact.by_magnetization(model)


def _exact(model: SpinModel, settings: Covariance, seed: SeedSequence) -> Result:
    moments = exact.moments(model)
    values: dict[str, Any] = moments.values
    if math.isnan(values["eta"]):  # weights beyond what doubles resolve
        return Result(Status.UNCONVERGED, bounds.theorem_values(model))
    values |= {f"{name}_{end}": values[name] for name in ("eta", "cov_norm") for end in ("lower", "upper")}
    values["chi_sg_err"], status = 0.0, Status.EXACT
    if _has_gap(model, settings):
        values["gap"] = exact.gap(model)
    if model.n <= EXACT_PINNING_SITES:
        values["eta_worst"] = exact.eta_worst(model)
    if settings.pinned_fraction:
        pinned = solved_pinnings(model, settings, np.random.default_rng(seed))
        values, status = values | pinned.values, pinned.status
    values |= bounds.theorem_values(model, values.get("eta_worst"))
    return Result(status, values, moments.matrices if settings.keeps_matrices(model.n) else {})


def _eliminated(model: SpinModel, settings: Covariance, tree: EliminationTree, seed: SeedSequence) -> Result:
    """η, ‖Cov‖ and the matrices are exact. The status is `converged` if any other value had to be sampled."""
    rng = np.random.default_rng(seed)
    keeps_matrices = settings.keeps_matrices(model.n)
    moments = eliminated_moments(exact.Elimination(model, tree), keeps_matrices)
    in_auto = min(max(_THEOREM_FACTOR * moments_work(tree), QUICK_WORK), _EXACT_THEOREM_WORK)
    values = bounds.theorem_values(model, most_work=_EXACT_THEOREM_WORK if settings.method == "exact" else in_auto)
    if math.isnan(moments.cov_norm):  # weights beyond what doubles resolve
        return Result(Status.UNCONVERGED, values)
    values |= {name + end: getattr(moments, name) for name in ("eta", "cov_norm") for end in ("", "_lower", "_upper")}
    if math.isnan(moments.eta):  # some site is too nearly frozen for the Lanczos iteration, which leaves η open
        return Result(Status.PARTIAL, values | {"eta_lower": 0.0, "eta_upper": model.n - 1.0})
    values["chi_sg"], values["chi_sg_err"] = (
        (moments.chi_sg, 0.0) if moments.has_cheap_chi_sg else estimated_chi_sg(moments, rng)
    )
    values["gap_upper"] = (
        moments.gap_upper if moments.has_exact_gap_upper else gap_upper_limit(moments, settings.confidence, rng)
    )
    values["covariance_sampler"] = "direct"
    status = Status.EXACT if moments.has_cheap_chi_sg and moments.has_exact_gap_upper else Status.CONVERGED
    if settings.pinned_fraction:
        pinned = solved_pinnings(model, settings, rng, _most_pinnings(tree))
        values |= pinned.values
        status = max(status, pinned.status)
    return Result(status, values, moments.matrices if keeps_matrices else {})


def _most_pinnings(tree: EliminationTree) -> int:
    return min(max(int(_PINNING_WORK / moments_work(tree)), PINNINGS), MOST_PINNINGS)


def _elimination_cost(model: SpinModel, settings: Covariance, tree: EliminationTree) -> Cost:
    keeps_matrices = settings.keeps_matrices(model.n)
    seconds = 5e-3 + 1.5e-8 * moments_work(tree, keeps_matrices)
    seconds *= 1 + PINNINGS / 4 * len(settings.pinned_fraction or ())
    matrix_sites = model.n if keeps_matrices else min(model.n, MATRIX_SITES)
    return Cost(seconds, tree.memory + min(64 * tree.rows, 1e9) + 48 * matrix_sites**2 + 400 * model.n)


def _elimination_tree(model: SpinModel, settings: Covariance) -> EliminationTree | None:
    """The order to use, or None where the model is to be sampled."""
    keeps_matrices = settings.keeps_matrices(model.n)
    if settings.method == "exact":
        check_count(model.n * keeps_matrices, COVARIANCE_SITES, "sites", "[covariance] with matrices")
        return required_tree(model)
    if not settings.method == settings.sampler == "auto" or (keeps_matrices and model.n > COVARIANCE_SITES):
        return None
    return tree_for_moments(model, covariance_work(model, settings.precision), keeps_matrices)


def _empty(model: Hardcore, settings: Covariance) -> Result:
    """At fugacity 0 no site is ever occupied, so no number of samples would resolve one."""
    zeros: dict[str, Any] = {"eta": 0.0, "cov_norm": 0.0}
    if settings.pinned_fraction:
        zeros["eta_pinned"] = np.zeros(len(settings.pinned_fraction))
    values = {name + end: zero for name, zero in zeros.items() for end in ("", "_lower", "_upper")}
    values |= {"chi_sg": 0.0, "chi_sg_err": 0.0, "gap": 1.0, "gap_upper": 1.0}
    result = Result(Status.EXACT, values | bounds.theorem_values(model))
    if settings.keeps_matrices(model.n):
        square = np.zeros((model.n, model.n), np.float32)
        result.matrices = {"covariance": square, "influence": square.copy(), "site_mean": np.zeros(model.n)}
    return result


def _exact_cost(model: SpinModel, settings: Covariance) -> Cost:
    if exact.by_magnetization(model):
        return Cost(1e-3 + 1e-5 * model.n, 24 * model.n**2 if settings.keeps_matrices(model.n) else 0)
    states = 2**model.n
    seconds = 1e-3 + states * (8e-8 + 3e-6 * _has_gap(model, settings) + 5e-5 * (model.n <= EXACT_PINNING_SITES))
    return Cost(seconds, states * (400 if _has_gap(model, settings) else 32))


def plan(model: SpinModel, settings: Covariance) -> Measurement:
    most = _CHEAP_PINNED_SITES if settings.pinned_fraction else EXACT_MOMENT_SITES
    cheap = model.n <= most or exact.by_magnetization(model)
    if (settings.method == "exact" and (cheap or model.n <= EXACT_MOMENT_SITES)) or (
        settings.method == "auto" and cheap
    ):
        return Immediate(lambda seed: _exact(model, settings, seed), _exact_cost(model, settings))
    if isinstance(model, Hardcore) and model.level == 0:
        memory = 8 * model.n**2 * settings.keeps_matrices(model.n)
        return Immediate(lambda _: _empty(model, settings), Cost(1e-3 + 1e-5 * model.n, memory))
    if tree := _elimination_tree(model, settings):
        return Immediate(
            lambda seed: _eliminated(model, settings, tree, seed), _elimination_cost(model, settings, tree)
        )
    parts: list[Measurement] = [SampledCovariance(model, settings)]
    if settings.pinned_fraction:
        parts.append(TypicalPinnings(model, settings))
    return Together(parts, lambda: bounds.theorem_values(model))
