"""Linear least squares with normal priors, averaged over rival models by their evidence."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.analysis.curves import Curves, Reals


@dataclass(frozen=True)
class Sample:
    """The chosen points of some curves, flat. `whiten` makes errors independent and of unit size, as in `noise`."""

    x: Reals
    sites: Reals
    values: Reals
    noise: Reals
    whiten: Reals


def sample_of(curves: Curves, chosen: NDArray[np.bool_]) -> Sample:
    size, at = np.nonzero(chosen)
    whiten = np.zeros((size.size, size.size))
    for k in np.unique(size):
        whiten[np.ix_(size == k, size == k)] = _whitener(curves, k, chosen[k])
    return Sample(curves.x[at], curves.sites[size], curves.values[chosen], whiten @ curves.noise[chosen], whiten)


def _whitener(curves: Curves, size: int, chosen: NDArray[np.bool_]) -> Reals:
    """Shared instances correlate the points of one size. Few instances say little of that, so it is shrunk."""
    errors, noise = curves.errors[size, chosen], curves.noise[size, chosen]
    trust = max(0, 1 - len(errors) / max(1, min(curves.instances, noise.shape[1])) - 0.05)
    covariance = trust * noise @ noise.T / noise.shape[1] + (1 - trust) * np.diag(errors**2)
    return np.linalg.inv(np.linalg.cholesky(covariance))


@dataclass(frozen=True)
class Estimate:
    """Coefficients, their bootstrap deviations (coefficient, replica), and what the noise does not explain.

    `doubt` is the covariance that comes from the priors and from the disagreement of the models.
    """

    mean: Reals
    noise: Reals
    doubt: Reals
    chi2: float

    @property
    def covariance(self) -> Reals:
        return self.noise @ self.noise.T / self.noise.shape[1] + self.doubt


def regress(sample: Sample, values: Reals, columns: Reals, picks: NDArray[np.intp], widths: Reals) -> Estimate:
    """Fit `values` by the `columns` that each model `picks`, with priors of `widths` (model, coefficient) about 0.

    Where even the best model fits badly, all errors are scaled up until it fits.
    """
    span, reduced = np.linalg.qr(sample.whiten @ np.c_[columns, values])  # no more rows than columns, for all models
    designs, data = reduced[:, picks].swapaxes(0, 1) * widths[:, None, :], reduced[:, -1]
    left, singular, right = np.linalg.svd(designs, full_matrices=False)
    seen = data @ left
    unseen = np.sum((data - np.einsum("mpk,mk->mp", left, seen)) ** 2, axis=1)

    def misfit(scale: float) -> Reals:
        return unseen / scale**2 + np.sum(seen**2 / (scale**2 + singular**2), axis=1)

    scale, chi2 = 1.0, float(misfit(1).min() / len(values))
    while misfit(scale).min() > len(values):
        scale *= 1.05
    surprise = misfit(scale) + np.log1p((singular / scale) ** 2).sum(axis=1)
    weights = np.exp((surprise.min() - surprise) / 2)
    weights /= weights.sum()

    basis = right.transpose(0, 2, 1) * widths[:, :, None]
    gains = basis * (singular / (scale**2 + singular**2))[:, None, :] @ left.transpose(0, 2, 1)
    means, gain = gains @ data, np.tensordot(weights, gains, 1)
    mean = weights @ means
    learnt = basis * (singular**2 / (scale**2 + singular**2))[:, None, :] @ basis.transpose(0, 2, 1)
    posterior = np.diag(weights @ widths**2) - np.tensordot(weights, learnt, 1)
    posterior += (means - mean).T * weights @ (means - mean)
    return Estimate(mean, scale * gain @ span.T @ sample.noise, posterior - scale**2 * gain @ gain.T, chi2)
