"""The state of a sampled `[mixing]` measurement of spins, and the variables and status that it ends with."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep import bounds
from slsweep.exact.enumeration import Reals
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.curves import CurveBound
from slsweep.measurements.mixing.lower import LowerCurve
from slsweep.measurements.mixing.relaxation import ModeSeries, SingleSiteCheck, autocorrelation
from slsweep.measurements.mixing.schema import TIME_LATTICE, Mixing
from slsweep.measurements.mixing.search import ModeSearch
from slsweep.measurements.mixing.simulation import States
from slsweep.measurements.mixing.spins import OneState, SpinSetup
from slsweep.measurements.mixing.upper import Coupling
from slsweep.measurements.protocol import Result
from slsweep.schema.variables import Status

# The end of a lower curve is not quite one exponential. This is the relative error allowed for that.
TAIL_BIAS = 0.1


@dataclass
class MixingState:
    """What the stages of a sampled measurement have found so far. `stages` names those that have yet to end."""

    rng: np.random.Generator
    source: Any
    """The run of the equilibrium sampler."""
    stages: list[str]
    log_gap: float = math.nan
    """The logarithm of the exact gap per sweep, where that is affordable."""
    draws: list[States] = field(default_factory=list)
    """Equilibrium states that wait to be used."""
    directions: Reals = field(default_factory=lambda: np.zeros(0))
    """The directions of the likely slow modes. Once the search has them, only the first is kept here."""
    starts: list[OneState] = field(default_factory=list)
    """The candidates for the worst start."""
    search: ModeSearch | None = None
    equilibrium_values: list[NDArray[np.float32]] = field(default_factory=list)
    """The lower curves' statistics on equilibrium draws, in parts (statistic, draw, chain)."""
    lower_curves: list[LowerCurve] = field(default_factory=list)
    """The curves from the start that was asked for."""
    worst_curves: list[LowerCurve] = field(default_factory=list)
    """Where another start was asked for, the curves from the worst starts, which show traps that equilibrium avoids."""
    couplings: dict[str, Coupling] = field(default_factory=dict)
    series: ModeSeries | None = None
    sites: SingleSiteCheck | None = None


def result_of(state: MixingState, setup: SpinSetup, settings: Mixing) -> Result:
    """Combine what the finished stages found."""
    lower = _lower_bounds(state, setup, settings)
    upper = _upper_bounds(state, setup)
    steps = setup.clock.stored_until(_last_step(state, lower, upper, setup.epsilon))
    values = curves.bracket_values(lower, upper, setup.clock, steps, setup.epsilon)
    values |= {"mixing_sampler": state.source.sampler, "step_cost": setup.dynamics.step_cost}
    if curves.ends_cross(values) or not state.lower_curves:
        return Result(Status.UNCONVERGED, last=values)
    relaxation, last, precise = _relaxation(state, setup, settings, steps)
    complete = precise and state.source.converged and not _met_budget(state, setup)
    return Result(Status.CONVERGED if complete else Status.PARTIAL, values | relaxation, last=last)


def _last_step(state: MixingState, lower: list[CurveBound], upper: list[CurveBound], epsilon: float) -> float:
    """Return how far the curves are stored: to both ends of the mixing time, and to every step that was observed."""
    ends = [bound.mixing_time(epsilon) for bound in lower]
    ends.append(min((bound.mixing_time(epsilon) for bound in upper), default=0))
    ends += [curve.steps[-1] for curve in state.lower_curves]
    ends += [max(coupling.steps, default=0) for coupling in state.couplings.values()]
    ends.append(state.series.longest_lag if state.series else 0)
    return max(end for end in ends if end < math.inf)


def _met_budget(state: MixingState, setup: SpinSetup) -> bool:
    """Whether any part might have gone otherwise with a larger budget."""
    if not all(curve.arrived for curve in state.lower_curves):
        return True
    ends = [curve.steps[-1] for curve in (*state.lower_curves, *state.worst_curves)]
    ends += [coupling.lag + max(coupling.steps, default=0) for coupling in state.couplings.values()]
    ends.append(state.search.ensemble.due if state.search else 0)
    return max(ends) >= setup.budget


def _lower_bounds(state: MixingState, setup: SpinSetup, settings: Mixing) -> list[CurveBound]:
    found = [curve.bound() for curve in state.lower_curves]
    if settings.start == "worst" and not math.isnan(state.log_gap):
        found.append(curves.from_slow_mode(curves.decay_rate(state.log_gap, setup.clock)))
    if settings.start == "worst" and state.search and (from_crossings := state.search.bound()):
        found.append(from_crossings)
    return found


def _upper_bounds(state: MixingState, setup: SpinSetup) -> list[CurveBound]:
    """A theorem that says nothing before the time lattice ends is left out."""
    theorems = setup.dynamics.theorems()
    if not math.isnan(state.log_gap):
        theorems.append(bounds.from_gap(setup.dynamics.model, math.exp(state.log_gap), setup.clock.steps_per_sweep))
    found = [curves.from_theorem(bound) for bound in theorems if bound.t_mix(setup.epsilon) <= TIME_LATTICE[-1]]
    return found + [bound for coupling in state.couplings.values() if (bound := coupling.bound())]


def _relaxation(
    state: MixingState, setup: SpinSetup, settings: Mixing, steps: Reals
) -> tuple[dict[str, Any], dict[str, Any], bool]:
    """Return the variables to store, those kept only for diagnosis, and whether `t_rel` reached its precision."""
    if not math.isnan(state.log_gap):
        return curves.exact_relaxation(state.log_gap, setup.clock, steps), {}, True
    search, series = state.search, state.series
    values: dict[str, Any] = autocorrelation(search, series, steps) if search and search.steps else {}
    time, error = series.estimate if series and series.estimate else (math.nan, math.nan)
    precise = bool(series and series.precise)
    usable = 0 < error < 0.2 * time
    worst = state.lower_curves if settings.start == "worst" else state.worst_curves
    tails = [curve.tail_time() for curve in worst] if all(curve.arrived for curve in worst) else []
    explained = (1 + TAIL_BIAS) * time if usable else 0
    slower = [(tail, tail_error) for tail, tail_error in tails if tail - 3 * tail_error > explained]
    if slower:
        time, error = max(slower)
        time, error, usable, precise = time + 0.5, math.hypot(error, TAIL_BIAS * time), True, False
    t_rel = time / setup.clock.steps_per_sweep
    found = {"t_rel": t_rel, "t_rel_err": error / setup.clock.steps_per_sweep, "log_t_rel": float(np.log(t_rel))}
    if not (usable or precise) or (state.sites and state.sites.time > time + 3 * error):
        return values, found, False
    return values | found, {}, precise
