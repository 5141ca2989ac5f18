"""From the finished stages of sampled `[mixing]` to its stored variables and its status."""

import math
from typing import Any

import numpy as np

from slsweep import bounds
from slsweep.measurements.mixing import brackets
from slsweep.measurements.mixing.brackets import Limit
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.progress import Progress
from slsweep.measurements.mixing.relaxation import autocorrelation
from slsweep.measurements.mixing.runs import Bench
from slsweep.measurements.mixing.schema import TIME_LATTICE, Mixing
from slsweep.measurements.mixing.theory import Theory
from slsweep.measurements.protocol import Result
from slsweep.schema.variables import Status

# The end of a lower curve is not quite one exponential. This is the relative error allowed for that.
TAIL_BIAS = 0.1


def verdict(state: Progress, bench: Bench, theory: Theory, settings: Mixing) -> Result:
    lower, upper = _lower_limits(state, bench, settings), _upper_limits(state, bench, theory)
    ends = [*(limit.mixed for limit in lower), min((limit.mixed for limit in upper), default=0)]
    looked = [descent.steps[-1] for descent in state.descents]
    looked += [max(pairs.steps, default=0) for pairs in state.couplings.values()]
    followed = state.series.longest_lag if state.series else 0
    steps = bench.clock.filled(max(end for end in (*ends, *looked, followed) if end < math.inf))
    values = brackets.bracket_values(lower, upper, bench.clock, steps)
    values |= {"mixing_sampler": state.source.sampler, "step_cost": bench.dynamics.step_cost}
    crossed = (values["tv_lower"] > values["tv_upper"]).any() or values["t_mix_lower"] > values["t_mix_upper"]
    if crossed or not state.descents:
        return Result(Status.UNCONVERGED, last=values)
    relaxation, last, precise = _relaxation(state, bench, settings, steps)
    complete = precise and state.source.converged and not _met_budget(state, bench)
    return Result(Status.CONVERGED if complete else Status.PARTIAL, values | relaxation, last=last)


def _met_budget(state: Progress, bench: Bench) -> bool:
    """Whether any part might have gone otherwise with a larger budget."""
    if not all(descent.arrived for descent in state.descents):
        return True
    looks = [descent.steps[-1] for descent in (*state.descents, *state.probes)]
    looks += [pairs.lag + max(pairs.steps, default=0) for pairs in state.couplings.values()]
    return max(looks) >= bench.budget or bool(state.search and state.search.run.due >= bench.budget)


def _lower_limits(state: Progress, bench: Bench, settings: Mixing) -> list[Limit]:
    limits = [
        brackets.lower_from_looks("statistic", descent.steps, [gap[2] for gap in descent.gaps], bench.epsilon)
        for descent in state.descents
    ]
    if settings.start == "worst" and not math.isnan(state.log_gap):
        limits.append(brackets.from_slow_mode(brackets.decay_rate(state.log_gap, bench.clock), bench.epsilon))
    if settings.start == "worst" and (search := state.search) and math.isfinite(search.slow_rate):
        limits.append(brackets.from_slow_mode(search.slow_rate, bench.epsilon, search.steps[-1], search.height))
    return limits


def _upper_limits(state: Progress, bench: Bench, theory: Theory) -> list[Limit]:
    """A theorem that says nothing before the time lattice ends is left out."""
    theorems = list(theory.theorems())
    if not math.isnan(state.log_gap):
        theorems.append(bounds.from_gap(bench.dynamics.model, math.exp(state.log_gap), bench.clock.steps_per_sweep))
    theorems = [bound for bound in theorems if bound.t_mix(bench.epsilon) <= TIME_LATTICE[-1]]
    coupled = (pairs.limit(bench.epsilon) for pairs in state.couplings.values())
    return [*brackets.from_theorems(theorems, bench.epsilon), *(limit for limit in coupled if limit)]


def _relaxation(
    state: Progress, bench: Bench, settings: Mixing, steps: Reals
) -> tuple[dict[str, Any], dict[str, Any], bool]:
    """The variables to store, those kept only for diagnosis, and whether `t_rel` reached its precision."""
    if not math.isnan(state.log_gap):
        return brackets.exact_relaxation(state.log_gap, bench.clock, steps), {}, True
    search, series, values = state.search, state.series, {}
    if search and search.steps:
        values = dict(
            zip(("autocorrelation", "autocorrelation_err"), autocorrelation(search, series, steps), strict=True)
        )
    stationary = series.estimate if series and series.estimate else (math.nan, math.nan)
    usable = 0 < stationary[1] < 0.2 * stationary[0]
    worst = state.descents if settings.start == "worst" else state.probes
    tails = [descent.tail_time() for descent in worst] if all(descent.arrived for descent in worst) else []
    explained = (1 + TAIL_BIAS) * stationary[0] if usable else 0
    slower = [(time, error) for time, error in tails if time - 3 * error > explained]
    if slower:
        time, error = max(slower)
        time, error, usable, precise = time + 0.5, math.hypot(error, TAIL_BIAS * time), True, False
    else:
        (time, error), precise = stationary, bool(series and series.precise)
    found = _times(time, error, bench)
    if not (usable or precise) or (state.recall and state.recall.time > time + 3 * error):
        return values, found, False
    return values | found, {}, precise


def _times(steps: float, error: float, bench: Bench) -> dict[str, float]:
    t_rel = steps / bench.clock.steps_per_sweep
    return {"t_rel": t_rel, "t_rel_err": error / bench.clock.steps_per_sweep, "log_t_rel": float(np.log(t_rel))}
