"""The exact transitions of the chains that update one site at a time: Glauber, Metropolis and the systematic scan.

They act on all 2ⁿ states of a small model. The support is the states whose probability is not 0.
"""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from slsweep.aliases import Reals
from slsweep.exact.enumeration import log_probabilities, require_sites, with_bounded_fields
from slsweep.exact.transitions import Transition, checked_law
from slsweep.kernels.enumeration import along_edges
from slsweep.limits import EXACT_GAP_SITES
from slsweep.models import SpinModel
from slsweep.models.checks import as_count


class _SpinTransition(Transition):
    """A built-in chain on all 2ⁿ states of a model. Bit i of a state's number is set where site i is up."""

    known_valid = True

    def __init__(self, model: SpinModel, steps_per_sweep: int) -> None:
        require_sites(model, EXACT_GAP_SITES, "gaps and curves")
        super().__init__(log_probabilities(with_bounded_fields(model)), steps_per_sweep)
        self._n = model.n

    def _flipped(self, values: Reals, site: int) -> Reals:
        """Return for each state the value at the state that differs from it at `site`."""
        return values.reshape(-1, 2, 1 << site)[:, ::-1].ravel()

    def _log_odds(self, site: int) -> Reals:
        """Return the log-odds of each state against the one that differs at `site`. Two impossible ones are even."""
        logs = np.maximum(self.log_stationary, -1e300)
        return logs - self._flipped(logs, site)


class _RandomSiteTransition(_SpinTransition):
    """Pick a uniform site, and flip it with a probability that satisfies detailed balance."""

    reversible = True

    def __init__(self, model: SpinModel) -> None:
        super().__init__(model, model.n)

    @abstractmethod
    def _chances(self, log_odds: Reals) -> tuple[Reals, Reals]:
        """Return the chance that a state with these log-odds is kept, and that the flipped state moves to it."""

    @cached_property
    def _inflow(self) -> tuple[Reals, Reals]:
        """The probability of staying at each state, and that of reaching it by a flip of each site."""
        stay = np.zeros(self.stationary.size)
        rates = np.empty((self._n, self.stationary.size))
        for site in range(self._n):
            kept, reached = self._chances(self._log_odds(site))
            stay += kept / self._n
            rates[site] = reached / self._n
        return stay, rates

    @cached_property
    def _symmetric(self) -> tuple[Reals, Reals]:
        """The same as `_inflow` in the symmetric basis, where a flip has the geometric mean of its two rates."""
        stay, inflow = self._inflow
        possible = self.log_stationary != -np.inf
        rates = np.empty_like(inflow)
        for site, rate in enumerate(inflow):
            rates[site] = np.sqrt(rate * self._flipped(rate, site)) * possible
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


class GlauberTransition(_RandomSiteTransition):
    """One step of Glauber dynamics: resample one uniform site.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of at most 20 sites.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 4), beta=0.3)
    >>> slsweep.exact.GlauberTransition(ring).matrix.shape
    (16, 16)
    """

    nonnegative_spectrum = True

    def _chances(self, log_odds: Reals) -> tuple[Reals, Reals]:
        chance = expit(log_odds)
        return chance, chance


class MetropolisTransition(_RandomSiteTransition):
    """One step of the Metropolis chain: flip one uniform site with probability min(1, the ratio of the weights).

    Parameters
    ----------
    model : Ising or Hardcore
        A model of at most 20 sites.

    Examples
    --------
    >>> import slsweep
    >>> free = slsweep.Ising(slsweep.generate("cycle", 4), beta=0)
    >>> round(slsweep.exact.gap_of(slsweep.exact.MetropolisTransition(free)), 6)
    2.0
    """

    def _chances(self, log_odds: Reals) -> tuple[Reals, Reals]:
        return -np.expm1(np.minimum(-log_odds, 0)), np.exp(np.minimum(log_odds, 0))


class ScanTransition(_SpinTransition):
    """One step of the systematic scan: resample the sites 0, 1, ..., n - 1 in turn. It is not reversible.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of at most 20 sites.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 4), beta=0.3)
    >>> round(slsweep.exact.absolute_gap_of(slsweep.exact.ScanTransition(ring)), 2) > 0.6
    True
    """

    reversible = False

    def __init__(self, model: SpinModel) -> None:
        super().__init__(model, 1)

    @cached_property
    def _chances(self) -> list[Reals]:
        """For each site, the conditional probability of the value that each state has there."""
        return [expit(self._log_odds(site)) for site in range(self._n)]

    def step(self, law: Reals) -> Reals:
        for site, chance in enumerate(self._chances):
            law = (law + self._flipped(law, site)) * chance
        return law

    @cached_property
    def matrix(self) -> Reals:
        size = self.support.size
        place = np.full(self.stationary.size, size)  # impossible states share a last column, which stays 0
        place[self.support] = np.arange(size)
        matrix = np.eye(size, size + 1)
        for site, chance in enumerate(self._chances):
            matrix[:, :size] = (matrix[:, :size] + matrix[:, place[self.support ^ (1 << site)]]) * chance[self.support]
        return matrix[:, :size].copy()


def glauber_law(model: SpinModel, law: ArrayLike, steps: int) -> Reals:
    """Return the exact law of Glauber dynamics after some single-site updates.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of at most 20 sites.
    law : array_like
        The probability of each of the 2ⁿ states at the start, in the order of `states`.
    steps : int
        The number of updates.

    Returns
    -------
    numpy.ndarray
        The probability of each state afterwards.

    Examples
    --------
    >>> import slsweep
    >>> pair = slsweep.Ising([[0, 1], [1, 0]], beta=0)
    >>> slsweep.exact.glauber_law(pair, [1, 0, 0, 0], 1)
    array([0.5 , 0.25, 0.25, 0.  ])
    """
    transition = GlauberTransition(model)
    current = checked_law(transition, law)
    for _ in range(as_count("steps", steps, 0)):
        current = transition.step(current)
    return current
