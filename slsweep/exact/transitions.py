"""One step of a reversible chain on few states. Exact gaps and curves need no more of a dynamics than this."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from slsweep.exact.enumeration import Reals, log_probabilities, require_sites
from slsweep.kernels.enumeration.cube import along_edges
from slsweep.limits import EXACT_GAP_SITES, EXACT_WORST_CURVE_SITES
from slsweep.models import SpinModel

DENSE_STATES = 1 << EXACT_WORST_CURVE_SITES


class Transition(ABC):
    """A chain that is reversible for exp(`log_stationary`). States at -inf are not part of it."""

    def __init__(self, log_stationary: Reals, steps_per_sweep: float = 1) -> None:
        self.log_stationary, self.steps_per_sweep = log_stationary, steps_per_sweep
        self.stationary: Reals = np.exp(log_stationary)
        self.root: Reals = np.exp(log_stationary / 2)
        self.support: NDArray[np.intp] = np.flatnonzero(log_stationary != -np.inf)
        self._powers: list[Reals] = []

    @abstractmethod
    def step(self, law: Reals) -> Reals:
        """The law, or any signed measure, one step later."""

    def symmetric_step(self, vector: Reals) -> Reals:
        """The step in the basis where it is symmetric, law/√stationary. NaN where that basis underflows."""
        result = np.zeros_like(vector)
        root = self.root[self.support]
        result[self.support] = self.step(vector * self.root)[self.support] / np.where(root > 1e-150, root, np.nan)
        return result

    @cached_property
    def matrix(self) -> Reals:
        """The probabilities from each state of the support (rows) to each."""
        size = self.stationary.size
        return np.array([self.step(np.eye(1, size, state)[0])[self.support] for state in self.support])

    @property
    def doublings(self) -> int:
        """How many powers may be kept: none for a large support, and too few for dropped entries to matter."""
        size = self.support.size
        return min(400, (1 << 26) // size**2) if size <= DENSE_STATES else 0

    def power(self, k: int) -> Reals:
        """The matrix of 2ᵏ steps. Squaring subtracts nothing, so the rarest moves keep their relative accuracy."""
        while len(self._powers) <= k:
            power = self._powers[-1] @ self._powers[-1] if self._powers else self.matrix.copy()
            power[power < 1e-150] = 0
            self._powers.append(power / power.sum(axis=1, keepdims=True))
        return self._powers[k]


class MatrixTransition(Transition):
    """A chain given by its dense matrix over all the states, one row for each present state."""

    def __init__(self, log_stationary: Reals, matrix: Reals, steps_per_sweep: float = 1) -> None:
        super().__init__(log_stationary, steps_per_sweep)
        self.matrix = matrix[np.ix_(self.support, self.support)]

    def step(self, law: Reals) -> Reals:
        result = np.zeros_like(law)
        result[self.support] = law[self.support] @ self.matrix
        return result


class GlauberTransition(Transition):
    """Resample one uniform site."""

    def __init__(self, model: SpinModel) -> None:
        require_sites(model, EXACT_GAP_SITES, "gaps and curves")
        super().__init__(log_probabilities(model), model.n)
        self._n = model.n

    def _across(self, values: Reals, site: int) -> Reals:
        return values.reshape(-1, 2, 1 << site)[:, ::-1].ravel()

    def _log_odds(self, site: int) -> Reals:
        """Of each state against the one across `site`. Two impossible states count as even."""
        logs = np.maximum(self.log_stationary, -1e300)
        return logs - self._across(logs, site)

    @cached_property
    def _inflow(self) -> tuple[Reals, Reals]:
        """The chance of staying at each state, and of coming to it across each site."""
        rates = np.empty((self._n, self.stationary.size))
        for site in range(self._n):
            rates[site] = expit(self._log_odds(site)) / self._n
        return rates.sum(axis=0), rates

    @cached_property
    def _symmetric(self) -> tuple[Reals, Reals]:
        stay, inflow = self._inflow
        possible = self.log_stationary != -np.inf
        rates = np.empty_like(inflow)
        for site, rate in enumerate(inflow):
            rates[site] = np.sqrt(rate * self._across(rate, site)) * possible
        return stay * possible, rates

    def step(self, law: Reals) -> Reals:
        return along_edges(law, *self._inflow)

    def symmetric_step(self, vector: Reals) -> Reals:
        return along_edges(vector, *self._symmetric)

    @cached_property
    def matrix(self) -> Reals:
        stay, inflow = self._inflow
        place = np.zeros(stay.size, np.intp)
        place[self.support] = np.arange(self.support.size)
        matrix = np.diag(stay[self.support])
        for site, rate in enumerate(inflow):
            reached = self.support[self.log_stationary[self.support ^ (1 << site)] != -np.inf]
            matrix[place[reached ^ (1 << site)], place[reached]] = rate[reached]
        return matrix


def glauber_law(model: SpinModel, law: Reals, steps: int) -> Reals:
    """The law after so many single-site updates."""
    transition, law = GlauberTransition(model), np.array(law, np.float64)
    for _ in range(steps):
        law = transition.step(law)
    return law
