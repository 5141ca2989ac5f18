"""Tilts and pinnings that are likely to be bad, guessed from the couplings alone.

A tilt v gives the law ∝ μ(x)·exp(v·x), and an infinite entry pins its site. Large covariances usually come from a set
of sites that are strongly coupled to each other and feel no field, while all the others are frozen.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep import bounds
from slsweep.aliases import Mask, Reals
from slsweep.models import SpinModel
from slsweep.schemes.spins import reweighted

# The power method runs from so many starts for so many steps. It only proposes, so it need not converge.
_POWER_STARTS = 16
_POWER_STEPS = 40
_BALANCING_STARTS = 8  # the random pinnings from which the pins' fields are balanced


def with_tilt(model: Any, tilt: Reals) -> SpinModel:
    """Return the model under a finite tilt. A field that cancels but for rounding is made 0, to keep its symmetry."""
    if model.excludes_neighbours:
        return model.tilted(tilt)
    cancelling = -model.beta * model.field
    return reweighted(model, 1.0, np.where(np.abs(tilt - cancelling) <= 1e-13 * np.abs(tilt), cancelling, tilt))


def tilted_model(model: SpinModel, tilt: Reals) -> tuple[SpinModel | None, NDArray[np.intp]]:
    """Return the tilted law as a model on the sites that are left free, or None if there are none, and those sites."""
    pins, free = np.isinf(tilt), np.arange(model.n)
    if pins.any():
        model, free = model.pinned(pins, np.array(model.values, np.int8)[(tilt == np.inf).astype(np.intp)])
    return (with_tilt(model, tilt[free]) if free.size else None), free


def coupled_sets(model: SpinModel, size: int, rng: np.random.Generator) -> list[tuple[Mask, Reals]]:
    """Find sets of `size` sites among which the couplings have a large top eigenvalue.

    Returns each set with its eigenvector, the best first. This is the power method, with all but the largest entries
    set to 0 after each step. Half of its starts are random vectors, and the others (`local`) are single sites, around
    which it grows compact sets. A hardcore model's exclusion counts as a negative coupling.
    """
    n, sign = model.n, -1 if model.excludes_neighbours else 1
    low, high = sorted(sign * end for end in bounds.spectrum(model.network))
    vectors = rng.standard_normal((n, _POWER_STARTS))
    local = np.arange(0, _POWER_STARTS, 2)
    vectors[:, local] *= 1e-9
    vectors[rng.integers(n, size=local.size), local] = 1
    for step in range(_POWER_STEPS):
        # The shift keeps the most negative eigenvalue from winning. The random vectors are cut down only gradually.
        vectors = sign * model.network.times(vectors) + (1e-9 + (high - low) / 4) * vectors
        sizes = np.full(_POWER_STARTS, max(size, round(n - (n - size) * 2 * step / _POWER_STEPS)))
        sizes[local] = size
        kept = np.argsort(np.argsort(-np.abs(vectors), axis=0), axis=0) < sizes
        vectors *= kept
        vectors /= np.linalg.norm(vectors, axis=0)
    quotients = sign * (vectors * model.network.times(vectors)).sum(axis=0)
    distinct = {kept[:, k].tobytes(): (kept[:, k], vectors[:, k]) for k in np.argsort(-quotients)}
    return list(distinct.values())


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

    In an Ising model, the mean-field equations then give each site the variance `freedom`, with a random sign of its
    mean. In a hardcore model, a site's fugacity falls with its freedom.
    """
    if model.excludes_neighbours:
        return 1.5 * np.log(freedom) - np.maximum(model.site_log_odds, 0) * (1 - freedom)
    # A site whose mean is m has the variance 1 - m². Noise breaks the symmetry of zero field, where the gradient is 0.
    means = np.sqrt(1 - freedom) * rng.choice([-1, 1], model.n)
    return np.arctanh(means) + cancelling_tilt(model, means) + 0.02 * rng.standard_normal(model.n)


def balanced_pinning(model: Any, free: Mask, vector: Reals, rng: np.random.Generator) -> Reals:
    """Pin all but the `free` sites, to values that leave little field on those, most of all where `vector` is large.

    In a hardcore model that means to empty them. In an Ising model it minimises the weighted sum of the squared fields,
    |field + links·values|², by flipping the most helpful pin while any helps, from several random starts.
    """
    tilt = np.where(free, 0.0, -np.inf)
    if model.excludes_neighbours or free.all():
        return tilt
    weights = np.sqrt(vector[free] ** 2 + 0.25 / free.sum())
    links = weights[:, None] * model.network.csr[free][:, ~free].toarray()
    field, gram = weights * model.field[free], links.T @ links
    found = []
    for values in rng.choice([-1.0, 1.0], (_BALANCING_STARTS, len(gram))):
        slopes = links.T @ field + gram @ values
        for _ in range(4 * values.size):
            gains = values * slopes - gram.diagonal()  # a quarter of what each flip takes off the sum
            if gains[site := gains.argmax()] <= 1e-12 * gram[site, site]:
                break
            slopes -= 2 * values[site] * gram[site]
            values[site] *= -1
        found.append(values)
    tilt[~free] = np.inf * min(found, key=lambda values: np.linalg.norm(field + links @ values))
    return tilt
