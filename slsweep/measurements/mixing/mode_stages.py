"""The stages of sampled `[mixing]` that find the slowest mode and the slowest start, and then time them.

The search draws equilibrium states, and finds the slowest mode among "stationary" chains that start at them. A slow
start that equilibrium avoids is a "trap". The relaxation time is read from the decay of the slowest mode, and from that
of the chains from the slowest start.

Chains come in independent batches, and the chains of one batch are its "lanes". The "budget" is the most steps that a
chain may take. "Work" is a fixed price of computing, of about a second a unit.
"""

import math

import numpy as np

from slsweep.chains import Dynamics
from slsweep.measurements.mixing.curve_stages import FEWEST_DRAWS, CurveStages, Stages
from slsweep.measurements.mixing.directions import COVARIANCE_SITES, by_symmetry, slow_directions
from slsweep.measurements.mixing.exact import affordable_log_gap
from slsweep.measurements.mixing.refit import LaggedFit
from slsweep.measurements.mixing.relaxation import LARGEST_ERROR, ModeSeries, SingleSiteCheck, combined
from slsweep.measurements.mixing.result import CROSSINGS_RISK, MixingState
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import GROUPS, ModeSearch
from slsweep.measurements.mixing.simulation import (
    ROUND_WORK,
    WIDE_BATCH_SITES,
    Ensemble,
    EnsembleStates,
    Stepper,
    widest_lanes,
)
from slsweep.measurements.mixing.spins import SOURCE_LANES, SpinSetup
from slsweep.measurements.mixing.stationarity import StationarityTest
from slsweep.measurements.mixing.traps import LARGEST_SCALE, TRIAL_TIMES, TrapSearch, may_have_traps

TOLERATED_WIDENING = 2
"""A small first run of pairs is enlarged if its noise makes the error of `t_rel` more than so many times larger."""

# The slowest mode is sought among so many chains, which give an autocorrelation to about 1/√chains, or 1.6%. A small
# model can afford four times as many.
_STATIONARY_CHAINS = 4096
_STATIONARY_CHAINS_IF_SMALL = 16384


def stationary_shape(dynamics: Dynamics) -> tuple[int, int]:
    """Return the number of batches of the chains that start in equilibrium, and the number of chains in a batch.

    The chains of a batch share their sequence of sites. In a small model that correlates them, so it gets many
    small batches.
    """
    if dynamics.model.n < WIDE_BATCH_SITES:
        chains = _STATIONARY_CHAINS_IF_SMALL
        lanes = dynamics.widths[0]
    else:
        chains = _STATIONARY_CHAINS
        lanes = widest_lanes(dynamics, GROUPS)
    return max(GROUPS, chains // lanes), lanes


class ModeStages(Stages):
    """The stages that search for slow modes and traps, and measure the relaxation time."""

    def __init__(self, setup: SpinSetup, settings: Mixing, curves: CurveStages) -> None:
        """Keep the settings, choose the number of stationary chains, and note whether slow starts must be sought."""
        super().__init__(setup, settings)
        self._curves = curves
        self._stationary_shape = stationary_shape(setup.dynamics)
        self._may_have_traps = may_have_traps(setup.dynamics)

    # The search for the slowest mode

    def equilibrate(self, state: MixingState) -> float | None:
        """Run the equilibrium sampler for one round, and return the work, or None once it has converged or given up.

        A tempering ladder may converge and yet be too slow to give the fewest draws for the search and for the curves
        within `max_sweeps`. It then counts as having given up, since chains at one temperature are slower still.

        At the end, the default method also computes the exact spectral gap if the model is small enough.
        """
        source, run = self.space.source, state.source
        if not source.done(run):
            source.advance(run)
            return ROUND_WORK
        if run.converged and run.sampler == "tempering" and not source.affords(run, 2 * FEWEST_DRAWS * run.stride):
            run.kept = None
        if self.settings.method == "auto":
            state.log_gap = affordable_log_gap(self.dynamics)
        return None

    def _draw_stationary(self, state: MixingState) -> float | None:
        """Draw more equilibrium states, and return the work, or None once each stationary chain has one to start at."""
        batches, lanes = self._stationary_shape
        wanted = batches * lanes // SOURCE_LANES  # a draw takes one state from each of the sampler's chains
        missing = wanted - sum(len(draws) for draws in state.draws)
        if not (state.source.converged and missing > 0):
            return None
        draws, work = self.space.draw(state.source, missing)
        state.draws.append(draws)
        return work

    def _stationary_states(self, state: MixingState) -> EnsembleStates | None:
        """Return the packed equilibrium draws regrouped into the batches of the stationary chains, or None if none."""
        if not state.draws:
            return None
        batches, _ = self._stationary_shape
        by_site = np.concatenate(state.draws).transpose(1, 0, 2)  # (site, draw, word of 64 chains)
        return by_site.reshape(self.model.n, batches, -1).transpose(1, 0, 2)

    def choose_directions(self, state: MixingState) -> float | None:
        """Choose the linear functions among which to seek the slowest mode, and the candidates for the worst start.

        The functions come from equilibrium states, so those are drawn first. Returns the work of drawing, and None once
        the choice is made.
        """
        if work := self._draw_stationary(state):
            return work
        state.directions = slow_directions(self.model, self._stationary_states(state))
        state.starts = self.space.extremes(state.directions[0])
        # The statistics of a monotone chain owe nothing to these draws, so the lower curves may use them too.
        if self.dynamics.monotone and state.draws:
            self._curves.keep_equilibrium_values(state, np.concatenate(state.draws))
        # A mode seems slower in the draws that it was fitted to. So the search gets new ones, unless they are costly
        # and far outnumber the sites.
        reusable = self.model.n <= COVARIANCE_SITES and len(state.draws) > 1
        if by_symmetry(self.model) is None and not reusable:
            state.draws = []
        return None

    def begin_search(self, state: MixingState) -> float | None:
        """Start the stationary chains and the search for their slowest mode, and release the draws.

        No search is made if the gap is known exactly, or if the sampler did not converge. A chain that is not known to
        keep the measure is also tested for that on these chains.
        """
        if math.isnan(state.log_gap):
            if work := self._draw_stationary(state):
                return work
            if (stationary := self._stationary_states(state)) is not None:
                self._start_search(state, stationary)
        state.draws = []
        state.directions = state.directions[:1].copy()
        return None

    def _start_search(self, state: MixingState, stationary: EnsembleStates) -> None:
        """Start chains at the equilibrium states `stationary`, and begin the search for their slowest mode.

        A coarse precision uses only a share of the states. A user's chain uses them all, since it must also be tested
        for keeping the measure.
        """
        if self.dynamics.known_stationary:
            batches_a_group = math.ceil(self.setup.chain_share * len(stationary) / GROUPS)
            stationary = stationary[: GROUPS * batches_a_group]
        _, lanes = self._stationary_shape
        ensemble = Ensemble.start(stationary, lanes, state.rng)
        holds_slowest_linear_mode = by_symmetry(self.model) is not None or len(state.directions) >= self.model.n
        risk = CROSSINGS_RISK * self._risk
        state.search = ModeSearch.start(self.setup, ensemble, state.directions, risk, holds_slowest_linear_mode)
        if not self.dynamics.known_stationary:
            state.stationarity = StationarityTest(ensemble.states.copy())

    def search(self, state: MixingState) -> float | None:
        """Run the search for the slowest mode for one round, and return the work, or None once it has ended."""
        if not state.search or state.search.done:
            return None
        work = state.search.advance(self.setup)
        self._observe_stationary(state, state.search)
        return work

    def refit(self, state: MixingState) -> float | None:
        """Where the search found modes that lie close, fit further directions and begin a new search with them.

        A chain that is being tested for stationarity keeps its first search, whose chains the test follows. So does a
        point whose search met the budget.
        """
        search = state.search
        if not search or state.stationarity or search.ensemble.due >= self.setup.budget:
            return None
        state.refit = state.refit or LaggedFit.after(search, self.setup)
        if not state.refit:
            return None
        if state.refit.repeats_left:
            return state.refit.advance(self.setup)
        directions = np.vstack([search.features.directions, state.refit.directions()])
        ensemble = Ensemble(state.refit.ensemble.chains, search.ensemble.lanes)
        state.search = ModeSearch.start(self.setup, ensemble, directions, search.risk, complete=False)
        state.search.refitted = True
        state.means.due = 0  # the new chains count their steps from 0
        state.refit = None
        return None

    def _observe_stationary(self, state: MixingState, search: ModeSearch) -> None:
        """Use the stationary chains' present states for two side tasks.

        A user's chain is tested for drifting from equilibrium. And where slow starts will be sought, the states add to
        the equilibrium mean of each spin, unless symmetry makes that 0.
        """
        if state.stationarity:
            state.stationarity.observe(self.space, search.ensemble)
        needs_means = self._may_have_traps and not (self.model.flip_symmetric or self._monotone_pairs)
        if needs_means and not math.isnan(search.time):
            state.means.add(search.ensemble, search.time)

    def test_stationarity(self, state: MixingState) -> float | None:
        """Run the stationary chains of a user's rule on, until a drift would have had time to show."""
        if not (state.stationarity and state.search):
            return None
        ensemble = state.search.ensemble
        due = state.stationarity.next_due(self.setup, state.search.time)
        if ensemble.now >= due:
            return None
        ensemble.due = due
        work = ensemble.advance(self.setup)
        self._observe_stationary(state, state.search)
        return work

    # The search for traps

    @property
    def _monotone_pairs(self) -> Stepper | None:
        """The coupling of the chains from the two extreme states, if the chain is reversible and monotone."""
        if not (self.dynamics.monotone and self.dynamics.reversible):
            return None
        return self._curves.pair_rules.get("bounding")

    def rank_starts(self, state: MixingState) -> float | None:
        """Try candidates for the slowest start for one round, and return the work, or None once one is chosen.

        The slowest joins the candidates for the worst start. Nothing is ranked if there is no rough relaxation time, if
        symmetry already gives the slowest start, or if a trial would not fit within `max_sweeps`. Nor is it for a
        monotone chain, whose two extreme states are later followed together.
        """
        search = state.search
        if not (state.source.converged or self.dynamics.monotone):
            # Without equilibrium means nothing can be ranked, and the deepest state is the best guess.
            deep = np.array(self.space.deep_states(state.trap_rng))
            state.starts.append(deep[self.model.energy(deep).argmin()])
        if not (search and self._may_have_traps and TRIAL_TIMES[1] * search.time < self.setup.budget):
            return None
        if self._monotone_pairs:
            state.traps = TrapSearch.by_pairs(search.time, state.trap_rng)
            return None
        if state.traps is None:
            extremes = state.starts[:1] if self.space.opposites_mix_alike else state.starts
            state.traps = TrapSearch.begin(self.setup, extremes, search.time, state.trap_rng)
        if len(state.traps.candidates) > 1:
            return state.traps.try_candidates(self.setup, state.means)
        slowest = state.traps.candidates[0]
        if not any(np.array_equal(slowest, start) for start in state.starts):
            state.starts.append(slowest)
        return None

    # The relaxation time

    def follow_mode(self, state: MixingState) -> float | None:
        """Sample the slowest mode of the stationary chains, until its relaxation time is precise or the run must end.

        The stage is skipped if the search found no time, or if too little of the budget is left. The same chains also
        serve the check on single sites.
        """
        search = state.search
        if not search or math.isnan(search.time) or not self._curves.worst_starts_arrived(state):
            return None
        if not (state.series and state.sites):
            series = ModeSeries.start(self.setup, search.ensemble, search.time)
            if series.first_estimate_step > self.setup.budget:
                return None
            state.series = series
            state.sites = SingleSiteCheck.start(search.ensemble, search.time)
        if state.series.done:
            return None
        work = state.series.advance(self.setup, search, self.settings.precision)
        state.sites.observe(search.ensemble, state.series.done)
        self._observe_stationary(state, search)
        return work

    def follow_slowest_start(self, state: MixingState) -> float | None:
        """Measure the decay from the slowest start, whose rate may be slower than any that stationary chains show.

        This is skipped if the stationary chains gave no estimate, since `t_rel` is then withheld anyway. It is also
        skipped if the bounding pairs have already shown that there is no slower rate.
        """
        traps, precision = state.traps, self.settings.precision
        if not (traps and state.series and state.series.estimate) or traps.done:
            return None
        if state.time_without_traps(self.dynamics.reversible):
            return None
        work = traps.follow_slowest(self.setup, state.means, precision, self._monotone_pairs)
        if traps.done:
            traps.repeat_final_run(self.setup, precision, self._largest_trap_scale(state))
        return work

    def _largest_trap_scale(self, state: MixingState) -> float:
        """Return the size, relative to the usual one, up to which the run from the slowest start is worth enlarging.

        It may grow to `LARGEST_SCALE` if its error alone would have `t_rel` withheld. A small run may grow to the usual
        size if the stationary chains missed the precision, if it sets `t_rel` and is itself short of the precision, or
        if it much widens the error. Otherwise this is 0.
        """
        search, series, decay = state.search, state.series, state.traps and state.traps.decay
        if not (search and series and series.estimate and decay):
            return 0
        if decay.is_clear(-1):  # the decay outlasted the budget
            return 0
        if not series.precise:
            return 1
        trap, reversible, precision = decay.estimate(), self.dynamics.reversible, self.settings.precision
        time, error = combined(search, series.estimate, trap, reversible)
        if error >= max(LARGEST_ERROR, precision) * time:
            return LARGEST_SCALE
        stationary_time, stationary_error = combined(search, series.estimate, reversible=reversible)
        if trap and time != stationary_time:
            return 1 if trap.noise > precision * time else 0
        return 1 if error > TOLERATED_WIDENING * max(stationary_error, precision * time) else 0
