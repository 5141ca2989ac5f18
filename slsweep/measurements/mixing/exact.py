"""`[mixing]` without sampling: from a transition operator, or from the magnetisation of the Curie–Weiss model.

d(t) is the total variation from equilibrium after t steps, and the mixing time is the first t at which d(t) ≤ ε. The
"gap" is the absolute spectral gap per sweep, whose reciprocal is the relaxation time. It is passed as `log_gap`, since
it can underflow, and is NaN where it is unknown. `auto` is the default `method`.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaln

from slsweep import bounds, exact
from slsweep.aliases import Reals
from slsweep.chains import Dynamics
from slsweep.chains.packed import pack, unpack
from slsweep.chains.starts import feasible_part, named_state
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.curves import TOLERANCE, MagnetizationCurve, total_variation
from slsweep.exact.enumeration import with_bounded_fields
from slsweep.limits import EXACT_GAP_SITES, EXACT_MAGNETIZATION_CURVE_SITES, EXACT_NAMED_CURVE_SITES
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.curves import Clock
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Result
from slsweep.models import SpinModel
from slsweep.schema.variables import Status

Distances = Callable[[int], tuple[float, ...]]
"""One or more curves that never rise, as a function of the steps. NaN means that the step is too costly to reach."""

TAIL = 0.004
"""A curve is stored until it has fallen to this fraction of ε. For the default ε, that is a distance of 0.001."""
LARGEST_STEPS = 2**1000
"""No curve is followed further, since a double could soon not hold the time."""
LARGE_MAGNETIZATION_WORK = 1.5e10
"""The limit on the steps times the occupied magnetisations, for Curie–Weiss models that are too large to finish."""
# The default method is exact for Glauber dynamics on up to `QUICK_GLAUBER_SITES` sites, and for any other chain whose
# transition operator is forecast to take at most `QUICK_SECONDS`.
QUICK_GLAUBER_SITES = 16
QUICK_SECONDS = 10
MOST_SPLIT_SITES = 4096
"""A larger model is not split into its components, since each costs a millisecond however small it is."""


def has_transition(dynamics: Dynamics, quickly: bool) -> bool:
    """Say whether the transition matrix on all 2ⁿ states can be computed, or with `quickly`, within a few seconds."""
    if dynamics.is_glauber:
        return dynamics.model.n <= (QUICK_GLAUBER_SITES if quickly else EXACT_NAMED_CURVE_SITES)
    return dynamics.transition_seconds <= QUICK_SECONDS if quickly else math.isfinite(dynamics.transition_seconds)


def affordable_log_gap(dynamics: Dynamics) -> float:
    """Return the logarithm of the exact absolute gap per sweep, or NaN where that would take too long.

    Glauber dynamics is solved on each connected component. Any other chain needs its whole transition operator.
    """
    if dynamics.is_glauber:
        components = _small_components(dynamics.model)
        if components is None:
            return math.nan
        gaps = [exact.gap(component) for component in components]
        return float(np.log(np.min([1.0, *gaps])))  # an isolated site has the gap 1
    if not has_transition(dynamics, quickly=True):
        return math.nan
    return math.log(exact.absolute_gap_of(dynamics.transition()))


def _small_components(model: SpinModel) -> list[SpinModel] | None:
    """Return the model on each connected component that has an edge, or None if their gaps are not affordable.

    The gap of Glauber dynamics per sweep is the smallest of theirs. That of a lone site is 1, and none is larger.
    """
    if model.n <= EXACT_GAP_SITES // 2:  # solving it whole is quicker than splitting it
        return [model]
    if model.network.max_degree >= EXACT_GAP_SITES or model.n > MOST_SPLIT_SITES:
        return None
    _, component_of_site = connected_components(model.network.csr, directed=False)
    sizes = np.bincount(component_of_site)
    # Together they may have twice as many states as the largest single model whose gap is computed.
    if sizes.max() > EXACT_GAP_SITES or (2.0**sizes).sum() > 2 * 2**EXACT_GAP_SITES:
        return None
    # A component is cut out by pinning all the other sites. They are not its neighbours, so any values will do.
    pinned_values = np.full(model.n, model.values[0], np.int8)
    return [model.pinned(component_of_site != each, pinned_values)[0] for each in np.flatnonzero(sizes > 1)]


def theorems_of(dynamics: Dynamics, log_gap: float) -> list[bounds.Bound]:
    """Return the proved upper bounds on the distance from equilibrium under this dynamics.

    `log_gap` is the logarithm of its exact spectral gap per sweep, or NaN. For a reversible chain that gives one more
    bound.
    """
    if math.isnan(log_gap) or not dynamics.reversible:
        return dynamics.theorems()
    return [*dynamics.theorems(), bounds.from_gap(dynamics.model, math.exp(log_gap), dynamics.steps_per_sweep)]


def start_law(model: SpinModel, start: str) -> Reals:
    """Return the law of a named start over all 2ⁿ states, as sampled chains would draw it.

    The `random` start proposes a uniform state, and the hardcore model then empties the neighbours that clash. So its
    law is found by putting every state through that rule once, and counting the outcomes.
    """
    if start != "random":
        return exact.point_law(named_state(model, start))
    count = 2**model.n
    state_numbers = np.arange(max(64, count)) % count  # packing needs 64 states, so a tiny model repeats its own
    proposed = pack(exact.states(model, state_numbers))
    (feasible,) = feasible_part(model, proposed[None])
    outcomes = exact.state_numbers(unpack(feasible, model.values))
    return np.bincount(outcomes, minlength=count) / len(outcomes)


def from_transition(dynamics: Dynamics, transition: exact.Transition, settings: Mixing) -> Result:
    """Compute the exact distance from equilibrium d(t), mixing time and gap, from a chain's transition operator.

    The status is `unconverged` if the operator's stationary law could not be computed.
    """
    if np.isnan(transition.stationary).any():
        return Result(Status.UNCONVERGED)
    clock = Clock(transition.steps_per_sweep, settings.times)
    law = None if settings.start == "worst" else start_law(dynamics.model, settings.start)
    distance = exact.distances(transition, law)
    steps, (values,) = evaluate_curves(lambda steps: (distance(steps),), clock, settings.epsilon)
    log_gap = math.log(exact.absolute_gap_of(transition))
    return _result(dynamics, settings, clock, log_gap, steps, lower=values, upper=values)


def from_magnetization(dynamics: Dynamics, settings: Mixing) -> Result:
    """Compute the whole result for Glauber dynamics on the Curie–Weiss model, from the number of plus spins.

    A named start has an exact curve. For the worst start, the worse of all-plus and all-minus gives the lower curve.
    Their mean number of disagreements under the monotone coupling gives the upper one.
    """
    model: Any = dynamics.model
    n = model.n
    chain = Magnetization(with_bounded_fields(model))
    clock = Clock(steps_per_sweep=n, times=settings.times)
    log_gap = chain.log_gap()
    if math.isnan(log_gap):
        return Result(Status.UNCONVERGED)
    work = math.inf if n <= EXACT_MAGNETIZATION_CURVE_SITES else LARGE_MAGNETIZATION_WORK
    # Each start is a law of the number of plus spins, whose values 0 to n are `chain.plus`.
    binomial = np.exp(gammaln(n + 1) - gammaln(chain.plus + 1) - gammaln(n - chain.plus + 1) - n * math.log(2))
    laws = {"plus": 1.0 * (chain.plus == n), "minus": 1.0 * (chain.plus == 0), "random": binomial / binomial.sum()}
    from_start = {start: MagnetizationCurve(chain, law, log_gap, work) for start, law in laws.items()}

    if settings.start != "worst":
        steps, (values,) = evaluate_curves(lambda steps: (from_start[settings.start](steps),), clock, settings.epsilon)
        return _result(dynamics, settings, clock, log_gap, steps, values, values)

    symmetric = model.flip_symmetric
    rounding = 4 * TOLERANCE * n  # each of the two laws is off by at most 2·TOLERANCE in the sum of its entries

    def from_both_ends(steps: int) -> tuple[float, float]:
        """Return a lower and an upper bound on the worst start's d(steps), from all-plus and all-minus.

        `top` and `bottom` are their laws less the stationary law. Under the monotone coupling, the mean number of sites
        at which they differ is the difference of their mean numbers of plus spins.
        """
        top = from_start["plus"].excess(steps)
        bottom = top[::-1] if symmetric else from_start["minus"].excess(steps)
        disagreements = float(chain.plus @ (top - bottom)) + rounding
        return float(np.maximum(total_variation(top), total_variation(bottom))), min(disagreements, 1.0)

    steps, (lower, upper) = evaluate_curves(from_both_ends, clock, settings.epsilon, floor=2 * rounding)
    return _result(dynamics, settings, clock, log_gap, steps, lower, upper)


def evaluate_curves(distances: Distances, clock: Clock, epsilon: float, floor: float = 0) -> tuple[Reals, Reals]:
    """Evaluate falling curves d(t) at the stored times, and on both sides of the step where each reaches ε.

    The stored times are those at which the results report d(t), and `clock.stored` holds them in steps. The steps at
    which the curves reach the `CUTOFF_DISTANCES` are found too. Returns all the steps, and the values as (curve, step).
    The evaluation ends at a NaN, or once the curves are low enough. `floor` is their rounding error, below which they
    are not expected to fall.
    """
    at = cache(distances)
    evaluated: set[int] = set()
    levels = {epsilon, *curves.CUTOFF_DISTANCES}
    previous = 0
    for steps in _stored_then_doubled(clock):
        if math.isnan(sum(at(steps))):
            break
        evaluated.add(steps)
        for curve_index, level in product(range(len(at(steps))), sorted(levels, reverse=True)):
            if at(steps)[curve_index] <= level < at(previous)[curve_index]:
                evaluated.update(_bisect(at, curve_index, level, previous, steps))
        previous = steps

        if steps >= clock.stored[-1]:  # only the mixing times remain to be found
            low_enough = max(min(levels), floor)
        elif clock.times:  # every time that the user listed is evaluated
            low_enough = -math.inf
        else:
            low_enough = max(TAIL * epsilon, floor)
        if max(at(steps)) <= low_enough:
            break
    known = sorted(steps for steps in evaluated if not math.isnan(sum(at(steps))))
    return np.array(known, np.float64), np.array([at(steps) for steps in known]).T


def _bisect(distances: Distances, curve_index: int, level: float, before: int, after: int) -> Iterator[int]:
    """Bisect for the first step at which one curve has fallen to `level`, and yield every step that is tried.

    The curve is `distances(step)[curve_index]`. It is above `level` at the step `before`, and at or below it at
    `after`. The caller keeps all the steps tried as points of the curve, and later reads the mixing time from them.
    The search ends at adjacent steps or, for huge times, when the two agree to 40 bits, which is 12 digits.
    """
    while after - before > max(1, after >> 40):
        middle = (before + after) // 2
        yield middle
        if distances(middle)[curve_index] <= level:
            after = middle
        else:
            before = middle


def _stored_then_doubled(clock: Clock) -> Iterator[int]:
    """Yield step 0, then the steps of the stored times, and then steps that keep doubling up to `LARGEST_STEPS`."""
    steps = 0
    yield steps
    for steps in map(int, np.unique(clock.stored)):
        yield steps
    while steps < LARGEST_STEPS:
        steps = 2 * steps + 1
        yield steps


def _ends_are_slowest(dynamics: Dynamics) -> bool:
    """Whether the slowest mode has its largest size at both all-plus and all-minus.

    The lower bound d(t) ≥ |λ|ᵗ/2 holds for the start at which the mode is largest, and so then for these two.
    """
    return dynamics.is_glauber and exact.by_magnetization(dynamics.model) and dynamics.model.flip_symmetric


def _result(
    dynamics: Dynamics, settings: Mixing, clock: Clock, log_gap: float, steps: Reals, lower: Reals, upper: Reals
) -> Result:
    """Turn a `lower` and an `upper` curve at these `steps` into the stored variables and a status.

    Where d(t) is exact, the two are the same array. Where they only bracket it, or where they could not be followed far
    enough, the bounds that the gap and the theorems give are added.

    The status is `partial` if the upper curve stopped before ε or before the last listed time, or if the gap is
    unknown. Otherwise it is `exact` for one curve, and `converged` for a bracket.
    """
    epsilon = settings.epsilon
    bracketed = upper is not lower
    reached_listed_times = not clock.times or steps[-1] >= clock.stored[-1]
    finished = upper[-1] <= epsilon and reached_listed_times
    below = [curves.lower_from_observations("exact", steps, lower)]
    above = [curves.upper_from_observations("theorem" if bracketed else "exact", steps, upper)]
    if (bracketed or not finished) and not math.isnan(log_gap):
        above += map(curves.from_theorem, theorems_of(dynamics, log_gap))
        if settings.start == "worst" or (settings.start != "random" and _ends_are_slowest(dynamics)):
            below.append(curves.from_slow_mode(curves.decay_rate(log_gap, clock)))
    t_mix_lower = max(bound.mixing_time(epsilon) for bound in below)
    stored = clock.stored_until(max(steps[-1], t_mix_lower))
    if finished and not bracketed:
        stored = stored[stored <= steps[-1]]
    values = curves.bracket_values(below, above, clock, stored, epsilon)
    values |= curves.exact_relaxation(log_gap, clock, stored)
    if math.isnan(log_gap):
        at_least = [curves.relaxation_from_lower_curve(dynamics.model, steps, lower)] if dynamics.reversible else []
        values |= curves.relaxation_bracket(at_least, curves.relaxation_from_theorems(dynamics.theorems()), clock)
    if not finished or math.isnan(log_gap):
        return Result(Status.PARTIAL, values)
    return Result(Status.CONVERGED, values) if bracketed else Result(Status.EXACT, curves.as_exact(values))
