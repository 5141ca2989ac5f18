"""Linear least squares with normal priors, averaged over rival models by their Bayesian evidence.

The evidence of a model is the probability of the data under it, with its coefficients integrated over their priors. To
whiten data is to multiply them by a matrix that makes their errors independent and of unit size. A replica is one
bootstrap copy of the data.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import softmax

from slsweep.aliases import Mask, Reals
from slsweep.analysis.curves import Curves

_LEAST_DIAGONAL_SHARE = 0.05  # keeps a covariance invertible, however strongly its points are correlated
_ERROR_SCALE_STEP = 1.05  # errors that are too small for the fit are scaled up by a power of this factor
_MOST_SCALE_STEPS = 255  # the highest such power, at which the data have no say left
_LEAST_WEIGHT = 1e-9  # a model with less of the evidence is left out of the errors


@dataclass(frozen=True)
class FitPoints:
    """The chosen points of the curves of one or more quantities, as flat arrays.

    `quantity` numbers the quantity to which each point belongs. Multiplying by `whiten` makes their errors independent
    and of unit size. `noise` holds their bootstrap deviations (point, replica), which are already whitened.
    """

    x: Reals
    sites: Reals
    quantity: NDArray[np.intp]
    values: Reals
    noise: Reals
    whiten: Reals

    @property
    def quantities(self) -> int:
        """The number of quantities that are fitted together."""
        return int(self.quantity.max()) + 1

    def without_smallest_size(self) -> "FitPoints":
        """Return the points of all the other sizes."""
        kept = self.sites > self.sites.min()
        arrays = (self.x, self.sites, self.quantity, self.values, self.noise, self.whiten[:, kept])
        x, sites, quantity, values, noise, whiten = (array[kept] for array in arrays)
        return FitPoints(x, sites, quantity, values, noise, whiten)

    def for_each_quantity(self, columns: Reals) -> Reals:
        """Return a copy of the `columns` (point, column) for each quantity, which is 0 at the points of the others."""
        return np.hstack([columns * (self.quantity == k)[:, None] for k in range(self.quantities)])


def points_of(quantities: Sequence[Curves], chosen: Sequence[Mask]) -> FitPoints:
    """Gather the `chosen` (size, x) points of each quantity into flat arrays, with the matrix that whitens them.

    All the curves have the same sizes and x. Different sizes are independent, so the whitening matrix is block
    diagonal. The block of one size comes from the bootstrap covariance of its points, shrunk towards its diagonal.

    The shrinkage grows with the number of points per independent sample. For a disorder average these samples are the
    instances. For a size whose curve comes from histogram reweighting they are jackknife blocks, whose number is in
    `Curves.blocks`, and the errors are also enlarged as `_reweighted_whitener` explains.
    """
    first = quantities[0]
    quantity, size_index, x_index = np.nonzero(chosen)
    values = np.concatenate([curves.values[mask] for curves, mask in zip(quantities, chosen, strict=True)])
    noise = np.concatenate([curves.noise[mask] for curves, mask in zip(quantities, chosen, strict=True)])
    whiten = np.zeros((size_index.size, size_index.size))
    for size in np.unique(size_index):
        in_size = size_index == size
        if first.blocks is not None and first.blocks[size]:
            whiten[np.ix_(in_size, in_size)], inflation = _reweighted_whitener(noise[in_size], first.blocks[size])
            noise[in_size] *= inflation
        else:
            # Points per independent sample. The bootstrap replicas limit the number of samples too.
            diagonal_share = in_size.sum() / np.clip(first.instances[size], 1, noise.shape[1])
            whiten[np.ix_(in_size, in_size)] = _whitener(noise[in_size], diagonal_share)
    return FitPoints(first.x[x_index], first.sites[size_index], quantity, values, whiten @ noise, whiten)


def _whitener(noise: Reals, diagonal_share: float) -> Reals:
    """Return the inverse Cholesky factor of the covariance of one size's points, whose deviations are `noise`.

    Points that share their instances are correlated. But a covariance of p points is poorly estimated from m samples
    unless m is much larger than p. So it is mixed with its own diagonal, whose weight is `diagonal_share` = p/m plus
    `_LEAST_DIAGONAL_SHARE`, up to 1. Without disorder only the diagonal is left.

    The matrix sets the weights of a fit, its χ² and the evidence of its models. The statistical errors of the
    coefficients come from the replicas, which keep the full correlations. No error may be zero, and `Curves.log`,
    through which all fitted curves pass, ensures that.
    """
    sampled = noise @ noise.T / noise.shape[1]
    share = min(1, diagonal_share + _LEAST_DIAGONAL_SHARE)
    return np.linalg.inv(np.linalg.cholesky((1 - share) * sampled + share * np.diag(np.diag(sampled))))


def _reweighted_whitener(noise: Reals, blocks: float) -> tuple[Reals, float]:
    """Return the whitening matrix of one size's reweighted points, and the factor by which to enlarge their `noise`.

    Such points share their samples, and their covariance is estimated from m independent jackknife `blocks`. The points
    can be arbitrarily dense, so the p of `_whitener` is their effective number (tr R)²/tr R², where R is their
    correlation matrix.

    A fit gives most weight to the directions whose variance happens to be underestimated, and the same estimate would
    then give it too small an error. If the whitened noise has the total variance q, the relative shortfall is about
    q/m, so the errors are multiplied by 1 + q/m.
    """
    units = noise / np.linalg.norm(noise, axis=1, keepdims=True)
    effective_points = len(noise) ** 2 / np.square(units @ units.T).sum()
    whiten = _whitener(noise, effective_points / blocks)
    inflation = 1 + np.square(whiten @ noise).mean(axis=1).sum() / blocks
    return whiten / inflation, inflation


@dataclass(frozen=True)
class Regression:
    """Fitted coefficients, with their bootstrap deviations `noise` (coefficient, replica).

    `gain` (coefficient, point) takes the whitened deviations of the points to those of the coefficients. `systematic`
    is the covariance that the noise does not explain. It comes from the priors, and from the disagreement of the
    models. `chi2` is the least χ² of any model, including the penalty of its priors, divided by the χ² expected of a
    right model.
    """

    mean: Reals
    noise: Reals
    gain: Reals
    systematic: Reals
    chi2: float

    @property
    def covariance(self) -> Reals:
        """The covariance of the coefficients, statistical and systematic together."""
        return self.noise @ self.noise.T / self.noise.shape[1] + self.systematic


def regress(points: FitPoints, values: Reals, columns: Reals, picks: NDArray[np.intp], widths: Reals) -> Regression:
    """Fit `values` by several linear models, and average the coefficients with the models' evidence as weights.

    `columns` (point, column) holds the basis functions of all the models, and `points` supplies the errors. Each row of
    `picks` lists the columns of one model, and the same row of `widths` gives the standard deviations of their normal
    priors about 0. The k-th coefficient must mean the same in every model for its average to be of use.

    A right model is expected to have a χ² of the number of points, or less if they are more strongly correlated than
    `whiten` allows. Each combination of coefficients that the data determine adds 1 through its prior, in place of the
    noise that it absorbs. If even the best model has more, all errors are multiplied by a common factor c until it does
    not.

    In units of the prior widths, let D be a model's whitened design matrix, y the whitened data and A = DᵀD + c²I.
    The model's coefficients then have the posterior mean A⁻¹Dᵀy, and the posterior covariance c²A⁻¹.
    """
    whitened, data = points.whiten @ columns, points.whiten @ values
    products = (whitened.T @ whitened)[picks[:, :, None], picks[:, None, :]] * widths[:, :, None] * widths[:, None, :]
    overlaps = (data @ whitened)[picks] * widths
    identity = np.eye(picks.shape[1])

    def on_all_columns(rows: Reals, model: int) -> Reals:
        """Spread a matrix over one model's columns, in units of its widths, onto all the columns."""
        spread = np.zeros((len(rows), columns.shape[1]))
        spread[:, picks[model]] = rows * widths[model]
        return spread

    @cache
    def solved(steps: int) -> tuple[Reals, Reals, Reals]:
        """Return each model's Cholesky factor of A, its mean, and its χ² there with the penalty of the priors."""
        variance = _ERROR_SCALE_STEP ** (2 * steps)
        matrices = products + variance * identity
        factors = np.asarray(np.linalg.cholesky(matrices), float)
        means = np.asarray(np.linalg.solve(matrices, overlaps[:, :, None])[:, :, 0], float)
        fitted = np.vstack([on_all_columns(mean[None], model) for model, mean in enumerate(means)]) @ whitened.T
        return factors, means, np.square(data - fitted).sum(axis=1) / variance + np.square(means).sum(axis=1)

    factors, _, chi2 = solved(0)
    best = int(np.argmin(chi2))
    # The squared norm of these rows counts the determined combinations, and they project the noise onto those.
    determined = solve_triangular(factors[best], (whitened[:, picks[best]] * widths[best]).T, lower=True)
    unabsorbed = np.square(points.noise).sum() - np.square(determined @ points.noise).sum()
    expected_chi2 = unabsorbed / points.noise.shape[1] + np.square(determined).sum()
    misfit = float(chi2[best] / expected_chi2)
    steps = 0
    if misfit > 1:
        steps = bisect_left(range(_MOST_SCALE_STEPS), True, key=lambda k: solved(k)[2].min() <= expected_chi2)
    error_scale = _ERROR_SCALE_STEP**steps
    factors, means, chi2 = solved(steps)
    log_evidence = -chi2 / 2 - np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    weights = softmax(log_evidence)

    means = means * widths
    mean = weights @ means
    posterior = (means - mean).T * weights @ (means - mean)  # the disagreement of the models
    gain = np.zeros((picks.shape[1], columns.shape[1]))
    for model in np.flatnonzero(weights > _LEAST_WEIGHT).tolist():
        inverse = weights[model] * widths[model][:, None] * cho_solve((factors[model], True), identity)
        posterior += error_scale**2 * inverse * widths[model]
        gain += on_all_columns(inverse, model)
    point_gain = error_scale * gain @ whitened.T
    # The replicas take the place of the part of the posterior covariance that comes from the errors of the data.
    return Regression(mean, point_gain @ points.noise, point_gain, posterior - point_gain @ point_gain.T, misfit)
