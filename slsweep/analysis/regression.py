"""Linear least squares with normal priors, averaged over rival models by their evidence."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.analysis.curves import Curves, Reals


@dataclass(frozen=True)
class FitPoints:
    """The chosen points of some curves, as flat arrays.

    Multiplying by `whiten` makes their errors independent and of unit size. `noise` holds their bootstrap deviations
    (point, replica), which are already whitened.
    """

    x: Reals
    sites: Reals
    values: Reals
    noise: Reals
    whiten: Reals


def points_of(curves: Curves, chosen: NDArray[np.bool_]) -> FitPoints:
    size, at = np.nonzero(chosen)
    whiten = np.zeros((size.size, size.size))
    for k in np.unique(size):
        whiten[np.ix_(size == k, size == k)] = _whitener(curves, k, chosen[k])
    return FitPoints(curves.x[at], curves.sites[size], curves.values[chosen], whiten @ curves.noise[chosen], whiten)


def _whitener(curves: Curves, size: int, chosen: NDArray[np.bool_]) -> Reals:
    """Return the inverse Cholesky factor of the covariance between the points of one size.

    The points share their instances, and so are correlated. Few instances say little about that, so the covariance is
    shrunk towards its diagonal. This only sets the weights: the errors come from the bootstrap.
    """
    errors, noise = curves.errors[size, chosen], curves.noise[size, chosen]
    weight = max(0, 1 - len(errors) / max(1, min(curves.instances[size], noise.shape[1])) - 0.05)
    covariance = weight * noise @ noise.T / noise.shape[1] + (1 - weight) * np.diag(errors**2)
    return np.linalg.inv(np.linalg.cholesky(covariance))


@dataclass(frozen=True)
class Regression:
    """Fitted coefficients, with their bootstrap deviations `noise` (coefficient, replica).

    `systematic` is the covariance that the noise does not explain. It comes from the priors, and from the disagreement
    of the models. `chi2` is the best model's misfit per point.
    """

    mean: Reals
    noise: Reals
    systematic: Reals
    chi2: float

    @property
    def covariance(self) -> Reals:
        return self.noise @ self.noise.T / self.noise.shape[1] + self.systematic


def regress(points: FitPoints, values: Reals, columns: Reals, picks: NDArray[np.intp], widths: Reals) -> Regression:
    """Fit `values` by several linear models, and average the results by the models' Bayesian evidence.

    Each row of `picks` lists the `columns` of one model, and the same row of `widths` gives the widths of their normal
    priors about 0. If even the best model fits badly, all errors are scaled up until it fits.
    """
    # One QR factorisation serves all the models, and leaves no more rows than there are columns.
    span, reduced = np.linalg.qr(points.whiten @ np.c_[columns, values])
    designs = reduced[:, picks].swapaxes(0, 1) * widths[:, None, :]
    data = reduced[:, -1]
    left, singular, right = np.linalg.svd(designs, full_matrices=False)
    projected = data @ left
    residual = np.sum((data - np.einsum("mpk,mk->mp", left, projected)) ** 2, axis=1)

    def misfit(scale: float) -> Reals:
        return residual / scale**2 + np.sum(projected**2 / (scale**2 + singular**2), axis=1)

    chi2 = float(misfit(1).min() / len(values))
    scale = 1.0
    while misfit(scale).min() > len(values):
        scale *= 1.05
    minus_twice_log_evidence = misfit(scale) + np.log1p((singular / scale) ** 2).sum(axis=1)
    weights = np.exp((minus_twice_log_evidence.min() - minus_twice_log_evidence) / 2)
    weights /= weights.sum()

    basis = right.transpose(0, 2, 1) * widths[:, :, None]
    gains = basis * (singular / (scale**2 + singular**2))[:, None, :] @ left.transpose(0, 2, 1)
    means = gains @ data
    gain = np.tensordot(weights, gains, 1)
    mean = weights @ means
    explained = basis * (singular**2 / (scale**2 + singular**2))[:, None, :] @ basis.transpose(0, 2, 1)
    posterior = np.diag(weights @ widths**2) - np.tensordot(weights, explained, 1)
    posterior += (means - mean).T * weights @ (means - mean)
    return Regression(mean, scale * gain @ span.T @ points.noise, posterior - scale**2 * gain @ gain.T, chi2)
