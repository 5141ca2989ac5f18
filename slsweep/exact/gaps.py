"""Spectral gaps of chains on few states. A gap that rounding would decide is NaN."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact import curie_weiss
from slsweep.exact.curves import total_variation
from slsweep.exact.enumeration import with_bounded_fields
from slsweep.exact.single_site import GlauberTransition
from slsweep.exact.transitions import Transition
from slsweep.models import SpinModel
from slsweep.stats.eigenpairs import Lanczos

SMALLEST_GAP = 1e-9
"""An eigenvalue near 1 is known to about 1e-15, so a gap of this size a step still has six digits."""
SQUARING_GAP = 1e-5
"""Where the matrix can be squared, a gap below this is read from one of its powers, which keeps ten digits."""
DIRECT_STATES = 128
"""Up to this many states a full diagonalisation is quicker than Lanczos iteration."""
MOST_ITERATIONS = 4000


def gap(model: SpinModel) -> float:
    """Return the spectral gap of Glauber dynamics, per sweep.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of at most 20 sites, or a Curie–Weiss ferromagnet of any size.

    Returns
    -------
    float
        n(1 - λ₂), where λ₂ is the second eigenvalue of one update. Its inverse is the relaxation time in sweeps. It is
        NaN where it is too small to be resolved.

    References
    ----------
    Glauber, for the gap 1 - tanh 2β of the ring in the example.

    Examples
    --------
    >>> import slsweep
    >>> round(slsweep.exact.gap(slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)), 6)
    0.46295
    """
    if curie_weiss.applies(model):
        return math.exp(curie_weiss.Magnetization(with_bounded_fields(model)).log_gap())
    return gap_of(GlauberTransition(model))


def gap_of(transition: Transition) -> float:
    """Return the spectral gap of a reversible chain, per sweep.

    Parameters
    ----------
    transition : Transition
        One step of the chain. One that is not reversible is refused: see `absolute_gap_of`.

    Returns
    -------
    float
        1 - λ₂ for the second largest eigenvalue λ₂ of one step, times the steps in a sweep. It is NaN where it is too
        small to be resolved.

    Examples
    --------
    >>> import slsweep
    >>> coin = slsweep.exact.MatrixTransition([0.0, 0.0], [[0.1, 0.9], [0.9, 0.1]])
    >>> round(slsweep.exact.gap_of(coin), 6)
    1.8
    """
    if np.isnan(transition.stationary).any():
        return math.nan
    if not transition.nonnegative_spectrum:
        return 2 * gap_of(_Lazy(transition, "gap_of"))
    if transition.support.size <= DIRECT_STATES:
        found = 1 - _second_eigenvalue(transition.matrix)
    else:
        found = 1 - _top_ritz_pair(_deflated(transition))[0]
    return transition.steps_per_sweep * _resolved(transition, found, _second_eigenvalue)


def absolute_gap_of(transition: Transition) -> float:
    """Return the absolute spectral gap of any chain, per sweep. Its inverse is the relaxation time.

    Parameters
    ----------
    transition : Transition
        One step of the chain, which need not be reversible.

    Returns
    -------
    float
        1 - `|λ|` for the eigenvalue λ of one step that has the largest modulus after 1, times the steps in a sweep. The
        distance from equilibrium decays as `|λ|ᵗ` in the long run. It is NaN where it is too small to be resolved, as
        for a periodic chain.

    References
    ----------
    Levin and Peres, for the absolute gap and the relaxation time.

    Examples
    --------
    >>> import slsweep
    >>> coin = slsweep.exact.MatrixTransition([0.0, 0.0], [[0.1, 0.9], [0.9, 0.1]])
    >>> round(slsweep.exact.absolute_gap_of(coin), 6)
    0.2
    """
    if transition.nonnegative_spectrum or np.isnan(transition.stationary).any():
        return gap_of(transition)
    reversible = transition.reversible
    if transition.doublings:
        second_modulus = _reversible_second_modulus if reversible else _second_modulus
        found = _resolved(transition, 1 - second_modulus(transition.matrix), second_modulus)
    elif reversible:
        ends = [_top_ritz_pair(_deflated(transition, sign))[0] for sign in (1, -1)]
        found = _resolved(transition, 1 - float(np.max(ends)), _second_modulus)
    else:
        found = _resolved(transition, 1 - _by_arnoldi(transition), _second_modulus)
    return transition.steps_per_sweep * found


def slowest_mode(transition: Transition) -> Reals:
    """Return an eigenfunction for the second largest eigenvalue of a reversible chain.

    Parameters
    ----------
    transition : Transition
        One step of the chain. One that is not reversible is refused.

    Returns
    -------
    numpy.ndarray
        The value at each state, with mean 0 and variance 1. It is 0 at states too rare for it to be known there.

    Examples
    --------
    >>> import slsweep
    >>> coin = slsweep.exact.MatrixTransition([0.0, 0.0], [[0.9, 0.1], [0.1, 0.9]])
    >>> abs(slsweep.exact.slowest_mode(coin)).round(6)
    array([1., 1.])
    """
    if not transition.nonnegative_spectrum:
        transition = _Lazy(transition, "slowest_mode")
    vector = np.zeros_like(transition.root)
    if transition.doublings:
        matrix = _symmetrised(_half_mixed_power(transition)[1])
        root = transition.root[transition.support]
        vector[transition.support] = np.linalg.eigh(matrix - 2 * np.outer(root, root))[1][:, -1]
    else:
        # The Lanczos vectors are too large to keep, so the iteration is run again to combine them.
        value, weights = _top_ritz_pair(_deflated(transition))
        lanczos = _deflated(transition)
        for weight in weights if 1 - value > SMALLEST_GAP else [math.nan]:
            vector += weight * lanczos.vector
            lanczos.extend()
    known = transition.root > 1e-14
    return np.divide(vector / np.linalg.norm(vector), transition.root, out=np.zeros_like(vector), where=known)


class _Lazy(Transition):
    """A reversible chain that stays put half the time: the same modes, half the gap and no negative eigenvalue."""

    known_valid = True
    nonnegative_spectrum = True

    def __init__(self, chain: Transition, caller: str) -> None:
        if not chain.reversible:
            raise InputError(
                f"{caller} needs a reversible chain, and this one is not in detailed balance with its stationary law. "
                "exact.absolute_gap_of and exact.distances serve any chain"
            )
        super().__init__(chain.log_stationary, chain.steps_per_sweep)
        self._chain = chain

    def step(self, law: Reals) -> Reals:
        return (law + self._chain.step(law.copy())) / 2

    def symmetric_step(self, vector: Reals) -> Reals:
        return (vector + self._chain.symmetric_step(vector)) / 2

    @cached_property
    def matrix(self) -> Reals:
        return (self._chain.matrix + np.eye(self.support.size)) / 2


def _symmetrised(matrix: Reals) -> Reals:
    """For a reversible chain, √(P_xy P_yx) is a symmetric matrix with the eigenvalues of P."""
    return np.sqrt(np.maximum(matrix * matrix.T, 0))


def _second_eigenvalue(matrix: Reals) -> float:
    return float(np.linalg.eigvalsh(_symmetrised(matrix))[-2]) if len(matrix) > 1 else 0.0


def _reversible_second_modulus(matrix: Reals) -> float:
    return float(np.abs(np.linalg.eigvalsh(_symmetrised(matrix))[:-1]).max(initial=0))


def _second_modulus(matrix: Reals) -> float:
    return float(np.sort(np.abs(np.linalg.eigvals(matrix)))[:-1].max(initial=0))


def _deflated(transition: Transition, sign: int = 1) -> Lanczos:
    """Start Lanczos iteration for `sign` times a step, on the vectors that are orthogonal to the stationary one."""

    def off_stationary(vector: Reals) -> Reals:
        vector -= (vector @ transition.root) * transition.root
        return vector

    def step(vector: Reals) -> Reals:
        moved = off_stationary(transition.symmetric_step(vector))
        return moved if sign > 0 else -moved

    start = np.zeros_like(transition.root)
    start[transition.support] = np.random.default_rng(0).standard_normal(transition.support.size)
    return Lanczos(step, off_stationary(start))


def _top_ritz_pair(lanczos: Lanczos) -> tuple[float, Reals]:
    """Iterate until the top eigenvalue has converged. Return it, and its eigenvector in the Lanczos basis.

    Ritz values only rise, so one that is already too near 1 ends the search.
    """
    for count in range(1, MOST_ITERATIONS):
        lanczos.extend()
        if math.isnan(lanczos.betas[-1]):
            break
        if count % 4 == 0 or lanczos.betas[-1] < 1e-10:
            value, weights = lanczos.ritz(-1)
            residual = lanczos.betas[-1] * abs(weights[-1])
            if 1 - value < SMALLEST_GAP or residual < max(1e-8 * (1 - value), 1e-14):
                return value, weights
    return math.nan, np.array([math.nan])


def _by_arnoldi(transition: Transition) -> float:
    """Return the second largest modulus among the eigenvalues of a large chain, or NaN if ARPACK does not find it."""

    def step(measure: Reals) -> Reals:
        return transition.step(measure.copy()) - measure.sum() * transition.stationary

    size = transition.stationary.size
    start = step(np.random.default_rng(0).standard_normal(size) * transition.root)
    if np.abs(start).sum() < 1e-10:  # one step mixes perfectly
        return 0.0
    try:
        values = eigs(LinearOperator((size, size), step, dtype=np.float64), 2, v0=start, maxiter=100, tol=1e-13)[0]
    except ArpackError:
        return math.nan
    return float(np.abs(values).max())


def _half_mixed_power(transition: Transition) -> tuple[float, Reals]:
    """Return a number of steps whose matrix has its second eigenvalue far from both 0 and 1, and that matrix.

    It is the last power of two before the distance from equilibrium falls below ¼. The number is NaN if there is none.
    """
    stationary = transition.stationary[transition.support]
    for k in range(transition.doublings - 1):
        if total_variation(transition.power(k + 1) - stationary).max() < 0.25:
            return 2.0**k, transition.power(k)
    return math.nan, transition.power(transition.doublings - 1)


def _resolved(transition: Transition, found: float, second_eigenvalue: Callable[[Reals], float]) -> float:
    """Return a gap of one step if it has enough digits, and otherwise read it from a power of the matrix."""
    if not transition.doublings:
        return found if found > SMALLEST_GAP else math.nan
    if found > SQUARING_GAP:
        return found
    steps, matrix = _half_mixed_power(transition)
    return -math.expm1(math.log(second_eigenvalue(matrix)) / steps)
