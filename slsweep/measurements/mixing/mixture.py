"""The mixing time of restricted Gaussian dynamics on a mixture of Gaussians, started from its centres.

One step of the dynamics observes the state with Gaussian noise of variance `step`, and draws a new state from the
posterior. d(t) is the total variation distance from equilibrium after t steps. On R^d a start that is far enough away
is arbitrarily slow, so the start `worst` means the worst centre.

If the centres lie on one straight line, the problem can be solved without sampling. The coordinate along that line is
discretised, and the perpendicular coordinates form a Gaussian autoregressive chain.
"""

import math
from collections.abc import Callable

from slsweep.errors import InputError
from slsweep.exact import collinear
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.exact import evaluate_curves
from slsweep.measurements.mixing.mixture_bounds import MixtureBounds
from slsweep.measurements.mixing.mixture_sampled import SampledMixture
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture
from slsweep.schema.variables import Status


def plan(model: Mixture, settings: Mixing) -> Measurement:
    """Choose how to measure the mixing of a mixture: exactly where that is possible, and otherwise by sampling.

    The exact methods serve one Gaussian, or centres on a straight line. The setting `method` can force either choice,
    and "exact" raises InputError if neither exact method applies. Both choices use the proved bounds of
    `MixtureBounds`, which also holds the model, the step and the starts.
    """
    if not settings.definition.applies_to(model):
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(0))
    bounds = MixtureBounds(model, settings)
    if settings.method != "sampled" and (exact_measurement := _exact_measurement(bounds)):
        return exact_measurement
    if settings.method == "exact":
        raise InputError(
            "[mixing]: method = 'exact' needs a mixture whose centres lie on one line, and are not too many or too "
            f"far apart for step = {bounds.step:g}; use method = 'auto'"
        )
    return SampledMixture(bounds, settings)


def _exact_measurement(bounds: MixtureBounds) -> Measurement | None:
    """Return an exact measurement with a rough forecast of its cost, or None if the mixture has none."""
    rank = bounds.model.span.shape[1]  # the dimension of the affine subspace that the centres span
    if rank == 0:
        return Immediate(lambda _: _one_gaussian(bounds), Cost(seconds=0.01))
    if rank == 1:
        # `terms` is the size of the discretised chain's arrays, and is infinite if they would be too large.
        terms = collinear.CollinearChain(bounds.model, bounds.step).terms
        if terms < math.inf:
            return Immediate(lambda _: _on_a_line(bounds), Cost(seconds=0.03 + 1e-7 * terms, memory=1e8 + 40 * terms))
    return None


def _one_gaussian(bounds: MixtureBounds) -> Result:
    """Solve a single Gaussian in closed form. Its chain is autoregressive, with the gap step/(step + variance)."""
    model, step = bounds.model, bounds.step
    log_gap = -math.log1p(model.variance / step)
    return _exact(bounds, lambda steps: collinear.across(model, step, steps, model.n), log_gap)


def _on_a_line(bounds: MixtureBounds) -> Result:
    """Solve a mixture whose centres lie on one line, from the discretised chain along that line."""
    line = collinear.CollinearChain(bounds.model, bounds.step)

    def distance(steps: int) -> float:
        """Return d(steps), or NaN where both it and ε are smaller than the discretisation resolves."""
        found = float(line.distances(bounds.starts, steps).max())
        return math.nan if max(found, bounds.epsilon) < collinear.RESOLVED else found

    return _exact(bounds, distance, line.log_gap())


def _exact(bounds: MixtureBounds, distance: Callable[[int], float], log_gap: float) -> Result:
    """Build the result from the exact `distance` after each number of steps, and the logarithm of the exact gap.

    The status is `partial` if the gap is NaN, or if the distance becomes NaN before it has fallen to ε. The proved
    bounds then complete the curve.
    """
    clock, epsilon = bounds.clock, bounds.epsilon
    at_start = float(collinear.start_distances(bounds.model, bounds.starts).max())
    steps, (curve,) = evaluate_curves(lambda steps: (distance(steps) if steps else at_start,), clock, epsilon)
    lower = curves.lower_from_observations("exact", steps, curve)
    upper = curves.upper_from_observations("exact", steps, curve)
    stored = clock.stored_until(steps[-1])
    stored = stored[stored <= steps[-1]]
    values = bounds.values(lower, upper, stored) | curves.exact_relaxation(log_gap, clock, stored)
    if curve[-1] > epsilon or math.isnan(log_gap):
        return Result(Status.PARTIAL, values)
    from_exact_curve_alone = curves.bracket_values([lower], [upper], clock, stored, epsilon)
    return Result(Status.EXACT, values | curves.as_exact(from_exact_curve_alone))
