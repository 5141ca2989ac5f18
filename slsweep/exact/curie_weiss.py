"""The Curie–Weiss model at any size, through its number of plus spins, which is itself a Markov chain."""

import math
from functools import cached_property
from typing import TypeGuard

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.special import log_expit

from slsweep.aliases import Reals
from slsweep.exact.enumeration import LARGEST_LOG_RATIO
from slsweep.models import CompleteNetwork, Ising, SpinModel


def applies(model: SpinModel) -> TypeGuard[Ising]:
    """Tell whether a model is a Curie–Weiss ferromagnet, which is solved exactly at any size.

    Parameters
    ----------
    model : Ising or Hardcore
        The model.

    Returns
    -------
    bool
        True for one coupling that is not negative on the complete graph, with one field. The measure and the slowest
        mode of Glauber dynamics then depend on the magnetisation alone.

    Examples
    --------
    >>> import slsweep
    >>> slsweep.exact.by_magnetization(slsweep.CurieWeiss(1000, beta=0.5))
    True
    """
    if not (isinstance(model, Ising) and isinstance(model.network, CompleteNetwork)):
        return False
    return model.network.weight >= 0 and model.is_curie_weiss and model.order.kind == "magnetization"


def log_sum(logs: Reals) -> float:
    """The logarithm of the sum of the exponentials."""
    top = logs.max()
    return float(top + np.log(np.exp(logs - top).sum()))


class Magnetization:
    """The birth-and-death chain of the number k of plus spins. Its arrays run over k = 0, …, n.

    `log_up` and `log_down` are the log probabilities that one Glauber step raises or lowers k.
    """

    def __init__(self, model: Ising) -> None:
        assert isinstance(model.network, CompleteNetwork)
        self.n, self.beta = model.n, model.beta
        self._weight, self._field = model.network.weight, float(model.field[0])
        self.plus = np.arange(self.n + 1.0)
        self.total = 2 * self.plus - self.n
        self.energy = -self._weight * (self.total**2 - self.n) / 2 - self._field * self.total

    @cached_property
    def _log_odds(self) -> Reals:
        """The log odds that a resampled site is plus, where k = 0, …, n - 1 of the other sites are plus."""
        return 2 * self.beta * (self._weight * (self.total[:-1] + 1) + self._field)

    @cached_property
    def log_weights(self) -> Reals:
        """The log weight of each k less that of the ground state, in extended precision to compare distant wells.

        Turning j spins against the field h costs the energy 2j(J(n - j) + |h|). No terms cancel in that, so it is
        accurate however large β or h is.
        """
        log_counts = np.cumsum(np.log(self.plus[:0:-1]) - np.log(self.plus[1:]), dtype=np.longdouble)
        turned = self.plus.astype(np.longdouble)
        excess = 2 * turned * (self._weight * (self.n - turned) + abs(self._field))
        logs = np.concatenate([[0], log_counts]) - self.beta * excess
        return logs[::-1] if self._field > 0 else logs

    @cached_property
    def _log_law(self) -> Reals:
        logs = (self.log_weights - self.log_weights.max()).astype(np.float64)
        logs = logs if self._field else (logs + logs[::-1]) / 2
        return logs - log_sum(logs)

    @cached_property
    def log_law(self) -> Reals:
        """The log probability of each k. All are NaN where they are too large to be compared despite rounding."""
        return self._log_law if np.abs(self._log_odds).max() <= LARGEST_LOG_RATIO else np.full(self.n + 1, np.nan)

    @cached_property
    def law(self) -> Reals:
        return np.exp(self._log_law)

    @property
    def log_partition(self) -> float:
        mode = np.argmax(self._log_law)
        return float(self.log_weights[mode] - self.beta * self.energy.min() - self._log_law[mode])

    @cached_property
    def log_up(self) -> Reals:
        return np.append(np.log(self.plus[:0:-1] / self.n) + log_expit(self._log_odds), -np.inf)

    @cached_property
    def log_down(self) -> Reals:
        return np.append(-np.inf, np.log(self.plus[1:] / self.n) + log_expit(-self._log_odds))

    def log_gap(self) -> float:
        """The logarithm of the gap per sweep, right even where the gap itself underflows."""
        if np.isnan(self.log_law[0]):
            return math.nan
        below = np.logaddexp.accumulate(self.log_law[:-1])
        above = np.logaddexp.accumulate(self.log_law[:0:-1])[::-1]
        # The sum of all the relaxation times (Kemeny's constant). Behind a high barrier it is the slowest alone.
        log_times = log_sum(below + above - self.log_law[:-1] - self.log_up[:-1])
        if log_times > 2 * math.log(self.n) + 36:
            return math.log(self.n) - log_times
        # 1 - P = BᵀB for a bidiagonal B, whose singular values bisection finds to full relative accuracy.
        entries = np.exp(np.column_stack([self.log_up[:-1], self.log_down[1:]]).ravel() / 2)
        index = self.n + 1
        (singular,) = eigh_tridiagonal(np.zeros(2 * self.n + 1), entries, True, "i", (index, index), tol=1e-300)
        return math.log(self.n * singular**2)
