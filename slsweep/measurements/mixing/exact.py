"""`[mixing]` without sampling: from a transition operator, or from the magnetisation of the Curie–Weiss model."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.special import gammaln

from slsweep import bounds, exact
from slsweep.chains.packed import pack, unpack
from slsweep.chains.starts import feasible_part, named_state
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.curves import TOLERANCE, MagnetizationCurve, total_variation
from slsweep.limits import EXACT_MAGNETIZATION_CURVE_SITES
from slsweep.measurements.mixing import brackets
from slsweep.measurements.mixing.clock import Clock, Reals
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Result
from slsweep.models import Ising, SpinModel
from slsweep.schema.variables import Status

Curves = Callable[[int], tuple[float, ...]]

# A curve is followed until it is this fraction of ε.
TAIL = 0.004
LARGEST_STEPS = 2**1000
LARGE_MAGNETIZATION_WORK = 1.5e10


def start_law(model: SpinModel, start: str) -> Reals:
    if start != "random":
        return exact.point_law(named_state(model, start))
    proposed = pack(exact.states(model, np.arange(max(64, 1 << model.n)) % (1 << model.n)))
    kept = unpack(feasible_part(model, proposed[None])[0], model.values)
    return np.bincount(exact.state_numbers(kept), minlength=1 << model.n) / len(kept)


def from_transition(model: SpinModel, transition: exact.Transition, settings: Mixing) -> Result:
    if np.isnan(transition.stationary).any():
        return Result(Status.UNCONVERGED)
    clock = Clock(transition.steps_per_sweep, settings.times)
    distance = exact.distances(transition, None if settings.start == "worst" else start_law(model, settings.start))
    steps, (values,) = trace(lambda steps: (distance(steps),), clock, settings.epsilon)
    gap = exact.gap_of(transition)
    return _result(model, settings, clock, math.log(gap), steps, values, values)


def from_magnetization(model: Ising, settings: Mixing) -> Result:
    """From the worst start, the two ends give the lower curve, and their mean number of disagreements the upper."""
    chain, n, clock = Magnetization(model), model.n, Clock(model.n, settings.times)
    log_gap = chain.log_gap()
    if math.isnan(log_gap):
        return Result(Status.UNCONVERGED)
    work = math.inf if n <= EXACT_MAGNETIZATION_CURVE_SITES else LARGE_MAGNETIZATION_WORK
    binomial = np.exp(gammaln(n + 1) - gammaln(chain.plus + 1) - gammaln(n - chain.plus + 1) - n * math.log(2))
    laws = {"plus": 1.0 * (chain.plus == n), "minus": 1.0 * (chain.plus == 0), "random": binomial / binomial.sum()}
    curves = {start: MagnetizationCurve(chain, law, log_gap, work) for start, law in laws.items()}

    symmetric = model.flip_symmetric

    def from_both_ends(steps: int) -> tuple[float, float]:
        top = curves["plus"].excess(steps)
        bottom = top[::-1] if symmetric else curves["minus"].excess(steps)
        disagreements = float(chain.plus @ (top - bottom)) + 4 * TOLERANCE * n
        return float(np.maximum(total_variation(top), total_variation(bottom))), min(disagreements, 1.0)

    if settings.start != "worst":
        steps, (lower,) = trace(lambda steps: (curves[settings.start](steps),), clock, settings.epsilon)
        return _result(model, settings, clock, log_gap, steps, lower, lower)
    steps, (lower, upper) = trace(from_both_ends, clock, settings.epsilon, floor=8 * TOLERANCE * n)
    return _result(model, settings, clock, log_gap, steps, lower, upper)


def trace(curves: Curves, clock: Clock, epsilon: float, floor: float = 0) -> tuple[Reals, Reals]:
    """Falling curves at the stored times that they need, and on both sides of the step where each reaches ε."""
    look, before, last = cache(curves), 0, clock.stored[-1]
    seen: set[int] = set()
    for steps in _stored_then_doubled(clock):
        if math.isnan(sum(look(steps))):
            break
        seen.add(steps)
        for curve, value in enumerate(look(steps)):
            low, high = before, steps
            while value <= epsilon < look(before)[curve] and high - low > max(1, high >> 40):
                seen.add(middle := (low + high) // 2)
                low, high = (low, middle) if look(middle)[curve] <= epsilon else (middle, high)
        enough = max(epsilon, floor) if steps >= last else -1 if clock.times else max(TAIL * epsilon, floor)
        if max(look(before := steps)) <= enough:
            break
    known = sorted(steps for steps in seen if not math.isnan(sum(look(steps))))
    return np.array(known, np.float64), np.array([look(steps) for steps in known]).T


def _stored_then_doubled(clock: Clock) -> Iterator[int]:
    steps = 0
    yield steps
    for steps in map(int, np.unique(clock.stored)):
        yield steps
    while steps < LARGEST_STEPS:
        steps = 2 * steps + 1
        yield steps


def _ends_are_slowest(model: SpinModel, settings: Mixing) -> bool:
    """Whether the slowest mode is as large as it gets at both all-plus and all-minus."""
    return settings.dynamics[0] == "glauber" and exact.by_magnetization(model) and model.flip_symmetric


def _result(
    model: SpinModel, settings: Mixing, clock: Clock, log_gap: float, steps: Reals, lower: Reals, upper: Reals
) -> Result:
    """A curve that went out of reach, or that is only bracketed, is completed by what the gap proves."""
    epsilon, bracketed = settings.epsilon, upper is not lower
    reached = upper[-1] <= epsilon and (not clock.times or steps[-1] >= clock.stored[-1])
    below = [brackets.lower_from_looks("exact", steps, lower, epsilon)]
    above = [brackets.upper_from_looks("theorem" if bracketed else "exact", steps, upper, epsilon)]
    if (bracketed or not reached) and not math.isnan(log_gap):
        proved = [bounds.from_gap(model, math.exp(log_gap), clock.steps_per_sweep)]
        proved += bounds.theorems(model).values() if settings.dynamics[0] == "glauber" else ()
        above += brackets.from_theorems(proved, epsilon)
        if settings.start == "worst" or (settings.start != "random" and _ends_are_slowest(model, settings)):
            below.append(brackets.from_slow_mode(brackets.decay_rate(log_gap, clock), epsilon))
    filled = clock.filled(max(steps[-1], *(limit.mixed for limit in below)))
    filled = filled[filled <= steps[-1]] if reached and not bracketed else filled
    values = brackets.bracket_values(below, above, clock, filled) | brackets.exact_relaxation(log_gap, clock, filled)
    if not reached or math.isnan(log_gap):
        return Result(Status.PARTIAL, values)
    if bracketed:
        return Result(Status.CONVERGED, values)
    values |= {"tv_lower": values["tv_upper"], "t_mix_lower": values["t_mix_upper"]}
    values |= {"t_mix_lower_source": "exact", "t_mix_upper_source": "exact"}
    values["tv_upper_source"][:] = brackets.UPPER_SOURCES.index("exact")
    return Result(Status.EXACT, values)
