"""Score a tilted model: find its ‖Cov‖ or η exactly where that is cheap, and otherwise confidence limits.

A tilt v multiplies the measure μ by exp(v·x), and an infinite entry pins its site. With sites coded as z = 0 or 1, it
adds `odds` to their log odds. ‖Cov‖ is the top eigenvalue of the covariance, and η is that of the correlation matrix,
less 1. To screen a tilt is to score it roughly, only so as to compare it with others.

The searches that need samples are here too. They only propose. What they find is scored on new chains, so that
choosing the best of many noisy values cannot bias a confidence limit.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence
from scipy.special import logit, stdtrit

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.chains.packed import unpack
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.limits import COVARIANCE_SITES
from slsweep.measurements.covariance.sampled import SampledCovariance
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import complete
from slsweep.measurements.worst_case.exact_search import Quantity
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.measurements.worst_case.starts import tilted_model, with_tilt
from slsweep.models import SpinModel
from slsweep.sampling.source import Run, Source
from slsweep.schema.variables import Status

# A model is solved exactly if it has at most so many sites, or if its eliminations have so many rows in all.
_ENUMERATED_SITES = 16
_MOST_WORK = 1e7
# Candidates are compared at this precision, within so many sweeps. One that mixes more slowly is passed over.
_SCREENING_PRECISION = 0.12
_SCREENING_SWEEPS = 4096
# A gradient's entries are of order 1/n, so a step needs samples in proportion to n. They hold at most so many sites.
_SAMPLES_A_SITE = 128
_MOST_NUMBERS = 1 << 24
ASCENT_STEPS = 24
# A step changes the log weight by at most this standard deviation, since a larger one can change which mode is on top.
_LARGEST_STEP = 0.7
# A divergence is an integral along the tilt, taken in so many steps by a pilot, and by the final score.
_PILOT_NODES = 8
_SCORING_NODES = 48
_DRAWS_FOR_MEANS = 32  # the states of each chain that give its means at one node
# The power method takes this many steps from a random vector, and this many from the previous step's eigenvector.
_COLD_POWER_STEPS = 30
_WARM_POWER_STEPS = 4
# The ascent's steps on single sites have shrunk to half after this many, so that their noise averages out.
_HALVING_STEPS = 8


class Limits(NamedTuple):
    """Confidence limits on a value, which are equal if it is exact, and NaN if the chains did not converge."""

    lower: float
    upper: float
    is_exact: bool = False

    @property
    def middle(self) -> float:
        return (self.lower + self.upper) / 2


class Scorer:
    """Scores models for one search. Each call has a random stream of its own.

    Each limit fails with a chance of at most `error`. `fell_short` says that a larger `max_sweeps` could change
    something, `sampled` that any chain ran, and `unproved` that a score rests on chains not proved to have mixed.
    """

    def __init__(self, settings: WorstCase, error: float, seed: SeedSequence) -> None:
        self.settings, self.error = settings, error
        self.rng = np.random.default_rng(seed)
        self.fell_short = self.sampled = self.unproved = False

    def _seed(self) -> SeedSequence:
        return SeedSequence(self.rng.integers(1 << 62, size=2).tolist())

    def _keys(self, screening: bool) -> Covariance:
        """Return the `[covariance]` settings for a rough screening, or for a final score."""
        settings = self.settings
        return Covariance(
            sampler=settings.sampler,
            max_sweeps=min(settings.max_sweeps, _SCREENING_SWEEPS) if screening else settings.max_sweeps,
            confidence=0.5 if screening else 1 - self.error,
            precision=max(settings.precision, _SCREENING_PRECISION) if screening else settings.precision,
            matrices=False,
        )

    def _note(self, reached: bool, screening: bool) -> None:
        """Record that chains ran, and whether `max_sweeps` was what kept them from reaching their target."""
        self.sampled = True
        self.fell_short |= not reached and (not screening or self.settings.max_sweeps < _SCREENING_SWEEPS)

    def _solved(self, model: SpinModel) -> exact.Moments | None:
        """Return the model's exact moments, or None if it is to be sampled."""
        method = self.settings.method
        if method == "sampled" and model.network.n_edges:
            return None
        if model.n <= _ENUMERATED_SITES or exact.by_magnetization(model):
            return exact.moments(model)
        tree = elimination_tree(model, _MOST_WORK / (1 + min(model.n, 1024) / 8))
        if tree is not None:
            return eliminated_moments(exact.Elimination(model, tree))
        return exact.moments(model) if method == "exact" else None

    def can_score(self, model: SpinModel, tilt: Reals) -> bool:
        """Say whether the model under a finite tilt is one that `[covariance]` serves: small, or highly symmetric."""
        if model.n <= COVARIANCE_SITES or exact.by_magnetization(model):
            return True
        return with_tilt(model, tilt).lattice is not None

    def score(self, model: SpinModel, tilt: Reals, quantity: Quantity, screening: bool = False) -> Limits:
        """Return limits on ‖Cov‖ or η of the tilted model. With no free site, both quantities are 0."""
        rest = tilted_model(model, tilt)[0]
        moments = rest and self._solved(rest)
        if rest is None or moments:
            value = getattr(moments, quantity) if moments else 0.0
            return Limits(value, value, is_exact=True)
        found = complete(SampledCovariance(rest, self._keys(screening), sharded=False), self._seed())
        self._note(found.status <= Status.CONVERGED, screening)
        self.unproved |= not screening and found.values.get("covariance_guarantee") != "proved"
        return Limits(*(found.values.get(f"{quantity}_{end}", math.nan) for end in ("lower", "upper")))

    def _run(self, model: SpinModel, screening: bool) -> tuple[Source, Run]:
        """Run new chains on the model until they converge or their budget is spent."""
        source = Source(model, self._keys(screening))
        run = source.start(self._seed())
        while not source.done(run):
            source.advance(run)
        return source, run

    def _samples(self, model: SpinModel, draws: int, screening: bool = True) -> np.ndarray | None:
        """Draw equilibrium states z as (draw, chain, site), or return None if the budget does not reach that far."""
        source, run = self._run(model, screening)
        reached = run.converged and source.affords(run, draws * run.stride)
        self._note(reached, screening)
        self.unproved |= not screening and run.guarantee != "proved"
        return unpack(source.draw(run, draws), (0, 1)) if reached else None

    def _rough_samples(self, model: SpinModel) -> np.ndarray:
        """Draw states z as (sample, site) for a gradient, which is of use even if the chains have not converged."""
        source, run = self._run(model, screening=True)
        draws = math.ceil(min(_SAMPLES_A_SITE * model.n, _MOST_NUMBERS / model.n) / run.lanes)
        self._note(run.converged, screening=True)
        stride = max(1, min(run.stride, run.moves // draws))
        return unpack(source.draw(run, draws, stride), (0, 1)).reshape(-1, model.n)

    def ascended(self, model: SpinModel, tilt: Reals, quantity: Quantity, steps: int = ASCENT_STEPS) -> Reals:
        """Raise ‖Cov‖ or η by stochastic gradient ascent on the finite entries of a tilt, and return the new tilt.

        Each step samples the tilted model and finds the top eigenvector u by the power method. The gradient of log
        Var(u·z) in the odds is Cov((u·z)², z)/Var(u·z), with z centred. It is split into a part along u and a `local`
        rest. Along u the curvature is about the eigenvalue, and for one site it is about that site's share of u. Each
        part is divided by its curvature, as in Newton's method, and its size is then limited. Hardcore tilts may only
        lower the fugacities.
        """
        tilt, value_gap = tilt.copy(), np.ptp(model.values)
        for number in range(steps):
            rest, free = tilted_model(model, tilt)
            if rest is None:
                break
            centred = self._rough_samples(rest).astype(np.float32)
            mean = centred.mean(axis=0, dtype=np.float64).astype(np.float32)
            centred -= mean
            variance = mean * (1 - mean) + 1 / len(centred)
            scale = variance**-0.5 if quantity == "eta" else np.ones_like(variance)
            if not number:
                vector = self.rng.standard_normal(free.size).astype(np.float32)
            for _ in range(_WARM_POWER_STEPS if number else _COLD_POWER_STEPS):
                vector = scale * ((centred @ (scale * vector)) @ centred) + 1e-6
                vector /= np.linalg.norm(vector)
            squares = (centred @ (scale * vector)) ** 2
            if not squares.any():
                break
            weights = squares / squares.mean()
            if quantity == "eta":  # the variances in the denominator change too
                weights -= centred @ (vector**2 / variance * (1 - 2 * mean))
            gradient = weights @ centred / len(centred)
            # The tilt `along` raises the mean of the top mode by one standard deviation, and each site's by `response`.
            along = scale * vector / np.sqrt(squares.mean())
            response = (centred @ along) @ centred / len(centred)
            slope = gradient @ along
            local = (gradient - slope * response) / (vector**2 + 1 / free.size)
            local = (local * _HALVING_STEPS / (_HALVING_STEPS + number)).clip(-1, 1)
            local -= (local @ response) * along
            local /= max((centred @ local).std() / _LARGEST_STEP, 1)
            tilt[free] += (local + np.clip(slope / 4, -_LARGEST_STEP, _LARGEST_STEP) * along) / value_gap
            if model.excludes_neighbours:
                tilt = np.minimum(tilt, 0)
        return tilt

    def _means_along(self, model: SpinModel, odds: Reals, nodes: int, screening: bool) -> Reals:
        """Return each chain's means of z as (node, chain, site), at evenly spaced tilts from 0 to `odds`.

        There are `nodes` + 1 of them, or fewer if the chains fail to converge at one.
        """
        means = []
        for share in np.linspace(0, 1, nodes + 1):
            samples = self._samples(with_tilt(model, share * odds / np.ptp(model.values)), _DRAWS_FOR_MEANS, screening)
            if samples is None:
                break
            means.append(samples.mean(axis=0))
        return np.array(means)

    def entropic_independence(self, model: SpinModel, least: float) -> tuple[float, Reals]:
        """Return a lower confidence limit on Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) at a promising tilt ν, and that tilt.

        A pilot follows three rays: against the sites' own log odds, and both ways along the top eigenvector of the
        correlation matrix. On a ray, KL(ν‖μ) is the end value of odds·mean less its average along the way. The best
        point is then scored on new chains. The limit is 0 unless the pilot finds a ratio above `least`.
        """
        samples = self._samples(model, 4 * _DRAWS_FOR_MEANS)
        best = least, np.zeros(model.n), np.zeros(model.n)
        if samples is None:
            return 0.0, best[1]
        sites = samples.reshape(-1, model.n).astype(np.float32)
        untilted_means = (sites.sum(axis=0, dtype=np.float64) + 1) / (len(sites) + 2)
        standardized = (sites - untilted_means.astype(np.float32)) / np.sqrt(
            untilted_means * (1 - untilted_means), dtype=np.float32
        )
        mode = self.rng.standard_normal(model.n).astype(np.float32)
        for _ in range(_COLD_POWER_STEPS):
            mode = (standardized @ mode) @ standardized
            mode /= np.abs(mode).max()
        for odds in np.array([-logit(untilted_means), 2 * mode, -2 * mode]):
            means = self._means_along(model, odds, _PILOT_NODES, screening=True).mean(axis=-2).clip(1e-4, 1 - 1e-4)
            for node in range(1, len(means)):
                heights = means[: node + 1] @ odds / _PILOT_NODES
                divergence = node * heights[-1] - np.trapezoid(heights)
                log_odds_changes = logit(means[node]) - logit(untilted_means)
                # Below one nat the sampling error of the n marginals would decide the ratio.
                ratio = (
                    _marginal_divergence(log_odds_changes, means[node], untilted_means) / divergence
                    if divergence > 1
                    else 0
                )
                if ratio > best[0]:
                    best = ratio, odds * node / _PILOT_NODES, log_odds_changes
        _, odds, log_odds_changes = best
        lower = self._scored_ratio(model, odds, log_odds_changes) if odds.any() else 0.0
        return lower, odds / np.ptp(model.values)

    def _scored_ratio(self, model: SpinModel, odds: Reals, duals: Reals) -> float:
        """Return a lower confidence limit on the ratio at a tilt: its least numerator over its largest denominator.

        The numerator is `_marginal_divergence` with the pilot's `duals`, and its error is taken to first order. The
        denominator KL(ν‖μ) is the rise of odds·mean from μ to ν, less the integral of that rise along the tilt. Since
        it rises all the way, a sum over left ends makes the divergence too large, which errs on the safe side. The
        limit is 0 if any chains fail.
        """
        means = self._means_along(model, odds, _SCORING_NODES, screening=False)
        if len(means) <= _SCORING_NODES:
            return 0.0
        chains, untilted_means = means.shape[1], means[0].mean(axis=0)
        margin_factor = stdtrit(chains - 1, 1 - self.error / 2) / math.sqrt(chains)
        divergences = (means[-1] - means[:-1].mean(axis=0)) @ odds
        slopes = np.expm1(duals) / (1 + untilted_means * np.expm1(duals))
        spread = np.std(means[-1] @ duals - means[0] @ slopes, ddof=1)
        bias = slopes**2 @ means[0].var(axis=0, ddof=1) / chains / 2  # of a logarithm of estimated means
        numerator = _marginal_divergence(duals, means[-1].mean(axis=0), untilted_means) - bias - margin_factor * spread
        denominator = divergences.mean() + margin_factor * divergences.std(ddof=1)
        return max(numerator / denominator, 0.0) if denominator > 0 else 0.0


def _marginal_divergence(duals: Reals, means: Reals, own: Reals) -> float:
    """Return Donsker and Varadhan's lower bound on Σ_i KL(means_i‖own_i), for sites that are 0 or 1.

    It holds for any `duals`, and is an equality when they are the differences between the two laws' log odds.
    """
    return float(duals @ means - np.log1p(own * np.expm1(duals)).sum())
