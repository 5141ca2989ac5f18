"""Exact distances from equilibrium, as functions of the number of steps. NaN is a step count out of reach."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh_tridiagonal

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.transitions import DENSE_STATES, Transition, checked_law
from slsweep.kernels.enumeration import advance_law
from slsweep.stats.eigenpairs import Lanczos

TOLERANCE = 1e-10
"""The error in total variation that a shortcut over many steps may add."""


def distances(transition: Transition, law: ArrayLike | None = None) -> Callable[[int], float]:
    """Return the exact total variation from equilibrium, as a function of the number of steps.

    Parameters
    ----------
    transition : Transition
        One step of the chain, which need not be reversible.
    law : array_like, optional
        The probability of each state at the start. By default the distance is the largest over all starts, for
        which the chain may have at most 1,024 states.

    Returns
    -------
    callable
        A function from a number of steps to the distance. It gives NaN for a number that is out of reach.

    Examples
    --------
    >>> import slsweep
    >>> coin = slsweep.exact.MatrixTransition([0.0, 0.0], [[0.9, 0.1], [0.1, 0.9]])
    >>> round(slsweep.exact.distances(coin)(2), 6)
    0.32
    """
    reversible = transition.reversible  # this also checks a user's chain
    start = None if law is None else checked_law(transition, law)
    if transition.doublings:
        return _SquaredCurve(transition, start)
    if start is None:
        raise InputError(
            f"the exact curve from the worst start needs at most {DENSE_STATES} states, and this model has "
            f"{transition.support.size}; name a start, or use the sampled method"
        )
    return _KrylovCurve(transition, start, reversible)


def total_variation(excess: Reals) -> Reals:
    """Return the total variation between two laws from their difference, which lies along the last axis."""
    return np.minimum(np.abs(excess).sum(axis=-1) / 2, 1)


class _SquaredCurve:
    """The distance of a chain with few states, from the product of the matrix's powers 2ᵏ that make up the steps.

    Distances never grow, so a start is computed again only if its last distance could still be the largest. Once no
    more than `MODES` modes are left, all the laws lie in a small subspace, and the products are taken there.
    """

    MODES = 48

    def __init__(self, transition: Transition, law: Reals | None) -> None:
        self._transition, self._stationary = transition, transition.stationary[transition.support]
        self._law = None if law is None else law[None, transition.support]
        self._limits = {0: np.ones(transition.support.size if law is None else 1)}
        self._basis: Reals | None = None
        self._tried = -1
        self._reduced: dict[int, Reals] = {}

    def __call__(self, steps: int) -> float:
        """Return the distance from equilibrium after so many steps from the worst start, or NaN if they are too many.

        A start's distance never grows, so its value at an earlier time is an upper limit. The starts are tried in
        falling order of those limits, and one is skipped once another is known to be farther.
        """
        if steps.bit_length() > self._transition.doublings:
            return math.nan
        limits = self._limits[max(earlier for earlier in self._limits if earlier <= steps)].copy()
        waiting = np.argsort(-limits)
        largest, count = 0.0, 16
        while waiting.size:
            limits[waiting[:count]] = total_variation(self._laws(waiting[:count], steps) - self._stationary)
            largest = max(largest, limits[waiting[:count]].max())
            waiting = waiting[count:][limits[waiting[count:]] > largest + 1e-12]
            count *= 8
        self._limits[steps] = limits
        return float(largest)

    def _laws(self, starts: np.ndarray, steps: int) -> Reals:
        """Return the law after so many steps from each start, as a product of the matrix's powers 2ᵏ.

        After the largest power the laws may lie in a small subspace, and the other products are then taken within it.
        """
        if not steps:
            return np.eye(self._stationary.size)[starts] if self._law is None else self._law
        # Past the leading 44 binary digits, the steps change nothing that a double holds.
        *rest, top = (k for k in range(max(steps.bit_length() - 44, 0), steps.bit_length()) if steps >> k & 1)
        power = self._transition.power
        laws = power(top)[starts] if self._law is None else self._law @ power(top)
        basis = self._subspace(top)
        if basis is None:
            return reduce(np.matmul, map(power, rest), laws)
        self._reduced |= {k: basis.T @ power(k) @ basis for k in rest if k not in self._reduced}
        return reduce(np.matmul, map(self._reduced.__getitem__, rest), laws @ basis) @ basis.T

    def _subspace(self, k: int) -> Reals | None:
        """Return `MODES` orthonormal columns that span every law after 2ᵏ steps, or None if so few do not."""
        size = self._stationary.size
        if self._basis is None and k > self._tried and size > 4 * self.MODES:
            power, self._tried = self._transition.power(k), k
            basis = np.linalg.qr(power.T @ np.random.default_rng(0).standard_normal((size, self.MODES)))[0]
            if total_variation(power - power @ basis @ basis.T).max() < 1e-13:
                self._basis = basis
        return self._basis if k >= self._tried else None


class _Leap(NamedTuple):
    """A formula for the law less the stationary one, which holds for every number of steps from `start` to `end`."""

    start: int
    end: float
    excess: Callable[[int], Reals]


class _SteppedCurve(ABC):
    """Applies one step after another, until a formula (a leap) lets it skip many steps at once.

    It keeps the laws at the start and at the last two times that it reached, so it is fastest for times that are asked
    in order, or by bisection. `budget` limits the steps that it applies in all.
    """

    def __init__(self, stationary: Reals, law: Reals, budget: float) -> None:
        self._stationary = stationary
        self._saved = {0: law}
        self._budget = budget
        self._leap = _Leap(0, -1, lambda steps: law)

    @abstractmethod
    def _walk(self, law: Reals, steps: int) -> Reals: ...

    @abstractmethod
    def _stride(self, now: int) -> int:
        """The steps to walk before the next try at a leap."""

    @abstractmethod
    def _try_leap(self, now: int, law: Reals) -> _Leap | None: ...

    def __call__(self, steps: int) -> float:
        return float(total_variation(self.excess(steps)))

    def excess(self, steps: int) -> Reals:
        """Return the law after so many steps less the stationary law, or NaN once the budget is spent."""
        base = now = max(earlier for earlier in self._saved if earlier <= steps)
        law = self._saved[base]
        while not self._leap.start <= steps <= self._leap.end:
            if now <= self._leap.end < steps:
                now = int(self._leap.end)
                law = self._stationary + self._leap.excess(now)
            if now == steps or self._budget < 0:
                self._saved = {0: self._saved[0], base: self._saved[base], now: law}
                return (law - self._stationary) * (1 if now == steps else math.nan)
            if now >= self._leap.end and (leap := self._try_leap(now, law)):
                self._leap = leap
                self._saved = {0: self._saved[0], base: self._saved[base], now: law}
                continue
            walked = min(steps - now, self._stride(now))
            law = self._walk(law, walked)
            now += walked
            self._budget -= walked
        return self._leap.excess(steps)


class _KrylovCurve(_SteppedCurve):
    """The distance of a large chain. For a reversible one, it leaps within the Krylov space of the present law.

    A leap goes as far as a bound on its error in the χ² norm allows, and that norm bounds the total variation too.
    """

    LONGEST = 1e9

    def __init__(self, transition: Transition, law: Reals, reversible: bool) -> None:
        super().__init__(transition.stationary, law, budget=max(4000, 2e9 / law.size) if reversible else 2e8 / law.size)
        self._reversible = reversible
        self._transition = transition

    def _walk(self, law: Reals, steps: int) -> Reals:
        for _ in range(steps):
            law = self._transition.step(law)
        return law

    def _stride(self, now: int) -> int:
        return max(32, now // 4)

    def _try_leap(self, now: int, law: Reals) -> _Leap | None:
        root = self._transition.root
        if now > self.LONGEST:
            self._budget = -1
        if not (self._reversible and 64 <= now <= self.LONGEST):
            return None
        start = (law - self._stationary) / np.maximum(root, 1e-100)
        norm = float(np.linalg.norm(start))
        if not 0 < norm < 1e4:
            return None
        lanczos = Lanczos(self._transition.symmetric_step, start)
        basis = np.empty((min(now, 192, (1 << 26) // law.size), law.size))
        for row in basis:
            row[:] = lanczos.vector
            lanczos.extend()
        self._budget -= len(basis)
        if math.isnan(lanczos.betas[-1]):
            self._budget = -1
            return None
        # The error is the weight that leaks out of the space at each step. Its sum has a closed form if all of it has
        # one sign, which holds where the tridiagonal matrix has no negative entry.
        if min(lanczos.alphas) < -1e-12:
            return None
        values, vectors = eigh_tridiagonal(lanczos.alphas, lanczos.betas[:-1])
        values = np.clip(values, -1, 1 - 1e-16)
        lengths = np.geomspace(len(basis) - 1, max(self.LONGEST / max(norm, 1), len(basis)), 128).round()
        leaked = (1 - values ** lengths[:, None]) / (1 - values) @ (vectors[0] * vectors[-1])
        safe = np.logical_and.accumulate(norm * lanczos.betas[-1] * np.abs(leaked) < TOLERANCE + 1e-16 * lengths)

        def excess(steps: int) -> Reals:
            return norm * root * (vectors @ (values ** float(steps - now) * vectors[0]) @ basis)

        return _Leap(now, now + lengths[max(safe.sum() - 1, 0)], excess)


class MagnetizationCurve(_SteppedCurve):
    """The distance of the Curie–Weiss model, from a law of the number of plus spins.

    Once the law decays at the rate of the gap alone, it leaps to any later time. `work` limits the steps that are
    applied, times the number of magnetisations that hold any probability.
    """

    def __init__(self, chain: Magnetization, law: Reals, log_gap: float, work: float = math.inf) -> None:
        super().__init__(chain.law, law, budget=work / min(chain.n, 20 * math.sqrt(chain.n)))
        self._up, self._down = np.exp(chain.log_up), np.exp(chain.log_down)
        self._rate = -math.log1p(-min(math.exp(log_gap) / chain.n, 1 - 1e-16))
        self._shortest_stride = 4 * chain.n
        self._last = 0, law

    def _walk(self, law: Reals, steps: int) -> Reals:
        return advance_law(law, self._up, self._down, steps)

    def _stride(self, now: int) -> int:
        return max(self._shortest_stride, now // 8)

    def _try_leap(self, now: int, law: Reals) -> _Leap | None:
        then, earlier = self._last
        if now - then < self._stride(then):
            return None
        self._last = now, law
        excess = law - self._stationary
        if total_variation(excess - (earlier - self._stationary) * math.exp(-self._rate * (now - then))) > TOLERANCE:
            return None
        return _Leap(now, math.inf, lambda steps: excess * math.exp(-self._rate * (steps - now)))
