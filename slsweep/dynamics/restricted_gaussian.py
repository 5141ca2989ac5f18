"""Restricted Gaussian dynamics on R^d: see the state through Gaussian noise, and draw from the posterior."""

import math
from typing import Any

import numpy as np

from slsweep.errors import InputError
from slsweep.kernels.localization.mixtures import mixture_steps
from slsweep.limits import check_memory
from slsweep.models import Mixture, Target
from slsweep.models.continuous import Reals, as_points, as_variance

_CACHED_NUMBERS, _SLICE_NUMBERS = 1 << 14, 1 << 23


def _start_points(model: Target, start: Any, chains: int, rng: np.random.Generator) -> Reals:
    """A mixture's named starts are centres. A target without centres starts at random from an exact draw."""
    check_memory(64 * chains * model.n, f"{chains} chains")
    if not isinstance(start, str):
        points = as_points("start", start, model.n)
        if len(points) not in (1, chains):
            raise InputError(f"start has {len(points)} states; give one, or one for each of the {chains} chains")
        return np.repeat(points, chains // len(points), axis=0)
    if isinstance(model, Mixture):
        return rng.choice(model.centres, chains, p=model.starts(start.lower()))
    if start.lower() != "random":
        raise InputError(f"start = {start!r} names a centre, and this target has none; give states, or 'random'")
    return model.draw(chains, rng)


def sample(model: Target, asked: Any, start: Any) -> Reals:
    """The states (chain, site) that `slsweep.sample` returns for its checked request."""
    if asked.dynamics != "restricted_gaussian":
        raise InputError(f"the {asked.dynamics} dynamics does not apply to the {model.family} family")
    rng, step = np.random.default_rng(asked.seed), as_variance("step", asked.step[0])
    points = _start_points(model, start, asked.chains, rng)
    if isinstance(model, Mixture) and round(asked.sweeps):
        return _on_mixture(model, points, round(asked.sweeps), step, rng)
    for _ in range(round(asked.sweeps)):
        seen = points + math.sqrt(step) * rng.standard_normal(points.shape)
        points = model.posterior_draws(seen / step, 1 / step, rng)
    return points


def _on_mixture(model: Mixture, points: Reals, steps: int, step: float, rng: np.random.Generator) -> Reals:
    """A state's own noise and that of its observation are drawn as one, until the last state."""
    shrinkage, points = model.shrinkage(1 / step), np.ascontiguousarray(points)
    slopes = np.ascontiguousarray((model.centres - model.mean).T * (shrinkage / step))
    priors, within = model.log_odds(np.zeros((1, model.n)), 1 / step)[:, 0].copy(), model.variance * shrinkage
    terms = slopes, priors, model.centres * shrinkage, within / step
    together = max(64, _CACHED_NUMBERS // max(slopes.shape))
    most = max(1, _SLICE_NUMBERS // (min(together, len(points)) * (sum(slopes.shape) + slopes.size // 100)))
    for first in range(0, len(points), together):
        part = points[first : first + together]
        for done in range(0, steps, most):
            deviations = math.sqrt(step + (within if done else 0)), math.sqrt(step + within)
            mixture_steps(part, min(most, steps - done), rng, *terms, *deviations)
        part += math.sqrt(within) * rng.standard_normal(part.shape)
    return points
