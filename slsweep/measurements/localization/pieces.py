"""A posterior that has fallen into small connected pieces, exactly."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from slsweep import exact
from slsweep.measurements.localization.found import Found, Row
from slsweep.models import SpinModel
from slsweep.schemes import binary


def by_pieces(model: SpinModel, largest: int, matrices: bool) -> Found | None:
    """None if a connected piece has more than `largest` sites."""
    network, n = model.network, model.n
    if network.max_degree >= largest or network.n_edges > n * (largest - 1) / 2:
        return None
    piece = connected_components(network.csr, directed=False)[1]
    sizes = np.bincount(piece)[piece]
    if sizes.max() > largest:
        return None
    order, edges, singles = np.argsort(piece, kind="stable"), network.csr.tocoo(), binary.single_odds(model)
    mean, covariance, place = np.empty(n), np.zeros((n, n)) if matrices else None, np.empty(n, np.intp)
    variance = norm = eta = 0.0
    for size in np.unique(sizes):
        sites = order[sizes[order] == size].reshape(-1, size)
        place[sites] = np.arange(sites.size).reshape(sites.shape)
        weights, own = np.zeros((sites.size, size)), sizes[edges.row] == size
        weights[place[edges.row[own]], place[edges.col[own]] % size] = edges.data[own]
        found = binary.solved(model, weights.reshape(-1, size, size), singles[sites])
        for k in np.flatnonzero(np.isnan(found.eta)):
            moments = exact.moments(model.pinned(piece != piece[sites[k, 0]], np.zeros(n, np.int8))[0])
            found.mean[k], found.covariance[k], found.eta[k] = moments.mean, moments.covariance, moments.eta
        variances, norms, etas = found.summaries.T
        variance, norm, eta = variance + size * variances.sum(), norms.max(initial=norm), etas.max(initial=eta)
        mean[sites] = found.mean
        if covariance is not None:
            covariance[sites[:, :, None], sites[:, None]] = found.covariance
    return Found(Row.exactly(variance, norm, eta), mean, covariance)
