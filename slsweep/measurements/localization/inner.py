"""The covariance of any posterior, from the sample matrix of its own chains."""

import math

import numpy as np

from slsweep.measurements.covariance.sampled import SampledCovariance, Sampling
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.found import FAILED, Found, Row
from slsweep.models import SpinModel
from slsweep.sampling.source import ROUND_SECONDS, Source
from slsweep.schema.variables import Status

# The last part of the samples only scores the test vectors, which the first part chose.
_CHOOSING = 0.75


class InnerChains(SampledCovariance):
    """Samples until only the bias of ‖Cov‖ is within `precision`: the sampling errors average out over the paths.

    `looks` is what the posteriors before this one needed, so that most take one choice of test vectors.
    """

    def __init__(self, model: SpinModel, settings: Covariance, looks: float) -> None:
        super().__init__(model, settings, sharded=False)
        self._looks = looks
        self.source = Source(model, settings, self._glauber.widths[-1])

    def _target(self, state: Sampling) -> float:
        return self.settings.precision * (1.5 if self._looks else 1)

    def _stretch(self, state: Sampling) -> int:
        run = state.runs[0]
        affordable = (self.settings.max_sweeps // self.source.sweeps(run, 1) - run.moves) // self._stride(run)
        planned = min(self._looks - state.looks, affordable) * (1 if state.looks else _CHOOSING)
        return max(super()._stretch(state) if state.tally.scores or not self._looks else 8, math.ceil(planned))

    def _judge(self, state: Sampling) -> None:
        self.estimator.refresh(state.tally)
        if state.tally.scores:
            norm = self.estimator.brackets(state.tally)[0]
            state.width = max(norm.above - norm.below, 0) / max(norm.below, 0.01)

    def run_round(self, state: Sampling) -> bool:
        """Advance for about a round, and say whether the chains are done."""
        run = state.runs[0]
        first = run.moves
        while not self.done(state):
            if abs(run.moves - first) * self.source.move_seconds(run) > ROUND_SECONDS / 4:
                return False
            self.advance(state)
        return True

    def found(self, state: Sampling) -> Found:
        tally, estimator, (lower, upper) = state.tally, self.estimator, self.model.values
        if not (tally.scores and state.runs[0].converged):
            return FAILED
        scale, mean = (upper - lower) ** 2 / 4, estimator.mean(tally)
        norm, eta = estimator.brackets(tally)
        norms = scale * np.array([norm.lower, norm.upper, norm.below, norm.above, norm.above + norm.unseen])
        etas = np.array([eta.below, eta.above, min(eta.above + eta.unseen, self.model.n)]) - 1
        covariance = self._sample_matrices(tally, scale)["covariance"] if self.settings.matrices else None
        row = Row(scale * (1 - mean**2).sum(), *norms, *etas)
        status = Status.PARTIAL if state.width > self._target(state) or state.looks < self._looks else Status.CONVERGED
        return Found(row, lower + (upper - lower) * (1 + mean) / 2, covariance, status, state.runs[0].sampler)
