"""`[mixing]` of spins by sampling. Its stages run in an order that lets each be sized by those before it.

First, the search draws equilibrium states, finds the slowest mode among "stationary" chains that start at them, and
finds the slowest start. A slow start that equilibrium avoids is a "trap".

Then the curves bound d(t), the total variation from equilibrium after t steps. A lower curve follows chains from one
start until they have "arrived", which means that no statistic tells them from equilibrium. An upper curve comes from
coupled pairs of chains, after a small "pilot" run has shown that they meet.

Last, the relaxation time is read from the decay of the slowest mode, and of the chains from the slowest start.

The "budget" is the most steps that a chain may take, and a "risk" is the chance that a confidence limit is wrong.
"Work" is a fixed price of computing, of about a second a unit, and a "round" is the work between two checkpoints.
Chains come in independent batches, and the chains of one batch are its "lanes".


"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Dynamics
from slsweep.limits import EXACT_GAP_SITES
from slsweep.measurements.mixing.curves import Clock, decay_rate
from slsweep.measurements.mixing.directions import COVARIANCE_SITES, by_symmetry, slow_directions
from slsweep.measurements.mixing.exact import affordable_log_gap
from slsweep.measurements.mixing.forecast import StageSeconds, forecast
from slsweep.measurements.mixing.lower import EquilibriumValues, LowerCurve, ensemble_from, evaluated
from slsweep.measurements.mixing.refit import LaggedFit
from slsweep.measurements.mixing.relaxation import LARGEST_ERROR, ModeSeries, SingleSiteCheck, combined
from slsweep.measurements.mixing.result import MixingState, result_of
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import FEWEST_RELAXATION_TIMES, GROUPS, ModeSearch
from slsweep.measurements.mixing.simulation import (
    MOST_CHAINS,
    ROUND_WORK,
    Ensemble,
    Setup,
    States,
    Stepper,
    chain_share,
    spin_step_work,
    widest_lanes,
)
from slsweep.measurements.mixing.spins import SHARED_STATISTICS, SOURCE_LANES, OneState, SpinSpace, Start, Statistic
from slsweep.measurements.mixing.stationarity import StationarityTest
from slsweep.measurements.mixing.traps import TRIAL_TIMES, TrapSearch, may_have_traps
from slsweep.measurements.mixing.upper import PILOT_BATCHES, Coupling, fewest_batches, pair_rules
from slsweep.measurements.protocol import Cost, Measurement, Result, stream

PILOT_LENGTH = 16
"""Where nothing says that pairs must meet, a pilot run gets this many times the steps that the lower curve took."""
CROSSINGS_RISK = 0.25
"""The part of the lower curve's risk that goes to the bound from the search's crossings."""
OPENING_SWEEPS = 1024
"""The sweeps for which a lower curve is followed where an exact gap shows that it outlasts the budget."""
FEWEST_DRAWS = 32
"""The fewest draws from each of the sampler's chains against which a lower curve is tested."""

SEARCH_STAGES = (
    "_equilibrate",
    "_choose_directions",
    "_begin_search",
    "_search",
    "_refit",
    "_search",
    "_test_stationarity",
    "_rank_starts",
)
CURVE_STAGES = ("_draw_equilibrium_values", "_follow_lower_curves", "_couple")
RELAXATION_STAGES = ("_follow_mode", "_follow_slowest_start")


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
        self._risk = (1 - settings.confidence) / 2  # for each end of the bracket
        self._opposites_mix_alike = self.model.flip_symmetric and dynamics.flip_equivariant
        self._may_have_traps = may_have_traps(dynamics)
        search, curves, relaxation = self._seconds
        worth_splitting = min(curves, relaxation) > 5 * max(search, ROUND_WORK)
        # Models without symmetry come as many instances, which keep every worker busy anyway.
        self.shards = 2 if worth_splitting and dynamics.monotone and by_symmetry(self.model) is not None else 1

    @cached_property
    def _seconds(self) -> StageSeconds:
        """The forecast for the search, the curves and the relaxation time. The worst start may need both extremes."""
        starts = 1 if self._opposites_mix_alike or self.settings.start != "worst" else 2
        return forecast(
            self.setup,
            self.settings,
            self._stationary_shape,
            starts,
            pairs_meet=self.dynamics.monotone,
            traps=self._may_have_traps,
        )

    @property
    def cost(self) -> Cost:
        """The forecast of seconds and bytes. Each shard pays for the search, and an exact gap for all 2ⁿ states."""
        search, curves, relaxation = self._seconds
        n = self.model.n
        states = 2**n if self.settings.method == "auto" and n <= EXACT_GAP_SITES else 0  # for the exact gap
        seconds = self.shards * search + curves + relaxation + 5e-6 * states
        return Cost(seconds, 5e7 + min(3e4 * n, 1.5e9) + 500 * states)

    def start(self, seed: SeedSequence, shard: int) -> MixingState:
        """List this shard's stages. Both shards get the same random streams, so that they make the same search."""
        later = CURVE_STAGES + RELAXATION_STAGES if self.shards == 1 else (CURVE_STAGES, RELAXATION_STAGES)[shard]
        rng, trap_rng = (np.random.default_rng(stream(seed, key)) for key in (0, 2))
        return MixingState(rng, trap_rng, self.space.source.start(stream(seed, 1)), [*SEARCH_STAGES, *later])

    def advance(self, state: MixingState) -> MixingState:
        """Run the stages in order for one round. A chain that is found not to keep the measure ends them all."""
        total = 0.0
        while total < ROUND_WORK and state.stages:
            work = getattr(self, state.stages[0])(state)
            if work is None:
                del state.stages[0]
            if state.stationarity and state.stationarity.rejected:
                state.stages = []
            total += work or 0
        return state

    def done(self, state: MixingState) -> bool:
        return not state.stages

    def merge(self, states: Sequence[MixingState]) -> MixingState:
        """Take the curves from the first shard, and what was found of the relaxation time from the last."""
        merged, relaxation = states[0], states[-1]
        if self._worst_starts_arrived(merged):  # otherwise one shard would not have followed the mode
            merged.search = relaxation.search
            merged.series = relaxation.series
            merged.sites = relaxation.sites
            merged.traps = relaxation.traps
        return merged

    def finish(self, state: MixingState) -> Result:
        return result_of(state, self.setup, self.settings)

    # The search for the slowest mode

    def _equilibrate(self, state: MixingState) -> float | None:
        """Run the equilibrium sampler until it stops. Then compute the exact gap, if `auto` can afford it."""
        if not self.space.source.done(state.source):
            self.space.source.advance(state.source)
            return ROUND_WORK
        if self.settings.method == "auto":
            state.log_gap = affordable_log_gap(self.dynamics)
        return None

    def _draws_a_round(self, state: MixingState) -> int:
        return self.space.source.round_draws(state.source, state.source.stride)

    def _draw(self, state: MixingState, missing: int) -> tuple[States, float]:
        """Return as many of the `missing` equilibrium draws as one round allows, and the work that they took."""
        count = min(missing, self._draws_a_round(state))
        return self.space.source.draw(state.source, count), ROUND_WORK * count / self._draws_a_round(state)

    @cached_property
    def _stationary_shape(self) -> tuple[int, int]:
        """The batches and the lanes of the stationary chains. A small model can afford more chains."""
        small = self.model.n < 64
        lanes = self.dynamics.widths[0] if small else widest_lanes(self.dynamics, GROUPS)
        return max(GROUPS, (16384 if small else 4096) // lanes), lanes

    def _draw_stationary(self, state: MixingState) -> float | None:
        """Draw states until there is one for each stationary chain."""
        missing = math.prod(self._stationary_shape) // SOURCE_LANES - sum(map(len, state.draws))
        if not (state.source.converged and missing > 0):
            return None
        draws, work = self._draw(state, missing)
        state.draws.append(draws)
        return work

    def _stationary_states(self, state: MixingState) -> States | None:
        """Regroup the draws, which are (draw, site, limb), into the batches of the stationary chains."""
        if not state.draws:
            return None
        by_site = np.concatenate(state.draws).transpose(1, 0, 2)
        return by_site.reshape(self.model.n, self._stationary_shape[0], -1).transpose(1, 0, 2)

    def _choose_directions(self, state: MixingState) -> float | None:
        """Choose where to search for slow modes, and the candidates for the worst start."""
        if work := self._draw_stationary(state):
            return work
        state.directions = slow_directions(self.model, self._stationary_states(state))
        state.starts = self.space.extremes(state.directions[0])
        # The statistics of a monotone chain owe nothing to these draws, so the lower curves may use them too.
        if self.dynamics.monotone and state.draws:
            self._keep_equilibrium_values(state, np.concatenate(state.draws))
        # A mode seems slower in the draws that it was fitted to. So the search gets new ones, unless they are costly
        # and far outnumber the sites.
        reusable = self.model.n <= COVARIANCE_SITES and len(state.draws) > 1
        if by_symmetry(self.model) is None and not reusable:
            state.draws = []
        return None

    def _begin_search(self, state: MixingState) -> float | None:
        """Start the stationary chains and the search for their slowest mode, and release the draws.

        No search is made if the gap is known exactly, or if the sampler did not converge. A chain that is not known to
        keep the measure is also tested for that on these chains.
        """
        needed = math.isnan(state.log_gap)
        if needed and (work := self._draw_stationary(state)):
            return work
        if needed and (stationary := self._stationary_states(state)) is not None:
            if self.dynamics.known_stationary:  # the test of any other chain needs all the states
                stationary = stationary[: GROUPS * math.ceil(self.setup.chain_share * len(stationary) / GROUPS)]
            ensemble = Ensemble.start(stationary, self._stationary_shape[1], state.rng)
            complete = by_symmetry(self.model) is not None or len(state.directions) >= self.model.n
            state.search = ModeSearch.start(
                self.setup, ensemble, state.directions, CROSSINGS_RISK * self._risk, complete
            )
            if not self.dynamics.known_stationary:
                state.stationarity = StationarityTest(ensemble.states.copy())
        state.draws = []
        state.directions = state.directions[:1].copy()
        return None

    def _search(self, state: MixingState) -> float | None:
        """Advance the search for the slowest mode, until it is done."""
        if not state.search or state.search.done:
            return None
        work = state.search.advance(self.setup)
        self._observe_stationary(state, state.search)
        return work

    def _refit(self, state: MixingState) -> float | None:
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
        """Show the stationary chains to the test of stationarity, and add them to the mean spins that traps need."""
        if state.stationarity:
            state.stationarity.observe(self.space, search.ensemble)
        if self._may_have_traps and not self.model.flip_symmetric and not math.isnan(search.time):
            state.means.add(search.ensemble, search.time)

    def _test_stationarity(self, state: MixingState) -> float | None:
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

    def _rank_starts(self, state: MixingState) -> float | None:
        """Find the slowest start, and add it to the candidates for the worst.

        The ranking is skipped where there was no search, where there can be no traps, or where a trial would not fit
        within the budget. That includes a search whose time is NaN.
        """
        search = state.search
        if not (state.source.converged or self.dynamics.monotone):
            # Without equilibrium means nothing can be ranked, and the deepest state is the best guess.
            deep = np.array(self.space.deep_states(state.trap_rng))
            state.starts.append(deep[self.model.energy(deep).argmin()])
        if not (search and self._may_have_traps and TRIAL_TIMES[1] * search.time < self.setup.budget):
            return None
        if state.traps is None:
            extremes = state.starts[:1] if self._opposites_mix_alike else state.starts
            state.traps = TrapSearch.begin(self.setup, extremes, search.time, state.trap_rng)
        if len(state.traps.candidates) > 1:
            return state.traps.try_candidates(self.setup, state.means)
        slowest = state.traps.candidates[0]
        if not any(np.array_equal(slowest, start) for start in state.starts):
            state.starts.append(slowest)
        return None

    # The lower curves

    def _fixed_starts(self, state: MixingState) -> list[OneState]:
        """Return the candidates for the worst start, followed by the named start if that is one state."""
        named = None if self.settings.start == "worst" else self.space.named(self.settings.start)
        return state.starts if named is None else [*state.starts, named]

    def _statistics(self, state: MixingState) -> list[Statistic]:
        return self.space.statistics(state.directions[0], self._fixed_starts(state))

    def _statistics_used(self, state: MixingState, start: Start, index: int) -> list[int]:
        """Return the statistics for the start at this `index`. Its overlap is left out if it repeats the projection.

        They are indices into `_statistics`, which lists the shared statistics and then the overlap with each fixed
        start.
        """
        shared = list(range(SHARED_STATISTICS))
        if start is None or any((np.where(start > 0, side, -side) == state.directions[0]).all() for side in (1, -1)):
            return shared
        return [*shared, SHARED_STATISTICS + index]

    def _keep_equilibrium_values(self, state: MixingState, draws: States) -> None:
        state.equilibrium_values.append(np.array([evaluated(f, draws) for f in self._statistics(state)]))

    def _draw_equilibrium_values(self, state: MixingState) -> float | None:
        """Draw the equilibrium states with which the lower curves are compared, and keep only their statistics.

        Drawing takes about one round, but gives not far more states than a lower curve has chains. A point that is
        known to be too slow for its budget gets only the fewest.
        """
        most = min(2 * MOST_CHAINS // SOURCE_LANES, max(256, self.model.n))
        too_slow = state.search and state.search.too_slow
        affordable = int(min(self.setup.chain_share * self._draws_a_round(state), most))
        wanted = FEWEST_DRAWS if too_slow else max(affordable, FEWEST_DRAWS)
        missing = wanted - sum(part.shape[1] for part in state.equilibrium_values)
        if not (state.source.converged and missing > 0):
            return None
        draws, work = self._draw(state, missing)
        self._keep_equilibrium_values(state, draws)
        return work

    def _follow_lower_curves(self, state: MixingState) -> float | None:
        """Begin the lower curves if need be, and advance those that are not done for one round in all."""
        if not state.lower_curves:
            self._begin_lower_curves(state)
        statistics, work = self._statistics(state), 0.0
        for curve in state.lower_curves:
            while not curve.done and work < ROUND_WORK:
                work += curve.advance(self.setup, statistics)
        state.equilibrium_values = []
        return work or None

    def _last_step_from_worst(self, state: MixingState) -> int:
        """Return the step at which the lower curves from the worst start end, if they have not arrived by then.

        That is the budget, unless a slow mode shows that they cannot arrive within it. The mode then gives the late
        part of the bound, and only the beginning of the curve is needed. The search may show this, or an exact gap,
        through d(t) ≥ exp(-rate·t)/2.
        """
        setup = self.setup
        if state.search and state.search.too_slow:
            return math.ceil(state.search.steps[-1] / 4)
        if decay_rate(state.log_gap, setup.clock) * setup.budget < math.log(0.5 / min(setup.epsilon, 0.25)):
            return min(setup.budget, int(setup.clock.steps(OPENING_SWEEPS)))
        return setup.budget

    def _begin_lower_curves(self, state: MixingState) -> None:
        """Start one lower curve for each candidate for the worst start, or one for the named start.

        Their numbers of chains are set by a guess of the mixing time, which is the relaxation time times 2 + (log n)/4,
        or else the budget. If the sampler did not converge, pairs of starts are compared with each other.
        """
        setup, asked, search, n = self.setup, self.settings.start, state.search, self.model.n
        time = search.time if search else math.exp(-state.log_gap) * setup.clock.steps_per_sweep
        expected_steps = time * (2 + math.log(n) / 4) if time > 0 else setup.budget  # the time may be NaN
        worst: dict[int, Start] = dict(enumerate(state.starts))
        if self._opposites_mix_alike:
            del worst[1]  # the opposite of the first

        def begin(starts: dict[int, Start], last_step: int) -> list[LowerCurve]:
            """Return a curve for each start, keyed by its index in `_fixed_starts`. They share the risk equally."""
            values = np.concatenate(state.equilibrium_values, axis=1)
            risk = (1 - CROSSINGS_RISK) * self._risk / len(starts)
            found = []
            for index, start in starts.items():
                ensemble = ensemble_from(setup, start, len(starts) * expected_steps, state.rng)
                used = self._statistics_used(state, start, index)
                equilibrium = EquilibriumValues.split(values[used])
                found.append(LowerCurve(ensemble, equilibrium, opposed=None, used=used, last_step=last_step, risk=risk))
            return found

        if not state.source.converged:
            state.lower_curves = self._from_opposed_starts(state)
        elif asked == "worst":
            state.lower_curves = begin(worst, self._last_step_from_worst(state))
        else:
            state.lower_curves = begin({len(state.starts): self.space.named(asked)}, setup.budget)

    def _from_opposed_starts(self, state: MixingState) -> list[LowerCurve]:
        """Return lower curves that compare the chains from two starts, for use without equilibrium samples.

        Half the distance between two starts bounds the worse of them. For the worst start, the two extreme states are
        compared and, unless the chain is monotone, so are the deepest state and the state furthest from it. A named
        start can be bounded only if its opposite mixes alike. Otherwise the list is empty.
        """
        setup, asked = self.setup, self.settings.start
        pairs: dict[int, Sequence[OneState]] = {}
        if asked == "worst":
            pairs[0] = state.starts[:2]
            if not self.dynamics.monotone:
                pairs[len(state.starts) - 1] = (
                    state.starts[-1],
                    self.space.furthest_from(state.starts[-1], state.starts),
                )
        elif self._opposites_mix_alike and (named := self.space.named(asked)) is not None:
            pairs[len(state.starts)] = named, -named
        found = []
        for index, pair in pairs.items():
            steps = 2 * len(pairs) * setup.budget
            ensemble, opposed = (ensemble_from(setup, start, steps, state.rng) for start in pair)
            used = self._statistics_used(state, pair[0], index)
            risk = self._risk / len(pairs)
            curve = LowerCurve(
                ensemble, equilibrium=None, opposed=opposed, used=used, last_step=setup.budget, risk=risk
            )
            found.append(curve)
        return found

    # The upper curves

    @cached_property
    def _pair_rules(self) -> dict[str, Stepper]:
        return pair_rules(self.dynamics, self.settings.start)

    def _couple(self, state: MixingState) -> float | None:
        """Advance the first coupling that is not done: its pilot, and then a full run if the pilot's pairs met.

        Unless every lower curve has arrived or fallen to ε, no coupling could bound the mixing time, and at most a
        brief one is run.
        """
        if not (state.lower_curves and all(curve.may_have_mixed(self.setup.epsilon) for curve in state.lower_curves)):
            return self._couple_briefly(state)
        for name, rule in self._pair_rules.items():
            coupling = state.couplings.get(name) or self._pilot(state, name)
            if coupling.met and coupling.is_pilot:
                coupling = coupling.full_run(self.setup, state.rng)
            state.couplings[name] = coupling
            if not coupling.done:
                return coupling.advance(self.setup, rule, state.rng)
        return None

    def _couple_briefly(self, state: MixingState) -> float | None:
        """Run a few bounding pairs, where the search was too slow and the lower curve was therefore cut short.

        A bounding pair encloses the chains from every start. The few that meet early still give an upper curve, by
        restarting the others. This is tried only for a monotone chain whose mixing time may lie within the budget.
        """
        setup, search, rule = self.setup, state.search, self._pair_rules.get("bounding")
        if not (rule and self.dynamics.monotone and search and search.too_slow) or search.exceeds_budget(setup):
            return None
        if not state.couplings:
            state.couplings["bounding"] = Coupling.begin(
                setup,
                start=None,
                lag=0,
                batches=fewest_batches(self._risk),
                step_limit=2 * search.steps[-1],
                risk=self._risk,
                rng=state.rng,
            )
        coupling = state.couplings["bounding"]
        return None if coupling.done else coupling.advance(setup, rule, state.rng)

    def _pilot(self, state: MixingState, name: str) -> Coupling:
        """Begin the pilot run of the coupling with this `name`, which is "bounding" or "lagged".

        The length of the lower curves stands in for the mixing time. It sets the lag, and how long the pairs may try to
        meet. For the worst start of a monotone chain they are sure to meet, so only the budget limits them.
        """
        sweep = self.setup.clock.steps_per_sweep
        lower_length = max(1, round(sweep), *(curve.steps[-1] for curve in state.lower_curves))
        must_meet = self.dynamics.monotone and self.settings.start == "worst"
        step_limit = math.inf if must_meet else PILOT_LENGTH * max(lower_length, 4 * sweep)
        start = self.space.named(self.settings.start) if name == "lagged" else None
        lag = lower_length if name == "lagged" else 0
        risk = self._risk / len(self._pair_rules)
        return Coupling.begin(self.setup, start, lag, PILOT_BATCHES, step_limit, risk, state.rng)

    # The relaxation time

    def _worst_starts_arrived(self, state: MixingState) -> bool:
        """Whether the curves from the worst starts arrived, or a named start was asked for.

        If they did not, the budget is too short for the slowest mode, and following it would be in vain.
        """
        return self.settings.start != "worst" or all(curve.arrived for curve in state.lower_curves)

    def _follow_mode(self, state: MixingState) -> float | None:
        """Sample the slowest mode of the stationary chains, until its relaxation time is precise or the run must end.

        The stage is skipped if the search found no time, or if too little of the budget is left. The same chains also
        serve the check on single sites.
        """
        search = state.search
        if not search or math.isnan(search.time) or not self._worst_starts_arrived(state):
            return None
        if not (state.series and state.sites):
            if search.ensemble.now + FEWEST_RELAXATION_TIMES * search.time > self.setup.budget:
                return None
            state.series = ModeSeries.start(self.setup, search.ensemble, search.time)
            state.sites = SingleSiteCheck.start(search.ensemble, search.time)
        if state.series.done:
            return None
        work = state.series.advance(self.setup, search, self.settings.precision)
        state.sites.observe(search.ensemble, state.series.done)
        self._observe_stationary(state, search)
        return work

    def _follow_slowest_start(self, state: MixingState) -> float | None:
        """Measure the decay from the slowest start, whose rate may be slower than any that stationary chains show."""
        if not (state.traps and state.series) or state.traps.done:
            return None
        work = state.traps.follow_slowest(self.setup, state.means, self.settings.precision)
        if state.traps.done and self._trap_is_too_noisy(state):
            state.traps.repeat_final_run()
        return work

    def _trap_is_too_noisy(self, state: MixingState) -> bool:
        """Whether `t_rel` would be withheld only because the decay from the slowest start has too large an error."""
        if not (state.search and state.series and state.traps and state.traps.decay):
            return False
        stationary, decay = state.series.estimate, state.traps.decay
        if not (stationary and state.series.precise) or decay.is_clear(-1):  # the decay outlasted the budget
            return False
        time, error = combined(state.search, stationary, decay.estimate(), self.dynamics.reversible)
        return error >= max(LARGEST_ERROR, self.settings.precision) * time
