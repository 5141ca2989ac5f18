"""Proved bounds on the gap, the covariance and the mixing time of Glauber dynamics. Time is in sweeps.

To add a theorem, write a function under `@theorem`, and add its name to `THEOREMS` in `schema/variables.py`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slsweep.aliases import Reals
from slsweep.bounds import tilts
from slsweep.bounds.families import dobrushin_norm, largest_site_variance, log_rarest, uniqueness_ratio
from slsweep.bounds.spectra import ROUNDING, spectrum
from slsweep.models import Hardcore, Ising, SpinModel
from slsweep.schema.variables import THEOREMS

# Every bound is weakened by this fraction, some thousands of roundings of a double, so that a bound which is attained
# stays on its own side of a computed exact value.
MARGIN = 1e-12


class Bound(NamedTuple):
    """What one theorem proves about one chain.

    Attributes
    ----------
    gap : float
        A lower bound on the spectral gap, per sweep.
    cov : float
        An upper bound on the operator norm of the covariance, or NaN.
    log_start, rate : float
        After t sweeps, the total variation from the worst start is at most exp(log_start - rate·t).
    steps_per_sweep : float
        The number of the chain's steps in one sweep.

    Examples
    --------
    >>> import slsweep
    >>> bound = slsweep.bounds.theorems(slsweep.Ising(slsweep.generate("square", 8), beta=0.1))["spectral"]
    >>> round(bound.gap, 6), round(bound.cov, 6)
    (0.2, 5.0)
    """

    gap: float
    cov: float
    log_start: float
    rate: float
    steps_per_sweep: float

    def tv(self, sweeps: ArrayLike) -> Reals:
        """Bound the total variation from equilibrium.

        Parameters
        ----------
        sweeps : array_like
            Times in sweeps, each a whole number of steps.

        Returns
        -------
        ndarray
            An upper bound at each time, for the worst start.
        """
        return np.exp(np.minimum(self.log_start - self.rate * np.asarray(sweeps, np.float64), 0))

    def t_mix(self, epsilon: float = 0.25) -> float:
        """Bound the mixing time.

        Parameters
        ----------
        epsilon : float
            The total variation to reach.

        Returns
        -------
        float
            An upper bound in sweeps, rounded up to a whole step.
        """
        sweeps = max(self.log_start - math.log(epsilon), 0) / self.rate if self.rate > 1e-280 else math.inf
        return float(np.ceil(sweeps * self.steps_per_sweep)) / self.steps_per_sweep


class Inputs(NamedTuple):
    """What a theorem may use beside the model. These are the arguments of `theorems`."""

    eta_worst: Reals | None
    most_work: float


Theorem = Callable[[Any, Any], Bound | None]
_BY_NAME: dict[str, tuple[type, Theorem]] = {}


def theorem(family: type) -> Callable[[Theorem], Theorem]:
    """Register a theorem about the models of one class, under the name of its function.

    The function takes the model and the `Inputs`, and returns None where its condition fails.
    """

    def register(function: Theorem) -> Theorem:
        _BY_NAME[function.__name__] = family, function
        return function

    return register


def theorems(model: SpinModel, eta_worst: Reals | None = None, most_work: float = tilts.QUICK_WORK) -> dict[str, Bound]:
    """Evaluate every theorem about Glauber dynamics that applies to a model.

    Parameters
    ----------
    model : Ising or Hardcore
        The model.
    eta_worst : ndarray, optional
        The exact largest η at each number of pinned sites, from `slsweep.exact.eta_worst`. The theorem
        `spectral_independence` needs it.
    most_work : float, optional
        How many table rows of variable elimination the theorem `susceptibility` may spend. The default takes well
        under a second.

    Returns
    -------
    dict of str to Bound
        The theorems whose conditions hold, by name. The manual's page on proved bounds states them and names their
        authors.

    Examples
    --------
    >>> import slsweep
    >>> list(slsweep.bounds.theorems(slsweep.Ising(slsweep.generate("square", 100), beta=0.14)))
    ['trickle_down', 'susceptibility', 'dobrushin']
    """
    found = {}
    for name in THEOREMS:
        family, function = _BY_NAME[name]
        if isinstance(model, family) and (bound := function(model, Inputs(eta_worst, most_work))):
            found[name] = bound
    return found


def theorem_values(
    model: SpinModel, eta_worst: Reals | None = None, most_work: float = tilts.QUICK_WORK
) -> dict[str, Any]:
    """Evaluate the theorems in the form in which `[covariance]` stores them.

    Parameters
    ----------
    model : Ising or Hardcore
        The model.
    eta_worst : ndarray, optional
        As for `theorems`.
    most_work : float, optional
        As for `theorems`.

    Returns
    -------
    dict
        `uniqueness_ratio`, and the arrays `gap_lower`, `cov_bound` and `t_mix_bound`. These have an entry for each
        theorem, which is NaN where it does not apply.

    Examples
    --------
    >>> import slsweep
    >>> values = slsweep.bounds.theorem_values(slsweep.Ising(slsweep.generate("square", 8), beta=0.1))
    >>> round(float(values["gap_lower"][0]), 6)
    0.2
    """
    found = theorems(model, eta_worst, most_work)
    rows = [(b.gap, b.cov, b.t_mix()) if (b := found.get(name)) else (math.nan,) * 3 for name in THEOREMS]
    gaps, norms, times = np.array(rows).T
    return {"gap_lower": gaps, "cov_bound": norms, "t_mix_bound": times, "uniqueness_ratio": uniqueness_ratio(model)}


def from_gap(model: SpinModel, gap: float, steps_per_sweep: float) -> Bound:
    """Turn a spectral gap into the bound d(t) ≤ exp(-gap·t)/(2√μ_min).

    Parameters
    ----------
    model : Ising or Hardcore
        The stationary law μ.
    gap : float
        A lower bound on the gap per sweep of a reversible chain that has no negative eigenvalue.
    steps_per_sweep : float
        The number of that chain's steps in one sweep.

    Returns
    -------
    Bound
        Its `cov` is NaN.

    Examples
    --------
    >>> import slsweep
    >>> model = slsweep.Ising(slsweep.generate("cycle", 4), beta=0)
    >>> slsweep.bounds.from_gap(model, gap=1, steps_per_sweep=4).t_mix()
    2.25
    """
    return Bound(gap, math.nan, log_rarest(model) / 2 - math.log(2), gap, steps_per_sweep)


def _from_glauber_gap(model: SpinModel, gap: float) -> Bound | None:
    """By the Poincaré inequality, the gap of Glauber dynamics also bounds the variance of every linear function."""
    if not gap > 0:
        return None
    gap *= 1 - MARGIN
    return from_gap(model, gap, model.n)._replace(cov=largest_site_variance(model) / gap)


def from_entropy_rate(model: SpinModel, rate: float) -> Bound:
    """If Glauber dynamics contracts relative entropy at this rate a sweep, Pinsker's inequality bounds d(t)."""
    return Bound(rate, math.nan, math.log(log_rarest(model) / 2) / 2, rate / 2, model.n)


def _from_tilted_covariance(model: Ising, tilt: tilts.TiltBound | None) -> Bound | None:
    """Chen and Eldan: relative entropy contracts at the rate exp(-w∫α)."""
    if tilt is None:
        return None
    return from_entropy_rate(model, tilt.decay(1) * (1 - MARGIN))._replace(cov=tilt.at(0) * (1 + MARGIN))


@theorem(Ising)
def spectral(model: Ising, inputs: Inputs) -> Bound | None:
    return _from_tilted_covariance(model, tilts.spectral(model))


@theorem(Ising)
def trickle_down(model: Ising, inputs: Inputs) -> Bound | None:
    return _from_tilted_covariance(model, tilts.trickle_down(model))


@theorem(Ising)
def susceptibility(model: Ising, inputs: Inputs) -> Bound | None:
    return _from_tilted_covariance(model, tilts.susceptibility(model, inputs.most_work))


@theorem(SpinModel)
def dobrushin(model: SpinModel, inputs: Inputs) -> Bound | None:
    """Hayes: where the influence matrix has the norm ρ < 1, the gap is at least 1 - ρ and d(t) ≤ n·exp(-(1 - ρ)t)."""
    bound = _from_glauber_gap(model, 1 - dobrushin_norm(model) * (1 + ROUNDING))
    return bound._replace(log_start=math.log(model.n)) if bound else None


@theorem(Hardcore)
def hardcore_spectral(model: Hardcore, inputs: Inputs) -> Bound | None:
    """The gap is at least 1 - |λ_min(A)|·λ/(1 + λ), where A is the adjacency matrix and λ the largest fugacity."""
    return _from_glauber_gap(model, 1 + spectrum(model.network)[0] * (model.level / (1 + model.level)))


@theorem(SpinModel)
def spectral_independence(model: SpinModel, inputs: Inputs) -> Bound | None:
    """Anari, Liu and Oveis Gharan: the gap is at least the product over k of 1 - η_k/(n - k - 1)."""
    if inputs.eta_worst is None:
        return None
    return _from_glauber_gap(model, float(variance_shares(inputs.eta_worst, model.n).prod()))


def variance_shares(eta_worst: Reals, n: int) -> Reals:
    """For each k, the share 1 - η_k/(n - k - 1) of the variance that survives the pinning of one more site.

    Each η is raised a little, so that its rounding error cannot make a bound false.
    """
    return np.maximum(1 - (eta_worst[: n - 1] + 10 * MARGIN) / np.arange(n - 1, 0, -1), 0)
