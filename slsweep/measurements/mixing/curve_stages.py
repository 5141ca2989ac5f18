"""The stages of sampled `[mixing]` that bound d(t), the total variation from equilibrium after t steps.

A lower curve follows chains from one start until they have "arrived", which means that no statistic tells them from
equilibrium. An upper curve comes from coupled pairs of chains, after a small "pilot" run has shown that they meet.

The "search" is the earlier stage that found a rough relaxation time, or found the chain too slow. The "budget" is the
most steps that a chain may take, and a "risk" is the chance that a confidence limit is wrong. "Work" is a fixed price
of computing, of about a second a unit, and a "round" is the work between two checkpoints.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from slsweep.measurements.mixing.curves import decay_rate
from slsweep.measurements.mixing.lower import (
    FEWEST_BATCHES,
    USUAL_MARGIN,
    EquilibriumValues,
    LowerCurve,
    ensemble_from,
    ensemble_shape,
    evaluated,
)
from slsweep.measurements.mixing.result import CROSSINGS_RISK, MODE_RISK, MixingState
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import CROSSING_RATE_FACTOR
from slsweep.measurements.mixing.simulation import ROUND_WORK, EnsembleStates, Stepper, affordable_batches
from slsweep.measurements.mixing.spins import SHARED_STATISTICS, SOURCE_LANES, OneState, SpinSetup, Start, StateFunction
from slsweep.measurements.mixing.upper import PILOT_BATCHES, Coupling, fewest_batches, pair_rules

PILOT_LENGTH = 16
"""Where nothing says that pairs must meet, a pilot run gets this many times the steps that the lower curve took."""
LONGEST_MEETING = 2
"""The relaxation times within which a pilot run of pairs must meet, if no start is slower than the slowest mode found.

Pairs that begin in two phases take 1.2 relaxation times.
"""
OPENING_SWEEPS = 1024
"""The sweeps for which a lower curve is followed where an exact gap shows that it outlasts the budget."""
FEWEST_DRAWS = 32
"""The fewest draws from each of the sampler's chains against which a lower curve is tested."""


class Stages:
    """Each stage does a little work on the state and returns how much, or returns None once it has ended."""

    def __init__(self, setup: SpinSetup, settings: Mixing) -> None:
        """Keep the settings, and give each of the two limits on d(t) half of the allowed chance of being wrong."""
        self.setup = setup
        self.dynamics = setup.dynamics
        self.model = setup.dynamics.model
        self.space = setup.space
        self.settings = settings
        self._risk = (1 - settings.confidence) / 2  # for each end of the bracket


class CurveStages(Stages):
    """The stages that bound the distance d(t) from below and from above."""

    # The lower curves

    def test_metastability(self, state: MixingState) -> float | None:
        """Find out whether the chains from the worst starts need only be followed until they settle in a phase.

        That is so if the chain mixes by rare crossings between two phases, since its slow mode then bounds the rest of
        the curve. The crossings must have nearly the rate of that mode. A pilot run of bounding pairs must also meet
        about as soon as that rate predicts, or else some start is a slower trap.

        A whole lower curve would also show that equilibrium is reached. Here the bounding pairs show that instead. The
        whole curve is still followed wherever it costs little. Returns the work done, or None once this is decided.
        """
        search, dynamics = state.search, self.dynamics
        has_pairs = dynamics.monotone and dynamics.reversible and "bounding" in self.pair_rules
        if not (search and has_pairs and self.settings.start == "worst"):
            return None
        starts = 1 if self.space.opposites_mix_alike else 2
        is_costly = affordable_batches(self.setup, starts * self._guessed_mixing_steps(state), 0) < FEWEST_BATCHES
        if not (is_costly and search.crossing_rate * search.time < CROSSING_RATE_FACTOR):
            return None
        pilot = state.couplings["bounding"] = state.couplings.get("bounding") or self._pilot(state, "bounding")
        if not pilot.done and pilot.ensemble.now < LONGEST_MEETING * search.time:
            return pilot.advance(self.setup, self.pair_rules["bounding"], state.rng)
        state.metastable = pilot.met
        return None

    def _fixed_starts(self, state: MixingState) -> list[OneState]:
        """Return the candidates for the worst start, followed by the named start if that is one state."""
        named = None if self.settings.start == "worst" else self.space.named(self.settings.start)
        return state.starts if named is None else [*state.starts, named]

    def _statistics(self, state: MixingState) -> list[StateFunction]:
        """Return the functions of a state by which chains from a start are compared with equilibrium."""
        return self.space.statistics(state.directions[0], self._fixed_starts(state))

    def _statistics_used(self, state: MixingState, start: Start, index: int) -> list[int]:
        """Return the positions in `_statistics` of those that are tried on the chains from one `start`.

        Every start gets the order parameter, the energy and the slowest linear mode. A fixed state, the one at `index`
        in `_fixed_starts`, also gets its overlap with the chains, unless that is the same linear function.
        """
        shared = list(range(SHARED_STATISTICS))
        if start is None:
            return shared
        spins = np.where(start > 0, 1, -1)
        slowest_direction = state.directions[0]
        if (spins == slowest_direction).all() or (-spins == slowest_direction).all():
            return shared
        return [*shared, SHARED_STATISTICS + index]

    def keep_equilibrium_values(self, state: MixingState, draws: EnsembleStates) -> None:
        """Evaluate every statistic on equilibrium `draws`, and keep the values for comparison with the chains."""
        values = [evaluated(statistic, draws) for statistic in self._statistics(state)]
        state.equilibrium_values.append(np.array(values))

    def draw_equilibrium_values(self, state: MixingState) -> float | None:
        """Draw more of the equilibrium states with which the chains from the starts will be compared.

        Only their statistics are kept. Returns the work done, or None once there are enough or if the equilibrium
        sampler did not converge.
        """
        drawn = sum(part.shape[1] for part in state.equilibrium_values)
        missing = self._draws_wanted(state) - drawn
        if not (state.source.converged and missing > 0):
            return None
        draws, work = self.space.draw(state.source, missing)
        self.keep_equilibrium_values(state, draws)
        return work

    def _draws_wanted(self, state: MixingState) -> int:
        """Return how many equilibrium states to draw from each of the sampler's chains.

        It is what one round of work pays for. More than twice as many states as there are chains from a start would
        hardly reduce the error. A model that cannot mix within `max_sweeps` gets only the fewest.
        """
        if state.search and state.search.too_slow:
            return FEWEST_DRAWS
        by_work = self.setup.chain_share * self.space.draws_a_round(state.source)
        by_chains = 2 * math.prod(ensemble_shape(self.setup, self._guessed_mixing_steps(state))) // SOURCE_LANES
        by_observing = max(256, self.model.n)  # on a small model, the statistics cost more than the draws
        return max(int(min(by_work, by_chains, by_observing)), FEWEST_DRAWS)

    def follow_lower_curves(self, state: MixingState) -> float | None:
        """Run the chains from the starts for one round, to bound their distance from equilibrium from below.

        They are started at the first call. Returns the work done, or None once they have all ended.
        """
        if not state.lower_curves:
            self._begin_lower_curves(state)
        statistics = self._statistics(state)
        work = 0.0
        for curve in state.lower_curves:
            while not curve.done and work < ROUND_WORK:
                work += curve.advance(self.setup, statistics)
        state.equilibrium_values = []  # the curves were begun from these, and they would only swell the checkpoints
        return work or None

    def _last_step_from_worst(self, state: MixingState) -> int:
        """Return the step at which the lower curves from the worst start end, if they have not arrived by then.

        That is the budget, unless a slow mode shows that they cannot arrive within it. The mode then gives the late
        part of the bound, and only the beginning of the curve is needed. The search may show this, or an exact gap,
        through d(t) ≥ exp(-rate·t)/2. A metastable chain also needs only the beginning.
        """
        setup = self.setup
        if state.search and (state.search.too_slow or state.metastable):
            return math.ceil(state.search.steps[-1] / 4)  # a quarter of the search's last lag adds little to its cost
        decay_within_budget = decay_rate(state.log_gap, setup.clock) * setup.budget  # NaN if the gap is unknown
        decay_needed = math.log(0.5 / min(setup.epsilon, 0.25))
        if decay_within_budget < decay_needed:
            return min(setup.budget, int(setup.clock.steps(OPENING_SWEEPS)))
        return setup.budget

    def _begin_lower_curves(self, state: MixingState) -> None:
        """Start the chains that bound d(t) from below: from each candidate for the worst start, or from the named one.

        They are compared with equilibrium states or, if the sampler gave none, with the chains from another start.
        """
        if not state.source.converged:
            state.lower_curves = self._from_opposed_starts(state)
        elif self.settings.start == "worst":
            candidates: dict[int, Start] = dict(enumerate(state.starts))
            if self.space.opposites_mix_alike:
                del candidates[1]  # the opposite of the first
            last_step = self._last_step_from_worst(state)
            state.lower_curves = self._against_equilibrium(state, candidates, last_step)
            search = state.search
            if search and (search.too_slow or state.metastable) and (slow_mode := search.bounds(self.setup)):
                # Each curve ends once its chains have settled in a phase, where the slow mode gives nearly as much.
                in_a_phase = max(float(bound.at(np.array(0))) for bound in slow_mode)
                for curve in state.lower_curves:
                    curve.known_limit = in_a_phase + USUAL_MARGIN
        else:
            named = {len(state.starts): self.space.named(self.settings.start)}
            state.lower_curves = self._against_equilibrium(state, named, self.setup.budget)

    def _guessed_mixing_steps(self, state: MixingState) -> float:
        """Guess the mixing time in steps, so as to choose a number of chains that can afford to run for so long.

        It is 2 + (log n)/4 relaxation times on n sites, or the whole step budget if the relaxation time is unknown.
        """
        if state.search:
            relaxation_steps = state.search.time
        else:
            relaxation_steps = math.exp(-state.log_gap) * self.setup.clock.steps_per_sweep
        if not relaxation_steps > 0:  # it is NaN
            return self.setup.budget
        return relaxation_steps * (2 + math.log(self.model.n) / 4)

    def _against_equilibrium(self, state: MixingState, starts: dict[int, Start], last_step: int) -> list[LowerCurve]:
        """Return a new lower curve for each start, whose chains are compared with equilibrium until `last_step`.

        The `starts` are keyed by their positions in `_fixed_starts`. They share the work and the risk equally.
        """
        values = np.concatenate(state.equilibrium_values, axis=1)
        risk = (1 - CROSSINGS_RISK - MODE_RISK) * self._risk / len(starts)
        steps_of_all = len(starts) * self._guessed_mixing_steps(state)
        found = []
        for index, start in starts.items():
            ensemble = ensemble_from(self.setup, start, steps_of_all, state.rng)
            used = self._statistics_used(state, start, index)
            equilibrium = EquilibriumValues.split(values[used])
            found.append(LowerCurve(ensemble, equilibrium, opposed=None, used=used, last_step=last_step, risk=risk))
        return found

    def _from_opposed_starts(self, state: MixingState) -> list[LowerCurve]:
        """Return lower curves that compare the chains from two starts, for use without equilibrium samples.

        Half the distance between two starts bounds the worse of them. For the worst start, the two extreme states are
        compared and, unless the chain is monotone, so are the deepest state and the state furthest from it. A named
        start can be bounded only if its opposite mixes alike. Otherwise the list is empty.
        """
        setup = self.setup
        pairs: dict[int, Sequence[OneState]] = {}  # keyed by the position of the first state in `_fixed_starts`
        if self.settings.start == "worst":
            pairs[0] = state.starts[:2]
            if not self.dynamics.monotone:
                deepest = state.starts[-1]
                pairs[len(state.starts) - 1] = deepest, self.space.furthest_from(deepest, state.starts)
        elif self.space.opposites_mix_alike and (named := self.space.named(self.settings.start)) is not None:
            pairs[len(state.starts)] = named, -named
        steps_of_all = 2 * len(pairs) * setup.budget
        return [
            LowerCurve(
                ensemble=ensemble_from(setup, first, steps_of_all, state.rng),
                opposed=ensemble_from(setup, second, steps_of_all, state.rng),
                equilibrium=None,
                used=self._statistics_used(state, first, index),
                last_step=setup.budget,
                risk=self._risk / len(pairs),
            )
            for index, (first, second) in pairs.items()
        ]

    def worst_starts_arrived(self, state: MixingState) -> bool:
        """Say whether the chains from the worst starts reached equilibrium, or a named start was asked for instead.

        If they did not, `max_sweeps` is too short for the slowest mode, and timing that mode would be in vain.
        """
        return self.settings.start != "worst" or state.arrived

    # The upper curves

    @cached_property
    def pair_rules(self) -> dict[str, Stepper]:
        """The couplings of two chains that can bound d(t) from above for this start, by name."""
        return pair_rules(self.dynamics, self.settings.start)

    def couple(self, state: MixingState) -> float | None:
        """Run coupled pairs of chains for one round, to bound d(t) from above. Return the work, or None at the end.

        Each coupling first runs a few pairs as a pilot, and then many if those met. If the lower curves show that the
        chain has not mixed, no coupling could bound its mixing time, and at most a brief one is run.
        """
        have_mixed = [curve.may_have_mixed(self.setup.epsilon) for curve in state.lower_curves]
        if not (state.metastable or (have_mixed and all(have_mixed))):
            return self._couple_briefly(state)
        for name, rule in self.pair_rules.items():
            coupling = state.couplings.get(name) or self._pilot(state, name)
            if coupling.met and coupling.is_pilot:
                coupling = coupling.full_run(self.setup, state.rng, by_crossings=state.metastable)
            state.couplings[name] = coupling
            if not coupling.done:
                return coupling.advance(self.setup, rule, state.rng)
        return None

    def _couple_briefly(self, state: MixingState) -> float | None:
        """Run a few bounding pairs, where the search was too slow and the lower curve was therefore cut short.

        A bounding pair encloses the chains from every start. The few that meet early still give an upper curve, by
        restarting the others. This is tried only for a monotone chain whose mixing time may lie within the budget.
        """
        setup = self.setup
        search = state.search
        rule = self.pair_rules.get("bounding")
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
        risk = self._risk / len(self.pair_rules)
        return Coupling.begin(self.setup, start, lag, PILOT_BATCHES, step_limit, risk, state.rng)
