"""How many sites a rare event may have flipped in one chain, if none of the chains of a quench has shown it.

A metastable phase decays through a droplet, and a small cold system turns over as a whole. If a run is expected to see
about one such event and sees none, the scatter of its chains says nothing of them, although they move the mean by far
more than that scatter.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import shortest_path

from slsweep.aliases import Reals
from slsweep.bounds.families import dobrushin_norm
from slsweep.models import SpinModel

LARGEST_DOMAIN = 256
"""The most sites that turn over together without a field to drive them. The wall around more has a free energy that
forbids it, unless the model is so near a transition that the chains scatter widely in any case."""


def unseen_sites(model: SpinModel, sweeps: ArrayLike, opposition: ArrayLike) -> Reals:
    """Return the sites that one unseen event may have flipped after so many `sweeps`.

    `opposition` is the mean of -Σ h s / Σ |h| over the chains, which is near 1 in the phase that the field disfavours.
    A droplet can convert that share of all the sites. Any event is taken to spread by at most one edge a sweep. Under
    Dobrushin's condition a disturbance dies out, so the event is a single flip.
    """
    if dobrushin_norm(model) < 1:
        return np.ones_like(sweeps, dtype=float)
    largest = np.maximum(LARGEST_DOMAIN, model.n * np.asarray(opposition))
    return np.minimum(largest, _sites_within(model, sweeps))


def _sites_within(model: SpinModel, distances: ArrayLike) -> Reals:
    """Return how many sites lie within each of the `distances` of a site that has the most neighbours."""
    network = model.network
    if network.is_dense:
        return np.full(np.shape(distances), float(model.n))
    from_site = shortest_path(network.unweighted.csr, unweighted=True, indices=int(network.degrees.argmax()))
    return np.searchsorted(np.sort(from_site), distances, side="right").astype(float)
