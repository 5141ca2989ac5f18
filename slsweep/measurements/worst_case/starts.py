"""Tilts and pinnings that are likely to be bad, guessed from the couplings alone.

A tilt v gives the law ∝ μ(x)·exp(v·x), and an infinite entry pins its site. Large covariances usually come from a set
of sites that are strongly coupled to each other and feel no field, while all the others are frozen.
"""

from typing import Any

import numpy as np

from slsweep import bounds
from slsweep.aliases import Mask, Reals
from slsweep.models import SpinModel

# The power method runs from so many starts for so many steps. It only proposes, so it need not converge.
_POWER_STARTS = 16
_POWER_STEPS = 40
_BALANCING_STARTS = 8  # the random pinnings from which the pins' fields are balanced
_SYMMETRY_BREAKING = 0.02  # the standard deviation of the noise in the start of an ascent


def coupled_sets(model: SpinModel, size: int, rng: np.random.Generator) -> list[tuple[Mask, Reals]]:
    """Find sets of `size` sites among which the couplings have a large top eigenvalue.

    Returns each set with its eigenvector, the best first. This is the truncated power method: after each product with
    the couplings, all but the largest entries of the vector are set to 0. A hardcore model's exclusion counts as a
    negative coupling.

    Half of the starts are single sites, which grow into compact sets. The others are random vectors. These keep all
    their entries at first, and are cut down to `size` over the first half of the steps.
    """
    n = model.n
    sign = -1 if model.excludes_neighbours else 1
    lowest, highest = sorted(sign * end for end in bounds.spectrum(model.network))
    # Adding a multiple of the identity keeps the most negative eigenvalue from winning. It is not 0 even with no edges.
    shift = 1e-9 + (highest - lowest) / 4

    vectors = rng.standard_normal((n, _POWER_STARTS))  # one start to a column
    from_one_site = np.arange(0, _POWER_STARTS, 2)
    vectors[:, from_one_site] *= 1e-9  # what is left of the noise only breaks ties
    vectors[rng.integers(n, size=from_one_site.size), from_one_site] = 1
    for step in range(_POWER_STEPS):
        vectors = sign * model.network.times(vectors) + shift * vectors
        shrinking_size = round(n - (n - size) * 2 * step / _POWER_STEPS)
        entries_to_keep = np.full(_POWER_STARTS, max(size, shrinking_size))
        entries_to_keep[from_one_site] = size
        ranks = np.argsort(np.argsort(-np.abs(vectors), axis=0), axis=0)  # 0 for each column's largest entry
        kept = ranks < entries_to_keep
        vectors *= kept
        vectors /= np.linalg.norm(vectors, axis=0)

    rayleigh_quotients = sign * (vectors * model.network.times(vectors)).sum(axis=0)
    distinct_sets = {}
    for start in np.argsort(-rayleigh_quotients):
        distinct_sets[kept[:, start].tobytes()] = kept[:, start], vectors[:, start]
    return list(distinct_sets.values())


def cancelling_tilt(model: Any, means: Reals) -> Reals:
    """Return the tilt that cancels an Ising model's field, and the mean field of sites that have these `means`."""
    return -model.beta * (model.field + model.network.times(means))


def isolating_tilt(model: SpinModel, free: Mask) -> Reals:
    """Return the tilt that pins all but the `free` sites to their lower value.

    In an Ising model it also cancels all field on the free sites, that of the pins included. In a hardcore model they
    keep their fugacity.
    """
    if model.excludes_neighbours:
        return np.where(free, 0.0, -np.inf)
    return np.where(free, cancelling_tilt(model, np.where(free, 0.0, -1.0)), -np.inf)


def soft_tilt(model: SpinModel, freedom: Reals, rng: np.random.Generator) -> Reals:
    """Return a finite tilt to start an ascent from. A site of `freedom` 1 is left free, and one near 0 is frozen.

    In an Ising model, the tilt is the one under which the mean-field equations give each site the variance `freedom`,
    with a random sign of its mean. In a hardcore model, a fugacity λ up to 1 becomes λ·freedom^1.5, and a larger one
    becomes λ^freedom·freedom^1.5. Both are only guesses, which the ascent improves.
    """
    if model.excludes_neighbours:
        return 1.5 * np.log(freedom) - np.maximum(model.site_log_odds, 0) * (1 - freedom)
    means = np.sqrt(1 - freedom) * rng.choice([-1, 1], model.n)  # a spin whose mean is m has the variance 1 - m²
    noise = _SYMMETRY_BREAKING * rng.standard_normal(model.n)  # in zero field the gradient would be exactly 0
    return np.arctanh(means) + cancelling_tilt(model, means) + noise


def balanced_pinning(model: Any, free: Mask, mode: Reals, rng: np.random.Generator) -> Reals:
    """Pin all but the `free` sites, to values that leave little field on the free ones, and return that as a tilt.

    In a hardcore model the pinned sites are emptied. In an Ising model the pins minimise Σ_i (w_i·h_i)², where h_i is
    the total field on the free site i. The weight w_i is large where the top eigenvector `mode` is, since a field there
    lowers η most. It has a floor of half a typical entry, so that every site counts.
    """
    tilt = np.where(free, 0.0, -np.inf)
    if model.excludes_neighbours or free.all():
        return tilt
    weights = np.sqrt(mode[free] ** 2 + 0.25 / free.sum())
    weighted_field = weights * model.field[free]
    weighted_couplings = weights[:, None] * model.network.csr[free][:, ~free].toarray()  # (free site, pinned site)
    guesses = rng.choice([-1.0, 1.0], (_BALANCING_STARTS, np.count_nonzero(~free)))
    tilt[~free] = np.inf * _least_squares_signs(weighted_couplings, weighted_field, guesses)
    return tilt


def _least_squares_signs(matrix: Reals, offset: Reals, guesses: Reals) -> Reals:
    """Search for the signs s that minimise ‖offset + matrix·s‖², by greedy flips from each row of `guesses`.

    With G = matrixᵀ·matrix, half the gradient is g = matrixᵀ·offset + G·s, and flipping s_j lowers the squared norm by
    4·(s_j·g_j - G_jj). The guesses are changed in place.
    """
    gram = matrix.T @ matrix
    for signs in guesses:
        gradient = matrix.T @ offset + gram @ signs
        for _ in range(4 * signs.size):  # the limit only guards against an endless loop
            gains = signs * gradient - gram.diagonal()
            best = gains.argmax()
            if gains[best] <= 1e-12 * gram[best, best]:  # no flip gains more than rounding
                break
            gradient -= 2 * signs[best] * gram[best]
            signs[best] *= -1
    return min(guesses, key=lambda signs: np.linalg.norm(offset + matrix @ signs))
