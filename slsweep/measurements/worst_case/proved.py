"""The ends of the brackets of `[worst_case]` that follow from theorems, with no search.

A tilt multiplies the measure by exp(v·x). ‖Cov‖ is the top eigenvalue of the covariance, and η is that of the
correlation matrix, less 1. `lsi` and `mlsi` are the log-Sobolev constant and its modified form.
"""

import math
from typing import Any

import numpy as np
from scipy.special import expit

from slsweep import bounds
from slsweep.bounds.families import log_rarest
from slsweep.models import Network, SpinModel

# An exact witness may pass a bound that it attains by this much, from rounding alone.
ROUNDING = 1e-7


def best_gap(theorems: dict[str, bounds.Bound]) -> float:
    """Return the theorems' best lower bound on Glauber's gap, or 0 if none applies.

    It holds under every tilt of an Ising model, and under every lowering of a hardcore model's fugacities.
    """
    return max((theorem.gap for theorem in theorems.values()), default=0.0)


def cov_norm_limit(model: SpinModel) -> tuple[float, str]:
    """Return the least upper bound on ‖Cov‖ under every tilt, and whether it is a "theorem" or "trivial".

    Let v be the largest variance that one site can have. Trivially ‖Cov‖ ≤ n·v, and by the Poincaré inequality
    ‖Cov‖ ≤ v/gap. For Ising models, some theorems bound ‖Cov‖ directly.
    """
    theorems = bounds.theorems(model)
    if model.excludes_neighbours:
        largest_occupancy = min(float(expit(model.site_log_odds.max())), 0.5)  # p·(1 - p) is largest at p = 1/2
        site_variance = largest_occupancy * (1 - largest_occupancy)
        proved = []
    else:
        site_variance = 1.0
        proved = [theorem.cov for theorem in theorems.values()]
    if gap := best_gap(theorems):
        proved.insert(0, site_variance / gap)
    trivial = model.n * site_variance
    by_theorem = min(proved, default=math.inf)
    return (by_theorem, "theorem") if by_theorem <= trivial else (trivial, "trivial")


def eta_limit(model: SpinModel) -> tuple[float, str]:
    """Return the least upper bound on η under every tilt, and whether it is a "theorem" or "trivial".

    Trivially η ≤ n - 1. Glauber's gap is at most 1/(1 + η), so a bound on the gap gives η ≤ 1/gap - 1.
    """
    gap = best_gap(bounds.theorems(model))
    trivial = model.n - 1.0
    by_theorem = 1 / gap - 1 if gap else math.inf
    return (by_theorem, "theorem") if by_theorem <= trivial else (trivial, "trivial")


def _two_point_constant(log_odds: float) -> float:
    """Return (1 - 2p)/log((1 - p)/p), given `log_odds` = log((1 - p)/p).

    It is the log-Sobolev constant of drawing a state afresh, if the rarest state has the chance p. It falls as the log
    odds grow, so any upper bound on them gives a lower bound on the constant.
    """
    return math.tanh(log_odds / 2) / log_odds if log_odds > 1e-8 else 0.5


def _largest_row_sum(network: Network) -> float:
    """Return the largest Σ_j |J_ij| over the sites i."""
    if network.unit is not None:
        return network.unit * network.max_degree
    return float(abs(network.weights).sum(axis=1).max())


def log_sobolev_limits(model: Any, gap: float, rate: float) -> dict[str, float]:
    """Return lower bounds on `mlsi` and `lsi`, from a lower bound on the `gap` and from a `rate`.

    The rate is a c with c·Ent f ≤ Σ_i E Ent(f given the sites other than i), or 0 if none is known.

    The gap gives `lsi` through the rarest state (Diaconis and Saloff-Coste), and the rate gives it through the rarest
    value of one site. `mlsi` is at least the rate, and at least four times `lsi`.
    """
    lsi = gap * _two_point_constant(log_rarest(model))
    if rate:
        largest_site_log_odds = 2 * model.beta * (np.abs(model.field).max() + _largest_row_sum(model.network))
        lsi = max(lsi, rate * _two_point_constant(largest_site_log_odds))
    return {"mlsi": max(rate, 4 * lsi) * (1 - ROUNDING), "lsi": lsi * (1 - ROUNDING)}
