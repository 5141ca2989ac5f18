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
_FEWEST_INDEPENDENT_STATES = 8  # of each chain in a stretch, so that its mean does not rest on a single state
_FEWEST_CHAINS = 128  # they make 32 groups of four for χ_SG, whose error is then itself known to 13%
_BURN_INS_A_SHARD = 4  # a shard samples for at least so many times as long as it burns in
_TYPICAL_STRIDE = 4  # the sweeps between samples that are assumed before the chains have run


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
        """Set up the equilibrium chains and the estimator. With `sharded`, a long run is split among processes."""
        self.model = model
        self.settings = settings
        self.source = Source(model, settings, max(_FEWEST_CHAINS, Glauber(model).widths[-1]))
        self._matrices = settings.keeps_matrices(model.n)
        self.estimator = Estimator(self.source.statistics, settings.confidence, settings.precision, self._matrices)
        moments = self.estimator.moments
        if isinstance(moments, PairCounts) and model.n > COVARIANCE_SITES:
            raise InputError(f"[covariance] off periodic lattices serves {COVARIANCE_SITES} sites, not {model.n}")
        # Adding one state to the running sums takes some passes over its sites, and then its second moments.
        self._tally_work = model.n / 13 + (moments.work if moments else 0)
        self._memory = moments.memory if moments else 0
        self._work = self._expected_work()
        self.shards = self._useful_shards() if sharded else 1

    def _expected_work(self) -> float:
        """Return the work of all the sampling, which is forecast to need (50 + 2d)/precision² samples.

        Here d is the number of sites if the top eigenvector must be found in a full sample matrix, whose top eigenvalue
        is biased up by about 2√(d/samples). It is 0 if symmetry gives the eigenvector or makes it a plane wave.
        """
        full_matrix = isinstance(self.estimator.moments, PairCounts) and self.estimator.known_mode is None
        noisy_dimensions = self.model.n if full_matrix else 0
        samples = (50 + 2 * noisy_dimensions) / self.settings.precision**2
        work_a_sample = self._tally_work + _TYPICAL_STRIDE * self.source.sweep_work / self.source.lanes
        return samples * work_a_sample

    def _useful_shards(self) -> int:
        """Return the number of independent runs to split the sampling into.

        Each must have much more to do than its own burn-in, and the sums of them all must fit in memory for the merge.
        """
        by_work = self._work / max(_SHARD_WORK, _BURN_INS_A_SHARD * self.source.typical_work)
        # One shard's sums are a third of `_memory`. The other two thirds are workspace, which the merge needs once.
        by_memory = _MERGE_BYTES / (self._memory / 3 + 1) - 2
        return max(1, int(min(by_work, _MOST_SHARDS, by_memory)))

    @property
    def cost(self) -> Cost:
        """The forecast seconds of the sampling and of every shard's burn-in, and the bytes needed for the merge."""
        seconds = self._work / ROUND_WORK * ROUND_SECONDS + self.shards * self.source.typical_seconds
        sums_and_workspace = self._memory * (2 + self.shards) / 3
        return Cost(seconds, self.source.typical_memory + sums_and_workspace)

    def share_ladder(self, tempering: Any) -> bool:
        """Take states from a parallel tempering run that several temperatures share, and say whether that can be done.

        There is only one such run, so the measurement then keeps to one shard.
        """
        if shares := self.source.share_ladder(tempering):
            self.shards = 1
        return shares

    def start(self, seed: SeedSequence, shard: int) -> Sampling:
        """Start this shard's chains on a random stream of their own, with empty running sums."""
        return Sampling([self.source.start(stream(seed, shard))], self.estimator.start(self.source.lanes))

    def _stride(self, run: Run) -> int:
        """Return the number of moves between samples.

        States `run.stride` moves apart are nearly independent. Where tallying a state is cheap beside moving the
        chains, closer states still add information for little work, so the stride is shortened by the cube root of that
        ratio.
        """
        tally_over_move = self._tally_work * run.lanes / self.source.move_work(run)
        # For an autocorrelation exp(-t/τ), the variance times the work is least at the stride (6τ²·tally_over_move)^⅓.
        # Taking `run.stride` as 2τ gives this factor.
        shortening = (1.5 * tally_over_move / run.stride) ** (1 / 3)
        return max(1, round(run.stride * min(1, shortening)))

    def _target(self, state: Sampling) -> float:
        """Return the relative width that the confidence intervals of this state must reach.

        It is `precision` once all the shards are merged. Widths fall as 1/√samples or faster, so one of k shards may
        stop at √k times that.
        """
        return self.settings.precision * math.sqrt(self.shards / len(state.runs))

    def _stretch(self, state: Sampling) -> int:
        """Return the number of samples to draw from each lane before the brackets are next computed.

        Widths fall as 1/√samples, which suggests how many more are needed. The stretch is also long enough for the
        lanes' means to be nearly normal, and spans at least eight times the moves between independent states.
        """
        run = state.runs[0]
        for_normal_means = _FEWEST_SAMPLES / run.lanes
        for_independence = _FEWEST_INDEPENDENT_STATES * run.stride / self._stride(run)
        needed_over_drawn = _OVERSHOOT * (state.width / self._target(state)) ** 2
        growth = min(max(needed_over_drawn - 1, _LEAST_GROWTH), _MOST_GROWTH)
        return math.ceil(max(for_normal_means, for_independence, growth * state.draws))

    def advance(self, state: Sampling) -> Sampling:
        """Run the chains for one round: burn them in, or once they have converged, add more samples to the sums.

        Samples come in stretches of growing length. The confidence intervals are computed again at the end of each.
        """
        run = state.runs[0]
        if not run.converged:
            self.source.advance(run)
            return state
        stride = self._stride(run)
        if state.left == 0:
            state.left = self._stretch(state)
        tallies_a_round = math.ceil(ROUND_WORK / (self._tally_work * run.lanes))
        count = min(state.left, self.source.round_draws(run, stride), tallies_a_round)
        # An excitation is a rare, lasting flip of a domain. Few of them last over twice their mean lifetime.
        state.tally.lifetime = max(1, 2 * self.source.lifetime(run) / stride)
        self.estimator.add(state.tally, self.source.draw(run, count, stride))
        state.draws += count
        state.left -= count
        if state.left == 0:
            independent_samples = state.tally.samples / state.tally.lifetime
            state.tally.excitation = self.source.excitation_size(state.runs, independent_samples)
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
            is_merged = len(state.runs) > 1
            return is_merged or self.source.done(run)
        if state.left > 0:
            return False
        if state.width <= self._target(state):
            return True
        more_draws = self._stretch(state)
        most_samples = _MOST_SAMPLES * len(state.runs) / self.shards
        counts_would_overflow = (state.tally.draws + more_draws) * run.lanes > most_samples
        return counts_would_overflow or not self.source.affords(run, more_draws * self._stride(run))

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
        tally = state.tally
        estimator = self.estimator
        if not (tally.scores and all(run.converged for run in state.runs)):
            return Result(Status.UNCONVERGED, values)
        values["covariance_guarantee"] = self.source.guarantee_of(state.runs)
        low, high = self.model.values
        scale = (high - low) ** 2 / 4  # turns a covariance of spins ±1 into one of the model's own values
        norm, one_plus_eta = estimator.brackets(tally)
        values |= {f"cov_norm{end}": scale * value for end, value in self._reported(norm).items()}
        values |= {f"eta{end}": value - 1 for end, value in self._reported(one_plus_eta).items()}
        chi_sg, chi_sg_error = estimator.chi_sg(tally, norm.middle)
        values |= {"chi_sg": scale**2 * chi_sg, "chi_sg_err": scale**2 * chi_sg_error}
        values["gap_upper"] = estimator.gap_upper(tally)
        values["covariance_ess"] = tally.samples / max(
            tally.lifetime, *(run.stride / self._stride(run) for run in state.runs)
        )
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
        mean = self.estimator.mean(tally)
        low, high = self.model.values
        covariance = self.estimator.moments.covariance(tally.moments, tally.samples, mean)
        covariance *= scale
        variances = np.where(self.estimator.resolved(tally), covariance.diagonal(), np.nan)
        influence = covariance / variances[:, None]
        np.fill_diagonal(influence, 0)
        return {"covariance": covariance, "influence": influence, "site_mean": low + (high - low) * (1 + mean) / 2}
