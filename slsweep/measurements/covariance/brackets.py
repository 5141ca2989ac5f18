"""Confidence intervals ("brackets") for ‖Cov‖ and η, from running sums over equilibrium samples.

‖Cov‖ is the top eigenvalue of the covariance matrix. Spectral independence η is the top eigenvalue of the correlation
matrix, less 1. χ_SG = tr(Cov²)/n is the spin-glass susceptibility. Every site is coded here as a spin s = ±1.

The top eigenvalue of a sample matrix is biased up. Its eigenvector serves as a trial vector, whose Rayleigh quotient on
later samples (its "score") is biased down. A bracket runs from the score to the eigenvalue, and each end is widened by
its sampling error.

A lane is one of the chains that run side by side, and a limb is a 64-bit word that holds one site of 64 lanes. A site
"departs" when it takes its rarer value. An excitation is a rare, lasting flip of a domain of sites.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, stdtrit

from slsweep.chains import Statistics
from slsweep.chains.packed import Bits
from slsweep.chains.statistics import site_counts
from slsweep.measurements.covariance.moments import Numbers, PairCounts, SecondMoments, StructureFactor
from slsweep.measurements.covariance.scores import ETA, NORM, Score, TrialVectors, gap_limit, quotient
from slsweep.models import Ising, SpinModel
from slsweep.sampling.errors import RARE_EVENTS
from slsweep.stats.estimators import student_widening

_FEWEST_DEPARTURES = 30
"""A site enters η once it has been seen so often in each value, which gives its variance to about a fifth."""
_NEARLY_FROZEN = 0.02
"""A site that takes one value less often than this is nearly frozen: a short run sees few joint departures."""
_SOLVER_SHARE = 1 / 40
"""The share of `precision` that the eigenvalue solver's tolerance may use up."""
_TINY = 1e-300
"""The floor on a variance, which keeps a site that never changed from causing a division by zero."""


@dataclass
class Tally:
    """Running sums over `draws` states of each lane, and the trial vectors that were chosen from them.

    `ups` counts how often each site was +1, `moments` holds the sums of the `SecondMoments`, and `overlap_squares`
    those of χ_SG. `flipped` is the expected number of the states that would be flipped as a whole, against the field.
    `lifetime` is the most consecutive states that one excitation may last, and `excitation` is the most that one may
    change the order parameter by.

    `scores` has an entry for each choice of `trial` vectors, and `scoring` says whether the latest choice has its entry
    yet. `tops` are the sample matrix's ‖Cov‖ and 1 + η at that choice, and `frozen_top` is its 1 + η among the nearly
    frozen sites alone.
    """

    lanes: int
    ups: NDArray[np.int64]
    moments: NDArray[Any] | None
    overlap_squares: Numbers
    draws: int = 0
    flipped: float = 0.0
    lifetime: float = 1.0
    excitation: float = 0.0
    scores: list[Score] = field(default_factory=list)
    scoring: bool = False
    trial: TrialVectors | None = None
    tops: tuple[float, ...] = ()
    frozen_top: float = 0.0

    @property
    def samples(self) -> int:
        return self.draws * self.lanes

    def absorb(self, other: "Tally") -> None:
        """Add the sums of another shard."""
        self.ups = self.ups + other.ups
        self.overlap_squares = self.overlap_squares + other.overlap_squares
        self.draws += other.draws
        self.flipped += other.flipped
        self.scores = self.scores + other.scores
        self.lifetime = max(self.lifetime, other.lifetime)
        self.excitation = max(self.excitation, other.excitation)
        if self.moments is not None:
            self.moments = self.moments + other.moments


class EigenvalueBracket(NamedTuple):
    """Two estimates of a top eigenvalue, and its confidence limits `lower` and `upper`.

    The estimate `below` is biased down, and `above` is biased up. `unseen` is the part of `upper` that allows for
    events too rare to have been sampled. `width` is relative to `lower`.
    """

    lower: float
    below: float
    above: float
    upper: float
    unseen: float

    @property
    def middle(self) -> float:
        return min(max((self.below + self.above) / 2, self.lower), self.upper)

    @property
    def width(self) -> float:
        return (self.upper - self.lower) / self.lower if self.lower > 0 else math.inf


def known_mode(model: SpinModel) -> Numbers | None:
    """Return the top unit eigenvector of the covariance where symmetry fixes it, and otherwise None.

    If flipping some spins makes the model a ferromagnet, no covariance is negative after that flip (the FKG
    inequality). If all sites are also alike, the constant vector is then the top eigenvector (Perron and Frobenius). In
    the model's own spins it has the signs of the flip.
    """
    alike = model.lattice is not None or (isinstance(model, Ising) and model.is_curie_weiss)
    signs = model.monotone_signs if alike else None
    return None if signs is None else signs / math.sqrt(model.n)


def _overlap_squares(statistics: Statistics, states: Bits, mean_is_zero: bool) -> Numbers:
    """Estimate χ_SG from each group of four lanes, and return each group's sum over time.

    For independent states s₁ to s₄, ((s₁ - s₂)·(s₃ - s₄))²/4n has the mean χ_SG, with none of a sample matrix's bias.
    It is averaged over the three ways to pair four lanes. Where the spins' mean is 0, (s₁·s₂)²/n serves instead, and is
    averaged over the six pairs.
    """
    one, two, three = (statistics.overlap_along(states, lanes).reshape(len(states), -1, 4) for lanes in (1, 2, 3))
    with_first = np.array([one[..., 0], two[..., 0], three[..., 0]])  # s₁·s₂, s₁·s₃ and s₁·s₄
    other_two = np.array([one[..., 2], two[..., 1], one[..., 1]])  # s₃·s₄, s₂·s₄ and s₂·s₃
    if mean_is_zero:
        return (with_first**2 + other_two**2).sum(axis=(0, 1)) / (6 * statistics.model.n)
    # (s₁ - s₂)·(s₃ - s₄) = (s₁·s₃ + s₂·s₄) - (s₁·s₄ + s₂·s₃) is the difference of two of these sums.
    pairings = with_first + other_two
    return ((pairings - pairings[[2, 0, 1]]) ** 2).sum(axis=(0, 1)) / (12 * statistics.model.n)


class Estimator:
    """Fills a `Tally` from samples, and gives the brackets that it supports.

    Call `add` for a while, then `refresh` to choose trial vectors, and so on. Brackets exist after the second
    `refresh`, since the vectors must be scored on later samples than those that chose them.
    """

    def __init__(self, statistics: Statistics, confidence: float, precision: float, matrices: bool = False) -> None:
        """Choose how to sum second moments. A known top eigenvector needs none, unless `matrices` are wanted."""
        self.statistics = statistics
        self.confidence = confidence
        self._tolerance = precision * _SOLVER_SHARE
        self.model = model = statistics.model
        self.symmetric = model.flip_symmetric
        self.known_mode = known_mode(model)
        self.moments: SecondMoments | None = None
        if matrices or self.known_mode is None:
            self.moments = PairCounts(model.n) if model.lattice is None else StructureFactor(model.lattice)

    def start(self, lanes: int) -> Tally:
        moments = self.moments.zeros() if self.moments else None
        return Tally(lanes, np.zeros(self.model.n, np.int64), moments, np.zeros(lanes // 4))

    def add(self, tally: Tally, states: Bits) -> None:
        """Add equilibrium `states` (time, site, limb) to the tally, and score the current trial vectors on them."""
        tally.draws += len(states)
        tally.overlap_squares += _overlap_squares(self.statistics, states, self.symmetric)
        if not self.symmetric:
            tally.ups += site_counts(states)
            if self.model.spins_can_flip:
                # A state and its reverse differ only in the field's term. This is the chance of the less likely one.
                tally.flipped += expit(-2 * self.model.level * np.abs(self.statistics.field_term(states))).sum()
        if self.moments and tally.moments is not None:
            self.moments.add(tally.moments, states)
        if tally.trial:
            if not tally.scoring:
                tally.scores.append(Score.begin(tally.trial, self.model, states[0]))
            tally.scoring = True
            tally.scores[-1].add(tally.trial, states)

    def _pooled_ups(self, tally: Tally) -> tuple[Numbers, int]:
        """Count the values +1 over all sites that symmetry makes alike, to sharpen each site's mean.

        Returns the pooled count for each site, and the number of spins that each count is out of.
        """
        lattice, n = self.model.lattice, self.model.n
        site_classes = lattice.basis if lattice else n if self.known_mode is None else 1
        return np.tile(tally.ups.reshape(-1, site_classes).sum(axis=0), n // site_classes), tally.samples * (
            n // site_classes
        )

    def mean(self, tally: Tally) -> Numbers:
        ups, draws = self._pooled_ups(tally)
        return np.zeros(self.model.n) if self.symmetric else 2 * ups / draws - 1

    def _eta_scale(self, tally: Tally) -> Numbers:
        """Return one over each site's standard deviation, which turns the covariance into the matrix of 1 + η.

        Unresolved sites get 0, since two of them that once departed together would look perfectly correlated.
        """
        mean = self.mean(tally)
        return self.resolved(tally) / np.sqrt(np.maximum((1 - mean) * (1 + mean), _TINY))

    def _frozen(self, tally: Tally) -> NDArray[np.bool_]:
        return np.abs(self.mean(tally)) > 1 - 2 * _NEARLY_FROZEN

    def refresh(self, tally: Tally) -> None:
        """Choose new trial vectors for ‖Cov‖ and η from all the samples so far.

        Each is the top eigenvector of a_i·Cov_ij·a_j, multiplied by the scale a. For ‖Cov‖ the scale is 1, and for η it
        is one over each site's standard deviation. Without a field the two are equal, and one vector serves. If some
        sites are nearly frozen, a third scale keeps only those, and gives `frozen_top`.
        """
        mean = self.mean(tally)
        scales = [np.ones(self.model.n)] if self.symmetric else [np.ones(self.model.n), self._eta_scale(tally)]
        if self.known_mode is not None:
            tally.trial = TrialVectors(np.array(scales) * self.known_mode, mean, chosen_from=math.inf)
        else:
            assert self.moments
            assert tally.moments is not None
            frozen_scale = self._frozen(tally) * scales[-1]
            all_scales = (
                [*scales, frozen_scale]
                if frozen_scale.any() and not np.array_equal(frozen_scale, scales[-1])
                else scales
            )
            modes = self.moments.top_modes(tally.moments, tally.samples, mean, all_scales, self._tolerance)
            tops, vectors = zip(*modes[: len(scales)], strict=True)
            tally.tops = (tops[0], tops[-1])
            tally.frozen_top = modes[-1][0] * frozen_scale.any()
            tally.trial = TrialVectors(np.array(scales) * vectors, mean, chosen_from=tally.samples)
        tally.scoring = False

    def _sigmas(self, tally: Tally) -> float:
        """Return the number of standard errors by which each end of a bracket is widened.

        A third of the error probability goes to each of the two brackets, and a third to stopping on their widths.
        """
        return float(stdtrit(tally.lanes - 1, 1 - (1 - self.confidence) / 6))

    @staticmethod
    def _best_scores(tally: Tally) -> list[Score]:
        """Return the scores of the later trial vectors, which are the closest to the true eigenvectors.

        A vector is left out if it was chosen from under a quarter as many samples as the latest one.
        """
        return [score for score in tally.scores if score.chosen_from >= max(s.chosen_from for s in tally.scores) / 4]

    def brackets(self, tally: Tally) -> tuple[EigenvalueBracket, EigenvalueBracket]:
        """Return the brackets for ‖Cov‖ and for 1 + η.

        The lower limit is the trial vectors' score less its margin of error. The upper limit is the sample matrix's top
        eigenvalue, plus a margin and the allowance for unseen events. That margin is the score's, rescaled to the
        larger value and to all the samples, of which only a share were scored. Neither limit can exceed n.
        """
        scores = self._best_scores(tally)
        sigmas = self._sigmas(tally)
        n = self.model.n
        scored_share = sum(score.draws for score in scores) / tally.draws
        unseen = self._unseen(tally, sigmas)
        brackets = []
        for which, least_possible in (NORM, 0.0), (ETA, 1.0):
            below, error = quotient(scores, which)
            above, margin = below, sigmas * error
            if tally.tops:
                above = tally.tops[which]
                margin *= math.sqrt(scored_share) * max(1, above / below if below > 0 else 1)
            # A kind of state that is expected sigmas²/2 times among those scored may have been missed. At worst it
            # adds nothing to the variance, and so lowers the score by its share.
            lower = min(
                max(below * (1 - sigmas**2 / 2 / (scored_share * tally.samples)) - sigmas * error, least_possible), n
            )
            upper = max(above + margin + unseen[which], below, lower)
            brackets.append(EigenvalueBracket(lower, below, above, min(upper, n), unseen[which]))
        return brackets[NORM], brackets[ETA]

    def _unseen(self, tally: Tally, sigmas: float) -> tuple[float, float]:
        """Return what events too rare to have been seen could add to ‖Cov‖ and to η.

        Four kinds are allowed for: one site departing, nearly frozen neighbours departing together, a domain flipping,
        and the whole state flipping. A kind that was not seen is expected at most sigmas²/2 times. Without a field the
        mean is known to be 0, and nothing can hide in it.

        η weighs every site alike, however frozen, so each site that is not resolved may add 1. A mode of frozen sites
        rests on few events, so it gets a Poisson error of its own, even where a steadier mode was seen above it.
        """
        if self.symmetric:
            return 0.0, 0.0
        mean = self.mean(tally)
        missed_count = sigmas**2 / 2
        inverse_variances = self._eta_scale(tally) ** 2
        # A spin that departs with a small chance p has the variance 4p.
        one_site = 4 * missed_count / self._pooled_ups(tally)[1]
        whole_flip = 4 * min(tally.flipped, missed_count) / tally.samples * mean**2
        eta = one_site * tally.lifetime * self._largest_neighbourhood(inverse_variances * self._frozen(tally))
        if tally.frozen_top > 1:
            eta += max(0, tally.frozen_top + math.sqrt(2 * eta * (tally.frozen_top - 1)) - tally.tops[ETA])
        eta += float(whole_flip @ inverse_variances) + np.count_nonzero(~self.resolved(tally))
        # A domain of k sites flips their means: it adds a matrix of rank one, whose norm is a sum over those sites.
        domain_share = max(tally.excitation**2 - 1 / self.model.n, 0)  # the least excitation is a single site's
        domain = 4 * missed_count * tally.lifetime / tally.samples * domain_share * mean**2
        return float(one_site + whole_flip.sum() + domain.sum()), float(eta + domain @ inverse_variances)

    def _largest_neighbourhood(self, values: Numbers) -> float:
        """Return the largest sum of `values` over one site and its neighbours.

        It measures how much one site and the neighbours that depart with it can add to η. In an Ising model weakly
        coupled neighbours seldom follow, so their part is capped at Σ_j 2β|J_ij|·values_j.
        """
        model, network = self.model, self.model.network
        if not values.any():
            return 0.0
        around = values.sum() - values if network.is_dense else network.unweighted.times(values)
        if model.spins_can_flip:
            bound = network.unit * around if network.unit is not None else abs(network.weights) @ values
            around = np.minimum(around, 2 * model.level * bound)
        return float((values + around).max())

    def resolved(self, tally: Tally) -> NDArray[np.bool_]:
        """Say which sites have taken each value often enough for their correlations to be estimated."""
        ups, draws = self._pooled_ups(tally)
        return (np.minimum(ups, draws - ups) >= _FEWEST_DEPARTURES) | self.symmetric

    def gap_upper(self, tally: Tally) -> float:
        return gap_limit(self._best_scores(tally), self._sigmas(tally))

    def chi_sg(self, tally: Tally, norm: float) -> tuple[float, float]:
        """Return χ_SG and its standard error, which allows for rare events. `norm` is the estimate of ‖Cov‖."""
        n = self.model.n
        units = tally.overlap_squares / tally.draws
        value = float(units.mean())
        if self.symmetric:
            # χ_SG is n·q², and an unseen excitation changes the overlap q.
            unseen = RARE_EVENTS * 2 * math.sqrt(n * value) * tally.excitation * tally.lifetime / tally.samples
        else:
            # The estimate needs two replicas to depart at once, which is far rarer than one. But tr(Cov²) ≥ ‖Cov‖².
            unseen = max(16 / (n * tally.samples), norm**2 / n - value)
        return value, math.hypot(student_widening(units.size) * units.std(ddof=1) / math.sqrt(units.size), unseen)
