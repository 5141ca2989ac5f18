"""The isotropic scheme on a Gaussian mixture, whose posteriors are mixtures with other weights."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from slsweep.aliases import Reals
from slsweep.exact import mixtures
from slsweep.limits import VARYING_COORDINATES, check_count
from slsweep.models import Mixture
from slsweep.schemes.base import Observation, Posteriors, Scheme, isotropic_time


class IsotropicMixture(Scheme):
    """Observes Tx + √T·g on R^d. Every posterior is known in closed form."""

    model: Mixture
    solvable = True

    def __init__(self, model: Mixture) -> None:
        self.model, varying = model, int(model.varying.sum())
        check_count(varying, VARYING_COORDINATES, "coordinates in which the centres differ", "η of a mixture")
        self.terms = model.n + varying * (3 * len(model.centres) + 8 * varying + varying**2 / 100)
        self.seconds = (
            2e-6 + 1e-8 * model.n + varying * (3e-8 * len(model.centres) + 1e-7 * varying + 1e-10 * varying**2)
        )

    def draw(self, count: int, rng: np.random.Generator) -> Reals:
        return self.model.draw(count, rng)

    def observe(self, states: Reals, progress: Sequence[float], rng: np.random.Generator) -> Iterator[Observation]:
        tilt, now = np.zeros_like(states), 0.0
        for share in progress:
            if share == 1:
                yield Observation(share, states, pins=np.ones(states.shape, bool))
                continue
            lapse = isotropic_time(share) - now
            tilt, now = tilt + lapse * states + math.sqrt(lapse) * rng.standard_normal(states.shape), now + lapse
            yield Observation(share, states, tilt)

    def posteriors(self, observation: Observation) -> Posteriors:
        model, tilt, count = self.model, observation.tilt, len(observation.states)
        if tilt is None:
            return Posteriors(observation.states, np.zeros((count, model.n, model.n)), np.zeros(count))
        time = isotropic_time(observation.progress)
        between = mixtures.between(model.log_odds(tilt, time).T, model.centres)
        covariance = model.shrinkage(time) ** 2 * between + model.shrinkage(time) * model.variance * np.eye(model.n)
        return Posteriors(model.posterior_mean(tilt, time).value, covariance, self.summaries(observation)[:, 2])

    def summaries(self, observation: Observation) -> Reals:
        if observation.tilt is None:
            return np.zeros((len(observation.states), 3))
        time = isotropic_time(observation.progress)
        return mixtures.summaries(self.model, self.model.log_odds(observation.tilt, time).T, time)

    def cov_bound(self, progress: float) -> float:
        return self.model.cov_bound(isotropic_time(progress)) * (1 + 1e-12)

    def eta_bound(self, progress: float) -> float:
        model = self.model
        most = min(max(model.varying.sum() - 1, 0), model.spread / model.variance if model.variance else math.inf)
        return float(most) if progress < 1 else 0.0
