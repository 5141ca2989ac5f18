"""The state of a sampled `[mixing]` measurement of spins, and the variables and status that it ends with.

d(t) is the total variation from equilibrium after t steps, and `t_rel` is the relaxation time. A "bracket" is a lower
and an upper limit together. The "budget" is the most steps that a chain may take. A "trap" is a state that is too rare
to be seen in equilibrium, but holds a chain that starts there for long.
"""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.bounds import Bound
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.curves import CurveBound
from slsweep.measurements.mixing.exact import theorems_of
from slsweep.measurements.mixing.lower import LowerCurve
from slsweep.measurements.mixing.refit import LaggedFit
from slsweep.measurements.mixing.relaxation import (
    LARGEST_ERROR,
    ModeSeries,
    SingleSiteCheck,
    TrapTime,
    autocorrelation,
    combined,
    estimate_values,
    lower_limits,
)
from slsweep.measurements.mixing.schema import TIME_LATTICE, Mixing
from slsweep.measurements.mixing.search import ModeSearch
from slsweep.measurements.mixing.simulation import EnsembleStates
from slsweep.measurements.mixing.spins import OneState, SpinSetup
from slsweep.measurements.mixing.stationarity import StationarityTest
from slsweep.measurements.mixing.traps import EquilibriumMeans, TrapSearch
from slsweep.measurements.mixing.upper import Coupling
from slsweep.measurements.protocol import Result
from slsweep.schema.variables import Status

CROSSINGS_RISK, MODE_RISK = 0.25, 0.1
"""The parts of the lower curve's risk that go to the bounds from the search's crossings, and from the mode's decay."""
LARGEST_EXCESS = 0.06
"""Bounding pairs replace the run from the slowest start if their time, plus its error, is within this fraction of the
stationary chains' time. They then widen the error of `t_rel` to at most 3%, as the smallest such run may."""
CHANCE_OVERSHOOT = 0.05
"""A lower limit on `t_rel` that passes the upper by more than this fraction is no accident, and voids the point."""

log = logging.getLogger("slsweep")


@dataclass
class MixingState:
    """What the stages of a sampled measurement have found so far. `stages` names those that have yet to end."""

    rng: np.random.Generator
    trap_rng: np.random.Generator
    """The trap search has a stream of its own, so that it does not depend on how the shards are split."""
    source: Any
    """The run of the equilibrium sampler."""
    stages: list[str]
    log_gap: float = math.nan
    """The logarithm of the exact gap per sweep, where that is affordable."""
    draws: list[EnsembleStates] = field(default_factory=list)
    """Equilibrium states that wait to be used."""
    directions: Reals = field(default_factory=lambda: np.zeros(0))
    """The directions of the likely slow modes. Once the search has them, only the first is kept here."""
    starts: list[OneState] = field(default_factory=list)
    """The candidates for the worst start."""
    search: ModeSearch | None = None
    refit: LaggedFit | None = None
    equilibrium_values: list[NDArray[np.float32]] = field(default_factory=list)
    """The lower curves' statistics on equilibrium draws, in parts (statistic, draw, chain)."""
    lower_curves: list[LowerCurve] = field(default_factory=list)
    """The curves from the start that was asked for."""
    metastable: bool = False
    """Whether the lower curves are cut short, because the chain mixes by rare crossings between two phases."""
    couplings: dict[str, Coupling] = field(default_factory=dict)
    series: ModeSeries | None = None
    sites: SingleSiteCheck | None = None
    means: EquilibriumMeans = field(default_factory=EquilibriumMeans)
    traps: TrapSearch | None = None
    stationarity: StationarityTest | None = None

    @property
    def arrived(self) -> bool:
        """Whether the chains from the start were seen to reach equilibrium.

        Either no statistic tells them from it any more or, if they are metastable, their bounding pairs have met.
        """
        if self.metastable:
            return any(coupling.met and not coupling.is_pilot for coupling in self.couplings.values())
        return all(curve.arrived for curve in self.lower_curves)

    def time_without_traps(self, reversible: bool) -> TrapTime | None:
        """Return the time in which bounding pairs meet, if that shows that no start is a trap, and otherwise None.

        The time from stationary chains of a reversible dynamics can only be too short, and that from the pairs can
        only be too long. So where the two times agree, as they do for a chain that mixes by rare crossings between two
        phases, no mode is much slower, and a run from the slowest start is not worth its cost.
        """
        stationary = self.series and self.series.estimate
        coupling = self.couplings.get("bounding")
        meeting = coupling and coupling.meeting_time()
        if not (reversible and self.traps and stationary and meeting):
            return None
        agrees = abs(meeting.time - stationary.time) < 3 * math.hypot(meeting.noise, stationary.noise)
        is_tight = meeting.time + meeting.noise < (1 + LARGEST_EXCESS) * stationary.time
        return meeting if agrees and is_tight else None


def result_of(state: MixingState, setup: SpinSetup, settings: Mixing) -> Result:
    """Combine what the finished stages found into the stored variables and a status.

    - `unconverged`: a user's chain does not keep the measure, a lower end passes its upper end, or no lower curve ran.
    - `partial`: the brackets hold, but the sampler or the budget fell short, or `t_rel` is missing or imprecise.
    - `converged`: every stage ended by itself, and `t_rel` is exact or precise.

    Values that cannot be trusted are passed as `last`, which the store keeps apart from the results.
    """
    about_run: dict[str, Any] = {"mixing_sampler": state.source.sampler, "step_cost": setup.dynamics.step_cost}
    about_run["mixing_guarantee"] = state.source.guarantee
    if test := state.stationarity:
        about_run["stationarity_drift"] = test.drift
        if test.rejected:
            log.warning(
                "the chain '%s' does not keep the measure, so it gets no mixing time: started in equilibrium, its %s "
                "drifted by %.0f standard errors",
                *(setup.dynamics.name, test.statistic.replace("_", " "), test.drift),
            )
            return Result(Status.UNCONVERGED, about_run | {"stationarity_statistic": test.statistic}, final=True)
    theorems = theorems_of(setup.dynamics, state.log_gap)
    lower = _lower_bounds(state, setup, settings)
    upper = _upper_bounds(state, setup, theorems)
    steps = setup.clock.stored_until(_last_step(state, lower, upper, setup.epsilon))
    values = about_run | curves.bracket_values(lower, upper, setup.clock, steps, setup.epsilon)
    exact_relaxation = curves.exact_relaxation(state.log_gap, setup.clock, steps)
    values |= exact_relaxation or _relaxation_bracket(state, setup, theorems, (1 - settings.confidence) / 2)
    if curves.ends_cross(values) or not state.lower_curves:
        return Result(Status.UNCONVERGED, last=values)
    status = Status.CONVERGED if state.source.converged and not _reached_budget(state, setup) else Status.PARTIAL
    if exact_relaxation:
        return Result(status, values)
    if state.search and state.search.steps:
        values |= autocorrelation(state.search, state.series, steps)
    return _with_relaxation_time(Result(status, values), state, setup, settings.precision)


def _with_relaxation_time(curves_only: Result, state: MixingState, setup: SpinSetup, precision: float) -> Result:
    """Add the sampled relaxation time to a result. The status falls to `partial` if it is missing or imprecise.

    It is withheld, and passed as `last`, if the chains from the slowest start had not yet reached equilibrium, if it
    lies over three errors below its own lower limit, or if its error is too large.
    """
    values = curves_only.values
    if not (state.search and state.series and state.series.estimate):
        return Result(Status.PARTIAL, values)
    decay = state.traps.decay if state.traps else None
    reversible = setup.dynamics.reversible
    slowest_start = decay.estimate() if decay else state.time_without_traps(reversible)
    time, error = combined(state.search, state.series.estimate, slowest_start, reversible)
    estimate = estimate_values(time, error, values, setup.clock)
    trap_outlasted_budget = bool(decay and decay.is_clear(-1))
    missed_slower_mode = time + 3 * error < values["t_rel_lower"] * setup.clock.steps_per_sweep
    error_is_usable = 0 < error < max(LARGEST_ERROR, precision) * time
    if trap_outlasted_budget or missed_slower_mode or not error_is_usable:
        return Result(Status.PARTIAL, values, last=estimate)
    came_from_trap = time != state.series.estimate.time  # that run has a fixed size, so more sweeps would not help
    status = curves_only.status if state.series.precise or came_from_trap else Status.PARTIAL
    return Result(status, values | estimate)


def _last_step(state: MixingState, lower: list[CurveBound], upper: list[CurveBound], epsilon: float) -> float:
    """Return the step up to which curves are stored: past the limits on the mixing time and every observation."""
    ends = [bound.mixing_time(epsilon) for bound in lower]
    ends.append(min((bound.mixing_time(epsilon) for bound in upper), default=0))
    ends += [curve.steps[-1] for curve in state.lower_curves]
    ends += [max(coupling.steps, default=0) for coupling in state.couplings.values()]
    ends.append(state.series.longest_lag if state.series else 0)
    return max(end for end in ends if end < math.inf)


def _reached_budget(state: MixingState, setup: SpinSetup) -> bool:
    """Say whether any chains ran into the limit `max_sweeps`, so that a larger one might change the result.

    Chains that were not seen to reach equilibrium were cut short. Otherwise the budget is compared with the last step
    of each kind of chain: the lower curves; the coupled pairs, of which one copy runs `lag` steps ahead; and the chains
    of the searches for slow modes and for traps.
    """
    if not state.arrived:
        return True
    ends = [curve.steps[-1] for curve in state.lower_curves]
    ends += [coupling.lag + max(coupling.steps, default=0) for coupling in state.couplings.values()]
    ends.append(state.search.ensemble.due if state.search else 0)
    ends.append(state.traps.decay.ensemble.due if state.traps and state.traps.decay else 0)
    return max(ends) >= setup.budget


def _lower_bounds(state: MixingState, setup: SpinSetup, settings: Mixing) -> list[CurveBound]:
    """Collect the lower bounds on d(t): the sampled curves and, for the worst start, those of a slow mode.

    A slow mode is known from the exact gap, from its measured decay, or from a bottleneck that the search found. The
    search cuts the states in two by whether a weighted sum of the spins is above its mean, and counts the equilibrium
    chains that change sides.
    """
    found = [curves.lower_from_observations("statistic", curve.steps, curve.limits) for curve in state.lower_curves]
    if settings.start == "worst" and not math.isnan(state.log_gap):
        found.append(curves.from_slow_mode(curves.decay_rate(state.log_gap, setup.clock)))
    if settings.start == "worst" and state.search:
        found += state.search.bounds(setup)
    if settings.start == "worst" and setup.dynamics.reversible and state.series:
        least_time = state.series.lower_limit(MODE_RISK * (1 - settings.confidence) / 2)
        if least_time > 1:
            found.append(curves.from_slow_mode(-math.log1p(-1 / least_time)))
    return found


def _upper_bounds(state: MixingState, setup: SpinSetup, theorems: list[Bound]) -> list[CurveBound]:
    """Collect the upper bounds on d(t), from the theorems and from the couplings.

    A theorem that says nothing before the last time that can be stored is left out.
    """
    found = [curves.from_theorem(bound) for bound in theorems if bound.t_mix(setup.epsilon) <= TIME_LATTICE[-1]]
    return found + [bound for coupling in state.couplings.values() if (bound := coupling.bound())]


def _relaxation_bracket(state: MixingState, setup: SpinSetup, theorems: list[Bound], risk: float) -> dict[str, float]:
    """Return the best lower and upper limits on the relaxation time, in sweeps, where the gap is not known exactly.

    Lower limits come from autocorrelations and from the lower curves, and upper limits from theorems and couplings. A
    chain that is not reversible can remember for long and then forget at once, so no run bounds it from below.
    """
    lower = []
    if setup.dynamics.reversible:
        lower = lower_limits(state.search, state.series, risk)
        lower.append(state.sites.time if state.sites else 0)
        for curve in state.lower_curves:
            lower.append(curves.relaxation_from_lower_curve(setup.dynamics.model, curve.steps, curve.limits))
    upper = curves.relaxation_from_theorems(theorems)
    upper += [time for coupling in state.couplings.values() for time in coupling.relaxation_times()]
    bracket = curves.relaxation_bracket(lower, upper, setup.clock)
    # A theorem can be tight. A lower limit that passes it by chance, as one in a few hundred will, yields to it.
    if bracket["t_rel_upper"] < bracket["t_rel_lower"] < (1 + CHANCE_OVERSHOOT) * bracket["t_rel_upper"]:
        bracket["t_rel_lower"] = bracket["t_rel_upper"]
    return bracket
