"""Proved bounds on the gap, the covariance and the mixing time of Glauber dynamics. Time is in sweeps."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slsweep.bounds.spectra import ROUNDING, safe_ends, spectrum
from slsweep.bounds.tilts import TiltBound, tilted_cov_bounds, width
from slsweep.bounds.uniqueness import uniqueness_ratio
from slsweep.exact.enumeration import LOG_OF_ZERO, Reals
from slsweep.models import Hardcore, Ising, Network, SpinModel
from slsweep.schema.variables import THEOREMS

# A bound that is attained stays on its own side of a rounded exact value.
SHAVED = 1e-12


class Bound(NamedTuple):
    """The gap is at least `gap`, ‖Cov‖ is at most `cov`, and d(t) is at most exp(log_start - rate·t)."""

    gap: float
    cov: float
    log_start: float
    rate: float
    steps_per_sweep: float

    def tv(self, sweeps: ArrayLike) -> Reals:
        """At times that are whole numbers of steps."""
        return np.exp(np.minimum(self.log_start - self.rate * np.asarray(sweeps, np.float64), 0))

    def t_mix(self, epsilon: float = 0.25) -> float:
        sweeps = max(self.log_start - math.log(epsilon), 0) / self.rate if self.rate > 1e-280 else math.inf
        return float(np.ceil(sweeps * self.steps_per_sweep)) / self.steps_per_sweep


def theorems(model: SpinModel, eta_worst: Reals | None = None) -> dict[str, Bound]:
    """Each theorem that applies, by name. `eta_worst` is the exact largest η at each number of pinned sites."""
    found: dict[str, Bound | None] = {"dobrushin": _dobrushin(model)}
    if isinstance(model, Ising):
        found |= {name: _localized(model, tilt) for name, tilt in tilted_cov_bounds(model).items()}
    if isinstance(model, Hardcore):
        found["hardcore_spectral"] = _hardcore_spectral(model)
    if eta_worst is not None:
        found["spectral_independence"] = _spectral_independence(model, eta_worst)
    return {name: bound for name, bound in found.items() if bound}


def theorem_values(model: SpinModel, eta_worst: Reals | None = None) -> dict[str, Any]:
    """The stored variables: arrays along the theorems, NaN where one does not apply."""
    found = theorems(model, eta_worst)
    rows = [(b.gap, b.cov, b.t_mix()) if (b := found.get(name)) else (math.nan,) * 3 for name in THEOREMS]
    gaps, norms, times = np.array(rows).T
    return {"gap_lower": gaps, "cov_bound": norms, "t_mix_bound": times, "uniqueness_ratio": uniqueness_ratio(model)}


def log_rarest(model: SpinModel) -> float:
    """An upper bound on log(1/μ(x)) over the possible states."""
    if isinstance(model, Hardcore):
        rare = -math.log(model.fugacity) if model.fugacity else -LOG_OF_ZERO
        return model.n * (math.log1p(model.fugacity) + max(rare, 0))
    assert isinstance(model, Ising)
    return model.n * (math.log(2) + width(model) / 2) + 2 * model.beta * float(np.abs(model.field).sum())


def from_gap(model: SpinModel, gap: float, steps_per_sweep: float) -> Bound:
    """What a gap per sweep gives for any reversible chain with no negative eigenvalue."""
    return Bound(gap, math.nan, log_rarest(model) / 2 - math.log(2), gap, steps_per_sweep)


def _poincare(model: SpinModel, gap: float) -> Bound | None:
    """For Glauber dynamics, the gap also bounds the variance of every linear function."""
    if not gap > 0:
        return None
    gap *= 1 - SHAVED
    site_variance = model.fugacity / (1 + model.fugacity) / (1 + model.fugacity) if isinstance(model, Hardcore) else 1
    return from_gap(model, gap, model.n)._replace(cov=site_variance / gap)


def _localized(model: Ising, tilt: TiltBound) -> Bound:
    """Chen and Eldan: entropy contracts at the rate that the tilts conserve, and Pinsker's inequality ends it."""
    rate = tilt.decay(1) * (1 - SHAVED)
    return Bound(rate, tilt.at(0) * (1 + SHAVED), math.log(log_rarest(model) / 2) / 2, rate / 2, model.n)


def _dobrushin(model: SpinModel) -> Bound | None:
    """Hayes."""
    bound = _poincare(model, 1 - _influence_radius(model) * (1 + ROUNDING))
    return bound._replace(log_start=math.log(model.n)) if bound else None


def _influence_radius(model: SpinModel) -> float:
    network = model.network
    if isinstance(model, Hardcore):
        return _graph_radius(network) * (model.fugacity / (1 + model.fugacity))
    assert isinstance(model, Ising)
    if network.unit is not None:
        return _graph_radius(network) * math.tanh(model.beta * network.unit)
    sizes = model.beta * abs(network.weights)
    influences = np.tanh(sizes) if isinstance(sizes, np.ndarray) else sizes.tanh()
    # The mean row sum is a lower bound, which spares an eigenvalue where the theorem cannot apply.
    return math.inf if influences.sum() >= model.n else safe_ends(influences, network.lattice)[1]


def _graph_radius(network: Network) -> float:
    return network.max_degree if network.degrees.min() == network.max_degree else spectrum(network.unweighted)[1]


def _hardcore_spectral(model: Hardcore) -> Bound | None:
    return _poincare(model, 1 + spectrum(model.network)[0] * (model.fugacity / (1 + model.fugacity)))


def _spectral_independence(model: SpinModel, eta_worst: Reals) -> Bound | None:
    """Anari, Liu and Oveis Gharan."""
    factors = 1 - (eta_worst[: model.n - 1] + 10 * SHAVED) / np.arange(model.n - 1, 0, -1)
    return _poincare(model, float(factors.prod())) if (factors > 0).all() else None
