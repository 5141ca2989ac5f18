"""A tally of equilibrium samples, and the brackets for ‖Cov‖ and η that it supports.

The top eigenvalue of the sample matrix is biased up, and the score of its eigenvector on later samples is biased
down. Each is widened by its sampling error. Values here are those of the spins s = ±1.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, stdtrit

from slsweep.chains import Statistics
from slsweep.chains.packed import Bits
from slsweep.measurements.covariance.moments import Numbers, Pairs, SecondMoments, Waves
from slsweep.measurements.covariance.replicas import glass_sums
from slsweep.measurements.covariance.scores import ETA, NORM, Probe, Score, gap_limit, quotient
from slsweep.models import Ising, SpinModel
from slsweep.sampling.convergence import student_widening
from slsweep.sampling.site_memory import site_counts

_FEWEST_DEPARTURES, _NEARLY_FROZEN = 30, 0.02


@dataclass
class Tally:
    """Sums over `looks` states of each lane. `tops` are the sample's ‖Cov‖ and 1 + η when `probe` was chosen.

    `frozen_top` is 1 + η among the nearly frozen sites alone. `dwell` is the most looks that an excitation may last.
    """

    lanes: int
    ups: NDArray[np.int64]
    moments: NDArray[Any] | None
    glass: Numbers
    looks: int = 0
    flipped: float = 0.0
    dwell: float = 1.0
    scores: list[Score] = field(default_factory=list)
    scoring: bool = False
    probe: Probe | None = None
    tops: tuple[float, ...] = ()
    frozen_top: float = 0.0

    @property
    def samples(self) -> int:
        return self.looks * self.lanes

    def absorb(self, other: "Tally") -> None:
        self.ups, self.glass = self.ups + other.ups, self.glass + other.glass
        self.looks, self.flipped = self.looks + other.looks, self.flipped + other.flipped
        self.scores, self.dwell = self.scores + other.scores, max(self.dwell, other.dwell)
        if self.moments is not None:
            self.moments = self.moments + other.moments


class Bracket(NamedTuple):
    """`below` and `above` are the two biased estimates, and `lower` and `upper` the confidence limits.

    `unseen` is the part of `upper` that allows for rare events.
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
    """Where all sites are alike and the measure is monotone, its signs are the top eigenvector (Perron and FKG)."""
    alike = model.lattice is not None or (isinstance(model, Ising) and model.is_curie_weiss)
    signs = model.monotone_signs if alike else None
    return None if signs is None else signs / math.sqrt(model.n)


class Estimator:
    """Call `add` for a while, then `refresh`, and so on. Brackets exist once two such stretches are complete."""

    def __init__(self, statistics: Statistics, confidence: float, precision: float, matrices: bool = False) -> None:
        self.statistics, self.confidence, self._tolerance = statistics, confidence, precision / 40
        self.model = model = statistics.model
        self.symmetric = model.flip_symmetric
        self.known_mode = known_mode(model)
        self.moments: SecondMoments | None = None
        if matrices or self.known_mode is None:
            self.moments = Pairs(model.n) if model.lattice is None else Waves(model.lattice)

    def start(self, lanes: int) -> Tally:
        moments = self.moments.zeros() if self.moments else None
        return Tally(lanes, np.zeros(self.model.n, np.int64), moments, np.zeros(lanes // 4))

    def add(self, tally: Tally, states: Bits) -> None:
        """`states` is (time, site, limb), from chains at equilibrium."""
        tally.looks += len(states)
        tally.glass += glass_sums(self.statistics, states, self.symmetric)
        if not self.symmetric:
            tally.ups += site_counts(states)
            if isinstance(self.model, Ising):
                tally.flipped += expit(-2 * self.model.beta * np.abs(self.statistics.field_term(states))).sum()
        if self.moments and tally.moments is not None:
            self.moments.add(tally.moments, states)
        if tally.probe:
            if not tally.scoring:
                tally.scores.append(Score.opened(tally.probe, self.model, states[0]))
            tally.scoring = True
            tally.scores[-1].add(tally.probe, states)

    def _pooled_ups(self, tally: Tally) -> tuple[Numbers, int]:
        """Each site's count among all the sites that a symmetry makes alike, and the number of draws behind it."""
        lattice, n = self.model.lattice, self.model.n
        kinds = lattice.basis if lattice else n if self.known_mode is None else 1
        return np.tile(tally.ups.reshape(-1, kinds).sum(axis=0), n // kinds), tally.samples * (n // kinds)

    def mean(self, tally: Tally) -> Numbers:
        ups, draws = self._pooled_ups(tally)
        return np.zeros(self.model.n) if self.symmetric else 2 * ups / draws - 1

    def _eta_scale(self, tally: Tally) -> Numbers:
        """One over each resolved site's spread. Two rare sites that once depart together look perfectly bound."""
        mean = self.mean(tally)
        return self.resolved(tally) / np.sqrt(np.maximum((1 - mean) * (1 + mean), 1e-300))

    def _frozen(self, tally: Tally) -> NDArray[np.bool_]:
        return np.abs(self.mean(tally)) > 1 - 2 * _NEARLY_FROZEN

    def refresh(self, tally: Tally) -> None:
        """Choose the test vectors anew from all that has been seen."""
        mean = self.mean(tally)
        scales = [np.ones(self.model.n)] if self.symmetric else [np.ones(self.model.n), self._eta_scale(tally)]
        if self.known_mode is not None:
            tally.probe = Probe(np.array(scales) * self.known_mode, mean, math.inf)
        else:
            assert self.moments
            assert tally.moments is not None
            frozen = self._frozen(tally) * scales[-1]
            asked = [*scales, frozen] if frozen.any() and not np.array_equal(frozen, scales[-1]) else scales
            modes = self.moments.top_modes(tally.moments, tally.samples, mean, asked, self._tolerance)
            tops, vectors = zip(*modes[: len(scales)], strict=True)
            tally.tops, tally.frozen_top = (tops[0], tops[-1]), modes[-1][0] * frozen.any()
            tally.probe = Probe(np.array(scales) * vectors, mean, tally.samples)
        tally.scoring = False

    def _sigmas(self, tally: Tally) -> float:
        """A third of the error probability goes to each bracket, and a third to stopping on their widths."""
        return float(stdtrit(tally.lanes - 1, 1 - (1 - self.confidence) / 6))

    @staticmethod
    def _best_scores(tally: Tally) -> list[Score]:
        return [score for score in tally.scores if score.behind >= max(s.behind for s in tally.scores) / 4]

    def brackets(self, tally: Tally) -> tuple[Bracket, Bracket]:
        """For ‖Cov‖, and for 1 + η."""
        scores, sigmas, n = self._best_scores(tally), self._sigmas(tally), self.model.n
        scored = sum(score.looks for score in scores) / tally.looks
        unseen = self._unseen(tally, sigmas)
        brackets = []
        for which, least in (NORM, 0.0), (ETA, 1.0):
            below, error = quotient(scores, which)
            above, margin = below, sigmas * error
            if tally.tops:
                above = tally.tops[which]
                margin *= math.sqrt(scored) * max(1, above / below if below > 0 else 1)
            lower = min(max(below * (1 - sigmas**2 / 2 / (scored * tally.samples)) - sigmas * error, least), n)
            upper = max(above + margin + unseen[which], below, lower)
            brackets.append(Bracket(lower, below, above, min(upper, n), unseen[which]))
        return brackets[NORM], brackets[ETA]

    def _unseen(self, tally: Tally, sigmas: float) -> tuple[float, float]:
        """What events too rare to have been seen could add.

        Those are one site's departure, that of nearly frozen neighbours together, and the whole state flipped.
        η weighs every site alike, however frozen, so each site that is not resolved may add 1. A mode of
        frozen sites rests on few such events, so it may be larger than a steadier mode that was seen above it.
        """
        if self.symmetric:
            return 0.0, 0.0
        mean, rare, weights = self.mean(tally), sigmas**2 / 2, self._eta_scale(tally) ** 2
        event = 4 * rare / self._pooled_ups(tally)[1]
        flipped = 4 * min(tally.flipped, rare) / tally.samples * mean**2
        eta = event * tally.dwell * self._largest_neighbourhood(weights * self._frozen(tally))
        if tally.frozen_top > 1:
            eta += max(0, tally.frozen_top + math.sqrt(2 * eta * (tally.frozen_top - 1)) - tally.tops[ETA])
        eta += float(flipped @ weights)
        return float(event + flipped.sum()), float(eta + np.count_nonzero(~self.resolved(tally)))

    def _largest_neighbourhood(self, values: Numbers) -> float:
        """The largest sum over one site and its neighbours, of which weakly coupled ones count for less."""
        model, network = self.model, self.model.network
        if not values.any():
            return 0.0
        around = values.sum() - values if network.is_dense else network.unweighted.times(values)
        if isinstance(model, Ising):
            bound = network.unit * around if network.unit is not None else abs(network.weights) @ values
            around = np.minimum(around, 2 * model.beta * bound)
        return float((values + around).max())

    def resolved(self, tally: Tally) -> NDArray[np.bool_]:
        """The sites that have taken each value often enough to be conditioned on."""
        ups, draws = self._pooled_ups(tally)
        return (np.minimum(ups, draws - ups) >= _FEWEST_DEPARTURES) | self.symmetric

    def gap_upper(self, tally: Tally) -> float:
        return gap_limit(self._best_scores(tally), self._sigmas(tally))

    def chi_sg(self, tally: Tally) -> tuple[float, float]:
        units = tally.glass / tally.looks
        one_departure = 0 if self.symmetric else 16 / (self.model.n * tally.samples)
        widening = student_widening(units.size)
        return float(units.mean()), widening * math.hypot(units.std(ddof=1) / math.sqrt(units.size), one_departure)
