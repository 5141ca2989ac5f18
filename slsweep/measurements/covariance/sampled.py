"""The measurement that samples until the confidence intervals (brackets) for η and ‖Cov‖ meet `precision`.

‖Cov‖ is the top eigenvalue of the covariance, and η is that of the correlation matrix, less 1. A run is a batch of
chains, called lanes, and a move is one step of its sampler. A shard is an independent run that may have a process of
its own. A stretch is the samples that are drawn between two computations of the brackets. Work is a fixed count of
operations, in the units of `ROUND_WORK`, so that no result depends on the machine's speed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Glauber
from slsweep.errors import InputError
from slsweep.limits import COVARIANCE_SITES
from slsweep.measurements.covariance.brackets import EigenvalueBracket, Estimator, Tally
from slsweep.measurements.covariance.moments import PairCounts
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.source import ROUND_SECONDS, ROUND_WORK, Run, Source
from slsweep.schema.variables import Status

_SHARD_WORK = 20 * ROUND_WORK  # a shorter measurement is not split
_MOST_SHARDS = 16
_MERGE_BYTES = 1.5e9  # the shards' matrices must fit in this together
_FEWEST_SAMPLES = 4000  # between two choices of the trial vectors, so that the lanes' means are nearly normal
_MOST_SAMPLES = 2**32 - 1  # pairs are counted in 32 bits
# A stretch aims this factor past the samples that seem to be needed, and adds a share within these limits.
_OVERSHOOT = 1.05
_LEAST_GROWTH = 0.1
_MOST_GROWTH = 0.5


@dataclass
class Sampling:
    """The state of the measurement. Samples come from the first of the `runs`; the others are merged shards.

    Each lane has given `draws` samples, and gives `left` more before the brackets are next computed. `width` is the
    larger of their relative widths when that was last done.
    """

    runs: list[Run]
    tally: Tally
    draws: int = 0
    left: int = 0
    width: float = math.inf
    shard_fell_short: bool = False


class SampledCovariance(Measurement[Sampling]):
    """Runs chains until they converge, and then samples from them in stretches that grow."""

    def __init__(self, model: SpinModel, settings: Covariance, sharded: bool = True) -> None:
        """Set up the chains and the estimator, forecast the work, and choose the number of shards.

        The forecast is (50 + 2d)/precision² samples. Here d is n where the eigenvector must be found in a full sample
        matrix, whose bias grows with n, and is otherwise 0. Each shard must have much more to do than its own burn-in,
        and all their matrices must fit in memory together.
        """
        self.model, self.settings = model, settings
        self._glauber = Glauber(model)
        self.source = Source(model, settings, max(128, self._glauber.widths[-1]))
        self._matrices = settings.keeps_matrices(model.n)
        self.estimator = Estimator(self.source.statistics, settings.confidence, settings.precision, self._matrices)
        moments = self.estimator.moments
        noisy_dimensions = 0
        if isinstance(moments, PairCounts):
            if model.n > COVARIANCE_SITES:
                raise InputError(f"[covariance] off periodic lattices serves {COVARIANCE_SITES} sites, not {model.n}")
            noisy_dimensions = model.n * (self.estimator.known_mode is None)
        self._tally_work = model.n / 13 + (moments.work if moments else 0)
        self._memory = moments.memory if moments else 0
        # For the forecast and the number of shards, samples are taken to be four sweeps apart.
        sample_work = self._tally_work + 4 * self.source.sweep_work / self.source.lanes
        self._work = (50 + 2 * noisy_dimensions) / settings.precision**2 * sample_work
        useful_shards = sharded * self._work / max(_SHARD_WORK, 4 * self.source.typical_work)
        self.shards = max(1, int(min(useful_shards, _MOST_SHARDS, _MERGE_BYTES / (self._memory / 3 + 1) - 2)))

    @property
    def cost(self) -> Cost:
        memory = self.source.typical_memory + self._memory * (2 + self.shards) / 3
        return Cost(self._work / ROUND_WORK * ROUND_SECONDS + self.shards * self.source.typical_seconds, memory)

    def share_ladder(self, tempering: Any) -> bool:
        if shares := self.source.share_ladder(tempering):
            self.shards = 1
        return shares

    def start(self, seed: SeedSequence, shard: int) -> Sampling:
        return Sampling([self.source.start(stream(seed, shard))], self.estimator.start(self.source.lanes))

    def _stride(self, run: Run) -> int:
        """Return the number of moves between samples.

        States `run.stride` moves apart are nearly independent. Where tallying a state is cheap beside moving the
        chains, closer states still add information for little work, so the stride is shortened by the cube root of that
        ratio.
        """
        tally_over_move = self._tally_work * run.lanes / self.source.move_work(run)
        return max(1, round(run.stride * min(1, (1.5 * tally_over_move / run.stride) ** (1 / 3))))

    def _target(self, state: Sampling) -> float:
        """Return the width to reach. A shard may stop at a wider one, since widths fall as 1/√samples or faster."""
        return self.settings.precision * math.sqrt(self.shards / len(state.runs))

    def _stretch(self, state: Sampling) -> int:
        """Return the number of samples to draw from each lane before the brackets are next computed.

        Widths fall as 1/√samples, which suggests how many more are needed. The stretch is also long enough for the
        lanes' means to be nearly normal, and spans at least eight times the moves between independent states.
        """
        run = state.runs[0]
        fewest = max(_FEWEST_SAMPLES / run.lanes, 8 * run.stride / self._stride(run))
        growth = np.clip(_OVERSHOOT * (state.width / self._target(state)) ** 2 - 1, _LEAST_GROWTH, _MOST_GROWTH)
        return math.ceil(max(fewest, growth * state.draws))

    def advance(self, state: Sampling) -> Sampling:
        """Run one round: of the burn-in, or else of the current stretch, at whose end the brackets are updated."""
        run = state.runs[0]
        if not run.converged:
            self.source.advance(run)
            return state
        stride = self._stride(run)
        state.left = state.left or self._stretch(state)
        tallies_a_round = math.ceil(ROUND_WORK / (self._tally_work * run.lanes))
        count = min(state.left, self.source.round_draws(run, stride), tallies_a_round)
        # An excitation is a rare, lasting flip of a domain. Few of them last over twice their mean lifetime.
        state.tally.lifetime = max(1, 2 * self.source.lifetime(run) / stride)
        self.estimator.add(state.tally, self.source.draw(run, count, stride))
        state.draws += count
        state.left -= count
        if not state.left:
            independent = state.tally.samples / state.tally.lifetime
            state.tally.excitation = self.source.excitation_size(state.runs, independent)
            self._update_width(state)
        return state

    def _update_width(self, state: Sampling) -> None:
        """Choose new trial vectors, and record the larger relative width of the two brackets if they exist yet."""
        self.estimator.refresh(state.tally)
        if state.tally.scores:
            state.width = max(bracket.width for bracket in self.estimator.brackets(state.tally))

    def done(self, state: Sampling) -> bool:
        """Say whether to stop: the brackets are narrow enough, or the chains can go no further.

        Sampling stops only between stretches. Another is not begun if it would pass the budget of sweeps, or overflow
        the pair counts once the shards are added. Merged shards stop at once if any of them failed to converge.
        """
        run = state.runs[0]
        if not all(each.converged for each in state.runs):
            return len(state.runs) > 1 or self.source.done(run)
        if state.left or state.width <= self._target(state):
            return not state.left
        draws = self._stretch(state)
        countable = (state.tally.draws + draws) * run.lanes <= _MOST_SAMPLES * len(state.runs) / self.shards
        return not (countable and self.source.affords(run, draws * self._stride(run)))

    def merge(self, states: Sequence[Sampling]) -> Sampling:
        """Pool the shards' runs and tallies into the first shard, and compute the width of the pooled brackets."""
        merged, *others = states
        merged.shard_fell_short = any(state.width > self._target(state) for state in states)
        for other in others:
            merged.runs.extend(other.runs)
            merged.tally.absorb(other.tally)
        if others and merged.tally.draws:
            self._update_width(merged)
        return merged

    def finish(self, state: Sampling) -> Result:
        """Report the brackets, χ_SG, the limit on the gap and any matrices, in the model's own site values.

        Chains that did not converge give no values. The status is `partial` if the budget ended before `precision` was
        met.
        """
        values: dict[str, Any] = {"covariance_sampler": self.source.sampler_of(state.runs)}
        tally, estimator = state.tally, self.estimator
        if not (tally.scores and all(run.converged for run in state.runs)):
            return Result(Status.UNCONVERGED, values)
        values["covariance_guarantee"] = self.source.guarantee_of(state.runs)
        scale = (self.model.values[1] - self.model.values[0]) ** 2 / 4  # the estimator codes every site as ±1
        norm, eta = estimator.brackets(tally)
        values |= {f"cov_norm{end}": scale * value for end, value in self._reported(norm).items()}
        values |= {f"eta{end}": value - 1 for end, value in self._reported(eta).items()}
        values["chi_sg"], values["chi_sg_err"] = scale**2 * np.array(estimator.chi_sg(tally, norm.middle))
        values["gap_upper"] = estimator.gap_upper(tally)
        status = Status.PARTIAL if state.shard_fell_short or state.width > self.settings.precision else Status.CONVERGED
        return Result(status, values, self._sample_matrices(tally, scale) if self._matrices else {})

    def _reported(self, bracket: EigenvalueBracket) -> dict[str, float]:
        """Return the value and its limits, keyed by the endings of their names. A wide bracket has the value NaN."""
        value = bracket.middle if bracket.width <= self.settings.precision else math.nan
        return {"": value, "_lower": bracket.lower, "_upper": bracket.upper}

    def _sample_matrices(self, tally: Tally, scale: float) -> dict[str, Any]:
        """Return the sample covariance, the influence matrix Cov_ij/Cov_ii and the sites' means.

        `scale` converts a covariance of spins ±1 to the model's own values. The influence of a site that hardly ever
        changed is NaN.
        """
        assert self.estimator.moments
        assert tally.moments is not None
        mean, (low, high) = self.estimator.mean(tally), self.model.values
        covariance = self.estimator.moments.covariance(tally.moments, tally.samples, mean)
        covariance *= scale
        influence = covariance / np.where(self.estimator.resolved(tally), covariance.diagonal(), np.nan)[:, None]
        np.fill_diagonal(influence, 0)
        return {"covariance": covariance, "influence": influence, "site_mean": low + (high - low) * (1 + mean) / 2}
