"""Searches for the worst tilt from samples, on models that are too large for exact moments.

A tilt v multiplies the measure μ by exp(v·x), and an infinite entry pins its site. Within this module a site is z = 0
or 1, and a tilt may be given by the `odds` that it adds to each site's log odds. Dividing those by the distance between
the model's two site values gives v. ‖Cov‖ is the top eigenvalue of the covariance, and η is that of the correlation
matrix, less 1.

The searches only propose tilts. The value at a proposed tilt is estimated again on new chains, so that choosing the
best of many noisy values cannot bias a confidence limit. The `scorer` runs all the chains. With `screening` it makes a
cheaper run, which serves only to compare tilts. Its `risk` is the allowed chance that a confidence limit is wrong.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logit, stdtrit

from slsweep.aliases import Reals, Singles
from slsweep.measurements.worst_case.exact_search import Quantity
from slsweep.measurements.worst_case.scoring import Scorer
from slsweep.measurements.worst_case.tilting import tilted_model, with_tilt
from slsweep.models import SpinModel

_ASCENT_STEPS = 24
# A step changes the log weight by at most this standard deviation, since a larger one can change which mode is on top.
_LARGEST_STEP = 0.7
# The ascent's steps on single sites have shrunk to half after this many, so that their noise averages out.
_HALVING_STEPS = 8
# The power method takes this many steps from a random vector, and this many from the previous step's eigenvector.
_COLD_POWER_STEPS = 30
_WARM_POWER_STEPS = 4
# KL(ν‖μ) comes from thermodynamic integration along the tilt. These are the numbers of intervals of that integral, in
# the pilot run and in the final estimate.
_PILOT_INTERVALS = 8
_SCORING_INTERVALS = 48
_DRAWS_FOR_MEANS = 32  # the number of states drawn from each chain to estimate the sites' means at one tilt
_LEAST_CHANCE = 1e-4  # a pilot's means stay this far from 0 and 1, which keeps their log odds finite
_LEAST_DIVERGENCE = 1  # below one nat, the sampling error of the n marginals would decide a pilot's ratio


def ascended_tilt(
    model: SpinModel, tilt: Reals, quantity: Quantity, scorer: Scorer, steps: int = _ASCENT_STEPS
) -> Reals:
    """Raise ‖Cov‖ or η by stochastic gradient ascent on the finite entries of a tilt, and return the new tilt.

    Each step samples the tilted model, finds the top eigenvector, and moves the tilt so as to raise the variance along
    it. For η the sites are first scaled to unit variance. Hardcore tilts may only lower the fugacities.
    """
    tilt = tilt.copy()
    for step in range(steps):
        tilted, free = tilted_model(model, tilt)
        if tilted is None:
            break
        samples = _CentredSamples(scorer.rough_samples(tilted), quantity)
        if step == 0:
            vector = scorer.rng.standard_normal(free.size).astype(np.float32)
        vector = samples.top_eigenvector(vector, _COLD_POWER_STEPS if step == 0 else _WARM_POWER_STEPS)
        change = samples.newton_step(vector, step)
        if change is None:
            break
        tilt[free] += change / np.ptp(model.values)
        if model.excludes_neighbours:
            tilt = np.minimum(tilt, 0)
    return tilt


class _CentredSamples:
    """Sampled states z, as an array (sample, site), with each site's mean subtracted.

    For η, `scale` holds the reciprocal of each site's standard deviation. For ‖Cov‖ it is all ones.
    """

    def __init__(self, states: np.ndarray, quantity: Quantity) -> None:
        """Centre the states. Each variance is raised by 1/samples, so that a site that never flipped has some."""
        self.quantity = quantity
        self.centred = states.astype(np.float32)
        self.mean = self.centred.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.centred -= self.mean
        self.variance = self.mean * (1 - self.mean) + 1 / len(states)
        self.scale = self.variance**-0.5 if quantity == "eta" else np.ones_like(self.variance)

    def covariance_with(self, values: Singles) -> Singles:
        """Return each site's covariance with a function of the state, given its `values` on the samples."""
        return values @ self.centred / len(self.centred)

    def top_eigenvector(self, vector: Singles, steps: int) -> Singles:
        """Improve a guess of the scaled covariance's top eigenvector by steps of the power method."""
        for _ in range(steps):
            projections = self.centred @ (self.scale * vector)
            vector = self.scale * (projections @ self.centred) + 1e-6  # the offset keeps the norm above 0
            vector /= np.linalg.norm(vector)
        return vector

    def newton_step(self, vector: Singles, step: int) -> Singles | None:
        """Return a change of the odds that raises the top eigenvalue, or None if the samples are all alike.

        Let u = scale·vector, and call m = u·z the mode. The gradient of log Var m in the odds is Cov(m², z)/Var m.
        The eigenvalue is far more sensitive to a tilt along u than to one of a single site. So the gradient is split
        into those two parts, and each is divided by a guess of its curvature, as in Newton's method, and then limited.
        `step` numbers the steps of the ascent from 0.
        """
        squared_mode = (self.centred @ (self.scale * vector)) ** 2
        if not squared_mode.any():
            return None
        relative_square = squared_mode / squared_mode.mean()
        if self.quantity == "eta":  # the variances that scale the sites change too
            relative_square -= self.centred @ (vector**2 / self.variance * (1 - 2 * self.mean))
        gradient = self.covariance_with(relative_square)

        # These odds raise the mode's mean by one standard deviation, and each site's mean by its `response`.
        along_mode = self.scale * vector / np.sqrt(squared_mode.mean())
        response = self.covariance_with(self.centred @ along_mode)
        slope_along_mode = gradient @ along_mode
        mode_step = np.clip(slope_along_mode / 4, -_LARGEST_STEP, _LARGEST_STEP)

        site_curvatures = vector**2 + 1 / vector.size  # about each site's share of the mode
        site_steps = (gradient - slope_along_mode * response) / site_curvatures
        site_steps = (site_steps * _HALVING_STEPS / (_HALVING_STEPS + step)).clip(-1, 1)
        site_steps -= (site_steps @ response) * along_mode  # they now leave the mode's mean as it is
        site_steps /= max((self.centred @ site_steps).std() / _LARGEST_STEP, 1)
        return site_steps + mode_step * along_mode


class _Proposal(NamedTuple):
    """A tilt's `odds`, a pilot's estimate of its `ratio`, and the changes that it makes to the marginal log odds."""

    ratio: float
    odds: Reals
    log_odds_changes: Reals


def entropic_independence(model: SpinModel, ratio_to_beat: float, scorer: Scorer) -> tuple[float, Reals]:
    """Return a lower confidence limit on Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) at a promising tilt ν, and that tilt.

    A short pilot run estimates the ratio along three rays of tilts. The first ends at the tilt that would give each
    site the mean 1/2 if the sites were independent. The other two follow the top eigenvector of the correlation matrix
    in both directions, until the largest change of a site's log odds is 2. The ratio at the best of these tilts is then
    estimated again on new chains. The limit and the tilt are both 0 if the untilted chains do not converge, or if the
    pilot finds no ratio above `ratio_to_beat`.
    """
    samples = scorer.samples(model, 4 * _DRAWS_FOR_MEANS, screening=True)
    if samples is None:
        return 0.0, np.zeros(model.n)
    states = samples.reshape(-1, model.n).astype(np.float32)
    untilted_means = (states.sum(axis=0, dtype=np.float64) + 1) / (len(states) + 2)  # Laplace's rule avoids 0 and 1
    top_eigenvector = _correlation_mode(states, untilted_means, scorer.rng)
    proposals = []
    for ray in np.array([-logit(untilted_means), 2 * top_eigenvector, -2 * top_eigenvector]):
        proposals += _proposals_along(model, ray, untilted_means, scorer)
    proposals = [proposal for proposal in proposals if proposal.ratio > ratio_to_beat]
    if not proposals:
        return 0.0, np.zeros(model.n)
    best = max(proposals, key=lambda proposal: proposal.ratio)
    return _ratio_lower_limit(model, best, scorer), best.odds / np.ptp(model.values)


def _correlation_mode(states: Singles, means: Reals, rng: np.random.Generator) -> Singles:
    """Find the top eigenvector of the states' correlation matrix by the power method, with a largest entry of ±1."""
    deviations = np.sqrt(means * (1 - means), dtype=np.float32)
    standardized = (states - means.astype(np.float32)) / deviations
    mode: np.ndarray = rng.standard_normal(means.size).astype(np.float32)
    for _ in range(_COLD_POWER_STEPS):
        mode = (standardized @ mode) @ standardized
        mode /= np.abs(mode).max()
    return mode


def _means_along(model: SpinModel, odds: Reals, intervals: int, screening: bool, scorer: Scorer) -> Reals:
    """Return each chain's means of z as (tilt, chain, site), at evenly spaced tilts from 0 to `odds`.

    There are `intervals` + 1 tilts, or fewer if the chains fail to converge at one.
    """
    means = []
    for share in np.linspace(0, 1, intervals + 1):
        tilted = with_tilt(model, share * odds / np.ptp(model.values))
        samples = scorer.samples(tilted, _DRAWS_FOR_MEANS, screening)
        if samples is None:
            break
        means.append(samples.mean(axis=0))
    return np.array(means) if means else np.empty((0, 1, model.n))


def _proposals_along(model: SpinModel, ray: Reals, untilted_means: Reals, scorer: Scorer) -> list[_Proposal]:
    """Estimate the ratio roughly at evenly spaced tilts, from none up to the odds `ray`.

    With m(s) the sites' means at the odds s·ray, the derivative of log Z in s is ray·m(s). So at the odds t·ray,
    KL(ν‖μ) = t·ray·m(t) - ∫ray·m(s)ds over [0, t], and the trapezoidal rule gives the integral.
    """
    chain_means = _means_along(model, ray, _PILOT_INTERVALS, screening=True, scorer=scorer)
    means = chain_means.mean(axis=-2).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    proposals = []
    for end in range(1, len(means)):
        integrand = means[: end + 1] @ ray / _PILOT_INTERVALS
        divergence = end * integrand[-1] - np.trapezoid(integrand)
        if divergence > _LEAST_DIVERGENCE:
            log_odds_changes = logit(means[end]) - logit(untilted_means)
            ratio = _marginal_divergence(log_odds_changes, means[end], untilted_means) / divergence
            proposals.append(_Proposal(ratio, ray * end / _PILOT_INTERVALS, log_odds_changes))
    return proposals


def _ratio_lower_limit(model: SpinModel, proposal: _Proposal, scorer: Scorer) -> float:
    """Score a proposal on new chains: divide a lower limit on Σ_i KL(ν_i‖μ_i) by an upper limit on KL(ν‖μ).

    Each limit has half of the risk, and takes its error from the scatter of the chains. The result is 0 if any chains
    fail to converge.
    """
    means = _means_along(model, proposal.odds, _SCORING_INTERVALS, screening=False, scorer=scorer)
    if len(means) <= _SCORING_INTERVALS:
        return 0.0
    chains = means.shape[1]
    margin_per_deviation = stdtrit(chains - 1, 1 - scorer.risk / 2) / math.sqrt(chains)

    # The numerator is `_marginal_divergence`, with the pilot's changes c of the log odds. It is linear in the tilted
    # means, and holds -log(1 + p·(exp c - 1)) for each untilted mean p. Expanding that logarithm gives the error to
    # first order, and the bias to second order.
    changes = proposal.log_odds_changes
    untilted, tilted = means[0], means[-1]  # (chain, site)
    untilted_means = untilted.mean(axis=0)
    log_derivatives = np.expm1(changes) / (1 + untilted_means * np.expm1(changes))
    deviation = np.std(tilted @ changes - untilted @ log_derivatives, ddof=1)
    bias = log_derivatives**2 @ untilted.var(axis=0, ddof=1) / chains / 2
    estimate = _marginal_divergence(changes, tilted.mean(axis=0), untilted_means)
    numerator = estimate - bias - margin_per_deviation * deviation

    # KL(ν‖μ) is the last value of odds·mean, less its average along the way. It rises all the way, so an average over
    # the left ends of the intervals makes the divergence too large, which errs on the safe side.
    divergences = (tilted - means[:-1].mean(axis=0)) @ proposal.odds
    denominator = divergences.mean() + margin_per_deviation * divergences.std(ddof=1)
    return max(numerator / denominator, 0.0) if denominator > 0 else 0.0


def _marginal_divergence(slopes: Reals, tilted_means: Reals, untilted_means: Reals) -> float:
    """Return Donsker and Varadhan's lower bound on Σ_i KL(ν_i‖μ_i), from the sites' means under ν and under μ.

    For any slopes c, KL(ν_i‖μ_i) ≥ c_i·E_ν z_i - log E_μ exp(c_i·z_i). It is an equality when c_i is the difference
    between the site's log odds under the two laws.
    """
    return float(slopes @ tilted_means - np.log1p(untilted_means * np.expm1(slopes)).sum())
