"""`slsweep.localization.entropic_stability`: how far a tilt moves the mean, for the entropy that it costs."""

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.localization.process import as_target
from slsweep.models import Mixture, SpinModel
from slsweep.models.disorder import as_seed

# The search starts towards so many centres, and in as many random directions, each at these strengths.
_DIRECTIONS = 8
_STRENGTHS = (1.0, 4.0, 16.0)
# Below this divergence the ratio has lost half its digits. Its limit at no tilt, ‖Cov‖, is used instead.
_LEAST_DIVERGENCE = 1e-8


def entropic_stability(model: Mixture | SpinModel, *, seed: int | None = None) -> xr.Dataset:
    """Bracket the least α with ½|mean(ν) - mean(π)|² ≤ α·KL(ν‖π) for every law ν.

    A law with this property conserves entropy along Eldan's process (Chen and Eldan). Among laws with one mean, a
    tilt ν ∝ exp(y·x)·π has the least divergence, so the search is over tilts y, by gradient and from many starts.

    Parameters
    ----------
    model : Mixture or SpinModel
        The law π. A spin model may have up to 20 sites.
    seed : int, optional
        For the random starts of the search.

    Returns
    -------
    xarray.Dataset
        `entropic_stability_lower` is the ratio at the `tilt` that was found. A tilt of 0 stands for the limit of small
        tilts, where the ratio is ‖Cov‖. `entropic_stability_upper` is a proved bound on ‖Cov‖ under every tilt, which
        also bounds α.

    Examples
    --------
    >>> import slsweep
    >>> found = slsweep.localization.entropic_stability(slsweep.Mixture.two_modes(3, separation=2.0), seed=1)
    >>> round(float(found.entropic_stability_lower), 6), round(float(found.entropic_stability_upper), 6)
    (5.0, 5.0)
    """
    target, rng = as_target(model), np.random.default_rng(as_seed(seed))
    if not isinstance(target, Mixture):
        raise InputError(f"entropic_stability needs a Mixture or a spin model, not the {target.family} family")
    # In units of the farthest centre's distance from the mean, the tilts that matter are of order 1.
    offsets = (target.centres - target.mean)[:, target.varying]
    length = float(np.linalg.norm(offsets, axis=1).max()) or 1.0
    offsets, variance, logs = offsets / length, target.variance / length**2, np.log(target.weights)

    def ratio_and_gradient(tilt: Reals) -> tuple[float, Reals]:
        """Both are negated, for the minimiser."""
        heights = offsets @ tilt
        weights = softmax(logs + heights)
        between = weights @ offsets
        shift = between + variance * tilt
        divergence = rel_entr(weights, target.weights).sum() + variance * (tilt @ tilt) / 2
        if divergence < _LEAST_DIVERGENCE:
            return 0.0, 0 * tilt
        ratio = shift @ shift / 2 / divergence
        direction = shift - ratio * tilt  # the gradient is Cov times this, over the divergence
        gradient = (weights * (offsets @ direction)) @ (offsets - between) + variance * direction
        return -ratio, -gradient / divergence

    best = variance + np.linalg.svd(np.sqrt(target.weights)[:, None] * offsets, compute_uv=False).max(initial=0) ** 2
    witness = np.zeros(target.n)
    promising = np.argsort(np.vecdot(offsets, offsets) / (logs - 1))[:_DIRECTIONS]  # far away, and not too light
    directions = [*offsets[promising], *rng.standard_normal((_DIRECTIONS, offsets.shape[1]))]
    for direction in filter(np.any, directions):
        for strength in _STRENGTHS:
            start = strength * direction / np.linalg.norm(direction)
            found = minimize(ratio_and_gradient, start, jac=True, method="L-BFGS-B")
            if -found.fun > best * (1 + 1e-6):
                best = -found.fun
                witness[target.varying] = found.x / length
    data = {
        "entropic_stability_lower": min(best * length**2, target.cov_bound()),
        "entropic_stability_upper": target.cov_bound(),
        "tilt": ("site", witness),
    }
    return xr.Dataset(data, {"site": model.labels})
