"""Bounds α(τ) on the covariance of an Ising model with couplings (1 - τ)βJ, in every field."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slsweep import thresholds
from slsweep.aliases import Reals
from slsweep.bounds.spectra import spectral_width, spectrum
from slsweep.exact import by_magnetization, moments
from slsweep.exact.covariance import joint_departures
from slsweep.exact.elimination import Elimination
from slsweep.exact.enumeration import LARGEST_LOG_WEIGHT, weights_along
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import LANCZOS_TOLERANCE, EliminatedMoments, ForestMoments
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.models import Ising, Network

# Each α is raised by this fraction, to cover the numerical error of the ODE's solution or of an exact covariance.
SLACK = 1e-9
# Unless a caller allows more, `susceptibility` spends about as much on elimination as a small sampled point costs.
QUICK_WORK = 4e6
# It solves the model at so many values of β. Each costs at least so many passes over the tables, and up to so many
# sites the whole covariance is quicker than the Lanczos iteration.
_PIECES = 16
_PASSES = 10
_MATRIX_SITES = 128


class TiltBound(NamedTuple):
    """A bound α(τ) on ‖Cov‖ of an Ising model whose couplings are reduced to (1 - τ)βJ, which holds in every field.

    Attributes
    ----------
    at : callable
        Gives α(τ).
    decay : callable
        Gives exp(-w∫α), with the integral from 0 to τ and w the width of the spectrum of βJ. Eldan's localization
        keeps at least this share of every variance and entropy up to τ (Chen and Eldan).

    Examples
    --------
    >>> import slsweep
    >>> model = slsweep.Ising(slsweep.generate("square", 8), beta=0.1)
    >>> round(slsweep.bounds.tilted_cov_bounds(model)["spectral"].at(0.5), 4)
    1.6667
    """

    at: Callable[[float], float]
    decay: Callable[[float], float]


def spectral(model: Ising) -> TiltBound | None:
    """α(τ) = 1/(1 - (1 - τ)w), for w < 1 (Eldan, Koehler and Zeitouni; Chen and Eldan)."""
    w = spectral_width(model)
    if not w < 1:
        return None
    return TiltBound(lambda tau: 1 / (1 - (1 - tau) * w), lambda tau: (1 - w) / (1 - (1 - tau) * w))


def trickle_down(model: Ising) -> TiltBound | None:
    """α(τ) = q((1 - τ)w), with the q of `thresholds.TrickleDown`, while that is finite (Anari, Koehler and Vuong)."""
    w = spectral_width(model)
    low, high = spectrum(model.network)
    if not w < thresholds.TRICKLE_DOWN_REACH:
        return None
    # The bound improves with δ, so rounding δ down is safe, and lets similar networks share one solution.
    curve = thresholds.trickle_down(math.floor(-low / (high - low) * 1e9) / 1e9 if high > low else 0.0)
    if not w < curve.end or curve.decay(w) < 1000 * SLACK:
        return None
    slack = 1 + SLACK / curve.decay(w)
    return TiltBound(
        lambda tau: curve.q((1 - tau) * w) * slack, lambda tau: curve.decay(w) / curve.decay((1 - tau) * w) / slack
    )


def susceptibility(model: Ising, most_work: float = QUICK_WORK) -> TiltBound | None:
    """Without frustration no field increases ‖Cov‖, so α is its value in zero field, or a bound on that.

    The inequality is due to Ding, Song and Sun, and its use here to Bauerschmidt and Dagallier. `most_work` limits
    the rows of variable elimination that may be spent on a model too large to enumerate.
    """
    if model.network.gauge is None:
        return None
    found = [bound for bound in (_by_exact_norms(model, most_work), _by_self_avoiding_walks(model)) if bound]
    if not found:
        return None
    return TiltBound(lambda tau: min(b.at(tau) for b in found), lambda tau: max(b.decay(tau) for b in found))


def _by_self_avoiding_walks(model: Ising) -> TiltBound | None:
    """Fisher: in zero field a correlation is at most the sum of θ^length over self-avoiding walks between its sites.

    Here θ = tanh b, where b is the largest |βJ_ij|. With d one less than the largest degree, a row of the covariance
    therefore sums to at most (1 + θ)/(1 - dθ), up to tree uniqueness. The integral of that over b has a closed form.
    """
    network = model.network
    coupling = model.beta * (
        network.unit if network.unit is not None else float(np.abs(network.entries).max(initial=0))
    )
    d = network.max_degree - 1
    # Close to the threshold, rounding would decide the bound.
    if not (coupling and d * math.tanh(coupling) < 1 - 1e-6 and coupling < 10):
        return None

    def at(tau: float) -> float:
        theta = math.tanh((1 - tau) * coupling)
        return (1 + theta) / (1 - d * theta) * (1 + SLACK)

    def integral(b: float) -> float:
        half = math.expm1(2 * b) / 2
        return half if d == 1 else -math.log1p(-(d - 1) * half) / (d - 1)

    scale = spectral_width(model) / coupling * (1 + SLACK)
    return TiltBound(at, lambda tau: math.exp(-scale * (integral(coupling) - integral((1 - tau) * coupling))))


def _by_exact_norms(model: Ising, most_work: float) -> TiltBound | None:
    """Bound ‖Cov‖ under every tilt by its exact value α(τ) in zero field, or return None if that is not to be had.

    α(τ) belongs to the couplings times 1 - τ. It is computed on a grid of τ, which is coarser where each value costs
    more, and its integral gives the rate of decay exp(-w·∫α) for the spectral width w.
    """
    norms = _zero_field_norms(model, most_work)
    if norms is None:
        return None
    pieces = 64 if model.n <= 12 else _PIECES if model.n <= 20 or model.n > EXACT_MOMENT_SITES else 8
    taus = np.linspace(0, 1, pieces + 1)
    # α falls with τ, so each piece is bounded by its left end.
    alphas = norms(model.beta * (1 - taus[:-1])) * (1 + SLACK)
    integrals = spectral_width(model) * np.append(0, np.cumsum(alphas)) / pieces

    def at(tau: float) -> float:
        return float(norms(np.array([model.beta * (1 - tau)]))[0] * (1 + SLACK) if tau else alphas[0])

    return TiltBound(at, lambda tau: math.exp(-np.interp(tau, taus, integrals)))


TILT_THEOREMS = {"spectral": spectral, "trickle_down": trickle_down, "susceptibility": susceptibility}


def tilted_cov_bounds(model: Ising) -> dict[str, TiltBound]:
    """Bound the covariance of every tilt of an Ising model, along Eldan's localization.

    Parameters
    ----------
    model : Ising
        The model. Its field plays no part.

    Returns
    -------
    dict of str to TiltBound
        Those of the theorems `spectral`, `trickle_down` and `susceptibility` that apply.

    Examples
    --------
    >>> import slsweep
    >>> list(slsweep.bounds.tilted_cov_bounds(slsweep.Ising(slsweep.generate("cycle", 8), beta=1)))
    ['susceptibility']
    """
    return {name: bound for name, theorem in TILT_THEOREMS.items() if (bound := theorem(model))}


def _zero_field_norms(model: Ising, most_work: float) -> Callable[[Reals], Reals] | None:
    """The top eigenvalue of ⟨xxᵀ⟩ without a field as a function of β, where it can be had exactly."""
    network, n = model.network, model.n
    if model.beta * n * spectrum(network)[1] > LARGEST_LOG_WEIGHT:
        return None
    if n > 12 and by_magnetization(Ising(network, 0)):
        return lambda betas: np.array([moments(Ising(network, beta)).cov_norm for beta in betas])
    if n > 12 and (network.degrees == 2).all() and (unit := network.unit) and _is_connected(network):
        return lambda betas: _cycle_norms(np.tanh(betas * unit), n)
    if n > EXACT_MOMENT_SITES:
        return _eliminated_norms(network, most_work)
    # Without a field it is enough to enumerate the states in which the last site is minus.
    (weights,) = weights_along(Ising(network, 1.0), np.ones(1))
    excess = -weights.logs[0, : 1 << (n - 1)]
    return lambda betas: np.concatenate(
        [_enumerated_norms(excess, part, n) for part in np.array_split(betas, betas.size if n > 12 else 1)]
    )


def _eliminated_norms(network: Network, most_work: float) -> Callable[[Reals], Reals] | None:
    """None if variable elimination at all the values of β would take more than `most_work`."""
    tree = elimination_tree(Ising(network, 1.0), most_work / _PIECES / _PASSES)
    if tree is None:
        return None
    # On a strip, the Lanczos iteration takes a further pass for each layer by which its length exceeds its width.
    passes = _PASSES + (0 if tree.is_forest else max(network.n / (1 + tree.width) - tree.width, 0))
    if _PIECES * passes * tree.work > most_work:
        return None

    def norm(beta: float) -> float:
        solved = Elimination(Ising(network, beta), tree)
        found = ForestMoments(solved) if tree.is_forest else EliminatedMoments(solved, network.n <= _MATRIX_SITES)
        # The Lanczos value may fall short by its tolerance. Where it is NaN, the number of sites is still a bound.
        return float(np.fmin(found.cov_norm * (1 + LANCZOS_TOLERANCE), network.n))

    return lambda betas: np.array([norm(beta) for beta in betas])


def _is_connected(network: Network) -> bool:
    from scipy.sparse.csgraph import connected_components

    return connected_components(network.csr, directed=False, return_labels=False) == 1


def _cycle_norms(thetas: Reals, n: int) -> Reals:
    """The sum of the correlations of one site with all sites of a cycle, where each θ is tanh βJ."""
    decay = np.maximum(-np.log(np.maximum(thetas, 1e-300)), 1e-100)
    return np.tanh(n * decay / 2) / np.tanh(decay / 2)


def _enumerated_norms(excess: Reals, betas: Reals, n: int) -> Reals:
    """‖Cov‖ at each β. `excess` is the energy above the ground state, for the states whose last site is minus."""
    laws = np.exp(-betas[:, None] * excess)
    both = np.zeros((betas.size, n, n))
    both[:, :-1, :-1] = joint_departures(laws / laws.sum(axis=1, keepdims=True), 0, n - 1)
    plus = np.diagonal(both, axis1=1, axis2=2)
    correlations = 1 - 2 * plus[:, :, None] - 2 * plus[:, None, :] + 4 * both
    return np.linalg.eigvalsh(correlations)[:, -1].astype(np.float64)
