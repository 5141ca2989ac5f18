"""One step of a Markov chain on few states, which is all that exact gaps and curves need of a dynamics."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import logsumexp

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.limits import EXACT_WORST_CURVE_SITES
from slsweep.models.checks import real_array

DENSE_STATES = 1 << EXACT_WORST_CURVE_SITES
"""The most states for which the matrix and its powers are formed."""
CHECK_TOLERANCE = 1e-6
"""The relative error that the checks of a user's chain allow. A matrix that was kept in single precision passes."""
_ROUNDING = 1e-15  # the absolute error of a probability that was computed as 1 - p
_NEGLIGIBLE = 1e-150  # the product of two larger numbers does not underflow


class Transition(ABC):
    """One step of a Markov chain, as an operator on laws. A subclass needs only `step`.

    Before a subclass is used, it is checked to be stochastic and to keep the stationary law.

    Parameters
    ----------
    log_stationary : array_like
        The logarithm of each state's stationary probability, up to a constant. States at -inf are not part of the
        chain.
    steps_per_sweep : float, optional
        The steps in one unit of time, by which gaps are multiplied.

    Attributes
    ----------
    stationary : numpy.ndarray
        The stationary law.
    support : numpy.ndarray
        The numbers of the states that are part of the chain.

    Examples
    --------
    >>> import slsweep
    >>> class Independent(slsweep.exact.Transition):
    ...     def step(self, law):
    ...         return law.sum() * self.stationary
    >>> round(slsweep.exact.gap_of(Independent([0.0, 1.0])), 6)
    1.0
    """

    known_valid = False
    """Whether the chain is stochastic and keeps its law by construction, so that nothing needs to be checked."""
    nonnegative_spectrum = False
    """Whether the chain is known to be reversible and to have no negative eigenvalue."""

    def __init__(self, log_stationary: ArrayLike, steps_per_sweep: float = 1) -> None:
        logs = np.asarray(log_stationary, np.float64) if self.known_valid else _checked_logs(log_stationary)
        if not 0 < steps_per_sweep < np.inf:
            raise InputError(f"steps_per_sweep = {steps_per_sweep!r}: give a positive number")
        self.log_stationary: Reals = logs
        self.steps_per_sweep = steps_per_sweep
        self.stationary: Reals = np.exp(logs)
        self.root: Reals = np.exp(logs / 2)
        self.support: NDArray[np.intp] = np.flatnonzero(logs != -np.inf)
        self._powers: list[Reals] = []

    @abstractmethod
    def step(self, law: Reals) -> Reals:
        """Return the law one step later.

        Parameters
        ----------
        law : numpy.ndarray
            A law, or any signed measure, over all the states.

        Returns
        -------
        numpy.ndarray
            The row vector `law` times the transition matrix.
        """

    def symmetric_step(self, vector: Reals) -> Reals:
        """Apply one step in the basis law/√stationary, where a reversible chain is symmetric.

        Parameters
        ----------
        vector : numpy.ndarray
            A vector in that basis.

        Returns
        -------
        numpy.ndarray
            The vector one step later. It is NaN where the basis underflows.
        """
        result = np.zeros_like(vector)
        root = self.root[self.support]
        result[self.support] = self.step(vector * self.root)[self.support] / np.where(root > _NEGLIGIBLE, root, np.nan)
        return result

    @cached_property
    def matrix(self) -> Reals:
        """The transition probabilities from each state of the support (rows) to each (columns)."""
        return np.array([self._from_state(state) for state in self.support])

    def _from_state(self, state: int) -> Reals:
        law = np.asarray(self.step(np.eye(1, self.stationary.size, state)[0]))
        if law.shape != self.stationary.shape:
            raise InputError(f"step must return a law of the shape {self.stationary.shape}, not {law.shape}")
        return law[self.support]

    @cached_property
    def reversible(self) -> bool:
        """Whether the chain is in detailed balance. Raises InputError if it is not stochastic or not stationary."""
        if self.nonnegative_spectrum:
            return True
        law = self.stationary[self.support]
        if self.support.size <= DENSE_STATES:
            return _check_matrix(self.matrix, law, self.support)
        # The matrix is too large to form, so some rows and two random vectors stand in for it.
        rng = np.random.default_rng(0)
        rows = rng.choice(self.support, 16)
        _check_rows(np.array([self._from_state(state) for state in rows]), rows)
        first, second = rng.standard_normal((2, self.root.size)) * (self.root > 0)
        spread = self.stationary * (1 + np.tanh(first))
        if abs(self.step(spread.copy()).sum() - spread.sum()) > CHECK_TOLERANCE:
            raise InputError("the chain is not stochastic: a step changes the total probability")
        _check_balance(self.step(self.stationary.copy())[self.support], law, _NEGLIGIBLE, self.support)
        asymmetry = first @ self.symmetric_step(second) - second @ self.symmetric_step(first)
        return not abs(asymmetry) > CHECK_TOLERANCE  # NaN leaves the gap NaN too

    @property
    def doublings(self) -> int:
        """How many powers may be kept: none for a large support, and too few for dropped entries to matter."""
        size = self.support.size
        return min(400, (1 << 26) // size**2) if size <= DENSE_STATES else 0

    def power(self, k: int) -> Reals:
        """Return the matrix of 2ᵏ steps. Squaring subtracts nothing, so the rarest moves keep their relative accuracy.

        Parameters
        ----------
        k : int
            The number of squarings, below `doublings`.

        Returns
        -------
        numpy.ndarray
            The matrix over the support.
        """
        while len(self._powers) <= k:
            power = self._powers[-1] @ self._powers[-1] if self._powers else self.matrix.copy()
            power[power < _NEGLIGIBLE] = 0
            self._powers.append(power / power.sum(axis=1, keepdims=True))
        return self._powers[k]


def _as_reals(name: str, given: Any) -> Reals:
    return real_array(given.toarray() if sparse.issparse(given) else given, name).astype(np.float64)


def _checked_logs(log_stationary: ArrayLike) -> Reals:
    logs = _as_reals("log_stationary", log_stationary)
    if logs.ndim != 1 or not (logs < np.inf).all() or not np.isfinite(logs).any():
        raise InputError("log_stationary must list one logarithm for each state: a finite number, or -inf for none")
    return logs - logsumexp(logs)


def _check_rows(rows: Reals, states: NDArray[np.intp]) -> None:
    """Refuse rows that are not laws. `states` are their numbers."""
    wrong = ~(rows >= -_ROUNDING * rows.shape[1])
    if wrong.any():
        row, value = states[wrong.any(axis=1)][0], rows[wrong][0]
        raise InputError(f"the chain is not stochastic: the row of state {row} holds the probability {value:g}")
    sums = rows.sum(axis=1)
    worst = np.abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > CHECK_TOLERANCE:
        hint = "; its columns do sum to 1, so transpose it" if np.allclose(rows.sum(axis=0), 1) else ""
        raise InputError(
            f"the chain is not stochastic: from state {states[worst]}, the probabilities of the states that are part "
            f"of the chain sum to {sums[worst]:.9g} and not to 1{hint}"
        )


def _check_balance(inflow: Reals, outflow: Reals, rounding: Any, states: NDArray[np.intp]) -> None:
    """Refuse a chain unless, under its stationary law, the probability that enters each state equals what leaves it."""
    excess = np.abs(inflow - outflow) - CHECK_TOLERANCE * (inflow + outflow) - rounding
    if not (excess <= 0).all():
        worst = excess.argmax()
        raise InputError(
            f"the chain does not keep exp(log_stationary): under that law, one step brings the probability "
            f"{inflow[worst]:.9g} to state {states[worst]} and takes {outflow[worst]:.9g} from it"
        )


def _check_matrix(matrix: Reals, law: Reals, states: NDArray[np.intp]) -> bool:
    """Refuse a matrix that is not stochastic or does not keep the law, and return whether it is reversible.

    Only the flows between different states are compared, so that a chain that seldom moves is checked as closely.
    """
    _check_rows(matrix, states)
    flows = law[:, None] * matrix
    np.fill_diagonal(flows, 0)
    possible = (matrix > 0) | (matrix.T > 0)
    np.fill_diagonal(possible, False)
    rounding = _ROUNDING * possible * (law[:, None] + law) + _NEGLIGIBLE
    _check_balance(flows.sum(axis=0), flows.sum(axis=1), rounding.sum(axis=1), states)
    return bool((np.abs(flows - flows.T) <= CHECK_TOLERANCE * (flows + flows.T) + rounding).all())


class MatrixTransition(Transition):
    """A chain that is given by its matrix. The matrix is checked to be stochastic and to keep the stationary law.

    Parameters
    ----------
    log_stationary : array_like
        The logarithm of each state's stationary probability, up to a constant. States at -inf are not part of the
        chain.
    matrix : array_like or scipy.sparse array
        The probability of going from the state of each row to the state of each column. It covers all the states, or
        just those that are part of the chain.
    steps_per_sweep : float, optional
        The steps in one unit of time, by which gaps are multiplied.

    Examples
    --------
    >>> import slsweep
    >>> coin = slsweep.exact.MatrixTransition([0.0, 0.0], [[0.9, 0.1], [0.1, 0.9]])
    >>> coin.reversible, round(slsweep.exact.gap_of(coin), 6)
    (True, 0.2)
    """

    def __init__(self, log_stationary: ArrayLike, matrix: Any, steps_per_sweep: float = 1) -> None:
        super().__init__(log_stationary, steps_per_sweep)
        matrix = _as_reals("matrix", matrix)
        if matrix.shape == (self.stationary.size,) * 2:
            matrix = matrix[np.ix_(self.support, self.support)]
        if matrix.shape != (self.support.size,) * 2:
            raise InputError(
                f"matrix must have a row and a column for each of the {self.stationary.size} states of "
                f"log_stationary, and it has the shape {matrix.shape}"
            )
        if not self.known_valid:
            self.reversible = _check_matrix(matrix, self.stationary[self.support], self.support)
        self.matrix = matrix.clip(0) / matrix.sum(axis=1, keepdims=True)

    def step(self, law: Reals) -> Reals:
        result = np.zeros_like(law)
        result[self.support] = law[self.support] @ self.matrix
        return result


class ResamplingMatrix(MatrixTransition):
    """The matrix of a built-in chain that observes its state and resamples it. Nothing is checked."""

    known_valid = True
    nonnegative_spectrum = True


def checked_law(transition: Transition, law: ArrayLike) -> Reals:
    """Return a copy of a user's initial law, or raise InputError if it is no law on the states of the chain."""
    values = _as_reals("law", law)
    if values.shape != transition.stationary.shape:
        raise InputError(f"law must have the shape {transition.stationary.shape}, not {values.shape}")
    total = values[transition.support].sum()
    if not ((values >= -_ROUNDING).all() and max(abs(total - 1), abs(values.sum() - 1)) <= CHECK_TOLERANCE):
        raise InputError(f"law must hold probabilities that sum to 1 over the possible states, and has {total:g} there")
    return values
