"""Restricted Gaussian dynamics: see the state through Gaussian noise of variance `step`, and draw from the posterior.

It is the dynamics of the isotropic scheme on spins, and the proximal sampler of Lee, Shen and Tian on R^d.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from slsweep.aliases import Reals
from slsweep.chains.base import MarkovChain
from slsweep.dynamics.localization import INNER_SWEEPS
from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.models import Mixture, Target
from slsweep.models.continuous import as_points, as_variance
from slsweep.schema.dynamics import Definition, Setting
from slsweep.schema.section import ISING_FAMILIES
from slsweep.schema.values import Number

# So many numbers fit in the cache, and a kernel call handles about so many, so that Ctrl-C is heard.
_CACHED_NUMBERS = 1 << 14
_SLICE_NUMBERS = 1 << 23


class _OnTarget(MarkovChain):
    """The chain on any target on R^d that can draw from its posteriors."""

    def __init__(self, model: Target, step: float) -> None:
        self.model = model
        self.step = as_variance("step", step)

    def run(self, start: Any, chains: int, sweeps: float, rng: np.random.Generator) -> tuple[Reals, NDArray[np.int64]]:
        check_memory(64 * chains * self.model.n, f"{chains} chains")
        if isinstance(start, str):
            points = self._named_start(start, chains, rng)
        else:
            points = as_points("start", start, self.model.n)
            if len(points) not in (1, chains):
                raise InputError(f"start has {len(points)} states; give one, or one for each of the {chains} chains")
            points = np.repeat(points, chains // len(points), axis=0)
        if steps := round(sweeps):
            points = self._advanced(points, steps, rng)
        return points, np.arange(chains)

    def _named_start(self, start: str, chains: int, rng: np.random.Generator) -> Reals:
        if start != "random":
            raise InputError(f"start = {start!r} names a centre, and this target has none; give states, or 'random'")
        return self.model.draw(chains, rng)

    def _advanced(self, points: Reals, steps: int, rng: np.random.Generator) -> Reals:
        for _ in range(steps):
            seen = points + math.sqrt(self.step) * rng.standard_normal(points.shape)
            points = self.model.posterior_draws(seen / self.step, 1 / self.step, rng)
        return points


class _OnMixture(_OnTarget):
    """The chain on a Gaussian mixture, whose named starts are its centres and whose steps are compiled."""

    model: Mixture

    def _named_start(self, start: str, chains: int, rng: np.random.Generator) -> Reals:
        return rng.choice(self.model.centres, chains, p=self.model.starts(start))

    def _advanced(self, points: Reals, steps: int, rng: np.random.Generator) -> Reals:
        """Keep only the mean of each new state, and draw its noise together with that of the next observation.

        The last state gets its own noise at the end.
        """
        from slsweep.kernels.localization.mixtures import mixture_steps

        model, step = self.model, self.step
        points = np.ascontiguousarray(points)
        shrinkage = model.shrinkage(1 / step)
        slopes = np.ascontiguousarray((model.centres - model.mean).T * (shrinkage / step))
        priors = model.log_odds(np.zeros((1, model.n)), 1 / step)[:, 0].copy()
        within = model.variance * shrinkage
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


_ON_REALS = {"mixture": _OnMixture, "log_concave": _OnTarget, "polytope": _OnTarget}


def _make(model: Any, step: float, inner_sweeps: int | str) -> MarkovChain:
    if model.family in _ON_REALS:
        return _ON_REALS[model.family](model, step)
    from slsweep.schemes.dynamics import SchemeDynamics
    from slsweep.schemes.linear import Isotropic

    return SchemeDynamics(Isotropic(model), 1 / step, inner_sweeps)


STEP = Setting("step", Annotated[Number, Field(gt=0)], 1.0, "step size of the restricted Gaussian dynamics")
RESTRICTED_GAUSSIAN = Definition("restricted_gaussian", _make, (*ISING_FAMILIES, *_ON_REALS), (STEP, INNER_SWEEPS))
