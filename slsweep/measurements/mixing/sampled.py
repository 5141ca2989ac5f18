"""`[mixing]` of spins by sampling. Its stages run in an order that lets each be sized by those before it.

First the search finds the slowest mode and the slowest start, and with them a rough relaxation time. Then the curves
bound the total variation from equilibrium. Last, the relaxation time is measured precisely. The first and the last of
these are in `mode_stages`, and the curves are in `curve_stages`.

"Work" is a fixed price of computing, of about a second a unit, and a "round" is the work between two checkpoints.
"""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Dynamics
from slsweep.limits import EXACT_GAP_SITES
from slsweep.measurements.mixing.curve_stages import CurveStages
from slsweep.measurements.mixing.curves import Clock
from slsweep.measurements.mixing.directions import by_symmetry
from slsweep.measurements.mixing.forecast import StageSeconds, forecast
from slsweep.measurements.mixing.mode_stages import ModeStages, stationary_shape
from slsweep.measurements.mixing.result import MixingState, result_of
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.simulation import ROUND_WORK, Setup, chain_share, spin_step_work
from slsweep.measurements.mixing.spins import SpinSpace
from slsweep.measurements.mixing.traps import may_have_traps
from slsweep.measurements.protocol import Cost, Measurement, Result, stream

SEARCH_STAGES = (
    "equilibrate",
    "choose_directions",
    "begin_search",
    "search",
    "refit",
    "search",
    "test_stationarity",
    "rank_starts",
)
CURVE_STAGES = ("test_metastability", "draw_equilibrium_values", "follow_lower_curves", "couple")
RELAXATION_STAGES = ("follow_mode", "follow_slowest_start")
SPLIT_FACTOR = 5
"""A second shard repeats the search. If both later parts take so many times as long, that adds under a tenth."""


class SampledMixing(Measurement[MixingState]):
    """Runs the stages of a sampled measurement in order.

    A stage is a method that does a little work and returns how much, or returns None once it has ended.

    Where there are two shards, both make the same search. One then goes on to the curves and the other to the
    relaxation time, which gives the same numbers as one shard would.
    """

    def __init__(self, dynamics: Dynamics, settings: Mixing) -> None:
        """Fix what the stages share, and use two shards if both later parts far outlast the search that they repeat."""
        self.dynamics = dynamics
        self.model = dynamics.model
        self.settings = settings
        self.space = SpinSpace(dynamics, settings)
        clock = Clock(dynamics.steps_per_sweep, settings.times)
        budget = max(1, int(clock.steps(settings.max_sweeps)))
        step_work = cache(partial(spin_step_work, dynamics))
        share = chain_share(settings.precision)
        self.setup = Setup(dynamics, self.space, clock, budget, settings.epsilon, step_work, share)
        search, curves, relaxation = self._seconds
        worth_splitting = min(curves, relaxation) > SPLIT_FACTOR * max(search, ROUND_WORK)
        # Models without symmetry come as many instances, which keep every worker busy anyway.
        self.shards = 2 if worth_splitting and dynamics.monotone and by_symmetry(self.model) is not None else 1

    @cached_property
    def _curves(self) -> CurveStages:
        """The stages that bound the distance from equilibrium, from below and from above."""
        return CurveStages(self.setup, self.settings)

    @cached_property
    def _modes(self) -> ModeStages:
        """The stages that find the slowest mode and the slowest start, and measure the relaxation time."""
        return ModeStages(self.setup, self.settings, self._curves)

    @property
    def _seconds(self) -> StageSeconds:
        """The forecast for the search, the curves and the relaxation time. The worst start may need both extremes."""
        starts = 1 if self.space.opposites_mix_alike or self.settings.start != "worst" else 2
        return forecast(
            self.setup,
            self.settings,
            stationary_shape(self.dynamics),
            starts,
            pairs_meet=self.dynamics.monotone,
            traps=may_have_traps(self.dynamics),
        )

    @property
    def cost(self) -> Cost:
        """The forecast of seconds and bytes. Each shard pays for the search, and an exact gap for all 2ⁿ states."""
        search, curves, relaxation = self._seconds
        n = self.model.n
        states = 2**n if self.settings.method == "auto" and n <= EXACT_GAP_SITES else 0  # for the exact gap
        seconds = self.shards * search + curves + relaxation + 5e-6 * states
        return Cost(seconds, 5e7 + min(3e4 * n, 1.5e9) + 500 * states)

    def share_ladder(self, tempering: Any) -> bool:
        """Take equilibrium states from a tempering run that several temperatures share, if the sampler may need one.

        Returns whether it may. There is only one such run, so the measurement then keeps to one shard.
        """
        if shares := self.space.source.share_ladder(tempering):
            self.shards = 1
        return shares

    def start(self, seed: SeedSequence, shard: int) -> MixingState:
        """List this shard's stages. Both shards get the same random streams, so that they make the same search."""
        stages = list(SEARCH_STAGES)
        if shard == 0:
            stages += CURVE_STAGES
        if shard == self.shards - 1:
            stages += RELAXATION_STAGES
        return MixingState(
            rng=np.random.default_rng(stream(seed, 0)),
            source=self.space.source.start(stream(seed, 1)),
            trap_rng=np.random.default_rng(stream(seed, 2)),
            stages=stages,
        )

    def advance(self, state: MixingState) -> MixingState:
        """Run the stages in order for one round. A chain that is found not to keep the measure ends them all."""
        total = 0.0
        while total < ROUND_WORK and state.stages:
            stage = state.stages[0]
            work = getattr(self._curves if stage in CURVE_STAGES else self._modes, stage)(state)
            if work is None:
                del state.stages[0]
            if state.stationarity and state.stationarity.rejected:
                state.stages = []
            total += work or 0
        return state

    def done(self, state: MixingState) -> bool:
        """Say whether every stage of this shard has ended."""
        return not state.stages

    def merge(self, states: Sequence[MixingState]) -> MixingState:
        """Take the curves from the first shard, and what was found of the relaxation time from the last."""
        merged, relaxation = states[0], states[-1]
        if self._curves.worst_starts_arrived(merged):  # otherwise one shard would not have followed the mode
            merged.search = relaxation.search
            merged.series = relaxation.series
            merged.sites = relaxation.sites
            merged.traps = relaxation.traps
        if merged.traps and merged.time_without_traps(self.dynamics.reversible):
            merged.traps.decay = None  # one shard would not have followed the slowest start
        return merged

    def finish(self, state: MixingState) -> Result:
        """Combine what the stages found into the bounds on mixing, the relaxation time and a status."""
        return result_of(state, self.setup, self.settings)
