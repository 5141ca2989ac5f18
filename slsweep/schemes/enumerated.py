"""The exact transition matrix of a scheme's dynamics on a small model, summed over every possible observation."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.exact.transitions import DENSE_STATES, ResamplingMatrix
from slsweep.models import SpinModel
from slsweep.schemes.spins import SpinScheme

# No matrix is attempted beyond so many sites, or where it is forecast to take so long.
MOST_SITES = 20
MOST_SECONDS = 60


def count_states(model: SpinModel) -> float:
    """Return the number of possible states, or inf if they are too many for a dense matrix."""
    count = 2.0**model.n if model.n <= MOST_SITES else math.inf
    if model.excludes_neighbours and model.n <= MOST_SITES:
        count = float(np.isfinite(exact.log_probabilities(model)).sum())
    return count if count <= DENSE_STATES else math.inf


def kernel_seconds(scheme: SpinScheme, time: float, inner_steps: int | None) -> float:
    """Forecast roughly how long `kernel` takes, or return inf where it is out of reach."""
    size = count_states(scheme.model)
    if size == math.inf:
        return math.inf
    products = 2 * math.log2(inner_steps + 1) if inner_steps else 0
    if scheme.gives == "tilts":
        each = 5e-8 * size + 5e-11 * size**2 + (products and 3e-8 * size**2 + 5e-11 * products * size**3)
        seconds = scheme.outcome_rows(time) * each
    elif scheme.gives == "held":
        seconds = 2e-7 * size**2 + 1.5e-10 * products * size**3
    else:
        seconds = scheme.outcome_rows(time) * (1e-4 + 2e-8 * size * min(size, 2 ** (scheme.model.n - time)))
    return 1e-3 + seconds if seconds < MOST_SECONDS else math.inf


def posteriors(scheme: SpinScheme, time: float, prior: Reals) -> Iterator[tuple[NDArray[np.int64], Reals, Reals]]:
    """Apply Bayes' rule to every observation. `prior` holds the log-probability of each state.

    Yield three arrays with a row for each observation: the states that can give it, the chance that each does, and
    their log-probabilities under the posterior.
    """
    for states, logs in scheme.outcomes(time):
        joint = prior[states] + logs
        joint -= joint.max(axis=1, keepdims=True)
        yield states, np.exp(logs), joint - np.log(np.exp(joint).sum(axis=1, keepdims=True))


def kernel(scheme: SpinScheme, time: float, inner_steps: int | None, steps_per_sweep: float) -> exact.Transition:
    """Return the matrix of observing for a `time`, and then drawing from the posterior or making `inner_steps`."""
    prior = exact.log_probabilities(scheme.model)
    possible = np.flatnonzero(prior != -np.inf)
    place = np.full(prior.size, possible.size)
    place[possible] = np.arange(possible.size)
    matrix = np.zeros((possible.size + 1,) * 2)  # impossible states share the last row and column
    for states, chances, logs in posteriors(scheme, time, prior):
        places = place[states]
        if inner_steps:
            moves = _glauber_moves(states[0], chances, logs, scheme.model.n, inner_steps)
            matrix[np.ix_(places[0], places[0])] += moves
        elif (states == states[0]).all():
            matrix[np.ix_(places[0], places[0])] += chances.T @ np.exp(logs)
        else:
            matrix[places[:, :, None], places[:, None]] += chances[:, :, None] * np.exp(logs)[:, None]
    return ResamplingMatrix(prior, matrix[:-1, :-1], steps_per_sweep)


def _glauber_moves(states: NDArray[np.int64], chances: Reals, logs: Reals, n: int, steps: int) -> Reals:
    """Return the transition matrix on `states`, summed over these observations.

    Each observation adds its chance times the matrix of so many Glauber `steps` for its posterior.
    """
    tails, heads = np.nonzero(np.bitwise_count(states[:, None] ^ states) == 1)
    size, total = states.size, np.zeros((states.size, states.size))
    for rows in np.array_split(np.arange(len(logs)), min(len(logs), 1 + (logs.size * size >> 20))):
        moves = np.zeros((rows.size, size, size))
        moves[:, tails, heads] = expit(logs[rows][:, heads] - logs[rows][:, tails]) / n
        moves[:, range(size), range(size)] = np.maximum(1 - moves.sum(axis=2), 0)
        total += np.einsum("rx,rxy->xy", chances[rows], np.linalg.matrix_power(moves, steps))
    return total
