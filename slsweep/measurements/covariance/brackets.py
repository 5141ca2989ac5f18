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

from slsweep.aliases import Reals
from slsweep.chains import Statistics
from slsweep.chains.packed import Bits
from slsweep.chains.statistics import site_counts
from slsweep.measurements.covariance.moments import PairCounts, SecondMoments, StructureFactor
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
_RISK_PARTS = 6
"""The chance of a wrong bracket is split in three: for ‖Cov‖, for η, and for stopping when they look narrow. Each third
is halved between a lower and an upper limit."""
_RECENT_SHARE = 1 / 4
"""A trial vector is scored only if it was chosen from this share of the samples behind the latest one. The error of an
eigenvector falls as 1/√samples, so it is then at most twice as noisy."""
_RARE_FLIP_VARIANCE = 4
"""A spin ±1 that takes its rarer value with a small chance p has a variance of this number times p."""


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
    overlap_squares: Reals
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
        """The number of states that were summed, over all the chains."""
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
        """The point estimate: the mean of the two oppositely biased estimates, kept within the confidence limits."""
        return min(max((self.below + self.above) / 2, self.lower), self.upper)

    @property
    def width(self) -> float:
        """The distance between the confidence limits, as a share of the lower one."""
        return (self.upper - self.lower) / self.lower if self.lower > 0 else math.inf


def known_mode(model: SpinModel) -> Reals | None:
    """Return the top unit eigenvector of the covariance where symmetry fixes it, and otherwise None.

    If flipping some spins makes the model a ferromagnet, no covariance is negative after that flip (the FKG
    inequality). If all sites are also alike, the constant vector is then the top eigenvector (Perron and Frobenius). In
    the model's own spins it has the signs of the flip.
    """
    sites_are_alike = model.lattice is not None or (isinstance(model, Ising) and model.is_curie_weiss)
    if not sites_are_alike or model.monotone_signs is None:
        return None
    return model.monotone_signs / math.sqrt(model.n)


def _overlap_squares(statistics: Statistics, states: Bits, mean_is_zero: bool) -> Reals:
    """Estimate χ_SG from each group of four lanes, and return each group's sum over time.

    For independent states s₁ to s₄, ((s₁ - s₂)·(s₃ - s₄))²/4n has the mean χ_SG, with none of a sample matrix's bias.
    It is averaged over the three ways to pair four lanes. Where the spins' mean is 0, (s₁·s₂)²/n serves instead, and is
    averaged over the six pairs.
    """
    # In the array for k, entry j of a group is the overlap of lane j with the lane k places on.
    one_apart, two_apart, three_apart = (
        statistics.overlap_along(states, k).reshape(len(states), -1, 4) for k in (1, 2, 3)
    )
    # Each has the axes (pairing, time, group). The same row of the two makes one way to pair up the four lanes.
    with_first = np.array([one_apart[..., 0], two_apart[..., 0], three_apart[..., 0]])  # s₁·s₂, s₁·s₃ and s₁·s₄
    other_two = np.array([one_apart[..., 2], two_apart[..., 1], one_apart[..., 1]])  # s₃·s₄, s₂·s₄ and s₂·s₃
    n = statistics.model.n
    if mean_is_zero:
        return (with_first**2 + other_two**2).sum(axis=(0, 1)) / (6 * n)
    # (s₁ - s₂)·(s₃ - s₄) = (s₁·s₃ + s₂·s₄) - (s₁·s₄ + s₂·s₃) is the difference between two of the pairings.
    pairings = with_first + other_two
    differences = pairings - np.roll(pairings, 1, axis=0)
    return (differences**2).sum(axis=(0, 1)) / (3 * 4 * n)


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
        """Return empty running sums for `lanes` chains. χ_SG has one sum for each group of four chains."""
        moments = self.moments.zeros() if self.moments else None
        return Tally(lanes, np.zeros(self.model.n, np.int64), moments, np.zeros(lanes // 4))

    def add(self, tally: Tally, states: Bits) -> None:
        """Add packed equilibrium `states` (time, site, limb) to the running sums in `tally`.

        Once trial eigenvectors have been chosen, the states also add to the estimates of their Rayleigh quotients.
        """
        tally.draws += len(states)
        tally.overlap_squares += _overlap_squares(self.statistics, states, self.symmetric)
        if not self.symmetric:
            tally.ups += site_counts(states)
            if self.model.spins_can_flip:
                # A state s and its reverse -s differ only in the field's term, so their log odds are 2β|h·s|.
                log_odds_of_rarer = -2 * self.model.level * np.abs(self.statistics.field_term(states))
                tally.flipped += expit(log_odds_of_rarer).sum()
        if self.moments and tally.moments is not None:
            self.moments.add(tally.moments, states)
        if tally.trial:
            if not tally.scoring:  # these are the first states since the vectors were chosen
                tally.scores.append(Score.begin(tally.trial, self.model, states[0]))
            tally.scoring = True
            tally.scores[-1].add(tally.trial, states)

    def _pooled_ups(self, tally: Tally) -> tuple[Reals, int]:
        """Count the values +1 over all sites that symmetry makes alike, to sharpen each site's mean.

        Returns the pooled count for each site, and the number of spins that each count is out of.
        """
        n = self.model.n
        if self.model.lattice:
            site_classes = self.model.lattice.basis  # a class for each site of the unit cell
        elif self.known_mode is not None:
            site_classes = 1  # the Curie–Weiss model
        else:
            site_classes = n
        class_size = n // site_classes
        ups_by_class = tally.ups.reshape(class_size, site_classes).sum(axis=0)
        return np.tile(ups_by_class, class_size), tally.samples * class_size

    def mean(self, tally: Tally) -> Reals:
        """Return each site's mean spin, between -1 and 1. It is exactly 0 if the model has spin-flip symmetry."""
        if self.symmetric:
            return np.zeros(self.model.n)
        ups, spins_seen = self._pooled_ups(tally)
        return 2 * ups / spins_seen - 1

    def _eta_scale(self, tally: Tally) -> Reals:
        """Return one over each site's standard deviation, which scales the covariance to the correlation matrix.

        A site that has hardly ever changed gets 0, since two such sites that once flipped together would look perfectly
        correlated.
        """
        mean = self.mean(tally)
        variances = np.maximum((1 - mean) * (1 + mean), _TINY)
        return self.resolved(tally) / np.sqrt(variances)

    def _frozen(self, tally: Tally) -> NDArray[np.bool_]:
        """Say for each site whether it is nearly frozen: in one value for less than the share `_NEARLY_FROZEN`."""
        return np.abs(self.mean(tally)) > 1 - 2 * _NEARLY_FROZEN

    def refresh(self, tally: Tally) -> None:
        """Choose new trial eigenvectors for ‖Cov‖ and for η from all the samples so far, and put them in `tally`.

        Each is the top eigenvector of a_i·Cov_ij·a_j, multiplied by the scale a. For ‖Cov‖ the scale is 1, and for η it
        is one over each site's standard deviation. Without a field the two are equal, and one vector serves.
        """
        mean = self.mean(tally)
        scales = [np.ones(self.model.n)]
        if not self.symmetric:
            scales.append(self._eta_scale(tally))
        if self.known_mode is not None:  # the exact eigenvector is as good as one from infinitely many samples
            tally.trial = TrialVectors(np.array(scales) * self.known_mode, mean, chosen_from=math.inf)
        else:
            vectors = self._sample_eigenvectors(tally, mean, scales)
            tally.trial = TrialVectors(np.array(scales) * vectors, mean, chosen_from=tally.samples)
        tally.scoring = False

    def _sample_eigenvectors(self, tally: Tally, mean: Reals, scales: list[Reals]) -> list[Reals]:
        """Return the top eigenvector of the sample covariance under each of the `scales`, and record the eigenvalues.

        They go to `tally.tops`. The top eigenvalue of the correlations among the nearly frozen sites alone goes to
        `tally.frozen_top`, which is 0 if there are no such sites.
        """
        assert self.moments
        assert tally.moments is not None
        eta_scale = scales[-1]
        frozen_scale = self._frozen(tally) * eta_scale
        only_some_are_frozen = frozen_scale.any() and not np.array_equal(frozen_scale, eta_scale)
        all_scales = [*scales, frozen_scale] if only_some_are_frozen else scales
        modes = self.moments.top_modes(tally.moments, tally.samples, mean, all_scales, self._tolerance)
        eigenvalues = [eigenvalue for eigenvalue, _ in modes]
        tally.tops = (eigenvalues[0], eigenvalues[len(scales) - 1])
        tally.frozen_top = eigenvalues[-1] if frozen_scale.any() else 0.0
        return [vector for _, vector in modes[: len(scales)]]

    def _sigmas(self, tally: Tally) -> float:
        """Return the number of standard errors by which each confidence limit lies beyond its estimate.

        It is a quantile of Student's law, since the errors come from the scatter between independent chains.
        """
        risk_of_one_limit = (1 - self.confidence) / _RISK_PARTS
        return float(stdtrit(tally.lanes - 1, 1 - risk_of_one_limit))

    @staticmethod
    def _best_scores(tally: Tally) -> list[Score]:
        """Return the Rayleigh quotients' sums for the later trial vectors, which are closest to the eigenvectors."""
        most_samples = max((score.chosen_from for score in tally.scores), default=0)
        return [score for score in tally.scores if score.chosen_from >= _RECENT_SHARE * most_samples]

    def brackets(self, tally: Tally) -> tuple[EigenvalueBracket, EigenvalueBracket]:
        """Return the estimates and confidence limits of ‖Cov‖, and those of 1 + η.

        The lower limit comes from the Rayleigh quotient of a trial vector on later samples, which is biased down. The
        upper limit comes from the top eigenvalue of the sample matrix, which is biased up, and also allows for events
        too rare to have been seen. Neither can exceed the number of sites n, which bounds the trace of both matrices.
        """
        scores = self._best_scores(tally)
        sigmas = self._sigmas(tally)
        n = self.model.n
        scored_share = sum(score.draws for score in scores) / tally.draws
        # A kind of state that is expected sigmas²/2 times among those scored may have been missed. At worst it adds
        # nothing to the variance, and so lowers the true quotient by its share of the states.
        missed_share = sigmas**2 / 2 / (scored_share * tally.samples)
        unseen = self._unseen(tally, sigmas)
        brackets = []
        for which, least_possible in (NORM, 0.0), (ETA, 1.0):
            below, error = quotient(scores, which)
            lower = below * (1 - missed_share) - sigmas * error
            lower = min(max(lower, least_possible), n)

            above = below  # where symmetry gives the eigenvector, its quotient has no bias
            margin = sigmas * error
            if tally.tops:
                # The eigenvalue has the quotient's relative error, but rests on all the samples.
                above = tally.tops[which]
                size_ratio = max(1, above / below) if below > 0 else 1
                margin *= math.sqrt(scored_share) * size_ratio
            upper = max(above + margin + unseen[which], below, lower)
            brackets.append(EigenvalueBracket(lower, below, above, min(upper, n), unseen[which]))
        return brackets[NORM], brackets[ETA]

    def _unseen(self, tally: Tally, sigmas: float) -> tuple[float, float]:
        """Return what flips too rare to have been sampled could add to ‖Cov‖, and what they could add to η.

        An event that is expected sigmas²/2 times is missed with the chance exp(-sigmas²/2), about that of a normal
        deviation of `sigmas`. So each kind of unseen flip is allowed that count: a flip of single sites, of a domain,
        or of the whole state. Flipping a set of sites adds a matrix of rank one to the covariance, whose norm is the
        sum of the variances that it adds to those sites. With spin-flip symmetry the mean is known to be 0, so no such
        flip is hidden.
        """
        if self.symmetric:
            return 0.0, 0.0
        mean = self.mean(tally)
        missed_count = sigmas**2 / 2
        _, spins_seen = self._pooled_ups(tally)
        # The variance that each kind of flip may add to a site. The last two are arrays along the sites.
        one_site = _RARE_FLIP_VARIANCE * missed_count / spins_seen
        whole_flip = _RARE_FLIP_VARIANCE * min(tally.flipped, missed_count) / tally.samples * mean**2
        domain_share = max(tally.excitation**2 - 1 / self.model.n, 0)  # 1/n of it is one site, counted above
        domain = _RARE_FLIP_VARIANCE * missed_count * tally.lifetime / tally.samples * domain_share * mean**2
        added_to_norm = one_site + whole_flip.sum() + domain.sum()

        # η divides by each site's variance, so nearly frozen sites weigh as much as any others.
        inverse_variances = self._eta_scale(tally) ** 2
        added_to_eta = one_site * tally.lifetime * self._largest_neighbourhood(inverse_variances * self._frozen(tally))
        if tally.frozen_top > 1:
            # Their own top eigenvalue rests on few flips. With its Poisson error it may pass that of all the sites.
            poisson_margin = math.sqrt(2 * added_to_eta * (tally.frozen_top - 1))
            added_to_eta += max(0, tally.frozen_top + poisson_margin - tally.tops[ETA])
        left_out_sites = np.count_nonzero(~self.resolved(tally))  # each could add 1 to the top eigenvalue
        added_to_eta += float(whole_flip @ inverse_variances) + left_out_sites
        added_to_eta += float(domain @ inverse_variances)
        return float(added_to_norm), float(added_to_eta)

    def _largest_neighbourhood(self, values: Reals) -> float:
        """Return the largest sum of `values`, one for each site, over a site and its neighbours.

        With the inverse variances as values, it measures what one rare flip adds to η if the neighbours flip too. In an
        Ising model weakly coupled neighbours seldom follow, so their part is capped at Σ_j 2β|J_ij|·values_j.
        """
        if not values.any():
            return 0.0
        network = self.model.network
        of_neighbours = values.sum() - values if network.is_dense else network.unweighted.times(values)
        if self.model.spins_can_flip:
            # `unit` is the common size of the couplings, where they all have the same.
            weighted = network.unit * of_neighbours if network.unit is not None else abs(network.weights) @ values
            of_neighbours = np.minimum(of_neighbours, 2 * self.model.level * weighted)
        return float((values + of_neighbours).max())

    def resolved(self, tally: Tally) -> NDArray[np.bool_]:
        """Say which sites have taken each value often enough for their correlations to be estimated."""
        ups, spins_seen = self._pooled_ups(tally)
        times_in_rarer_value = np.minimum(ups, spins_seen - ups)
        return (times_in_rarer_value >= _FEWEST_DEPARTURES) | self.symmetric

    def gap_upper(self, tally: Tally) -> float:
        """Return an upper confidence limit on the spectral gap of Glauber dynamics, from η's trial vectors."""
        return gap_limit(self._best_scores(tally), self._sigmas(tally))

    def chi_sg(self, tally: Tally, norm: float) -> tuple[float, float]:
        """Return the spin-glass susceptibility χ_SG = tr(Cov²)/n and its standard error. `norm` estimates ‖Cov‖.

        The error adds in quadrature the scatter between the independent groups of four chains, and an allowance for
        flips too rare to have been sampled.
        """
        n = self.model.n
        by_group = tally.overlap_squares / tally.draws
        value = float(by_group.mean())
        scatter = student_widening(by_group.size) * by_group.std(ddof=1) / math.sqrt(by_group.size)
        if self.symmetric:
            # χ_SG is n·q² for the overlap q, so an excitation that changes q by x changes it by 2·√(n·χ_SG)·x.
            unseen = RARE_EVENTS * 2 * math.sqrt(n * value) * tally.excitation * tally.lifetime / tally.samples
        else:
            # The estimate is 0 unless two replicas flip the same site at once, which adds at most 4/n to their group
            # of four. If such events are rare it falls short, but tr(Cov²) is never below ‖Cov‖².
            one_event = 16 / (n * tally.samples)
            unseen = max(one_event, norm**2 / n - value)
        return value, math.hypot(scatter, unseen)
