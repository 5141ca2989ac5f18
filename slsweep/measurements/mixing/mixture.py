"""`[mixing]` of a mixture under restricted Gaussian dynamics, from its centres.

On R^d a start that is far enough away is as slow as one likes, so `worst` means the worst centre.

d(t) is the total variation from equilibrium after t steps. `step` is the variance of the noise with which the dynamics
observes the state. Along one line the chain can be discretised and solved, and across it the chain is Gaussian.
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
    """Return the measurement of a mixture's mixing: exact for one Gaussian or centres on a line, and else sampled."""
    if not settings.definition.applies_to(model):
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(0))
    known = MixtureBounds(model, settings)
    if settings.method != "sampled" and (exactly := _exact_measurement(known)):
        return exactly
    if settings.method == "exact":
        raise InputError(
            "[mixing]: method = 'exact' needs a mixture whose centres lie on one line, and are not too many or too "
            f"far apart for step = {known.step:g}; use method = 'auto'"
        )
    return SampledMixture(known, settings)


def _exact_measurement(known: MixtureBounds) -> Measurement | None:
    """Return an exact measurement with a rough forecast of its cost, or None if the mixture has none."""
    rank = known.model.span.shape[1]  # the dimension of the affine subspace that the centres span
    if rank == 0:
        return Immediate(lambda _: _one_gaussian(known), Cost(seconds=0.01))
    if rank == 1:
        # This counts the numbers that the discretised chain holds, and is infinite where they are too many.
        terms = collinear.CollinearChain(known.model, known.step).terms
        if terms < math.inf:
            return Immediate(lambda _: _on_a_line(known), Cost(seconds=0.03 + 1e-7 * terms, memory=1e8 + 40 * terms))
    return None


def _one_gaussian(known: MixtureBounds) -> Result:
    """Solve a single Gaussian in closed form. Its chain is autoregressive, with the gap step/(step + variance)."""
    model, step = known.model, known.step
    log_gap = -math.log1p(model.variance / step)
    return _exact(known, lambda steps: collinear.across(model, step, steps, model.n), log_gap)


def _on_a_line(known: MixtureBounds) -> Result:
    """Solve a mixture whose centres lie on one line, from the discretised chain along that line."""
    line = collinear.CollinearChain(known.model, known.step)

    def distance(steps: int) -> float:
        """Return d(steps), or NaN where both it and ε are smaller than the discretisation resolves."""
        found = float(line.distances(known.starts, steps).max())
        return math.nan if max(found, known.epsilon) < collinear.RESOLVED else found

    return _exact(known, distance, line.log_gap())


def _exact(known: MixtureBounds, distance: Callable[[int], float], log_gap: float) -> Result:
    """Build the result from the exact `distance` after each number of steps, and the logarithm of the exact gap.

    The status is `partial` if the gap is NaN, or if the distance becomes NaN before it has fallen to ε. The proved
    bounds then complete the curve.
    """
    clock, epsilon = known.clock, known.epsilon
    at_start = float(collinear.start_distances(known.model, known.starts).max())
    steps, (curve,) = evaluate_curves(lambda steps: (distance(steps) if steps else at_start,), clock, epsilon)
    lower = curves.lower_from_observations("exact", steps, curve)
    upper = curves.upper_from_observations("exact", steps, curve)
    stored = clock.stored_until(steps[-1])
    stored = stored[stored <= steps[-1]]
    values = known.values(lower, upper, stored) | curves.exact_relaxation(log_gap, clock, stored)
    if curve[-1] > epsilon or math.isnan(log_gap):
        return Result(Status.PARTIAL, values)
    from_exact_curve_alone = curves.bracket_values([lower], [upper], clock, stored, epsilon)
    return Result(Status.EXACT, values | curves.as_exact(from_exact_curve_alone))
