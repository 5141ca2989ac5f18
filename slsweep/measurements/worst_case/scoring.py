"""The value of a tilted model: exact where that is cheap, and otherwise confidence limits from its own samples.

The searches that need samples are here too. They only propose. What they find is scored on new chains, so that
choosing the best of many noisy values cannot bias a confidence limit.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence
from scipy.special import logit, stdtrit

from slsweep import exact
from slsweep.chains.packed import unpack
from slsweep.exact.enumeration import Reals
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
_DRAWS_FOR_MEANS = 32


class Limits(NamedTuple):
    """All are NaN if the chains did not converge."""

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
        settings = self.settings
        return Covariance(
            sampler=settings.sampler,
            max_sweeps=min(settings.max_sweeps, _SCREENING_SWEEPS) if screening else settings.max_sweeps,
            confidence=0.5 if screening else 1 - self.error,
            precision=max(settings.precision, _SCREENING_PRECISION) if screening else settings.precision,
            matrices=False,
        )

    def _note(self, reached: bool, screening: bool) -> None:
        self.sampled = True
        self.fell_short |= not reached and (not screening or self.settings.max_sweeps < _SCREENING_SWEEPS)

    def _solved(self, model: SpinModel) -> exact.Moments | None:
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
        """Whether a finite tilt of the model is within the size that `[covariance]` serves."""
        if model.n <= COVARIANCE_SITES or exact.by_magnetization(model):
            return True
        return with_tilt(model, tilt).lattice is not None

    def score(self, model: SpinModel, tilt: Reals, quantity: Quantity, screening: bool = False) -> Limits:
        """‖Cov‖ or η of the tilted model."""
        rest = tilted_model(model, tilt)[0]
        moments = rest and self._solved(rest)
        if rest is None or moments:
            value = getattr(moments, quantity) if moments else 0.0
            return Limits(value, value, True)
        found = complete(SampledCovariance(rest, self._keys(screening), sharded=False), self._seed())
        self._note(found.status <= Status.CONVERGED, screening)
        self.unproved |= not screening and found.values.get("covariance_guarantee") != "proved"
        return Limits(*(found.values.get(f"{quantity}_{end}", math.nan) for end in ("lower", "upper")))

    def _run(self, model: SpinModel, screening: bool) -> tuple[Source, Run]:
        source = Source(model, self._keys(screening))
        run = source.start(self._seed())
        while not source.done(run):
            source.advance(run)
        return source, run

    def _samples(self, model: SpinModel, draws: int, screening: bool = True) -> np.ndarray | None:
        """Sites z = 0 or 1 as (draw, chain, site), or None if the chains did not converge."""
        source, run = self._run(model, screening)
        reached = run.converged and source.affords(run, draws * run.stride)
        self._note(reached, screening)
        self.unproved |= not screening and run.guarantee != "proved"
        return unpack(source.draw(run, draws), (0, 1)) if reached else None

    def _rough_samples(self, model: SpinModel) -> np.ndarray:
        """Sites z = 0 or 1 as (sample, site) for a gradient, which is of use even if the chains have not converged."""
        source, run = self._run(model, True)
        draws = math.ceil(min(_SAMPLES_A_SITE * model.n, _MOST_NUMBERS / model.n) / run.lanes)
        self._note(run.converged, True)
        stride = max(1, min(run.stride, run.moves // draws))
        return unpack(source.draw(run, draws, stride), (0, 1)).reshape(-1, model.n)

    def ascended(self, model: SpinModel, tilt: Reals, quantity: Quantity, steps: int = ASCENT_STEPS) -> Reals:
        """Stochastic gradient ascent on the finite entries of a tilt.

        A site's log odds change the logarithm of the value with a curvature of about that site's share of the top
        eigenvector. Along the eigenvector itself the curvature is about the eigenvalue. Each step divides by these.
        """
        tilt, step = tilt.copy(), np.ptp(model.values)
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
            for _ in range(4 if number else 30):  # the power method, from the last step's vector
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
            local = (local * 8 / (8 + number)).clip(-1, 1)
            local -= (local @ response) * along
            local /= max((centred @ local).std() / _LARGEST_STEP, 1)
            tilt[free] += (local + np.clip(slope / 4, -_LARGEST_STEP, _LARGEST_STEP) * along) / step
            if model.excludes_neighbours:
                tilt = np.minimum(tilt, 0)
        return tilt

    def _means_along(self, model: SpinModel, odds: Reals, nodes: int, screening: bool) -> Reals:
        """Each chain's means of z as (node, chain, site), for tilts from 0 to `odds`, until chains first fail."""
        means = []
        for share in np.linspace(0, 1, nodes + 1):
            samples = self._samples(with_tilt(model, share * odds / np.ptp(model.values)), _DRAWS_FOR_MEANS, screening)
            if samples is None:
                break
            means.append(samples.mean(axis=0))
        return np.array(means)

    def entropic_independence(self, model: SpinModel, least: float) -> tuple[float, Reals]:
        """A lower confidence limit on Σ_i KL(ν_i‖μ_i)/KL(ν‖μ) at a tilt ν, and that tilt.

        The limit is 0 unless a pilot finds a ratio above `least`.
        The pilot tries tilts against the sites' own preferences, and both ways along the top eigenvector.
        """
        samples = self._samples(model, 4 * _DRAWS_FOR_MEANS)
        best = least, np.zeros(model.n), np.zeros(model.n)
        if samples is None:
            return 0.0, best[1]
        sites = samples.reshape(-1, model.n).astype(np.float32)
        own = (sites.sum(axis=0, dtype=np.float64) + 1) / (len(sites) + 2)
        standard = (sites - own.astype(np.float32)) / np.sqrt(own * (1 - own), dtype=np.float32)
        mode = self.rng.standard_normal(model.n).astype(np.float32)
        for _ in range(30):
            mode = (standard @ mode) @ standard
            mode /= np.abs(mode).max()
        for odds in np.array([-logit(own), 2 * mode, -2 * mode]):
            means = self._means_along(model, odds, _PILOT_NODES, True).mean(axis=-2).clip(1e-4, 1 - 1e-4)
            for node in range(1, len(means)):
                heights = means[: node + 1] @ odds / _PILOT_NODES
                divergence = node * heights[-1] - np.trapezoid(heights)
                duals = logit(means[node]) - logit(own)
                # Below one nat the sampling error of the n marginals would decide the ratio.
                ratio = _marginal_divergence(duals, means[node], own) / divergence if divergence > 1 else 0
                if ratio > best[0]:
                    best = ratio, odds * node / _PILOT_NODES, duals
        _, odds, duals = best
        lower = self._scored_ratio(model, odds, duals) if odds.any() else 0.0
        return lower, odds / np.ptp(model.values)

    def _scored_ratio(self, model: SpinModel, odds: Reals, duals: Reals) -> float:
        """The least ratio within the confidence limits of its numerator and denominator.

        KL(ν‖μ) is the rise of odds·mean from μ to ν, less its integral along the tilt. Since it rises all the way, a
        sum over left ends makes the divergence too large, which errs on the safe side.
        """
        means = self._means_along(model, odds, _SCORING_NODES, False)
        if len(means) <= _SCORING_NODES:
            return 0.0
        chains, own = means.shape[1], means[0].mean(axis=0)
        sigmas = stdtrit(chains - 1, 1 - self.error / 2) / math.sqrt(chains)
        divergences = (means[-1] - means[:-1].mean(axis=0)) @ odds
        slopes = np.expm1(duals) / (1 + own * np.expm1(duals))
        spread = np.std(means[-1] @ duals - means[0] @ slopes, ddof=1)
        bias = slopes**2 @ means[0].var(axis=0, ddof=1) / chains / 2  # of a logarithm of estimated means
        numerator = _marginal_divergence(duals, means[-1].mean(axis=0), own) - bias - sigmas * spread
        denominator = divergences.mean() + sigmas * divergences.std(ddof=1)
        return max(numerator / denominator, 0.0) if denominator > 0 else 0.0


def _marginal_divergence(duals: Reals, means: Reals, own: Reals) -> float:
    """Donsker and Varadhan's lower bound on Σ_i KL(means_i‖own_i), which is tight for the differences of log odds."""
    return float(duals @ means - np.log1p(own * np.expm1(duals)).sum())
