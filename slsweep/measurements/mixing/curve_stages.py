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
from slsweep.measurements.mixing.lower import EquilibriumValues, LowerCurve, ensemble_from, evaluated
from slsweep.measurements.mixing.result import MixingState
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.simulation import MOST_CHAINS, ROUND_WORK, States, Stepper
from slsweep.measurements.mixing.spins import SHARED_STATISTICS, SOURCE_LANES, OneState, SpinSetup, Start, Statistic
from slsweep.measurements.mixing.upper import PILOT_BATCHES, Coupling, fewest_batches, pair_rules

PILOT_LENGTH = 16
"""Where nothing says that pairs must meet, a pilot run gets this many times the steps that the lower curve took."""
CROSSINGS_RISK = 0.25
"""The part of the lower curve's risk that goes to the bound from the search's crossings."""
OPENING_SWEEPS = 1024
"""The sweeps for which a lower curve is followed where an exact gap shows that it outlasts the budget."""
FEWEST_DRAWS = 32
"""The fewest draws from each of the sampler's chains against which a lower curve is tested."""


class CurveStages:
    """Each stage does a little work on the state and returns how much, or returns None once it has ended."""

    def __init__(self, setup: SpinSetup, settings: Mixing) -> None:
        self.setup = setup
        self.dynamics = setup.dynamics
        self.model = setup.dynamics.model
        self.space = setup.space
        self.settings = settings
        self._risk = (1 - settings.confidence) / 2  # for each end of the bracket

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

    def keep_equilibrium_values(self, state: MixingState, draws: States) -> None:
        state.equilibrium_values.append(np.array([evaluated(f, draws) for f in self._statistics(state)]))

    def draw_equilibrium_values(self, state: MixingState) -> float | None:
        """Draw the equilibrium states with which the lower curves are compared, and keep only their statistics.

        Drawing takes about one round, but gives not far more states than a lower curve has chains. A point that is
        known to be too slow for its budget gets only the fewest.
        """
        most = min(2 * MOST_CHAINS // SOURCE_LANES, max(256, self.model.n))
        too_slow = state.search and state.search.too_slow
        affordable = int(min(self.setup.chain_share * self.space.draws_a_round(state.source), most))
        wanted = FEWEST_DRAWS if too_slow else max(affordable, FEWEST_DRAWS)
        missing = wanted - sum(part.shape[1] for part in state.equilibrium_values)
        if not (state.source.converged and missing > 0):
            return None
        draws, work = self.space.draw(state.source, missing)
        self.keep_equilibrium_values(state, draws)
        return work

    def follow_lower_curves(self, state: MixingState) -> float | None:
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
        if self.space.opposites_mix_alike:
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
        elif self.space.opposites_mix_alike and (named := self.space.named(asked)) is not None:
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

    def worst_starts_arrived(self, state: MixingState) -> bool:
        """Whether the curves from the worst starts arrived, or a named start was asked for.

        If they did not, the budget is too short for the slowest mode, and following it would be in vain.
        """
        return self.settings.start != "worst" or all(curve.arrived for curve in state.lower_curves)

    # The upper curves

    @cached_property
    def pair_rules(self) -> dict[str, Stepper]:
        return pair_rules(self.dynamics, self.settings.start)

    def couple(self, state: MixingState) -> float | None:
        """Advance the first coupling that is not done: its pilot, and then a full run if the pilot's pairs met.

        Unless every lower curve has arrived or fallen to ε, no coupling could bound the mixing time, and at most a
        brief one is run.
        """
        if not (state.lower_curves and all(curve.may_have_mixed(self.setup.epsilon) for curve in state.lower_curves)):
            return self._couple_briefly(state)
        for name, rule in self.pair_rules.items():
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
        setup, search, rule = self.setup, state.search, self.pair_rules.get("bounding")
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
