"""Restricted Gaussian dynamics on a mixture whose centres lie on a line, by quadrature.

A step observes y = x + √step·g, draws a label k given y, and moves to r·y + (1 - r)·centre_k + √(r·step)·g', where
r = variance/(variance + step) and g, g' are standard normal. Perpendicular to the line this is a Gaussian
autoregression, which has a closed form. Along the line every integrand is analytic, so the trapezoidal rule converges
geometrically. All terms are positive, so small probabilities keep their relative accuracy.
"""

import math
from functools import cached_property, reduce

import numpy as np
from scipy.special import gammaincc, softmax

from slsweep.aliases import Reals
from slsweep.exact.transitions import ResamplingMatrix
from slsweep.models import Mixture

# The nodes reach this many standard deviations, beyond which a Gaussian has a mass of 1e-19.
REACH = 9
# The integrand of the distance has kinks where two densities cross, so it gets this many nodes per standard deviation.
FINE = 96
# A distance below this cannot be told from the error of the quadrature.
RESOLVED = 1e-10
# Limits on the size of the discretised chain, and on the numbers held in memory.
MOST_COARSE_NODES = 1024
MOST_TERMS = 4e7


def _normal(points: Reals, means: Reals, variance: float) -> Reals:
    """Normal densities, as (mean, point)."""
    squares = (points - means[:, None]) ** 2 / (2 * variance)
    return np.exp(-np.minimum(squares, 300)) * (squares < 300) / math.sqrt(2 * math.pi * variance)


def _normalised_rows(table: Reals) -> Reals:
    return table / table.sum(axis=1, keepdims=True)


def narrowed_distance(law: Reals, target: Reals, dimensions: int, deficit: float) -> Reals:
    """The total variation between `law` times N(0, (1 - deficit)·I) and `target` times N(0, I), along the last axis."""
    if deficit * dimensions < 1e-13:
        return np.maximum(target - law, 0).sum(axis=-1)
    log_ratio = np.log(np.maximum(law, 1e-300) / np.maximum(target, 1e-300))
    cut = np.maximum(log_ratio - dimensions / 2 * math.log1p(-deficit), 0) / deficit
    excess = target * gammaincc(dimensions / 2, cut * (1 - deficit)) - law * gammaincc(dimensions / 2, cut)
    return np.maximum(excess, 0).sum(axis=-1)


def lack_after(model: Mixture, step: float, steps: float) -> float:
    """r^(2·steps): the share of its stationary variance still missing in a coordinate perpendicular to the centres."""
    return math.exp(-max(2 * steps * math.log1p(step / model.variance), 2e-16)) if model.variance else 0.0


def across(model: Mixture, step: float, steps: float, dimensions: int) -> float:
    """The total variation from equilibrium of so many coordinates perpendicular to the centres, after `steps` ≥ 1."""
    return float(narrowed_distance(np.ones(1), np.ones(1), dimensions, lack_after(model, step, steps)))


def start_distances(model: Mixture, chances: Reals) -> Reals:
    """The total variation at time 0, for each row of probabilities of starting at each centre."""
    if model.variance:
        return np.ones(len(chances))
    places = np.unique(model.centres, axis=0, return_inverse=True)[1]
    return np.array([np.maximum(np.bincount(places, row - model.weights), 0).sum() for row in chances])


class CollinearChain:
    """The chain along the line, discretised. Its tables are computed when they are first needed.

    Between one label and the next, two Gaussian noises are added. The state is recorded when half of their total
    variance has been added, because its law is smooth there and a coarse grid holds it. The observation y needs a
    fine grid, which also resolves where one label takes over from the next.
    """

    def __init__(self, model: Mixture, step: float) -> None:
        self.model = model
        self.step = step
        self._centres = model.span[:, 0]
        self._observed_variance = model.variance + step
        self._r = model.variance / self._observed_variance
        length = float(np.ptp(self._centres))
        self._half_noise = step * (1 + self._r) / 2
        self._ends = (
            self._centres.min() - REACH * self._observed_variance**0.5,
            self._centres.max() + REACH * self._observed_variance**0.5,
        )
        coarse, extent = 0.45 * step**0.5, self._ends[1] - self._ends[0]
        self._coarse_count, self._fine_count = (
            extent / coarse + 2,
            extent / min(coarse, 0.8 * self._observed_variance / length) + 2,
        )
        self._offset_count = 2 * REACH * FINE * math.sqrt(self._observed_variance / step) + 1 if model.variance else 1

    @property
    def terms(self) -> float:
        """The number of entries in its tables, which is roughly the work of one distance; inf if they are too many."""
        terms = len(self._centres) * self._fine_count * (self._coarse_count + self._offset_count)
        return terms if self._coarse_count <= MOST_COARSE_NODES and terms <= MOST_TERMS else math.inf

    @cached_property
    def _labels(self) -> tuple[Reals, Reals]:
        """The fine nodes, and the chance of each label there, as (label, node)."""
        nodes = np.linspace(*self._ends, int(self._fine_count))
        odds = np.log(self.model.weights)[:, None] - (nodes - self._centres[:, None]) ** 2 / (
            2 * self._observed_variance
        )
        return nodes, softmax(odds, axis=0)

    @cached_property
    def _halves(self) -> tuple[Reals, Reals]:
        """The transition matrices from the fine nodes to the coarse ones, and back."""
        (fine, chances), coarse = self._labels, np.linspace(*self._ends, int(self._coarse_count))
        moves = (
            chance[:, None] * _normal(coarse, self._r * fine + (1 - self._r) * centre, self._half_noise)
            for chance, centre in zip(chances, self._centres, strict=True)
        )
        return _normalised_rows(reduce(np.add, moves)), _normalised_rows(_normal(fine, coarse, self._half_noise))

    @cached_property
    def _chain(self) -> ResamplingMatrix:
        """The chain on the coarse nodes. Only its powers are used, so it is given no true stationary law."""
        down, up = self._halves
        return ResamplingMatrix(np.zeros(len(up)), up @ down)

    @cached_property
    def _emission(self) -> tuple[Reals, Reals]:
        """The transition matrix from y to the pair (label, standardised offset from its centre), and that pair's law.

        The law of the label given the state is the same at all times, so the pair is exactly as far from equilibrium
        as the state is.
        """
        (fine, chances), model = self._labels, self.model
        if not model.variance:
            return chances.T, model.weights
        offsets, spacing = np.linspace(-REACH, REACH, int(self._offset_count), retstep=True)
        blocks = [
            (spacing * chance)[:, None]
            * _normal(offsets, (fine - centre) * model.variance**0.5 / self._observed_variance, 1 - self._r)
            for chance, centre in zip(chances, self._centres, strict=True)
        ]
        return np.hstack(blocks), np.outer(model.weights, spacing * _normal(offsets, np.zeros(1), 1)).ravel()

    @cached_property
    def _coarse_emission(self) -> Reals:
        return self._halves[1] @ self._emission[0]

    def distances(self, chances: Reals, steps: int) -> Reals:
        """The total variation after `steps` ≥ 1, for each row of starting probabilities; NaN for too many steps."""
        if steps.bit_length() > self._chain.doublings:
            return np.full(len(chances), np.nan)
        laws = chances @ _normalised_rows(_normal(self._labels[0], self._centres, self.step))
        (emission, target), rest = self._emission, steps - 2
        if steps > 1:
            powers = (self._chain.power(k) for k in range(rest.bit_length()) if rest >> k & 1)
            laws, emission = reduce(np.matmul, powers, laws @ self._halves[0]), self._coarse_emission
        deficit = lack_after(self.model, self.step, steps)
        return np.minimum(narrowed_distance(laws @ emission, target, self.model.n - 1, deficit), 1)

    def log_gap(self) -> float:
        """The log of the gap per step, or NaN if it is too small to resolve.

        The matrix is squared until its eigenvalues after the first sum to less than ½. In the power before that, the
        second eigenvalue is far from both 0 and 1, and so is known accurately.
        """
        for k in range(self._chain.doublings - 1):
            if np.trace(self._chain.power(k + 1)) < 1.5:
                second = np.sort(np.abs(np.linalg.eigvals(self._chain.power(k))))[-2]
                return math.log(-math.expm1(math.log(max(second, 1e-300)) / 2**k))
        return math.nan
