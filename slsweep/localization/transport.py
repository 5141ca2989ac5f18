"""`slsweep.localization.bridge`: the Schrödinger bridge from a point cloud to a target."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.localization.process import PATHS, STEPS, as_target, normals
from slsweep.models import Mixture, SpinModel, Target
from slsweep.models.checks import as_count
from slsweep.models.continuous import choose
from slsweep.models.disorder import as_seed

# A target with a density is stood in for by at least so many of its draws.
FEWEST_DRAWS = 2048
# The total variation that Sinkhorn's iteration may leave in either marginal.
TOLERANCE = 1e-6
_ITERATIONS, _MOST_ROUNDS = 200, 200


def bridge(
    source: Mixture | SpinModel | ArrayLike,
    target: Target | SpinModel,
    *,
    paths: int = PATHS,
    steps: int = STEPS,
    seed: int | None = None,
) -> xr.Dataset:
    """Sample the Schrödinger bridge: the process nearest to Brownian motion that leads from one law to another.

    The ends are coupled by entropic optimal transport (cost ½|x - y|², ε = 1), with Sinkhorn's iteration from the
    package POT, and are joined by Brownian bridges. A target with a density is coupled through exact draws.

    Parameters
    ----------
    source : Mixture, SpinModel or array_like
        The law at `tau` = 0: a mixture of variance 0, a small spin model, or equally likely points as rows.
    target : Target or SpinModel
        The law at `tau` = 1.
    paths : int, default 100
        The number of paths.
    steps : int, default 200
        The number of equal steps in `tau`.
    seed : int, optional
        With a seed the result can be repeated.

    Returns
    -------
    xarray.Dataset
        `state` (path, tau, site), each path's `source_index` and, for a finite target, the `coupling`.

    Examples
    --------
    >>> import slsweep
    >>> modes = slsweep.Mixture.two_modes(dimension=1, separation=2.0)
    >>> slsweep.localization.bridge([[-1.0], [1.0]], modes, paths=3, steps=10, seed=1).state.shape
    (3, 11, 1)
    """
    cloud = as_target(source) if isinstance(source, Target | SpinModel) else Mixture(source, 0)
    goal = as_target(target)
    if not isinstance(cloud, Mixture) or cloud.variance:
        raise InputError("the source of a bridge must be a point cloud: a Mixture of variance 0, or an array of points")
    if cloud.n != goal.n:
        raise InputError(f"the source has {cloud.n} dimensions and the target has {goal.n}")
    paths, steps, rng = as_count("paths", paths, 1), as_count("steps", steps, 1), np.random.default_rng(as_seed(seed))
    check_memory(8 * paths * (steps + 1) * goal.n, f"{paths} paths of {steps} steps")
    data: dict[str, Any] = {}
    if isinstance(goal, Mixture) and not goal.variance:
        ends, chosen = goal, rng.choice(len(goal.centres), paths, p=goal.weights)
    else:
        ends, chosen = Mixture(goal.draw(max(paths, FEWEST_DRAWS), rng), 0), np.arange(paths)
    coupling = _coupling(cloud, ends)
    if ends is goal:
        data["coupling"] = ("source", "target"), coupling
    first = choose(coupling[:, chosen], rng.random(paths))
    states = _brownian_bridges(cloud.centres[first], ends.centres[chosen], steps, rng)
    data |= {"state": (("path", "tau", "site"), states.swapaxes(0, 1)), "source_index": ("path", first)}
    return xr.Dataset(data, {"tau": np.linspace(0, 1, steps + 1), "site": target.labels})


def _coupling(source: Mixture, target: Mixture) -> Reals:
    """Sinkhorn's iteration, as ε falls to 1. Each round's scalings go into the cost, so nothing overflows."""
    try:
        import ot
    except ImportError:
        raise InputError("the bridge needs the package POT: pip install 'slsweep[bridge]'") from None
    a, b = source.weights.copy(), target.weights.copy()
    check_memory(48 * a.size * b.size, f"the coupling of {a.size} points with {b.size}")
    cost = cdist(source.centres - source.mean, target.centres - target.mean, "sqeuclidean") / 2
    cost -= cost.min(axis=0)
    epsilon = max(float(cost.max()), 1.0)
    for _ in range(_MOST_ROUNDS):
        coupling, log = ot.sinkhorn(a, b, cost, epsilon, numItermax=_ITERATIONS, stopThr=1e-12, log=True, warn=False)
        missed = max(np.abs(coupling.sum(axis=1) - a).sum(), np.abs(coupling.sum(axis=0) - b).sum()) / 2
        if epsilon == 1 and missed <= TOLERANCE:
            return coupling
        cost -= epsilon * (np.log(log["u"] / a)[:, None] + np.log(log["v"] / b))
        epsilon = max(epsilon / 2, 1.0)
    raise InputError(
        f"Sinkhorn's iteration left an error of {missed:.1g} in the marginals: the points are too far apart for noise "
        "of variance 1; scale both laws down"
    )


def _brownian_bridges(starts: Reals, ends: Reals, steps: int, rng: np.random.Generator) -> Reals:
    """Draw Brownian paths from `starts` at time 0 to `ends` at time 1, as (time, path, site).

    With m steps left, a step covers 1/m of the remaining way, and has 1 - 1/m times the variance of a free step.
    """
    states, noise = np.empty((steps + 1, *starts.shape)), normals(rng, starts.shape)
    states[0], states[-1] = starts, ends
    for k in range(1, steps):
        share = 1 / (steps - k + 1)
        states[k] = states[k - 1] + share * (ends - states[k - 1]) + noise((1 - share) / steps)
    return states
