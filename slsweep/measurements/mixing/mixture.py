"""`[mixing]` of a mixture under restricted Gaussian dynamics, from its centres.

On R^d a start that is far enough away is as slow as one likes, so `worst` means the worst centre.
"""

import math
from collections.abc import Callable

from slsweep.errors import InputError
from slsweep.exact import collinear
from slsweep.measurements.mixing import brackets
from slsweep.measurements.mixing.exact import trace
from slsweep.measurements.mixing.mixture_bounds import Proofs
from slsweep.measurements.mixing.mixture_sampled import SampledMixture
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import Mixture
from slsweep.schema.variables import Status


def _exact(proofs: Proofs, distance: Callable[[int], float], log_gap: float) -> Result:
    """A curve that goes out of reach is completed by the theorems."""
    clock, epsilon = proofs.clock, proofs.epsilon
    first = float(collinear.start_distances(proofs.model, proofs.starts).max())
    steps, (curve,) = trace(lambda steps: (distance(steps) if steps else first,), clock, epsilon)
    lower = [brackets.lower_from_looks("exact", steps, curve, epsilon)]
    upper = [brackets.upper_from_looks("exact", steps, curve, epsilon)]
    reached, filled = curve[-1] <= epsilon and not math.isnan(log_gap), clock.filled(steps[-1])
    filled = filled[filled <= steps[-1]]
    values = proofs.values(lower, upper, filled) | brackets.exact_relaxation(log_gap, clock, filled)
    if reached:
        values |= brackets.bracket_values(upper, upper, clock, filled)
        values["tv_upper_source"][:] = brackets.UPPER_SOURCES.index("exact")
        values["t_mix_lower_source"] = "exact"
    return Result(Status.EXACT if reached else Status.PARTIAL, values)


def _one_gaussian(proofs: Proofs) -> Result:
    model, step = proofs.model, proofs.step
    return _exact(
        proofs, lambda steps: collinear.across(model, step, steps, model.n), -math.log1p(model.variance / step)
    )


def _on_a_line(proofs: Proofs) -> Result:
    line = collinear.Line(proofs.model, proofs.step)

    def distance(steps: int) -> float:
        found = float(line.distances(proofs.starts, steps).max())
        return math.nan if max(found, proofs.epsilon) < collinear.RESOLVED else found

    return _exact(proofs, distance, line.log_gap())


def plan(model: Mixture, settings: Mixing) -> Measurement:
    if settings.dynamics[0] != "restricted_gaussian":
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(0))
    proofs, rank = Proofs(model, settings), model.span.shape[1]
    if settings.method != "sampled" and rank == 0:
        return Immediate(lambda _: _one_gaussian(proofs), Cost(0.01))
    if settings.method != "sampled" and rank == 1 and (terms := collinear.Line(model, proofs.step).terms) < math.inf:
        return Immediate(lambda _: _on_a_line(proofs), Cost(0.03 + 1e-7 * terms, 1e8 + 40 * terms))
    if settings.method == "exact":
        raise InputError(
            "[mixing]: method = 'exact' needs a mixture whose centres lie on one line, and are not too many or too "
            f"far apart for step = {proofs.step:g}; use method = 'auto'"
        )
    return SampledMixture(proofs, settings)
